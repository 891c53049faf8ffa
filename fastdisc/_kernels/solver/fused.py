"""A linear model's loss and gradient, in one read of a block of rows.

With scores G = X W + w0 + offset, and R the weighted loss's derivatives by them, the gradient is
X'R for W and R's column sums for w0. Rows are taken in tiles, so X'R finds them still in cache.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from fastdisc._kernels.jit import kernel
from fastdisc._kernels.products import Layout, add_transposed, multiply


@cache
def loss_kernel(loss: Callable[..., float]) -> Callable[..., float]:
    """One of the functions in `losses`, for scores that are known already."""

    def of_scores(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
        return loss(scores, n_outputs, y, weight)

    of_scores.__qualname__ = f"{loss.__name__}_of_scores"
    return kernel(of_scores)


@cache
def loss_and_gradient_kernel(loss: Callable[..., float]) -> Callable[..., float]:
    """The fused kernel for one of the functions in `losses`."""

    def loss_and_gradient(
        X: Layout,
        y: np.ndarray,
        weight: np.ndarray,
        coef: np.ndarray,
        intercept: np.ndarray,
        coef_gradient: np.ndarray,
        intercept_gradient: np.ndarray,
        scores: np.ndarray,
        offset: np.ndarray | None,
    ) -> float:
        """Returns the loss and adds to the gradients, in tiles of as many rows as fit `scores`."""
        n_outputs = len(intercept)
        tile = len(scores) // n_outputs
        total = 0.0
        for start in range(0, len(y), tile):
            stop = min(start + tile, len(y))
            count = stop - start
            multiply(X, start, stop, coef, scores)
            for k in range(n_outputs):
                for i in range(count):
                    scores[np.uintp(k * count + i)] += intercept[k]
            if offset is not None:  # decided when the kernel is compiled
                known = offset[start:stop].ravel()
                if n_outputs == 1:
                    for i in range(count):
                        scores[i] += known[i]
                else:
                    for k in range(n_outputs):
                        for i in range(count):
                            scores[np.uintp(k * count + i)] += known[np.uintp(i * n_outputs + k)]
            total += loss(scores, n_outputs, y[start:stop], weight[start:stop])
            add_transposed(X, start, stop, coef_gradient, scores)
            for k in range(n_outputs):
                subtotal = 0.0
                for i in range(count):
                    subtotal += scores[np.uintp(k * count + i)]
                intercept_gradient[k] += subtotal
        return total

    loss_and_gradient.__qualname__ = f"{loss.__name__}_loss_and_gradient"
    return kernel(loss_and_gradient)
