"""The row source on a device. Its passes queue work there, and never wait for a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from operator import iadd
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.device.values import DeviceValues
from fastdisc._rows.matrices import DenseMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import RowSource, Tally
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets

_GOLDEN_RATIO = (5**0.5 - 1) / 2
# Rows are copied only up to this share of them, and of the free memory.
_COPIED_SHARE = 1 / 4


class DeviceBlock(NamedTuple):
    """X is float64 and may be the user's own, so it is never written to. y is int64."""

    X: Array
    y: Array
    weight: Array


class DeviceRows(RowSource):
    """A large selection copies nothing: the other rows stay in each pass, with a weight of 0."""

    matrix_type = DenseMatrix
    device: Device
    #: What is done, in turn, to each block's values.
    _changes: tuple[Callable[[Array], Array], ...] = ()

    def __init__(
        self, values: DeviceValues, pool: Pool, targets: Targets, tally: Tally | None = None
    ) -> None:
        self.values, self.device, self.pool = values, values.device, pool
        self.n_rows, self.n_columns, self.tally = values.n_rows, values.n_columns, tally or Tally()
        self.n_stored, self.reading_cost = self.n_rows * self.n_columns, values.reading_cost
        free = _COPIED_SHARE * self.device.free_bytes() / (16 * (self.n_columns + 2))
        self.capacity = int(min(free, self.n_rows))
        self._y, self._has_weights = targets.y, targets.weight is not None
        self._weight = targets.weight if self._has_weights else self.device.ones(self.n_rows)
        self._totals: tuple[np.ndarray, np.ndarray] | None = None
        #: False where the host's source could not select rows either.
        self.is_indexable = True

    def sum(
        self,
        work: Callable[[DeviceBlock], Sequence[Array]],
        width: int = 0,
        merge: Callable[[Array, Array], Array] = iadd,
    ) -> list[Array]:
        """Merges the new arrays that `work` makes of each block, with `width` more values a row."""
        totals: list[Array] = []

        def step(block: DeviceBlock) -> None:
            parts = work(block)
            totals[:] = map(merge, totals, parts) if totals else parts

        self._visit(step, width)
        return totals

    def by_row(self, work: Callable[[DeviceBlock], Array], width: int = 0) -> Array:
        """Joins `work(block)`, which has an entry for each of the block's rows."""
        parts: list[Array] = []
        self._visit(lambda block: parts.append(work(block)), width)
        return parts[0] if len(parts) == 1 else self.device.xp.concat(parts)

    def _visit(self, step: Callable[[DeviceBlock], None], width: int) -> None:
        def on_rows(rows: slice, X: Array) -> None:
            self.pool.check_abandoned()
            X = self.device.float64(X)
            for change in self._changes:
                X = change(X)
            step(DeviceBlock(X, self._y[rows], self._weight[rows]))

        self.tally.rows += self.n_rows
        self.values.visit(on_rows, self._height(self.n_columns + width))

    def _height(self, width: int) -> int:
        return max(self.device.block_values // width, 1)

    def class_totals(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows without weight are not counted."""
        if self._totals is None:
            device, xp, n_rows = self.device, self.device.xp, self.values.n_rows
            classes, sums = device.arange(n_classes)[:, None], 0
            for start in range(0, n_rows, height := self._height(n_classes)):
                rows = slice(start, min(start + height, n_rows))
                weight, is_own = self._weight[rows], classes == self._y[rows]
                parts = device.float64(is_own & (weight > 0)), xp.where(is_own, weight, 0.0)
                sums += xp.stack([xp.sum(part, axis=1) for part in parts])
            counts, weights = device.download(sums)
            self._totals = counts.astype(np.int64), weights
        return self._totals

    def least_weight(self) -> float:
        xp = self.device.xp
        return float(self.device.download(xp.min(xp.where(self._weight > 0, self._weight, xp.inf))))

    def first_bad_cell(self) -> tuple[float, int, int] | None:
        xp = self.device.xp
        is_sound = self.device.download(self.by_row(lambda b: xp.all(xp.isfinite(b.X), axis=1)))
        if is_sound.all():
            return None
        row = int(is_sound.argmin())
        alone = self.gathered(self.device.float64(self.device.arange(len(is_sound)) == row))
        values = alone.on_host().read(slice(0, 1)).dense()[0]
        return values[column := int(np.isfinite(values).argmin())], row, column

    @property
    def indexable(self) -> DeviceRows | None:
        return self if self.is_indexable else None

    @property
    def targets(self) -> Targets:
        """A copy on the host."""
        y = self.device.download(self.device.xp.astype(self._y, self.device.xp.int32))
        return Targets(y, self.device.download(self._weight) if self._has_weights else None)

    def on_host(self) -> MemoryRows:
        X = self.device.download(self.by_row(lambda block: block.X))
        return MemoryRows(DenseStorage(X), self.pool, self.targets)

    def weighted(self, factors: Array) -> DeviceRows:
        changed = copy(self)
        changed._weight, changed._has_weights, changed._totals = self._weight * factors, True, None
        return changed

    def gathered(self, factors: Array) -> DeviceRows:
        """A copy of the rows whose factor is above 0, weighted by it. There must be some."""
        xp, parts = self.device.xp, []
        (chosen,) = xp.nonzero(factors > 0)

        def gather(rows: slice, X: Array) -> None:
            parts.append(xp.take(X, xp.nonzero(factors[rows] > 0)[0], axis=0))

        self.values.visit(gather, self.values.n_rows)
        X = parts[0] if len(parts) == 1 else xp.concat(parts)
        weight = xp.take(self._weight, chosen) * xp.take(factors, chosen)
        targets = Targets(xp.take(self._y, chosen), weight)
        rows = DeviceRows(DeviceValues(self.device, [X]), self.pool, targets, self.tally)
        rows._changes = self._changes
        return rows

    def rotated(self, rotation: Rotation) -> DeviceRows:
        placed = (rotation.columns[:, None] == np.arange(self.n_columns)).astype(float)
        parts = rotation.columns, rotation.centre, rotation.axes @ placed, 1 - placed.sum(axis=0)
        (columns, centre, axes, is_kept), xp = map(self.device.upload, parts), self.device.xp
        changed = copy(self)
        changed._changes += (lambda X: X * is_kept + (xp.take(X, columns, axis=1) - centre) @ axes,)
        return changed

    def select(self, rows: np.ndarray) -> DeviceRows:
        counts = np.bincount(rows, minlength=self.n_rows)
        factors = self.device.upload(counts.astype(float))
        if 0 < len(rows) <= min(_COPIED_SHARE * self.n_rows, self.capacity):
            return self.gathered(factors)
        selection = self.weighted(factors)
        selection.n_rows = len(rows)
        return selection

    def where(self, is_kept: Callable[[np.ndarray], np.ndarray]) -> DeviceRows:
        return self.select(np.flatnonzero(is_kept(np.arange(self.n_rows))))

    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None = None) -> DeviceRows:
        def by_row(of_classes: np.ndarray) -> Array:
            return self.device.xp.take(self.device.upload(of_classes), self._y)

        new = np.maximum(codes, 0).astype(np.int64)
        changed = self.weighted(by_row((codes >= 0) * (1.0 if factors is None else factors[new])))
        changed._y, changed.tally = by_row(new), Tally()
        return changed

    def sample(self, chances: np.ndarray, rng: np.random.Generator) -> DeviceRows:
        # The array API has no random numbers. Multiples of the golden ratio spread evenly, and
        # fall in with no period in the rows.
        device, xp = self.device, self.device.xp
        keys = (
            device.float64(device.arange(self.values.n_rows)) * _GOLDEN_RATIO + rng.random()
        ) % 1
        chance = xp.take(device.upload(chances), self._y)
        return self.gathered(xp.where((keys < chance) & (self._weight > 0), 1 / chance, 0.0))

    def _for_the_host(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("The host's kernels cannot read rows on a device.")

    reduce = scan = map = collect = _for_the_host
