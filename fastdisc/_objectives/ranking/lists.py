"""The pairs that lists of graded rows imply: i beats j if it has the higher target in one list.

A list of m rows has up to m^2 / 2 pairs. Short lists visit them all in the pair loop; long ones are
swept in O(m log m). Each list takes whichever its size makes cheaper.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from fastdisc._kernels.ranking.pair_loop import (
    HINGE,
    LOGISTIC,
    SQUARED_HINGE,
    add_gradient,
    add_logistic_curvature,
    add_slopes,
)
from fastdisc._objectives.ranking.levels import Levels
from fastdisc._objectives.ranking.pairs import PAIRS_PER_CHUNK, PairLoss, Pairs, Slopes
from fastdisc._objectives.ranking.sweeps import Sweep
from fastdisc._rows.pool import Pool
from fastdisc._rows.source_matrix import AnyMatrix

ALGORITHMS = ("auto", "pairs", "sorted")
# One call of the loop takes about this many pairs, since Ctrl-C waits for it.
_PAIRS_PER_CALL = 1 << 21
_MOST_TASKS = 8


class Lists(Pairs):
    """A pair weighs the product of its rows' `weight`. `pool` may thread one call's work."""

    def __init__(
        self,
        targets: np.ndarray,
        edges: np.ndarray,
        weight: np.ndarray | None,
        algorithm: str,
        pool: Pool,
    ) -> None:
        self._levels = levels = Levels(targets, edges)
        self._pool, self.height = pool, len(targets)
        self._weight = np.ones(len(targets)) if weight is None else weight.take(levels.order)
        counts = visited = levels.pair_weights()
        if weight is not None:
            counts = levels.pair_weights((self._weight > 0).astype(np.int64))
        self.count, self.n_idle = int(counts.sum()), int((counts == 0).sum())
        totals = counts if weight is None else levels.pair_weights(self._weight)
        self.total_weight = float(totals.sum())

        # In nanoseconds. The benchmark's case "crossing" shows where the two meet.
        depth = np.log2(levels.n_levels)
        by_loop, by_sweep = 0.5 * visited + 15 * levels.sizes, levels.sizes * (180 + 2 * depth)
        is_swept = by_sweep < by_loop if algorithm == "auto" else algorithm == "sorted"
        has_pairs = counts > 0
        self.cost = float(np.where(is_swept, by_sweep, by_loop) @ has_pairs)
        self.column_cost = float(levels.sizes @ (6 + depth))
        self._with_pairs, self._swept = levels.spans[has_pairs], levels.spans[has_pairs & is_swept]
        self._whole = levels.order, self._weight, levels.level_start, _whole_jobs(levels.spans)
        is_looped = has_pairs & np.logical_not(is_swept)
        self._calls = _calls(levels.spans[is_looped], visited[is_looped])

    def least_weight(self) -> float:
        return float(self._weight.min(initial=np.inf, where=self._weight > 0) ** 2)

    def slopes(self, scores: np.ndarray, loss: PairLoss) -> Slopes:
        scores = scores.take(self._levels.order)
        lists = scores, self._weight, self._levels.level_start

        def add(jobs: np.ndarray, totals: np.ndarray, by_row: np.ndarray) -> None:
            totals += add_slopes(*lists, jobs, loss.kind, loss.margin, loss.width, by_row)

        (value, pull), by_row = self._loop(add, 2, len(scores))
        if len(self._swept):
            swept = Sweep(self._levels, self._swept, scores, self._weight, self._pool).slopes(loss)
            value, pull, by_row = value + swept.loss, pull + swept.pull, by_row + swept.by_row
        return Slopes(float(value), float(pull), self._levels.by_row(by_row))

    def curvature(
        self, scores: np.ndarray, loss: PairLoss, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        levels = self._levels
        scores = scores.take(levels.order)
        if loss.kind != LOGISTIC:
            # The Hessian only steers, and with many columns the sweep is always the faster.
            sweep = Sweep(levels, self._with_pairs, scores, self._weight, self._pool)
            return sweep.curvature(loss, values)
        values = values.take(levels.order, axis=0).astype(np.float64, copy=False)
        lists = scores, self._weight, levels.level_start
        degree, image = self._loop(
            lambda jobs, *sums: add_logistic_curvature(*lists, jobs, values, *sums),
            len(scores),
            values.shape,
        )
        return levels.by_row(degree), levels.by_row(image)

    def add_gradient(
        self, X: AnyMatrix, coef: np.ndarray, loss: PairLoss, sums: np.ndarray
    ) -> tuple[float, float]:
        if (rows := self._fusable(X)) is None:
            return super().add_gradient(X, coef, loss, sums)
        return add_gradient(
            rows, coef[:, 0], *self._whole, loss.kind, loss.margin, loss.width, False, sums[:, 0]
        )

    def add_squares(self, X: AnyMatrix, coef: np.ndarray, loss: PairLoss, sums: np.ndarray) -> None:
        if (rows := self._fusable(X)) is None or loss.kind != SQUARED_HINGE:
            return super().add_squares(X, coef, loss, sums)
        active = np.zeros(len(coef))
        add_gradient(rows, coef[:, 0], *self._whole, HINGE, loss.margin, 0, True, active)
        sums[:, 0] += 2 * active

    def _fusable(self, X: AnyMatrix) -> np.ndarray | None:
        """The rows, if one kernel can do all the work on them."""
        return None if len(self._swept) else X.float64_rows()

    def _loop(self, add: Callable[..., None], *shapes: Any) -> list[np.ndarray]:
        """Calls `add(jobs, *sums)` for every call, in tasks that do not depend on the threads."""
        n_tasks = min(max(len(self._calls), 1), _MOST_TASKS)

        def run(task: int) -> list[np.ndarray]:
            sums = [np.zeros(shape) for shape in shapes]
            for jobs in self._calls[task::n_tasks]:
                self._pool.check_abandoned()
                add(jobs, *sums)
            return sums

        return [
            sum(parts[1:], parts[0])
            for parts in zip(*self._pool.map(run, range(n_tasks)), strict=True)
        ]

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        levels = self._levels
        firsts = levels.spread(levels.edges[:-1])
        # The sort may leave equal targets in any order, so they are put in the order of the rows.
        settled = np.lexsort((levels.order, levels.level_start))
        rows, weight = levels.order[settled], self._weight[settled]
        ends = np.cumsum(levels.level_start - firsts)
        for start in range(0, ends[-1], PAIRS_PER_CHUNK):
            numbers = np.arange(start, min(start + PAIRS_PER_CHUNK, ends[-1]))
            winners = ends.searchsorted(numbers, side="right")
            losers = levels.level_start[winners] - (ends[winners] - numbers)
            yield rows[winners], rows[losers], weight[winners] * weight[losers]


def _whole_jobs(spans: np.ndarray) -> np.ndarray:
    return spans.take([0, 0, 1], axis=1)


def _calls(spans: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """The pair loop's jobs, in groups of bounded work. A long list is cut into runs of winners."""
    starts, sizes = spans[:, 0], spans[:, 1] - spans[:, 0]
    if counts.sum() <= _PAIRS_PER_CALL:
        return [_whole_jobs(spans)] if len(spans) else []
    n_jobs = np.minimum(-(-counts // _PAIRS_PER_CALL), -(-sizes // 64))
    owner = np.arange(len(spans)).repeat(n_jobs)
    number = np.arange(len(owner)) - (np.cumsum(n_jobs) - n_jobs)[owner]
    lows, highs = (starts[owner] + sizes[owner] * k // n_jobs[owner] for k in (number, number + 1))
    jobs = np.column_stack([starts[owner], lows, highs])
    groups = np.cumsum((counts / n_jobs)[owner]) // _PAIRS_PER_CALL
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(jobs)]
    return [jobs[start:stop] for start, stop in pairwise(edges)]
