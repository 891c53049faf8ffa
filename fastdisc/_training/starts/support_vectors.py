"""A start for the squared hinge on wide data, from equations in the support vectors alone.

If the rows S are those inside the margin, the weights are X_S' a, where
(X_S X_S' + l2 / 2s) a + b = t and the a sum to 0. Rows leave S when their a has the wrong sign,
and join when they fall inside the margin. On long raw rows CG takes thousands of passes instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.memory import MemoryRows

_MOST_SUPPORT = 4000
_FIRST_SUPPORT, _MOST_ROUNDS = 128, 60
# The mean row's curvature over the penalty's. Below this, CG needs few passes.
_LEAST_STIFFNESS = 20
_INSIDE = 1e-9


def support_start(objective: LinearObjective) -> np.ndarray | None:
    """The minimum or a point near it; None where the solver does better alone."""
    rows = objective.rows
    if not (isinstance(rows, MemoryRows) and rows.is_sparse and rows.n_rows <= rows.n_columns):
        return None
    X = rows.read(slice(0, rows.n_rows)).to_scipy()
    y, weight = rows.targets.filled()
    stiffness = float(X.data @ X.data) / len(y) * weight.mean() / objective.l2
    if not _LEAST_STIFFNESS < stiffness < np.inf:
        return None
    X = X.astype(float, copy=False)
    slack = objective.l2 / (2 * weight)  # infinite for a row without weight, which never joins

    def solve(label: int) -> np.ndarray | None:
        return _solve(objective, X, np.where(y == label, 1.0, -1.0), slack)

    outputs = rows.pool.map(solve, range(objective.loss.n_classes)[-objective.loss.n_outputs :])
    solved = [np.zeros(objective.shape[0]) if output is None else output for output in outputs]
    return np.column_stack(solved)


def _solve(
    objective: LinearObjective, X: Any, signs: np.ndarray, slack: np.ndarray
) -> np.ndarray | None:
    shortfalls = np.where(np.isfinite(slack), 1.0, 0.0)
    support = np.empty(0, np.intp)
    gram, point = np.empty((0, 0)), None
    for _ in range(_MOST_ROUNDS):
        objective.rows.pool.check_abandoned()
        shortfalls[support] = 0
        if not len(joining := _joining(shortfalls, signs, max(len(support), _FIRST_SUPPORT))):
            break
        if len(support := np.append(support, joining)) > _MOST_SUPPORT:
            break
        cross = (X[support] @ X[joining].T).toarray()
        gram = np.block([[gram, cross[: len(gram)]], [cross.T]])
        try:
            kept, multiples, intercept = _prune(
                gram, signs[support], slack[support], objective.fit_intercept
            )
        except LinAlgError:
            break
        support, gram = support[kept], gram[np.ix_(kept, kept)]
        point = np.append(X[support].T @ multiples, intercept)
        objective.rows.tally.rows += len(signs)
        shortfalls = np.where(np.isfinite(slack), 1 - signs * (X @ point[:-1] + intercept), 0)
    return point


def _joining(shortfalls: np.ndarray, signs: np.ndarray, most: int) -> np.ndarray:
    """The rows furthest inside the margin, up to half of them from each side."""
    worst = np.argsort(-shortfalls, kind="stable")[: np.count_nonzero(shortfalls > _INSIDE)]
    return np.concatenate([worst[signs[worst] == sign][: most // 2] for sign in (1, -1)])


def _prune(
    gram: np.ndarray, signs: np.ndarray, slack: np.ndarray, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Drops rows until each has the right sign. Returns those kept, their a, and the intercept."""
    kept = np.arange(len(signs))
    while True:
        matrix = gram[kept][:, kept]
        matrix.flat[:: len(kept) + 1] += slack[kept]
        factor = cho_factor(matrix, overwrite_a=True, check_finite=False)
        sides = np.column_stack([signs[kept], np.ones(len(kept))])
        of_signs, of_ones = cho_solve(factor, sides, check_finite=False).T
        intercept = of_signs.sum() / of_ones.sum() if fit_intercept else 0.0
        multiples = of_signs - intercept * of_ones
        if (is_right := multiples * signs[kept] >= 0).all():
            return kept, multiples, intercept
        kept = kept[is_right]
