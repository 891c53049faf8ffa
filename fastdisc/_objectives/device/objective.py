"""`LinearObjective` for the cross-entropy, with its passes on a device.

Each pass sends the point to the device in one transfer and fetches its sums in one more, which is
the only time that the host waits. All arithmetic is float64, on one block of X at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.device import cross_entropy, hessian
from fastdisc._objectives.device.cross_entropy import scores_of, steering_probabilities
from fastdisc._objectives.hessian.outliers import EXTREME_RATIO
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Loss
from fastdisc._objectives.many_classes import ManyClassObjective, has_many_classes
from fastdisc._objectives.objective import Drift, Grams, Moments, Price
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.device.device import Array
from fastdisc._rows.device.source import DeviceBlock, DeviceRows
from fastdisc._rows.source import RowSource


def objective_for(
    rows: RowSource, loss: Loss, penalty: Penalty, fit_intercept: bool
) -> LinearObjective:
    """The objective whose passes run where the rows do."""
    on_host = ManyClassObjective if has_many_classes(rows, loss) else LinearObjective
    kind = on_host if rows.device is None else DeviceObjective
    return kind(rows, loss, penalty, fit_intercept)  # type: ignore[arg-type]


@dataclass(frozen=True)
class DeviceObjective(LinearObjective):
    rows: DeviceRows
    may_keep_all_roots = False

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        device = self.rows.device
        point = device.upload(x)

        def work(block: DeviceBlock) -> tuple[Array, ...]:
            loss, slopes = cross_entropy.loss_and_slopes(device, scores_of(block.X, point), block)
            return self._transposed_times(block, slopes), loss

        gradient, loss = device.download_all(self.rows.sum(work, x.shape[1]))
        return float(loss[0]) + self.penalty.value(x[:-1]), self._penalised(gradient, x)

    def _transposed_times(self, block: DeviceBlock, values: Array) -> Array:
        xp = self.rows.device.xp
        return xp.concat([(values @ block.X).T, xp.sum(values, axis=1)[None, :]])

    def hessian_at(self, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        device = self.rows.device
        point = device.upload(x)

        def work(direction: Array, block: DeviceBlock) -> tuple[Array]:
            p = cross_entropy.probabilities(device, scores_of(block.X, point))
            values = cross_entropy.hessian_times(device, p, scores_of(block.X, direction))
            return (self._transposed_times(block, values * block.weight),)

        def product(direction: np.ndarray) -> np.ndarray:
            sums = self.rows.sum(partial(work, device.upload(direction)), 2 * x.shape[1])
            return self._penalised(device.download_all(sums)[0], direction)

        return product

    def moments(self, x: np.ndarray) -> Moments:
        return hessian.moments(self, x)

    def exact_grams(
        self, x: np.ndarray, centre: np.ndarray | None, limits: np.ndarray | None = None
    ) -> Grams:
        device, drift = self.rows.device, partial(self._drift, x)
        if limits is None:
            return hessian.exact_grams(self, x, None, drift)
        # The few outlying rows go to the host, which keeps them apart as square roots.
        is_outlier = self._is_outlier(limits)
        outliers = self.rows.gathered(device.float64(is_outlier)).on_host()
        apart = LinearObjective(outliers, self.loss, self.penalty, self.fit_intercept)
        ordinary = replace(self, rows=self.rows.weighted(device.float64(~is_outlier)))
        return hessian.exact_grams(ordinary, x, (apart, limits), drift)

    def _is_outlier(self, limits: np.ndarray) -> Array:
        xp, bounds = self.rows.device.xp, self.rows.device.upload(limits)
        return self.rows.by_row(lambda block: xp.any(xp.abs(block.X) > bounds, axis=1))

    def outlier_limits(self) -> np.ndarray | None:
        device, xp = self.rows.device, self.rows.device.xp

        def work(block: DeviceBlock) -> tuple[Array, Array]:
            is_set = block.X != 0
            logs = xp.log2(xp.where(is_set, xp.abs(block.X), 1.0))
            return xp.sum(logs, axis=0), xp.sum(device.float64(is_set), axis=0)

        logs, counts = device.download_all(self.rows.sum(work))
        limits = EXTREME_RATIO * np.exp2(logs / np.maximum(counts, 1) + 0.5)
        return limits if device.download(xp.any(self._is_outlier(limits))) else None

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        return self._drift(x, x, step)

    def _drift(self, built_at: np.ndarray, x: np.ndarray, step: np.ndarray) -> Drift:
        """As the host's `exact_drift`."""
        device, xp = self.rows.device, self.rows.device.xp
        old, new, direction = xp.unstack(device.upload(np.array([built_at, x, step])))

        def work(block: DeviceBlock) -> tuple[Array, Array]:
            before, now = (steering_probabilities(device, block, point) for point in (old, new))
            is_live = (before > 0) & (block.weight > 0)
            is_curved = xp.sum(device.float64(is_live), axis=0) > 1
            ratios = xp.max(before / xp.where(now > 1e-40, now, 1e-40), axis=0)
            changes = cross_entropy.by_class(device, scores_of(block.X, direction))
            highest = xp.max(xp.where(is_live, changes, -xp.inf), axis=0)
            moves = ratios * (highest - xp.min(xp.where(is_live, changes, xp.inf), axis=0))
            return xp.max(xp.where(is_curved, ratios, 1.0)), xp.max(xp.where(is_curved, moves, 0.0))

        ratio, move = device.download_all(self.rows.sum(work, 3 * x.shape[1], xp.maximum))
        return Drift(max(float(ratio), 1.0), float(move))

    @property
    def n_operations(self) -> float:
        """As many as the host would do in the same time."""
        values, n_outputs = self.rows.values, self.loss.n_outputs
        moved = 3.5 * values.n_columns + 16 * n_outputs + 30
        return values.n_rows * costs.on_device(moved, 4 * values.n_columns * n_outputs)

    @cached_property
    def pass_cost(self) -> float:
        on_host = costs.DEVICE_CALL + self.rows.reading_cost + 30 * math.prod(self.shape)
        return on_host + self.n_operations

    @cached_property
    def hessian_cost(self) -> float:
        size = math.prod(self.shape)
        summing = self.rows.values.n_rows * costs.on_device(6 * size, 2 * size**2)
        return 3 * self.pass_cost + summing + min(hessian.factoring_costs(self))

    def sampled_price(self, is_whole: bool, itemsize: int) -> Price:
        """A device sums every term sooner than it could draw some."""
        return Price(math.inf, 1.0, 1)
