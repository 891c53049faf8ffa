"""Shares, offsets and the columns' penalties, as the reference and a sample's fit take them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._inputs.by_column import bounds_of, factors_of
from fastdisc._inputs.design import design
from fastdisc._inputs.shares import Shares
from fastdisc._rows.pool import Pool
from fastdisc.basis._terms import Terms


def is_for_shares(estimator: Any, y: Any, fit_params: Mapping[str, Any]) -> bool:
    """A fitted model knows. Otherwise, only shares have several columns or fractions."""
    if not hasattr(estimator, "fit_proba") or hasattr(estimator, "n_features_in_"):
        return hasattr(estimator, "uses_shares_")
    values = np.asarray(y)
    has_fractions = values.dtype.kind == "f" and bool((values % 1 > 0).any())
    return has_fractions or values.shape[1:] not in ((), (1,)) or "classes" in fit_params


def plain_shares(estimator: Any, y: Any, classes: Any, n_rows: int) -> tuple[np.ndarray, Any]:
    """With a column for each class, in sorted order; and those classes."""
    shares = Shares(y, getattr(estimator, "classes_", None) if classes is None else classes)
    by_class = shares.targets(y, None, n_rows).shares_by_class()
    return by_class, shares.classes(by_class.shape[1])


def any_offset(model: Any) -> dict[str, Any]:
    """The keyword without which the model would refuse to score."""
    return {"offset": 0} if hasattr(model, "uses_offset_") else {}


def plain_offset(offset: Any, n_rows: int, n_outputs: int) -> Any:
    """Rows by outputs, or None."""
    if offset is None:
        return None
    values = np.asarray(offset, float)
    values = values.reshape(n_rows, -1) if values.ndim else np.full((n_rows, n_outputs), values)
    return np.diff(values) if (n_outputs, values.shape[1]) == (1, 2) else values


def column_options(model: Any, rows: Any, weights: list[float], columns: Any) -> dict[str, Any]:
    """The reference's keywords for these `columns` of `coef_`, which are those of `rows`."""
    terms, options = Terms(vars(model)), dict[str, Any]()
    if (factors := factors_of(model.penalty_factor, terms)) is not None:
        options["penalty_factor"] = factors[columns].tolist()
    if (bounds := bounds_of(model.bounds, terms, len(model.coef_))) is not None:
        options["bounds"] = tuple(side[columns].T.tolist() for side in bounds)
    if model.standardize:
        is_level = terms.is_level[columns]
        spreads = reference.standard_deviations(rows, weights, len(is_level))
        options["scales"] = np.where(is_level, 1.0, spreads).tolist()
    return options


def share_out_of_bounds(model: Any) -> float:
    bounds, coef = bounds_of(model.bounds, Terms(vars(model)), len(model.coef_)), model.coef_.T
    return 0.0 if bounds is None else float(np.mean(bounds.clip(coef) != coef))


class OptionsByName:
    """A sample of a table lacks some levels, so `penalty_factor` and `bounds` must lose them."""

    def __init__(self, estimator: Any, X: Any, sample_weight: Any) -> None:
        given = {name: getattr(estimator, name, None) for name in ("penalty_factor", "bounds")}
        self._given = {name: value for name, value in given.items() if value is not None}
        self._estimator = estimator
        if self._given:
            self._terms = self._terms_of(X, sample_weight)

    def _terms_of(self, X: Any, sample_weight: Any) -> Terms:
        with Pool() as pool:
            return Terms(design(self._estimator, X, pool, sample_weight)[1])

    def for_sample(self, X: Any, sample_weight: Any, y: np.ndarray) -> dict[str, Any]:
        if not self._given or (own := self._terms_of(X, sample_weight))._basis is None:
            return {}
        whole, changed = self._terms, dict[str, Any]()
        n_classes = y.shape[1] if y.ndim == 2 else len(set(y.tolist()))
        n_outputs = 1 if n_classes == 2 else n_classes
        places = {name: place for place, name in enumerate(whole.column_names)}
        columns = [places.get(name, -1) for name in own.column_names]
        if isinstance(given := self._given.get("penalty_factor"), Mapping):
            # As a dict, it also tells the basis which terms need a reference level.
            changed["penalty_factor"] = {k: v for k, v in given.items() if _takes(own, k, v)}
        elif (factors := factors_of(given, whole)) is not None:
            changed["penalty_factor"] = np.append(factors, 1)[columns]
        else:
            changed["penalty_factor"] = None
        changed["bounds"] = None
        if (bounds := bounds_of(self._given.get("bounds"), whole, n_outputs)) is not None:
            sides = zip(bounds, np.full((2, n_outputs), [[-np.inf], [np.inf]]), strict=True)
            changed["bounds"] = tuple(np.vstack(side)[columns].T for side in sides)
        return changed


def _takes(terms: Terms, name: Any, factor: Any) -> bool:
    with suppress(ValueError):
        factors_of({name: factor}, terms)
        return True
    return False
