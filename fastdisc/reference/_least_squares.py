"""Classification by least squares: a ridge regression on each class's indicator r, which is 0 or 1.

The fitted value is h(g), where g = w.x + w0 and h is the identity or the sigmoid. Each output is
fitted on its own, by Gauss-Newton steps. A row of weight s adds s (h(g) - r)^2 / 2 to the
objective, s (h - r) h' x to the gradient, and s h'^2 x x' to the matrix of the normal equations.
For the identity link h' = 1, and the first step is the solution.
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
    add_entries,
    check_labels,
    dot,
    entries,
    row_weights,
    solve_by_cholesky,
    solve_by_conjugate_gradient,
    starting_model,
)
from fastdisc.reference._newton import damped_newton, suits_cholesky

#: From a row's score and whether it is of the output's class: h - r, and h'.
Residual = Callable[[float, bool], tuple[float, float]]


def _sigmoid(g: float) -> float:
    return 1 / (1 + math.exp(-g)) if g > 0 else math.exp(g) / (1 + math.exp(g))


def _identity_residual(g: float, is_own: bool) -> tuple[float, float]:
    return g - is_own, 1.0


def _two_class_residual(g: float, is_own: bool) -> tuple[float, float]:
    return g + 0.5 - is_own, 1.0


def _sigmoid_residual(g: float, is_own: bool) -> tuple[float, float]:
    h, rest = _sigmoid(g), _sigmoid(-g)
    return -rest if is_own else h, h * rest


def _residual(link: str, n_outputs: int) -> Residual:
    if link == "identity":
        return _two_class_residual if n_outputs == 1 else _identity_residual
    if link == "sigmoid":
        return _sigmoid_residual
    raise ValueError(f"link must be 'identity' or 'sigmoid', got {link!r}.")


@dataclass
class Regression:
    """The problem of one output, that of the class `own`. Its weights w end with the intercept."""

    X: Sequence[Row]
    y: Sequence[int]
    weights: Sequence[float]
    alpha: float
    residual: Residual
    own: int
    fit_intercept: bool

    def rows(self, w: Vector) -> Iterator[tuple[Entries, float, float, float]]:
        """Each row's entries and weight, h - r, and h', unless both of those are 0."""
        for row, label, s in zip(self.X, self.y, self.weights, strict=True):
            x = list(entries(row))
            if self.fit_intercept:
                x.append((len(w) - 1, 1.0))
            error, slope = self.residual(sum(w[j] * value for j, value in x), label == self.own)
            if error or slope:
                yield x, s, error, slope

    def penalised(self, w: Vector) -> Vector:
        return [*(self.alpha * value for value in w[:-1]), 0.0]

    def objective(self, w: Vector) -> float:
        squares = math.fsum(s * error * error for _, s, error, _ in self.rows(w))
        return (squares + dot(w, self.penalised(w))) / 2

    def gradient(self, w: Vector) -> Vector:
        total = self.penalised(w)
        for x, s, error, slope in self.rows(w):
            add_entries(total, s * error * slope, x)
        return total

    def matrix(self, w: Vector) -> list[Vector]:
        R = [[0.0] * len(w) for _ in w]
        for j in range(len(w) - 1):
            R[j][j] = self.alpha
        for x, s, _, slope in self.rows(w):
            for j, value in x:
                add_entries(R[j], s * slope * slope * value, x)
        return R

    def matrix_times(self, w: Vector, v: Vector) -> Vector:
        total = self.penalised(v)
        for x, s, _, slope in self.rows(w):
            add_entries(total, s * slope * slope * sum(v[j] * value for j, value in x), x)
        return total

    def newton_step(self, w: Vector, downhill: Vector, max_cg_steps: int | None) -> Vector:
        if suits_cholesky(w, max_cg_steps):
            return solve_by_cholesky(self.matrix(w), downhill)
        diagonal = self.penalised([1.0] * len(w))
        for x, s, _, slope in self.rows(w):
            add_entries(diagonal, s * slope * slope, [(j, value * value) for j, value in x])
        rtol, max_steps = (0.01, len(w)) if max_cg_steps is None else (1e-6, max_cg_steps)
        return solve_by_conjugate_gradient(
            lambda v: self.matrix_times(w, v), diagonal, downhill, rtol, max_steps
        )


def each_output(
    X: Sequence[Row],
    y: Sequence[int],
    model: Model,
    alpha: float,
    weights: Sequence[float],
    residual: Residual,
    fit_intercept: bool = True,
) -> Iterator[tuple[Regression, Vector]]:
    """Each output's problem, and its weights in `model`. A single output is for class 1."""
    coef, intercept = model
    check_labels(y, len(coef))
    for k, (w, w0) in enumerate(zip(coef, intercept, strict=True)):
        own = 1 if len(coef) == 1 else k
        yield Regression(X, y, weights, alpha, residual, own, fit_intercept), [*w, w0]


def as_model(by_output: list[Vector]) -> Model:
    return [w[:-1] for w in by_output], [w[-1] for w in by_output]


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
    weights, residual = row_weights(X, y, sample_weight), _residual(link, len(coef))
    outputs = each_output(X, y, (coef, intercept), alpha, weights, residual)
    return math.fsum(problem.objective(w) for problem, w in outputs)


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
    weights, residual = row_weights(X, y, sample_weight), _residual(link, len(coef))
    outputs = each_output(X, y, (coef, intercept), alpha, weights, residual)
    return as_model([problem.gradient(w) for problem, w in outputs])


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
    coef, intercept = starting_model(X, y, start)
    weights, residual = row_weights(X, y, sample_weight), _residual(link, len(coef))
    outputs = each_output(X, y, (coef, intercept), alpha, weights, residual, fit_intercept)
    return as_model(
        [damped_newton(problem, w, tol, max_iter, max_cg_steps, callback) for problem, w in outputs]
    )
