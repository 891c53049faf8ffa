"""Minimises a `Quadratic` plus sum_e threshold_e |w_e|, which is a lasso problem.

Coordinate descent finds which weights are 0 and the signs of the others (Friedman, Hastie and
Tibshirani, 2010). With those fixed the problem is a linear system, whose solution does not suffer
from correlated columns as sweeps do.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import numpy as np

from fastdisc._training.l1.quadratics import Quadratic

_MOST_ROUNDS, _MOST_DROPS, _MOST_SWAPS = 20, 12, 100
_LEAST_PULL = 1e-9
# Linear systems in one round, if they are solved directly and if not.
_MOST_SYSTEMS = {True: 30, False: 3}
# Sweeps end at this share of the first one's progress.
_ROUGH = 3e-3
# Rounds end when one adds this share to the gain, or this share of the target.
_SETTLED, _NEGLIGIBLE = {True: 1e-6, False: 0.3}, 1e-6


class Proposal(NamedTuple):
    weights: np.ndarray
    #: How far the model falls; above the target, perhaps only a part of that.
    gain: float
    #: False if the work ran out first, so that `gain` may understate what is possible.
    is_solved: bool


def solve_lasso(model: Quadratic, target: float) -> Proposal:
    """Takes more care if the gain is below `target`, since the fit may then stop."""
    weights, l1 = model.origin.copy(), model.thresholds

    def gain_at(slopes: np.ndarray) -> float:
        return model.free_gain - _change(model.origin, model.gradient, weights, slopes, l1)

    first = gain = 0.0
    for _ in range(_MOST_ROUNDS):
        before = gain
        for moved in islice(model.sweeps(weights), model.n_sweeps):
            first, gain = first or moved, gain + moved / 2
            if moved <= _ROUGH * first:
                break
        is_swept = not model.is_direct and moved <= _ROUGH * first
        if is_swept and gain > target:
            return Proposal(weights, gain if before else gain + model.free_gain, True)
        slopes = model.slopes(weights)
        before = gain_at(slopes) if is_swept else before
        for _ in range(_MOST_SYSTEMS[model.is_direct]):
            if not _step_with_fixed_signs(model, weights, slopes):
                break
        gain = gain_at(slopes)
        if is_solved := gain - before <= _SETTLED[model.is_direct] * gain + _NEGLIGIBLE * target:
            break
    if model.misleads_sweeps:
        is_solved = _finish_by_active_set(model, weights)
        gain = gain_at(model.slopes(weights))
    return Proposal(weights, gain, is_solved)


def _finish_by_active_set(model: Quadratic, weights: np.ndarray) -> bool:
    """Frees or drops one weight at a time, as Lawson and Hanson's method does.

    A zero is judged by its slope once the free weights are at their best, which float64 may be too
    coarse to hold.
    """
    signs, l1, everything = np.sign(weights), model.thresholds, np.arange(len(weights))
    is_refused = np.zeros(len(weights), bool)
    for _ in range(_MOST_SWAPS):
        slopes, step = model.slopes(weights), np.zeros(len(weights))
        if len(free := np.flatnonzero(signs)):
            step[free] = model.solve(free, -(slopes + l1 * signs)[free])
        zero_at = np.where(step * signs < 0, -weights / step, np.inf)
        if (length := zero_at.min(initial=1)) < 1:
            weights += length * step
            first = zero_at.argmin()
            weights[first], signs[first], is_refused[first] = 0, 0, length == 0
            continue
        weights += step
        slopes += model.times(step, everything)
        pull = np.where((signs == 0) & ~is_refused, np.abs(slopes) / l1, 0)
        if pull.max(initial=0) <= 1 + _LEAST_PULL:
            return True
        signs[pull.argmax()] = -np.sign(slopes[pull.argmax()])
    return False


def _change(
    old: np.ndarray, old_slopes: np.ndarray, new: np.ndarray, new_slopes: np.ndarray, l1: np.ndarray
) -> float:
    return float(((new - old) * (old_slopes + new_slopes) / 2 + l1 * (abs(new) - abs(old))).sum())


def _step_with_fixed_signs(model: Quadratic, weights: np.ndarray, slopes: np.ndarray) -> bool:
    """Updates both arrays. Weights that would change sign stop at 0; returns whether any did."""
    free, l1 = np.flatnonzero(weights), model.thresholds
    if not len(free):
        return False
    own = weights[free]
    direction = model.solve(free, -slopes[free] - l1[free] * np.sign(own))
    zero_at = np.where(direction * own < 0, -own / direction, np.inf)
    stops = np.sort(zero_at[zero_at < 1])
    if len(stops) > 1 and _drop_and_solve(model, weights, slopes, free[zero_at < 1]):
        return False
    # Ever fewer weights are stopped. Up to the first of them, the model is sure to fall.
    counts = [len(stops) >> halvings for halvings in range(1, len(stops).bit_length())]
    lengths = [1.0, *(stops[count - 1] for count in counts or [1] * len(stops))]
    for length in lengths:
        new = weights.copy()
        new[free] = np.where(zero_at <= length, 0.0, own + length * direction)
        new_slopes = slopes + model.times(new - weights, np.arange(len(new)))
        if _change(weights, slopes, new, new_slopes, l1) < 0:
            weights[:], slopes[:] = new, new_slopes
            return len(stops) > 0
    return False


def _drop_and_solve(
    model: Quadratic, weights: np.ndarray, slopes: np.ndarray, dropped: np.ndarray
) -> bool:
    """Sets many weights to 0 at once and lets the rest make up for them, if the model then falls.

    Text has hundreds of nearly repeated columns, too many to drop one at a time.
    """
    new, everything = weights.copy(), np.arange(len(weights))
    l1 = model.thresholds
    for _ in range(_MOST_DROPS):
        new[dropped] = 0
        new_slopes = slopes + model.times(new - weights, everything)
        if _change(weights, slopes, new, new_slopes, l1) < 0 and not len(dropped):
            weights[:], slopes[:] = new, new_slopes
            return True
        free = np.flatnonzero(new)
        if not (len(dropped) and len(free)):
            break
        solved = new[free] + model.solve(free, -new_slopes[free] - l1[free] * np.sign(new[free]))
        dropped = free[solved * new[free] <= 0]
        if not len(dropped):
            new[free] = solved
    return False
