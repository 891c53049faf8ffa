"""Dense data with many more columns than rows, fitted in the span of its rows.

The L2 penalty puts the best weights in that span. If the centred rows Z have ZZ' = LL', the rows
of L are the same rows in an orthonormal basis of it, so they give the same fit in fewer columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastdisc._objectives import costs
from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.storage import DenseStorage
from fastdisc._training import stopping
from fastdisc._training.directions import Descent
from fastdisc._training.starts.sample import RowStart

_MOST_ROWS, _LEAST_COLUMNS, _COLUMNS_PER_ROW = 4000, 200, 2
_TILE_ROWS, _TILE_COLUMNS, _MOST_VALUES_READ = 256, 512, 1 << 23
_ROWS_FOR_A_GUESS = 16
# Without the span, a fit takes about this many passes, times the root of its condition number.
_PASSES_IF_EASY = 12
_MOST_EXTRA_STEPS = 10


class Span:
    """`objective` is the problem in the span. Rounding blurs it, so it gives only a start."""

    def __init__(self, whole: LinearObjective, rows: MemoryRows, products: np.ndarray) -> None:
        self._whole = whole
        factor, pivots, rank, _ = lapack.dpstrf(products.T, overwrite_a=True)
        lower = np.tril(factor[:rank].T)
        self._corner, self._basis_rows = lower[:rank], pivots[:rank] - 1
        storage = DenseStorage(lower[pivots.argsort()])
        self.objective = replace(whole, rows=MemoryRows(storage, rows.pool, rows.targets))

    def solve(
        self,
        tol: float,
        max_iter: int,
        pace: float,
        rng: np.random.Generator,
        on_step: Callable[[float], None],
    ) -> np.ndarray:
        """Weights for all the columns."""
        objective = self.objective
        start = RowStart(objective, None, rng)
        descent = Descent(objective, start.point, "auto", start.ladder(), None, pace)
        n_steps = n_extra = 0
        while n_steps < max_iter and n_extra < _MOST_EXTRA_STEPS:
            _, value, gradient = descent.point
            # On all the columns, the penalty's bound is the only cheap evidence.
            if (
                stopping.by_penalty(objective.l2, descent.preconditioner, gradient)
                < tol * value / 2
            ):
                break
            n_extra += n_extra > 0 or descent.is_within(tol * value)
            if not descent.step():
                break
            n_steps += 1
            on_step(descent.point.value)
        return self._widened(descent.point.x)

    def _widened(self, x: np.ndarray) -> np.ndarray:
        rows, centres = self._whole.rows, self._whole.fit_intercept
        shares = np.zeros((rows.n_rows, x.shape[1] + 1))
        shares[self._basis_rows, :-1] = solve_triangular(
            self._corner, x[:-1], lower=True, trans="T", check_finite=False
        )
        if centres:  # centred shares of the rows are shares of the centred rows
            shares -= shares.mean(axis=0)
            shares[:, -1] = 1 / rows.n_rows

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            block.X.add_transposed_times(shares[block.start :][: len(block.y)], sums[0])

        (sums,) = rows.reduce(lambda: (np.zeros((rows.n_columns, shares.shape[1])),), add)
        coef, mean = sums[:, :-1], sums[:, -1]
        return self._whole.project(np.vstack([coef, x[-1] - mean @ coef]))


def span_of(objective: LinearObjective) -> Span | None:
    """None unless it is likely to be the quicker way."""
    rows = objective.rows
    is_wide = rows.n_columns >= max(_COLUMNS_PER_ROW * rows.n_rows, _LEAST_COLUMNS)
    if not (is_wide and objective.l2 and isinstance(rows, MemoryRows)):
        return None
    if rows.is_sparse or rows.n_rows > _MOST_ROWS:
        return None
    some = rows.read(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_GUESS + 1)).dense()
    centre = some.mean(axis=0, dtype=float) * objective.fit_intercept
    n_classes, spread = objective.loss.n_classes, np.square(some - centre).sum() / len(some)
    curvature = rows.class_totals(n_classes)[1].sum() / rows.n_rows / (n_classes + 2) * spread
    passes = _PASSES_IF_EASY * math.sqrt(1 + curvature / objective.l2)
    if not costs.span_cost(objective) < passes * costs.pass_cost(objective):
        return None
    products = _products(rows, centre)
    if objective.fit_intercept:
        for axis in (0, 1):
            products -= products.mean(axis=axis, keepdims=True)
    return Span(objective, rows, products) if 1e-200 < products.max() < 1e200 else None


def _products(rows: MemoryRows, centre: np.ndarray) -> np.ndarray:
    """Of every two rows, less `centre`, which keeps the digits that tell them apart."""
    products = np.zeros((rows.n_rows, rows.n_rows))
    most = min(_TILE_ROWS, _MOST_VALUES_READ // rows.n_columns + 1)
    size = math.ceil(rows.n_rows / math.ceil(rows.n_rows / most))
    tiles = [slice(start, start + size) for start in range(0, rows.n_rows, size)]

    def fill(pair: tuple[slice, slice]) -> None:
        first, second = pair
        blocks = [rows.read(tile).dense() for tile in pair[first is second :]]
        for start in range(0, rows.n_columns, _TILE_COLUMNS):
            rows.pool.check_abandoned()
            columns = slice(start, start + _TILE_COLUMNS)
            centred = [block[:, columns] - centre[columns] for block in blocks]
            products[first, second] += centred[0] @ centred[-1].T
        products[second, first] = products[first, second].T

    rows.pool.map(fill, list(combinations_with_replacement(tiles, 2)))
    rows.tally.rows += rows.n_rows * len(tiles)
    return products
