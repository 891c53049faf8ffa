"""Every monomial of a row, each degree built from the one below."""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel


@kernel
def fill_monomials(X: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """A run is a column of X, and the start and length of the outputs that it multiplies."""
    width = np.uintp(X.shape[1])
    for i in range(len(X)):
        row = out[i]
        for j in range(width):
            row[j] = X[i, j]
        filled = width
        for run in range(len(runs)):
            x, start, length = row[runs[run, 0]], runs[run, 1], runs[run, 2]
            for offset in range(length):
                row[filled + offset] = x * row[start + offset]
            filled += length
