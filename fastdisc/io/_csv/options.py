"""How a CSV file is written, as far as the user has said."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastdisc.basis._suspicions import MISSING_MARKS
from fastdisc.io._tables.selection import as_list

MISSING = MISSING_MARKS
TYPES = ("integer", "number", "boolean", "date", "text")


@dataclass
class Options:
    """The arguments of `scan_csv` with these names, checked and as plain data."""

    separator: str | None
    decimal: str
    thousands: str | None
    date_format: str | None
    encoding: str
    missing: Any
    header: bool | None
    names: Any
    skip_rows: int | None
    types: Any

    def __post_init__(self) -> None:
        self.missing, self.types = as_list(self.missing), dict(self.types or {})
        self.names = None if self.names is None else as_list(self.names)
        for option in ("missing", "names", "types"):
            if others := [own for own in getattr(self, option) or () if not isinstance(own, str)]:
                raise TypeError(f"{option} takes text, got {others[0]!r}.")
        self._check_marks()
        if self.header is not None and not isinstance(self.header, bool):
            raise TypeError(
                f"header must be True, False or None, got {self.header!r}. To pass over lines "
                "above the header, use skip_rows."
            )
        if self.skip_rows is not None:
            if not isinstance(self.skip_rows, Integral) or self.skip_rows < 0:
                raise ValueError(f"skip_rows must be a number of lines, got {self.skip_rows!r}.")
            self.skip_rows = int(self.skip_rows)
        if unknown := [kind for kind in self.types.values() if kind not in TYPES]:
            raise ValueError(f"A column's type must be one of {TYPES}, got {unknown[0]!r}.")
        if self.date_format is not None and "%" not in str(self.date_format):
            raise ValueError(f"date_format is written like '%d/%m/%Y', got {self.date_format!r}.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, TypeError):
            raise ValueError(f"encoding={self.encoding!r} is not one that Python knows.") from None

    def _check_marks(self) -> None:
        for option in ("separator", "decimal", "thousands"):
            if (mark := getattr(self, option)) is None and option != "decimal":
                continue
            if not isinstance(mark, str) or len(mark) != 1 or mark.isalnum() or mark in '"\r\n':
                raise ValueError(f"{option} must be one character, such as ',', got {mark!r}.")
        if self.separator is not None and not self.separator.isascii():
            raise ValueError(f"separator must be an ASCII character, got {self.separator!r}.")
        if self.thousands == self.decimal:
            raise ValueError(
                f"thousands and decimal are both {self.decimal!r}. For 1.234,5 pass "
                "thousands='.', decimal=','."
            )
