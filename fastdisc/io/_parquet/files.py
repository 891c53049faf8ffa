"""Finding Parquet files, and opening them so that any fault or change names the file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from fastdisc._rows.stream import naming

_SUFFIXES = (".parquet", ".parq", ".pq")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
# Without a buffer, pyarrow reads each column of a row group whole.
_BUFFER_BYTES = 1 << 14


@dataclass(frozen=True)
class File:
    path: Path
    #: As the user wrote it. `path` is absolute, and so survives a change of directory.
    name: str
    #: The values that folders such as ``year=2024`` give to all its rows, as Arrow scalars.
    keys: dict[str, Any]
    stamp: tuple[int, ...]

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with naming(self.name), pa.OSFile(str(self.path)) as source:
            self.check_unchanged()
            try:
                yield pq.ParquetFile(
                    source,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except (pa.ArrowException, OSError) as error:
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                self.check_unchanged()
                raise ValueError(
                    f"The file is truncated, damaged or not Parquet. pyarrow says: {error}"
                ) from error

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise ValueError(
                "The file has changed since scan_parquet was called. Call it again once nothing "
                "is writing to the file."
            )


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def find_files(paths: Any) -> list[File]:
    is_one = isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read")
    found: list[tuple[Path, dict[str, str]]] = []
    for given in [paths] if is_one or not isinstance(paths, Iterable) else paths:
        path = Path(os.fsdecode(given)).expanduser()
        inside = sorted(_files_in(path), key=Path.as_posix) if path.is_dir() else [path]
        if not inside:
            raise ValueError(f"There are no Parquet files in {path}.")
        for file in inside:
            folders = (part.partition("=") for part in file.relative_to(path).parent.parts)
            found.append((file, {unquote(k): unquote(v) for k, equals, v in folders if equals}))
    if not found:
        raise ValueError("There are no Parquet files: the list of paths is empty.")
    names = dict.fromkeys(name for _, keys in found for name in keys)
    columns = {name: _key_column([keys.get(name) for _, keys in found]) for name in names}
    return [
        File(path.absolute(), str(path), {key: columns[key][place] for key in keys}, _stamp(path))
        for place, (path, keys) in enumerate(found)
    ]


def _files_in(folder: Path) -> Iterator[Path]:
    if (folder / "_delta_log").is_dir():
        raise ValueError(
            f"{folder} is a Delta table, whose files may hold deleted rows. Export it as Parquet."
        )
    for path in folder.iterdir():
        if path.name.startswith((".", "_")):
            continue
        if path.is_dir():
            yield from _files_in(path)
        elif path.suffix.lower() in _SUFFIXES or _starts_as_parquet(path):
            yield path


def _starts_as_parquet(path: Path) -> bool:
    """Hive and Athena write files with no suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _key_column(texts: list[str | None]) -> Any:
    """Whole numbers if all are, and otherwise text, as pyarrow has it."""
    column = pa.array([None if text == _NULL_KEY else text for text in texts], pa.string())
    is_whole = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in column.drop_null().to_pylist())
    return column.cast(pa.int64()) if is_whole else column
