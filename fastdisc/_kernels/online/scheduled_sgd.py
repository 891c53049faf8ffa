"""Stochastic gradient descent on mean(s * loss) + alpha |w|^2 / 2, with one step for all columns.

A row x of weight s, whose loss has the derivative g by the score, gives

    w = (1 - eta alpha) w - eta s g x

w is stored as a scalar factor times a vector, so the penalty changes only that factor and a sparse
row costs only its non-zeros (Bottou, 2012, "Stochastic gradient descent tricks").
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.layout import MASS, ROWS, SCALE, SCALED_MASS, mass_of_row
from fastdisc._kernels.online.rowwise import add_row, look_ahead, score_row

# The factor must stay clear of underflow. An average also loses a digit each time it falls tenfold.
_LEAST_SCALE, _LEAST_AVERAGED_SCALE = 1e-100, 1e-6


@cache
def scheduled_kernel(loss: Callable[..., Any], is_single: bool) -> Callable[..., Any]:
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
        eta0: float,
        slowing: float,
        power: float,
    ) -> tuple[int, float]:
        """After t rows the step is eta0 / (1 + slowing * t) ** power.

        Returns the rows done and their loss, which is NaN if a score was not finite. The penalty
        only shrinks the factor; when that gets too small, this returns early, so that the caller
        can multiply it into the weights.
        """
        n_outputs = 1 if is_single else len(scores)
        t, scale = totals[ROWS], totals[SCALE]
        mass, scaled_mass = totals[MASS], totals[SCALED_MASS]
        least_scale = _LEAST_AVERAGED_SCALE if average else _LEAST_SCALE
        total, done = 0.0, 0
        while done < len(positions) and scale >= least_scale:
            ahead = look_ahead(X, positions, done)
            row, label, s = positions[done], y[done], weight[done]
            done += 1
            if not score_row(X, row, ahead, table, bias, scale, n_outputs, scores):
                return done, math.nan
            if s == 0:
                continue
            total += s * loss(scores, n_outputs, label)[0]
            age = 1.0 + slowing * t
            eta = eta0 / (age if power == 1 else math.sqrt(age) if power == 0.5 else age**power)
            scale *= 1.0 - eta * alpha
            for k in range(n_outputs):
                if scores[k] != 0:
                    step = -eta * s * scores[k]
                    add_row(X, row, table, k, step / scale)
                    if average and scaled_mass > 0:
                        add_row(X, row, table, n_outputs + k, scaled_mass * step / scale)
                    if fit_intercept:
                        bias[0, k] += step
                        bias[1, k] += mass * step
            t += 1
            mass += mass_of_row(t, average)
            scaled_mass += mass_of_row(t, average) * scale
        totals[ROWS], totals[SCALE] = t, scale
        totals[MASS], totals[SCALED_MASS] = mass, scaled_mass
        return done, total

    learn.__qualname__ = f"{loss.__name__}_scheduled_{is_single}"
    return kernel(learn, _nrt=False)
