"""A model's lazy outputs for a Dask collection whose rows each have an offset."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastdisc._rows.chunked.dask_chunks import (
    _cut_like,
    _in_row_blocks,
    _measured,
    _shares_partitions,
)
from fastdisc._rows.chunked.dask_order import warn_of_outputs, warn_of_pairing


def lazily_with_offset(
    function: Callable[[Any, Any], np.ndarray], X: Any, offset: Any, empty: np.ndarray
) -> Any:
    """A Dask array of `function` of each block and its offsets. `empty` is that of no rows."""
    X = _in_row_blocks(X)
    warn_of_outputs(X)
    if _shares_partitions(X, offset):
        return X.map_partitions(function, offset, meta=empty, enforce_metadata=False)
    warn_of_pairing(X, {"offset": offset})
    blocks, lengths = _measured(X)
    cuts, job = _cut_like(offset, [0, *accumulate(lengths)], "offset"), dask.delayed(function)
    return da.concatenate(
        [
            da.from_delayed(job(block, cut), (length, *empty.shape[1:]), meta=empty)
            for block, cut, length in zip(blocks, cuts, lengths, strict=True)
        ]
    )
