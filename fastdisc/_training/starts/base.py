"""What a start is, and how a fit gets its first point from a list of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import NotFinite, Objective
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.precondition.base import Preconditioner
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings
from fastdisc.optimize._line_search import Point


class Request(NamedTuple):
    objective: Objective
    settings: Settings
    progress: Progress
    policy: Policy
    #: The user's first point if `is_warm`, or else the solution of a similar problem.
    x: np.ndarray | None = None
    is_warm: bool = False
    is_sample: bool = False

    @property
    def is_ridge_problem(self) -> bool:
        """Whether a start may solve it by a method of its own, which reads any row at any time."""
        return self.is_ridge_but_for_bounds and self.objective.penalty.bounds is None

    @property
    def is_ridge_but_for_bounds(self) -> bool:
        objective, penalty = self.objective, self.objective.penalty
        is_free = self.settings.solver == "auto" and objective.rows.random_access is not None
        is_ridge = penalty.l2 > 0 and penalty.is_smooth
        return is_free and is_ridge and isinstance(objective, LinearObjective)

    def ridge_problem(self) -> tuple[LinearObjective, MemoryRows]:
        rows = self.objective.rows.random_access
        assert isinstance(self.objective, LinearObjective)
        assert rows is not None
        return self.objective, rows


class Guess(NamedTuple):
    x: np.ndarray
    #: Those that the start recorded in the progress. They count towards `max_iter`.
    n_steps: int = 0
    hessian: Preconditioner | None = None
    sample: Objective | None = None
    #: x on all the rows, if the start has evaluated it.
    point: Point | None = None


class Start(ABC):
    """One object serves every penalty of a path, so it may keep what it has worked out."""

    name: str

    @staticmethod
    @abstractmethod
    def applies(request: Request) -> bool:
        """Whether this start is likely to pay. Asking must cost little, and copy no data."""

    def __init__(self, request: Request) -> None:  # noqa: B027  (most have nothing to prepare)
        pass

    @abstractmethod
    def guess(self, request: Request) -> Guess | None: ...


class Starter:
    def __init__(self, kinds: Sequence[type[Start]]) -> None:
        self._kinds = kinds
        self._made: dict[type[Start], Start] = {}
        self._slackness: Any = None

    def first_point(self, request: Request, known: Point | None = None) -> tuple[Point, Guess]:
        """The guess evaluated on all rows, unless `known` or the constant model is better."""
        objective, progress = request.objective, request.progress
        baseline, is_textbook = objective.baseline, request.settings.step is not None
        if request.is_warm:
            progress.ran("warm")
        elif is_textbook:
            progress.ran("zero")
            request = request._replace(x=np.zeros(objective.shape))
        guess, point, tried = self._guess(request), known, None
        if guess is not None and (known is None or guess.x is not known.x):
            guess = guess._replace(x=objective.penalty.feasible(guess.x))
            tried = guess.point or objective.at(guess.x)
            if tried.is_finite and (is_textbook or tried.value <= (known or baseline).value):
                point = tried
        if point is None:
            point = constant_point(objective)
            # With an offset or bounds, the constant model may be worse than the baseline's value.
            if tried is not None and tried.is_finite and tried.value < point.value:
                point = tried
            else:
                progress.ran("constant")
        guess = guess or Guess(point.x)
        if guess.n_steps:
            progress.amend(point.value)
        return point, guess if guess.x is point.x else guess._replace(hessian=None)

    def _guess(self, request: Request) -> Guess | None:
        slackness: Any = request.objective.penalty.slackness
        if not np.array_equal(slackness, self._slackness):
            self._made, self._slackness = (
                {},
                slackness,
            )  # what a start keeps serves one set of factors
        for kind in self._kinds:
            if kind.applies(request):
                start = self._made[kind] = self._made.get(kind) or kind(request)
                if (guess := start.guess(request)) is not None:
                    request.progress.ran(kind.name)
                    return guess
        return None if request.x is None else Guess(request.x)


def kernel_weights(penalty: Penalty, squares: np.ndarray, room: float) -> np.ndarray:
    """The d for which the best weights are diag(d) X'a, under a penalty with factors.

    An exempt column's would be infinite. A start may be slightly off, so it takes the d that makes
    that column's `squares` as large as `room`.
    """
    assert penalty.slackness is not None
    weights, exempt = penalty.slackness.copy(), penalty.exempt_columns
    weights[exempt] = room / np.where(squares[exempt] > 0, squares[exempt], room)
    return weights


def constant_point(objective: Objective) -> Point:
    """Only bad data can keep the constant model from being finite."""
    x = objective.constant_x()
    # Scores that ignore X have a gradient that is linear in the rows, so their means will do.
    if (means := objective.rows.class_means) is not None and not x[:-1].any():
        objective = replace(objective, rows=means)
    if not (point := objective.at(x)).is_finite:
        raise NotFinite
    return point
