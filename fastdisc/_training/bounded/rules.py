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

_MOST_HALVINGS, _ROUNDING = 60, 1e-14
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

    def _model_step(
        self, point: Point, preconditioner: Preconditioner
    ) -> tuple[BoxQuadratic, Proposal]:
        if self._box is None or self._box.preconditioner is not preconditioner:
            self._box = BoxQuadratic(self._objective, preconditioner)
        bounds, coef, gradient = self._bounds, point.x[:-1], point.gradient
        if not preconditioner.is_whole:
            return self._box, self._box.rough_step(point, bounds)
        if self._is_held is None:
            is_held = bounds.blocks(coef, gradient[:-1] - preconditioner.mean * gradient[-1])
        else:
            is_held = self._is_held & bounds.touches(coef)
        found = self._box.minimise(point, bounds, is_held)
        self._is_held = found.is_held
        return self._box, found

    def _multipliers(self, point: Point, found: Proposal) -> np.ndarray:
        """The model's slopes for the held weights that press on their bounds, and otherwise 0."""
        slopes, reached = found.slopes[:-1], point.x[:-1] + found.step[:-1]
        below, above = reached - self._bounds.lower, self._bounds.upper - reached
        is_pressed = found.is_held & np.where(slopes > 0, below <= above, above <= below)
        return np.vstack([slopes * is_pressed, np.zeros(slopes.shape[1])])

    def _distance_term(self, point: Point, multipliers: np.ndarray) -> float:
        """m'(x - bound)"""
        own = multipliers[:-1]
        return float(
            np.vdot(own, np.where(own, point.x[:-1] - np.where(own > 0, *self._bounds), 0))
        )

    def _relaxed(self, point: Point, multipliers: np.ndarray) -> tuple[np.ndarray, float]:
        """The gradient less the multipliers, and what that leaves out of the gap."""
        if not self._objective.loss.shift_invariant:
            return point.gradient - multipliers, self._distance_term(point, multipliers)
        # Along a shift of all of a column's weights, the penalty's is the only curvature. Without
        # one, the multipliers must cancel, or the unbounded function would have no minimum.
        coef, own = point.x[:-1], (multipliers := multipliers.copy())[:-1]
        ridge = self._objective.penalty.diagonal(len(coef))[:, 0]
        up, down = (np.maximum(sign * own[ridge == 0], 0) for sign in (1, -1))
        totals = [part.sum(axis=1, keepdims=True) + 1e-300 for part in (up, down)]
        own[ridge == 0] = (up / totals[0] - down / totals[1]) * (np.minimum(*totals) - 1e-300)
        along = (ridge * coef.mean(axis=1) - own.mean(axis=1))[ridge > 0]
        along[np.abs(along) <= _ROUNDING * np.abs(own[ridge > 0]).max(axis=1)] = 0
        of_shifts = coef.shape[1] * float(along @ (along / ridge[ridge > 0])) / 2
        reduced = self._objective.project(point.gradient - multipliers)
        return reduced, self._distance_term(point, multipliers) + of_shifts

    def _cut_off(
        self, box: BoxQuadratic, point: Point, direction: np.ndarray, is_held: np.ndarray
    ) -> np.ndarray:
        """Shortens a direction until it still descends when it is cut off at the bounds."""
        slope = float(np.vdot(point.gradient, direction))
        for halvings in range(_MOST_HALVINGS):
            inside = box.clipped(point.x, direction / 2**halvings, self._bounds, is_held)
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
        multipliers = self._multipliers(point, found)
        raw = self._lbfgs.direction(point.x, on_face := point.gradient - multipliers, -found.step)
        estimate = abs(float(np.vdot(on_face, raw))) / 2 + self._distance_term(point, multipliers)
        direction = raw.copy()
        np.copyto(direction[:-1], found.step[:-1], where=found.is_held)
        direction[-1] -= (preconditioner.mean * (direction - raw)[:-1]).sum(axis=0)
        if preconditioner.is_whole:
            direction = box.clipped(point.x, direction, self._bounds, found.is_held)
            cut = direction - raw
            is_kept = np.vdot(cut, preconditioner.times(cut)) / 2 <= _MOST_COST_OF_CUT * estimate
        else:
            direction, is_kept = self._cut_off(box, point, direction, found.is_held), True
        if not (is_kept and np.vdot(point.gradient, direction) < 0):
            self._lbfgs.forget()
            direction = self._cut_off(box, point, found.feasible, found.is_held)
        (reduced, slack), solved = self._relaxed(point, multipliers), -found.step
        is_pressed = np.array_equal(multipliers[:-1], found.slopes[:-1] * found.is_held)
        if preconditioner.is_iterative:  # its `decrement` makes a solve of its own
            preconditioner.solve_cost = box.cost
        elif preconditioner.is_whole and not (found.is_solved and is_pressed):
            solved = preconditioner.solve(reduced)
        return Step(point, preconditioner, solved, direction, estimate, False, reduced, slack)

    def search(self, step: Step) -> Point | None:
        return self._noted(self._search_within(step, self._flatness))


class BoundedAuto(BoundedQuasiNewton):
    def successor(self, last: Step) -> StepRule:
        return BoundedNewtonCg(self._objective, self._on_pass, last.estimate)


class BoundedNewtonCg(_Bounded, NewtonCg):
    """Newton-CG in the weights that no bound holds."""

    name = "bounded-newton-cg"

    def propose(self, point: Point, preconditioner: Preconditioner, target: float) -> Step:
        box, found = self._model_step(point, preconditioner)
        is_held = found.is_held & self._bounds.touches(point.x[:-1])
        multipliers = self._multipliers(point, found._replace(is_held=is_held))
        reduced, slack = self._relaxed(point, multipliers)
        on_face = point._replace(gradient=point.gradient - multipliers)
        free = super().propose(on_face, box.face(is_held), target)
        is_newtons = free.is_newtons
        if is_newtons:  # its gain is all that there is, unless it pulls a held weight inwards
            slopes = point.gradient + self._hessian_at(point.x)(free.direction)
            is_newtons = bool(self._bounds.blocks(point.x[:-1], slopes[:-1])[is_held].all())
        direction = self._cut_off(box, point, free.direction, is_held)
        solved, estimate = preconditioner.solve(reduced), free.estimate
        return Step(point, preconditioner, solved, direction, estimate, is_newtons, reduced, slack)

    def search(self, step: Step) -> Point | None:
        return self._search_within(step, self.flatness)


def quasi_newton_for(objective: Objective, on_pass: Callable[[], None]) -> QuasiNewton:
    kind = QuasiNewton if objective.penalty.bounds is None else BoundedQuasiNewton
    return kind(objective, on_pass)
