"""A start for the squared hinge on wide data, from equations in the support vectors alone.

If the rows S are those inside the margin, the weights are X_S' a, where
(X_S X_S' + l2 / 2s) a + b = t and the a sum to 0. Rows leave S when their a has the wrong sign,
and join when they fall inside the margin. On long raw rows CG takes thousands of passes instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.extmath import safe_sparse_dot

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import SquaredHinge
from fastdisc._training import routes
from fastdisc._training.linalg.cholesky import Cholesky
from fastdisc._training.starts.base import Guess, Request, Start

_FIRST_SUPPORT, _MOST_ROUNDS, _ROWS_FOR_A_GUESS = 128, 60, 256
_INSIDE = 1e-9
_MOST_INTERIOR_STEPS, _SHRINKING = 60, 0.1


class SupportVectors(Start):
    """A step is one round of every output."""

    name = "support-vectors"

    @staticmethod
    def applies(request: Request) -> bool:
        source, is_hinge = request.objective.rows, isinstance(request.objective.loss, SquaredHinge)
        most = 1 if source.is_sparse else routes.SUPPORT_ROWS_PER_DENSE_COLUMN
        may_copy = source.is_sparse or source.n_stored <= routes.SUPPORT_MOST_ROWS**2
        is_wide = may_copy and source.n_rows <= most * source.n_columns
        if request.is_warm or not (is_hinge and is_wide and request.is_ridge_problem):
            return False
        objective, rows = request.ridge_problem()
        some = rows.read(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_GUESS + 1))
        squares = some.squared().stored[0].sum() / some.n_rows
        stiffness = (
            squares * objective.baseline.total_weight / rows.n_rows / objective.penalty.ridge
        )
        return bool(routes.SUPPORT_LEAST_STIFFNESS < stiffness < np.inf)

    def guess(self, request: Request) -> Guess | None:
        objective, rows = request.ridge_problem()
        X, centre = rows.read(slice(0, rows.n_rows)).for_users(), np.zeros(rows.n_columns)
        if objective.fit_intercept and not rows.is_sparse:
            X = X - (centre := X.mean(axis=0, dtype=float))
        X = X.astype(float, copy=False)
        (y, weight), loss = rows.targets.filled()[:2], objective.loss
        n_rounds = min(request.settings.max_iter, _MOST_ROUNDS)
        outputs = rows.pool.map(
            lambda label: _solve(objective, X, np.where(y == label, 1.0, -1.0), weight, n_rounds),
            range(loss.n_classes)[-loss.n_outputs :],
        )
        points, values = zip(*outputs, strict=True)
        n_steps = max(map(len, values)) - 1
        for step in range(1, n_steps + 1):
            request.progress.record(sum(own[min(step, len(own) - 1)] for own in values))
        x = np.column_stack(points)
        x[-1] -= centre @ x[:-1]
        return Guess(x, n_steps) if n_steps else None


def _solve(
    objective: LinearObjective, X: Any, signs: np.ndarray, weight: np.ndarray, n_rounds: int
) -> tuple[np.ndarray, list[float]]:
    """One output's weights, and its objective at 0 and after each round."""
    slack = objective.penalty.ridge / (2 * weight)
    shortfalls = np.where(weight > 0, 1.0, 0.0)  # a row without weight never joins
    support, gram = np.empty(0, np.intp), np.empty((0, 0))
    point, values = np.zeros(objective.shape[0]), [float(weight.sum())]
    dual, is_careful = 0.0, False
    for _ in range(n_rounds):
        objective.rows.pool.check_abandoned()
        shortfalls[support] = 0
        if not len(joining := _joining(shortfalls, signs, max(len(support), _FIRST_SUPPORT))):
            break
        if len(support := np.append(support, joining)) > routes.SUPPORT_MOST_ROWS:
            break
        cross = safe_sparse_dot(X[support], X[joining].T, dense_output=True)
        gram = np.block([[gram, cross[: len(gram)]], [cross.T]])
        problem = gram, signs[support], slack[support], objective.fit_intercept
        pruned = None if is_careful else _prune(*problem, np.arange(len(support)))
        # The sum of |a| is the dual objective, which must rise or the rounds could cycle.
        if is_careful := pruned is None or np.abs(pruned[1]).sum() <= dual:
            pruned = _prune(*problem, _interior_support(*problem))
        if pruned is None or np.abs(pruned[1]).sum() <= dual:
            break
        (kept, multiples, intercept), dual = pruned, np.abs(pruned[1]).sum()
        support, gram = support[kept], gram[np.ix_(kept, kept)]
        point = np.append(X[support].T @ multiples, intercept)
        objective.rows.tally.rows += len(signs)
        shortfalls = np.maximum(1 - signs * (X @ point[:-1] + intercept), 0) * (weight > 0)
        values.append(float(weight @ shortfalls**2) + objective.penalty.value(point[:-1]))
    return point, values


def _joining(shortfalls: np.ndarray, signs: np.ndarray, most: int) -> np.ndarray:
    """The rows furthest inside the margin, up to half of them from each side."""
    worst = np.argsort(-shortfalls, kind="stable")[: np.count_nonzero(shortfalls > _INSIDE)]
    return np.concatenate([worst[signs[worst] == sign][: most // 2] for sign in (1, -1)])


def _prune(
    gram: np.ndarray, signs: np.ndarray, slack: np.ndarray, fit_intercept: bool, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Drops rows until each has the right sign. Returns those kept, their a, and the intercept."""
    while len(kept):
        matrix = gram[kept][:, kept]
        matrix.flat[:: len(kept) + 1] += slack[kept]
        if (factor := Cholesky.of(matrix)) is None:
            return None
        (of_signs,), (of_ones,) = factor.solve(signs[kept]), factor.solve(np.ones(len(kept)))
        intercept = of_signs.sum() / of_ones.sum() if fit_intercept else 0.0
        multiples = of_signs - intercept * of_ones
        if (is_right := multiples * signs[kept] >= 0).all():
            return kept, multiples, intercept
        kept = kept[is_right]
    return None


def _interior_support(
    gram: np.ndarray, signs: np.ndarray, slack: np.ndarray, fit_intercept: bool
) -> np.ndarray:
    """The support vectors among these rows, by a primal-dual interior-point method.

    It minimises u'Qu / 2 - sum(u) over u = t a >= 0, while the products of u with the rows' leads
    over the margin shrink to 0 together (Nocedal and Wright, section 16.6).
    """
    Q = gram * signs * signs[:, None] + np.diag(slack)
    u, leads = 1 / Q.diagonal(), np.ones(len(signs))
    for _ in range(_MOST_INTERIOR_STEPS):
        if u @ leads < _INSIDE * u.sum() or not (factor := Cholesky.of(Q + np.diag(leads / u))):
            break
        barrier = _SHRINKING * (u @ leads) / len(u) / u
        (step,), (of_signs,) = factor.solve(1 - Q @ u + barrier), factor.solve(signs)
        step -= fit_intercept * signs @ (u + step) / (signs @ of_signs) * of_signs
        change = barrier - leads * (1 + step / u)
        length = 0.99 / max(0.99, -(step / u).min(), -(change / leads).min())
        u, leads = u + length * step, leads + length * change
    return np.flatnonzero(u > leads * u.mean())
