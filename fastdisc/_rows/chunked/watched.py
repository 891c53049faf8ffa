"""Telling a table from a stream of numbers, without reading either of them twice."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import ONE_SHOT, Batch, NamedArray, Stream, checked_batches, is_empty


class LateTable(Exception):
    """A batch holds text, dates or a missing cell, though the first held only numbers."""


class Watched(Stream):
    """A stream whose first batch has been read ahead. Valid while `pool` is open.

    If that batch is a frame of numbers, the first pass may raise `LateTable`.
    """

    def __init__(self, stream: Stream, pool: Pool) -> None:
        super().__init__(self._first_pass)
        self._stream, self._make_batches = stream, pool.keep_open(stream._for_many_passes())
        self._is_guarded, self._is_costly = stream._is_guarded, stream._is_costly
        self._rest = pool.keep_open(closing(checked_batches(self._make_batches)))
        self._ahead = list(islice((own for own in self._rest if not is_empty(own.X)), 1))
        X = self._ahead[0].X if self._ahead else None
        self._is_table = _is_table(X)
        self._is_watching = not self._is_table and (isinstance(X, NamedArray) or bool(Frame.of(X)))
        #: A mark of each batch of a first pass that was cut short.
        self._marks: list[Any] = []
        self._has_begun = False

    def first_frame(self) -> Frame | None:
        return Frame.of(self._ahead[0].X) if self._ahead else None

    def _as_frames(self, text: Collection[str] = ()) -> Stream:
        if (frames := self._stream._as_frames(text)) is self._stream:
            return self
        self._ahead = []
        self._rest.close()
        return frames

    def _first_pass(self) -> Any:
        if self._has_begun:
            return self._again() if self._marks else self._make_batches()
        self._has_begun = True
        return self._watched()

    def _watched(self) -> Iterator[Batch]:
        with closing(self._rest):
            while batch := self._ahead.pop() if self._ahead else next(self._rest, None):
                if self._is_watching and not is_empty(batch.X):
                    self._marks.append(_mark(batch))
                    if _is_table(batch.X):
                        raise LateTable
                yield batch
        self._marks = []

    def _again(self) -> Iterator[Batch]:
        """An iterator that went on from where it stopped would lose rows unseen."""
        marks = self._marks[::-1]
        with closing(checked_batches(self._make_batches)) as batches:
            for batch in batches:
                if marks and not is_empty(batch.X):
                    if marks[-1] != _mark(batch):
                        break
                    marks.pop()
                yield batch
        if marks:
            raise ValueError(
                "A late batch made X a table, and its second reading began with other rows. Pass "
                f"basis=fd.basis.Table(), which reads it only once. {ONE_SHOT}"
            )


def _mark(batch: Batch) -> Any:
    return np.shape(batch.X), hash(str(np.ravel(batch.y)[:100].tolist()))


def _is_table(X: Any) -> bool:
    if isinstance(X, NamedArray):
        return X.dtype.kind == "f" and math.isnan(np.vdot(cells := X.ravel("K"), cells))
    frame = Frame.of(X)
    return frame is not None and not frame.is_all_numbers(Pool(1))
