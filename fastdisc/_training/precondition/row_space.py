"""Least squares on wide sparse data: the Hessian, inverted through a matrix of rows by rows.

For the weighted, centred and scaled rows Z, Woodbury's identity gives
inv(I + Z'Z) = I - Z' inv(I + ZZ') Z.
"""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import rows_per_product
from fastdisc._objectives.objective import CONSTANT_SPREAD, NO_DRIFT, Objective, reciprocal_or_zero
from fastdisc._training import routes
from fastdisc._training.linalg.cholesky import Cholesky
from fastdisc._training.precondition.base import Context, Preconditioner

# The penalty is raised by this share of each column's squares, or the subtraction above would
# leave no digits.
_RIDGE = 1e-8


class RowSpaceHessian(Preconditioner):
    name, is_whole, is_final = "row-space", True, True

    def __init__(self, objective: Objective, x: np.ndarray) -> None:
        moments = objective.moments(x)
        super().__init__(objective, moments, moments.mean)
        self.drift = lambda x, step: NO_DRIFT
        X, weight = _all_rows(objective)
        mean, scatter = moments.mean[:, 0].copy(), moments.scatter[:, 0].copy()
        # Centring after the product would cancel on columns that are mostly filled.
        filled = np.flatnonzero(mean**2 * weight.sum() > scatter)
        centred = X[:, filled].toarray() - mean[filled]
        scatter[filled] = weight @ centred**2
        scatter[scatter <= weight.sum() * (CONSTANT_SPREAD * mean) ** 2] = 0
        penalty = objective.penalty.diagonal(len(mean))[:, 0]
        self._unit = np.sqrt(reciprocal_or_zero(penalty + _RIDGE * scatter))
        self._added, self._slackness = _RIDGE * scatter, reciprocal_or_zero(penalty)
        self._root = np.sqrt(weight)
        self._filled, self._centred = filled, centred * self._root[:, None] * self._unit[filled]
        unit = self._unit.copy()
        unit[filled] = 0
        #: Outside `_filled`, Z is `_rest` less the outer product of `_root` and `_shift`.
        self._rest = sp.csr_array(sp.diags_array(self._root) @ X @ sp.diags_array(unit))
        self._shift = mean * unit
        self._inner = Cholesky(
            {(0, 0): self._inner_matrix()}, np.ones(len(weight)), objective.rows.pool
        )

    @classmethod
    def least_cost(cls, context: Context) -> float:
        rows = context.objective.rows
        is_short = rows.n_rows <= min(rows.n_columns, rows.capacity, routes.ROW_SPACE_MOST_ROWS)
        if not (context.objective.loss.is_quadratic and rows.is_sparse and is_short):
            return math.inf
        return costs.factoring(1, 1, rows.n_rows) + rows.n_stored * rows.n_rows / 2

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Self, float]:
        return cls(context.objective, x), cls.least_cost(context)

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        """An outlier can make the added ridge R far larger than the penalty.

        For the true Hessian, the solution d leaves the residual R d, which the penalty bounds.
        """
        residual = self._added[:, None] * solved[:-1]
        hidden = np.vdot(residual, solved[:-1] + self._slackness[:, None] * residual)
        return float(np.vdot(gradient, solved) + hidden)

    def _inner_matrix(self) -> np.ndarray:
        """I + ZZ'"""
        n_rows, pool = len(self._root), self._objective.rows.pool
        matrix, transposed = np.empty((n_rows, n_rows)), self._rest.T.tocsr()
        cross = self._rest @ self._shift - self._root * (self._shift @ self._shift / 2)
        left = np.column_stack([self._centred, -cross, -self._root])
        right = np.column_stack([self._centred, self._root, cross])
        height = rows_per_product(n_rows)

        def fill(start: int) -> None:
            pool.check_abandoned()
            rows = slice(start, start + height)
            matrix[rows] = (self._rest[rows] @ transposed).toarray() + left[rows] @ right.T

        pool.map(fill, list(range(0, n_rows, height)))
        matrix.ravel()[:: n_rows + 1] += 1
        return matrix

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        step = gradient[:-1]
        step *= self._unit[:, None]
        by_row = self._rest @ step + self._centred @ step[self._filled]
        by_row -= np.outer(self._root, self._shift @ step)
        by_row = np.concatenate([self._inner.solve(column) for column in by_row.T]).T
        step -= self._rest.T @ by_row - np.outer(self._shift, self._root @ by_row)
        step[self._filled] -= self._centred.T @ by_row
        step *= self._unit[:, None]
        gradient[-1] /= self.total
        return gradient


def _all_rows(objective: Objective) -> tuple[Any, np.ndarray]:
    rows, weights = objective.rows.collect(lambda b: (np.arange(len(b.y)), b.weight.copy()))
    return rows.read(np.arange(rows.n_rows)).to_scipy().astype(float, copy=False), np.concatenate(
        weights
    )
