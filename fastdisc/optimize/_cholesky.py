"""Solves A x = b for a symmetric positive-definite A, by the Cholesky factorisation A = L L'.

After `factorise`, x = backward(L, forward(L, b)). The factorisation works from left to right on
tiles of a fixed size, so it is threaded, interruptible, and the same on any thread count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

_TILE = 384
_ROUTINES = {
    "f": (lapack.spotrf, lapack.strtri, blas.strsv),
    "d": (lapack.dpotrf, lapack.dtrtri, blas.dtrsv),
}

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Any]


def factorise(matrix: np.ndarray, parallel_map: Map | None) -> bool:
    """Overwrites the lower triangle of a C-ordered matrix with L, where L L' is the matrix.

    Returns False if the matrix is not positive definite. The upper triangle is never used.
    Without a map it is one LAPACK call, which is the fastest way on a single thread.
    """
    potrf, trtri, _ = _ROUTINES[matrix.dtype.char]
    if parallel_map is None:
        return not potrf(matrix.T, overwrite_a=True, clean=False)[1]
    tiles = [slice(start, start + _TILE) for start in range(0, len(matrix), _TILE)]

    def eliminate(panel: slice, rows: slice) -> None:
        matrix[rows, panel] -= matrix[rows, : panel.start] @ matrix[panel, : panel.start].T

    def divide(panel: slice, inverse: np.ndarray, rows: slice) -> None:
        matrix[rows, panel] = matrix[rows, panel] @ inverse

    for position, panel in enumerate(tiles):
        if position:
            parallel_map(partial(eliminate, panel), tiles[position:])
        upper, failed = potrf(matrix[panel, panel].T)
        if failed:
            return False
        matrix[panel, panel] = upper.T
        if position + 1 < len(tiles):
            parallel_map(partial(divide, panel, trtri(upper)[0]), tiles[position + 1 :])
    return True


def forward(factor: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solves L x = b, in the factor's precision."""
    return _ROUTINES[factor.dtype.char][2](factor.T, b, trans=1)


def backward(factor: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solves L' x = b, in the factor's precision."""
    return _ROUTINES[factor.dtype.char][2](factor.T, b)
