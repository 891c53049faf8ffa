"""The columns' weighted standard deviations, by which a standardised penalty measures weights."""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.objective import CONSTANT_SPREAD, NotFinite, check_squares
from fastdisc._rows.source import Block, RowSource

# A smaller share of a column's squares has lost too many digits to the subtraction of its mean.
_LEAST_SHARE_LEFT = 1e-4


def column_scales(rows: RowSource, is_kept: np.ndarray) -> np.ndarray:
    """1 for a constant column, and where `is_kept`. A column far from 0 takes a second pass."""
    rows = rows.without_repeats()

    def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
        sums[0][...] += block.weight.sum()
        block.X.add_moments(block.weight[:, None].copy(), sums[1])

    total, sums = rows.reduce(lambda: (np.zeros(()), np.zeros((rows.n_columns, 1, 2))), add)
    mean, squares = sums[:, 0].T / total
    if not np.isfinite(squares).all() and rows.first_bad_cell() is not None:
        raise NotFinite
    check_squares(squares[:, None])
    variance = squares - mean**2
    blurred = np.flatnonzero((variance < _LEAST_SHARE_LEFT * squares) & ~is_kept)

    def add_centred(sums: tuple[np.ndarray], block: Block) -> None:
        centred = block.X.columns(blurred) - mean[blurred]
        sums[0][...] += block.weight @ centred, block.weight @ centred**2

    if len(blurred):
        first, second = rows.reduce(lambda: (np.zeros((2, len(blurred))),), add_centred)[0] / total
        variance[blurred] = second - first**2
    return np.sqrt(np.where(is_kept | (variance <= (CONSTANT_SPREAD * mean) ** 2), 1, variance))
