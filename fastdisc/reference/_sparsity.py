"""Logistic and softmax regression with an L1 or elastic-net penalty, which sets some weights to 0.

It minimises the weighted cross-entropies plus (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2) / C.

While no weight changes sign, |w|_1 is linear and the objective smooth. Each step therefore picks a
sign for every weight, or holds it at 0, and is Newton's for those signs. A weight that would
cross 0 stops there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fastdisc.reference._algebra import (
    Model,
    Row,
    Vector,
    dot,
    solve_by_cholesky,
    solve_by_conjugate_gradient,
    starting_model,
)
from fastdisc.reference._logistic import _flatten, _Problem, _unflatten, logistic_objective
from fastdisc.reference._newton import suits_cholesky

# Added to the Hessian's diagonal, as a share of it: only the penalty tells repeated columns apart.
_RIDGE = 1e-11


def _smooth_C(C: float, l1_ratio: float) -> float:
    return C / (1 - l1_ratio) if l1_ratio < 1 else math.inf


def elastic_net_objective(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
    *,
    l1_ratio: float = 1.0,
) -> float:
    """The weighted cross-entropies, plus (l1_ratio |coef|_1 + (1 - l1_ratio) |coef|^2 / 2) / C."""
    smooth = logistic_objective(X, y, coef, intercept, _smooth_C(C, l1_ratio), sample_weight)
    return smooth + l1_ratio / C * math.fsum(abs(value) for w in coef for value in w)


def _downhill(weight: float, derivative: float, l1: float) -> float:
    """Minus the objective's slope, on the side of 0 where the weight is or would go."""
    if weight:
        return -derivative - math.copysign(l1, weight)
    return math.copysign(max(abs(derivative) - l1, 0.0), -derivative)


def _solver(
    problem: _Problem, w: Vector, max_cg_steps: int | None
) -> Callable[[list[int], Vector], Vector]:
    """A function of (free, b) that solves H x = b, with H the Hessian in the weights `free`."""
    if suits_cholesky(w, max_cg_steps):
        H = problem.hessian(w)
        for j in range(len(w)):
            H[j][j] *= 1 + _RIDGE
        return lambda free, b: solve_by_cholesky([[H[i][j] for j in free] for i in free], b)
    diagonal = problem.hessian_diagonal(w, 1.0)

    def solve(free: list[int], b: Vector) -> Vector:
        def times(v: Vector) -> Vector:
            own = dict(zip(free, v, strict=True))
            image = problem.hessian_times(w, [own.get(j, 0.0) for j in range(len(w))])
            return [image[j] + _RIDGE * diagonal[j] * own[j] for j in free]

        rtol, max_steps = (0.03, len(free)) if max_cg_steps is None else (1e-6, max_cg_steps)
        return solve_by_conjugate_gradient(times, [diagonal[j] for j in free], b, rtol, max_steps)

    return solve


def _lengths(first_stop: float) -> Iterator[float]:
    """Ever shorter steps, among them the one at which the first weight reaches 0."""
    length = 1.0
    while True:
        yield length
        length = max(length / 4, first_stop) if length > first_stop else length / 2


def fit_elastic_net(
    X: Sequence[Row],
    y: Sequence[int],
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
    *,
    l1_ratio: float = 1.0,
    fit_intercept: bool = True,
    start: Model | None = None,
    tol: float = 1e-13,
    max_iter: int = 1000,
    max_cg_steps: int | None = None,
    callback: Callable[[], None] | None = None,
) -> Model:
    """Returns `coef` and `intercept`. The other arguments are as for `fit_logistic`."""
    start = starting_model(X, y, start)
    width = len(start[0][0]) + 1
    problem = _Problem(X, y, _smooth_C(C, l1_ratio), sample_weight, width, fit_intercept)
    w = _flatten(*start)
    l1 = [l1_ratio / C if (j + 1) % width else 0.0 for j in range(len(w))]

    def objective(w: Vector) -> float:
        return problem.objective(w) + dot(l1, [abs(value) for value in w])

    value = objective(w)
    for _ in range(max_iter):
        if callback is not None:
            callback()
        downhill = list(map(_downhill, w, problem.gradient(w), l1))
        solve = _solver(problem, w, max_cg_steps)
        free = [j for j in range(len(w)) if w[j] or downhill[j]]
        while True:  # a weight at 0 is free only if the step moves it downhill
            step = dict(zip(free, solve(free, [downhill[j] for j in free]), strict=True))
            free = [j for j in step if w[j] or not l1[j] or step[j] * downhill[j] > 0]
            if len(free) == len(step):
                break
        slope = sum(downhill[j] * step[j] for j in step)
        if not slope > tol * value:
            break
        stops = {j: -w[j] / step[j] for j in step if l1[j] and w[j] * step[j] < 0}
        first_stop = min(stops.values(), default=math.inf)
        for length in _lengths(first_stop):
            trial = list(w)
            for j in step:
                trial[j] = 0.0 if stops.get(j, math.inf) <= length else w[j] + length * step[j]
            trial_value = objective(trial)
            is_tiny = length <= first_stop and length * slope <= tol * value
            if is_tiny or trial_value <= value - 1e-4 * min(length, first_stop) * slope:
                break
        if is_tiny and length != first_stop:
            break
        w, value = trial, trial_value
    coef, intercept = _unflatten(w, width)
    mean = sum(intercept) / len(intercept) if len(intercept) > 1 else 0.0
    return coef, [w0 - mean for w0 in intercept]
