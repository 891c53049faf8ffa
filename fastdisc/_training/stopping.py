"""Evidence on how far a point's objective is above the minimum."""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives.hessian.grams import Drift
from fastdisc._training.precondition.kinds import Preconditioner

#: `tol` is relative to the objective, or to this share of the constant model's if that is larger.
OBJECTIVE_FLOOR = 1e-10
# Newton's step moves a score by about 1 when that row alone holds a direction's curvature and
# loses it on the way, as an outlier does. The quadratic model then says nothing of what lies
# beyond. A row that stands for sixteen in a sample moves a sixteenth as far.
_LARGEST_TRUSTED_MOVE = 0.5 / 16


def by_penalty(l2: float, recent: Preconditioner, gradient: np.ndarray) -> float:
    """A bound that needs no Hessian: the penalty alone gives each coefficient a curvature l2."""
    if not l2:
        return math.inf
    centred = gradient[:-1] - recent.mean * gradient[-1]
    of_intercepts = gradient[-1] @ (gradient[-1] / recent.total)
    return float(np.vdot(centred, centred) / l2 + of_intercepts) / 2


def by_hessian(estimate: float, drift: Drift, target: float) -> float:
    """Corrects a Hessian's `estimate` by the most that it can overstate the curvature.

    If the step leaves the region where the quadratic holds, the result is above `target`, by the
    factor that the estimate must still fall.
    """
    reach = drift.move / _LARGEST_TRUSTED_MOVE
    return max(estimate * drift.ratio, target * reach * reach)
