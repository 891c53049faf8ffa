"""Rows that are expanded through basis functions as they are read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdisc._rows.containers import cell_error
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.storage import Rows, Storage
from fastdisc._rows.targets import read_only

_MOST_VALUES = 1 << 18


class OutsideDomain(ValueError):
    """A basis cannot take the row `row` of those that it was given, or its value in `column`."""

    def __init__(self, cause: str, row: int, column: int | None = None) -> None:
        self.cause, self.row, self.column = cause, int(row), column


class Expansion:
    """Takes any block's values to `width` dense columns. It can be pickled if `expand` can.

    `expand` is given the `columns` of some rows, dense, finite and in float64.
    """

    def __init__(
        self,
        n_inputs: int,
        columns: np.ndarray,
        names: np.ndarray | None,
        expand: Callable[[np.ndarray], np.ndarray],
        width: int,
    ) -> None:
        self.columns, self.width, self._names, self._expand = columns, width, names, expand
        self._takes_all = len(columns) == n_inputs and np.array_equal(columns, np.arange(n_inputs))

    def __call__(self, X: BlockMatrix, numbers: range | np.ndarray) -> np.ndarray:
        """`numbers` are the rows' own, for errors."""
        chosen = X.dense() if self._takes_all else X.columns(self.columns)
        values = read_only(np.ascontiguousarray(chosen, np.float64))
        if not np.isfinite(values).all():  # a step function would hide it
            row, place = np.argwhere(~np.isfinite(values))[0]
            raise cell_error(values[row, place], numbers[row], self.columns[place], self._names)
        try:
            return read_only(self._expand(values))
        except OutsideDomain as error:
            where = f"row {numbers[error.row]}"
            if error.column is not None:
                column = self.columns[error.column]
                name = "" if self._names is None else f" ({self._names[column]!r})"
                where += f", column {column}{name}"
            raise ValueError(f"{error.cause} at {where}, counting from 0.") from None


class ExpandedStorage(Storage):
    """Rows in memory, which are read by position."""

    dtype = np.dtype(np.float64)

    def __init__(self, storage: Storage, expansion: Expansion) -> None:
        self._storage, self._expansion = storage, expansion
        self.shape, self.nbytes = (storage.shape[0], expansion.width), storage.nbytes
        self.is_row_major = storage.is_row_major
        read_width = len(expansion.columns) if storage.is_sparse else storage.shape[1]
        self._step = max(_MOST_VALUES // read_width, 1)

    def read(self, rows: Rows) -> np.ndarray:
        numbers = range(self.shape[0])[rows] if isinstance(rows, slice) else rows
        starts = range(0, len(numbers), self._step)
        parts = [self._read(numbers[start : start + self._step]) for start in starts]
        if len(parts) == 1:
            return parts[0]
        return read_only(np.vstack([np.empty((0, self.shape[1])), *parts]))

    def _read(self, rows: range | np.ndarray) -> np.ndarray:
        X = self._storage.read(slice(rows.start, rows.stop) if isinstance(rows, range) else rows)
        return self._expansion(self._storage.matrix_type(X, self._storage.shape[1]), rows)
