"""Reads a command's DATA: whole, as a stream to fit, or in batches for a model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fastdisc.cli._data.base import SPACE_ADVICE, Data, warn
from fastdisc.cli._data.parquet import ParquetData, is_parquet
from fastdisc.cli._data.svmlight import SvmlightData

__all__ = ["SPACE_ADVICE", "Data", "data_at", "is_parquet", "warn"]


def data_at(path: str, index_base: int | None, **columns: Any) -> Data:
    """Refuses the options of the other format."""
    if is_parquet(Path(path)):
        if index_base is not None:
            raise ValueError(f"--index-base is for svmlight, but {path} is Parquet.")
        return ParquetData(path, **columns)
    for name, value in columns.items():
        if value is not None:
            raise ValueError(f"--{name} is for Parquet, but {path} is read as svmlight.")
    return SvmlightData(path, index_base)
