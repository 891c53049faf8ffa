"""The one place that tells a stream from a Dask collection. Dask is imported only for one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from fastdisc._rows.chunked.chunks import Chunks, Regroup
from fastdisc._rows.chunked.stream_chunks import StreamChunks
from fastdisc._rows.chunked.watched import Watched
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import Batch, Stream, naming

if TYPE_CHECKING:
    from fastdisc._rows.chunked.tables import Pieces


def check_alone(**others: Any) -> None:
    for name, value in others.items():
        if value is not None:
            raise ValueError(f"A stream brings its own {name}, in its batches. Leave {name} out.")


class Batches(ABC):
    """A fit's X before it is known whether that is a table. Valid while `pool` is open."""

    pool: Pool

    @abstractmethod
    def is_table(self) -> bool:
        """As far as can be told without a pass. After False, `chunks` may raise `LateTable`."""

    @abstractmethod
    def some_rows(self) -> Frame | None:
        """After `is_table`: a frame that shows any columns of text or categories."""

    @abstractmethod
    def chunks(self, regroup: Regroup = iter) -> Chunks: ...

    @abstractmethod
    def pieces(self) -> Pieces: ...


class _StreamBatches(Batches):
    def __init__(self, stream: Stream, pool: Pool, verbose: bool) -> None:
        self._stream, self.pool, self._verbose = stream, pool, verbose
        self._chunks: Chunks | None = None

    def is_table(self) -> bool:
        if not self._stream._is_table:
            self._stream = Watched(self._stream, self.pool)
        return self._stream._is_table

    def some_rows(self) -> Frame | None:
        return self._stream.first_frame() if isinstance(self._stream, Watched) else None

    def chunks(self, regroup: Regroup = iter) -> Chunks:
        self._chunks = StreamChunks(self._stream, self.pool, self._verbose, regroup)
        return self._chunks

    def pieces(self) -> Pieces:
        from fastdisc._rows.chunked.tables import StreamPieces

        if self._chunks is not None:
            self._chunks.close()
        return StreamPieces(self._stream._as_frames(), self.pool, self._verbose)


class _DaskBatches(Batches):
    """The round that counts a frame's rows also looks at its columns."""

    def __init__(self, by_row: tuple[Any, Any, Any, Any], pool: Pool) -> None:
        self._by_row, self.pool = by_row, pool
        self._opened: Any = None

    def _open(self, is_table: bool | None) -> Any:
        from fastdisc._rows.chunked.dask_chunks import DaskChunks

        survey = None
        if is_table is not None and hasattr(self._by_row[0], "divisions"):
            from fastdisc._rows.chunked import dask_tables

            survey = partial(dask_tables.survey, is_table)
        self._opened = self._opened or DaskChunks(*self._by_row, survey=survey)
        return self._opened

    def is_table(self) -> bool:
        return any(is_table for is_table, _ in self._open(False).surveys)

    def some_rows(self) -> Frame | None:
        return next((own.frame() for _, own in self._opened.surveys if own is not None), None)

    def chunks(self, regroup: Regroup = iter) -> Chunks:
        chunks: Chunks = self._open(None)
        return chunks

    def pieces(self) -> Pieces:
        from fastdisc._rows.chunked.dask_tables import DaskPieces

        chunks = self._open(True)
        return DaskPieces(chunks, [excerpt for _, excerpt in chunks.surveys])


def open_batches(
    X: Any, y: Any, sample_weight: Any, offset: Any, pool: Pool, verbose: bool
) -> Batches:
    if not isinstance(X, Stream):
        return _DaskBatches((X, y, sample_weight, offset), pool)
    check_alone(y=y, sample_weight=sample_weight, offset=offset)
    return _StreamBatches(X, pool, verbose)


def sum_batches(
    work: Callable[[Batch], Any], X: Any, y: Any, sample_weight: Any, zero: Any, offset: Any = None
) -> Any:
    """`zero` plus the `work` of every batch, in one pass."""
    if isinstance(X, Stream):
        check_alone(y=y, sample_weight=sample_weight, offset=offset)
        return sum(_each_result(work, X), zero)
    from fastdisc._rows.chunked.dask_chunks import DaskChunks

    chunks = DaskChunks(X, y, sample_weight, offset)
    return zero + chunks.fold_batches(lambda batch, _: work(batch), add)


def map_batches(
    function: Callable[..., np.ndarray], X: Any, no_rows: Callable[[], Any], offset: Any
) -> Any:
    """`function` of each batch's X and offset: an iterator for a stream, a lazy array on Dask."""
    if isinstance(X, Stream):
        check_alone(offset=offset)
        return _each_result(lambda batch: function(batch.X, batch.offset), X)
    from fastdisc._rows.chunked.dask_chunks import lazily
    from fastdisc._rows.chunked.dask_offsets import lazily_with_offset

    empty = function(no_rows(), offset)
    if offset is None:
        return lazily(function, X, empty)
    return lazily_with_offset(function, X, offset, empty)


def _each_result(function: Callable[[Batch], Any], stream: Stream) -> Iterator[Any]:
    with closing(iter(stream)) as batches:
        for batch in batches:
            with naming(batch.origin):
                result = function(batch)
            yield result
