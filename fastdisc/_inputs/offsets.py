"""An offset: a known number that is added to each of a row's scores, and never fitted."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._rows.containers import is_real
from fastdisc._rows.device.arrays import check_on_host


def as_offset(offset: Any, n_rows: int, n_classes: int) -> Any:
    """As float64 rows by outputs, or None for None. With two classes there is one output."""
    if offset is None:
        return None
    values, n_outputs = as_real(offset, "offset"), 1 if n_classes == 2 else n_classes
    if values.ndim == 0:
        values = np.full((n_rows, n_outputs), values)
    elif n_classes == 2 and values.shape == (n_rows, 2):
        values = values[:, 1:] - values[:, :1]
    elif n_classes == 2 and values.shape == (n_rows,):
        values = values[:, None]
    if values.shape != (n_rows, n_outputs):
        wanted = f"({n_rows}, {n_classes}), a column for each class"
        raise ValueError(
            f"offset has the shape {np.shape(offset)}, but {n_rows} rows and {n_classes} classes "
            f"need {f'({n_rows},)' if n_classes == 2 else wanted}. A class without any weight "
            "is left out of the fit, and has no column."
        )
    check_finite(values, "offset")
    return np.require(values, np.float64, ["C", "A"])


def as_real(values: Any, name: str) -> np.ndarray:
    """In float64, with NaN for a missing or masked cell."""
    check_on_host(values, name)
    try:
        if (array := np.asanyarray(values)).dtype.kind != "O" and not is_real(array.dtype):
            raise TypeError(f"got {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers, with none missing: {error}.") from None


def check_finite(values: np.ndarray, name: str) -> None:
    """`values` has two axes."""
    if not (is_finite := np.isfinite(values)).all():
        row, column = np.argwhere(~is_finite)[0]
        cause = "NaN" if np.isnan(values[row, column]) else "infinite"
        raise ValueError(f"{name} is {cause} at row {row}, counting from 0.")
