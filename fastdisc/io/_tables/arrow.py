"""A pass over any source of Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from typing import Any

import pyarrow as pa

from fastdisc._rows.stream import Batch, naming
from fastdisc.io._tables.batches import Converter
from fastdisc.io._tables.scan import Scan, needs_table
from fastdisc.io._tables.schema import ColumnTypes, data_names, without_views
from fastdisc.io._tables.selection import Selection

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 24, 1 << 17


class ArrowStream(Scan):
    def __init__(self, make_records: Callable[[], Any], selection: Selection) -> None:
        super().__init__()
        self._make_records, self._selection = make_records, selection
        # Asking for the schema would run the query, so the fit finds text and dates by itself.
        self._is_table = bool(selection.categorical)

    def _batches(self) -> Generator[Batch]:
        types, schema, start = None, None, 0
        with closing(_records(self._make_records())) as records:
            for record in records:
                with naming(origin := f"the batch from row {start}"):
                    if types is None:
                        types = self._first_types(record.schema)
                        converter = Converter(types.selection)
                    if record.schema != schema:
                        types.add(schema := record.schema, origin)
                        is_table = self._gives_frames or needs_table(types.selection, types.kinds)
                        dtype = None if is_table else types.dtype
                    record = record.select(types.selection.needed)
                    if (plain := without_views(record.schema)) != record.schema:
                        record = record.cast(plain)
                    rows = range(start, start := start + record.num_rows)
                    batch = converter.batch(record, rows, origin, dtype)
                yield batch

    def _first_types(self, schema: Any) -> ColumnTypes:
        own = data_names(schema)
        chosen = self._selection.among(schema.names, set(schema.names) - set(own))
        return ColumnTypes(chosen, own if self._selection.features is None else None)


def _records(source: Any) -> Generator[Any]:
    """Record batches that are neither empty nor huge."""
    if isinstance(source, pa.RecordBatch):
        if source.num_rows:
            fitting = _BATCH_BYTES * source.num_rows // max(source.nbytes, 1)
            size = min(max(fitting, 1), _MOST_BATCH_ROWS)
            yield from (source.slice(start, size) for start in range(0, source.num_rows, size))
        return
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pa.RecordBatchReader):
        source = pa.RecordBatchReader.from_stream(source)
    elif not isinstance(source, Iterator | list | tuple | pa.RecordBatchReader):
        raise TypeError(
            "make_batches must give Arrow batches, tables or frames, or a reader of them, got "
            f"{type(source).__name__}."
        )
    parts: Iterable[Any] = source
    with closing(source) if isinstance(source, Generator | pa.RecordBatchReader) else nullcontext():
        for part in parts:
            yield from _records(part)
