"""Coordinate descent on a quadratic plus an L1 penalty, from its matrix or from sparse columns.

Sparse columns come as the `Csr` of the transposed data. Weight e belongs to the column `column[e]`
and the output `output[e]`. With one output, a row's Hessian is its `curvature`. With several,
`curvature` holds weight * p, and the Hessian is weight * (diag(p) - p p').
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._kernels.jit import kernel, prefetch, row_helper
from fastdisc._kernels.products import Csr

_VALUES_AHEAD = 256


class Columns(NamedTuple):
    values: Csr
    column: np.ndarray
    output: np.ndarray
    #: These two are outputs by rows.
    curvature: np.ndarray
    probability: np.ndarray


@row_helper
def _shrunk(weight: float, slope: float, curvature: float, l1: float) -> float:
    """The best value of one weight, were it not bounded."""
    pull = curvature * weight - slope
    if pull > l1:
        return weight - (slope + l1) / curvature
    if pull < -l1:
        return weight - (slope - l1) / curvature
    return 0.0


@kernel
def sweep_matrix(
    matrix: np.ndarray,
    l1: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
) -> float:
    """Updates each weight, and the quadratic's `slopes`. Returns the sum of curvature * move^2."""
    moved = 0.0
    for e in range(len(weights)):
        new = min(max(_shrunk(weights[e], slopes[e], matrix[e, e], l1[e]), lower[e]), upper[e])
        move, weights[e] = new - weights[e], new
        if move != 0.0:
            moved += matrix[e, e] * move * move
            for other in range(len(weights)):
                slopes[other] += move * matrix[e, other]
    return moved


@row_helper
def _push(columns: Columns, e: int, move: float, scores: np.ndarray) -> None:
    """Adds a move to `scores`, whose last row is each data row's mean score under p."""
    data, rows, indptr = columns.values
    j, k = columns.column[e], columns.output[e]
    own, mean, probability = scores[k], scores[-1], columns.probability[k]
    if len(scores) == 2:
        for entry in range(indptr[j], indptr[j + 1]):
            own[rows[entry]] += move * data[entry]
    else:
        for entry in range(indptr[j], indptr[j + 1]):
            i, change = rows[entry], move * data[entry]
            own[i] += change
            mean[i] += change * probability[i]


@row_helper
def _pull(columns: Columns, e: int, scores: np.ndarray) -> float:
    """Entry e of the Hessian times the moves behind `scores`."""
    data, rows, indptr = columns.values
    j, k = columns.column[e], columns.output[e]
    own, mean, curvature = scores[k], scores[-1], columns.curvature[k]
    total = 0.0
    if len(scores) == 2:
        for entry in range(indptr[j], indptr[j + 1]):
            total += data[entry] * curvature[rows[entry]] * own[rows[entry]]
    else:
        for entry in range(indptr[j], indptr[j + 1]):
            i = rows[entry]
            total += data[entry] * curvature[i] * (own[i] - mean[i])
    return total


@row_helper
def _prefetch_start(columns: Columns, e: int) -> None:
    """Most columns are too short for the processor to notice that they are read in order."""
    data, rows, indptr = columns.values
    first, end = np.intp(indptr[columns.column[e]]), np.intp(indptr[columns.column[e] + 1])
    for entry in range(first, min(end, first + _VALUES_AHEAD), 16):
        prefetch(data, entry)
        prefetch(data, entry + 8)
        prefetch(rows, entry)


@kernel
def push_moves(columns: Columns, chosen: np.ndarray, moves: np.ndarray, scores: np.ndarray) -> None:
    for e in chosen:
        if moves[e] != 0.0:
            _push(columns, e, moves[e], scores)


@kernel
def pull_slopes(columns: Columns, chosen: np.ndarray, pulls: np.ndarray, out: np.ndarray) -> None:
    """The chosen weights' entries of X' pulls, where `pulls` is outputs by rows."""
    data, rows, indptr = columns.values
    for e in chosen:
        j, own, total = columns.column[e], pulls[columns.output[e]], 0.0
        for entry in range(indptr[j], indptr[j + 1]):
            total += data[entry] * own[rows[entry]]
        out[e] = total


@kernel
def column_curvatures(
    columns: Columns,
    chosen: np.ndarray,
    own: np.ndarray,
    by_row: np.ndarray,
    diagonal: np.ndarray,
    cross: np.ndarray,
) -> None:
    """Fills the chosen weights' entries on the Hessian's diagonal, and those with intercepts.

    `own` is the diagonal of each row's Hessian, outputs by rows; `by_row` is p, rows by outputs.
    """
    data, rows, indptr = columns.values
    for e in chosen:
        j, k = columns.column[e], columns.output[e]
        first = second = 0.0
        for entry in range(indptr[j], indptr[j + 1]):
            term = data[entry] * own[k, rows[entry]]
            first += term
            second += term * data[entry]
        if len(own) > 1:
            for entry in range(indptr[j], indptr[j + 1]):
                term = data[entry] * columns.curvature[k, rows[entry]]
                for other in range(len(own)):
                    cross[e, other] -= term * by_row[rows[entry], other]
        diagonal[e], cross[e, k] = second, first


@kernel
def sweep_columns(
    columns: Columns,
    order: np.ndarray,
    l1: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    gradient: np.ndarray,
    diagonal: np.ndarray,
    ridge: np.ndarray,
    cross: np.ndarray,
    response: np.ndarray,
    origin: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    intercepts: np.ndarray,
) -> float:
    """As `sweep_matrix`, for a quadratic about `origin` whose intercepts follow every move."""
    moved = 0.0
    for place, e in enumerate(order):
        _prefetch_start(columns, order[min(place + 1, len(order) - 1)])
        slope = gradient[e] + ridge[e] * (weights[e] - origin[e]) + _pull(columns, e, scores)
        for k in range(len(intercepts)):
            slope += cross[e, k] * intercepts[k]
        new = min(max(_shrunk(weights[e], slope, diagonal[e], l1[e]), lower[e]), upper[e])
        move, weights[e] = new - weights[e], new
        if move != 0.0:
            moved += diagonal[e] * move * move
            _push(columns, e, move, scores)
            for k in range(len(intercepts)):
                intercepts[k] += move * response[e, k]
    return moved


@kernel
def count_columns(X: Csr, counts: np.ndarray) -> None:
    for entry in range(X.indptr[0], X.indptr[-1]):
        counts[X.indices[entry]] += 1


@kernel
def fill_columns(X: Csr, start: int, by_column: Csr, ends: np.ndarray) -> bool:
    """Appends the rows from `start` at each column's `ends`. Returns whether they stayed inside."""
    data, rows, _ = by_column
    for i in range(len(X.indptr) - 1):
        for entry in range(X.indptr[i], X.indptr[i + 1]):
            j = np.intp(X.indices[entry])
            place = ends[j]
            if place >= np.uint64(len(data)):
                return False
            data[place], rows[place], ends[j] = X.data[entry], start + i, place + np.uint64(1)
    return True
