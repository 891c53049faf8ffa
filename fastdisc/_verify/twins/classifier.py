"""What the twins of classifiers share: samples with every class, and plain labels and weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastdisc._inputs.labels import encode_targets
from fastdisc._verify.plain import class_codes, plain_rows_and_columns, row_weights
from fastdisc._verify.predictions import of_linear_classifier
from fastdisc._verify.twins.base import Sampling, Twin


class ClassifierTwin(Twin):
    prediction_errors = staticmethod(of_linear_classifier)

    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        self._model, self._X = model, X
        coef = np.asarray(model.coef_, dtype=float)
        self._rows, self._columns = plain_rows_and_columns(X, coef, model)
        self._fitted = coef[:, self._columns].tolist(), np.asarray(model.intercept_, float).tolist()

        self._take_labels(y, sample_weight)

    def _take_labels(self, y: np.ndarray, sample_weight: Any) -> None:
        model, labels = self._model, y.tolist()
        self._weights = row_weights(labels, sample_weight, model.class_weight)
        codes = class_codes(model, labels, self._weights)
        self._y = [codes.get(label, 0) for label in labels]

    @staticmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling:
        factors, parameters = getattr(estimator, "class_weight", None), {}
        if "classes" in fit_params:  # y is shares
            given = fit_params.get("sample_weight")
            order = _order_of_shares(y, np.broadcast_to(1.0 if given is None else given, n_rows))
            return Sampling(order, y.shape[1], "one for each class", {})
        classes, codes, weight = encode_targets(y, fit_params.get("sample_weight"), factors, n_rows)
        if isinstance(factors, Mapping):
            # A sample has no class of weight 0, and fit would take that class's key for a mistake.
            parameters["class_weight"] = {key: factors.get(key, 1) for key in classes.tolist()}
        order = _sampling_order(codes, weight)
        return Sampling(order, 2 * len(classes), "two for each class", parameters)

    def predict(self) -> object:
        return self._model.decision_function(self._X)


def _order_of_shares(shares: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Rows with weight, at random but for the largest share of each class, which comes first."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))
    leads = np.unique(shares[rows].argmax(axis=0))
    return np.concatenate([rows[leads], np.delete(rows, leads)])


def _sampling_order(codes: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Rows with weight, so that any first part has two of each class and the rest at random."""
    rows = np.arange(len(codes)) if weight is None else np.flatnonzero(weight)
    rows = np.random.default_rng(0).permutation(rows)
    leads = np.zeros(len(rows), bool)
    for _ in range(2):
        rest = np.flatnonzero(~leads)
        leads[rest[np.unique(codes[rows[rest]], return_index=True)[1]]] = True
    return np.concatenate([rows[leads], rows[~leads]])
