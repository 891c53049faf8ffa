"""The quadratic model held as a square root R of its Hessian R'R, from a QR factor of the rows.

Squaring loses the difference between two huge, nearly equal columns, and all that an outlier hides.
An L1 penalty forbids a rotation of the columns, so here they are never squared.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.linalg import cho_solve

from fastdisc._objectives.hessian.grams import rows_per_product
from fastdisc._objectives.hessian.outliers import square_root
from fastdisc._rows.source import Block
from fastdisc._training.l1.quadratics import MatrixQuadratic


class RootQuadratic(MatrixQuadratic):
    name, misleads_sweeps, _guard_share = "l1-roots", True, 1e-27

    def _sum_hessian(self) -> np.ndarray:
        def add(sums: tuple[_Root], block: Block) -> None:
            for terms in self._terms(block):
                self._objective.rows.pool.check_abandoned()
                sums[0].add(terms)

        size = len(self.origin) + self._x.shape[1]
        self._root = self._objective.rows.reduce(lambda: (_Root(size),), add)[0].matrix
        return self._root.T @ self._root

    def _terms(self, block: Block) -> Iterator[np.ndarray]:
        """Rows whose outer squares add up to the Hessian in the weights and then the intercepts."""
        n_outputs, (column, output) = self._x.shape[1], self._working.places
        output = np.append(output, np.arange(n_outputs))
        all_factors = self._objective.steering_factors(block, self._x)
        step = rows_per_product(len(output))
        for start in range(0, len(block.y), step):
            rows = slice(start, start + step)
            p, X = all_factors[rows], block.X.rows(rows).columns(column) - self._centre
            Z = np.hstack([X, np.ones((len(X), n_outputs))]) * np.sqrt(block.weight[rows, None])
            if n_outputs == 1:
                yield Z * np.sqrt(p.prod(axis=1, keepdims=True))
                continue
            # Softmax's diag(p) - p p' is the sum over classes k of p_k (e_k - p)(e_k - p)'.
            for k in range(n_outputs):
                rest = np.delete(p, k, axis=1).sum(axis=1, keepdims=True)
                yield Z * np.where(output == k, rest, -p[:, output]) * np.sqrt(p[:, k, None])

    def _without_intercepts(self, hessian: np.ndarray) -> np.ndarray:
        of_weights, of_intercepts = np.split(self._root, [len(self.origin)], axis=1)
        reduced = of_weights + of_intercepts @ self._response.T
        self._root = square_root(np.vstack([reduced, np.diag(np.sqrt(self._ridge))]))
        matrix = self._root.T @ self._root
        self.diagonal = matrix.diagonal().copy()
        return matrix

    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return (self._root @ moves @ self._root)[chosen]

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        upper = np.linalg.qr(self._root[:, free], mode="r")
        return cho_solve((upper, False), right, check_finite=False)


class _Root:
    """A sum of outer squares, as its triangular square root."""

    def __init__(self, size: int) -> None:
        self.matrix, self.nbytes = np.zeros((0, size)), 8 * size**2

    def add(self, rows: np.ndarray) -> None:
        self.matrix = square_root(np.vstack([self.matrix, rows]))

    def __iadd__(self, other: _Root) -> Self:
        self.add(other.matrix)
        return self
