# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The sums behind the pairwise hinge losses, in O(m log m) for a list of m rows, not O(m^2).

With scores g, row u needs the sum of values[v] over its partners: the rows v of lower target with
g_u - g_v < margin, or those of higher target with g_v - g_u < margin. A sweep in order of score
adds each row that meets the margin's condition to a Fenwick tree indexed by target, and a prefix
sum of that tree gives the answer (Lee and Lin, 2014, "Large-scale linear rankSVM").

`spans` has the start and the stop of each list to work on.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

import numpy as np

cdef enum:
    # Up to this length, counting the smaller values vectorises and beats any sort.
    MOST_COUNTED = 256
    ROWS_AHEAD = 8

cdef extern from "simd/vectors.h":
    ctypedef void cloned "CLONED void"
    void prefetch(const void* address) noexcept nogil


cdef int64_t longest(const int64_t[:, ::1] spans, int64_t n_rows) except -1:
    cdef int64_t span, most = 0
    if spans.shape[1] != 2:
        raise ValueError("A span is a start and a stop.")
    for span in range(spans.shape[0]):
        if not 0 <= spans[span, 0] <= spans[span, 1] <= n_rows:
            raise ValueError("A list lies outside the rows.")
        most = max(most, spans[span, 1] - spans[span, 0])
    return most


cdef cloned sort_by_counting(
    const double* values, int64_t start, int64_t size, int64_t* order
) noexcept nogil:
    cdef int64_t taken[MOST_COUNTED]
    cdef int64_t i, j, smaller
    cdef double own
    for i in range(size):
        taken[i], order[start + i] = 0, start + i
    for i in range(size):
        own, smaller = values[start + i], 0
        for j in range(size):
            smaller += values[start + j] < own
        # Only NaN can make the place overrun.
        order[start + min(smaller + taken[smaller], size - 1)] = start + i
        taken[smaller] += 1


def sort_lists(const double[::1] values, const int64_t[:, ::1] spans):
    """The positions that sort each list; rows in no list keep theirs."""
    cdef int64_t span, start, stop, most = longest(spans, values.shape[0])
    sorted_rows = np.arange(values.shape[0], dtype=np.int64)
    cdef int64_t[::1] order = sorted_rows
    with nogil:
        for span in range(spans.shape[0]):
            start, stop = spans[span, 0], spans[span, 1]
            if 1 < stop - start <= MOST_COUNTED:
                sort_by_counting(&values[0], start, stop - start, &order[0])
    for span in range(spans.shape[0] if most > MOST_COUNTED else 0):
        start, stop = spans[span, 0], spans[span, 1]
        if stop - start > MOST_COUNTED:
            np.add(np.argsort(values[start:stop]), start, out=sorted_rows[start:stop])
    return sorted_rows


cdef struct Sweep:
    const int64_t* order
    # These two begin at the row `first`.
    const double* values
    double* sums
    int64_t first
    double* tree
    # These two are in the order of the sweep. The scores are negated if it runs downwards.
    double* scores
    int64_t* places
    int64_t size
    int64_t n_levels
    int64_t step
    double margin


cdef inline int64_t offset(Sweep s, int64_t turn, int64_t width) noexcept nogil:
    return (s.order[turn * s.step] - s.first) * width


cdef inline void sweep_list(Sweep s, int64_t width) noexcept nogil:
    """A Fenwick tree over the levels holds the rows that are near enough in score so far."""
    cdef int64_t turn, node, j, entered = 0, last = s.size - 1
    cdef const double* value
    cdef double* total
    memset(s.tree, 0, s.n_levels * width * sizeof(double))
    for turn in range(s.size):
        while entered < s.size and s.scores[entered] - s.scores[turn] < s.margin:
            prefetch(s.values + offset(s, min(entered + ROWS_AHEAD, last), width))
            prefetch(s.tree + s.places[min(entered + ROWS_AHEAD, last)] * width)
            value, node = s.values + offset(s, entered, width), s.places[entered] + 1
            while node < s.n_levels:
                for j in range(width):
                    s.tree[node * width + j] += value[j]
                node += node & -node
            entered += 1
        prefetch(s.sums + offset(s, min(turn + ROWS_AHEAD, last), width))
        prefetch(s.tree + s.places[min(turn + ROWS_AHEAD, last)] * width)
        total, node = s.sums + offset(s, turn, width), s.places[turn]
        while node > 0:
            for j in range(width):
                total[j] += s.tree[node * width + j]
            node &= node - 1


cdef cloned any_sweep(Sweep s, int64_t width) noexcept nogil:
    if width == 1:
        sweep_list(s, 1)
    elif width == 2:
        sweep_list(s, 2)
    else:
        sweep_list(s, width)


cdef int64_t most_levels_of(
    const int64_t[::1] level, const int64_t[:, ::1] spans, int64_t most_rows
) noexcept:
    cdef int64_t span, most = 1
    for span in range(spans.shape[0]):
        if spans[span, 1] > spans[span, 0]:
            most = max(most, min(level[spans[span, 1] - 1], most_rows) + 1)
    return most


cdef int line_up(
    Sweep* s, const double* scores, const int64_t* order, const int64_t* level, int64_t start,
    int64_t most_levels, bint as_winner,
) except -1 nogil:
    """Readies `s` for the list of `s.size` rows from `start`."""
    cdef int64_t turn, row
    s.n_levels = min(level[start + s.size - 1], most_levels - 1) + 1
    s.order, s.step = order + (start + s.size - 1 if as_winner else start), -1 if as_winner else 1
    for turn in range(s.size):
        row = s.order[turn * s.step]
        if not (start <= row < start + s.size and 0 <= level[row] < s.n_levels):
            raise ValueError("A row or its level lies outside its list.")
        s.scores[turn] = s.step * scores[row]
        s.places[turn] = level[row] if as_winner else s.n_levels - 1 - level[row]
    return 0


def partner_sums(
    const double[::1] scores, const int64_t[::1] order, const int64_t[::1] level,
    const int64_t[:, ::1] spans, const double[:, ::1] values, double margin, bint as_winner,
):
    """For each row, the sum of `values` over the rows that it beats, or else that beat it.

    A pair counts if its winner leads by less than `margin`. `order` is from `sort_lists`, and
    `level` numbers a list's distinct targets from 0; a list's last row has its highest.
    """
    cdef int64_t n_rows = scores.shape[0], width = values.shape[1]
    if not (n_rows == order.shape[0] == level.shape[0] == values.shape[0] and width):
        raise ValueError("The arrays differ in length.")
    cdef int64_t span, start, most = longest(spans, n_rows)
    cdef int64_t most_levels = most_levels_of(level, spans, most)
    result = np.zeros((n_rows, width))
    cdef double[:, ::1] sums = result, tree = np.empty((most_levels, width))
    cdef double[::1] swept = np.empty(most + 1)
    cdef int64_t[::1] places = np.empty(most + 1, np.int64)
    cdef Sweep s
    s.values, s.sums, s.tree = &values[0, 0], &sums[0, 0], &tree[0, 0]
    s.scores, s.places, s.margin, s.first = &swept[0], &places[0], margin, 0
    with nogil:
        for span in range(spans.shape[0]):
            start, s.size = spans[span, 0], spans[span, 1] - spans[span, 0]
            if s.size > 1:
                line_up(&s, &scores[0], &order[0], &level[0], start, most_levels, as_winner)
                any_sweep(s, width)
    return result


def partner_differences(
    const double[::1] scores, const int64_t[::1] order, const int64_t[::1] level,
    const int64_t[:, ::1] spans, const int64_t[::1] rows, const double[::1] weight,
    const double[:, ::1] values, double margin, double least_lead, double factor, sides,
):
    """The sums over each row u's partners v of c = factor s_u s_v, and of c (value_u - value_v).

    Here a pair's lead must also be `least_lead` or more. `sides` holds the values of `as_winner`
    that count. The arguments before `values` are by place; it and the sums are by row, and the row
    at place i is `rows[i]`. Only one list's tables are held, so that they stay in the cache.
    """
    cdef int64_t n_rows = scores.shape[0], width = values.shape[1] + 1
    if not (
        n_rows == order.shape[0] == level.shape[0] == rows.shape[0] == weight.shape[0]
        == values.shape[0]
    ):
        raise ValueError("The arrays differ in length.")
    cdef int64_t span, side, i, j, row, most = longest(spans, n_rows)
    cdef int64_t most_levels = most_levels_of(level, spans, most)
    cdef bint has_inner = least_lead > -INFINITY
    cdef int first_side = min(sides), last_side = max(sides)
    degree_array, image_array = np.zeros(n_rows), np.zeros((n_rows, width - 1))
    cdef double[::1] degree = degree_array, swept = np.empty(most + 1)
    cdef double[:, ::1] image = image_array, tree = np.empty((most_levels, width))
    cdef double[:, :, ::1] tables = np.empty((2 + has_inner, most + 1, width))
    cdef int64_t[::1] places = np.empty(most + 1, np.int64)
    cdef const double* middle
    cdef const double* own
    cdef double* out
    cdef double scale, total
    cdef Sweep s
    s.values, s.tree, s.scores, s.places = &tables[0, 0, 0], &tree[0, 0], &swept[0], &places[0]
    for i in range(n_rows):
        if not (0 <= rows[i] < n_rows and 0 <= order[i] < n_rows):
            raise ValueError("A place lies outside the rows.")
    with nogil:
        for span in range(spans.shape[0]):
            s.first, s.size = spans[span, 0], spans[span, 1] - spans[span, 0]
            if s.size < 2:
                continue
            # Values are taken less those of the median row, to keep their digits.
            middle = &values[rows[order[s.first + s.size // 2]], 0]
            for i in range(s.size):
                own, out = &values[rows[s.first + i], 0], &tables[0, i, 0]
                out[0] = scale = weight[s.first + i]
                for j in range(width - 1):
                    out[j + 1] = scale * (own[j] - middle[j])
            for i in range(1, 2 + has_inner):
                memset(&tables[i, 0, 0], 0, s.size * width * sizeof(double))
            for side in range(first_side, last_side + 1):
                line_up(&s, &scores[0], &order[0], &level[0], s.first, most_levels, side)
                for i in range(1, 2 + has_inner):
                    s.sums, s.margin = &tables[i, 0, 0], margin if i == 1 else least_lead
                    any_sweep(s, width)
            for i in range(s.size):
                row, scale = rows[s.first + i], factor * weight[s.first + i]
                for j in range(width * has_inner):
                    tables[1, i, j] -= tables[2, i, j]
                degree[row] = total = max(scale * tables[1, i, 0], 0)
                own, out = &values[row, 0], &image[row, 0]
                for j in range(width - 1):
                    out[j] = total * (own[j] - middle[j]) - scale * tables[1, i, j + 1]
    return degree_array, image_array
