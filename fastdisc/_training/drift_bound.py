"""A bound on a Hessian's drift that needs no pass, for the many small moves along a path.

If every row z lies in the ellipsoid {A'u : |u| <= 1}, a change d of the weights alters no score by
more than |A d|. If no gap between a row's scores moves by more than t, none of its probabilities
falls by more than the factor exp(t) (Bach, 2010, "Self-concordant analysis for logistic
regression").
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives.hessian.grams import rows_per_product, standardised
from fastdisc._objectives.objective import Drift, Grams
from fastdisc._rows.source import Block, RowSource
from fastdisc._training.stopping import LARGEST_TRUSTED_MOVE

_LEAST_EIGENVALUE = 1e-8
# A looser bound would cost more in further steps than the pass that it spares.
_LOOSEST = math.log(4)


class Ellipsoid:
    """An ellipsoid around all of `rows`, and so around any selection of them.

    It takes its shape from the first Gram matrices that it is shown, and its size from one pass.
    """

    def __init__(self, rows: RowSource) -> None:
        self._rows = rows
        self._axes: np.ndarray | None = None

    def prepare(self, grams: Grams) -> None:
        if self._axes is not None:
            return
        shape = np.sum(list(grams.matrices.values()), axis=0)
        size = np.sqrt(np.where(shape.diagonal() > 1e-280, shape.diagonal(), 1))
        values, vectors = np.linalg.eigh(shape / size / size[:, None])
        lengths = np.sqrt(np.maximum(values, _LEAST_EIGENVALUE))
        whitening, centre = vectors / lengths / size[:, None], grams.centre
        width, ones = len(size), np.ones(len(size))

        def add(sums: tuple[list[float]], block: Block) -> None:
            for start in range(0, block.X.n_rows, height := rows_per_product(width)):
                X = block.X.rows(slice(start, start + height)).dense()
                white = standardised(X, np.ones(len(X)), centre, ones, np.float64) @ whitening
                sums[0].append(np.einsum("ij,ij->i", white, white).max())

        radius = np.sqrt(np.max(self._rows.reduce(lambda: ([0.0],), add)[0]))
        self._centre, self._axes = centre, radius * lengths[:, None] * vectors.T * size

    def largest_change(self, change: np.ndarray) -> float:
        """The most that `change` can alter a gap between two scores of any row."""
        assert self._axes is not None
        centred = np.vstack([change[:-1], change[-1] + self._centre @ change[:-1]])
        longest = float(np.linalg.norm(self._axes @ centred, axis=0).max())
        return longest if change.shape[1] == 1 else 2 * longest


class BoundedDrift:
    """The drift of exact Gram matrices, measured only far from where it was last known."""

    def __init__(self, grams: Grams, built_at: np.ndarray, ellipsoid: Ellipsoid) -> None:
        ellipsoid.prepare(grams)
        self._measure, self._ellipsoid = grams.drift, ellipsoid
        self._known_at, self._ratio = built_at, 1.0

    def __call__(self, x: np.ndarray, step: np.ndarray) -> Drift:
        if (distance := self._ellipsoid.largest_change(x - self._known_at)) <= _LOOSEST:
            ratio = self._ratio * math.exp(distance)
            bound = Drift(ratio, ratio * self._ellipsoid.largest_change(step))
            if bound.move <= LARGEST_TRUSTED_MOVE:
                return bound
        drift = self._measure(x, step)
        self._known_at, self._ratio = x, drift.ratio
        return drift
