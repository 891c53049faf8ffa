"""A plain or compressed text file as a series of chunks that end where lines do."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastdisc._kernels.svmlight.parse import count

FilePath = str | os.PathLike[str]

# Small enough to stay in a core's cache between reading, counting and parsing.
CHUNK_BYTES = 1 << 20

_CODECS: dict[str, Callable[[BinaryIO, str], Any]] = {
    # No name or time in the header, so that equal data gives equal files.
    ".gz": lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def _suffix(path: FilePath) -> str:
    return os.path.splitext(path)[1].lower()


def is_compressed(path: FilePath) -> bool:
    return _suffix(path) in _CODECS


def through_codec(file: BinaryIO, path: FilePath, mode: str) -> Any:
    """A context that gives `file`, behind the compression that the suffix of `path` names."""
    return _CODECS[_suffix(path)](file, mode) if is_compressed(path) else nullcontext(file)


class LineError(ValueError):
    """Something wrong on one line of a file."""

    def __init__(self, path: FilePath, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause

    def __str__(self) -> str:
        return f"{os.fspath(self.path)}, line {self.line}: {self.cause}."


@dataclass(frozen=True)
class Chunk:
    path: FilePath
    text: memoryview
    first_line: int
    n_rows: int
    n_entries: int


class ChunkReader:
    """Holds no more than the unfinished line between one chunk and the next."""

    def __init__(self, file: Any, path: FilePath) -> None:
        self._file = file
        self._path = path
        self._unfinished = bytearray()
        self._line = 1
        self._ended = False
        self._failure: Exception | None = None

    def read(self, buffer: bytearray) -> Chunk | None:
        """The next lines, which live in `buffer` if they fit; None at the end of the file."""
        size, cut = len(self._unfinished), 0
        if size < len(buffer):
            buffer[:size] = self._unfinished
        else:
            buffer = self._unfinished
        while cut == 0 and not self._ended:
            if size == len(buffer):
                if buffer is not self._unfinished:
                    # Earlier chunks may still view the caller's buffer, which so cannot grow.
                    buffer = self._unfinished = buffer.copy()
                buffer += bytes(CHUNK_BYTES)
            searched, size = max(size - 1, 0), self._fill(buffer, size)
            # A final CR may be half of a CRLF, so it waits for the next byte.
            cut = buffer.rfind(b"\n", searched, size) + 1
            cut = buffer.rfind(b"\r", max(searched, cut), max(size - 1, 0)) + 1 or cut
        if self._ended and self._failure is None:
            cut = size
        self._unfinished = buffer[cut:size]

        if cut == 0:
            if self._failure is not None:
                cause = f"the file is truncated, damaged or misnamed ({self._failure})"
                raise LineError(self._path, self._line, cause)
            return None
        text = memoryview(buffer)[:cut]
        if self._line == 1 and text[:3] == codecs.BOM_UTF8:
            text = text[3:]
        n_lines, n_rows, n_entries = count(text)
        chunk = Chunk(self._path, text, self._line, n_rows, n_entries)
        self._line += n_lines
        return chunk

    def _fill(self, buffer: bytearray, size: int) -> int:
        """Reads in small steps, so that the lines before any damage are still checked."""
        with memoryview(buffer) as view:
            while size < len(view) and not self._ended:
                try:
                    added = self._file.readinto1(view[size:])
                except (EOFError, OSError, lzma.LZMAError, zlib.error) as failure:
                    if getattr(failure, "errno", None) is not None:
                        raise  # the system's failure, not the content's
                    self._failure, added = failure, 0
                size += added
                self._ended = added == 0
        return size
