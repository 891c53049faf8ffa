"""The cross-entropy's curvature on a device: its diagonal, Kronecker factors, or all of it.

With z = [row - centre, 1] and the Kronecker product (x), the softmax Hessian is the sum over rows
of weight (diag(p) - p p') (x) z z'. One product T'T of the rows t = sqrt(weight) p (x) z holds the
Gram matrix of every pair of classes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.device.cross_entropy import curvatures, steering_probabilities
from fastdisc._objectives.hessian.grams import joined_roots, sum_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import DeviceGram, Drift, Grams, Moments, check_squares
from fastdisc._rows.device.device import Array
from fastdisc._rows.device.source import DeviceBlock

if TYPE_CHECKING:
    from fastdisc._objectives.device.objective import DeviceObjective


class KroneckerFactors(NamedTuple):
    moments: Moments
    #: On the device: the sum of weight (diag(p) - p p'), and the columns' curvature-weighted
    #: scatter about each class's own mean, summed over the classes.
    classes: Array
    columns: Array


def _origin(objective: DeviceObjective) -> Array:
    """Without an intercept, the columns may not be moved."""
    return objective.rows.values.origin * float(objective.fit_intercept)


def _moments_from(
    objective: DeviceObjective, origin: np.ndarray, total: np.ndarray, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each output's total curvature, and its columns' means, also as offsets from the origin."""
    total = np.maximum(total, 1e-300)
    offset = np.ascontiguousarray(first.T) * objective.fit_intercept / total
    return total, origin[:, None] + offset, offset


def moments(objective: DeviceObjective, x: np.ndarray) -> Moments:
    device, xp = objective.rows.device, objective.rows.device.xp
    point, origin = device.upload(x), _origin(objective)

    def work(block: DeviceBlock) -> tuple[Array, ...]:
        curvature = curvatures(device, steering_probabilities(device, block, point), block.weight)
        moved = block.X - origin
        first = curvature @ moved
        moved *= moved
        return xp.sum(curvature, axis=1), first, curvature @ moved

    *sums, second = device.download_all([origin, *objective.rows.sum(work, 2 * x.shape[1])])
    check_squares(second := second.T)
    total, mean, offset = _moments_from(objective, *sums)
    # The subtraction cancels on a nearly constant column; the floor is its rounding error.
    return Moments(total, mean, np.maximum(second - total * offset**2, 1e-14 * second))


def kronecker_factors(objective: DeviceObjective, x: np.ndarray) -> KroneckerFactors:
    """For softmax, in one pass. The moments have no scatter."""
    device, xp = objective.rows.device, objective.rows.device.xp
    point, origin = device.upload(x), _origin(objective)

    def work(block: DeviceBlock) -> tuple[Array, ...]:
        p = steering_probabilities(device, block, point)
        curvature, moved = curvatures(device, p, block.weight), block.X - origin
        first = curvature @ moved
        moved *= xp.sqrt(xp.sum(curvature, axis=0))[:, None]
        p *= xp.sqrt(block.weight)
        return xp.sum(curvature, axis=1), first, moved.T @ moved, p @ p.T

    totals, first, second, products = objective.rows.sum(work, 2 * x.shape[1])
    *sums, squares = device.download_all([origin, totals, first, xp.linalg.diagonal(second)])
    check_squares(squares)
    total, mean, offset = _moments_from(objective, *sums)
    # A little more than rounding stays on the diagonal, which the subtraction could empty.
    kept = xp.where(device.is_diagonal(len(squares)), (1 + 1e-13) * second, second)
    classes = xp.where(device.is_diagonal(len(total)), totals, -products)
    columns = kept - device.upload(offset) @ first
    return KroneckerFactors(Moments(total, mean, np.empty(0)), classes, columns)


def factoring_costs(objective: DeviceObjective) -> tuple[float, float]:
    """On the host, and on the device."""
    width, n_free = objective.shape[0], objective.loss.n_free
    return costs.factoring(1, n_free, width), costs.device_factoring(n_free * width)


def exact_grams(
    objective: DeviceObjective,
    x: np.ndarray,
    outliers: tuple[LinearObjective, np.ndarray] | None,
    drift: Callable[[np.ndarray, np.ndarray], Drift],
) -> Grams:
    """In two passes. `outliers` are further rows on the host, and the limits that they exceed."""
    device, xp = objective.rows.device, objective.rows.device.xp
    (width, n_outputs), (total, mean, _) = x.shape, moments(objective, x)
    centre, scale = mean @ (total / total.sum()), np.ones(width)
    products = _products(objective, x, centre)
    on_host, on_device = factoring_costs(objective)
    if outliers is None and on_device < on_host:
        whole = _whole_hessian(objective, products)
        diagonal = device.download(xp.linalg.diagonal(whole)).reshape(n_outputs, width)
        gram = DeviceGram(whole, diagonal.sum(axis=0) / min(n_outputs, 2))
        return Grams({}, {}, centre, scale, np.float64, centre[:, None], total, drift, gram)
    a, b = objective.loss.pairs.T
    matrices = device.download(products).reshape(n_outputs, width, -1, width)[a, :, b % n_outputs]
    matrices, roots = np.ascontiguousarray(matrices), {}
    if outliers is not None:
        traces, parts = sum_grams(outliers[0], x, centre, scale, outliers[1])
        matrices, roots = matrices + traces, joined_roots(parts)
        corners = traces[:, -1, -1].repeat(2)
        total = total + np.bincount(objective.loss.pairs.ravel(), corners)[:n_outputs]
    by_pair = dict(enumerate(matrices))
    return Grams(by_pair, roots, centre, scale, np.float64, centre[:, None], total, drift)


def _products(objective: DeviceObjective, x: np.ndarray, centre: np.ndarray) -> Array:
    """T'T; for two classes, the Hessian itself."""
    device, xp = objective.rows.device, objective.rows.device.xp
    point, middle = device.upload(x), device.upload(centre)

    def work(block: DeviceBlock) -> tuple[Array]:
        p, n_rows = steering_probabilities(device, block, point), block.X.shape[0]
        if x.shape[1] == 1:
            factors = xp.sqrt(curvatures(device, p, block.weight))
        else:
            factors = p * xp.sqrt(block.weight)
        z = xp.concat([block.X - middle, device.ones(n_rows, 1)], axis=1)
        terms = xp.reshape(factors.T[:, :, None] * z[:, None, :], (n_rows, x.size))
        return (terms.T @ terms,)

    return objective.rows.sum(work, x.size)[0]


def _whole_hessian(objective: DeviceObjective, products: Array) -> Array:
    """Each pair's matrix is subtracted off the diagonal, and added to both of its own blocks."""
    device, (width, n_outputs) = objective.rows.device, objective.shape
    if n_outputs == 1:
        return products
    xp, is_own = device.xp, device.is_diagonal(n_outputs)[:, None, :, None]
    pairs = xp.where(is_own, 0.0, xp.reshape(products, (n_outputs, width) * 2))
    blocks = xp.where(is_own, xp.sum(pairs, axis=2, keepdims=True), -pairs)
    return xp.reshape(blocks, products.shape)
