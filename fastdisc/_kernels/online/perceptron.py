"""The perceptron: learns a separating hyperplane by correcting one mistake at a time.

A row x of weight s and sign y = +-1 is a mistake if y (w.x + w0) <= margin. Then w += eta s y x
and w0 += eta s y. With many classes, either each has such an output (one-vs-rest), or the true
class gains eta s x and the best wrong one loses it (the linear machine).

Rosenblatt, 1958, "The perceptron: a probabilistic model for information storage and organization
in the brain".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, row_helper, strict_row_helper
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.layout import MASS, ROWS, SCALED_MASS, mass_of_row
from fastdisc._kernels.online.rowwise import add_row, cell, entries, entry_at, look_ahead, score_row

# Decimal data gives ties that rounding decides. Scores within this many times eta of a tie are
# summed again from left to right, so that dense rows, sparse rows and the textbook decide alike.
_CLOSE_CALL = 1e-7


@strict_row_helper
def _multiply_in_order(X: Matrix, row: Any, table: np.ndarray, scores: np.ndarray) -> None:
    first, last = entries(X, row)
    for k in range(len(scores)):
        scores[k] = 0.0
        for entry in range(first, last):
            j, x = entry_at(X, row, entry)
            scores[k] += x * table[cell(table, j, k)]


@row_helper
def one_vs_rest(scores: np.ndarray, n_outputs: int, label: int, margin: float) -> float:
    """Replaces each score by its update's sign, -1, 0 or 1. Returns the least distance to a tie."""
    closest = math.inf
    for k in range(n_outputs):
        sign = 1.0 if label == (1 if n_outputs == 1 else k) else -1.0
        lead = sign * scores[k] - margin
        closest = min(closest, abs(lead))
        scores[k] = sign if lead <= 0 else 0.0
    return closest


@row_helper
def joint(scores: np.ndarray, n_outputs: int, label: int, margin: float) -> float:
    """Like `one_vs_rest`, but moves only the true class and the first best wrong one."""
    own = scores[label]
    scores[label] = best = second = -math.inf
    rival = 0
    for k in range(n_outputs):
        second = max(second, min(best, scores[k]))
        rival = k if scores[k] > best else rival
        best = max(best, scores[k])
        scores[k] = 0.0
    lead = own - best - margin
    if lead <= 0:
        scores[label], scores[rival] = 1.0, -1.0
    return min(abs(lead), best - second)


@cache
def perceptron_kernel(judge: Callable[..., float], is_single: bool) -> Callable[..., Any]:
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
        eta: float,
        margin: float,
    ) -> tuple[int, float]:
        """Returns the rows done and the mistakes, which are NaN if a score was not finite."""
        n_outputs = 1 if is_single else len(scores)
        t, mass, mistakes = totals[ROWS], totals[MASS], 0.0
        for turn in range(len(positions)):
            ahead = look_ahead(X, positions, turn)
            row = positions[turn]
            if not score_row(X, row, ahead, table, bias, 1.0, n_outputs, scores):
                return turn, math.nan
            if weight[turn] == 0:
                continue
            if judge(scores, n_outputs, y[turn], margin) <= _CLOSE_CALL * eta:
                _multiply_in_order(X, row, table, scores)
                for k in range(n_outputs):
                    scores[k] += bias[0, k]
                judge(scores, n_outputs, y[turn], margin)
            is_mistake = False
            for k in range(n_outputs):
                if scores[k] != 0:
                    is_mistake = True
                    step = math.copysign(eta * weight[turn], scores[k])
                    add_row(X, row, table, k, step)
                    if average and mass > 0:
                        add_row(X, row, table, n_outputs + k, mass * step)
                    if fit_intercept:
                        bias[0, k] += step
                        bias[1, k] += mass * step
            mistakes += is_mistake
            t += 1
            mass += mass_of_row(t, average)
        totals[ROWS], totals[MASS], totals[SCALED_MASS] = t, mass, mass
        return len(positions), mistakes

    learn.__qualname__ = f"{judge.__name__}_perceptron_{is_single}"
    return kernel(learn, _nrt=False)
