"""The basis for categories: a 0/1 column for each level."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from fastdisc._rows.frames.columns import Column, Distinct
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis import _levels, _suspicions
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._parts import Levels, Part
from fastdisc.basis._questions import Learning, Weight, ask_of, together
from fastdisc.basis._tabular import check_count, chosen

_LARGEST_EXACT_FLOAT = 2**53


class _Totals(NamedTuple):
    """The levels that have any weight. A dictionary of those is made only where it is needed."""

    levels: Any
    #: None if `levels` is that dictionary.
    weights: np.ndarray | None
    n_rows: int

    def by_level(self) -> dict[Any, float]:
        if self.weights is None:
            return cast(dict[Any, float], self.levels)
        return dict(zip(self.levels, self.weights.tolist(), strict=True))


def check_pooling(min_count: Any, max_levels: Any) -> None:
    if not (isinstance(min_count, Real) and 1 <= float(min_count) < math.inf):
        raise ValueError(f"min_count must be a number, 1 or more, got {min_count!r}.")
    if max_levels is not None:
        check_count("max_levels", max_levels, 1, 2**31 - 1)


_CACHES = ("_known_places", "_by_cleaned")


class Categorical(Basis):
    """A 0/1 column for each level seen in training. Missing is a level.

    Levels match by value, whatever type holds them, so 3 and 3.0 are one level; text where training
    had numbers, or the reverse, is an error. They sort by value with missing last, but an ordered
    categorical or a Polars enum keeps its order.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Integers are positions.
    min_count : number, default=1
        Above 1, the levels with less weight than this share one column, "x is other".
    max_levels : int or None, default=None
        Only so many levels, those with most weight, keep their own column. An unseen level takes
        the shared column if there is one, and otherwise adds nothing to the score.
    reference : "auto", "first", None, a level or {column: level}, default="auto"
        The level that gets no column. "auto" is the first if the model has an intercept and no
        penalty on this term, and otherwise none. No penalty means ``C=np.inf``, ``alpha=0``, a
        `penalty_factor` of 0, the perceptron, or LDA without shrinkage.

    Attributes
    ----------
    levels_ : list of arrays
        For each column, the levels with their own column, in order. None is the missing cell.
    references_ : list of lists
        For each column, the level that was left out, if any.
    has_other_ : list of bool
        For each column, whether a last column is shared by the other levels.
    was_mixed_ : list of bool
        For each column, whether it mixed text with other values, so that all are matched as text.
    """

    def __init__(
        self,
        columns: Any,
        min_count: float = 1,
        max_levels: int | None = None,
        reference: Any = "auto",
    ) -> None:
        self.columns = columns
        self.min_count = min_count
        self.max_levels = max_levels
        self.reference = reference

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        check_pooling(self.min_count, self.max_levels)
        named = self.reference if isinstance(self.reference, Mapping) else ()
        if unknown := [label for label in named if label not in frame.select(self.columns_).labels]:
            raise ValueError(f"reference names {unknown}, which are not among the basis's columns.")
        for name in _CACHES:
            self.__dict__.pop(name, None)
        self._known_places = []
        self.levels_: list[np.ndarray] = []
        self.references_: list[list[Any]] = []
        self.has_other_: list[bool] = []
        self.was_mixed_ = [column.is_mixed for column in chosen(self, frame)]
        found = yield from together(
            ask_of(column, partial(_totals, column.is_mixed), _merged)
            for column in chosen(self, frame)
        )
        for column, totals in zip(chosen(self, frame), found, strict=True):
            seen = _levels.in_order(totals.levels, column)
            kept = self._frequent(seen, totals)
            _suspicions.check_levels(column, kept, totals.n_rows)
            own, left_out = _levels.without_reference(kept, self.reference, column.label, training)
            self.levels_.append(_levels.as_levels(own))
            self.references_.append(left_out)
            self.has_other_.append(len(kept) < len(seen))

    def _frequent(self, seen: list[Any], found: _Totals) -> list[Any]:
        if self.min_count == 1 and self.max_levels is None:
            return seen
        totals = found.by_level()
        if self.min_count > 1:
            seen = [level for level in seen if totals[level] >= self.min_count]
        if self.max_levels is None:
            return seen
        most = set(sorted(seen, key=lambda level: -totals[level])[: self.max_levels])
        return [level for level in seen if level in most]

    @cached_property
    def _known_places(self) -> list[dict[Any, int]]:
        return []

    @property
    def _places(self) -> list[dict[Any, int]]:
        """Filled in on first use, in a list that the fit made, so `transform` sets no attribute."""
        if not (places := self._known_places):
            places[:] = [
                dict(zip(own.tolist(), range(len(own)), strict=True)) | dict.fromkeys(left_out, -1)
                for own, left_out in zip(self.levels_, self.references_, strict=True)
            ]
        return places

    @cached_property
    def _by_cleaned(self) -> list[dict[Any, Any]]:
        return [{_suspicions.as_cleaned(level): level for level in own} for own in self._places]

    def _parts(self, frame: Frame) -> list[Part]:
        parts: list[Part] = []
        learnt = self.levels_, self.has_other_, self.was_mixed_
        for column, own, has_other, is_mixed in zip(chosen(self, frame), *learnt, strict=True):
            cells = _levels.cells_of(column, is_mixed)
            width, other = len(own) + bool(has_other), len(own) if has_other else -1
            if not cells.values or (len(cells.values) == len(own) and cells.values == own.tolist()):
                parts.append(Levels(cells.codes, np.arange(len(cells.values)), width))
                continue  # the values are the levels, in order, so none needs to be looked up
            places = self._places[len(parts)]
            if isinstance(next(iter(places), None), date):
                cells = _levels.text_as_dates(cells)
            parts.append(part := _levels.levels_part(cells, places, width, other))
            if other in part.places.tolist():
                _check_comparable(column, cells, places)
                if not has_other:  # or a rare level of training would be taken for a new one
                    unseen = [value for value in cells.values if value not in places]
                    _suspicions.check_unseen(column, unseen, self._by_cleaned[len(parts) - 1])
        return parts

    def _names(self, names: list[str]) -> list[str]:
        return [
            each
            for name, own, has_other in zip(names, self.levels_, self.has_other_, strict=True)
            for each in [_levels.level_name(name, level) for level in own]
            + [f"{name} is other"] * bool(has_other)
        ]

    def _is_sound(self) -> bool:
        each = zip(self._places, self.levels_, self.references_, strict=True)
        return all(len(places) == len(own) + len(left_out) for places, own, left_out in each)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key not in _CACHES}


def _totals(is_mixed: bool, column: Column, weight: Weight) -> _Totals:
    cells = _levels.cells_of(column, is_mixed)
    if weight is None and column.counts is not None:
        return _Totals(cells.values, column.counts, len(cells.codes))
    return _Totals(_levels.totals_of(cells, weight), None, len(cells.codes))


def _merged(earlier: _Totals, later: _Totals) -> _Totals:
    totals = _levels.add_totals(earlier.by_level(), later.by_level())
    return _Totals(totals, None, earlier.n_rows + later.n_rows)


def _check_comparable(column: Column, cells: Distinct, places: Mapping[Any, int]) -> None:
    """Codes of another type would all pass for unseen levels."""
    known = next((level for level in places if level is not None), None)
    for place, value in enumerate(cells.values if known is not None else ()):
        if value is None or value in places:
            continue
        sorts = _levels.sort_of(value), _levels.sort_of(known)
        given = column.distinct.values[place]
        if type(given) is float and type(known) is int and abs(given) >= _LARGEST_EXACT_FLOAT:
            sorts = "floats that have lost digits", "integers"
        if sorts[0] != sorts[1]:
            problem = f"holds {sorts[0]}, such as {value!r}"
            advice = f"In training it held {sorts[1]}, such as {known!r}; convert it to those."
            raise column.error(problem, column.distinct.first_row(place), advice)
