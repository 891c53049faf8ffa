"""The user's matrix, read a few rows at a time in the form that kernels take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import as_strided

from fastdisc._kernels.deferred import Deferred
from fastdisc._kernels.layouts import Columns, Csr, Matrix, Picked
from fastdisc._rows.matrices import (
    LEAST_VALUES_FOR_A_KERNEL,
    BlockMatrix,
    DenseMatrix,
    SparseMatrix,
)
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.targets import read_only

has_rising_indices = Deferred("algebra:has_rising_indices")
convert_columns = Deferred("gather:convert_columns")
gather = Deferred("gather:gather")
gather_entries = Deferred("gather:gather_entries")
transpose = Deferred("gather:transpose")
widen_halves = Deferred("gather:widen_halves")

Rows = slice | np.ndarray

_LEAST_VALUES_CONVERTED_BY_KERNEL = 1 << 20


def _kernel_dtype(dtype: np.dtype) -> np.dtype:
    """The smaller of float32 and float64 that holds `dtype` exactly."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def widened(weights: np.ndarray, columns: np.ndarray | None, n_columns: int) -> np.ndarray:
    """Weights for the columns of `Storage.narrowed`, with zeros for the others."""
    if columns is None:
        return weights
    wide = np.zeros((n_columns, weights.shape[1]))
    wide[columns] = weights
    return wide


def inside(rows: np.ndarray, n_rows: int) -> np.ndarray:
    """Positions that a kernel may trust."""
    rows = read_only(np.ascontiguousarray(rows, np.intp))
    if len(rows) and rows.view(np.uintp).max() >= n_rows:
        raise IndexError(f"A position lies outside the {n_rows} rows.")
    return rows


def csr_rows(X: Csr, rows: np.ndarray) -> Csr:
    """A copy of some rows."""
    offsets = X.indptr.view(np.int64)
    starts, indptr = offsets[rows], np.zeros(len(rows) + 1, np.int64)
    np.cumsum(offsets[rows + 1] - starts, out=indptr[1:])
    if indptr[-1] < LEAST_VALUES_FOR_A_KERNEL or X.data.dtype != _kernel_dtype(X.data.dtype):
        entries = np.repeat(starts - indptr[:-1], np.diff(indptr)) + np.arange(indptr[-1])
        data, indices = X.data[entries], X.indices[entries]
    else:
        data, indices = np.empty(indptr[-1], X.data.dtype), np.empty(indptr[-1], X.indices.dtype)
        whole = X._replace(indptr=read_only(offsets.view(np.uint64)))
        gather_entries(Picked(whole, inside(rows, len(offsets) - 1)), data, indices)
    return Csr(*map(read_only, (data, indices, indptr.view(np.uint64))))


def _columns_of(table: np.ndarray) -> Columns:
    """For a table whose columns are runs of a kernel's type."""
    addresses = table.ctypes.data + table.strides[1] * np.arange(table.shape[1])
    return Columns(read_only(addresses), len(table), np.empty(0, table.dtype))


def _converted(table: np.ndarray, dtype: np.dtype) -> Columns:
    flat = np.empty(table.size, dtype)
    own = flat.reshape(table.shape, order="F")
    own[:] = table
    return _columns_of(own)._replace(converted=flat)


def _transposed(X: Columns, rows: np.ndarray | None = None) -> np.ndarray:
    rows = inside(np.arange(X.n_rows) if rows is None else rows, X.n_rows)
    block = np.empty((len(rows), len(X.addresses)), X.converted.dtype)
    transpose(X, rows, block)
    return read_only(block)


def _is_worth_a_kernel(rows: Rows, shape: tuple[int, ...]) -> bool:
    count = len(range(shape[0])[rows] if isinstance(rows, slice) else rows)
    return count * shape[1] >= LEAST_VALUES_FOR_A_KERNEL


class Storage(ABC):
    shape: tuple[int, int]
    nbytes: int
    #: The type of the values in a block.
    dtype: np.dtype
    #: Wraps what this storage gives to kernels.
    matrix_type: type[BlockMatrix] = DenseMatrix
    #: Whether scattered rows cost no more to read than adjacent ones.
    is_row_major = True
    #: In a sparse layout, the columns that are kept apart as a dense matrix.
    dense_columns = np.empty(0, np.intp)

    @property
    def row_length(self) -> int:
        """The values stored for each row, unless `stored_before` counts them."""
        return self.shape[1]

    @property
    def is_sparse(self) -> bool:
        return self.matrix_type.is_sparse

    @abstractmethod
    def read(self, rows: Rows) -> Matrix:
        """The rows of a slice, in place if the layout allows, or of an array of positions."""

    def stored_before(self, rows: np.ndarray | None) -> np.ndarray | None:
        """Running totals of the stored values in `rows` (None: all); None if rows are all full."""
        return None

    def narrowed(self, n_outputs: int) -> tuple[Storage, np.ndarray | None]:
        """The non-empty columns and their positions; (self, None) if that saves little."""
        return self, None

    def in_place(self) -> Matrix | None:
        """Every row, if kernels can read them without a copy."""
        return None

    def for_picking(self) -> Matrix | None:
        """Like `in_place`, for the loops over `Picked` rows, which need no alignment."""
        return self.in_place()

    def by_column(self, rows: slice) -> Columns | None:
        """Adjacent rows, if they are stored by column. Valid for as long as this storage lives."""
        return None

    def few_columns(self) -> np.ndarray | None:
        """The column of each stored value, if these are fewer than the columns."""
        return None

    def first_copies(self, rows: np.ndarray, y: np.ndarray, pool: Pool) -> np.ndarray | None:
        """The place among `rows` of each one's first copy; None if copies are not looked for."""
        return None

    def without_repeats(self) -> Storage:
        """The same values, with at most one stored for each cell."""
        return self

    def rotated(self, rotation: Rotation) -> Storage:
        return _RotatedStorage(self, rotation)


class _RotatedStorage(Storage):
    """Dense rows, rotated as they are read."""

    dtype = np.dtype(np.float64)

    def __init__(self, storage: Storage, rotation: Rotation) -> None:
        self._storage, self._rotation = storage, rotation
        self.shape, self.nbytes = storage.shape, storage.nbytes
        self.is_row_major = storage.is_row_major

    def read(self, rows: Rows) -> np.ndarray:
        block, columns = np.array(self._storage.read(rows), float), self._rotation.columns
        block[:, columns] = self._rotation.of_values(block[:, columns])
        return read_only(block)


class DenseStorage(Storage):
    def __init__(self, X: np.ndarray) -> None:
        self._X = read_only(X)
        self.shape = X.shape
        self.nbytes = X.nbytes
        self.dtype = _kernel_dtype(X.dtype)
        self.is_row_major = abs(X.strides[1]) <= abs(X.strides[0])

    def read(self, rows: Rows) -> np.ndarray:
        if not self.is_row_major and _is_worth_a_kernel(rows, self.shape):
            if isinstance(rows, slice):
                return _transposed(self._as_columns(self._X[rows]))
            if self._has_runs(self._X):
                return _transposed(_columns_of(self._X), rows)
        if self._X.flags.c_contiguous and not self._X.flags.aligned:
            # Dask delivers arrays so. NumPy would copy them value by value, or whole for a `take`.
            block = self._X.view(np.uint8)[rows].copy().view(self._X.dtype)
        elif isinstance(rows, slice) or not self._X.flags.c_contiguous:
            block = self._X[rows]
        elif not _is_worth_a_kernel(rows, self.shape) or self.in_place() is None:
            block = self._X.take(rows, axis=0)
        else:
            block = np.empty((len(rows), self.shape[1]), self.dtype)
            if not gather(self._X, read_only(np.ascontiguousarray(rows, np.intp)), block):
                raise IndexError(f"A position lies outside the {self.shape[0]} rows.")
        if block.dtype == np.float16 and block.size >= LEAST_VALUES_FOR_A_KERNEL:
            # NumPy converts them one at a time.
            bits = read_only(np.require(block, requirements=["C", "A"]).view(np.uint16).ravel())
            block = np.empty(block.shape, self.dtype)
            widen_halves(bits, block.ravel())
        if block.dtype != self.dtype or not (block.flags.c_contiguous and block.flags.aligned):
            block = np.array(block, dtype=self.dtype, order="C")
        block.setflags(write=False)
        return block

    def in_place(self) -> np.ndarray | None:
        return self.for_picking() if self._X.flags.aligned else None

    def for_picking(self) -> np.ndarray | None:
        return self._X if self._X.dtype == self.dtype and self._X.flags.c_contiguous else None

    def by_column(self, rows: slice) -> Columns | None:
        return None if self.is_row_major else self._as_columns(self._X[rows])

    def _has_runs(self, X: np.ndarray) -> bool:
        return X.dtype == self.dtype and X.strides[0] == X.itemsize and X.flags.aligned

    def _as_columns(self, X: np.ndarray) -> Columns:
        return _columns_of(X) if self._has_runs(X) else _converted(X, self.dtype)


class ColumnStorage(Storage):
    """A frame's columns, each with its own type and place in memory."""

    is_row_major = False

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self._columns = columns
        self.shape = (len(columns[0]), len(columns))
        if any(column.shape != self.shape[:1] for column in columns):
            raise ValueError("The columns of X must all hold one number for each row.")
        self.nbytes = sum(column.nbytes for column in columns)
        self.dtype = np.result_type(*{_kernel_dtype(column.dtype) for column in columns})

    def read(self, rows: Rows) -> np.ndarray:
        if not _is_worth_a_kernel(rows, self.shape):
            by_column = np.array([column[rows] for column in self._columns], dtype=self.dtype)
            return read_only(np.ascontiguousarray(by_column.T))
        if isinstance(rows, slice):
            return _transposed(self.by_column(rows))
        if not self._places[1]:
            return _transposed(self.by_column(slice(None)), rows)
        table = np.empty((self.shape[1], len(rows)), self.dtype)
        for run, column in zip(table, self._columns, strict=True):
            run[:] = column[rows]
        return _transposed(_columns_of(table.T))

    def by_column(self, rows: slice) -> Columns:
        addresses, others = self._places
        start, stop, _ = rows.indices(self.shape[0])
        own = self._converted_runs(start, max(stop, start))
        addresses = addresses + start * self.dtype.itemsize
        addresses[others] = own.addresses
        return own._replace(addresses=read_only(addresses))

    def _converted_runs(self, start: int, stop: int) -> Columns:
        """Those rows of the columns that a kernel cannot read where they are."""
        addresses, others = self._places
        flat = np.empty(len(others) * (stop - start), self.dtype)
        table = flat.reshape(len(others), stop - start)
        for dtype, places, columns in self._conversions:
            if dtype is None:
                for place, column in zip(places.tolist(), columns.tolist(), strict=True):
                    table[place] = self._columns[column][start:stop]
            else:
                runs = read_only(addresses[columns] + start * dtype.itemsize)
                convert_columns(Columns(runs, stop - start, np.empty(0, dtype)), places, table)
        return _columns_of(table.T)._replace(converted=flat)

    @cached_property
    def _conversions(self) -> list[tuple[np.dtype | None, np.ndarray, np.ndarray]]:
        """For each type: its columns' places among those converted, and among all.

        NumPy takes a call for each column of a block, and threads then wait for the GIL. So it
        converts only small tables, and what a kernel cannot read; those have the type None.
        """
        others = np.array(self._places[1], np.intp)
        is_large = self.shape[0] * len(others) >= _LEAST_VALUES_CONVERTED_BY_KERNEL
        places: dict[str, list[int]] = {}
        for place, column in enumerate(self._columns[j] for j in others):
            dtype, flags = column.dtype, column.flags
            is_plain = dtype.char in "?bBhHiIlLqQf" and dtype.isnative
            by_kernel = is_large and is_plain and flags.contiguous and flags.aligned
            places.setdefault(dtype.str if by_kernel else "", []).append(place)
        return [
            (np.dtype(name) if name else None, np.array(own), others[own])
            for name, own in places.items()
        ]

    @cached_property
    def _places(self) -> tuple[np.ndarray, list[int]]:
        """Each column's address, and the columns that a kernel cannot read there."""
        others = [
            place
            for place, column in enumerate(self._columns)
            if not (column.dtype == self.dtype and column.flags.contiguous and column.flags.aligned)
        ]
        return np.array([column.ctypes.data for column in self._columns], np.intp), others

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnStorage, (self._columns,)  # a copy's columns have other addresses


def wrapped_array(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """The row-major array of which these are adjacent columns, as when a frame only wraps one."""
    if len(columns) < 2 or columns[0].ndim != 1 or len(first := columns[0]) < 2:
        return None
    if first.strides[0] < len(columns) * first.itemsize:
        return None
    # Values that lie between the first column's belong to the buffer that it keeps alive.
    start, form = first.ctypes.data, (first.shape, first.strides, first.dtype)
    for place, column in enumerate(columns):
        is_alike = (column.shape, column.strides, column.dtype) == form
        if not is_alike or column.ctypes.data != start + place * first.itemsize:
            return None
    return as_strided(first, (len(first), len(columns)), (first.strides[0], first.itemsize))


class CsrStorage(Storage):
    """A SciPy CSR matrix whose structure has been checked. Indices may be unsorted or repeated."""

    matrix_type = SparseMatrix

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
            entries, indptr = slice(offsets[0], offsets[-1]), (offsets - offsets[0]).view(np.uint64)
            block = Csr(self._data[entries], self._indices[entries], read_only(indptr))
        else:
            block = csr_rows(Csr(self._data, self._indices, self._indptr), rows)
        return block._replace(data=read_only(block.data.astype(self.dtype, copy=False)))

    def narrowed(self, n_outputs: int) -> tuple[Storage, np.ndarray | None]:
        # With many values for each weight the passes dominate, and new indices would cost memory.
        is_worth_a_look = self._indptr[-1] <= 4 * self.shape[1] * n_outputs
        return (is_worth_a_look and self._narrow) or (self, None)

    # This and `_summed` are kept, as one storage may serve a fit for every pair of classes.
    @cached_property
    def _narrow(self) -> tuple[Storage, np.ndarray] | None:
        indices = self._indices[: self._indptr[-1]]
        is_used = np.zeros(self.shape[1], bool)
        is_used[indices] = True
        columns = np.flatnonzero(is_used)
        if not 0 < len(columns) < 0.9 * self.shape[1]:
            return None
        positions = np.zeros(self.shape[1], indices.dtype)
        positions[columns] = np.arange(len(columns))
        narrow = copy(self)
        narrow._indices, narrow.shape = read_only(positions[indices]), (self.shape[0], len(columns))
        vars(narrow).pop("_summed", None)
        return narrow, columns

    def in_place(self) -> Csr | None:
        if self._data.dtype != self.dtype:
            return None
        return Csr(self._data, self._indices, read_only(self._indptr.view(np.uint64)))

    def few_columns(self) -> np.ndarray | None:
        return self._indices[: self._indptr[-1]] if self._indptr[-1] < self.shape[1] else None

    def without_repeats(self) -> Storage:
        return self._summed or self

    def rotated(self, rotation: Rotation) -> Storage:
        X = SparseMatrix(self.read(slice(0, self.shape[0])), self.shape[1]).to_scipy()
        others = np.delete(np.arange(self.shape[1]), rotation.columns)
        new = sp.csr_array(rotation.of_values(X[:, rotation.columns].astype(float).toarray()))
        joined = sp.hstack([X[:, others], new], format="csr")
        return CsrStorage(joined[:, np.append(others, rotation.columns).argsort()])

    @cached_property
    def _summed(self) -> Storage | None:
        if has_rising_indices(self._indices, self._indptr):
            return None
        parts = self._data.astype(np.float64), self._indices.astype(np.int64), self._indptr.copy()
        summed = sp.csr_array(parts, shape=self.shape)
        summed.sum_duplicates()
        return CsrStorage(summed)

    def stored_before(self, rows: np.ndarray | None) -> np.ndarray:
        if rows is None:
            return self._indptr
        totals = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(self._indptr[rows + 1] - self._indptr[rows], out=totals[1:])
        return totals


def stacked(blocks: Sequence[Any], n_columns: int, copy: bool) -> Storage:
    """What some storages have `read`, as one. A single block is copied only if `copy`."""

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays) if copy or len(arrays) > 1 else arrays[0]

    if not isinstance(blocks[0], Csr):
        return DenseStorage(join(list(blocks)))
    lengths = np.concatenate([[0], *(np.diff(X.indptr).view(np.int64) for X in blocks)])
    data, indices = join([X.data for X in blocks]), join([X.indices for X in blocks])
    shape = len(lengths) - 1, n_columns
    parts = SimpleNamespace(data=data, indices=indices, indptr=lengths.cumsum(), shape=shape)
    return CsrStorage(parts)
