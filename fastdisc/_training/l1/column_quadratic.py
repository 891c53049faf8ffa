"""The quadratic model for too many working weights to hold their Hessian H = X' D X.

It keeps the scores X d of the move so far instead. One weight's slope, and its effect on the
scores, then cost only the values stored in its column.

A long sweep is shared by two threads. Each takes half of the weights and does not see the other's
moves, d1 and d2, so together they gain d1' H d2 less than apart. That is little unless the columns
are correlated, and then the sweeps go back to one thread.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from fastdisc._kernels.products import Csr
from fastdisc._kernels.solver import coordinates
from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.matrices import SparseMatrix
from fastdisc._training.l1.quadratics import CG_STEPS, Quadratic, WorkingSet, inverse_of

_MOST_BLOCK_VALUES = 1 << 23
# Without this share of the diagonal, a block's inverse would send CG along repeated columns.
_BLOCK_RIDGE = 1e-3
# A smaller task costs more to hand to a thread than it saves.
_LEAST_TASK_VALUES, _MOST_TASKS = 1 << 19, 8
# A shared sweep needs this many values for each score, as it copies and merges the scores.
_LEAST_VALUES_PER_SCORE = 8
# Its halves may cancel this share of their gains.
_MOST_CANCELLED = 0.4
_MOST_CG_STEPS, _STEPS_TO_COME = 800, 3
# Each call of `try_harder` counts as wasting this share of the blocks' cost.
_SHARE_FOR_A_DOUBT = 0.4


@dataclass
class ColumnCopy:
    """What one fit's models share: the `transposed` rows, and how hard their systems have been."""

    values: Csr
    cg_steps: int = CG_STEPS
    #: Nominal nanoseconds in solves that ran out of those steps.
    wasted: float = 0.0


class ColumnQuadratic(Quadratic):
    """Reads only the working columns, from a copy of rows in memory."""

    name, n_sweeps = "l1-columns", 10

    def __init__(
        self,
        objective: LinearObjective,
        x: np.ndarray,
        gradient: np.ndarray,
        working: WorkingSet,
        copy: ColumnCopy,
    ) -> None:
        super().__init__(objective, x, gradient, working)
        rows, n_outputs, values, self._copy = objective.rows, x.shape[1], copy.values, copy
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
        self._lengths = (values.indptr[working.column + 1] - values.indptr[working.column]).view(
            "i8"
        )
        self._n_values, everything = int(self._lengths.sum()), np.arange(len(diagonal))
        self._halves = self._parts(everything, 2)
        rows.pool.map(
            lambda part: coordinates.column_curvatures(
                self._columns, part, own, factors, diagonal, cross
            ),
            self._parts(everything),
        )
        self._eliminate(diagonal, cross, corner)
        self._own, self._rng = own, np.random.default_rng(0)
        self._may_share = self._n_values >= _LEAST_VALUES_PER_SCORE * own.size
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

    def solve(self, free: np.ndarray, right: np.ndarray) -> np.ndarray:
        """CG is preconditioned by the diagonal, which often needs only a few steps. Once solves
        that ran out of steps have cost more than each output's block of the Hessian, by those."""
        copy, cost = self._copy, self._cost_of_blocks()
        self.has_a_better_solve = copy.wasted <= cost < math.inf
        if cost < copy.wasted:
            return self._by_cg(free, right, self._inverse_of_blocks(free), copy.cg_steps)[0]
        found, has_run_out = self._by_cg(
            free, right, self._inverse_of_diagonal(free), copy.cg_steps
        )
        copy.wasted += has_run_out * copy.cg_steps * (1e5 + 2 * self._n_values + 3 * self._own.size)
        return found

    def try_harder(self) -> None:
        if self.has_a_better_solve:
            self._copy.wasted += _SHARE_FOR_A_DOUBT * self._cost_of_blocks()
        else:
            self._copy.cg_steps = min(2 * self._copy.cg_steps, _MOST_CG_STEPS)

    def _cost_of_blocks(self) -> float:
        """In nominal nanoseconds, for the few steps that would need them."""
        sizes = np.diff(self._edges).astype(float)
        if sizes @ sizes > _MOST_BLOCK_VALUES:
            return math.inf
        n_values = np.bincount(self._working.output, self._lengths)
        of_sums = 6 * (n_values @ n_values) / self._objective.rows.n_rows
        return float(_STEPS_TO_COME * (of_sums + sizes**2 @ (10 + sizes / 30)))

    def _inverse_of_blocks(self, free: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        parts = []
        for k, (start, stop) in enumerate(pairwise(free.searchsorted(self._edges))):
            if start < stop:
                own = free[start:stop] - self._edges[k]
                parts.append((slice(start, stop), inverse_of(self._blocks[k][own][:, own])))
        return lambda right: np.concatenate([inverse(right[own]) for own, inverse in parts])

    def _parts(self, chosen: np.ndarray, most: int = _MOST_TASKS) -> list[np.ndarray]:
        """These weights as tasks of equal work, which do not depend on the threads."""
        count = min(self._n_values // _LEAST_TASK_VALUES, most)
        if count < 2 or not len(chosen):
            return [chosen]
        ends = self._lengths[chosen].cumsum()
        return np.split(chosen, ends.searchsorted(ends[-1] * np.arange(1, count) // count))

    def _scores(self, moves: np.ndarray) -> np.ndarray:
        rows = self._objective.rows

        def push(part: np.ndarray) -> np.ndarray:
            scores = np.zeros((self._x.shape[1] + 1, rows.n_rows))
            coordinates.push_moves(self._columns, part, moves, scores)
            return scores

        rows.pool.check_abandoned()
        # Each task has scores of its own, so more than two would mostly add to the memory.
        return reduce(iadd, rows.pool.map(push, self._halves))

    def _pulls(self, scores: np.ndarray) -> np.ndarray:
        """Each row's Hessian times its scores."""
        centred = scores[:-1] - scores[-1] if len(scores) > 2 else scores[:-1]
        return np.asarray(centred * self._columns.curvature)

    def times(self, moves: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        pulls, product = self._pulls(self._scores(moves)), np.empty(len(moves))
        self._objective.rows.pool.map(
            lambda part: coordinates.pull_slopes(self._columns, part, pulls, product),
            self._parts(chosen),
        )
        return self._completed(product[chosen], moves, chosen)

    def sweeps(self, weights: np.ndarray) -> Iterator[float]:
        moves = weights - self.origin
        state = weights, self._scores(moves), moves @ self._response
        while True:
            self._objective.rows.pool.check_abandoned()
            # A fixed order can be far slower on correlated columns.
            order = self._rng.permutation(len(weights))
            parts = self._parts(order, 2) if self._may_share else [order]
            yield self._shared_sweep(parts, *state) if parts[1:] else self._sweep(order, *state)

    def _sweep(self, order: np.ndarray, *state: np.ndarray) -> float:
        model = self.gradient, self.diagonal, self._ridge, self._cross, self._response, self.origin
        limits = self.thresholds, *self.bounds
        return float(coordinates.sweep_columns(self._columns, order, *limits, *model, *state))

    def _shared_sweep(
        self,
        halves: list[np.ndarray],
        weights: np.ndarray,
        scores: np.ndarray,
        intercepts: np.ndarray,
    ) -> float:
        def sweep(half: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            own_weights, own_scores = weights.copy(), scores.copy()
            moved = self._sweep(half, own_weights, own_scores, intercepts.copy())
            own_scores -= scores
            return moved, own_weights, own_scores

        moved, reached, changes = zip(*self._objective.rows.pool.map(sweep, halves), strict=True)
        moves = [own - weights for own in reached]
        cancelled = float(np.vdot(self._pulls(changes[0]), changes[1][:-1]))
        cancelled += (moves[0] @ self._cross) @ (moves[1] @ self._response)
        self._may_share = bool(cancelled <= _MOST_CANCELLED * sum(moved) / 2)
        for k in range(2 if self._may_share else 1):
            weights[halves[k]] = reached[k][halves[k]]
            scores += changes[k]
            intercepts += moves[k] @ self._response
        if self._may_share:
            return float(sum(moved) - 2 * cancelled)
        return float(moved[0] + self._sweep(halves[1], weights, scores, intercepts))
