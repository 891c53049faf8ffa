"""Products with a dense symmetric matrix from its lower triangle, exact or rounded to 16 bits.

Such a product waits on memory, so its time follows the bytes that it reads.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Self

import numpy as np

from fastdisc._rows.pool import Pool
from fastdisc.optimize._arguments import length_of

Band = tuple[np.ndarray, int]


class Triangle:
    """A band is some consecutive rows, at least as far as the diagonal, and the first's number."""

    def __init__(self, bands: list[Band], pool: Pool) -> None:
        self.bands, self.pool, self._order = bands, pool, 1

    @classmethod
    def of(cls, matrix: np.ndarray, shares: np.ndarray, pool: Pool) -> Self:
        """Bands that end at these shares of the triangle's area. Nothing is copied."""
        from fastdisc._kernels.symmetric import GROUP

        starts = (np.sqrt(shares[:-1]) * len(matrix)).astype(int) // GROUP * GROUP
        edges = pairwise([*starts.tolist(), len(matrix)])
        return cls([(matrix[start:stop], start) for start, stop in edges], pool)

    def times(self, x: np.ndarray) -> np.ndarray:
        from fastdisc._kernels.symmetric import add_symmetric_band

        def of_band(band: Band) -> np.ndarray:
            rows, start = band
            part = np.zeros(start + len(rows), x.dtype)
            add_symmetric_band(rows, start, x, part)
            return part

        # Going back and forth starts each product on the bands that are still in the cache.
        self._order = -self._order
        *parts, total = self.pool.map(of_band, self.bands[:: self._order])[:: self._order]
        for part in parts:
            total[: len(part)] += part
        return total


class Rounded:
    """A as S Q S, where S is diagonal and Q holds int16.

    A positive-definite A has |A[i, j]| <= sqrt(A[i, i] A[j, j]). So S follows from the diagonal
    alone, and each entry is within 1.6e-5 of that bound.
    """

    def __init__(self, integers: Triangle, scale: np.ndarray) -> None:
        self._integers, self._scale = integers, scale

    @classmethod
    def of(cls, exact: Triangle, diagonal: np.ndarray) -> Self | None:
        """None if some entry shows that the matrix is not positive definite, or is not finite."""
        from fastdisc._kernels.symmetric import UNIT, round_band

        def of_band(band: Band) -> Band | None:
            rows, start = band
            rounded = np.empty((len(rows), start + len(rows)), np.int16)
            return (rounded, start) if round_band(rows, start, inverse, rounded) else None

        inverse = diagonal**-0.5
        bands = [band for band in exact.pool.map(of_band, exact.bands) if band is not None]
        if len(bands) < len(exact.bands):
            return None
        return cls(Triangle(bands, exact.pool), np.sqrt(diagonal / UNIT))

    def times(self, x: np.ndarray) -> np.ndarray:
        # float32 has digits to spare here, and a vector of length 1 stays within its range.
        size = length_of(scaled := self._scale * x)
        return size * self._scale * self._integers.times((scaled / size).astype(np.float32))

    def error(self, x: np.ndarray) -> float:
        """The expected length of `times(x)` - A x: a rounding to an integer has variance 1 / 12."""
        return length_of(self._scale) * length_of(self._scale * x) / math.sqrt(12)
