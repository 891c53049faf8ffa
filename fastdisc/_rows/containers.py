"""Turning whatever the user passes as X into a `Storage`, or saying why that cannot be done."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from fastdisc._rows.cgroups import memory_limit
from fastdisc._rows.device.arrays import (
    check_on_host,
    device_name,
    is_on_device,
    library_of,
    to_numpy,
)
from fastdisc._rows.frames.columns import REAL_KINDS
from fastdisc._rows.frames.frame import ENCODE_ADVICE, Frame, are_dicts, column_labels
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import CsrStorage, DenseStorage, Storage
from fastdisc._rows.stream import ONE_SHOT, NoRows, Stream, is_batched

_INDICES_PER_TASK = 1 << 21


def machine_memory() -> float:
    """In bytes, within any container's limit; inf where the system does not tell."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_limit())


def column_names(X: Any) -> np.ndarray | None:
    """A frame's column labels, if they are all text."""
    return names_and_labels(X).get("feature_names_in_")


def names_and_labels(X: Any) -> dict[str, np.ndarray]:
    """The fitted attribute that records a frame's columns. scikit-learn's is for text alone."""
    if not (labels := column_labels(X)):
        return {}
    if all(isinstance(label, str) for label in labels):
        return {"feature_names_in_": np.array(labels, dtype=object)}
    plain = [int(label) if isinstance(label, Integral) else str(label) for label in labels]
    return {"column_labels_": np.array(plain, dtype=object)}


def as_frame(X: Any, may_be_empty: bool = False, labels: np.ndarray | None = None) -> Frame:
    """For a basis that reads cells of any kind. With `labels`, those columns, found by name."""
    if labels is not None and are_dicts(X):
        return Frame.of_dicts(X, labels.tolist())
    if (frame := Frame.of(X)) is None:
        _check_in_memory(X)
        cells = to_numpy(X) if library_of(X) == "torch" else X
        if isinstance(cells, np.ma.MaskedArray):
            cells = np.array(cells.tolist(), dtype=object)
        kind = (
            None if isinstance(cells, np.ndarray) else object
        )  # NumPy would make 7 text beside "a"
        options = {"ensure_all_finite": False, "ensure_min_samples": 0, "ensure_min_features": 0}
        frame = Frame.of_array(check_array(cells, dtype=kind, **options), column_labels(X))
    _check_shape((frame.n_rows, len(frame)), may_be_empty or isinstance(X, NoRows))
    return frame.matching(labels.tolist()) if labels is not None and frame.is_labelled else frame


def as_storage(
    X: Any, pool: Pool, may_be_empty: bool = False, used: Collection[int] | None = None
) -> Storage:
    """Checks the structure of X. Its values are checked by the first pass that reads them.

    A frame's columns that are not `used` may hold anything, and are read as zeros.
    """
    storage = _wrap(X, pool, used)
    _check_shape(storage.shape, may_be_empty or isinstance(X, NoRows))
    return storage


def _check_shape(shape: tuple[int, int], may_be_empty: bool) -> None:
    for size, name in zip(shape, ("sample", "feature"), strict=True):
        if size == 0 and not (may_be_empty and name == "sample"):
            raise ValueError(
                f"X has no {'rows' if name == 'sample' else 'columns'}: found 0 {name}(s) "
                f"(shape={shape}) while a minimum of 1 is required."
            )


def _check_in_memory(X: Any) -> None:
    if is_batched(X):
        kind = "a stream" if isinstance(X, Stream) else "a Dask collection"
        raise ValueError(
            f"This call needs X in memory, but got {kind}. Pass some of its batches instead."
        )
    if type(X) is dict:  # not SciPy's dictionary of keys
        raise ValueError("X is a dict. For one row pass [row], and for columns make a frame.")
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a lazy frame. Pass X.collect().")
    if isinstance(X, Iterator):
        raise TypeError(ONE_SHOT)
    if is_on_device(X):
        raise ValueError(
            f"X is on the device {device_name(X.device)}, but this call works on the host, so copy "
            "it there. Only LogisticRegression, LogisticRegressionCV and "
            "LinearDiscriminantAnalysis fit on a device, from one array or with device='cuda'."
        )


def _wrap(X: Any, pool: Pool, used: Collection[int] | None) -> Storage:
    if isinstance(X, Storage):
        return X
    _check_in_memory(X)
    if library_of(X) == "torch":
        X = to_numpy(X)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.ndim == 2 and is_real(X.dtype):
        return DenseStorage(np.asarray(X))
    if (frame := Frame.of(X)) is not None:
        return frame.as_numbers(used) if len(frame) else DenseStorage(np.empty((frame.n_rows, 0)))
    if not sp.issparse(X):
        X = check_array(X, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0)
    if not sp.issparse(X):
        return DenseStorage(X if X.dtype.kind in REAL_KINDS else _converted(X))
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, got shape {X.shape}. Reshape your data.")
    if X.dtype.kind not in REAL_KINDS:
        raise ValueError(f"Complex data not supported: X must be real, got {X.dtype}.")
    if X.format != "csr":
        _check_structure(X, pool)  # SciPy's conversion trusts the indices too
        X = X.tocsr()
    _check_structure(X, pool)
    return CsrStorage(X)


def is_real(dtype: np.dtype) -> bool:
    """ml_dtypes' bfloat16 and its like are of no kind that NumPy knows."""
    return dtype.kind in REAL_KINDS or np.can_cast(dtype, np.float32)


def _converted(X: np.ndarray) -> np.ndarray:
    try:
        if X.dtype.kind != "O":
            raise ValueError(f"it holds {X.dtype}")
        return X.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X is not real numbers ({error}). {ENCODE_ADVICE}") from None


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


def as_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray:
    check_on_host(sample_weight, name)
    if np.ma.is_masked(sample_weight):
        row = np.ma.getmaskarray(sample_weight).argmax()
        raise ValueError(
            f"{name} is masked at row {row}, counting from 0. Fill it, perhaps with 0."
        )
    weight = np.asarray(sample_weight)
    if weight.dtype.kind != "O" and not is_real(weight.dtype):
        raise ValueError(f"{name} must be real numbers, got {weight.dtype}.")
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"{name} has shape {weight.shape}, but there are {n_rows} rows.")
    weight = np.require(weight, np.float64, ["C", "A"])
    if not (weight.min() >= 0 and weight.max() < np.inf):
        row = ((weight >= 0) & (weight < np.inf)).argmin()
        cause = "negative" if weight[row] < 0 else "NaN" if np.isnan(weight[row]) else "infinite"
        raise ValueError(f"{name} is {cause} at row {row}, counting from 0.")
    return weight


def cell_error(
    value: float, row: int, column: int, names: np.ndarray | None, owner: str = "X"
) -> ValueError:
    name = "" if names is None else f" ({names[column]!r})"
    advice = ", or fit with basis=fd.basis.Table()" * bool(np.isnan(value) and owner == "X")
    return ValueError(
        f"{owner} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, "
        f"column {column}{name}, counting from 0. Impute or drop such values{advice}."
    )


def release_unused() -> None:
    """Hands freed memory back to the system, which allocators are slow to do by themselves."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # that of NumPy too
