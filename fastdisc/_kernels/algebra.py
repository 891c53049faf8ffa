"""The loops behind the products of `_rows/matrices.py`, each over a whole block."""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.products import (
    Csr,
    Layout,
    Picked,
    add_transposed,
    entries,
    holder,
    is_picked,
    multiply,
    prefetch_ahead,
)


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
def add_dense_squares(X: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    half = len(X) // 2
    for i in range(half):  # two rows share each store
        a, b, value_a, value_b = X[2 * i], X[2 * i + 1], values[2 * i], values[2 * i + 1]
        for j in range(X.shape[1]):
            sums[j] += value_a * a[j] * a[j] + value_b * b[j] * b[j]
    for j in range(X.shape[1] * (len(X) % 2)):
        sums[j] += values[-1] * X[-1, j] * X[-1, j]


@kernel
def multiply_each(X: Layout, tile: int, stack: np.ndarray, products: np.ndarray) -> None:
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
def add_transposed_times(X: Layout, tile: int, sums: np.ndarray, by_output: np.ndarray) -> None:
    n_outputs, n_rows = by_output.shape
    values = np.empty(n_outputs * tile)
    for start in range(0, n_rows, tile):
        count = min(tile, n_rows - start)
        for k in range(n_outputs):
            for i in range(count):
                values[np.uintp(k * count + i)] = by_output[k, np.uintp(start + i)]
        add_transposed(X, start, start + count, sums, values)


@kernel
def add_sparse_moments(X: Csr | Picked, values: np.ndarray, sums: np.ndarray) -> None:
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
def add_sparse_class_moments(
    X: Csr | Picked, y: np.ndarray, weight: np.ndarray, sums: np.ndarray
) -> None:
    """Adds each value x of a row, as weight * (x, x^2), to sums[the row's class, x's column]."""
    whole, flat, one, two = holder(X), sums.ravel(), np.uintp(1), np.uintp(2)
    for i in range(len(y)):
        first, end = entries(X, i, is_picked(X))
        own, factor = np.uintp(y[i] * sums.shape[1]), weight[i]
        for entry in range(first, end):
            if not is_picked(X):
                prefetch_ahead(whole, np.intp(entry))
            x, place = whole.data[entry], two * (own + whole.indices[entry])
            product = x * factor
            flat[place] += product
            flat[place + one] += x * product


@kernel
def add_sparse_rows(X: Csr, dense: np.ndarray) -> None:
    for i in range(len(dense)):
        for entry in range(X.indptr[i], X.indptr[i + 1]):
            dense[i, X.indices[entry]] += X.data[entry]
