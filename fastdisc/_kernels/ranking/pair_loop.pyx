# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""A pairwise ranking loss and its derivatives, by visiting all O(m^2) pairs of a list of m rows.

With scores g and row weights s, the loss is the sum of s_u s_v L(margin - (g_u - g_v)) over pairs
whose winner u has a higher target than the loser v. L(z) is max(0, z), its square, that hinge with
its corner rounded by a parabola from 0 to `width`, or log(1 + exp(z)).

A list's rows are in rising order of target, so u beats those from the first up to `level_start[u]`.
A job is a list's first row and a range of its winners. Losers are taken in tiles, copied to the
stack and padded with zero weights, so that the inner loop is whole vectors that nothing can alias.
"""

from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t

import numpy as np

cdef extern from "simd/vectors.h":
    ctypedef void cloned "CLONED void"
    double any_order_sum(const double* values, int64_t count) noexcept nogil
    double any_order_dot(const double* a, const double* b, int64_t count) noexcept nogil
    void prefetch(const void* address) noexcept nogil
    double power_of_two(double holder) noexcept nogil

cpdef enum:
    SQUARED_HINGE, ROUNDED_HINGE, HINGE, LOGISTIC

cdef enum:
    LANES = 8
    TILE = 512

cdef struct Lists:
    const double* scores
    const double* weight
    const int64_t* level_start
    double winner_sign


cdef inline double exp_nonpositive(double x) noexcept nogil:
    """As a polynomial, which vectorises; results below 1e-20 become 0."""
    cdef double holder = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = holder - 6755399441055744.0
    cdef double r = (x - k * 0.693359375) + k * 2.1219444005469057e-4
    cdef double r2 = r * r
    cdef double even = 1 + r2 * (1 / 2. + r2 * (1 / 24. + r2 * (1 / 720. + r2 * (
        1 / 40320. + r2 * (1 / 3628800. + r2 * (1 / 479001600.))))))
    cdef double odd = 1 + r2 * (1 / 6. + r2 * (1 / 120. + r2 * (1 / 5040. + r2 * (
        1 / 362880. + r2 * (1 / 39916800.)))))
    cdef double value = (even + r * odd) * power_of_two(holder)
    return 0.0 if x < -46 else value


cdef inline double log1p_unit(double x) noexcept nogil:
    """For 0 <= x <= 1, as 2 atanh(x / (2 + x)), halving 1 + x when it is large."""
    cdef double halved = 1.0 if x > 0.4142 else 0.0
    cdef double s = (x - halved) / (x + 2 + halved)
    cdef double q = s * s
    cdef double series = 1 + q * (1 / 3. + q * (1 / 5. + q * (1 / 7. + q * (1 / 9. + q * (
        1 / 11. + q * (1 / 13. + q * (1 / 15. + q * (1 / 17. + q * (1 / 19.)))))))))
    return 2 * s * series + halved * 0.6931471805599453


cdef inline double slope_and_loss(int kind, double z, double width, double* loss) noexcept nogil:
    cdef double positive = z if z > 0 else 0.0
    cdef double slope, tail
    if kind == SQUARED_HINGE:
        loss[0] = positive * positive
        return 2 * positive
    if kind == LOGISTIC:
        tail = exp_nonpositive(-fabs(z))
        loss[0] = positive + log1p_unit(tail)
        return (1.0 if z > 0 else tail) / (1 + tail)
    if kind == HINGE:
        loss[0] = positive
        return 1.0 if z > 0 else 0.0
    slope = positive * (1 / width)
    slope = slope if slope < 1 else 1.0
    loss[0] = slope * (positive - slope * (width / 2))
    return slope


cdef inline void tile_slopes(
    int kind, Lists lists, int64_t first, int64_t low, int64_t high, double margin, double width,
    double* slopes, double* sums,
) noexcept nogil:
    cdef double scores[TILE]
    cdef double weight[TILE]
    cdef double pushed[TILE]
    cdef double pulled[TILE]
    cdef double lost[TILE]
    cdef double own, own_weight, slope, loss, pull
    cdef int64_t u, v, count, admitted = 0
    cdef int64_t size = min(lists.level_start[high - 1] - first, TILE)
    for v in range((size + LANES - 1) // LANES * LANES):
        scores[v] = weight[v] = pushed[v] = lost[v] = 0
    for u in range(low, high):
        count = min(lists.level_start[u] - first, size)
        if count <= 0:
            continue
        while admitted < count:
            scores[admitted] = lists.scores[first + admitted]
            weight[admitted] = lists.weight[first + admitted]
            admitted += 1
        own, own_weight = lists.scores[u], lists.weight[u]
        count = (count + LANES - 1) & -LANES
        for v in range(count):
            slope = slope_and_loss(kind, margin - (own - scores[v]), width, &loss)
            pulled[v] = slope * (own_weight * weight[v])
            pushed[v] += pulled[v]
            lost[v] += loss * (own_weight * weight[v])
        pull = any_order_sum(pulled, count)
        slopes[u] += lists.winner_sign * pull
        sums[1] += pull
    for v in range(admitted):
        slopes[first + v] += pushed[v]
        sums[0] += lost[v]


cdef cloned any_tile_slopes(
    int kind, Lists lists, int64_t first, int64_t low, int64_t high, double margin, double width,
    double* slopes, double* sums,
) noexcept nogil:
    # A constant kind gives each loss a loop of its own.
    if kind == SQUARED_HINGE:
        tile_slopes(SQUARED_HINGE, lists, first, low, high, margin, width, slopes, sums)
    elif kind == ROUNDED_HINGE:
        tile_slopes(ROUNDED_HINGE, lists, first, low, high, margin, width, slopes, sums)
    elif kind == HINGE:
        tile_slopes(HINGE, lists, first, low, high, margin, width, slopes, sums)
    else:
        tile_slopes(LOGISTIC, lists, first, low, high, margin, width, slopes, sums)


cdef cloned tile_curvature(
    Lists lists, int64_t first, int64_t u, int64_t width, const double* values, double* degree,
    double* image,
) noexcept nogil:
    cdef double curvature[TILE]
    cdef double tail, change, own = lists.scores[u], own_weight = lists.weight[u], own_degree = 0
    cdef int64_t v, j, count = min(lists.level_start[u] - first, TILE)
    for v in range(count):
        tail = exp_nonpositive(-fabs(own - lists.scores[first + v]))
        curvature[v] = own_weight * lists.weight[first + v] * tail / ((1 + tail) * (1 + tail))
    for v in range(count):
        own_degree += curvature[v]
        degree[first + v] += curvature[v]
        for j in range(width):
            change = curvature[v] * (values[u * width + j] - values[(first + v) * width + j])
            image[u * width + j] += change
            image[(first + v) * width + j] -= change
    degree[u] += own_degree


cdef cloned score_rows(
    const double* X, int64_t n_rows, int64_t width, const double* coef, double* scores
) noexcept nogil:
    cdef int64_t i
    for i in range(n_rows):
        scores[i] = any_order_dot(X + i * width, coef, width)


cdef cloned add_rows(
    const double* X, int64_t n_rows, int64_t width, const double* factors, bint are_squared,
    double* sums,
) noexcept nogil:
    """sums += X' factors, with X squared if `are_squared`.

    These rows are in cache and memory would be idle, so it prefetches the rows that follow.
    """
    cdef int64_t i, j
    cdef const double* a
    cdef const double* b
    cdef double of_a, of_b
    for i in range(0, n_rows, 2):
        a, of_a = X + i * width, factors[i]
        b, of_b = a, 0
        if i + 1 < n_rows:
            b, of_b = a + width, factors[i + 1]
        for j in range(0, width, 8):
            prefetch(X + (n_rows + i // 2) * width + j)
        if are_squared:
            for j in range(width):
                sums[j] += of_a * a[j] * a[j] + of_b * b[j] * b[j]
        else:
            for j in range(width):
                sums[j] += of_a * a[j] + of_b * b[j]


cdef Lists checked(
    const double[::1] scores, const double[::1] weight, const int64_t[::1] level_start,
    const int64_t[:, ::1] jobs, Py_ssize_t n_outputs,
):
    cdef int64_t job, u, n_rows = scores.shape[0]
    if not (n_rows == weight.shape[0] == level_start.shape[0] == n_outputs and jobs.shape[1] == 3):
        raise ValueError("The arrays differ in length.")
    for job in range(jobs.shape[0]):
        if not 0 <= jobs[job, 0] <= jobs[job, 1] < jobs[job, 2] <= n_rows:
            raise ValueError("A job lies outside the rows.")
        for u in range(jobs[job, 1], jobs[job, 2]):
            if not 0 <= level_start[u] <= u:
                raise ValueError("A level starts outside the rows.")
    return Lists(&scores[0], &weight[0], &level_start[0], -1)


def add_slopes(
    const double[::1] scores, const double[::1] weight, const int64_t[::1] level_start,
    const int64_t[:, ::1] jobs, int kind, double margin, double width, double[::1] slopes,
):
    """Adds the loss's derivative by each score. Returns the loss, and the sum of pairs' slopes."""
    cdef Lists lists = checked(scores, weight, level_start, jobs, slopes.shape[0])
    cdef double[2] sums = [0, 0]
    cdef int64_t job, first, high
    with nogil:
        for job in range(jobs.shape[0]):
            first, high = jobs[job, 0], jobs[job, 2]
            while first < level_start[high - 1]:
                any_tile_slopes(
                    kind, lists, first, max(jobs[job, 1], first), high, margin, width, &slopes[0],
                    sums,
                )
                first += TILE
    return sums[0], sums[1]


def add_gradient(
    const double[:, ::1] X, const double[::1] coef, const int64_t[::1] order,
    const double[::1] weight, const int64_t[::1] level_start, const int64_t[:, ::1] jobs, int kind,
    double margin, double width, bint of_squares, double[::1] gradient,
):
    """scores = X coef, `add_slopes`, then gradient += X' slopes, one list at a time, in cache.

    The row at place i is `order[i]`. With `of_squares`, X is squared in the last product, and a
    pair's slope is added to its winner as to its loser, not subtracted.
    """
    cdef int64_t job, i, start, stop, first, n_rows = X.shape[0], n_columns = X.shape[1]
    cdef double[::1] scores = np.empty(n_rows), slopes = np.zeros(n_rows), by_row = np.zeros(n_rows)
    cdef Lists lists = checked(scores, weight, level_start, jobs, order.shape[0])
    cdef double[2] sums = [0, 0]
    if not coef.shape[0] == gradient.shape[0] == n_columns:
        raise ValueError("The arrays differ in width.")
    lists.winner_sign = 1 if of_squares else -1
    with nogil:
        for job in range(jobs.shape[0]):
            start, stop = jobs[job, 0], jobs[job, 2]
            score_rows(&X[start, 0], stop - start, n_columns, &coef[0], &by_row[start])
            for i in range(start, stop):
                if not start <= order[i] < stop:
                    raise ValueError("A row lies outside its list.")
                scores[i] = by_row[order[i]]
                if scores[i] - scores[i] != 0:
                    sums[0] = NAN
            first = start
            while first < level_start[stop - 1]:
                any_tile_slopes(kind, lists, first, first, stop, margin, width, &slopes[0], sums)
                first += TILE
            for i in range(start, stop):
                by_row[order[i]] = slopes[i]
            add_rows(
                &X[start, 0], stop - start, n_columns, &by_row[start], of_squares, &gradient[0]
            )
    return sums[0], sums[1]


def add_logistic_curvature(
    const double[::1] scores, const double[::1] weight, const int64_t[::1] level_start,
    const int64_t[:, ::1] jobs, const double[:, ::1] values, double[::1] degree,
    double[:, ::1] image,
):
    """Adds the diagonal of the loss's Hessian in the scores, and its product with `values`."""
    cdef Lists lists = checked(scores, weight, level_start, jobs, degree.shape[0])
    cdef int64_t job, u, first, width = values.shape[1]
    if not (values.shape[0] == image.shape[0] == scores.shape[0] and image.shape[1] == width):
        raise ValueError("The arrays differ in shape.")
    with nogil:
        for job in range(jobs.shape[0]):
            for u in range(jobs[job, 1], jobs[job, 2]):
                first = jobs[job, 0]
                while first < level_start[u]:
                    tile_curvature(lists, first, u, width, &values[0, 0], &degree[0], &image[0, 0])
                    first += TILE
