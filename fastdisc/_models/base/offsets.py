"""Offsets at prediction: known amounts that are added to a row's scores."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.offsets import as_offset
from fastdisc._rows.device.arrays import to_host


def check_not_needed(model: Any) -> None:
    if "uses_offset_" in vars(model):
        raise ValueError(
            f"This {type(model).__name__} was fitted with an offset, so it needs one to score "
            "rows. Pass offset=, or put it in a stream's batches; offset=0 scores without one."
        )


def keyword(model: Any, offset: Any) -> dict[str, Any]:
    """The offset as an argument for the model's scoring methods, if there is one."""
    if offset is not None and not model._takes_offset:
        raise ValueError(f"{type(model).__name__} takes no offset. LogisticRegression does.")
    return {} if offset is None else {"offset": offset}


def for_scores(offset: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The offset, ready to be added to scores that have a column for each output."""
    return as_offset(to_host(offset), shape[0], max(shape[1], 2))
