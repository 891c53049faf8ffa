"""The Hessian as a sum of rank-one terms, one for each row and pair of classes.

Most terms are tiny, since a row is seldom in doubt between more than a few classes. A sample
drawn by importance is therefore close to the whole, at a fraction of its cost.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastdisc._kernels.algebra import densified, squared, times
from fastdisc._kernels.hessian import draw_terms, standardise
from fastdisc._objectives.linear import NEGLIGIBLE_FACTOR, LinearObjective, Moments, block_scores
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block

_CHUNK_VALUES = 1 << 17
_LEAST_CHUNK_ROWS = 1024
_JOBS = 16


@dataclass(frozen=True)
class Terms:
    """Term t is `weight[t]` times the outer square of row `row[t]`, on the pair `pair[t]`."""

    rows: MemoryRows
    row: np.ndarray
    pair: np.ndarray
    weight: np.ndarray
    #: The product of the pair's two factors where the term was drawn.
    curvature: np.ndarray


def draw(
    objective: LinearObjective,
    x: np.ndarray,
    moments: Moments,
    per_parameter: float,
    seed: int,
    coupled: bool = True,
) -> Terms:
    """About `per_parameter` terms for each parameter, or every non-zero term if that is inf.

    A term's chance is its share of the Hessian's diagonal, summed over the columns. That finds
    rare columns, rare classes and outliers, which a uniform sample misses. Unless `coupled`,
    the terms are those of each output on its own, and `pair` is that output.
    """
    n_outputs = objective.loss.n_outputs
    if coupled:
        pairs = objective.loss.pairs
    else:
        pairs = np.column_stack([np.arange(n_outputs), np.full(n_outputs, n_outputs)])
    squared_lengths = _length_function(moments, objective.l2, per_parameter)

    def choose(block: Block) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        factors = objective.steering_factors(block, x).T
        if not coupled:
            diagonal = objective.loss.hessian_diagonal(factors.T).T
            factors = np.concatenate([diagonal, np.ones_like(diagonal[:1])])
        lengths = np.zeros(factors.shape)
        lengths[:n_outputs] = squared_lengths(block)
        counter = seed + block.start * len(pairs)
        count, room = 4 * len(block.y), -1
        while count > room:
            room = count
            drawn, chances = np.empty(room, np.int64), np.empty(room)
            count = draw_terms(factors, block.weight, lengths, pairs, counter, drawn, chances)
        row, pair = np.divmod(drawn[:count], len(pairs))
        curvature = _pair_products(factors, pairs, row, pair)
        weight = curvature * block.weight[row] / chances[:count]
        is_new = np.ones(count, bool)
        is_new[1:] = row[1:] != row[:-1]
        return row[is_new], (is_new, pair.astype(np.min_scalar_type(len(pairs))), weight, curvature)

    rows, notes = objective.rows.collect(choose)
    is_new, pair, weight, curvature = map(np.concatenate, zip(*notes, strict=True))
    return Terms(rows, is_new.cumsum() - 1, pair, weight, curvature)


def _length_function(
    moments: Moments, l2: float, per_parameter: float
) -> Callable[[Block], np.ndarray | float]:
    """For each output and row, the sum of (x - mean)^2 / diagonal, times `per_parameter`."""
    if math.isinf(per_parameter):
        return lambda block: math.inf
    inverse = per_parameter * reciprocal_or_zero(moments.scatter + l2)
    cross = -2 * moments.mean * inverse
    of_intercept = per_parameter / moments.total
    offset = (moments.mean**2 * inverse).sum(axis=0) + of_intercept

    def lengths(block: Block) -> np.ndarray:
        expanded = times(squared(block.X), inverse) + times(block.X, cross) + offset
        return np.maximum(expanded, of_intercept).T

    return lengths


def reciprocal_or_zero(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 1e-280)


def _pair_products(
    factors: np.ndarray, pairs: np.ndarray, row: np.ndarray, pair: np.ndarray
) -> np.ndarray:
    if len(pairs) == 1:
        return (factors[0] * factors[1])[row]
    return factors[pairs[:, 0][pair], row] * factors[pairs[:, 1][pair], row]


def gram_matrices(
    terms: Terms, groups: np.ndarray, centre: np.ndarray, scale: np.ndarray, dtype: type
) -> dict[int, np.ndarray]:
    """The sum of the terms in each group that has any, for the columns [X - centre, 1] * scale."""
    width = len(scale)
    chunk = max(_CHUNK_VALUES // width, _LEAST_CHUNK_ROWS)
    order = groups.argsort(kind="stable")
    edges = [0, *np.bincount(groups).cumsum().tolist()]
    job_size = max(math.ceil(len(order) / _JOBS), chunk)
    jobs = [
        (group, order[start : min(start + job_size, last)])
        for group, (first, last) in enumerate(pairwise(edges))
        for start in range(first, last, job_size)
    ]

    def gram(chosen: np.ndarray) -> np.ndarray:
        terms.rows.pool.check_abandoned()
        X = densified(terms.rows.read(terms.row[chosen]), width - 1)
        standard = np.empty((len(chosen), width), dtype)
        standardise(X, centre, scale, np.sqrt(terms.weight[chosen]), standard)
        return standard.T @ standard

    def run(job: tuple[int, np.ndarray]) -> np.ndarray:
        total = gram(job[1][:chunk])
        for start in range(chunk, len(job[1]), chunk):
            total += gram(job[1][start : start + chunk])
        return total

    totals: dict[int, np.ndarray] = {}
    for (group, _), part in zip(jobs, terms.rows.pool.map(run, jobs), strict=True):
        if totals.setdefault(group, part) is not part:
            totals[group] += part
    return totals


def compare(
    objective: LinearObjective, terms: Terms, x: np.ndarray, step: np.ndarray
) -> tuple[float, float]:
    """How far the terms are from describing the objective between x and x + step.

    Returns the largest ratio of a term's curvature when drawn to that at x, and the largest
    product of that ratio with the change that `step` makes between the term's two scores.
    """
    pairs = objective.loss.pairs

    def add(sums: tuple[list[float], list[float]], block: Block) -> None:
        own = slice(*terms.row.searchsorted([block.start, block.start + len(block.y)]))
        row, pair = terms.row[own] - block.start, terms.pair[own]
        factors = objective.steering_factors(block, x).T
        now = np.maximum(_pair_products(factors, pairs, row, pair), NEGLIGIBLE_FACTOR**2)
        ratios = terms.curvature[own] / now
        changes = np.zeros(factors.shape)
        changes[: x.shape[1]] = block_scores(block, step).T
        moves = np.abs(changes[pairs[:, 0][pair], row] - changes[pairs[:, 1][pair], row])
        sums[0].append(ratios.max())
        sums[1].append((ratios * moves).max())

    ratios, moves = terms.rows.reduce(lambda: ([1.0], [0.0]), add)
    return float(np.max(ratios)), float(np.max(moves))
