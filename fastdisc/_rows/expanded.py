"""Rows that are expanded through basis functions as they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastdisc._kernels.algebra import densified
from fastdisc._kernels.products import Csr, Matrix
from fastdisc._rows.inputs import cell_error
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block, RowSource, State, Sums
from fastdisc._rows.storage import Rows, Storage, read_only

_MOST_VALUES = 1 << 18


class OutsideDomain(ValueError):
    """A basis cannot take the row `row` of those that it was given, or its value in `column`."""

    def __init__(self, cause: str, row: int, column: int | None = None) -> None:
        self.cause, self.row, self.column = cause, int(row), column


class Expansion:
    """Takes any block's values to `width` dense columns. It can be pickled if `expand` can.

    `expand` is given the `columns` of some rows, dense, finite and in float64.
    """

    def __init__(
        self,
        n_inputs: int,
        columns: np.ndarray,
        names: np.ndarray | None,
        expand: Callable[[np.ndarray], np.ndarray],
        width: int,
    ) -> None:
        self.columns, self.width, self._names, self._expand = columns, width, names, expand
        self._takes_all = len(columns) == n_inputs and np.array_equal(columns, np.arange(n_inputs))
        if not self._takes_all:
            self._rising, self._places = np.unique(columns, return_inverse=True)

    def __call__(self, X: Matrix, numbers: range | np.ndarray) -> np.ndarray:
        """`numbers` are the rows' own, for errors."""
        values = read_only(np.ascontiguousarray(self._chosen(X), np.float64))
        if not np.isfinite(values).all():  # a step function would hide it
            row, place = np.argwhere(~np.isfinite(values))[0]
            raise cell_error(values[row, place], numbers[row], self.columns[place], self._names)
        try:
            return read_only(self._expand(values))
        except OutsideDomain as error:
            where = f"row {numbers[error.row]}"
            if error.column is not None:
                column = self.columns[error.column]
                name = "" if self._names is None else f" ({self._names[column]!r})"
                where += f", column {column}{name}"
            raise ValueError(f"{error.cause} at {where}, counting from 0.") from None

    def _chosen(self, X: Matrix) -> np.ndarray:
        if self._takes_all:
            return densified(X, len(self.columns))
        if not isinstance(X, Csr):
            return X.take(self.columns, axis=1)
        # The other columns are summed into one more, so the cost does not depend on X's width.
        indices, count = X.indices.astype(np.int64), len(self._rising)
        places = self._rising.searchsorted(indices)
        places[self._rising.take(places, mode="clip") != indices] = count
        narrow = X._replace(indices=read_only(places.view(np.uint64)))
        return densified(narrow, count + 1).take(self._places, axis=1)


class ExpandedStorage(Storage):
    """Rows in memory, which are read by position."""

    dtype = np.dtype(np.float64)

    def __init__(self, storage: Storage, expansion: Expansion) -> None:
        self._storage, self._expansion = storage, expansion
        self.shape, self.nbytes = (storage.shape[0], expansion.width), storage.nbytes
        self.is_row_major = storage.is_row_major
        read_width = len(expansion.columns) if storage.is_sparse else storage.shape[1]
        self._step = max(_MOST_VALUES // read_width, 1)

    def read(self, rows: Rows) -> np.ndarray:
        numbers = range(self.shape[0])[rows] if isinstance(rows, slice) else rows
        starts = range(0, len(numbers), self._step)
        parts = [self._read(numbers[start : start + self._step]) for start in starts]
        if len(parts) == 1:
            return parts[0]
        return read_only(np.vstack([np.empty((0, self.shape[1])), *parts]))

    def _read(self, rows: range | np.ndarray) -> np.ndarray:
        X = self._storage.read(slice(rows.start, rows.stop) if isinstance(rows, range) else rows)
        return self._expansion(X, rows)


class ExpandedRows(RowSource):
    """Any source's rows. Its blocks are cut so that their expansions stay small."""

    is_sparse = False

    def __init__(self, source: RowSource, expansion: Expansion) -> None:
        self._source, self._expansion = source, expansion
        self.pool, self.tally, self.n_rows = source.pool, source.tally, source.n_rows
        self.n_columns, self.n_stored = expansion.width, source.n_rows * expansion.width
        self.capacity = source.capacity  # samples are kept unexpanded
        self._step = max(_MOST_VALUES // max(expansion.width, len(expansion.columns)), 1)

    def _pieces(self, block: Block) -> Iterator[Block]:
        turns = block.turns().astype(np.intp)
        for first in range(0, len(turns), self._step):
            self.pool.check_abandoned()
            own, start = slice(first, first + self._step), block.start + first
            X = self._expansion(_rows_at(block.X, turns[own]), range(start, start + self._step))
            yield Block(X, block.y[own], block.weight[own], start)

    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        return self._source.class_totals(n_classes)

    def reduce(self, zeros: Callable[[], Sums], add: Callable[[Sums, Block], None]) -> Sums:
        def add_pieces(sums: Sums, block: Block) -> None:
            for piece in self._pieces(block):
                add(sums, piece)

        return self._source.reduce(zeros, add_pieces)

    def scan(
        self, state: State, step: Callable[[State, Block], State], seed: int | None = None
    ) -> State:
        def step_pieces(state: State, block: Block) -> State:
            for piece in self._pieces(block):
                state = step(state, piece)
            return state

        if seed is None:
            return self._source.scan(state, step_pieces)
        with self._renumbering():
            return self._source.scan(state, step_pieces, seed)

    def map(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        return self._source.map(
            lambda block: np.concatenate([function(piece) for piece in self._pieces(block)])
        )

    def thin(self, chances: np.ndarray, rng: np.random.Generator) -> MemoryRows:
        sample = self._expanded(self._source.thin(chances, rng))
        with self._renumbering():
            sample.reduce(tuple, lambda sums, block: None)
        return sample

    def collect(
        self, choose: Callable[[Block], tuple[np.ndarray, Any]]
    ) -> tuple[MemoryRows, list[Any]]:
        def choose_in_pieces(block: Block) -> tuple[np.ndarray, list[Any]]:
            rows, notes = [np.empty(0, np.intp)], []
            for piece in self._pieces(block):
                chosen, note = choose(piece)
                rows.append(chosen + (piece.start - block.start))
                notes.append(note)
            return np.concatenate(rows), notes

        sample, notes = self._source.collect(choose_in_pieces)
        return self._expanded(sample), [note for of_block in notes for note in of_block]

    def _expanded(self, sample: MemoryRows) -> MemoryRows:
        none = [(np.empty(0, np.int32), np.empty(0))]
        parts = sample.scan(none, lambda parts, block: [*parts, (block.y, block.weight)])
        y, weight = map(np.concatenate, zip(*parts, strict=True))
        storage = ExpandedStorage(_SampleStorage(sample), self._expansion)
        return MemoryRows(storage, self.pool, y, weight, tally=self.tally)

    @contextmanager
    def _renumbering(self) -> Iterator[None]:
        """Sampled and shuffled rows have lost their numbers, so a scan finds a bad one again."""
        try:
            yield
        except ValueError as error:
            try:
                self.scan(None, lambda state, block: None)
            except ValueError as in_order:
                raise in_order from None
            raise error


class _SampleStorage(Storage):
    def __init__(self, sample: MemoryRows) -> None:
        self._sample, self.is_sparse = sample, sample.is_sparse
        self.shape, self.nbytes = (sample.n_rows, sample.n_columns), 8 * sample.n_stored

    def read(self, rows: Rows) -> Matrix:
        return self._sample.read(rows)


def _rows_at(X: Matrix, rows: np.ndarray) -> Matrix:
    if not isinstance(X, Csr):
        return X.take(rows, axis=0)
    starts = X.indptr[rows].astype(np.int64)
    lengths = X.indptr[rows + 1].astype(np.int64) - starts
    indptr = np.append(0, lengths.cumsum())
    entries = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
    return Csr(*map(read_only, (X.data[entries], X.indices[entries], indptr.view(np.uint64))))
