"""The Gram matrix sum(h z z') of sparse rows z, from their stored entries alone.

Columns are known by their `ranks`. The frequent ones come first, and their block is dense and is
summed row by row. Each other column's row of the matrix is sparse, and is summed from the rows that
hold that column (Gustavson, 1978, "Two fast algorithms for sparse matrices").
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastdisc._kernels.jit import kernel, prefetch, row_helper
from fastdisc._kernels.layouts import Entries
from fastdisc._kernels.simd.lanes import WIDTH, load, load_group, store

TILE_ROWS, _ROWS_AHEAD, _ENTRIES_AHEAD, _TILE = 120, 16, 512, 32


class ByColumn(NamedTuple):
    """For each light column, its rows, their places in `Entries.rows`, and any `data`."""

    starts: np.ndarray
    rows: np.ndarray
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


@row_helper
def _centred(X: Entries, row: Any, origin: np.ndarray, group: int) -> Any:
    """A group of lanes of the row's numbers."""
    return load_group(X.numbers, row, group) - load(origin, 0, group)


@kernel
def add_heavy(
    X: Entries,
    curvature: np.ndarray,
    ranks: np.ndarray,
    centre: np.ndarray,
    origin: np.ndarray,
    lower: np.ndarray,
    dense: np.ndarray,
) -> None:
    """Adds the products of the sparse entries whose ranks are below `len(dense) - 1`.

    Those with each other go to `lower`, a triangle packed by rows that is still to be added to its
    transpose, and those with the numbers and the intercept to `dense`.
    `centre` is subtracted from the entries, and `origin` from the numbers. The last row of `dense`
    and the last `TILE_ROWS` of `lower` are spare. It is quickest on rows in order of length.
    """
    size, longest = np.uint32(len(dense) - 1), X.stride
    for i in range(len(X.rows) if len(X.indptr) else 0):
        first, end = _span(X, X.rows[i])
        longest = max(longest, int(np.intp(end - first)))
    # Row by row, loops of changing length would cost more than their work. So a loop takes the a-th
    # and b-th entries of all of a tile's rows, and those that are not heavy go to spare places.
    shape, spare = (longest, TILE_ROWS), np.uint32(len(lower) - TILE_ROWS)
    own, starts, values = np.empty(shape, np.uint32), np.empty(shape, np.uint32), np.empty(shape)
    places, factors = np.empty(TILE_ROWS, np.uint32), np.empty(TILE_ROWS)
    #: The first row with an a-th entry, and the longest row up to each.
    tops, lengths = np.empty(longest, np.uintp), np.empty(TILE_ROWS, np.intp)
    is_centred = centre[len(X.columns) : size].any()
    for first_row in range(0, len(X.rows), TILE_ROWS):
        rows, most = X.rows[first_row : first_row + TILE_ROWS], 0
        weights, height = curvature[first_row:], np.uintp(len(rows))
        for i in range(len(rows)):
            first, end = _span(X, rows[i])
            length = int(np.intp(end - first))
            for j in range(0, len(X.columns), WIDTH):
                prefetch(X.numbers, rows[i] * len(X.columns) + j)
            for a in range(most, length):
                tops[a] = i
            lengths[i] = most = max(most, length)
            for a in range(length):
                entry = first + np.uintp(a)
                own[a, i] = min(np.uint32(ranks[X.indices[entry]]), size)
                values[a, i] = _value(X.data, entry)
            for a in range(length, most):
                own[a, i], values[a, i] = size, 0.0
        for a in range(most if is_centred else 0):
            for at in range(tops[a], height):
                values[a, at] -= centre[own[a, at]]
        for group in range(dense.shape[1]):
            for i in range(len(rows)):
                lanes = _centred(X, rows[i], origin, group) * weights[i]
                for a in range(lengths[i]):
                    rank = np.intp(own[a, i])
                    store(dense, rank, group, load(dense, rank, group) + lanes * values[a, i])
        for a in range(most):
            for at in range(tops[a], height):
                starts[a, at] = np.uint32(own[a, at] * np.uint32(own[a, at] + 1)) >> 1
                factors[at] = weights[at] * values[a, at]
            for b in range(a + 1):
                share = 0.5 if a == b else 1.0
                for at in range(tops[a], height):
                    start = max(starts[a, at], starts[b, at])
                    place = np.uint32(start + min(own[a, at], own[b, at]))
                    places[at] = place if place < spare else np.uint32(spare + np.uint32(at))
                for at in range(tops[a], height):
                    lower[places[at]] += share * factors[at] * values[b, at]


@kernel
def unpack(lower: np.ndarray, places: np.ndarray, matrix: np.ndarray) -> None:
    """The triangle plus its transpose, with row and column k at `places[k]`."""
    for first in range(0, len(places), _TILE):  # a tile of the transpose stays in the cache
        for a in range(first, len(places)):
            start, row = a * (a + 1) // 2, np.uintp(places[a])
            for b in range(first, min(first + _TILE, a + 1)):
                column, value = np.uintp(places[b]), lower[np.uintp(start + b)]
                matrix[row, column] = matrix[column, row] = 2 * value if a == b else value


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
                into.rows[at], into.places[at], ends[light] = row, i, at + 1
                if len(X.data):
                    into.data[at] = X.data[entry]
    return True


@row_helper
def _fetch_ahead(X: Entries, rows: np.ndarray, at: int) -> Any:
    """A column's rows lie anywhere, so each would be a wait for memory. Returns the one fetched."""
    row = np.intp(rows[np.uintp(min(at + _ROWS_AHEAD, len(rows) - 1))])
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
            _fetch_ahead(X, by_column.rows, at)
            first, end = _span(X, np.intp(by_column.rows[np.uintp(at)]))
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
    ranks: np.ndarray,
    centre: np.ndarray,
    origin: np.ndarray,
    strip: Strip,
    values: np.ndarray,
) -> None:
    """The strip's values. `centre` and `origin` are as in `add_heavy`."""
    n_numbers, sums, places = len(X.columns), np.zeros(len(ranks) + 1), by_column.places
    dense: np.ndarray = np.zeros(origin.shape)
    flat = dense.reshape(-1)
    for own in range(len(strip.middles)):
        column = strip.first + own
        for at in range(by_column.starts[column], by_column.starts[column + 1]):
            ahead = _fetch_ahead(X, by_column.rows, at)
            prefetch(X.numbers, ahead * n_numbers)
            prefetch(X.numbers, ahead * n_numbers + n_numbers - 1)
            prefetch(curvature, np.intp(places[np.uintp(min(at + _ROWS_AHEAD, len(places) - 1))]))
            place = places[np.uintp(at)]
            row = np.intp(by_column.rows[np.uintp(at)])
            factor = curvature[place] * _value(by_column.data, np.uintp(at))
            first, end = _span(X, row)
            for group in range(dense.shape[1]):
                store(
                    dense,
                    0,
                    group,
                    load(dense, 0, group) + _centred(X, row, origin, group) * factor,
                )
            for entry in range(first, end):
                sums[np.uintp(ranks[X.indices[entry]])] += factor * _value(X.data, entry)
        start, middle, total = strip.indptr[own], strip.middles[own], flat[n_numbers]
        for j in range(n_numbers + 1):
            values[start + j], flat[j] = flat[j], 0.0
        for at in range(np.uintp(start + n_numbers + 1), np.uintp(middle)):
            rank = strip.ranks[at]
            values[at], sums[rank] = sums[rank] - total * centre[rank], 0.0
        for at in range(np.uintp(middle), np.uintp(strip.indptr[own + 1])):
            rank = strip.ranks[at]
            values[at], sums[rank] = sums[rank], 0.0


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
        factor, ahead = v[np.uintp(strip.first + own)], strip.indptr[own] + _ENTRIES_AHEAD
        while ahead < strip.indptr[own + 1] + _ENTRIES_AHEAD:  # the gaps defeat the processor's own
            prefetch(values, ahead)
            prefetch(values, ahead + 8)
            prefetch(strip.ranks, ahead)
            ahead += 16
        for at in range(np.uintp(strip.indptr[own]), np.uintp(strip.middles[own])):
            sums[strip.ranks[at]] += factor * values[at]
