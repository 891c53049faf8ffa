"""Some classes of any row source, under new numbers, chosen from each block as it passes."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastdisc._kernels.products import Csr
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block, RowSource, State, Sums, Tally
from fastdisc._rows.storage import csr_rows, read_only

if TYPE_CHECKING:
    from fastdisc._rows.memory import MemoryRows


class RelabelledRows(RowSource):
    """`RowSource.relabelled` without random access. A pass here is a pass over the whole source."""

    def __init__(self, source: RowSource, codes: np.ndarray, factors: np.ndarray | None) -> None:
        self._source, self._codes, self._factors = source, codes.astype(np.int32), factors
        self.pool, self.tally, self.capacity = source.pool, Tally(), source.capacity
        self.n_columns, self.is_sparse = source.n_columns, source.is_sparse
        self.n_rows, self.n_stored = source.n_rows, source.n_stored
        #: Where each of the source's blocks starts among the rows kept; None if all are kept.
        self._starts: dict[int, int] | None = None
        if codes.min() < 0:
            self._count()

    def _count(self) -> None:
        def add(sums: tuple[list[tuple[int, int, int]]], block: Block) -> None:
            kept, X = self._kept(block), block.X
            stored = np.diff(X.indptr)[kept].sum() if isinstance(X, Csr) else len(kept) * X.shape[1]
            sums[0].append((block.start, len(kept), int(stored)))

        blocks: list[tuple[int, int, int]] = self._source.reduce(lambda: ([],), add)[0]
        starts, lengths, stored = zip(*sorted(blocks), strict=True)
        self.n_rows, self.n_stored = sum(lengths), sum(stored)
        self._starts = dict(zip(starts, accumulate(lengths, initial=0), strict=False))

    def _kept(self, block: Block) -> np.ndarray:
        return np.flatnonzero(self._codes[block.y] >= 0)

    def _own(self, block: Block, start: int | None = None) -> Block:
        """The rows kept, which may be none."""
        kept, X, positions = self._kept(block), block.X, block.positions
        y, weight = self._codes[block.y[kept]], block.weight[kept]
        if self._factors is not None:
            weight *= self._factors[y]
        if positions is not None:
            positions = read_only(positions[kept])
        elif len(kept) < len(block.y):
            X = csr_rows(X, kept) if isinstance(X, Csr) else read_only(X[kept])
        if start is None:
            start = block.start if self._starts is None else self._starts[block.start]
        return Block(X, read_only(y), read_only(weight), start, positions)

    def _adopted(self, sample: MemoryRows) -> MemoryRows:
        sample = sample.relabelled(self._codes, self._factors)
        sample.tally = self.tally
        return sample

    def on(self, pool: Pool) -> Self:
        moved = copy(self)
        moved.pool, moved._source = pool, self._source.on(pool)
        return moved

    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        is_kept = self._codes >= 0
        counts, totals = (
            np.bincount(self._codes[is_kept], part[is_kept], n_classes)
            for part in self._source.class_totals(len(self._codes))
        )
        return counts.astype(np.int64), totals if self._factors is None else totals * self._factors

    def reduce(self, zeros: Callable[[], Sums], add: Callable[[Sums, Block], None]) -> Sums:
        def add_own(sums: Sums, block: Block) -> None:
            if len((own := self._own(block)).y):
                add(sums, own)

        self.tally.rows += self.n_rows
        return self._source.reduce(zeros, add_own)

    def scan(
        self, state: State, step: Callable[[State, Block], State], seed: int | None = None
    ) -> State:
        def step_own(carried: tuple[State, int], block: Block) -> tuple[State, int]:
            state, start = carried
            own = self._own(block, start)
            return step(state, own) if len(own.y) else state, start + len(own.y)

        self.tally.rows += self.n_rows
        return self._source.scan((state, 0), step_own, seed)[0]

    def map(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        def add(sums: tuple[list[tuple[int, np.ndarray]]], block: Block) -> None:
            sums[0].append((block.start, np.array(function(block))))

        outputs: dict[int, np.ndarray] = dict(self.reduce(lambda: ([],), add)[0])
        return np.concatenate([outputs[start] for start in sorted(outputs)])

    def thin(self, chances: np.ndarray, rng: np.random.Generator) -> MemoryRows:
        # A source may divide by a chance, so that of a class left out is not quite 0.
        of_source = np.where(self._codes >= 0, chances[self._codes], 1e-300)
        return self._adopted(self._source.thin(of_source, rng))

    def collect(
        self, choose: Callable[[Block], tuple[np.ndarray, Any]]
    ) -> tuple[MemoryRows, list[Any]]:
        def choose_own(block: Block) -> tuple[np.ndarray, list[Any]]:
            if not len(kept := self._kept(block)):
                return kept, []
            chosen, note = choose(self._own(block))
            return kept[chosen], [note]

        self.tally.rows += self.n_rows
        sample, notes = self._source.collect(choose_own)
        return self._adopted(sample), [note for some in notes for note in some]
