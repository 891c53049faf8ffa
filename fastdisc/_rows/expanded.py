"""Rows that are expanded through basis functions as they are read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.products import Csr
from fastdisc._rows.inputs import cell_error
from fastdisc._rows.storage import Rows, Storage, read_only

_MOST_VALUES_READ = 1 << 18


class OutsideDomain(ValueError):
    """A basis cannot take the row `row` of those that it was given, or its value in `column`."""

    def __init__(self, cause: str, row: int, column: int | None = None) -> None:
        self.cause, self.row, self.column = cause, int(row), column


class ExpandedStorage(Storage):
    """`expand` takes the given `columns` of some rows, dense, finite and in float64."""

    dtype = np.dtype(np.float64)

    def __init__(
        self,
        storage: Storage,
        columns: np.ndarray,
        names: np.ndarray | None,
        expand: Callable[[np.ndarray], np.ndarray],
        width: int,
    ) -> None:
        self._storage, self._columns, self._names, self._expand = storage, columns, names, expand
        self._takes_all = np.array_equal(columns, np.arange(storage.shape[1]))
        self.shape, self.nbytes = (storage.shape[0], width), storage.nbytes
        self.is_row_major = storage.is_row_major

    def read(self, rows: Rows) -> np.ndarray:
        numbers = range(self.shape[0])[rows] if isinstance(rows, slice) else rows
        read_width = len(self._columns) if self._storage.is_sparse else self._storage.shape[1]
        step = max(_MOST_VALUES_READ // read_width, 1)
        parts = [
            self._read(numbers[start : start + step]) for start in range(0, len(numbers), step)
        ]
        return read_only(
            parts[0] if len(parts) == 1 else np.vstack([np.empty((0, self.shape[1])), *parts])
        )

    def _read(self, rows: range | np.ndarray) -> np.ndarray:
        X = self._storage.read(slice(rows.start, rows.stop) if isinstance(rows, range) else rows)
        if isinstance(X, Csr):
            parts = X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)
            X = sp.csr_array(parts, (len(rows), self._storage.shape[1]))[:, self._columns].toarray()
        elif not self._takes_all:
            X = X.take(self._columns, axis=1)
        values = read_only(np.ascontiguousarray(X, np.float64))
        if not np.isfinite(values).all():  # a step function would hide it
            row, place = np.argwhere(~np.isfinite(values))[0]
            raise cell_error(values[row, place], rows[row], self._columns[place], self._names)
        try:
            return self._expand(values)
        except OutsideDomain as error:
            where = f"row {rows[error.row]}"
            if error.column is not None:
                column = self._columns[error.column]
                name = "" if self._names is None else f" ({self._names[column]!r})"
                where += f", column {column}{name}"
            raise ValueError(f"{error.cause} at {where}, counting from 0.") from None
