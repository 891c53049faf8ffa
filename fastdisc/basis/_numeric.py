"""The bases for a table's numbers: as they are, as a smooth curve, or as steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.frames.columns import Column, Distinct, Kind
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis import _levels
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._parts import Levels, Numbers, Part, check_parts_fit
from fastdisc.basis._quantiles import quantiles
from fastdisc.basis._questions import Learning, Weight, ask_of, together
from fastdisc.basis._tabular import check_count, chosen, is_rising

_DEGREE, _MOST_DF, _MOST_BINS = 3, 1000, 100_000


def missing_cells(column: Column, values: np.ndarray) -> np.ndarray | None:
    """Which values are NaN; None if none is. Infinity is refused."""
    if values.dtype.kind != "f" or math.isfinite(np.einsum("i->", values)):
        return None
    if (is_infinite := np.isinf(values)).any():
        place = int(is_infinite.argmax())
        row = (
            int(column.sparse[0][place]) if column.sparse and values is column.sparse[1] else place
        )
        raise column.error("holds infinity", row, "Make it a missing cell, or drop the row.")
    return is_missing if (is_missing := np.isnan(values)).any() else None


def known_cells(column: Column, values: np.ndarray, weight: Weight) -> tuple[Any, Weight, bool]:
    """The values that are there and have weight, their weights, and whether any was missing."""
    is_missing = missing_cells(column, values)
    if is_missing is None and weight is None:
        return values, None, False
    counts = np.ones(len(values), bool) if weight is None else weight > 0
    is_known = counts if is_missing is None else counts & ~is_missing
    had_missing = bool(np.count_nonzero(is_known) < np.count_nonzero(counts))
    return values[is_known], None if weight is None else weight[is_known], had_missing


class Mean(NamedTuple):
    """Of the cells that are there and have weight; 0 if there are none."""

    #: A number, or a vector.
    value: Any
    weight: float
    had_missing: bool

    @classmethod
    def of(cls, values: np.ndarray, weight: Weight, had_missing: bool) -> Mean:
        if not len(values):
            return cls(0.0, 0.0, had_missing)
        if weight is None:
            return cls(float(values.mean(dtype=float)), len(values), had_missing)
        return cls(float(weight / weight.sum() @ values), weight.sum(), had_missing)

    def merge(self, later: Mean) -> Mean:
        total = self.weight + later.weight
        share = later.weight / total if total else 0.0
        value = self.value * (1 - share) + later.value * share
        return Mean(value, total, self.had_missing or later.had_missing)


def _mean(column: Column, weight: Weight) -> Mean:
    if weight is None and len(column.numbers) and math.isfinite(column.total):
        mean = Mean(column.total / len(column.numbers), len(column.numbers), False)
    else:
        mean = Mean.of(*known_cells(column, column.numbers, weight))
    if column.sparse:
        del column.numbers  # a dense copy
    return mean


def _means(columns: list[Column]) -> Learning[list[Mean]]:
    return together(ask_of(column, _mean, Mean.merge) for column in columns)


def _quantiles(columns: list[Column], n_parts: int) -> Learning[list[np.ndarray]]:
    return together(quantiles(column, _known, n_parts) for column in columns)


def _known(column: Column, weight: Weight) -> tuple[np.ndarray, Weight]:
    return known_cells(column, column.numbers, weight)[:2]


def filled(column: Column, values: np.ndarray, mean: float, has_flag: bool) -> list[Numbers]:
    """The values with the mean for missing cells, and perhaps a 0/1 column that marks those."""
    if (is_missing := missing_cells(column, values)) is not None:
        values = np.where(is_missing, np.float64(mean), values)
    if not has_flag:
        return [Numbers(values)]
    flags = np.zeros(len(values), bool) if is_missing is None else is_missing
    return [Numbers(values), Numbers(flags)]


class Numeric(Basis):
    """Numbers in their own units. A missing cell takes the weighted training mean.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Integers are positions.

    Attributes
    ----------
    means_ : array
        Each column's weighted training mean.
    had_missing_ : array of bool
        The columns that had a missing cell in training. Each gains a 0/1 column that marks them.
    is_duration_ : list of bool
        The columns of durations or times of day, which are read as seconds.
    """

    def __init__(self, columns: Any) -> None:
        self.columns = columns

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        self.is_duration_ = [column.kind is Kind.DURATION for column in chosen(self, frame)]
        means = yield from _means(chosen(self, frame))
        self.means_ = np.array([mean.value for mean in means])
        self.had_missing_ = np.array([mean.had_missing for mean in means])

    def _each(self, frame: Frame) -> Iterator[tuple[Column, float, bool]]:
        columns = chosen(self, frame)
        for column, was_duration in zip(columns, self.is_duration_, strict=True):
            if (column.kind is Kind.DURATION) != was_duration and column.kind is not Kind.EMPTY:
                known = Kind.DURATION if was_duration else Kind.NUMBER
                raise column.error(f"holds {column.kind.value}, but held {known.value} in training")
        return zip(columns, self.means_.tolist(), self.had_missing_.tolist(), strict=True)

    def _is_sound(self) -> bool:
        return bool(np.isfinite(self.means_).all()) and self.had_missing_.dtype == bool

    def _parts(self, frame: Frame) -> list[Part]:
        parts: list[Part] = []
        for column, mean, has_flag in self._each(frame):
            if (sparse := column.sparse) is None:
                parts += filled(column, column.numbers, mean, has_flag)
            else:
                own = filled(column, sparse[1], mean, has_flag)
                parts += [part._replace(rows=sparse[0]) for part in own]
        return parts

    def _names(self, names: list[str]) -> list[str]:
        pairs = zip(names, self.had_missing_.tolist(), strict=True)
        return [own for name, flag in pairs for own in (name, f"{name} is missing")[: 1 + flag]]


class Spline(Numeric):
    """A smooth curve of each column, from cubic B-splines.

    The knots are at training quantiles, and the curve is flat beyond the training range. Missing
    cells are as in `Numeric`.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Integers are positions.
    df : int, default=5
        The number of B-splines, without the one that an intercept spans; more allow more bends.
        Tied quantiles give fewer. Below 3, it is the degree.

    Attributes
    ----------
    knots_ : list of arrays
        For each column, its distinct knots, from its least value to its greatest.
    """

    def __init__(self, columns: Any, df: int = 5) -> None:
        self.columns = columns
        self.df = df

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        df = check_count("df", self.df, 1, _MOST_DF)
        check_parts_fit("Spline", df * len(self.columns_), frame.n_rows)
        self.degree_ = min(df, _DEGREE)
        knots = _quantiles(chosen(self, frame), df - self.degree_ + 1)
        _, found = yield from together([super()._learn(frame, training), knots])
        self.knots_ = list(map(np.unique, found))

    def _count(self, knots: np.ndarray) -> int:
        return len(knots) + check_count("degree", self.degree_, 1, 3) - 2 if len(knots) > 1 else 0

    def _parts(self, frame: Frame) -> list[Part]:
        from scipy.interpolate import BSpline

        parts: list[Part] = []
        for (column, mean, has_flag), knots in zip(self._each(frame), self.knots_, strict=True):
            numbers, *flag = filled(column, column.numbers, mean, has_flag)
            if count := self._count(knots):
                padded, x = np.pad(knots, self.degree_, "edge"), numbers.values.astype(float)
                curves = BSpline(padded, np.eye(count + 1)[:, 1:], self.degree_)
                parts += map(Numbers, np.ascontiguousarray(curves(x.clip(knots[0], knots[-1])).T))
            parts += flag
        return parts

    def _names(self, names: list[str]) -> list[str]:
        return [
            own
            for name, knots, flag in zip(names, self.knots_, self.had_missing_, strict=True)
            for own in [f"spline({name})[{k + 1}]" for k in range(self._count(knots))]
            + [f"{name} is missing"] * bool(flag)
        ]


class Bins(Basis):
    """Each column cut at training quantiles into `n` categories, or fewer where those tie.

    A bin includes its upper edge, and the outer two have no end. Missing is a level. The first bin
    has no column if the model has an intercept and no penalty.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Integers are positions.
    n : int, default=10
        The number of bins. A quantile is the least value with that share of the weight at or below
        it.

    Attributes
    ----------
    edges_ : list of arrays
        For each column, the values between its bins.
    levels_ : list of arrays
        For each column, the numbers of the bins that have a column. None is the missing cell.
    """

    def __init__(self, columns: Any, n: int = 10) -> None:
        self.columns = columns
        self.n = n

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        n = check_count("n", self.n, 2, _MOST_BINS)
        self.edges_: list[np.ndarray] = []
        self.levels_: list[np.ndarray] = []
        columns = chosen(self, frame)
        found = yield from together([_means(columns), _quantiles(columns, n)])
        for column, mean, cuts in zip(columns, *found, strict=True):
            self.edges_.append(edges := np.unique(cuts[1:])[:-1])
            seen = [*range(len(edges) + 1), *[None] * mean.had_missing]
            self.levels_.append(_levels.as_levels(seen[training.has_reference(column.label) :]))

    def _is_sound(self) -> bool:
        return all(
            is_rising(edges)
            and len({*own}) == len(own)
            and {*own} <= {*range(len(edges) + 1), None}
            for edges, own in zip(self.edges_, self.levels_, strict=True)
        )

    def _parts(self, frame: Frame) -> list[Part]:
        parts: list[Levels] = []
        for column, edges, own in zip(chosen(self, frame), self.edges_, self.levels_, strict=True):
            codes = edges.searchsorted(column.numbers)
            if (is_missing := missing_cells(column, column.numbers)) is not None:
                codes[is_missing] = len(edges) + 1
            cells = Distinct(codes, [*range(len(edges) + 1), None])
            parts.append(_levels.levels_part(cells, {v: k for k, v in enumerate(own)}, len(own)))
        return list(parts)

    def _names(self, names: list[str]) -> list[str]:
        found = []
        for name, edges, own in zip(names, self.edges_, self.levels_, strict=True):
            ends = ["-inf", *(f"{edge:.10g}" for edge in edges), "inf"]
            spans = [k if k is None else f"({ends[k]}, {ends[k + 1]}]" for k in own]
            found += [_levels.level_name(name, span) for span in spans]
        return found
