"""The checks for the multi-class wrappers: each model by its own twin, and then the rule."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from fastdisc import reference
from fastdisc._inputs.labels import encode_targets
from fastdisc._models.multiclass.wrappers import OneVsOneClassifier
from fastdisc._verify.classifier import ClassifierTwin
from fastdisc._verify.plain import class_codes, relative_error, row_weights, take_rows
from fastdisc._verify.run import twin_of
from fastdisc._verify.twin import Findings, Sampling, Twin


class MulticlassTwin(Twin):
    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        self._model, self._X = model, X
        self._is_pairwise = isinstance(model, OneVsOneClassifier)
        labels = y.tolist()
        self._weights = np.array(row_weights(labels, sample_weight, model.class_weight))
        codes = class_codes(model, labels, self._weights)
        # Rows of a class without weight keep a place, since an online learner's order counts them.
        places = np.maximum(model.classes_.searchsorted(y, side="right") - 1, 0).tolist()
        self._y = [codes.get(label, place) for label, place in zip(labels, places, strict=True)]

    @staticmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling:
        inner = clone(estimator.estimator)
        if hasattr(inner, "class_weight"):
            inner.class_weight = None  # it is for the labels 0 and 1
        given = fit_params.get("sample_weight")
        weight = encode_targets(y, given, estimator.class_weight, n_rows).weight
        sampling = twin_of(inner).sampling(inner, y, n_rows, {"sample_weight": weight})
        parameters = {f"estimator__{name}": value for name, value in sampling.parameters.items()}
        own = ClassifierTwin.sampling(estimator, y, n_rows, fit_params).parameters
        return sampling._replace(parameters=parameters | own)

    def predict(self) -> object:
        return self._model.predict(self._X)

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        return self._findings(lambda twin: twin.against_own_fit(check_time))

    def at_own_weights(self, max_seconds: float) -> Findings:
        each = max_seconds / len(self._model.estimators_)
        return self._findings(lambda twin: twin.at_own_weights(each))

    def _findings(self, check: Callable[[Twin], Findings]) -> Findings:
        """The worst of each error over the models, whose rows the reference chooses."""
        model, seconds = self._model, 0.0
        errors: dict[str, float] = {}
        problems = reference.two_class_problems(self._y, len(model.classes_), self._is_pairwise)
        for part, (rows, labels) in zip(model.estimators_, problems, strict=True):
            X = self._X if len(rows) == len(self._y) else take_rows(self._X, np.array(rows))
            twin = twin_of(part)(part, X, np.array(labels), sample_weight=self._weights[rows])
            found, taken = check(twin)
            seconds += taken
            self.tolerance = max(self.tolerance, twin.tolerance)
            for name, error in found.items():
                errors[name] = float(np.maximum(error, errors.get(name, 0)))  # keeps NaN
        found, taken = self._of_rule()
        return errors | found, seconds + taken

    def _of_rule(self) -> Findings:
        model, n_classes = self._model, len(self._model.classes_)
        scores = model.two_class_scores(self._X)
        singly = np.column_stack([part.decision_function(self._X) for part in model.estimators_])
        started = time.perf_counter()
        codes = [
            reference.one_vs_one_decision(row, n_classes, model.rule)
            if self._is_pairwise
            else reference.one_vs_rest_decision(row, model.rule)
            for row in scores.tolist()
        ]
        seconds = time.perf_counter() - started
        expected = [model.reject_label if code is None else model.classes_[code] for code in codes]
        n_wrong = sum(
            found != label and (found == found or label == label)  # NaN may mark a rejection
            for found, label in zip(model.predict(self._X), expected, strict=True)
        )
        return {
            "stacked scores, beside each model's": relative_error(scores, singly),
            "share of decisions against the rule": float(n_wrong / len(codes)),
        }, seconds
