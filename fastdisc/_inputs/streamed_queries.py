"""A stream's queries: chunks cut at their ends, and each chunk's pairs found as it passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from fastdisc._inputs.batched import read_batches
from fastdisc._inputs.first_pass import describe, expanded
from fastdisc._inputs.queries import as_queries, group
from fastdisc._objectives.ranking.pairs import Pairs
from fastdisc._objectives.ranking.preferences import Preferences, Queries
from fastdisc._rows.chunked.chunks import Chunk, Chunks, joined
from fastdisc._rows.chunked.opening import open_batches
from fastdisc._rows.chunked.source import ChunkedRows, Extent
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.source import Sums, merged
from fastdisc._rows.source_matrix import AnyMatrix
from fastdisc._rows.stream import Stream, naming

_SUMMED = ("count", "total_weight", "cost", "column_cost", "n_idle")


class StreamedQueries(Preferences):
    rows: ChunkedRows
    _rotations: tuple[Rotation, ...] = ()
    #: The fitted attributes that describe a chunk's columns.
    _of_chunks: dict[str, Any]

    def __init__(
        self, stream: Stream, estimator: Any, query_weight: Any, algorithm: str, pool: Pool
    ) -> None:
        if not isinstance(query_weight, Mapping | None):
            raise ValueError("With a stream, query_weight must be a dict from ids to weights.")
        self._query_weight, self._algorithm = query_weight, algorithm
        batches = open_batches(stream, None, None, None, pool, bool(estimator.verbose))
        _, of_table, n_passes = read_batches(
            estimator, batches, partial(self._first_pass, pool=pool), _whole_queries
        )
        self.attributes = self._of_chunks | of_table
        self.rows.tally.rows += n_passes * self.rows.n_rows

    def _first_pass(self, chunks: Chunks, basis: Any, pool: Pool) -> None:
        self._chunks = chunks
        vars(self).update(dict.fromkeys(_SUMMED, 0))
        ids: list[tuple[str | None, np.ndarray]] = []

        def look(chunk: Chunk, pool: Pool) -> Extent:
            if chunk.offset is not None:
                raise ValueError("A ranker takes no offset. Leave it out of the batches.")
            extent, self._of_chunks = describe(chunk, basis, pool)
            queries = self._queries(chunk, pool)
            for name in _SUMMED:
                setattr(self, name, getattr(self, name) + getattr(queries, name))
            ids.append((chunk.origin, group(chunk.qid, len(chunk)).ids))
            return extent

        extent = self._chunks.fold(look, Extent.__add__, pool)
        _check_adjacent(ids)
        self.n_queries = sum(len(own) for _, own in ids)
        totals = np.array([extent.n_rows]), np.array([float(extent.n_rows)])
        self.rows = ChunkedRows(self._chunks, self._plain, extent, pool, totals)

    def _plain(self, chunk: Chunk, pool: Pool) -> MemoryRows:
        rows = MemoryRows(expanded(chunk, self._of_chunks), pool)
        return reduce(MemoryRows.rotated, self._rotations, rows)

    def rotated(self, rotation: Rotation) -> Preferences:
        changed = copy(self)
        changed.rows, changed._rotations = self.rows.rotated(rotation), (*self._rotations, rotation)
        return changed

    def _queries(self, chunk: Chunk, pool: Pool) -> Queries:
        arguments = chunk.y, chunk.qid, chunk.weight, self._query_weight, self._algorithm
        return as_queries(self._plain(chunk, pool), *arguments)

    def reduce(
        self, zeros: Callable[[], Sums], add: Callable[[Sums, AnyMatrix, Pairs], None]
    ) -> Sums:
        self.rows.tally.rows += self.rows.n_rows
        return self.rows.passing_sums.fold(
            self._chunks,
            lambda chunk, pool: self._queries(chunk, pool).reduce(zeros, add),
            merged,
            self.rows.pool,
        )

    def scan(self, step: Callable[[AnyMatrix, Pairs], None]) -> None:
        self.rows.tally.rows += self.rows.n_rows
        pool = self.rows.pool
        self.rows.passing_sums.visit(
            self._chunks, lambda chunk: self._queries(chunk, pool).scan(step), pool, iter
        )

    def sample(self, share: float, rng: np.random.Generator) -> Preferences:
        def draw(chunk: Chunk, _: Pool) -> list[Chunk]:
            grouping = group(chunk.qid, len(chunk))
            is_drawn = rng.random(len(grouping.ids)) < share
            is_drawn[0] |= chunk.positions[0] == 0  # so that the sample is never empty
            rows = grouping.arranged(np.arange(len(chunk)))
            return [chunk.take(rows[is_drawn.repeat(np.diff(grouping.edges))])]

        self.rows.tally.rows += self.rows.n_rows
        chunk = joined(self._chunks.fold(draw, iadd, self.rows.pool))
        weight = (np.ones(len(chunk)) if chunk.weight is None else chunk.weight) / share**0.5
        return self._queries(replace(chunk, weight=weight), self.rows.pool)


def _whole_queries(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A chunk's last query waits for the rows of it that the next chunks hold."""
    waiting: list[Chunk] = []
    last = np.empty(0)
    for chunk in chunks:
        with naming(chunk.origin):
            if chunk.qid is None:
                raise ValueError("There is no qid. A ranker streams by queries, not as one list.")
            group(chunk.qid, len(chunk))  # refuses missing ids, which equal nothing
        continues = chunk.qid == last if waiting else np.zeros(len(chunk), bool)
        waiting += _some(chunk, continues)
        if continues.all():
            continue
        last = chunk.qid[-1:]
        is_last = (chunk.qid == last) & ~continues
        yield from [joined(waiting)] if waiting else []
        yield from _some(chunk, ~(continues | is_last))
        waiting = _some(chunk, is_last)
    yield from [joined(waiting)] if waiting else []


def _some(chunk: Chunk, is_chosen: np.ndarray) -> list[Chunk]:
    if not len(rows := np.flatnonzero(is_chosen)):
        return []
    return [chunk.take(slice(rows[0], rows[-1] + 1) if np.ptp(rows) < len(rows) else rows)]


def _check_adjacent(ids: list[tuple[str | None, np.ndarray]]) -> None:
    every = np.concatenate([own for _, own in ids])
    every = every.astype(str) if every.dtype.kind == "O" else every
    ordered = np.sort(every)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        ends = np.cumsum([len(own) for _, own in ids])
        first, second = ends.searchsorted(np.flatnonzero(every == repeated[0])[:2], "right")
        raise ValueError(
            f"The query {repeated[:1].tolist()[0]!r} has rows in {ids[first][0]} and again in "
            f"{ids[second][0]}. In a stream, a query's rows must be adjacent: sort them by qid."
        )
