"""Sums over a large table that ride on its first pass, and so spare the solver two of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastdisc._inputs.first_pass import weights_of
from fastdisc._inputs.labels import encode_labels
from fastdisc._rows.chunked.calibration import level_counts
from fastdisc._rows.chunked.chunks import Chunk, Chunks, Regroup, Result
from fastdisc._rows.chunked.source import ChunkedRows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets

_MOST_CLASSES = 8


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

    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self.is_local = chunks, chunks.is_local

    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        result, self._sums = self._chunks.fold(
            lambda chunk, pool: (work(chunk, pool), _Sums(chunk, pool)),
            lambda first, later: (merge(first[0], later[0]), first[1].merge(later[1])),
            pool,
        )
        return result

    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        self._chunks.visit(step, pool, regroup)

    def reading_cost(self, n_bytes: int) -> float:
        return self._chunks.reading_cost(n_bytes)

    def hand_over(self, rows: ChunkedRows, classes: np.ndarray) -> None:
        rows.chunks, rows.counts, by_label = self._chunks, self._sums.counts, self._sums.by_label
        if rows.has_offset or not all(label in by_label for label in classes.tolist()):
            return
        sums = np.array([by_label[label] for label in classes.tolist()])
        targets = Targets(np.arange(len(sums), dtype=np.int32), rows.class_totals(len(sums))[1])
        means = DenseStorage(sums[:, :-1] / sums[:, -1:])
        rows.class_means = MemoryRows(means, rows.pool, targets)
