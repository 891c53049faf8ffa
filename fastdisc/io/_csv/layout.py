"""A CSV file's separator, header and first row, from its first lines."""

from __future__ import annotations

import csv
import io
import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fastdisc.io._csv.options import Options
from fastdisc.io._csv.text import BLANKS, Record, lines_of, records_of
from fastdisc.io._tables.sources import Source

_SAMPLE_CHARACTERS, _LEAST_LINES, _MOST_LINES = 1 << 16, 30, 100


@dataclass(frozen=True)
class Layout:
    separator: str
    header: bool
    #: The lines above the header or, without one, above the first row.
    skip_rows: int
    #: The line of the first row, counting from 1.
    first_line: int
    names: list[str]
    #: The columns that the file leaves without a name.
    unnamed: list[str]
    longest_line: int


def sniff(source: Source, options: Options, wanted: Collection[str]) -> Layout | None:
    """None if the file has no rows. `wanted` are the names that the user expects in it."""
    skipped = options.skip_rows or 0
    lines, is_whole = _first_lines(source, options.encoding, skipped)
    if not "".join(lines).strip(BLANKS):
        return None
    separator = options.separator or _separator(lines)
    records = [own for own in records_of(lines, separator, skipped + 1) if not own.is_empty]
    if not is_whole and len(records) > 1:
        records.pop()  # the sample may end inside it
    if not records:
        return None
    place, header = _find_start(records, options, wanted)
    first = records[place]
    if not header and options.separator is None:
        _check_separator(separator, records)
    if header and is_whole and place + 1 == len(records):
        # An unclosed quote in the header would have swallowed the rows.
        list(records_of(lines, separator, skipped + 1, checks_quotes=True))
        return None
    cells = list(map(_cleaned, first.cells)) if header else [""] * len(first.cells)
    if options.names is not None and len(options.names) != len(cells):
        raise ValueError(
            f"Line {first.line} has {len(cells)} cells, but there are {len(options.names)} names."
        )
    names = options.names or [
        name or f"x{place}" for place, name in enumerate(_respelled(cells, wanted))
    ]
    unnamed = [] if options.names else [n for n, own in zip(names, cells, strict=True) if not own]
    first_line = first.last_line + 1 if header else first.line
    longest = max(map(len, lines))
    return Layout(separator, header, first.line - 1, first_line, names, unnamed, longest)


def _first_lines(source: Source, encoding: str, skipped: int) -> tuple[list[str], bool]:
    """Some lines from the first that is not skipped, and whether the file ends with them."""
    sample, size = list[str](), 0
    with closing(lines_of(source, encoding)) as lines:
        for number, line in enumerate(lines):
            if len(sample) >= (_LEAST_LINES if size > _SAMPLE_CHARACTERS else _MOST_LINES):
                return sample, False
            if number >= skipped:
                sample.append(line)
                size += len(line)
    return sample, True


def connect() -> Any:
    return _database(os.getpid()).cursor()


@cache
def _database(process: int) -> Any:
    """Starting one takes longer than sniffing. It has no threads, and a fork starts its own."""
    import duckdb

    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _ask_duckdb(text: str, settings: str) -> tuple[str, bool, list[str]]:
    """The separator, whether there is a header, and the types. No types if it cannot tell."""
    import duckdb

    query = f"SELECT Delimiter, HasHeader, Columns FROM sniff_csv(?, comment='', {settings})"
    with tempfile.TemporaryDirectory() as folder, connect() as connection:
        (path := Path(folder, "sample.csv")).write_bytes(text.encode())
        try:
            separator, header, columns = connection.execute(query, [str(path)]).fetchone()
        except duckdb.InvalidInputException:
            return ",", False, []
    return separator, header, [column["type"] for column in columns]


def _separator(lines: list[str]) -> str:
    """A title misleads the sniffer if it may ignore errors, and a malformed row if it may not."""
    filled = [line for line in lines if line.strip(BLANKS)]
    for sample, settings in (
        (filled, "ignore_errors=false"),
        (filled, "ignore_errors=true"),
        (filled[len(filled) // 2 :], "ignore_errors=true"),
    ):
        separator, _, types = _ask_duckdb("".join(sample), f"all_varchar=true, {settings}")
        if len(types) > 1:
            return separator
    return ","


def _check_separator(separator: str, records: list[Record]) -> None:
    """Without a header, 1,5;2,5 splits as well at its decimal commas as at its separator."""
    for other in ";\t|" if separator == "," else "":
        if all(other in "".join(own.cells) for own in records):
            raise ValueError(
                f"Every line holds both ',' and {other!r}. Pass separator={other!r} or "
                "separator=','."
            )


def _find_start(
    records: list[Record], options: Options, wanted: Collection[str]
) -> tuple[int, bool]:
    """The record at which the table starts, and whether that is a header."""
    width = Counter(len(own.cells) for own in records).most_common(1)[0][0]
    may_skip = options.skip_rows is None

    if options.header is not False:
        # A row of data may well hold a number that is also a name.
        words = [name for name in wanted if not name.lstrip("-").isdigit()]
        expected = set(map(_folded, options.names or words))
        least = len(expected) if options.names else 1
        for place, own in enumerate(records[: _LEAST_LINES if may_skip else 1]):
            is_named = len(expected.intersection(map(_folded, own.cells))) >= least
            if is_named and (len(own.cells) == width or own.n_filled > 2):
                return place, True
            if own.n_filled >= width:  # a full row is never passed over
                break

    is_row = (len(own.cells) == width and own.n_filled > (width > 2) for own in records)
    place = next((place for place, found in enumerate(is_row) if found), 0) if may_skip else 0
    header = options.header
    if header is None:
        header = _has_header(records[place:], options)
    if header is None:
        raise ValueError(
            f"Line {records[place].line} could be a header or a row: "
            f"{records[place].cells[:8]!r:.200}. Pass header=True or header=False."
        )
    if header or not place:
        return place, header
    top, skip = records[0], f"if it is a title, pass skip_rows={records[place].line - 1}"
    if len(top.cells) == width:
        raise ValueError(f"Line {top.line} has one filled cell: {skip}, and otherwise skip_rows=0.")
    raise ValueError(
        f"Most lines have {width} cells, but line {top.line} has {len(top.cells)}. Mend it or, "
        f"{skip}."
    )


def _has_header(records: list[Record], options: Options) -> bool | None:
    """None if the cells do not tell. DuckDB gets them as they would be in a clean file."""
    rows = [
        ["" if cell in options.missing else cell for cell in map(_cleaned, own.cells)]
        for own in records
        if len(own.cells) == len(records[0].cells)
    ]
    if len(rows[0]) > 2 and rows[0] == list(map(str, range(len(rows[0])))):
        return None  # as pandas writes a frame without names
    marks = str.maketrans({options.decimal: ".", options.thousands or "\0": None})
    rows = [[cell.translate(marks) for cell in row] for row in rows]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    _, header, types = _ask_duckdb(text.getvalue(), "delim=',', quote='\"', escape='\"', skip=0")
    if header and set(types) != {"VARCHAR"}:
        # One stray cell in the first row is enough for DuckDB, and would cost that row.
        is_number = [cell.lstrip("+-").replace(".", "", 1).isdigit() for cell in rows[0]]
        return None if any(is_number) else True
    if types and not header:
        return False
    # It is all text. A name does not recur in its column, and a value often does.
    if any(name and name in column for name, *column in zip(*rows, strict=True)) or options.names:
        return False
    return None


def _cleaned(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().strip('"'))


def _folded(name: str) -> str:
    return _cleaned(name).casefold()


def _respelled(names: list[str], wanted: Collection[str]) -> list[str]:
    """A name that differs from a wanted one only in case or spaces takes the user's spelling."""
    absent = {_folded(name): name for name in set(wanted) - set(names)}
    return [name if name in wanted else absent.get(_folded(name), name) for name in names]
