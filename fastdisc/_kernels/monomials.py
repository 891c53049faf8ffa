"""Polynomial features: every product of a row's values, up to some degree.

At degree 2, (a, b) gives a, b, a^2, a b, b^2. Each monomial is one column times a monomial of the
degree below, so it costs one multiplication.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel


@kernel
def fill_monomials(X: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """Copies X to `out`. Then each (j, start, length) in `runs` appends to every row of `out` its
    value j times its `length` values from `start`.
    """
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
