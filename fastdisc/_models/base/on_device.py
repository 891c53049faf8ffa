"""A linear model's outputs for an array on a device, where they stay."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastdisc._inputs.device import device_values
from fastdisc._inputs.errors import not_finite_error
from fastdisc._models.base import scoring
from fastdisc._objectives.device import cross_entropy
from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.device.source import DeviceRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets

#: Takes scores as outputs by rows, and gives an entry for each row.
Finish = Callable[[Device, Array], Array]


def scores(device: Device, scores: Array) -> Array:
    return scores.T


def winners(device: Device, scores: Array) -> Array:
    return device.xp.argmax(cross_entropy.by_class(device, scores), axis=0)


def probabilities(device: Device, scores: Array) -> Array:
    return cross_entropy.probabilities(device, scores).T


def log_probabilities(device: Device, scores: Array) -> Array:
    xp, scores = device.xp, cross_entropy.by_class(device, scores)
    gaps = scores - xp.max(scores, axis=0)
    # The leader's 1 is kept out of the sum, so that a logarithm near 0 keeps its digits.
    leads = cross_entropy.is_own(device, xp.argmax(gaps, axis=0), gaps.shape[0])
    return (gaps - xp.log1p(xp.sum(xp.where(leads, 0.0, xp.exp(gaps)), axis=0))).T


#: The twin of each of the host's finishes that has one.
FINISHES: dict[scoring.Finish, Finish] = {
    np.ascontiguousarray: scores,
    scoring.winners: winners,
    scoring.probabilities: probabilities,
    scoring.log_probabilities: log_probabilities,
}


def outputs(X: Array, x: np.ndarray, finish: Finish, check_width: Callable[[int], None]) -> Array:
    """`finish` of the scores at the point x, in float64."""
    device = Device.of(X)
    xp = device.xp
    parts: list[Array] = []
    sums: list[Array] = []

    def step(_: slice, rows: Array) -> None:
        own = cross_entropy.scores_of(device.float64(rows), point)
        sums.append(xp.sum(own * 0))  # NaN unless every score is finite
        parts.append(finish(device, own))

    with device.in_use(), np.errstate(all="ignore"):
        values = device_values(X, device)
        check_width(values.n_columns)
        point = device.upload(x.astype(float))
        values.visit(step, max(device.block_values // sum(x.shape), 1))
        if device.download(xp.sum(xp.stack(sums))) != 0:
            unlabelled = Targets(xp.zeros_like(device.arange(values.n_rows)))
            raise not_finite_error(DeviceRows(values, Pool(1), unlabelled), None)
        return parts[0] if len(parts) == 1 else xp.concat(parts)


def labels_of(codes: Array, classes: np.ndarray) -> Array:
    """A device holds only numbers, so other labels come back as a NumPy array."""
    device = Device.of(codes)
    with device.in_use():
        if classes.dtype.kind not in "biuf":
            return classes[device.download(codes)]
        return device.xp.take(device.upload(classes), codes)


def shifted(scores: Array, offset: np.ndarray, finish: scoring.Finish) -> Array:
    """`finish` of scores, as rows by outputs, once the offset is added."""
    device = Device.of(scores)
    with device.in_use():
        return FINISHES[finish](device, (scores + device.upload(offset)).T)


def top(scores: Array, k: int, classes: np.ndarray, as_probabilities: bool) -> tuple[Array, Array]:
    """The labels and values of `predict_top`, from scores as rows by outputs."""
    device = Device.of(scores)
    xp, (n_rows, n_outputs) = device.xp, scores.shape
    with device.in_use():
        merits = xp.concat([-scores, scores], axis=1) if n_outputs == 1 else scores
        values = probabilities(device, scores.T) if as_probabilities else merits
        codes = xp.argsort(-merits, axis=1, stable=True)[:, :k]
        places = xp.reshape(codes + device.arange(n_rows)[:, None] * len(classes), (-1,))
        labels = labels_of(xp.reshape(codes, (-1,)), classes)
        library = np if isinstance(labels, np.ndarray) else xp
        chosen = xp.take(xp.reshape(values, (-1,)), places)
        return library.reshape(labels, (n_rows, k)), xp.reshape(chosen, (n_rows, k))
