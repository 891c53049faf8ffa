# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Logistic and softmax regression by damped Newton steps, for data small enough to stay in cache.

With row weights s and scores g that are linear in the coefficients x, it minimises

    sum over rows of s (logsumexp(g) - g[label])  +  sum of penalty * x^2 / 2

Each step solves H step = -gradient by Cholesky, and is halved until the objective falls by enough
(Armijo's condition).
"""

from libc.math cimport exp, log1p, sqrt
from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef extern from "simd/vectors.h":
    ctypedef void cloned "CLONED void"
    double any_order_dot(const double* a, const double* b, int64_t count) noexcept nogil

cdef enum:
    MOST_HALVINGS = 8

cdef double SUFFICIENT_DECREASE = 0.01
# A pivot below this share of its diagonal is mostly rounding error.
cdef double LEAST_PIVOT = 1e-11


cdef struct Problem:
    # `width` columns of `height` values, one after another.
    const double* columns
    const int32_t* labels
    const double* weight
    const double* penalty
    int64_t height
    int64_t width
    # With a single output, a second class follows it, whose score is fixed at 0.
    int64_t n_outputs
    int64_t n_classes
    # `height` values for each class: its probabilities p at the last point evaluated, and 1 - p.
    double* chances
    double* doubts
    double* spare


cdef cloned evaluate(Problem p, const double* x, double* value) noexcept nogil:
    cdef int64_t i, j, k, best, n = p.height
    cdef double top, others, share, total = 0
    cdef double* scores = p.doubts
    for i in range(p.n_classes * n):
        scores[i] = 0
    for k in range(p.n_outputs):
        for j in range(p.width):
            share = x[k * p.width + j]
            total += p.penalty[j] * share * share / 2
            for i in range(n):
                scores[k * n + i] += share * p.columns[j * n + i]
    for i in range(n):
        best, others = 0, 0
        for k in range(1, p.n_classes):
            best = k if scores[k * n + i] > scores[best * n + i] else best
        top = scores[best * n + i]
        for k in range(p.n_classes):
            p.chances[k * n + i] = 0 if k == best else exp(scores[k * n + i] - top)
            others += p.chances[k * n + i]
        total += p.weight[i] * (log1p(others) + (top - scores[p.labels[i] * n + i]))
        share = 1 / (1 + others)
        for k in range(p.n_classes):
            p.chances[k * n + i] *= share
            p.doubts[k * n + i] = 1 - p.chances[k * n + i]
        p.chances[best * n + i], p.doubts[best * n + i] = share, others * share
    value[0] = total


cdef inline void hessian_row(Problem p, int64_t k, int64_t j, double* row) noexcept nogil:
    """For output k and column j, up to the diagonal."""
    cdef int64_t i, m, other, n = p.height
    cdef const double* partner
    cdef double sign
    for m in range(k + 1):
        partner, sign = (p.doubts if m == k else p.chances) + m * n, 1 if m == k else -1
        for i in range(n):
            p.spare[i] = p.weight[i] * p.chances[k * n + i] * partner[i] * p.columns[j * n + i]
        for other in range(j + 1 if m == k else p.width):
            row[m * p.width + other] = sign * any_order_dot(p.spare, p.columns + other * n, n)
    row[k * p.width + j] += p.penalty[j]


cdef inline double slope(Problem p, int64_t k, int64_t j) noexcept nogil:
    cdef int64_t i, n = p.height
    for i in range(n):
        p.spare[i] = -p.doubts[k * n + i] if p.labels[i] == k else p.chances[k * n + i]
        p.spare[i] *= p.weight[i]
    return any_order_dot(p.spare, p.columns + j * n, n)


cdef cloned aim(
    Problem p, const double* x, double* lower, double* stiffness, double* step, double* gain
) noexcept nogil:
    """Newton's step, and the decrease that it promises; 0 if the Hessian is too near singular."""
    cdef int64_t a, b, j, k, size = p.n_outputs * p.width
    cdef double pivot, squares = 0
    cdef double* row
    gain[0] = 0
    # Each row of the Hessian is factored, and solved forwards, as soon as it is known.
    for a in range(size):
        k, j, row = a // p.width, a % p.width, lower + a * size
        hessian_row(p, k, j, row)
        # Adding a constant to every class's weight changes no probability, so H may be singular
        # in that direction. The gradient has no part along it, so added curvature changes no step.
        if k == 0:
            stiffness[j] = row[j] if p.n_outputs > 1 else 0
        for b in range(k + 1):
            row[b * p.width + j] += stiffness[j]
        for b in range(a):
            row[b] = (row[b] - any_order_dot(row, lower + b * size, b)) / lower[b * size + b]
        pivot = row[a] - any_order_dot(row, row, a)
        if not pivot > LEAST_PIVOT * row[a]:
            return
        row[a] = sqrt(pivot)
        step[a] = -(slope(p, k, j) + p.penalty[j] * x[a] + any_order_dot(row, step, a)) / row[a]
        squares += step[a] * step[a]
    for a in range(size - 1, -1, -1):
        step[a] /= lower[a * size + a]
        for b in range(a):
            step[b] -= step[a] * lower[a * size + b]
    gain[0] = squares / 2


def descend(
    const double[:, ::1] columns, y, const double[::1] weight, const double[::1] penalty,
    double[:, ::1] x, double tol, int64_t max_steps,
):
    """Updates x to lower the weighted cross-entropy of scores x @ columns, plus penalty * x^2 / 2.

    x has one row for two classes; otherwise a row for each, and these sum to 0. It stops when a
    step promises less than `tol` of the objective, or fails. Returns each step's objective and
    how often it read the rows.
    """
    cdef int64_t width = columns.shape[0], height = columns.shape[1], n_outputs = x.shape[0]
    cdef int64_t a, halvings, n_classes = max(n_outputs, 2), size = n_outputs * width
    cdef int32_t[::1] labels = np.array(y if n_outputs > 1 else 1 - y, np.int32)
    if not (size and width == len(penalty) == x.shape[1] and 0 < height == len(weight) == len(y)):
        raise ValueError("The arrays differ in length.")
    for a in range(height):
        if not 0 <= labels[a] < n_classes:
            raise ValueError("A label lies outside the classes.")
    cdef double[:, ::1] runs = np.empty((2 * n_classes + 1, height)), lower = np.empty((size, size))
    cdef double[::1] step = np.empty(size), trial = np.empty(size), stiffness = np.empty(width)
    cdef Problem p = Problem(
        &columns[0, 0], &labels[0], &weight[0], &penalty[0], height, width, n_outputs, n_classes,
        &runs[1, 0], &runs[1 + n_classes, 0], &runs[0, 0],
    )
    cdef double value, gain, length, reached
    cdef double* point = &x[0, 0]
    steps = []
    evaluate(p, point, &value)
    for _ in range(max_steps):
        with nogil:
            aim(p, point, &lower[0, 0], &stiffness[0], &step[0], &gain)
        if not gain > tol * value:
            break
        length = 1
        for halvings in range(MOST_HALVINGS):
            for a in range(size):
                trial[a] = point[a] + length * step[a]
            evaluate(p, &trial[0], &reached)
            if reached < value - 2 * SUFFICIENT_DECREASE * length * gain:
                break
            length /= 2
        else:
            break
        for a in range(size):
            point[a] = trial[a]
        value = reached
        steps.append((value, halvings + 1))
    return steps
