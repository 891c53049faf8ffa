"""The scaled Cholesky factor of a matrix that is too large for the host to be quick.

The array API has no triangular solve, so the factor is inverted once, and a solve is two products.
"""

from __future__ import annotations

import numpy as np

from fastdisc._rows.device.device import Array, Device
from fastdisc._training.linalg.cholesky import RIDGES, ScaledFactor


class DeviceCholesky(ScaledFactor):
    def __init__(self, device: Device, matrix: Array, scale: np.ndarray) -> None:
        xp, self._device = device.xp, device
        diagonal = device.download_all([xp.linalg.diagonal(matrix)])[0]
        super().__init__(diagonal.reshape(-1, len(scale)), scale)
        unit, is_diagonal = (
            device.upload(self._diagonal_unit.ravel()),
            device.is_diagonal(len(diagonal)),
        )
        scaled, lower = matrix * unit * unit[:, None], None

        def least_pivot(ridge: float) -> float:
            nonlocal lower
            try:
                lower = xp.linalg.cholesky(xp.where(is_diagonal, 1 + ridge, scaled))
            except Exception as error:  # each library has its own class, and CuPy gives NaN
                if "LinAlgError" not in type(error).__name__:
                    raise
                return 0.0
            return float(device.download(xp.min(xp.linalg.diagonal(lower)))) ** 2

        self._find_ridge(least_pivot, RIDGES)
        self._inverse = xp.linalg.inv(lower)

    def whitening(self) -> Array:
        """The lower triangular W with W' W = inv(A), on the device."""
        return self._inverse * self._device.upload(self._unit.ravel())

    def _solve_scaled(self, b: np.ndarray) -> np.ndarray:
        return self._device.download((self._inverse @ self._device.upload(b)) @ self._inverse)
