"""Checks each method that predicts against the scores that the model's own weights give.

Each row is judged on its own scale, so that an outlier's huge score hides nothing. A difference
counts only beyond what float64's rounding of a sum can explain.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._models.base.offset_scorer import AtOffset
from fastdisc._verify.plain import plain_rows_and_columns
from fastdisc._verify.twins.base import LEAST_TOLERANCE, Errors, Findings, timed

SCORES = "scores at the same weights"
PROBABILITIES = "probabilities at the same weights"
LOG_PROBABILITIES = "log-probabilities at the same weights"
PREDICTIONS = "share of predictions against the scores"
METHODS = ("decision_function", "predict", "predict_proba", "predict_log_proba")


def linear_scores(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """The reference's scores, the bound on their rounding, and the seconds that the scores took."""
    coef = np.atleast_2d(np.asarray(model.coef_, dtype=float))
    rows, columns = plain_rows_and_columns(X, coef, model)
    intercept = np.asarray(getattr(model, "intercept_", 0.0), float) + np.zeros(len(coef))
    weights = coef[:, columns].tolist(), intercept.tolist()
    scores, seconds = timed(reference.linear_scores, rows, *weights)
    return np.array(scores), np.array(reference.score_rounding(rows, *weights)), seconds


def of_linear_classifier(model: Any, X: Any) -> Findings:
    scores, rounding, seconds = linear_scores(model, X)
    if hasattr(model, "uses_offset_"):  # any offset will do, on any rows
        offset = np.cos(np.arange(scores.size)).reshape(scores.shape)
        model, scores = AtOffset(model, offset), scores + offset
        rounding = rounding + np.spacing(np.abs(scores))
    errors = {SCORES: score_error(model.decision_function(X), scores, rounding)}
    return errors | of_decisions(model, X, scores, rounding), seconds


def score_error(found: Any, expected: np.ndarray, rounding: Any = 0.0) -> float:
    """Relative to each score, or to the median size of a score if that is more."""
    found = np.asarray(found, dtype=float)
    if found.shape not in (expected.shape, expected.shape[: 1 + (expected.shape[1] > 1)]):
        return np.inf
    sizes = np.abs(expected)
    typical = np.median(sizes, axis=0)
    typical = np.where(typical > 0, typical, sizes.mean(axis=0))
    sizes = np.maximum(sizes, np.where(typical > 0, typical, 1))
    return _beyond(found.reshape(expected.shape), expected, rounding, sizes)


def of_decisions(model: Any, X: Any, scores: np.ndarray, rounding: np.ndarray) -> Errors:
    """`predict`, and the probabilities if the model has them."""
    if scores.shape[1] == 1:
        scores, rounding = (np.c_[np.zeros(len(scores)), each] for each in (scores, rounding))
    errors = {PREDICTIONS: _share_wrong(model.predict(X), model.classes_, scores, rounding)}
    if not hasattr(model, "predict_proba"):
        return errors
    logs = np.array(list(map(reference.log_probabilities, scores.tolist())))
    # A log-probability moves by at most twice the most that a score does, or by less near 0.
    slack = 2 * rounding.max(axis=1, keepdims=True)
    growth, p = np.expm1(np.minimum(slack, 700)), np.exp(logs)
    errors[PROBABILITIES] = _beyond(model.predict_proba(X), p, np.minimum(p, 1 - p) * growth, 1)
    slack = np.minimum(slack, (1 - p) * growth)
    errors[LOG_PROBABILITIES] = _beyond(model.predict_log_proba(X), logs, slack, 1 - logs)
    return errors


def probability_error(found: Any, expected: Any) -> float:
    return _beyond(found, np.asarray(expected), 0.0, 1)


def _beyond(found: Any, expected: np.ndarray, allowed: Any, sizes: Any) -> float:
    if np.shape(found) != expected.shape:
        return np.inf
    with np.errstate(invalid="ignore"):  # NaN is reported as a failure
        return float(np.maximum((np.abs(found - expected) - allowed) / sizes, 0).max())


def _share_wrong(found: Any, classes: np.ndarray, scores: np.ndarray, rounding: Any) -> float:
    """Any class is right whose score may be the highest."""
    if np.shape(found) != scores.shape[:1]:
        return 1.0
    rounding = rounding + np.minimum(np.abs(scores), 1) * LEAST_TOLERANCE
    may_win = scores + rounding >= (scores - rounding).max(axis=1, keepdims=True)
    codes = {label: code for code, label in enumerate(classes.tolist())}
    chosen = np.array([codes.get(label, -1) for label in np.asarray(found).tolist()])
    return float(np.mean((chosen < 0) | ~may_win[np.arange(len(chosen)), chosen]))
