"""Conjugate gradient, gradient descent and L-BFGS, as the textbooks give them.

`cg` solves A x = b for a symmetric positive-definite A, and `minimize` finds a minimum of a smooth
function. Both repeat x += length * s. With r the residual, or minus the gradient, the direction s
is r for gradient descent, r + beta s for conjugate gradient, and H r for L-BFGS, whose H estimates
the inverse Hessian. The modules of `fastdisc.optimize` give the formulas and the papers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fastdisc.reference._algebra import (
    Model,
    Row,
    Vector,
    add_multiple,
    dot,
    entries,
    starting_model,
)
from fastdisc.reference._logistic import logistic_gradient

Function = Callable[[Vector], tuple[float, Vector]]


def _times(A: Sequence[Row], x: Vector) -> Vector:
    return [sum(a * x[j] for j, a in entries(row)) for row in A]


def cg(
    A: Sequence[Row],
    b: Vector,
    x0: Vector | None = None,
    *,
    rtol: float = 1e-8,
    maxiter: int | None = None,
    M: Sequence[Row] | None = None,
    callback: Callable[[Vector], object] | None = None,
) -> Vector:
    """Solves A x = b. Rows are lists, or dicts by column; M approximates the inverse of A."""
    x = [0.0] * len(b) if x0 is None else list(x0)
    r = add_multiple(b, -1.0, _times(A, x))
    s = z = r if M is None else _times(M, r)
    size = dot(r, z)
    for _ in range(10 * len(b) if maxiter is None else maxiter):
        if math.hypot(*r) <= rtol * math.hypot(*b):
            break
        As = _times(A, s)
        if (curvature := dot(s, As)) <= 0:
            raise ValueError("A is not positive definite.")
        x = add_multiple(x, size / curvature, s)
        r = add_multiple(r, -size / curvature, As)
        z = r if M is None else _times(M, r)
        size, old_size = dot(r, z), size
        s = add_multiple(z, size / old_size, s)
        if callback is not None:
            callback(x)
    return x


def minimize(
    value_and_gradient: Function,
    x0: Vector,
    *,
    method: str = "cg",
    beta: str = "polak-ribiere",
    step: float | None = None,
    gtol: float = 1e-8,
    maxiter: int = 10_000,
    callback: Callable[[Vector], object] | None = None,
) -> Vector:
    """Minimises by "cg", "gd" or "lbfgs", with a fixed `step` or an exact line search."""
    if method not in ("cg", "gd", "lbfgs") or beta not in ("polak-ribiere", "fletcher-reeves"):
        raise ValueError(f"Unknown method or beta: {method!r}, {beta!r}.")
    x = list(x0)
    s = r = [-g for g in value_and_gradient(x)[1]]
    secants: list[tuple[Vector, Vector]] = []
    for _ in range(maxiter):
        if math.hypot(*r) <= gtol:
            break
        length = _exact_length(value_and_gradient, x, s) if step is None else step
        x = add_multiple(x, length, s)
        r, old_r = [-g for g in value_and_gradient(x)[1]], r
        if method == "cg":
            s = add_multiple(r, _beta(beta, r, old_r), s)
        elif method == "lbfgs":
            secants = [*secants[-9:], ([length * a for a in s], add_multiple(old_r, -1.0, r))]
            s = _inverse_hessian_times(secants, r)
        if method == "gd" or dot(s, r) <= 0:
            s = r
        if callback is not None:
            callback(x)
    return x


def _beta(formula: str, r: Vector, old_r: Vector) -> float:
    if formula == "polak-ribiere":
        return max(0.0, dot(r, add_multiple(r, -1.0, old_r)) / dot(old_r, old_r))
    is_time_to_restart = abs(dot(r, old_r)) >= 0.2 * dot(r, r)
    return 0.0 if is_time_to_restart else dot(r, r) / dot(old_r, old_r)


def _inverse_hessian_times(secants: list[tuple[Vector, Vector]], r: Vector) -> Vector:
    """BFGS's update of the identity by each step s and change y in the gradient, applied to r."""
    if not secants:
        return r
    s, y = secants[-1]
    if dot(s, y) <= 0:
        return _inverse_hessian_times(secants[:-1], r)
    share = dot(s, r) / dot(s, y)
    inner = _inverse_hessian_times(secants[:-1], add_multiple(r, -share, y))
    return add_multiple(inner, share - dot(y, inner) / dot(s, y), s)


def _exact_length(function: Function, x: Vector, s: Vector) -> float:
    """Where the slope along s turns upwards, by doubling and then bisection."""

    def falls_at(length: float) -> bool:
        return dot(function(add_multiple(x, length, s))[1], s) < 0

    low, high = 0.0, 1e-6 / math.hypot(*s)
    while falls_at(high):
        low, high = high, 2 * high
        if math.isinf(high):
            raise ValueError("The function has no minimum.")
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if falls_at(middle) else (low, middle)
    return high


def descend_logistic(
    X: Sequence[Row],
    y: Sequence[int],
    step: float,
    n_steps: int,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
    *,
    fit_intercept: bool = True,
    start: Model | None = None,
    callback: Callable[[], None] | None = None,
) -> Model:
    """`coef` and `intercept` after `n_steps` of w += step (sum of s (r - p) x - w / C)."""
    coef, intercept = starting_model(X, y, start)
    for _ in range(n_steps):
        if callback is not None:
            callback()
        by_coef, by_intercept = logistic_gradient(X, y, coef, intercept, C, sample_weight)
        coef = [add_multiple(w, -step, g) for w, g in zip(coef, by_coef, strict=True)]
        if fit_intercept:
            intercept = add_multiple(intercept, -step, by_intercept)
    return coef, intercept
