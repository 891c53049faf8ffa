"""Turns a sum that is not finite into an error that names the cell or column behind it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastdisc._objectives.linear import SquaresOverflow
from fastdisc._rows.containers import column_names, not_finite_error, too_large_error
from fastdisc._rows.source import RowSource
from fastdisc._training.starts.sample import NotFinite


@contextmanager
def explaining(rows: RowSource, X: Any, columns: np.ndarray | None) -> Iterator[None]:
    """Names the cell or column behind a sum that is not finite. `rows` are X's, as given."""
    try:
        yield
    except NotFinite:
        raise not_finite_error(rows, column_names(X)) from None
    except SquaresOverflow as overflow:
        raise too_large_error(overflow.args[0], columns) from None
