"""Copying scattered rows of a dense matrix into a block."""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel, prefetch

_ROWS_AHEAD = 4


@kernel
def gather(X: np.ndarray, rows: np.ndarray, block: np.ndarray) -> bool:
    """block[:] = X[rows], for C-contiguous arrays. False if a row or the block does not fit X."""
    width = X.shape[1]
    if block.shape[0] != len(rows) or block.shape[1] != width:
        return False
    for i in range(len(rows)):
        row = np.uintp(rows[i])
        if row >= np.uintp(len(X)):
            return False
        # The processor follows on from a row's first values; asking for more of them is slower.
        prefetch(X, rows[min(i + _ROWS_AHEAD, len(rows) - 1)] * width)
        for j in range(width):
            block[i, j] = X[row, j]
    return True
