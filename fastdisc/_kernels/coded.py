"""Products with a table of numbers and codes, which stands for its one-hot matrix.

A categorical cell is the number of the one column that it sets, so X w gathers a weight for each
cell and X' g adds to one. No ones and no row pointers are read.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastdisc._kernels import products
from fastdisc._kernels.jit import kernel, row_helper
from fastdisc._kernels.products import Picked, add_transposed, multiply


class Coded(NamedTuple):
    """Every array is C-ordered, and all but `columns` have a row for each row of the table."""

    #: float64 values of the `columns`, which are known to lie inside the weights.
    numbers: np.ndarray
    columns: np.ndarray
    #: uint32. The number of columns stands for none, as an unseen level has.
    codes: np.ndarray
    #: float64 values in place of the codes' ones; without columns if there are none.
    factors: np.ndarray


@row_helper
def _factor(factors: np.ndarray, row: Any, slot: int) -> float:
    return factors[row, slot] if factors.shape[1] else 1.0


@row_helper
def _gather(X: Picked, start: int, stop: int, weights: Any, values: Any) -> None:
    """values += the codes' part of X[start:stop] @ weights, for one output."""
    codes, factors, width = X.whole.codes, X.whole.factors, np.uintp(len(weights))
    for i in range(stop - start):
        # Two sums in turn keep the loop scalar; the processors' gather instructions are slower.
        row, a, b = np.uintp(X.rows[np.uintp(start + i)]), values[i], 0.0
        for slot in range(codes.shape[1]):
            code = np.uintp(codes[row, slot])
            if code < width:
                a, b = b, a + weights[code] * _factor(factors, row, slot)
        values[i] = a + b


@row_helper
def _scatter(X: Picked, start: int, stop: int, sums: Any, values: Any) -> None:
    codes, factors, width = X.whole.codes, X.whole.factors, np.uintp(len(sums))
    for i in range(stop - start):
        row, value = np.uintp(X.rows[np.uintp(start + i)]), values[i]
        for slot in range(codes.shape[1]):
            code = np.uintp(codes[row, slot])
            if code < width:
                sums[code] += value * _factor(factors, row, slot)


def _times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    columns = X.whole.columns
    own = np.empty(len(columns))
    for j in range(len(columns)):
        own[j] = weights[columns[j]]
    multiply(Picked(X.whole.numbers, X.rows), start, stop, own, values)
    _gather(X, start, stop, weights, values)


def _add_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    columns = X.whole.columns
    own = np.zeros(len(columns))
    add_transposed(Picked(X.whole.numbers, X.rows), start, stop, own, values)
    for j in range(len(columns)):
        sums[columns[j]] += own[j]
    _scatter(X, start, stop, sums, values)


def _times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    columns, n_outputs = X.whole.columns, weights.shape[1]
    own = np.empty((n_outputs, len(columns)))
    for k in range(n_outputs):
        for j in range(len(columns)):
            own[k, j] = weights[columns[j], k]
    multiply(Picked(X.whole.numbers, X.rows), start, stop, own, values)
    for k in range(n_outputs):
        _gather(X, start, stop, weights[:, k], values[k * (stop - start) :])


def _add_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    columns, n_outputs = X.whole.columns, sums.shape[1]
    own = np.zeros((n_outputs, len(columns)))
    add_transposed(Picked(X.whole.numbers, X.rows), start, stop, own, values)
    for k in range(n_outputs):
        for j in range(len(columns)):
            sums[columns[j], k] += own[k, j]
        _scatter(X, start, stop, sums[:, k], values[k * (stop - start) :])


products.LOOPS_OF_PICKED[Coded] = {
    1: (_times_vector, _add_times_vector),
    2: (_times_matrix, _add_times_matrix),
}


@kernel
def fill_csr(X: Picked, width: int, data: np.ndarray, indices: np.ndarray, indptr: Any) -> None:
    """The one-hot rows. `data` and `indices` have room for every number and code."""
    (numbers, columns, codes, factors), count = X.whole, 0
    indptr[0] = 0
    for i, row in enumerate(X.rows):
        for j in range(len(columns)):
            data[count], indices[count] = numbers[row, j], columns[j]
            count += numbers[row, j] != 0
        for slot in range(codes.shape[1]):
            data[count] = _factor(factors, row, slot)
            indices[count] = codes[row, slot]
            count += codes[row, slot] < width
        indptr[i + 1] = count
