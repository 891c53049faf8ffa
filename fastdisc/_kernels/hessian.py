"""The loops behind a sampled Hessian: choosing its terms and standardising their rows."""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import kernel, uniform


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
