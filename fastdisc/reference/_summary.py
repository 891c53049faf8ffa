"""Standard errors and leave-one-out scores of a logistic model, from the inverse of its Hessian.

A row x = [1, columns] of weight s and probabilities p adds s p_k (delta_km - p_m) x x' to block
(k, m) of the Hessian H, and has the gradient s (p_k - [label = k]) x for class k. `ridge` adds to
the diagonal: it is 1 / C, or a list with that for each column. Class 0's weights stay fixed, but
for softmax's penalised ones.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

from fastdisc.reference._algebra import (
    Row,
    Vector,
    add_multiple,
    check_labels,
    dot,
    solve_by_cholesky,
)


class _Derivatives(NamedTuple):
    """A place is a class and a position in x."""

    places: list[tuple[int, int]]
    #: Each class's weights, and the penalty's second derivative at each place.
    by_class: list[Vector]
    ridges: Vector
    hessian: list[Vector]
    #: For each row: x, each class's score, the gradient, and its part of the Hessian.
    rows: list[tuple[Vector, Vector, Vector, list[Vector]]]


def _derivatives(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    weights: Sequence[float],
    fit_intercept: bool,
    ridge: float | Sequence[float],
    offset: Sequence[Sequence[float]] | None,
) -> _Derivatives:
    check_labels(y, len(coef))
    width, first = len(coef[0]), [0.0] * (len(coef) == 1)
    by_class = [[w0, *w] if fit_intercept else w for w, w0 in zip(coef, intercept, strict=True)]
    by_class = [[0.0] * len(by_class[0])] * len(first) + by_class
    ridges = [0.0] * fit_intercept + (
        list(ridge) if isinstance(ridge, Sequence) else [ridge] * width
    )
    places = [
        (k, j)
        for k in range(len(by_class))
        for j in range(len(ridges))
        if k or (ridges[j] and len(coef) > 1)
    ]
    hessian, rows = [[ridges[a[1]] * (a == b) for b in places] for a in places], []
    offsets = [[0.0] * len(coef)] * len(y) if offset is None else offset
    for row, label, s, own in zip(X, y, weights, offsets, strict=True):
        cells = [row.get(j, 0.0) for j in range(width)] if isinstance(row, dict) else row
        x = [1.0, *cells] if fit_intercept else list(cells)
        scores = [dot(w, x) + shift for w, shift in zip(by_class, [*first, *own], strict=True)]
        p = [math.exp(-_loss(scores, k)) for k in range(len(scores))]
        part = [[s * p[k] * ((k == m) - p[m]) * x[i] * x[j] for m, j in places] for k, i in places]
        hessian = [add_multiple(a, 1, b) for a, b in zip(hessian, part, strict=True)]
        rows.append((x, scores, [s * (p[k] - (k == label)) * x[j] for k, j in places], part))
    return _Derivatives(places, by_class, [ridges[j] for _, j in places], hessian, rows)


def _loss(scores: Vector, label: int) -> float:
    top = max(scores)
    return top + math.log(sum(math.exp(score - top) for score in scores)) - scores[label]


def logistic_summary(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    sample_weight: Sequence[float] | None = None,
    *,
    level: float = 0.95,
    fit_intercept: bool = True,
    ridge: float | Sequence[float] = 0.0,
    offset: Sequence[Sequence[float]] | None = None,
    cov: str = "model",
    groups: Sequence[Hashable] | None = None,
) -> dict[str, Any]:
    """The "deviance" and "aic", the lists "coef", "stderr", "z", "p", "low" and "high", and the
    "covariance".

    These run through the classes after the first, each with its intercept first. The covariance is
    inv(H) for cov="model". Otherwise it is inv(H) B inv(H), where B adds up the outer squares of
    the rows' gradients, or for "cluster" G / (G - 1) times those of their sums in the G `groups`.
    """
    weights = [1.0] * len(y) if sample_weight is None else sample_weight
    found = _derivatives(X, y, coef, intercept, weights, fit_intercept, ridge, offset)
    places, base = found.places, found.by_class[0]
    listed = [(k, j) for k, j in places if k]
    estimates = [found.by_class[k][j] - base[j] for k, j in listed]
    contrasts = [[float((at == (k, j)) - (at == (0, j))) for at in places] for k, j in listed]
    solved = [solve_by_cholesky(found.hessian, contrast) for contrast in contrasts]
    if cov == "model":
        covariance = [[dot(a, b) for b in solved] for a in contrasts]
    else:
        sums: dict[Hashable, Vector] = {}
        clusters = range(len(y)) if groups is None else groups
        for cluster, s, (_, _, gradient, _) in zip(clusters, weights, found.rows, strict=True):
            if s:
                sums[cluster] = add_multiple(sums.get(cluster, [0.0] * len(places)), 1, gradient)
        moves = [[dot(line, total) for total in sums.values()] for line in solved]
        factor = len(sums) / (len(sums) - 1) if cov == "cluster" else 1
        covariance = [[factor * dot(a, b) for b in moves] for a in moves]

    losses = (_loss(row[1], label) for row, label in zip(found.rows, y, strict=True))
    deviance = 2 * dot(list(weights), list(losses))
    n_parameters = sum(
        1 - solve_by_cholesky(found.hessian, [own * (at == place) for at in places])[i]
        for i, (place, own) in enumerate(zip(places, found.ridges, strict=True))
    )
    stderr = [math.sqrt(line[i]) for i, line in enumerate(covariance)]
    pairs = list(zip(estimates, stderr, strict=True))
    quantile = NormalDist().inv_cdf((1 + level) / 2)
    return {
        "coef": estimates,
        "stderr": stderr,
        "z": [value / error for value, error in pairs],
        "p": [math.erfc(abs(value / error) / math.sqrt(2)) for value, error in pairs],
        "low": [value - quantile * error for value, error in pairs],
        "high": [value + quantile * error for value, error in pairs],
        "covariance": covariance,
        "deviance": deviance,
        "aic": deviance + 2 * n_parameters,
    }


def logistic_leave_one_out(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    sample_weight: Sequence[float] | None = None,
    *,
    fit_intercept: bool = True,
    ridge: float | Sequence[float] = 0.0,
    offset: Sequence[Sequence[float]] | None = None,
    ranges: Sequence[tuple[float, float]] | None = None,
) -> dict[str, Any]:
    """Each row's "scores" and "loss" after one Newton step without it, and its "leverage".

    Without row i the gradient is -g_i and the Hessian H - H_i. The leverage is the trace of
    inv(H) H_i. Softmax's scores move by amounts that add up to 0.

    With two classes, `ranges` holds each column's least and greatest weight: its bounds, or under
    L1 its side of 0. The step stops there, and the intercept makes up for that at the mean row.
    A leverage above 0.99 then counts as 0.99.
    """
    weights = [1.0] * len(y) if sample_weight is None else sample_weight
    found = _derivatives(X, y, coef, intercept, weights, fit_intercept, ridge, offset)
    mean = [own / found.hessian[0][0] * fit_intercept for own in found.hessian[0]]
    result: dict[str, Any] = {"scores": [], "loss": [], "leverage": []}
    for label, (x, scores, gradient, part) in zip(y, found.rows, strict=True):
        hat = (solve_by_cholesky(found.hessian, line) for line in part)
        result["leverage"].append(leverage := sum(line[i] for i, line in enumerate(hat)))
        share = 1.0 if ranges is None else 0.99 / max(leverage, 0.99)
        without = [add_multiple(a, -share, b) for a, b in zip(found.hessian, part, strict=True)]
        moves = [0.0] * len(scores)
        for (k, j), step in zip(found.places, solve_by_cholesky(without, gradient), strict=True):
            moves[k] += step * x[j]
            if ranges is not None and j >= fit_intercept:
                (low, high), new = ranges[j - fit_intercept], found.by_class[k][j] + step
                moves[k] -= (new - min(max(new, low), high)) * (x[j] - mean[j])
        common = sum(moves) / len(moves) if len(coef) > 1 else 0.0
        moved = [score + move - common for score, move in zip(scores, moves, strict=True)]
        result["scores"].append(moved[-len(coef) :])
        result["loss"].append(_loss(moved, label))
    return result
