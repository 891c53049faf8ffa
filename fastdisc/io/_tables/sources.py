"""Finding files on any file system, and noticing when one changes."""

from __future__ import annotations

import errno
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any

from pyarrow import fs

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_PYARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss", "file")
_WILDCARD = re.compile(r"[*?[]")
#: By the folder that holds its log: a format, and part of the name of some file there.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta", ""),
    ".hoodie": ("a Hudi", ""),
    "metadata": ("an Iceberg", ".metadata.json"),
}


@dataclass(frozen=True)
class Source:
    """A file, or a folder on the way to one."""

    filesystem: Any
    #: Absolute, so that it survives a change of directory.
    path: str
    #: As the user wrote it, less any password.
    name: str
    #: The folders between the one that the user gave and this file.
    folders: tuple[str, ...] = ()
    stamp: tuple[int, ...] = ()

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def stamped(self) -> Source:
        if self.is_local:
            status = os.stat(self.path)
            return replace(self, stamp=(status.st_ino, status.st_size, status.st_mtime_ns))
        info = self.filesystem.get_file_info(self.path)
        return replace(self, stamp=(info.size, info.mtime_ns))

    def check_unchanged(self) -> None:
        if self.stamped().stamp != self.stamp:
            raise ValueError(
                "The file has changed since it was scanned. Scan it again once nothing is writing "
                "to it."
            )

    def children(self) -> dict[str, tuple[Source, bool]]:
        """Each file or folder in this folder by its name, and whether it is a folder."""
        if self.is_local:  # pyarrow would hide a broken link, and so leave out a file in silence
            entries = [(f"{self.path}/{e.name}", e.is_dir()) for e in os.scandir(self.path)]
        else:
            infos = self.filesystem.get_file_info(fs.FileSelector(self.path))
            entries = [
                (info.path.rstrip("/"), info.type == fs.FileType.Directory) for info in infos
            ]
        found = {}
        for path, is_folder in entries:
            own = posixpath.basename(path)
            name = own if self.name == "." else posixpath.join(self.name, own)
            if path != self.path:
                found[own] = replace(self, path=path, name=name), is_folder
        return found


def find_sources(
    paths: Any, filesystem: Any, form: str, belongs: Callable[[Source], bool]
) -> list[Source]:
    """The files that paths, URLs, folders and patterns name. `belongs` picks a folder's files."""
    if hasattr(paths, "read"):
        raise TypeError(f"A scan reads its files again, so it takes paths, not {paths!r:.60}.")
    is_one = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    found: list[Source] = []
    for given in [paths] if is_one else paths:
        start = _located(os.fsdecode(given), filesystem)
        inside = [
            file
            for match, is_folder in _matches(start)
            for file in (_files_in(match, belongs) if is_folder else [match])
        ]
        if not inside:
            raise ValueError(f"There are no {form} files in {start.name}.")
        found += sorted(inside, key=lambda file: file.path)
    if not found:
        raise ValueError(f"There are no {form} files: the list of paths is empty.")
    return [file.stamped() for file in found]


def _located(text: str, filesystem: Any) -> Source:
    url = _URL.match(text)
    name = re.sub(r"(?<=://)[^/]*@|\?\w+=.*", "", text) if url else text
    if filesystem is None and not url:
        path = Path(text).expanduser()
        return Source(fs.LocalFileSystem(), path.absolute().as_posix(), path.as_posix())
    if filesystem is None:
        is_pyarrows = url and url[1].lower() in _PYARROW_SCHEMES
        filesystem, text = (fs.FileSystem.from_uri if is_pyarrows else _from_fsspec)(text)
    elif url and not url[1].startswith("http"):
        text = text[url.end() :]
    if not isinstance(filesystem, fs.FileSystem):
        if not hasattr(filesystem, "protocol"):
            raise TypeError(
                "filesystem must be a file system of pyarrow or fsspec, got "
                f"{type(filesystem).__name__}."
            )
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    return Source(filesystem, text.rstrip("/") or text, name)


def _from_fsspec(url: str) -> Any:
    try:
        return import_module("fsspec").url_to_fs(url)
    except ImportError as error:
        scheme = url.partition(":")[0]
        raise ImportError(
            f"Reading {scheme}:// needs fsspec and its extra for that protocol: {error}"
        ) from error


def _matches(start: Source) -> Iterable[tuple[Source, bool]]:
    """A name that exists is never a pattern, whatever characters it holds."""
    kind = start.filesystem.get_file_info(start.path).type
    if kind in (fs.FileType.File, fs.FileType.Directory):
        return [(start, kind == fs.FileType.Directory)]
    if kind != fs.FileType.NotFound:
        raise ValueError(f"{start.name} is a pipe or a device, which can be read only once.")
    folder, patterns = start, list[str]()
    while _WILDCARD.search(folder.name) and kind == fs.FileType.NotFound:
        path, pattern = posixpath.split(folder.path)
        folder = replace(folder, path=path, name=posixpath.dirname(folder.name) or ".")
        kind, patterns = folder.filesystem.get_file_info(path).type, [pattern, *patterns]
    if kind != fs.FileType.Directory:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), start.name)
    return _expanded(folder, patterns)


def _expanded(folder: Source, patterns: list[str]) -> Iterator[tuple[Source, bool]]:
    pattern, *rest = patterns
    if pattern == "**" and rest:
        yield from _expanded(folder, rest)
        rest = patterns
    for own, (child, is_folder) in _listed(folder).items():
        is_hidden = own.startswith((".", "_")) and own[0] != pattern[0]
        if fnmatchcase(own, pattern) and not is_hidden:
            if not rest:
                yield child, is_folder
            elif is_folder:
                yield from _expanded(child, rest)


def _files_in(folder: Source, belongs: Callable[[Source], bool]) -> Iterator[Source]:
    for own, (child, is_folder) in _listed(folder).items():
        if own.startswith((".", "_")):
            continue
        if is_folder:
            yield from _files_in(replace(child, folders=(*folder.folders, own)), belongs)
        elif belongs(child):
            yield child


def _listed(folder: Source) -> dict[str, tuple[Source, bool]]:
    """Refuses a table format's folder, since only its log says which rows still count."""
    children = folder.children()
    root, own = posixpath.split(folder.path)
    # Iceberg keeps its files in a folder named data, which users may give instead.
    logs = [f"{folder.path}/{name}" for name in _TABLE_FORMATS if name in children]
    for log in logs + [f"{root}/metadata"] * (own == "data" and bool(root)):
        if folder.filesystem.get_file_info(log).type != fs.FileType.Directory:
            continue
        form, mark = _TABLE_FORMATS[posixpath.basename(log)]
        if not mark or any(mark in name for name in replace(folder, path=log).children()):
            raise ValueError(
                f"{folder.name} is {form} table, whose files may hold deleted rows. Read it with "
                "its own library, and give the batches to fd.io.scan_arrow."
            )
    return children
