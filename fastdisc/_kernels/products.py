"""Products with the rows `start` to `stop` of a block, dense or CSR, for use inside kernels.

Weights are a vector (one output) or a columns-by-outputs matrix. Per-row values are flat, and
begin at the row `start`. Sums are in float64 whatever the block holds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from fastdisc._kernels.jit import OPTIONS, inlined_helper, prefetch

_ENTRIES_AHEAD, _WEIGHTS_AHEAD = 512, 8


class Csr(NamedTuple):
    """Sparse rows. The indices are unsigned, and are known to lie inside the weights."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray


Matrix = np.ndarray | Csr


def multiply(X: Matrix, start: int, stop: int, weights: np.ndarray, values: np.ndarray) -> None:
    """values = X[start:stop] @ weights"""
    raise TypeError("multiply can be called only from a kernel")


def add_transposed(X: Matrix, start: int, stop: int, sums: np.ndarray, values: np.ndarray) -> None:
    """sums += X[start:stop].T @ values"""
    raise TypeError("add_transposed can be called only from a kernel")


def _dense_times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    width = X.shape[1]
    last = stop - 1
    # Four rows share each load of the weights; at the end, the last row stands in for the missing.
    for a in range(start, stop, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        # Half of the next tile is fetched here and half in the transposed product.
        for offset in range(0, 2 * width, 64 // X.itemsize):
            prefetch(X, (a + stop - start) * width + offset)
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(width):
            sum_a += X[a, j] * weights[j]
            sum_b += X[b, j] * weights[j]
            sum_c += X[c, j] * weights[j]
            sum_d += X[d, j] * weights[j]
        values[d - start], values[c - start] = sum_d, sum_c
        values[b - start], values[a - start] = sum_b, sum_a


def _add_dense_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    width = X.shape[1]
    last = stop - 1
    for a in range(start, stop, 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for offset in range(2 * width, 4 * width, 64 // X.itemsize):
            prefetch(X, (a + stop - start) * width + offset)
        value_a = values[a - start]
        value_b = values[b - start] if b > a else 0.0
        value_c = values[c - start] if c > b else 0.0
        value_d = values[d - start] if d > c else 0.0
        for j in range(width):
            sums[j] += value_a * X[a, j] + value_b * X[b, j] + value_c * X[c, j] + value_d * X[d, j]


def _dense_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    shape = (stop - start, weights.shape[1])
    rows = np.asarray(X[start:stop], np.float64)
    np.dot(rows, weights, values[: shape[0] * shape[1]].reshape(shape))


def _add_dense_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    shape = (stop - start, sums.shape[1])
    rows = np.asarray(X[start:stop], np.float64)
    product = np.dot(rows.T, values[: shape[0] * shape[1]].reshape(shape))
    for j in range(sums.shape[0]):
        for k in range(sums.shape[1]):
            sums[j, k] += product[j, k]


@inlined_helper
def prefetch_entries(X: Csr, row: Any) -> None:
    """Asks for as many entries as the row has, a fixed distance ahead of it."""
    for entry in range(np.intp(X.indptr[row]), np.intp(X.indptr[np.intp(row) + 1]), 16):
        prefetch(X.data, entry + _ENTRIES_AHEAD)
        prefetch(X.data, entry + _ENTRIES_AHEAD + 8)
        prefetch(X.indices, entry + _ENTRIES_AHEAD)


def _csr_times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    data, indices, indptr = X
    for i in range(start, stop):
        prefetch_entries(X, i)
        total = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            total += data[entry] * weights[indices[entry]]
        values[i - start] = total


def _add_csr_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    data, indices, indptr = X
    for i in range(start, stop):
        value = values[i - start]
        for entry in range(indptr[i], indptr[i + 1]):
            sums[indices[entry]] += data[entry] * value


@inlined_helper
def _prefetch_weights(X: Csr, entry: Any, weights: np.ndarray) -> None:
    """Asks for the weights of an entry a little further on, as wide models outgrow the cache."""
    width = weights.shape[1]
    ahead: Any = min(np.intp(entry) + _WEIGHTS_AHEAD, len(X.indices) - 1)
    first = np.intp(X.indices[ahead]) * width
    for offset in range(0, width + 7, 8):
        prefetch(weights, first + offset)


def _csr_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    data, indices, indptr = X
    width = np.uintp(weights.shape[1])
    for i in range(start, stop):
        first = np.uintp(i - start) * width
        for k in range(width):
            values[first + k] = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            x, j = data[entry], indices[entry]
            _prefetch_weights(X, entry, weights)
            for k in range(width):
                values[first + k] += x * weights[j, k]


def _add_csr_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    data, indices, indptr = X
    width = np.uintp(sums.shape[1])
    for i in range(start, stop):
        first = np.uintp(i - start) * width
        for entry in range(indptr[i], indptr[i + 1]):
            x, j = data[entry], indices[entry]
            _prefetch_weights(X, entry, sums)
            for k in range(width):
                sums[j, k] += x * values[first + k]


@overload(multiply, jit_options=OPTIONS, strict=False)
def _multiply(X: Any, start: Any, stop: Any, weights: Any, values: Any) -> Callable[..., None]:
    if isinstance(X, types.Array):
        return _dense_times_vector if weights.ndim == 1 else _dense_times_matrix
    return _csr_times_vector if weights.ndim == 1 else _csr_times_matrix


@overload(add_transposed, jit_options=OPTIONS, strict=False)
def _add_transposed(X: Any, start: Any, stop: Any, sums: Any, values: Any) -> Callable[..., None]:
    if isinstance(X, types.Array):
        return _add_dense_times_vector if sums.ndim == 1 else _add_dense_times_matrix
    return _add_csr_times_vector if sums.ndim == 1 else _add_csr_times_matrix
