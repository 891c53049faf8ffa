"""A float16 copy of the rows, and the softmax's derivatives from it, to about three digits.

A GPU multiplies float16 matrices ten times as fast as float64 ones, or more. To suit that type's
range, a row is copied as z = [(row - origin) / spread, 1], and points u are in those coordinates.
Each block's sums are float16 too, and are added up in float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdisc._objectives.device.cross_entropy import is_own
from fastdisc._rows.device.device import Array
from fastdisc._rows.device.source import DeviceBlock, DeviceRows

# These three keep a block's sums below float16's largest number, 65,504.
_MOST_BLOCK_ROWS = 1 << 16
#: z is stored divided by this.
_STORED_UNIT = 32.0
#: A direction is scaled until its longest class has this length.
_LONGEST_DIRECTION = 0.5
# The fast products need lengths that are multiples of this.
_ALIGNMENT = 8
# The rest is left for the fit's own blocks, and for the user.
_SHARE_OF_FREE_MEMORY = 1 / 3


class _Block(NamedTuple):
    z: Array
    y: Array
    #: As shares of the largest; None if all are equal.
    weight: Array | None


class Softmax(NamedTuple):
    """The loss at a point. Arrays are on the device, with a column for each class."""

    loss: float
    gradient: Array
    #: The sums of z, weighted by each class's curvature p (1 - p).
    curved_sums: Array
    #: For each block, classes by rows; and each row's weighted curvature, over all classes.
    probabilities: list[Array]
    curvatures: list[Array]


def has_room(rows: DeviceRows, n_classes: int) -> bool:
    """For the copy and its probabilities."""
    needed = 2 * rows.values.n_rows * (rows.n_columns + n_classes + 2 * _ALIGNMENT)
    return needed <= _SHARE_OF_FREE_MEMORY * rows.device.free_bytes()


class HalfRows:
    def __init__(self, rows: DeviceRows, least_spread: np.ndarray, fit_intercept: bool) -> None:
        self._device = device = rows.device
        xp, self._width = device.xp, rows.n_columns + 1
        # The array API does not promise float16.
        self._dtype = getattr(xp, "float16", xp.float32)
        self._n_padding = -self._width % _ALIGNMENT
        self._unit, is_even = rows.largest_weight()
        sums, total = rows.sum(lambda block: (block.weight @ block.X, xp.sum(block.weight)))
        origin = sums / total * float(fit_intercept)

        def squares(block: DeviceBlock) -> tuple[Array]:
            moved = block.X - origin
            moved *= moved
            return (block.weight @ moved,)

        spread = xp.sqrt(rows.sum(squares)[0] / total + device.upload(least_spread) ** 2)
        self._origin, self.spread = origin[:, None], spread[:, None]
        self._blocks: list[_Block] = []
        tail = np.append(1 / _STORED_UNIT, np.zeros(self._n_padding))
        tail, scale = self._half(device.upload(tail)), 1 / (_STORED_UNIT * spread)

        def keep(block: DeviceBlock) -> None:
            moved = block.X - origin
            moved *= scale
            if not is_even:  # a row without weight may hold anything
                moved *= device.float64(block.weight > 0)[:, None]
            z = xp.concat([self._half(moved), xp.tile(tail, (moved.shape[0], 1))], axis=1)
            weight = None if is_even else self._half(block.weight / self._unit)
            self._blocks.append(_Block(z, block.y, weight))

        height = min(device.block_values // self._width, _MOST_BLOCK_ROWS)
        rows.visit(keep, max(height // _ALIGNMENT, 1) * _ALIGNMENT)

    def standard_point(self, x: Array) -> Array:
        xp, coef = self._device.xp, x[:-1, :]
        return xp.concat([coef * self.spread, x[-1:, :] + self._origin.T @ coef])

    def plain_point(self, u: Array) -> Array:
        xp, coef = self._device.xp, u[:-1, :] / self.spread
        return xp.concat([coef, u[-1:, :] - self._origin.T @ coef])

    def standard_sums(self, sums: Array) -> Array:
        """From sums over [row, 1], such as a gradient, to those over z."""
        totals = sums[-1:, :]
        return self._device.xp.concat(
            [(sums[:-1, :] - self._origin * totals) / self.spread, totals]
        )

    def plain_sums(self, sums: Array) -> Array:
        totals = sums[-1:, :]
        return self._device.xp.concat([sums[:-1, :] * self.spread + self._origin * totals, totals])

    def softmax(self, u: Array) -> Softmax:
        device, xp, weights = self._device, self._device.xp, self._by_class(u)
        loss, gradient, curved_sums, probabilities, curvatures = 0, 0, 0, [], []
        for z, y, weight in self._blocks:
            scores = weights @ z.T
            scores -= xp.max(scores, axis=0)
            p = xp.exp(scores)
            total = xp.sum(p, axis=0, dtype=xp.float32)
            own_score, own_term = (
                xp.astype(self._own(each, y), xp.float32) for each in (scores, p)
            )
            losses = device.float64(xp.log(total) - own_score)
            p *= self._half(1 / total)
            # 1 - p has few digits in a confident row, so the other classes are summed instead.
            others = self._half((total - own_term) / total)
            slopes = xp.where(is_own(device, y, p.shape[0]), -others, p)
            curvature = xp.abs(slopes)
            curvature *= 1 - curvature
            if weight is not None:
                losses *= device.float64(weight)
                slopes *= weight
                curvature *= weight
            loss += xp.sum(losses)
            gradient += device.float64(slopes @ z)
            curved_sums += device.float64(curvature @ z)
            probabilities.append(p)
            curvatures.append(xp.sum(curvature, axis=0))
        sums = self._by_column(gradient), self._by_column(curved_sums)
        return Softmax(self._unit * float(device.download(loss)), *sums, probabilities, curvatures)

    def hessian_times(self, at: Softmax, direction: Array) -> Array:
        """The sum over rows of z [weight (diag(p) - p p') direction' z]'."""
        xp, image = self._device.xp, 0
        size = xp.sqrt(xp.max(xp.sum(direction * direction, axis=0))) / _LONGEST_DIRECTION
        weights = self._by_class(direction / size)
        for (z, y, weight), p in zip(self._blocks, at.probabilities, strict=True):
            changes = weights @ z.T
            # Measured from the row's own class, a confident row's changes cancel before rounding.
            changes -= self._own(changes, y)
            changes -= xp.sum(p * changes, axis=0)
            changes *= p
            if weight is not None:
                changes *= weight
            image += self._device.float64(changes @ z)
        return self._by_column(image) * size

    def squares(self, at: Softmax) -> tuple[Array, Array]:
        """The sum of weight p p', whose diagonal may overflow; and that of each row's curvature
        times z z', without z's last 1."""
        device, classes, columns = self._device, 0, 0
        for (z, _, weight), p, curvature in zip(
            self._blocks, at.probabilities, at.curvatures, strict=True
        ):
            classes += device.float64((p if weight is None else p * weight) @ p.T)
            columns += device.float64(z.T @ (z * curvature[:, None]))
        own = slice(0, self._width - 1)
        return self._unit * classes, self._by_column(columns)[own, own] * _STORED_UNIT

    def _half(self, array: Array) -> Array:
        return self._device.xp.astype(array, self._dtype)

    def _own(self, values: Array, y: Array) -> Array:
        return self._device.xp.take_along_axis(values, y[None, :], axis=0)

    def _by_class(self, u: Array) -> Array:
        padding = 0 * self._device.ones(u.shape[1], self._n_padding)
        return self._half(self._device.xp.concat([u.T * _STORED_UNIT, padding], axis=1))

    def _by_column(self, sums: Array) -> Array:
        return sums[:, : self._width].T * (self._unit * _STORED_UNIT)
