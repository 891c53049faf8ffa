"""Notices rows or pairs so heavy that the stopping test could not see the light ones."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._objectives.ranking.pairs import Pairs
from fastdisc._rows.source import Block
from fastdisc._rows.source_matrix import AnyMatrix
from fastdisc._training.solve import Solution, Status
from fastdisc._training.starts.sample import constant_model
from fastdisc._training.stopping import OBJECTIVE_FLOOR

# The kernels count a loss below this as 0, whatever its row weighs.
_LEAST_LOSS = 1e-20
# However small `tol` is, this share of the objective may go unseen.
_HARMLESS = 1e-7
# A weight is light below this share of the mean.
_LIGHT = 1e-6


def judge_rows(solution: Solution, objective: LinearObjective, tol: float) -> Solution:
    counts, weights = objective.rows.class_totals(objective.loss.n_classes)

    def add(sums: tuple[list[float]], block: Block) -> None:
        sums[0].append(block.weight.min(initial=np.inf, where=block.weight > 0))

    def least_weight() -> float:
        return min(objective.rows.reduce(_nothing_seen, add)[0])

    constant_value = constant_model(objective, weights)[1]
    return _judge(solution, tol, constant_value, weights.sum(), counts.sum(), least_weight)


def judge_pairs(solution: Solution, objective: RankingObjective, tol: float) -> Solution:
    pairs = objective.preferences

    def add(sums: tuple[list[float]], _: AnyMatrix, part: Pairs) -> None:
        sums[0].append(part.least_weight())

    def least_weight() -> float:
        return min(pairs.reduce(_nothing_seen, add)[0])

    total = pairs.total_weight
    return _judge(solution, tol, objective.constant_value, total, pairs.count, least_weight)


def _nothing_seen() -> tuple[list[float]]:
    return ([np.inf],)


def _judge(
    solution: Solution,
    tol: float,
    constant_value: float,
    total_weight: float,
    count: int,
    least_weight: Callable[[], float],
) -> Solution:
    """Withdraws convergence if what may have gone unseen is a large share of the objective."""
    unseen = max(tol * OBJECTIVE_FLOOR * constant_value, _LEAST_LOSS * total_weight)
    if not solution.status.is_converged or unseen <= max(tol, _HARMLESS) * solution.value:
        return solution
    # With even weights, so small an objective means that everything is fitted.
    if least_weight() >= _LIGHT * total_weight / count:
        return solution
    return solution._replace(status=Status.UNEVEN_WEIGHTS)
