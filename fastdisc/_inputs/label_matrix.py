"""Many labels a row: a 0/1 matrix with a column for each label."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastdisc._rows.containers import as_storage, is_real
from fastdisc._rows.device.arrays import check_on_host
from fastdisc._rows.pool import Pool


def is_label_matrix(y: Any) -> bool:
    """A single dense column is an ordinary y."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | set | np.ndarray) and len(y[0]) != 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and (shape[1] > 1 or sp.issparse(y))


def as_label_matrix(Y: Any, n_rows: int | None = None) -> sp.csr_array:
    """A copy that stores only the ones, each once."""
    advice = "sklearn.preprocessing.MultiLabelBinarizer makes one from lists of labels."
    check_on_host(Y, "y")
    if sp.issparse(Y):
        with Pool(1) as pool:
            as_storage(Y, pool, may_be_empty=True)  # SciPy trusts the indices
    else:
        try:
            Y = np.asarray(Y)
            if Y.ndim != 2 or not (Y.dtype.kind == "O" or is_real(Y.dtype)):
                raise ValueError
            Y = Y if Y.dtype.kind in "biu" else Y.astype(float)
        except (TypeError, ValueError):
            raise ValueError(f"For many labels a row, y must be a 0/1 matrix. {advice}") from None
    Y = sp.csr_array(Y, copy=True)
    Y.sum_duplicates()
    Y.eliminate_zeros()
    if (is_wrong := Y.data != 1).any():
        entry = int(is_wrong.argmax())
        raise ValueError(
            f"For many labels a row, y must be a 0/1 matrix, but it holds {Y.data[entry]} at row "
            f"{Y.indptr.searchsorted(entry, 'right') - 1}, column {Y.indices[entry]}, counting "
            f"from 0. {advice}"
        )
    if n_rows is not None and Y.shape[0] != n_rows:
        raise ValueError(f"y has {Y.shape[0]} rows, but X has {n_rows}.")
    return Y.astype(np.int8)
