"""A table that comes in pieces: read for its basis to learn from, and then encoded as chunks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from fastdisc._rows.chunked.chunks import NO_ROWS, Chunk, Chunks, Misjudged, Regroup, Result, joined
from fastdisc._rows.chunked.stream_chunks import StreamChunks, kept_rows, progress_bar
from fastdisc._rows.containers import as_frame
from fastdisc._rows.frames import packing
from fastdisc._rows.frames.columns import Kind
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._rows.spool import Spool
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import Batch, Stream, checked_batches, is_empty, naming

#: Small batches are joined up to this size, as each piece looks up every level that it holds.
PIECE_BYTES = 1 << 26

Encode = Callable[[Frame, Pool], Storage]


class Piece(NamedTuple):
    frame: Frame
    #: The labels and the other values for each row, beside a matrix that stands for none.
    by_row: Chunk
    #: The origin and the length of each batch that it joins.
    batches: list[tuple[str | None, int]]

    @classmethod
    def of(cls, batch: Batch, start: int) -> Piece:
        frame = as_frame(batch.X)
        by_row = Chunk.of(replace(batch, X=np.zeros((frame.n_rows, 1), np.float32)), start)
        return cls(frame, by_row, [(batch.origin, frame.n_rows)])

    @property
    def nbytes(self) -> int:
        return packing.size_of(self.frame) + self.by_row.nbytes

    def run(self, work: Callable[[Piece], Result]) -> Result:
        """An error names the batch that is at fault, and counts that batch's rows."""
        try:
            return work(self)
        except ValueError as error:
            failure = error
        start = 0
        for origin, length in self.batches if len(self.batches) > 1 else ():
            rows = np.arange(start, start := start + length)
            frame, by_row = packing.some_rows(self.frame, rows), self.by_row.take(rows)
            with naming(origin):
                work(Piece(frame, by_row, [(origin, length)]))
        with naming(self.by_row.origin):
            raise failure

    def encoded(self, encode: Encode, pool: Pool) -> Batch:
        storage, own = self.run(lambda piece: encode(piece.frame, pool)), self.by_row
        by_row = {"sample_weight": own.weight, "qid": own.qid, "offset": own.offset}
        return Batch(storage, own.y, **by_row, origin=own.origin)


class Pieces(ABC):
    #: Shows every column's name and kind, or else the first `fold` mends it and raises `Misjudged`.
    excerpt: Frame
    #: Known after a pass.
    n_rows: int
    n_passes = 1

    @abstractmethod
    def fold(
        self, work: Callable[[Piece], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merges the pieces' results in order. `merge` may change its first argument."""

    @abstractmethod
    def encoded(self, encode: Encode, regroup: Regroup = iter) -> Chunks:
        """The last use of the pieces. Each is encoded once, in the chunks' first pass."""


class StreamPieces(Pieces):
    """The first `fold` is the only reading of the stream. Valid while `pool` is open."""

    def __init__(self, stream: Stream, pool: Pool, verbose: bool) -> None:
        self._pool, self._verbose, self.n_rows = pool, verbose, 0
        self._kept: Spool[Piece] = kept_rows(pool)
        self._found: packing.Excerpt | None = None
        self._unread = pool.keep_open(closing(self._keeping(_joined(self._read(stream), pool))))
        self._has_folded = False
        first = list(islice(self._unread, 2))
        if self._found is None:
            raise ValueError(NO_ROWS)
        self._kinds: list[tuple[Kind, bool]] = self._found.kinds
        self.excerpt = first[0].frame if len(first) == 1 else self._found.frame()

    def _keeping(self, pieces: Generator[Piece]) -> Generator[Piece]:
        with closing(pieces):
            for piece in pieces:
                self._kept.keep(piece, piece.nbytes)
                own = packing.Excerpt(piece.frame)
                self._found = own if self._found is None else self._found.merge(own)
                yield piece

    def _read(self, stream: Stream) -> Generator[Piece]:
        first = None
        with (
            stream._for_many_passes() as make_batches,
            closing(checked_batches(make_batches)) as batches,
            progress_bar("reading", self._verbose) as advance,
        ):
            for batch in batches:
                if is_empty(batch.X):
                    continue
                with naming(batch.origin):
                    frame, by_row, origins = Piece.of(batch, self.n_rows)
                    first = first or (list(frame.labels), by_row.schema)
                    packing.check_labels(first[0], list(frame.labels))
                    first[1].check(by_row.schema)
                    frame = packing.packed(frame, may_share=stream._is_guarded)
                self.n_rows += frame.n_rows
                yield Piece(frame, by_row if stream._is_guarded else joined([by_row]), origins)
                advance(frame.n_rows)

    def fold(
        self, work: Callable[[Piece], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        self.n_passes += self._has_folded
        self._has_folded, found, total = True, self._found, list[Result]()
        assert found is not None
        for piece in chain(self._kept, self._unread):
            if found.kinds == self._kinds:
                result = piece.run(work)
                total.append(merge(total.pop(), result) if total else result)
        if found.kinds != self._kinds:
            self._kinds, self.excerpt = found.kinds, found.frame()
            raise Misjudged
        return total[0]

    def encoded(self, encode: Encode, regroup: Regroup = iter) -> Chunks:
        deque(self._unread, 0)

        def batches() -> Iterator[Batch]:
            # Threads are the pass's, which works on one chunk while the next is encoded.
            # The first piece has none to wait for.
            with closing(self._kept):
                for place, piece in enumerate(self._kept):
                    yield piece.encoded(encode, Pool(1) if place else self._pool)

        stream = Stream(batches)
        stream._is_guarded = stream._is_costly = True
        return StreamChunks(stream, self._pool, self._verbose, regroup)


def _joined(pieces: Generator[Piece], pool: Pool) -> Generator[Piece]:
    """Runs of pieces of one layout, each as one."""
    waiting: list[Piece] = []
    size, known = 0, None
    with closing(pieces):
        for piece in pieces:
            layout = packing.layout(piece.frame), piece.by_row.y.dtype.kind
            if waiting and (layout != known or size >= PIECE_BYTES):
                yield _as_one(waiting, pool)
                size = 0
            waiting.append(piece)
            size, known = size + piece.nbytes, layout
    if waiting:
        yield _as_one(waiting, pool)


def _as_one(pieces: list[Piece], pool: Pool) -> Piece:
    """Empties the list, so that the rows are held only once."""
    frames, chunks, batches = zip(*pieces, strict=True)
    pieces.clear()
    origin = chunks[0].origin if len(chunks) == 1 else f"{chunks[0].origin} to {chunks[-1].origin}"
    positions = range(chunks[0].positions[0], chunks[-1].positions[-1] + 1)
    by_row = replace(joined(chunks), positions=positions, origin=origin)
    return Piece(packing.stacked(list(frames), pool), by_row, [own for (own,) in batches])
