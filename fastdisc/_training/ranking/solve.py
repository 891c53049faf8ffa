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
from fastdisc._training.result import Settings, Solution, Status
from fastdisc._training.solve import minimise

_NARROWING, _NARROWEST = 0.1, 1e-9


def minimise_pairs(
    objective: RankingObjective, given: np.ndarray | None, settings: Settings, progress: Progress
) -> Solution:
    if (loss := objective.loss).kind != HINGE:
        return minimise(objective, given, settings, progress)
    width, tol, n_steps, last, best = loss.margin, settings.usable_tol, 0, None, None
    while True:
        rounded = replace(objective, loss=replace(loss, kind=ROUNDED_HINGE, width=width))
        stage = settings._replace(tol=tol / 10, max_iter=settings.max_iter - n_steps)
        x, _, status, inner_gap, taken = minimise(rounded, given, stage, progress)
        n_steps += taken
        _, pull, gradient = rounded.slopes(x)
        hinge = objective.slopes(x).loss
        value = hinge + objective.penalty.value(x[:-1])
        gap = (hinge - loss.margin * pull - float(np.vdot(x, gradient))) / value + inner_gap
        if best is None or value < best.value:
            best = Solution(x, value, status, gap, n_steps)
        if gap <= tol and status in (Status.CONVERGED, Status.UNEVEN_WEIGHTS):
            return best._replace(status=status, relative_gap=gap)
        if status is Status.OUT_OF_STEPS or width < _NARROWEST * loss.margin:
            return best._replace(status=status if n_steps >= settings.max_iter else Status.STALLED)
        # While the same pairs stay in the corner, the minimum moves linearly with the width.
        given, last = x if last is None else x + _NARROWING * (x - last), x
        width *= _NARROWING
