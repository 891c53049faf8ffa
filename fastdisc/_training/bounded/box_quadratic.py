"""Minimises a preconditioner's model of the objective, g'd + d'Pd / 2, for x + d within bounds.

Given which weights are held at a bound, the others follow from a linear system. Each round then
holds those that went past a bound, and frees those whose slope points inwards (Judice and Pires,
1994, "A block principal pivoting algorithm for large-scale strictly monotone linear
complementarity problems"). No round reads the rows.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._objectives.penalty import Bounds
from fastdisc._training.precondition.base import Preconditioner
from fastdisc.optimize._line_search import Point

_MOST_ROUNDS, _LENGTHS = 50, (1, 1 / 4, 1 / 16)
# Rounds can cycle. After this many without fewer misplaced weights, a slower method takes over.
_PATIENCE = 3
# Once the rounds have cost a pass, they end at a step with this share of the gain in sight.
_ENOUGH = 0.9


class Proposal(NamedTuple):
    #: The last round's, which may pass some bounds, and the model's slopes at its end.
    step: np.ndarray
    slopes: np.ndarray
    is_held: np.ndarray
    #: The best step met that keeps within the bounds, and lowers the model if any can.
    feasible: np.ndarray
    #: Whether `step` is the model's minimum within the bounds.
    is_solved: bool = False


class BoxQuadratic:
    """It keeps the last face of P, since most steps hold the same weights as the one before."""

    def __init__(self, objective: Objective, preconditioner: Preconditioner) -> None:
        self._objective, self.preconditioner = objective, preconditioner
        self._face = preconditioner
        #: Of the last `minimise`.
        self.cost = 0.0

    def face(self, is_held: np.ndarray) -> Preconditioner:
        known = self._face.is_held
        if not is_held.any():
            return self.preconditioner
        if known is None or not np.array_equal(known, is_held):
            self._face = self._face.holding(is_held)
            self.cost += self._face.holding_cost
        return self._face

    def minimise(self, point: Point, bounds: Bounds, is_held: np.ndarray) -> Proposal:
        """For a whole Hessian. `is_held` is a first guess, among the weights at a bound."""
        (x, _, gradient), self.cost = point, 0.0
        found = Proposal(step := np.zeros(x.shape), gradient, is_held, step)
        ends, best, lowest, fewest, n_idle = x[:-1], step, 0.0, math.inf, 0
        while n_idle <= _PATIENCE:
            found, reached = self._on_face(point, found, is_held, ends)
            is_out, is_pulled = bounds.clip(reached) != reached, _pulled(found, reached, bounds)
            if not (n_misplaced := int(np.count_nonzero(is_out | is_pulled))):
                return found._replace(is_solved=True)
            inside, value = found.step, -(gain := _gain(gradient, found))
            if is_out.any():
                value = self._value(
                    gradient, inside := self.clipped(x, found.step, bounds, is_held)
                )
            best, lowest = (inside, value) if value < lowest else (best, lowest)
            is_enough = lowest < -_ENOUGH * max(gain, 0) and self.cost > self._objective.pass_cost
            if is_enough and self._is_slight(found, is_pulled, gain):
                return found._replace(feasible=best)
            fewest, n_idle = (n_misplaced, 0) if n_misplaced < fewest else (fewest, n_idle + 1)
            ends = bounds.clip(self._shifted(reached, bounds, is_held))
            is_held = (is_held & ~is_pulled) | (is_out & bounds.touches(ends))
        return self._by_descent(point, bounds, best)

    def rough_step(self, point: Point, bounds: Bounds) -> Proposal:
        """For a P that is not a whole Hessian, and so cannot tell which bounds a step will reach.

        It holds the weights that their slope or their first step presses on a bound, and its
        `feasible` may pass the others (Bertsekas, 1982, "Projected Newton methods").
        """
        (x, _, gradient), self.cost = point, 0.0
        slopes = gradient.copy()
        slopes[:-1] -= self.preconditioner.mean * gradient[-1]
        is_held = bounds.blocks(x[:-1], slopes[:-1])
        step = -self.face(is_held).solve(gradient)
        if (is_out := (step[:-1] != 0) & bounds.blocks(x[:-1], -step[:-1])).any():
            step = -self.face(is_held := is_held | is_out).solve(gradient)
        return Proposal(step, slopes, is_held, step)

    def _on_face(
        self, point: Point, last: Proposal, is_held: np.ndarray, ends: np.ndarray
    ) -> tuple[Proposal, np.ndarray]:
        """The model's minimum with these weights held at their `ends`, and the weights there."""
        self._objective.rows.pool.check_abandoned()
        (x, _, gradient), whole, face = point, self.preconditioner, self.face(is_held)
        start, slopes = self._placed(x, last.step, is_held, ends), last.slopes
        if not np.array_equal(start, last.step):
            slopes = gradient + whole.times(start)
        step = start - face.refine(slopes, _gain(gradient, last))
        slopes, self.cost = gradient + whole.times(step), self.cost + face.solve_cost
        reached = np.where(is_held, ends, x[:-1] + step[:-1])
        slopes[:-1] = self._balanced(slopes[:-1], reached, is_held)
        return Proposal(step, slopes, is_held, step), reached

    def _by_descent(self, point: Point, bounds: Bounds, step: np.ndarray) -> Proposal:
        """Rounds that never leave the bounds, and so cannot cycle (Moré and Toraldo, 1991)."""
        (x, _, gradient), times = point, self.preconditioner.times
        coef = bounds.moved(x[:-1], step[:-1])
        now = Proposal(step, gradient + times(step), bounds.touches(coef), step)
        is_held = now.is_held
        for _ in range(_MOST_ROUNDS):
            found, reached = self._on_face(point, now, is_held, coef)
            move = found.step - now.step
            room = (np.where(reached > coef, *bounds[::-1]) - coef) / (reached - coef)
            if (first := room.min(initial=1, where=reached != coef)) >= 1:
                now, coef = found, reached
                if not (is_pulled := _pulled(found, reached, bounds)).any():
                    return found._replace(is_solved=True)
                is_held = is_held & ~is_pulled
                continue
            # Going past the first bound may bring many weights to theirs at once.
            lengths = [length for length in _LENGTHS if length > first]
            trials = [
                self.clipped(x, now.step + length * move, bounds, is_held) for length in lengths
            ]
            step = min([now.step + first * move, *trials], key=partial(self._value, gradient))
            coef = bounds.moved(x[:-1], step[:-1])
            is_held = (is_held | (bounds.clip(reached) != reached)) & bounds.touches(coef)
            now = Proposal(step, gradient + times(step), is_held, step)
        return now

    def clipped(
        self, x: np.ndarray, step: np.ndarray, bounds: Bounds, is_held: np.ndarray
    ) -> np.ndarray:
        """The step cut off at the bounds. The intercepts make up for it on the mean row."""
        reached, new = x[:-1] + step[:-1], step.copy()
        inside = bounds.clip(shifted := self._shifted(reached, bounds, is_held))
        np.copyto(new[:-1], inside - x[:-1], where=inside != reached)
        new[-1] -= (self.preconditioner.mean * (inside - shifted)).sum(axis=0)
        self._objective.project(new[-1:])
        return new

    def _is_slight(self, found: Proposal, is_pulled: np.ndarray, gain: float) -> bool:
        """Whether freeing these weights would add little, as far as the penalty can tell."""
        pulls = found.slopes[:-1] * is_pulled
        return not pulls.any() or self._objective.penalty.penalised_gap(pulls) < gain

    def _value(self, gradient: np.ndarray, step: np.ndarray) -> float:
        return float(np.vdot(gradient + self.preconditioner.times(step) / 2, step))

    def _placed(
        self, x: np.ndarray, step: np.ndarray, is_held: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """With the held weights at their ends, and the sums over classes that no solve can move."""
        new = step.copy()
        np.copyto(new[:-1], ends - x[:-1], where=is_held)
        if self._objective.loss.shift_invariant:
            is_loose = ~is_held.any(axis=1, keepdims=True) & (self._ridge > 0)
            new[:-1] -= is_loose * (x[:-1] + new[:-1]).mean(axis=1, keepdims=True)
        return new

    @property
    def _ridge(self) -> np.ndarray:
        return self._objective.penalty.diagonal(self._objective.rows.n_columns)

    def _balanced(self, slopes: np.ndarray, coef: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        """A column's slopes sum to the penalty's. On a huge column, rounding would hide that."""
        if not self._objective.loss.shift_invariant:
            return slopes
        excess = (slopes * is_held - self._ridge * coef).sum(axis=1, keepdims=True)
        counts = is_held.sum(axis=1, keepdims=True)
        alone = self._ridge * coef.sum(axis=1, keepdims=True)
        shared = np.where(counts == 1, alone, slopes - excess / np.maximum(counts, 1))
        return np.where(is_held, shared, slopes)

    def _shifted(self, coef: np.ndarray, bounds: Bounds, is_held: np.ndarray) -> np.ndarray:
        """For softmax: each column's weights moved together, to the least penalty within bounds.

        A column stays as it is if one of its weights is held, or they are too far apart to fit.
        """
        if not self._objective.loss.shift_invariant:
            return coef
        down, up = bounds.lower - coef, bounds.upper - coef
        least, most = down.max(axis=1, keepdims=True), up.min(axis=1, keepdims=True)
        best = -coef.mean(axis=1, keepdims=True) * (self._ridge > 0)
        may_move = (least <= most) & ~is_held.any(axis=1, keepdims=True)
        shifts = np.where(may_move, np.minimum(np.maximum(best, least), most), 0.0)
        # A weight that stops the shift must end exactly on its bound.
        return np.select([shifts == down, shifts == up], bounds, coef + shifts)


def _gain(gradient: np.ndarray, found: Proposal) -> float:
    return -float(np.vdot(gradient + found.slopes, found.step)) / 2


def _pulled(found: Proposal, coef: np.ndarray, bounds: Bounds) -> np.ndarray:
    """The held weights that would go inwards."""
    slopes = found.slopes[:-1]
    return found.is_held & (slopes != 0) & ~bounds.blocks(coef, slopes)
