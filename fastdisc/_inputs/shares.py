"""Soft labels: each class's share of a row, which counts as one weighted copy for each class."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from fastdisc._inputs.labels import check_labels_present, encode_labels, weigh_classes
from fastdisc._inputs.offsets import as_real, check_finite
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.containers import as_weights
from fastdisc._rows.targets import Targets

# Shares that were saved in float32, or with six decimals, sum to 1 more closely than this.
_SUM_TOLERANCE = 1e-4
# Rounding to bfloat16 changes each share, and so their sum, by up to 2^-8 of its size.
_HALF_SUM_TOLERANCE = 2**-7


class Shares:
    """Stands for y in a fit. `values` is None beside a stream, whose batches hold them as y."""

    def __init__(self, values: Any, classes: Any = None) -> None:
        self.values, self._named = values, None
        if classes is not None:
            if (named := as_cells(classes)).ndim != 1:
                raise ValueError(f"classes must be a list of labels, got {classes!r}.")
            check_labels_present(named, "classes")
            self._named = encode_labels(named)
            if len(self._named[0]) < max(len(named), 2):
                raise ValueError(f"classes must be 2 or more different labels, got {classes!r}.")

    def without_values(self) -> Shares:
        """For a function that may be sent to a cluster."""
        light = copy(self)
        light.values = None
        return light

    def classes(self, n_classes: int) -> np.ndarray:
        return np.arange(n_classes) if self._named is None else self._named[0]

    def targets(self, values: Any, sample_weight: Any, n_rows: int) -> Targets:
        """For all of `values`, or a batch's. The classes are sorted, and y is the likeliest."""
        shares = _checked(values, n_rows)
        n_classes = max(shares.shape[1], 2)
        if self._named is not None:
            if len(places := self._named[1]) != n_classes:
                raise ValueError(
                    f"classes has {len(places)} labels, but the shares are for {n_classes} classes."
                )
            if (np.diff(places) < 0).any():
                shares = 1 - shares if shares.shape[1] == 1 else shares[:, places.argsort()]
        shares = np.require(shares[:, -1:] if n_classes == 2 else shares, np.float64, ["C", "A"])
        y = shares[:, 0] > 0.5 if n_classes == 2 else shares.argmax(axis=1)
        weight = None if sample_weight is None or not n_rows else as_weights(sample_weight, n_rows)
        return Targets(y.astype(np.int32), weight, shares=shares)


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray | None:
    """Those of `class_weight`. Also refuses a class whose total is 0, as it has no best score."""
    if not totals.any():
        raise ValueError("Every row's weight is zero, so there is nothing to fit.")
    factors = None if class_weight is None else weigh_classes(class_weight, classes, totals)
    if len(absent := classes[totals * (1 if factors is None else factors) == 0]):
        raise ValueError(
            f"The classes {absent.tolist()} have no share of any row with weight. A fit needs at "
            "least 2 classes, each with some: leave the others out of the shares."
        )
    return factors


def _checked(values: Any, n_rows: int) -> np.ndarray:
    """A column for each class, or for the second of two."""
    if values is None:
        raise ValueError("fit_proba needs the shares, but got None.")
    shares = as_real(values, "shares")
    shares = shares[:, None] if shares.ndim == 1 else shares
    if shares.ndim != 2 or len(shares) != n_rows or not shares.shape[1]:
        raise ValueError(
            f"shares has the shape {np.shape(values)}, but X has {n_rows} rows. Give a column for "
            "each class, or just the second class's share."
        )
    tolerance = _HALF_SUM_TOLERANCE if np.asarray(values).itemsize == 2 else _SUM_TOLERANCE
    if not (shares.min(initial=0) >= 0 and shares.max(initial=0) <= 1):
        check_finite(shares, "shares")
        most = 1 if shares.shape[1] == 1 else 1 + tolerance
        for row, column in np.argwhere((shares < 0) | (shares > most))[:1]:
            raise ValueError(
                f"shares must be from 0 to 1, but holds {shares[row, column]:g} at row {row}, "
                "counting from 0. Divide counts by their row's total, and pass that total as "
                "sample_weight."
            )
    if shares.shape[1] == 1:
        return shares
    sums = shares @ np.ones(shares.shape[1])
    if (is_off := np.abs(sums - 1) > tolerance).any():
        raise ValueError(
            f"Each row of shares must sum to 1, but row {is_off.argmax()}, counting from 0, sums "
            f"to {sums[is_off.argmax()]:.6g}. Divide each row by its sum."
        )
    return shares / sums[:, None]
