"""A table's logistic Hessian sum(h z z'), from its rows z = [numbers, levels, 1].

A vector's last place is spare here: the code that sets no column points there, and it must hold 0.
A row is only a few codes, so any test within it counts. Absent `factors` or `numbers` are therefore
None, which compiles their loops away.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, pasted
from fastdisc._kernels.simd.elementary import exp_nonpositive


@pasted
def _times(codes: Any, factors: Any, numbers: Any, i: int, v: Any, known: float) -> float:
    a, b = known, 0.0  # two sums in turn keep the loop scalar, which is faster than gathers
    for slot in range(codes.shape[1]):
        a, b = b, a + v[codes[i, slot]] * (1.0 if factors is None else factors[i, slot])
    if numbers is not None:
        values, columns, centre = numbers
        for j in range(len(columns)):
            a, b = b, a + v[np.uintp(columns[j])] * (values[i, j] - centre[j])
    return a + b


@pasted
def _add_times(codes: Any, factors: Any, numbers: Any, i: int, value: float, sums: Any) -> None:
    for slot in range(codes.shape[1]):
        sums[codes[i, slot]] += value * (1.0 if factors is None else factors[i, slot])
    if numbers is not None:
        values, columns, centre = numbers
        for j in range(len(columns)):
            sums[np.uintp(columns[j])] += value * (values[i, j] - centre[j])


@kernel
def add_product(
    codes: Any, factors: Any, numbers: Any, h: Any, v: Any, intercept: float, sums: np.ndarray
) -> float:
    """sums += sum(h z z') v. Returns the intercept's part.

    `numbers` are the values, their columns, and the centre that is subtracted from them.
    """
    total = 0.0
    for i in range(len(h)):
        value = h[i] * _times(codes, factors, numbers, i, v, intercept)
        total += value
        _add_times(codes, factors, numbers, i, value, sums)
    return total


@kernel
def add_scores(codes: Any, factors: Any, numbers: Any, v: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(scores)):
        scores[i] = _times(codes, factors, numbers, i, v, scores[i])


@kernel
def to_curvatures(scores: Any, labels: np.ndarray, weight: np.ndarray, damping: float) -> None:
    """Overwrites the scores with h = weight (p (1 - p) + damping (p - label)^2)."""
    for i in range(len(scores)):
        tail = exp_nonpositive(-abs(scores[i]))
        lesser = tail / (1.0 + tail)
        error = lesser - (labels[i] if scores[i] < 0.0 else 1.0 - labels[i])
        scores[i] = weight[i] * (lesser * (1.0 - lesser) + damping * error * error)


@kernel
def add_moments(codes: Any, factors: Any, numbers: Any, h: Any, sums: Any, squares: Any) -> None:
    """Adds sum(h z), and sum(h z^2) but for levels without factors, where the two are equal."""
    for i in range(len(h)):
        _add_times(codes, factors, numbers, i, h[i], sums)
        if factors is not None:
            for slot in range(codes.shape[1]):
                squares[codes[i, slot]] += h[i] * factors[i, slot] ** 2
        if numbers is not None:
            values, columns, centre = numbers
            for j in range(len(columns)):
                squares[np.uintp(columns[j])] += h[i] * (values[i, j] - centre[j]) ** 2
