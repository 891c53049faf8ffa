"""Products with the rows `start` to `stop` of a block, in any layout, for use inside kernels.

Weights and their sums are a vector for one output. Otherwise they are columns by outputs for sparse
rows, and outputs by columns for dense ones, which need them contiguous. Per-row values are flat,
one output after another, and begin at the row `start`. Sums are in float64 whatever the block
holds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastdisc._kernels.jit import OPTIONS, ROW_OPTIONS, helper, inlined_helper, prefetch, row_helper
from fastdisc._kernels.layouts import Columns, Csr, Layout, Picked
from fastdisc._kernels.simd.panels import add_combinations, add_dots
from fastdisc._kernels.simd.runs import add_four, dot_four, run_at, run_in

_ENTRIES_AHEAD, _WEIGHTS_AHEAD, _ROWS_AHEAD = 512, 8, 4


def multiply(X: Layout, start: int, stop: int, weights: np.ndarray, values: np.ndarray) -> None:
    """values = X[start:stop] @ weights"""
    raise TypeError("multiply can be called only from a kernel")


def add_transposed(X: Layout, start: int, stop: int, sums: np.ndarray, values: np.ndarray) -> None:
    """sums += X[start:stop].T @ values"""
    raise TypeError("add_transposed can be called only from a kernel")


@row_helper
def _row(X: Picked, i: int) -> Any:
    """The last row stands in for any beyond it."""
    return run_in(X.whole, X.rows[np.uintp(min(i, len(X.rows) - 1))] * X.whole.shape[1])


# The next tile is fetched as two streams, its halves, which run through both products. Any order
# that jumps about defeats the processor's own prefetching, and takes half as long again.
def _rows_times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    count = stop - start
    for a in range(0, count, 4):
        i, later = start + a, stop + (a >> 2)
        runs = _row(X, i), _row(X, i + 1), _row(X, i + 2), _row(X, i + 3)
        ahead = _row(X, later), _row(X, later + (count >> 1))
        products = dot_four(runs, run_in(weights, 0), X.whole.shape[1], ahead)
        _put_four(run_in(values, a), count - a, products)


def _add_rows_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    count, last = stop - start, stop - 1
    for a in range(0, count, 4):
        i, later = start + a, stop + ((count + a) >> 2)
        b, c, d = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        runs = _row(X, i), _row(X, b), _row(X, c), _row(X, d)
        ahead = _row(X, later), _row(X, later + (count >> 1))
        factors = _get_four(run_in(values, a), count - a)
        add_four(runs, factors, run_in(sums, 0), X.whole.shape[1], ahead)


@row_helper
def column_run(X: Columns, j: int, start: int) -> Any:
    """The last column stands in for any beyond it."""
    return run_at(X.addresses[np.uintp(min(j, len(X.addresses) - 1))], X.converted, start)


@row_helper
def four_columns(X: Columns, j: int, start: int) -> Any:
    a, b = column_run(X, j, start), column_run(X, j + 1, start)
    return a, b, column_run(X, j + 2, start), column_run(X, j + 3, start)


def _columns_times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    width = len(X.addresses)
    _cleared(values, stop - start)
    for j in range(0, width, 4):
        ahead = column_run(X, j, stop), column_run(X, j + 1, stop)
        factors = _get_four(run_in(weights, j), width - j)
        add_four(four_columns(X, j, start), factors, run_in(values, 0), stop - start, ahead)


def _add_columns_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    width = len(X.addresses)
    for j in range(0, width, 4):
        ahead = column_run(X, j + 2, stop), column_run(X, j + 3, stop)
        a, b, c, d = dot_four(four_columns(X, j, start), run_in(values, 0), stop - start, ahead)
        p, q, r, s = _get_four(run_in(sums, j), width - j)
        _put_four(run_in(sums, j), width - j, (p + a, q + b, r + c, s + d))


@row_helper
def _get_four(run: Any, length: int) -> tuple[float, float, float, float]:
    """Zeros stand in for values past the end."""
    b, c = run[1] if length > 1 else 0.0, run[2] if length > 2 else 0.0
    return run[0], b, c, run[3] if length > 3 else 0.0


@row_helper
def _put_four(run: Any, length: int, four: Any) -> None:
    run[0] = four[0]
    if length > 1:
        run[1] = four[1]
    if length > 2:
        run[2] = four[2]
    if length > 3:
        run[3] = four[3]


@helper
def row_addresses(X: Picked, start: int, count: int) -> np.ndarray:
    """The last row stands in for any beyond it."""
    addresses, first = np.empty(count, np.intp), np.intp(X.whole.ctypes.data)
    for i in range(count):
        row = X.rows[np.uintp(min(start + i, len(X.rows) - 1))]
        addresses[i] = first + row * X.whole.strides[0]
    return addresses


@row_helper
def _cleared(values: np.ndarray, count: int) -> None:
    for i in range(count):
        values[i] = 0.0


# Each of the two products fetches half of the next tile.
def _rows_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    count = stop - start
    runs = row_addresses(X, start, count + ((count + 1) >> 1))
    _cleared(values, len(weights) * count)
    like, ahead = run_in(X.whole, 0), (runs[count:], X.whole.strides[0])
    add_dots(runs[:count], like, run_in(weights, 0), weights.shape, run_in(values, 0), ahead)


def _add_rows_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    count = stop - start
    runs = row_addresses(X, start, 2 * count)
    ahead = runs[count + (count >> 1) :], X.whole.strides[0]
    like, factors, into = run_in(X.whole, 0), run_in(values, 0), run_in(sums, 0)
    add_combinations(runs[:count], like, factors, (count, 1), into, sums.shape, ahead, False)


@helper
def _column_addresses(X: Columns, start: int) -> np.ndarray:
    addresses = np.empty(len(X.addresses), np.intp)
    for j in range(len(addresses)):
        addresses[j] = X.addresses[j] + start * X.converted.itemsize
    return addresses


def _columns_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    (n_outputs, width), count = weights.shape, stop - start
    ahead = _column_addresses(X, stop)[: (width + 1) >> 1], count * X.converted.itemsize
    _cleared(values, n_outputs * count)
    runs, shape = _column_addresses(X, start), (n_outputs, count)
    like, factors, into = run_in(X.converted, 0), run_in(weights, 0), run_in(values, 0)
    add_combinations(runs, like, factors, (width, 1), into, shape, ahead, False)


def _add_columns_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    (n_outputs, width), count = sums.shape, stop - start
    ahead = _column_addresses(X, stop)[width >> 1 :], count * X.converted.itemsize
    runs, like = _column_addresses(X, start), run_in(X.converted, 0)
    add_dots(runs, like, run_in(values, 0), (n_outputs, count), run_in(sums, 0), ahead)


def _dense_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    shape = (len(weights), stop - start)
    rows = np.asarray(X[start:stop], np.float64)
    np.dot(weights, rows.T, values[: shape[0] * shape[1]].reshape(shape))


def _add_dense_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    shape = (len(sums), stop - start)
    rows = np.asarray(X[start:stop], np.float64)
    product = np.dot(values[: shape[0] * shape[1]].reshape(shape), rows)
    for k in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            sums[k, j] += product[k, j]


@inlined_helper
def prefetch_entries(X: Csr, row: Any) -> None:
    """Asks for as many entries as the row has, a fixed distance ahead of it."""
    for entry in range(np.intp(X.indptr[row]), np.intp(X.indptr[np.intp(row) + 1]), 16):
        prefetch(X.data, entry + _ENTRIES_AHEAD)
        prefetch(X.data, entry + _ENTRIES_AHEAD + 8)
        prefetch(X.indices, entry + _ENTRIES_AHEAD)


def holder(X: Csr | Picked) -> Csr:
    """The matrix that `entries` refers to."""
    raise TypeError("holder can be called only from a kernel")


@overload(holder, jit_options=OPTIONS, strict=False)
def _holder(X: Any) -> Callable[..., Csr]:
    return (lambda X: X.whole) if X.instance_class is Picked else (lambda X: X)


def entries(X: Csr | Picked, i: int, looks_ahead: bool) -> tuple[Any, Any]:
    """Where the sparse row i begins and ends."""
    raise TypeError("entries can be called only from a kernel")


def _adjacent_entries(X: Any, i: Any, looks_ahead: bool) -> Any:
    if looks_ahead:
        prefetch_entries(X, i)
    return X.indptr[np.uintp(i)], X.indptr[np.uintp(i + 1)]


def _picked_entries(X: Any, i: Any, looks_ahead: bool) -> Any:
    whole, last = X.whole, len(X.rows) - 1
    if looks_ahead:
        prefetch(whole.indptr, X.rows[np.uintp(min(i + 3 * _ROWS_AHEAD, last))])
        later = X.rows[np.uintp(min(i + _ROWS_AHEAD, last))]
        entry = np.intp(whole.indptr[np.uintp(later)])
        # The processor follows on by itself through a long row.
        stop = min(np.intp(whole.indptr[np.uintp(later + 1)]), entry + _ENTRIES_AHEAD) + 8
        while entry < stop:
            prefetch(whole.data, entry)
            prefetch(whole.data, entry + 8)
            prefetch(whole.indices, entry)
            entry += 16
    row = X.rows[np.uintp(i)]
    return whole.indptr[np.uintp(row)], whole.indptr[np.uintp(row + 1)]


@overload(entries, jit_options=ROW_OPTIONS, strict=False)
def _entries(X: Any, i: Any, looks_ahead: Any) -> Callable[..., Any]:
    return _picked_entries if X.instance_class is Picked else _adjacent_entries


def is_picked(X: Csr | Picked) -> bool:
    """A constant once compiled."""
    raise TypeError("is_picked can be called only from a kernel")


@overload(is_picked, jit_options=ROW_OPTIONS, strict=False)
def _is_picked(X: Any) -> Callable[..., bool]:
    return (lambda X: True) if X.instance_class is Picked else (lambda X: False)


@row_helper
def prefetch_ahead(X: Csr, entry: int) -> None:
    prefetch(X.data, entry + _ENTRIES_AHEAD)
    prefetch(X.indices, entry + _ENTRIES_AHEAD)


@row_helper
def _term(X: Csr, entry: int, weights: np.ndarray) -> float:
    return X.data[np.uintp(entry)] * weights[X.indices[np.uintp(entry)]]


@row_helper
def _add_term(X: Csr, entry: int, value: float, sums: np.ndarray) -> None:
    sums[X.indices[np.uintp(entry)]] += X.data[np.uintp(entry)] * value


# Rows differ in length, so each loop over one ends in a mispredicted branch. Adjacent rows are
# therefore prefetched within the product's loop, and a row's last entries get no loop of their own.
def _csr_times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    whole = holder(X)
    for i in range(start, stop):
        ends = entries(X, i, is_picked(X))
        entry, end = np.intp(ends[0]), np.intp(ends[1])
        a = b = c = d = 0.0
        while entry + 4 <= end:
            if not is_picked(X):
                prefetch_ahead(whole, entry)
            a += _term(whole, entry, weights)
            b += _term(whole, entry + 1, weights)
            c += _term(whole, entry + 2, weights)
            d += _term(whole, entry + 3, weights)
            entry += 4
        for k in range(3):
            if entry + k < end:
                a += _term(whole, entry + k, weights)
        values[i - start] = a + b + c + d


def _add_csr_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    whole = holder(X)
    for i in range(start, stop):
        ends, value = entries(X, i, False), values[i - start]
        entry, end = np.intp(ends[0]), np.intp(ends[1])
        while entry + 4 <= end:
            for k in range(4):
                _add_term(whole, entry + k, value, sums)
            entry += 4
        for k in range(3):
            if entry + k < end:
                _add_term(whole, entry + k, value, sums)


@inlined_helper
def _prefetch_weights(X: Csr, entry: Any, weights: np.ndarray) -> None:
    """Asks for the weights of an entry a little further on, as wide models outgrow the cache."""
    width = weights.shape[1]
    ahead: Any = min(np.intp(entry) + _WEIGHTS_AHEAD, len(X.indices) - 1)
    first = np.intp(X.indices[ahead]) * width
    for offset in range(0, width + 7, 8):
        prefetch(weights, first + offset)


def _csr_times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    width = np.uintp(weights.shape[1])
    whole, own = holder(X), np.empty(weights.shape[1])
    for i in range(start, stop):
        first, end = entries(X, i, True)
        _cleared(own, len(own))
        for entry in range(first, end):
            x, j = whole.data[entry], whole.indices[entry]
            _prefetch_weights(whole, entry, weights)
            for k in range(width):
                own[k] += x * weights[j, k]
        for k in range(len(own)):
            values[np.uintp(k * (stop - start) + i - start)] = own[k]


def _add_csr_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    width = np.uintp(sums.shape[1])
    whole, own = holder(X), np.empty(sums.shape[1])
    for i in range(start, stop):
        first, end = entries(X, i, False)
        for k in range(len(own)):
            own[k] = values[np.uintp(k * (stop - start) + i - start)]
        for entry in range(first, end):
            x, j = whole.data[entry], whole.indices[entry]
            _prefetch_weights(whole, entry, sums)
            for k in range(width):
                sums[j, k] += x * own[k]


#: Those of further layouts, by their class and then by the weights' number of axes.
LOOPS_OF_PICKED: dict[type, dict[int, tuple[Callable[..., None], Callable[..., None]]]] = {}


def _loops(X: Any, n_axes: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """The product and the transposed product, for the Numba type X."""
    if isinstance(X, types.Array):
        return _dense_times_matrix, _add_dense_times_matrix
    if X.instance_class is Columns:
        if n_axes == 1:
            return _columns_times_vector, _add_columns_times_vector
        return _columns_times_matrix, _add_columns_times_matrix
    if X.instance_class is Picked and isinstance(X[0], types.Array):
        if n_axes == 1:
            return _rows_times_vector, _add_rows_times_vector
        return _rows_times_matrix, _add_rows_times_matrix
    if X.instance_class is Picked and X[0].instance_class in LOOPS_OF_PICKED:
        return LOOPS_OF_PICKED[X[0].instance_class][n_axes]
    if n_axes == 1:
        return _csr_times_vector, _add_csr_times_vector
    return _csr_times_matrix, _add_csr_times_matrix


@overload(multiply, jit_options=OPTIONS, strict=False)
def _multiply(X: Any, start: Any, stop: Any, weights: Any, values: Any) -> Callable[..., None]:
    return _loops(X, weights.ndim)[0]


@overload(add_transposed, jit_options=OPTIONS, strict=False)
def _add_transposed(X: Any, start: Any, stop: Any, sums: Any, values: Any) -> Callable[..., None]:
    return _loops(X, sums.ndim)[1]
