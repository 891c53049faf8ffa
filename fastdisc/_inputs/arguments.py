"""Checks on constructor arguments, and on the size of the model that they imply."""

from __future__ import annotations

import sys
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastdisc._rows.containers import machine_memory

# The gradient, the step, the preconditioner, L-BFGS's memory and their temporaries.
_WORKING_COPIES = 24


def check_number(name: str, value: Any, low: float, high: float, wanted: str) -> float:
    with suppress(OverflowError):  # an integer can be beyond every float
        if isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high:
            return float(value)
    raise ValueError(f"{name} must be {wanted}, got {value!r}.")


def check_positive(name: str, value: Any) -> float:
    return check_number(name, value, sys.float_info.min, sys.float_info.max, "above 0")


def check_count(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, Integral | np.bool_) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}.")
    return int(value)


def check_average(value: Any) -> int:
    """The row at which averaging begins, counting from 1; 0 for never."""
    if not isinstance(value, Integral | np.bool_) or not 0 <= int(value) < 2**63:
        raise ValueError(f"average must be True, False or the row to begin at, got {value!r}.")
    return int(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def make_generator(random_state: Any) -> np.random.Generator:
    """None is a fixed seed, so that a fit is repeatable by default."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(
        0 if random_state is None else check_count("random_state", random_state)
    )


def check_weights_fit(n_columns: int, n_outputs: int, copies: int = _WORKING_COPIES) -> None:
    size, memory = 8 * n_columns * n_outputs, machine_memory()
    if size * copies > memory:
        classes = f" and y has {n_outputs:,} classes" * (n_outputs > 2)
        raise ValueError(
            f"X has {n_columns:,} columns{classes}, so the weights would take {size / 1e9:,.1f} GB "
            f"and the fit about {size * copies / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB of memory. Renumber or hash the columns into a smaller range."
        )
