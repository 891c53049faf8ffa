"""The textbook ranking rule: w += step (x_i - x_j), whenever i leads j by too little."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastdisc._kernels.ranking.pair_loop import HINGE
from fastdisc._kernels.ranking.pair_rule import learn_pairs
from fastdisc._objectives.objective import NotFinite
from fastdisc._objectives.penalty import Penalty
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._objectives.ranking.pairs import PairLoss, Pairs
from fastdisc._objectives.ranking.preferences import Preferences
from fastdisc._rows.source_matrix import AnyMatrix
from fastdisc._rows.targets import read_only


def follow_rule(
    preferences: Preferences,
    x: np.ndarray,
    is_batch: bool,
    step: float,
    margin: float,
    max_iter: int,
    record: Callable[..., None],
) -> bool:
    """Moves x until an epoch finds no pair that leads by `margin` or less; tells if one did."""
    # The hinge is active below its margin, and the rule at it too.
    loss = PairLoss(HINGE, math.nextafter(margin, math.inf) + 1e-300)
    objective = RankingObjective.of(preferences, loss, Penalty())
    # One pair at a time would never read a row that is in no pair.
    if not is_batch and not np.isfinite(preferences.rows.map(lambda b: b.X.times(x[:-1]))).all():
        raise NotFinite
    for _ in range(max_iter):
        if is_batch:
            value, mistakes, gradient = objective.slopes(x)
            x -= step * gradient
        else:
            value = mistakes = _one_at_a_time(preferences, x[:-1, 0], step, margin)
        if not (math.isfinite(value) and np.isfinite(x).all()):
            raise NotFinite
        record(mistakes=mistakes)
        if not mistakes:
            return True
    return False


def _one_at_a_time(preferences: Preferences, w: np.ndarray, step: float, margin: float) -> float:
    mistakes = []

    def learn(X: AnyMatrix, pairs: Pairs) -> None:
        for winners, losers, weight in pairs.chunks():
            own, ends = X.pick(np.array([winners, losers]))
            scores = np.empty((own.n_rows, 2))
            mistakes.append(
                learn_pairs(own.arrays, ends, read_only(step * weight), w, margin, scores)
            )

    preferences.scan(learn)
    return sum(mistakes)
