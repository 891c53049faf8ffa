"""The weighted mean of each expanded column in training, from which `explain` measures.

A stream or a sparse matrix finds it during one of the fit's passes, and other rows are read once
more. But a large dense fit reads them only about three times, so there it comes from a sample.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._rows.column_sums import column_sums
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import widened

#: Rows in memory are all read if they store no more values than this, or if the fit has read them
#: this often.
_VALUES_READ_IN_FULL, _PASSES_THAT_HIDE_ONE = 1 << 22, 10
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 21, 4096


def fitted_means(
    X: Any, data: Labelled, n_passes: float, rows: RowSource | None = None
) -> dict[str, Any]:
    """`column_means_` of a classifier. `rows` may be a shorter form of those of `data`.

    The two-class parts of a larger model get none, since that model keeps one for them all.
    """
    if isinstance(X, Part):
        return {}
    means = column_means(rows or data.rows, len(data.classes), n_passes)
    return {"column_means_": widened(means[:, None], data.columns, data.width)[:, 0]}


def column_means(rows: RowSource, n_classes: int, n_passes: float) -> np.ndarray:
    passing, held = getattr(rows, "passing_sums", None), rows.random_access
    if held is not None and held.known_class_moments is not None:
        sums = held.known_class_moments[:, :, 0].sum(axis=0)
    elif (sums := passing and passing.found) is None:
        sums = _sums_by_reading(rows, n_classes, n_passes)
    return np.asarray(sums[:-1] / sums[-1])


def _sums_by_reading(rows: RowSource, n_classes: int, n_passes: float) -> np.ndarray:
    """This is no part of the solver's work, and so is left out of the rows' tally."""
    tally, counted = rows.tally, rows.tally.rows
    is_small = rows.n_stored <= _VALUES_READ_IN_FULL
    is_cheap = is_small or rows.is_sparse or n_passes >= _PASSES_THAT_HIDE_ONE
    if rows.device is not None:
        sums = _sums_on_device(rows)
    else:
        read = rows if is_cheap else _sample(rows, n_classes)
        if not (sums := column_sums(read))[-1]:  # the sample has missed every row with any weight
            sums = column_sums(rows)
    tally.rows = counted
    return sums


def _sample(rows: RowSource, n_classes: int) -> RowSource:
    """The fit's own, if it drew one that is large enough."""
    held = rows.random_access
    if held and held.known_sample and held.known_sample.n_rows >= _LEAST_SAMPLE_ROWS:
        return held.known_sample
    count = max(_SAMPLE_VALUES * rows.n_rows // max(rows.n_stored, 1), _LEAST_SAMPLE_ROWS)
    return rows.some(count, n_classes, np.random.default_rng(0))


def _sums_on_device(rows: Any) -> np.ndarray:
    """From every row, since even a sample would have to come to the host."""
    device = rows.device
    parts = rows.sum(lambda block: (block.weight @ block.X, device.xp.sum(block.weight)))
    return np.append(*map(device.download, parts))
