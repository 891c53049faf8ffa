"""The row source for streams and clusters: each chunk in turn is a source in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.chunked import calibration
from fastdisc._rows.chunked.chunks import Chunk, Chunks, Result, joined
from fastdisc._rows.chunked.early_sample import EarlySample
from fastdisc._rows.chunked.reservoir import SAMPLE_BYTES, Drawn
from fastdisc._rows.chunked.shared_reads import sharing_reads
from fastdisc._rows.column_sums import PassingSums
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import Block, RowSource, State, Sums, Tally, merged

#: How many bytes of rows a shuffled scan mixes at a time.
WINDOW_BYTES = 1 << 25

#: Expands, labels, weighs and selects a chunk's rows. It must treat each row on its own.
View = Callable[[Chunk, Pool], MemoryRows]


class Extent(NamedTuple):
    """What the first pass found. The bytes are those of the chunks, before any view."""

    n_rows: int
    n_columns: int
    n_stored: int
    matrix_type: type[BlockMatrix]
    n_bytes: int
    dense_columns: np.ndarray

    def __add__(self, other: Any) -> Extent:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _ADDED}
        return self._replace(**sums)

    def scaled_to(self, n_rows: int) -> Extent:
        """That of so many rows like these."""
        sums = {name: getattr(self, name) * n_rows // self.n_rows for name in _ADDED}
        return self._replace(**sums)


_ADDED = ("n_rows", "n_stored", "n_bytes")


class HeldRows(MemoryRows):
    """A stream's or a cluster's rows, in memory. Folds go by place, as they do if it is larger."""

    @property
    def indexable(self) -> None:
        return None

    def where(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> MemoryRows:
        return self.select(np.flatnonzero(is_kept(self.positions())))

    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None = None) -> HeldRows:
        rows = super().relabelled(codes, factors)
        return HeldRows(rows._storage, self.pool, rows.targets, rows._selection)


class ChunkedRows(RowSource):
    """`totals` are the `class_totals`, and `drawn` a sample that spares `sample` a pass."""

    #: For a table, the `level_counts` of these rows or of more, if a pass has found them.
    counts: np.ndarray | None = None
    #: For a table, picks from the first pass that spare one `calibrated_sample` its own.
    early_sample: EarlySample | None = None

    def __init__(
        self,
        chunks: Chunks,
        view: View,
        extent: Extent,
        pool: Pool,
        totals: tuple[np.ndarray, np.ndarray],
        drawn: Drawn | None = None,
    ) -> None:
        self.chunks, self._view, self._totals, self._drawn = chunks, view, totals, drawn
        self.n_rows, self.n_columns, self.n_stored, self.matrix_type, self.n_bytes = extent[:5]
        self.dense_columns, self.passing_sums = extent.dense_columns, PassingSums(view)
        self.pool, self.tally = pool, Tally(self.n_rows)  # the first pass counts
        self.capacity = max(SAMPLE_BYTES * self.n_rows // self.n_bytes, 1)
        self.reading_cost = chunks.reading_cost(self.n_bytes)

    def _fold(
        self,
        work: Callable[[Chunk, MemoryRows], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        view = self._view
        self.tally.rows += self.n_rows
        return self.passing_sums.fold(
            self.chunks, lambda chunk, pool: work(chunk, view(chunk, pool)), merge, self.pool
        )

    def _sample(self, chunk: Chunk) -> MemoryRows:
        rows = self._view(chunk, self.pool)
        rows.tally = self.tally
        return rows

    def held(self) -> MemoryRows:
        """All the rows, after one last pass."""
        chunks = self.chunks.fold(lambda chunk, _: [chunk], iadd, self.pool)
        self.chunks.close()
        self.tally.rows += self.n_rows * (not self.chunks.is_local)
        rows = self._view(chunks[0] if len(chunks) == 1 else joined(chunks), self.pool)
        return HeldRows(rows._storage, self.pool, rows.targets, tally=self.tally)

    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        return self._totals

    def reduce(self, zeros: Callable[[], Sums], add: Callable[[Sums, Block], None]) -> Sums:
        def work(chunk: Chunk, rows: MemoryRows, zeros: Callable[[], Sums] = zeros) -> Sums:
            return rows.reduce(zeros, lambda sums, block: add(sums, _placed(block, chunk)))

        if not (self.is_sparse and self.chunks.is_local):
            return self._fold(work, merged)
        # A batch may store far fewer values than the sums hold, so each carries on the last one's.
        carried: list[Sums] = []

        def carry_on(chunk: Chunk, rows: MemoryRows) -> Sums:
            carried.append(work(chunk, rows, lambda: carried.pop() if carried else zeros()))
            return carried[0]

        return self._fold(carry_on, lambda _, latest: latest)

    def scan(
        self, state: State, step: Callable[[State, Block], State], seed: int | None = None
    ) -> State:
        def on_chunk(chunk: Chunk) -> None:
            nonlocal state
            own_seed = None if seed is None else (seed + int(chunk.positions[0])) % 2**62
            state = self._view(chunk, self.pool).scan(
                state, lambda state, block: step(state, _placed(block, chunk)), own_seed
            )

        self.tally.rows += self.n_rows
        order = iter if seed is None else _windows
        self.passing_sums.visit(self.chunks, on_chunk, self.pool, order)
        return state

    def map(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        def work(chunk: Chunk, rows: MemoryRows) -> list[np.ndarray]:
            return [rows.map(lambda block: function(_placed(block, chunk)))]

        return np.concatenate(self._fold(work, iadd))

    def sample(self, chances: np.ndarray, rng: np.random.Generator) -> MemoryRows:
        drawn = self._drawn or self._draw(chances, int(rng.integers(2**62)))
        rows = self._sample(drawn.chunk)
        own = rows.positions()
        chance = np.minimum(chances[rows.targets.y], drawn.limits[own])
        kept = np.flatnonzero(drawn.keys[own] < chance)
        return rows.select(kept, 1 / chance[kept])

    def _draw(self, chances: np.ndarray, seed: int) -> Drawn:
        def work(chunk: Chunk, rows: MemoryRows) -> list[Chunk]:
            keys = np.random.default_rng([seed, chunk.positions[0]]).random(rows.n_rows)
            return [chunk.take(rows.positions()[keys < chances[rows.targets.y]])]

        chunk = joined(self._fold(work, iadd))
        return Drawn(chunk, np.zeros(len(chunk)), np.ones(len(chunk)))

    def calibrated_sample(
        self, count: int, rng: np.random.Generator
    ) -> tuple[MemoryRows, np.ndarray]:
        early, self.early_sample = self.early_sample, None
        picks = early.taken() if early is not None and early.count == count else None
        chunks, chances, totals = picks or self._pick(count, int(rng.integers(2**62)))
        sample = self._sample(joined(chunks))
        chunks.clear()
        return calibration.raked(sample, 1 / np.concatenate(chances), totals)

    def _pick(self, count: int, seed: int) -> calibration.Picks:
        if (counts := self.counts) is None:
            counts = self._fold(lambda _, rows: calibration.level_counts(rows), iadd)
        draw = calibration.Drawing(counts, count, self.n_rows, seed)

        def work(chunk: Chunk, rows: MemoryRows) -> calibration.Picks:
            kept, chances = draw(rows, range(chunk.positions[0], chunk.positions[-1] + 1))
            totals = calibration.level_counts(rows, is_weighted=True)
            return calibration.Picks([chunk.take(rows.positions()[kept])], [chances], totals)

        return self._fold(work, merged)

    def collect(
        self, choose: Callable[[Block], tuple[np.ndarray, Any]]
    ) -> tuple[MemoryRows, list[Any]]:
        def work(chunk: Chunk, rows: MemoryRows) -> tuple[list[Chunk], list[Any]]:
            kept, notes = rows.collect(lambda block: choose(_placed(block, chunk)))
            return [chunk.take(kept.positions())], notes

        chunks, notes = self._fold(work, merged)
        return self._sample(joined(chunks)), notes

    def _through(self, change: Callable[[MemoryRows, Chunk], MemoryRows]) -> ChunkedRows:
        changed, view = copy(self), self._view
        changed.class_means = changed.early_sample = None
        changed._view = lambda chunk, pool: change(view(chunk, pool), chunk)
        return changed

    def _recounted(self, counts: np.ndarray, weights: np.ndarray) -> ChunkedRows:
        n_rows = int(counts.sum())
        self.n_stored = self.n_stored * n_rows // self.n_rows  # only costs depend on it
        self.n_rows, self._totals, self.tally = n_rows, (counts.astype(np.int64), weights), Tally()
        return self

    def for_products(self, n_outputs: int, by_row: bool = False) -> ChunkedRows:
        return self._through(lambda rows, _: rows.for_products(n_outputs, by_row))

    def without_repeats(self) -> ChunkedRows:
        return self._through(lambda rows, _: rows.without_repeats())

    def rotated(self, rotation: Rotation) -> ChunkedRows:
        return self._through(lambda rows, _: rows.rotated(rotation))

    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None = None) -> ChunkedRows:
        counts, weights = (np.bincount(codes + 1, part)[1:] for part in self._totals)
        changed = self._through(lambda rows, _: rows.relabelled(codes, factors))
        return changed._recounted(counts, weights if factors is None else weights * factors)

    def where(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> ChunkedRows:
        """Counting them takes a pass."""

        def select(rows: MemoryRows, chunk: Chunk) -> MemoryRows:
            return rows.select(np.flatnonzero(is_kept(chunk.places()[rows.positions()])))

        chosen, n_classes = self._through(select), len(self._totals[0])
        return chosen._recounted(*chosen._fold(lambda _, own: own.class_totals(n_classes), merged))

    def side_by_side(self, tasks: Sequence[Callable[[RowSource], Result]]) -> list[Result]:
        def run(task: Callable[[RowSource], Result], chunks: Chunks) -> Result:
            rows = copy(self)
            rows.chunks, rows.tally = chunks, Tally()
            rows.capacity = max(self.capacity // len(tasks), 1)
            rows.n_side_by_side = len(tasks)
            return task(rows)

        def count() -> None:
            self.tally.rows += self.n_rows

        return sharing_reads(self.chunks, self.pool, [partial(run, task) for task in tasks], count)


def _placed(block: Block, chunk: Chunk) -> Block:
    return block._replace(start=block.start + int(chunk.positions[0]))


def _windows(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    window: list[Chunk] = []
    size = 0
    for chunk in chunks:
        if window and size + chunk.nbytes > WINDOW_BYTES:
            yield _mixed(window)
            size = 0
        window.append(chunk)
        size += chunk.nbytes
    yield _mixed(window)


def _mixed(window: list[Chunk]) -> Chunk:
    """Empties the list, so that the rows are held only once."""
    whole = window[0] if len(window) == 1 else joined(window)
    origin = f"{window[0].origin} to {window[-1].origin}" if len(window) > 1 else whole.origin
    window.clear()
    return replace(whole, origin=origin)
