"""A pass over Parquet files, in batches of bounded size."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastdisc._rows.stream import Batch, Stream
from fastdisc.io._parquet.columns import Columns, Converter
from fastdisc.io._parquet.decode import Decoder, release_unused
from fastdisc.io._parquet.files import File, find_files

_ROW = "__fastdisc_row__"


class ParquetStream(Stream):
    _is_guarded = True

    def __init__(
        self, paths: Any, features: list[str] | None, roles: dict[str, str], filter: Any
    ) -> None:
        super().__init__(self._batches)
        self._filter = None if filter is None else _as_expression(filter)
        self._files: list[File] = []
        files = find_files(paths)
        for file in files:
            with file.opened() as parquet:
                # Writers give the columns of an empty file any type.
                if not parquet.metadata.num_rows:
                    continue
                schema = _schema(parquet, file)
                if not self._files:
                    self._columns = Columns.choose(schema, file.keys, features, roles)
                self._files.append(file)
                self._columns.check(schema, self._files[0].name)
                self._needed(schema)
        if not self._files:
            others = " or the other files" if len(files) > 1 else ""
            raise ValueError(f"There are no rows in {files[0].name}{others}.")

    def _needed(self, schema: Any) -> list[str]:
        names = list(self._columns.types)
        if self._filter is not None:
            names += _filter_columns(self._filter, schema)
        return list(dict.fromkeys(names))

    def _batches(self) -> Generator[Batch]:
        release_unused()
        converter = Converter(self._columns)
        for file in self._files:
            with file.opened() as parquet, closing(self._records(parquet, file)) as records:
                for record, rows in records:
                    file.check_unchanged()
                    yield converter.batch(record, rows, f"{file.name}, from row {rows[0]}")
        release_unused()

    def _records(self, parquet: Any, file: File) -> Generator[tuple[Any, Any]]:
        """Record batches that are not empty, with their rows' numbers in the file."""
        schema, metadata = _schema(parquet, file), parquet.metadata
        needed, own = self._needed(schema), set(parquet.schema_arrow.names)
        stored = [name for name in needed if name in own]
        keys = [name for name in needed if name not in own]
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        groups = [group for group in _candidates(file, schema, self._filter, sizes) if sizes[group]]
        decoder = Decoder(parquet, stored, self._columns.dtype.itemsize)
        for run in _runs(groups):
            start = int(starts[run[0]])
            with closing(decoder.records(run)) as records:
                for record in records:
                    rows = np.arange(start, start := start + record.num_rows)
                    for name in keys:
                        record = record.append_column(name, pa.repeat(file.keys[name], len(rows)))
                    yield from self._kept(record, rows)

    def _kept(self, record: Any, rows: np.ndarray) -> list[tuple[Any, Any]]:
        if self._filter is None:
            return [(record, rows)]
        table = pa.table(record.append_column(_ROW, pa.array(rows))).filter(self._filter)
        records = table.combine_chunks().to_batches()
        return [(kept, kept.column(_ROW).to_numpy()) for kept in records if kept.num_rows]


def _schema(parquet: Any, file: File) -> Any:
    schema = parquet.schema_arrow
    for name, value in file.keys.items():
        if name not in schema.names:
            schema = schema.append(pa.field(name, value.type))
    return schema


def _runs(groups: list[int]) -> list[list[int]]:
    """Cuts the row groups wherever one is skipped."""
    runs = np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)
    return [run.tolist() for run in runs if len(run)]


def _as_expression(filter: Any) -> Any:
    from pyarrow.compute import Expression

    if not isinstance(filter, Expression | list):
        raise TypeError(
            "filter must be a pyarrow expression, such as pc.field('year') > 2020, or a list "
            f"such as [('year', '>', 2020)], got {type(filter).__name__}."
        )
    return pq.filters_to_expression(filter)


def _filter_columns(expression: Any, schema: Any) -> list[str]:
    """An expression does not list its columns, so each one that it may mention is tried."""

    def fault(names: list[str]) -> str:
        try:
            pa.Table.from_batches([], pa.schema(map(schema.field, names))).filter(expression)
        except (pa.ArrowException, TypeError) as error:
            return str(error).partition("\n")[0]
        return ""

    if "FieldPath(" in (text := str(expression)):
        raise ValueError("filter must refer to columns by name, not by position.")
    names = [name for name in schema.names if name in text]
    if reason := fault(names):
        raise ValueError(f"filter does not apply to this file's columns: {reason}")
    return [name for name in names if fault([other for other in names if other != name])]


def _candidates(file: File, schema: Any, expression: Any, sizes: list[int]) -> list[int]:
    """The row groups that the folders' names and the file's statistics do not rule out."""
    if expression is None:
        return list(range(len(sizes)))
    import pyarrow.dataset as ds

    known = ds.scalar(True)
    for name, value in file.keys.items():
        # Some writers keep the column in the file too, where it may have another type.
        if schema.field(name).type == value.type:
            known &= ds.field(name) == value if value.is_valid else ds.field(name).is_null()
    with pa.OSFile(str(file.path)) as source:
        fragment = ds.ParquetFileFormat().make_fragment(source, partition_expression=known)
        return [group.id for group in fragment.subset(expression, schema).row_groups]
