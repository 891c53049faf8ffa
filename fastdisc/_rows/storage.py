"""The user's matrix, read a few rows at a time in the form that kernels take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastdisc._kernels.products import Csr, Matrix

Rows = slice | np.ndarray


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, since Numba compiles anew for writable arrays."""
    view = array.view()
    view.setflags(write=False)
    return view


def _kernel_dtype(dtype: np.dtype) -> np.dtype:
    """The smaller of float32 and float64 that holds `dtype` exactly."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


class Storage(ABC):
    shape: tuple[int, int]
    nbytes: int
    #: The type of the values in a block.
    dtype: np.dtype
    is_sparse = False
    #: Whether scattered rows cost no more to read than adjacent ones.
    is_row_major = True

    @abstractmethod
    def read(self, rows: Rows) -> Matrix:
        """The rows of a slice, in place if the layout allows, or of an array of positions."""

    def stored_before(self, rows: np.ndarray | None) -> np.ndarray | None:
        """Running totals of the stored values in `rows` (None: all); None if rows are all full."""
        return None


class DenseStorage(Storage):
    def __init__(self, X: np.ndarray) -> None:
        self._X = read_only(X)
        self.shape = X.shape
        self.nbytes = X.nbytes
        self.dtype = _kernel_dtype(X.dtype)
        self.is_row_major = abs(X.strides[1]) <= abs(X.strides[0])

    def read(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, slice) or not self._X.flags.c_contiguous:
            block = self._X[rows]
        else:
            block = self._X.take(rows, axis=0)
        if block.dtype != self.dtype or not (block.flags.c_contiguous and block.flags.aligned):
            block = np.array(block, dtype=self.dtype, order="C")
        block.setflags(write=False)
        return block


class ColumnStorage(Storage):
    """A frame's columns, each with its own type and place in memory."""

    is_row_major = False

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self._columns = columns
        self.shape = (len(columns[0]), len(columns))
        self.nbytes = sum(column.nbytes for column in columns)
        self.dtype = np.result_type(*{_kernel_dtype(column.dtype) for column in columns})

    def read(self, rows: Rows) -> np.ndarray:
        by_column = np.array([column[rows] for column in self._columns], dtype=self.dtype)
        return read_only(np.ascontiguousarray(by_column.T))


class CsrStorage(Storage):
    """A SciPy CSR matrix whose structure has been checked. Indices may be unsorted or repeated."""

    is_sparse = True

    def __init__(self, X: Any) -> None:
        self._data = read_only(np.require(X.data, requirements=["C", "A"]))
        self._indices = read_only(
            np.require(X.indices, requirements=["C", "A"]).view(f"u{X.indices.itemsize}")
        )
        self._indptr = X.indptr.astype(np.int64)
        self.shape = X.shape
        self.nbytes = self._data.nbytes + self._indices.nbytes
        self.dtype = _kernel_dtype(X.data.dtype)

    def read(self, rows: Rows) -> Csr:
        if isinstance(rows, slice):
            offsets = self._indptr[rows.start : rows.stop + 1]
            entries: Rows = slice(offsets[0], offsets[-1])
            indptr = offsets - offsets[0]
        else:
            indptr = self.stored_before(rows)
            shifts = np.repeat(self._indptr[rows] - indptr[:-1], np.diff(indptr))
            entries = shifts + np.arange(len(shifts))
        data = self._data[entries].astype(self.dtype, copy=False)
        return Csr(*map(read_only, (data, self._indices[entries], indptr.view(np.uint64))))

    def stored_before(self, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return self._indptr
        totals = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(self._indptr[rows + 1] - self._indptr[rows], out=totals[1:])
        return totals
