"""Which columns a summary lists, and what it calls them."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from fastdisc._models.inference.text import listed
from fastdisc.basis._terms import Terms

#: The covariance then takes 200 MB.
MOST_PARAMETERS = 5_000


def chosen_columns(model: Any, terms: Terms, wanted: Any) -> np.ndarray:
    """Those of the `wanted` terms, or of all. Refuses too many, and says which would do."""
    if wanted is None:
        count = terms.width
    else:
        names = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)
        if not names:
            raise ValueError("terms must name one term or more, or be None for all of them.")
        columns = np.unique(np.concatenate([terms.find(name, "terms") for name in names]))
        count = len(columns)
    if count <= _room(model):
        return np.arange(count) if wanted is None else columns
    size = (len(model.classes_) - 1) * (count + bool(model.fit_intercept))
    raise ValueError(
        f"summary takes at most {MOST_PARAMETERS:,} parameters; the covariance of these {size:,} "
        f"would take {8 * size**2 / 1e9:,.1f} GB. {_advice(model, terms)}"
    )


def _room(model: Any) -> int:
    return MOST_PARAMETERS // (len(model.classes_) - 1) - bool(model.fit_intercept)


def terms_that_fit(model: Any, terms: Terms) -> np.ndarray:
    """For each term, whether it is among the most that one summary can take, largest first."""
    widths = np.bincount(terms.of_column)
    order = np.lexsort([-np.bincount(terms.of_column, np.abs(model.coef_).max(axis=0)), widths])
    return np.isin(np.arange(len(widths)), order[widths[order].cumsum() <= _room(model)])


def _advice(model: Any, terms: Terms) -> str:
    held = "which holds the others at their fitted values"
    if len(terms) == terms.width and _room(model) > 0:
        used = int(model.coef_.any(axis=0).sum())
        enough = f" The {used:,} with a coefficient other than 0 will do." * (used <= _room(model))
        return f"Name up to {_room(model):,} columns in terms=, {held}.{enough}"
    if _room(model) <= 0 or not (fits := terms_that_fit(model, terms)).any():
        return "No term is narrow enough. Fit fewer columns or classes."
    wide = [f"{terms.names[t]!r} ({len(terms.columns[t]):,} columns)" for t in np.where(~fits)[0]]
    narrow = [terms.names[t] for t in np.flatnonzero(fits)]
    return (
        f"Without {listed(wide, str)}, the rest can be summarised: pass terms=[{listed(narrow)}], "
        f"{held}. Or fit with rare levels pooled, by min_count or max_levels."
    )


def renamed_terms(model: Any, given: Any) -> Terms:
    """The model's terms, under any `feature_names`."""
    if given is None:
        return Terms(vars(model))
    if isinstance(given, str | bytes | set) or not np.iterable(given):
        raise ValueError(f"feature_names must be a list of names, got {given!r}.")
    names, n_inputs, width = list(map(str, given)), model.n_features_in_, model.coef_.shape[1]
    if len(names) not in (n_inputs, width):
        expanded = f", or the basis's {width}" if width != n_inputs else ""
        raise ValueError(
            f"feature_names must name the {n_inputs} columns of X{expanded}, got {len(names)}."
        )
    if len(names) != n_inputs:
        terms = Terms(vars(model))
    else:
        terms = Terms(vars(model) | {"feature_names_in_": names})
        if hasattr(model, "basis_"):
            basis = deepcopy(model.basis_)
            vars(basis).pop("feature_names_in_", None)  # or it would refuse new names
            names = list(basis.get_feature_names_out(names))
    terms.column_names = names
    return terms
