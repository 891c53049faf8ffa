"""The checks for the linear and the quadratic discriminant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc._verify.plain import PlainRows, plain_design, row_weights
from fastdisc._verify.predictions import SCORES, of_decisions, of_linear_classifier, score_error
from fastdisc._verify.twins.base import LEAST_TOLERANCE, Errors, Findings, Twin, timed
from fastdisc._verify.twins.classifier import ClassifierTwin
from fastdisc.reference import GaussianModel, fit_lda, fit_qda, gaussian_scores

# Two correct fits differ by about this much, times what the data does to magnify rounding.
_ROUNDING = 2e-15
_MOST_TOLERANCE = 1e-3
# Beyond this a fit changes its columns before it squares them.
_MOST_CONDITION = 1e11


class _FullRows(PlainRows):
    def __init__(self, rows: PlainRows, width: int) -> None:
        self._rows, self._width = rows, width

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        x = self._rows[row]
        return [x.get(j, 0.0) for j in range(self._width)] if isinstance(x, dict) else x


class GaussianTwin(Twin):
    """These models have no search to check, so either way the reference makes its own fit."""

    sampling = staticmethod(ClassifierTwin.sampling)

    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        self._model, self._X, self._score_seconds = model, X, 0.0
        self._rows = _FullRows(plain_design(model, X), model.means_.shape[1])
        labels = y.tolist()
        self._weights = row_weights(labels, sample_weight, None)
        codes = {label: code for code, label in enumerate(model.classes_.tolist())}
        present = {label for label, weight in zip(labels, self._weights, strict=True) if weight}
        if present != set(codes):
            raise ValueError(f"y holds {sorted(present)}, but the model's classes are {[*codes]}.")
        self._y = [codes.get(label, 0) for label in labels]

    def predict(self) -> object:
        return self._model.decision_function(self._X)

    @staticmethod
    def prediction_errors(model: Any, X: Any) -> Findings:
        """The quadratic has no weights; its scores meet the reference's as log-odds."""
        if hasattr(model, "coef_"):
            return of_linear_classifier(model, X)
        found = model.decision_function(X)
        scores = np.reshape(found, (len(found), -1))
        errors, seconds = timed(of_decisions, model, X, scores, np.zeros_like(scores))
        return {SCORES: score_error(found, scores)} | errors, seconds

    def of_predictions(self) -> Findings:
        errors, seconds = super().of_predictions()
        return errors, self._score_seconds or seconds

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        twin, seconds = timed(self._fit, list(self._rows), check_time)
        return self._errors(twin, check_time), seconds

    def at_own_weights(self, max_seconds: float) -> Errors:
        return self._errors(self._fit(self._rows, lambda: None), lambda: None)

    def _fit(self, rows: Any, callback: Callable[[], None]) -> GaussianModel:
        model = self._model
        priors = None if model.priors is None else list(map(float, model.priors))
        shared = rows, self._y, self._weights, priors, model.shrinkage
        if hasattr(model, "reg_param"):
            return fit_qda(*shared, model.reg_param, callback)
        return fit_lda(*shared, callback)

    def _errors(self, twin: GaussianModel, check_time: Callable[[], None]) -> Errors:
        def scores_of(x: Any) -> list[float]:
            check_time()
            return gaussian_scores(twin, x)

        scores, self._score_seconds = timed(lambda: list(map(scores_of, self._rows)))

        model, means, covariances = self._model, np.array(twin.means), np.array(twin.covariances)
        variances = covariances.diagonal(axis1=1, axis2=2)
        spreads = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
        sizes = np.maximum(spreads, np.abs(means).max(axis=0))
        units = np.where(spreads > 1e-15 * sizes, spreads, np.where(sizes > 0, sizes, 1))
        of_squares = min(twin.condition, _MOST_CONDITION)
        magnified = _ROUNDING * (of_squares + (sizes / units).max() * twin.condition**0.5)
        self.tolerance = float(np.clip(magnified, LEAST_TOLERANCE, _MOST_TOLERANCE))
        errors = {
            "priors_": model.priors_ - twin.priors,
            "means_, over the columns' spreads": (model.means_ - means) / units,
            "covariance_, likewise": (model.covariance_ - covariances) / units / units[:, None],
            "log-odds, over each row's largest": self._log_odds_errors(twin, np.array(scores)),
        }
        return {name: float(np.abs(error).max()) for name, error in errors.items()}

    def _log_odds_errors(self, twin: GaussianModel, expected: np.ndarray) -> np.ndarray:
        """Against each row's likeliest class; a class with a prior of 0 must be impossible."""
        found, is_possible = self._model.predict_log_proba(self._X), np.array(twin.priors) > 0
        if found.shape != expected.shape:
            return np.array(np.inf)
        likeliest = np.arange(len(found)), expected.argmax(axis=1)
        found = found - found[likeliest][:, None]
        expected = (expected - expected[likeliest][:, None])[:, is_possible]
        sizes = np.maximum(-expected.min(axis=1, keepdims=True), 1)
        return np.hstack(
            [(found[:, is_possible] - expected) / sizes, np.exp(found[:, ~is_possible])]
        )
