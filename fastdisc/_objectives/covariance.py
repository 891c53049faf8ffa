"""The columns' covariance, roughly, for a preconditioner that many outputs share."""

from __future__ import annotations

import math
from typing import NamedTuple, Self

import numpy as np

from fastdisc._objectives import costs
from fastdisc._rows.source import Block, RowSource

_LEAST_ROWS, _ROWS_PER_COLUMN, _MOST_DECOMPOSED_COLUMNS = 500, 10, 4096
# An eigendecomposition takes about as long as this many Cholesky factors.
_FACTORS = 20


class Covariance(NamedTuple):
    mean: np.ndarray
    #: Along `axes`, or along the columns if that is None.
    variances: np.ndarray
    axes: np.ndarray | None

    @staticmethod
    def cost_of_axes(rows: RowSource) -> float:
        width = rows.n_columns
        if rows.is_sparse or width > _MOST_DECOMPOSED_COLUMNS:
            return math.inf
        summing = min(_ROWS_PER_COLUMN * width, rows.n_rows) * costs.outer_square(width)
        return summing + _FACTORS * costs.factoring(1, 1, width)

    @classmethod
    def of(cls, rows: RowSource, n_classes: int, rng: np.random.Generator, has_axes: bool) -> Self:
        """From a sample, unless the rows are sparse: that would miss their rare columns."""
        if rows.is_sparse:
            return cls._of_sparse(rows)
        count = _LEAST_ROWS + _ROWS_PER_COLUMN * rows.n_columns * has_axes
        sample = rows.some(count, n_classes, rng)
        X = np.array(sample.read(slice(0, sample.n_rows)).dense(), float)
        weight = sample.targets.filled().weight
        weight = weight / weight.sum() if weight.any() else weight
        X -= (mean := weight @ X)
        X *= np.sqrt(weight)[:, None]
        variances = np.einsum("ij,ij->j", X, X)
        if not (has_axes and np.isfinite(variances).all()):
            return cls(mean, variances, None)
        variances, axes = np.linalg.eigh(X.T @ X)
        return cls(mean, np.abs(variances), axes)

    @classmethod
    def _of_sparse(cls, rows: RowSource) -> Self:
        def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
            total, moments = sums
            total += block.weight.sum()
            block.X.add_moments(block.weight[:, None], moments)

        total, moments = rows.reduce(lambda: (np.zeros(()), np.zeros((rows.n_columns, 1, 2))), add)
        mean, squares = moments[:, 0].T / total
        return cls(mean, np.abs(squares - mean**2), None)

    def onto_axes(self, vectors: np.ndarray) -> np.ndarray:
        """A row for each vector."""
        return vectors if self.axes is None else vectors @ self.axes

    def from_axes(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self.axes is None else vectors @ self.axes.T
