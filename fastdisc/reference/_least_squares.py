"""Least-squares discrimination, one output at a time, by the method of Gauss and Newton.

With the score g = w.x + w0 and its target r, a row of weight s adds s (h(g) - r)^2 / 2 to the
objective, s (h - r) h' x to the gradient, and s h'^2 x x' to the matrix of the normal equations.
For the identity link h' = 1, and the first step is the solution.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

from fastdisc.reference._algebra import (
    Entries,
    Model,
    Row,
    Vector,
    add_multiple,
    dot,
    solve_by_cholesky,
    solve_by_conjugate_gradient,
    zero_model,
)

_MOST_PARAMETERS_FOR_CHOLESKY = 500


def _sigmoid(g: float) -> float:
    return 1 / (1 + math.exp(-g)) if g > 0 else math.exp(g) / (1 + math.exp(g))


def _add_row(total: Vector, factor: float, x: Entries) -> None:
    for j, value in x:
        total[j] += factor * value


@dataclass
class _Regression:
    """Of one output. Its weights w end with the intercept."""

    X: Sequence[Row]
    y: Sequence[int]
    alpha: float
    sample_weight: Sequence[float] | None
    link: str
    output: int
    n_outputs: int
    fit_intercept: bool = True

    def __post_init__(self) -> None:
        weights = self.y if self.sample_weight is None else self.sample_weight
        if not len(self.X) == len(self.y) == len(weights):
            raise ValueError("X, y and sample_weight must have the same length.")
        if self.link not in ("identity", "sigmoid"):
            raise ValueError(f"link must be 'identity' or 'sigmoid', got {self.link!r}.")

    def rows(self, w: Vector) -> Iterator[tuple[Entries, float, float, float]]:
        """Each row's entries and weight, h - r, and h'."""
        own, threshold = (1, 0.5) if self.n_outputs == 1 else (self.output, 0.0)
        weights = repeat(1.0) if self.sample_weight is None else self.sample_weight
        for row, label, s in zip(self.X, self.y, weights, strict=False):
            x = list(row.items() if isinstance(row, dict) else enumerate(row))
            if self.fit_intercept:
                x.append((len(w) - 1, 1.0))
            g = sum(w[j] * value for j, value in x)
            if self.link == "identity":
                yield x, s, g + threshold - (label == own), 1.0
            else:
                h, rest = _sigmoid(g), _sigmoid(-g)
                yield x, s, -rest if label == own else h, h * rest

    def penalised(self, w: Vector) -> Vector:
        return [*(self.alpha * value for value in w[:-1]), 0.0]

    def objective(self, w: Vector) -> float:
        squares = math.fsum(s * error * error for _, s, error, _ in self.rows(w))
        return (squares + dot(w, self.penalised(w))) / 2

    def gradient(self, w: Vector) -> Vector:
        total = self.penalised(w)
        for x, s, error, slope in self.rows(w):
            _add_row(total, s * error * slope, x)
        return total

    def matrix(self, w: Vector) -> list[Vector]:
        R = [[0.0] * len(w) for _ in w]
        for j in range(len(w) - 1):
            R[j][j] = self.alpha
        for x, s, _, slope in self.rows(w):
            for j, value in x:
                _add_row(R[j], s * slope * slope * value, x)
        return R

    def matrix_times(self, w: Vector, v: Vector) -> Vector:
        total = self.penalised(v)
        for x, s, _, slope in self.rows(w):
            _add_row(total, s * slope * slope * sum(v[j] * value for j, value in x), x)
        return total

    def step(self, w: Vector, downhill: Vector, max_cg_steps: int | None) -> Vector:
        if max_cg_steps is None and len(w) <= _MOST_PARAMETERS_FOR_CHOLESKY:
            return solve_by_cholesky(self.matrix(w), downhill)
        diagonal = self.penalised([1.0] * len(w))
        for x, s, _, slope in self.rows(w):
            _add_row(diagonal, s * slope * slope, [(j, value * value) for j, value in x])
        rtol, max_steps = (0.01, len(w)) if max_cg_steps is None else (1e-6, max_cg_steps)
        return solve_by_conjugate_gradient(
            lambda v: self.matrix_times(w, v), diagonal, downhill, rtol, max_steps
        )


def least_squares_objective(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    alpha: float = 0.0,
    sample_weight: Sequence[float] | None = None,
    *,
    link: str = "identity",
) -> float:
    """Half the weighted sum of squared errors, plus alpha |coef|^2 / 2.

    With two classes and the identity link, the fitted value is the score plus 1/2.
    """
    return math.fsum(
        _Regression(X, y, alpha, sample_weight, link, k, len(coef)).objective([*w, w0])
        for k, (w, w0) in enumerate(zip(coef, intercept, strict=True))
    )


def least_squares_gradient(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    alpha: float = 0.0,
    sample_weight: Sequence[float] | None = None,
    *,
    link: str = "identity",
) -> Model:
    """The objective's derivatives by `coef` and by `intercept`."""
    gradients = [
        _Regression(X, y, alpha, sample_weight, link, k, len(coef)).gradient([*w, w0])
        for k, (w, w0) in enumerate(zip(coef, intercept, strict=True))
    ]
    return [g[:-1] for g in gradients], [g[-1] for g in gradients]


def fit_least_squares(
    X: Sequence[Row],
    y: Sequence[int],
    alpha: float = 0.0,
    sample_weight: Sequence[float] | None = None,
    *,
    link: str = "identity",
    fit_intercept: bool = True,
    start: Model | None = None,
    tol: float = 1e-13,
    max_iter: int = 200,
    max_cg_steps: int | None = None,
    callback: Callable[[], None] | None = None,
) -> Model:
    """Returns `coef` and `intercept`, by steps that are halved until they descend.

    A step is solved by Cholesky, or by conjugate gradient if the model is wide or `max_cg_steps`
    is given. `callback` is called before each step.
    """
    coef, intercept = start or zero_model(X, y)
    fitted = []
    for k, (w_k, w0) in enumerate(zip(coef, intercept, strict=True)):
        problem = _Regression(X, y, alpha, sample_weight, link, k, len(coef), fit_intercept)
        w = [*w_k, w0]
        value = first_value = problem.objective(w)
        for _ in range(max_iter):
            if callback is not None:
                callback()
            downhill = [-derivative for derivative in problem.gradient(w)]
            step = problem.step(w, downhill, max_cg_steps)
            slope, length = dot(downhill, step), 1.0
            while length * slope > tol * max(value, 1e-6 * first_value):
                trial = add_multiple(w, length, step)
                if (trial_value := problem.objective(trial)) <= value - 1e-4 * length * slope:
                    w, value = trial, trial_value
                    break
                length /= 2
            else:
                break
        fitted.append(w)
    return [w[:-1] for w in fitted], [w[-1] for w in fitted]
