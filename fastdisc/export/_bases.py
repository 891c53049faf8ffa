"""Each fitted basis as parts made of nodes, in the order of its columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import combinations, combinations_with_replacement, product
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from fastdisc import basis as bases
from fastdisc.export._nodes import (
    Applied,
    Bin,
    Cell,
    Clipped,
    Filled,
    IsMissing,
    Lookup,
    Node,
    Part,
    Piecewise,
    Product,
    Reading,
    affine,
    refusal,
)
from fastdisc.export._seasons import seasons_of

Parts = Iterator[Part]
_SECONDS_TO_2000, _SECONDS_IN_A_YEAR = 946_684_800, 31_556_952
_EXACT_IN_FLOAT = 2**53


def parts_of(basis: Any, cell_at: Callable[[int], Cell]) -> list[Part]:
    """`cell_at` gives the basis's inputs by position."""
    if (expand := _EXPANSIONS.get(type(basis))) is None:
        raise refusal(
            f"the basis {type(basis).__name__}",
            "it may run any Python code. Compute those columns beforehand, and fit to them",
        )
    parts = list(expand(basis, list(map(cell_at, basis.columns_.tolist()))))
    basis._check_width(sum(part.width for part in parts))
    return parts


def _side_by_side(basis: Any, cells: list[Cell]) -> Parts:
    for member in basis.bases_:
        yield from parts_of(member, cells.__getitem__)


def _numbers(basis: Any, cells: list[Cell]) -> Iterator[tuple[Node, list[Part]]]:
    """Each column with its mean for missing cells, and any part that marks those."""
    learnt = basis.means_.tolist(), basis.had_missing_, basis.is_duration_
    for cell, mean, has_flag, is_duration in zip(cells, *learnt, strict=True):
        reading = Reading.DURATION if is_duration else Reading.NUMBER
        # Rounding can take the weighted mean of ones past 1.
        cell = replace(cell, reading=reading, may_be_boolean=0 <= mean < 1.001)
        yield Filled(cell, mean), [Part(IsMissing(cell))] * bool(has_flag)


def _numeric(basis: Any, cells: list[Cell]) -> Parts:
    for x, flag in _numbers(basis, cells):
        yield from (Part(x), *flag)


def _embedding(basis: Any, cells: list[Cell]) -> Parts:
    for cell, means, has_flag in zip(cells, basis.means_, basis.had_missing_, strict=True):
        first = Cell(cell.name, cell.place, Reading.VECTOR, length=len(means))
        for entry, mean in enumerate(means.tolist()):
            yield Part(Filled(replace(first, entry=entry), mean))
        if has_flag:
            yield Part(IsMissing(first))


def _spline(basis: Any, cells: list[Cell]) -> Parts:
    degree = basis.degree_
    for (x, flag), knots in zip(_numbers(basis, cells), basis.knots_, strict=True):
        x, count = Clipped(x, float(knots[0]), float(knots[-1])), basis._count(knots)
        if count:
            curves = BSpline(np.pad(knots, degree, "edge"), np.eye(count + 1), degree)
            # Taylor's coefficients at each piece's start, as pieces by curves by powers.
            taylor = [curves(knots[:-1], k) / np.prod(range(1, k + 1)) for k in range(degree + 1)]
            powers = np.stack(taylor[::-1], axis=2)
        for curve in range(1, count + 1):
            # A curve is 0 outside degree + 1 pieces, so one piece of zeros on each side will do.
            pieces = slice(max(curve - degree - 1, 0), curve + 2)
            yield Part(Piecewise(x, knots[:-1][pieces], powers[pieces, curve]))
        yield from flag


def _lookup(x: Node, levels: list[Any], references: Any = (), has_other: bool = False) -> Lookup:
    """A column for each of `levels`, where None is a missing value, and perhaps one for others."""
    places = {level: place for place, level in enumerate(levels)} | dict.fromkeys(references, -1)
    other = len(levels) if has_other else -1
    return Lookup(x, places, len(levels) + has_other, places.pop(None, other), other)


def _bins(basis: Any, cells: list[Cell]) -> Parts:
    for cell, edges, levels in zip(cells, basis.edges_, basis.levels_, strict=True):
        yield Part(level=_lookup(Bin(cell, edges), levels.tolist()))


def _categorical(basis: Any, cells: list[Cell]) -> Parts:
    learnt = basis.levels_, basis.references_, basis.has_other_
    for cell, levels, references, has_other in zip(cells, *learnt, strict=True):
        found = _lookup(cell, levels.tolist(), references, bool(has_other))
        x, places = _keyed(cell, found.places)
        yield Part(level=replace(found, x=x, places=places))


def _keyed(cell: Cell, places: dict[Any, int]) -> tuple[Cell, dict[Any, int]]:
    """How to read the column, and its levels as they are then."""
    cell = replace(cell, may_be_boolean=places.keys() <= {0, 1})

    def are(kind: Any) -> bool:
        return all(isinstance(level, kind) for level in places)

    if are(str):
        return replace(cell, reading=Reading.TEXT), places
    if are(int | float) and all(type(k) is float or abs(k) < _EXACT_IN_FLOAT for k in places):
        # A model takes the float32 nearest to 0.1 for the level 0.1.
        with np.errstate(over="ignore"):
            short = {k: np.float32(k) for k in places if type(k) is float and abs(k) < 2**24}
        rounded = {float(own): places[k] for k, own in short.items() if float(str(own)) == k}
        return cell, rounded | {float(level): place for level, place in places.items()}
    if are(int) and all(abs(level) < 2**63 for level in places):
        return replace(cell, reading=Reading.INTEGER), places
    if are(timedelta) and not any(level.microseconds for level in places):
        seconds = {level.total_seconds(): place for level, place in places.items()}
        return replace(cell, reading=Reading.DURATION), seconds
    if are(date) and not any(getattr(level, "microsecond", 0) for level in places):
        zone = "UTC" if getattr(next(iter(places)), "tzinfo", None) else None
        seconds = {_seconds(level): place for level, place in places.items()}
        return replace(cell, reading=Reading.TIME, zone=zone), seconds
    raise refusal(
        f"the column {cell.name!r}",
        f"its levels, such as {next(iter(places))!r}, are not all text, floats, 64-bit integers or "
        "times in whole seconds",
    )


def _seconds(level: date) -> float:
    moment = level if isinstance(level, datetime) else datetime.combine(level, time())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _calendar(basis: Any, cells: list[Cell]) -> Parts:
    learnt = basis.zones_, basis.means_, basis.had_missing_, basis.levels_
    for cell, zone, mean, has_flag, levels in zip(cells, *learnt, strict=True):
        instant = Cell(cell.name, cell.place, Reading.TIME, zone and "UTC")
        if mean is not None:
            since_2000 = affine((1, instant), plus=-_SECONDS_TO_2000)
            yield Part(Filled(affine((1 / _SECONDS_IN_A_YEAR, since_2000)), mean))
        if has_flag:
            yield Part(IsMissing(instant))
        seasons = seasons_of(_on_the_clocks(instant, zone))
        for part, own in levels.items():
            yield Part(level=_lookup(seasons[part], own.tolist()))


def _on_the_clocks(instant: Cell, zone: str | None) -> Node:
    if not (fixed := re.fullmatch(r"([+-])(\d\d):?(\d\d)", zone or "")):
        return replace(instant, zone="UTC" if zone == "Etc/UTC" else zone)
    sign, hours, minutes = fixed.groups()
    return affine((1, instant), plus=int(f"{sign}60") * (60 * int(hours) + int(minutes)))


def _cross(basis: Any, cells: list[Cell]) -> Parts:
    seen = iter(basis.combinations_)

    def times(a: Part, b: Part) -> Part:
        factor = Product((a.factor, b.factor)) if a.factor and b.factor else a.factor or b.factor
        if not (a.level and b.level):
            return Part(factor, a.level or b.level)
        return Part(factor, _lookup(affine((b.width, a.level), (1, b.level)), next(seen).tolist()))

    parts, *others = (parts_of(member, cells.__getitem__) for member in basis.bases_)
    for other in others:
        parts = [times(a, b) for a, b in product(parts, other)]
    yield from parts


def _polynomial(basis: Any, cells: list[Cell]) -> Parts:
    choose = combinations if basis.interaction_only else combinations_with_replacement
    yield from map(Part, cells)
    for degree in range(2, basis.degree + 1):
        yield from (Part(Product(factors)) for factors in choose(cells, degree))


def _gaussian(basis: Any, cells: list[Cell]) -> Parts:
    def bump(pairs: Any) -> Part:
        gaps = (affine((1, cell), plus=-centre) for cell, centre in pairs)
        squares = ((-1 / float(basis.width), Product((gap, gap))) for gap in gaps)
        return Part(Applied("exp", affine(*squares)))

    centres = np.array(basis.centers, float, ndmin=1)
    if centres.ndim == 1:
        return (bump([pair]) for pair in product(cells, centres))
    return (bump(zip(cells, centre, strict=True)) for centre in centres)


def _sine(basis: Any, cells: list[Cell]) -> Parts:
    for cell, frequency in product(cells, np.ravel(basis.frequency)):
        yield Part(Applied("sin", affine((frequency, cell))))


def _log(basis: Any, cells: list[Cell]) -> Parts:
    return (Part(Applied("log", affine((1, cell), plus=basis.offset))) for cell in cells)


def _threshold(basis: Any, cells: list[Cell]) -> Parts:
    thresholds = np.array(basis.thresholds, float, ndmin=1)
    if basis.directions is None:
        gaps = [affine((1, cell), plus=-level) for cell, level in product(cells, thresholds)]
    else:
        directions = np.array(basis.directions, float, ndmin=2)
        pairs = zip(directions, np.broadcast_to(thresholds, len(directions)), strict=True)
        gaps = [affine(*zip(own, cells, strict=True), plus=-level) for own, level in pairs]
    return (Part(Applied("step", gap)) for gap in gaps)


_EXPANSIONS: dict[type, Callable[[Any, list[Cell]], Parts]] = {
    bases.Bins: _bins,
    bases.Calendar: _calendar,
    bases.Categorical: _categorical,
    bases.Concat: _side_by_side,
    bases.Cross: _cross,
    bases.Embedding: _embedding,
    bases.Formula: _side_by_side,
    bases.Gaussian: _gaussian,
    bases.Log: _log,
    bases.Numeric: _numeric,
    bases.Polynomial: _polynomial,
    bases.Sine: _sine,
    bases.Spline: _spline,
    bases.Table: _side_by_side,
    bases.Threshold: _threshold,
}
