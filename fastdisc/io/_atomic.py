"""Writing a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"Cannot write {path}: it names a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    # Renaming would replace even a read-only file, and needs the right to write to its folder.
    needed = [path] if Path(path).exists() else []
    if not _is_stream(path):
        needed.append(target.parent)
    for place in needed:
        if not os.access(place, os.W_OK):
            raise PermissionError(f"Cannot write {path}: {place} is read-only.")


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device such as /dev/stdout must be written to, not replaced."""
    return Path(path).exists() and not Path(path).is_file()


class _StreamWriter(io.BufferedWriter):
    def tell(self) -> int:
        """/dev/null would give a false position, from which a ZIP writer works out offsets."""
        raise io.UnsupportedOperation("a stream has no position")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the `with` block succeeds."""
    check_writable(path)
    if _is_stream(path):
        with _StreamWriter(io.FileIO(path, "w")) as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".fastdisc-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():  # before any content, in case the old file is private
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
