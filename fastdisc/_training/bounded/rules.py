"""Step rules that keep the coefficients within their bounds.

For any multipliers m that push each held weight away from its bound, f(x) - m'(x - bound) lies
below f within the bounds. So the gap is at most that of this unbounded function, whose gradient is
g - m, plus m'(x - bound). The rules hand both to the usual stopping test, which thus never relies
on the right weights having been held.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._objectives.penalty import Bounds
from fastdisc._training.bounded.box_quadratic import BoxQuadratic, Proposal
from fastdisc._training.directions import NewtonCg, QuasiNewton, Step, StepRule
from fastdisc._training.precondition.base import Preconditioner
from fastdisc.optimize._line_search import Point, search_line

_MOST_HALVINGS = 60
# A step that is cut off at the bounds must keep this share of its first slope.
_LEAST_SLOPE_KEPT = 0.3
# L-BFGS's step is given up if cutting it off costs this share of its gain, by a whole Hessian.
_MOST_COST_OF_CUT = 0.1


class _Bounded(StepRule):
    _box: BoxQuadratic | None = None
    _is_held: np.ndarray | None = None

    @property
    def _bounds(self) -> Bounds:
        assert self._objective.penalty.bounds is not None
        return self._objective.penalty.bounds

    def _model_step(self, point: Point, whole: Preconditioner) -> tuple[BoxQuadratic, Proposal]:
        """Only a whole Hessian can tell which bounds a step will reach. Others see those met."""
        if self._box is None or self._box.preconditioner is not whole:
            self._box = BoxQuadratic(self._objective, whole)
        bounds, coef, gradient = self._bounds, point.x[:-1], point.gradient
        if self._is_held is None or not whole.is_whole:
            is_held = bounds.blocks(coef, gradient[:-1] - whole.mean * gradient[-1])
        else:
            is_held = self._is_held & bounds.touches(coef)
        found = self._box.minimise(point, bounds if whole.is_whole else bounds.at(coef), is_held)
        self._is_held = found.is_held
        return self._box, found

    def _relaxed(self, point: Point, found: Proposal) -> tuple[np.ndarray, float]:
        """The gradient less the multipliers, and what that leaves out of the gap."""
        coef, slopes = point.x[:-1], found.slopes[:-1]
        nearest = np.where(slopes > 0, *self._bounds)
        reached = coef + found.step[:-1]
        other = np.where(slopes > 0, *self._bounds[::-1])
        is_pushed = found.is_held & (np.abs(reached - nearest) <= np.abs(reached - other))
        multipliers = np.where(is_pushed & np.isfinite(nearest), slopes, 0.0)
        slack = float(np.vdot(multipliers, np.where(multipliers != 0, coef - nearest, 0.0)))
        reduced = point.gradient.copy()
        reduced[:-1] -= multipliers
        if self._objective.loss.shift_invariant:
            # Along a shift of all of a column's weights, the penalty's is the only curvature.
            ridge = self._objective.penalty.diagonal(len(coef))
            along = (ridge * coef - multipliers).mean(axis=1, keepdims=True)
            is_level = np.abs(along) <= 1e-12 * np.abs(multipliers).max(axis=1, keepdims=True)
            slack += coef.shape[1] * float(np.where(is_level, 0.0, along**2 / ridge).sum()) / 2
            self._objective.project(reduced)
        return reduced, slack

    def _cut_off(self, box: BoxQuadratic, point: Point, direction: np.ndarray) -> np.ndarray:
        """Shortens a direction until it still descends when it is cut off at the bounds."""
        slope = float(np.vdot(point.gradient, direction))
        for halvings in range(_MOST_HALVINGS):
            inside = box.clipped(point.x, direction / 2**halvings, self._bounds)
            if np.vdot(point.gradient, inside) <= _LEAST_SLOPE_KEPT * slope / 2**halvings:
                break
        return inside

    def _search_within(self, step: Step, flatness: float) -> Point | None:
        (x, _, _), direction = step.point, step.direction[:-1]
        room = (np.where(direction > 0, *self._bounds[::-1]) - x[:-1]) / direction
        longest = max(float(room.min(initial=math.inf, where=direction != 0)), 1.0)
        lower = search_line(self._evaluate, step.point, step.direction, flatness, longest=longest)
        return lower and lower._replace(x=self._objective.penalty.moved(x, lower.x - x))


class BoundedQuasiNewton(_Bounded, QuasiNewton):
    """The best step within the bounds by the preconditioner, corrected by L-BFGS."""

    name = "bounded-lbfgs"

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        box, found = self._model_step(point, preconditioner)
        if preconditioner is not self._preconditioner:
            self._adopt(point, preconditioner, box.face(found.is_held))
        reduced, slack = self._relaxed(point, found)
        raw = self._lbfgs.direction(point.x, reduced, -found.step)
        estimate = abs(float(np.vdot(reduced, raw))) / 2 + slack
        direction = raw.copy()
        np.copyto(direction[:-1], found.step[:-1], where=found.is_held)
        direction[-1] -= (preconditioner.mean * (direction - raw)[:-1]).sum(axis=0)
        if preconditioner.is_whole:
            direction = box.clipped(point.x, direction, self._bounds)
            cut = direction - raw
            is_kept = np.vdot(cut, preconditioner.times(cut)) / 2 <= _MOST_COST_OF_CUT * estimate
        else:
            direction, is_kept = self._cut_off(box, point, direction), True
        if not (is_kept and np.vdot(point.gradient, direction) < 0):
            self._lbfgs.forget()
            direction = self._cut_off(box, point, found.feasible)
        solved = -found.step
        if box.cost and preconditioner.is_iterative:
            preconditioner.solve_cost = box.cost
        elif preconditioner.is_whole:
            solved = preconditioner.solve(reduced)
        return Step(point, preconditioner, solved, direction, estimate, False, reduced, slack)

    def search(self, step: Step) -> Point | None:
        return self._noted(self._search_within(step, self._flatness))

    def successor(self, last: Step) -> StepRule:
        return BoundedNewtonCg(self._objective, self._on_pass, last.estimate)


class BoundedNewtonCg(_Bounded, NewtonCg):
    """Newton-CG in the weights that no bound holds."""

    name = "bounded-newton-cg"

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        box, found = self._model_step(point, preconditioner)
        is_held = found.is_held & self._bounds.touches(point.x[:-1])
        reduced, slack = self._relaxed(point, found._replace(is_held=is_held))
        free = super().propose(point._replace(gradient=reduced), box.face(is_held), target - slack)
        is_newtons = free.is_newtons
        if is_newtons:  # its gain is all that there is, unless it pulls a held weight inwards
            slopes = point.gradient + self._hessian_at(point.x)(free.direction)
            is_newtons = bool(self._bounds.blocks(point.x[:-1], slopes[:-1])[is_held].all())
        direction = self._cut_off(box, point, free.direction)
        solved, estimate = preconditioner.solve(reduced), free.estimate + slack
        return Step(point, preconditioner, solved, direction, estimate, is_newtons, reduced, slack)

    def search(self, step: Step) -> Point | None:
        return self._search_within(step, self.flatness)


def quasi_newton_for(objective: Objective, on_pass: Callable[[], None]) -> QuasiNewton:
    kind = QuasiNewton if objective.penalty.bounds is None else BoundedQuasiNewton
    return kind(objective, on_pass)
