"""The bases of a table, one cell at a time, and what they learn. A missing cell is None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction
from typing import Any, NamedTuple

_EPOCH, _YEAR = datetime(2000, 1, 1), timedelta(days=365.2425)


class Entry(NamedTuple):
    """A group of `width` columns, of which a row sets at most one, `column`, to `value`."""

    width: int
    column: int | None
    value: float = 1.0
    is_category: bool = True


def number_entry(value: float) -> Entry:
    """A plain number, as an `Entry` of one column."""
    return Entry(1, 0, value, False)


def weighted_mean(cells: Sequence[float | None], weights: Sequence[float]) -> float:
    """The weighted mean of the cells that are not missing."""
    known = [(x, weight) for x, weight in zip(cells, weights, strict=True) if x is not None]
    total = sum(weight for _, weight in known)
    return sum(x * weight for x, weight in known) / total if total else 0.0


def weighted_quantile(
    cells: Sequence[float | None], weights: Sequence[float], share: Fraction
) -> float:
    """The least value with at least this share of the weight at or below it."""
    pairs = zip(cells, map(Fraction, weights), strict=True)
    known = sorted((x, weight) for x, weight in pairs if x is not None and weight)
    wanted, below = share * sum(weight for _, weight in known), Fraction(0)
    for x, weight in known:
        if (below := below + weight) >= wanted:
            return x
    return 0.0


def frequent_levels(
    cells: Sequence[Any],
    weights: Sequence[float],
    min_count: float = 1,
    max_levels: int | None = None,
) -> list[Any]:
    """The levels that get a column of their own, sorted, with missing last."""
    totals: dict[Any, float] = {}
    for cell, weight in zip(cells, weights, strict=True):
        if weight:
            totals[cell] = totals.get(cell, 0) + weight
    levels = sorted(totals, key=lambda level: (level is None, level))
    levels = [level for level in levels if min_count == 1 or totals[level] >= min_count]
    most = sorted(levels, key=lambda level: -totals[level])[:max_levels]
    return [level for level in levels if level in most]


def numeric_basis(x: float | None, mean: float, has_flag: bool) -> list[Entry]:
    """The number, or `mean` for a missing cell; with `has_flag`, then a mark of missing cells."""
    values = [mean if x is None else x, float(x is None)]
    return list(map(number_entry, values[: 1 + has_flag]))


def categorical_basis(
    x: Any, columns: Mapping[Any, int | None], width: int, has_other: bool = False
) -> Entry:
    """`columns` has each level's, or None for a reference. With `has_other` the last is shared."""
    return Entry(width, columns.get(x, width - 1 if has_other else None))


def bin_of(x: float | None, edges: Sequence[float]) -> int | None:
    """The number of the bin that holds x. A bin includes its upper edge."""
    return None if x is None else sum(x > edge for edge in edges)


def spline_basis(x: float, knots: Sequence[float], degree: int) -> list[Entry]:
    """By the recurrence of Cox and de Boor, without the first spline."""
    if len(knots) < 2:
        return []
    t, x = [knots[0]] * degree + [*knots] + [knots[-1]] * degree, min(max(x, knots[0]), knots[-1])
    span = max(i for i in range(len(t) - 1) if t[i] <= x and t[i] < t[i + 1])
    values = [float(i == span) for i in range(len(t) - 1)]
    for k in range(1, degree + 1):
        rise = [
            (x - t[i]) / (t[i + k] - t[i]) if t[i + k] > t[i] else 0.0 for i in range(len(values))
        ]
        values = [
            rise[i] * values[i] + (1 - rise[i + 1]) * values[i + 1] for i in range(len(values) - 1)
        ]
    return list(map(number_entry, values[1:]))


def calendar_parts(when: datetime, zone: tzinfo | None = None) -> dict[str, float]:
    """The trend in years since 2000 began, and the seasons on the zone's clocks."""
    utc = when if zone is None else when.astimezone(UTC).replace(tzinfo=None)
    local = when if zone is None else when.astimezone(zone)
    return {
        "trend": (utc - _EPOCH) / _YEAR,
        "quarter": (local.month + 2) // 3,
        "month": local.month,
        "day": local.day,
        "dayofyear": local.timetuple().tm_yday,
        "weekday": local.weekday(),
        "hour": local.hour,
    }


def cross_basis(a: Entry, b: Entry, seen: Mapping[int, int] | None = None) -> Entry:
    """For two categories, `seen` numbers the pairs of columns that have one in the cross."""
    column = None if a.column is None or b.column is None else a.column * b.width + b.column
    if seen is None:
        return Entry(a.width * b.width, column, a.value * b.value, a.is_category or b.is_category)
    return Entry(len(seen), None if column is None else seen.get(column), a.value * b.value)
