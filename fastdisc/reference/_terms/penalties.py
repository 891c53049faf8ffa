"""What a learnt penalty for each group of columns must satisfy.

With the L2 strengths r and the Hessian H, a weight counts as 1 - r inv(H)_ii effective parameters.
The marginal likelihood is stationary where each group's sum of r w^2 equals its sum of those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fastdisc.reference._algebra import Row, Vector, dot, entries
from fastdisc.reference._logistic import log_probabilities


def column_unit(values: Sequence[float], weights: Sequence[float]) -> float:
    """Twice the standard deviation, or the typical size if over 3/4 of the rows hold 0.

    The typical size is the geometric mean of those other than 0. The deviation is held to 10 of it.
    """
    pairs = [(value, s) for value, s in zip(values, weights, strict=True) if s]
    total = math.fsum(s for _, s in pairs)
    if not (filled := math.fsum(s for value, s in pairs if value) / total):
        return 1.0
    mean = math.fsum(value * s for value, s in pairs) / total
    spread = math.sqrt(math.fsum((value - mean) ** 2 * s for value, s in pairs) / total)
    logs = math.fsum(math.log(abs(value)) * s for value, s in pairs if value)
    typical = math.exp(logs / filled / total)
    spread = min(spread if spread > 1e-11 * abs(mean) else 1.0, 10 * typical)
    return typical if filled < 1 / 4 else 2 * spread


def effective_parameters(
    X: Sequence[Row],
    probabilities: Sequence[Vector],
    weights: Sequence[float],
    strengths: Sequence[float],
    fit_intercept: bool = True,
) -> Vector:
    """For each column, summed over the classes. Each row has a probability for every class."""
    width, n_classes = len(strengths) + 1, len(probabilities[0])
    classes = range(n_classes == 2, n_classes)
    ridges = [*strengths, 0.0] * len(classes)
    H = [[r * (i == j) for j in range(len(ridges))] for i, r in enumerate(ridges)]
    for row, p, s in zip(X, probabilities, weights, strict=True):
        x = [*entries(row), (width - 1, float(fit_intercept))]
        for a, k in enumerate(classes):
            for b, m in enumerate(classes[: a + 1]):
                curvature = s * p[k] * ((k == m) - p[m])
                for i, u in x:
                    line = H[a * width + i]
                    for j, v in x:
                        line[b * width + j] += curvature * u * v
    counts = [1 - r * variance for r, variance in zip(ridges, _inverse_diagonal(H), strict=True)]
    return [math.fsum(counts[j::width]) for j in range(width - 1)]


def variance_changes(
    ratios: Sequence[float], shown: Sequence[float], effective: Sequence[float], n_weights: int
) -> Vector:
    """The factor on each column's variance that would make its weights equal their posterior mean.

    A column has `n_weights` weights w, with `effective` parameters among them. Its variance C is
    `ratios` times its group's, and `shown` holds |w|^2 / C. The log ratios are normal, with a mean
    near 0 and one of five variances.
    """
    logs = [i / 2 for i in range(-28, 29)]
    pairs = [(i / 2, v) for i in range(-12, 13) for v in (1e-3, 1, 2, 4, 8)]
    priors = [_normalised([-((t - m) ** 2) / (2 * v) for t in logs]) for m, v in pairs]
    log_chances, columns = [-(m**2) / 16 for m, _ in pairs], []
    for ratio, squares, count in zip(ratios, shown, effective, strict=True):
        share = min(max(count / n_weights, 0), 1 - 1e-12)
        # A factor r on the variance multiplies the weights by r / d.
        tried = [(r, 1 - share + share * r) for r in (math.exp(t) / ratio for t in logs)]
        gains = [(squares * (r - 1) / d - n_weights * math.log(d)) / 2 for r, d in tried]
        fits = _normalised(gains)
        by_prior = [max(dot(fits, prior), 1e-300) for prior in priors]
        log_chances = [a + math.log(b) for a, b in zip(log_chances, by_prior, strict=True)]
        columns.append((tried, fits, by_prior))
    chances, changes = _normalised(log_chances), []
    for tried, fits, by_prior in columns:
        given_others = [a / b for a, b in zip(chances, by_prior, strict=True)]
        posterior = [fit * dot(given_others, at) for fit, *at in zip(fits, *priors, strict=True)]
        changes.append(
            dot(posterior, [r / d for r, d in tried]) / dot(posterior, [1 / d for _, d in tried])
        )
    return changes


def _normalised(logs: Vector) -> Vector:
    return [math.exp(value) for value in log_probabilities(logs)]


def _inverse_diagonal(A: list[Vector]) -> Vector:
    """From A = L L', reading A's lower triangle. An unknown that depends on others is held at 0."""
    L: list[Vector] = []
    for i, line in enumerate(A):
        row: Vector = []
        for j in range(i):
            row.append((line[j] - dot(row, L[j])) / L[j][j])
        pivot = line[i] - dot(row, row)
        L.append([*row, math.sqrt(pivot) if pivot > 1e-13 * line[i] else math.inf])
    diagonal = []
    for first in range(len(A)):
        column: Vector = []  # of inv(L), from its diagonal down
        for i in range(first, len(A)):
            column.append(((i == first) - dot(column, L[i][first:i])) / L[i][i])
        diagonal.append(dot(column, column))
    return diagonal
