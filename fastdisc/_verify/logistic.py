"""The checks for `LogisticRegression`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.twin import LEAST_TOLERANCE

# Objectives are compared relative to at least this share of the total weight, as those of
# separable classes approach 0.
_OBJECTIVE_FLOOR = 1e-6
_MOST_CG_STEPS = 30


class LogisticTwin(ClassifierTwin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self._C = math.inf if model.penalty is None else float(model.C)
        self.tolerance = max(10 * float(model.tol), LEAST_TOLERANCE)

    def predict(self) -> object:
        return self._model.predict_proba(self._X)

    def against_own_fit(self, check_time: Callable[[], None]) -> tuple[dict[str, float], float]:
        coef, intercept = self._fitted
        zeros = [[0.0] * len(w) for w in coef], [0.0] * len(intercept)
        rows = list(self._rows)
        started = time.perf_counter()
        best = self._fit(rows, start=zeros, callback=check_time)
        seconds = time.perf_counter() - started
        return self._errors(best, "objective above the reference fit's")[0], seconds

    def at_own_weights(self, max_seconds: float) -> tuple[dict[str, float], float]:
        """A gradient's size depends on the columns' units, so it is judged by how far one Newton
        step along it lowers the objective. Spare time goes into making that step better.
        """
        started = time.perf_counter()
        value = self._objective(self._fitted)
        affordable = max_seconds / (4 * (time.perf_counter() - started))
        n_steps = int(min(max(affordable, 2), _MOST_CG_STEPS))
        better = self._fit(self._rows, start=self._fitted, max_iter=1, max_cg_steps=n_steps)
        return self._errors(better, "objective lost along the gradient", value)

    def _fit(self, rows: Any, **options: Any) -> Any:
        options["fit_intercept"] = self._model.fit_intercept
        return reference.fit_logistic(rows, self._y, self._C, self._weights, **options)

    def _objective(self, weights: Any) -> float:
        coef, intercept = weights
        return reference.logistic_objective(
            self._rows, self._y, coef, intercept, self._C, self._weights
        )

    def _errors(
        self, rival: Any, name: str, value: float | None = None
    ) -> tuple[dict[str, float], float]:
        value = self._objective(self._fitted) if value is None else value
        lowest = self._objective(rival)
        floor = _OBJECTIVE_FLOOR * sum(self._weights)
        size = max(min(value, lowest), floor)
        started = time.perf_counter()
        expected = reference.logistic_probabilities(self._rows, *self._fitted)
        seconds = time.perf_counter() - started
        if math.isinf(self._C) and value < floor and self._separates(expected):
            lowest = value  # there is no minimum: larger weights always lower the objective
        errors = {
            name: max(value - lowest, 0) / size,
            "objective_ at the same weights": abs(self._model.objective_ - value) / size,
            "probabilities at the same weights": float(
                np.abs(self._model.predict_proba(self._X) - expected).max()
            ),
        }
        return errors, seconds

    def _separates(self, probabilities: list[list[float]]) -> bool:
        rows = zip(probabilities, self._y, self._weights, strict=True)
        return all(p[label] > 0.5 for p, label, weight in rows if weight)
