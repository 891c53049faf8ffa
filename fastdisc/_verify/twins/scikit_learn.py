"""The checks for scikit-learn's `LogisticRegression`, against the objective that it was given.

That is fastdisc's, except that liblinear takes the intercept for one more column, which holds
`intercept_scaling` and is penalised like the others.
"""

from __future__ import annotations

import inspect
import math
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from fastdisc._models.logistic.regression import LogisticRegression as OwnRegression
from fastdisc._models.logistic.strength import reciprocal
from fastdisc._verify import predictions
from fastdisc._verify.plain import as_matrix, row_weights
from fastdisc._verify.twins.base import LEAST_TOLERANCE, Errors, Findings
from fastdisc._verify.twins.logistic import LogisticTwin


def is_supported(estimator: Any) -> bool:
    is_grid = isinstance(estimator, LogisticRegressionCV)
    return isinstance(estimator, LogisticRegression) and not is_grid


class ScikitLearnTwin(LogisticTwin):
    """Stands a fastdisc model with the same objective and weights in for the given one."""

    def __init__(self, model: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> None:
        check_is_fitted(model, msg="verify checks a fitted scikit-learn model. Call its fit first.")
        _check_one_objective(model)
        self._given, self._given_X = model, _in_float64(X)
        model.decision_function(X)  # refuses other columns
        own, matrix = _own_model(model), as_matrix(X).astype(float)
        weight = _row_weights(model, y, sample_weight)
        if model.solver == "liblinear" and model.fit_intercept:
            column = np.full((len(y), 1), float(model.intercept_scaling))
            matrix = sp.hstack([matrix, column]) if sp.issparse(X) else np.c_[matrix, column]
            own.coef_ = np.c_[own.coef_, own.intercept_ / model.intercept_scaling]
            own.fit_intercept, own.intercept_ = False, np.zeros(1)
        own.n_features_in_ = own.coef_.shape[1]
        super().__init__(own, matrix, y, weight)
        # Its tol limits a gradient or a step, which says nothing of the objective.
        self.tolerance = LEAST_TOLERANCE

    def predict(self) -> object:
        return self._given.predict_proba(self._given_X)

    def of_predictions(self) -> Findings:
        model, X = self._given, self._given_X
        scores, rounding, seconds = predictions.linear_scores(_own_model(model), as_matrix(X))
        found = model.decision_function(X)
        errors = {predictions.SCORES: predictions.score_error(found, scores, rounding)}
        with np.errstate(divide="ignore"):
            errors |= predictions.of_decisions(model, X, scores, rounding)
            # It takes logarithms of rounded probabilities, and promises no more than that.
            logs = np.exp(model.predict_log_proba(X)), model.predict_proba(X)
        errors[predictions.LOG_PROBABILITIES] = predictions.probability_error(*logs)
        return errors, seconds

    def _stated_objective(self, value: float) -> Errors:
        return {}


def _check_one_objective(model: Any) -> None:
    """Before version 1.8, scikit-learn had other ways to treat the classes."""
    scheme, is_binary = getattr(model, "multi_class", "auto"), len(model.classes_) == 2
    if not is_binary and (scheme == "ovr" or model.solver == "liblinear"):
        raise ValueError(
            "This model is one-vs-rest, which verify does not take from scikit-learn. Fit and "
            "verify a model for each class, or use another solver and leave multi_class out."
        )
    if is_binary and scheme == "multinomial":
        raise ValueError(
            "verify does not take multi_class='multinomial' with two classes. Leave it out."
        )


def _own_model(model: Any) -> OwnRegression:
    # From version 1.10, C is "deprecated" unless it was given, and alpha = 1 / C holds.
    given = model.C if isinstance(getattr(model, "C", None), Real) else reciprocal(model.alpha)
    # Where `penalty` is given it overrides `l1_ratio`; since version 1.8 it is deprecated.
    penalty = getattr(model, "penalty", "deprecated")
    ratio = {"l2": 0.0, "l1": 1.0, None: 0.0}.get(penalty, model.l1_ratio or 0.0)
    C = math.inf if penalty is None else float(given)
    own = OwnRegression(C=C, l1_ratio=ratio, fit_intercept=model.fit_intercept)
    coef = model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_
    own.classes_, own.coef_ = model.classes_, np.asarray(coef, float)
    own.intercept_ = np.asarray(model.intercept_, float) + np.zeros(len(coef))
    return own


def _row_weights(model: Any, y: np.ndarray, sample_weight: Any) -> list[float]:
    factors = model.class_weight
    if factors == "balanced":
        # Only later versions count the rows by their weights.
        counts_weights = "sample_weight" in inspect.signature(compute_class_weight).parameters
        given = {"sample_weight": sample_weight} if counts_weights else {}
        each = compute_class_weight(factors, classes=model.classes_, y=y, **given)
        factors = dict(zip(model.classes_.tolist(), each.tolist(), strict=True))
    return row_weights(y.tolist(), sample_weight, factors)


def _in_float64(X: Any) -> Any:
    """scikit-learn scores float32 rows in float32, whose rounding would count as an error."""
    if hasattr(X, "iloc") or sp.issparse(X):
        return X.astype(float)
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return frame.select(nw.all().cast(nw.Float64)).to_native()
    return np.asarray(X, dtype=float)
