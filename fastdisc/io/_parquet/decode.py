"""Decoding row groups in bounded memory.

pyarrow holds a page or two and a dictionary for each column that it is reading: 300 MB for 100
long columns. Such a row group is decoded a strip of columns at a time, through a temporary file.
"""

from __future__ import annotations

import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import groupby
from typing import IO, Any

import pyarrow as pa

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 22, 1 << 16
_DECODER_BYTES = 32 << 20
# Writers end a page, and give up on a dictionary, at about this size.
_PAGE_BYTES = 1 << 20
_PAGES_HELD = 3


class Decoder:
    """Reads the columns `names` of one open file."""

    def __init__(self, parquet: Any, names: list[str], itemsize: int) -> None:
        self._parquet, self._names, self._itemsize = parquet, names, itemsize
        self._leaves: dict[str, range] = {}
        start = 0
        for field in parquet.schema_arrow:
            self._leaves[field.name] = range(start, start := start + _n_leaves(field.type))

    def records(self, groups: list[int]) -> Generator[Any]:
        """Small groups are read as one, so that they still make full batches."""
        with ExitStack() as stack:
            spill = None
            for (n_rows, strips), same in groupby(groups, self._plan):
                if len(strips) == 1:
                    yield from self._read(n_rows, list(same), strips[0])
                    continue
                try:
                    spill = spill or stack.enter_context(tempfile.TemporaryFile())
                    for group in same:
                        yield from self._in_strips(n_rows, group, strips, spill)
                except OSError as error:
                    if error.errno and not error.filename:
                        error.filename = tempfile.gettempdir()
                        error.add_note("A large row group needs room there. TMPDIR moves it.")
                    raise

    def _plan(self, number: int) -> tuple[int, list[list[str]]]:
        """The rows of a batch, and strips of columns whose decoders fit in memory together."""
        group = self._parquet.metadata.row_group(number)
        strips: list[list[str]] = [[]]
        held = n_values = 0
        for name in self._names:
            chunks = [group.column(leaf) for leaf in self._leaves[name]]
            n_values += sum(chunk.num_values for chunk in chunks)
            cost = _PAGES_HELD * sum(min(c.total_uncompressed_size, _PAGE_BYTES) for c in chunks)
            if strips[-1] and held + cost > _DECODER_BYTES:
                strips.append([])
                held = 0
            strips[-1].append(name)
            held += cost
        row_bytes = self._itemsize * max(n_values // group.num_rows, 1)
        return min(max(_BATCH_BYTES // row_bytes, 1), _MOST_BATCH_ROWS), strips

    def _read(self, n_rows: int, groups: list[int], names: list[str]) -> Iterator[Any]:
        # pyarrow's threads would outlive the pass, and compete with the fit's own.
        yield from self._parquet.iter_batches(n_rows, groups, names, use_threads=False)

    def _in_strips(
        self, n_rows: int, group: int, strips: list[list[str]], spill: IO[bytes]
    ) -> Iterator[Any]:
        release_unused()
        spill.seek(0)
        places = [
            [_write(record, spill) for record in self._read(n_rows, [group], strip)]
            for strip in strips
        ]
        release_unused()
        for batch in zip(*places, strict=True):
            parts = [_read_back(spill, *place) for place in batch]
            yield pa.RecordBatch.from_arrays(
                [column for part in parts for column in part.columns],
                [name for part in parts for name in part.schema.names],
            )


def release_unused() -> None:
    """Arrow and NumPy have separate allocators, and neither can use what the other has freed."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def _n_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_n_leaves(kind.field(child).type) for child in range(kind.num_fields)) or 1


def _write(record: Any, spill: IO[bytes]) -> tuple[int, int]:
    start, record = spill.tell(), record.replace_schema_metadata()
    with pa.ipc.new_stream(spill, record.schema) as writer:
        writer.write_batch(record)
    return start, spill.tell() - start


def _read_back(spill: Any, start: int, size: int) -> Any:
    spill.seek(start)
    spill.readinto(buffer := pa.allocate_buffer(size))
    return pa.ipc.open_stream(buffer).read_next_batch()
