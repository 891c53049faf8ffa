"""Labels, query ids and groups as arrays, in which a missing value stays missing."""

from __future__ import annotations

from typing import Any

import numpy as np


def as_cells(values: Any) -> np.ndarray:
    """Like np.asarray, which would drop a mask, and make the text "nan" of NaN among text."""
    array = np.asarray(values)
    if array is values and array.dtype.kind != "T":
        return array
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.array(values.tolist(), object)
    kind = array.dtype.kind
    has_nan_text = kind in "SU" and (array == np.array("nan", kind)).any()
    if has_nan_text or hasattr(array.dtype, "na_object"):
        cells = np.array(values, object)
        if first_missing(cells) is not None:
            return cells
    return array


def is_missing(value: Any) -> bool:
    """NaN, NaT and pandas' NA are the values that do not equal themselves."""
    return value is None or (value == value) not in {True}


def first_missing(cells: np.ndarray) -> int | None:
    if cells.dtype.kind == "O":
        return next((row for row, cell in enumerate(cells.flat) if is_missing(cell)), None)
    if cells.dtype.kind in "fmM" and (is_absent := cells != cells).any():
        return int(is_absent.argmax())
    return None


def check_present(cells: np.ndarray, name: str) -> None:
    if (row := first_missing(cells)) is not None:
        raise ValueError(f"{name} is missing (NaN or None) at row {row}.")
