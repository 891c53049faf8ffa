"""Softmax over many classes, in float32 or float64, with a sparse sample of its Hessian.

A row's Hessian in its scores is w (diag(p) - p p'). Most of p is tiny, so w p is replaced by a
sparse q: the likeliest class and every w p_k above a threshold t are kept, and each other class is
drawn with the chance w p_k / t and then counts as t. The Hessian becomes diag(q) - q q' / sum(q).

Scores are (classes, rows), so that inner loops run over the rows and vectorise.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._kernels.jit import helper, kernel, uniform
from fastdisc._kernels.simd.elementary import exp_in_kind, log1p

_PROBED_ROWS, _BISECTIONS, _THRESHOLD_RANGE = 24, 7, 1e-5
# A row that weighs under this many thresholds would seldom draw two classes, so it is itself drawn.
_LEAST_DRAWS = 3


class DrawnClasses(NamedTuple):
    """The sparse q of a block's rows, laid out as in CSR. A row has no entries, or several."""

    starts: np.ndarray
    classes: np.ndarray
    values: np.ndarray


@helper
def _to_odds(scores: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Overwrites scores with exp(score - the row's largest).

    Returns each row's likeliest class, its own class's exponent, and the sum of its other odds.
    """
    n_classes, count = scores.shape
    largest, top = np.full(count, -np.inf, scores.dtype), np.zeros(count, np.int32)
    own, others, zero = np.empty(count), np.zeros(count, scores.dtype), scores.dtype.type(0)
    for k in range(n_classes):
        of_class, constant = scores[k], intercept[k]
        for i in range(count):
            score, known, leader = of_class[i] + constant, largest[i], top[i]
            top[i] = np.int32(k) if score > known else leader
            largest[i] = score if score > known else known
    for i in range(count):
        own[i] = 0.0 if top[i] == y[i] else scores[y[i], i] + intercept[y[i]] - largest[i]
    for k in range(n_classes):
        of_class, constant = scores[k], intercept[k]
        for i in range(count):
            of_class[i] = odds = exp_in_kind(of_class[i], constant, largest[i])
            others[i] += zero if y[i] == np.int32(k) else odds
    return top, own, others


@helper
def _threshold(odds: np.ndarray, shares: np.ndarray, per_row: float, least: float) -> float:
    """The t at which some evenly spaced rows would have `per_row` entries beside their first."""
    n_classes, count = odds.shape
    n_probed = min(count, _PROBED_ROWS)
    probed = np.empty(n_probed * n_classes, odds.dtype)
    for place in range(n_probed):
        i = place * count // n_probed
        for k in range(n_classes):
            probed[place * n_classes + k] = odds[k, i] * shares[i]
    high = max(probed.sum() / n_probed / per_row, least)
    low = max(high * _THRESHOLD_RANGE, least)
    for _ in range(_BISECTIONS):
        middle, total = odds.dtype.type(np.sqrt(low * high)), odds.dtype.type(0)
        for j in range(len(probed)):
            total += probed[j] if probed[j] < middle else middle
        low, high = (middle, high) if total > middle * n_probed * (per_row + 1) else (low, middle)
    return high


@helper
def _draw(
    odds: np.ndarray,
    top: np.ndarray,
    shares: np.ndarray,
    weight: np.ndarray,
    threshold: float,
    seed: np.uint64,
    room: int,
) -> DrawnClasses:
    """Stratified sampling: each unit of a row's running sum of chances draws at a random mark.

    Evenly spaced marks would only ever pair classes at certain distances.
    """
    (n_classes, count), real = odds.shape, odds.dtype.type
    scale, to_mark = np.zeros(count, odds.dtype), np.empty(count, odds.dtype)
    floors, marks = np.empty(count, odds.dtype), np.empty(count, odds.dtype)
    for i in range(count):
        raised = max(weight[i], _LEAST_DRAWS * threshold)
        if raised * uniform(seed + np.uint64(2 * i)) < weight[i]:
            scale[i] = shares[i] * (raised / weight[i]) / threshold
        to_mark[i] = marks[i] = uniform(seed + np.uint64(2 * i + 1))
        # Drawing adds the variance of q to q q', which this excess makes up for.
        floors[i] = 1 + threshold / raised
    rows, classes = np.empty(room, np.int32), np.empty(room, np.int32)
    values, starts = np.empty(room, odds.dtype), np.zeros(count + 1, np.int32)
    words = np.zeros(-(-count // 8), np.uint64)
    hits, n_drawn, one, zero = words.view(np.uint8), 0, real(1), real(0)
    for k in range(n_classes):
        of_class = odds[k]
        for i in range(count):
            chance = of_class[i] * scale[i]
            chance = zero if top[i] == np.int32(k) else chance
            to_mark[i] = left = to_mark[i] - (chance if chance < one else zero)
            hits[i] = (left < zero) | (chance >= one)
        for word in range(len(words)):
            bits = words[word]
            while bits and n_drawn < room:
                lowest = bits & (~bits + np.uint64(1))
                # The product's top byte is the place of the lowest flag.
                i = 8 * word + int(np.intp(lowest * np.uint64(0x0001020304050607) >> np.uint64(56)))
                chance, bits = of_class[i] * scale[i], bits ^ lowest
                value = chance if chance >= one else zero
                while to_mark[i] < zero:
                    mark = uniform(
                        ~seed - np.uint64(2 * (i * n_classes + k)) - np.uint64(value > 0)
                    )
                    to_mark[i] += 1 - marks[i] + mark
                    marks[i], value = mark, value + floors[i]
                rows[n_drawn], classes[n_drawn], values[n_drawn] = i, k, threshold * value
                starts[i + 1] += 1
                n_drawn += 1
    for i in range(count):
        starts[i + 1] += starts[i] + (starts[i + 1] > 0)
    drawn = DrawnClasses(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], odds.dtype))
    places = starts[:-1].copy()
    for i in range(count):
        if starts[i + 1] > starts[i]:
            drawn.classes[starts[i]], drawn.values[starts[i]] = top[i], threshold * scale[i]
    for entry in range(n_drawn):
        place = places[rows[entry]] = places[rows[entry]] + 1
        drawn.classes[place], drawn.values[place] = classes[entry], values[entry]
    return drawn


@kernel
def softmax_and_draw(
    scores: np.ndarray,
    intercept: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    by_class: np.ndarray,
    per_row: float,
    least_threshold: float,
    seed: np.uint64,
) -> tuple[float, DrawnClasses]:
    """Returns the loss and the sample, and overwrites the scores with the loss's derivatives.

    `by_class` gains each intercept's gradient in its first row, and its curvature in the second.
    """
    (n_classes, count), real = scores.shape, scores.dtype.type
    top, own, others = _to_odds(scores, intercept, y)
    sums, shares, loss = np.empty_like(others), np.empty_like(others), 0.0
    for i in range(count):
        odds, rest = np.float64(scores[y[i], i]), np.float64(others[i])
        loss += weight[i] * (log1p(rest if top[i] == y[i] else max(rest + odds - 1, 0.0)) - own[i])
        sums[i], shares[i] = rest + odds, weight[i] / (rest + odds)
    drawn = DrawnClasses(top[:0], top[:0], shares[:0])
    if per_row:
        threshold = _threshold(scores, shares, per_row, least_threshold)
        room = int(3 * per_row * count) + n_classes
        drawn = _draw(scores, top, shares, weight, threshold, seed, room)
    squared_shares = shares / sums
    for k in range(n_classes):
        of_class, slope, curvature = scores[k], real(0), real(0)
        for i in range(count):
            odds_k, rest_k, is_own = of_class[i], others[i], y[i] == np.int32(k)
            complement = sums[i] - odds_k
            curvature += squared_shares[i] * odds_k * (rest_k if is_own else complement)
            of_class[i] = derivative = shares[i] * (-rest_k if is_own else odds_k)
            slope += derivative
        by_class[0, k] += slope
        by_class[1, k] += curvature
    return loss, drawn


@kernel
def add_drawn_times(X: np.ndarray, drawn: DrawnClasses, v: np.ndarray, sums: np.ndarray) -> None:
    """sums += H v for the sampled Hessian. A class's row has its columns, then its intercept."""
    (starts, classes, values), width, real = drawn, X.shape[1], v.dtype.type
    row, changes = np.empty(width, v.dtype), np.empty(len(v), v.dtype)
    for i in range(len(X)):
        first, count = starts[i], starts[i + 1] - starts[i]
        if not count:
            continue
        given, last = X[i], count - 1
        for j in range(width):
            row[j] = given[j]
        # Two entries at a time share each load of the row. An odd one is paired with itself.
        for entry in range(0, count, 2):
            other = min(entry + 1, last)
            a, b = v[classes[first + entry]], v[classes[first + other]]
            of_a, of_b = a[width], b[width]
            for j in range(width):
                of_a += row[j] * a[j]
                of_b += row[j] * b[j]
            changes[entry], changes[other] = of_a, of_b
        # Changes are taken from the likeliest class's, so a confident row loses no digits.
        origin, mean, total = changes[0], real(0), real(0)
        for entry in range(count):
            changes[entry] -= origin
            mean += values[first + entry] * changes[entry]
            total += values[first + entry]
        mean /= total
        for entry in range(count):
            own = sums[classes[first + entry]]
            factor = values[first + entry] * (changes[entry] - mean)
            for j in range(width):
                own[j] += factor * row[j]
            own[width] += factor


@kernel
def add_drawn_sums(X: np.ndarray, drawn: DrawnClasses, sums: np.ndarray) -> None:
    """Adds each row, and a last 1, to each of its classes' sums, times that class's curvature."""
    (starts, classes, values), width = drawn, X.shape[1]
    for i in range(len(X)):
        row, rest = X[i], values[starts[i] + 1 : starts[i + 1]].sum()
        for entry in range(starts[i], starts[i + 1]):
            total, own = rest + values[starts[i]], sums[classes[entry]]
            complement = rest if entry == starts[i] else total - values[entry]
            curvature = sums.dtype.type(values[entry] * complement / total)
            for j in range(width):
                own[j] += curvature * sums.dtype.type(row[j])
            own[width] += curvature
