"""Preferences between rows, and the losses of their shortfall z = margin - (winner - loser)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from fastdisc._kernels.ranking.pair_loop import HINGE, LOGISTIC, ROUNDED_HINGE, SQUARED_HINGE
from fastdisc._objectives.losses import SingleOutput
from fastdisc._rows.source_matrix import AnyMatrix

PAIRS_PER_CHUNK = 1 << 14


@dataclass(frozen=True)
class PairLoss(SingleOutput):
    """ROUNDED_HINGE is the hinge with a parabola from z = 0 to `width`. LOGISTIC has margin 0."""

    kind: int
    margin: float
    width: float = 0.0

    @property
    def attains_minimum(self) -> bool:  # type: ignore[override]
        return self.kind != LOGISTIC

    @property
    def has_edge(self) -> bool:  # type: ignore[override]
        return self.kind != LOGISTIC

    def pointwise(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss and its slope."""
        if self.kind == LOGISTIC:
            return np.logaddexp(0, z), expit(z)
        z = np.maximum(z, 0)
        if self.kind == SQUARED_HINGE:
            return z * z, 2 * z
        slope = np.sign(z) if self.kind == HINGE else np.minimum(z / self.width, 1)
        return slope * (z - slope * self.width / 2), slope

    def curvature(self, z: np.ndarray) -> np.ndarray:
        if self.kind == LOGISTIC:
            return expit(z) * expit(-z)
        if self.kind == ROUNDED_HINGE:
            return ((z > 0) & (z <= self.width)) / self.width
        return 2.0 * (z > 0)


class Slopes(NamedTuple):
    loss: float
    #: The weighted sum of the pairs' slopes.
    pull: float
    #: The loss's derivative by each row's score.
    by_row: np.ndarray


class Pairs(ABC):
    """The pairs among some rows. Every array has an entry for each of those rows, in order."""

    #: The pairs that have weight, and that weight.
    count: int
    total_weight: float
    #: Nanoseconds on a nominal core, for `slopes`, and for each column of `curvature`.
    cost: float
    column_cost: float
    #: The length of the arrays that `curvature` makes for each column.
    height: int

    @abstractmethod
    def least_weight(self) -> float:
        """No pair that has weight has less than this."""

    @abstractmethod
    def slopes(self, scores: np.ndarray, loss: PairLoss) -> Slopes: ...

    @abstractmethod
    def curvature(
        self, scores: np.ndarray, loss: PairLoss, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal of the loss's Hessian in the scores, and its product with `values`."""

    def degrees(self, scores: np.ndarray, loss: PairLoss) -> np.ndarray:
        """That diagonal alone."""
        return self.curvature(scores, loss, np.empty((len(scores), 0)))[0]

    def add_gradient(
        self, X: AnyMatrix, coef: np.ndarray, loss: PairLoss, sums: np.ndarray
    ) -> tuple[float, float]:
        """Returns the loss, or NaN if a score is not finite, and the pull."""
        scores = X.times(coef)[:, 0]
        value, pull, by_row = self.slopes(scores, loss)
        X.add_transposed_times(by_row[:, None], sums)
        return value if math.isfinite(scores.sum()) else math.nan, pull

    def add_squares(self, X: AnyMatrix, coef: np.ndarray, loss: PairLoss, sums: np.ndarray) -> None:
        """Adds each column's squares, weighted by the rows' degrees."""
        X.add_squares(self.degrees(X.times(coef)[:, 0], loss)[:, None], sums)

    @abstractmethod
    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Every pair's winner, loser and weight, a few at a time."""


class ListedPairs(Pairs):
    """Pairs that the user has listed."""

    def __init__(self, pairs: np.ndarray, weight: np.ndarray, n_rows: int) -> None:
        self.pairs, self.weight, self._n_rows = pairs, weight, n_rows
        self.count, self.total_weight = int(np.count_nonzero(weight)), float(weight.sum())
        self.cost, self.column_cost = 20.0 * len(pairs), 5.0 * len(pairs)
        self.height = max(len(pairs), n_rows)

    def least_weight(self) -> float:
        return float(self.weight.min(initial=np.inf, where=self.weight > 0))

    @cached_property
    def _leads(self) -> sp.csr_array:
        """Takes scores to each pair's winner minus its loser."""
        count = len(self.pairs)
        parts = np.tile([1.0, -1.0], count), self.pairs.ravel(), 2 * np.arange(count + 1)
        return sp.csr_array(parts, shape=(count, self._n_rows))

    def slopes(self, scores: np.ndarray, loss: PairLoss) -> Slopes:
        values, slopes = loss.pointwise(loss.margin - self._leads @ scores)
        slopes *= self.weight
        return Slopes(float(values @ self.weight), float(slopes.sum()), -(self._leads.T @ slopes))

    def curvature(
        self, scores: np.ndarray, loss: PairLoss, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        curvature = self.weight * loss.curvature(loss.margin - self._leads @ scores)
        degree = np.bincount(self.pairs.ravel(), curvature.repeat(2), self._n_rows)
        return degree, self._leads.T @ (curvature[:, None] * (self._leads @ values))

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for start in range(0, len(self.pairs), PAIRS_PER_CHUNK):
            chunk = slice(start, start + PAIRS_PER_CHUNK)
            yield self.pairs[chunk, 0], self.pairs[chunk, 1], self.weight[chunk]
