"""The logistic and softmax losses on a device, with the formulas of the host's kernels.

Arrays are outputs by rows, so that sums over a row's few outputs run across many rows at once. One
output is the second class's log-odds.
"""

from __future__ import annotations

from fastdisc._objectives.losses import LEAST_OWN_FACTOR, NEGLIGIBLE_FACTOR
from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.device.source import DeviceBlock


def scores_of(X: Array, x: Array) -> Array:
    scores = x[:-1, :].T @ X.T
    scores += x[-1, :][:, None]
    return scores


def is_own(device: Device, y: Array, n_classes: int) -> Array:
    return device.arange(n_classes)[:, None] == y


def by_class(device: Device, scores: Array) -> Array:
    """With a row for each class, also where there are two."""
    xp = device.xp
    return xp.concat([xp.zeros_like(scores), scores]) if scores.shape[0] == 1 else scores


def probabilities(device: Device, scores: Array) -> Array:
    xp, scores = device.xp, by_class(device, scores)
    odds = xp.exp(scores - xp.max(scores, axis=0))
    odds /= xp.sum(odds, axis=0)
    return odds


def loss_and_slopes(device: Device, scores: Array, block: DeviceBlock) -> tuple[Array, Array]:
    """The weighted loss, and its derivatives by the scores. Overwrites the scores.

    A row's own class is kept out of the sums, so both keep their digits as the loss goes to 0.
    """
    xp, (_, y, weight) = device.xp, block
    if scores.shape[0] == 1:
        sign = 2 * device.float64(y) - 1
        scores *= sign
        tail, is_wrong = xp.exp(-xp.abs(scores)), scores < 0
        losses = xp.log1p(tail) - xp.where(is_wrong, scores, 0.0)
        return losses @ weight, -sign * weight * xp.where(is_wrong, 1.0, tail) / (1 + tail)
    scores -= xp.max(scores, axis=0)
    own, is_label = (
        xp.take_along_axis(scores, y[None, :], axis=0),
        is_own(device, y, scores.shape[0]),
    )
    odds = xp.where(is_label, 0.0, xp.exp(scores))
    others, own_odds = xp.sum(odds, axis=0), xp.exp(own)
    losses = xp.log1p(others + (own_odds - 1)) - own
    slopes = xp.where(is_label, -others, odds)
    slopes *= weight / (others + own_odds)
    return losses @ weight, slopes


def steering_probabilities(device: Device, block: DeviceBlock, x: Array) -> Array:
    """As `Loss.steering_factors`, with a row for each class."""
    xp, p = device.xp, probabilities(device, scores_of(block.X, x))
    is_raised = is_own(device, block.y, p.shape[0]) & (p < LEAST_OWN_FACTOR)
    return xp.where(is_raised, LEAST_OWN_FACTOR, xp.where(p < NEGLIGIBLE_FACTOR, 0.0, p))


def curvatures(device: Device, p: Array, weight: Array) -> Array:
    """weight p (1 - p) for each output."""
    xp = device.xp
    if p.shape[0] == 2:
        return p[:1, :] * p[1:, :] * weight
    # 1 - p loses its digits for a confident class, so there the others are summed instead.
    leads = p > 0.75
    curvature = xp.where(leads, xp.sum(xp.where(leads, 0.0, p), axis=0), 1 - p)
    curvature *= p
    curvature *= weight
    return curvature


def hessian_times(device: Device, p: Array, changes: Array) -> Array:
    """Each row's Hessian, diag(p) - p p', times its changes."""
    xp = device.xp
    if changes.shape[0] == 1:
        return p[:1, :] * p[1:, :] * changes
    # Measured from the leading class, large changes cancel before they are rounded.
    changes = changes - xp.take_along_axis(changes, xp.argmax(p, axis=0)[None, :], axis=0)
    return p * (changes - xp.sum(p * changes, axis=0))
