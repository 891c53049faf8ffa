"""Offsets at prediction: known amounts that are added to a row's scores."""

from __future__ import annotations

from typing import Any

import numpy as np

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
    n_rows, n_outputs = shape
    try:
        values = np.asarray(to_host(offset))
        values = values.astype(float, casting="unsafe" if values.dtype == object else "same_kind")
    except (TypeError, ValueError) as error:
        raise ValueError(f"offset must hold numbers: {error}.") from None
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0, 0]
        raise ValueError(f"offset is NaN or infinite at row {row}, counting from 0.")
    if not values.ndim or values.shape == shape:
        return values
    if n_outputs == 1 and values.shape == (n_rows,):
        return values[:, None]
    if n_outputs == 1 and values.shape == (n_rows, 2):
        return values[:, 1:] - values[:, :1]
    wanted = "row" if n_outputs == 1 else "row and class"
    raise ValueError(
        f"offset must have a value for each {wanted}, in the shape "
        f"{shape[: 1 + (n_outputs > 1)]}, but has the shape {values.shape}."
    )
