"""Measures of one query's list, by walking down it. A row is relevant if its `y` is above 0.

Tied rows come in every order with equal chance, and each measure is its mean over those orders.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby


def _ties(y: Sequence[float], scores: Sequence[float]) -> Iterator[tuple[int, int]]:
    """From the highest score down, how many rows have it, and how many of them are relevant."""
    rows = sorted(zip(scores, y, strict=True), reverse=True)
    for _, tied in groupby(rows, key=lambda row: row[0]):
        is_relevant = [target > 0 for _, target in tied]
        yield len(is_relevant), sum(is_relevant)


def reciprocal_rank(y: Sequence[float], scores: Sequence[float], k: int | None = None) -> float:
    """1 / the rank of the first relevant row, or 0 if none is among the first `k`."""
    rank, total, none_so_far = 0, 0.0, 1.0
    for size, n_relevant in _ties(y, scores):
        for n_left in range(size, 0, -1):
            rank += 1
            chance = min(n_relevant / n_left, 1.0)
            if k is None or rank <= k:
                total += none_so_far * chance / rank
            none_so_far *= 1 - chance
    return total


def precision_at_k(y: Sequence[float], scores: Sequence[float], k: int) -> float:
    """The number of relevant rows among the first `k`, over `k`."""
    chances = [n_relevant / size for size, n_relevant in _ties(y, scores) for _ in range(size)]
    return sum(chances[:k]) / k
