"""Stochastic gradient descent on mean(s * loss) + alpha |w|^2 / 2, one row at a time.

With a scheduled step eta, a row x of weight s, whose loss has the derivative L' by the score, gives
w -= eta (s L' x + alpha w). The automatic step is one for each column, learnt from the rows so far;
docs/how-it-works/methods.md gives its formulas.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fastdisc.reference._algebra import Entries, Model, Row, Vector, dot, starting_model
from fastdisc.reference._logistic import log_probabilities
from fastdisc.reference._online import Orders, Weights, signs, turns

Turns = Iterable[tuple[Entries, int, float]]

_GAINS = {
    "hinge": 2.0,
    "squared_hinge": 0.5,
    "log_loss": 8.0,
    "squared_error": 0.5,
    "sigmoid_squared_error": 32.0,
}
_NOTABLE, _JUMP = 0.2345678, 4.3456789


def _margin_loss(loss: str, margin: float) -> tuple[float, float]:
    """The loss and its derivative at the margin, which is the score times the label's sign."""
    if loss == "hinge":
        return max(1 - margin, 0), -1.0 if margin <= 1 + 1e-9 else 0.0
    if loss == "squared_hinge":
        return max(1 - margin, 0) ** 2, -2 * max(1 - margin, 0)
    if loss == "squared_error":
        return (1 - margin) ** 2 / 2, margin - 1
    miss = math.exp(log_probabilities([margin])[0])
    return miss**2 / 2, -(miss**2) * (1 - miss)


def _slopes(loss: str, g: Vector, label: int) -> tuple[Vector, float]:
    """The derivatives by the scores, and the loss; for the log loss, 1 - p in its place."""
    if loss == "log_loss":
        log_p = log_probabilities(g)
        errors = [(math.expm1 if k == label else math.exp)(a) for k, a in enumerate(log_p)]
        return errors[-len(g) :], -errors[label]
    targets = signs(label, len(g))
    parts = [_margin_loss(loss, t * score) for t, score in zip(targets, g, strict=True)]
    slopes = [t * slope for t, (_, slope) in zip(targets, parts, strict=True)]
    return slopes, sum(value for value, _ in parts)


@dataclass
class _Column:
    """The statistics of a column's non-zeros; `offset` and `squares` are about `centre`."""

    count: int = 0
    centre: float = 0.0
    offset: float = 0.0
    squares: float = 0.0
    step: float = 0.0
    decay: float = 0.0

    def observe(self, x: float, t: int, pace: float, alpha: float, may_centre: bool) -> None:
        is_notable = (x - self.centre) ** 2 > _NOTABLE * self.squares
        self.count += 1
        self.offset += x - self.centre
        self.squares += (x - self.centre) ** 2
        if not is_notable and "1" in f"{self.count:b}"[3:]:
            return
        move = self.offset / self.count if may_centre and self.count == t else -self.centre
        self.squares += move * (self.count * move - 2 * self.offset)
        self.offset -= self.count * move
        self.centre += move
        curvature = self.squares / (pace * math.sqrt(self.count * t)) + alpha * t
        self.step = 1 / curvature if self.squares > 0 else 0.0
        self.decay = self.step * alpha * t / self.count


def _learn_automatically(
    weights: Weights, rows: Turns, loss: str, alpha: float, gain: float, fit_intercept: bool
) -> None:
    columns: dict[int, _Column] = defaultdict(_Column)
    total_weight, n_values = 0.0, 0
    for t, (x, label, s) in enumerate(rows, 1):
        total_weight += s
        pace = gain * t / (total_weight * math.sqrt(t + n_values))
        n_values += len(x)
        for j, value in x:
            column = columns[j]
            if (square := (value - column.centre) ** 2) > _JUMP * column.squares > 0:
                weights.shrink(j, math.sqrt(_JUMP * column.squares / square), column.centre)
            column.observe(value, t, pace, alpha, fit_intercept)
        slopes, height = _slopes(loss, weights.scores(x), label)
        bias_step = pace if fit_intercept else 0.0
        sensitivity = bias_step + sum(columns[j].step * (a - columns[j].centre) ** 2 for j, a in x)
        room = 2 * height + s * sensitivity * dot(slopes, slopes)
        damped = 2 * s * height / room if room > 0 else 0.0
        for k, slope in enumerate(slopes):
            weights.add(k, -1, -damped * slope * bias_step)
            for j, value in x:
                column = columns[j]
                change = -damped * slope * column.step * (value - column.centre)
                change -= column.decay * weights.w[k][j]
                weights.add(k, j, change)
                weights.add(k, -1, -column.centre * change)
        weights.end_row(t)


def fit_sgd(
    X: Sequence[Row],
    y: Sequence[int],
    orders: Orders,
    sample_weight: Sequence[float] | None = None,
    *,
    loss: str = "hinge",
    alpha: float = 1e-4,
    learning_rate: str = "auto",
    eta0: float | None = None,
    power_t: float = 0.5,
    average: int | str = "auto",
    fit_intercept: bool = True,
    start: Model | None = None,
) -> Model:
    """Returns `coef` and `intercept`. `orders` has a list of row numbers for each epoch."""
    if average == "auto":
        average = "recent" if learning_rate == "auto" else False
    weights = Weights(starting_model(X, y, start), average)
    rows = turns(X, y, orders, sample_weight)
    if learning_rate == "auto":
        _learn_automatically(weights, rows, loss, alpha, _GAINS[loss] * (eta0 or 1), fit_intercept)
        return weights.model()
    if eta0 is None:
        eta0 = min(alpha**-0.25, 0.5 / alpha) if learning_rate == "optimal" else 0.01
    for t, (x, label, s) in enumerate(rows, 1):
        eta = eta0
        if learning_rate == "optimal":
            eta = 1 / (1 / eta0 + alpha * (t - 1))
        elif learning_rate == "invscaling":
            eta = eta0 / t**power_t
        for k, slope in enumerate(_slopes(loss, weights.scores(x), label)[0]):
            for j, w in enumerate(weights.w[k][:-1]):
                weights.add(k, j, -eta * alpha * w)
            for j, value in [*x, (-1, float(fit_intercept))]:
                weights.add(k, j, -eta * s * slope * value)
        weights.end_row(t)
    return weights.model()
