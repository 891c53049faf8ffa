"""Turning whatever the user passes as X into a `Storage`, or saying why that cannot be done."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from fastdisc._rows.device.arrays import device_name, is_on_device, library_of, to_numpy
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import ColumnStorage, CsrStorage, DenseStorage, Storage
from fastdisc._rows.stream import ONE_SHOT, NoRows, Stream, is_batched

_REAL_KINDS = "biuf"
_INDICES_PER_TASK = 1 << 21


def machine_memory() -> float:
    """In bytes; inf where the system does not tell."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def column_names(X: Any) -> np.ndarray | None:
    """A frame's column names, if they are all text."""
    names = list(getattr(X, "columns", ()))
    is_named = names and all(isinstance(name, str) for name in names)
    return np.array(names, dtype=object) if is_named else None


def as_storage(X: Any, pool: Pool, may_be_empty: bool = False) -> Storage:
    """Checks the structure of X. Its values are checked by the first pass that reads them."""
    storage, may_be_empty = _wrap(X, pool), may_be_empty or isinstance(X, NoRows)
    for size, name in zip(storage.shape, ("sample", "feature"), strict=True):
        if size == 0 and not (may_be_empty and name == "sample"):
            raise ValueError(
                f"X has no {'rows' if name == 'sample' else 'columns'}: found 0 {name}(s) "
                f"(shape={storage.shape}) while a minimum of 1 is required."
            )
    return storage


def _wrap(X: Any, pool: Pool) -> Storage:
    if isinstance(X, Storage):
        return X
    if is_batched(X):
        kind = "a stream" if isinstance(X, Stream) else "a Dask collection"
        raise ValueError(
            f"This call needs X in memory, but got {kind}. Pass some of its batches instead."
        )
    if isinstance(X, Iterator):
        raise TypeError(ONE_SHOT)
    if is_on_device(X):
        raise ValueError(
            f"X is on the device {device_name(X.device)}, but this call works on the host, so copy "
            "it there. Only LogisticRegression, LogisticRegressionCV and "
            "LinearDiscriminantAnalysis fit on a device, from one array or with device='cuda'."
        )
    if library_of(X) == "torch":
        X = to_numpy(X)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in _REAL_KINDS:
        return DenseStorage(np.asarray(X))
    if columns := _frame_columns(X):
        return ColumnStorage([_numeric_column(name, column) for name, column in columns])
    if not sp.issparse(X):
        X = check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0)
    if not sp.issparse(X):
        return DenseStorage(X if X.dtype.kind in _REAL_KINDS else _numeric_column("X", X))
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, got shape {X.shape}. Reshape your data.")
    if X.dtype.kind not in _REAL_KINDS:
        raise ValueError(f"Complex data not supported: X must be real, got {X.dtype}.")
    if X.format != "csr":
        _check_structure(X, pool)  # SciPy's conversion trusts the indices too
        X = X.tocsr()
    _check_structure(X, pool)
    return CsrStorage(X)


def _frame_columns(X: Any) -> list[tuple[Any, Any]]:
    if hasattr(X, "get_columns"):  # Polars
        return [(column.name, column) for column in X.get_columns()]
    if hasattr(X, "iloc") and X.ndim == 2 and not hasattr(X, "sparse"):
        return list(X.items())
    return []


def _numeric_column(name: Any, column: Any) -> np.ndarray:
    values = np.asarray(column)
    if values.dtype.kind in _REAL_KINDS:
        return values
    problem = f"it holds {values.dtype}"
    if values.dtype.kind == "O":
        try:
            if hasattr(column, "iloc"):
                return column.to_numpy(dtype=float, na_value=np.nan)
            return values.astype(float)
        except (TypeError, ValueError) as error:
            problem = str(error)
    raise ValueError(
        f"Column {name!r} is not real numbers ({problem}). Encode or drop it first, "
        "for example with scikit-learn's ColumnTransformer."
    )


def _check_structure(X: Any, pool: Pool) -> None:
    """Compiled loops trust sparse indices, so their range is checked here, once."""
    if X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _check_indices(indices, len(X.data), size, X.shape, pool)
    if X.format not in ("csr", "csc", "bsr"):
        return
    counts = [
        size // side for size, side in zip(X.shape, getattr(X, "blocksize", (1, 1)), strict=True)
    ]
    n_major, n_minor = counts[::-1] if X.format == "csc" else counts
    indptr = X.indptr
    if not (
        indptr.shape == (n_major + 1,)
        and indptr.dtype.kind in "iu"
        and indptr[0] == 0
        and indptr[-1] <= len(X.data)
        and X.data.ndim == (3 if X.format == "bsr" else 1)
        and (indptr[1:] >= indptr[:-1]).all()
    ):
        raise ValueError(
            f"X is a malformed sparse matrix: indptr must have {n_major + 1} entries that rise "
            f"from 0 to the number of stored values, {len(X.data)}."
        )
    _check_indices(X.indices, int(indptr[-1]), n_minor, X.shape, pool)


def _check_indices(indices: np.ndarray, count: int, size: int, shape: tuple, pool: Pool) -> None:
    is_integer = indices.dtype.kind in "iu" and indices.dtype.isnative
    if not is_integer or indices.ndim != 1 or len(indices) < count:
        raise ValueError("X is a malformed sparse matrix: each value needs one integer index.")
    # Seen as unsigned, a negative index is a huge one, so a single maximum finds both kinds.
    unsigned = indices[:count].view(f"u{indices.itemsize}")
    limit = min(size, int(np.iinfo(indices.dtype).max) + 1)
    starts = range(0, count, _INDICES_PER_TASK)
    largest = pool.map(lambda start: int(unsigned[start : start + _INDICES_PER_TASK].max()), starts)
    if max(largest, default=-1) >= limit:
        raise ValueError(
            f"X is a malformed sparse matrix: the index {indices[unsigned.argmax()]} "
            f"lies outside its shape {shape}."
        )


def cell_error(
    value: float, row: int, column: int, names: np.ndarray | None, owner: str = "X"
) -> ValueError:
    name = "" if names is None else f" ({names[column]!r})"
    return ValueError(
        f"{owner} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, "
        f"column {column}{name}, counting from 0. Impute or drop such values."
    )
