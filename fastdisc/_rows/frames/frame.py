"""A table's columns, found by position or by name and read only when they are used."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastdisc._rows.caching import cached
from fastdisc._rows.frames.columns import Column, Kind, ValuesColumn, column_of
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import ColumnStorage, CsrStorage, DenseStorage, Storage, wrapped_array

_VALUES_WORTH_THREADS = 1 << 20
ENCODE_ADVICE = "Give the estimator basis=fd.basis.Table() and a frame, or encode it."
_LEAST_VALUES_GLANCED_AT, _ROWS_IN_A_GLANCE = 1 << 22, 256


def column_labels(X: Any) -> list[Any]:
    """Empty unless X is a frame."""
    if isinstance(X, Frame):
        return list(X.labels) if X.is_labelled else []
    if type(X).__name__ == "LazyFrame":  # its columns take work to find, and it is refused anyway
        return []
    return list(X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ()))


def are_dicts(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and isinstance(X[0], Mapping)


class Frame:
    def __init__(
        self, labels: Sequence[Any], n_rows: int, read: Callable[[int], Column], is_labelled: bool
    ) -> None:
        self.labels, self.n_rows, self._read, self.is_labelled = labels, n_rows, read, is_labelled
        self._columns: dict[int, Column] = {}

    @classmethod
    def of(cls, X: Any) -> Frame | None:
        """None unless X is a frame in memory, or a list of dicts."""
        if isinstance(X, Frame):
            return X
        if are_dicts(X):
            return cls.of_dicts(
                X, list({key: None for row in X if isinstance(row, Mapping) for key in row})
            )
        if hasattr(X, "iloc"):  # narwhals refuses the repeated labels that pandas allows
            if X.ndim != 2 or hasattr(X, "dask"):
                return None
            pairs = list(X.items())
        elif hasattr(type(X), "columns") and not isinstance(X, np.ndarray):
            import narwhals as nw

            if type(X).__name__ == "RecordBatch":
                X = import_module("pyarrow").table(X)
            if not isinstance(X := nw.from_native(X, pass_through=True), nw.DataFrame):
                return None
            pairs = [(series.name, series.to_native()) for series in X.iter_columns()]
        else:
            return None
        return cls([label for label, _ in pairs], len(X), lambda j: column_of(*pairs[j]), True)

    @classmethod
    def of_array(cls, X: np.ndarray, labels: Sequence[Any]) -> Frame:
        own = labels or range(X.shape[1])
        return cls(own, len(X), lambda j: column_of(own[j], X[:, j]), bool(labels))

    @classmethod
    def of_dicts(cls, rows: Sequence[Mapping[Any, Any]], labels: Sequence[Any]) -> Frame:
        def read(place: int) -> Column:
            label = labels[place]
            try:
                return ValuesColumn(label, [row[label] for row in rows])
            except (KeyError, TypeError, IndexError):
                has_it = [isinstance(row, Mapping) and label in row for row in rows]
                raise ValueError(
                    f"Row {has_it.index(False)}, counting from 0, has no column {label!r}. Every "
                    "row must be a dict with each column, and None for a missing cell."
                ) from None

        return cls(labels, len(rows), read, True)

    @classmethod
    def of_columns(cls, columns: list[Column], n_rows: int, is_labelled: bool) -> Frame:
        """It can be pickled."""
        return cls([column.label for column in columns], n_rows, columns.__getitem__, is_labelled)

    @classmethod
    def without_rows(cls, n_columns: int) -> Frame:
        return cls(range(n_columns), 0, lambda j: ValuesColumn(j, []), False)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, place: int) -> Column:
        if (column := self._columns.get(place)) is None:
            column = self._columns[place] = self._read(place)
        return column

    def named(self, label: Any) -> Column:
        return self[self._places[str(label)]]

    @cached
    def _places(self) -> dict[str, int]:
        return {str(label): place for place, label in enumerate(self.labels)}

    @property
    def columns(self) -> list[Column]:
        return [self[place] for place in range(len(self.labels))]

    def select(self, places: np.ndarray) -> Frame:
        own = places.tolist()
        labels = [self.labels[place] for place in own]
        return Frame(labels, self.n_rows, lambda j: self[own[j]], self.is_labelled)

    def unlabelled(self) -> Frame:
        """Errors still name its columns."""
        return Frame(self.labels, self.n_rows, self.__getitem__, False)

    def matching(self, labels: Sequence[Any]) -> Frame:
        """The columns whose labels, as text, are these. One that is absent fails only if used."""
        if labels == list(self.labels):
            return self
        own = list(map(str, self.labels))
        places, counts = {label: place for place, label in enumerate(own)}, Counter(own)

        def read(place: int) -> Column:
            if (count := counts[label := str(labels[place])]) != 1:
                problem = f"has {count} columns named" if count else "lacks the column"
                raise ValueError(f"X {problem} {label!r}, which the fit used.")
            return self[places[label]]

        return Frame(labels, self.n_rows, read, True)

    def is_all_numbers(self, pool: Pool, at_a_glance: bool = False) -> bool:
        """Whether every cell can be read as a number, and none is missing.

        `at_a_glance`, only a few of a large frame's plain numbers are searched for missing cells.
        """
        if not self.n_rows:
            return True
        try:
            if any(column.kind not in (Kind.NUMBER, Kind.TEXT) for column in self.columns):
                return False
            columns = [own[1] if (own := each.sparse) else each.numbers for each in self.columns]
        except ValueError:
            return False
        if (whole := wrapped_array(columns)) is not None and whole.flags.c_contiguous:
            columns = list(whole.reshape(len(columns), -1))  # the same cells, as adjacent runs

        def has_gap(values: np.ndarray) -> bool:
            return values.dtype.kind == "f" and math.isnan(values.dot(values))

        is_large = self.n_rows * len(self) > _VALUES_WORTH_THREADS
        if (
            at_a_glance
            and self.n_rows * len(self) > _LEAST_VALUES_GLANCED_AT
            and not self.coded_labels()
        ):
            step = self.n_rows // _ROWS_IN_A_GLANCE | 1
            return not any(has_gap(own[::step]) for own in columns)
        return not any(pool.map(has_gap, columns) if is_large else map(has_gap, columns))

    def coded_labels(self) -> list[Any]:
        """Those of the columns of categories or text."""
        return [own.label for own in self.columns if own.is_categorical or own.kind is Kind.TEXT]

    def as_numbers(self, used: Collection[int] | None = None) -> Storage:
        """With zeros for any column that is not `used`."""
        zeros = np.broadcast_to(np.float32(0), self.n_rows)
        columns = [self[j] if used is None or j in used else None for j in range(len(self))]
        if any(column and column.sparse for column in columns):
            cells = [(column and column.sparse) or _stored(column, zeros) for column in columns]
            return CsrStorage(from_columns(cells, self.n_rows))
        numbers = [_numbers(column, zeros) for column in columns]
        whole = wrapped_array(numbers)
        return ColumnStorage(numbers) if whole is None else DenseStorage(whole)


def _numbers(column: Column | None, zeros: np.ndarray) -> np.ndarray:
    try:
        if column is not None and column.kind in (Kind.DATE, Kind.DURATION, Kind.VECTOR):
            raise column.error(f"is not real numbers: it holds {column.kind.value}")
        return zeros if column is None else column.numbers
    except ValueError as error:
        raise ValueError(f"{error} {ENCODE_ADVICE}") from None


def _stored(column: Column | None, zeros: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers = _numbers(column, zeros)
    return (rows := np.flatnonzero(numbers)), numbers[rows]


def from_columns(cells: Sequence[tuple[np.ndarray, np.ndarray]], n_rows: int) -> sp.csr_array:
    """From each column's rows and values."""
    rows, values = (np.concatenate(parts) for parts in zip(*cells, strict=True))
    starts = np.cumsum([0, *(len(own) for own, _ in cells)])
    if len(rows) and not 0 <= rows.min() <= rows.max() < n_rows:
        raise ValueError("X is a malformed frame: a sparse column's rows lie outside it.")
    return sp.csc_array((values.astype(float), rows, starts), (n_rows, len(cells))).tocsr()
