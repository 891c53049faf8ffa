"""Recovers what a covariance loses by squaring nearly equal columns, or rows of sentinels.

The moments are summed again in rotated columns, and each whitening W becomes W Q' for the
rotation Q.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdisc._objectives.class_moments import ClassMoments
from fastdisc._objectives.hessian.grams import rows_per_product
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import Block, RowSource
from fastdisc._training.gaussian import Gaussians, Whitening, lower_triangle
from fastdisc._training.linalg.dependence import rows_needed, separating_rotation

# A row that holds this share of a column's scatter is an outlier.
_OUTLYING_SHARE = 0.1


def separated(
    rows: RowSource,
    moments: ClassMoments,
    singular: Gaussians,
    fit: Callable[[Rotation], Gaussians | None],
) -> Gaussians:
    """`fit` gives the Gaussians of the rotated rows, if it can."""

    def in_rotation_for(sample: MemoryRows) -> Gaussians | None:
        rotation = separating_rotation(sample, 0.0, True)
        if rotation is None or (found := fit(rotation)) is None:
            return None
        whitenings = [_unrotated(each, rotation) for each in found.whitenings]
        return found._replace(covariances=singular.covariances, whitenings=whitenings)

    sample = _telling_rows(rows, moments)
    common = in_rotation_for(sample) or singular
    if len(whitenings := list(common.whitenings)) == 1 or all(common.are_exact):
        return common
    # One class's outlier can hide that two columns are nearly equal in another.
    for k in np.flatnonzero(np.logical_not(common.are_exact)):
        own = in_rotation_for(sample.select(np.flatnonzero(sample.targets.y == k)))
        if own is None or not own.are_exact[k]:
            return common
        whitenings[k], rank = own.whitenings[k], own.rank
    return common._replace(whitenings=whitenings, rank=rank)


def _telling_rows(rows: RowSource, moments: ClassMoments) -> MemoryRows:
    """Evenly spaced rows for each covariance, and its outliers."""
    means, count = moments.means, rows_needed(rows.n_columns)
    if rows.device is not None:
        return rows.some(count, len(means), np.random.default_rng(0))
    sizes = np.full(len(means), rows.n_rows)
    if len(moments.scatter) > 1:
        sizes = rows.class_totals(len(means))[0]
    steps, squares = sizes // count + 1, moments.scatter.diagonal(axis1=1, axis2=2)
    limits = np.broadcast_to(_OUTLYING_SHARE * squares + 1e-300, means.shape)

    def choose(block: Block) -> tuple[np.ndarray, None]:
        is_chosen = (block.start + np.arange(len(block.y))) % steps[block.y] == 0
        for start in range(0, len(block.y), height := rows_per_product(means.shape[1])):
            own = slice(start, start + height)
            terms = np.square(block.X.rows(own).dense() - means[block.y[own]])
            is_chosen[own] |= (terms * block.weight[own, None] > limits[block.y[own]]).any(axis=1)
        return np.flatnonzero(is_chosen), None

    return rows.collect(choose)[0]


def _unrotated(whitening: Whitening, rotation: Rotation) -> Whitening:
    factor, columns = whitening.factor.copy(), rotation.columns
    factor[:, columns] = factor[:, columns] @ rotation.axes.T
    return whitening._replace(factor=lower_triangle(factor))
