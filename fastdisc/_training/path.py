"""Fits of the same rows under one penalty after another, each from the last one's solution.

A loss's Hessian does not depend on the penalty, so once the path has paid for the exact one, every
later fit begins with it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastdisc._objectives.objective import Grams, Objective
from fastdisc._objectives.penalty import Penalty
from fastdisc._training import routes
from fastdisc._training.directions import Renewal, StepRule
from fastdisc._training.drift_bound import BoundedDrift, Ellipsoid
from fastdisc._training.precondition.base import Context, Preconditioner
from fastdisc._training.precondition.factored import ExactHessian
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution
from fastdisc._training.solve import solve
from fastdisc._training.starts import STARTS
from fastdisc._training.starts.base import Request, Starter
from fastdisc.optimize._line_search import Point


@dataclass(kw_only=True)
class _PathContext(Context):
    ellipsoid: Ellipsoid
    kept: Grams | None = None

    def exact_grams(self, objective: Objective, x: np.ndarray) -> Grams:
        self.kept = None  # frees its memory first
        grams = super().exact_grams(objective, x)
        # Without a penalty, the watch for separation needs the drift as measured.
        may_bound = objective.penalty.least_curvature and objective.rows.device is None
        if may_bound and len(x) <= routes.DRIFT_BOUND_MOST_COLUMNS:
            grams = grams._replace(drift=BoundedDrift(grams, x, self.ellipsoid))
        self.kept = grams
        return _copied(grams)


def _copied(grams: Grams) -> Grams:
    return grams._replace(matrices={pair: gram.copy() for pair, gram in grams.matrices.items()})


class _PathPolicy(Policy):
    context: _PathContext
    _spent_before = 0.0

    def turn_to(self, objective: Objective) -> None:
        context = self.context
        context.objective, self._spent_before = objective, self._spent_before + self._spent
        if not objective.penalty.l2:
            context.kept = None
        if context.kept is None:  # other preconditioners serve one penalty, on one fit's budget
            self._spent = self._spent_at_build = self._last_cost = 0.0
        else:
            self._spent, self._spent_before = self._spent_before, 0.0
        self._is_new_fit = True

    def begin(self, x: np.ndarray, rule: StepRule, offered: Preconditioner | None = None) -> None:
        objective, kept = self.context.objective, self.context.kept
        if self._is_new_fit and rule.renewal is not Renewal.EXACT_AT_EACH_STEP:
            if kept is not None:
                offered = ExactHessian(objective, _copied(kept))
            elif objective.hessian_cost <= self._spent_before:
                offered = self.exact(x)
        self._is_new_fit = False
        super().begin(x, rule, offered)


class Path:
    """Every fit is held to the same evidence as one from `minimise`."""

    def __init__(
        self, objective: Objective, settings: Settings, progress: Progress, ellipsoid: Ellipsoid
    ) -> None:
        self._objective, self._settings, self._progress = objective, settings, progress
        context = _PathContext(objective, settings.rng, ellipsoid=ellipsoid)
        self._policy, self._starter = _PathPolicy(context, progress), Starter(STARTS)
        self._last: Point | None = None

    def minimise(self, penalty: Penalty, guess: np.ndarray | None) -> Solution:
        """`guess` is the last solution, or for the first fit that of similar rows, or None."""
        known = self._repenalised(self._last, penalty) if self._last else None
        self._objective = objective = replace(self._objective, penalty=penalty)
        self._policy.turn_to(objective)
        request = Request(objective, self._settings, self._progress, self._policy, guess)
        solution, self._last = solve(request, self._starter, known)
        return solution

    def _repenalised(self, point: Point, new: Penalty) -> Point:
        """The value and gradient under another penalty, without a pass."""
        coef, old, gradient = point.x[:-1], self._objective.penalty, point.gradient.copy()
        gradient[:-1] += (new.diagonal(len(coef)) - old.diagonal(len(coef))) * coef
        return Point(point.x, point.value + (new.value(coef) - old.value(coef)), gradient)
