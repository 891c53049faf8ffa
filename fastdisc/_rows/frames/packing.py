"""Frames as a fit keeps them between passes, and the excerpt that stands for many of them."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastdisc._rows.frames.columns import Column, Kind, TypedColumn, ValuesColumn
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.pool import Pool

_EXCERPT_ROWS, _BYTES_PER_OBJECT = 2000, 64


class _Packed(TypedColumn):
    """An Arrow array. Its text may be a dictionary without being declared categorical."""

    is_categorical = False

    def __init__(self, label: Any, cells: Any, is_categorical: bool) -> None:
        super().__init__(label, cells)
        self.is_categorical = is_categorical

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, (self.label, self.arrow, self.is_categorical)  # without what is cached


def packed(frame: Frame, may_share: bool) -> Frame:
    """Every column, read now. Unless `may_share`, the frame's memory may then be reused."""

    def pack(column: Column) -> Column:
        if isinstance(column, ValuesColumn):
            return column
        cells = column.arrow
        if pa.types.is_dictionary(kind := cells.type):  # joined, the levels may outgrow int8
            cells = cells.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
        elif pa.types.is_string(kind):  # joined, the text may outgrow 2 GB
            cells = cells.cast(pa.large_string())
        cells = cells if may_share else pa.concat_arrays([cells])
        return _Packed(column.label, cells, column.is_categorical)

    return Frame.of_columns(list(map(pack, frame.columns)), frame.n_rows, frame.is_labelled)


def layout(frame: Frame) -> list[Any]:
    """Packed frames can be `stacked` if theirs are equal."""
    return [
        (own.kind, own.is_mixed) if isinstance(own, ValuesColumn) else own.arrow.type
        for own in frame.columns
    ]


def size_of(frame: Frame) -> int:
    return sum(
        _BYTES_PER_OBJECT * frame.n_rows if isinstance(own, ValuesColumn) else own.arrow.nbytes
        for own in frame.columns
    )


def stacked(frames: list[Frame], pool: Pool) -> Frame:
    """Packed frames as one, with codes in place of text."""

    def stack(place: int) -> Column:
        first = (columns := [frame[place] for frame in frames])[0]
        if isinstance(first, ValuesColumn):
            own = (column for column in columns if isinstance(column, ValuesColumn))
            return _with_cells(first, [cell for column in own for cell in column.cells])
        cells = pa.chunked_array([column.arrow for column in columns])
        if pa.types.is_large_string(cells.type):
            cells = cells.dictionary_encode()
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        return _Packed(first.label, cells, first.is_categorical)

    columns = pool.map(stack, range(len(frames[0])))
    return Frame.of_columns(columns, sum(own.n_rows for own in frames), frames[0].is_labelled)


def some_rows(frame: Frame, rows: np.ndarray) -> Frame:
    columns = [_take(column, rows) for column in frame.columns]
    return Frame.of_columns(columns, len(rows), frame.is_labelled)


def _take(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, ValuesColumn):
        return _with_cells(column, [column.cells[row] for row in rows.tolist()])
    return _Packed(column.label, column.arrow.take(rows), column.is_categorical)


def _with_cells(column: ValuesColumn, cells: list[Any]) -> Column:
    changed = copy(column)
    changed.cells = cells
    for cache in ("distinct", "numbers", "instants"):
        vars(changed).pop(cache, None)
    return changed


class Excerpt:
    """A few cells of each column, of every kind that the whole column holds.

    A basis chooses how to read a column by its kind, which any later batch may change: its first
    cells may all be missing, or text may follow numbers.
    """

    def __init__(self, frame: Frame) -> None:
        self._is_labelled = frame.is_labelled
        self._columns = list(map(_first_cells, frame.columns))

    def merge(self, later: Excerpt) -> Excerpt:
        check_labels(self.labels, later.labels)
        self._columns = list(map(_with_both_kinds, self._columns, later._columns))
        return self

    @property
    def labels(self) -> list[Any]:
        return [column.label for column, _ in self._columns]

    @property
    def kinds(self) -> list[tuple[Kind, bool]]:
        return [(column.kind, column.is_mixed) for column, _ in self._columns]

    def frame(self) -> Frame:
        """The cells of a row need not come from one row."""
        n_rows = max(length for _, length in self._columns)
        columns = [_take(column, np.arange(n_rows) % length) for column, length in self._columns]
        for column in columns:
            column.is_excerpt = True
        return Frame.of_columns(columns, n_rows, self._is_labelled)


def check_labels(known: list[Any], labels: list[Any]) -> None:
    if len(labels) != len(known):
        raise ValueError(f"X has {len(labels)} columns, but {len(known)} in earlier batches.")
    if labels != known:
        new = [label for label in labels if label not in known] or "moved or lost names"
        raise ValueError(f"X's columns differ from those of earlier batches: found {new}.")


def _first_cells(column: Column) -> tuple[Column, int]:
    """Those that are not missing, or else one that is."""

    def is_there(stop: int | None) -> np.ndarray:
        if isinstance(column, ValuesColumn):
            return np.array([cell is not None for cell in column.cells[:stop]])
        return ~np.asarray(pc.is_null(column.arrow[:stop], nan_is_null=True).to_numpy(False))

    head = is_there(_EXCERPT_ROWS)
    rows = np.flatnonzero(head if head.all() else is_there(None))[:_EXCERPT_ROWS]
    rows = rows if len(rows) else np.zeros(1, int)
    return _take(column, rows), len(rows)


def _with_both_kinds(earlier: tuple[Column, int], later: tuple[Column, int]) -> tuple[Column, int]:
    (first, _), (second, _) = earlier, later
    if second.kind is Kind.EMPTY or first.kind is Kind.OTHER:
        return earlier
    if first.kind is Kind.EMPTY or second.kind is Kind.OTHER:
        return later
    if first.kind is second.kind and (first.is_mixed or not second.is_mixed):
        return earlier
    cells = first.distinct.values + second.distinct.values
    both = ValuesColumn(first.label, cells)
    both.is_mixed = True
    return both, len(cells)
