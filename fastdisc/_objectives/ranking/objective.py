"""A loss over pairs: f(w) = sum over (i, j) of weight_ij loss(margin - s_i + s_j) + penalty(w).

The scores are s = X w. The pairs' slopes are summed for each row, into g, so the gradient X' g
takes one more product and no pair's difference is formed (Chapelle and Keerthi, 2010, "Efficient
algorithms for ranking with SVMs").
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastdisc._kernels.ranking.pair_loop import LOGISTIC
from fastdisc._objectives import costs
from fastdisc._objectives.hessian.active_set import UNBOUNDED
from fastdisc._objectives.objective import (
    Baseline,
    Drift,
    Grams,
    Moments,
    Objective,
    Price,
    check_squares,
)
from fastdisc._objectives.penalty import Penalty
from fastdisc._objectives.ranking.leaving import LeavingPairs
from fastdisc._objectives.ranking.pairs import PairLoss, Pairs, Slopes
from fastdisc._objectives.ranking.preferences import Preferences
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source_matrix import AnyMatrix

_VALUES_PER_STRIP = 1 << 20
# Pairs come and go in directions that no column shows, so an old Hessian is trusted this much less.
_UNSEEN_DRIFT = 2.0
# With this many rows inside the margin for each dense column, only outliers can hold a direction,
# and some column shows them, unless its mean square is so huge that they hide there.
_CROWD, _HUGE = 20, 1e6


@dataclass(frozen=True)
class RankingObjective(Objective):
    """There is no intercept: a point's last row stays 0."""

    loss: PairLoss
    preferences: Preferences
    #: For a sample, the objective on all the rows, which its Hessian will steer.
    whole: RankingObjective | None = None
    suits_large_samples = False  # a row costs several times more in a Hessian over pairs
    may_centre = True

    @classmethod
    def of(cls, preferences: Preferences, loss: PairLoss, penalty: Penalty) -> RankingObjective:
        return cls(preferences.rows, loss, penalty, False, preferences)

    @cached_property
    def baseline(self) -> Baseline:
        count, total = self.preferences.count, self.preferences.total_weight
        value = float(self.loss.pointwise(np.array(self.loss.margin))[0]) * total
        return Baseline(np.zeros(self.shape), value, count, total, value / self.rows.n_rows / 2)

    def least_weight(self) -> float:
        return min(
            self.preferences.reduce(
                lambda: ([np.inf],), lambda sums, _, pairs: sums[0].append(pairs.least_weight())
            )[0]
        )

    def sample(self, share: float, least_of_a_class: int, rng: np.random.Generator) -> Self | None:
        sample = self._sample(share, rng)
        return sample if sample.preferences.count else None

    def _sample(self, share: float, rng: np.random.Generator) -> Self:
        drawn = self.preferences.sample(share, rng)
        return replace(self, rows=drawn.rows, preferences=drawn, whole=self.whole or self)

    def curved_sample(self, x: np.ndarray, count: int, rng: np.random.Generator) -> MemoryRows:
        def add(sums: tuple[list[np.ndarray]], X: AnyMatrix, pairs: Pairs) -> None:
            sums[0].append(pairs.degrees(X.times(x[:-1])[:, 0], self.loss))

        sample = self.preferences.sample(min(count / self.rows.n_rows, 1), rng)
        degrees: np.ndarray = np.concatenate(sample.reduce(lambda: ([],), add)[0])
        return sample.rows.on_host().select(np.arange(len(degrees)), degrees)

    def rotated(self, rotation: Rotation) -> Self:
        preferences = self.preferences.rotated(rotation)
        return replace(self, rows=preferences.rows, preferences=preferences)

    @property
    def n_operations(self) -> float:
        return (self.rows.n_stored + self.preferences.cost) / 2

    @cached_property
    def pass_cost(self) -> float:
        exponentials = 5 if self.loss.kind == LOGISTIC else 1
        return costs.products(self.rows, 1) + exponentials * self.preferences.cost

    @cached_property
    def hessian_cost(self) -> float:
        rows, pairs = self.rows, self.preferences
        per_column = pairs.cost if self.loss.kind == LOGISTIC else pairs.column_cost
        per_column += rows.n_stored * rows.matrix_type.costs[2]
        factoring = costs.factoring(1, 1, self.shape[0])
        return 1.5 * self.pass_cost + rows.n_columns * per_column + factoring

    def sampled_price(self, is_whole: bool, itemsize: int) -> Price:
        """A term is a row."""
        factoring = costs.factoring(1, 1, self.shape[0])
        summing = math.inf if math.isinf(factoring) else self.hessian_cost - factoring
        return Price(factoring + self.pass_cost, summing / self.rows.n_rows, self.shape[0])

    def sampled_grams(
        self, x: np.ndarray, count: float, rng: np.random.Generator, is_whole: bool
    ) -> tuple[Callable[[type], Grams], int]:
        sample = self._sample(min(count / self.rows.n_rows, 1), rng)
        return lambda _: sample.exact_grams(x, None), sample.rows.n_rows

    def slopes(self, x: np.ndarray) -> Slopes:
        """Without the penalty; `by_row` holds the gradient, shaped like x."""

        def add(sums: tuple[np.ndarray, np.ndarray], X: AnyMatrix, pairs: Pairs) -> None:
            sums[0][:] += pairs.add_gradient(X, x[:-1], self.loss, sums[1][:-1])

        (loss, pull), gradient = self.preferences.reduce(
            lambda: (np.zeros(2), np.zeros(x.shape)), add
        )
        return Slopes(float(loss), float(pull), gradient)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        loss, _, gradient = self.slopes(x)
        return loss + self.penalty.value(x[:-1]), self._penalised(gradient, x)

    def hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        def add(direction: np.ndarray, sums: tuple[np.ndarray], X: AnyMatrix, pairs: Pairs) -> None:
            changes = X.times(direction[:-1])
            _, image = pairs.curvature(X.times(x[:-1])[:, 0], self.loss, changes)
            X.add_transposed_times(image, sums[0][:-1])

        def product(direction: np.ndarray) -> np.ndarray:
            sums = self.preferences.reduce(lambda: (np.zeros(x.shape),), partial(add, direction))
            return self._penalised(sums[0], direction)

        return product

    def moments(self, x: np.ndarray) -> Moments:
        def add(sums: tuple[np.ndarray, np.ndarray], X: AnyMatrix, pairs: Pairs) -> None:
            degree = pairs.degrees(X.times(x[:-1])[:, 0], self.loss)
            sums[0][:] += degree.sum()
            X.add_moments(degree[:, None], sums[1])

        total, columns = self.preferences.reduce(
            lambda: (np.zeros(1), np.zeros((len(x) - 1, 1, 2))), add
        )
        first, second = columns[:, :, 0], columns[:, :, 1]
        check_squares(second)
        scatter = np.maximum(second - first * (first / max(total[0], 1e-300)), 1e-14 * second)
        return Moments(np.ones(1), np.zeros_like(first), scatter)

    def exact_grams(
        self, x: np.ndarray, centre: np.ndarray | None, limits: np.ndarray | None = None
    ) -> Grams:
        width = len(x) - 1

        def add(sums: tuple[np.ndarray, ...], X: AnyMatrix, pairs: Pairs) -> None:
            scores, step = X.times(x[:-1])[:, 0], max(_VALUES_PER_STRIP // pairs.height, 4)
            for start in range(0, width, step):
                strip = slice(start, min(start + step, width))
                degree, image = pairs.curvature(scores, self.loss, X.columns(strip))
                product = np.zeros((width, image.shape[1]))
                X.add_transposed_times(image, product)
                sums[0][:-1, strip] += product
            X.add_squares(degree[:, None], sums[1])
            sums[2][...] += np.count_nonzero(degree)

        matrix, squares, n_curved = self.preferences.reduce(
            lambda: (np.zeros((width + 1, width + 1)), np.zeros((width, 1)), np.zeros(())), add
        )
        check_squares(squares)
        # Of an entry and its mirror, the one whose uncentred column is nearer 0 has more digits.
        offset = np.append(squares[:, 0] / np.maximum(matrix.diagonal()[:-1], 1e-300), 0)
        matrix = np.where(offset[:, None] < offset, matrix, matrix.T)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0))
        drift, zeros = partial(self._drift_since, x, squares, int(n_curved)), np.zeros(width)
        return Grams(
            {0: matrix}, {}, zeros, np.ones(len(x)), np.float64, zeros[:, None], np.ones(1), drift
        )

    def squares(self, x: np.ndarray) -> np.ndarray:
        return self.preferences.reduce(
            lambda: (np.zeros(x[:-1].shape),),
            lambda sums, X, pairs: pairs.add_squares(X, x[:-1], self.loss, sums[0]),
        )[0]

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        squares, later = self.squares(x), self.squares(x + 2 * step)
        drift, lost = self._drift(squares, x, later), np.abs(squares - later)
        if not (self.loss.has_edge and lost.any()):
            return drift
        # With no Hessian at hand, only the penalty's curvature is sure to stay.
        return Drift(min(drift.ratio + lost.sum() / self.penalty.least_curvature, UNBOUNDED), 0.0)

    def _drift_since(
        self,
        built_at: np.ndarray,
        squares: np.ndarray,
        n_curved: int,
        x: np.ndarray,
        step: np.ndarray,
    ) -> Drift:
        """Of a Hessian over this objective's pairs, which `n_curved` rows took part in."""
        whole = self.whole or self
        drift = whole._drift(squares, x, whole.squares(x + 2 * step))
        is_crowded = n_curved >= _CROWD * len(squares) and not self.rows.is_sparse
        is_crowded &= squares.max() < _HUGE * self.baseline.total_weight
        # Without a penalty, logistic pairs may fade for ever, and the fit has to end all the same.
        if is_crowded or not (self.loss.has_edge or self.penalty.least_curvature):
            return drift
        return drift._replace(leaving=LeavingPairs(self, built_at, x, step))

    def _drift(self, squares: np.ndarray, x: np.ndarray, later: np.ndarray) -> Drift:
        """Compares each column's curvature with the `later` one beyond the step, where a few pairs
        that now hold all of it, as an outlier's do, may have none."""
        penalty = self.penalty.diagonal(len(squares))
        beyond = np.maximum(later + penalty, 1e-300)
        ratios = _UNSEEN_DRIFT * np.maximum((squares + penalty) / beyond, 1.0)
        if self.loss.kind != LOGISTIC:
            return Drift(float(ratios.max()), 0.0)
        # Logistic curvature never ends, but fades by e for each unit that those pairs' leads grow.
        now = np.maximum(self.squares(x) + penalty, 1e-300)
        moves = ratios * np.abs(np.log(now / beyond)) / 2
        return Drift(float(ratios.max()), float(moves.max()))
