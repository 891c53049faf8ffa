"""Checks on the arguments of `cg` and `minimize`."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.linalg.blas import dnrm2


def length_of(vector: np.ndarray) -> float:
    """The Euclidean norm, even where the squares would underflow or overflow."""
    return float(dnrm2(vector.ravel())) if vector.size else 0.0


def check_real(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {dtype}.")


def finite_copy(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    check_real(name, array.dtype)
    if not np.isfinite(array).all():
        position = np.isfinite(array).argmin()
        raise ValueError(f"{name} contains NaN or infinity at position {position}.")
    return np.array(array, dtype=float, order="C")


def check_tolerance(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number, 0 or more, got {value!r}.")
    return float(value)


def check_maxiter(value: Any, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"maxiter must be None or an integer of 0 or more, got {value!r}.")
    return int(value)
