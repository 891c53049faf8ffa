"""A CSV file's rows as blocks of text, parsed by pyarrow."""

from __future__ import annotations

import codecs
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastdisc.io._csv.cells import lowest_byte
from fastdisc.io._csv.doubts import total_in
from fastdisc.io._csv.layout import Layout
from fastdisc.io._csv.text import BLANKS, Record, lines_of, opened, records_of
from fastdisc.io._tables.sources import Source

# pyarrow reads some dozens of blocks ahead, and refuses a row that is longer than one.
_BLOCK_BYTES, _MOST_BLOCK_BYTES, _LEAST_BLOCK_ROWS = 1 << 21, 1 << 25, 256


class _Reading:
    """Holds the only reference to a reader, whose thread reads ahead until the reader is freed.

    That must be before its file closes. It must also be before Python exits, which aborts if the
    thread is then reading from a file object, as for .zip.
    """

    def __init__(self, reader: Any) -> None:
        self._held = [reader]
        self.close = weakref.finalize(self, self._held.clear)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._held[0].read_next_batch()


@dataclass
class CsvFile:
    source: Source
    layout: Layout
    encoding: str
    #: Known after a whole read.
    n_empty_rows: int = 0
    #: The word that starts a last row of totals.
    total: str | None = None
    _are_quotes_checked: bool = False

    def blocks(self) -> Generator[tuple[Any, range]]:
        """Record batches of every column as text, with their rows' numbers. No row is empty."""
        self.source.check_unchanged()
        start, n_empty, short_and_empty, last = 0, 0, list[None](), None

        def on_ragged_row(row: Any) -> str:
            if row.text.strip(BLANKS + self.layout.separator):
                return "error"
            short_and_empty.append(None)
            return "skip"

        with (
            opened(self.source) as file,
            self._explained(),
            closing(_Reading(self._reader(file, on_ragged_row))) as reading,
        ):
            for parsed in reading:
                if self.source.is_local:
                    self.source.check_unchanged()
                self._check_quotes(parsed)
                block = parsed if self._has_one_column else _without_empty_rows(parsed)
                n_empty += parsed.num_rows - block.num_rows
                if block.num_rows:
                    yield (last := block), range(start, start := start + block.num_rows)
        self.source.check_unchanged()
        self.n_empty_rows = n_empty + len(short_and_empty)
        self.total = None if last is None else total_in(last)

    @property
    def _has_one_column(self) -> bool:
        """An empty row is then how a missing cell is written."""
        return len(self.layout.names) == 1

    def line_of(self, row: int) -> int:
        with closing(self._records()) as records:
            return next(islice(records, row, None)).line

    def _reader(self, file: Any, on_ragged_row: Any) -> Any:
        layout = self.layout
        size = min(max(_BLOCK_BYTES, _LEAST_BLOCK_ROWS * layout.longest_line), _MOST_BLOCK_BYTES)
        is_utf8 = codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")
        return csv.open_csv(
            file,
            csv.ReadOptions(
                use_threads=False,
                block_size=size,
                skip_rows=layout.first_line - 1,
                column_names=layout.names,
                encoding="utf8" if is_utf8 else self.encoding,
            ),
            csv.ParseOptions(
                delimiter=layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string())),
        )

    def _records(self, checks_quotes: bool = False) -> Generator[Record]:
        first, separator = self.layout.first_line, self.layout.separator
        with closing(lines_of(self.source, self.encoding)) as lines:
            records = records_of(islice(lines, first - 1, None), separator, first, checks_quotes)
            yield from (own for own in records if self._has_one_column or not own.is_empty)

    def _check_quotes(self, block: Any) -> None:
        """pyarrow lets an unclosed quote swallow rows, which then look like one long cell."""
        if not self._are_quotes_checked and any(map(_has_line_end, block.columns)):
            for _ in self._records(checks_quotes=True):
                pass
            self._are_quotes_checked = True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, UnicodeError) as error:
            self.source.check_unchanged()
            width = len(self.layout.names)
            with closing(self._records(checks_quotes=True)) as records:
                ragged = next((own for own in records if max(len(own.cells), 1) != width), None)
            if ragged:
                raise ValueError(_ragged_message(ragged, self.layout)) from None
            if "straddl" in str(error):
                raise ValueError(f"A row is longer than {_BLOCK_BYTES >> 20} MB.") from error
            raise ValueError(f"The file is not valid CSV. pyarrow says: {error}") from error


def _ragged_message(record: Record, layout: Layout) -> str:
    found, width, text = len(record.cells), len(layout.names), layout.separator.join(record.cells)
    advice = (
        f"A cell that holds {layout.separator!r} needs quotes, with no space before them."
        if found > width
        else "A missing cell still needs its separator, and a note below the table must go."
    )
    return (
        f"Line {record.line} has {found} cell{'s' * (found != 1)}, but the table has {width} "
        f"column{'s' * (width != 1)}: {text[:120]!r}. {advice}"
    )


def _has_line_end(cells: Any) -> bool:
    if lowest_byte(cells) > ord("\r"):
        return False
    return bool(pc.any(pc.match_substring_regex(cells, "[\r\n]")).as_py())


def _without_empty_rows(block: Any) -> Any:
    empty: Any = None
    for cells in block.columns:
        cells = cells if empty is None else cells.take(empty)
        if lowest_byte(cells) <= ord(" "):
            cells = pc.ascii_trim(cells, BLANKS)
        blank = np.flatnonzero(pc.binary_length(cells).to_numpy() == 0)
        empty = blank if empty is None else empty[blank]
        if not len(empty):
            return block
    return block.take(np.delete(np.arange(block.num_rows), empty))
