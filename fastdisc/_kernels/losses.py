"""Pointwise losses.

Each takes flat `scores`, `n_outputs` for each label in `y`, overwrites them with the weighted
loss's derivatives, and returns the weighted loss.
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._kernels.elementary import exp_nonpositive, log1p_unit
from fastdisc._kernels.jit import helper, inlined_helper


@helper
def logistic(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """log(1 + exp(-t g)), where t is +1 for label 1 and -1 for label 0."""
    total = 0.0
    for i in range(len(y)):
        sign = 1.0 if y[i] else -1.0
        margin = sign * scores[i]
        tail = exp_nonpositive(-abs(margin))
        wrong = margin < 0.0
        total += weight[i] * (log1p_unit(tail) - (margin if wrong else 0.0))
        scores[i] = -sign * weight[i] * (1.0 if wrong else tail) / (1.0 + tail)
    return total


@helper
def softmax(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """logsumexp(g) - g[y], which keeps its relative accuracy as the loss goes to 0."""
    total = 0.0
    width = np.uintp(n_outputs)
    for i in range(len(y)):
        first = np.uintp(i) * width
        largest = scores[first]
        for k in range(width):
            largest = scores[first + k] if scores[first + k] > largest else largest
        for k in range(width):
            scores[first + k] -= largest
        total -= weight[i] * scores[first + np.uintp(y[i])]
    for position in range(len(y) * n_outputs):
        scores[position] = exp_nonpositive(scores[position])
    for i in range(len(y)):
        first = np.uintp(i) * width
        label = first + np.uintp(y[i])
        own = scores[label]
        scores[label] = 0.0
        others = 0.0
        for k in range(width):
            others += scores[first + k]
        total += weight[i] * math.log1p(others if own == 1.0 else others + own - 1.0)
        share = weight[i] / (others + own)
        for k in range(width):
            scores[first + k] *= share
        scores[label] = -others * share
    return total


@helper
def squared_error(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """|g - r|^2 / 2, where r is one-hot, or +-1/2 for a single output."""
    total = 0.0
    if n_outputs == 1:
        for i in range(len(y)):
            error = scores[i] - (0.5 if y[i] else -0.5)
            scores[i] = weight[i] * error
            total += scores[i] * error
        return total / 2
    width = np.uintp(n_outputs)
    for i in range(len(y)):
        first = np.uintp(i) * width
        scores[first + np.uintp(y[i])] -= 1.0
        for k in range(width):
            error = scores[first + k]
            scores[first + k] = weight[i] * error
            total += weight[i] * error * error
    return total / 2


@inlined_helper
def _sigmoid_error(margin: float) -> tuple[float, float]:
    """e = sigmoid(-margin), squared, and minus the derivative of e^2 / 2 by the margin."""
    tail = exp_nonpositive(-abs(margin))
    larger = 1.0 / (1.0 + tail)
    smaller = tail * larger
    # A square below 1e-20 becomes 0, for the same reasons as in `exp_nonpositive`.
    error = larger if margin < 0.0 else (0.0 if smaller < 1e-10 else smaller)
    return error * error, error * smaller * larger


@helper
def sigmoid_squared_error(
    scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray
) -> float:
    """|sigmoid(g) - r|^2 / 2, where r is one-hot, or the label for a single output."""
    total = 0.0
    if n_outputs == 1:
        for i in range(len(y)):
            sign = 1.0 if y[i] else -1.0
            square, slope = _sigmoid_error(sign * scores[i])
            total += weight[i] * square
            scores[i] = -sign * weight[i] * slope
        return total / 2
    for k in range(n_outputs):  # an output at a time, since the long loop is the one to vectorise
        for i in range(len(y)):
            place, sign = np.uintp(i * n_outputs + k), 1.0 if y[i] == k else -1.0
            square, slope = _sigmoid_error(sign * scores[place])
            total += weight[i] * square
            scores[place] = -sign * weight[i] * slope
    return total / 2


@helper
def squared_hinge(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """The sum of max(0, 1 - t g)^2, where t is +1 for the output's class and -1 for the rest."""
    total = 0.0
    if n_outputs == 1:
        for i in range(len(y)):
            sign = 1.0 if y[i] else -1.0
            slack = _slack(sign * scores[i])
            total += weight[i] * slack * slack
            scores[i] = -2.0 * sign * weight[i] * slack
        return total
    for k in range(n_outputs):
        for i in range(len(y)):
            place, sign = np.uintp(i * n_outputs + k), 1.0 if y[i] == k else -1.0
            slack = _slack(sign * scores[place])
            total += weight[i] * slack * slack
            scores[place] = -2.0 * sign * weight[i] * slack
    return total


@inlined_helper
def _slack(margin: float) -> float:
    """max(0, 1 - margin), in a form that lets NaN through."""
    return 0.0 if margin >= 1.0 else 1.0 - margin
