"""Rows with values far beyond their columns' usual size, such as 999999999 for "missing".

Squared, such a value hides the other rows' curvature below rounding error. So these rows are kept
out of the Gram matrices and held as square roots, which need half as many digits.
"""

from __future__ import annotations

from operator import iadd

import numpy as np

from fastdisc._rows.source import Block, RowSource

EXTREME_RATIO = 1e3


def ordinary_limits(rows: RowSource) -> np.ndarray | None:
    """Each column's largest ordinary magnitude, or None if no value exceeds it. Takes two passes.

    The usual size is the geometric mean of the non-zero values, which outliers hardly move.
    """

    def add_logs(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
        values = block.X.stored[0]
        ones = np.ones((len(block.y), 1))
        for total, summed in zip(sums, (np.frexp(values)[1], values != 0), strict=True):
            block.X.with_values(summed.astype(float)).add_transposed_times(ones, total)

    shape = (rows.n_columns, 1)
    exponents, counts = rows.reduce(lambda: (np.zeros(shape), np.zeros(shape)), add_logs)
    limits = EXTREME_RATIO * np.exp2(exponents / np.maximum(counts, 1))[:, 0]

    def count_extremes(sums: tuple[np.ndarray], block: Block) -> None:
        values, columns = block.X.stored
        iadd(sums[0], np.count_nonzero(np.abs(values) > limits[columns]))

    return limits if rows.reduce(lambda: (np.zeros(()),), count_extremes)[0] else None


def square_root(rows: np.ndarray) -> np.ndarray:
    """A matrix R with R'R = rows' rows, and no more rows than columns."""
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows
