"""A pass over Parquet files, in batches of bounded size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastdisc._rows.containers import machine_memory, release_unused
from fastdisc._rows.stream import Batch, MakeBatches
from fastdisc.io._parquet.decode import Decoder
from fastdisc.io._parquet.files import File, find_files, with_keys
from fastdisc.io._parquet.tiles import Tiles
from fastdisc.io._tables.batches import Converter
from fastdisc.io._tables.scan import FileScan, needs_table
from fastdisc.io._tables.schema import ColumnTypes, data_names, without_views
from fastdisc.io._tables.selection import Selection

_ROW = "__fastdisc_row__"
_CACHED_SHARE = 1 / 2


class ParquetStream(FileScan):
    def __init__(self, paths: Any, filesystem: Any, selection: Selection, filter: Any) -> None:
        super().__init__()
        self._filter = None if filter is None else _as_expression(filter)
        self._files: list[File] = []
        #: Before any filter.
        self.n_rows = 0
        files = find_files(paths, filesystem)
        for file in files:
            with file.opened() as parquet:
                # Writers give the columns of an empty file any type.
                if not parquet.metadata.num_rows:
                    continue
                schema = _schema(parquet, file)
                if not self._files:
                    self._choose(selection, parquet.schema_arrow, schema.names, file)
                self._files.append(file)
                self._types.add(schema, file.name, _added_keys(parquet, file))
                self._needed(schema)
                self.n_rows += parquet.metadata.num_rows
        if not self._files:
            others = " or the other files" if len(files) > 1 else ""
            raise ValueError(f"There are no rows in {files[0].name}{others}.")
        self._is_table = needs_table(self._selection, self.types)

    def __getattr__(self, name: str) -> Any:
        """A scan from an older pickle looks at its files again when it is first used."""
        if name.startswith("__") or "_columns" not in (old := vars(self)):
            raise AttributeError(f"A Parquet scan has no attribute {name!r}.")
        paths = [file.path for file in old["_files"]]
        new = ParquetStream(paths, None, old["_columns"].as_selection(), old["_filter"])
        self.__dict__ = vars(new)
        return getattr(self, name)

    def _choose(self, selection: Selection, stored: Any, names: list[str], file: File) -> None:
        own = data_names(stored)
        self.names = names
        self._selection = selection.among(names, (set(names) - set(own)) | set(file.inner_keys))
        everything = [*own, *file.keys] if selection.features is None else None
        self._types = ColumnTypes(self._selection, everything)

    @property
    def types(self) -> dict[str, str]:
        return self._types.kinds

    def _as_frames(self, text: Collection[str] = ()) -> Self:
        as_text = [name for name, kind in self.types.items() if kind == "text"]
        other = super()._as_frames()
        other._files = with_keys([file.source for file in self._files], [*text, *as_text])
        return other

    def _notes(self) -> dict[str, str]:
        """From the files' statistics, which count the nulls of rows that a filter leaves out."""
        nulls = Counter[str]()
        for file in self._files:
            with file.opened() as parquet:
                for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
                    for chunk in map(group.column, range(group.num_columns)):
                        counted = chunk.statistics and chunk.statistics.null_count
                        nulls[chunk.path_in_schema] += counted or 0
        return {name: f"{nulls[name]:,} missing" for name in self.types if nulls[name]}

    def _needed(self, schema: Any) -> list[str]:
        names = self._selection.needed
        if self._filter is not None:
            names += _filter_columns(self._filter, schema)
        return list(dict.fromkeys(names))

    @contextmanager
    def _for_many_passes(self) -> Iterator[MakeBatches]:
        n_bytes = self.n_rows * len(self._selection.features) * self._types.dtype.itemsize
        # The files are read once, and should not push their tiles out of the system's cache.
        uncaches = 2 * n_bytes > _CACHED_SHARE * machine_memory()
        with closing(Tiles(are_kept=True, uncaches=uncaches)) as tiles:
            yield partial(self._one_pass, tiles)

    def _batches(self) -> Generator[Batch]:
        with closing(Tiles(are_kept=False)) as tiles:
            yield from self._one_pass(tiles)

    def _one_pass(self, tiles: Tiles) -> Generator[Batch]:
        release_unused()
        converter = Converter(self._selection)
        dtype = None if self._is_table or self._gives_frames else self._types.dtype
        for file in self._files:
            with file.opened() as parquet, closing(self._records(parquet, file, tiles)) as records:
                for record, rows, matrix in records:
                    if file.source.is_local:
                        file.source.check_unchanged()
                    origin = f"{file.name}, from row {rows[0]}"
                    yield converter.batch(record, rows, origin, dtype, matrix=matrix)
        release_unused()

    def _decoder(self, parquet: Any, stored: list[str]) -> Decoder:
        selection = self._selection
        is_matrix = not (self._is_table or self._gives_frames) and self._filter is None
        others = [name for name in stored if name in selection.by_row or name in selection.keep]
        matrix = selection.features if is_matrix else []
        return Decoder(parquet, stored, matrix, others, self._types.dtype)

    def _records(
        self, parquet: Any, file: File, tiles: Tiles
    ) -> Generator[tuple[Any, np.ndarray, np.ndarray | None]]:
        """Record batches that are not empty, their rows' numbers in the file, and any tile."""
        metadata, own = parquet.metadata, set(parquet.schema_arrow.names)
        needed = self._needed(_schema(parquet, file))
        stored = [name for name in needed if name in own]
        keys = [name for name in needed if name not in own]
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        groups = [group for group in _candidates(parquet, file, self._filter) if sizes[group]]
        decoder = self._decoder(parquet, stored)
        for run in _runs(groups):
            start = int(starts[run[0]])
            with closing(decoder.records(run, tiles)) as records:
                for record, matrix in records:
                    rows = np.arange(start, start := start + record.num_rows)
                    if (plain := without_views(record.schema)) != record.schema:
                        record = record.cast(plain)
                    for name in keys:
                        record = record.append_column(name, pa.repeat(file.keys[name], len(rows)))
                    yield from ((*kept, matrix) for kept in self._kept(record, rows))

    def _kept(self, record: Any, rows: np.ndarray) -> list[tuple[Any, Any]]:
        if self._filter is None:
            return [(record, rows)]
        table = pa.table(record.append_column(_ROW, pa.array(rows))).filter(self._filter)
        records = table.combine_chunks().to_batches()
        return [(kept, kept.column(_ROW).to_numpy()) for kept in records if kept.num_rows]


def _added_keys(parquet: Any, file: File) -> dict[str, Any]:
    """Some writers keep a key's column in the file too, where it may have another type."""
    stored = parquet.schema_arrow.names if file.keys else ()
    return {name: value for name, value in file.keys.items() if name not in stored}


def _schema(parquet: Any, file: File) -> Any:
    schema = without_views(parquet.schema_arrow)
    for name, value in _added_keys(parquet, file).items():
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


def _candidates(parquet: Any, file: File, expression: Any) -> list[int]:
    """The row groups that the folders' names and the file's statistics do not rule out."""
    everything = list(range(parquet.num_row_groups))
    if expression is None:
        return everything
    import pyarrow.dataset as ds

    known = ds.scalar(True)
    for name, value in _added_keys(parquet, file).items():
        known &= ds.field(name) == value if value.is_valid else ds.field(name).is_null()
    with file.as_bytes() as source:
        fragment = ds.ParquetFileFormat().make_fragment(source, partition_expression=known)
        try:
            kept = fragment.subset(expression, _schema(parquet, file))
        except pa.ArrowNotImplementedError:  # pyarrow cannot compare the statistics of a view
            return everything
        return [group.id for group in kept.row_groups]
