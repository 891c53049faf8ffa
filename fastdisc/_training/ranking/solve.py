"""Minimises a ranker's objective. The plain hinge has a corner, so it needs a method of its own.

The corner is rounded by a parabola, ever more narrowly (Chapelle, 2007, "Training a support vector
machine in the primal"). The rounded loss's slopes are a feasible dual point, so they bound the gap.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastdisc._kernels.ranking.pair_loop import HINGE, ROUNDED_HINGE
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._training.progress import Progress
from fastdisc._training.result import HARMLESS, Settings, Solution, Status
from fastdisc._training.solve import minimise

_NARROWING, _NARROWEST = 0.1, 1e-9
_SLIGHT, _ROUNDING = 1e-6, 1e-12


def minimise_pairs(
    objective: RankingObjective, given: np.ndarray | None, settings: Settings, progress: Progress
) -> Solution:
    if (loss := objective.loss).kind != HINGE:
        return minimise(objective, given, settings, progress)
    width, tol, n_steps, last, best = loss.margin, settings.usable_tol, 0, None, None
    least_weight = objective.least_weight()
    while True:
        rounded = replace(objective, loss=replace(loss, kind=ROUNDED_HINGE, width=width))
        stage = settings._replace(tol=tol / 10, max_iter=settings.max_iter - n_steps)
        x, reached, status, inner_gap, taken = minimise(rounded, given, stage, progress)
        n_steps, minimum = n_steps + taken, x
        again, pull, gradient = rounded.slopes(x)
        hinge = objective.slopes(x).loss
        value = hinge + objective.penalty.value(x[:-1])
        gap = (hinge - loss.margin * pull - float(np.vdot(x, gradient))) / value + inner_gap
        # Huge terms that cancel in the scores blur both sides of that gap.
        if (blur := abs(again + value - hinge - reached) / value) > max(tol, HARMLESS):
            gap = max(gap, blur)
        if 0 < (stretch := hinge / loss.margin / least_weight) < _SLIGHT:
            # No pair falls short by more than this, so slightly longer weights lose nothing.
            longer = x * (1 + 2 * stretch + _ROUNDING)
            lower = objective.slopes(longer).loss + objective.penalty.value(longer[:-1])
            if lower < value:
                x, value, gap = longer, lower, 1 - (1 - gap) * value / lower
        if best is None or value < best.value:
            best = Solution(x, value, status, gap, n_steps)
        if gap <= tol and status in (Status.CONVERGED, Status.UNEVEN_WEIGHTS):
            return best._replace(status=status, relative_gap=gap)
        if status is Status.OUT_OF_STEPS or width < _NARROWEST * loss.margin:
            return best._replace(status=status if n_steps >= settings.max_iter else Status.STALLED)
        # While the same pairs stay in the corner, the minimum moves linearly with the width.
        given = minimum if last is None else minimum + _NARROWING * (minimum - last)
        last, width = minimum, width * _NARROWING
