"""Sums and a sample that ride on a large table's first pass, and so spare the solver three."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc._inputs.first_pass import describe, weights_of
from fastdisc._inputs.labels import encode_labels
from fastdisc._rows.chunked.calibration import level_counts
from fastdisc._rows.chunked.chunks import Chunk, Chunks, Regroup, Result, kept_bytes
from fastdisc._rows.chunked.early_sample import EarlySample
from fastdisc._rows.chunked.source import ChunkedRows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets

_MOST_CLASSES = 8

#: The count of the `calibrated_sample` that a fit will ask for, or 0. It is given the number of
#: classes, and rows that have the table's shape but cannot be read.
SampleSize = Callable[[RowSource, int], int]


class _Sums:
    """Each level's rows; and for each label the weighted sum of each column, then of ones."""

    def __init__(self, chunk: Chunk, pool: Pool) -> None:
        labels, codes = encode_labels(chunk.y)
        rows = MemoryRows(chunk.storage, pool, Targets(codes, weights_of(chunk)))
        self.counts, self.by_label = level_counts(rows), dict[Any, np.ndarray]()
        self.is_whole = len(labels) <= _MOST_CLASSES

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            by_class = np.eye(len(labels))[block.y] * block.weight[:, None]
            block.X.add_transposed_times(by_class, sums[0][:-1])
            sums[0][-1] += by_class.sum(axis=0)

        if self.is_whole:
            (sums,) = rows.reduce(lambda: (np.zeros((rows.n_columns + 1, len(labels))),), add)
            self.by_label = dict(zip(labels.tolist(), sums.T, strict=True))

    def merge(self, later: _Sums) -> _Sums:
        self.counts += later.counts
        for label, sums in later.by_label.items():
            self.by_label[label] = self.by_label.get(label, 0) + sums
        self.is_whole &= later.is_whole and len(self.by_label) <= _MOST_CLASSES
        self.by_label = self.by_label if self.is_whole else {}
        return self


class Census(Chunks):
    """Stands for a table's chunks during their first pass."""

    def __init__(self, chunks: Chunks, sample_size: SampleSize | None) -> None:
        self._chunks, self.is_local = chunks, chunks.is_local
        # A cluster's blocks know nothing of each other's levels, so there it is drawn later.
        self._sample_size = sample_size if chunks.is_local else None
        self._sample: EarlySample | None = None

    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        def counting(chunk: Chunk, pool: Pool) -> tuple[Result, _Sums]:
            return work(chunk, pool), _Sums(chunk, pool)

        def also_drawing(chunk: Chunk, pool: Pool) -> tuple[Result, _Sums]:
            result, sums = counting(chunk, pool)
            if not chunk.positions[0] and (count := self._foreseen_count(chunk, pool)):
                self._sample = EarlySample(count, self._chunks.n_rows, chunk.schema.width, pool)
            if self._sample is not None:
                self._sample.add(chunk, weights_of(chunk), sums.counts)
            return result, sums

        result, self._sums = self._chunks.fold(
            also_drawing if self._sample_size else counting,
            lambda first, later: (merge(first[0], later[0]), first[1].merge(later[1])),
            pool,
        )
        return result

    def _foreseen_count(self, first: Chunk, pool: Pool) -> int:
        """If later chunks bring more classes, the fit asks for another count and draws anew."""
        extent = describe(first, None, pool)[0].scaled_to(self._chunks.n_rows)
        if self._sample_size is None or extent.n_bytes <= kept_bytes():  # they will all be held
            return 0
        unknown: Any = None
        rows = ChunkedRows(self._chunks, unknown, extent, pool, unknown)
        return self._sample_size(rows, max(len(encode_labels(first.y)[0]), 2))

    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        self._chunks.visit(step, pool, regroup)

    def reading_cost(self, n_bytes: int) -> float:
        return self._chunks.reading_cost(n_bytes)

    def hand_over(self, rows: ChunkedRows, classes: np.ndarray) -> None:
        rows.chunks, rows.counts, by_label = self._chunks, self._sums.counts, self._sums.by_label
        rows.early_sample = self._sample
        if rows.has_offset or not all(label in by_label for label in classes.tolist()):
            return
        sums = np.array([by_label[label] for label in classes.tolist()])
        targets = Targets(np.arange(len(sums), dtype=np.int32), rows.class_totals(len(sums))[1])
        means = DenseStorage(sums[:, :-1] / sums[:, -1:])
        rows.class_means = MemoryRows(means, rows.pool, targets)
