"""Finding Parquet files, and opening them so that any fault or change names the file."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fastdisc._rows.stream import naming
from fastdisc.io._tables.sources import Source, find_sources

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# Without a buffer, pyarrow reads each column of a row group whole. A remote read is a request.
_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 1 << 14, 1 << 20
_LARGEST_CACHE_UNIT = 1 << 21


class OpenFile(pq.ParquetFile):
    def __init__(self, file: Any, source: Source, metadata: Any = None) -> None:
        self._file, self._source = file, source
        super().__init__(
            file,
            metadata=metadata,
            buffer_size=_BUFFER_BYTES if source.is_local else _REMOTE_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def for_another_thread(self) -> OpenFile:
        return OpenFile(self._file, self._source, self.metadata)

    def uncache(self, chunk: Any) -> None:
        """Tells the system that a column's chunk will not be read again."""
        if self._source.is_local and sys.platform == "linux":
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            # Only whole units of the cache go, so this includes the one shared with the last chunk.
            before = start % _LARGEST_CACHE_UNIT
            span = start - before, before + chunk.total_compressed_size
            with suppress(OSError, OverflowError), open(self._source.path, "rb", 0) as file:
                os.posix_fadvise(file.fileno(), *span, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class File:
    source: Source
    #: The values that folders such as ``year=2024`` give to all its rows, as Arrow scalars.
    keys: dict[str, Any]

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def inner_keys(self) -> dict[str, str | None]:
        """The keys of folders below the one that the user gave."""
        return key_texts(self.source.folders)

    def as_bytes(self) -> Any:
        return self.source.filesystem.open_input_file(self.source.path)

    @contextmanager
    def opened(self) -> Iterator[OpenFile]:
        with naming(self.name), self.as_bytes() as file:
            self.source.check_unchanged()
            try:
                yield OpenFile(file, self.source)
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                self.source.check_unchanged()
                raise ValueError(
                    f"The file is truncated, damaged or not Parquet. pyarrow says: {error}"
                ) from error
            self.source.check_unchanged()


def find_files(paths: Any, filesystem: Any = None) -> list[File]:
    return with_keys(find_sources(paths, filesystem, "Parquet", _is_parquet))


def with_keys(sources: list[Source], as_text: Iterable[str] = ()) -> list[File]:
    found = [key_texts(source.path.split("/")[:-1]) for source in sources]
    names, as_text = {name for keys in found for name in keys}, set(as_text)
    columns = {
        name: _key_column([keys.get(name) for keys in found], name in as_text) for name in names
    }
    return [
        File(source, {name: columns[name][place] for name in found[place]})
        for place, source in enumerate(sources)
    ]


def key_texts(folders: Iterable[str]) -> dict[str, str | None]:
    parts = (folder.partition("=") for folder in folders)
    return {unquote(k): None if v == _NULL_KEY else unquote(v) for k, equals, v in parts if equals}


def _is_parquet(source: Source) -> bool:
    """Hive and Athena write files with no suffix."""
    if source.path.lower().endswith(_SUFFIXES):
        return True
    if source.is_local and not os.path.isfile(source.path):
        return False
    with source.filesystem.open_input_file(source.path) as file:
        return bool(file.read(4) == b"PAR1")


def _key_column(texts: list[str | None], is_text: bool) -> Any:
    """Whole numbers if all are, as pyarrow has it, unless that would merge "010" with "10"."""
    column, distinct = pa.array(texts, pa.string()), {text for text in texts if text is not None}
    is_whole = not is_text and all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in distinct)
    is_lossless = is_whole and len(set(map(int, distinct))) == len(distinct)
    return column.cast(pa.int64()) if is_lossless else column
