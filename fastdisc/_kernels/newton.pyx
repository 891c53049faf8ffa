# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Damped Newton steps for two-class logistic regression, on a table small enough for the cache."""

from libc.math cimport exp, fabs, fmax, log1p, sqrt
from libc.stdint cimport int64_t

import numpy as np

cdef extern from "vectors.h":
    ctypedef void cloned "CLONED void"
    double any_order_dot(const double* a, const double* b, int64_t count) noexcept nogil

cdef enum:
    MOST_HALVINGS = 8

cdef double SUFFICIENT_DECREASE = 0.01
# A pivot below this share of its diagonal is mostly rounding error.
cdef double LEAST_PIVOT = 1e-11


cdef struct Problem:
    # A run of `height` values for each of `width` parameters.
    const double* columns
    const double* weight
    const double* penalty
    int64_t height
    int64_t width
    # Each row's derivatives at the last point evaluated, and room for one more run.
    double* slopes
    double* curvatures
    double* spare


cdef cloned evaluate(Problem p, const double* x, double* value) noexcept nogil:
    cdef int64_t i, j
    cdef double tail, share, total = 0
    cdef double* margins = p.spare
    for i in range(p.height):
        margins[i] = 0
    for j in range(p.width):
        total += p.penalty[j] * x[j] * x[j] / 2
        for i in range(p.height):
            margins[i] += x[j] * p.columns[j * p.height + i]
    for i in range(p.height):
        tail = exp(-fabs(margins[i]))
        share = p.weight[i] / (1 + tail)
        total += p.weight[i] * (log1p(tail) + fmax(-margins[i], 0))
        p.slopes[i] = -share * (1 if margins[i] < 0 else tail)
        p.curvatures[i] = share * tail / (1 + tail)
    value[0] = total


cdef cloned aim(
    Problem p, const double* x, double* lower, double* step, double* gain
) noexcept nogil:
    """Newton's step, and the decrease that it promises; 0 if the Hessian is too near singular."""
    cdef int64_t i, j, k
    cdef double entry = 0, rest = 0, squares = 0
    cdef const double* column
    cdef double* row
    gain[0] = 0
    # Each row of the Hessian is factored, and solved forwards, as soon as it is known.
    for j in range(p.width):
        column, row = p.columns + j * p.height, lower + j * p.width
        for i in range(p.height):
            p.spare[i] = p.curvatures[i] * column[i]
        for k in range(j + 1):
            entry = any_order_dot(p.spare, p.columns + k * p.height, p.height)
            entry += p.penalty[j] if k == j else 0
            rest = entry - any_order_dot(row, lower + k * p.width, k)
            if k < j:
                row[k] = rest / lower[k * p.width + k]
        if not rest > LEAST_PIVOT * entry:
            return
        row[j] = sqrt(rest)
        entry = any_order_dot(p.slopes, column, p.height) + p.penalty[j] * x[j]
        step[j] = -(entry + any_order_dot(row, step, j)) / row[j]
        squares += step[j] * step[j]
    for j in range(p.width - 1, -1, -1):
        step[j] /= lower[j * p.width + j]
        for k in range(j):
            step[k] -= step[j] * lower[j * p.width + k]
    gain[0] = squares / 2


def descend(
    const double[:, ::1] columns, const double[::1] weight, const double[::1] penalty,
    double[::1] x, double tol, int64_t max_steps,
):
    """Lowers the sum of weight * log(1 + exp(-x @ columns)) and penalty * x^2 / 2, moving x.

    It stops when a step promises less than `tol` of the objective, or fails. Returns each step's
    objective and how often it read the rows.
    """
    cdef int64_t width = columns.shape[0], height = columns.shape[1], j, halvings
    if not (0 < width == len(penalty) == len(x) and 0 < height == len(weight)):
        raise ValueError("The arrays differ in length.")
    cdef double[:, ::1] by_row = np.empty((3, height)), lower = np.empty((width, width))
    cdef double[::1] step = np.empty(width), trial = np.empty(width)
    cdef Problem p = Problem(
        &columns[0, 0], &weight[0], &penalty[0], height, width,
        &by_row[0, 0], &by_row[1, 0], &by_row[2, 0],
    )
    cdef double value, gain, length, reached
    steps = []
    evaluate(p, &x[0], &value)
    for _ in range(max_steps):
        with nogil:
            aim(p, &x[0], &lower[0, 0], &step[0], &gain)
        if not gain > tol * value:
            break
        length = 1
        for halvings in range(MOST_HALVINGS):
            for j in range(width):
                trial[j] = x[j] + length * step[j]
            evaluate(p, &trial[0], &reached)
            if reached < value - 2 * SUFFICIENT_DECREASE * length * gain:
                break
            length /= 2
        else:
            break
        x[:], value = trial, reached
        steps.append((value, halvings + 1))
    return steps
