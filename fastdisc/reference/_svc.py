"""A linear support vector machine with the squared hinge, one class against the rest.

With the sign t, the score g and the weight s of each row, it minimises the sum of
s max(0, 1 - t g)^2, plus |w|^2 / (2 C). Inside the margin that loss is the squared error of a
regression on t, so each Newton step is a least-squares step on those rows alone. Apart from its
line search, this follows Keerthi and DeCoste, 2005, "A modified finite Newton method for fast
solution of large scale linear SVMs".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fastdisc.reference._algebra import (
    Model,
    Row,
    Vector,
    add_multiple,
    dot,
    row_weights,
    starting_model,
)
from fastdisc.reference._least_squares import Regression, as_model, each_output

_MOST_HALVINGS = 100


def _residual(g: float, is_own: bool) -> tuple[float, float]:
    t = 1.0 if is_own else -1.0
    return (g - t, 1.0) if t * g < 1 else (0.0, 0.0)


def _each_output(
    X: Sequence[Row],
    y: Sequence[int],
    model: Model,
    C: float,
    sample_weight: Sequence[float] | None,
    fit_intercept: bool = True,
) -> Iterator[tuple[Regression, Vector]]:
    doubled = [2 * s for s in row_weights(X, y, sample_weight)]  # a regression halves its squares
    return each_output(X, y, model, 1 / C, doubled, _residual, fit_intercept)


def _along(problem: Regression, w: Vector, step: Vector, value: float) -> Vector:
    """The end of the step if that is lower; otherwise a point just past the line's lowest.

    Stopping short would leave out the row that blocks the way, and so repeat the same step.
    """
    low, high = 0.0, 1.0
    for _ in range(_MOST_HALVINGS):
        if problem.objective(add_multiple(w, high, step)) < value:
            return add_multiple(w, high, step)
        middle = (low + high) / 2
        if dot(problem.gradient(add_multiple(w, middle, step)), step) < 0:
            low = middle
        else:
            high = middle
    return add_multiple(w, low, step)


def svc_objective(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
) -> float:
    """The weighted sum of squared hinges, plus |coef|^2 / (2 C)."""
    outputs = _each_output(X, y, (coef, intercept), C, sample_weight)
    return math.fsum(problem.objective(w) for problem, w in outputs)


def svc_gradient(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
) -> Model:
    """The objective's derivatives by `coef` and by `intercept`."""
    outputs = _each_output(X, y, (coef, intercept), C, sample_weight)
    return as_model([problem.gradient(w) for problem, w in outputs])


def fit_svc(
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
    """Returns `coef` and `intercept`.

    A step is solved by Cholesky, or by conjugate gradient if the model is wide or `max_cg_steps`
    is given. `callback` is called before each step.
    """
    fitted = []
    for problem, w in _each_output(
        X, y, starting_model(X, y, start), C, sample_weight, fit_intercept
    ):
        for _ in range(max_iter):
            if callback is not None:
                callback()
            value, downhill = problem.objective(w), [-slope for slope in problem.gradient(w)]
            step = problem.newton_step(w, downhill, max_cg_steps)
            if dot(downhill, step) <= tol * value:
                break
            w = _along(problem, w, step, value)
        fitted.append(w)
    return as_model(fitted)
