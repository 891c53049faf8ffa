"""The checks for the multi-class wrappers: each model by its own twin, and then the rule."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastdisc import reference
from fastdisc._inputs.label_matrix import as_label_matrix, is_label_matrix
from fastdisc._inputs.labels import encode_targets
from fastdisc._models.multiclass.wrappers import OneVsOneClassifier
from fastdisc._rows.containers import as_weights
from fastdisc._verify.plain import class_codes, row_weights, take_rows
from fastdisc._verify.predictions import (
    PREDICTIONS,
    PROBABILITIES,
    linear_scores,
    probability_error,
    score_error,
)
from fastdisc._verify.twins import twin_of
from fastdisc._verify.twins.base import (
    LEAST_TOLERANCE,
    Errors,
    Findings,
    Sampling,
    Twin,
    shares_of,
    worst_gap,
)
from fastdisc._verify.twins.classifier import ClassifierTwin

_STACKED, _CONSTANTS = "stacked scores, beside each model's", "labels that are never or always set"


class MulticlassTwin(Twin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        self._model, self._X, self._score_seconds = model, X, 0.0
        self._is_pairwise = isinstance(model, OneVsOneClassifier)
        if y.ndim == 2:
            self._y = sp.csr_array(y).toarray().tolist()
            self._weights = np.array(row_weights([0] * y.shape[0], sample_weight, None))
            return
        labels = y.tolist()
        self._weights = np.array(row_weights(labels, sample_weight, model.class_weight))
        codes = class_codes(model, labels, self._weights)
        # Rows of a class without weight keep a place, since an online learner's order counts them.
        places = np.maximum(model.classes_.searchsorted(y, side="right") - 1, 0).tolist()
        self._y = [codes.get(label, place) for label, place in zip(labels, places, strict=True)]

    @staticmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling:
        inner = clone(estimator.estimator)
        if is_label_matrix(y):  # any rows will do, since a label may be constant
            as_label_matrix(y, n_rows)
            weight = fit_params.get("sample_weight")
            rows = np.flatnonzero(as_weights(1 if weight is None else weight, n_rows))
            return Sampling(np.random.default_rng(0).permutation(rows), 2, "a pair", {})
        if hasattr(inner, "class_weight"):
            inner.class_weight = None  # it is for the labels 0 and 1
        given = fit_params.get("sample_weight")
        weight = encode_targets(y, given, estimator.class_weight, n_rows).weight
        sampling = twin_of(inner).sampling(inner, y, n_rows, {"sample_weight": weight})
        parameters = {f"estimator__{name}": value for name, value in sampling.parameters.items()}
        own = ClassifierTwin.sampling(estimator, y, n_rows, fit_params).parameters
        return sampling._replace(parameters=parameters | own)

    @staticmethod
    def plain_labels(y: Any) -> Any:
        return as_label_matrix(y) if is_label_matrix(y) else np.asarray(y).ravel()

    def predict(self) -> object:
        return self._model.predict(self._X)

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        return self._findings(lambda twin: twin.against_own_fit(check_time))

    def at_own_weights(self, max_seconds: float) -> Errors:
        shares = shares_of(max_seconds)
        return self._findings(lambda twin: (twin.at_own_weights(next(shares)), 0.0))[0]

    def of_predictions(self) -> Findings:
        errors, seconds = super().of_predictions()
        return errors, seconds + self._score_seconds

    def _problems(self) -> Any:
        """Each model's rows, and their labels."""
        if _has_many_labels(self._model):
            return [(list(range(len(self._y))), list(y)) for y in zip(*self._y, strict=True)]
        return reference.two_class_problems(self._y, len(self._model.classes_), self._is_pairwise)

    def _findings(self, check: Callable[[Twin], Findings]) -> Findings:
        """The worst of each error over the models, whose rows the reference chooses."""
        model, seconds = self._model, 0.0
        errors: dict[str, float] = {}
        for part, (rows, labels) in zip(model.estimators_, self._problems(), strict=True):
            if len(seen := {labels[at] for at in np.flatnonzero(self._weights[rows])}) == 1:
                is_right = not np.any(part.coef_) and (part.intercept_[0] > 0) == seen.pop()
                errors[_CONSTANTS] = max(errors.get(_CONSTANTS, 0.0), float(not is_right))
                continue
            X = self._X if len(rows) == len(self._y) else take_rows(self._X, np.array(rows))
            twin = twin_of(part)(part, X, np.array(labels), sample_weight=self._weights[rows])
            (found, taken), (of_scores, for_scores) = check(twin), twin.of_predictions()
            seconds, self._score_seconds = seconds + taken, self._score_seconds + for_scores
            self.tolerance = max(self.tolerance, twin.tolerance)
            self.gap = worst_gap([self.gap, twin.gap])
            for name, error in (found | of_scores).items():
                errors[name] = float(np.maximum(error, errors.get(name, 0)))  # keeps NaN
        return errors, seconds

    @staticmethod
    def prediction_errors(model: Any, X: Any) -> Findings:
        """The stacked scores against each model's, and the rest by the rule from those."""
        n_classes, is_pairwise = len(model.classes_), isinstance(model, OneVsOneClassifier)
        scores = model.two_class_scores(X)
        if _has_many_labels(model):
            return _label_errors(model, X, scores)
        rows = scores.tolist()
        started = time.perf_counter()
        codes = [
            reference.one_vs_one_decision(row, n_classes, model.rule)
            if is_pairwise
            else reference.one_vs_rest_decision(row, model.rule)
            for row in rows
        ]
        seconds = time.perf_counter() - started
        expected = [model.reject_label if code is None else model.classes_[code] for code in codes]
        n_wrong = len(codes)
        if np.shape(chosen := model.predict(X)) == (len(codes),):
            n_wrong = sum(
                found != label and (found == found or label == label)  # NaN may mark a rejection
                for found, label in zip(chosen, expected, strict=True)
            )
        merits = scores
        if is_pairwise and n_classes > 2:
            merits = np.array([reference.one_vs_one_merits(g, n_classes, model.rule) for g in rows])
        errors = {
            _STACKED: _stacking_error(model, X, scores),
            "share of decisions against the rule": float(n_wrong / len(codes)),
            "decision_function against the rule": score_error(model.decision_function(X), merits),
        }
        if hasattr(model, "predict_proba"):
            chances = list(map(reference.one_vs_rest_probabilities, rows))
            errors[f"joint {PROBABILITIES}"] = probability_error(model.predict_proba(X), chances)
        return errors, seconds


def _has_many_labels(model: Any) -> bool:
    return getattr(model, "multilabel_", False)


def _label_errors(model: Any, X: Any, scores: np.ndarray) -> Findings:
    started = time.perf_counter()
    expected = np.array([[score > 0 for score in row] for row in scores.tolist()])
    seconds, chosen = time.perf_counter() - started, sp.csr_array(model.predict(X)).toarray()
    errors = {
        _STACKED: _stacking_error(model, X, scores),
        PREDICTIONS: float(np.mean(chosen != expected)) if chosen.shape == scores.shape else 1.0,
        "decision_function against the rule": score_error(model.decision_function(X), scores),
    }
    if hasattr(model, "predict_proba"):
        logs = [[reference.log_probabilities([0.0, g])[1] for g in row] for row in scores.tolist()]
        errors[f"joint {PROBABILITIES}"] = probability_error(model.predict_proba(X), np.exp(logs))
    return errors, seconds


def _stacking_error(model: Any, X: Any, scores: np.ndarray) -> float:
    singly = np.column_stack([part.decision_function(X) for part in model.estimators_])
    error = score_error(scores, singly)
    if error > LEAST_TOLERANCE and hasattr(model, "coef_"):  # the bound is slow, and seldom needed
        rounding = np.hstack([linear_scores(part, X)[1] for part in model.estimators_])
        error = score_error(scores, singly, rounding)
    return error
