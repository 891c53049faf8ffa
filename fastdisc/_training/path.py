"""Fits of the same rows under one L2 penalty after another, each from what the last has left."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastdisc._objectives.hessian.grams import Grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training.directions import Descent
from fastdisc._training.precondition.kinds import Hessian, Preconditioner
from fastdisc._training.precondition.policy import RowLadder
from fastdisc._training.reach import BoundedDrift, Reach
from fastdisc._training.solve import (
    LEAST_TOL,
    PACE,
    Settings,
    Solution,
    check_hessian_fits,
    descend,
)
from fastdisc._training.starts.sample import RowStart
from fastdisc._training.starts.score_space import ScoreSpace, score_space_of
from fastdisc.optimize._line_search import Point

# Beyond this, the bound's one pass costs more than all those that it spares.
_MOST_COLUMNS_FOR_A_BOUND = 500


class _PathLadder(RowLadder):
    """Keeps the sums behind the exact Hessian, which do not depend on the penalty."""

    def __init__(self, objective: LinearObjective, rng: np.random.Generator, reach: Reach) -> None:
        super().__init__(objective, rng)
        self._reach = reach
        self._kept: Grams | None = None
        self._spent_before = 0.0

    def _exact_grams(self, x: np.ndarray, current: Preconditioner | None) -> Grams:
        self._kept = None  # frees its memory first
        grams = super()._exact_grams(x, current)
        # Without a penalty, the watch for separation needs the drift as measured.
        if self._objective.l2 and self._objective.shape[0] <= _MOST_COLUMNS_FOR_A_BOUND:
            grams = grams._replace(drift=BoundedDrift(grams, x, self._reach))
        self._kept = grams
        return _copied(self._kept)

    def turn_to(
        self, objective: LinearObjective, x: np.ndarray, last: Preconditioner
    ) -> Hessian | None:
        """Takes up another penalty. Gives the exact Hessian, if the path has paid for one."""
        self._objective = objective
        self._spent_before += self._spent
        if not objective.l2:
            self._kept = None
        if self._kept is not None:
            self._spent, self._spent_before = self._spent_before, 0.0
            return Hessian(objective, _copied(self._kept))
        # Sampled preconditioners serve one penalty, so each has the budget of one fit.
        self._spent = self._spent_at_build = self._last_cost = 0.0
        return self.exact(x, last) if self._exact_cost <= self._spent_before else None


def _copied(grams: Grams) -> Grams:
    return grams._replace(matrices={pair: gram.copy() for pair, gram in grams.matrices.items()})


class Path:
    """Every fit is held to the same evidence as one from `minimise`."""

    def __init__(self, objective: LinearObjective, settings: Settings, reach: Reach) -> None:
        if settings.solver == "newton-cholesky":
            check_hessian_fits(objective)
        self._objective, self._settings, self._reach = objective, settings, reach
        self._last: Descent | None = None
        self._space: ScoreSpace | None = None

    def minimise(
        self, l2: float, guess: np.ndarray | None, on_step: Callable[[float], None]
    ) -> Solution:
        """Starts from `guess`, if that is better than the last solution.

        On wide sparse rows the guess is replaced by the solution in their scores.
        """
        settings, objective = self._settings, replace(self._objective, l2=l2)
        if settings.solver == "auto" and self._space is None:
            self._space = score_space_of(objective)
        if self._space is not None and l2:
            tol = max(settings.tol, LEAST_TOL)
            guess, n_steps = self._space.solve(l2, tol, settings.max_iter, on_step)
            settings = settings._replace(max_iter=settings.max_iter - n_steps)
        if self._last is None:
            start = RowStart(objective, guess, settings.rng)
            self._constant_value, point = start.constant_value, start.point
            self._ladder = _PathLadder(objective, settings.rng, self._reach)
            known = None if settings.solver == "newton-cholesky" else start.preconditioner
        else:
            point = self._repenalised(self._last.point, l2)
            if guess is not None:
                guessed = Point(guess, *objective.value_and_gradient(guess))
                point = guessed if guessed.value < point.value else point
            known = self._ladder.turn_to(objective, point.x, self._last.preconditioner)
        self._objective = objective
        self._ladder.data_share = 1.0
        self._last = Descent(objective, point, settings.solver, self._ladder, known, PACE)
        return descend(objective, self._last, self._constant_value, settings, on_step)

    def _repenalised(self, point: Point, l2: float) -> Point:
        """The value and gradient under another penalty, without a pass."""
        coef, change = point.x[:-1], l2 - self._objective.l2
        value = point.value + change / 2 * float(np.vdot(coef, coef))
        gradient = point.gradient.copy()
        gradient[:-1] += change * coef
        return Point(point.x, value, gradient)
