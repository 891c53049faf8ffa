"""Large row groups of plain numbers, decoded a column at a time into matrices.

A *tile* is some rows of all the features, stored by column in a temporary file. Each column's
pieces are written straight to their tiles, and a batch's X is a tile mapped into memory. So pyarrow
holds pages for only one column a thread, and a fit's later passes read the same tiles.
"""

from __future__ import annotations

import mmap
import tempfile
import threading
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from fastdisc._rows.spool import discard
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.stream import NamedArray
from fastdisc.io._parquet.files import OpenFile

_TILE_BYTES, _MOST_TILE_ROWS = 32 << 20, 1 << 16
# Longer runs of a column would leave the second-level cache before they are written.
_ROWS_DECODED_AT_ONCE = 1 << 15
_MOST_THREADS = 8


def rows_in_a_tile(n_columns: int, dtype: np.dtype) -> int:
    """A power of two, as the system caches aligned writes in larger, and so cheaper, units."""
    n_rows = min(max(_TILE_BYTES // (n_columns * dtype.itemsize), 1), _MOST_TILE_ROWS)
    return 1 << n_rows.bit_length() - 1


def _by_row(tile: np.ndarray) -> np.ndarray:
    """A copy in C order."""
    if tile.dtype == np.float16 or tile.flags.c_contiguous:
        return np.array(tile, order="C")
    rows = DenseStorage(tile).read(slice(None))
    rows.setflags(write=True)  # it is a new array
    return rows


class _TileFile:
    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self.is_taken = False
        #: Of the last group in it.
        self.end = 0


class _Group(NamedTuple):
    """A row group's tiles, from the offset `start` of their file."""

    home: _TileFile
    start: int
    n_rows: int
    #: Each feature's place among the file's columns.
    leaves: dict[str, int]
    dtype: np.dtype
    tile_rows: int

    def place(self, first_row: int) -> tuple[int, int]:
        """The offset and the rows of the tile that begins there."""
        size = self.tile_rows * len(self.leaves) * self.dtype.itemsize
        size += -size % mmap.ALLOCATIONGRANULARITY
        offset = self.start + first_row // self.tile_rows * size
        return offset, min(self.tile_rows, self.n_rows - first_row)

    @property
    def end(self) -> int:
        """The offset at which one more tile would begin."""
        return self.place(self.n_rows + self.tile_rows - 1)[0]

    def fill(
        self, parquet: OpenFile, number: int, is_stopped: threading.Event, uncaches: bool
    ) -> None:
        step = max(self.tile_rows, _ROWS_DECODED_AT_ONCE)
        for column, (name, leaf) in enumerate(self.leaves.items()):
            done = 0
            for record in parquet.iter_batches(step, [number], [name], use_threads=False):
                if is_stopped.is_set():
                    return
                values = np.asarray(record.column(name).to_numpy(zero_copy_only=False), self.dtype)
                if len(values) == min(step, self.n_rows - done):
                    self._write(column, done, values)
                    done += len(values)
            if done != self.n_rows:  # or the tiles would show whatever the file held before
                raise pa.ArrowInvalid(f"The column {name!r} lacks some of its values.")
            if uncaches:
                parquet.uncache(parquet.metadata.row_group(number).column(leaf))
        self.home.file.flush()

    def _write(self, column: int, first_row: int, values: np.ndarray) -> None:
        for start in range(0, len(values), self.tile_rows):
            offset, n_rows = self.place(first_row + start)
            self.home.file.seek(offset + column * n_rows * values.itemsize)
            self.home.file.write(values[start : start + n_rows].data)

    def tile(self, first_row: int) -> np.ndarray:
        (offset, n_rows), n_columns = self.place(first_row), len(self.leaves)
        size = n_rows * n_columns * self.dtype.itemsize
        mapped = mmap.mmap(self.home.file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)
        return np.frombuffer(mapped, self.dtype).reshape(n_columns, n_rows).T


class Tiles:
    """Unless they `are_kept`, they are given out as copies, and later ones overwrite them.

    With `uncaches`, each part of a Parquet file leaves the system's cache once it is decoded.
    """

    def __init__(self, are_kept: bool, uncaches: bool = False) -> None:
        self._are_kept, self._uncaches = are_kept, uncaches
        self._n_threads = min(pa.cpu_count(), _MOST_THREADS if are_kept else 2)
        self._files: list[_TileFile] = []

    def close(self) -> None:
        for own in self._files:
            discard(own.file, own.end)

    def of(
        self, parquet: OpenFile, groups: list[int], leaves: dict[str, int], dtype: np.dtype
    ) -> Generator[NamedArray]:
        """The tiles of some row groups, in order. The next groups are decoded meanwhile.

        Each has its own thread, and its own file, as writes to one take turns.
        """
        is_stopped, waiting = threading.Event(), deque(groups)
        begun: deque[tuple[_Group, Future[None]]] = deque()

        def begin_more() -> None:
            while waiting and len(begun) < self._n_threads:
                n_rows = parquet.metadata.row_group(number := waiting.popleft()).num_rows
                group, own = self._make_room(n_rows, leaves, dtype), parquet.for_another_thread()
                filling = threads.submit(group.fill, own, number, is_stopped, self._uncaches)
                begun.append((group, filling))

        with ThreadPoolExecutor(self._n_threads, "fastdisc-parquet") as threads:
            try:
                begin_more()
                while begun:
                    group, filling = begun.popleft()
                    filling.result()
                    if self._are_kept:  # the next group goes after it in the file
                        group.home.is_taken = False
                    begin_more()
                    for first_row in range(0, group.n_rows, group.tile_rows):
                        again = partial(group.tile, first_row)
                        if self._are_kept:
                            yield NamedArray.of(again(), leaves, again)
                        else:
                            yield NamedArray.of(_by_row(again()), leaves)
                    if not self._are_kept:
                        group.home.is_taken = False
            finally:
                is_stopped.set()

    def _make_room(self, n_rows: int, leaves: dict[str, int], dtype: np.dtype) -> _Group:
        free = (own for own in self._files if not own.is_taken)
        if (home := next(free, None)) is None:
            self._files.append(home := _TileFile())
        start, tile_rows = home.end if self._are_kept else 0, rows_in_a_tile(len(leaves), dtype)
        group = _Group(home, start, n_rows, leaves, dtype, tile_rows)
        home.is_taken, home.end = True, group.end
        return group
