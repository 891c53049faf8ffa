"""Minimises a `Quadratic` plus sum_e threshold_e |w_e|, within any bounds: a lasso problem.

Coordinate descent finds which weights are 0 and the signs of the others (Friedman, Hastie and
Tibshirani, 2010). With those fixed the problem is a linear system, whose solution does not suffer
from correlated columns as sweeps do.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.penalty import Bounds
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
    is_free, is_refused = _is_inside(model.pieces(signs), weights), np.zeros(len(weights), bool)
    lower, upper = model.bounds
    for _ in range(_MOST_SWAPS):
        slopes, step = model.slopes(weights), np.zeros(len(weights))
        if len(free := np.flatnonzero(is_free)):
            step[free] = model.solve(free, -(slopes + l1 * signs)[free])
        ends, end_at = _ends(model.pieces(signs), weights, step)
        if (length := end_at.min(initial=1)) < 1:
            weights += length * step
            first = end_at.argmin()
            weights[first], is_free[first], is_refused[first] = ends[first], False, length == 0
            continue
        weights += step
        slopes += model.times(step, everything)
        sides = np.where(weights != 0, np.sign(weights), -np.sign(slopes))
        downhill = -slopes - l1 * sides
        has_room = np.where(downhill > 0, weights < upper, weights > lower)
        may_go = has_room & ~is_free & ~is_refused & ((weights != 0) | (downhill * sides > 0))
        pull = np.where(may_go, np.abs(downhill) / model.usual_thresholds, 0)
        if pull.max(initial=0) <= _LEAST_PULL:
            return True
        signs[pull.argmax()], is_free[pull.argmax()] = sides[pull.argmax()], True
    return False


def _is_inside(pieces: Bounds, weights: np.ndarray) -> np.ndarray:
    return np.asarray((pieces.lower < weights) & (weights < pieces.upper))


def _ends(pieces: Bounds, weights: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The end of its piece that each weight moves towards, and the share of the step to there."""
    ends = np.where(step > 0, pieces.upper, pieces.lower)
    return ends, np.where(step != 0, (ends - weights) / step, np.inf)


def _change(
    old: np.ndarray, old_slopes: np.ndarray, new: np.ndarray, new_slopes: np.ndarray, l1: np.ndarray
) -> float:
    return float(((new - old) * (old_slopes + new_slopes) / 2 + l1 * (abs(new) - abs(old))).sum())


def _step_with_fixed_signs(model: Quadratic, weights: np.ndarray, slopes: np.ndarray) -> bool:
    """Updates both arrays. Weights stop at 0 or at a bound; returns whether any did."""
    pieces, l1 = model.pieces(np.sign(weights)), model.thresholds
    if not len(free := np.flatnonzero(_is_inside(pieces, weights))):
        return False
    own = weights[free]
    direction = model.solve(free, -slopes[free] - l1[free] * np.sign(own))
    ends, end_at = _ends(pieces.take(free), own, direction)
    stops, is_stopped = np.sort(end_at[end_at < 1]), end_at < 1
    if len(stops) > 1 and _drop_and_solve(
        model, weights, slopes, free[is_stopped], ends[is_stopped]
    ):
        return False
    # Ever fewer weights are stopped. Up to the first of them, the model is sure to fall.
    counts = [len(stops) >> halvings for halvings in range(1, len(stops).bit_length())]
    lengths = [1.0, *(stops[count - 1] for count in counts or [1] * len(stops))]
    for length in lengths:
        new = weights.copy()
        new[free] = np.where(end_at <= length, ends, own + length * direction)
        new_slopes = slopes + model.times(new - weights, np.arange(len(new)))
        if _change(weights, slopes, new, new_slopes, l1) < 0:
            weights[:], slopes[:] = new, new_slopes
            return len(stops) > 0
    return False


def _drop_and_solve(
    model: Quadratic, weights: np.ndarray, slopes: np.ndarray, dropped: np.ndarray, ends: np.ndarray
) -> bool:
    """Sets many weights to their `ends` at once and lets the rest make up, if the model then falls.

    Text has hundreds of nearly repeated columns, too many to drop one at a time.
    """
    new, everything = weights.copy(), np.arange(len(weights))
    pieces, l1 = model.pieces(np.sign(weights)), model.thresholds
    for _ in range(_MOST_DROPS):
        new[dropped] = ends
        new_slopes = slopes + model.times(new - weights, everything)
        if _change(weights, slopes, new, new_slopes, l1) < 0 and not len(dropped):
            weights[:], slopes[:] = new, new_slopes
            return True
        free = np.flatnonzero(_is_inside(pieces, new))
        if not (len(dropped) and len(free)):
            break
        solved = new[free] + model.solve(free, -new_slopes[free] - l1[free] * np.sign(new[free]))
        is_out = ~_is_inside(own := pieces.take(free), solved)
        dropped, ends = free[is_out], own.clip(solved)[is_out]
        if not len(dropped):
            new[free] = solved
    return False
