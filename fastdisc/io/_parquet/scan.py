"""Parquet files as a stream. The modules that need pyarrow are imported at the first call."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from fastdisc._rows.stream import Stream

_Path = str | os.PathLike[str]


def scan_parquet(
    paths: _Path | Iterable[_Path],
    *,
    target: str | None = None,
    features: str | Iterable[str] | None = None,
    sample_weight: str | None = None,
    qid: str | None = None,
    filter: Any = None,
) -> Stream:
    """A `Stream` over Parquet files. It checks their schemas now, and reads rows at each pass.

    Parameters
    ----------
    paths : path or list of paths
        Files or folders. A folder's files are read in the order of their paths, and subfolders
        such as ``year=2024`` add a column.
    target, sample_weight, qid : str, optional
        The columns with each row's label, weight and query. Prediction needs none.
    features : str or list of str, optional
        Columns of numbers, or of lists of equal lengths. By default, all but those above, a
        pandas index and the columns that subfolders add.
    filter : pyarrow expression or list of tuples, optional
        The rows to keep, as for ``filters`` in `pyarrow.parquet.read_table`.
    """
    if find_spec("pyarrow") is None:
        raise ImportError("Reading Parquet needs pyarrow: pip install 'fastdisc[parquet]'.")
    from fastdisc.io._parquet.stream import ParquetStream

    given = {"y": target, "sample_weight": sample_weight, "qid": qid}
    roles = {role: name for role, name in given.items() if name is not None}
    names = None if features is None else [features] if isinstance(features, str) else [*features]
    for name in (*roles.values(), *(names or ())):
        if not isinstance(name, str):
            raise TypeError(
                "target, features, sample_weight and qid take the names of columns, got "
                f"{type(name).__name__}."
            )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"features names {repeated[0]!r} more than once.")
    if names and target in names:
        raise ValueError(f"The target {target!r} is also among the features.")
    return ParquetStream(paths, names, roles, filter)
