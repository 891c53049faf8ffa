"""The values of X for a device: all on it already, or as many as fit, with the rest on the host."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.targets import Targets

#: The share of the free memory that uploaded rows may take; the rest is for the fit.
_KEPT_SHARE = 0.6
_UPLOAD_NANOSECONDS_PER_VALUE = 0.7
_ROWS_FOR_AN_ORIGIN = 1024


class DeviceValues:
    """`parts` are the first rows, in their own type. Any others come from `rest` at each pass."""

    def __init__(self, device: Device, parts: list[Array], rest: RowSource | None = None) -> None:
        self.device, self._parts, self._rest = device, parts, rest
        self._n_held, self.n_columns = sum(part.shape[0] for part in parts), parts[0].shape[1]
        self.n_rows = self._n_held if rest is None else rest.n_rows
        n_sent = (self.n_rows - self._n_held) * self.n_columns
        self.reading_cost = (
            rest.reading_cost + _UPLOAD_NANOSECONDS_PER_VALUE * n_sent if rest else 0
        )

    @classmethod
    def uploaded(cls, rows: RowSource, device: Device) -> tuple[DeviceValues, Targets]:
        """In one pass, which also gathers every row's targets."""
        room = _KEPT_SHARE * device.free_bytes() - 32 * rows.n_rows
        parts: list[Array] = []
        targets: list[Targets] = []
        joiner, n_held = _Joiner(device, parts.append), 0

        def keep(n_bytes: int, block: Block) -> int:
            nonlocal n_held
            targets.append(Targets(block.y.copy(), block.weight.copy()))
            X = block.X.dense()
            if n_bytes + X.nbytes <= room or not n_held:
                joiner.add(X)
                n_held += len(X)
            return n_bytes + X.nbytes

        rows.scan(0, keep)
        joiner.flush()
        joined = Targets(*(np.concatenate([own[field] for own in targets]) for field in (0, 1)))
        return cls(device, parts, rows if n_held < rows.n_rows else None), joined

    def visit(self, step: Callable[[slice, Array], None], height: int) -> None:
        """Calls `step(rows, X[rows])` for all rows in turn, at most `height` at a time."""
        first = 0

        def on_part(part: Array) -> None:
            nonlocal first
            for start in range(0, part.shape[0], height):
                stop = min(start + height, part.shape[0])
                step(slice(first + start, first + stop), part[start:stop, :])
            first += part.shape[0]

        for part in self._parts:
            on_part(part)
        if self._rest is None:
            return
        joiner = _Joiner(self.device, on_part)

        def send(n_seen: int, block: Block) -> int:
            if n_seen >= self._n_held:
                joiner.add(block.X.dense())
            return n_seen + len(block.y)

        self._rest.scan(0, send)
        joiner.flush()

    @cached_property
    def origin(self) -> Array:
        """A usual value of each column, about which sums of squares keep their digits."""
        first = self._parts[0]
        some = self.device.float64(first[:: first.shape[0] // _ROWS_FOR_AN_ORIGIN + 1, :])
        return self.device.xp.sort(some, axis=0)[some.shape[0] // 2, :]


class _Joiner:
    """Uploads the host's small blocks, and hands them on as parts of the device's size."""

    def __init__(self, device: Device, take: Callable[[Array], None]) -> None:
        self._device, self._take, self._size = device, take, 0
        self._waiting: list[Array] = []

    def add(self, X: np.ndarray) -> None:
        with self._device.in_use():  # a stream calls this on another thread
            self._waiting.append(self._device.upload(X))
            self._size += X.size
            if self._size >= self._device.block_values:
                self.flush()

    def flush(self) -> None:
        if self._waiting:
            part, self._waiting, self._size = self._device.xp.concat(self._waiting), [], 0
            self._take(part)
