"""A two-class logistic loss for each of many labels, all from the same read of the rows.

Label k's loss is sum_i weight_i factor_k(Y_ik) log(1 + exp(-t_ik s_ik)), for the scores S = X W + b
and t = 2 Y - 1. Points here have a row for each label: its coefficients, and then its intercept.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.deferred import Deferred
from fastdisc._rows.source import Block, RowSource

logistic_by_label = Deferred("solver.many_labels:logistic_by_label")

_TILE_ROWS, _TASKS = 512, 8


class LabelSums(NamedTuple):
    """Each field has an entry for each label."""

    loss: np.ndarray
    gradient: np.ndarray
    #: The intercept's curvature.
    total: np.ndarray
    #: The columns' means, weighted by curvature, if they were asked for.
    mean: np.ndarray | None


@dataclass(frozen=True)
class LabelLosses:
    rows: RowSource
    #: Rows by labels, storing only the ones.
    Y: sp.csr_array
    #: For each label, what multiplies the weight of a row where it is unset, and set.
    factors: np.ndarray

    @cached_property
    def _tiles(self) -> RowSource:
        return self.rows.tiled(_TILE_ROWS, _TASKS)

    def sums(self, x: np.ndarray, labels: np.ndarray, dtype: Any, with_means: bool) -> LabelSums:
        """For these labels, in one pass. Dense rows are multiplied in `dtype`."""
        dtype = np.float64 if self.rows.is_sparse else dtype
        count, width = len(labels), self.rows.n_columns
        coef, intercept = np.ascontiguousarray(x[:, :-1].T, dtype), x[:, -1].astype(dtype)
        factors, Y = self.factors[labels].astype(dtype), self.Y
        # The other labels are all written to one spare place.
        places = np.full(Y.shape[1], count)
        places[labels] = np.arange(count)
        is_constant, n_products = not coef.any(), count * (1 + with_means)

        def add(sums: tuple[np.ndarray, np.ndarray], block: Block) -> None:
            n_rows = block.X.n_rows
            starts = Y.indptr[block.start : block.start + n_rows + 1]
            is_set = np.zeros((count + 1, n_rows), np.uint8)
            rows = np.repeat(np.arange(n_rows), np.diff(starts))
            is_set[places[Y.indices[starts[0] : starts[-1]]], rows] = 1
            values = np.zeros((2 * count, n_rows), dtype)
            X = None if block.X.is_sparse else block.X.dense().astype(dtype, copy=False)
            if X is None:
                values[:count] = block.X.times(coef).T
            elif not is_constant:
                np.matmul(coef.T, X.T, out=values[:count])
            weight = block.weight.astype(dtype)
            logistic_by_label(
                values[:count], intercept, is_set, weight, factors, values[count:], sums[0]
            )
            if X is None:
                block.X.add_transposed_times(values[:n_products].T, sums[1])
            else:
                np.add(sums[1], X.T @ values[:n_products].T, out=sums[1])

        by_label, products = self._tiles.reduce(
            lambda: (np.zeros((count, 3)), np.zeros((width, n_products))), add
        )
        loss, slope, total = by_label[:, 0], by_label[:, 1], np.maximum(by_label[:, 2], 1e-300)
        mean = products.T[count:] / total[:, None] if with_means else None
        return LabelSums(loss, np.column_stack([products.T[:count], slope]), total, mean)
