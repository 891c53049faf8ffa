"""The basis for dates and times: a trend, and the seasons of the year, week and day."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc._rows.frames.columns import Column, Distinct, Kind
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis import _levels
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._numeric import filled, known_cells, mean_of
from fastdisc.basis._parts import Part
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
    levels_ : list of dicts
        For each column, the levels of each of its categories.
    """

    def __init__(self, columns: Any, parts: Any = ("trend", "month", "weekday", "hour")) -> None:
        self.columns = columns
        self.parts = parts

    def _learn(self, frame: Frame, training: Training) -> None:
        parts, known = np.ravel(self.parts).tolist(), ("trend", *_SEASONS)
        if not parts or not all(part in known for part in parts):
            raise ValueError(f"parts must be some of {known}, got {self.parts!r}.")
        self.zones_ = [column.instants[1] for column in chosen(self, frame)]
        self.means_: list[float | None] = []
        self.had_missing_: list[bool] = []
        self.levels_: list[dict[str, np.ndarray]] = []
        for column, zone in zip(chosen(self, frame), self.zones_, strict=True):
            years, local = _read(column, zone)
            values, weight, had_missing = known_cells(column, years, training)
            has_trend = "trend" in parts and len(values) and np.ptp(values) > 0
            self.means_.append(mean_of(values, weight) if has_trend else None)
            self.had_missing_.append(had_missing)
            self.levels_.append(levels := {})
            for part in (part for part in parts if part != "trend"):
                seen = sorted(_levels.totals_of(_season(local, part), training).keys() - {None})
                if len(seen) > 1:
                    levels[part] = np.array(seen[training.needs_reference :])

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
