"""Softmax with many classes on a device, where a float16 copy of the rows steers the fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.device.half_rows import HalfRows, Softmax, has_room
from fastdisc._objectives.device.objective import DeviceObjective
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Loss
from fastdisc._objectives.many_classes import ManyClassObjective, has_many_classes
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.device.device import Array
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import RowSource

# The probabilities of one point serve another whose scores differ by less, in root mean square.
_SAME_SCORES = 0.02
# After so many slow steps in a row, the copy is given up.
_MOST_SLOW_STEPS = 5


def objective_for(
    rows: RowSource, loss: Loss, penalty: Penalty, fit_intercept: bool
) -> LinearObjective:
    """The objective whose passes suit the classes, and run where the rows do."""
    few, many = (
        (LinearObjective, ManyClassObjective)
        if rows.device is None
        else (DeviceObjective, ManyClassDeviceObjective)
    )
    kind = many if has_many_classes(rows, loss) else few
    return kind(rows, loss, penalty, fit_intercept)  # type: ignore[arg-type]


@dataclass
class Kept:
    """What stays on the device for one set of rows, and serves each precision and penalty."""

    rows: RowSource | None = None
    copy: HalfRows | None = None
    #: The last point at which the copy was evaluated, in its coordinates, and the result.
    last: tuple[Array, Softmax] | None = None
    #: The preconditioner's, for its next build.
    factors: Any = None


@dataclass
class _Steps:
    """How the steps from the copy have fared on one objective."""

    #: The point that the last one left from.
    x: np.ndarray | None = None
    least_gain: float = math.inf
    n_slow: int = 0
    is_given_up: bool = False


@dataclass(frozen=True)
class ManyClassDeviceObjective(DeviceObjective):
    #: Whether the value and gradient come from the copy too.
    is_rounded: bool = False
    kept: Kept = field(default_factory=Kept)
    _steps: _Steps = field(init=False, default_factory=_Steps)

    def __post_init__(self) -> None:
        if self.kept.rows is not self.rows:  # as after sampling or rotating
            object.__setattr__(self, "kept", Kept(self.rows))

    @property
    def may_copy(self) -> bool:
        is_there = self.kept.copy is not None
        return not self._steps.is_given_up and (
            is_there or has_room(self.rows, self.loss.n_classes)
        )

    def note_step(self, x: np.ndarray, gain: float) -> None:
        """A step from x is slow unless the gain that it expects is under half the least so far."""
        steps = self._steps
        steps.x, steps.n_slow = x, steps.n_slow + 1
        if 0 < gain < steps.least_gain / 2:
            steps.least_gain, steps.n_slow = gain, 0
        if steps.n_slow == _MOST_SLOW_STEPS:
            self.give_up_copy()

    def has_stepped_from(self, x: np.ndarray) -> bool:
        return self._steps.x is x

    def give_up_copy(self) -> None:
        """If only the rounded objective does so, the copy may yet serve the exact one."""
        self._steps.is_given_up = True
        if not self.is_rounded:
            self.kept.copy = self.kept.last = self.kept.factors = None

    def rotated(self, rotation: Rotation) -> Self:
        self.give_up_copy()  # the rotated rows get their own
        return super().rotated(rotation)

    @property
    def half_rows(self) -> HalfRows:
        if self.kept.copy is None:
            # A column that varies less than this is held by the penalty alone.
            ridge = self.penalty.diagonal(self.rows.n_columns)[:, 0]
            least = np.sqrt(ridge / self.baseline.total_weight)
            self.kept.copy = HalfRows(self.rows, least, self.fit_intercept)
        return self.kept.copy

    def rounded(self) -> Self:
        rough = replace(self, is_rounded=True)
        vars(rough).update(baseline=self.baseline)
        return rough

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if not self.is_rounded:
            return super().value_and_gradient(x)
        device, copy = self.rows.device, self.half_rows
        at = self._softmax(copy.standard_point(device.upload(x)))
        (gradient,) = device.download_all([copy.plain_sums(at.gradient)])
        return at.loss + self.penalty.value(x[:-1]), self._penalised(gradient, x)

    def softmax_near(self, u: Array) -> Softmax:
        """Free if u is close to the last point evaluated."""
        device, xp = self.rows.device, self.rows.device.xp
        if self.kept.last is not None:
            distance = xp.max(xp.sum((u - self.kept.last[0]) ** 2, axis=0))
            if device.download(distance) <= _SAME_SCORES**2:
                return self.kept.last[1]
        return self._softmax(u)

    def _softmax(self, u: Array) -> Softmax:
        self.count_reading()
        self.kept.last = None  # frees its memory first
        self.kept.last = u, self.half_rows.softmax(u)
        return self.kept.last[1]

    def count_reading(self) -> None:
        """Each read of the copy counts as a pass."""
        self.rows.pool.check_abandoned()
        self.rows.tally.rows += self.rows.n_rows

    @cached_property
    def half_product_cost(self) -> float:
        values, (width, n_classes) = self.rows.values, self.shape
        moved = (width + 7 * n_classes) / 2
        return costs.DEVICE_CALL + values.n_rows * costs.on_device(moved, width * n_classes / 3)
