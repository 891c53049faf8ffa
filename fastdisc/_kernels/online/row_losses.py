"""The losses of stochastic gradient descent and their derivatives, for one row of weight 1.

With the score g, the sign t = +-1 and m = t g, they are max(0, 1 - m), its square, (1 - m)^2 / 2,
sigmoid(-m)^2 / 2 and log(1 + exp(-m)). For many classes the last is softmax's cross-entropy, and
the others are summed over one-vs-rest outputs.

Each overwrites the row's scores with the derivatives. It returns the loss, and the `height` that
damps the step in `adaptive_sgd`: the loss again, or for the log loss 1 - p(label), known sooner.
Each update waits for the last, so a single exp uses the C library: a polynomial has more latency.
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._kernels.jit import row_helper
from fastdisc._kernels.simd.elementary import exp_nonpositive, log1p_unit

# Round data and steps put rows exactly on the hinge, where rounding must not choose the side.
_HINGE_TIE = 1e-9


@row_helper
def _sign(n_outputs: int, k: int, label: int) -> float:
    return 1.0 if label == (1 if n_outputs == 1 else k) else -1.0


@row_helper
def hinge(scores: np.ndarray, n_outputs: int, label: int) -> tuple[float, float]:
    loss = 0.0
    for k in range(n_outputs):
        sign = _sign(n_outputs, k, label)
        shortfall = 1.0 - sign * scores[k]
        loss += max(shortfall, 0.0)
        scores[k] = -sign if shortfall >= -_HINGE_TIE else 0.0
    return loss, loss


@row_helper
def squared_hinge(scores: np.ndarray, n_outputs: int, label: int) -> tuple[float, float]:
    loss = 0.0
    for k in range(n_outputs):
        sign = _sign(n_outputs, k, label)
        shortfall = max(1.0 - sign * scores[k], 0.0)
        loss += shortfall * shortfall
        scores[k] = -2.0 * sign * shortfall
    return loss, loss


@row_helper
def squared_error(scores: np.ndarray, n_outputs: int, label: int) -> tuple[float, float]:
    loss = 0.0
    for k in range(n_outputs):
        scores[k] -= _sign(n_outputs, k, label)
        loss += 0.5 * scores[k] * scores[k]
    return loss, loss


@row_helper
def sigmoid_squared_error(scores: np.ndarray, n_outputs: int, label: int) -> tuple[float, float]:
    loss = 0.0
    for k in range(n_outputs):
        sign = _sign(n_outputs, k, label)
        miss = 1.0 / (1.0 + math.exp(sign * scores[k]))
        loss += 0.5 * miss * miss
        scores[k] = -sign * miss * miss * (1.0 - miss)
    return loss, loss


@row_helper
def log_loss(scores: np.ndarray, n_outputs: int, label: int) -> tuple[float, float]:
    if n_outputs == 1:
        sign = _sign(1, 0, label)
        margin = sign * scores[0]
        tail = math.exp(-abs(margin))
        scores[0] = -sign * (1.0 if margin < 0 else tail) / (1.0 + tail)
        return log1p_unit(tail) - min(margin, 0.0), abs(scores[0])
    largest = own = scores[label]
    for k in range(n_outputs):
        largest = max(largest, scores[k])
    total = 0.0
    for k in range(n_outputs):
        scores[k] = exp_nonpositive(scores[k] - largest)
        total += scores[k]
    for k in range(n_outputs):
        scores[k] = scores[k] / total - (k == label)
    return math.log(total) + (largest - own), -scores[label]
