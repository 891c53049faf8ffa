"""The quadratic model for too many working weights to hold their Hessian H = X' D X.

It keeps the scores X d of the move so far instead. One weight's slope, and its effect on the
scores, then cost only the values stored in its column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from fastdisc._kernels.products import Csr
from fastdisc._kernels.solver import coordinates
from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.matrices import SparseMatrix
from fastdisc._training.l1.quadratics import Quadratic, WorkingSet, inverse_of

_MOST_BLOCK_VALUES = 1 << 23
# Without this share of the diagonal, a block's inverse would send CG along repeated columns.
_BLOCK_RIDGE = 1e-3


class ColumnQuadratic(Quadratic):
    """Reads only the working columns, from a `transposed` copy of rows in memory."""

    name, n_sweeps = "l1-columns", 10

    def __init__(
        self,
        objective: LinearObjective,
        x: np.ndarray,
        gradient: np.ndarray,
        working: WorkingSet,
        values: Csr,
    ) -> None:
        super().__init__(objective, x, gradient, working)
        rows, n_outputs = objective.rows, x.shape[1]
        factors = rows.map(lambda block: objective.steering_factors(block, x))
        assert rows.random_access is not None
        weight = rows.random_access.targets.filled().weight
        own = np.ascontiguousarray(objective.loss.hessian_diagonal(factors).T * weight)
        if n_outputs == 1:
            probability = curvature = own
            corner = np.zeros((1, 1))
        else:
            factors /= factors.sum(axis=1, keepdims=True)
            probability = np.ascontiguousarray(factors.T)
            curvature = probability * weight
            corner = -curvature @ factors
        np.fill_diagonal(corner, own.sum(axis=1))
        self._columns = coordinates.Columns(values, *working.places, curvature, probability)
        diagonal, cross = np.empty(len(self.origin)), np.zeros((len(self.origin), n_outputs))
        coordinates.column_curvatures(self._columns, own, factors, diagonal, cross)
        self._eliminate(diagonal, cross, corner)
        self._own, self._rng = own, np.random.default_rng(0)
        self._edges = working.output.searchsorted(np.arange(n_outputs + 1))

    @cached_property
    def _blocks(self) -> list[np.ndarray]:
        """Each output's own block of the Hessian."""
        by_column = SparseMatrix(self._columns.values, self._objective.rows.n_rows).to_scipy()

        def block(k: int) -> np.ndarray:
            own = slice(*self._edges[k : k + 2])
            terms = by_column[self._working.column[own]]
            terms.data *= np.sqrt(self._own[k])[terms.indices]
            matrix = (terms @ terms.T).toarray() + self._cross[own] @ self._response[own].T
            np.fill_diagonal(matrix, self.diagonal[own] * (1 + _BLOCK_RIDGE))
            return matrix

        return self._objective.rows.pool.map(block, range(len(self._own)))

    def _rough_inverse(self, free: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if (np.diff(self._edges) ** 2).sum() > _MOST_BLOCK_VALUES:
            return super()._rough_inverse(free)
        parts = []
        for k, (start, stop) in enumerate(pairwise(free.searchsorted(self._edges))):
            if start < stop:
                own = free[start:stop] - self._edges[k]
                parts.append((slice(start, stop), inverse_of(self._blocks[k][own][:, own])))
        return lambda right: np.concatenate([inverse(right[own]) for own, inverse in parts])

    def _scores(self, moves: np.ndarray) -> np.ndarray:
        self._objective.rows.pool.check_abandoned()
        scores = np.zeros((self._x.shape[1] + 1, self._objective.rows.n_rows))
        coordinates.push_moves(self._columns, moves, scores)
        return scores

    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        product = np.empty(len(chosen))
        coordinates.pull_slopes(self._columns, chosen, self._scores(moves), product)
        return self._completed(product, moves, chosen)

    def sweeps(self, weights: np.ndarray) -> Iterator[float]:
        moves = weights - self.origin
        state = weights, self._scores(moves), moves @ self._response
        model = self.gradient, self.diagonal, self._ridge, self._cross, self._response, self.origin
        limits = self.thresholds, *self.bounds
        while True:
            self._objective.rows.pool.check_abandoned()
            # A fixed order can be far slower on correlated columns.
            order = self._rng.permutation(len(weights))
            yield coordinates.sweep_columns(self._columns, order, *limits, *model, *state)
