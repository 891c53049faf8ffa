"""A table on Dask. Workers encode their own partitions, by a basis that is learnt from all."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

from fastdisc._rows.chunked.chunks import Chunks, Regroup, Result
from fastdisc._rows.chunked.dask_chunks import DaskChunks
from fastdisc._rows.chunked.tables import Encode, Piece, Pieces
from fastdisc._rows.containers import as_frame
from fastdisc._rows.frames import packing
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import is_empty


def survey(is_table: bool, X: Any) -> tuple[bool, packing.Excerpt | None]:
    """Whether a partition is a table, and its excerpt unless it is known to be plain numbers."""
    if is_empty(X) or (frame := Frame.of(X)) is None:
        return False, None
    is_table = is_table or not frame.is_all_numbers(Pool(1))
    return is_table, _excerpt(frame) if is_table or frame.coded_labels() else None


def _excerpt(frame: Frame) -> packing.Excerpt:
    return packing.Excerpt(packing.packed(frame, may_share=True))


class DaskPieces(Pieces):
    """`excerpts` are those of the blocks that have rows; a round finds them if any is None."""

    def __init__(self, chunks: DaskChunks, excerpts: list[Any]) -> None:
        self._chunks, self.n_rows = chunks, chunks.n_rows
        if excerpts and None not in excerpts:
            found = reduce(packing.Excerpt.merge, excerpts)
        else:
            self.n_passes += 1
            found = chunks.fold_batches(
                lambda own, _: _excerpt(as_frame(own.X)), packing.Excerpt.merge
            )
        self.excerpt = found.frame()

    def fold(
        self, work: Callable[[Piece], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        self.n_passes += 1
        return self._chunks.fold_batches(lambda batch, start: work(Piece.of(batch, start)), merge)

    def encoded(self, encode: Encode, regroup: Regroup = iter) -> Chunks:
        return self._chunks.mapped(lambda batch, at: Piece.of(batch, at).encoded(encode, Pool(1)))
