"""Linear algebra on a whole block, dense or CSR, for use from Python.

Plain float64 arrays go to BLAS, and most other blocks to the loops in `products`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TypeGuard

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.products import (
    Columns,
    Csr,
    Layout,
    Matrix,
    Picked,
    add_transposed,
    entries,
    holder,
    multiply,
)

# Beyond these the weights leave the second-level cache, or BLAS's copies cost little.
_MOST_OUTPUTS, _MOST_WEIGHTS = 32, 1 << 15
#: Fewer values than this are not worth compiling a kernel for.
LEAST_VALUES_FOR_A_KERNEL = 1 << 16
# Shorter runs of a column are slow to fetch, and longer ones leave the second-level cache.
_COLUMN_TILE_ROWS = 256
_BLAS_TILE_ROWS = 64


def count_rows(X: Layout) -> int:
    if isinstance(X, Picked | Columns):
        return len(X.rows) if isinstance(X, Picked) else X.n_rows
    return len(X.indptr) - 1 if isinstance(X, Csr) else len(X)


def rows_of(X: Matrix, rows: slice) -> Matrix:
    if isinstance(X, Csr):
        return X._replace(indptr=X.indptr[rows.start : rows.stop + 1])
    return X[rows]


def vector_if_single(columns: np.ndarray) -> np.ndarray:
    """A one-column matrix as a vector, which selects the faster loops."""
    return columns[:, 0] if columns.shape[1] == 1 else columns


def suits_loops(n_columns: int, n_outputs: int) -> bool:
    """Whether dense rows are multiplied sooner where they lie than by BLAS."""
    is_few = 1 < n_outputs <= _MOST_OUTPUTS and n_columns * n_outputs <= _MOST_WEIGHTS
    return is_few or n_outputs == 1


def for_loops(X: Layout, n_outputs: int) -> Layout:
    """Adjacent dense rows go as picked ones, so that one compiled loop serves both."""
    if isinstance(X, np.ndarray) and suits_loops(X.shape[1], n_outputs):
        whole = np.ascontiguousarray(X).view()
        whole.setflags(write=False)
        return Picked(whole, _counting(len(X).bit_length())[: len(X)])
    return X


def _is_sparse(X: Layout) -> bool:
    return isinstance(X.whole if isinstance(X, Picked) else X, Csr)


def in_loop_order(weights: np.ndarray, is_sparse: bool) -> np.ndarray:
    """A view of columns-by-outputs matrices with the axes that the loops take."""
    if weights.shape[-1] == 1:
        return weights[..., 0]
    return weights if is_sparse else weights.swapaxes(-1, -2)


def tile_rows(X: Layout, n_outputs: int) -> int:
    """Rows handled at once: within a near cache, or enough for a matrix product."""
    if isinstance(X, np.ndarray):
        return _BLAS_TILE_ROWS
    if isinstance(X, Columns):
        return _COLUMN_TILE_ROWS
    whole = X.whole if isinstance(X, Picked) else X
    if isinstance(whole, Csr):
        row_length = len(whole.data) // max(count_rows(whole), 1) + 1
        return min(max(3300 // row_length // 8 * 8, 8), 128)
    values, least, most = (8192, 8, 512) if n_outputs == 1 else (25_000, 16, 64)
    return min(max(values // (whole.shape[1] + 1) // 8 * 8, least), most)


@lru_cache(maxsize=8)
def _counting(n_bits: int) -> np.ndarray:
    numbers = np.arange(1 << n_bits)
    numbers.setflags(write=False)
    return numbers


def _is_for_blas(X: Layout, n_outputs: int) -> TypeGuard[np.ndarray]:
    """BLAS needs no compiling, but NumPy would first copy float32 rows."""
    if not isinstance(X, np.ndarray):
        return False
    is_worth_loops = n_outputs == 1 or X.size >= LEAST_VALUES_FOR_A_KERNEL
    return X.dtype == np.float64 or not (is_worth_loops and suits_loops(X.shape[1], n_outputs))


def times(X: Layout, weights: np.ndarray) -> np.ndarray:
    """X @ weights, for a float64 matrix with a row for each column of X.

    The result is in Fortran order, where NumPy is quick to reduce over a row's few outputs.
    """
    if _is_for_blas(X, weights.shape[1]):
        return (weights.T @ X.T).T
    return times_each(X, weights[None])[0]


def times_each(X: Layout, stack: np.ndarray) -> np.ndarray:
    """`times` for each of a stack of matrices, in one read of X."""
    count, n_columns, n_outputs = stack.shape
    if _is_for_blas(X, n_outputs) and (X.size < LEAST_VALUES_FOR_A_KERNEL or n_outputs > 1):
        by_output = stack.transpose(0, 2, 1).reshape(-1, n_columns) @ X.T
        return by_output.reshape(count, n_outputs, len(X)).transpose(0, 2, 1)
    X, products = for_loops(X, n_outputs), np.empty((count, n_outputs, count_rows(X)))
    stack = in_loop_order(stack, is_sparse := _is_sparse(X))
    if not is_sparse or n_outputs == 1:
        stack = np.ascontiguousarray(stack)
    _multiply(X, tile_rows(X, n_outputs), stack, products)
    return products.transpose(0, 2, 1)


def winners(scores: np.ndarray) -> np.ndarray:
    """The class that each row of scores predicts."""
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


def add_transposed_times(X: Layout, values: np.ndarray, sums: np.ndarray) -> None:
    """sums += X.T @ values, for a float64 matrix with a row for each row of X."""
    if _is_for_blas(X, values.shape[1]):
        sums += (values.T @ X).T
        return
    X, by_output = for_loops(X, sums.shape[1]), np.ascontiguousarray(values.T)
    sums = in_loop_order(sums, _is_sparse(X))
    own = sums if sums.flags.c_contiguous or _is_sparse(X) else np.zeros(sums.shape)
    _add_transposed(X, tile_rows(X, len(by_output)), own, by_output)
    if own is not sums:
        sums += own


def add_moments(X: Matrix | Picked, values: np.ndarray, sums: np.ndarray) -> None:
    """sums[:, :, 0] += X.T @ values, and sums[:, :, 1] likewise with X squared.

    Picked rows must be sparse.
    """
    if isinstance(X, Csr | Picked):
        _add_moments_csr(X, vector_if_single(np.ascontiguousarray(values)), sums.reshape(-1))
    else:
        add_transposed_times(X, values, sums[:, :, 0])
        add_transposed_times(squared(X), values, sums[:, :, 1])


def add_squares(X: Matrix, values: np.ndarray, sums: np.ndarray) -> None:
    """sums += X.T @ values with X squared, for a single column of values."""
    if isinstance(X, Csr):
        add_transposed_times(squared(X), values, sums)
    else:
        _add_squares_dense(X, values[:, 0], sums[:, 0])


def squared(X: Matrix) -> Matrix:
    """Each stored value squared, in float64."""
    if isinstance(X, Csr):
        data = np.square(X.data, dtype=np.float64)
        data.setflags(write=False)
        return X._replace(data=data)
    return np.square(X, dtype=np.float64)


def densified(X: Matrix, n_columns: int) -> np.ndarray:
    if not isinstance(X, Csr):
        return X
    dense = np.zeros((count_rows(X), n_columns))
    _add_csr(X, dense)
    dense.setflags(write=False)
    return dense


@kernel
def has_rising_indices(indices: np.ndarray, indptr: np.ndarray) -> bool:
    # Counting over the whole array vectorises; a fall from one row to the next is then forgiven.
    falls = 0
    for entry in range(1, indptr[-1]):
        falls += indices[np.uintp(entry)] <= indices[np.uintp(entry - 1)]
    for i in range(len(indptr) - 1):
        if 0 < indptr[i] < indptr[i + 1]:
            falls -= indices[indptr[i]] <= indices[indptr[i] - 1]
    return falls == 0


@kernel
def _add_squares_dense(X: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    half = len(X) // 2
    for i in range(half):  # two rows share each store
        a, b, value_a, value_b = X[2 * i], X[2 * i + 1], values[2 * i], values[2 * i + 1]
        for j in range(X.shape[1]):
            sums[j] += value_a * a[j] * a[j] + value_b * b[j] * b[j]
    for j in range(X.shape[1] * (len(X) % 2)):
        sums[j] += values[-1] * X[-1, j] * X[-1, j]


@kernel
def _multiply(X: Layout, tile: int, stack: np.ndarray, products: np.ndarray) -> None:
    _, n_outputs, n_rows = products.shape
    values = np.empty(n_outputs * tile)
    for start in range(0, n_rows, tile):
        count = min(tile, n_rows - start)
        for layer in range(len(stack)):
            multiply(X, start, start + count, stack[layer], values)
            for k in range(n_outputs):
                for i in range(count):
                    products[layer, k, np.uintp(start + i)] = values[np.uintp(k * count + i)]


@kernel
def _add_transposed(X: Layout, tile: int, sums: np.ndarray, by_output: np.ndarray) -> None:
    n_outputs, n_rows = by_output.shape
    values = np.empty(n_outputs * tile)
    for start in range(0, n_rows, tile):
        count = min(tile, n_rows - start)
        for k in range(n_outputs):
            for i in range(count):
                values[np.uintp(k * count + i)] = by_output[k, np.uintp(start + i)]
        add_transposed(X, start, start + count, sums, values)


@kernel
def _add_moments_csr(X: Csr | Picked, values: np.ndarray, sums: np.ndarray) -> None:
    # For a vector this is a constant, and the inner loop compiles away.
    width = np.uintp(1 if values.ndim == 1 else values.shape[-1])
    flat, one, two = values.ravel(), np.uintp(1), np.uintp(2)
    whole = holder(X)
    for i in range(len(values)):
        first, end = entries(X, i, True)
        own = np.uintp(i) * width
        for entry in range(first, end):
            x = whole.data[entry]
            for k in range(width):
                place, product = two * (whole.indices[entry] * width + k), x * flat[own + k]
                sums[place] += product
                sums[place + one] += x * product


@kernel
def _add_csr(X: Csr, dense: np.ndarray) -> None:
    for i in range(len(dense)):
        for entry in range(X.indptr[i], X.indptr[i + 1]):
            dense[i, X.indices[entry]] += X.data[entry]
