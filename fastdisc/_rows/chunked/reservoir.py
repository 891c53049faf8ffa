"""A sample of bounded size, drawn in one pass over rows whose number and classes are unknown."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.chunked.chunks import Chunk, joined

#: The most that any sample of a stream or a cluster's rows should take.
SAMPLE_BYTES = 1 << 25
# The solver's start takes no more than this share, and wants this many rows a class and column.
_LARGEST_SHARE, _ROWS_PER_COLUMN = 1 / 16, 8
_SLACK = 1.25


class Drawn(NamedTuple):
    """Every row whose random key is below its limit, which is thus its chance."""

    chunk: Chunk
    keys: np.ndarray
    limits: np.ndarray


class Reservoir:
    """A class's limit only ever falls, so the rows already drawn include all that it needs."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._parts: list[tuple[Chunk, np.ndarray, np.ndarray]] = []
        self._places: dict[Any, int] = {}
        self._counts: Counter[int] = Counter()
        self._limits = np.ones(0)
        self._bytes_seen = self._bytes_held = 0
        self._bytes_allowed = _SLACK * SAMPLE_BYTES

    def add(self, chunk: Chunk, labels: list[Any], codes: np.ndarray, width: int) -> None:
        """Row i has the label `labels[codes[i]]`; `width` is that of the model."""
        own = np.array([self._places.setdefault(label, len(self._places)) for label in labels])
        self._counts.update(dict(zip(own.tolist(), np.bincount(codes).tolist(), strict=True)))
        self._bytes_seen += chunk.nbytes
        counts = np.array([self._counts[place] for place in range(len(self._places))])
        share = SAMPLE_BYTES / self._bytes_seen
        least = min(_ROWS_PER_COLUMN * (width + 1), share * counts.mean())
        limits = np.clip(least / counts, min(share, _LARGEST_SHARE), 1)
        limits[: len(self._limits)] = np.minimum(limits[: len(self._limits)], self._limits)
        self._limits = limits

        part = self._within_limits(chunk, self._rng.random(len(chunk)), own[codes])
        if len(part[0]) or not self._parts:
            self._parts.append(part)
            self._bytes_held += part[0].nbytes
        if self._bytes_held > self._bytes_allowed:
            self._prune()

    def _within_limits(
        self, chunk: Chunk, keys: np.ndarray, places: np.ndarray
    ) -> tuple[Chunk, np.ndarray, np.ndarray]:
        rows = np.flatnonzero(keys < self._limits[places])
        return chunk.take(rows), keys[rows], places[rows]

    def _prune(self) -> None:
        for number, part in enumerate(self._parts):
            self._parts[number] = self._within_limits(*part)
        self._parts = [part for part in self._parts if len(part[0])] or self._parts[:1]
        self._bytes_held = sum(part[0].nbytes for part in self._parts)
        self._bytes_allowed = _SLACK * max(self._bytes_held, SAMPLE_BYTES)

    def drawn(self) -> Drawn:
        self._prune()
        chunks, keys, places = zip(*self._parts, strict=True)
        self._parts = []
        return Drawn(joined(chunks), np.concatenate(keys), self._limits[np.concatenate(places)])
