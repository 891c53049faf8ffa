"""The product y = A x of conjugate gradient, for a symmetric A that is dense or CSR.

Each call does one band of consecutive rows, so that threads can share the product. A dense A is
read only up to its diagonal: each A[i, j] below it adds to both y[i] and y[j].
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel

#: Rows that share each load and store of the vectors.
GROUP = 8
#: The largest int16, which stands for 1 in a rounded matrix.
UNIT = 32767


@kernel
def add_symmetric_band(band: np.ndarray, start: int, x: np.ndarray, y: np.ndarray) -> None:
    """Adds to y the terms of A x from A[i, j] and A[j, i], for j <= i. `band` is A[start:stop].

    Each entry is used twice while it is in a register. Sums are in the precision of x and y.
    """
    stop, real = start + len(band), x.dtype.type
    grouped = stop - len(band) % GROUP
    for i in range(start, grouped, GROUP):
        x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        x4, x5, x6, x7 = x[i + 4], x[i + 5], x[i + 6], x[i + 7]
        at = i - start
        row0, row1, row2, row3 = band[at], band[at + 1], band[at + 2], band[at + 3]
        row4, row5, row6, row7 = band[at + 4], band[at + 5], band[at + 6], band[at + 7]
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = real(0)
        for j in range(i):
            a0, a1, a2, a3 = real(row0[j]), real(row1[j]), real(row2[j]), real(row3[j])
            a4, a5, a6, a7 = real(row4[j]), real(row5[j]), real(row6[j]), real(row7[j])
            xj = x[j]
            s0, s1, s2, s3 = s0 + a0 * xj, s1 + a1 * xj, s2 + a2 * xj, s3 + a3 * xj
            s4, s5, s6, s7 = s4 + a4 * xj, s5 + a5 * xj, s6 + a6 * xj, s7 + a7 * xj
            y[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3 + a4 * x4 + a5 * x5 + a6 * x6 + a7 * x7
        for k, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            y[i + k] += total
    # What is left: each group's corner on the diagonal, and the rows past the last whole group.
    for i in range(start, stop):
        row = band[i - start]
        total = row[i] * x[i]
        for j in range(i - (i - start) % GROUP if i < grouped else 0, i):
            total += row[j] * x[j]
            y[j] += row[j] * x[i]
        y[i] += total


@kernel
def round_band(band: np.ndarray, start: int, scale: np.ndarray, rounded: np.ndarray) -> bool:
    """Rounds UNIT scale[i] A[i, j] scale[j] to int16, for j <= i. Returns whether all fitted."""
    n_outside = 0
    for at in range(len(band)):
        row, out, factor = band[at], rounded[at], UNIT * scale[start + at]
        for j in range(start + at + 1):
            value = np.rint(factor * (row[j] * scale[j]))
            fits = abs(value) <= UNIT
            out[j] = np.int32(value if fits else 0.0)
            n_outside += not fits
    return n_outside == 0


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
