"""Turns a sum that is not finite into an error that names the cell or column behind it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from fastdisc._rows.containers import cell_error
from fastdisc._rows.device.device import Device
from fastdisc._rows.source import RowSource


@contextmanager
def explaining(
    rows: RowSource,
    names: np.ndarray | None,
    columns: np.ndarray | None,
    device: Device | None = None,
) -> Iterator[None]:
    """`rows` and `names` are those of all of X's columns, of which the fit uses `columns`."""
    from fastdisc._objectives.objective import NotFinite, SquaresOverflow

    with nullcontext() if device is None else device.in_use():
        try:
            yield
        except NotFinite:
            raise not_finite_error(rows, names) from None
        except SquaresOverflow as overflow:
            raise _too_large_error(overflow.args[0], columns) from None


def not_finite_error(rows: RowSource, names: np.ndarray | None) -> ValueError:
    """The error for a pass that met NaN or infinity."""
    return bad_cell_error(rows, names) or ValueError(
        "X or the weights are too large: sums over them overflow float64."
    )


def bad_cell_error(
    rows: RowSource, names: np.ndarray | None, owner: str = "X"
) -> ValueError | None:
    """The error that names the first NaN or infinity, if there is one."""
    cell = rows.first_bad_cell()
    return None if cell is None else cell_error(*cell, names, owner)


def _too_large_error(column: int, columns: np.ndarray | None) -> ValueError:
    """The error for an overflow in a column, given by its position among `columns`, if any."""
    if columns is not None and column < len(columns):
        column = columns[column]
    return ValueError(f"Column {column} of X is too large: its weighted squares overflow.")
