"""Standard errors of a logistic model, from the inverse of its Hessian.

With class 0 as the reference, a row x = [1, columns] of weight s and probabilities p adds
s p_k (delta_km - p_m) x x' to block (k, m) of the Hessian, for the other classes k and m.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

from fastdisc.reference._algebra import Row, Vector, check_labels, dot, solve_by_cholesky


def logistic_summary(
    X: Sequence[Row],
    y: Sequence[int],
    coef: list[Vector],
    intercept: Vector,
    sample_weight: Sequence[float] | None = None,
    *,
    level: float = 0.95,
    fit_intercept: bool = True,
) -> dict[str, Any]:
    """The "deviance" and "aic", and the lists "coef", "stderr", "z", "p", "low" and "high".

    These run through the classes after the first, each with its intercept first.
    """
    check_labels(y, len(coef))
    by_class = [[w0, *w] if fit_intercept else w for w, w0 in zip(coef, intercept, strict=True)]
    if len(by_class) > 1:
        by_class = [[a - b for a, b in zip(w, by_class[0], strict=True)] for w in by_class[1:]]
    estimates = [value for w in by_class for value in w]
    places = [(k, j) for k, w in enumerate(by_class, 1) for j in range(len(w))]
    hessian, deviance = [[0.0] * len(places) for _ in places], 0.0
    weights = [1.0] * len(y) if sample_weight is None else sample_weight
    for row, label, s in zip(X, y, weights, strict=True):
        cells = [row.get(j, 0.0) for j in range(len(coef[0]))] if isinstance(row, dict) else row
        x = [1.0, *cells] if fit_intercept else list(cells)
        scores = [0.0, *(dot(w, x) for w in by_class)]
        log_total = max(scores) + math.log(sum(math.exp(g - max(scores)) for g in scores))
        p = [math.exp(g - log_total) for g in scores]
        deviance += 2 * s * (log_total - scores[label])
        for line, (k, i) in zip(hessian, places, strict=True):
            for place, (m, j) in enumerate(places):
                line[place] += s * p[k] * ((k == m) - p[m]) * x[i] * x[j]

    stderr = [
        math.sqrt(solve_by_cholesky(hessian, [float(other == place) for other in places])[i])
        for i, place in enumerate(places)
    ]
    pairs, quantile = (
        list(zip(estimates, stderr, strict=True)),
        NormalDist().inv_cdf((1 + level) / 2),
    )
    return {
        "coef": estimates,
        "stderr": stderr,
        "z": [value / error for value, error in pairs],
        "p": [math.erfc(abs(value / error) / math.sqrt(2)) for value, error in pairs],
        "low": [value - quantile * error for value, error in pairs],
        "high": [value + quantile * error for value, error in pairs],
        "deviance": deviance,
        "aic": deviance + 2 * len(estimates),
    }
