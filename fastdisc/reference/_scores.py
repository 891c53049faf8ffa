"""Scores of predicted probabilities, for labels 0 .. K-1. Higher is better."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

from fastdisc.reference._algebra import check_labels

SCORINGS = ("neg_log_loss", "neg_brier_score", "accuracy", "balanced_accuracy")


def classification_score(
    scoring: str,
    probabilities: Sequence[Sequence[float]],
    y: Sequence[int],
    sample_weight: Sequence[float] | None = None,
) -> float:
    """The score that scikit-learn gives one of the names in `SCORINGS`."""
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}, got {scoring!r}.")
    check_labels(y, len(probabilities[0]))
    weights = [1.0] * len(y) if sample_weight is None else sample_weight
    totals: dict[int, float] = {}
    sizes: dict[int, float] = {}
    for p, label, weight in zip(probabilities, y, weights, strict=True):
        group = label if scoring == "balanced_accuracy" else 0
        totals[group] = totals.get(group, 0.0) + weight * _of_row(scoring, list(p), label)
        sizes[group] = sizes.get(group, 0.0) + weight
    means = [totals[group] / size for group, size in sizes.items() if size]
    return sum(means) / len(means)


def _of_row(scoring: str, p: list[float], label: int) -> float:
    if scoring == "neg_log_loss":
        return math.log(max(p[label], sys.float_info.epsilon))
    if scoring == "neg_brier_score":
        squares = sum((chance - (k == label)) ** 2 for k, chance in enumerate(p))
        return -squares / 2 if len(p) == 2 else -squares
    return float(p.index(max(p)) == label)
