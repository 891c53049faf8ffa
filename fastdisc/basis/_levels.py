"""A categorical variable's levels: which have a column of their own, and which share one."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import repeat
from operator import add
from typing import Any

import numpy as np

from fastdisc._rows.frames.columns import Column, Distinct, Kind, as_text, whole
from fastdisc.basis._base import Training
from fastdisc.basis._parts import Levels


def cells_of(column: Column, is_mixed: bool) -> Distinct:
    """With one form for each value, whatever type holds it."""
    codes, values = column.distinct
    if is_mixed:
        return Distinct(codes, list(map(as_text, values)))
    is_plain = column.kind is Kind.TEXT or column.counts is not None  # text or integers
    is_plain = is_plain or set(map(type, values)) <= {int, bool, type(None)}
    return Distinct(codes, values if is_plain else list(map(_level, values)))


def text_as_dates(cells: Distinct) -> Distinct:
    """For a column whose levels are dates. Text that is not ISO 8601 stays as it is."""

    def parsed(value: Any) -> Any:
        try:
            return _level(datetime.fromisoformat(value))
        except (TypeError, ValueError):
            return value

    return Distinct(cells.codes, list(map(parsed, cells.values)))


def _level(value: Any) -> Any:
    if isinstance(value, datetime):
        if value.tzinfo is not None:  # a zone's repeated hour would equal itself
            return value.astimezone(UTC)
        return value.date() if value.time() == time() else value
    if isinstance(value, Decimal):
        value = int(value) if abs(value) < 10**40 and value == int(value) else float(value)
    if type(value) is float and abs(value) < 2**24 and float(np.float32(value)) == value:
        value = float(str(np.float32(value)))  # 0.1 again, if it has been float32
    return whole(value)


def totals_of(cells: Distinct, weight: np.ndarray | None) -> dict[Any, float]:
    """The weight of each value that has any."""
    counts = np.bincount(cells.codes, weight, len(cells.values))
    weights = counts.tolist()
    totals = dict(zip(cells.values, weights, strict=True))
    if len(totals) == len(weights) and counts.all():
        return totals
    totals = {}
    for value, total in zip(cells.values, weights, strict=True):
        if total:
            totals[value] = totals.get(value, 0) + total
    return totals


def add_totals(totals: dict[Any, float], later: dict[Any, float]) -> dict[Any, float]:
    sums = map(add, map(totals.get, later, repeat(0)), later.values())
    totals.update(zip(later, sums, strict=True))
    return totals


def in_order(values: Any, column: Column) -> list[Any]:
    """By value, or as the column declares; with missing last."""
    # Integers that a kernel has counted have no missing cell, and a long list is slow to search.
    is_counted = isinstance(values, list) and column.kind is Kind.NUMBER
    has_none = not is_counted and None in values
    present = [value for value in values if value is not None] if has_none else list(values)
    if (declared := column.ordered_categories) is None:
        present.sort(key=str if present and isinstance(present[0], date) else None)
    else:
        ranks = {value: rank for rank, value in enumerate(cells_of(declared, False).values)}
        present.sort(key=lambda value: ranks.get(value, len(ranks)))
    return present + [None] * has_none


def as_levels(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def without_reference(levels: list[Any], reference: Any, label: Any, training: Training) -> Any:
    """The levels that keep a column, and those that do not."""
    if isinstance(reference, Mapping):
        if label not in reference:
            return without_reference(levels, "auto", label, training)
        reference = reference[label]
    elif reference is None or (reference == "auto" and not training.has_reference(label)):
        return levels, []
    elif reference in ("auto", "first"):
        return levels[1:], levels[:1]
    if reference not in levels:
        raise ValueError(
            f"reference must be 'auto', 'first', None or a level of the column {label!r}, such as "
            f"{levels[:5]}; got {reference!r}."
        )
    return [level for level in levels if level != reference], [reference]


def levels_part(cells: Distinct, places: Mapping[Any, int], width: int, other: int = -1) -> Levels:
    """Any value without a place takes the column `other`."""
    found = map(places.get, cells.values, repeat(other))
    return Levels(cells.codes, np.fromiter(found, np.intp, len(cells.values)), width)


def level_name(name: str, level: Any) -> str:
    return f"{name} is missing" if level is None else f"{name}={level}"


def sort_of(level: Any) -> str:
    """Levels of different sorts never equal each other."""
    if isinstance(level, str | bytes):
        return "text" if isinstance(level, str) else "bytes"
    if isinstance(level, date):
        return f"dates {'with' if getattr(level, 'tzinfo', None) else 'without'} a time zone"
    return "numbers" if hasattr(level, "__float__") else f"{type(level).__name__}s"
