"""Checking that a batch fit is at the minimum of its objective."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastdisc._verify.twins.base import LEAST_TOLERANCE, Errors, Findings, Twin, timed
from fastdisc._verify.twins.classifier import ClassifierTwin
from fastdisc.reference import PreciseObjective

#: Without a penalty, weights that get every row or pair right have no best size. They are large
#: enough once the objective is under this share of its scale.
SEPARATED = 1e-6
ABOVE_FIT = "objective above the reference fit's"
LOST_ALONG_GRADIENT = "objective lost along the gradient"
STATED_OBJECTIVE = "objective_ at the same weights"
# The reference places the minimum this much more closely than the tolerance asks.
_SPARE = 100
_LEAST_SECONDS_ON_SAMPLE = 2.0


def solver_tolerance(model: Any) -> float:
    return max(10 * float(model.tol), LEAST_TOLERANCE)


class MinimumTwin(Twin):
    """A subclass gives the objective, and the reference's fit for it."""

    #: `coef` and `intercept`, as the reference takes them.
    _fitted: Any

    @abstractmethod
    def _make_objective(self) -> PreciseObjective: ...

    @abstractmethod
    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any: ...

    @cached_property
    def _objective(self) -> PreciseObjective:
        return self._make_objective()

    def _is_separated(self, value: float) -> bool:
        return False

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        return self._against_fit_from(self._zeros(), ABOVE_FIT, check_time)

    def at_own_weights(self, max_seconds: float) -> Errors:
        return self._against_minimum(LOST_ALONG_GRADIENT, max_seconds)

    def _zeros(self) -> Any:
        coef, intercept = self._fitted
        return [[0.0] * len(w) for w in coef], [0.0] * len(intercept)

    def _against_fit_from(self, start: Any, name: str, check_time: Callable[[], None]) -> Findings:
        rival, seconds = timed(self._fit, start, check_time)
        allowed = max(seconds, _LEAST_SECONDS_ON_SAMPLE)
        return self._against_minimum(name, allowed, self._objective.value(*rival)), seconds

    def _against_minimum(self, name: str, max_seconds: float, rival: float = np.inf) -> Errors:
        """Also sets `gap`. `rival` is the objective at other weights of the reference's."""
        objective = self._objective
        value = objective.value(*self._fitted)
        if self._is_separated(value):
            return {name: 0.0} | self._stated_objective(value)
        (coef, intercept), tol = self._fitted, LEAST_TOLERANCE / _SPARE
        _, lowest, bound = objective.certify(coef, intercept, tol=tol, max_seconds=max_seconds)
        lowest = min(lowest, rival)
        if bound is not None:
            self.gap = max(value - bound, 0) / max(bound, objective.floor)
        lost = max(value - lowest, 0) / max(lowest, objective.floor)
        return {name: lost} | self._stated_objective(value)

    def _stated_objective(self, value: float) -> Errors:
        objective = self._objective
        error, size = abs(self._model.objective_ - value), max(value, objective.floor)
        if error > size * LEAST_TOLERANCE / _SPARE:
            error = max(error - objective.rounding(*self._fitted), 0)
        return {STATED_OBJECTIVE: error / size}


class MinimumClassifierTwin(MinimumTwin, ClassifierTwin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self.tolerance = solver_tolerance(model)

    def _of_rows(self, loss: str, l2: float, l1: float = 0.0) -> PreciseObjective:
        coef, fit_intercept = self._fitted[0], bool(self._model.fit_intercept)
        options: dict[str, Any] = {"fit_intercept": fit_intercept, "shape": np.shape(coef)}
        return PreciseObjective.of_rows(
            self._rows, self._y, loss, self._weights, l2=l2, l1=l1, **options
        )

    def _fit_options(self, start: Any, check_time: Callable[[], None]) -> dict[str, Any]:
        return {"start": start, "fit_intercept": self._model.fit_intercept, "callback": check_time}
