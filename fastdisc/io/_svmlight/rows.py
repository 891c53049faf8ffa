"""Chunks of svmlight text to arrays: one chunk, or a batch or a whole file on several threads."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastdisc._kernels.svmlight.parse import Fault, Parser
from fastdisc._rows.pool import Pool
from fastdisc.io._svmlight import text as svmlight_text
from fastdisc.io._svmlight.faults import MAX_INDEX, describe
from fastdisc.io._svmlight.labels import without_lists
from fastdisc.io._svmlight.text import Chunk, ChunkReader, FilePath, LineError

_TYPICAL_COMPRESSION = 5
# About 8 MB of entries. A row's label, qid and offset weigh as much as two.
BATCH_NUMBERS = 640_000


@dataclass(frozen=True)
class Options:
    n_features: int | None
    zero_based: bool | None  # None until the files have told
    query_id: bool
    dtype: np.dtype[Any]
    multilabel: bool = False
    n_labels: int | None = None

    @property
    def index_range(self) -> tuple[int, int]:
        lowest = 1 if self.zero_based is False else 0
        if self.n_features is None:
            return lowest, MAX_INDEX
        return lowest, min(self.n_features - bool(self.zero_based), MAX_INDEX)


@dataclass
class Rows:
    """Parsed rows, with their indices as the file has them."""

    labels: NDArray[np.float64]
    qids: NDArray[np.int64]  # meaningful only under query_id
    indptr: NDArray[np.int64]
    indices: NDArray[Any]
    values: NDArray[Any]
    saw_zero: bool = False
    highest_index: int = -1
    highest_index_line: int = 0
    first_line: int = 1
    #: Under multilabel, every row's list in turn; `labels` then holds the lists' lengths.
    listed: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))


def parse_chunk(
    chunk: Chunk,
    options: Options,
    indices: NDArray[Any],
    values: NDArray[Any],
    checkpoint: Callable[[], None],
) -> Rows:
    """Parses into `indices` and `values`, which each hold `chunk.n_entries`."""
    labels, qids = np.empty(chunk.n_rows), np.empty(chunk.n_rows, np.int64)
    indptr = np.zeros(chunk.n_rows + 1, np.int64)
    parser = Parser(options.query_id, *options.index_range, checkpoint)
    fault = parser.parse(chunk.text, labels, qids, indptr[1:], indices, values)
    if fault == Fault.NARROW_INDICES:
        return parse_chunk(chunk, options, np.empty(len(indices), np.int64), values, checkpoint)
    if fault != Fault.NONE:
        cause = describe(fault, parser, chunk.text, options.n_features)
        raise LineError(chunk.path, chunk.first_line + parser.line, cause)
    highest_line = chunk.first_line + parser.highest_index_line
    return Rows(
        labels, qids, indptr, indices, values, parser.saw_zero, parser.highest_index, highest_line
    )


class _Arena:
    """Hands out consecutive slices of large arrays, so that joining them seldom needs a copy."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._slab = np.empty(0, dtype)
        self._used = 0

    def take(self, size: int, expected_later: int) -> NDArray[Any]:
        if self._used + size > len(self._slab):
            # Pages that are never written cost nothing, but too large a request is refused.
            spare = min(expected_later, 1 << 28)
            self._slab, self._used = np.empty(size + spare, self._slab.dtype), 0
        self._used += size
        return self._slab[self._used - size : self._used]

    def join(self, slices: list[NDArray[Any]]) -> NDArray[Any]:
        if all(part.base is self._slab for part in slices if len(part)):
            return self._slab[: self._used]
        return np.concatenate(slices)


def parse_file(path: FilePath, options: Options, pool: Pool) -> Rows:
    with _opened(path) as text:
        return _parse_next(text, options, pool, sys.maxsize)


def parse_batches(path: FilePath, options: Options, n_jobs: int | None) -> Generator[Rows]:
    """None is empty, and where they are cut does not depend on the threads."""
    # Counted out, as a fit that waits for these rows should not keep a share of the cores.
    n_threads = Pool(n_jobs).n_threads
    with _opened(path) as text:
        while not text.has_ended:
            with Pool(n_threads) as pool:
                rows = _parse_next(text, options, pool, BATCH_NUMBERS)
            if len(rows.labels):
                yield rows


@dataclass
class _Text:
    reader: ChunkReader
    file_bytes: int
    expansion: int
    has_ended: bool = False


@contextmanager
def _opened(path: FilePath) -> Iterator[_Text]:
    with open(path, "rb") as file, svmlight_text.through_codec(file, path, "rb") as text:
        expansion = _TYPICAL_COMPRESSION if svmlight_text.is_compressed(path) else 1
        yield _Text(ChunkReader(text, path), os.fstat(file.fileno()).st_size, expansion)


def _parse_next(text: _Text, options: Options, pool: Pool, enough_numbers: int) -> Rows:
    """Threads take turns to read a chunk and claim room for it, then parse side by side."""
    index_arena, value_arena = _Arena(np.int32), _Arena(options.dtype)
    parts: dict[int, Rows] = {}
    errors: list[LineError] = []
    turn = threading.Lock()
    bytes_read = entries_read = rows_read = 0
    file_bytes, size_is_exact = text.file_bytes, text.file_bytes > 0 and text.expansion == 1

    def work(_: int) -> None:
        nonlocal bytes_read, entries_read, rows_read
        buffer = bytearray(svmlight_text.CHUNK_BYTES)
        try:
            while not errors:
                with turn:
                    pool.check_abandoned()
                    if entries_read + 2 * rows_read >= enough_numbers:
                        return
                    if (chunk := text.reader.read(buffer)) is None:
                        text.has_ended = True
                        return
                    bytes_read += len(chunk.text)
                    listed, fault = list[int](), None
                    if options.multilabel:
                        chunk, listed, fault = without_lists(chunk, options.n_labels)
                    entries_read += chunk.n_entries
                    rows_read += chunk.n_rows
                    bytes_left = file_bytes - bytes_read if size_is_exact else bytes_read
                    later = int(1.5 * entries_read * max(bytes_left, 0) / max(bytes_read, 1))
                    later = min(later, enough_numbers)
                    indices = index_arena.take(chunk.n_entries, later)
                    values = value_arena.take(chunk.n_entries, later)
                rows = parse_chunk(chunk, options, indices, values, pool.check_abandoned)
                if fault:
                    raise fault
                rows.first_line, rows.listed = chunk.first_line, np.array(listed, np.int32)
                if chunk.n_rows:
                    parts[chunk.first_line] = rows
        except LineError as error:
            errors.append(error)

    # A pipe has no size, so only the calling thread waits on it, where Ctrl-C can reach.
    n_chunks = file_bytes * text.expansion // svmlight_text.CHUNK_BYTES + 1
    pool.map(work, range(min(n_chunks, pool.n_threads)))
    if errors:
        # Every chunk before a failed one was claimed, and so finished: this is the first bad line.
        raise min(errors, key=lambda error: error.line)
    return _join([parts[line] for line in sorted(parts)], index_arena, value_arena)


def _join(parts: list[Rows], index_arena: _Arena, value_arena: _Arena) -> Rows:
    indices = index_arena.join([part.indices for part in parts])
    values = value_arena.join([part.values for part in parts])
    if not parts:
        return Rows(np.empty(0), np.empty(0, np.int64), np.zeros(1, np.int64), indices, values)
    row_lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
    widest = max(parts, key=lambda part: part.highest_index)
    return Rows(
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.qids for part in parts]),
        np.cumsum(row_lengths),
        indices,
        values,
        any(part.saw_zero for part in parts),
        widest.highest_index,
        widest.highest_index_line,
        parts[0].first_line,
        np.concatenate([part.listed for part in parts]),
    )
