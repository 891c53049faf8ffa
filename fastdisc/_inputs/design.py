"""X as a linear model sees it: through its basis, if it has one."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone

from fastdisc._rows.containers import as_storage, column_names
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc.basis._base import Basis


def design(
    estimator: Any, X: Any, pool: Pool, may_be_empty: bool = False
) -> tuple[Storage, dict[str, Any]]:
    """The rows for a new fit, and the fitted attributes that describe them."""
    storage = as_storage(X, pool, may_be_empty)
    return through_basis(getattr(estimator, "basis", None), storage, column_names(X))


def through_basis(
    basis: Any, storage: Storage, names: np.ndarray | None
) -> tuple[Storage, dict[str, Any]]:
    attributes: dict[str, Any] = {"n_features_in_": storage.shape[1]}
    if names is not None:
        attributes["feature_names_in_"] = names
    if basis is None:
        return storage, attributes
    if not isinstance(basis, Basis):
        raise ValueError(
            f"basis must be None or from fastdisc.basis, got {basis!r}. Wrap a function in "
            "fastdisc.basis.Function, and put other transformers in a Pipeline."
        )
    attributes["basis_"] = fitted = clone(basis)._fit_storage(storage, names)
    return fitted._over(storage), attributes


def fitted_design(model: Any, X: Any, pool: Pool, may_be_empty: bool = False) -> Storage:
    """More rows for a fitted model."""
    storage, basis = as_storage(X, pool, may_be_empty), vars(model).get("basis_")
    return storage if basis is None else basis._over(storage)
