"""The size of each column, against which C="auto" penalises its weight."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastdisc._objectives.column_scales import column_scales
from fastdisc._rows.source import Block, RowSource
from fastdisc.basis._terms import Terms

# A column that is 0 in a larger share of the rows is measured by its other values.
_USUAL_ZEROS = 0.75
# A standard deviation counts up to this many typical values. A normal column's is at most 2.
_MOST_SPREAD = 10
# With fewer numbers, or sizes more alike, held-out rows would choose their units by chance.
_LEAST_SHARING, _LEAST_RATIO = 8, 1.1


class Units(NamedTuple):
    """One for each column of `coef_`."""

    each: np.ndarray
    #: With one unit for all plain numbers, as suits counts or pixels. None if not worth a try.
    shared: np.ndarray | None = None
    #: Whether it holds a value other than 0. None if the units were given, or are all 1.
    is_filled: np.ndarray | None = None


def units_of(rows: RowSource, terms: Terms, kept: Any, scales: np.ndarray | None) -> Units:
    """Twice the standard deviation, which is about 1 for a common 0/1 column.

    An outlier must not raise it far, or its column would be penalised away. A mostly empty column
    is measured by its typical value instead, or rare words and levels would go almost unpenalised.
    """
    units, is_filled = np.ones(terms.width), np.zeros(terms.width, bool)
    if scales is not None:
        units[kept] = scales
        return Units(units)
    is_unit = is_in_own_units(terms)[kept]
    if is_unit.all():
        return Units(units)
    filled, typical = _other_than_zero(rows)
    is_unit, is_filled[kept] = is_unit | (filled == 0), filled > 0
    spread = np.minimum(column_scales(rows, is_unit), _MOST_SPREAD * typical)
    units[kept] = np.where(is_unit, 1, np.where(filled < 1 - _USUAL_ZEROS, typical, 2 * spread))
    return Units(units, with_shared_unit(units, terms, is_filled), is_filled)


def is_in_own_units(terms: Terms) -> np.ndarray:
    """Levels and B-splines run from 0 to 1, and are penalised as they are."""
    return terms.is_level | _are_of_kind(terms, "spline")


def with_shared_unit(units: np.ndarray, terms: Terms, is_filled: np.ndarray) -> np.ndarray | None:
    """The plain numbers all get the geometric mean of their units."""
    is_number = _are_of_kind(terms, "number") & ~terms.is_level
    own = units[is_number & is_filled]
    if len(own) < _LEAST_SHARING or own.max() < _LEAST_RATIO * own.min():
        return None
    return np.where(is_number, np.exp(np.log(own).mean()), units)


def _are_of_kind(terms: Terms, kind: str) -> np.ndarray:
    return np.array([own == kind for own in terms.kinds])[terms.of_column]


def _other_than_zero(rows: RowSource) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the share of the weight on values other than 0, and their sizes' geometric
    mean."""

    def add(sums: tuple[np.ndarray, np.ndarray, np.ndarray], block: Block) -> None:
        sizes, weight = np.abs(block.X.stored[0], dtype=float), np.array(block.weight)[:, None]
        is_filled = sizes > 0
        block.X.with_values(is_filled.astype(float)).add_transposed_times(weight, sums[0])
        logs = np.log(sizes, out=sizes, where=is_filled)
        block.X.with_values(logs).add_transposed_times(weight, sums[1])
        sums[2][...] += weight.sum()

    def zeros() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.zeros((rows.n_columns, 1)), np.zeros((rows.n_columns, 1)), np.zeros(())

    filled, logs, total = rows.without_repeats().reduce(zeros, add)
    return filled[:, 0] / total, np.exp(logs / filled)[:, 0]
