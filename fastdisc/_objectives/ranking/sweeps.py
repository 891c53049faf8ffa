"""The pairwise hinge losses and their derivatives, in O(m log m) for a list of m rows.

With scores g and row weights s, a winner u and a loser v add s_u s_v L(z) to the loss, where
z = margin - (g_u - g_v). For the hinge and its rounded and squared forms, L' is piecewise linear,
so a row needs only sums over its partners with z > 0, and no pair is visited. For example,

    sum_v s_v z = (margin - g_u) sum_v s_v + sum_v s_v g_v

`partner_sums` gives such sums (Lee and Lin, 2014, "Large-scale linear rankSVM").
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.ranking.pair_loop import HINGE, SQUARED_HINGE
from fastdisc._kernels.ranking.sweep import partner_differences, partner_sums, sort_lists
from fastdisc._objectives.ranking.levels import Levels
from fastdisc._objectives.ranking.pairs import PairLoss, Slopes
from fastdisc._rows.pool import Pool

# From this length, a list's sweeps as winners and as losers are tasks of their own.
_LONG_LIST = 4096


class Sweep:
    """The lists in `spans` at some scores. Arrays are in `levels.order`, and 0 outside them."""

    def __init__(
        self, levels: Levels, spans: np.ndarray, scores: np.ndarray, weight: np.ndarray, pool: Pool
    ) -> None:
        self._levels, self._spans, self._pool = levels, spans, pool
        self._scores, self._weight = scores, weight
        self._order = sort_lists(scores, spans)

    def sums(self, values: np.ndarray, margin: float, as_winner: bool) -> np.ndarray:
        """Over a row's losers, or its winners, where the winner leads by less than `margin`."""
        lists = self._scores, self._order, self._levels.level, self._spans
        return partner_sums(*lists, values, margin, as_winner)

    def _both_sums(self, values: np.ndarray, margin: float) -> list[np.ndarray]:
        return self._pool.map(lambda as_winner: self.sums(values, margin, as_winner), (True, False))

    def slopes(self, loss: PairLoss) -> Slopes:
        # Scores are taken less that of the median row, to keep their digits.
        middles = self._order[self._levels.spans.sum(axis=1) // 2]
        centred = self._scores - self._levels.spread(self._scores[middles])
        values = np.column_stack([self._weight, self._weight * centred])
        margin, (losers, winners) = loss.margin, self._both_sums(values, loss.margin)

        def linear(won: np.ndarray, lost: np.ndarray) -> Slopes:
            """From each row's sums of partner's weight * slope, as winner and as loser.

            A pair's loss is taken to be its slope times z.
            """
            pull, by_row = float(self._weight @ won), self._weight * (lost - won)
            return Slopes(margin * pull + float(centred @ by_row), pull, by_row)

        def shortfalls(losers: np.ndarray, winners: np.ndarray) -> Slopes:
            won = losers[:, 0] * (margin - centred) + losers[:, 1]
            return linear(won, winners[:, 0] * (margin + centred) - winners[:, 1])

        if loss.kind == HINGE:
            return linear(losers[:, 0], winners[:, 0])
        if loss.kind == SQUARED_HINGE:
            squares = shortfalls(losers, winners)
            return Slopes(max(squares.loss, 0), 2 * squares.pull, 2 * squares.by_row)
        far_losers, far_winners = self._both_sums(values, margin - loss.width)
        far = linear(far_losers[:, 0], far_winners[:, 0])
        near = shortfalls(losers - far_losers, winners - far_winners)
        return Slopes(
            far.loss - far.pull * loss.width / 2 + near.loss / loss.width / 2,
            far.pull + near.pull / loss.width,
            far.by_row + near.by_row / loss.width,
        )

    def curvature(self, loss: PairLoss, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `Pairs.curvature`: here `values` and the results are in the order of the rows."""
        levels, values = self._levels, np.ascontiguousarray(values, float)
        lists = self._scores, self._order, levels.level, self._spans, levels.order, self._weight
        is_squared = loss.kind == SQUARED_HINGE
        curved = (-np.inf, 2.0) if is_squared else (loss.margin - loss.width, 1 / loss.width)

        def of(sides: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
            return partner_differences(*lists, values, loss.margin, *curved, sides)

        if levels.sizes.max() < _LONG_LIST:
            return of((False, True))
        won, lost = self._pool.map(of, [(True,), (False,)])
        return won[0] + lost[0], np.add(won[1], lost[1], out=won[1])
