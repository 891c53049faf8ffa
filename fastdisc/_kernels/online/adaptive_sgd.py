"""Stochastic gradient descent on mean(s * loss) + alpha |w|^2 / 2, for columns that are not scaled.

Each column has its own step and centre c, from `column_steps`. A row of weight s, whose loss has
the derivative g by the score, changes only the columns where its value x is not zero:

    w -= damping * s * g * step * (x - c) + decay * w

`pace` is the intercept's step, which falls as rows are read, and the damping limits how far one
row can move its own score. docs/how-it-works/methods.md gives both formulas, and the reasons.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, unlikely
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.column_steps import TURN, follow_revisions, observe_row, pace_at
from fastdisc._kernels.online.layout import (
    CENTRE,
    DECAY,
    MASS,
    NON_ZEROS,
    ROWS,
    SCALED_MASS,
    STEP,
    WEIGHT,
    mass_of_row,
)
from fastdisc._kernels.online.rowwise import (
    NOTHING_AHEAD,
    look_ahead,
    score_row,
    stride_at,
    strides,
)
from fastdisc._kernels.simd.lanes import load, store, total, where_non_zero, zero_for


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
        notes: np.ndarray,
        revisions: np.ndarray,
    ) -> tuple[int, float]:
        """Returns the rows done and their loss, which is NaN if a score was not finite.

        Dense rows come with `notes` and `revisions` from `observe_rows`.
        """
        n_outputs = 1 if is_single else len(scores)
        at = 2 * n_outputs if is_averaged else n_outputs
        t, mass, summed_loss = totals[ROWS], totals[MASS], 0.0
        weights, non_zeros = totals[WEIGHT], totals[NON_ZEROS]
        is_dense, revision = table.ndim == 3, 0
        for turn in range(len(positions)):
            ahead = look_ahead(X, positions, turn)
            row, s = positions[turn], weight[turn]
            if is_dense and revision < len(revisions) and revisions[revision, TURN] == turn:
                revision = follow_revisions(revisions, revision, turn, table, bias)
            fetched = ahead if is_dense else NOTHING_AHEAD
            if not score_row(X, row, fetched, table, bias, 1.0, n_outputs, scores):
                return turn, math.nan
            if s == 0:
                continue
            # The loss is started first, so that the statistics' work hides its latency.
            own_loss, height = loss(scores, n_outputs, y[turn])
            t += 1
            if table.ndim == 3:
                pace, sensitivity = notes[turn, 0], notes[turn, 1]
            else:
                weights += s
                pace = pace_at(t, weights, non_zeros, gain)
                own_non_zeros, sensitivity, n_shrunk = observe_row(
                    X, row, ahead, table, at, bias, t, pace, alpha, fit_intercept, revisions, 0
                )
                non_zeros += own_non_zeros
                if unlikely(n_shrunk > 0):
                    score_row(X, row, ahead, table, bias, 1.0, n_outputs, scores)
                    own_loss, height = loss(scores, n_outputs, y[turn])
            bias_step = pace if fit_intercept else 0.0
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
