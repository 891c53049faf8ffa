"""Each class's weight, mean m and scatter sum_i weight_i (x_i - m)(x_i - m)', in one pass.

Two parts with the weights a and b merge exactly: their scatters add, with a b / (a + b) times the
outer square of the gap between their means (Chan, Golub and LeVeque, 1979).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastdisc._rows.source import Block, RowSource


@dataclass
class ClassMoments:
    """A mean is a row of its class plus an offset, so that far from 0 it loses no digits."""

    totals: np.ndarray
    origins: np.ndarray
    offsets: np.ndarray
    #: Weighted sums of outer squares about the class means: a matrix for each class, or one in all.
    scatter: np.ndarray

    @classmethod
    def zeros(cls, n_classes: int, width: int, is_pooled: bool) -> Self:
        shape, n_matrices = (n_classes, width), 1 if is_pooled else n_classes
        scatter = np.zeros((n_matrices, width, width))
        return cls(np.zeros(n_classes), np.zeros(shape), np.zeros(shape), scatter)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in vars(self).values())

    @property
    def means(self) -> np.ndarray:
        return self.origins + self.offsets

    def centred_means(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The means' average by `shares`, and each mean less that; 0 for a class without rows."""
        origin = self.origins[shares.argmax()]
        gaps = (self.origins - origin) + self.offsets
        offset = shares @ gaps
        return origin + offset, np.where(self.totals[:, None] > 0, gaps - offset, 0.0)

    def add(self, block: Block) -> None:
        from fastdisc._kernels.gaussian import update_means
        from fastdisc._objectives.hessian.grams import rows_per_product

        n_classes, width = self.origins.shape
        step = 2 * rows_per_product(width)
        for start in range(0, len(block.y), step):
            rows = slice(start, start + step)
            X, y = block.X.rows(rows).dense(), block.y[rows]
            counts = np.bincount(y, minlength=n_classes) if len(self.scatter) > 1 else [len(y)]
            ends, out = np.cumsum(counts), np.empty(X.shape)
            weight = block.weight[rows]
            update_means(X, y, weight, self.totals, self.origins, self.offsets, ends - counts, out)
            for k in np.flatnonzero(counts):
                part = out[ends[k] - counts[k] : ends[k]]
                self.scatter[k] += part.T @ part

    def __iadd__(self, other: ClassMoments) -> Self:
        totals = self.totals + other.totals
        gaps = (other.origins - self.origins) + (other.offsets - self.offsets)
        # The mean moves from the heavier part's, by the lighter part's share of the weight.
        is_heavier = (other.totals > self.totals)[:, None]
        shares = np.minimum(self.totals, other.totals) / np.where(totals > 0, totals, 1)
        moves = shares[:, None] * gaps
        roots = np.sqrt(np.maximum(self.totals, other.totals) * shares)[:, None] * gaps
        self.scatter += other.scatter
        for scatter, part in zip(self.scatter, np.split(roots, len(self.scatter)), strict=True):
            scatter += part.T @ part
        self.totals = totals
        self.origins = np.where(is_heavier, other.origins, self.origins)
        self.offsets = np.where(is_heavier, other.offsets - moves, self.offsets + moves)
        return self


def class_moments(rows: RowSource, n_classes: int, is_pooled: bool) -> ClassMoments:
    def zeros() -> tuple[ClassMoments]:
        return (ClassMoments.zeros(n_classes, rows.n_columns, is_pooled),)

    (moments,) = rows.reduce(zeros, lambda sums, b: sums[0].add(b)) if rows.n_rows else zeros()
    return moments
