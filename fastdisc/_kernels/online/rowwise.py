"""The steps of online learning on one row x, dense or CSR: the score w.x + w0, and w += a x.

A `table` holds some fields for each column of X, such as its weights. For sparse rows its shape is
(columns, fields), so that a column's fields share a cache line. For dense rows it is `grouped`
by eight columns, one to a SIMD lane. A stride is one turn of a loop over a row: one such group,
or one sparse entry. Numba replaces each function that only raises by its dense or CSR version.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastdisc._kernels.jit import ROW_OPTIONS, prefetch, row_helper, strict_row_helper
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.simd.lanes import WIDTH, load, load_group, store, total, zero_for

_ROWS_AHEAD = 16
_MOST_VALUES_AHEAD = 512
# In place of `look_ahead`'s answer: the first row, which is soon cached and then costs nothing.
NOTHING_AHEAD = 0


def aligned_zeros(*shape: int) -> np.ndarray:
    """An array that begins on a cache line."""
    room = np.zeros(math.prod(shape) + WIDTH)
    return room[-room.ctypes.data // 8 % WIDTH :][: math.prod(shape)].reshape(shape)


def grouped(table: np.ndarray) -> np.ndarray:
    """A copy of shape (groups of columns, fields, lanes), padded with zeros and aligned."""
    n_groups, n_fields = -(-len(table) // WIDTH), table.shape[1]
    padded = np.zeros((n_groups * WIDTH, n_fields))
    padded[: len(table)] = table
    groups = aligned_zeros(n_groups, n_fields, WIDTH)
    groups[:] = padded.reshape(-1, WIDTH, n_fields).swapaxes(1, 2)
    return groups


def ungrouped(groups: np.ndarray, n_columns: int) -> np.ndarray:
    return np.ascontiguousarray(groups.swapaxes(1, 2).reshape(-1, groups.shape[1])[:n_columns])


def entries(X: Matrix, row: Any) -> tuple[Any, Any]:
    """Where the row's stored values begin and end."""
    raise TypeError("entries can be called only from a kernel")


def entry_at(X: Matrix, row: Any, entry: Any) -> tuple[Any, float]:
    """The column and the value of one of the row's `entries`."""
    raise TypeError("entry_at can be called only from a kernel")


def strides(X: Matrix, row: Any) -> tuple[Any, Any]:
    """Like `entries`, but a dense row is taken in groups."""
    raise TypeError("strides can be called only from a kernel")


def stride_at(X: Matrix, row: Any, stride: Any) -> tuple[Any, Any]:
    """The place in a table, and the value or lanes, of one of the row's `strides`."""
    raise TypeError("stride_at can be called only from a kernel")


def entries_of_stride(X: Matrix, stride: Any) -> tuple[Any, Any]:
    raise TypeError("entries_of_stride can be called only from a kernel")


def look_ahead(X: Matrix, positions: np.ndarray, turn: int) -> int:
    """Prefetches rows whose turn comes a little later. Returns what `prefetch_stride` needs."""
    raise TypeError("look_ahead can be called only from a kernel")


def prefetch_stride(X: Matrix, ahead: int, stride: Any) -> None:
    """Prefetches one stride of a later dense row; prefetching all of it at once would stall."""
    raise TypeError("prefetch_stride can be called only from a kernel")


def prefetch_column(X: Matrix, ahead: int, stride: Any, table: np.ndarray) -> None:
    """Like `prefetch_stride`; for sparse rows it prefetches the next row's place in the table."""
    raise TypeError("prefetch_column can be called only from a kernel")


def _implement(function: Any, dense: Callable[..., Any], csr: Callable[..., Any]) -> None:
    def choose(X: Any, *others: Any) -> Callable[..., Any]:
        return dense if isinstance(X, types.Array) else csr

    overload(function, jit_options=ROW_OPTIONS, strict=False)(choose)


def _csr_entries(X: Any, row: Any) -> Any:
    return X.indptr[row], X.indptr[row + np.uintp(1)]


def _csr_entry_at(X: Any, row: Any, entry: Any) -> Any:
    return np.uintp(X.indices[entry]), np.float64(X.data[entry])


def _entries_of_group(X: Any, group: Any) -> Any:
    return np.uintp(group * WIDTH), np.uintp(min((group + 1) * WIDTH, X.shape[1]))


@row_helper
def _prefetch_span(values: np.ndarray, first: Any, length: Any, per_line: int) -> None:
    for offset in range(0, min(length, _MOST_VALUES_AHEAD) + per_line - 1, per_line):
        prefetch(values, first + offset)


def _look_ahead_dense(X: Any, positions: Any, turn: int) -> int:
    start = np.intp(positions[min(turn + _ROWS_AHEAD, len(positions) - 1)]) * X.shape[1]
    prefetch(X, start + X.shape[1] - 1)
    return start


def _look_ahead_csr(X: Any, positions: Any, turn: int) -> Any:
    final = len(positions) - 1
    prefetch(X.indptr, np.intp(positions[min(turn + 2 * _ROWS_AHEAD, final)]))
    first, last = entries(X, positions[min(turn + _ROWS_AHEAD, final)])
    _prefetch_span(X.data, np.intp(first), np.intp(last - first), 8)
    _prefetch_span(X.indices, np.intp(first), np.intp(last - first), 16)
    return np.intp(X.indptr[positions[min(turn + 1, final)]]) - np.intp(X.indptr[positions[turn]])


def _prefetch_group(X: Any, ahead: int, group: Any, table: Any = None) -> None:
    prefetch(X, ahead + group * WIDTH)


def _prefetch_csr_column(X: Any, ahead: int, entry: Any, table: Any) -> None:
    coming: Any = min(np.intp(entry) + ahead, len(X.indices) - 1)
    column = X.indices[np.uintp(coming)]
    prefetch(table, np.intp(column) * table.shape[1])


_implement(entries, lambda X, row: (np.uintp(0), np.uintp(X.shape[1])), _csr_entries)
_implement(entry_at, lambda X, row, entry: (entry, np.float64(X[row, entry])), _csr_entry_at)
_implement(strides, lambda X, row: (0, (X.shape[1] + WIDTH - 1) // WIDTH), _csr_entries)
_implement(stride_at, lambda X, row, group: (group, load_group(X, row, group)), _csr_entry_at)
_implement(entries_of_stride, _entries_of_group, lambda X, entry: (entry, entry + np.uintp(1)))
_implement(look_ahead, _look_ahead_dense, _look_ahead_csr)
_implement(prefetch_stride, _prefetch_group, lambda X, ahead, entry: None)
_implement(prefetch_column, _prefetch_group, _prefetch_csr_column)


def cell(table: np.ndarray, column: Any, field: int) -> tuple:
    """The index of one column's field."""
    raise TypeError("cell can be called only from a kernel")


@overload(cell, jit_options=ROW_OPTIONS, strict=False)
def _cell(table: Any, column: Any, field: Any) -> Callable[..., tuple]:
    if table.ndim == 2:
        return lambda table, column, field: (column, field)
    return lambda table, column, field: (column // np.uintp(WIDTH), field, column % np.uintp(WIDTH))


@row_helper
def _multiply_row(
    X: Matrix, row: Any, ahead: int, table: np.ndarray, n_outputs: int, scores: np.ndarray
) -> None:
    """Each score becomes the row's product with the field of the same number."""
    first, last = strides(X, row)
    for four in range(n_outputs // 4):
        k = 4 * four
        a = b = c = d = zero_for(table)
        for stride in range(first, last):
            j, x = stride_at(X, row, stride)
            prefetch_stride(X, ahead, stride)
            a, b = a + x * load(table, j, k), b + x * load(table, j, k + 1)
            c, d = c + x * load(table, j, k + 2), d + x * load(table, j, k + 3)
        scores[k], scores[k + 1] = total(a), total(b)
        scores[k + 2], scores[k + 3] = total(c), total(d)
    for k in range(n_outputs // 4 * 4, n_outputs):
        a = b = zero_for(table)
        for stride in range(first, last):
            j, x = stride_at(X, row, stride)
            prefetch_column(X, ahead, stride, table)
            a, b = b, a + x * load(table, j, k)  # alternating two sums halves the latency
        scores[k] = total(a + b)


@row_helper
def score_row(
    X: Matrix,
    row: Any,
    ahead: int,
    table: np.ndarray,
    bias: np.ndarray,
    scale: float,
    n_outputs: int,
    scores: np.ndarray,
) -> bool:
    """Fills in the row's scores, and tells whether they are finite."""
    _multiply_row(X, row, ahead, table, n_outputs, scores)
    size = 0.0
    for k in range(n_outputs):
        scores[k] = scale * scores[k] + bias[0, k]
        size += abs(scores[k])
    return size < math.inf


@strict_row_helper
def add_row(X: Matrix, row: Any, table: np.ndarray, field: int, factor: float) -> None:
    """Adds a multiple of the row to a field, rounding the same on every machine."""
    first, last = strides(X, row)
    for stride in range(first, last):
        j, x = stride_at(X, row, stride)
        store(table, j, field, load(table, j, field) + factor * x)
