"""The exact Hessian of sparse rows or a table, at the cost of the pairs of values that they store.

`HeavyBlock` is the dense Gram matrix of some columns, or of all. `Pattern` chooses them and adds
the rest: a light column meets only those that occur in a row with it, so its row of the Hessian
is stored sparse.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastdisc._kernels.online.rowwise import aligned_zeros
from fastdisc._kernels.products import Picked
from fastdisc._kernels.simd.lanes import WIDTH
from fastdisc._kernels.solver import sparse_hessian as kernels
from fastdisc._kernels.solver.hessian import add_gram
from fastdisc._kernels.solver.sparse_hessian import ByColumn, Entries, Strip
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.targets import read_only

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective

# Strips are the tasks of each product. The limits are on the entries that one could have at worst.
_USUAL_STRIPS, _LEAST_IN_A_STRIP, _MOST_IN_A_STRIP = 8, 1 << 19, 1 << 25
_ROWS_FOR_A_CENTRE = 255

_Sums = tuple[np.ndarray, np.ndarray, np.ndarray]


class HeavyBlock(NamedTuple):
    """Ranks are: the numbers that every row has, the intercept, and then sparse columns."""

    #: The column of each rank. The intercept's is the number of columns.
    columns: np.ndarray
    #: The rank of each column, and last one beyond all ranks, for a code that sets none.
    ranks: np.ndarray
    #: By rank, with one to spare. It is 0 for any column that some row does not store.
    centre: np.ndarray
    size: int
    n_numbers: int

    @classmethod
    def of(
        cls, numbers: np.ndarray, others: np.ndarray, centre: np.ndarray, size: int
    ) -> HeavyBlock:
        """The first `size` ranks, given the sparse columns in order and a centre by column."""
        columns = np.concatenate([numbers, [len(centre)], others])
        ranks = np.full(len(centre) + 1, len(columns), np.int32)
        ranks[columns] = np.arange(len(columns))
        ranks[-1] = len(columns)
        by_rank = np.append(np.append(centre, 0.0)[columns], 0.0)
        return cls(columns, ranks, by_rank, size, len(numbers))

    @property
    def origin(self) -> np.ndarray:
        """The numbers' centre in lanes. Past them a row reads 0, so -1 gives the intercept's 1."""
        origin = np.zeros((1, self.n_numbers // WIDTH + 1, WIDTH))
        origin.flat[: self.n_numbers + 1] = [*self.centre[: self.n_numbers], -1]
        return origin

    def zeros(self, n_pairs: int) -> _Sums:
        lower = np.zeros((n_pairs, self.size * (self.size + 1) // 2))
        dense = aligned_zeros(n_pairs, self.size, *self.origin.shape[1:])
        return lower, dense, np.zeros((n_pairs, self.n_numbers + 1, self.n_numbers + 1))

    def add(self, X: Entries, curvatures: np.ndarray, sums: _Sums) -> None:
        """`curvatures` has a row for each pair of outputs."""
        centre, scale = self.centre[: self.n_numbers], np.ones(self.n_numbers + 1)
        for curvature, lower, dense, corner in zip(curvatures, *sums, strict=True):
            kernels.add_heavy(X, curvature, self.ranks, self.centre, self.origin, lower, dense)
            if self.n_numbers:
                add_gram(Picked(X.numbers, X.rows), centre, scale, curvature, corner)
            else:
                corner += curvature.sum()

    def matrices(self, sums: _Sums, places: np.ndarray) -> np.ndarray:
        """Each pair's, with the rank k in the row and column `places[k]`."""
        matrices = np.empty((len(sums[0]), self.size, self.size))
        first = places[: self.n_numbers + 1]
        for matrix, lower, dense, corner in zip(matrices, *sums, strict=True):
            kernels.unpack(lower, places, matrix)
            beside = dense.reshape(self.size, -1)[:, : len(first)].copy()
            beside[: len(first)] = corner
            matrix[np.ix_(places, first)], matrix[np.ix_(first, places)] = beside, beside.T
        return matrices


def curvatures_of(objective: LinearObjective, block: Block, x: np.ndarray) -> np.ndarray:
    """Each row's weight in the Gram matrix of each pair of outputs."""
    factors = objective.steering_factors(block, x if x[:-1].any() else x[-1:]).T
    first, second = objective.loss.pairs.T
    return np.ascontiguousarray(factors[first] * factors[second] * block.weight)


class TooLarge(Exception):
    pass


class Pattern:
    """Which entries of the Hessian can be other than 0. It serves every point and penalty."""

    #: If the rows are a sample: by column, the weight of the levels that it lacks.
    absent: np.ndarray | None = None

    def __init__(
        self,
        rows: MemoryRows,
        n_heavy: int,
        is_centred: bool,
        most_entries: float,
        exempt: np.ndarray | None = None,
    ) -> None:
        """The heavy columns are the numbers, the most frequent others, and the `exempt` ones."""
        self.rows = rows = rows.without_repeats()
        self._X = X = rows.whole().entries()
        kernels.count_entries(X, counts := np.zeros(rows.n_columns + 1, np.int64))
        claims = counts[:-1].copy()
        if exempt is not None:
            claims[exempt] = rows.n_rows + 1
        claims[X.columns] = -1
        others = np.argsort(-claims, kind="stable")[: rows.n_columns - len(X.columns)]
        n_heavy = min(max(n_heavy - len(X.columns), 0), len(others))
        centre, heavy = np.zeros(rows.n_columns), others[:n_heavy]
        if is_centred and len(full := np.append(X.columns, heavy[counts[heavy] == rows.n_rows])):
            some = rows.read(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_CENTRE + 1))
            centre[full] = np.median(some.columns(full), axis=0)
        self.heavy = HeavyBlock.of(X.columns, others, centre, len(X.columns) + 1 + n_heavy)
        #: Each heavy rank's row in the block's matrix, which has the intercept last, and back.
        self.places = np.arange(self.heavy.size)
        self.places[[len(X.columns), -1]] = self.heavy.size - 1, len(X.columns)
        rows.tally.rows += rows.n_rows

        if len(X.numbers) >= 2**32:
            raise TooLarge
        starts = np.append(0, counts[others[n_heavy:]].cumsum())
        own, places = np.zeros((2, starts[-1]), np.uint32)
        self._by_column = ByColumn(starts, own, places, np.zeros(len(own) * bool(len(X.data))))
        if not kernels.fill_by_column(X, self.heavy.ranks, self.heavy.size, self._by_column):
            raise ValueError("X changed during the fit.")
        self.strips = self._find_strips(most_entries)
        self.n_entries = sum(len(strip.ranks) for strip in self.strips)
        rows.tally.rows += rows.n_rows

    def _find_strips(self, most_entries: float) -> list[Strip]:
        X, heavy, starts = self._X, self.heavy, self._by_column.starts
        lengths = np.diff(X.indptr.view(np.int64))[X.rows] if len(X.indptr) else None
        if lengths is None:
            met = starts * X.stride
        else:
            met = np.append(0, lengths[self._by_column.places].cumsum())[starts]
        before = met + (heavy.n_numbers + 1) * np.arange(len(starts))
        usual = min(1 << int(math.log2(max(before[-1] / _LEAST_IN_A_STRIP, 1))), _USUAL_STRIPS)
        count, found = max(usual, math.ceil(before[-1] / _MOST_IN_A_STRIP)), list[int]()
        edges = np.unique(before.searchsorted(np.linspace(0, before[-1], count + 1))).tolist()

        def find(place: int) -> Strip:
            first, end = edges[place : place + 2]
            ends = np.empty((2, end - first + 1), np.int64)
            room = np.empty(before[end] - before[first] + 1, np.uint32)
            strip = Strip(first, ends[0], ends[1, 1:], room)
            kernels.find_entries(X, self._by_column, heavy.columns, heavy.ranks, heavy.size, strip)
            found.append(strip.indptr[-1])
            # Later strips have rarer columns, whose pairs share fewer entries.
            if max(sum(found), strip.indptr[-1] * (len(edges) - 1 - place)) > most_entries:
                raise TooLarge
            return strip._replace(ranks=read_only(room[: strip.indptr[-1]].copy()))

        return self.rows.pool.map(find, range(len(edges) - 1))

    def sums(
        self, objective: LinearObjective, x: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The heavy block and each strip's values, with a first axis for the pairs of outputs."""
        heavy, rows = self.heavy, self.rows
        by_rank = heavy.ranks, heavy.centre, heavy.origin
        curvatures = np.empty((objective.loss.n_pairs, rows.n_rows))

        def add(sums: _Sums, block: Block) -> None:
            own = curvatures_of(objective, block, x)
            curvatures[:, block.start : block.start + len(block.y)] = own
            heavy.add(block.X.entries(), own, sums)

        def light(strip: Strip) -> np.ndarray:
            values = np.empty((len(curvatures), len(strip.ranks)))
            for curvature, own in zip(curvatures, values, strict=True):
                rows.pool.check_abandoned()
                kernels.sum_entries(self._X, self._by_column, curvature, *by_rank, strip, own)
            return values

        sums = rows.for_products(x.shape[1]).reduce(lambda: heavy.zeros(len(curvatures)), add)
        rows.tally.rows += rows.n_rows
        return heavy.matrices(sums, self.places), rows.pool.map(light, self.strips)
