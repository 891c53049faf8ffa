"""The exact Hessian of a loss over rows, and how far it has drifted at a later point.

For one output the Hessian is the Gram matrix sum_i h_i z_i z_i', where h_i is the row's curvature
and z_i = [row_i - centre, 1]. Softmax has one such matrix for each pair of classes (a, b), with
h_i = p_ia p_ib. Centring keeps the digits of columns that lie far from 0.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastdisc._kernels.solver.hessian import standardise
from fastdisc._objectives import costs
from fastdisc._objectives.hessian.active_set import UNBOUNDED, LeavingRows
from fastdisc._objectives.hessian.outliers import square_root
from fastdisc._objectives.hessian.sparse import HeavyBlock, curvatures_of
from fastdisc._objectives.objective import CONSTANT_SPREAD, NO_DRIFT, Drift, Grams, check_squares
from fastdisc._rows.source import Block

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective

_PRODUCT_VALUES, _LEAST_PRODUCT_ROWS = 1 << 17, 1024
_LEAST_SHARE_LEFT = 1e-7

_Sums = tuple[np.ndarray, list[tuple[int, np.ndarray]]]


def rows_per_product(width: int) -> int:
    """Rows for one product: few enough to stay in cache, enough to pay for adding the result."""
    return max(_PRODUCT_VALUES // width, _LEAST_PRODUCT_ROWS)


def standardised(
    X: np.ndarray, weight: np.ndarray, centre: np.ndarray, scale: np.ndarray, dtype: type
) -> np.ndarray:
    """Rows whose outer squares are the terms of a Gram matrix."""
    rows: np.ndarray = np.empty((len(X), len(scale)), dtype)
    standardise(X, centre, scale, weight, rows)
    return rows


def exact_grams(
    objective: LinearObjective,
    x: np.ndarray,
    centre: np.ndarray | None,
    limits: np.ndarray | None = None,
) -> Grams:
    """The matrix of each pair of outputs, from every row.

    `centre` is a guess at the columns' means. Rows with a value beyond `limits` go into `roots`.
    """
    if centre is None or not objective.fit_intercept:
        centre = np.zeros(len(x) - 1)
    scale, pairs = np.ones(len(x)), objective.loss.pairs
    for is_last_try in (False, True):
        matrices, parts = sum_grams(objective, x, centre, scale, limits)
        squares = matrices.diagonal(axis1=1, axis2=2).sum(axis=0)
        check_squares(squares)
        weight = max(squares[-1], 1e-300)
        offset = matrices[:, -1, :-1].sum(axis=0) * (objective.fit_intercept / weight)
        # Sums about a poor centre have lost the digits that tell the rows apart.
        excess = weight * (offset**2 - (CONSTANT_SPREAD * centre) ** 2) - 0.99 * squares[:-1]
        if is_last_try or excess.max() <= 0:
            break
        # A column of zeros must get exactly 0, or the residue would pass for its spread.
        moved = centre + offset
        centre = np.where(np.abs(moved) > CONSTANT_SPREAD * np.abs(centre), moved, 0.0)
    total = np.bincount(pairs.ravel(), matrices[:, -1, -1].repeat(2))[: x.shape[1]] + 1e-300
    if objective.loss.is_quadratic:
        total[1:] = total[0]
    mean, drift = (centre + offset)[:, None], partial(exact_drift, objective, x)
    by_pair = dict(enumerate(matrices))
    return Grams(by_pair, joined_roots(parts), centre, scale, np.float64, mean, total, drift)


def joined_roots(parts: list[tuple[int, np.ndarray]]) -> dict[int, np.ndarray]:
    roots: dict[int, np.ndarray] = {}
    for pair, part in parts:
        roots[pair] = square_root(np.vstack([roots[pair], part])) if pair in roots else part
    return roots


def sum_grams(
    objective: LinearObjective,
    x: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    limits: np.ndarray | None,
) -> _Sums:
    pairs, width = objective.loss.pairs.tolist(), len(x)
    height = rows_per_product(width)

    def add_rows(sums: _Sums, X: np.ndarray, factors: np.ndarray, weight: np.ndarray) -> None:
        # Limits of 0 are exceeded by every row.
        excess = None if limits is None else np.fmin((np.abs(X) / limits).max(axis=1), np.inf)
        for pair, (a, b) in enumerate(pairs):
            objective.rows.pool.check_abandoned()
            curvature = factors[:, a] * factors[:, b] * weight
            if objective.loss.has_edge and excess is None:
                inside = curvature > 0
                rows = standardised(X[inside], curvature[inside], centre, scale, np.float64)
            else:
                rows = standardised(X, curvature, centre, scale, np.float64)
            if excess is not None and (extreme := (excess > 1) & (curvature > 0)).any():
                sums[1].append((pair, square_root(rows[extreme])))
                # A trace stays, so that a column which only these rows use is not seen as empty.
                rows[extreme] *= np.where(excess < np.inf, 1e-3 / excess, 1e-7)[extreme, None]
            sums[0][pair] += rows.T @ rows

    def add(sums: _Sums, block: Block) -> None:
        factors = objective.steering_factors(block, x)
        for start in range(0, block.X.n_rows, height):
            rows = slice(start, start + height)
            X = block.X.rows(rows).dense()
            add_rows(sums, X, factors[rows], block.weight[rows])

    def add_in_place(sums: _Sums, block: Block) -> None:
        factors = objective.steering_factors(block, x)
        for gram, (a, b) in zip(sums[0], pairs, strict=True):
            objective.rows.pool.check_abandoned()
            block.X.add_gram(centre, scale, factors[:, a] * factors[:, b] * block.weight, gram)

    def zeros() -> _Sums:
        return np.zeros((len(pairs), width, width)), []

    source = objective.rows
    is_sparse = limits is None and costs.sparse_outer_square(source) < costs.outer_square(width)
    if is_sparse and (matrices := _sum_sparse_grams(objective, x, centre)) is not None:
        return matrices * scale * scale[:, None], []
    if limits is None and source.matrix_type.has_gram_kernel(source.n_stored, source.n_columns):
        return objective.rows.for_products(x.shape[1], by_row=True).reduce(zeros, add_in_place)
    return objective.rows.reduce(zeros, add)


def _sum_sparse_grams(
    objective: LinearObjective, x: np.ndarray, centre: np.ndarray
) -> np.ndarray | None:
    """Sparse columns are centred after the sum. None if that would lose a column's digits."""
    rows, width, n_pairs = objective.rows, len(x), objective.loss.n_pairs
    numbers, shift = rows.dense_columns, np.append(centre, 0.0)
    shift[numbers] = 0
    others = np.delete(np.arange(width - 1), numbers)
    heavy = HeavyBlock.of(numbers, others, centre - shift[:-1], width)

    def add(sums: Any, block: Block) -> None:
        heavy.add(block.X.entries(), curvatures_of(objective, block, x), sums)

    sums = objective.product_rows.reduce(lambda: heavy.zeros(n_pairs), add)
    matrices = heavy.matrices(sums, heavy.columns)
    before = matrices.diagonal(axis1=1, axis2=2).sum(axis=0)
    for gram in matrices if shift.any() else ():
        outer = np.outer(gram[-1] - gram[-1, -1] / 2 * shift, shift)
        gram -= outer + outer.T
    after = matrices.diagonal(axis1=1, axis2=2).sum(axis=0)
    return None if (after < _LEAST_SHARE_LEFT * before).any() else matrices


def exact_drift(
    objective: LinearObjective, built_at: np.ndarray, x: np.ndarray, step: np.ndarray
) -> Drift:
    """The `Drift` of the exact Hessian at `built_at`."""
    if objective.loss.is_quadratic:
        return NO_DRIFT
    if objective.loss.has_edge:
        return _edge_drift(objective, built_at, x, step)
    points = [x] if x is built_at else [built_at, x]

    def add(sums: tuple[list[float], list[float]], block: Block) -> None:
        *at_points, of_step = block.scores_and_changes(points, [step])
        factors = [objective.loss.steering_factors(own, block.targets.labels) for own in at_points]
        before, now = factors[0], factors[-1]
        ratios = (before / np.maximum(now, 1e-40)).max(axis=1)
        changes = np.zeros(before.shape, order="F")
        changes[:, : x.shape[1]] = of_step
        # Only differences between scores matter, and only among classes that are still possible.
        if before.min() > 0 and block.weight.min() > 0:
            spans = changes.max(axis=1) - changes.min(axis=1)
        else:
            is_live = (before > 0) & (block.weight[:, None] > 0)
            is_curved = is_live.sum(axis=1) > 1
            highest = changes.max(axis=1, where=is_live, initial=-np.inf)
            lowest = changes.min(axis=1, where=is_live, initial=np.inf)
            ratios, spans = ratios * is_curved, np.where(is_curved, highest - lowest, 0)
        sums[0].append(ratios.max())
        sums[1].append((ratios * spans).max())

    ratios, moves = objective.product_rows.reduce(lambda: ([1.0], [0.0]), add)
    return Drift(float(max(ratios)), float(max(moves)))


def is_leaving(
    objective: LinearObjective, block: Block, x: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """For each row and output, whether it is past the edge at x or goes half way there in `step`.

    Newton's step takes a row that alone holds a direction's curvature to the very edge, and
    rounding decides on which side it lands. Hence the half.
    """
    both = block.scores_and_changes([x, x + 2 * step], [])
    now, later = (objective.loss.factors(scores, block.y) for scores in both)
    return np.asarray(now[:, :-1] * later[:, :-1] == 0)


def _edge_drift(
    objective: LinearObjective, built_at: np.ndarray, x: np.ndarray, step: np.ndarray
) -> Drift:
    share = objective.rows.capacity / objective.rows.n_rows

    def choose(block: Block) -> tuple[np.ndarray, np.ndarray | None]:
        counted = objective.steering_factors(block, built_at)[:, :-1] * block.weight[:, None]
        counted *= is_leaving(objective, block, x, step)
        chosen = np.flatnonzero(counted.any(axis=1))
        is_held = len(chosen) <= share * len(block.y) + 1
        return (chosen, counted[chosen]) if is_held else (chosen[:1], None)

    rows, notes = objective.rows.collect(choose)
    if any(note is None for note in notes):
        return Drift(UNBOUNDED, 0.0)
    return Drift(1.0, 0.0, LeavingRows(rows, np.concatenate(notes))) if rows.n_rows else NO_DRIFT
