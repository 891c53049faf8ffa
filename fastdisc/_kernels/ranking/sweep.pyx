# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The sums behind the pairwise hinge losses, in O(m log m) for a list of m rows, not O(m^2).

With scores g, row u needs the sum of values[v] over its partners: the rows v of lower target with
g_u - g_v < margin, or those of higher target with g_v - g_u < margin. A sweep in order of score
adds each row that meets the margin's condition to a Fenwick tree indexed by target, and a prefix
sum of that tree gives the answer (Lee and Lin, 2014, "Large-scale linear rankSVM").

`spans` has the start and the stop of each list to work on.
"""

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
    const double* values
    double* sums
    double* tree
    # These two are in the order of the sweep. The scores are negated if it runs downwards.
    double* scores
    int64_t* places
    int64_t size
    int64_t n_levels
    int64_t step
    double margin


cdef inline void sweep_list(Sweep s, int64_t width) noexcept nogil:
    """A Fenwick tree over the levels holds the rows that are near enough in score so far."""
    cdef int64_t turn, node, j, entered = 0, last = s.size - 1
    cdef const double* value
    cdef double* total
    memset(s.tree, 0, s.n_levels * width * sizeof(double))
    for turn in range(s.size):
        while entered < s.size and s.scores[entered] - s.scores[turn] < s.margin:
            prefetch(s.values + s.order[min(entered + ROWS_AHEAD, last) * s.step] * width)
            prefetch(s.tree + s.places[min(entered + ROWS_AHEAD, last)] * width)
            value, node = s.values + s.order[entered * s.step] * width, s.places[entered] + 1
            while node < s.n_levels:
                for j in range(width):
                    s.tree[node * width + j] += value[j]
                node += node & -node
            entered += 1
        prefetch(s.sums + s.order[min(turn + ROWS_AHEAD, last) * s.step] * width)
        prefetch(s.tree + s.places[min(turn + ROWS_AHEAD, last)] * width)
        total, node = s.sums + s.order[turn * s.step] * width, s.places[turn]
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
    cdef int64_t span, start, turn, row, most = longest(spans, n_rows), most_levels = 1
    for span in range(spans.shape[0]):
        if spans[span, 1] > spans[span, 0]:
            most_levels = max(most_levels, min(level[spans[span, 1] - 1], most) + 1)
    result = np.zeros((n_rows, width))
    cdef double[:, ::1] sums = result, tree = np.empty((most_levels, width))
    cdef double[::1] swept = np.empty(most + 1)
    cdef int64_t[::1] places = np.empty(most + 1, np.int64)
    cdef Sweep s
    s.values, s.sums, s.tree = &values[0, 0], &sums[0, 0], &tree[0, 0]
    s.scores, s.places, s.step, s.margin = &swept[0], &places[0], -1 if as_winner else 1, margin
    with nogil:
        for span in range(spans.shape[0]):
            start, s.size = spans[span, 0], spans[span, 1] - spans[span, 0]
            if s.size < 2:
                continue
            s.n_levels = min(level[start + s.size - 1], most_levels - 1) + 1
            s.order = &order[start + s.size - 1 if as_winner else start]
            for turn in range(s.size):
                row = s.order[turn * s.step]
                if not (0 <= row < n_rows and 0 <= level[row] < s.n_levels):
                    raise ValueError("A row or its level lies outside its list.")
                swept[turn] = s.step * scores[row]
                places[turn] = level[row] if as_winner else s.n_levels - 1 - level[row]
            any_sweep(s, width)
    return result
