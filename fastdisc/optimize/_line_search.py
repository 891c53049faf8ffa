"""A line search: how far to step from x along a downhill direction d.

With f(a) the function at x + a d, it seeks a length a that meets the Wolfe conditions

    f(a) <= f(0) + 0.01 a f'(0)    and    f'(a) >= flatness * f'(0)

(Wolfe, 1969, "Convergence conditions for ascent methods"). It brackets such a length, then narrows
the bracket by cubic interpolation. Where the function is nearly piecewise linear, it tries the
point at which the tangents at the two ends cross.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_SUFFICIENT_DECREASE = 0.01
_MOST_TRIALS = 40
# Values that differ by less than this share may differ by rounding alone; slopes then decide.
_VALUE_NOISE = 1e-9
# The `flatness` of `search_line_closely`. Under 1/2, it keeps Fletcher-Reeves directions downhill.
_CLOSE_FLATNESS = 0.1
_MOST_RESCALING = 1e4

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.gradient).all())


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def search_line(
    function: ValueAndGradient,
    start: Point,
    direction: np.ndarray,
    flatness: float,
    strong: bool = False,
    longest: float = math.inf,
    value_noise: float = _VALUE_NOISE,
) -> Point | None:
    """A lower point along `direction` whose slope is above `flatness` times the first slope.

    Tries a unit step first. Failing that it returns the best point seen, or None if none is lower.
    A `strong` search also turns down a point where the function rises more steeply than that.
    A lower point at the `longest` length, which is 1 or more, is taken whatever its slope.
    """
    low = first = _Trial(0.0, start.value, float(np.vdot(start.gradient, direction)))
    if not first.slope < 0:
        return None
    high: _Trial | None = None
    best: Point | None = None
    length, old_width = 1.0, math.inf
    noise = value_noise * abs(start.value)
    for _ in range(_MOST_TRIALS):
        x = start.x + length * direction
        point = Point(x, *function(x))
        trial = _Trial(length, point.value, float(np.vdot(point.gradient, direction)))
        rise = trial.value - first.value
        is_lower = rise <= _SUFFICIENT_DECREASE * length * first.slope or (
            rise <= noise and trial.slope <= -0.8 * first.slope
        )
        if not (is_lower and math.isfinite(trial.slope) and math.isfinite(rise)):
            high = trial
        elif strong and trial.slope > -flatness * first.slope:
            best, high = point if best is None or point.value < best.value else best, trial
        elif trial.slope >= flatness * first.slope or length >= longest:
            return point
        else:
            best, low = point, trial
        if high is None:
            length = min(_extrapolate(first, low), longest)
            continue
        width = high.length - low.length
        if width <= 1e-12 * high.length:
            break
        fraction = max(_interpolate(low, high), 1e-12)
        if width > 0.7 * old_width:  # the bracket is shrinking too slowly
            fraction = min(max(fraction, 0.25), 0.75)
        length, old_width = low.length + fraction * width, width
    return best if best is not None and best.value < start.value else None


def search_line_closely(
    function: ValueAndGradient, start: Point, step: np.ndarray, may_keep_step: bool
) -> Point | None:
    """A strong Wolfe search that is exact on a quadratic, as conjugate directions need.

    The slope at the end of `step` says where a parabola would be lowest, and the search starts
    there. With `may_keep_step`, an end that is low and flat enough is taken as it is.
    """
    x = start.x + step
    probe = Point(x, *function(x))
    first, last = (float(np.vdot(point.gradient, step)) for point in (start, probe))
    is_lower = probe.is_finite and probe.value - start.value < _SUFFICIENT_DECREASE * first
    if may_keep_step and is_lower and abs(last) <= -_CLOSE_FLATNESS * first:
        return probe
    if not probe.is_finite:
        length = 0.1
    elif last > first:
        length = min(max(first / (first - last), 1 / _MOST_RESCALING), _MOST_RESCALING)
    else:
        length = 4.0 if is_lower else 0.5
    found = search_line(function, start, length * step, _CLOSE_FLATNESS, strong=True)
    return found or (probe if is_lower else None)


def _extrapolate(first: _Trial, last: _Trial) -> float:
    """Where the slope would reach 0 if it kept rising as it has, within limits."""
    flattening = 1 - last.slope / first.slope
    return last.length * min(max(1 / max(flattening, 1e-9), 2), 30)


def _interpolate(low: _Trial, high: _Trial) -> float:
    """Where the minimum is likely to be, as a fraction of the bracket."""
    bend = high.slope - low.slope
    if not (math.isfinite(high.value) and math.isfinite(bend)):
        return 1e-3
    if high.slope <= 0:
        return 0.5
    mean_slope = (high.value - low.value) / (high.length - low.length)
    tangents_cross = (high.slope - mean_slope) / bend
    # A parabola's tangents cross half-way. Far from that there is a kink, and they cross on it.
    if 0.25 < tangents_cross < 0.75 or not 0 < tangents_cross < 1:
        # The minimum of the cubic through both ends, or of the parabola if values are too noisy.
        excess = low.slope + high.slope - 3 * mean_slope if 0 < tangents_cross < 1 else 0.0
        if not excess:
            return -low.slope / bend
        root = math.hypot(excess, math.sqrt(-low.slope) * math.sqrt(high.slope))
        return max(1 - (high.slope + root - excess) / (bend + 2 * root), 1e-3)
    return tangents_cross
