"""Logistic and softmax regression by Newton's method.

With scores g_k = w_k.x + w0_k and probabilities p = softmax(g), a row of weight s and one-hot
label r adds s (log sum exp g - g_y) to the objective, s (p_k - r_k) x to the gradient of w_k, and
s p_k (delta_km - p_m) x x' to block (k, m) of the Hessian. Two classes are the case g_0 = 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fastdisc.reference._algebra import (
    Entries,
    Model,
    Row,
    Vector,
    add_multiple,
    check_labels,
    dot,
    entries,
    row_weights,
    solve_by_cholesky,
    solve_by_conjugate_gradient,
    starting_model,
)
from fastdisc.reference._newton import damped_newton, suits_cholesky


def _flatten(coef: list[Vector], intercept: Vector) -> Vector:
    return [value for w, w0 in zip(coef, intercept, strict=True) for value in (*w, w0)]


def _unflatten(w: Vector, width: int) -> Model:
    return [w[k : k + width - 1] for k in range(0, len(w), width)], w[width - 1 :: width]


def _scores(w: Vector, x: Entries, width: int) -> Vector:
    return [sum(w[first + j] * value for j, value in x) for first in range(0, len(w), width)]


def log_probabilities(scores: Vector) -> Vector:
    """From one row's scores; a single score is that of class 1 against class 0."""
    g = [0.0, *scores] if len(scores) == 1 else scores
    *others, top = sorted(g)
    log_total = math.log1p(sum(math.exp(score - top) for score in others))
    return [score - top - log_total for score in g]


@dataclass
class _Problem:
    X: Sequence[Row]
    y: Sequence[int]
    C: float
    sample_weight: Sequence[float] | None
    width: int
    fit_intercept: bool = True
    offset: Sequence[Vector] | None = None
    #: Each weight's L2 strength, in place of 1 / C for all but the intercepts.
    strengths: Vector | None = None

    def __post_init__(self) -> None:
        self.weights = row_weights(self.X, self.y, self.sample_weight)

    def rows(self, w: Vector) -> Iterator[tuple[Entries, float, float, Vector, Vector]]:
        """Each row's entries, weight and loss, and p and p - r for the classes with weights."""
        n_outputs = len(w) // self.width
        for i, (row, label, s) in enumerate(zip(self.X, self.y, self.weights, strict=True)):
            x = list(entries(row))
            if self.fit_intercept:
                x.append((self.width - 1, 1.0))
            scores = _scores(w, x, self.width)
            if self.offset is not None:
                scores = add_multiple(scores, 1.0, self.offset[i])
            log_p = log_probabilities(scores)
            p = [math.exp(value) for value in log_p]
            errors = [*p[:label], math.expm1(log_p[label]), *p[label + 1 :]]
            yield x, s, -log_p[label], p[-n_outputs:], errors[-n_outputs:]

    def penalised(self, w: Vector) -> Vector:
        """The penalty's gradient, which leaves the intercepts alone."""
        if self.strengths is not None:
            return [l2 * value for l2, value in zip(self.strengths, w, strict=True)]
        return [value / self.C if (j + 1) % self.width else 0.0 for j, value in enumerate(w)]

    def add_outer(self, total: Vector, factors: Vector, x: Entries) -> None:
        for k, factor in enumerate(factors):
            for j, value in x:
                total[k * self.width + j] += factor * value

    def objective(self, w: Vector) -> float:
        loss = math.fsum(s * loss for _, s, loss, _, _ in self.rows(w))
        return loss + dot(w, self.penalised(w)) / 2

    def gradient(self, w: Vector) -> Vector:
        total = self.penalised(w)
        for x, s, _, _, errors in self.rows(w):
            self.add_outer(total, [s * error for error in errors], x)
        return total

    def hessian(self, w: Vector) -> list[Vector]:
        H = [[0.0] * len(w) for _ in w]
        for j, value in enumerate(self.penalised([1.0] * len(w))):
            H[j][j] = value
        for x, s, _, p, _ in self.rows(w):
            for k, p_k in enumerate(p):
                # Cholesky reads no block above the diagonal.
                curvatures = [s * p_k * ((k == m) - p[m]) for m in range(k + 1)]
                for j, value in x:
                    self.add_outer(H[k * self.width + j], [h * value for h in curvatures], x)
        return H

    def hessian_diagonal(self, w: Vector, share: float) -> Vector:
        total = self.penalised([1.0] * len(w))
        for x, s, _, p, _ in self.rows(w):
            squares = [(j, value * value) for j, value in x]
            self.add_outer(total, [share * s * p_k * (1 - p_k) for p_k in p], squares)
        return total

    def hessian_times(self, w: Vector, v: Vector) -> Vector:
        total = self.penalised(v)
        for x, s, _, p, _ in self.rows(w):
            changes = _scores(v, x, self.width)
            mean = dot(p, changes)
            self.add_outer(total, [s * a * (b - mean) for a, b in zip(p, changes, strict=True)], x)
        return total

    def newton_step(self, w: Vector, downhill: Vector, max_cg_steps: int | None) -> Vector:
        if suits_cholesky(w, max_cg_steps):
            return solve_by_cholesky(self.hessian(w), downhill)
        # With few rows, most directions have the penalty's curvature alone.
        diagonal = self.hessian_diagonal(w, 1.0 if len(self.y) > self.width else 0.01)
        rtol, max_steps = (0.03, len(w)) if max_cg_steps is None else (1e-6, max_cg_steps)
        return solve_by_conjugate_gradient(
            lambda v: self.hessian_times(w, v), diagonal, downhill, rtol, max_steps
        )


def logistic_probabilities(X: Sequence[Row], coef: list[Vector], intercept: Vector) -> list[Vector]:
    """Each row's probability of each class."""
    w, d = _flatten(coef, intercept), len(coef[0])
    logs = (log_probabilities(_scores(w, [*entries(row), (d, 1.0)], d + 1)) for row in X)
    return [[math.exp(value) for value in log_p] for log_p in logs]


def copies_for_shares(
    shares: Sequence[Vector], sample_weight: Sequence[float] | None = None
) -> tuple[list[int], list[int], Vector]:
    """Soft labels as a weighted copy of each row for each class: the rows, labels and weights."""
    weights = [1.0] * len(shares) if sample_weight is None else sample_weight
    copies = [
        (i, k, weights[i] * q) for i, own in enumerate(shares) for k, q in enumerate(own) if q
    ]
    return [i for i, _, _ in copies], [k for _, k, _ in copies], [s for _, _, s in copies]


def logistic_objective(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
) -> float:
    """The weighted sum of cross-entropies, plus |coef|^2 / 2C."""
    check_labels(y, len(coef))
    return _Problem(X, y, C, sample_weight, len(coef[0]) + 1).objective(_flatten(coef, intercept))


def logistic_gradient(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
) -> Model:
    """The objective's derivatives by `coef` and by `intercept`."""
    check_labels(y, len(coef))
    problem = _Problem(X, y, C, sample_weight, len(coef[0]) + 1)
    return _unflatten(problem.gradient(_flatten(coef, intercept)), problem.width)


def fit_logistic(
    X: Sequence[Row],
    y: Sequence[int],
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
    *,
    fit_intercept: bool = True,
    start: Model | None = None,
    tol: float = 1e-13,
    max_iter: int = 200,
    max_cg_steps: int | None = None,
    callback: Callable[[], None] | None = None,
) -> Model:
    """Returns `coef` and `intercept`, by Newton steps that are halved until they descend.

    A step is solved by Cholesky, or by conjugate gradient if the model is large or `max_cg_steps`
    is given. `callback` is called before each step.
    """
    start = starting_model(X, y, start)
    problem = _Problem(X, y, C, sample_weight, len(start[0][0]) + 1, fit_intercept)
    w = damped_newton(problem, _flatten(*start), tol, max_iter, max_cg_steps, callback)
    coef, intercept = _unflatten(w, problem.width)
    if len(coef) > 1:  # adding one vector to every class changes nothing, so make the sums 0
        means = [sum(column) / len(coef) for column in zip(*coef, strict=True)]
        coef = [add_multiple(w_k, -1.0, means) for w_k in coef]
        intercept = [w0 - sum(intercept) / len(intercept) for w0 in intercept]
    return coef, intercept
