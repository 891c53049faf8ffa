"""Things set aside for later passes: in memory while they are few, and then in a temporary file."""

from __future__ import annotations

import mmap
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Generic, NamedTuple, TypeVar

import numpy as np

Item = TypeVar("Item")
# A mapping spares a copy, but holds a file descriptor for as long as its arrays live.
_LEAST_MAPPED_BYTES = 1 << 20
_ALIGNMENT = 64
_LEAST_BYTES_FREED_MEANWHILE = 1 << 30


class _Record(NamedTuple):
    start: int
    size: int
    #: Of the pickle and then of each array's bytes, from `start`.
    spans: list[slice]


class Spool(Generic[Item]):
    """The file has no name, so not even a killed process leaves it behind.

    `purpose` and `advice` go into errors. Up to `memory_bytes` are held without any file. Items are
    pickled with their NumPy and Arrow buffers apart, so those are neither copied nor parsed.
    """

    def __init__(
        self,
        purpose: str,
        advice: str,
        folder: str | os.PathLike[str] | None = None,
        memory_bytes: float = 0,
    ) -> None:
        self.purpose, self._advice, self._folder = purpose, advice, folder
        self._room = memory_bytes
        self._held: list[Item] = []
        self._file: IO[bytes] | None = None
        self._records: list[_Record] = []
        self._turn = threading.Lock()

    def close(self) -> None:
        self._held = []
        if self._file is not None:
            discard(self._file, sum(record.size for record in self._records))

    def keep(self, item: Item, n_bytes: int) -> None:
        """Nobody may change the item afterwards."""
        self._held.append(item)
        self._room -= n_bytes
        if self._room > 0:
            return
        with self._turn, self._explained():
            if self._file is None:
                self._file = self._new_file()
            while self._held:
                self._records.append(_written(self._held.pop(0), self._file))

    def _new_file(self) -> IO[bytes]:
        folder = None if self._folder is None else os.fspath(self._folder)
        file = tempfile.SpooledTemporaryFile(prefix="fastdisc-", dir=folder)  # noqa: SIM115
        file.rollover()
        return file

    def __len__(self) -> int:
        return len(self._records) + len(self._held)

    def __getitem__(self, place: int) -> Item:
        if self._file is None:
            return self._held[place]
        start, size, spans = self._records[place]
        with self._turn, self._explained():
            own = memoryview(_read(self._file, start, size))
        item: Item = pickle.loads(own[spans[0]], buffers=[own[span] for span in spans[1:]])
        return item

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder, cause = self._folder or tempfile.gettempdir(), error.strerror or error
            message = (
                f"Cannot keep {self.purpose} in a temporary file in {folder}: {cause}. "
                f"{self._advice}"
            )
            raise OSError(*([error.errno] if error.errno else []), message) from error


def discard(file: IO[bytes], n_bytes: int) -> None:
    """Closes a temporary file. The system takes seconds to free a large one, so nobody waits."""

    def close() -> None:
        with suppress(OSError):  # closing tries a failed write again
            file.close()

    if n_bytes < _LEAST_BYTES_FREED_MEANWHILE:
        close()
    else:
        threading.Thread(target=close, name="fastdisc-discard").start()


def _written(item: Any, file: IO[bytes]) -> _Record:
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(item, 5, buffer_callback=buffers.append))]
    parts += [buffer.raw() for buffer in buffers]
    spans, size = [], 0
    for part in parts:
        size += -size % _ALIGNMENT
        spans.append(slice(size, size := size + len(part)))
    start = file.seek(0, os.SEEK_END)
    padding = -start % mmap.ALLOCATIONGRANULARITY if size >= _LEAST_MAPPED_BYTES else 0
    at = -padding
    for part, span in zip(parts, spans, strict=True):
        file.write(bytes(span.start - at))
        file.write(part)
        at = span.stop
    file.flush()
    return _Record(start + padding, size, spans)


def _read(file: IO[bytes], start: int, size: int) -> Any:
    """Bytes that the caller may write to."""
    if file.seek(0, os.SEEK_END) < start + size:
        raise OSError("it was cut short")
    if size >= _LEAST_MAPPED_BYTES:
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY, offset=start)
    file.seek(start)
    file.readinto(own := np.empty(size, np.uint8))  # type: ignore[attr-defined]
    return own
