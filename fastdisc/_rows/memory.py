"""The row source for data in memory, and for selections of its rows."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np

from fastdisc._kernels.deferred import Deferred
from fastdisc._kernels.layouts import Entries, Layout, Matrix, Picked
from fastdisc._rows.column_sums import column_sums
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.pool import Pool
from fastdisc._rows.repeats import distinct_rows
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import Block, RowSource, State, Sums, Tally, merged
from fastdisc._rows.storage import DenseStorage, Rows, Storage, inside
from fastdisc._rows.targets import Targets, read_only

shuffled = Deferred("online.shuffle:shuffled")
touch_rows = Deferred("gather:touch_rows")

# A block's size is counted in stored values, plus this many for each row's own arithmetic.
_ROW_OVERHEAD = 16
# Below the smaller size a second thread costs more than it saves; the larger still fits a cache.
_BLOCK_SIZES = (1 << 17, 1 << 18)
# Sparse blocks are never copied whole, and each costs more to set up.
_SPARSE_BLOCK_SIZES = (1 << 19, 1 << 20)
_MERGED_BLOCKS = 4
_MOST_TASKS = 64
_MOST_BYTES_OF_SUMS = 1 << 28
# A sample of rows stored by column is slow to gather, and is read many times. So it is copied, if
# it is no more than this share of the input or this large.
_COPIED_SHARE, _MOST_BYTES_COPIED = 0.07, 1 << 24
# Tiles are read hundreds of times, so a small fold, or rows in another form, are copied once.
_MOST_BYTES_TILED_ONCE = 1 << 25
# With fewer values, handing each block on to another thread takes as long as it saves.
_LEAST_VALUES_RELAYED = 1 << 22


def _unsigned(positions: np.ndarray) -> np.ndarray:
    return read_only(positions.view(np.uintp))


def _joined(blocks: list[slice], count: int) -> list[slice]:
    """Adjacent blocks, `count` at a time."""
    groups = (blocks[first : first + count] for first in range(0, len(blocks), count))
    return [slice(group[0].start, group[-1].stop) for group in groups]


class MemoryRows(RowSource):
    """Rows of a `Storage`: all of them, or those at the positions `selection`.

    `targets` are those of the selected rows.
    """

    allows_passes_side_by_side = True
    _is_for_products = False
    _n_tasks = 0
    #: The result of `class_moments`, once that has read the rows.
    known_class_moments: np.ndarray | None = None
    #: The largest result of `sample` so far.
    known_sample: MemoryRows | None = None

    def __init__(
        self,
        storage: Storage,
        pool: Pool,
        targets: Targets | None = None,
        selection: np.ndarray | None = None,
        tally: Tally | None = None,
    ) -> None:
        self._storage = storage
        self._selection = None if selection is None else inside(selection, storage.shape[0])
        self.pool = pool
        self.tally = tally or Tally()
        self.capacity = sys.maxsize  # a selection copies nothing
        self.n_rows = storage.shape[0] if selection is None else len(selection)
        self.n_columns = storage.shape[1]
        self.matrix_type, self.dense_columns = storage.matrix_type, storage.dense_columns
        stored = storage.stored_before(selection)
        self.n_stored = self.n_rows * storage.row_length if stored is None else int(stored[-1])
        self._set_blocks(self._partition(stored))
        self._targets = targets or Targets()
        self.has_offset = self._targets.offset is not None

    @property
    def random_access(self) -> MemoryRows:
        return self

    def _set_blocks(self, blocks: list[slice]) -> None:
        longest = max((rows.stop - rows.start for rows in blocks), default=0)
        self._blocks = blocks
        self._usual = Targets.usual(longest)

    def cut_at(self, edges: np.ndarray) -> tuple[MemoryRows, list[int]]:
        """The same rows in blocks that end only at `edges`, and the edges of those blocks."""
        ends = edges[edges.searchsorted([rows.stop for rows in self._blocks[:: -self._n_merged]])]
        cut, cuts = copy(self), [0, *np.unique(ends).tolist()]
        cut._set_blocks([slice(start, stop) for start, stop in pairwise(cuts)])
        return cut, cuts

    def _partition(self, stored: np.ndarray | None) -> list[slice]:
        """Blocks of equal work. They depend on the data's shape, never on the thread count."""
        work = self.n_stored + _ROW_OVERHEAD * self.n_rows
        least, most = _SPARSE_BLOCK_SIZES if self.is_sparse else _BLOCK_SIZES
        if stored is not None and self._selection is not None:  # such a block may be copied
            least = _BLOCK_SIZES[0]
        count = math.ceil(work / min(max(work / 16, least), most))
        if self.is_sparse and count > 1:  # their few tasks must share them equally
            count = 1 << round(math.log2(count))
        if stored is None or count <= 1:
            edges = [self.n_rows * part // max(count, 1) for part in range(count + 1)]
        else:
            before = stored + _ROW_OVERHEAD * np.arange(self.n_rows + 1)
            edges = np.searchsorted(before, work * np.arange(count + 1) // count).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]

    def read(self, rows: Rows) -> BlockMatrix:
        """The values of any rows, by their positions in this source."""
        return self._matrix(self._read(rows))

    def whole(self) -> BlockMatrix:
        """Every row of a sparse source, for its products or its `entries`; in place if possible."""
        if (stored := self._storage.for_picking()) is None:
            return self.read(slice(0, self.n_rows))
        return self._matrix(Picked(stored, read_only(self.positions())))

    @property
    def is_in_place(self) -> bool:
        """Whether kernels can read the rows where they are stored."""
        return self._storage.in_place() is not None

    def entries(self) -> Entries:
        """Every row, of any layout. Dense rows are `numbers`, and stay in place if they can."""
        if self.is_sparse:
            return self.read(slice(0, self.n_rows)).entries()
        X, rows = self._storage.in_place(), self.positions()
        if X is None:
            X, rows = self._read(slice(0, self.n_rows)), np.arange(self.n_rows)
        none = np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint64), 0
        return Entries(*none, np.asarray(X), np.arange(self.n_columns), rows)

    def _read(self, rows: Rows) -> Matrix:
        return self._storage.read(rows if self._selection is None else self._selection[rows])

    def _matrix(self, arrays: Layout) -> BlockMatrix:
        return self.matrix_type(arrays, self.n_columns)

    def for_products(self, n_outputs: int, by_row: bool = False) -> MemoryRows:
        is_for_blas = not self.matrix_type.suits_loops(self.n_columns, n_outputs)
        is_transposed = by_row and not self._storage.is_row_major
        # A single block is copied only once.
        if is_for_blas or is_transposed or len(self._blocks) < 2:
            return self
        loose = copy(self)
        loose._is_for_products = self._selection is not None or self._storage.in_place() is None
        is_by_column = self._selection is None and not self._storage.is_row_major
        if self._n_merged > 1 and (is_by_column or self._storage.for_picking() is not None):
            loose._set_blocks(_joined(self._blocks, self._n_merged))
        return loose

    def first_bad_cell(self) -> tuple[float, int, int] | None:
        if self._storage.is_row_major or len(self._blocks) < 2:
            return super().first_bad_cell()
        # Sums by column need no transposing, and any such cell shows in them.
        with np.errstate(all="ignore"):
            sums = column_sums(MemoryRows(self._storage, self.pool, None, self._selection))
        return None if np.isfinite(sums).all() else super().first_bad_cell()

    def interleaved(self, count: int) -> list[RowSource]:
        """The rows' blocks dealt out to `count` sources, which serve only for a `reduce`.

        They are dealt back and forth, so that a trend in the data favours no source. There are
        none if the rows are too few.
        """
        # A power of two for each source, so that its tasks have equal work.
        n_blocks = count * 2 ** round(math.log2(max(len(self._blocks) / count, 8)))
        if self.n_rows < n_blocks:
            return []
        edges = [self.n_rows * block // n_blocks for block in range(n_blocks + 1)]
        blocks, parts = [slice(*ends) for ends in pairwise(edges)], []
        for first in range(count):
            parts.append(part := copy(self))
            turns = first, 2 * count - 1 - first
            part._set_blocks([rows for k, rows in enumerate(blocks) if k % (2 * count) in turns])
            part.n_rows = sum(rows.stop - rows.start for rows in part._blocks)
        return list(parts)

    def tiled(self, most_rows: int, most_tasks: int) -> MemoryRows:
        # A multiple of the tasks, so that each has the same work.
        count = most_tasks * math.ceil(self.n_rows / most_rows / most_tasks)
        edges = [self.n_rows * part // count for part in range(count + 1)]
        storage, selection = self._storage, self._selection
        is_converted = not self.is_sparse and (selection is not None or storage.in_place() is None)
        if is_converted and self.n_stored * storage.dtype.itemsize <= _MOST_BYTES_TILED_ONCE:
            storage, selection = DenseStorage(self.read(slice(0, self.n_rows)).dense()), None
        tall = MemoryRows(storage, self.pool, self._targets, selection, self.tally)
        tall._set_blocks([slice(start, stop) for start, stop in pairwise(edges) if stop > start])
        tall._n_tasks = most_tasks
        return tall

    @property
    def _n_merged(self) -> int:
        """Each of a block's calls is a wait for the GIL, so where it may be larger, it is."""
        return 1 if self.is_sparse else min(max(len(self._blocks) // 8, 1), _MERGED_BLOCKS)

    def _as_stored(self, rows: slice) -> Layout:
        if (whole := self._storage.for_picking()) is None:
            return (self._selection is None and self._storage.by_column(rows)) or self._read(rows)
        places = (
            np.arange(rows.start, rows.stop) if self._selection is None else self._selection[rows]
        )
        return Picked(whole, read_only(places))

    def _block(self, rows: slice) -> Block:
        self.pool.check_abandoned()
        X = self._matrix(self._as_stored(rows) if self._is_for_products else self._read(rows))
        return Block(X, self._targets_of(rows, rows.stop - rows.start), rows.start)

    def _targets_of(self, rows: Rows, length: int) -> Targets:
        return self._targets.take(
            rows, Targets(self._usual.y[:length], self._usual.weight[:length])
        )

    @cached_property
    def _only_block(self) -> Block:
        return self._block(self._blocks[0])

    def _pass(self, function: Callable[[Any], Any], parts: list[Any]) -> list[Any]:
        self.tally.rows += self.n_rows
        return self.pool.map(function, parts)

    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        counts, totals = np.zeros(n_classes, np.int64), np.zeros(n_classes)
        y, weight, shares = self.targets.y, self._targets.weight, self._targets.shares
        for start in range(0, self.n_rows, _BLOCK_SIZES[0]):
            rows = slice(start, start + _BLOCK_SIZES[0])
            if n_classes == 2:  # many times sooner than by bincount
                ones = np.count_nonzero(y[rows])
                counts += len(y[rows]) - ones, ones
            else:
                counts += np.bincount(y[rows], minlength=n_classes)
            if shares is not None:
                totals += self._targets.take(rows).share_totals()
            elif weight is not None:
                totals += np.bincount(y[rows], weight[rows], n_classes)
        return counts, totals + counts if weight is None and shares is None else totals

    def class_moments(self, n_classes: int) -> np.ndarray | None:
        """Classes by columns by 2: the weighted sums of the values, and of their squares.

        The last column is the intercept's ones. A model that ignores X needs no more than this, so
        one pass gives its gradient, its Hessian's diagonal and the columns' means. A row counts
        in each class by its share. None if these sums would outweigh the rows.
        """
        is_small = n_classes * self.n_columns <= self.n_stored
        if not (self.matrix_type.has_class_moments and is_small):
            return None
        has_shares, shape = self._targets.shares is not None, (n_classes, self.n_columns + 1)

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            if has_shares:
                weights = block.weight[:, None] * block.targets.shares_by_class()
                block.X.add_moments(weights, sums[0][:-1])
            else:
                block.X.add_class_moments(block.targets, sums[0])

        if self.known_class_moments is None:
            stored = (*(shape[::-1] if has_shares else shape), 2)
            (sums,) = self.for_products(1).reduce(lambda: (np.zeros(stored),), add)
            sums = sums.swapaxes(0, 1) if has_shares else sums
            sums[:, -1] = self.class_totals(n_classes)[1][:, None]
            self.known_class_moments = sums
        return self.known_class_moments

    @property
    def targets(self) -> Targets:
        """Every row's, without a pass. `y` is never None."""
        own = self._targets
        return own._replace(y=np.zeros(self.n_rows, np.int32)) if own.y is None else own

    def reduce(self, zeros: Callable[[], Sums], add: Callable[[Sums, Block], None]) -> Sums:
        first = zeros()
        if len(self._blocks) == 1:
            self.pool.check_abandoned()
            self.tally.rows += self.n_rows
            add(first, self._only_block)
            return first

        # A task's sums are merged once all earlier ones are, so later tasks reuse their memory.
        finished: dict[int, tuple[Sums, int]] = {}
        n_merged, lock = 0, Lock()

        def run(task: range) -> None:
            nonlocal n_merged
            sums = first if task.start == 0 else zeros()
            for rows in self._blocks[task.start : task.stop]:
                add(sums, self._block(rows))
            with lock:
                finished[task.start] = sums, task.stop
                while n_merged in finished:
                    sums, n_merged = finished.pop(n_merged)
                    if sums is not first:
                        merged(first, sums)

        self._pass(run, self._tasks(first))
        return first

    def _tasks(self, sums: Iterable[Any]) -> list[range]:
        """Runs of blocks that share one set of sums: few when the sums are large."""
        n_blocks = len(self._blocks)
        sum_bytes = 1 + sum(getattr(part, "nbytes", 0) for part in sums)
        affordable = min(self.n_stored // (4 * self.n_columns), _MOST_BYTES_OF_SUMS // sum_bytes)
        # A second task saves more time than any later one.
        wanted = self._n_tasks or max(affordable // 8, min(affordable, 2))
        count = 1 << int(math.log2(max(min(n_blocks, _MOST_TASKS, wanted), 1)))
        edges = [n_blocks * task // count for task in range(count + 1)]
        return [range(start, stop) for start, stop in pairwise(edges)]

    def scan(
        self, state: State, step: Callable[[State, Block], State], seed: int | None = None
    ) -> State:
        self.tally.rows += self.n_rows
        for block in map(self._reader(seed), self._blocks):
            state = step(state, block)
        return state

    def relay(
        self,
        prepare: Callable[[Block], State],
        finish: Callable[[State], None],
        seed: int | None = None,
        is_read_early: bool = False,
    ) -> None:
        # Sparse rows have a wide model, which would be slow to move from core to core.
        if self.is_sparse or self.n_stored < _LEAST_VALUES_RELAYED:
            return super().relay(prepare, finish, seed)
        is_gathered = seed is None and self._selection is not None
        in_place = self._storage.in_place() is not None and not is_gathered
        is_touched = in_place and not is_read_early and self.pool.share_of_threads() > 1
        joined = copy(self)
        joined._set_blocks(_joined(self._blocks, self._n_merged if in_place else 1))
        read = joined._reader(seed)

        def fetch(rows: slice) -> Block:
            block = read(rows)
            if is_touched:
                touch_rows(block.X.arrays, block.turns())
            return block

        self.tally.rows += self.n_rows
        self.pool.relay(fetch, [prepare, finish], joined._blocks)

    def _reader(self, seed: int | None) -> Callable[[slice], Block]:
        """Gives the block at some places in the stored order, or with a seed in a shuffled one."""
        if seed is None:
            return self._block
        order, whole = shuffled(self.n_rows, seed).view(np.intp), self._storage.in_place()

        def read(rows: slice) -> Block:
            self.pool.check_abandoned()
            chosen = order[rows]
            targets = self._targets_of(chosen, len(chosen))
            if whole is None:
                # Rows are converted much sooner in the order that they are stored.
                rising, positions = np.unique(chosen, return_inverse=True)
                return Block(self.read(rising), targets, rows.start, _unsigned(positions))
            positions = chosen if self._selection is None else self._selection[chosen]
            return Block(self._matrix(whole), targets, rows.start, _unsigned(positions))

        return read

    def map(self, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        first = self._blocks[0] if self._blocks else slice(0, 0)
        head = function(self._block(first))
        outputs = np.empty((self.n_rows, *head.shape[1:]), head.dtype)
        outputs[first] = head

        def run(rows: slice) -> None:
            outputs[rows] = function(self._block(rows))

        self._pass(run, self._blocks[1:])
        return outputs

    def sample(self, chances: np.ndarray, rng: np.random.Generator) -> MemoryRows:
        # One random byte a row is enough, with the chances rounded up to 256ths.
        highest = (np.ceil(np.minimum(chances, 1) * 256) - 1).astype(np.uint8)
        draws = np.frombuffer(rng.bytes(self.n_rows), np.uint8)
        rows = np.flatnonzero(draws <= highest.max())
        rows = rows[draws[rows] <= highest[self.targets.y[rows]]]
        sample = self.select(rows, 256 / (highest[self.targets.y[rows]] + 1.0))
        is_small = sample.n_stored * self._storage.dtype.itemsize <= _MOST_BYTES_COPIED
        is_slight = sample.n_rows <= _COPIED_SHARE * self._storage.shape[0]
        if not self._storage.is_row_major and (is_small or is_slight):
            values = DenseStorage(sample.map(lambda block: block.X.dense()))
            sample = MemoryRows(values, self.pool, sample._targets, tally=self.tally)
        if self.known_sample is None or self.known_sample.n_rows < sample.n_rows:
            self.known_sample = sample
        return sample

    def collect(
        self, choose: Callable[[Block], tuple[np.ndarray, Any]]
    ) -> tuple[MemoryRows, list[Any]]:
        def run(rows: slice) -> tuple[np.ndarray, Any]:
            chosen, note = choose(self._block(rows))
            return chosen + rows.start, note

        if not self._blocks:
            return self, []
        positions, notes = zip(*self._pass(run, self._blocks), strict=True)
        rows = np.concatenate(positions)
        return self if len(rows) == self.n_rows else self.select(rows), list(notes)

    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None = None) -> MemoryRows:
        rows = (
            self.select(np.flatnonzero((codes >= 0)[self.targets.y])) if codes.min() < 0 else self
        )
        targets = rows.targets.relabelled(codes, factors)
        return MemoryRows(self._storage, self.pool, targets, rows._selection)

    def narrowed(self, n_outputs: int) -> tuple[MemoryRows, np.ndarray | None]:
        storage, columns = self._storage.narrowed(n_outputs)
        return self._over(storage), columns

    def merged(self, most_distinct: float) -> MemoryRows:
        found = distinct_rows(self, self._storage, most_distinct)
        return self if found is None else MemoryRows(self._storage, self.pool, *found, self.tally)

    def without_repeats(self) -> MemoryRows:
        return self._over(self._storage.without_repeats())

    def rotated(self, rotation: Rotation) -> MemoryRows:
        return self._over(self._storage.rotated(rotation))

    def _over(self, storage: Storage) -> MemoryRows:
        if storage is self._storage:
            return self
        return MemoryRows(storage, self.pool, self._targets, self._selection, self.tally)

    def positions(self, step: int = 1) -> np.ndarray:
        """Each row's place in the storage, or that of one row in every `step`."""
        selection = self._selection
        return np.arange(0, self.n_rows, step) if selection is None else selection[::step]

    def select(self, rows: np.ndarray, factors: np.ndarray | None = None) -> MemoryRows:
        """The given rows, without a copy of their values; `factors` multiply their weights."""
        selection = rows if self._selection is None else self._selection[rows]
        targets = self._targets.take(rows).weighted(factors)
        return MemoryRows(self._storage, self.pool, targets, selection, self.tally)
