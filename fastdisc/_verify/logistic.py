"""The checks for `LogisticRegression`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._models.logistic.regression import l1_share
from fastdisc._models.logistic.strength import C_of
from fastdisc._verify.minimum import SEPARATED, MinimumClassifierTwin
from fastdisc._verify.plain import relative_error
from fastdisc._verify.twin import Errors, Findings, timed


class LogisticTwin(MinimumClassifierTwin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        super().__init__(model, X, y, sample_weight)
        self._C = C_of(model)
        self._l1_ratio = l1_share(model.penalty, model.l1_ratio) if math.inf > self._C else 0.0

    def predict(self) -> object:
        return self._model.predict_proba(self._X)

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        """Fixed steps promise the updates, and the minimum only if they claim to be there."""
        if self._model.step is None:
            return super().against_own_fit(check_time)
        replayed, seconds = timed(self._replay, list(self._rows), check_time)
        if not self._model.converged_:
            return replayed | self._stated_objective(self._objective.value(*self._fitted)), seconds
        errors, fit_seconds = super().against_own_fit(check_time)
        return replayed | errors, seconds + fit_seconds

    def at_own_weights(self, max_seconds: float) -> Errors:
        model = self._model
        if model.step is None or model.converged_ or model.warm_start:
            return super().at_own_weights(max_seconds)
        stated = self._stated_objective(self._objective.value(*self._fitted))
        return self._replay(self._rows, lambda: None) | stated

    def _replay(self, rows: Any, check_time: Callable[[], None]) -> Errors:
        """Makes as many fixed steps as the model did, and compares the weights."""
        replayed = reference.descend_logistic(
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
        error = relative_error(np.column_stack(self._fitted), np.column_stack(replayed))
        return {"weights after the same updates": error}

    def _make_objective(self) -> reference.PreciseObjective:
        return self._of_rows("logistic", (1 - self._l1_ratio) / self._C, self._l1_ratio / self._C)

    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any:
        rows, options = list(self._rows), self._fit_options(start, check_time)
        if self._l1_ratio:
            options["l1_ratio"] = self._l1_ratio
            return reference.fit_elastic_net(rows, self._y, self._C, self._weights, **options)
        return reference.fit_logistic(rows, self._y, self._C, self._weights, **options)

    def _is_separated(self, value: float) -> bool:
        if not (math.isinf(self._C) and value < SEPARATED * sum(self._weights)):
            return False
        probabilities = reference.logistic_probabilities(self._rows, *self._fitted)
        rows = zip(probabilities, self._y, self._weights, strict=True)
        return all(p[label] > 0.5 for p, label, weight in rows if weight)
