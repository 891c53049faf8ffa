"""The loops of LDA and QDA: class means and scatter in one pass, and Mahalanobis distances.

A row x of weight s updates its class's mean m, scatter matrix S and total weight W by

    S += W s / (W + s) * (x - m)(x - m)',    m += s / (W + s) * (x - m),    W += s

This is Welford's update with weights (West, 1979, "Updating mean and variance estimates: an
improved method"). A squared distance is |F (x - m)|^2, where F'F is the inverse covariance.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.simd.lanes import WIDTH, load, store, zero_for

_GROUPS_IN_TILE = 4


# Reordering (x - origin) - offset would throw away the digits that the origin is there to keep.
@partial(kernel, fastmath={"contract"})
def update_means(
    X: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    totals: np.ndarray,
    origins: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Updates each row's class mean, which is stored as origin + offset to keep its digits.

    Each row writes a vector z to `out`; the caller adds z z' to the scatter. `places` holds the
    next free row of `out`: one entry for all classes, or one for each, to group them by class.
    """
    width = X.shape[1]
    for i in range(len(X)):
        k = y[i]
        group = k if len(places) > 1 else 0
        x, z, origin, offset = X[i], out[places[group]], origins[k], offsets[k]
        places[group] += 1
        before = totals[k]
        totals[k] += weight[i]
        share = weight[i] / totals[k] if weight[i] > 0 else 0.0
        factor = np.sqrt(before * share)
        if weight[i] > before:  # this row is now nearer to the mean than the origin is
            rest = before / totals[k]
            for j in range(width):
                gap = (x[j] - origin[j]) - offset[j]
                z[j], origin[j], offset[j] = factor * gap, x[j], -rest * gap
        else:
            for j in range(width):
                gap = (x[j] - origin[j]) - offset[j]
                offset[j] += share * gap
                z[j] = factor * gap


@kernel
def squared_distances(
    X: np.ndarray, means: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """out[k, i] = |factors[k] @ (X[i] - means[k])|^2, for lower triangular factors.

    Eight rows go through the SIMD lanes at once. Unlike a general product by BLAS, this skips the
    zeros above the diagonal, and never stores the transformed rows.
    """
    n_rows, width = X.shape
    tile = np.zeros((_GROUPS_IN_TILE, width, WIDTH))
    centred, sums = np.empty_like(tile), np.empty((_GROUPS_IN_TILE, 1, WIDTH))
    zero = zero_for(tile)
    for first in range(0, n_rows, _GROUPS_IN_TILE * WIDTH):
        count = min(_GROUPS_IN_TILE * WIDTH, n_rows - first)
        n_groups = (count + WIDTH - 1) // WIDTH
        for i in range(count):
            for j in range(width):
                tile[i // WIDTH, j, i % WIDTH] = X[first + i, j]
        for k in range(len(means)):
            factor = factors[k]
            for group in range(n_groups):
                for j in range(width):
                    store(centred, group, j, load(tile, group, j) - means[k, j])
                squares = zero
                for row in range(width % 6):
                    a = zero
                    for j in range(row + 1):
                        a = a + load(centred, group, j) * factor[row, j]
                    squares = squares + a * a
                store(sums, group, 0, squares)
            # Six sums fill AVX2's registers, and share each load of the rows.
            for row in range(width % 6, width, 6):
                for group in range(n_groups):
                    a = b = c = d = e = f = zero
                    for j in range(row + 6):
                        z = load(centred, group, j)
                        a = a + z * load(factor, row, j)
                        b = b + z * load(factor, row + 1, j)
                        c = c + z * load(factor, row + 2, j)
                        d = d + z * load(factor, row + 3, j)
                        e = e + z * load(factor, row + 4, j)
                        f = f + z * load(factor, row + 5, j)
                    squares = a * a + b * b + c * c + d * d + e * e + f * f
                    store(sums, group, 0, load(sums, group, 0) + squares)
            for i in range(count):
                out[k, first + i] = sums[i // WIDTH, 0, i % WIDTH]
