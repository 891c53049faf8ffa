"""Preconditioned conjugate gradient, stopped early, for the inner solve of Newton's method."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

Operator = Callable[[np.ndarray], np.ndarray]


def truncated_cg(
    product: Operator,
    precondition: Operator,
    b: np.ndarray,
    rtol: float,
    max_steps: int,
    flatness: float = 0.0,
) -> tuple[np.ndarray, bool]:
    """Approximately solves A x = b, and says whether the residual fell to `rtol` of its start.

    The residual is measured in the preconditioner's norm, so the columns' units do not matter.
    It gives up on a direction with less than `flatness` of the curvature that this norm expects.
    """
    x, residual = np.zeros(b.size), b.flatten()
    direction = precondition(b).ravel()
    size = first_size = residual @ direction
    for step in range(max_steps):
        if size <= rtol**2 * first_size:
            return x.reshape(b.shape), True
        image = product(direction.reshape(b.shape)).ravel()
        curvature = direction @ image
        if not curvature > flatness * size:
            return (x if step else direction).reshape(b.shape), False
        x = daxpy(direction, x, a=size / curvature)
        residual = daxpy(image, residual, a=-size / curvature)
        solved = precondition(residual.reshape(b.shape)).ravel()
        size, old_size = residual @ solved, size
        direction = daxpy(direction, solved, a=size / old_size)
    return x.reshape(b.shape), False
