"""Covariances that keep the difference of two huge, nearly equal columns.

Squaring loses that difference in float64, but not in decimals. A column that others nearly add up
to is then replaced by what they leave over. This change of columns, a shear A, keeps volumes, and
float64 can invert the new covariance A S A'.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext
from typing import NamedTuple

from fastdisc.reference._algebra import Vector
from fastdisc.reference._precise.arithmetic import (
    CONTEXT,
    ONE,
    ZERO,
    Cholesky,
    Numbers,
    add_multiple,
    dot,
    precise,
)

# What the other columns leave of a column, as a share of its mean square: under the first it is
# the data's own rounding, and above the second float64 keeps it.
_ROUNDING, _APART = Decimal("1e-28"), Decimal("1e-8")


class Shear(NamedTuple):
    #: The rows of A that are not the identity's.
    rows: dict[int, Numbers]

    @staticmethod
    def separating(S: list[Numbers], centre: Vector) -> Shear:
        with localcontext(CONTEXT):
            sizes = [(S[j][j] + precise(mean) ** 2) or ONE for j, mean in enumerate(centre)]
            order, lower = Cholesky.of(S, sizes, _ROUNDING, may_drop=True)
            rows = {}
            for place, j in enumerate(order):
                if lower[place][-1] ** 2 < _APART * S[j][j]:
                    mix = Cholesky(order[:place], lower[:place]).solve(S[j])
                    rows[j] = [ONE if i == j else -part for i, part in enumerate(mix)]
            return Shear(rows)

    def covariance(self, S: list[Numbers]) -> list[Vector]:
        """A S A'"""
        with localcontext(CONTEXT):
            for _ in range(2):
                S = list(map(list, zip(*map(self._times, S), strict=True)))
        variances = [max(float(line[j]), 0.0) for j, line in enumerate(S)]
        return [
            [*map(float, S[j][:j]), v, *map(float, S[j][j + 1 :])] for j, v in enumerate(variances)
        ]

    def point(self, x: Numbers) -> Vector:
        with localcontext(CONTEXT):
            return list(map(float, self._times(x)))

    def undone(self, w: Vector) -> Vector:
        """The weights that score the old columns as w scores the new."""
        with localcontext(CONTEXT):
            total = [ZERO if j in self.rows else precise(value) for j, value in enumerate(w)]
            for j, row in self.rows.items():
                total = add_multiple(total, precise(w[j]), row)
            return list(map(float, total))

    def _times(self, x: Numbers) -> Numbers:
        return [dot(self.rows[j], x) if j in self.rows else value for j, value in enumerate(x)]


class Moments(NamedTuple):
    covariances: list[list[Numbers]]
    #: The covariance within the classes, plus that between their means.
    total: list[Numbers]
    #: Each class's mean less the mean of all.
    gaps: list[Numbers]


def precise_moments(
    X: Sequence[Sequence[float]],
    y: Sequence[int],
    weights: Sequence[float],
    is_pooled: bool,
    reg_param: float,
    callback: Callable[[], None],
) -> Moments:
    """Each covariance S is given as (1 - reg_param) S + reg_param I."""
    by_class: list[list[tuple[float, ...]]] = [[] for _ in range(max(y) + 1)]
    for x, k, weight in zip(X, y, weights, strict=True):
        if weight:
            by_class[k].append((weight, *x))
    with localcontext(CONTEXT):
        totals, means, covariances = [], [], []
        for rows in by_class:
            s, *columns = (list(map(precise, column)) for column in zip(*rows, strict=True))
            totals.append(sum(s, ZERO))
            mean, S = _mean_and_covariance(columns, s, callback)
            means.append(mean)
            r = precise(reg_param)
            covariances.append(
                [
                    [(1 - r) * c + r * (i == j) for j, c in enumerate(line)]
                    for i, line in enumerate(S)
                ]
            )
        shares = [total / sum(totals) for total in totals]
        pooled = [
            [dot(shares, cells) for cells in zip(*lines, strict=True)]
            for lines in zip(*covariances, strict=True)
        ]
        centre, between = _mean_and_covariance(list(zip(*means, strict=True)), shares, callback)
        total = [add_multiple(a, ONE, b) for a, b in zip(pooled, between, strict=True)]
        gaps = [add_multiple(mean, -ONE, centre) for mean in means]
    return Moments([pooled] if is_pooled else covariances, total, gaps)


def _mean_and_covariance(
    columns: Sequence[Sequence[Decimal]], weights: Numbers, callback: Callable[[], None]
) -> tuple[Numbers, list[Numbers]]:
    total = sum(weights, ZERO)
    # Sums about the first value, so that a constant's mean is itself.
    mean = [x[0] + dot(weights, (value - x[0] for value in x)) / total for x in columns]
    centred = [[value - m for value in x] for x, m in zip(columns, mean, strict=True)]
    lower = []
    for j, x in enumerate(centred):
        callback()
        weighted = [s * value for s, value in zip(weights, x, strict=True)]
        lower.append([dot(weighted, other) / total for other in centred[: j + 1]])
    return mean, [[lower[max(i, j)][min(i, j)] for j in range(len(mean))] for i in range(len(mean))]
