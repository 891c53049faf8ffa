"""The perceptron rule for ranking: learns w so that each pair's winner scores above its loser.

Pairs are taken one at a time. With d = x_winner - x_loser, a pair is a mistake if w.d <= margin,
and then w += step * d.
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._kernels.jit import kernel, strict_row_helper
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.rowwise import entries, entry_at


# Ties are common and count as misordered, so these two round as the textbook does, in any storage.
@strict_row_helper
def _score(X: Matrix, row: int, w: np.ndarray) -> float:
    score, (first, last) = 0.0, entries(X, row)
    for entry in range(first, last):
        j, x = entry_at(X, row, entry)
        score += x * w[j]
    return score


@strict_row_helper
def _add(X: Matrix, row: int, w: np.ndarray, factor: float) -> None:
    first, last = entries(X, row)
    for entry in range(first, last):
        j, x = entry_at(X, row, entry)
        w[j] += factor * x


@kernel
def learn_pairs(
    X: Matrix, ends: np.ndarray, steps: np.ndarray, w: np.ndarray, margin: float, scores: np.ndarray
) -> float:
    """`ends` has a row of winners and one of losers. Returns the mistakes, or NaN on overflow.

    `scores` caches, for each row of X, its score and the count of mistakes when that was computed.
    """
    mistakes = 0.0
    scores[:, 1] = -1.0
    for pair in range(len(steps)):
        winner, loser = ends[0, pair], ends[1, pair]
        for row in (winner, loser):
            if scores[row, 1] != mistakes:
                scores[row, 0], scores[row, 1] = _score(X, row, w), mistakes
        lead = scores[winner, 0] - scores[loser, 0]
        if not math.isfinite(lead):
            return math.nan
        if lead <= margin and steps[pair] > 0:
            _add(X, winner, w, steps[pair])
            _add(X, loser, w, -steps[pair])
            mistakes += 1
    return mistakes
