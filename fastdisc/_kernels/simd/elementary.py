"""exp and log1p as polynomials, which vectorise where calls to the C library cannot.

They are within a few units in the last place on their stated ranges.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from fastdisc._kernels.jit import bits_of_float, float_from_bits, inlined_helper

_LOG2_E = 1 / math.log(2)
_LN2 = math.log(2)
# log 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469057e-4
# Adding this rounds to an integer, which is then found in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52
# Results below 1e-20 become 0. A probability so small moves no sum, even through a value of 2^63,
# and an exact 0 lets a fit stop pushing rows that it can separate.
_SMALLEST_ARGUMENT = -46.0
_FRACTION = (1 << 52) - 1

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_SINGLE_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))
_ATANH_SERIES = tuple(1 / power for power in range(21, 0, -2))


@inlined_helper
def exp_nonpositive(x: float) -> float:
    """exp(x) for x <= 0, as 2^k exp(r) with |r| <= log(2) / 2."""
    rounded = x * _LOG2_E + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * r + coefficient
    power_of_two = float_from_bits((bits_of_float(rounded) + 1023) << 52)
    return 0.0 if x < _SMALLEST_ARGUMENT else series * power_of_two


@inlined_helper
def _single_exp_nonpositive(x: Any) -> Any:
    """`exp_nonpositive` in float32."""
    rounder = np.float32(1.5 * 2.0**23)
    rounded = np.float32(x * np.float32(_LOG2_E) + rounder)
    k = rounded - rounder
    r = (x - k * np.float32(_LN2_HIGH)) - k * np.float32(_LN2_LOW)
    series = np.float32(0)
    for coefficient in _SINGLE_EXP_SERIES:
        series = series * r + coefficient
    power_of_two = np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(0) if x < np.float32(_SMALLEST_ARGUMENT) else series * power_of_two


def exp_in_kind(score: Any, intercept: Any, largest: Any) -> Any:
    """exp(score + intercept - largest), summed in that order, in the precision of `score`."""
    raise TypeError("exp_in_kind can be called only from a kernel")


@overload(exp_in_kind, jit_options={"fastmath": False, "forceinline": True}, strict=False)
def _exp_in_kind(score: Any, intercept: Any, largest: Any) -> Callable[..., Any]:
    exp = _single_exp_nonpositive if score == types.float32 else exp_nonpositive
    return lambda score, intercept, largest: exp((score + intercept) - largest)


@inlined_helper
def log1p_unit(x: float) -> float:
    """log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x)), halving 1 + x when it is large."""
    halved = x > 0.4142
    s = (x - 1.0 if halved else x) / (x + 3.0 if halved else x + 2.0)
    square = s * s
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * square + coefficient
    return 2.0 * s * series + (_LN2 if halved else 0.0)


@inlined_helper
def log1p(x: float) -> float:
    """log(1 + x) for any finite x >= 0, by taking a power of two out of a large one."""
    bits, is_large = bits_of_float(1.0 + x), x > 1.0
    fraction = float_from_bits(bits & _FRACTION | 1023 << 52) - 1.0
    exponent = np.int32(bits >> 52) - 1023 if is_large else 0
    return log1p_unit(fraction if is_large else x) + _LN2 * exponent
