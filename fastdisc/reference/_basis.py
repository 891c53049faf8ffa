"""Basis functions of one row, each as its definition reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement
from typing import Any

Row = Sequence[float]


def polynomial_basis(x: Row, degree: int = 2, interaction_only: bool = False) -> list[float]:
    """Every product of 1 to `degree` values; with `interaction_only`, of different columns."""
    choose = combinations if interaction_only else combinations_with_replacement
    return [math.prod(factors) for k in range(1, degree + 1) for factors in choose(x, k)]


def gaussian_basis(x: Row, centers: Sequence[Any], width: float = 1.0) -> list[float]:
    """A bump at each centre if these are rows; if they are numbers, on each column alone."""
    if isinstance(centers[0], Sequence):
        distances = [math.dist(x, centre) for centre in centers]
    else:
        distances = [value - centre for value in x for centre in centers]
    return [math.exp(-distance * distance / width) for distance in distances]


def sine_basis(x: Row, frequencies: Row = (1.0,)) -> list[float]:
    """sin(frequency * x) for each column and frequency."""
    return [math.sin(frequency * value) for value in x for frequency in frequencies]


def log_basis(x: Row, offset: float = 0.0) -> list[float]:
    """log(x + offset) for each column."""
    return [math.log(value + offset) for value in x]


def threshold_basis(
    x: Row, thresholds: Row = (0.0,), directions: Sequence[Row] | None = None
) -> list[float]:
    """Each column against each threshold, or each direction against its own."""
    if directions is None:
        return [float(value > threshold) for value in x for threshold in thresholds]
    return [
        float(sum(a * value for a, value in zip(direction, x, strict=True)) > threshold)
        for direction, threshold in zip(directions, thresholds, strict=True)
    ]
