"""Decoding row groups in bounded memory.

pyarrow holds a page or two and a dictionary for each column that it is reading: 300 MB for 100
long columns. Such a row group is decoded a strip of columns at a time, through temporary files.
"""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby, islice
from typing import IO, Any

import pyarrow as pa

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 23, 1 << 16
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
        for (n_rows, strips), same in groupby(groups, self._plan):
            if len(strips) == 1:
                yield from self._read(n_rows, list(same), strips[0])
                continue
            try:
                yield from self._in_strips(n_rows, list(same), strips)
            except OSError as error:
                if error.errno and not error.filename:
                    error.filename = tempfile.gettempdir()
                    error.add_note("Two large row groups need room there. TMPDIR moves it.")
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

    def _in_strips(self, n_rows: int, groups: list[int], strips: list[list[str]]) -> Iterator[Any]:
        """Some of the next group is decoded after each batch of this one.

        Batches then come at an even pace, and the thread that takes them never waits for a group.
        """
        release_unused()
        with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as other:
            full, filling = _Spill(one), _Spill(other)
            for group in groups:
                steps = filling.fill(self._read(n_rows, [group], strip) for strip in strips)
                for record in full.records():
                    yield record
                    deque(islice(steps, len(strips)), 0)
                deque(steps, 0)
                full, filling = filling, full
            release_unused()
            yield from full.records()


class _Spill:
    """One row group at a time. Overwriting a file is much cheaper than growing a new one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        #: By strip and batch, the start and the size of a record.
        self._places: list[list[tuple[int, int]]] = []

    def fill(self, strips: Iterable[Iterator[Any]]) -> Iterator[None]:
        """Each step writes one record."""
        self._file.seek(0)
        self._places = []
        for records in strips:
            self._places.append([])
            for record in records:
                self._places[-1].append(_write(record, self._file))
                yield

    def records(self) -> Iterator[Any]:
        for batch in zip(*self._places, strict=True):
            parts = [_read_back(self._file, *place) for place in batch]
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
    """In one call, as Arrow would call a Python file for each buffer."""
    record, message = record.replace_schema_metadata(), pa.BufferOutputStream()
    with pa.ipc.new_stream(message, record.schema) as writer:
        writer.write_batch(record)
    return spill.tell(), spill.write(message.getvalue())


def _read_back(spill: Any, start: int, size: int) -> Any:
    spill.seek(start)
    spill.readinto(buffer := pa.allocate_buffer(size))
    return pa.ipc.open_stream(buffer).read_next_batch()
