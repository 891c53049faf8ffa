"""The steps of nonlinear conjugate gradient and of gradient descent, to minimise a smooth function.

With the gradient g and z = inv(P) g for any preconditioner P, the direction is -z + beta d_last.
Gradient descent has beta = 0. Otherwise beta is one of

- g.z / g_last.z_last (Fletcher and Reeves, 1964, "Function minimization by conjugate gradients");
- (g - g_last).z / g_last.z_last, or 0 if that is negative (Polak and Ribiere, 1969, "Note sur la
  convergence de methodes de directions conjuguees").
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc.optimize._line_search import Point, ValueAndGradient, search_line_closely

POLAK_RIBIERE, FLETCHER_REEVES = BETAS = ("polak-ribiere", "fletcher-reeves")

# On a quadratic, successive gradients are orthogonal. Far from that, Fletcher-Reeves would creep
# along a bad direction, so it restarts when |g_last.z| is this share of g.z or more (Powell, 1977,
# "Restart procedures for the conjugate gradient method"). Polak-Ribiere's beta fades by itself.
_MOST_OVERLAP = 0.2


class _Step(NamedTuple):
    gradient: np.ndarray
    size: float
    direction: np.ndarray
    #: The change in the function to first order: the gradient times the step taken.
    change: float


class Conjugate:
    """Each direction is downhill plus beta times the last; `beta=None` is gradient descent.

    With `trusts_scale`, P is near enough to the Hessian for a unit step to be worth keeping.
    """

    def __init__(self, beta: str | None, trusts_scale: bool) -> None:
        self._beta, self._trusts_scale = beta, trusts_scale
        self._last: _Step | None = None

    def step(self, function: ValueAndGradient, point: Point, solved: np.ndarray) -> Point | None:
        """The next point, or None if none is lower. `solved` is inv(P) @ point.gradient."""
        last, self._last = self._last, None
        size = float(np.vdot(point.gradient, solved))
        direction = -solved
        if last is not None and (beta := self._share_of_last(last, solved, size)):
            direction += beta * last.direction
        slope = float(np.vdot(point.gradient, direction))
        found = None
        if slope < 0:
            # A step is expected to gain about as much as the last did.
            guess = 1.0 if self._trusts_scale or last is None else last.change / slope
            found = search_line_closely(function, point, guess * direction, self._trusts_scale)
        if found is None:
            return None if last is None else self.step(function, point, solved)  # a restart
        change = float(np.vdot(point.gradient, found.x - point.x))
        self._last = _Step(point.gradient, size, direction, change) if size > 0 else None
        return found

    def _share_of_last(self, last: _Step, solved: np.ndarray, size: float) -> float:
        if self._beta is None:
            return 0.0
        overlap = float(np.vdot(last.gradient, solved))
        if self._beta == POLAK_RIBIERE:
            return max((size - overlap) / last.size, 0.0)
        return size / last.size if abs(overlap) < _MOST_OVERLAP * size else 0.0


def fixed_step(function: ValueAndGradient, point: Point, step: float) -> Point | None:
    """The textbook update, uphill or not. None if it overflows."""
    x = point.x - step * point.gradient
    found = Point(x, *function(x))
    return found if found.is_finite else None
