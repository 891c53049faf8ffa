"""The Cholesky factor of a symmetric matrix A, whatever its units and however near singular.

With U = diag(A)^(-1/2), it factors U A U + ridge I = L L', for the smallest ridge that works. The
unit diagonal is nearly the best scaling there is (van der Sluis, 1969).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from fastdisc._objectives.objective import reciprocal_or_zero
from fastdisc._rows.pool import Pool
from fastdisc.optimize import _cholesky

# Squared pivots of a matrix with a unit diagonal: below this, float32 has too few digits left.
_LEAST_FLOAT32_PIVOT = 1e-4
_LEAST_RELIABLE_PIVOT, _LEAST_PLAIN_PIVOT = 1e-10, 1e-2
# Along a flatter direction than this, even the gradient is rounding error.
_LEAST_CURVATURE = 1e-22
RIDGES = (1e-13, 1e-11, 1e-9, 1e-6, 1e-3, 1.0)
_LEAST_WIDTH_FOR_THREADS = 128
_FILTERINGS = 4

Blocks = dict[tuple[int, int], np.ndarray]


class NeedsFloat64(Exception):
    """The matrix is too near singular for float32."""


class NotPositiveDefinite(ValueError):
    pass


class ScaledFactor(ABC):
    """The inverse of a symmetric matrix with this `diagonal`, which has a row for each block.

    Its columns were multiplied by `scale`; `solve` undoes that. A column with a zero scale or
    diagonal is left out, and a small ridge stands in for missing rank.
    """

    def __init__(self, diagonal: np.ndarray, scale: np.ndarray) -> None:
        self._diagonal_unit = np.sqrt(reciprocal_or_zero(diagonal)) * (scale > 0)
        self._unit = self._diagonal_unit * scale

    def _find_ridge(self, least_pivot: Callable[[float], float], ridges: Sequence[float]) -> None:
        """`least_pivot` factors the matrix with a ridge, and gives 0 if that fails."""
        for ridge in ridges:
            if (pivot := least_pivot(ridge)) > ridge / 2:
                self._ridge, self._pivot = ridge, pivot * (ridge == ridges[0])
                return
        raise NotPositiveDefinite(
            "The objective's curvature overflows: X or the weights are too large."
        )

    @cached_property
    def is_nearly_singular(self) -> bool:
        """Several smallish pivots can hide one tiny eigenvalue, which inverse iteration finds."""
        if not _LEAST_RELIABLE_PIVOT <= self._pivot < _LEAST_PLAIN_PIVOT:
            return self._pivot < _LEAST_RELIABLE_PIVOT
        once = self._solve_scaled(np.cos(np.arange(self._unit.size) ** 2.0))
        growth = np.linalg.norm(self._solve_scaled(once.copy())) / np.linalg.norm(once)
        return bool(growth * _LEAST_RELIABLE_PIVOT > 1)

    @abstractmethod
    def _solve_scaled(self, b: np.ndarray) -> np.ndarray: ...

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Takes and returns a row for each row of blocks."""
        return self._solve_scaled((b * self._unit).ravel()).reshape(self._unit.shape) * self._unit

    def hidden_decrement(self, b: np.ndarray, least_curvature: np.ndarray) -> float:
        """The most that b' inv(A) b can gain along directions where the ridge outweighs A."""
        left = (b * self._unit).ravel()
        for _ in range(2):
            left = self._ridge * self._solve_scaled(left)
        floor = np.maximum(least_curvature * self._unit.ravel() ** 2, _LEAST_CURVATURE)
        return float(left @ (left / floor))

    def shortest(self, b: np.ndarray) -> np.ndarray:
        """In float64, the solution of least length in the scaled columns, if there are many.

        Along a direction that only the ridge holds, `solve` magnifies rounding error. Each
        product with I - ridge * inverse shrinks that part, and leaves the rest all but alone.
        """
        solution = self._solve_scaled((b * self._unit).ravel())
        for _ in range(_FILTERINGS * self.is_nearly_singular):
            solution -= self._ridge * self._solve_scaled(solution.copy())
        return solution.reshape(self._unit.shape) * self._unit


class Cholesky(ScaledFactor):
    """On the host, from the matrix's square blocks on and below the diagonal."""

    def __init__(
        self, blocks: Blocks, scale: np.ndarray, pool: Pool | None, ridges: Sequence[float] = RIDGES
    ) -> None:
        width, dtype, count = len(scale), blocks[0, 0].dtype, max(blocks)[0] + 1
        diagonal = np.array([blocks[k, k].diagonal() for k in range(count)], float)
        if dtype == np.float32 and ((diagonal > 0) & (diagonal < 1e-24)).any():
            raise NeedsFloat64
        super().__init__(diagonal, scale)
        self._stiff: tuple[np.ndarray, np.ndarray] | None = None
        self._lower = np.zeros((count * width, count * width), dtype)
        unit = self._diagonal_unit.astype(dtype)

        def fill(position: tuple[int, int]) -> None:
            i, j = position
            tile = self._lower[i * width : (i + 1) * width, j * width : (j + 1) * width]
            np.multiply(blocks[position], unit[i, :, None], out=tile)
            tile *= unit[j]

        def least_pivot(ridge: float) -> float:
            if pool and width >= _LEAST_WIDTH_FOR_THREADS:
                pool.map(fill, list(blocks))
            else:
                for position in blocks:
                    fill(position)
            self._lower.ravel()[:: count * width + 1] = 1 + ridge
            succeeded = _cholesky.factorise(self._lower, pool.map if pool else None)
            pivot = self._lower.diagonal().min() ** 2 if succeeded else 0
            if dtype == np.float32 and not pivot > _LEAST_FLOAT32_PIVOT:
                raise NeedsFloat64
            return pivot

        self._find_ridge(least_pivot, ridges)

    @classmethod
    def of(cls, matrix: np.ndarray, ridges: tuple[float, ...] = (0.0,)) -> Cholesky | None:
        """Of one float64 matrix. None unless it is positive definite with one of the ridges."""
        if not matrix.diagonal().min() > 1e-280:
            return None
        try:
            return cls({(0, 0): matrix}, np.ones(len(matrix)), None, ridges)
        except NotPositiveDefinite:
            return None

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._lower.diagonal() / self._unit.ravel()).sum())

    def whitening(self) -> np.ndarray:
        """The lower triangular W with W' W = inv(A)."""
        return np.asarray(np.tril(dtrtri(self._lower.T)[0].T) * self._unit)

    def add_squares(self, roots: np.ndarray) -> None:
        """Adds the outer square of each of `roots`, which may be vastly larger than the matrix."""
        scaled = (roots * self._diagonal_unit).reshape(len(roots), -1)
        whitened = solve_triangular(self._lower, scaled.T, lower=True)
        directions, sizes, _ = np.linalg.svd(whitened, full_matrices=False)
        self._stiff = directions, 1 / (1 + sizes**2)

    def _solve_scaled(self, b: np.ndarray) -> np.ndarray:
        if self._lower.dtype == np.float64:
            return self._substitute(b)
        size = np.abs(b).max() or 1.0  # keeps the values within float32's range
        return self._substitute(b / size).astype(float) * size

    def _substitute(self, b: np.ndarray) -> np.ndarray:
        whitened = _cholesky.forward(self._lower, b)
        if self._stiff is not None:
            directions, shrinkage = self._stiff
            along = whitened @ directions
            whitened -= directions @ along
            # The rounding error of the first projection would outweigh the shrunken part.
            whitened += directions @ (shrinkage * along - whitened @ directions)
        return _cholesky.backward(self._lower, whitened)
