"""The user's data as the reference takes it, by a route that the fast code does not share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from fastdisc import basis as bases
from fastdisc import reference
from fastdisc._rows.frames.frame import are_dicts
from fastdisc._verify.tables import plain_table


class PlainRows(Sequence[Any]):
    """A matrix's rows as lists, or as dicts if it is sparse, made one at a time."""

    def __init__(self, X: Any) -> None:
        self.matrix = X

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, row: Any) -> Any:
        if isinstance(self.matrix, np.ndarray):
            return self.matrix[row].astype(float).tolist()
        span = slice(self.matrix.indptr[row], self.matrix.indptr[row + 1])
        entries: dict[int, float] = {}
        columns, values = self.matrix.indices[span].tolist(), self.matrix.data[span].tolist()
        for column, value in zip(columns, values, strict=True):
            entries[column] = entries.get(column, 0.0) + value
        return entries

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class _ExpandedRows(PlainRows):
    def __init__(self, X: Any, basis: Any) -> None:
        super().__init__(X)
        self._expand = plain_basis(basis)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(self.matrix, np.ndarray):
            return self._expand(self.matrix[row].tolist())
        return self._expand(defaultdict(float, super().__getitem__(row)))


def plain_basis(basis: Any) -> Callable[[Any], list[float]]:
    """A fitted basis as the reference's function of one whole row."""
    columns, expand = basis.columns_.tolist(), _of_chosen_columns(basis)
    read: Any = (lambda cell: cell) if isinstance(basis, bases.Concat) else float
    return lambda row: expand([read(row[column]) for column in columns])


def _of_chosen_columns(basis: Any) -> Callable[[list[float]], list[float]]:
    match basis:
        case bases.Polynomial(degree=degree, interaction_only=only):
            return partial(reference.polynomial_basis, degree=degree, interaction_only=only)
        case bases.Gaussian(centers=centers, width=width):
            return partial(reference.gaussian_basis, centers=_listed(centers), width=float(width))
        case bases.Sine(frequency=frequency):
            return partial(reference.sine_basis, frequencies=_listed(frequency))
        case bases.Log(offset=offset):
            return partial(reference.log_basis, offset=float(offset))
        case bases.Threshold(thresholds=thresholds, directions=None):
            return partial(reference.threshold_basis, thresholds=_listed(thresholds))
        case bases.Threshold(thresholds=thresholds, directions=directions):
            table = _listed(np.atleast_2d(directions))
            each = _listed(np.broadcast_to(thresholds, len(table)))
            return partial(reference.threshold_basis, thresholds=each, directions=table)
        case bases.Function(f=f):
            return lambda row: _listed(np.ravel(f(np.array([row]))))
    parts = list(map(plain_basis, basis.bases_))
    return lambda row: [value for part in parts for value in part(row)]


def _listed(values: Any) -> Any:
    return np.array(values, dtype=float, ndmin=1).tolist()


def plain_design(model: Any, X: Any) -> PlainRows:
    """The rows as the reference takes them, through the model's `basis_` if it has one."""
    if (basis := getattr(model, "basis_", None)) is None:
        return PlainRows(as_matrix(X))
    if basis._is_tabular:
        return PlainRows(plain_table(basis, X, plain_basis))
    return _ExpandedRows(as_matrix(X), basis)


def as_matrix(X: Any) -> Any:
    """A NumPy array or a CSR matrix."""
    if sp.issparse(X):
        return X.tocsr()
    return np.asarray([list(map(row.get, X[0])) for row in X] if are_dicts(X) else X)


def plain_rows_and_columns(X: Any, coef: np.ndarray, model: Any) -> tuple[PlainRows, Any]:
    """`plain_design`, less sparse columns with neither values nor weights, which change nothing."""
    rows = plain_design(model, X)
    if sp.issparse(matrix := rows.matrix) and not isinstance(rows, _ExpandedRows):
        used = np.union1d(matrix.indices, np.flatnonzero(coef.any(axis=0))).astype(np.intp)
        if len(used):
            return PlainRows(matrix[:, used]), used
    return rows, slice(None)


def relative_error(found: Any, expected: Any) -> float:
    """The largest difference, over the largest expected value."""
    return float(np.abs(np.subtract(found, expected)).max() / (np.abs(expected).max() or 1))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """The rows in the same kind of container, so that the fast fit reads them as it would X."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if are_dicts(X):
        return [X[row] for row in rows]
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return frame[rows].to_native()
    return as_matrix(X)[rows]


def class_codes(model: Any, labels: list[Any], weights: Any) -> dict[Any, int]:
    """Each class's number. Only a row without weight may have another label."""
    codes = {label: code for code, label in enumerate(model.classes_.tolist())}
    for label, weight in zip(labels, weights, strict=True):
        if weight and label not in codes:
            raise ValueError(f"y holds {label!r}, which is not among the model's classes.")
    return codes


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
