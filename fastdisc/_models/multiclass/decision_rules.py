"""From the scores of two-class models, a row for each row of X, to one decision among K classes.

One-vs-one scores are in the order of `itertools.combinations`, and positive for the later class.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

#: The class number of a rejected row.
REJECTED = -1


class DecisionRule(NamedTuple):
    #: Each takes the scores and K. A value for each class, highest for the one chosen.
    merits: Callable[[np.ndarray, int], np.ndarray]
    choose: Callable[[np.ndarray, int], np.ndarray]
    rejects: bool = False


def _against_later(scores: np.ndarray, n_classes: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each class with its pairs that have a later class, as rows."""
    by_pair, start = scores.T, 0
    for first in range(n_classes - 1):
        stop = start + n_classes - 1 - first
        yield first, by_pair[start:stop]
        start = stop


def _sums(scores: np.ndarray, n_classes: int) -> np.ndarray:
    sums = np.zeros((n_classes, len(scores)))
    for first, pairs in _against_later(scores, n_classes):
        sums[first] -= pairs.sum(axis=0)
        sums[first + 1 :] += pairs
    return sums.T


def _wins(scores: np.ndarray, n_classes: int) -> np.ndarray:
    """A score of 0 is a win for neither, so the order of the classes does not matter."""
    wins = np.zeros((n_classes, len(scores)), np.int32)
    for first, pairs in _against_later(scores, n_classes):
        wins[first] += (pairs < 0).sum(axis=0, dtype=np.int32)
        wins[first + 1 :] += pairs > 0
    return wins.T


def _worst_scores(scores: np.ndarray, n_classes: int) -> np.ndarray:
    worst = np.full((n_classes, len(scores)), np.inf)
    for first, pairs in _against_later(scores, n_classes):
        np.minimum(worst[first], -pairs.max(axis=0), out=worst[first])
        np.minimum(worst[first + 1 :], pairs, out=worst[first + 1 :])
    return worst.T


def _wins_and_a_fraction(scores: np.ndarray, n_classes: int) -> np.ndarray:
    sums = _sums(scores, n_classes)
    return _wins(scores, n_classes) + sums / (np.abs(sums) + 1) / 3


def _most_wins(scores: np.ndarray, n_classes: int) -> np.ndarray:
    # Not the argmax of the merits, whose fraction rounds away very small and very large sums.
    wins = _wins(scores, n_classes)
    is_leading = wins == wins.max(axis=1, keepdims=True)
    return np.where(is_leading, _sums(scores, n_classes), -np.inf).argmax(axis=1)


def _own_scores(scores: np.ndarray, n_classes: int) -> np.ndarray:
    return np.hstack([-scores, scores]) if n_classes == 2 else scores


def _highest(merits: Callable[[np.ndarray, int], np.ndarray]) -> DecisionRule:
    return DecisionRule(merits, lambda scores, n_classes: merits(scores, n_classes).argmax(axis=1))


def _only_positive(merits: Callable[[np.ndarray, int], np.ndarray]) -> DecisionRule:
    def choose(scores: np.ndarray, n_classes: int) -> np.ndarray:
        is_positive = merits(scores, n_classes) > 0
        return np.where(is_positive.sum(axis=1) == 1, is_positive.argmax(axis=1), REJECTED)

    return DecisionRule(merits, choose, rejects=True)


ONE_VS_ONE = {
    "vote": DecisionRule(_wins_and_a_fraction, _most_wins),
    "sum": _highest(_sums),
    "unanimous": _only_positive(_worst_scores),
}
ONE_VS_REST = {"argmax": _highest(_own_scores), "unique": _only_positive(_own_scores)}
