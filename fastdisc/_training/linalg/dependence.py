"""Finds columns that nearly depend on one another, and a rotation that separates them.

A call's start and end may differ by a billionth of their size. A Gram matrix squares that share,
to below rounding error, but a QR factor of a sample of the rows keeps it. The rotation is the Q of
Stewart's QLP decomposition (1999), which leaves the columns nearly orthogonal.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr, solve_triangular

from fastdisc._objectives.hessian.outliers import square_root
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.rotation import Rotation
from fastdisc._training import routes

# A column that differs from a mix of the others by less than this share differs by rounding.
_ROUNDING = 1e-14
# A column joins a mix if its part in it is this many times what the mix leaves over.
_LEAST_PART = 100
# Rotated columns are dense, so a sparse one must have a value in this share of the rows.
_LEAST_FILL = 1 / 8
_FEW_COLUMNS = 16


def rows_needed(n_columns: int) -> int:
    return 2 * min(n_columns, routes.ROTATION_MOST_COLUMNS) + 500


def separating_rotation(
    sample: MemoryRows, ridge: np.ndarray | float, may_centre: bool
) -> Rotation | None:
    """For a Hessian that is the sample's weighted Gram matrix plus `ridge`; None if none helps.

    `ridge` may have a row for each column. One whose ridge is infinite is never mixed.
    """
    weight = sample.targets.filled()[1]
    if not len(rows := np.flatnonzero(weight > 0)):
        return None
    X, weight = sample.read(rows), weight[rows]
    sample.tally.rows += len(rows)
    squares, counts = np.zeros((2, sample.n_columns, 1))
    X.squared().add_transposed_times(weight[:, None], squares)
    # On a smaller column than these, the penalty's curvature is enough to keep it apart.
    is_large = (squares * routes.ROTATION_BELOW**2 > ridge) & (squares < np.inf)
    if sample.is_sparse and is_large.any():
        X.with_values(np.ones(len(X.stored[0]))).add_transposed_times(
            np.ones((len(rows), 1)), counts
        )
        is_large &= counts >= _LEAST_FILL * len(rows)
    columns = np.flatnonzero(is_large)
    if sample.matrix_type.has_collinear_columns:
        columns = np.intersect1d(columns, sample.dense_columns)
    most = min(max(len(rows) // 2, _FEW_COLUMNS), routes.ROTATION_MOST_COLUMNS)
    if not len(columns := columns[np.argsort(-squares[columns, 0], kind="stable")[:most]]):
        return None
    values = X.columns(columns)
    centre = weight @ values / weight.sum() * may_centre
    root = square_root((values - centre) * np.sqrt(weight)[:, None])
    if not len(mixed := _nearly_dependent(root / np.sqrt(squares[columns, 0]))):
        return None
    own = np.broadcast_to(ridge, squares.shape)[columns[mixed], 0]
    if own.min() < own.max():
        return Rotation(columns[mixed], centre[mixed], *_diagonalising(root[:, mixed], own))
    upper, order = qr(root[:, mixed], mode="r", pivoting=True, check_finite=False)
    axes = np.linalg.qr(upper[: len(mixed)].T)[0]
    return Rotation(columns[mixed[order]], centre[mixed[order]], axes)


def _diagonalising(root: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes on which both root'root and the ridge are diagonal, and their inverse.

    The two together are whitened first, and any rotation keeps them so. This is the generalised
    singular value decomposition (Van Loan, 1976).
    """
    of_ridge = np.diag(np.sqrt(ridge))
    upper = np.linalg.qr(np.vstack([root, of_ridge]), mode="r")
    whitening = solve_triangular(upper, np.eye(len(upper)), check_finite=False)
    turn = np.linalg.svd(of_ridge @ whitening)[2]
    axes = whitening @ turn.T
    axes[ridge > 0, np.count_nonzero(ridge) :] = 0  # so that as many columns stay exempt
    sizes = np.abs(axes).max(axis=0)
    return axes / sizes, sizes[:, None] * (turn @ upper)


def _nearly_dependent(root: np.ndarray) -> np.ndarray:
    """The columns that others nearly add up to, and those others. Each has a length up to 1.

    A column that they add up to exactly, as one-hot columns do, holds nothing that could be lost.
    """
    upper, order = qr(root, mode="r", pivoting=True, check_finite=False)
    left_over = np.abs(upper.diagonal())
    n_apart, rank = (int((left_over > least).sum()) for least in (routes.ROTATION_BELOW, _ROUNDING))
    apart, weak = slice(n_apart), slice(n_apart, rank)
    parts = solve_triangular(upper[apart, apart], upper[apart, weak], check_finite=False)
    is_needed = (np.abs(parts) > _LEAST_PART * left_over[weak]).any(axis=1)
    return np.append(order[apart][is_needed], order[weak])
