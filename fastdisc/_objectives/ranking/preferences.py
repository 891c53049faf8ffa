"""Rows together with their pairs, in parts that no pair crosses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from fastdisc._objectives.ranking.lists import Lists
from fastdisc._objectives.ranking.pairs import ListedPairs, Pairs
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import RowSource, Sums
from fastdisc._rows.source_matrix import AnyMatrix, SourceMatrix

# A longer list is not read as one block. In a sample it keeps some rows, rather than all or none.
_MOST_BLOCK_ROWS, _MOST_BLOCK_VALUES = 4096, 1 << 21
_LEAST_ROWS_THINNED = 1024


class Preferences(ABC):
    rows: RowSource
    #: These are the sums of the parts' attributes of the same names.
    count: int
    total_weight: float
    cost: float
    column_cost: float
    #: The queries, and those of them without a pair.
    n_queries = n_idle = 0

    def _sum_up(self, parts: Sequence[Pairs]) -> None:
        for name in ("count", "total_weight", "cost", "column_cost"):
            setattr(self, name, sum(getattr(part, name) for part in parts))

    @abstractmethod
    def reduce(
        self, zeros: Callable[[], Sums], add: Callable[[Sums, AnyMatrix, Pairs], None]
    ) -> Sums:
        """Like a row source's, over the parts."""

    @abstractmethod
    def scan(self, step: Callable[[AnyMatrix, Pairs], None]) -> None:
        """Takes the parts in turn."""

    @abstractmethod
    def sample(self, share: float, rng: np.random.Generator) -> Preferences:
        """About this share of the rows, weighted so that sums over pairs are unbiased."""

    @abstractmethod
    def rotated(self, rotation: Rotation) -> Preferences: ...


class _InMemory(Preferences):
    rows: MemoryRows
    #: The pairs of each block by its first row, or under None those of all the rows.
    _parts: dict[int | None, Pairs]

    def reduce(
        self, zeros: Callable[[], Sums], add: Callable[[Sums, AnyMatrix, Pairs], None]
    ) -> Sums:
        if None in self._parts:
            sums = zeros()
            add(sums, SourceMatrix(self.rows), self._parts[None])
            return sums
        return self.rows.reduce(
            zeros,
            lambda sums, block: add(sums, block.X, self._parts[block.start]),
        )

    def scan(self, step: Callable[[AnyMatrix, Pairs], None]) -> None:
        if None in self._parts:
            self.rows.tally.rows += self.rows.n_rows
            return step(SourceMatrix(self.rows), self._parts[None])
        return self.rows.scan(None, lambda _, block: step(block.X, self._parts[block.start]))


class Queries(_InMemory):
    """Query k is the rows from `edges[k]` to `edges[k + 1]`."""

    def __init__(
        self,
        rows: MemoryRows,
        targets: np.ndarray,
        edges: np.ndarray,
        weight: np.ndarray | None,
        algorithm: str,
    ) -> None:
        self._targets, self._edges, self._weight = targets, edges, weight
        self._algorithm, self.rows = algorithm, rows

        def lists(span: tuple[int, int], pool: Pool) -> Lists:
            own, (first, last) = slice(*span), edges.searchsorted(span)
            own_weight = None if weight is None else weight[own]
            return Lists(
                targets[own], edges[first : last + 1] - span[0], own_weight, algorithm, pool
            )

        longest = int(np.diff(edges).max())
        if longest > _MOST_BLOCK_ROWS or longest * rows.n_stored > _MOST_BLOCK_VALUES * rows.n_rows:
            parts = [lists((0, rows.n_rows), rows.pool)]
            self._parts = {None: parts[0]}
        else:
            self.rows, cuts = rows.cut_at(edges)
            parts = rows.pool.map(lambda span: lists(span, Pool(1)), list(pairwise(cuts)))
            self._parts = dict(zip(cuts, parts, strict=False))
        self._sum_up(parts)
        self.n_queries = len(edges) - 1
        self.n_idle = sum(part.n_idle for part in parts)

    def sample(self, share: float, rng: np.random.Generator) -> Preferences:
        sizes = np.diff(self._edges)
        is_thinned = sizes >= _LEAST_ROWS_THINNED
        is_drawn = rng.random(len(sizes)) < share
        is_drawn[rng.integers(len(sizes))] |= not is_drawn.any()
        is_kept = (is_drawn & ~is_thinned).repeat(sizes)
        if is_thinned.any():
            is_kept |= is_thinned.repeat(sizes) & (rng.random(len(is_kept)) < share)
            is_kept[self._edges[:-1][is_thinned]] = True
        kept = np.flatnonzero(is_kept)
        edges = kept.searchsorted(self._edges)
        weight = np.where(is_thinned, 1 / share, share**-0.5).repeat(np.diff(edges))
        if self._weight is not None:
            weight *= self._weight[kept]
        rows, targets = self.rows.select(kept), self._targets[kept]
        return Queries(rows, targets, np.unique(edges), weight, self._algorithm)

    def rotated(self, rotation: Rotation) -> Preferences:
        rows = self.rows.rotated(rotation)
        return Queries(rows, self._targets, self._edges, self._weight, self._algorithm)


class Listed(_InMemory):
    def __init__(self, rows: MemoryRows, pairs: np.ndarray, weight: np.ndarray) -> None:
        self.rows, self._listed = rows, ListedPairs(pairs, weight, rows.n_rows)
        self._parts = {None: self._listed}
        self._sum_up([self._listed])

    def sample(self, share: float, rng: np.random.Generator) -> Preferences:
        pairs, weight = self._listed.pairs, self._listed.weight
        drawn = rng.integers(len(pairs), size=int(share * len(pairs)) + 1)
        kept, ends = np.unique(pairs[drawn], return_inverse=True)
        weight = weight[drawn] * (len(pairs) / len(drawn))
        return Listed(self.rows.select(kept), ends.reshape(-1, 2), weight)

    def rotated(self, rotation: Rotation) -> Preferences:
        return Listed(self.rows.rotated(rotation), self._listed.pairs, self._listed.weight)
