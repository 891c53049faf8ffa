"""The terms of an objective, as a matrix Z: a term is a row of X, or the difference of two.

Weights are one flat list, with `width` for each output. Each row ends with a 1 for the intercept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from fastdisc.reference._algebra import Row, entries
from fastdisc.reference._precise.arithmetic import ONE, ZERO, Numbers, dot, kept, precise

#: The columns and the values of a row's non-zeros, in the order of the columns.
Sparse = tuple[list[int], Numbers]
# Rows are read most often, and their repeated values are shared, so more of them are kept.
_ROWS_FAVOUR = 6


class Rows:
    def __init__(self, X: Sequence[Row], weights: Iterable[float], width: int) -> None:
        self._X, self.width, self._precise = X, width, lru_cache(4096)(precise)
        counts = [sum(1 for _, value in entries(row) if value) + 1 for row in X]
        self.n_rows, self.n_values = len(counts), sum(counts)
        self.n_products = sum(count * count for count in counts) // 2
        self.rows = kept(lambda: map(self._sparse, X), self.n_values / _ROWS_FAVOUR)
        self.count = self.n_rows
        self.weights: Iterable[Decimal] = list(map(self._precise, weights))

    def _sparse(self, row: Row) -> Sparse:
        cells = [*sorted(cell for cell in entries(row) if cell[1]), (self.width - 1, 1.0)]
        return [j for j, _ in cells], [self._precise(value) for _, value in cells]

    def times(self, w: Numbers) -> Iterable[Numbers]:
        """Each term's scores."""
        readers = [w[k : k + self.width].__getitem__ for k in range(0, len(w), self.width)]
        return [[dot(x, map(read, columns)) for read in readers] for columns, x in self.rows]

    def magnitudes(self, w: Numbers) -> Iterable[Numbers]:
        """Each score's sum of absolute products, plus the mean of those, as centring adds it."""
        readers = [w[k : k + self.width].__getitem__ for k in range(0, len(w), self.width)]
        sizes = [
            [dot(map(abs, x), map(abs, map(read, columns))) for read in readers]
            for columns, x in self.rows
        ]
        means = [sum(column, ZERO) / len(sizes) for column in zip(*sizes, strict=True)]
        return [[a + b for a, b in zip(own, means, strict=True)] for own in sizes]

    def transposed_times(self, values: Iterable[Numbers], n_outputs: int) -> Numbers:
        """The sum over terms of weight * value * z."""
        totals = [[ZERO] * self.width for _ in range(n_outputs)]
        for (columns, x), factors in zip(self.rows, self._by_row(values), strict=True):
            for total, factor in zip(totals, factors, strict=True):
                if factor:
                    for j, value in zip(columns, x, strict=True):
                        total[j] += factor * value
        return [value for total in totals for value in total]

    def _by_row(self, values: Iterable[Numbers]) -> Iterable[Numbers]:
        return ([s * each for each in own] for s, own in zip(self.weights, values, strict=True))

    def gram(self, curvatures: Iterable[Decimal], chosen: list[int]) -> list[Numbers]:
        """The sum over terms of weight * curvature * z z', in the columns `chosen`, which rise."""
        places = {j: place for place, j in enumerate(chosen)}
        G = [[ZERO] * len(chosen) for _ in chosen]
        for x, mixed in self._with_mixed(curvatures):
            cells = [(places[j], value) for j, value in mixed if j in places]
            end = 0
            for i, factor in x:
                if (place := places.get(i)) is not None:
                    while end < len(cells) and cells[end][0] <= place:
                        end += 1
                    line = G[place]
                    for j, value in islice(cells, end):
                        line[j] += factor * value
        return [[G[max(i, j)][min(i, j)] for j in range(len(G))] for i in range(len(G))]

    def gram_diagonal(self, curvatures: Iterable[Decimal]) -> Numbers:
        total = [ZERO] * self.width
        for x, mixed in self._with_mixed(curvatures):
            own = dict(mixed)
            for j, value in x:
                total[j] += value * own.get(j, ZERO)
        return total

    def _with_mixed(self, curvatures: Iterable[Decimal]) -> Iterator[tuple[Any, Any]]:
        """The cells of each row of X, and of that row of M X, where the Gram matrix is X' M X."""
        for (columns, x), s, h in zip(self.rows, self.weights, curvatures, strict=True):
            if factor := s * h:
                scaled = map(factor.__mul__, x)
                yield zip(columns, x, strict=True), zip(columns, scaled, strict=True)


class Pairs(Rows):
    """Works on the rows' scores and sums, so that a pair costs little more than a subtraction."""

    def __init__(self, X: Sequence[Row], pairs: Iterable[tuple[int, int, float]], width: int):
        super().__init__(X, [], width)
        self.count = sum(1 for _ in pairs)
        self._pairs = kept(lambda: pairs, self.count)
        self.weights = kept(lambda: (self._precise(s) for _, _, s in self._pairs), self.count)
        self.n_products += self.count * self.n_values // self.n_rows

    def times(self, w: Numbers) -> Iterable[Numbers]:
        return self._combined(super().times(w), -ONE)

    def magnitudes(self, w: Numbers) -> Iterable[Numbers]:
        return self._combined(super().magnitudes(w), ONE)

    def _combined(self, by_row: Iterable[Numbers], sign: Decimal) -> Iterable[Numbers]:
        first = [own[0] for own in by_row]
        second = [sign * value for value in first]
        return kept(lambda: ([first[u] + second[v]] for u, v, _ in self._pairs), self.count)

    def _by_row(self, values: Iterable[Numbers]) -> Iterable[Numbers]:
        totals = [ZERO] * self.n_rows
        for (u, v, _), s, (value,) in zip(self._pairs, self.weights, values, strict=True):
            if value := s * value:
                totals[u] += value
                totals[v] -= value
        return ([total] for total in totals)

    def _with_mixed(self, curvatures: Iterable[Decimal]) -> Iterator[tuple[Any, Any]]:
        rows = [list(zip(*row, strict=True)) for row in self.rows]
        mixed: dict[int, dict[int, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
        degrees: dict[int, Decimal] = defaultdict(Decimal)
        for (u, v, _), s, h in zip(self._pairs, self.weights, curvatures, strict=True):
            if factor := s * h:
                for own, other in (u, v), (v, u):
                    degrees[own] += factor
                    total = mixed[own]
                    for j, value in rows[other]:
                        total[j] -= factor * value
        for own, total in mixed.items():
            for j, value in rows[own]:
                total[j] += degrees[own] * value
            yield rows[own], sorted(total.items())
