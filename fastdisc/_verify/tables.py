"""A table through the reference's twins of its basis, read by a route of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import product
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import scipy.sparse as sp

from fastdisc import basis as bases
from fastdisc import reference
from fastdisc.reference import Entry

_Twin = Callable[[list[Any]], list[Entry]]
#: Gives the reference's function of one whole row, for a basis that takes only numbers.
_OfNumbers = Callable[[Any], Callable[[Any], list[float]]]


def plain_table(basis: Any, X: Any, of_numbers: _OfNumbers) -> sp.csr_array:
    twin, values, columns, ends = _twin(basis, of_numbers), [], [], [0]
    for row in _rows(basis, X):
        first = 0
        for entry in twin(row):
            if entry.column is not None:
                values.append(entry.value)
                columns.append(first + entry.column)
            first += entry.width
        ends.append(len(values))
    shape = len(ends) - 1, basis.n_output_features_
    return sp.csr_array((np.array(values, float), np.array(columns, int), ends), shape)


def _rows(basis: Any, X: Any) -> list[list[Any]]:
    """With the columns of the fit. One that X lacks is not used, or the model would have failed."""
    import narwhals as nw

    labels = vars(basis).get("feature_names_in_", vars(basis).get("column_labels_"))
    rows: Any
    if hasattr(X, "iloc"):
        own, rows = list(X.columns), zip(*(cells.tolist() for _, cells in X.items()), strict=True)
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        own, rows = frame.columns, frame.iter_rows()
    elif isinstance(X[0], Mapping):
        own = list(X[0])
        rows = ([row.get(label) for label in own] for row in X)
    else:
        rows, labels = np.asarray(X, dtype=object).tolist(), None
    if labels is not None:
        places = {str(label): place for place, label in enumerate(own)}
        order = [places.get(str(label), 0) for label in labels]
        rows = ([row[place] for place in order] for row in rows)
    return [[_cell(cell) for cell in row] for row in rows]


def _cell(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, np.ndarray):
        return cell.tolist() if cell.ndim else None
    if (cell == cell) is not True:
        return None
    if isinstance(cell, time):
        return datetime.combine(date.min, cell, None) - datetime.min
    return cell


def _level(cell: Any, is_text: bool) -> Any:
    """Values that differ only in the type that holds them are one level."""
    if isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell):
        cell = int(cell)
    if is_text or cell is None:
        return None if cell is None else str(cell)
    if isinstance(cell, datetime):
        return (
            cell.astimezone(UTC) if cell.tzinfo else cell if cell.time() != time() else cell.date()
        )
    if isinstance(cell, float | Decimal):
        short = np.float32(cell)
        return float(str(short)) if float(short) == float(cell) else float(cell)
    return cell


def _number(cell: Any) -> float | None:
    if cell is None or isinstance(cell, timedelta):
        return cell if cell is None else cell.total_seconds()
    return _cell(float(cell))


def _twin(basis: Any, of_numbers: _OfNumbers) -> _Twin:
    columns = basis.columns_.tolist()
    if isinstance(basis, bases.Table | bases.Formula | bases.Concat | bases.Cross):
        members = [_twin(member, of_numbers) for member in basis.bases_]
        join = _crossing(basis) if isinstance(basis, bases.Cross) else _side_by_side

        def of_row(row: list[Any]) -> list[Entry]:
            chosen = [row[j] for j in columns]
            return join([member(chosen) for member in members])

        return of_row
    if not basis._is_tabular:
        expand = of_numbers(basis)
        return lambda row: list(map(reference.number_entry, expand(row)))
    each = [(column, _of_cell(basis, place)) for place, column in enumerate(columns)]
    return lambda row: [entry for column, twin in each for entry in twin(row[column])]


def _side_by_side(members: list[list[Entry]]) -> list[Entry]:
    return [entry for member in members for entry in member]


def _crossing(basis: Any) -> Callable[[list[list[Entry]]], list[Entry]]:
    tables = list(map(_numbered, basis.combinations_))

    def cross(members: list[list[Entry]]) -> list[Entry]:
        (entries, *others), seen = members, iter(tables)
        for other in others:
            entries = [
                reference.cross_basis(a, b, next(seen) if a.is_category and b.is_category else None)
                for a, b in product(entries, other)
            ]
        return entries

    return cross


def _numbered(levels: np.ndarray) -> dict[Any, Any]:
    return {level: place for place, level in enumerate(levels.tolist())}


def _of_cell(basis: Any, j: int) -> Callable[[Any], list[Entry]]:
    if isinstance(basis, bases.Calendar):
        return _of_date(basis, j)
    if isinstance(basis, bases.Embedding):
        mean, has_flag = basis.means_[j].tolist(), basis.had_missing_[j]
        return lambda cell: [
            reference.number_entry(float(value))
            for value in [*(mean if cell is None else cell), *[cell is None] * has_flag]
        ]
    if isinstance(basis, bases.Numeric):
        learnt = float(basis.means_[j]), bool(basis.had_missing_[j])
        if not isinstance(basis, bases.Spline):
            return lambda cell: reference.numeric_basis(_number(cell), *learnt)

        def curve(cell: Any) -> list[Entry]:
            x, *flag = reference.numeric_basis(_number(cell), *learnt)
            return reference.spline_basis(x.value, basis.knots_[j].tolist(), basis.degree_) + flag

        return curve
    own, width = _numbered(basis.levels_[j]), len(basis.levels_[j])
    if isinstance(basis, bases.Bins):
        edges = basis.edges_[j].tolist()
        return lambda cell: [
            reference.categorical_basis(reference.bin_of(_number(cell), edges), own, width)
        ]
    own, has_other = own | dict.fromkeys(basis.references_[j]), basis.has_other_[j]
    is_text = any(isinstance(level, str) for level in own)

    return lambda cell: [
        reference.categorical_basis(_level(cell, is_text), own, width + has_other, has_other)
    ]


def _of_date(basis: Any, j: int) -> Callable[[Any], list[Entry]]:
    name, mean, zone = basis.zones_[j], basis.means_[j], None
    if name is not None:
        zone = datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    seasons = {part: _numbered(levels) for part, levels in basis.levels_[j].items()}

    def of_cell(cell: Any) -> list[Entry]:
        cell = datetime.fromisoformat(cell) if isinstance(cell, str) else cell
        if cell is not None and not isinstance(cell, datetime):
            cell = datetime.combine(cell, time())
        parts = {} if cell is None else reference.calendar_parts(cell, zone)
        numbers = reference.numeric_basis(parts.get("trend"), mean, basis.had_missing_[j])
        return numbers[mean is None :] + [
            reference.categorical_basis(parts.get(part), own, len(own))
            for part, own in seasons.items()
        ]

    return of_cell
