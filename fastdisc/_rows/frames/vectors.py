"""A column of vectors, such as embeddings, as a matrix."""

from __future__ import annotations

import numpy as np

from fastdisc._rows.frames.columns import REAL_KINDS, Column, Kind, ValuesColumn


def vectors_of(column: Column, length: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A row for each cell that is there, and which cells are missing. `length` is that in training.

    Arrow's values keep their type and are not copied.
    """
    if column.kind is Kind.EMPTY and length:
        is_values = isinstance(column, ValuesColumn)
        n_rows = len(column.distinct.codes if is_values else column.arrow)
        return np.empty((0, length)), np.ones(n_rows, bool)
    if column.kind is not Kind.VECTOR:
        raise column.error(f"holds {column.kind.value}, where lists of numbers are needed")
    values, lengths, is_missing = _flat(column)
    rows, length = np.flatnonzero(~is_missing), length or int(lengths[0])
    if not length:
        raise column.error("holds an empty list", int(rows[0]), "Make it a missing cell.")
    if (is_odd := lengths != length).any():
        problem = f"holds lists of {length} numbers, but has one of {lengths[is_odd.argmax()]}"
        raise column.error(problem, int(rows[is_odd.argmax()]))
    block = values.reshape(len(rows), length)
    if not (is_finite := np.isfinite(block).all(axis=1)).all():
        advice = "Only a whole cell may be missing."
        problem = "holds a list with NaN, infinity or a null in it"
        raise column.error(problem, int(rows[is_finite.argmin()]), advice)
    return block, is_missing


def _flat(column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the values, the length of each cell that is there, and which are not."""
    if not isinstance(column, ValuesColumn):
        cells = column.arrow
        lengths = cells.value_lengths().drop_null().to_numpy()
        return cells.flatten().to_numpy(False), lengths, cells.is_null().to_numpy(False)
    there = [cell for cell in column.cells if cell is not None]
    try:
        values = np.concatenate(there)
        values = values if values.dtype.kind in REAL_KINDS else values.astype(float)
    except (TypeError, ValueError) as error:
        raise column.error(f"holds lists that are not all numbers ({error})") from None
    return values, np.array([*map(len, there)]), np.array([cell is None for cell in column.cells])
