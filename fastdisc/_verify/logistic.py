"""The checks for `LogisticRegression`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._models.logistic import l1_share
from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.twin import LEAST_TOLERANCE
from fastdisc.reference._optimize import descend_logistic
from fastdisc.reference._sparsity import elastic_net_objective, fit_elastic_net

# Objectives are compared relative to at least this share of the total weight, as those of
# separable classes approach 0.
_OBJECTIVE_FLOOR = 1e-6
_MOST_CG_STEPS = 30


class LogisticTwin(ClassifierTwin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self._C = math.inf if model.penalty is None else float(model.C)
        self._l1_ratio = l1_share(model.penalty, model.l1_ratio) if math.inf > self._C else 0.0
        self.tolerance = max(10 * float(model.tol), LEAST_TOLERANCE)

    def predict(self) -> object:
        return self._model.predict_proba(self._X)

    def against_own_fit(self, check_time: Callable[[], None]) -> tuple[dict[str, float], float]:
        rows, is_fixed = list(self._rows), self._model.step is not None
        started = time.perf_counter()
        errors = self._replay(rows, check_time) if is_fixed else {}
        # Fixed steps promise the updates, and the minimum only if they claim to have reached it.
        claims_minimum = self._model.converged_ or not is_fixed
        best = self._fit(rows, start=self._zeros(), callback=check_time) if claims_minimum else None
        seconds = time.perf_counter() - started
        return errors | self._errors(best, "objective above the reference fit's")[0], seconds

    def at_own_weights(self, max_seconds: float) -> tuple[dict[str, float], float]:
        """A gradient's size depends on the columns' units, so it is judged by how far one Newton
        step along it lowers the objective. Spare time goes into making that step better.
        """
        model = self._model
        if model.step is not None and not (model.converged_ or model.warm_start):
            errors, seconds = self._errors()
            return self._replay(self._rows, lambda: None) | errors, seconds
        started = time.perf_counter()
        value = self._objective(self._fitted)
        affordable = max_seconds / (4 * (time.perf_counter() - started))
        n_steps = int(min(max(affordable, 2), _MOST_CG_STEPS))
        better = self._fit(self._rows, start=self._fitted, max_iter=1, max_cg_steps=n_steps)
        return self._errors(better, "objective lost along the gradient", value)

    def _zeros(self) -> Any:
        coef, intercept = self._fitted
        return [[0.0] * len(w) for w in coef], [0.0] * len(intercept)

    def _replay(self, rows: Any, check_time: Callable[[], None]) -> dict[str, float]:
        """Makes as many fixed steps as the model did, and compares the weights."""
        replayed = descend_logistic(
            rows,
            self._y,
            float(self._model.step),
            int(self._model.n_iter_[0]),
            self._C,
            self._weights,
            fit_intercept=self._model.fit_intercept,
            start=self._zeros(),
            callback=check_time,
        )
        ours, theirs = np.column_stack(self._fitted), np.column_stack(replayed)
        error = np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1)
        return {"weights after the same updates": float(error)}

    def _fit(self, rows: Any, **options: Any) -> Any:
        options["fit_intercept"] = self._model.fit_intercept
        if self._l1_ratio:
            options["l1_ratio"] = self._l1_ratio
            return fit_elastic_net(rows, self._y, self._C, self._weights, **options)
        return reference.fit_logistic(rows, self._y, self._C, self._weights, **options)

    def _objective(self, weights: Any) -> float:
        coef, intercept = weights
        return elastic_net_objective(
            self._rows, self._y, coef, intercept, self._C, self._weights, l1_ratio=self._l1_ratio
        )

    def _errors(
        self, rival: Any = None, name: str = "", value: float | None = None
    ) -> tuple[dict[str, float], float]:
        value = self._objective(self._fitted) if value is None else value
        lowest = value if rival is None else self._objective(rival)
        floor = _OBJECTIVE_FLOOR * sum(self._weights)
        size = max(min(value, lowest), floor)
        started = time.perf_counter()
        expected = reference.logistic_probabilities(self._rows, *self._fitted)
        seconds = time.perf_counter() - started
        if math.isinf(self._C) and value < floor and self._separates(expected):
            lowest = value  # there is no minimum: larger weights always lower the objective
        errors = {
            **({} if rival is None else {name: max(value - lowest, 0) / size}),
            "objective_ at the same weights": abs(self._model.objective_ - value) / size,
            "probabilities at the same weights": float(
                np.abs(self._model.predict_proba(self._X) - expected).max()
            ),
        }
        return errors, seconds

    def _separates(self, probabilities: list[list[float]]) -> bool:
        rows = zip(probabilities, self._y, self._weights, strict=True)
        return all(p[label] > 0.5 for p, label, weight in rows if weight)
