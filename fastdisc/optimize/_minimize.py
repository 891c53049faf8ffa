"""Finds a local minimum of a smooth function without constraints, from its values and gradients.

It repeats x += a d until the gradient is short. The direction d is minus the gradient, or comes
from `_nonlinear_cg` or `_lbfgs`. The length a comes from `_line_search`, unless it is fixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastdisc.optimize._arguments import (
    check_maxiter,
    check_real,
    check_tolerance,
    finite_copy,
    length_of,
)
from fastdisc.optimize._lbfgs import Lbfgs
from fastdisc.optimize._line_search import Point, ValueAndGradient, search_line
from fastdisc.optimize._nonlinear_cg import BETAS, POLAK_RIBIERE, Conjugate, fixed_step
from fastdisc.optimize._result import Callback, Log, Reason, Result

_METHODS = ("cg", "gd", "lbfgs")
_LBFGS_MEMORY, _LBFGS_FLATNESS = 10, 0.9


def minimize(
    value_and_gradient: Callable[[np.ndarray], tuple[float, Any]],
    x0: Any,
    *,
    method: str = "cg",
    beta: str = POLAK_RIBIERE,
    step: float | None = None,
    gtol: float = 1e-8,
    maxiter: int | None = None,
    callback: Callback | None = None,
) -> Result:
    """Finds a local minimum of a smooth function.

    Parameters
    ----------
    value_and_gradient : callable
        Takes x, of the shape of `x0`, and returns the value and the gradient. Outside the
        function's domain it may return infinity or NaN.
    x0 : array-like of any shape
        The start.
    method : {"cg", "gd", "lbfgs"}, default="cg"
        Nonlinear conjugate gradient, gradient descent or L-BFGS. The first two take at least two
        evaluations a step, in a strong Wolfe search that is exact on a quadratic. L-BFGS remembers
        ten steps and usually takes one, so it suits a costly function.
    beta : {"polak-ribiere", "fletcher-reeves"}, default="polak-ribiere"
        For "cg": the formula for the last direction's share in the next.
    step : float or None, default=None
        For "gd": each update is ``x - step * gradient``. None searches along the line.
    gtol : float, default=1e-8
        Stop when the gradient's Euclidean length is at most this.
    maxiter : int or None, default=None
        None allows 200 steps for each unknown, and at least 10,000.
    callback : callable or None, default=None
        Called after each step with a copy of x.

    Returns
    -------
    Result
        After a failed step, `x` is the lowest point that was evaluated.

    Notes
    -----
    With r the negative gradient, "cg" moves along ``s = r + beta s``. Polak-Ribiere's beta is
    ``max(0, r'(r - r_old) / r_old'r_old)``, and Fletcher-Reeves's is ``r'r / r_old'r_old``. Both
    restart from r when s is not downhill or the search fails, and the second also when ``r'r_old``
    reaches ``0.2 r'r`` in size.
    """
    x, log = finite_copy("x0", x0), Log(callback)
    gtol = check_tolerance("gtol", gtol)
    maxiter = check_maxiter(maxiter, max(200 * x.size, 10_000))
    function = _Watched(value_and_gradient)
    advance = _stepper(function, method, beta, step)
    point = Point(x, *function(x))
    if not point.is_finite:
        raise ValueError("The value or the gradient at x0 is NaN or infinity.")
    reason = Reason.CONVERGED
    while length_of(point.gradient) > gtol:
        if len(log.history) == maxiter:
            reason = Reason.MAX_ITER
            break
        with np.errstate(all="ignore"):  # a trial may overflow, and is then turned down
            found = advance(point)
        if found is None:
            reason = Reason.LINE_SEARCH_FAILED if step is None else Reason.NOT_FINITE
            point = function.lowest or point
            break
        point = found
        log.record(point.x, point.value, length_of(point.gradient))
    return Result(np.asarray(point.x), reason, point.value, length_of(point.gradient), log.history)


class _Watched:
    """The user's function, with its answers checked and its lowest point kept."""

    def __init__(self, function: ValueAndGradient) -> None:
        self._function = function
        self.lowest: Point | None = None
        #: The first gradient's length. In this unit no gradient's square overflows.
        self.unit = 0.0

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.isfinite(x).all():
            return math.inf, np.full(x.shape, np.nan)
        # Both arrays are copied, since the function may write to x or reuse its gradient's buffer.
        answer = self._function(np.array(x))
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            raise ValueError("value_and_gradient must return a pair: the value and the gradient.")
        value, gradient = map(np.asarray, answer)
        check_real("The value", value.dtype)
        check_real("The gradient", gradient.dtype)
        if value.size != 1 or gradient.shape != x.shape:
            raise ValueError(
                f"value_and_gradient must return one number and a gradient of shape {x.shape}, "
                f"got shapes {value.shape} and {gradient.shape}."
            )
        point = Point(x, float(value.item()), np.array(gradient, dtype=float, order="C"))
        if point.is_finite and (self.lowest is None or point.value <= self.lowest.value):
            self.lowest = point
        self.unit = self.unit or length_of(point.gradient)
        return point.value, point.gradient


def _stepper(
    function: _Watched, method: str, beta: str, step: float | None
) -> Callable[[Point], Point | None]:
    for name, value, choices in (("method", method, _METHODS), ("beta", beta, BETAS)):
        if not (isinstance(value, str) and value in choices):
            raise ValueError(
                f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}."
            )
    if beta != POLAK_RIBIERE and method != "cg":
        raise ValueError(f"beta is for method='cg'; with method={method!r}, leave it out.")
    if step is not None:
        if method != "gd":
            raise ValueError(f"step is for method='gd'; with method={method!r}, leave it out.")
        if not check_tolerance("step", step):
            raise ValueError("step must be above 0, or None for a line search.")
        return partial(fixed_step, function, step=float(step))
    if method == "lbfgs":
        return _QuasiNewton(function).step
    conjugate = Conjugate(beta if method == "cg" else None, trusts_scale=False)
    return lambda point: conjugate.step(function, point, point.gradient / function.unit)


class _QuasiNewton:
    def __init__(self, function: _Watched) -> None:
        self._function = function
        self._lbfgs: Lbfgs | None = None

    def step(self, point: Point) -> Point | None:
        x, gradient, solved = point.x, point.gradient, point.gradient / self._function.unit
        if self._lbfgs is not None:
            direction = self._lbfgs.direction(x, gradient, solved)
            if found := search_line(self._function, point, direction, _LBFGS_FLATNESS):
                return found
        # At the start, or after a failed search, the scale is unknown: try a step of length 1.
        self._lbfgs = Lbfgs(_LBFGS_MEMORY, rescale=True)
        direction = self._lbfgs.direction(x, gradient, solved) / length_of(solved)
        return search_line(self._function, point, direction, _LBFGS_FLATNESS)
