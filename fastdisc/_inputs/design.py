"""X as a linear model sees it: through its basis, which a table gets by default."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning

from fastdisc._rows.chunked.dask_order import warn_of_pairing
from fastdisc._rows.containers import as_frame, as_storage, names_and_labels
from fastdisc._rows.frames.frame import Frame, are_dicts
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import is_dask
from fastdisc._warn import warn
from fastdisc.basis import Formula, Table
from fastdisc.basis._base import Basis, known_labels
from fastdisc.basis._numerical import Numerical

T = TypeVar("T")
_LABELS = ("feature_names_in_", "column_labels_")


def design(
    estimator: Any,
    X: Any,
    pool: Pool,
    sample_weight: Any = None,
    is_partial: bool = False,
    is_hopeful: bool = False,
) -> tuple[Storage, dict[str, Any]]:
    """The rows for a new fit, and the fitted attributes that describe them.

    If `is_hopeful`, a large frame with a few missing cells may be read as numbers; see `hoping`.
    """
    basis = checked_basis(estimator.basis)
    if (frame := Frame.of(X)) is not None:
        X = frame
        basis = basis or _default_basis(estimator, frame, pool, is_hopeful)
    attributes: dict[str, Any] = names_and_labels(X)
    if basis is None:
        storage = as_storage(X, pool, is_partial)
        return storage, attributes | {"n_features_in_": storage.shape[1]}
    if is_partial and basis._is_tabular and hasattr(basis, "n_output_features_"):
        fitted = deepcopy(basis)  # a chunk may lack levels, so the user can settle them first
        attributes = {k: v for k, v in vars(fitted).items() if k in _LABELS}
    else:
        X = as_frame(X) if basis._is_tabular else X
        needs_reference = basis._is_tabular and estimator._needs_reference()
        weight = sample_weight if basis._is_tabular else None
        fitted = clone(basis)._fit(X, pool, weight, needs_reference, is_partial)
    attributes |= {"n_features_in_": fitted.n_features_in_, "basis_": fitted}
    return fitted._storage(X, pool, is_partial), attributes


def hoping(fit: Callable[[bool], T], estimator: Any, X: Any, pool: Pool) -> T:
    """Calls `fit(is_hopeful)`, for a fit whose first pass refuses NaN.

    Searching a frame for missing cells would take a pass of its own. So the fit hopes that a glance
    has told, and begins again if it fails on a frame that is a table after all.
    """
    try:
        return fit(True)
    except ValueError:
        frame = None if estimator.basis is not None else Frame.of(X)
        if frame is None or not frame.is_all_numbers(pool, True) or frame.is_all_numbers(pool):
            raise
    return fit(False)


def checked_basis(basis: Any) -> Basis | None:
    if not isinstance(basis, Basis | str | None):
        raise ValueError(
            f"basis must be None, a formula or from fastdisc.basis, got {basis!r}. Wrap a function "
            "in fastdisc.basis.Function, and put other transformers in a Pipeline."
        )
    return Formula(basis) if isinstance(basis, str) else basis


def _default_basis(estimator: Any, frame: Frame, pool: Pool, is_hopeful: bool) -> Basis | None:
    """`Table()`, unless every cell can be read as a number."""
    if not frame.is_all_numbers(pool, is_hopeful):
        return default_table(estimator)
    warn_of_codes(estimator, frame)
    return None


def warn_of_codes(estimator: Any, frame: Frame) -> None:
    """For a frame that is about to be read as numbers."""
    if estimator._takes_basis and (coded := frame.coded_labels()):
        warn(
            f"The columns {coded[:10]} are categories or text, but are read as numbers, since "
            "every cell of X is one. For categories, pass basis=fd.basis.Table().",
            DataConversionWarning,
        )


def default_table(estimator: Any) -> Basis:
    if not estimator._takes_basis:
        raise ValueError(
            f"{type(estimator).__name__} takes only numbers, but X is a table with text, dates or "
            "missing cells. Encode it first, or use LinearDiscriminantAnalysis, which takes tables."
        )
    return Table()


def through_basis(
    basis: Numerical | None, storage: Storage, names: np.ndarray | None
) -> tuple[Storage, dict[str, Any]]:
    """Like `design`, for one batch of numbers."""
    description = {} if names is None else {"feature_names_in_": names}
    attributes = description | {"n_features_in_": storage.shape[1]}
    if basis is None:
        return storage, attributes
    fitted = clone(basis)._fit_storage(storage, description)
    return fitted._over(storage), attributes | {"basis_": fitted}


def fitted_design(
    attributes: Mapping[str, Any], X: Any, pool: Pool, may_be_empty: bool = False
) -> Storage:
    """More rows for a model with these fitted attributes."""
    if are_dicts(X):
        if (labels := known_labels(attributes)) is None:
            raise ValueError("Rows can be dicts only for a model that was fitted to named columns.")
        X = Frame.of_dicts(X, labels.tolist())
    if (basis := attributes.get("basis_")) is None:
        return as_storage(X, pool, may_be_empty)
    return basis._storage(X, pool, may_be_empty)


def finds_columns_by_name(attributes: Mapping[str, Any], X: Any) -> bool:
    return are_dicts(X) or ("basis_" in attributes and attributes["basis_"]._is_tabular)


def check_aligned(X: Any, **by_row: Any) -> None:
    """Rows are paired by position, which pandas' users may not expect."""
    for name, values in by_row.items():
        if values is None or type(values) is np.ndarray:
            continue
        if is_dask(values):
            warn_of_pairing(X, {name: values})
            continue
        if not (hasattr(X, "iloc") and hasattr(values, "iloc") and hasattr(X.index, "equals")):
            continue
        own, index = values.index, X.index
        if len(own) == len(index) and not own.equals(index) and own.isin(index).all():
            warn(
                f"{name} has the index of X in another order, but rows are paired by position. "
                f"Pass {name}.loc[X.index] to pair them by index, or {name}.to_numpy() if this "
                "order is meant.",
            )
