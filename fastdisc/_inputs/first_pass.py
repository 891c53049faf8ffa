"""The first pass over a stream or a cluster's blocks: classes, width, checks and a sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastdisc._inputs.design import through_basis
from fastdisc._inputs.errors import bad_cell_error
from fastdisc._inputs.labels import as_weights, encode_labels, encode_targets
from fastdisc._inputs.offsets import as_offset, as_real, check_finite
from fastdisc._rows.by_row import as_cells
from fastdisc._rows.chunked.chunks import Chunk, Chunks
from fastdisc._rows.chunked.reservoir import Reservoir
from fastdisc._rows.chunked.source import WINDOW_BYTES, ChunkedRows, Extent
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import Batch, Stream
from fastdisc._rows.targets import Targets

# Beyond this many rows a memmap is read as a stream, so that nothing is held for each row.
_MOST_MAPPED_ROWS, _MAPPED_BATCH_VALUES = 1 << 19, 1 << 22


def describe(chunk: Chunk, basis: Any, pool: Pool) -> tuple[Extent, dict[str, Any]]:
    """Checks the chunk's values, and gives the fitted attributes that describe its columns."""
    storage, attributes = through_basis(basis, chunk.storage, chunk.column_names)
    rows = MemoryRows(storage, pool)
    is_from_a_basis = rows.matrix_type.has_collinear_columns  # which has checked every cell
    if not is_from_a_basis and (error := bad_cell_error(rows, chunk.column_names)) is not None:
        raise error
    shape = len(chunk), rows.n_columns, rows.n_stored
    extent = Extent(*shape, rows.matrix_type, chunk.nbytes, rows.dense_columns)
    return extent, attributes


def expanded(chunk: Chunk, attributes: dict[str, Any]) -> Storage:
    basis = attributes.get("basis_")
    return chunk.storage if basis is None else basis._over(chunk.storage)


@dataclass
class _Findings:
    extent: Extent
    attributes: dict[str, Any]
    labels: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    #: The runs of rows with one label, and the labels at both ends.
    n_runs: int
    ends: tuple[Any, Any]
    has_offset: bool

    def merge(self, later: _Findings) -> _Findings:
        parts = self.labels, later.labels
        kinds = {part.dtype.kind for part in parts}
        # NumPy would turn numbers among text into text.
        is_plain = len(kinds) == 1 or kinds <= set("biuf")
        self.labels, places = encode_labels(
            np.concatenate(parts, dtype=None if is_plain else object)
        )
        self.counts = np.bincount(places, np.append(self.counts, later.counts))
        self.weights = np.bincount(places, np.append(self.weights, later.weights))
        self.extent += later.extent
        self.n_runs += later.n_runs - (self.ends[1] == later.ends[0])
        self.ends = self.ends[0], later.ends[1]
        return self

    @property
    def is_sorted(self) -> bool:
        """Whether labels come in runs that a shuffle's window cannot mix, or in one run each."""
        n_rows, n_classes = self.extent.n_rows, len(self.labels)
        runs_if_mixed = n_rows - self.counts @ self.counts / n_rows
        most_runs = max(n_classes, 4 * self.extent.n_bytes / WINDOW_BYTES)
        return bool(self.n_runs <= min(most_runs, runs_if_mixed / 10))


def first_pass(
    chunks: Chunks, basis: Any, class_weight: Any, pool: Pool
) -> tuple[ChunkedRows, dict[str, Any]]:
    """The labelled rows, and the fitted attributes that follow from the data alone."""
    # A cluster's blocks would each have to send a whole sample, so there it is drawn later.
    reservoir = Reservoir() if chunks.is_local and not chunks.is_small_table else None

    def look(chunk: Chunk, pool: Pool) -> _Findings:
        extent, attributes = describe(chunk, basis, pool)
        labels, codes = encode_labels(chunk.y)
        counts = np.bincount(codes)
        weights = np.bincount(codes, weights_of(chunk)).astype(float)
        if reservoir is not None:
            reservoir.add(chunk, labels.tolist(), codes, extent.n_columns)
        n_runs = 1 + int(np.count_nonzero(codes[1:] != codes[:-1]))
        ends = tuple(labels[codes[[0, -1]]].tolist())
        return _Findings(
            extent, attributes, labels, counts, weights, n_runs, ends, has_sound_offset(chunk)
        )

    found = chunks.fold(look, _Findings.merge, pool)
    # Each label stands as one row with its class's total weight.
    classes, numbers, weights = encode_targets(
        found.labels, found.weights, class_weight, len(found.labels)
    )
    assert weights is not None
    factors = weights / np.where(found.weights > 0, found.weights, 1)
    places = {label: place for place, label in enumerate(found.labels.tolist())}
    attributes, n_classes = found.attributes | {"classes_": classes}, len(classes)

    def view(chunk: Chunk, pool: Pool) -> MemoryRows:
        present, codes = encode_labels(chunk.y)
        present = present.astype(found.labels.dtype)  # dates, for one, may differ in their units
        own, weight = (
            np.array([places[label] for label in present.tolist()], int),
            weights_of(chunk),
        )
        if class_weight is not None:
            weight = factors[own][codes] * (1 if weight is None else weight)
        targets = Targets(
            numbers[own][codes], weight, as_offset(chunk.offset, len(chunk), n_classes)
        )
        return MemoryRows(expanded(chunk, attributes), pool, targets)

    totals = np.bincount(numbers, found.counts).astype(np.int64), np.bincount(numbers, weights)
    drawn = None if reservoir is None else reservoir.drawn()
    rows = ChunkedRows(chunks, view, found.extent, pool, totals, drawn)
    rows.is_hard_to_shuffle, rows.has_offset = found.is_sorted, found.has_offset
    return rows, attributes


def has_sound_offset(chunk: Chunk) -> bool:
    """False if it has none. A bad one is refused here, where the error can name its batch."""
    if chunk.offset is not None:
        check_finite(as_real(chunk.offset, "offset").reshape(len(chunk), -1), "offset")
    return chunk.offset is not None


def weights_of(chunk: Chunk) -> np.ndarray | None:
    return None if chunk.weight is None or not len(chunk) else as_weights(chunk.weight, len(chunk))


def is_long_memmap(X: Any, y: Any) -> bool:
    is_long = isinstance(X, np.memmap) and X.ndim == 2 and len(X) > _MOST_MAPPED_ROWS
    return is_long and np.shape(y) == (len(X),)


def memmap_stream(X: np.ndarray, y: Any, sample_weight: Any) -> Stream:
    labels, step = as_cells(y), max(_MAPPED_BATCH_VALUES // max(X.shape[1], 16), 1)
    weight = None if sample_weight is None else as_weights(sample_weight, len(X))

    def batches() -> Iterator[Batch]:
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            own = None if weight is None else weight[rows]
            yield Batch(X[rows], labels[rows], sample_weight=own)

    stream = Stream(batches)
    stream._is_guarded = True
    return stream
