"""The losses of the exact solver: the sum over rows of weight * L(g, y), for scores g and label y.

Each function states its L. It takes flat `scores`, one output after another, overwrites them with
the sum's derivatives, and returns the sum. Inner loops run over the rows, so that they vectorise.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.jit import helper, inlined_helper, kernel
from fastdisc._kernels.simd.elementary import exp_nonpositive, log1p, log1p_unit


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
    count, total = len(y), 0.0
    largest, own, others = np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        largest[i], others[i] = scores[i], 0.0
    for k in range(1, n_outputs):
        for i in range(count):
            score = scores[np.uintp(k * count + i)]
            largest[i] = score if score > largest[i] else largest[i]
    for i in range(count):
        own[i] = scores[np.uintp(y[i] * count + i)] - largest[i]
    for k in range(n_outputs):
        for i in range(count):
            place = np.uintp(k * count + i)
            scores[place] = odds = exp_nonpositive(scores[place] - largest[i])
            others[i] += 0.0 if y[i] == k else odds
    shares = largest
    for i in range(count):
        odds = exp_nonpositive(own[i])
        total += weight[i] * (log1p(others[i] if odds == 1.0 else others[i] + odds - 1.0) - own[i])
        shares[i] = weight[i] / (others[i] + odds)
    for i in range(count):
        scores[np.uintp(y[i] * count + i)] = -others[i]
    for k in range(n_outputs):
        for i in range(count):
            scores[np.uintp(k * count + i)] *= shares[i]
    return total


@helper
def logistic_of_shares(
    scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray
) -> float:
    """log(1 + exp(g)) - q g, where y holds class 1's share q as its one column."""
    total, shares = 0.0, y.ravel()
    for i in range(len(y)):
        tail, sign = exp_nonpositive(-abs(scores[i])), 1.0 if scores[i] > 0.0 else -1.0
        trailing = _trailing_share(shares[i], scores[i])
        total += weight[i] * (log1p_unit(tail) + trailing * abs(scores[i]))
        scores[i] = sign * weight[i] * (trailing - tail / (1.0 + tail))
    return total


@inlined_helper
def _trailing_share(share: float, score: float) -> float:
    """That of the class which the score does not favour."""
    return 1.0 - share if score > 0.0 else share


@helper
def softmax_of_shares(
    scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray
) -> float:
    """logsumexp(g) - q.g, where each row q of y sums to 1."""
    count, total, shares = len(y), 0.0, y.ravel()
    largest, top = np.empty(count), np.zeros(count, np.int64)
    others, behind, surplus = np.zeros(count), np.zeros(count), np.zeros(count)
    by_class = np.empty(count * n_outputs)
    for i in range(count):
        largest[i] = scores[i]
    for k in range(n_outputs):
        for i in range(count):
            by_class[np.uintp(k * count + i)] = shares[np.uintp(i * n_outputs + k)]
        for i in range(count):
            score, leader = scores[np.uintp(k * count + i)], top[i]
            top[i] = k if score > largest[i] else leader
            largest[i] = score if score > largest[i] else largest[i]
    for k in range(n_outputs):
        for i in range(count):
            place = np.uintp(k * count + i)
            gap = scores[place] - largest[i]
            scores[place] = odds = exp_nonpositive(gap)
            others[i] += 0.0 if top[i] == k else odds
            behind[i] -= by_class[place] * gap
    for i in range(count):
        total += weight[i] * (log1p(others[i]) + behind[i])
        others[i] = 1.0 / (1.0 + others[i])
    for k in range(n_outputs):
        for i in range(count):
            place = np.uintp(k * count + i)
            scores[place] = slope = weight[i] * (scores[place] * others[i] - by_class[place])
            surplus[i] += 0.0 if top[i] == k else slope
    # The leader's p - q would lose its digits near 1, but a row's slopes sum to 0.
    for i in range(count):
        scores[np.uintp(top[i] * count + i)] = -surplus[i]
    return total


#: Each cross-entropy's form for soft labels.
OF_SHARES = {logistic: logistic_of_shares, softmax: softmax_of_shares}


@kernel
def softmax_hessian_times(probabilities: np.ndarray, changes: np.ndarray) -> None:
    """Overwrites each row's changes v with (diag(p) - p p') v. Both arrays are (outputs, rows)."""
    n_outputs, count = changes.shape
    # Subtracting the likeliest class's change alters nothing, but cancels a large common part
    # before it can cause rounding error.
    largest, origin, mean = np.zeros(count), np.zeros(count), np.zeros(count)
    for k in range(n_outputs):
        for i in range(count):
            probability, change, known = probabilities[k, i], changes[k, i], origin[i]
            origin[i] = change if probability > largest[i] else known
            largest[i] = max(probability, largest[i])
    for k in range(n_outputs):
        for i in range(count):
            changes[k, i] -= origin[i]
            mean[i] += probabilities[k, i] * changes[k, i]
    for k in range(n_outputs):
        for i in range(count):
            changes[k, i] = probabilities[k, i] * (changes[k, i] - mean[i])


@inlined_helper
def _label_of(output: int, n_outputs: int) -> int:
    """The class that an output sets against the rest."""
    return 1 if n_outputs == 1 else output


@helper
def squared_error(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """|g - r|^2 / 2, where r is one-hot, or +-1/2 for a single output."""
    total, low = 0.0, -0.5 if n_outputs == 1 else 0.0
    for k in range(n_outputs):
        label = _label_of(k, n_outputs)
        for i in range(len(y)):
            place = np.uintp(k * len(y) + i)
            error = scores[place] - (low + 1.0 if y[i] == label else low)
            scores[place] = weight[i] * error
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
    for k in range(n_outputs):
        label = _label_of(k, n_outputs)
        for i in range(len(y)):
            place, sign = np.uintp(k * len(y) + i), 1.0 if y[i] == label else -1.0
            square, slope = _sigmoid_error(sign * scores[place])
            total += weight[i] * square
            scores[place] = -sign * weight[i] * slope
    return total / 2


@helper
def squared_hinge(scores: np.ndarray, n_outputs: int, y: np.ndarray, weight: np.ndarray) -> float:
    """The sum of max(0, 1 - t g)^2, where t is +1 for the output's class and -1 for the rest."""
    total = 0.0
    for k in range(n_outputs):
        label = _label_of(k, n_outputs)
        for i in range(len(y)):
            place, sign = np.uintp(k * len(y) + i), 1.0 if y[i] == label else -1.0
            slack = _slack(sign * scores[place])
            total += weight[i] * slack * slack
            scores[place] = -2.0 * sign * weight[i] * slack
    return total


@inlined_helper
def _slack(margin: float) -> float:
    """max(0, 1 - margin), in a form that lets NaN through."""
    return 0.0 if margin >= 1.0 else 1.0 - margin
