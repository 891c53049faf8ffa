"""Checking that a batch fit is at the minimum of its objective."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.plain import relative_error
from fastdisc._verify.twin import LEAST_TOLERANCE, Errors, Findings, timed

#: Objectives are compared relative to at least this share of their scale, as they approach 0 where
#: the model can get every row or pair right.
OBJECTIVE_FLOOR = 1e-6
ABOVE_FIT = "objective above the reference fit's"
LOST_ALONG_GRADIENT = "objective lost along the gradient"
_MOST_CG_STEPS = 30


def solver_tolerance(model: Any) -> float:
    return max(10 * float(model.tol), LEAST_TOLERANCE)


def affordable_cg_steps(max_seconds: float, seconds_each: float) -> int:
    return int(min(max(max_seconds / seconds_each, 2), _MOST_CG_STEPS))


def objective_errors(
    model: Any, value: float, rivals: dict[str, float], floor: float, is_finished: bool
) -> Errors:
    """`value` is the reference's objective at the model's weights; `rivals` are those at its own.

    `is_finished` says that no minimum is worth reaching, so that a lower rival is no error.
    """
    size = max(min([value, *rivals.values()]), floor)
    errors = {
        name: 0.0 if is_finished else max(value - lowest, 0) / size
        for name, lowest in rivals.items()
    }
    return errors | {"objective_ at the same weights": abs(model.objective_ - value) / size}


class MinimumTwin(ClassifierTwin):
    """A subclass gives the reference's fit and objective for its loss."""

    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self._floor = OBJECTIVE_FLOOR * sum(self._weights)
        self.tolerance = solver_tolerance(model)

    @abstractmethod
    def _fit(self, rows: Any, **options: Any) -> Any: ...

    @abstractmethod
    def _objective(self, weights: Any) -> float: ...

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        return self._against_fit_from(self._zeros(), ABOVE_FIT, check_time)

    def at_own_weights(self, max_seconds: float) -> Findings:
        """A gradient's size depends on the columns' units, so it is judged by how far one Newton
        step along it lowers the objective. Spare time goes into making that step better.
        """
        value, seconds = timed(self._objective, self._fitted)
        n_steps = affordable_cg_steps(max_seconds, 4 * seconds)
        better = self._descend(self._rows, self._fitted, max_iter=1, max_cg_steps=n_steps)
        return self._errors(value, {LOST_ALONG_GRADIENT: self._objective(better)})

    def _zeros(self) -> Any:
        coef, intercept = self._fitted
        return [[0.0] * len(w) for w in coef], [0.0] * len(intercept)

    def _descend(self, rows: Any, start: Any, **options: Any) -> Any:
        return self._fit(rows, start=start, fit_intercept=self._model.fit_intercept, **options)

    def _against_fit_from(self, start: Any, name: str, check_time: Callable[[], None]) -> Findings:
        best, seconds = timed(self._descend, list(self._rows), start, callback=check_time)
        errors, _ = self._errors(self._objective(self._fitted), {name: self._objective(best)})
        return errors, seconds

    def _errors(self, value: float, rivals: dict[str, float]) -> Findings:
        errors = objective_errors(self._model, value, rivals, self._floor, self._is_finished(value))
        of_predictions, seconds = self._prediction_errors()
        return errors | of_predictions, seconds

    def _is_finished(self, value: float) -> bool:
        return False

    def _prediction_errors(self) -> Findings:
        expected, seconds = timed(reference.linear_scores, self._rows, *self._fitted)
        scores = self._model.decision_function(self._X).reshape(len(expected), -1)
        return {"scores at the same weights": relative_error(scores, expected)}, seconds
