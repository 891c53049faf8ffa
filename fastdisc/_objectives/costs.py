"""What the parts of a fit cost, in nanoseconds on a nominal core.

Costs come from shapes and are never timed, so a fit makes the same choices on every run and at
any thread count. Only their ratios matter.
"""

from __future__ import annotations

import math

from fastdisc._rows.source import RowSource

#: The largest matrix that is factored takes 400 MB in float32, and twice that in float64.
MOST_PARAMETERS = 10_000
# What Python adds to a pass, however few its rows.
_CALL = 7e4
#: The same on a device, where each operation is a launch.
DEVICE_CALL = 6e5


def products(rows: RowSource, n_outputs: int) -> float:
    """A pass that computes X W and X' G."""
    per_value = rows.matrix_type.costs[0] + rows.matrix_type.costs[1] * n_outputs
    return _CALL + rows.reading_cost + rows.n_stored * per_value + 30 * rows.n_columns * n_outputs


def outer_square(width: int, itemsize: int = 8) -> float:
    """Adding one row to a Gram matrix."""
    return 5 + width + 0.002 * itemsize * width**2


def sparse_outer_square(rows: RowSource) -> float:
    """The same from a mean row's stored values alone; infinite for dense rows."""
    if not rows.is_sparse:
        return math.inf
    n_dense = len(rows.dense_columns)
    n_sparse = rows.n_stored / max(rows.n_rows, 1) - n_dense
    return 10 + outer_square(n_dense) + n_sparse * (3 + 0.2 * n_dense + 0.8 * n_sparse)


def factoring(n_factors: int, n_blocks: int, width: int, itemsize: int = 8) -> float:
    """`n_factors` Cholesky factors, each of `n_blocks` by `n_blocks` blocks of this width."""
    size = n_blocks * width
    if n_factors * size**2 > MOST_PARAMETERS**2:
        return math.inf
    return n_factors * (0.002 * itemsize * size**3 / 3 + 5 * size**2 + _CALL * n_blocks**2 / 5)


def on_device(n_moved: float, n_flops: float) -> float:
    """Reading or writing so many float64 values, and so many operations in matrix products."""
    return n_moved / 300 + n_flops / 5e4


def device_factoring(size: int) -> float:
    """A Cholesky factor and its inverse."""
    return math.inf if size > MOST_PARAMETERS else 8 * DEVICE_CALL + on_device(0, 10 * size**3)
