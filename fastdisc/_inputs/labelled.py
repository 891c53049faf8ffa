"""The one way from `fit`'s arguments to a source of labelled rows."""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastdisc._inputs.arguments import check_weights_fit
from fastdisc._inputs.batched import label_batches
from fastdisc._inputs.census import SampleSize
from fastdisc._inputs.design import check_aligned, design
from fastdisc._inputs.device import label_device_rows, uploaded
from fastdisc._inputs.errors import explaining
from fastdisc._inputs.first_pass import is_long_memmap, memmap_stream
from fastdisc._inputs.labels import check_not_ids, encode_targets, weigh_classes
from fastdisc._inputs.offsets import as_offset
from fastdisc._inputs.shares import Shares, class_factors
from fastdisc._rows.device.arrays import is_on_device
from fastdisc._rows.device.device import Device
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import widened
from fastdisc._rows.stream import is_batched
from fastdisc._rows.targets import Targets


@dataclass(frozen=True)
class Labelled:
    #: Expanded through any basis, with class numbers and weights, and with only `columns`.
    rows: RowSource
    classes: np.ndarray
    #: The expanded width, which is that of `coef_`.
    width: int
    #: None for all of them.
    columns: np.ndarray | None
    #: Fitted attributes that follow from the data alone.
    attributes: dict[str, Any]
    #: Every row and column, so that an error can give a cell's place in the user's terms.
    whole: RowSource
    #: `rows` with their empty columns too, if those were dropped.
    wide: RowSource | None = None

    def explaining(self) -> AbstractContextManager[None]:
        """Turns `NotFinite` and `SquaresOverflow` into errors that name the cell or column."""
        names = self.attributes.get("feature_names_in_")
        return explaining(self.whole, names, self.columns, self.rows.device)

    def coef(self, weights: np.ndarray) -> np.ndarray:
        """From weights that are the columns of `rows` by outputs."""
        return widened(weights, self.columns, self.width).T

    def with_every_column(self) -> Labelled:
        return self if self.wide is None else replace(self, rows=self.wide, columns=None, wide=None)

    def part(self, codes: np.ndarray, pool: Pool) -> Part:
        """The rows with class k renamed `codes[k]`, or left out if that is negative."""
        rows, classes = self.rows.on(pool).relabelled(codes), np.arange(codes.max() + 1)
        attributes = self.attributes | {"classes_": classes}
        whole = self.whole.on(pool)
        return Part(replace(self, rows=rows, classes=classes, attributes=attributes, whole=whole))


@dataclass(frozen=True)
class Part:
    """Stands for X, y and the weights in the `fit` of any estimator that calls `labelled`.

    The rows have already been through that estimator's basis, and bring their own pool.
    """

    data: Labelled


def labelled(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    pool: Pool,
    may_narrow: bool = False,
    by_position: bool = False,
    weighs_classes: bool = True,
    device: Device | None = None,
    offset: Any = None,
    sample_size: SampleSize | None = None,
    is_hopeful: bool = False,
) -> Labelled:
    """Follows the estimator's `basis` and `class_weight`. y is labels, or `Shares`.

    `may_narrow` is for the exact solver: it drops empty columns, and refuses too many.
    `by_position` keeps a long memmap from being read as a stream, so that any row can be reached.
    Without `weighs_classes`, `class_weight` is left to the caller. `device` is the `chosen_device`.
    `sample_size` lets a large table's first pass draw the sample for its Hessian.
    `is_hopeful` is as for `design`.
    """
    class_weight = getattr(estimator, "class_weight", None) if weighs_classes else None
    if isinstance(X, Part):
        data = _weighed(X.data, class_weight)
    elif device is not None and is_on_device(X):
        there, classes = label_device_rows(X, y, sample_weight, class_weight, device, pool)
        attributes = {"classes_": classes, "n_features_in_": there.n_columns}
        data = Labelled(there, classes, there.n_columns, None, attributes, there)
    elif not by_position and offset is None and is_long_memmap(X, y):
        data = _label_memmap(estimator, X, y, sample_weight, class_weight, pool)
    else:
        options = offset, getattr(estimator, "_fits_offset", False), sample_size, is_hopeful
        data = label_rows(estimator, X, y, sample_weight, class_weight, pool, *options)
    if data.rows.has_offset:
        data.attributes["uses_offset_"] = True
    if not isinstance(X, Part) and not isinstance(y, Shares):
        check_not_ids(len(data.classes), data.rows.n_rows, is_exact=may_narrow)
    if isinstance(y, Shares):
        data.attributes["uses_shares_"] = True
    if device is not None and data.rows.device is None:
        data = replace(data, rows=uploaded(data.rows, device))
    if not may_narrow:
        return data
    n_outputs = 1 if len(data.classes) == 2 else len(data.classes)
    check_weights_fit(data.width, n_outputs)
    rows, columns = data.rows.narrowed(n_outputs)
    return replace(data, rows=rows, columns=columns, wide=None if columns is None else data.rows)


def label_rows(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    pool: Pool,
    offset: Any = None,
    may_have_offset: bool = False,
    sample_size: SampleSize | None = None,
    is_hopeful: bool = False,
) -> Labelled:
    """Follows the estimator's `basis` alone."""
    if is_batched(X):
        chunked, found = label_batches(
            estimator, X, y, sample_weight, class_weight, pool, offset, sample_size
        )
        if chunked.has_offset and not may_have_offset:
            raise ValueError(
                "The batches have an offset, but this estimator takes no offset. Leave it out, or "
                "use LogisticRegression by itself."
            )
        return Labelled(chunked, found["classes_"], chunked.n_columns, None, found, chunked)
    labels = {"shares": y.values} if isinstance(y, Shares) else {"y": y}
    check_aligned(X, **labels, sample_weight=sample_weight, offset=offset)
    storage, attributes = design(estimator, X, pool, sample_weight, is_hopeful=is_hopeful)
    classes, targets = _targets(y, sample_weight, class_weight, storage.shape[0])
    targets = targets._replace(offset=as_offset(offset, storage.shape[0], len(classes)))
    rows, attributes["classes_"] = MemoryRows(storage, pool, targets), classes
    return Labelled(rows, classes, storage.shape[1], None, attributes, rows)


def _targets(
    y: Any, sample_weight: Any, class_weight: Any, n_rows: int
) -> tuple[np.ndarray, Targets]:
    if not isinstance(y, Shares):
        labels = encode_targets(y, sample_weight, class_weight, n_rows)
        return labels.classes, labels.targets
    targets = y.targets(y.values, sample_weight, n_rows)
    classes = y.classes(len(totals := targets.share_totals()))
    factors = class_factors(class_weight, classes, totals)
    return classes, targets.relabelled(np.arange(len(classes)), factors)


def _label_memmap(
    estimator: Any, X: Any, y: Any, sample_weight: Any, class_weight: Any, pool: Pool
) -> Labelled:
    """Bad input is read again in place, so that its error counts rows as the user does."""
    with suppress(ValueError):
        stream = memmap_stream(X, y, sample_weight)
        return label_rows(estimator, stream, None, None, class_weight, pool)
    return label_rows(estimator, X, y, sample_weight, class_weight, pool)


def _weighed(data: Labelled, class_weight: Any) -> Labelled:
    if class_weight is None:
        return data
    n_classes = len(data.classes)
    factors = weigh_classes(class_weight, data.classes, data.rows.class_totals(n_classes)[1])
    if not factors.all():
        raise ValueError(f"class_weight={class_weight!r} leaves only one class with any weight.")
    return replace(data, rows=data.rows.relabelled(np.arange(n_classes), factors))
