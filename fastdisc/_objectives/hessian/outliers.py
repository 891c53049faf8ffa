"""Rows with values far beyond their columns' usual size, such as 999999999 for "missing".

Squared, such a value hides the other rows' curvature below rounding error. So these rows are kept
out of the Gram matrices and held as square roots, which need half as many digits.
"""

from __future__ import annotations

from operator import iadd

import numpy as np

from fastdisc._kernels.algebra import add_transposed_times
from fastdisc._kernels.products import Csr, Matrix
from fastdisc._rows.source import Block, RowSource

_EXTREME_RATIO = 1e3


def ordinary_limits(rows: RowSource) -> np.ndarray | None:
    """Each column's largest ordinary magnitude, or None if no value exceeds it. Takes two passes.

    The usual size is the geometric mean of the non-zero values, which outliers hardly move.
    """

    def add_logs(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
        values = _stored(block.X)
        ones = np.ones((len(block.y), 1))
        for total, summed in zip(sums, (np.frexp(values)[1], values != 0), strict=True):
            add_transposed_times(_like(block.X, summed.astype(float)), ones, total)

    shape = (rows.n_columns, 1)
    exponents, counts = rows.reduce(lambda: (np.zeros(shape), np.zeros(shape)), add_logs)
    limits = _EXTREME_RATIO * np.exp2(exponents / np.maximum(counts, 1))[:, 0]

    def count_extremes(sums: tuple[np.ndarray], block: Block) -> None:
        own = limits[block.X.indices] if isinstance(block.X, Csr) else limits
        iadd(sums[0], np.count_nonzero(np.abs(_stored(block.X)) > own))

    return limits if rows.reduce(lambda: (np.zeros(()),), count_extremes)[0] else None


def square_root(rows: np.ndarray) -> np.ndarray:
    """A matrix R with R'R = rows' rows, and no more rows than columns."""
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows


def _stored(X: Matrix) -> np.ndarray:
    return X.data if isinstance(X, Csr) else X


def _like(X: Matrix, values: np.ndarray) -> Matrix:
    values.setflags(write=False)
    return X._replace(data=values) if isinstance(X, Csr) else values
