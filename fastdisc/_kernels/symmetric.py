"""The product y = A x of conjugate gradient, for a symmetric A that is dense or CSR.

Each call does one band of consecutive rows, so that threads can share the product. A dense A is
read only up to its diagonal: each A[i, j] below it adds to both y[i] and y[j].
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel

#: Rows that share each load and store of the vectors.
GROUP = 8


@kernel
def add_symmetric_band(A: np.ndarray, start: int, stop: int, x: np.ndarray, y: np.ndarray) -> None:
    """Adds to y[:stop] the terms of A x from A[i, j] and A[j, i], for start <= i < stop, j <= i.

    Each entry is used twice while it is in a register. Sums are in float64 whatever A holds.
    """
    grouped = stop - (stop - start) % GROUP
    for i in range(start, grouped, GROUP):
        x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        x4, x5, x6, x7 = x[i + 4], x[i + 5], x[i + 6], x[i + 7]
        row0, row1, row2, row3 = A[i], A[i + 1], A[i + 2], A[i + 3]
        row4, row5, row6, row7 = A[i + 4], A[i + 5], A[i + 6], A[i + 7]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
        for j in range(i):
            a0, a1, a2, a3 = row0[j], row1[j], row2[j], row3[j]
            a4, a5, a6, a7 = row4[j], row5[j], row6[j], row7[j]
            xj = x[j]
            s0, s1, s2, s3 = s0 + a0 * xj, s1 + a1 * xj, s2 + a2 * xj, s3 + a3 * xj
            s4, s5, s6, s7 = s4 + a4 * xj, s5 + a5 * xj, s6 + a6 * xj, s7 + a7 * xj
            y[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3 + a4 * x4 + a5 * x5 + a6 * x6 + a7 * x7
        for k, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            y[i + k] += total
    # What is left: each group's corner on the diagonal, and the rows past the last whole group.
    for i in range(start, stop):
        total = A[i, i] * x[i]
        for j in range(i - (i - start) % GROUP if i < grouped else 0, i):
            total += A[i, j] * x[j]
            y[j] += A[i, j] * x[i]
        y[i] += total


def _sparse_band(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    start: int,
    stop: int,
    x: np.ndarray,
    y: np.ndarray,
) -> None:
    """Sets y[start:stop]. The indices are unsigned, and known to lie inside x."""
    for i in range(start, stop):
        total = 0.0
        for entry in range(indptr[i], indptr[i + 1]):
            total += data[entry] * x[indices[entry]]
        y[i] = total


# Such rows hold a handful of entries, too few to repay vectorised sums or prefetching.
sparse_band = kernel(_sparse_band, fastmath={"contract"})
