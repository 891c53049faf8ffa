"""Minimises a preconditioner's model of the objective, g'd + d'Pd / 2, for x + d within bounds.

Given which weights are held at a bound, the others follow from a linear system. Each round then
holds those that went past a bound, and frees those whose slope points inwards (Judice and Pires,
1994, "A block principal pivoting algorithm for large-scale strictly monotone linear
complementarity problems"). No round reads the rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._objectives.penalty import Bounds
from fastdisc._training.precondition.base import Preconditioner
from fastdisc.optimize._line_search import Point

_MOST_ROUNDS, _MOST_HALVINGS = 50, 60
# Rounds can cycle. After this many without fewer misplaced weights, one is freed at a time.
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
        """`is_held` is a first guess, among the weights that are at a bound."""
        (x, _, gradient), whole, self.cost = point, self.preconditioner, 0.0
        step, slopes, ends = np.zeros(x.shape), gradient, x[:-1]
        best, lowest, fewest, n_idle, gain = step, 0.0, math.inf, 0, 0.0
        for count in range(1, _MOST_ROUNDS + 1):
            self._objective.rows.pool.check_abandoned()
            start = self._placed(x, step, is_held, ends)
            if not np.array_equal(start, step):
                slopes = gradient + whole.times(start)
            face = self.face(is_held)
            step = start - face.refine(slopes, gain)
            slopes, self.cost = gradient + whole.times(step), self.cost + face.solve_cost
            gain = -float(np.vdot(gradient + slopes, step)) / 2
            reached = np.where(is_held, ends, x[:-1] + step[:-1])
            slopes[:-1] = self._balanced(slopes[:-1], reached, is_held)
            is_out = bounds.clip(reached) != reached
            is_pulled = is_held & (slopes[:-1] != 0) & ~bounds.blocks(reached, slopes[:-1])
            found = Proposal(step, slopes, is_held, step)
            if not (n_misplaced := np.count_nonzero(is_out | is_pulled)):
                return found
            inside, value = step, -gain
            if is_out.any():
                inside = self.clipped(x, step, bounds)
                value = self._value(gradient, inside)
            best, lowest = (inside, value) if value < lowest else (best, lowest)
            is_enough = lowest < -_ENOUGH * max(gain, 0) and self.cost > self._objective.pass_cost
            if count == _MOST_ROUNDS or (is_enough and self._is_slight(found, is_pulled, gain)):
                break
            fewest, n_idle = (n_misplaced, 0) if n_misplaced < fewest else (fewest, n_idle + 1)
            if n_idle > _PATIENCE:
                is_pulled &= not is_out.any()
                is_pulled.flat[np.flatnonzero(is_pulled)[:-1]] = False
            is_pinned = is_held.any(axis=1, keepdims=True)
            ends = bounds.clip(np.where(is_pinned, reached, self._shifted(reached, bounds)))
            is_held = (is_held & ~is_pulled) | (is_out & bounds.touches(ends))
        return found._replace(feasible=best if lowest < 0 else self._along_arc(point, bounds))

    def clipped(self, x: np.ndarray, step: np.ndarray, bounds: Bounds) -> np.ndarray:
        """The step cut off at the bounds. The intercepts make up for it on the mean row."""
        reached, new = x[:-1] + step[:-1], step.copy()
        inside = bounds.clip(shifted := self._shifted(reached, bounds))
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
        if self._has_true_shifts:
            is_loose = ~is_held.any(axis=1, keepdims=True) & (self._ridge > 0)
            new[:-1] -= is_loose * (x[:-1] + new[:-1]).mean(axis=1, keepdims=True)
        return new

    @property
    def _has_true_shifts(self) -> bool:
        """Whether P knows that one number added to a column's weights changes only the penalty."""
        return self._objective.loss.shift_invariant and self.preconditioner.is_whole

    @property
    def _ridge(self) -> np.ndarray:
        return self._objective.penalty.diagonal(self._objective.rows.n_columns)

    def _balanced(self, slopes: np.ndarray, coef: np.ndarray, is_held: np.ndarray) -> np.ndarray:
        """A column's slopes sum to the penalty's. On a huge column, rounding would hide that."""
        if not self._has_true_shifts:
            return slopes
        excess = (slopes * is_held - self._ridge * coef).sum(axis=1, keepdims=True)
        counts = is_held.sum(axis=1, keepdims=True)
        alone = self._ridge * coef.sum(axis=1, keepdims=True)
        shared = np.where(counts == 1, alone, slopes - excess / np.maximum(counts, 1))
        return np.where(is_held, shared, slopes)

    def _shifted(self, coef: np.ndarray, bounds: Bounds) -> np.ndarray:
        """For softmax: each column's weights moved together, to the least penalty within bounds.

        A column stays as it is if its weights are too far apart to fit within them.
        """
        if not self._objective.loss.shift_invariant:
            return coef
        down, up = bounds.lower - coef, bounds.upper - coef
        least, most = down.max(axis=1, keepdims=True), up.min(axis=1, keepdims=True)
        best = -coef.mean(axis=1, keepdims=True) * (self._ridge > 0)
        shifts = np.where(least <= most, np.minimum(np.maximum(best, least), most), 0.0)
        # A weight that stops the shift must end exactly on its bound.
        return np.select([shifts == down, shifts == up], bounds, coef + shifts)

    def _along_arc(self, point: Point, bounds: Bounds) -> np.ndarray:
        """A step that is sure to descend, however the rounds went (Bertsekas, 1982)."""
        x, _, gradient = point
        slopes = gradient[:-1] - self.preconditioner.mean * gradient[-1]
        step = -self.face(bounds.blocks(x[:-1], slopes)).solve(gradient)
        for _ in range(_MOST_HALVINGS):
            if self._value(gradient, inside := self.clipped(x, step, bounds)) < 0:
                break
            step /= 2
        return inside
