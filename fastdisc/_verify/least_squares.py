"""The checks for `LeastSquaresClassifier`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.plain import relative_error
from fastdisc._verify.twin import LEAST_TOLERANCE
from fastdisc.reference._least_squares import fit_least_squares, least_squares_objective

# Objectives are compared relative to at least this share of the total weight, as they approach 0
# when every target can be met.
_OBJECTIVE_FLOOR = 1e-6
_MOST_CG_STEPS = 30


class LeastSquaresTwin(ClassifierTwin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self._alpha, self._link = float(model.alpha), model.link
        self.tolerance = max(10 * float(model.tol), LEAST_TOLERANCE)

    def against_own_fit(self, check_time: Callable[[], None]) -> tuple[dict[str, float], float]:
        """With the sigmoid link two sound fits can end in different minima, so there the
        reference sets out from the fitted weights.
        """
        coef, intercept = start = self._fitted
        name = "objective lost by the reference's descent"
        if self._link == "identity":
            start = [[0.0] * len(w) for w in coef], [0.0] * len(intercept)
            name = "objective above the reference fit's"
        rows = list(self._rows)
        started = time.perf_counter()
        best = self._fit(rows, start=start, callback=check_time)
        seconds = time.perf_counter() - started
        return self._errors(best, name, self._objective(self._fitted))[0], seconds

    def at_own_weights(self, max_seconds: float) -> tuple[dict[str, float], float]:
        """The gradient is judged by how far one step lowers the objective, which has no units."""
        started = time.perf_counter()
        value = self._objective(self._fitted)
        affordable = max_seconds / (4 * (time.perf_counter() - started))
        n_steps = int(min(max(affordable, 2), _MOST_CG_STEPS))
        better = self._fit(self._rows, start=self._fitted, max_iter=1, max_cg_steps=n_steps)
        return self._errors(better, "objective lost along the gradient", value)

    def _fit(self, rows: Any, **options: Any) -> Any:
        options.update(link=self._link, fit_intercept=self._model.fit_intercept)
        return fit_least_squares(rows, self._y, self._alpha, self._weights, **options)

    def _objective(self, weights: Any) -> float:
        coef, intercept = weights
        return least_squares_objective(
            self._rows, self._y, coef, intercept, self._alpha, self._weights, link=self._link
        )

    def _errors(self, rival: Any, name: str, value: float) -> tuple[dict[str, float], float]:
        lowest, floor = self._objective(rival), _OBJECTIVE_FLOOR * sum(self._weights)
        size = max(min(value, lowest), floor)
        if value < 1e-4 * floor and not self._alpha:
            lowest = value  # every target is met, and the rest of the way to 0 changes nothing
        started = time.perf_counter()
        expected = reference.linear_scores(self._rows, *self._fitted)
        seconds = time.perf_counter() - started
        scores = self._model.decision_function(self._X).reshape(len(expected), -1)
        errors = {
            name: max(value - lowest, 0) / size,
            "objective_ at the same weights": abs(self._model.objective_ - value) / size,
            "scores at the same weights": relative_error(scores, expected),
        }
        return errors, seconds
