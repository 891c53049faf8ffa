"""The scorers that are sums over rows, which need neither a copy of the rows nor all at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastdisc._models.base.scoring import probabilities
from fastdisc._objectives.device import cross_entropy
from fastdisc._objectives.objective import NotFinite
from fastdisc._objectives.winners import winners
from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.device.source import DeviceBlock
from fastdisc._rows.source import Block, RowSource

# scikit-learn's log_loss keeps probabilities this far from 0 and 1.
_EPSILON = float(np.finfo(float).eps)
_MOST_OUTPUTS_AT_ONCE = 32


def _log_likelihood(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    own = probabilities(scores)[np.arange(len(y)), y]
    return np.log(np.clip(own, _EPSILON, 1 - _EPSILON))


def _is_right(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(winners(scores) == y)


def _negative_brier(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    errors = probabilities(scores)
    errors[np.arange(len(y)), y] -= 1
    return -np.einsum("ik,ik->i", errors, errors) / (2 if scores.shape[1] == 1 else 1)


def _on_device(
    device: Device, of_rows: Callable[..., np.ndarray], scores: Array, own: Array
) -> Array:
    """The same three, for scores and a mask of each row's class that are classes by rows."""
    xp = device.xp
    if of_rows is _is_right:
        won = cross_entropy.is_own(device, xp.argmax(scores, axis=0), scores.shape[0])
        return device.float64(xp.any(won & own, axis=0))
    p = cross_entropy.probabilities(device, scores)
    if of_rows is _negative_brier:
        return -xp.sum((p - device.float64(own)) ** 2, axis=0) / (2 if p.shape[0] == 2 else 1)
    return xp.log(xp.clip(xp.sum(xp.where(own, p, 0.0), axis=0), _EPSILON, 1 - _EPSILON))


class RowScore(NamedTuple):
    """The weighted mean of `of_rows`, or if `is_balanced` the mean of each class's."""

    of_rows: Callable[[np.ndarray, np.ndarray], np.ndarray]
    is_balanced: bool = False

    def sums(self, scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Each class's weighted total, and below that its weight."""
        n_classes = max(scores.shape[1], 2)
        if y.ndim == 2:  # shares by class: a row counts once for each class, by its share
            copies = ((np.full(len(y), k), weight * y[:, k]) for k in range(n_classes))
            return np.sum([self.sums(scores, *copy) for copy in copies], axis=0)
        parts = weight * self.of_rows(scores, y), weight
        return np.array([np.bincount(y, part, n_classes) for part in parts])

    def finish(self, sums: np.ndarray) -> float:
        totals, weights = sums
        if not weights.any():
            raise ValueError("There is no row with any weight to score.")
        if self.is_balanced:
            return float(np.mean(totals[weights > 0] / weights[weights > 0]))
        return float(totals.sum() / weights.sum())

    def of_points(self, rows: RowSource, points: np.ndarray) -> np.ndarray:
        """The score of each of a stack of the solver's points, all in one pass."""
        sums = self._sums(rows, points) if rows.device is None else self._device_sums(rows, points)
        return np.array([self.finish(each) for each in sums])

    def _device_sums(self, rows: Any, points: np.ndarray) -> np.ndarray:
        device, xp, n_classes = rows.device, rows.device.xp, max(points.shape[2], 2)
        stack = xp.unstack(device.upload(points))

        def work(block: DeviceBlock) -> list[Array]:
            own, sums = cross_entropy.is_own(device, block.y, n_classes), []
            weights = xp.where(own, block.weight, 0.0)
            for x in stack:
                scores = cross_entropy.by_class(device, cross_entropy.scores_of(block.X, x))
                sums.append(weights @ _on_device(device, self.of_rows, scores, own))
            return [xp.stack(sums), xp.sum(weights, axis=1)]

        totals, weights = device.download_all(rows.sum(work, 3 * n_classes))
        if not np.isfinite(totals).all():
            raise NotFinite
        return np.stack(np.broadcast_arrays(totals, weights), axis=1)

    def _sums(self, rows: RowSource, points: np.ndarray) -> np.ndarray:
        n_points, _, n_outputs = points.shape
        step = max(_MOST_OUTPUTS_AT_ONCE // n_outputs, 1)
        joined = [np.hstack(list(points[at : at + step])) for at in range(0, n_points, step)]

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            targets = block.targets
            y = targets.y if targets.shares is None else targets.shares_by_class()
            for first, x in zip(range(0, n_points, step), joined, strict=True):
                scores = block.X.times(x[:-1]) + x[-1]
                if not np.isfinite(scores).all():
                    raise NotFinite
                for at, own in enumerate(np.hsplit(scores, x.shape[1] // n_outputs), first):
                    whole = own if targets.offset is None else own + targets.offset
                    sums[0][at] += self.sums(np.ascontiguousarray(whole), y, block.weight)

        return rows.reduce(lambda: (np.zeros((n_points, 2, max(n_outputs, 2))),), add)[0]


ROW_SCORES = {
    "neg_log_loss": RowScore(_log_likelihood),
    "accuracy": RowScore(_is_right),
    "balanced_accuracy": RowScore(_is_right, is_balanced=True),
    "neg_brier_score": RowScore(_negative_brier),
}
