"""The Hessian from a sample of its rank-one terms, one for each row and pair of classes.

Term t is kept with a chance q_t in proportion to its size, and then divided by q_t, so the sum is
unbiased (Xu et al., 2016, "Sub-sampled Newton methods with non-uniform sampling"). Most terms are
tiny, since a row is seldom in doubt between more than a few classes. The sample is therefore close
to the whole, at a fraction of its cost.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fastdisc._kernels.solver.hessian import draw_terms
from fastdisc._objectives.hessian.active_set import LeavingRows
from fastdisc._objectives.hessian.grams import is_leaving, rows_per_product, standardised
from fastdisc._objectives.objective import NO_DRIFT, Drift, Grams, Moments, reciprocal_or_zero
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective

_JOBS = 16


@dataclass(frozen=True)
class Terms:
    """Term t is `weight[t]` times the outer square of row `row[t]`, on the pair `pair[t]`."""

    objective: LinearObjective
    moments: Moments
    rows: MemoryRows
    row: np.ndarray
    pair: np.ndarray
    weight: np.ndarray
    #: The product of the pair's two factors where the term was drawn.
    curvature: np.ndarray

    def grams(self, dtype: type) -> Grams:
        """A matrix for each pair that has terms."""
        total, mean, scatter = self.moments
        centre = mean @ (total / total.sum())
        squares = scatter.sum(axis=1) + (mean - centre[:, None]) ** 2 @ total
        squares += self.objective.penalty.diagonal(len(centre))[:, 0]
        scale = np.sqrt(reciprocal_or_zero(np.append(squares, total.sum())))
        height = rows_per_product(len(scale))

        def part(chosen: np.ndarray) -> np.ndarray:
            self.rows.pool.check_abandoned()
            X = self.rows.read(self.row[chosen]).dense()
            rows = standardised(X, self.weight[chosen], centre, scale, dtype)
            return rows.T @ rows

        def run(job: tuple[int, np.ndarray]) -> np.ndarray:
            matrix = part(job[1][:height])
            for start in range(height, len(job[1]), height):
                matrix += part(job[1][start : start + height])
            return matrix

        jobs = _split_by_group(self.pair, height)
        matrices: dict[int, np.ndarray] = {}
        for (group, _), matrix in zip(jobs, self.rows.pool.map(run, jobs), strict=True):
            if matrices.setdefault(group, matrix) is not matrix:
                matrices[group] += matrix
        return Grams(matrices, {}, centre, scale, dtype, mean, total, self._drift)

    def _drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        if self.objective.loss.is_quadratic:
            return NO_DRIFT
        if self.objective.loss.has_edge:
            return self._edge_drift(x, step)
        return drift_of_terms(
            self.objective, self.rows, self.row, self.pair, self.curvature, x, step
        )

    def _edge_drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        if not len(self.row):
            return NO_DRIFT
        leaving = self.rows.map(lambda block: is_leaving(self.objective, block, x, step))
        if not (is_gone := leaving[self.row, self.pair]).any():
            return NO_DRIFT
        chosen, places = np.unique(self.row[is_gone], return_inverse=True)
        curvature = np.zeros((len(chosen), x.shape[1]))
        curvature[places, self.pair[is_gone]] = self.weight[is_gone]
        return Drift(1.0, 0.0, LeavingRows(self.rows.select(chosen), curvature))


def drift_of_terms(
    objective: LinearObjective,
    rows: MemoryRows,
    row: np.ndarray,
    pair: np.ndarray,
    curvature: np.ndarray,
    x: np.ndarray,
    step: np.ndarray,
) -> Drift:
    """That of a smooth loss's Hessian from these terms, which are given as in `Terms`."""

    def add(sums: tuple[list[float], list[float]], block: Block) -> None:
        own = slice(*row.searchsorted([block.start, block.start + len(block.y)]))
        places = objective.loss.pairs, row[own] - block.start, pair[own]
        scores, of_step = block.scores_and_changes([x], [step])
        factors = objective.loss.steering_factors(scores, block.targets.labels).T
        ratios = curvature[own] / np.maximum(np.multiply(*_at_both_ends(factors, *places)), 1e-40)
        changes = np.zeros(factors.shape)
        changes[: x.shape[1]] = of_step.T
        moves = np.abs(np.subtract(*_at_both_ends(changes, *places)))
        sums[0].append(ratios.max())
        sums[1].append((ratios * moves).max())

    ratios, moves = rows.for_products(x.shape[1]).reduce(lambda: ([1.0], [0.0]), add)
    return Drift(float(max(ratios)), float(max(moves)))


def draw(
    objective: LinearObjective, x: np.ndarray, count: float, seed: int, coupled: bool
) -> Terms:
    """At most about `count` terms of the Hessian at x, in two passes.

    A term's chance is its share of the Hessian's diagonal, summed over the columns. That finds
    rare columns, rare classes and outliers, which a uniform sample misses. Unless `coupled`,
    the terms are those of each output on its own, and `pair` is that output.
    """
    n_outputs = objective.loss.n_outputs
    if coupled:
        pairs = objective.loss.pairs
    else:
        pairs = np.column_stack([np.arange(n_outputs), np.full(n_outputs, n_outputs)])
    moments = objective.moments(x)
    n_parameters = len(x) if objective.loss.is_quadratic else x.size
    penalty = objective.penalty.diagonal(len(x) - 1)
    squared_lengths = _length_function(moments, penalty, count / n_parameters)

    def choose(block: Block) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        factors = objective.steering_factors(block, x).T
        if not coupled:
            diagonal = objective.loss.hessian_diagonal(factors.T).T
            factors = np.concatenate([diagonal, np.ones_like(diagonal[:1])])
        lengths = np.zeros(factors.shape)
        lengths[:n_outputs] = squared_lengths(block).T
        counter = seed + block.start * len(pairs)
        n_drawn, room = 4 * len(block.y), -1
        while n_drawn > room:
            room = n_drawn
            drawn, chances = np.empty(room, np.int64), np.empty(room)
            n_drawn = draw_terms(factors, block.weight, lengths, pairs, counter, drawn, chances)
        row, pair = np.divmod(drawn[:n_drawn], len(pairs))
        curvature = np.multiply(*_at_both_ends(factors, pairs, row, pair))
        weight = curvature * block.weight[row] / chances[:n_drawn]
        is_new = np.diff(row, prepend=-1) > 0
        return row[is_new], (is_new, pair.astype(np.min_scalar_type(len(pairs))), weight, curvature)

    rows, notes = objective.rows.collect(choose)
    is_new, pair, weight, curvature = map(np.concatenate, zip(*notes, strict=True))
    return Terms(objective, moments, rows, is_new.cumsum() - 1, pair, weight, curvature)


def _length_function(
    moments: Moments, penalty: np.ndarray, factor: float
) -> Callable[[Block], np.ndarray]:
    """For each row and output, `factor` times the sum of (x - mean)^2 / diagonal."""
    inverse = factor * reciprocal_or_zero(moments.scatter + penalty)
    cross = -2 * moments.mean * inverse
    of_intercept = factor / moments.total
    offset = (moments.mean**2 * inverse).sum(axis=0) + of_intercept

    def lengths(block: Block) -> np.ndarray:
        expanded = block.X.squared().times(inverse) + block.X.times(cross) + offset
        return np.fmax(expanded, of_intercept)

    return lengths


def _at_both_ends(
    values: np.ndarray, pairs: np.ndarray, row: np.ndarray, pair: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return values[pairs[:, 0][pair], row], values[pairs[:, 1][pair], row]


def _split_by_group(groups: np.ndarray, least: int) -> list[tuple[int, np.ndarray]]:
    """Each group's positions, with large groups cut up so that threads can share them."""
    order = groups.argsort(kind="stable")
    edges = [0, *np.bincount(groups).cumsum().tolist()]
    size = max(math.ceil(len(order) / _JOBS), least)
    return [
        (group, order[start : min(start + size, last)])
        for group, (first, last) in enumerate(pairwise(edges))
        for start in range(first, last, size)
    ]
