"""The penalised loss over pairs: scores by one product, a slope for each row, and one more."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastdisc._kernels.ranking.pair_loop import LOGISTIC
from fastdisc._objectives.hessian.grams import Drift, Grams
from fastdisc._objectives.linear import Moments, Objective, check_squares
from fastdisc._objectives.ranking.pairs import PairLoss, Pairs, Slopes
from fastdisc._objectives.ranking.preferences import Preferences
from fastdisc._rows.source_matrix import AnyMatrix

_VALUES_PER_STRIP = 1 << 20
# Pairs come and go in directions that no column shows, so an old Hessian is trusted this much less.
_UNSEEN_DRIFT = 2.0


@dataclass(frozen=True)
class RankingObjective(Objective):
    """There is no intercept: a point's last row stays 0."""

    loss: PairLoss
    preferences: Preferences

    @classmethod
    def of(cls, preferences: Preferences, loss: PairLoss, l2: float) -> RankingObjective:
        return cls(preferences.rows, loss, l2, False, preferences)

    @property
    def constant_value(self) -> float:
        """The objective when every score is the same."""
        loss = self.loss.pointwise(np.array(self.loss.margin))[0]
        return float(loss) * self.preferences.total_weight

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
        return loss + self.l2 / 2 * float(np.vdot(x, x)), self._penalised(gradient, x)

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

    def grams(self, x: np.ndarray, judge: RankingObjective) -> Grams:
        """The Hessian at x. `judge` is the objective that it will steer, on all the rows."""
        width = len(x) - 1

        def add(sums: tuple[np.ndarray, np.ndarray], X: AnyMatrix, pairs: Pairs) -> None:
            scores, step = X.times(x[:-1])[:, 0], max(_VALUES_PER_STRIP // pairs.height, 4)
            for start in range(0, width, step):
                strip = slice(start, min(start + step, width))
                degree, image = pairs.curvature(scores, self.loss, X.columns(strip))
                product = np.zeros((width, image.shape[1]))
                X.add_transposed_times(image, product)
                sums[0][:-1, strip] += product
            X.add_squares(degree[:, None], sums[1])

        matrix, squares = self.preferences.reduce(
            lambda: (np.zeros((width + 1, width + 1)), np.zeros((width, 1))), add
        )
        check_squares(squares)
        # Of an entry and its mirror, the one whose uncentred column is nearer 0 has more digits.
        offset = np.append(squares[:, 0] / np.maximum(matrix.diagonal()[:-1], 1e-300), 0)
        matrix = np.where(offset[:, None] < offset, matrix, matrix.T)
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0))
        drift, zeros = partial(judge.drift, squares), np.zeros(width)
        return Grams(
            {0: matrix}, {}, zeros, np.ones(len(x)), np.float64, zeros[:, None], np.ones(1), drift
        )

    def squares(self, x: np.ndarray) -> np.ndarray:
        return self.preferences.reduce(
            lambda: (np.zeros(x[:-1].shape),),
            lambda sums, X, pairs: pairs.add_squares(X, x[:-1], self.loss, sums[0]),
        )[0]

    def drift(self, squares: np.ndarray, x: np.ndarray, step: np.ndarray) -> Drift:
        """Compares each column's curvature with that beyond the step, where a few pairs that now
        hold all of it, as an outlier's do, may have none."""

        def curvature(point: np.ndarray) -> np.ndarray:
            return np.maximum(self.squares(point) + self.l2, 1e-300)

        beyond = curvature(x + 2 * step)
        ratios = _UNSEEN_DRIFT * np.maximum((squares + self.l2) / beyond, 1.0)
        if self.loss.kind != LOGISTIC:
            return Drift(float(ratios.max()), 0.0)
        # Logistic curvature never ends, but fades by e for each unit that those pairs' leads grow.
        moves = ratios * np.abs(np.log(curvature(x) / beyond)) / 2
        return Drift(float(ratios.max()), float(moves.max()))
