"""Writing svmlight files."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from fastdisc._kernels.svmlight.format import format_rows
from fastdisc.io._atomic import replacing
from fastdisc.io._svmlight.text import FilePath, through_codec

_BLOCK_ENTRIES = 1 << 15
# Compressors are slow, and Ctrl-C waits for each write.
_WRITE_BYTES = 1 << 18


def dump_svmlight(
    X: Any, y: ArrayLike, path: FilePath, *, qid: ArrayLike | None = None, zero_based: bool = False
) -> None:
    """Write svmlight (LIBSVM) text whose numbers read back to the bit.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows, n_features)
        Finite numbers. The zeros of a dense X are left out. Repeated entries of a sparse one are
        summed.
    y : array of shape (n_rows,)
        Finite numeric labels.
    path : path
        Compressed if it ends in .gz, .bz2 or .xz. A failure leaves an existing file as it was.
    qid : integer array of shape (n_rows,), optional
        The query of each row.
    zero_based : bool
        Whether indices start at 0 rather than 1.
    """
    if zero_based not in (True, False):
        raise ValueError(f"zero_based must be True or False, got {zero_based!r}.")
    X = _checked_matrix(X)
    labels = _checked_labels(y, X.shape[0])
    qids = None if qid is None else _checked_qids(qid, X.shape[0])
    with replacing(path) as file, through_codec(file, path, "wb") as output:
        for start, stop in pairwise(_block_bounds(X)):
            block = _block(X, start, stop)
            text = format_rows(
                labels[start:stop],
                None if qids is None else qids[start:stop],
                block.indptr[1:].astype(np.int64),
                block.indices.astype(np.int64) + (not zero_based),
                block.data,
            )
            for offset in range(0, len(text), _WRITE_BYTES):
                output.write(memoryview(text)[offset : offset + _WRITE_BYTES])


def _checked_matrix(X: Any) -> Any:
    """X as a CSR matrix or an array."""
    if not sp.issparse(X):
        X = _unmasked(X, "X")
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, but its shape is {X.shape}.")
    if not sp.issparse(X):
        return X
    if X.format != "csr":
        # SciPy converts without checking, and checks in place.
        try:
            X = X.copy()
            if hasattr(X, "check_format"):
                X.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"X is a malformed sparse matrix: {error}.") from None
        X = X.tocsr()
    indptr = X.indptr
    if (
        len(indptr) != X.shape[0] + 1
        or indptr[0] != 0
        or indptr[-1] > min(len(X.indices), len(X.data))
        or (indptr[1:] < indptr[:-1]).any()
    ):
        raise ValueError("X is a malformed CSR matrix: its indptr does not match its entries.")
    indices = X.indices[: indptr[-1]]
    if len(indices) and not 0 <= indices.min() <= indices.max() < X.shape[1]:
        raise ValueError(f"X is a malformed CSR matrix: an index lies outside its shape {X.shape}.")
    return X


def _block_bounds(X: Any) -> list[int]:
    n_rows, n_columns = X.shape
    if not sp.issparse(X):
        return [*range(0, n_rows, max(_BLOCK_ENTRIES // (n_columns + 1), 1)), n_rows]
    work = X.indptr + np.arange(n_rows + 1)
    return sorted({n_rows, *np.searchsorted(work, range(0, work[-1], _BLOCK_ENTRIES)).tolist()})


def _block(X: Any, start: int, stop: int) -> Any:
    """A copy of some rows as finite float64 CSR, with sorted indices that do not repeat."""
    if sp.issparse(X):
        entries = slice(X.indptr[start], X.indptr[stop])
        indptr = X.indptr[start : stop + 1] - X.indptr[start]
        arrays = (_as_floats(X.data[entries], "X"), X.indices[entries].copy(), indptr)
        block = sp.csr_matrix(arrays, shape=(stop - start, X.shape[1]))
        block.sum_duplicates()
    else:
        block = sp.csr_matrix(_as_floats(X[start:stop], "X"))
    if not np.isfinite(block.data).all():
        entry = np.isfinite(block.data).argmin()
        row = start + np.searchsorted(block.indptr, entry, side="right") - 1
        raise ValueError(f"X has NaN or infinity in row {row}, column {block.indices[entry]}.")
    return block


def _unmasked(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill them first.")
    return np.asarray(values)


def _as_floats(values: NDArray[Any], name: str) -> NDArray[np.float64]:
    """Always a copy. Text is refused even where it spells a number."""
    kind = values.dtype.kind
    if kind in "UST" or (kind == "O" and any(isinstance(v, str | bytes) for v in values.flat)):
        raise ValueError(f"{name} holds text, but svmlight holds only numbers; encode it first.")
    if kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    try:
        return values.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} has a missing or non-numeric value: {error}.") from None


def _one_per_row(values: ArrayLike, name: str, n_rows: int) -> NDArray[Any]:
    array = _unmasked(values, name)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows of X, "
            f"but its shape is {array.shape}."
        )
    return array.reshape(n_rows)


def _checked_labels(y: ArrayLike, n_rows: int) -> NDArray[np.float64]:
    labels = _as_floats(_one_per_row(y, "y", n_rows), "y")
    if not np.isfinite(labels).all():
        raise ValueError(f"y has NaN or infinity in row {np.isfinite(labels).argmin()}.")
    return labels


def _checked_qids(qid: ArrayLike, n_rows: int) -> NDArray[np.int64]:
    given = _one_per_row(qid, "qid", n_rows)
    floats = _as_floats(given, "qid")
    fits = floats == np.floor(floats)
    fits[fits] = (given[fits] >= -(2**63)) & (given[fits] < 2**63) if given.dtype != bool else True
    if not fits.all():
        row = fits.argmin()
        raise ValueError(f"qid must hold 64-bit integers, but row {row} has {given[row]}.")
    return given.astype(np.int64)
