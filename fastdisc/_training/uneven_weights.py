"""Notices rows or pairs so heavy that the stopping test could not see the light ones."""

from __future__ import annotations

from fastdisc._objectives.objective import Objective
from fastdisc._training.result import OBJECTIVE_FLOOR, Solution, Status

# The kernels count a loss below this as 0, whatever its row weighs.
_LEAST_LOSS = 1e-20
# However small `tol` is, this share of the objective may go unseen.
_HARMLESS = 1e-7
# A weight is light below this share of the mean.
_LIGHT = 1e-6


def judge_weights(solution: Solution, objective: Objective, tol: float) -> Solution:
    """Withdraws convergence, or explains a stall, if much of the objective may have gone unseen."""
    baseline = objective.baseline
    unseen = max(tol * OBJECTIVE_FLOOR * baseline.value, _LEAST_LOSS * baseline.total_weight)
    is_over = solution.status.is_converged or solution.status is Status.STALLED
    if not is_over or unseen <= max(tol, _HARMLESS) * solution.value:
        return solution
    # With even weights, so small an objective means that everything is fitted.
    if objective.least_weight() >= _LIGHT * baseline.total_weight / baseline.n_terms:
        return solution
    return solution._replace(status=Status.UNEVEN_WEIGHTS)
