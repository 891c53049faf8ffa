"""Whether a point's objective is provably near the minimum. Asking changes nothing.

With the gradient g, the gap to the minimum is
- at most |g|^2 / (2 l2) under an L2 penalty, by strong convexity;
- the same over the penalised columns, once the few exempt ones are at their best;
- about g' inv(H) g / 2, half the squared Newton decrement, while the Hessian H describes the
  objective all along the step (Boyd and Vandenberghe, "Convex Optimization", section 9.5).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.objective import Drift, Objective
from fastdisc._training import routes
from fastdisc._training.directions import Step
from fastdisc._training.exempt_columns import ExemptColumns
from fastdisc._training.precondition.base import Preconditioner
from fastdisc._training.result import OBJECTIVE_FLOOR, Status
from fastdisc.optimize._line_search import Point
from fastdisc.optimize._truncated_cg import truncated_cg

# Newton's step moves a score by about 1 when that row alone holds a direction's curvature and
# loses it on the way, as an outlier does. The quadratic model then says nothing of what lies
# beyond. A row that stands for sixteen in a sample moves a sixteenth as far.
LARGEST_TRUSTED_MOVE = 0.5 / 16
# Curvature that fades by the first factor, once the objective is within the second of its final
# value, belongs to rows that the weights can separate without limit.
_FADED, _SETTLED = 100, 1e-6
# The residual to which the exempt columns' step is solved, and the most passes for that.
_EXEMPT_SOLVE = 1e-3, 100


class _Separation(NamedTuple):
    """Without a penalty: notices curvature that keeps fading after the objective has settled."""

    value: float = math.inf
    #: The first Hessian that was built since the objective last fell.
    hessian: Preconditioner | None = None
    was_seen: bool = False

    def after(self, step: Step, last: Step | None, is_convex: bool) -> _Separation:
        if last is None or step.point.value < (1 - _SETTLED) * self.value:
            # A convex objective that falls again was only held up by an outlier. Any other can
            # win a row at its very last step, while the separable rows stay so.
            was_seen = last is not None and not is_convex and self.is_seen(last.point.x)
            return _Separation(step.point.value, None, was_seen)
        is_new = step.preconditioner is not last.preconditioner and step.preconditioner.is_whole
        return self._replace(hessian=step.preconditioner) if is_new and not self.hessian else self

    def is_seen(self, x: np.ndarray) -> bool:
        if self.was_seen or self.hessian is None:
            return self.was_seen
        return self.hessian.drift(x, np.zeros_like(x)).ratio > _FADED


class Evidence(NamedTuple):
    #: None while the fit should go on.
    status: Status | None
    #: The least gap that could be shown, over the target.
    shortfall: float = math.inf
    #: Whether the preconditioner is too old to confirm what it estimates.
    is_stale: bool = False
    #: For the next assessment: the step judged, the factor by which its Hessian was last found to
    #: understate the gap, and the signs of separation so far.
    step: Step | None = None
    distrust: float = 1.0
    separation: _Separation = _Separation()


class StoppingTest(ABC):
    def __init__(self, objective: Objective, tol: float) -> None:
        self._objective, self._tol = objective, tol
        self._floor = OBJECTIVE_FLOOR * objective.baseline.value

    def size(self, point: Point) -> float:
        """What `tol` is relative to."""
        return max(point.value, self._floor, 1e-300)

    def target(self, point: Point) -> float:
        return self._tol * self.size(point)

    def is_as_good_as_zero(self, point: Point) -> bool:
        """Without a penalty the minimum may be 0, which no relative test could confirm."""
        return not self._objective.penalty.least_curvature and point.value < self._floor

    @abstractmethod
    def assess(self, step: Step, last: Evidence | None) -> Evidence: ...


class GapTest(StoppingTest):
    """Tries the cheapest evidence first."""

    def assess(self, step: Step, last: Evidence | None) -> Evidence:
        loss, point, last = self._objective.loss, step.point, last or Evidence(None)
        separation, target = last.separation, self.target(point)
        if self.is_as_good_as_zero(point):
            return Evidence(Status.CONVERGED if loss.attains_minimum else Status.SEPARATED)
        if not (self._objective.penalty.least_curvature or loss.attains_minimum):
            separation = separation.after(step, last.step, loss.is_convex)
        is_same = last.step is not None and last.step.preconditioner is step.preconditioner
        gap, distrust, is_stale = self._gap(step, target, last.distrust if is_same else 1.0)
        if gap > target or math.isnan(gap):
            return Evidence(None, gap / target, is_stale, step, distrust, separation)
        is_separated = separation.is_seen(point.x)
        return Evidence(Status.PARTLY_SEPARATED if is_separated else Status.CONVERGED)

    def _gap(self, step: Step, target: float, distrust: float) -> tuple[float, float, bool]:
        if not step.estimate <= target:
            return step.estimate, distrust, False
        if step.reduced is not None:
            relaxed = step.without_bounds()
            gap, distrust, is_stale = self._gap(relaxed, max(target - step.slack, 1e-300), distrust)
            return gap + step.slack, distrust, is_stale
        (x, _, gradient), is_stale = step.point, False
        gap = step.preconditioner.penalty_bound(gradient)
        if gap > target and step.preconditioner.is_whole:
            decrement = step.preconditioner.decrement(gradient, step.solved, target / 2 / distrust)
            estimate = max(step.estimate, decrement / 2, 1e-300)
            # Measuring the drift takes a pass, so it waits until it has a chance to succeed.
            if (shown := estimate * distrust) <= target:
                shown = _by_hessian(estimate, step.preconditioner.drift(x, step.direction), target)
                distrust = shown / estimate
            gap, is_stale = min(gap, shown), shown > target * routes.PACE
        if gap > target and step.is_newtons:
            drift = self._objective.drift(x, step.direction)
            gap = min(gap, _by_hessian(10 * step.estimate, drift, target))
        elif gap > target and self._has_exempt_columns and not step.preconditioner.is_whole:
            gap, distrust = self._beside_exempt_columns(step, target, distrust)
        return gap, distrust, is_stale

    @cached_property
    def _exempt(self) -> ExemptColumns:
        return ExemptColumns(self._objective)

    @property
    def _has_exempt_columns(self) -> bool:
        return len(self._objective.penalty.exempt_columns) > 0

    def _beside_exempt_columns(
        self, step: Step, target: float, distrust: float
    ) -> tuple[float, float]:
        """Newton's step for the unpenalised weights alone, and the penalty's bound after it."""
        (x, _, gradient), objective, rough = step.point, self._objective, step.preconditioner
        penalty = objective.penalty
        forecast = max(penalty.penalised_gap(gradient[:-1] - rough.mean * gradient[-1]), 1e-300)
        if not forecast * distrust <= target:  # the passes wait until they have a chance
            return forecast * distrust, distrust
        is_exempt = np.zeros((len(x), 1), bool)
        is_exempt[penalty.exempt_columns] = is_exempt[-1] = True
        hessian_times, drift = self._exempt.at(x, rough)
        move, is_solved = truncated_cg(
            lambda direction: hessian_times(direction) * is_exempt,
            lambda residual: rough.solve(residual) * is_exempt,
            -gradient * is_exempt,
            *_EXEMPT_SOLVE,
        )
        of_exempt = 5 * abs(float(np.vdot(gradient, move))) if is_solved else 2 * target
        gap = of_exempt + penalty.penalised_gap((gradient + hessian_times(move))[:-1])
        if gap <= target:
            gap = _by_hessian(gap, drift(move), target)
        return gap, gap / forecast


def _by_hessian(estimate: float, drift: Drift, target: float) -> float:
    """Corrects a Hessian's `estimate` by the most that it can overstate the curvature.

    If the step leaves the region where the quadratic holds, the result is above `target`, by the
    factor that the estimate must still fall.
    """
    excess = drift.move / LARGEST_TRUSTED_MOVE
    return max(estimate * drift.ratio, target * excess * excess)
