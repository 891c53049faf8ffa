"""A quadratic's Hessian on wide sparse data, inverted through a matrix of rows by rows.

For the weighted and centred rows Z, inv(I + Z'Z) = I - Z' inv(I + ZZ') Z.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import CONSTANT_SPREAD, NO_DRIFT, rows_per_product
from fastdisc._objectives.linear import LinearObjective, reciprocal_or_zero
from fastdisc._training.linalg.cholesky import Factor
from fastdisc._training.precondition.kinds import Hessian, Preconditioner
from fastdisc._training.precondition.policy import RowLadder
from fastdisc._training.starts.sample import RowStart

#: The matrix and its factor then take 1 GB.
MOST_ROWS = 8000
# The penalty is raised by this share of each column's squares, or the subtraction above would
# leave no digits.
_RIDGE = 1e-8


class RowSpaceHessian(Hessian):
    def __init__(self, objective: LinearObjective, x: np.ndarray) -> None:
        moments = objective.moments(x)
        Preconditioner.__init__(self, objective, moments, moments.mean)
        self.drift, self.is_nearly_singular = lambda x, step: NO_DRIFT, False
        X, weight = _all_rows(objective)
        mean, scatter = moments.mean[:, 0].copy(), moments.scatter[:, 0].copy()
        # Centring after the product would cancel on columns that are mostly filled.
        filled = np.flatnonzero(mean**2 * weight.sum() > scatter)
        centred = X[:, filled].toarray() - mean[filled]
        scatter[filled] = weight @ centred**2
        scatter[scatter <= weight.sum() * (CONSTANT_SPREAD * mean) ** 2] = 0
        self._unit = np.sqrt(reciprocal_or_zero(objective.l2 + _RIDGE * scatter))
        self._root = np.sqrt(weight)
        self._filled, self._centred = filled, centred * self._root[:, None] * self._unit[filled]
        unit = self._unit.copy()
        unit[filled] = 0
        #: Outside `_filled`, Z is `_rest` less the outer product of `_root` and `_shift`.
        self._rest = sp.csr_array(sp.diags_array(self._root) @ X @ sp.diags_array(unit))
        self._shift = mean * unit
        self._inner = Factor(
            {(0, 0): self._inner_matrix()}, np.ones(len(weight)), objective.rows.pool
        )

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


def _all_rows(objective: LinearObjective) -> tuple[Any, np.ndarray]:
    rows, weights = objective.rows.collect(lambda b: (np.arange(len(b.y)), b.weight.copy()))
    return rows.read(np.arange(rows.n_rows)).to_scipy().astype(float, copy=False), np.concatenate(
        weights
    )


class RowSpaceLadder(RowLadder):
    """Climbs to `RowSpaceHessian` once the fit has cost as much, and stays there."""

    def replacement(
        self, x: np.ndarray, current: Preconditioner, steps_left: float
    ) -> Preconditioner | None:
        rows = self._objective.rows
        cost = costs.factoring(1, 1, rows.n_rows, 8) + rows.n_stored * rows.n_rows / 2
        if isinstance(current, RowSpaceHessian) or cost > min(
            self._budget, steps_left * self._pass_cost
        ):
            return None
        self._pay(cost)
        return RowSpaceHessian(self._objective, x)


class RowSpaceStart(RowStart):
    ladder_type = RowSpaceLadder

    @staticmethod
    def suits(objective: LinearObjective) -> bool:
        rows = objective.rows
        is_short = rows.n_rows <= min(rows.n_columns, rows.capacity, MOST_ROWS)
        return objective.loss.is_quadratic and rows.is_sparse and is_short
