"""Closes in on a minimum from above by Newton steps, and from below by their dual points.

A small step proves nothing: an outlier that holds all of a column's curvature makes a plateau,
beyond which the objective can fall a long way. So the descent ends when the bound meets the
objective, and its line search goes by slopes, which stay exact where values no longer differ.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from fastdisc.reference._precise.arithmetic import (
    ONE,
    ZERO,
    Numbers,
    add_multiple,
    dot,
    kept,
    precise,
)
from fastdisc.reference._precise.losses import ConvexLoss, Hinge, SquaredHinge
from fastdisc.reference._precise.newton_step import NewtonStep
from fastdisc.reference._precise.problem import Problem
from fastdisc.reference._precise.weight_penalty import WeightPenalty

_MOST_STEPS, _MOST_TRIALS = 300, 150
# A loss that is not convex promises only a stationary point, so the descent stays near.
_MOST_LOCAL_STEPS = 3
# Without a bound, this many steps that gain nothing are enough to cross a plateau.
_MOST_IDLE_STEPS = 6
_REACHES = Decimal("1e-4"), Decimal("1e-2")
_SMALL_MOVE = Decimal("0.01")
_FLAT, _LONGEST = Decimal("0.01"), Decimal("1e30")


class Bracket(NamedTuple):
    #: The least objective met at weights that float64 can hold.
    lowest: float
    #: No weights give less. None without a penalty, or if the loss is not convex.
    bound: float | None


def bracket(problem: Problem, w: Numbers, tol: float, floor: float, deadline: float) -> Bracket:
    """Ends when the two sides are within `tol` of the objective, or of `floor` if that is more."""
    is_convex = isinstance(problem.loss, ConvexLoss)
    has_bound = is_convex and problem.is_penalised
    scores = problem.scores(w)
    lowest = value = problem.value(w, scores)
    bound, n_idle = 0.0, 0  # no loss is negative
    for count in range(_MOST_STEPS if is_convex else _MOST_LOCAL_STEPS):
        goal = tol * max(value, floor)
        if value - bound <= goal:
            break
        step = NewtonStep(problem, w, scores, goal, deadline)
        if has_bound:
            bound = max(bound, problem.lower_bound(step.predicted_slopes()))
            if value - bound <= goal:
                break
        w = _moved(problem, w, scores, step, _LONGEST if is_convex else ONE)
        if count == 0 and isinstance(problem.loss, SquaredHinge) and step.descent > goal:
            w = _onto_margin(problem, problem.loss, w, goal, deadline)
        scores = problem.scores(w)
        value, last = problem.value(w, scores), value
        if value < lowest:
            lowest = min(lowest, problem.value([precise(float(each)) for each in w]))
        n_idle = n_idle + 1 if abs(last - value) <= goal else 0
        if isinstance(problem.loss, Hinge) and step.descent <= goal:
            problem, n_idle = _with_new_multipliers(problem, problem.loss, scores), 0
        is_level = n_idle and not has_bound and step.largest_move() < _SMALL_MOVE
        is_stuck = n_idle >= _MOST_IDLE_STEPS and not (has_bound and step.descent > 0)
        if is_level or is_stuck or time.perf_counter() > deadline:
            break
    return Bracket(lowest, bound if has_bound else None)


def _onto_margin(
    problem: Problem, loss: SquaredHinge, w: Numbers, goal: float, deadline: float
) -> Numbers:
    """Tries steps that take in all terms just beyond the margin at once.

    On separable data those are the support vectors, which plain steps would meet one at a time.
    """
    scores, points = problem.terms.times(w), [w]
    for reach in _REACHES:
        wider = replace(problem, loss=replace(loss, reach=reach * loss.margin))
        points.append(add_multiple(w, ONE, NewtonStep(wider, w, scores, goal, deadline).direction))
        if time.perf_counter() > deadline:
            break
    return min(points, key=problem.value)


def _with_new_multipliers(problem: Problem, loss: Hinge, scores: Iterable[Numbers]) -> Problem:
    """A step of the method of multipliers, which also narrows the corner."""
    old = problem.targets
    targets = kept(lambda: (-a[0] for a, _ in map(loss.derivatives, scores, old)), problem.size)
    width = max(loss.width / 10, loss.margin * Decimal("1e-20"))
    return replace(problem, loss=replace(loss, width=width), targets=targets)


def _moved(
    problem: Problem, w: Numbers, scores: Iterable[Numbers], step: NewtonStep, longest: Decimal
) -> Numbers:
    """A weight stops at a bound, and under an L1 term at 0."""
    d = step.direction
    ends = list(map(WeightPenalty.end, problem.penalties, w, d))
    stops = {j: (end - w[j]) / d[j] for j, end in enumerate(ends) if d[j] and end.is_finite()}

    def at(length: Decimal) -> Numbers:
        moved = add_multiple(w, length, d)
        return [ends[j] if j in stops and stops[j] <= length else x for j, x in enumerate(moved)]

    first_stop = min(stops.values(), default=longest)
    length = _search(problem, w, scores, step, min(first_stop, longest))
    if length == first_stop < 1:  # going on may bring many weights to 0 at once
        return min(at(length), at(ONE), at(ONE / 4 + length / 2), key=problem.value)
    return at(length)


def _search(
    problem: Problem, w: Numbers, scores: Iterable[Numbers], step: NewtonStep, longest: Decimal
) -> Decimal:
    """A length at which the slope along the step is nearly 0, by Newton's method and bisection."""
    if step.descent <= 0:
        return ZERO
    loss, d = problem.loss, step.direction
    shrunk = [own.l2 * each for own, each in zip(problem.penalties, d, strict=True)]
    penalty_slope, penalty_curvature = dot(shrunk, w) + dot(step.pulls, d), dot(shrunk, d)

    def slope_and_curvature(length: Decimal) -> tuple[Decimal, Decimal]:
        slope, curvature = penalty_slope + length * penalty_curvature, penalty_curvature
        terms = zip(problem.terms.weights, scores, step.changes, problem.targets, strict=True)
        for s, g, change, t in terms:
            a, h = loss.derivatives(add_multiple(g, length, change), t)
            slope += s * dot(a, change)
            curvature += s * dot(loss.times(h, change), change)
        return slope, curvature

    low, high, length, last_move = ZERO, Decimal(math.inf), min(ONE, longest), Decimal(math.inf)
    # The slopes carry float64's rounding, so a step that promises less than that is taken whole.
    is_tiny = step.descent < Decimal(1e-28 * problem.value(w, scores))
    for _ in range(0 if is_tiny else _MOST_TRIALS):
        slope, curvature = slope_and_curvature(length)
        if abs(slope) <= _FLAT * step.descent or (slope < 0 and length == longest):
            break
        low, high = (length, high) if slope < 0 else (low, length)
        trial = length - slope / curvature if curvature > 0 else high
        if high.is_infinite():
            trial = min(4 * length, longest)
        elif not (low < trial < high and abs(trial - length) < last_move / 2):
            trial = (low * high).sqrt() if low else min(high / 4, high * high)
        length, last_move = trial, abs(trial - length)
    return length
