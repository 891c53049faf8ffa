"""The weighted mean of each expanded column in training, from which `explain` measures.

A large dense fit reads its rows only three or four times, and a stream's every read is dear. One
more read would show, so there the mean comes from a sample.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.storage import widened

#: Rows in memory are all read if they store no more values than this, or if the fit has read them
#: this often.
_VALUES_READ_IN_FULL, _PASSES_THAT_HIDE_ONE = 1 << 22, 10
_SAMPLE_VALUES, _LEAST_SAMPLE_ROWS = 1 << 21, 4096


def fitted_means(
    X: Any, data: Labelled, n_passes: float, rows: RowSource | None = None
) -> dict[str, np.ndarray]:
    """`column_means_` of a classifier. `rows` may be a shorter form of those of `data`.

    The two-class parts of a larger model get none, since that model keeps one for them all.
    """
    if isinstance(X, Part):
        return {}
    means = column_means(rows or data.rows, len(data.classes), n_passes)
    return {"column_means_": widened(means[:, None], data.columns, data.width)[:, 0]}


def column_means(rows: RowSource, n_classes: int, n_passes: float) -> np.ndarray:
    """It is no part of the solver's work, and so is left out of the rows' tally."""
    tally, counted = rows.tally, rows.tally.rows
    is_small = rows.n_stored <= _VALUES_READ_IN_FULL
    is_cheap = is_small or rows.is_sparse or n_passes >= _PASSES_THAT_HIDE_ONE
    read = rows
    if rows.random_access is None or not is_cheap:
        count = max(_SAMPLE_VALUES * rows.n_rows // max(rows.n_stored, 1), _LEAST_SAMPLE_ROWS)
        read = rows.some(rows.n_rows if is_small else count, n_classes, np.random.default_rng(0))
    sums, total = _weighted_sums(read)
    if not total:  # the sample has missed the few rows with any weight
        sums, total = _weighted_sums(rows)
    tally.rows = counted
    return sums[:, 0] / total


def _weighted_sums(rows: RowSource) -> tuple[np.ndarray, np.ndarray]:
    def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
        of_columns, total = sums
        block.X.add_transposed_times(np.array(block.weight)[:, None], of_columns)
        total += block.weight.sum()

    width = rows.n_columns
    return rows.for_products(1).reduce(lambda: (np.zeros((width, 1)), np.zeros(())), add)
