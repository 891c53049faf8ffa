"""The one place that tells a stream from a Dask collection. Dask is imported only for one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from operator import add
from typing import Any

import numpy as np

from fastdisc._rows.chunked.chunks import Chunks
from fastdisc._rows.chunked.stream_chunks import StreamChunks
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import Batch, Stream, naming


def check_alone(**others: Any) -> None:
    for name, value in others.items():
        if value is not None:
            raise ValueError(f"A stream brings its own {name}, in its batches. Leave {name} out.")


def open_chunks(
    X: Any, y: Any, sample_weight: Any, pool: Pool, verbose: bool, offset: Any = None
) -> Chunks:
    if isinstance(X, Stream):
        check_alone(y=y, sample_weight=sample_weight, offset=offset)
        return StreamChunks(X, pool, verbose)
    from fastdisc._rows.chunked.dask_chunks import DaskChunks

    return DaskChunks(X, y, sample_weight, offset)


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
