"""The user's data as the reference takes it, by a route that the fast code does not share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp


class PlainRows(Sequence[Any]):
    """A matrix's rows as lists, or as dicts if it is sparse, made one at a time."""

    def __init__(self, X: Any) -> None:
        self._X = X

    def __len__(self) -> int:
        return int(self._X.shape[0])

    def __getitem__(self, row: Any) -> Any:
        if isinstance(self._X, np.ndarray):
            return self._X[row].astype(float).tolist()
        span = slice(self._X.indptr[row], self._X.indptr[row + 1])
        entries: dict[int, float] = {}
        columns, values = self._X.indices[span].tolist(), self._X.data[span].tolist()
        for column, value in zip(columns, values, strict=True):
            entries[column] = entries.get(column, 0.0) + value
        return entries

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def as_matrix(X: Any) -> Any:
    """A NumPy array or a CSR matrix."""
    if sp.issparse(X):
        return X.tocsr()
    values = np.asarray(X)
    return values.astype(float) if values.dtype == object else values


def plain_rows_and_columns(X: Any, coef: np.ndarray) -> tuple[PlainRows, Any]:
    """Sparse columns with neither values nor weights change nothing, and are left out."""
    matrix = as_matrix(X)
    if sp.issparse(matrix):
        used = np.union1d(matrix.indices, np.flatnonzero(coef.any(axis=0))).astype(np.intp)
        if len(used):
            return PlainRows(matrix[:, used]), used
    return PlainRows(matrix), slice(None)


def relative_error(found: Any, expected: Any) -> float:
    """The largest difference, over the largest expected value."""
    return float(np.abs(np.subtract(found, expected)).max() / (np.abs(expected).max() or 1))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """The rows in the same kind of container, so that the fast fit reads them as it would X."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "get_columns") else as_matrix(X)[rows]


def row_weights(labels: list[Any], sample_weight: Any, class_weight: Any) -> list[float]:
    weights = np.broadcast_to(1.0 if sample_weight is None else sample_weight, len(labels)).tolist()
    factors = class_weight or {}
    if class_weight == "balanced":
        totals: Counter[Any] = Counter()
        for label, weight in zip(labels, weights, strict=True):
            totals[label] += weight
        totals = +totals
        factors = {label: totals.total() / len(totals) / total for label, total in totals.items()}
    return [weight * factors.get(label, 1) for label, weight in zip(labels, weights, strict=True)]
