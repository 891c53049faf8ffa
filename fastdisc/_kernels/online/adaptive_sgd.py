"""Stochastic gradient descent on mean(s * loss) + alpha |w|^2 / 2, for columns that are not scaled.

Each column has its own step, learnt from the rows so far. After t rows, let it have had n
non-zeros, whose squares about its centre c sum to S. A row of weight s, whose loss has the
derivative g by the score, changes only the columns where its value x is not zero:

    step = 1 / (S / (pace * sqrt(n t)) + alpha t)
    w -= damping * s * g * step * (x - c) + step * alpha * (t / n) * w

`pace` is the intercept's step, which falls as rows are read, and the damping limits how far one
row can move its own score. docs/how-it-works/methods.md gives both formulas, and the reasons.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, rare_row_helper, row_helper, unlikely
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.layout import (
    CENTRE,
    COUNT,
    DECAY,
    MASS,
    N_STATISTICS,
    NON_ZEROS,
    ROWS,
    SCALED_MASS,
    SQUARES,
    STEP,
    SUM,
    WEIGHT,
    mass_of_row,
)
from fastdisc._kernels.online.rowwise import (
    NOTHING_AHEAD,
    cell,
    entries_of_stride,
    entry_at,
    look_ahead,
    prefetch_column,
    score_row,
    stride_at,
    strides,
)
from fastdisc._kernels.simd.lanes import (
    any_below,
    load,
    store,
    three_leading_bits,
    total,
    where_non_zero,
    zero_for,
)

# Thresholds on (x - c)^2 / S. Above the first, the column's step is recomputed; above the second,
# its weights also shrink. They are not round, so that round data never ties with them, which
# would let rounding error decide.
_NOTABLE, _JUMP = 0.2345678, 4.3456789


@rare_row_helper
def _observe_and_revise(
    table: np.ndarray,
    j: Any,
    x: float,
    bias: np.ndarray,
    t: float,
    pace: float,
    alpha: float,
    may_centre: bool,
) -> bool:
    """`_observe` for one value; also recomputes its column's step and centre if that is due.

    Returns whether the column's weights shrank.
    """
    n_outputs, at = bias.shape[1], table.shape[1] - N_STATISTICS
    centre, earlier = table[cell(table, j, at + CENTRE)], table[cell(table, j, at + SQUARES)]
    square = (x - centre) ** 2
    count = table[cell(table, j, at + COUNT)] + 1
    offset, squares = table[cell(table, j, at + SUM)] + (x - centre), earlier + square
    has_jumped = 0 < _JUMP * earlier < square
    if has_jumped:
        kept = math.sqrt(_JUMP * earlier / square)
        for field in range(at):
            removed = (1 - kept) * table[cell(table, j, field)]
            bias[field // n_outputs, field % n_outputs] += centre * removed
            table[cell(table, j, field)] *= kept
    if count == three_leading_bits(count) or _NOTABLE * earlier < square:
        move = offset / count if may_centre and count == t else -centre
        squares = 0.0 if may_centre and t == 1 else squares + move * (count * move - 2 * offset)
        offset -= count * move
        step = 1 / (squares / (pace * math.sqrt(count * t)) + alpha * t) if squares > 0 else 0.0
        table[cell(table, j, at + STEP)] = step
        table[cell(table, j, at + DECAY)] = step * alpha * t / count
        table[cell(table, j, at + CENTRE)] = centre + move
    table[cell(table, j, at + COUNT)], table[cell(table, j, at + SUM)] = count, offset
    table[cell(table, j, at + SQUARES)] = squares
    return has_jumped


@row_helper
def _observe(
    X: Matrix,
    row: Any,
    ahead: int,
    table: np.ndarray,
    at: int,
    bias: np.ndarray,
    t: float,
    pace: float,
    alpha: float,
    may_centre: bool,
) -> tuple[float, float, bool]:
    """Adds the row to the columns' statistics.

    Returns its number of non-zeros, their sum of step * (x - c)^2, and whether weights shrank.
    """
    non_zeros = sensitivity = zero_for(table)
    has_shrunk = False
    first, last = strides(X, row)
    for stride in range(first, last):
        j, x = stride_at(X, row, stride)
        prefetch_column(X, ahead, stride, table)
        one, centred = where_non_zero(x, 1.0), where_non_zero(x, x - load(table, j, at + CENTRE))
        square, earlier = centred * centred, load(table, j, at + SQUARES)
        count = load(table, j, at + COUNT) + one
        is_round = any_below(count, three_leading_bits(count) + one)
        if unlikely(is_round | any_below(_NOTABLE * earlier, square)):
            first_entry, last_entry = entries_of_stride(X, stride)
            for entry in range(first_entry, last_entry):
                column, value = entry_at(X, row, entry)
                if value != 0:
                    has_shrunk |= _observe_and_revise(
                        table, column, value, bias, t, pace, alpha, may_centre
                    )
            centred = where_non_zero(x, x - load(table, j, at + CENTRE))
            square = centred * centred
        else:
            store(table, j, at + COUNT, count)
            store(table, j, at + SUM, load(table, j, at + SUM) + centred)
            store(table, j, at + SQUARES, earlier + square)
        non_zeros, sensitivity = non_zeros + one, sensitivity + load(table, j, at + STEP) * square
    return total(non_zeros), total(sensitivity), has_shrunk


@cache
def adaptive_kernel(
    loss: Callable[..., Any], is_single: bool, is_averaged: bool
) -> Callable[..., Any]:
    def learn(
        X: Matrix,
        positions: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        table: np.ndarray,
        bias: np.ndarray,
        totals: np.ndarray,
        scores: np.ndarray,
        fit_intercept: bool,
        average: int,
        alpha: float,
        gain: float,
    ) -> tuple[int, float]:
        """Returns the rows done and their loss, which is NaN if a score was not finite."""
        n_outputs = 1 if is_single else len(scores)
        at = 2 * n_outputs if is_averaged else n_outputs
        t, mass, summed_loss = totals[ROWS], totals[MASS], 0.0
        weights, non_zeros = totals[WEIGHT], totals[NON_ZEROS]
        for turn in range(len(positions)):
            ahead = look_ahead(X, positions, turn)
            row, s = positions[turn], weight[turn]
            if not score_row(X, row, NOTHING_AHEAD, table, bias, 1.0, n_outputs, scores):
                return turn, math.nan
            if s == 0:
                continue
            # The loss is started first, so that the statistics' work hides its latency.
            own_loss, height = loss(scores, n_outputs, y[turn])
            t += 1
            weights += s
            pace = gain * t / (weights * math.sqrt(t + non_zeros))
            own_non_zeros, sensitivity, has_shrunk = _observe(
                X, row, ahead, table, at, bias, t, pace, alpha, fit_intercept
            )
            non_zeros += own_non_zeros
            bias_step = pace if fit_intercept else 0.0
            if unlikely(has_shrunk):
                score_row(X, row, ahead, table, bias, 1.0, n_outputs, scores)
                own_loss, height = loss(scores, n_outputs, y[turn])
            summed_loss += s * own_loss
            slope = 0.0
            for k in range(n_outputs):
                slope += scores[k] * scores[k]
            room = 2 * height + s * (sensitivity + bias_step) * slope
            damped = 2 * s * height / room if room > 0 else 0.0

            first, last = strides(X, row)
            for k in range(n_outputs):
                pull, shift = -damped * scores[k], zero_for(table)
                for stride in range(first, last):
                    j, x = stride_at(X, row, stride)
                    centre, w = load(table, j, at + CENTRE), load(table, j, k)
                    change = pull * (load(table, j, at + STEP) * (x - centre))
                    change = where_non_zero(x, change - load(table, j, at + DECAY) * w)
                    store(table, j, k, w + change)
                    if is_averaged:
                        lag = load(table, j, n_outputs + k)
                        store(table, j, n_outputs + k, lag + mass * change)
                    shift = shift + centre * change
                bias_change = pull * bias_step - total(shift)
                bias[0, k] += bias_change
                bias[1, k] += mass * bias_change
            mass += mass_of_row(t, average)
        totals[ROWS], totals[MASS], totals[SCALED_MASS] = t, mass, mass
        totals[WEIGHT], totals[NON_ZEROS] = weights, non_zeros
        return len(positions), summed_loss

    learn.__qualname__ = f"{loss.__name__}_adaptive_{is_single}_{is_averaged}"
    return kernel(learn, _nrt=False)
