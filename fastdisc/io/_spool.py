"""Arrays set aside in a temporary file."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np


class Spool:
    """The file has no name, so not even a killed process leaves it behind.

    `purpose` and `advice` go into errors. Up to `memory_bytes` are held without any file.
    """

    def __init__(
        self,
        purpose: str,
        advice: str,
        folder: str | os.PathLike[str] | None = None,
        memory_bytes: int = 1,
    ) -> None:
        self.purpose, self._advice, self._folder = purpose, advice, folder
        self._file = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            memory_bytes, prefix="fastdisc-", dir=None if folder is None else os.fspath(folder)
        )
        self._records: list[tuple[int, list[tuple[tuple[int, ...], np.dtype]]]] = []
        self._turn = threading.Lock()

    def close(self) -> None:
        with suppress(OSError):  # closing tries a failed write again
            self._file.close()

    def add(self, arrays: Iterable[np.ndarray]) -> None:
        arrays = [np.ascontiguousarray(array) for array in arrays]
        with self._turn, self._explained():
            start = self._file.seek(0, os.SEEK_END)
            for array in arrays:
                self._file.write(_as_bytes(array))
            self._file.flush()
        self._records.append((start, [(array.shape, array.dtype) for array in arrays]))

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        """New copies of what each `add` was given."""
        for start, forms in self._records:
            arrays = [np.empty(*form) for form in forms]
            with self._turn, self._explained():
                self._file.seek(start)
                for array in arrays:
                    if self._file.readinto(_as_bytes(array)) != array.nbytes:
                        raise OSError("it was cut short")
            yield arrays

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


def _as_bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
