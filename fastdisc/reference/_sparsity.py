"""Logistic and softmax regression with an L1 or elastic-net penalty, which sets some weights to 0.

It minimises the weighted cross-entropies plus (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2) / C.

While no weight changes sign, |w|_1 is linear and the objective smooth. Each step therefore picks a
sign for every weight, or holds it at 0, and is Newton's for those signs. A weight that would
cross 0 stops there, as it does at a bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fastdisc.reference._algebra import (
    Model,
    Row,
    Vector,
    dot,
    entries,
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


def standard_deviations(X: Sequence[Row], sample_weight: Sequence[float], width: int) -> Vector:
    """Of each column, over the total weight; 1 for one that varies by rounding alone."""
    total = math.fsum(sample_weight)
    cells: list[list[tuple[float, float]]] = [[] for _ in range(width)]
    for row, s in zip(X, sample_weight, strict=True):
        for j, value in entries(row):
            cells[j].append((s, value))
    spreads = []
    for own in cells:
        own.append((total - math.fsum(s for s, _ in own), 0.0))  # the unlisted zeros
        mean = math.fsum(s * value for s, value in own) / total
        spread = math.sqrt(math.fsum(s * (value - mean) ** 2 for s, value in own) / total)
        spreads.append(spread if spread > 1e-11 * abs(mean) else 1.0)
    return spreads


def weight_penalties(
    n_outputs: int,
    width: int,
    l2: float,
    l1: float,
    penalty_factor: Vector | None = None,
    scales: Vector | None = None,
    bounds: tuple[list[Vector], list[Vector]] | None = None,
) -> list[tuple[float, float, float, float]]:
    """Each weight's L2 and L1 strengths and its two bounds, with an intercept after each output."""
    columns = list(zip(penalty_factor or [1.0] * width, scales or [1.0] * width, strict=True))
    penalties = []
    for k in range(n_outputs):
        for j, (factor, scale) in enumerate(columns):
            ends = (bounds[0][k][j], bounds[1][k][j]) if bounds else (-math.inf, math.inf)
            penalties.append((l2 * factor * scale**2, l1 * factor * scale, *ends))
        penalties.append((0.0, 0.0, -math.inf, math.inf))
    return penalties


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
    offset: Sequence[Vector] | None = None,
    penalty_factor: Vector | None = None,
    scales: Vector | None = None,
    bounds: tuple[list[Vector], list[Vector]] | None = None,
) -> Model:
    """Returns `coef` and `intercept`. The other arguments are as for `fit_logistic`.

    `offset` has a list for each row, which is added to its scores. The penalty is on each weight
    times its column's scale, and is multiplied by its factor. `bounds` are shaped like `coef`.
    """
    start = starting_model(X, y, start)
    width = len(start[0][0]) + 1
    options = (1 - l1_ratio) / C, l1_ratio / C, penalty_factor, scales, bounds
    penalties = weight_penalties(len(start[0]), width - 1, *options)
    l2, l1, lower, upper = map(list, zip(*penalties, strict=True))
    problem = _Problem(X, y, C, sample_weight, width, fit_intercept, offset, l2)
    w = [min(max(value, lower[j]), upper[j]) for j, value in enumerate(_flatten(*start))]

    def has_room(j: int, move: float) -> bool:
        return w[j] < upper[j] if move > 0 else w[j] > lower[j]

    def end_of(j: int, move: float) -> float:
        if l1[j] and w[j] * move < 0:
            return min(max(0.0, lower[j]), upper[j])
        return upper[j] if move > 0 else lower[j]

    def objective(w: Vector) -> float:
        return problem.objective(w) + dot(l1, [abs(value) for value in w])

    value = objective(w)
    for _ in range(max_iter):
        if callback is not None:
            callback()
        downhill = list(map(_downhill, w, problem.gradient(w), l1))
        solve = _solver(problem, w, max_cg_steps)
        free = [j for j in range(len(w)) if (w[j] or downhill[j]) and has_room(j, downhill[j])]
        while True:  # a weight at 0 is free only if the step moves it downhill
            step = dict(zip(free, solve(free, [downhill[j] for j in free]), strict=True))
            free = [j for j in step if w[j] or not l1[j] or step[j] * downhill[j] > 0]
            free = [j for j in free if has_room(j, step[j])]
            if len(free) == len(step):
                break
        slope = sum(downhill[j] * step[j] for j in step)
        if not slope > tol * value:
            break
        ends = {j: end_of(j, step[j]) for j in step}
        stops = {j: (ends[j] - w[j]) / step[j] for j in step if step[j]}
        first_stop = min(stops.values(), default=math.inf)
        for length in _lengths(first_stop):
            trial = list(w)
            for j in step:
                is_stopped = stops.get(j, math.inf) <= length
                trial[j] = ends[j] if is_stopped else w[j] + length * step[j]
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
