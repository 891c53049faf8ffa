"""The squared hinge, one class against the rest, by Newton's method.

A row of weight s with the sign t and the score g adds s max(0, 1 - t g)^2 to the objective. Inside
the margin that is the squared error of a regression on t, so each step is a least-squares step on
those rows alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from fastdisc.reference._algebra import Entries, Model, Row, Vector, add_multiple, dot, zero_model
from fastdisc.reference._least_squares import _Regression

_MOST_HALVINGS = 100


class _Hinge(_Regression):
    def rows(self, w: Vector) -> Iterator[tuple[Entries, float, float, float]]:
        """For each row inside the margin: its entries, twice its weight, g - t, and 1."""
        own = 1 if self.n_outputs == 1 else self.output
        for i, (row, label) in enumerate(zip(self.X, self.y, strict=True)):
            x = list(row.items() if isinstance(row, dict) else enumerate(row))
            if self.fit_intercept:
                x.append((len(w) - 1, 1.0))
            g, t = sum(w[j] * value for j, value in x), 1.0 if label == own else -1.0
            if t * g < 1:
                yield (
                    x,
                    2 * (1.0 if self.sample_weight is None else self.sample_weight[i]),
                    g - t,
                    1,
                )

    def along(self, w: Vector, step: Vector, value: float) -> Vector:
        """The end of the step if that is lower; otherwise a point just past the line's lowest.

        Stopping short would leave out the row that blocks the way, and so repeat the same step.
        """
        low, high = 0.0, 1.0
        for _ in range(_MOST_HALVINGS):
            if self.objective(add_multiple(w, high, step)) < value:
                return add_multiple(w, high, step)
            middle = (low + high) / 2
            if dot(self.gradient(add_multiple(w, middle, step)), step) < 0:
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
    return math.fsum(
        _Hinge(X, y, 1 / C, sample_weight, "identity", k, len(coef)).objective([*w, w0])
        for k, (w, w0) in enumerate(zip(coef, intercept, strict=True))
    )


def svc_gradient(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    C: float = 1.0,
    sample_weight: Sequence[float] | None = None,
) -> Model:
    """The objective's derivatives by `coef` and by `intercept`."""
    gradients = [
        _Hinge(X, y, 1 / C, sample_weight, "identity", k, len(coef)).gradient([*w, w0])
        for k, (w, w0) in enumerate(zip(coef, intercept, strict=True))
    ]
    return [g[:-1] for g in gradients], [g[-1] for g in gradients]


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
    coef, intercept = start or zero_model(X, y)
    fitted = []
    for k, (w_k, w0) in enumerate(zip(coef, intercept, strict=True)):
        problem = _Hinge(X, y, 1 / C, sample_weight, "identity", k, len(coef), fit_intercept)
        w = [*w_k, w0]
        for _ in range(max_iter):
            if callback is not None:
                callback()
            value, downhill = problem.objective(w), [-slope for slope in problem.gradient(w)]
            step = problem.step(w, downhill, max_cg_steps)
            if dot(downhill, step) <= tol * value:
                break
            w = problem.along(w, step, value)
        fitted.append(w)
    return [w[:-1] for w in fitted], [w[-1] for w in fitted]
