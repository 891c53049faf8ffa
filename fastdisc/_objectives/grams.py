"""The Hessian as weighted Gram matrices of the columns, and the pass that sums them exactly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastdisc._kernels.algebra import count_rows, densified, rows_of
from fastdisc._kernels.hessian import standardise
from fastdisc._kernels.products import Matrix
from fastdisc._objectives.linear import LinearObjective, block_scores, check_squares
from fastdisc._rows.source import Block

#: A column that varies by less than this share of its mean varies by rounding alone.
CONSTANT_SPREAD = 1e-11
_CHUNK_VALUES, _LEAST_CHUNK_ROWS = 1 << 17, 1024


class Drift(NamedTuple):
    """How far Gram matrices are from describing the objective between x and x + step."""

    #: The most by which they overstate a row's curvature at x.
    ratio: float
    #: The largest product of a row's ratio with the change that the step makes in its scores.
    move: float


class Grams(NamedTuple):
    """Sums of curvature * z z' over rows, for z = [row - centre, 1] * scale, by pair or output."""

    matrices: dict[int, np.ndarray]
    centre: np.ndarray
    scale: np.ndarray
    dtype: type
    #: The columns' curvature-weighted means, for each output or for all together.
    mean: np.ndarray
    #: Each intercept's curvature.
    total: np.ndarray
    drift: Callable[[np.ndarray, np.ndarray], Drift]


def chunk_rows(width: int) -> int:
    """Rows for one product: few enough to stay in cache, enough to pay for adding the result."""
    return max(_CHUNK_VALUES // width, _LEAST_CHUNK_ROWS)


def gram(
    X: np.ndarray, weight: np.ndarray, centre: np.ndarray, scale: np.ndarray, dtype: type
) -> np.ndarray:
    standard = np.empty((len(X), len(scale)), dtype)
    standardise(X, centre, scale, weight, standard)
    return standard.T @ standard


def exact_grams(objective: LinearObjective, x: np.ndarray, centre: np.ndarray | None) -> Grams:
    """The matrix of each pair of outputs, from every row. `centre` is a guess at the means."""
    if centre is None or not objective.fit_intercept:
        centre = np.zeros(len(x) - 1)
    scale, pairs = np.ones(len(x)), objective.loss.pairs
    for is_last_try in (False, True):
        matrices = _sum_grams(objective, x, centre, scale)
        squares = matrices.diagonal(axis1=1, axis2=2).sum(axis=0)
        check_squares(squares)
        weight = max(squares[-1], 1e-300)
        offset = matrices[:, -1, :-1].sum(axis=0) * (objective.fit_intercept / weight)
        # Sums about a poor centre have lost the digits that tell the rows apart.
        excess = weight * (offset**2 - (CONSTANT_SPREAD * centre) ** 2) - 0.99 * squares[:-1]
        if is_last_try or excess.max() <= 0:
            break
        centre = centre + offset
    total = np.bincount(pairs.ravel(), matrices[:, -1, -1].repeat(2))[: x.shape[1]] + 1e-300
    mean, drift = (centre + offset)[:, None], partial(exact_drift, objective, x)
    return Grams(dict(enumerate(matrices)), centre, scale, np.float64, mean, total, drift)


def _sum_grams(
    objective: LinearObjective, x: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    pairs, width = objective.loss.pairs.tolist(), len(x)
    chunk = chunk_rows(width)

    def add_chunk(matrices: np.ndarray, X: Matrix, factors: np.ndarray, weight: np.ndarray) -> None:
        dense = densified(X, width - 1)
        for matrix, (a, b) in zip(matrices, pairs, strict=True):
            objective.rows.pool.check_abandoned()
            matrix += gram(dense, factors[:, a] * factors[:, b] * weight, centre, scale, np.float64)

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        factors = objective.steering_factors(block, x)
        for start in range(0, count_rows(block.X), chunk):
            rows = slice(start, start + chunk)
            add_chunk(sums[0], rows_of(block.X, rows), factors[rows], block.weight[rows])

    return objective.rows.reduce(lambda: (np.zeros((len(pairs), width, width)),), add)[0]


def exact_drift(
    objective: LinearObjective, built_at: np.ndarray, x: np.ndarray, step: np.ndarray
) -> Drift:
    """The `Drift` of the exact Hessian at `built_at`."""

    def add(sums: tuple[list[float], list[float]], block: Block) -> None:
        before = objective.steering_factors(block, built_at)
        now = before if x is built_at else objective.steering_factors(block, x)
        curved = objective.loss.hessian_diagonal(before) * block.weight[:, None] > 0
        ratios = (before / np.maximum(now, 1e-40)).max(axis=1, keepdims=True) * curved
        sums[0].append(ratios.max())
        sums[1].append((ratios * np.abs(block_scores(block, step))).max())

    ratios, moves = objective.rows.reduce(lambda: ([1.0], [0.0]), add)
    # Two scores can move in opposite directions.
    return Drift(float(max(ratios)), float(max(moves)) * min(x.shape[1], 2))
