"""Selecting rows by what they hold, which needs no memory for each row of a stream."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdisc._rows.chunked.source import ChunkedRows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block, RowSource, merged


def rows_where(
    rows: RowSource, is_kept: Callable[[Block], np.ndarray], n_classes: int
) -> RowSource:
    """Takes a pass. The result shares the source's tally."""

    def select(own: MemoryRows, *_: object) -> MemoryRows:
        return own.select(np.flatnonzero(own.map(is_kept))) if own.n_rows else own

    if rows.random_access is not None:
        return select(rows.random_access)
    assert isinstance(rows, ChunkedRows)
    chosen = rows._through(select)
    chosen._recounted(*chosen._fold(lambda _, own: own.class_totals(n_classes), merged))
    chosen.tally = rows.tally
    return chosen
