"""Copies chosen rows of X into one contiguous block: block = X[rows].

X may be dense by row, dense by column or CSR. The rows may lie anywhere in it, so the loops
prefetch those that come next.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel, prefetch
from fastdisc._kernels.products import Columns, Picked, column_run, entries, four_columns, holder

_ROWS_AHEAD, _TILE_ROWS = 4, 256


@kernel
def gather(X: np.ndarray, rows: np.ndarray, block: np.ndarray) -> bool:
    """block[:] = X[rows], for C-contiguous arrays. False if a row or the block does not fit X."""
    width = X.shape[1]
    if block.shape[0] != len(rows) or block.shape[1] != width:
        return False
    for i in range(len(rows)):
        row = np.uintp(rows[i])
        if row >= np.uintp(len(X)):
            return False
        # Prefetch only a row's start: the hardware fetches the rest, and doing it here is slower.
        prefetch(X, rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width)
        for j in range(width):
            block[i, j] = X[row, j]
    return True


@kernel
def gather_entries(X: Picked, data: np.ndarray, indices: np.ndarray) -> None:
    """Copies sparse rows end to end, into arrays that have room for exactly their entries."""
    place = np.uintp(0)
    whole = holder(X)
    for i in range(len(X.rows)):
        first, end = entries(X, i, True)
        for k in range(end - first):
            data[place + k] = whole.data[first + k]
        for k in range(end - first):
            indices[place + k] = whole.indices[first + k]
        place += end - first


@kernel
def transpose(X: Columns, rows: np.ndarray, block: np.ndarray) -> None:
    """block[:] = X[rows], for rows that lie inside X. A tile of the block stays in cache."""
    width = len(X.addresses)
    last = width - 1
    for start in range(0, len(rows), _TILE_ROWS):
        for j in range(0, width, 4):
            (a, b, c, d), ahead = four_columns(X, j, 0), four_columns(X, j + 4, 0)
            at_b, at_c = np.uintp(min(j + 1, last)), np.uintp(min(j + 2, last))
            at_a, at_d = np.uintp(j), np.uintp(min(j + 3, last))
            fetched = -8
            for i in range(np.uintp(start), np.uintp(min(start + _TILE_ROWS, len(rows)))):
                row = rows[i]
                if np.uintp(row - fetched) >= np.uintp(8):
                    fetched = row
                    for run in ahead:
                        prefetch(run, row)
                block[i, at_a], block[i, at_b] = a[row], b[row]
                block[i, at_c], block[i, at_d] = c[row], d[row]


@kernel
def convert_columns(X: Columns, places: np.ndarray, table: np.ndarray) -> None:
    """table[places[j]] = X's column j. The places lie inside the table, which has X's length."""
    for j in range(len(places)):
        run, ahead, own = column_run(X, j, 0), column_run(X, j + 1, 0), table[np.uintp(places[j])]
        for first in range(0, X.n_rows, _TILE_ROWS):
            stop = min(first + _TILE_ROWS, X.n_rows)
            for i in range(first, stop, 64 // X.converted.itemsize):
                prefetch(ahead, i)
            for i in range(np.uintp(first), np.uintp(stop)):
                own[i] = run[i]


@kernel
def widen_halves(bits: np.ndarray, values: np.ndarray) -> None:
    """values[:] = the float16 numbers with these bits, exactly. Both are flat; values are float32.

    The exponent is moved to float32's bias. A subnormal number is given a leading 1, whose value is
    then subtracted.
    """
    for i in range(min(len(bits), len(values))):
        half = np.int32(bits[i])
        size = np.int32((half & 0x7FFF) << 13)
        is_subnormal, is_special = size < np.int32(1 << 23), size >= np.int32(31 << 23)
        bias = np.int32(113 << 23 if is_subnormal else 224 << 23 if is_special else 112 << 23)
        value = np.int32(size + bias).view(np.float32) - np.float32(2.0**-14 if is_subnormal else 0)
        values[i] = np.int32(np.float32(value).view(np.int32) | (half & 0x8000) << 16).view(
            np.float32
        )


@kernel
def touch_rows(X: np.ndarray, rows: np.ndarray) -> float:
    """Brings rows into the cache, by summing a value of each line; prefetches can be dropped.

    Every fourth row is left to its reader, whose arithmetic hides that much waiting.
    """
    total, per_line = 0.0, 64 // X.itemsize
    for turn, row in enumerate(rows):
        for line in range((X.shape[1] + per_line - 1) // per_line if turn % 4 else 0):
            total += X[row, np.uintp(line * per_line)]
    return total
