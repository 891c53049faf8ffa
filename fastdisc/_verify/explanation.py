"""Checks `explain` on a few rows, which are also their own background."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._verify.plain import plain_design, take_rows
from fastdisc.basis._terms import Terms

EXPLANATION = "explanation at the same weights"
_MOST_ROWS, _MOST_WEIGHTS = 8, 100_000


def explanation_errors(model: Any, X: Any) -> dict[str, float]:
    """Nothing for a model that is not linear, or that has too many weights for plain Python."""
    if (
        not hasattr(model, "explain")
        or not 0 < np.size(getattr(model, "coef_", ())) <= _MOST_WEIGHTS
    ):
        return {}
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    X, coef = take_rows(X, np.arange(min(n_rows, _MOST_ROWS))), np.atleast_2d(model.coef_)
    rows, terms = list(plain_design(model, X)), [own.tolist() for own in Terms(vars(model)).columns]
    intercept = getattr(model, "intercept_", 0.0) + np.zeros(len(coef))
    weights = coef.tolist(), intercept.tolist()
    values, base = map(np.array, reference.explain_scores(rows, rows, *weights, terms))
    found = model.explain(X, X, offset=0 if "uses_offset_" in vars(model) else None)
    of_terms = found.values.reshape(len(rows), -1, len(coef))[:, : len(terms)]
    if of_terms.shape != values.shape:
        return {EXPLANATION: np.inf}
    error = np.maximum(np.abs(of_terms - values).max(axis=(0, 1)), np.abs(found.base - base))
    rounding = 4 * np.max(reference.score_rounding(rows, *weights), axis=0)
    sizes = np.maximum(np.abs(values).max(axis=(0, 1)), np.abs(base))
    return {EXPLANATION: float((np.maximum(error - rounding, 0) / np.where(sizes, sizes, 1)).max())}
