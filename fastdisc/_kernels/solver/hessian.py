"""The loops that build a Hessian for Newton's method, from all its terms or from a random sample.

For one output the Hessian is the Gram matrix sum(h z z'), where z is a standardised row with a 1
for the intercept, and h is its weight times the loss's second derivative. For softmax, a row of
weight s has a term for each pair of classes (a, b), with h = s p_a p_b. A sample draws terms with
chances in proportion to their size (importance sampling); the caller divides each by its chance.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel, uniform
from fastdisc._kernels.products import Picked, row_addresses
from fastdisc._kernels.simd.panels import add_combinations
from fastdisc._kernels.simd.runs import run_in

_GRAM_TILE_ROWS = 64


@kernel
def draw_terms(
    factors: np.ndarray,
    weight: np.ndarray,
    lengths: np.ndarray,
    pairs: np.ndarray,
    counter: int,
    drawn: np.ndarray,
    chances: np.ndarray,
) -> int:
    """Draws each (row, pair) with a chance of its curvature times its squared length.

    `factors` and `lengths` have a row for each index in `pairs` and a column for each row.
    Fills `drawn` with row * len(pairs) + pair as far as it has room, and returns the full count.
    """
    count = 0
    for i in range(len(weight)):
        for pair in range(len(pairs)):
            a, b = np.uintp(pairs[pair, 0]), np.uintp(pairs[pair, 1])
            chance = weight[i] * factors[a, i] * factors[b, i] * (lengths[a, i] + lengths[b, i])
            term = i * len(pairs) + pair
            if uniform(np.uint64(counter + term)) < chance:
                if count < len(drawn):
                    drawn[count] = term
                    chances[count] = chance if chance < 1.0 else 1.0
                count += 1
    return count


@kernel
def standardise(
    X: np.ndarray, centre: np.ndarray, scale: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """out = sqrt(weight) * [X - centre, 1] * scale, rounded to out's type only at the end."""
    width = X.shape[1]
    for i in range(len(X)):
        factor = np.sqrt(weight[i])
        for j in range(width):
            out[i, j] = (X[i, j] - centre[j]) * (scale[j] * factor)
        out[i, width] = scale[width] * factor


@kernel
def add_gram(
    X: Picked, centre: np.ndarray, scale: np.ndarray, weight: np.ndarray, gram: np.ndarray
) -> None:
    """gram += Z'Z, for the rows Z that `standardise` would give, a tile at a time."""
    width, whole = len(centre), X.whole
    # An odd number of cache lines keeps a column's values from evicting each other.
    stride = ((width >> 3) + 1 | 1) << 3
    tile, runs = np.empty(_GRAM_TILE_ROWS * stride), np.empty(_GRAM_TILE_ROWS, np.intp)
    first, into = run_in(tile, 0), run_in(gram, 0)
    for place in range(_GRAM_TILE_ROWS):
        runs[place] = np.intp(tile.ctypes.data) + 8 * stride * place
    count = 0
    for i in range(len(weight)):
        if weight[i] != 0.0:
            row, factor = np.uintp(X.rows[i]), np.sqrt(weight[i])
            for j in range(width):
                tile[np.uintp(count * stride + j)] = (whole[row, j] - centre[j]) * (
                    scale[j] * factor
                )
            tile[count * stride + width] = scale[width] * factor
            count += 1
        if count == _GRAM_TILE_ROWS or (count and i + 1 == len(weight)):
            ahead = row_addresses(X, i + 1, _GRAM_TILE_ROWS), whole.strides[0]
            add_combinations(runs[:count], first, first, (1, stride), into, gram.shape, ahead, True)
            count = 0
    for j in range(width + 1):
        for k in range(j):
            gram[k, j] = gram[j, k]
