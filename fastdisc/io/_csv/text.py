"""A CSV file's bytes, and its records with their line numbers.

pyarrow, which parses the rows, does not count lines. Python's csv module does, so it reads the
first lines, and reads the file again when a fault must be located.
"""

from __future__ import annotations

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from fastdisc.io._tables.sources import Source

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_CSV_NAME = re.compile(r".*\.(csv|tsv)(\.(gz|bz2|zst|lz4|xz|zip))?", re.IGNORECASE | re.DOTALL)
#: Control-Z ends some files from Windows.
BLANKS = " \t\r\n\x1a"
LONGEST_LINE = 1 << 24


class Record(NamedTuple):
    #: Where it starts and ends, counting from 1.
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip(BLANKS)

    @property
    def n_filled(self) -> int:
        return sum(bool(cell.strip(BLANKS)) for cell in self.cells)


def is_csv_name(name: str) -> bool:
    return bool(_CSV_NAME.fullmatch(name))


@contextmanager
def opened(source: Source) -> Iterator[Any]:
    """The bytes, decompressed as the suffix says."""
    suffix = source.path.rpartition(".")[2].lower()
    with ExitStack() as stack:
        if suffix == "zip":  # its index is at the end
            file = source.filesystem.open_input_file(source.path)
        else:
            file = source.filesystem.open_input_stream(source.path, _CODECS.get(suffix))
        stack.enter_context(file)
        try:
            if suffix == "zip":
                file = stack.enter_context(_only_member(zipfile.ZipFile(file)))
            yield stack.enter_context(lzma.open(file)) if suffix == "xz" else file
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            if getattr(error, "errno", None) or suffix not in (*_CODECS, "xz", "zip"):
                raise
            raise ValueError(f"The file is truncated, damaged or not .{suffix}: {error}") from error


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if len(names) != 1:
        raise ValueError(f"The archive must hold one file, but holds {len(names)}. Unpack it.")
    return archive.open(names[0])


def lines_of(source: Source, encoding: str) -> Generator[str]:
    """With any line end as a line feed, and without a byte-order mark."""
    with opened(source) as file:
        # An undecodable byte becomes a lone surrogate, so that its line can be named.
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape")
        number = 0
        try:
            while line := text.readline(LONGEST_LINE):
                number += 1
                if not line.isascii():
                    line.encode()
                if number == 1 and 4 * line.count("\0") > len(line):  # UTF-16 without its mark
                    raise UnicodeError
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"Line {number} is longer than {LONGEST_LINE >> 20} MB.")
                yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise ValueError(
                f"Line {max(number, 1)} is not {encoding} text. If the file is CSV, name its "
                "encoding, such as encoding='cp1252' or encoding='utf-16'."
            ) from None


def records_of(
    lines: Iterable[str], separator: str, first_line: int = 1, checks_quotes: bool = False
) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    reader = csv.reader(lines, delimiter=separator, strict=checks_quotes)
    while True:
        line = first_line + reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if first_line + reader.line_num - 1 == line and "expected" in str(error):
                continue  # within one line, a stray quote swallows no row
            raise ValueError(
                f"Line {line} opens a quote that is not closed at the end of a cell, so the lines "
                'below would be read as part of it. Write a quote inside a quoted cell as "".'
            ) from None
        yield Record(line, first_line + reader.line_num - 1, cells)
