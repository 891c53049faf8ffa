"""The steps of preconditioned conjugate gradient for A x = b. Its callers decide when to stop.

With the residual r = b - A x, a preconditioner M near inv(A), and d = M r at first, a step is

    a = r'M r / d'A d,    x += a d,    r_new = r - a A d,    d = M r_new + beta d

where beta = r_new'M r_new / r'M r (Hestenes and Stiefel, 1952, "Methods of conjugate gradients for
solving linear systems").
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

Product = Callable[[np.ndarray], np.ndarray]


class Recurrence:
    """Alternate `aim` and `advance`. `residual` is overwritten.

    Residuals are orthogonal in exact arithmetic. Rounding undoes that, and CG then spends steps on
    eigenvalues that have already converged, so the first `n_kept` residuals are reorthogonalised.
    """

    #: A d and d'A d, where d is `direction`.
    image: np.ndarray
    curvature: float

    def __init__(
        self, product: Product, precondition: Product | None, residual: np.ndarray, n_kept: int = 0
    ) -> None:
        self.product, self._precondition = product, precondition
        self.residual = residual
        self.direction = self._solve().copy()
        #: r'M r: the residual's squared length, in the preconditioner's norm.
        self.size = float(residual @ self.direction)
        #: d' inv(M) d: the direction's squared length, in the inverse norm.
        self.squared_direction = self.size
        self._n_steps = 0
        # Earlier residuals r and their M r, which are the same without a preconditioner.
        self._kept = np.empty((1 if precondition is None else 2, n_kept, len(residual)))
        self._sizes = np.empty(n_kept)
        self._keep(self.direction)

    @property
    def length(self) -> float:
        """Of the step to the lowest point along `direction`."""
        return float(np.divide(self.size, self.curvature))

    def aim(self) -> None:
        self.image = self.product(self.direction)
        self.curvature = float(self.direction @ self.image)

    def advance(self, x: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """Adds `scale` times the step to x, in place, and turns to the next direction."""
        x = daxpy(self.direction, x, a=scale * self.length)
        self.residual = daxpy(self.image, self.residual, a=-self.length)
        self._n_steps += 1
        if self._n_steps <= len(self._sizes):
            earlier = self._kept[:, : self._n_steps]
            self.residual -= earlier[-1] @ self.residual / self._sizes[: self._n_steps] @ earlier[0]
        solved = self._solve()
        self.size, old_size = float(self.residual @ solved), self.size
        self._keep(solved)
        beta = float(np.divide(self.size, old_size))
        self.direction *= beta
        self.direction += solved
        self.squared_direction = self.size + beta * beta * self.squared_direction
        return x

    def _solve(self) -> np.ndarray:
        return self.residual if self._precondition is None else self._precondition(self.residual)

    def _keep(self, solved: np.ndarray) -> None:
        if (step := self._n_steps) < len(self._sizes):
            self._kept[0, step], self._kept[-1, step] = self.residual, solved
            self._sizes[step] = self.size
