"""What the paths of DATA and of an output tell before anything is read."""

from __future__ import annotations

import glob
import os
import re
import zipfile
from pathlib import Path

from fastdisc.io._atomic import check_writable
from fastdisc.io._csv.text import is_csv_name

_PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)


def shown(path: str) -> str:
    """Without a URL's password and query, which may be secrets."""
    return re.sub(r"(?<=://)[^/]*@|\?\w+=.*", "", path) if "://" in path else path


def format_by_name(given: str) -> str | None:
    """None leaves it open, as for "train.txt" or a pipe."""
    path, is_url = Path(given), "://" in given
    name = shown(given)
    if path.is_dir():
        return "csv" if _holds_only_csv(path) else "parquet"
    if _PARQUET_NAME.search(name) or _starts_with(path, b"PAR1"):
        return "parquet"
    if is_csv_name(name):
        return "csv"
    if not is_url and not path.exists() and (found := sorted(glob.glob(given, recursive=True))):
        return format_by_name(found[0])
    return "parquet" if is_url else None


def _holds_only_csv(folder: Path) -> bool:
    """A Parquet folder may hold a CSV file or two beside its parts."""
    has_csv = False
    for path in folder.rglob("[!._]*"):
        if is_csv_name(path.name):
            has_csv = True
        elif _PARQUET_NAME.search(path.name) or _starts_with(path, b"PAR1"):
            return False
    return has_csv


def _starts_with(path: Path, mark: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb", buffering=0) as file:
        start = file.read(len(mark))
        file.seek(-len(start), os.SEEK_CUR)  # on some systems, /dev/stdin has one shared position
    return start == mark


def check_not_a_model(path: str) -> None:
    if _starts_with(Path(path), b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "model.json" in archive.namelist():
                raise ValueError(f"{path} is a model file, but DATA must hold rows.")


def check_output(output: str, *inputs: str) -> None:
    """Refuses a bad destination before the work rather than after."""
    if "://" in output:
        raise ValueError(f"The output must be a local file, got {shown(output)}.")
    check_writable(output)
    if not (target := Path(output).resolve()).is_file():
        return
    for given in inputs:
        for path in [given] if os.path.exists(given) else glob.glob(given, recursive=True):
            is_inside = Path(path).resolve() in target.parents
            if target.samefile(path) or (
                is_inside and format_by_name(output) == format_by_name(path)
            ):
                raise ValueError(
                    f"The output {output} is also an input, which writing would destroy."
                )
