"""For many classes on a device: Newton's step, by CG on the Hessian of a float16 copy of the rows.

A product with it costs about an eighth of a pass, and CG's vectors stay on the device. CG is
preconditioned by Kronecker factors, and the step is damped as in `sampled_classes.py`.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from fastdisc._objectives.device.half_rows import Softmax
from fastdisc._objectives.device.many_classes import ManyClassDeviceObjective
from fastdisc._objectives.objective import Moments, Objective
from fastdisc._rows.device.device import Array
from fastdisc._training import routes
from fastdisc._training.linalg.cholesky import NotPositiveDefinite
from fastdisc._training.linalg.device_cg import device_cg
from fastdisc._training.precondition.base import Context, Preconditioner
from fastdisc._training.precondition.kronecker import Kronecker, KroneckerInverse
from fastdisc._training.precondition.sampled_classes import damping_for

# CG may leave this share of g' inv(P) g: less as the minimum nears, for Newton's fast finish.
_SHARES_LEFT = 3e-4, 0.1
# The factors are renewed once the total curvature or the penalty has changed by this factor.
_MOST_CHANGE = 1.6
# This share of the columns' squares is added to the diagonal, for what rounding took from the rest.
_ROUNDING = 1e-3
# In float16 a class's curvature can round to 0. It counts as this share of a class's weight more.
_LEAST_CURVATURE = 1e-12


class _Factors(NamedTuple):
    inverse: KroneckerInverse
    #: The total curvature and the L2 strength that they were built for.
    sizes: np.ndarray


class HalfHessian(Preconditioner):
    """Its arrays on the device are in the copy's coordinates."""

    name, is_redrawn = "half-hessian", True

    def __init__(self, objective: ManyClassDeviceObjective, x: np.ndarray) -> None:
        self._device = device = objective.rows.device
        self._x, copy, xp = x, objective.half_rows, device.xp
        self._point = copy.standard_point(device.upload(x))
        sums = (at := objective.softmax_near(self._point)).curved_sums
        least = _LEAST_CURVATURE * float(objective.baseline.total_weight) / x.shape[1]
        self._totals = sums[-1, :] + least
        self._means = sums[:-1, :] / self._totals * float(objective.fit_intercept)
        means = copy.plain_sums(xp.concat([self._means, device.ones(1, x.shape[1])]))
        total, mean = device.download_all([self._totals, means[:-1, :]])
        super().__init__(objective, Moments(total, mean, np.empty(0)), mean[:, :1])
        self._objective: ManyClassDeviceObjective = objective
        if not np.isfinite(total).all():
            raise NotPositiveDefinite
        self._penalty = device.upload(objective.penalty.diagonal(len(x) - 1)) / copy.spread**2
        self._inverse = self._factors(at)

    @classmethod
    def at(cls, objective: ManyClassDeviceObjective, x: np.ndarray) -> Self | None:
        """Gives the copy up if x is beyond its range, or is asked for again as its step failed."""
        if not objective.has_stepped_from(x):
            with suppress(NotPositiveDefinite):
                return cls(objective, x)
        objective.give_up_copy()
        return None

    @staticmethod
    def suits(objective: Objective) -> bool:
        return (
            isinstance(objective, ManyClassDeviceObjective)
            and objective.is_strongly_convex
            and objective.n_operations >= routes.HALF_LEAST_PASS_COST
            and objective.may_copy
        )

    @classmethod
    def least_cost(cls, context: Context) -> float:
        return context.objective.pass_cost if cls.suits(context.objective) else math.inf

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Preconditioner, float]:
        assert isinstance(context.objective, ManyClassDeviceObjective)
        if (built := cls.at(context.objective, x)) is None:
            return Kronecker.build(context, x, budget)
        return built, context.objective.pass_cost

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        objective, device, xp = self._objective, self._device, self._device.xp
        copy = objective.half_rows
        at, slopes = (
            objective.softmax_near(self._point),
            copy.standard_sums(device.upload(gradient)),
        )
        squares = [xp.sum(each[:-1, :] ** 2) for each in (self._centred(slopes), self._point)]
        slope, length = np.sqrt(device.download(xp.stack(squares)))
        damping = float(damping_for(slope, length, gradient.shape[1]))
        ridge = xp.concat([self._penalty, 0 * device.ones(1, 1)]) + damping

        def product(direction: Array) -> Array:
            objective.count_reading()
            return copy.hessian_times(at, direction) + ridge * direction

        def precondition(residual: Array) -> Array:
            step = self._inverse.times(self._centred(self._without_shift(residual)), damping)
            intercept = step[-1:, :] - xp.sum(self._means * step[:-1, :], axis=0)
            step = xp.concat([step[:-1, :], intercept * float(objective.fit_intercept)])
            return self._without_shift(step)

        def enough(size: float) -> float:
            return size * float(np.clip(math.sqrt(abs(size) / max(at.loss, 1e-300)), *_SHARES_LEFT))

        step, gain, n_products = device_cg(device, product, precondition, slopes, enough)
        self.solve_cost = n_products * objective.half_product_cost
        objective.note_step(self._x, gain)
        return device.download_all([copy.plain_point(step)])[0]

    def _centred(self, slopes: Array) -> Array:
        """About each class's own mean."""
        totals = slopes[-1:, :]
        return self._device.xp.concat([slopes[:-1, :] - self._means * totals, totals])

    def _without_shift(self, values: Array) -> Array:
        """One number added to all of a column's weights changes no probability."""
        return values - self._device.xp.mean(values, axis=1, keepdims=True)

    def _factors(self, at: Softmax) -> KroneckerInverse:
        device, xp, kept = self._device, self._device.xp, self._objective.kept
        sizes = np.array([self.total.sum(), self._objective.penalty.l2])
        if kept.factors and np.abs(np.log(sizes / kept.factors.sizes)).max() < np.log(_MOST_CHANGE):
            return kept.factors.inverse
        self._objective.count_reading()
        products, squares = self._objective.half_rows.squares(at)
        squares = xp.where(device.is_diagonal(squares.shape[0]), (1 + _ROUNDING) * squares, squares)
        columns = squares - self._means * self._totals @ self._means.T
        classes = xp.where(device.is_diagonal(len(self.total)), self._totals, -products)
        inverse = KroneckerInverse(device, classes, columns, self.total, self._penalty[:, 0])
        kept.factors = _Factors(inverse, sizes)
        return inverse
