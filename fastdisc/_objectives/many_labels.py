"""A two-class logistic loss for each of many labels, all from the same read of the rows.

Label k's loss is sum_i weight_i factor_k(Y_ik) log(1 + exp(-t_ik s_ik)), for the scores S = X W + b
and t = 2 Y - 1. Points here have a row for each label: its coefficients, and then its intercept.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.deferred import Deferred
from fastdisc._rows.memory import MemoryRows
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


def _is_for_blas(rows: RowSource, n_labels: int) -> bool:
    return not (rows.is_sparse or rows.matrix_type.suits_loops(rows.n_columns, n_labels))


def _sums_over(
    rows: RowSource,
    x: np.ndarray,
    factors: np.ndarray,
    flags_of: Callable[[Block], np.ndarray],
    dtype: Any,
    with_means: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """By label: the kernel's three sums; and X' times the slopes, and perhaps the curvatures.

    `flags_of` gives a block's labels by rows. Only BLAS multiplies in `dtype`.
    """
    count, width, is_for_blas = len(x), rows.n_columns, _is_for_blas(rows, len(x))
    dtype = dtype if is_for_blas else np.float64
    coef, intercept = np.ascontiguousarray(x[:, :-1].T, dtype), x[:, -1].astype(dtype)
    factors, is_constant, n_kinds = factors.astype(dtype), not coef.any(), 1 + with_means

    def add(sums: tuple[np.ndarray, ...], block: Block) -> None:
        values = np.empty((2, count, block.X.n_rows), dtype)
        X = block.X.dense().astype(dtype, copy=False) if is_for_blas else None
        if is_constant:
            values[0] = 0
        elif X is None:
            values[0] = block.X.times(coef).T
        else:
            np.matmul(coef.T, X.T, out=values[0])
        weight = block.weight.astype(dtype)
        logistic_by_label(
            values[0], intercept, flags_of(block), weight, factors, values[1], sums[0]
        )
        for own, products in zip(values, sums[1:], strict=False):
            if X is None:
                block.X.add_transposed_times(own.T, products)
            else:
                products += X.T @ own.T

    def zeros() -> tuple[np.ndarray, ...]:
        order = "C" if is_for_blas else rows.matrix_type.weight_order
        products = (np.zeros((width, count), order=order) for _ in range(n_kinds))
        return np.zeros((count, 3)), *products

    by_label, *products = rows.reduce(zeros, add)
    return by_label, np.array([own.T for own in products])


def _label_sums(by_label: np.ndarray, products: np.ndarray) -> LabelSums:
    loss, slope, total = by_label[:, 0], by_label[:, 1], np.maximum(by_label[:, 2], 1e-300)
    mean = products[1] / total[:, None] if len(products) > 1 else None
    return LabelSums(loss, np.column_stack([products[0], slope]), total, mean)


class SharedLosses(Protocol):
    def gains_by_float32(self, labels: np.ndarray) -> bool: ...

    def sums(self, x: np.ndarray, labels: np.ndarray, dtype: Any, with_means: bool) -> LabelSums:
        """For these labels, in one pass, which may multiply in `dtype`."""


class LabelLosses:
    """Y is rows by labels, and stores only the ones.

    A label's two `factors` multiply the weight of a row where it is unset, and set.
    """

    def __init__(self, rows: RowSource, Y: sp.csr_array, factors: np.ndarray) -> None:
        self._rows, self._Y, self._factors = rows, Y, factors

    @cached_property
    def _tiles(self) -> RowSource:
        return self._rows.tiled(_TILE_ROWS, _TASKS)

    def gains_by_float32(self, labels: np.ndarray) -> bool:
        return _is_for_blas(self._rows, len(labels))

    def sums(self, x: np.ndarray, labels: np.ndarray, dtype: Any, with_means: bool) -> LabelSums:
        count, Y = len(labels), self._Y
        # The other labels are all written to one spare place.
        places = np.full(Y.shape[1], count)
        places[labels] = np.arange(count)

        def flags_of(block: Block) -> np.ndarray:
            n_rows = block.X.n_rows
            starts = Y.indptr[block.start : block.start + n_rows + 1]
            is_set = np.zeros((count + 1, n_rows), np.uint8)
            rows = np.repeat(np.arange(n_rows), np.diff(starts))
            is_set[places[Y.indices[starts[0] : starts[-1]]], rows] = 1
            return is_set

        is_tiled = self._rows.is_sparse or _is_for_blas(self._rows, count)
        rows = self._tiles if is_tiled else self._rows.for_products(count)
        return _label_sums(*_sums_over(rows, x, self._factors[labels], flags_of, dtype, with_means))


class PairLosses:
    """Label k is unset in the class `pairs[k, 0]`, set in `pairs[k, 1]`, and has no other rows."""

    def __init__(self, rows: MemoryRows, pairs: np.ndarray, factors: np.ndarray) -> None:
        self._rows, self._pairs, self._factors, y = rows, pairs, factors, rows.targets.y
        self._members = np.split(y.argsort(kind="stable"), np.bincount(y).cumsum()[:-1])

    def gains_by_float32(self, labels: np.ndarray) -> bool:
        return _is_for_blas(self._rows, np.bincount(self._pairs[labels].ravel()).max())

    def sums(self, x: np.ndarray, labels: np.ndarray, dtype: Any, with_means: bool) -> LabelSums:
        pairs, factors = self._pairs[labels], self._factors[labels]
        by_label, products = np.zeros((len(x), 3)), np.zeros((1 + with_means, *x[:, :-1].shape))
        for code in np.unique(pairs):
            own, sides = np.nonzero(pairs == code)
            flags_of = partial(_for_each_row, sides.astype(np.uint8))
            rows = self._rows.select(self._members[code]).for_products(len(own))
            found = _sums_over(rows, x[own], factors[own], flags_of, dtype, with_means)
            by_label[own] += found[0]
            products[:, own] += found[1]
        return _label_sums(by_label, products)


def _for_each_row(flags: np.ndarray, block: Block) -> np.ndarray:
    return flags[:, None].repeat(block.X.n_rows, axis=1)
