"""The Gram matrix sum(h z z') of sparse rows z, from their stored entries alone.

Columns are known by their `ranks`. The frequent ones come first, and their block is dense and is
summed row by row. Each other column's row of the matrix is sparse, and is summed from the rows that
hold that column (Gustavson, 1978, "Two fast algorithms for sparse matrices").
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastdisc._kernels.jit import kernel, prefetch, row_helper

_ROWS_AHEAD = 12


class Entries(NamedTuple):
    """Some rows of a CSR matrix, or of a table of numbers and codes.

    An index may equal the number of columns, and then stands for none.
    """

    indices: np.ndarray
    #: Empty if every value is 1.
    data: np.ndarray
    #: Empty if every row has `stride` entries.
    indptr: np.ndarray
    stride: int
    #: Every row also has these values, of the columns `columns`.
    numbers: np.ndarray
    columns: np.ndarray
    rows: np.ndarray


class ByColumn(NamedTuple):
    """For each light column, the places in `Entries.rows` that hold it, and their `data` if any."""

    starts: np.ndarray
    places: np.ndarray
    data: np.ndarray


class Strip(NamedTuple):
    """Where the rows of the light columns from `first` on have entries, as in a CSR matrix.

    A row begins with the numbers and the intercept; its heavy entries end at its middle, where
    the diagonal is, unless no row holds the column.
    """

    first: int
    indptr: np.ndarray
    middles: np.ndarray
    ranks: np.ndarray


@row_helper
def _span(X: Entries, row: Any) -> tuple[Any, Any]:
    if len(X.indptr):
        return np.uintp(X.indptr[np.uintp(row)]), np.uintp(X.indptr[np.uintp(row + 1)])
    return np.uintp(row * X.stride), np.uintp((row + 1) * X.stride)


@row_helper
def _value(data: np.ndarray, entry: Any) -> float:
    return np.float64(data[entry]) if len(data) else 1.0


@kernel
def count_entries(X: Entries, counts: np.ndarray) -> None:
    for row in X.rows:
        first, end = _span(X, row)
        for entry in range(first, end):
            counts[X.indices[entry]] += 1


@kernel
def add_heavy(
    X: Entries,
    curvature: np.ndarray,
    ranks: np.ndarray,
    centre: np.ndarray,
    half: np.ndarray,
) -> None:
    """Adds to a matrix whose sum with its transpose is the heavy block, but for the numbers' own.

    Its columns are the numbers, the intercept and then the ranks below its size. `centre` is
    subtracted from the stored values of each.
    """
    n_numbers, size, longest = len(X.columns), np.uintp(len(half)), 1
    for row in X.rows:
        first, end = _span(X, row)
        longest = max(longest, np.intp(end - first))
    own, values, z = np.empty(longest, np.uintp), np.empty(longest), np.ones(n_numbers + 1)
    for i, row in enumerate(X.rows):
        if curvature[i] == 0.0:
            continue
        (first, end), count = _span(X, row), np.uintp(0)
        for entry in range(first, end):
            own[count] = rank = np.uintp(ranks[X.indices[entry]])
            values[count] = _value(X.data, entry)
            count += np.uintp(rank < size)
        for j in range(n_numbers):
            z[j] = X.numbers[np.uintp(row), j] - centre[j]
        for a in range(count):
            rank = own[a]
            values[a] = value = values[a] - centre[rank]
            factor = curvature[i] * value
            for j in range(n_numbers + 1):
                half[rank, j] += factor * z[j]
            for b in range(a):
                half[rank, own[b]] += factor * values[b]
            half[rank, rank] += 0.5 * factor * value


@kernel
def fill_by_column(X: Entries, ranks: np.ndarray, n_heavy: int, into: ByColumn) -> bool:
    """False if the rows no longer match the counts."""
    ends, n_light = into.starts[:-1].copy(), np.uintp(len(into.starts) - 1)
    for i, row in enumerate(X.rows):
        first, end = _span(X, row)
        for entry in range(first, end):
            light = np.uintp(ranks[X.indices[entry]] - n_heavy)
            if light < n_light:
                at = ends[light]
                if at == into.starts[light + np.uintp(1)]:
                    return False
                into.places[at], ends[light] = i, at + 1
                if len(X.data):
                    into.data[at] = X.data[entry]
    return True


@row_helper
def _fetch_ahead(X: Entries, places: np.ndarray, at: int) -> Any:
    """A column's rows lie anywhere, so each would be a wait for memory. Returns the one fetched."""
    last = len(places) - 1
    prefetch(X.rows, np.intp(places[np.uintp(min(at + 2 * _ROWS_AHEAD, last))]))
    row = X.rows[places[np.uintp(min(at + _ROWS_AHEAD, last))]]
    first, end = _span(X, row)
    prefetch(X.indices, np.intp(first))
    prefetch(X.indices, np.intp(end) - 1)
    return row


@kernel
def find_entries(
    X: Entries,
    by_column: ByColumn,
    columns: np.ndarray,
    ranks: np.ndarray,
    n_heavy: int,
    strip: Strip,
) -> None:
    """Fills the strip, whose `ranks` have room for the worst case."""
    n_dense, n_ranks = len(X.columns) + 1, n_heavy + len(by_column.starts) - 1
    last_seen_in = np.full(len(ranks), -1, np.int32)
    found, light = np.empty(len(ranks) + 1, np.uint32), np.empty(len(ranks) + 1, np.uint32)
    filled = strip.indptr[0] = 0
    for own in range(len(strip.middles)):
        column, count = strip.first + own, np.uintp(0)
        if by_column.starts[column] < by_column.starts[column + 1]:
            found[0], count = columns[n_heavy + column], np.uintp(1)
            last_seen_in[found[0]] = own
        for at in range(by_column.starts[column], by_column.starts[column + 1]):
            _fetch_ahead(X, by_column.places, at)
            first, end = _span(X, X.rows[by_column.places[np.uintp(at)]])
            for entry in range(first, end):
                found[count] = other = X.indices[entry]
                count += np.uintp(last_seen_in[other] != own)
                last_seen_in[other] = own
        for j in range(n_dense):
            strip.ranks[filled + j] = j
        filled, n_light = filled + n_dense, 0
        for at in range(count):
            strip.ranks[np.uintp(filled)] = light[np.uintp(n_light)] = rank = ranks[found[at]]
            filled += rank < n_heavy
            n_light += (rank >= n_heavy) & (rank < n_ranks)
        strip.middles[own] = filled
        for at in range(n_light):
            strip.ranks[np.uintp(filled + at)] = light[at]
        strip.indptr[own + 1] = filled = filled + n_light


@kernel
def sum_entries(
    X: Entries,
    by_column: ByColumn,
    curvature: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    strip: Strip,
    values: np.ndarray,
) -> None:
    """The strip's values. `columns` has each rank's column, and `centre` is as in `add_heavy`."""
    n_numbers, sums, places = len(X.columns), np.zeros(len(columns) + 1), by_column.places
    dense = np.empty(n_numbers)
    for own in range(len(strip.middles)):
        column, total = strip.first + own, 0.0
        dense[:] = 0.0
        for at in range(by_column.starts[column], by_column.starts[column + 1]):
            ahead = _fetch_ahead(X, places, at)
            prefetch(X.numbers, ahead * n_numbers)
            prefetch(X.numbers, ahead * n_numbers + n_numbers - 1)
            prefetch(curvature, np.intp(places[np.uintp(min(at + _ROWS_AHEAD, len(places) - 1))]))
            place = places[np.uintp(at)]
            row, factor = X.rows[place], curvature[place] * _value(by_column.data, np.uintp(at))
            first, end = _span(X, row)
            total += factor
            for j in range(n_numbers):
                dense[j] += factor * (X.numbers[np.uintp(row), j] - centre[j])
            for entry in range(first, end):
                sums[X.indices[entry]] += factor * _value(X.data, entry)
        start = strip.indptr[own]
        for j in range(n_numbers):
            values[start + j] = dense[j]
        values[start + n_numbers] = total
        for at in range(np.uintp(start + n_numbers + 1), np.uintp(strip.indptr[own + 1])):
            rank = strip.ranks[at]
            values[at] = sums[columns[rank]] - total * centre[rank]
            sums[columns[rank]] = 0.0


@kernel
def strip_times(strip: Strip, ends: np.ndarray, values: np.ndarray, v: Any, out: Any) -> None:
    """out = the strip's rows, each up to its one of `ends`, times v."""
    for own in range(len(ends)):
        a = b = 0.0  # two sums in turn keep the loop scalar, which is faster than gathers
        for at in range(np.uintp(strip.indptr[own]), np.uintp(ends[own])):
            a, b = b, a + values[at] * v[strip.ranks[at]]
        out[np.uintp(strip.first + own)] = a + b


@kernel
def add_heavy_transposed(strip: Strip, values: np.ndarray, v: Any, sums: Any) -> None:
    """sums += the strip's heavy part, transposed, times the light columns' v."""
    for own in range(len(strip.middles)):
        factor = v[np.uintp(strip.first + own)]
        for at in range(np.uintp(strip.indptr[own]), np.uintp(strip.middles[own])):
            sums[strip.ranks[at]] += factor * values[at]
