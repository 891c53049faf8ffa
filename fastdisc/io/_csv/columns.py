"""One column's type, which widens as its cells are read: empty, then integer, number and text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fastdisc.io._csv.cells import Parser, matches, zero_padded
from fastdisc.io._csv.doubts import point_for_thousands

_WIDER = {
    "empty": ("integer", "number", "boolean", "date"),
    "integer": ("integer", "number"),
    **{kind: (kind,) for kind in ("number", "boolean", "date", "text")},
}
_SPOKEN = {
    "integer": "a number",
    "number": "a number",
    "boolean": "true or false",
    "date": "a date",
}
_MARK = "[.,' \u00a0\u202f]"
_MARKED_NUMBER = (
    rf"[-+]?(\d*[.,]\d+([eE][-+]?\d+)?|\d{{1,3}}({_MARK}\d{{2,3}})*{_MARK}\d{{3}}([.,]\d+)?)"
)
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(,?[T ]\d.*)?"
)
# A code that a number gives back as it was written: 2.5 and 3.0, but not 2.50 or 1e3.
_PLAIN_CODE = r"-?\d{1,15}(\.(0|\d*[1-9]))?"
_USUAL_SHARE, _CELLS_LOOKED_AT = 0.9, 2000


class BadCell(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


@dataclass
class TypedColumn:
    name: str
    #: "feature", "category", or a role such as "target".
    use: str
    kind: str = "empty"
    #: Whether its kind was given, so that a cell of another kind is an error.
    is_fixed: bool = False
    n_missing: int = 0
    #: The cell that made it text, though other cells are numbers: its row, and its text.
    stray: tuple[int, str] | None = None
    #: Whether values that `read` gave earlier are of a kind that it no longer has.
    has_turned: bool = False
    date_type: Any = None
    #: Whether a point may stand between thousands, as it often does beside semicolons.
    doubts_points: bool = False
    #: Such a cell, while no other has shown the point to be a decimal one.
    doubtful: str | None = None
    #: A target's first distinct texts.
    labels: set[str] = field(default_factory=set)

    def read(self, text: Any, parser: Parser) -> Any:
        """The values of one block's cells."""
        cells = parser.cleaned(text)
        self.n_missing += cells.null_count
        if cells.null_count and self.use not in ("feature", "category"):
            row = int(np.argmax(cells.is_null()))
            advice = "Fill it in, or remove the row."
            if text[row].as_py().strip():
                advice = "If that is a value, list the marks of a missing cell in missing=[...]."
            elif cells.null_count == len(cells) > 1:
                advice = (
                    "The next rows lack it too. If a separator ends each line, the last column is "
                    "an empty one: choose the one before it."
                )
            problem = f"which is a missing cell, but every row needs its {self.use}. {advice}"
            raise self._bad(text, row, problem)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells))
        for kind in self._candidates(cells, parser):
            if (values := parser.parsed(cells, kind)) is not None and self._fits(cells, values):
                self.kind = kind
                break
        else:
            self._check_may_be_text(cells, parser)
            self.has_turned, self.kind, values = self.kind != "empty", "text", cells
            self.date_type = None
        if not self.is_fixed:
            self._note_doubts(cells)
        return values

    def _note_doubts(self, cells: Any) -> None:
        if self.doubts_points and self.kind == "number":
            self.doubtful = point_for_thousands(cells)
            self.doubts_points = self.doubtful is not None
        if self.use == "target" and self.kind == "text" and len(self.labels) < _CELLS_LOOKED_AT:
            self.labels.update(cells.unique().to_pylist())

    def _candidates(self, cells: Any, parser: Parser) -> list[str]:
        kinds = list(_WIDER[self.kind])
        if self.is_fixed or self.kind == "text":
            return kinds
        if self.use not in ("feature", "category"):
            kinds = [kind for kind in kinds if kind != "date"]
        elif parser.options.date_format:  # it may be all digits, as 20240131 is
            kinds.sort(key=lambda kind: kind != "date")
        if "number" in kinds and len(zero_padded(cells)):
            return [kind for kind in kinds if kind not in ("integer", "number")]
        is_code = self.use in ("category", "qid")
        if "number" in kinds and is_code and parser.parsed(cells, "integer") is None:
            is_plain = matches(cells, _PLAIN_CODE).sum() == len(cells) - cells.null_count
            return [kind for kind in kinds if is_plain or kind != "number"]
        return kinds

    def _fits(self, cells: Any, values: Any) -> bool:
        """Times with and without a zone can share a column only as a category's text."""
        if not pa.types.is_timestamp(values.type):
            return True
        self.date_type = self.date_type or values.type
        if values.type != self.date_type and (self.use == "feature" or self.is_fixed):
            row = int(np.argmax(cells.is_valid()))
            raise self._bad(cells, row, "but only some of its times have a time zone.")
        return bool(values.type == self.date_type)

    def _check_may_be_text(self, cells: Any, parser: Parser) -> None:
        """Numbers and dates in another style must not become categories in silence."""
        is_date = self.kind == "date" or _is_mostly(cells, _DATE)
        if self.is_fixed:
            kind = _WIDER[self.kind][-1]
            row = parser.first_misfit(cells, kind)
            advice = _date_advice if kind == "date" else _number_advice
            hint = advice(cells[row].as_py(), parser)
            raise self._bad(cells, row, f"which is not {_SPOKEN[kind]}. {hint}")
        if self.use not in ("feature", "target"):
            return
        if (cells_are_names := matches(cells, re.escape(self.name))).sum() == 1 and (
            _is_mostly(cells, parser.number)
        ):
            raise self._bad(cells, int(cells_are_names.argmax()), "as if the header were repeated.")
        if self.use == "target":
            strays = np.flatnonzero(~matches(cells, parser.number))
            if len(strays) and (self.kind != "empty" or _is_mostly(cells, parser.number)):
                self.stray = int(strays[0]), cells[int(strays[0])].as_py()
            return
        escape = f"If categories are meant, pass categorical=[{self.name!r}]."
        if is_date:
            row = parser.first_misfit(cells, "date")
            hint = _date_advice(cells[row].as_py(), parser)
            raise self._bad(cells, row, f"which cannot be read as a date. {hint} {escape}")
        if self.kind != "empty" or _is_mostly(cells, rf"{parser.number}|{_MARKED_NUMBER}"):
            is_number = matches(cells, parser.number)
            if (is_marked := matches(cells, _MARKED_NUMBER) & ~is_number).any():
                hint = _number_advice(cells[row := int(is_marked.argmax())].as_py(), parser)
                raise self._bad(cells, row, f"which is a number in another style. {hint} {escape}")
            strays = np.flatnonzero(~is_number & np.asarray(cells.is_valid()))
            row = int((strays if len(strays) else [*zero_padded(cells), 0])[0])
            self.stray = row, cells[row].as_py()

    def _bad(self, cells: Any, row: int, problem: str) -> BadCell:
        holds = f"the column {self.name!r} holds {cells[row].as_py()[:60]!r}"
        return BadCell(row, f"{holds}, {problem}".strip())


def _is_mostly(cells: Any, pattern: str) -> bool:
    some = cells.drop_null()[:_CELLS_LOOKED_AT]
    return bool(matches(some, pattern).mean() >= _USUAL_SHARE)


def _number_advice(cell: str, parser: Parser) -> str:
    if not matches(pa.array([cell]), _MARKED_NUMBER)[0]:
        return "If it marks a missing cell, list it in missing=[...]."
    marks = re.findall(_MARK, cell)
    first, last = (mark if mark in ".,'" else " " for mark in (marks[0], marks[-1]))
    readings = []
    if last in ".," and marks.count(last) == 1:
        readings.append(f"decimal={last!r}" + f", thousands={first!r}" * (len(marks) > 1))
    if first == last and re.search(rf"{_MARK}\d{{3}}$", cell):
        readings.append(f"thousands={first!r}" + ", decimal=','" * (first == "."))
    return f"Pass {' or '.join(readings)}." if readings else ""


def _date_advice(cell: str, parser: Parser) -> str:
    if form := parser.options.date_format:
        return f"It does not fit date_format={form!r}."
    if not matches(pa.array([cell]), _DATE)[0]:
        return "If it marks a missing cell, list it in missing=[...]."
    return (
        "Dates other than 2024-01-31 17:00 need their format, such as date_format='%d/%m/%Y' or "
        "date_format='%m/%d/%Y %H:%M'."
    )
