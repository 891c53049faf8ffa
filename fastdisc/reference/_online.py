"""The perceptron, and what the online rules share: the order of the rows, and averaged weights.

A row x of weight s and sign r = +-1 is a mistake if r (w.x + w0) <= margin. Then w += eta0 s r x
and w0 += eta0 s r (Rosenblatt, 1958, "The perceptron: a probabilistic model for information
storage and organization in the brain").
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence

from fastdisc.reference._algebra import Entries, Model, Row, Vector, entries, starting_model

Orders = Iterable[Iterable[int]]


class Weights:
    """A list for each output, with the intercept last, and their weighted mean over time.

    `average` is False, the row to begin at (True is 1), or "recent", where row t counts t^3.
    """

    def __init__(self, start: Model, average: int | str = False) -> None:
        self.w = [[*w, w0] for w, w0 in zip(*start, strict=True)]
        self._average, self._mass = average, 0.0
        # A weight's sum is brought up to date only when it is about to change.
        self._sums = [[0.0] * len(w) for w in self.w]
        self._summed_to = [[0.0] * len(w) for w in self.w]

    def scores(self, x: Entries) -> Vector:
        scores = []
        for w in self.w:
            score = 0.0
            for j, value in x:  # in order: sum() may compensate, and so decide ties otherwise
                score += value * w[j]
            scores.append(score + w[-1])
        return scores

    def add(self, k: int, j: int, change: float) -> None:
        if self._average:
            self._settle(k, j)
        self.w[k][j] += change

    def shrink(self, j: int, kept: float, centre: float) -> None:
        """Scales column j's weights, past ones too, and keeps the scores at its centre."""
        for k in range(len(self.w)):
            self._settle(k, j)
            self._settle(k, -1)
            for values in (self.w[k], self._sums[k]):
                values[-1] += centre * (1 - kept) * values[j]
                values[j] *= kept

    def end_row(self, t: int) -> None:
        if isinstance(self._average, str):
            self._mass += t**3
        elif 0 < self._average <= t:
            self._mass += 1

    def model(self) -> Model:
        w = self.w
        if self._mass:
            w = [[self._settle(k, j) / self._mass for j in range(len(w[k]))] for k in range(len(w))]
        return [w_k[:-1] for w_k in w], [w_k[-1] for w_k in w]

    def _settle(self, k: int, j: int) -> float:
        self._sums[k][j] += self.w[k][j] * (self._mass - self._summed_to[k][j])
        self._summed_to[k][j] = self._mass
        return self._sums[k][j]


def non_zeros(row: Row) -> Entries:
    return [(j, x) for j, x in entries(row) if x]


def turns(
    X: Sequence[Row], y: Sequence[int], orders: Orders, sample_weight: Sequence[float] | None
) -> Iterator[tuple[Entries, int, float]]:
    """Each row that has weight, as its turn comes."""
    for order in orders:
        for i in order:
            if s := 1.0 if sample_weight is None else sample_weight[i]:
                yield non_zeros(X[i]), y[i], s


def signs(label: int, n_outputs: int) -> Vector:
    """The targets of one-vs-rest; a single output is for class 1."""
    return [1.0 if label == k else -1.0 for k in (range(n_outputs) if n_outputs > 1 else [1])]


def linear_scores(X: Sequence[Row], coef: list[Vector], intercept: Vector) -> list[Vector]:
    """Each row's score for each output."""
    weights = Weights((coef, intercept))
    return [weights.scores(non_zeros(row)) for row in X]


def score_rounding(X: Sequence[Row], coef: list[Vector], intercept: Vector) -> list[Vector]:
    """The most by which two float64 sums for each of `linear_scores` can differ.

    In any order, a sum of d products errs by at most d epsilon / 2 of their absolute sum.
    """
    sizes = Weights(([list(map(abs, w)) for w in coef], list(map(abs, intercept))))
    rows = ([(j, abs(value)) for j, value in non_zeros(row)] for row in X)
    return [[(len(x) + 2) * sys.float_info.epsilon * g for g in sizes.scores(x)] for x in rows]


def fit_perceptron(
    X: Sequence[Row],
    y: Sequence[int],
    orders: Orders,
    sample_weight: Sequence[float] | None = None,
    *,
    eta0: float = 1.0,
    margin: float = 0.0,
    average: int = False,
    multi_class: str = "ovr",
    fit_intercept: bool = True,
    start: Model | None = None,
) -> Model:
    """Returns `coef` and `intercept`. `orders` has a list of row numbers for each epoch."""
    weights = Weights(starting_model(X, y, start), average)
    for t, (x, label, s) in enumerate(turns(X, y, orders, sample_weight), 1):
        g = weights.scores(x)
        if multi_class == "joint" and len(g) > 1:
            rival = max((k for k in range(len(g)) if k != label), key=g.__getitem__)
            moves = [(label, 1.0), (rival, -1.0)] if g[label] - g[rival] <= margin else []
        else:
            moves = [(k, r) for k, r in enumerate(signs(label, len(g))) if r * g[k] <= margin]
        for k, sign in moves:
            for j, value in [*x, (-1, float(fit_intercept))]:
                weights.add(k, j, sign * eta0 * s * value)
        weights.end_row(t)
    return weights.model()
