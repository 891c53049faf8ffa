"""From `fit`'s arguments to rows on a device, and the refusals of what has no path there."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._inputs.labels import encode_targets
from fastdisc._inputs.shares import Shares
from fastdisc._rows.device.arrays import (
    device_name,
    is_host,
    is_on_device,
    library_of,
    plain,
    to_host,
)
from fastdisc._rows.device.device import Array, Device
from fastdisc._rows.device.source import DeviceRows
from fastdisc._rows.device.values import DeviceValues
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource, Tally
from fastdisc._rows.stream import is_dask
from fastdisc._rows.targets import Targets


def chosen_device(
    estimator: Any, X: Any, has_l1: bool = False, y: Any = None, offset: Any = None
) -> Device | None:
    """Where the fit computes: where X lies, or else on the estimator's `device`."""
    asked, is_there = estimator.device, is_on_device(X)
    if not is_there and is_host(asked):
        return None
    lacking = {
        "An L1 penalty": has_l1,
        "A basis": estimator.basis is not None,
        "A Dask collection": is_dask(X),
        "An offset": offset is not None,
        "The shares of fit_proba": isinstance(y, Shares),
        "A model with standardize=True": getattr(estimator, "standardize", False),
        "A model with bounds": getattr(estimator, "bounds", None) is not None,
    }
    for name, is_asked in lacking.items():
        if is_asked:
            raise _host_only(name)
    device = Device.of(X) if is_there else Device.named(asked)
    names = device.name, device.name.partition(":")[0]
    if is_there and asked is not None and device_name(asked) not in names:
        raise ValueError(f"X is on the device {device.name}, but device={asked!r}. Leave that out.")
    return device


def _host_only(name: str) -> ValueError:
    return ValueError(
        f"{name} cannot be fitted on a device. Leave it out, or fit on the host, with X there and "
        "device=None."
    )


def device_values(X: Array, device: Device) -> DeviceValues:
    """X as it lies, once its structure has been checked."""
    X = plain(X)
    if "sparse" in str(getattr(X, "layout", "")):
        raise ValueError(_DENSE_ONLY)
    if X.ndim != 2 or not all(X.shape):
        raise ValueError(f"X must have rows and columns, got the shape {tuple(X.shape)}.")
    if device.xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: X must be real, got {X.dtype}.")
    return DeviceValues(device, [X])


_DENSE_ONLY = "Only dense rows can be fitted on a device. Fit sparse X on the host."


def uploaded(rows: RowSource, device: Device) -> DeviceRows:
    """The host's rows, kept on the device as far as they fit."""
    if rows.is_sparse:
        raise ValueError(_DENSE_ONLY)
    if rows.has_offset:
        raise _host_only("An offset")
    with device.in_use():
        values, targets = DeviceValues.uploaded(rows, device)
        if (known := rows.indexable) is not None:  # it tells whether there are weights at all
            targets = known.targets
        moved = with_host_targets(values, targets, rows.pool, Tally(rows.tally.rows))
    moved.is_indexable = known is not None
    return moved


def with_host_targets(
    values: DeviceValues, targets: Targets, pool: Pool, tally: Tally | None = None
) -> DeviceRows:
    device = values.device
    with device.in_use():
        y, weight = (None if own is None else device.upload(own) for own in targets[:2])
        return DeviceRows(
            values, pool, Targets(device.xp.astype(y, device.xp.int64), weight), tally
        )


def check_beside(device: Device, **others: Any) -> None:
    """Labels and weights may be on the host, or where X is."""
    for name, value in others.items():
        if is_on_device(value) and not device.holds(value):
            raise ValueError(
                f"X is on the device {device.name}, but {name} is a {library_of(value)} array on "
                f"{device_name(value.device)}. Use one device and one library, or pass {name} from "
                "the host."
            )


def label_device_rows(
    X: Array, y: Any, sample_weight: Any, class_weight: Any, device: Device, pool: Pool
) -> tuple[DeviceRows, np.ndarray]:
    """The rows and their classes. Sound labels and weights never leave the device."""
    check_beside(device, y=y, sample_weight=sample_weight)
    with device.in_use():
        values = device_values(X, device)
        if found := _labelled_in_place(values, plain(y), plain(sample_weight), class_weight, pool):
            return found
    labels = encode_targets(to_host(y), to_host(sample_weight), class_weight, values.n_rows)
    return with_host_targets(values, labels.targets, pool), labels.classes


def _labelled_in_place(
    values: DeviceValues, y: Any, weight: Any, class_weight: Any, pool: Pool
) -> tuple[DeviceRows, np.ndarray] | None:
    """None leaves the labels to the host, which takes any kind and words the errors."""
    device, xp = values.device, values.device.xp
    for own in [y] if weight is None else [y, weight]:
        is_vector = is_on_device(own) and tuple(own.shape) == (values.n_rows,)
        if not is_vector or xp.isdtype(own.dtype, "complex floating"):
            return None
    if weight is not None:
        weight = device.float64(weight)
        if not device.download(xp.all((weight >= 0) & (weight < xp.inf))):
            return None
    is_real = xp.isdtype(y.dtype, "real floating")
    numbers = xp.astype(y, xp.float64 if is_real else xp.int64)
    labels = np.sort(device.download(xp.unique_values(numbers)))
    if (labels % 1 != 0).any():
        return None
    rows = DeviceRows(
        values, pool, Targets(xp.searchsorted(device.upload(labels), numbers), weight)
    )
    # Each label stands as one row with its class's total weight.
    totals, labels = rows.class_totals(len(labels))[1], labels.astype(device.download(y[:1]).dtype)
    is_weighted = weight is not None or class_weight is not None
    classes, codes, new_totals = encode_targets(
        labels, totals if is_weighted else None, class_weight, len(labels)
    )
    if new_totals is None:
        return rows, classes
    factors = np.zeros(len(classes))
    factors[codes[new_totals > 0]] = (new_totals / totals)[new_totals > 0]
    return rows.relabelled(np.where(new_totals > 0, codes, -1), factors), classes
