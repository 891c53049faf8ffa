"""The default basis of a table, which reads each column by its type."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._rows.frames.columns import Column, Kind
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis import _suspicions
from fastdisc.basis._base import Basis, Training, known_labels, positions_of
from fastdisc.basis._calendar import Calendar
from fastdisc.basis._categorical import Categorical, check_pooling
from fastdisc.basis._embedding import Embedding
from fastdisc.basis._numeric import Numeric
from fastdisc.basis._questions import Learning, together
from fastdisc.basis._tabular import Joined


def kind_of_basis(column: Column) -> type[Numeric | Categorical | Calendar | Embedding]:
    """Warns where the column's type looks like an accident."""
    if column.is_categorical:
        return Categorical
    if column.kind is Kind.TEXT:
        _suspicions.check_text(column)
    elif column.kind is Kind.NUMBER:
        _suspicions.check_counter(column)
    by_kind: dict[Kind, Any] = {Kind.NUMBER: Numeric, Kind.DURATION: Numeric, Kind.DATE: Calendar}
    by_kind[Kind.VECTOR] = Embedding
    return by_kind.get(column.kind, Categorical)


class Table(Joined):
    """Reads each column of a frame by its type. It is the default for text, dates or missing cells.

    - Numbers, booleans, and durations or times of day in seconds: `Numeric`.
    - Text, categorical types, intervals, periods, mixtures of text and numbers, and columns with
      only missing cells: `Categorical`.
    - Dates and timestamps: `Calendar`.
    - Lists of numbers: `Embedding`.

    None, NaN, NaT and ``pd.NA`` all mean a missing cell. The text "nan" or "" is a level like any
    other.

    Parameters
    ----------
    columns : names, positions, a slice, a mask or None, default=None
        The columns to use. None is all of them.
    categorical, numeric : names or positions, default=()
        Columns to read so whatever their type, such as integer codes, or numbers held as text.
    min_count, max_levels
        As in `Categorical`.

    Attributes
    ----------
    bases_ : list
        The fitted basis of each column used.
    """

    def __init__(
        self,
        columns: Any = None,
        categorical: Any = (),
        numeric: Any = (),
        min_count: float = 1,
        max_levels: int | None = None,
    ) -> None:
        self.columns = columns
        self.categorical = categorical
        self.numeric = numeric
        self.min_count = min_count
        self.max_levels = max_levels

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        check_pooling(self.min_count, self.max_levels)
        categorical, numeric = (self._declared(name, frame) for name in ("categorical", "numeric"))
        if both := sorted(categorical & numeric):
            raise ValueError(f"Column {frame.labels[both[0]]!r} is both categorical and numeric.")
        declared = dict.fromkeys(categorical, Categorical) | dict.fromkeys(numeric, Numeric)
        chosen, kinds = frame.select(self.columns_), list(map(declared.get, self.columns_.tolist()))

        def encode(place: int) -> None:
            column = chosen[place]
            if (kind := kinds[place] or column.kind) in (Categorical, Kind.TEXT):
                _ = column.distinct
            elif kind is Kind.NUMBER and not (column.is_categorical or column.sparse):
                _ = column.total

        # Hashing and summing need no GIL, and each column keeps its result.
        training.pool.map(encode, range(len(chosen)))
        bases = [self._basis(kinds[j] or kind_of_basis(c), j) for j, c in enumerate(chosen.columns)]
        plain = chosen.unlabelled()  # or each basis would keep every column's name
        self.bases_ = yield from together(basis._fitting(plain, training) for basis in bases)

    def _basis(self, kind: Any, place: int) -> Basis:
        options = (self.min_count, self.max_levels) if kind is Categorical else ()
        return kind([place], *options)

    def _declared(self, name: str, frame: Frame) -> set[int]:
        given = getattr(self, name)
        if given is None or (not isinstance(given, slice) and not np.size(given)):
            return set()
        places = set(positions_of(given, len(frame), known_labels(vars(self)), name).tolist())
        if unused := sorted(places - set(self.columns_.tolist())):
            raise ValueError(f"{name} names {frame.labels[unused[0]]!r}, which columns leaves out.")
        return places
