"""The basis for dates and times: a trend, and the seasons of the year, week and day."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.frames.columns import Column, Distinct, Kind
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis import _levels
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._numeric import Mean, filled, known_cells
from fastdisc.basis._parts import Part
from fastdisc.basis._questions import Learning, Weight, ask_of, together
from fastdisc.basis._tabular import chosen, is_rising

_EPOCH, _YEAR = np.datetime64("2000-01-01", "us"), np.timedelta64(31_556_952, "s")


def _count(times: np.ndarray, unit: str) -> np.ndarray:
    """Whole units since the start of 1970, which was a Thursday."""
    return times.astype(f"M8[{unit}]").view(np.int64)


def _day_of(times: np.ndarray, period: str) -> np.ndarray:
    return _count(times, "D") - _count(times.astype(f"M8[{period}]"), "D") + 1


#: Each gives numbers from 0 to 366. Monday is 0.
_SEASONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "quarter": lambda times: _count(times, "M") % 12 // 3 + 1,
    "month": lambda times: _count(times, "M") % 12 + 1,
    "day": lambda times: _day_of(times, "M"),
    "dayofyear": lambda times: _day_of(times, "Y"),
    "weekday": lambda times: (_count(times, "D") + 3) % 7,
    "hour": lambda times: _count(times, "h") % 24,
}
_VALUES = [*range(367), None]


class Calendar(Basis):
    """Dates and times, or ISO 8601 text, as a trend and as categories.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Their times must have a zone at prediction if, and only if, they
        had one in training.
    parts : sequence, default=("trend", "month", "weekday", "hour")
        "trend" is the years since the start of 2000, and is treated as in `Numeric`. "quarter",
        "month", "day" (of the month), "dayofyear", "weekday" (Monday is 0) and "hour" are
        categories, in the time zone that the column had in training. A part that is constant in
        training is left out. A missing cell sets none of them, and has a 0/1 column instead.

    Attributes
    ----------
    zones_ : list
        Each column's time zone, or None.
    means_ : list
        Each column's mean trend, or None if it has no trend.
    had_missing_ : list of bool
        The columns that had a missing cell in training.
    levels_ : list of dicts
        For each column, the levels of each of its categories.
    """

    def __init__(self, columns: Any, parts: Any = ("trend", "month", "weekday", "hour")) -> None:
        self.columns = columns
        self.parts = parts

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        parts, known = np.ravel(self.parts).tolist(), ("trend", *_SEASONS)
        if not parts or not all(part in known for part in parts):
            raise ValueError(f"parts must be some of {known}, got {self.parts!r}.")
        columns, seasons = chosen(self, frame), [part for part in parts if part != "trend"]
        self.zones_ = yield from together(map(_zone, columns))
        found = yield from together(
            ask_of(column, partial(_Times.of, zone, seasons), _Times.merge)
            for column, zone in zip(columns, self.zones_, strict=True)
        )
        self.means_: list[float | None] = [
            own.mean.value if "trend" in parts and own.first < own.last else None for own in found
        ]
        self.had_missing_: list[bool] = [own.mean.had_missing for own in found]
        self.levels_: list[dict[str, np.ndarray]] = [
            {
                part: np.array(sorted(seen)[training.has_reference(column.label) :])
                for part, seen in zip(seasons, own.seasons, strict=True)
                if len(seen) > 1
            }
            for column, own in zip(columns, found, strict=True)
        ]

    def _is_sound(self) -> bool:
        for zone in self.zones_:
            _local(np.zeros(1, "M8[us]"), zone)
        levels = (
            np.r_[-1, own, len(_VALUES) - 1] for each in self.levels_ for own in each.values()
        )
        return all(map(is_rising, levels)) and all(np.isfinite(mean or 0) for mean in self.means_)

    def _parts(self, frame: Frame) -> list[Part]:
        parts: list[Part] = []
        learnt = self.zones_, self.means_, self.had_missing_, self.levels_
        for column, zone, mean, has_flag, levels in zip(chosen(self, frame), *learnt, strict=True):
            years, local = _read(column, zone)
            parts += filled(column, years, mean or 0.0, has_flag)[mean is None :]
            for part, own in levels.items():
                places = {level: place for place, level in enumerate(own.tolist())}
                parts.append(_levels.levels_part(_season(local, part), places, len(own)))
        return parts

    def _names(self, names: list[str]) -> list[str]:
        found, learnt = [], (self.means_, self.had_missing_, self.levels_)
        for name, mean, has_flag, levels in zip(names, *learnt, strict=True):
            found += [f"{name} trend"] * (mean is not None) + [f"{name} is missing"] * has_flag
            found += [f"{name} {part}={level}" for part, own in levels.items() for level in own]
        return found


class _Times(NamedTuple):
    """What a column's rows with weight hold. The mean, first and last are of the trend."""

    mean: Mean
    first: float
    last: float
    seasons: list[set[int]]

    @classmethod
    def of(cls, zone: str | None, parts: list[str], column: Column, weight: Weight) -> _Times:
        years, local = _read(column, zone)
        cells = known_cells(column, years, weight)
        seen = [_levels.totals_of(_season(local, part), weight).keys() - {None} for part in parts]
        ends = cells[0].min(initial=np.inf), cells[0].max(initial=-np.inf)
        return cls(Mean.of(*cells), *ends, seen)

    def merge(self, later: _Times) -> _Times:
        ends = min(self.first, later.first), max(self.last, later.last)
        seasons = list(map(or_, self.seasons, later.seasons))
        return _Times(self.mean.merge(later.mean), *ends, seasons)


def _zone(column: Column) -> Learning[str | None]:
    """A type names its zone, but text's offsets may change in any row, and then stand for UTC."""
    if column.kind is not Kind.TEXT or (zone := column.instants[1]) is None:
        return column.instants[1]
    zones = yield from ask_of(column, lambda own, _: {own.instants[1]} - {None}, or_)
    return zone if len(zones) == 1 else "UTC"


def _read(column: Column, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The trend, and the time on the zone's clocks."""
    instants, own = column.instants
    if (own is None) != (zone is None) and column.kind is not Kind.EMPTY:
        had = "none" if zone is None else repr(zone)
        problem = (
            f"has {'no time zone' if own is None else 'a time zone'}, but had {had} in training"
        )
        raise column.error(problem, advice="Its instants would be a guess; make the two agree.")
    return (instants - _EPOCH) / _YEAR, _local(instants, zone)


def _local(instants: np.ndarray, zone: str | None) -> np.ndarray:
    if zone is None:
        return instants
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.local_timestamp(pa.array(instants, pa.timestamp("us", zone))).to_numpy(False)


def _season(times: np.ndarray, part: str) -> Distinct:
    return Distinct(np.where(np.isnat(times), len(_VALUES) - 1, _SEASONS[part](times)), _VALUES)
