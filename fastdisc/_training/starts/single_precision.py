"""For many classes: descends with float32 products, which take half the time.

Their rounding moves the minimum far less than `tol` on columns of ordinary size, so this usually
leaves one float64 pass to confirm the point.
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._objectives.many_classes import ManyClassObjective
from fastdisc._training import routes
from fastdisc._training.descent import descend
from fastdisc._training.directions import QuasiNewton, Step
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.result import Status
from fastdisc._training.starts.base import Guess, Request, Start
from fastdisc._training.stopping import Evidence, StoppingTest
from fastdisc.optimize._line_search import Point, search_line

# The last step is taken untried, and counted on to cut the gap by this factor.
_LAST_GAIN = 5
# As shares of the objective: its rounding error, and a gap below which the gradient's may show.
_VALUE_NOISE, _GAP_NOISE = 1e-6, 1e-9
# The largest column and the mean weight stay within this factor of 1, far from overflow.
_RANGE = 1e6
_FLATNESS = 0.7


class _RoundingTest(StoppingTest):
    """Met just before the minimum, or once rounding keeps the steps from gaining."""

    def assess(self, step: Step, last: Evidence | None) -> Evidence:
        point, before = step.point, last.step.estimate if last and last.step else math.inf
        shortfall = step.preconditioner.penalty_bound(point.gradient) / self.target(point)
        is_noise = step.estimate < _GAP_NOISE * point.value and 2 * step.estimate > before
        # Any other P has to be a whole Hessian to tell more than the bound does.
        if step.preconditioner.is_whole:
            shortfall = min(shortfall, step.estimate / self.target(point))
        is_near = shortfall <= (_LAST_GAIN if step.preconditioner.is_redrawn else 1)
        return Evidence(Status.CONVERGED if is_near or is_noise else None, shortfall, step=step)


class _RoundedSteps(QuasiNewton):
    def search(self, step: Step) -> Point | None:
        point, direction = step.point, step.direction
        return search_line(self._evaluate, point, direction, _FLATNESS, value_noise=_VALUE_NOISE)


class _QuittingPolicy(Policy):
    def renew_after_failure(self, x: np.ndarray) -> bool:
        return False


class SinglePrecision(Start):
    name = "float32"

    @staticmethod
    def applies(request: Request) -> bool:
        objective, is_free = request.objective, request.settings.solver == "auto"
        is_suited = isinstance(objective, ManyClassObjective) and objective.is_strongly_convex
        return is_suited and is_free and not request.is_warm

    def __init__(self, request: Request) -> None:
        objective = request.objective
        assert isinstance(objective, ManyClassObjective)
        (mean, variance, _), weight = objective.columns, objective.mean_weight
        size = np.sqrt(mean**2 + variance)
        # The penalty keeps the weight of a small column small, however little that varies.
        spread = np.sqrt(np.maximum(variance, np.median(variance)))
        is_steady = size <= routes.SINGLE_MOST_OFF_CENTRE * spread
        is_in_range = all(1 / _RANGE < each < _RANGE for each in (size.max(), weight))
        self._has_the_digits = is_in_range and is_steady.all()

    def guess(self, request: Request) -> Guess | None:
        if not self._has_the_digits:
            return None
        assert isinstance(request.objective, ManyClassObjective)
        rough, settings, progress = request.objective.rounded(), *request[1:3]
        point = rough.at(rough.baseline.x if request.x is None else request.x)
        if not point.is_finite:
            return None
        progress.ran(self.name)
        policy = _QuittingPolicy(Context(rough, settings.rng), progress)
        rule, test = (
            _RoundedSteps(rough, policy.count_pass),
            _RoundingTest(rough, settings.usable_tol),
        )
        policy.begin(point.x, rule)
        solution, step, _ = descend(point, rule, policy, test, settings.max_iter, progress)
        if not policy.current.is_redrawn:
            return Guess(solution.x, solution.n_steps, policy.current)
        has_a_step_left = solution.status.is_converged and solution.n_steps < settings.max_iter
        if not (has_a_step_left and step.estimate > 0 and policy.current.solve_cost):
            return Guess(solution.x, solution.n_steps)
        progress.record(solution.value - step.estimate)
        return Guess(solution.x + step.direction, solution.n_steps + 1)
