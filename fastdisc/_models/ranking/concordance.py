"""The share of pairs that scores put in the right order, in O(m log m)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastdisc._inputs.queries import as_numbers, group, pair_factors
from fastdisc._objectives.ranking.levels import Levels
from fastdisc._objectives.ranking.sweeps import Sweep
from fastdisc._rows.pool import Pool


def concordance(y: Any, scores: Any, qid: Any, sample_weight: Any, n_jobs: int | None) -> float:
    targets = as_numbers(y, "y")
    scores = as_numbers(scores, "scores", len(targets))
    if not len(targets):
        raise ValueError("There is no pair to score: y is empty.")
    grouping = group(qid, len(targets))
    levels, factors = (
        Levels(grouping.arranged(targets), grouping.edges),
        pair_factors(grouping, sample_weight, None),
    )
    weight = np.ones(len(targets)) if factors is None else factors[levels.order]
    with Pool(n_jobs) as pool:
        sweep = Sweep(levels, levels.spans, grouping.arranged(scores)[levels.order], weight, pool)
        # The winner leads by less than these when it is behind, not ahead, or anywhere.
        behind, not_ahead, total = pool.map(
            lambda margin: float(weight @ sweep.sums(weight[:, None], margin, True)[:, 0]),
            (0.0, math.ulp(0.0), math.inf),
        )
    if not total:
        raise ValueError(
            "There is no pair to score: no query has weighted rows of different targets."
        )
    return max(1 - (behind + not_ahead) / (2 * total), 0.0)
