"""Warnings about columns that can be fitted as they are, but probably should not be."""

from __future__ import annotations

import re
from typing import Any
from unicodedata import normalize

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastdisc._rows.frames.columns import Column
from fastdisc._warn import warn as warn_caller

# With separators, a currency, a per cent sign or a final minus, as spreadsheets write them.
_NUMBER = re.compile(r"\s*[-+($€£]*\s*[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[-%)$€£]?\s*")
_DATE = re.compile(r"\s*(\d{4}-\d\d-\d\d|\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d)([T ]\d.*)?\s*")
_ROWS_LOOKED_AT, _USUAL_SHARE = 200, 0.75
# A small table's rows often differ by chance.
_LEAST_ROWS_FOR_IDS, _SHARE_OF_IDS = 50, 0.9
#: What a CSV file's reader takes for a missing cell.
MISSING_MARKS = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "NULL",
    "null",
    "\\N",
    "?",
)


def warn(column: Column, message: str) -> None:
    warn_caller(f"Column {column.label!r} {message}", DataConversionWarning)


def check_levels(column: Column, levels: list[Any], n_rows: int) -> None:
    if n_rows >= _LEAST_ROWS_FOR_IDS and len(levels) >= _SHARE_OF_IDS * n_rows:
        warn(
            column,
            f"has {len(levels):,} levels in {n_rows:,} rows, as a column of ids would. A level "
            "seen once says nothing of new rows: leave the column out, or set min_count.",
        )
    texts = [level for level in levels if level] if levels and type(levels[0]) is str else []
    folded = [_folded(text) for text in texts]
    if len(set(folded)) < len(texts):
        firsts = dict(zip(folded[::-1], texts[::-1], strict=True))
        pairs = ((firsts[key], text) for key, text in zip(folded, texts, strict=True))
        first, second = next(pair for pair in pairs if pair[0] != pair[1])
        warn(
            column,
            f"has levels that differ only in case or spaces or a final dot, such as {first!r} and "
            f"{second!r}. They are kept apart; clean the column if they mean the same.",
        )


def _folded(text: str) -> str:
    return normalize("NFKC", text).strip().rstrip(".").casefold()


def as_cleaned(level: Any) -> Any:
    """A level after a trip through a CSV file, and without its case or a final dot."""
    if not isinstance(level, str):
        return level
    text = normalize("NFC", level).replace("\u00a0", " ").replace("\u2212", "-").strip()
    return None if not text or text in MISSING_MARKS else _folded(text)


def check_unseen(column: Column, unseen: list[Any], by_cleaned: dict[Any, Any]) -> None:
    """Such a value is nearly always a known level that has come by another road."""
    for value in unseen:
        if (cleaned := as_cleaned(value)) in by_cleaned:
            given, known = (
                "a missing cell" if own is None else repr(own)
                for own in (value, by_cleaned[cleaned])
            )
            warn(
                column,
                f"holds {given}, which counts as an unseen level, though training had {known}. If "
                "they mean the same, clean the column as in training. scan_csv trims its cells, "
                "and reads marks such as '?' as missing.",
            )
            return


def check_text(column: Column) -> None:
    """For text that is about to be read as categories, though nobody declared it so."""
    codes, values = column.distinct
    some = [values[code] for code in codes[:: len(codes) // _ROWS_LOOKED_AT + 1].tolist()]
    # Distinct values count too, as one stray word such as "n/a" may fill most rows.
    samples = [[v for v in each if isinstance(v, str)] for each in (some, values[:_ROWS_LOOKED_AT])]

    def is_mostly(pattern: re.Pattern[str]) -> bool:
        counts = ((sum(map(bool, map(pattern.fullmatch, own))), len(own)) for own in samples)
        return any(matches > _USUAL_SHARE * size for matches, size in counts)

    count = "" if column.is_excerpt else f"{len(values):,} "
    keep = "or name it in Table(categorical=...) if categories are meant."
    if is_mostly(_DATE):
        read = f"holds dates as text, which are read as {count}categories."
        warn(column, f"{read} Parse them, {keep}")
    elif is_mostly(_NUMBER):
        strays = [value for value in values if value is not None and not _is_number(value)]
        beside = f" beside {strays[0]!r}" if strays else ""
        read = f"holds numbers as text{beside}, and is read as {count}categories."
        warn(column, f"{read} Convert it to numbers, {keep}")


def _is_number(text: Any) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def check_counter(column: Column) -> None:
    """For integers that are about to be read as a quantity."""
    numbers = np.empty(0) if column.sparse else column.numbers
    if numbers.dtype.kind not in "iu" or len(numbers) < _LEAST_ROWS_FOR_IDS:
        return
    is_varied = np.diff(np.sort(numbers[: 10 * _ROWS_LOOKED_AT])).all()
    if is_varied and int(numbers.max()) - int(numbers.min()) < 2 * len(numbers):
        warn(
            column,
            "numbers the rows, as a column of ids would, and is read as a quantity. Leave it out, "
            "or name it in Table(numeric=...).",
        )
