"""Preconditioned conjugate gradient with its vectors on a device. Only scalars reach the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fastdisc._rows.device.device import Array, Device

_MOST_STEPS = 100


class Solved(NamedTuple):
    x: Array
    #: The fall of x'A x / 2 - b'x.
    gain: float
    n_products: int


def device_cg(
    device: Device,
    product: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    b: Array,
    enough: Callable[[float], float],
) -> Solved:
    """Solves A x = b until r'M r has fallen to `enough` of its first value. The formulas are in
    `optimize/_recurrence.py`. If the first direction is not curved, x is M b, with a gain of 0."""

    def dot(first: Array, second: Array) -> float:
        return float(device.download(device.xp.sum(first * second)))

    residual, direction = b, precondition(b)
    size, x, gain = dot(residual, direction), 0 * direction, 0.0
    least_size = enough(size)
    for count in range(1, _MOST_STEPS + 1):
        image = product(direction)
        if not (size > 0 and 0 < (curvature := dot(direction, image)) < math.inf):
            return Solved(x if gain else direction, gain, count)
        length = size / curvature
        x, residual = x + length * direction, residual - length * image
        gain, solved = gain + length * size / 2, precondition(residual)
        size, last_size = dot(residual, solved), size
        if size <= least_size:
            break
        direction = solved + size / last_size * direction
    return Solved(x, gain, count)
