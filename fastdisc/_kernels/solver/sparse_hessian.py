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

_ROWS_AHEAD, _ENTRIES_AHEAD, _TILE = 16, 512, 32
# A tile of rows has about this many entries, and is sorted by length up to the other.
_TILE_ENTRIES, _SORTED_LENGTHS = 4096, 32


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
    """Adds the products of the sparse entries whose ranks are below `len(dense)`.

    Those with each other go to `lower`, a triangle packed by rows that is still to be added to its
    transpose, and those with the numbers and the intercept to `dense`.
    `centre` is subtracted from the entries, and `origin` from the numbers.
    """
    size, longest, one = np.uint32(len(dense)), X.stride, np.uintp(1)
    for i in range(len(X.rows) if len(X.indptr) else 0):
        first, end = _span(X, X.rows[i])
        longest = max(longest, int(np.intp(end - first)))
    # The heavy entries of a tile's rows: their ranks, their rows' starts in `lower`, their values.
    room = _TILE_ENTRIES + longest + 1
    own, starts, values = np.empty(room, np.uint32), np.empty(room, np.uint32), np.ones(room)
    edges, rows = np.zeros(_TILE_ENTRIES + 1, np.uintp), np.empty(_TILE_ENTRIES, np.uintp)
    # Loops of changing length cost more than their work, so rows of one length are linked up.
    heads, links = np.empty(_SORTED_LENGTHS + 1, np.intp), np.empty(_TILE_ENTRIES, np.intp)
    is_centred, i = centre[len(X.columns) : size].any(), 0
    while i < len(X.rows):
        heads[:], count, filled = -1, np.uintp(0), np.uintp(0)
        while i < len(X.rows) and filled + count * np.uintp(len(X.columns) + 1) < _TILE_ENTRIES:
            if curvature[np.uintp(i)] != 0:
                entry, end = _span(X, X.rows[np.uintp(i)])
                stop = min(end, entry + np.uintp(longest))
                while entry < stop:
                    own[filled] = rank = np.uint32(ranks[X.indices[entry]])
                    if len(X.data):
                        values[filled] = X.data[entry]
                    filled, entry = filled + np.uintp(rank < size), entry + one
                length = min(filled - edges[count], np.uintp(_SORTED_LENGTHS))
                rows[count], links[count], heads[length] = i, heads[length], count
                count += one
                edges[count] = filled
                for j in range(0, len(X.columns), WIDTH):
                    prefetch(X.numbers, X.rows[np.uintp(i)] * len(X.columns) + j)
            i += 1
        for at in range(filled):
            starts[at] = np.uint32(own[at] * np.uint32(own[at] + 1)) >> 1
        for at in range(filled if is_centred else np.uintp(0)):
            values[at] = (values[at] if len(X.data) else 1.0) - centre[own[at]]
        for link in heads[1:]:
            while link >= 0:
                place = np.uintp(link)
                first, end, link = edges[place], edges[place + one], links[place]
                row, weight = X.rows[rows[place]], curvature[rows[place]]
                for group in range(dense.shape[1]):
                    lanes, a = _centred(X, row, origin, group) * weight, first
                    while a < end:
                        level = np.intp(own[a])
                        store(dense, level, group, load(dense, level, group) + lanes * values[a])
                        a += one
                _add_pairs(own, starts, values, first, end, weight, lower)


@row_helper
def _add_pairs(
    ranks: Any, starts: Any, values: Any, first: Any, end: Any, weight: float, lower: Any
) -> None:
    a = first
    while a < end:
        rank, start, factor, b = np.uintp(ranks[a]), np.uintp(starts[a]), weight * values[a], first
        lower[start + rank] += factor * values[a] / 2
        while b < a:  # of a pair's two places, the one inside the triangle is the later
            lower[max(start + ranks[b], starts[b] + rank)] += factor * values[b]
            b += np.uintp(1)
        a += np.uintp(1)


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
