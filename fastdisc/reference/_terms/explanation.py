"""A linear model's scores, split among groups of its columns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any


def explain_scores(
    rows: Sequence[Any],
    background: Sequence[Any],
    coef: Sequence[Sequence[float]],
    intercept: Sequence[float],
    terms: Sequence[Sequence[int]],
) -> tuple[list[list[list[float]]], list[float]]:
    """What each term adds to each row's scores beyond its mean in `background`; and those rows'
    mean scores. `terms` lists each term's columns, and the values are rows by terms by outputs."""

    def by_term(row: Any) -> list[list[float]]:
        cells = row if isinstance(row, Mapping) else dict(enumerate(row))
        return [[math.fsum(w[j] * cells.get(j, 0.0) for j in term) for w in coef] for term in terms]

    typical, outputs = list(map(by_term, background)), range(len(coef))
    means = [
        [math.fsum(row[t][k] for row in typical) / len(typical) for k in outputs]
        for t in range(len(terms))
    ]
    values = [
        [[own[k] - mean[k] for k in outputs] for own, mean in zip(by_term(row), means, strict=True)]
        for row in rows
    ]
    return values, [intercept[k] + math.fsum(mean[k] for mean in means) for k in outputs]
