"""A block's matrix X, with the products that objectives and models need of it.

There is a class for each layout of the values, and each picks its own kernels. Code elsewhere calls
these methods and never asks which layout it has. Products are float64, whatever X holds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.deferred import Deferred
from fastdisc._kernels.layouts import Columns, Csr, Entries, Layout, Picked
from fastdisc._rows.targets import Targets, read_only

algebra = Deferred("algebra")
grouped = Deferred("online.rowwise:grouped")
ungrouped = Deferred("online.rowwise:ungrouped")
loss_and_gradient_kernel = Deferred("solver.fused:loss_and_gradient_kernel")
add_gram = Deferred("solver.hessian:add_gram")
OF_SHARES = Deferred("solver.losses:OF_SHARES")

#: Fewer values than this are not worth compiling a kernel for.
LEAST_VALUES_FOR_A_KERNEL = 1 << 16
# Beyond these the weights leave the second-level cache, or BLAS's copies cost little.
_MOST_OUTPUTS, _MOST_WEIGHTS = 32, 1 << 15
# Shorter runs of a column are slow to fetch, and longer ones leave the second-level cache.
_COLUMN_TILE_ROWS, _BLAS_TILE_ROWS = 512, 64
# On other widths BLAS is as fast, and needs no compiling.
_WIDTHS_FOR_THE_GRAM_KERNEL = range(16, 257)
_MOST_BITS_KEPT = 17
# A comparison of every index is this many times sooner than a look-up.
_MOST_COLUMNS_COMPARED = 8


def places_of(columns: np.ndarray, indices: np.ndarray, n_columns: int) -> np.ndarray:
    """Where any of the columns stands in the flattened indices, which go up to `n_columns`."""
    if len(columns) <= _MOST_COLUMNS_COMPARED:
        return np.concatenate([np.flatnonzero(indices == column) for column in columns.tolist()])
    return np.flatnonzero((np.bincount(columns, None, n_columns + 1) > 0)[indices])


class BlockMatrix(ABC):
    """`arrays` hold the values as kernels take them.

    From a source `for_products` they may be rows left where they are stored. Only the methods whose
    names begin with `times` or `add` then work.
    """

    #: Whether only the values other than 0 are stored.
    is_sparse: ClassVar[bool]
    #: The memory order in which columns-by-outputs weights and sums need no copy.
    weight_order: ClassVar[Literal["C", "F"]]
    #: Nominal nanoseconds for each stored value: in a pass, for each output of that pass, and for
    #: each column of a wide matrix that multiplies it.
    costs: ClassVar[tuple[float, float, float]]
    #: What `add_moments` costs, in passes. If that is 1, it too can read rows where they are.
    passes_for_moments: ClassVar[int]
    #: Whether groups of columns are known to add up to one another, as a category's levels do.
    has_collinear_columns: ClassVar[bool] = False
    #: Whether `add_class_moments` is there.
    has_class_moments: ClassVar[bool] = False

    def __init__(self, arrays: Any, n_columns: int) -> None:
        self.arrays, self.n_columns = arrays, n_columns

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def _for_kernels(self, n_outputs: int) -> tuple[Layout, int]:
        """The arrays to multiply, and how many rows at a time."""

    @abstractmethod
    def _in_kernel_order(self, weights: np.ndarray) -> np.ndarray:
        """A view of columns-by-outputs matrices with the axes that the kernels take."""

    def times(self, weights: np.ndarray) -> np.ndarray:
        """X @ weights, in Fortran order, where NumPy is quick to reduce over a row's outputs."""
        return self.times_each(weights[None])[0]

    def times_each(self, stack: np.ndarray) -> np.ndarray:
        """`times` for each of a stack of matrices, in one read of X."""
        count, _, n_outputs = stack.shape
        products, stack = np.empty((count, n_outputs, self.n_rows)), self._in_kernel_order(stack)
        if not self.is_sparse or n_outputs == 1:
            stack = np.ascontiguousarray(stack)
        algebra.multiply_each(*self._for_kernels(n_outputs), stack, products)
        return products.transpose(0, 2, 1)

    def add_transposed_times(self, values: np.ndarray, sums: np.ndarray) -> None:
        """sums += X.T @ values"""
        by_output, sums = np.ascontiguousarray(values.T), self._in_kernel_order(sums)
        own = sums if sums.flags.c_contiguous or self.is_sparse else np.zeros(sums.shape)
        algebra.add_transposed_times(*self._for_kernels(len(by_output)), own, by_output)
        if own is not sums:
            sums += own

    def add_loss_and_gradient(
        self,
        loss: Callable[..., float],
        targets: Targets,
        point: tuple[np.ndarray, np.ndarray],
        gradient: tuple[np.ndarray, np.ndarray],
    ) -> float:
        """Returns the loss and adds to its gradient, in one read of X.

        `point` and `gradient` each hold coefficients in `weight_order`, and intercepts.
        """
        (coef, intercept), (of_coef, of_intercept) = point, gradient
        arrays, tile = self._for_kernels(len(intercept))
        coef, of_coef = self._in_kernel_order(coef), self._in_kernel_order(of_coef)
        scores = np.empty(tile * len(intercept))
        for by_output in targets.offset, targets.shares:
            if by_output is not None and by_output.shape != (len(targets.y), len(intercept)):
                raise ValueError("The offset or the shares do not match the model's outputs.")
        kernel = loss_and_gradient_kernel(loss if targets.shares is None else OF_SHARES[loss])
        rows = arrays, targets.labels, targets.weight
        return kernel(*rows, coef, intercept, of_coef, of_intercept, scores, targets.offset)

    def add_moments(self, values: np.ndarray, sums: np.ndarray) -> None:
        """sums[:, :, 0] += X.T @ values, and sums[:, :, 1] likewise with X squared."""
        self.add_transposed_times(values, sums[:, :, 0])
        self.squared().add_transposed_times(values, sums[:, :, 1])

    def add_class_moments(self, targets: Targets, sums: np.ndarray) -> None:
        """`add_moments` of the rows' weights, into sums[k] for the rows of each class k."""
        raise NotImplementedError

    def add_squares(self, values: np.ndarray, sums: np.ndarray) -> None:
        """sums += X.T @ values with X squared, for a single column of values."""
        self.squared().add_transposed_times(values, sums)

    @staticmethod
    def has_gram_kernel(n_stored: int, n_columns: int) -> bool:
        """Whether `add_gram` is there, and beats BLAS on `dense` copies for so much data."""
        return False

    def add_gram(
        self, centre: np.ndarray, scale: np.ndarray, weight: np.ndarray, gram: np.ndarray
    ) -> None:
        """gram += Z' diag(weight) Z, for Z = [X - centre, 1] * scale."""
        raise NotImplementedError

    def entries(self) -> Entries:
        """The rows of a sparse layout, where they are, as the kernels of its Hessian take them."""
        raise NotImplementedError

    def rows_holding(self, columns: np.ndarray) -> np.ndarray:
        """Rising positions, among which are all the rows with a value in any of these columns."""
        return np.arange(self.n_rows)

    @abstractmethod
    def rows(self, rows: slice) -> Self: ...

    @abstractmethod
    def columns(self, columns: slice | np.ndarray) -> np.ndarray:
        """Some columns, dense."""

    @abstractmethod
    def dense(self) -> np.ndarray: ...

    @abstractmethod
    def to_scipy(self) -> sp.csr_array: ...

    @property
    @abstractmethod
    def stored(self) -> tuple[np.ndarray, Any]:
        """The stored values, and an index that aligns a number for each column with them."""

    @abstractmethod
    def with_values(self, values: np.ndarray) -> BlockMatrix:
        """The same cells, holding other `stored` values."""

    @abstractmethod
    def cell_of(self, entry: int) -> tuple[int, int]:
        """The row and column of one of the flattened `stored` values."""

    def to_csr(self) -> Csr:
        return SparseMatrix.of(self.to_scipy()).arrays

    def squared(self) -> BlockMatrix:
        return self.with_values(np.square(self.stored[0], dtype=np.float64))

    def float64_rows(self) -> np.ndarray | None:
        """X itself, if it is a plain float64 array, which Cython kernels can read."""
        return None

    def for_users(self) -> Any:
        """X as a NumPy or SciPy array."""
        return self.to_scipy() if self.is_sparse else self.dense()

    def pick(self, rows: np.ndarray) -> tuple[BlockMatrix, np.ndarray]:
        """A matrix that holds these rows as the online kernels take them, and their positions."""
        return self, read_only(rows.astype(np.uintp, copy=False))

    def compact(self) -> tuple[BlockMatrix, slice | np.ndarray]:
        """A matrix Z and columns c with X @ W == Z @ W[c], where c is short if X stores little."""
        return self, slice(None)

    @staticmethod
    def packed(table: np.ndarray) -> np.ndarray:
        """An online learner's table, a row for each column, as this layout's kernels take it."""
        return table

    @staticmethod
    def unpacked(groups: np.ndarray, n_columns: int) -> np.ndarray:
        return groups

    @staticmethod
    def suits_loops(n_columns: int, n_outputs: int) -> bool:
        """Whether rows are multiplied sooner where they lie than by BLAS."""
        return True


class DenseMatrix(BlockMatrix):
    """A C-ordered array; for products also `Picked` rows of one, or `Columns`."""

    is_sparse, weight_order, costs, passes_for_moments = False, "F", (0.7, 0.08, 0.025), 3

    @property
    def n_rows(self) -> int:
        X = self.arrays
        return X.n_rows if isinstance(X, Columns) else len(X.rows if isinstance(X, Picked) else X)

    @staticmethod
    def suits_loops(n_columns: int, n_outputs: int) -> bool:
        is_few = 1 < n_outputs <= _MOST_OUTPUTS and n_columns * n_outputs <= _MOST_WEIGHTS
        return is_few or n_outputs == 1

    def _for_kernels(self, n_outputs: int) -> tuple[Layout, int]:
        if isinstance(X := self.arrays, Columns):
            return X, _COLUMN_TILE_ROWS
        if isinstance(X, np.ndarray):
            if not self.suits_loops(self.n_columns, n_outputs):
                return X, _BLAS_TILE_ROWS
            # Adjacent rows go as picked ones, so that one compiled loop serves both.
            X = Picked(read_only(np.ascontiguousarray(X)), counting(len(X)))
        values, least, most = (8192, 8, 512) if n_outputs == 1 else (25_000, 16, 64)
        return X, min(max(values // (self.n_columns + 1) // 8 * 8, least), most)

    def _in_kernel_order(self, weights: np.ndarray) -> np.ndarray:
        return weights[..., 0] if weights.shape[-1] == 1 else weights.swapaxes(-1, -2)

    def _is_for_blas(self, n_outputs: int) -> bool:
        """BLAS needs no compiling, but NumPy would first copy float32 rows."""
        if not isinstance(X := self.arrays, np.ndarray):
            return False
        is_large = n_outputs == 1 or X.size >= LEAST_VALUES_FOR_A_KERNEL
        return X.dtype == np.float64 or not (is_large and self.suits_loops(X.shape[1], n_outputs))

    def times(self, weights: np.ndarray) -> np.ndarray:
        if self._is_for_blas(weights.shape[1]):
            return (weights.T @ self.arrays.T).T
        return super().times(weights)

    def times_each(self, stack: np.ndarray) -> np.ndarray:
        X, (count, _, n_outputs) = self.arrays, stack.shape
        if self._is_for_blas(n_outputs) and (X.size < LEAST_VALUES_FOR_A_KERNEL or n_outputs > 1):
            by_output = stack.transpose(0, 2, 1).reshape(-1, self.n_columns) @ X.T
            return by_output.reshape(count, n_outputs, len(X)).transpose(0, 2, 1)
        return super().times_each(stack)

    def add_transposed_times(self, values: np.ndarray, sums: np.ndarray) -> None:
        if self._is_for_blas(values.shape[1]):
            sums += (values.T @ self.arrays).T
        else:
            super().add_transposed_times(values, sums)

    def add_squares(self, values: np.ndarray, sums: np.ndarray) -> None:
        algebra.add_dense_squares(self.arrays, values[:, 0], sums[:, 0])

    @staticmethod
    def has_gram_kernel(n_stored: int, n_columns: int) -> bool:
        is_large = n_stored >= 4 * LEAST_VALUES_FOR_A_KERNEL
        return is_large and n_columns in _WIDTHS_FOR_THE_GRAM_KERNEL

    def add_gram(
        self, centre: np.ndarray, scale: np.ndarray, weight: np.ndarray, gram: np.ndarray
    ) -> None:
        add_gram(self._for_kernels(1)[0], centre, scale, weight, gram)

    def rows(self, rows: slice) -> Self:
        return type(self)(self.arrays[rows], self.n_columns)

    def columns(self, columns: slice | np.ndarray) -> np.ndarray:
        X = self.arrays
        return X[:, columns] if isinstance(columns, slice) else read_only(X.take(columns, axis=1))

    def dense(self) -> np.ndarray:
        return self.arrays

    def to_scipy(self) -> sp.csr_array:
        return sp.csr_array(self.arrays)

    @property
    def stored(self) -> tuple[np.ndarray, Any]:
        return self.arrays, slice(None)

    def with_values(self, values: np.ndarray) -> Self:
        return type(self)(read_only(values), self.n_columns)

    def cell_of(self, entry: int) -> tuple[int, int]:
        return divmod(entry, self.n_columns)

    def float64_rows(self) -> np.ndarray | None:
        return self.arrays if self.arrays.dtype == np.float64 else None

    packed, unpacked = staticmethod(grouped), staticmethod(ungrouped)


class SparseMatrix(BlockMatrix):
    """A `Csr`; for products also `Picked` rows of one."""

    is_sparse, weight_order, costs, passes_for_moments = True, "C", (2, 0.4, 1), 1
    has_class_moments = True

    @classmethod
    def of(cls, X: sp.csr_array) -> Self:
        parts = X.data, X.indices.astype(np.uint32), X.indptr.astype(np.uint64)
        return cls(Csr(*map(read_only, parts)), X.shape[1])

    @property
    def n_rows(self) -> int:
        X = self.arrays
        return len(X.rows) if isinstance(X, Picked) else len(X.indptr) - 1

    def _for_kernels(self, n_outputs: int) -> tuple[Layout, int]:
        whole = self.arrays.whole if isinstance(self.arrays, Picked) else self.arrays
        row_length = len(whole.data) // max(len(whole.indptr) - 1, 1) + 1
        return self.arrays, min(max(3300 // row_length // 8 * 8, 8), 128)

    def _in_kernel_order(self, weights: np.ndarray) -> np.ndarray:
        return weights[..., 0] if weights.shape[-1] == 1 else weights

    def add_moments(self, values: np.ndarray, sums: np.ndarray) -> None:
        values = self._in_kernel_order(np.ascontiguousarray(values))
        algebra.add_sparse_moments(self.arrays, values, sums.reshape(-1))

    def add_class_moments(self, targets: Targets, sums: np.ndarray) -> None:
        algebra.add_sparse_class_moments(self.arrays, targets.y, targets.weight, sums)

    def rows_holding(self, columns: np.ndarray) -> np.ndarray:
        _, indices, indptr = self.arrays
        found = places_of(columns, indices, self.n_columns)
        return np.unique(indptr.view(np.int64).searchsorted(found, "right") - 1)

    def rows(self, rows: slice) -> Self:
        data, indices, indptr = self.arrays
        indptr = indptr[rows.start : rows.stop + 1]
        own = slice(int(indptr[0]), int(indptr[-1]))
        return type(self)(
            Csr(data[own], indices[own], read_only(indptr - indptr[0])), self.n_columns
        )

    def columns(self, columns: slice | np.ndarray) -> np.ndarray:
        if isinstance(columns, slice):
            columns = np.arange(*columns.indices(self.n_columns))
        # The other columns are summed into one more, so the cost does not depend on X's width.
        rising, order = np.unique(columns, return_inverse=True)
        places = rising.searchsorted(indices := self.arrays.indices.astype(np.int64))
        places[np.append(rising, -1)[places] != indices] = len(rising)
        narrow = self.arrays._replace(indices=read_only(places.view(np.uint64)))
        return read_only(type(self)(narrow, len(rising) + 1).dense().take(order, axis=1))

    def dense(self) -> np.ndarray:
        dense = np.zeros((self.n_rows, self.n_columns))
        algebra.add_sparse_rows(self.arrays, dense)
        return read_only(dense)

    def to_scipy(self) -> sp.csr_array:
        data, indices, indptr = self.arrays
        signed = f"i{indices.itemsize}" if len(data) < 2**31 else "i8"
        parts = data, indices.view(f"i{indices.itemsize}"), indptr.astype(signed)
        return sp.csr_array(parts, shape=(self.n_rows, self.n_columns))

    @property
    def stored(self) -> tuple[np.ndarray, Any]:
        return self.arrays.data, self.arrays.indices

    def with_values(self, values: np.ndarray) -> Self:
        return type(self)(self.arrays._replace(data=read_only(values)), self.n_columns)

    def cell_of(self, entry: int) -> tuple[int, int]:
        _, indices, indptr = self.arrays
        return int(indptr.searchsorted(entry, side="right")) - 1, int(indices[entry])

    def to_csr(self) -> Csr:
        return self.arrays

    def entries(self) -> Entries:
        X = self.arrays
        whole, rows = X if isinstance(X, Picked) else (X, counting(self.n_rows))
        numbers, columns = (
            read_only(np.empty((len(whole.indptr) - 1, 0))),
            read_only(np.empty(0, np.intp)),
        )
        return Entries(whole.indices, whole.data, whole.indptr, 0, numbers, columns, rows)

    def compact(self) -> tuple[Self, np.ndarray]:
        indices = self.arrays.indices
        entries = read_only(np.arange(len(indices), dtype=indices.dtype))
        return type(self)(self.arrays._replace(indices=entries), len(indices)), indices


def counting(n_rows: int) -> np.ndarray:
    """The positions 0, 1, ... of a `Picked` that takes every row."""
    n_bits = n_rows.bit_length()
    return read_only(np.arange(n_rows)) if n_bits > _MOST_BITS_KEPT else _counting(n_bits)[:n_rows]


@lru_cache(maxsize=8)
def _counting(n_bits: int) -> np.ndarray:
    return read_only(np.arange(1 << n_bits))
