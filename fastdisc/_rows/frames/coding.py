"""The distinct values of an Arrow array, and a code for each of its cells."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels.deferred import Deferred
from fastdisc._kernels.tables.codes import look_up
from fastdisc._rows.targets import read_only

kernels = Deferred("distinct")

# The kernels are several times quicker than Arrow, but a few rows are not worth loading Numba for.
_LEAST_ROWS = 20_000
# Many integers are put in order here, far sooner than a basis would sort them as Python's objects.
_LEAST_SORTED = 256


def coded_by_kernel(cells: Any) -> tuple[np.ndarray, list[Any], np.ndarray] | None:
    """The codes, the values, of which one may be None, and their counts.

    Only for a long column of text or integers, and not if it has very many values.
    """
    import pyarrow as pa

    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    is_integer = pa.types.is_integer(cells.type) and not cells.null_count
    if len(cells) < _LEAST_ROWS or not (is_text or is_integer):
        return None
    codes, found = np.empty(len(cells), np.int16), np.empty((2, kernels.MOST_VALUES), np.intp)
    found[1] = 0
    if is_text:
        count = kernels.code_text(*map(read_only, _text_of(cells)), codes, *found)
    else:
        integers = cells.to_numpy()
        bits = np.require(integers, np.int64, ["C", "A"]).view(np.uint64)
        count = kernels.code_integers(read_only(bits), codes, *found)
    if count < 0:
        return None
    firsts, counts = found[:, :count].copy()
    if is_text:
        return codes, cells.take(firsts).to_numpy(False).tolist(), counts
    values = integers[firsts]
    if count >= _LEAST_SORTED:
        order, ranks = values.argsort(), np.empty(count, np.int16)
        ranks[order] = np.arange(count)
        look_up(ranks, codes, codes)
        values, counts = values[order], counts[order]
    return codes, values.tolist(), counts


def _text_of(cells: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes, each cell's offset in them and then the end, and any marks of missing cells."""
    import pyarrow as pa

    _, offsets, text = cells.buffers()
    kind = np.dtype(np.int32 if pa.types.is_string(cells.type) else np.int64)
    offsets = np.frombuffer(offsets, kind, len(cells) + 1, cells.offset * kind.itemsize)
    is_missing = cells.is_null().to_numpy(False) if cells.null_count else np.empty(0, bool)
    return np.frombuffer(text or b"", np.uint8), np.require(offsets, np.int64, "A"), is_missing
