"""What the default mode can tell of the fitted model that it was given, beside its clone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastdisc._verify.report import Report
from fastdisc._verify.twins.base import Errors

_SAME_RECORD, _SAME_SCORES = 1e-6, 1e-4


def with_given_model(
    report: Report,
    model: Any,
    X: Any,
    of_predictions: Callable[[], Errors],
    refit: Callable[[], Any],
    in_full: Callable[[], Report],
) -> Report:
    """X is the sample. `refit` gives a clone fitted to all the rows, or None if time is short.

    The rows may not be those that the model was trained on, so a clone that differs from it shows a
    fault only if it records the same fit. The reference then decides.
    """
    try:
        errors = of_predictions()
    except ValueError as refusal:
        if not _is_finite(model):
            raise
        return _with(report, {}, f"not the given model, which refuses these rows: {refusal}")
    report = _with(report, errors, "the given model's predictions against its own weights")
    unchecked = "not the given model's weights, as {}; full=True checks them"
    if not len(record := _record(model)):
        return _with(report, {}, unchecked.format("it keeps no record of its rows"))
    if (fresh := refit()) is None:
        return _with(report, {}, unchecked.format("time ran out"))
    again = _record(fresh)
    if record.shape != again.shape or not np.allclose(record, again, _SAME_RECORD, 0):
        return _with(report, {}, unchecked.format("it records a fit to other rows or settings"))
    if _scores_alike(model, fresh, X):
        return _with(report, {}, "the given model's scores against a clone fitted to all rows")
    full = in_full()
    report = replace(report, tolerance=max(report.tolerance, full.tolerance))
    return _with(report, full.errors, "the given model on all rows, as its clone scores otherwise")


def _with(report: Report, errors: Errors, checked: str) -> Report:
    added = {f"given model: {name}": error for name, error in errors.items()}
    return replace(report, errors=report.errors | added, checked=(*report.checked, checked))


def _is_finite(model: Any) -> bool:
    parts = [model, *getattr(model, "estimators_", [])]
    names = "coef_", "intercept_", "means_"
    return all(np.isfinite(getattr(part, name, 0)).all() for part in parts for name in names)


def _record(model: Any) -> np.ndarray:
    """Numbers that a fit keeps of its rows, apart from the weights."""
    parts = getattr(model, "estimators_", [model])
    kept = [getattr(part, "objective_", getattr(part, "means_", [])) for part in parts]
    return np.concatenate([np.ravel(each) for each in kept])


def _scores_alike(model: Any, fresh: Any, X: Any) -> bool:
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    options = (
        {"offset": 0} if hasattr(model, "uses_offset_") or hasattr(fresh, "uses_offset_") else {}
    )
    found, expected = getattr(model, method)(X, **options), getattr(fresh, method)(X, **options)
    has_same_classes = np.array_equal(
        getattr(model, "classes_", []), getattr(fresh, "classes_", [])
    )
    least = _SAME_SCORES * np.median(np.abs(expected))
    return has_same_classes and np.allclose(found, expected, _SAME_SCORES, least)
