"""Evidence on how far a point's objective is above the minimum."""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives import terms
from fastdisc._objectives.linear import LinearObjective, Moments, block_scores
from fastdisc._rows.source import Block
from fastdisc._training.preconditioners import Hessian

# Newton's step moves a score by about 1 when that row alone holds a direction's curvature and
# loses it on the way, as an outlier does. The quadratic model then says nothing of what lies
# beyond. A row that stands for sixteen in a sample moves a sixteenth as far.
_LARGEST_TRUSTED_MOVE = 0.5 / 16


def penalty_bound(objective: LinearObjective, moments: Moments, gradient: np.ndarray) -> float:
    """A bound that needs no Hessian: the penalty alone gives each coefficient a curvature l2."""
    if not objective.l2:
        return math.inf
    centred = gradient[:-1] - moments.mean * gradient[-1]
    of_intercepts = gradient[-1] ** 2 @ (1 / moments.total)
    return float(np.vdot(centred, centred) / objective.l2 + of_intercepts) / 2


def by_hessian(
    hessian: Hessian, x: np.ndarray, step: np.ndarray, estimate: float, target: float
) -> float:
    """Corrects P's `estimate` by the most that P can overstate the curvature at x.

    If `step` leaves the region where the quadratic holds, the result is above `target`, by the
    factor that the estimate must still fall.
    """
    ratio, move = terms.compare(hessian.objective, hessian.terms, x, step)
    reach = move / _LARGEST_TRUSTED_MOVE
    return max(estimate * ratio, target * reach * reach)


def stays_quadratic(objective: LinearObjective, x: np.ndarray, step: np.ndarray) -> bool:
    """Whether an exact Newton step hardly moves any score that still has curvature."""

    def add(sums: tuple[list[float]], block: Block) -> None:
        curvature = objective.loss.hessian_diagonal(objective.steering_factors(block, x))
        curved = curvature * block.weight[:, None] > 0
        sums[0].append(np.abs(block_scores(block, step)).max(initial=0, where=curved))

    return max(objective.rows.reduce(lambda: ([0.0],), add)[0]) <= 4 * _LARGEST_TRUSTED_MOVE
