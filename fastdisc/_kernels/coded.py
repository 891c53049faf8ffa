"""Products with a table of numbers and codes, which stands for its one-hot matrix.

A categorical cell is the number of the one column that it sets, so X w gathers a weight for each
cell and X' g adds to one. No ones and no row pointers are read.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels import products
from fastdisc._kernels.jit import helper, kernel, prefetch, row_helper
from fastdisc._kernels.layouts import Coded, Picked
from fastdisc._kernels.simd.lanes import WIDTH, load, load_group, store, total, zero_for

_ROWS_AHEAD, _MOST_PROBES = 48, 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@row_helper
def _factor(factors: np.ndarray, row: Any, slot: int) -> float:
    return factors[row, slot] if factors.shape[1] else 1.0


@row_helper
def _fetch_ahead(X: Picked, i: int) -> None:
    numbers, codes = X.whole.numbers, X.whole.codes
    row = X.rows[np.uintp(min(i + _ROWS_AHEAD, len(X.rows) - 1))]
    prefetch(codes, row * codes.shape[1])
    j = 0
    while j < numbers.shape[1]:
        prefetch(numbers, row * numbers.shape[1] + j)
        j += WIDTH


@helper
def _lanes_for(X: Picked) -> np.ndarray:
    """Zeros for the numbers that fill whole lanes. The last few are quicker one by one."""
    return np.zeros((1, len(X.whole.columns) // WIDTH, WIDTH))


@helper
def _times(X: Picked, start: int, stop: int, weights: Any, values: Any) -> None:
    """For one output."""
    (numbers, columns, codes, factors), width = X.whole, np.uintp(len(weights))
    own, rows = _lanes_for(X), X.rows[start:stop]
    for j in range(own.size):
        own[0, j // WIDTH, j % WIDTH] = weights[columns[j]]
    for i in range(len(rows)):
        _fetch_ahead(X, start + i)
        # Two sums in turn keep the loop scalar; the processors' gather instructions are slower.
        row, a, b = np.uintp(rows[i]), 0.0, 0.0
        for slot in range(codes.shape[1]):
            code = np.uintp(codes[row, slot])
            if code < width:
                a, b = b, a + weights[code] * _factor(factors, row, slot)
        values[i] = a + b
    for i in range(len(rows) if own.size else 0):
        lanes = zero_for(own)
        for group in range(own.shape[1]):
            lanes = lanes + load_group(numbers, rows[i], group) * load(own, 0, group)
        values[i] += total(lanes)
    for j in range(own.size, len(columns)):
        weight = weights[columns[j]]
        for i in range(len(rows)):
            values[i] += weight * numbers[np.uintp(rows[i]), np.uintp(j)]


@helper
def _add_times(X: Picked, start: int, stop: int, sums: Any, values: Any) -> None:
    (numbers, columns, codes, factors), width = X.whole, np.uintp(len(sums))
    own, rows = _lanes_for(X), X.rows[start:stop]
    for group in range(own.shape[1]):
        lanes = zero_for(own)
        for i in range(len(rows)):
            lanes = lanes + load_group(numbers, rows[i], group) * values[i]
        store(own, 0, group, lanes)
    for j in range(own.size):
        sums[columns[j]] += own[0, j // WIDTH, j % WIDTH]
    for j in range(own.size, len(columns)):
        a, b = 0.0, 0.0
        for i in range(len(rows)):
            a, b = b, a + values[i] * numbers[np.uintp(rows[i]), np.uintp(j)]
        sums[columns[j]] += a + b
    for i in range(len(rows)):
        row, value = np.uintp(rows[i]), values[i]
        for slot in range(codes.shape[1]):
            code = np.uintp(codes[row, slot])
            if code < width:
                sums[code] += value * _factor(factors, row, slot)


def _times_vector(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    _times(X, start, stop, weights, values)


def _add_times_vector(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    _add_times(X, start, stop, sums, values)


def _times_matrix(X: Any, start: int, stop: int, weights: Any, values: Any) -> None:
    for k in range(weights.shape[1]):
        _times(X, start, stop, weights[:, k], values[k * (stop - start) :])


def _add_times_matrix(X: Any, start: int, stop: int, sums: Any, values: Any) -> None:
    for k in range(sums.shape[1]):
        _add_times(X, start, stop, sums[:, k], values[k * (stop - start) :])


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


@row_helper
def _mixed(key: Any, words: np.ndarray, row: Any) -> Any:
    j = 0
    while j < words.shape[1]:  # a `for` loop would be unrolled, which costs more on short rows
        word = np.uint64(words[row, j])
        key, j = (key + (word ^ word >> np.uint64(32))) * _GOLDEN, j + 1
    return key


@kernel
def hash_rows(X: Picked, y: np.ndarray, hashes: np.ndarray) -> None:
    """Of each row with its label."""
    numbers, factors = X.whole.numbers.view(np.uint64), X.whole.factors.view(np.uint64)
    for i in range(len(X.rows)):
        _fetch_ahead(X, i)
        row, label = np.uintp(X.rows[i]), np.uint64(y[i]) * _GOLDEN
        of_codes = _mixed(_mixed(_GOLDEN, X.whole.codes, row), factors, row)
        key = _mixed(label, numbers, row) + (of_codes ^ of_codes >> np.uint64(32))
        hashes[i] = (key ^ key >> np.uint64(32)) * _GOLDEN >> np.uint64(32)


@kernel
def find_first_hashes(hashes: np.ndarray, slots: np.ndarray, firsts: np.ndarray) -> None:
    """For each row, the place of the first with the same hash.

    `slots` is a hash table of places plus 1, at first all 0, whose length is a power of 2. A row
    that meets too many others there stands for itself, so no table can make this slow.
    """
    mask = len(slots) - 1
    for i in range(len(hashes)):
        prefetch(slots, hashes[np.uintp(min(i + _ROWS_AHEAD, len(hashes) - 1))] & mask)
        first = i
        for probe in range(_MOST_PROBES):
            slot = np.uintp(hashes[i] + probe & mask)
            known = slots[slot] - 1 if slots[slot] else i
            if hashes[np.uintp(known)] == hashes[i]:
                slots[slot], first = known + 1, known
                break
        firsts[i] = first


@row_helper
def _difference(words: np.ndarray, row: Any, other: Any) -> Any:
    bits, j = np.uint64(0), 0
    while j < words.shape[1]:
        bits, j = bits | np.uint64(words[row, j] ^ words[other, j]), j + 1
    return bits


@kernel
def confirm_copies(X: Picked, y: np.ndarray, start: int, stop: int, firsts: np.ndarray) -> None:
    """In this range, a row that differs from its first, or has another label, becomes its own."""
    numbers, codes = X.whole.numbers.view(np.uint64), X.whole.codes
    factors = X.whole.factors.view(np.uint64)
    for i in range(start, stop):
        ahead = X.rows[np.uintp(firsts[np.uintp(min(i + _ROWS_AHEAD, stop - 1))])]
        prefetch(codes, ahead * codes.shape[1])
        prefetch(numbers, ahead * numbers.shape[1])
        at, first = np.uintp(i), np.uintp(firsts[np.uintp(i)])
        row, other = np.uintp(X.rows[at]), np.uintp(X.rows[first])
        bits = _difference(codes, row, other) | _difference(numbers, row, other)
        if bits | _difference(factors, row, other) or y[at] != y[first]:
            firsts[at] = i
