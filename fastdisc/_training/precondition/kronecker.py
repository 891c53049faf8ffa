"""For many classes on a device: the softmax Hessian as one Kronecker product, A (x) S + penalty.

A is the classes' Hessian summed over the rows, and S the columns' covariance within a class
(Martens and Grosse, 2015, "Optimizing neural networks with Kronecker-factored approximate
curvature"). In a basis that makes S and the penalty diagonal at once, and in A's eigenvectors, the
whole is diagonal, so a solve is four small matrix products on the device.
"""

from __future__ import annotations

import math
from typing import Self

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.device.hessian import kronecker_factors
from fastdisc._objectives.device.objective import DeviceObjective
from fastdisc._training.linalg.device_cholesky import DeviceCholesky
from fastdisc._training.precondition.base import Context, Preconditioner

# Each class is centred on its own mean, which leaves out some curvature between similar classes.
# So A's entries off the diagonal count only by this share.
_COUPLING = 0.7
_ROUNDING = 1e-14


class Kronecker(Preconditioner):
    name = "kronecker"

    def __init__(self, objective: DeviceObjective, x: np.ndarray) -> None:
        moments, classes, columns = kronecker_factors(objective, x)
        super().__init__(objective, moments, moments.mean)
        self._device = device = objective.rows.device
        xp, (width, n_classes) = device.xp, moments.mean.shape
        classes = xp.where(device.is_diagonal(n_classes), classes, _COUPLING * classes)
        sizes, self._of_classes = xp.linalg.eigh(classes)
        sizes = xp.abs(sizes) + _ROUNDING * float(moments.total.max())
        # With T' (an average class's block) T = I, the penalty has the share `held` of each axis.
        penalty = device.upload(objective.penalty.diagonal(width)[:, 0])
        average = columns / n_classes + xp.where(device.is_diagonal(width), penalty, 0.0)
        whitening = DeviceCholesky(device, average, np.ones(width)).whitening()
        held, axes = xp.linalg.eigh(whitening * penalty @ whitening.T)
        held, self._of_columns = xp.abs(held)[:, None], whitening.T @ axes
        of_coef = sizes / float(moments.total.mean()) * xp.abs(1 - held) + held
        self._curvature = xp.concat([of_coef, sizes[None, :]])

    @classmethod
    def least_cost(cls, context: Context) -> float:
        objective, (width, n_outputs) = context.objective, context.objective.shape
        if n_outputs == 1 or not isinstance(objective, DeviceObjective):
            return math.inf
        # An eigendecomposition takes several times as long as a factor.
        factoring = 3 * costs.device_factoring(width) + 2 * costs.device_factoring(n_outputs)
        summing = objective.rows.values.n_rows * costs.on_device(0, 2 * (width**2 + n_outputs**2))
        return 2 * objective.pass_cost + summing + factoring

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Self, float]:
        assert isinstance(context.objective, DeviceObjective)
        return cls(context.objective, x), cls.least_cost(context)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        xp, columns = self._device.xp, self._of_columns
        turned = self._device.upload(gradient) @ self._of_classes
        turned = xp.concat([columns.T @ turned[:-1, :], turned[-1:, :]]) / self._curvature
        turned = xp.concat([columns @ turned[:-1, :], turned[-1:, :]])
        return self._device.download(turned @ self._of_classes.T)
