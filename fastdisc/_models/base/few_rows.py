"""The scores of a few rows, by NumPy alone.

Setting up a pass costs more than such a product, and loading its kernels far more. None leaves X to
the pass, which takes any input and words the errors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastdisc._rows.containers import as_frame
from fastdisc._rows.device.arrays import is_on_device
from fastdisc._rows.frames.columns import REAL_KINDS, Kind
from fastdisc._rows.frames.frame import Frame, are_dicts
from fastdisc._rows.stream import NamedArray
from fastdisc.basis._base import known_labels
from fastdisc.basis._parts import Levels, Numbers

# Below this many values BLAS uses one thread.
_MOST_VALUES = 8192
_OF_FRAMES = ("basis_", "feature_names_in_")


def few_products(model: Any, X: Any, weights: np.ndarray) -> np.ndarray | None:
    """`phi(X) @ weights`, which may hold NaN."""
    attributes = model.__dict__
    if type(X) is np.ndarray and X.dtype.char in "df" and attributes.keys().isdisjoint(_OF_FRAMES):
        # The commonest call, in microseconds.
        is_few = X.shape[1:] == weights.shape[:1] and _is_few(len(X), X.size)
        return X.dot(weights) if is_few else None
    shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", None)
    if not shape:
        return None
    is_csr = sp.issparse(X) and X.format == "csr"
    width = attributes.get("n_features_in_", len(weights))
    if not _is_few(shape[0], len(X.data) + shape[0] if is_csr else shape[0] * width):
        return None
    if (basis := attributes.get("basis_")) is not None:
        return _of_table(basis, X, weights) if basis._is_tabular and not is_on_device(X) else None
    values = _checked_csr(X) if is_csr else _dense(X, known_labels(attributes))
    if (
        values is None
        or values.dtype.kind not in REAL_KINDS
        or values.shape[1:] != weights.shape[:1]
    ):
        return None
    model._check_names(X)
    return values.astype(float, copy=False) @ weights


def _is_few(n_rows: int, n_values: int) -> bool:
    return n_rows == 1 or 0 < n_values <= _MOST_VALUES


def _checked_csr(X: Any) -> Any:
    """SciPy's product trusts the indices."""
    try:
        if {X.indices.dtype.kind, X.indptr.dtype.kind} != {"i"}:
            return None
        own = sp.csr_array((X.data, X.indices, X.indptr), X.shape)
        own.check_format()
    except ValueError:
        return None
    return own


def _dense(X: Any, labels: np.ndarray | None) -> np.ndarray | None:
    if type(X) in (np.ndarray, NamedArray):
        return np.asarray(X)
    try:
        if are_dicts(X):
            frame = None if labels is None else Frame.of_dicts(X, labels.tolist())
        elif isinstance(X, list | tuple):
            return np.array(X)
        else:
            frame = Frame.of(X)
        if frame is None or any(column.kind is not Kind.NUMBER for column in frame.columns):
            return None
        return np.array([column.numbers for column in frame.columns]).T
    except (TypeError, ValueError):
        return None


def _of_table(basis: Any, X: Any, weights: np.ndarray) -> np.ndarray | None:
    frame = as_frame(X, labels=known_labels(vars(basis)))
    basis._check_inputs(len(frame))
    products, start = np.zeros((frame.n_rows, weights.shape[1])), 0
    parts = basis._parts(frame)
    if sum(part.width for part in parts) != len(weights):
        return None
    for part in parts:
        own, start = weights[start : start + part.width], start + part.width
        if isinstance(part, Numbers):
            products += part.dense(frame.n_rows)[:, None] * own
        elif not isinstance(part, Levels):
            return None
        elif part.width:
            places = part.places[part.codes]
            factors = places >= 0 if part.factors is None else (places >= 0) * part.factors
            products += own[places] * factors[:, None]
    return products
