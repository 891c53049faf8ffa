"""From the text of a column's cells to values of one type.

A step is skipped where the range of the column's bytes shows that it has nothing to do, so a clean
column of numbers costs little more than pyarrow's cast.
"""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastdisc.io._csv.layout import connect
from fastdisc.io._csv.options import Options

_TRUTHS = pa.array(["true", "false"])
_SPACES = " \u00a0\u202f"
# A cast that fails still visits every cell, and slowly.
_CELLS_TRIED_FIRST = 64


def lowest_byte(cells: Any) -> int:
    return int(_used_bytes(cells).min(initial=255))


def _used_bytes(cells: Any) -> np.ndarray:
    offsets, data = _offsets_and_bytes(cells)
    return data[offsets[0] : offsets[-1]]


def _offsets_and_bytes(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = cells.buffers()
    own = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return own, np.frombuffer(data or b"", np.uint8)


def zero_padded(cells: Any) -> np.ndarray:
    """The rows with a code such as 010 or 0x1F, which as a number would lose its spelling."""
    offsets, data = _offsets_and_bytes(cells)
    if not len(data):
        return np.empty(0, int)
    rows = np.flatnonzero(data.take(offsets[:-1], mode="clip") == ord("0"))
    rows = rows[offsets[rows + 1] - offsets[rows] > 1]
    second = data[offsets[rows] + 1]
    if not len(rows := rows[(second != ord(".")) & (second != ord(","))]):
        return rows
    return rows[matches(cells.take(rows), r"\d+|0[xX][[:xdigit:]]+")]


def matches(cells: Any, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def _as_typed(text: str) -> str:
    """With composed accents, and a keyboard's space and minus sign."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").replace("\u2212", "-")


class Parser:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._missing = [mark.strip().encode() for mark in options.missing if mark.strip()]
        whole, self._thousands = r"\d+", ""
        if mark := options.thousands:
            self._thousands = f"[{_SPACES}]" if mark in _SPACES else re.escape(mark)
            whole = rf"(\d+|[1-9]\d{{0,2}}({self._thousands}\d{{2,3}})*{self._thousands}\d{{3}})"
        point = re.escape(options.decimal)
        #: A number as the options say that it is written.
        self.number = rf"[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"

    def cleaned(self, cells: Any) -> Any:
        """Without the spaces around them, in one spelling, and null where missing."""
        low, high = lowest_byte(cells), int(_used_bytes(cells).max(initial=0))
        if low <= ord(" ") or high > 127:
            if low <= ord('"') and pc.any(pc.starts_with(cells, ' "')).as_py():
                cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
            trim = pc.utf8_trim_whitespace if high > 127 else pc.ascii_trim_whitespace
            cells = trim(cells)
        if high > 127:
            coded = cells.dictionary_encode()
            texts = list(map(_as_typed, coded.dictionary.to_pylist()))
            cells, (low, high) = pa.array(texts, pa.string()).take(coded.indices), (0, 255)
        offsets, data = _offsets_and_bytes(cells)
        is_set = offsets[1:] > offsets[:-1]
        if marks := [own for own in self._missing if low <= min(own) and max(own) <= high]:
            starts_one = np.zeros(256, bool)
            starts_one[[own[0] for own in marks]] = True
            rows = np.flatnonzero(starts_one.take(data.take(offsets[:-1], mode="clip")) & is_set)
            is_mark = pc.is_in(cells.take(rows), pa.array(marks, pa.string()))
            is_set[rows] = ~is_mark.to_numpy(zero_copy_only=False)
        if is_set.all():
            return cells
        validity = pa.py_buffer(np.packbits(is_set, bitorder="little"))
        buffers = [validity, pa.py_buffer(offsets), cells.buffers()[2]]
        return pa.Array.from_buffers(pa.string(), len(cells), buffers)

    def parsed(self, cells: Any, kind: str) -> Any:
        """Cleaned cells as values of that kind, or None unless each is one."""
        if kind == "text":
            return cells
        parse = getattr(self, f"_{kind}s")
        try:
            if len(cells) > _CELLS_TRIED_FIRST and parse(cells[:_CELLS_TRIED_FIRST]) is None:
                return None
            return parse(cells)
        except pa.ArrowInvalid:
            return None

    def first_misfit(self, cells: Any, kind: str) -> int:
        """By bisection, for cells that `parsed` refuses."""
        good, bad = 0, len(cells)
        while bad - good > 1:
            middle = (good + bad) // 2
            is_good = self.parsed(cells[:middle], kind) is not None
            good, bad = (middle, bad) if is_good else (good, middle)
        return good

    def _integers(self, cells: Any) -> Any:
        return self._numbers(cells, pa.int64())

    def _numbers(self, cells: Any, into: Any = None) -> Any:
        decimal = self.options.decimal
        if decimal != "." or self._thousands:
            if matches(cells, self.number).sum() < len(cells) - cells.null_count:
                return None
            if self._thousands:
                cells = pc.replace_substring_regex(cells, self._thousands, "")
            cells = pc.replace_substring(cells, decimal, ".")
        if lowest_byte(cells) <= ord("+"):
            cells = pc.ascii_ltrim(cells, "+")
        return cells.cast(into or pa.float64())

    def _booleans(self, cells: Any) -> Any:
        words = pc.index_in(pc.ascii_lower(cells), _TRUTHS)
        return pc.equal(words, 0) if words.null_count == cells.null_count else None

    def _dates(self, cells: Any) -> Any:
        """ISO 8601, or else `date_format`. Times with an offset become UTC."""
        if self.options.date_format and (dates := self._formatted_dates(cells)) is not None:
            return dates
        first = cells.drop_null()[:1]
        zone = "UTC" if matches(first, r".*[T ].*(Z|[-+][\d:]+)").any() else None
        unit = "ns" if matches(first, r".*\.\d{7}.*").any() else "us"
        return cells.cast(pa.timestamp(unit, zone)).cast(pa.timestamp("us", zone), safe=False)

    def _formatted_dates(self, cells: Any) -> Any:
        """By DuckDB, since pyarrow's strptime takes 31 February for a day in March."""
        import duckdb

        coded, form = cells.dictionary_encode(), self.options.date_format
        with connect() as connection:
            connection.register("cells", pa.table({"text": coded.dictionary}))
            try:
                found = connection.sql("SELECT try_strptime(text, ?) FROM cells", params=[form])
                dates = pa.table(found).column(0).combine_chunks()
            except duckdb.InvalidInputException as error:
                raise ValueError(f"date_format={form!r} is not valid: {error}") from None
        if dates.null_count:
            return None
        return dates.cast(pa.timestamp("us", dates.type.tz and "UTC"), safe=False).take(
            coded.indices
        )
