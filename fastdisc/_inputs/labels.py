"""Labels as class numbers, and row and class weights as one weight for each row."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import column_or_1d

from fastdisc._rows.by_row import as_cells, first_missing, is_missing
from fastdisc._rows.containers import as_weights, machine_memory
from fastdisc._rows.device.arrays import check_on_host, to_host
from fastdisc._rows.targets import Targets
from fastdisc._warn import warn

_CHUNK = 1 << 16
# Fewer classes than this cost little, and a small table may well have a row or two of each.
_MANY_CLASSES = 100
# The exact solver's preconditioner decomposes a matrix of classes by classes.
_CLASS_MATRICES = 4


class Labels(NamedTuple):
    classes: np.ndarray
    #: Positions in `classes`, as int32.
    codes: np.ndarray
    weight: np.ndarray | None

    @property
    def targets(self) -> Targets:
        return Targets(self.codes, self.weight)


def encode_targets(y: Any, sample_weight: Any, class_weight: Any, n_rows: int) -> Labels:
    """A class whose rows all weigh 0 is dropped, exactly as if those rows were absent."""
    classes, codes = _encode(_as_labels(y, n_rows))
    weight = None if sample_weight is None else as_weights(sample_weight, n_rows)
    if weight is not None or class_weight is not None:
        totals = np.bincount(codes, weight, len(classes)).astype(float)
        if class_weight is not None:
            factors = weigh_classes(class_weight, classes, totals)
            weight = factors[codes] if weight is None else factors[codes] * weight
            totals *= factors
        if not totals.any():
            raise ValueError("Every row's weight is zero, so there is nothing to fit.")
        if not totals.all():
            classes = classes[totals > 0]
            codes = np.maximum(np.cumsum(totals > 0, dtype=np.int32) - 1, 0)[codes]
    if len(classes) < 2:
        among = "" if weight is None else " among the rows with weight"
        raise ValueError(
            f"y has only one class{among}, {classes.tolist()[0]!r}; a fit needs at least 2 classes."
        )
    return Labels(classes, codes, weight)


def check_not_ids(n_classes: int, n_rows: int, is_exact: bool = False) -> None:
    """Warns of a class for nearly every row, and refuses it if the exact solver lacks the room."""
    if n_classes < _MANY_CLASSES or 2 * n_classes <= n_rows:
        return
    cause = (
        f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like a column of ids or "
        "amounts. Check that y is the column of class labels."
    )
    size, memory = 8 * _CLASS_MATRICES * n_classes**2, machine_memory()
    if is_exact and size > memory:
        raise ValueError(
            f"{cause} The fit could take {size / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB of memory."
        )
    warn(cause)


def check_labels_present(labels: np.ndarray, name: str = "y") -> None:
    if (row := first_missing(labels)) is not None:
        raise ValueError(f"{name} contains a missing label (NaN or None) at row {row}.")


def chunk_classes(given: Any, known: np.ndarray | None) -> np.ndarray:
    """The classes for a call of partial_fit, from its argument and those of earlier calls."""
    if given is None:
        if known is None:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: list every label that "
                "any chunk may hold."
            )
        return known
    listed = list(given) if isinstance(given, set | frozenset) else to_host(given)
    labels = np.ravel(as_cells(listed))
    check_labels_present(labels, "classes")
    classes = _encode(_as_labels(labels, len(labels)))[0] if len(labels) else labels
    if known is not None and not np.array_equal(classes, known):
        raise ValueError(f"classes={classes.tolist()} differs from the model's, {known.tolist()}.")
    if len(classes) < 2:
        raise ValueError(f"classes must hold at least 2 labels, got one class or none: {given!r}.")
    return classes if known is None else known


def encode_known(
    y: Any, sample_weight: Any, class_weight: Any, n_rows: int, classes: np.ndarray
) -> Labels:
    """For rows that may lack some of the classes, or all of them."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        raise ValueError(
            "partial_fit cannot use class_weight='balanced', as a chunk does not tell how common "
            "each class is. Pass a dict, for example from sklearn.utils.compute_class_weight."
        )
    labels = _as_labels(y, n_rows)
    if n_rows == 0:
        return Labels(classes, np.zeros(0, np.int32), None)
    present, codes = _encode(labels)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in positions]:
        raise ValueError(f"y holds {unknown[:10]}, but the classes are {list(positions)[:50]}.")
    codes = np.array([positions[label] for label in present.tolist()], np.int32)[codes]
    weight = None if sample_weight is None else as_weights(sample_weight, n_rows)
    if class_weight is not None:
        factors = weigh_classes(class_weight, classes, np.ones(len(classes)))[codes]
        weight = factors if weight is None else factors * weight
    return Labels(classes, codes, weight)


def _as_labels(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    check_on_host(y, "y")
    labels = as_cells(y)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if len(labels) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(labels)} labels."
        )
    if labels.dtype.kind == "c":
        raise ValueError("Complex data not supported: labels must be sortable.")
    if labels.dtype.kind in "fmM" and not np.isfinite(labels).all():
        row = np.isfinite(labels).argmin()
        kind = "NaN" if np.isnan(labels[row]) else "infinity"
        raise ValueError(f"y contains {kind} at row {row}, counting from 0.")
    return labels


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each label's place among them."""
    return _encode(_as_labels(labels, len(labels))) if len(labels) else (labels, np.zeros(0, int))


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like np.unique with its inverse, whose sort would take longer than a pass over X."""
    if labels.dtype.kind == "O":
        return _encode_objects(labels)
    if labels.dtype.kind in "biuf":
        low, high = int(labels.min()), int(labels.max())
        if -_CHUNK < low <= high < _CHUNK:
            codes = labels.astype(np.int32)
            if labels.dtype.kind != "f" or (codes == labels).all():
                return _encode_integers(codes, low, high, labels.dtype)
    classes = np.unique(labels[:: len(labels) // 1000 + 1])
    codes = np.empty(len(labels), np.int32)
    for start in range(0, len(labels), _CHUNK):
        chunk = labels[start : start + _CHUNK]
        codes[start : start + _CHUNK] = found = classes[:-1].searchsorted(chunk)
        if (classes[found] != chunk).any():
            classes, inverse = np.unique(labels, return_inverse=True)
            codes = inverse.astype(np.int32)
            break
    if labels.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            "Unknown label type: continuous. A classifier needs class labels, but y holds values "
            f"such as {classes[classes % 1 > 0][0]}."
        )
    return classes, codes


def _encode_integers(
    codes: np.ndarray, low: int, high: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    if low:
        codes -= low
    chunks = [codes[start : start + _CHUNK] for start in range(0, len(codes), _CHUNK)]
    present = np.ones(high - low + 1, bool)
    if high - low > 1:
        present = np.any([np.bincount(chunk, minlength=len(present)) for chunk in chunks], axis=0)
    if not present.all():
        positions = np.cumsum(present, dtype=np.int32) - 1
        for chunk in chunks:
            chunk[:] = positions[chunk]
    return (np.flatnonzero(present) + low).astype(dtype), codes


def _encode_objects(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct = set(labels)
    if any(map(is_missing, distinct)):
        check_labels_present(labels)
    try:
        ordered = sorted(distinct)
    except TypeError as error:
        raise ValueError(f"The labels in y cannot be sorted: {error}.") from None
    positions = {label: position for position, label in enumerate(ordered)}
    codes = np.fromiter(map(positions.__getitem__, labels), np.int32, len(labels))
    return np.fromiter(ordered, object, len(ordered)), codes


def weigh_classes(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.divide(share, totals, out=np.zeros_like(totals), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so an unknown key is a mistake only if a class goes unnamed too.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes in y are {labels}.")
    for label, factor in class_weight.items():
        if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
            raise ValueError(
                f"class_weight[{label!r}] must be finite and not negative or NaN, got {factor!r}."
            )
    return np.array([class_weight.get(label, 1) for label in labels], dtype=float)
