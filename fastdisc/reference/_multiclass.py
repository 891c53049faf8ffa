"""Classifies among many classes with two-class models: one-vs-rest and one-vs-one.

One-vs-rest has a model for each class, and by default takes the highest score. One-vs-one has a
model for each pair, and by default takes the class with most wins, with ties going to the highest
sum of scores. Classes are numbered from 0, and None means that a rule rejects the row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

from fastdisc.reference._algebra import Vector, check_labels
from fastdisc.reference._logistic import log_probabilities


def two_class_problems(
    y: Sequence[int], n_classes: int, one_vs_one: bool
) -> list[tuple[list[int], list[int]]]:
    """For each model, the positions of its rows and their labels, 0 or 1."""
    check_labels(y, n_classes)
    if not one_vs_one and n_classes > 2:
        return [(list(range(len(y))), [int(label == k) for label in y]) for k in range(n_classes)]
    problems = []
    for i, j in combinations(range(n_classes), 2):
        rows = [row for row, label in enumerate(y) if label in (i, j)]
        problems.append((rows, [int(y[row] == j) for row in rows]))
    return problems


def _by_class(scores: Sequence[float], n_classes: int) -> list[Vector]:
    """Each class's score against each of the others."""
    g: list[Vector] = [[] for _ in range(n_classes)]
    for (i, j), score in zip(combinations(range(n_classes), 2), scores, strict=True):
        g[i].append(-score)
        g[j].append(score)
    return g


def one_vs_one_merits(scores: Sequence[float], n_classes: int, rule: str = "vote") -> Vector:
    """Each class's wins plus a fraction that breaks ties, its sum of scores, or its worst score."""
    g = _by_class(scores, n_classes)
    if rule == "vote":
        return [sum(each > 0 for each in own) + sum(own) / (abs(sum(own)) + 1) / 3 for own in g]
    if rule in ("sum", "unanimous"):
        return [sum(own) if rule == "sum" else min(own) for own in g]
    raise ValueError(f"rule must be 'vote', 'sum' or 'unanimous', got {rule!r}.")


def one_vs_one_decision(scores: Sequence[float], n_classes: int, rule: str = "vote") -> int | None:
    """`scores` has an entry for each pair i < j, positive for j."""
    g = _by_class(scores, n_classes)
    wins = [sum(score > 0 for score in own) for own in g]
    if rule == "vote":
        return max(range(n_classes), key=lambda k: (wins[k], sum(g[k])))
    if rule == "sum":
        return max(range(n_classes), key=lambda k: sum(g[k]))
    if rule == "unanimous":
        return wins.index(n_classes - 1) if n_classes - 1 in wins else None
    raise ValueError(f"rule must be 'vote', 'sum' or 'unanimous', got {rule!r}.")


def one_vs_rest_probabilities(scores: Sequence[float]) -> Vector:
    """The sigmoid of each class's score, scaled to a sum of 1."""
    own = [log_probabilities([score])[1] for score in scores] if len(scores) > 1 else list(scores)
    return [math.exp(value) for value in log_probabilities(own)]


def one_vs_rest_decision(scores: Sequence[float], rule: str = "argmax") -> int | None:
    """`scores` has an entry for each class, or with two classes one for the second."""
    g = [-scores[0], scores[0]] if len(scores) == 1 else list(scores)
    if rule == "argmax":
        return g.index(max(g))
    if rule == "unique":
        positive = [k for k, score in enumerate(g) if score > 0]
        return positive[0] if len(positive) == 1 else None
    raise ValueError(f"rule must be 'argmax' or 'unique', got {rule!r}.")
