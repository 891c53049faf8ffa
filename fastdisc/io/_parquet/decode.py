"""Decoding row groups in bounded memory.

pyarrow holds a page or two and a dictionary for each column that it is reading: 300 MB for 100
long columns. Such a row group goes through temporary files: as `Tiles` if its features are plain
numbers, and otherwise as Arrow records, a strip of columns at a time.
"""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastdisc._rows.containers import release_unused
from fastdisc.io._parquet.tiles import Tiles, rows_in_a_tile

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 23, 1 << 16
_DECODER_BYTES = 32 << 20
# Writers end a page, and give up on a dictionary, at about this size.
_PAGE_BYTES = 1 << 20
_PAGES_HELD = 3


class _Plan(NamedTuple):
    batch_rows: int
    #: Of the columns outside the tiles. Each one's decoders fit in memory together.
    strips: list[list[str]]
    is_tiled: bool


class Decoder:
    """Reads the columns `names` of one open file.

    They may come as an array of those in `matrix`, beside a record of the `others`.
    """

    def __init__(
        self, parquet: Any, names: list[str], matrix: list[str], others: list[str], dtype: np.dtype
    ) -> None:
        self._parquet, self._names, self._others, self._dtype = parquet, names, others, dtype
        self._leaves: dict[str, range] = {}
        start, plain = 0, set()
        for field in parquet.schema_arrow:
            self._leaves[field.name] = range(start, start := start + _n_leaves(field.type))
            tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
            plain |= {field.name for test in tests if test(field.type)}
        self._matrix = matrix if plain.issuperset(matrix) else []

    def records(self, groups: list[int], tiles: Tiles) -> Generator[tuple[Any, np.ndarray | None]]:
        """With any array. Small groups are read as one, so that they still make full batches."""
        for plan, run in groupby(groups, self._plan):
            (n_rows, strips, is_tiled), same = plan, list(run)
            if is_tiled:
                leaves = {name: self._leaves[name][0] for name in self._matrix}
                rest = (own for group in same for own in self._read(n_rows, [group], strips[0]))
                matrices = tiles.of(self._parquet, same, leaves, self._dtype)
                with _naming_the_temporary_folder(), closing(matrices):
                    yield from zip(rest, matrices, strict=True)
            elif len(strips) == 1:
                yield from ((record, None) for record in self._read(n_rows, same, strips[0]))
            else:
                records = self._in_strips(n_rows, same, strips)
                with _naming_the_temporary_folder(), closing(records):
                    yield from ((record, None) for record in records)

    def _plan(self, number: int) -> _Plan:
        group, others = self._parquet.metadata.row_group(number), self._others
        strips = self._strips(group, self._names)
        if len(strips) > 1 and self._matrix and len(self._strips(group, others)) == 1:
            statistics = (chunk.statistics for chunk in self._chunks(group, self._matrix))
            if all(own is not None and own.null_count == 0 for own in statistics):
                return _Plan(rows_in_a_tile(len(self._matrix), self._dtype), [others], True)
        n_values = sum(chunk.num_values for chunk in self._chunks(group, self._names))
        row_bytes = self._dtype.itemsize * max(n_values // group.num_rows, 1)
        return _Plan(min(max(_BATCH_BYTES // row_bytes, 1), _MOST_BATCH_ROWS), strips, False)

    def _chunks(self, group: Any, names: list[str]) -> list[Any]:
        return [group.column(leaf) for name in names for leaf in self._leaves[name]]

    def _strips(self, group: Any, names: list[str]) -> list[list[str]]:
        strips: list[list[str]] = [[]]
        held = 0
        for name in names:
            sizes = (chunk.total_uncompressed_size for chunk in self._chunks(group, [name]))
            cost = _PAGES_HELD * sum(min(size, _PAGE_BYTES) for size in sizes)
            if strips[-1] and held + cost > _DECODER_BYTES:
                strips.append([])
                held = 0
            strips[-1].append(name)
            held += cost
        return strips

    def _read(self, n_rows: int, groups: list[int], names: list[str]) -> Iterator[Any]:
        # pyarrow's threads would outlive the pass, and compete with the fit's own.
        yield from self._parquet.iter_batches(n_rows, groups, names, use_threads=False)

    def _in_strips(self, n_rows: int, groups: list[int], strips: list[list[str]]) -> Generator[Any]:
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


@contextmanager
def _naming_the_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = tempfile.gettempdir()
            error.add_note("Large row groups need room there. TMPDIR moves it.")
        raise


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
