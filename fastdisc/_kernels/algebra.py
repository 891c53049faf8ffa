"""Linear algebra on a whole block, dense or CSR, for use from Python.

Dense blocks go to BLAS and sparse ones to the loops in `products`.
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


def for_loops(X: Layout, n_outputs: int) -> Layout:
    """Adjacent dense rows go as picked ones, so that one compiled loop serves both."""
    if n_outputs == 1 and isinstance(X, np.ndarray):
        return Picked(np.ascontiguousarray(X), _counting(len(X).bit_length())[: len(X)])
    return X


@lru_cache(maxsize=8)
def _counting(n_bits: int) -> np.ndarray:
    numbers = np.arange(1 << n_bits)
    numbers.setflags(write=False)
    return numbers


def _is_for_blas(X: Layout, other: np.ndarray) -> TypeGuard[np.ndarray]:
    """NumPy would copy float32 rows to multiply them, which outweighs a single column's product."""
    return isinstance(X, np.ndarray) and (X.dtype == np.float64 or other.shape[1] > 1)


def times(X: Layout, weights: np.ndarray) -> np.ndarray:
    """X @ weights, for a float64 matrix with a row for each column of X.

    The result is in Fortran order, where NumPy is quick to reduce over a row's few outputs.
    """
    if _is_for_blas(X, weights):
        return (weights.T @ X.T).T
    product = np.empty((count_rows(X), weights.shape[1]))
    if weights.shape[1] == 1:
        X, weights = for_loops(X, 1), np.ascontiguousarray(weights[:, 0])
    _multiply(X, len(product), weights, product.reshape(-1))
    return np.asfortranarray(product)


def winners(scores: np.ndarray) -> np.ndarray:
    """The class that each row of scores predicts."""
    return (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)


def add_transposed_times(X: Layout, values: np.ndarray, sums: np.ndarray) -> None:
    """sums += X.T @ values, for a float64 matrix with a row for each row of X."""
    if _is_for_blas(X, values):
        sums += (values.T @ X).T
    elif sums.flags.c_contiguous or isinstance(X, Csr):
        X = for_loops(X, sums.shape[1])
        _add_transposed(X, len(values), vector_if_single(sums), values.ravel())
    else:  # the dense loops take adjacent sums
        own = np.zeros(sums.shape)
        add_transposed_times(X, values, own)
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
def _multiply(X: Layout, n_rows: int, weights: np.ndarray, values: np.ndarray) -> None:
    multiply(X, 0, n_rows, weights, values)


@kernel
def _add_transposed(X: Layout, n_rows: int, sums: np.ndarray, values: np.ndarray) -> None:
    add_transposed(X, 0, n_rows, sums, values)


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
