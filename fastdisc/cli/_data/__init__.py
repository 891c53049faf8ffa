"""Reads a command's DATA: whole, as a stream to fit, or in batches for a model."""

from __future__ import annotations

import os
from typing import Any

from fastdisc.cli._arguments import CSV_FLAGS, SVMLIGHT_FLAGS, TABLE_FLAGS, flag_of
from fastdisc.cli._data.base import SPACE_ADVICE, Data, kept_of
from fastdisc.cli._data.csv import CsvData
from fastdisc.cli._data.parquet import ParquetData
from fastdisc.cli._data.paths import check_not_a_model, check_output, format_by_name, shown
from fastdisc.cli._data.svmlight import SvmlightData

__all__ = ["READING_FLAGS", "SPACE_ADVICE", "Data", "check_output", "data_at", "kept_of"]

READING_FLAGS = ("format", *TABLE_FLAGS, *CSV_FLAGS, *SVMLIGHT_FLAGS)
_FORMATS: dict[str, tuple[Any, list[str]]] = {
    "parquet": (ParquetData, [*TABLE_FLAGS]),
    "csv": (CsvData, [*TABLE_FLAGS, *CSV_FLAGS]),
    "svmlight": (SvmlightData, [*SVMLIGHT_FLAGS]),
}


def data_at(paths: list[str], flags: dict[str, Any], model: Any) -> Data | None:
    """`flags` are those given, and `model` the one to apply, if any. Refuses another format's."""
    if not paths:
        if flags:
            raise ValueError(
                f"{flag_of(next(iter(flags)))} is for reading DATA, but none is given."
            )
        return None
    for path in paths:
        check_not_a_model(path)
    path = paths[0]
    remembered = {} if model is None else model.metadata_
    form = flags.pop("format", None) or format_by_name(path)
    if form is None:
        os.stat(path)  # a file that is absent matters more than its format
    kind, known = _FORMATS[form or ("csv" if "csv" in remembered else "svmlight")]
    for name in flags:
        if name not in known:
            formats = " or ".join(own.format for own, takes in _FORMATS.values() if name in takes)
            advice = "" if form else " If it is a table in text, add --format csv."
            raise ValueError(
                f"{flag_of(name)} is for {formats}, but {shown(path)} is read as {kind.format}."
                + advice
            )
    data: Data = kind(paths, flags)
    return data
