"""The first pass over batches whose y holds soft labels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.first_pass import describe, expanded, has_sound_offset
from fastdisc._inputs.offsets import as_offset
from fastdisc._inputs.shares import Shares, class_factors
from fastdisc._rows.chunked.chunks import Chunk, Chunks
from fastdisc._rows.chunked.reservoir import Reservoir
from fastdisc._rows.chunked.source import ChunkedRows, Extent
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool


class _Findings(NamedTuple):
    extent: Extent
    attributes: dict[str, Any]
    counts: np.ndarray
    weights: np.ndarray
    has_offset: bool

    def merge(self, later: _Findings) -> _Findings:
        if len(later.counts) != len(self.counts):
            raise ValueError(
                f"The shares are for {len(later.counts)} classes, but for {len(self.counts)} in "
                "earlier batches."
            )
        counts, weights = self.counts + later.counts, self.weights + later.weights
        return self._replace(extent=self.extent + later.extent, counts=counts, weights=weights)


def first_pass_of_shares(
    shares: Shares, chunks: Chunks, basis: Any, class_weight: Any, pool: Pool
) -> tuple[ChunkedRows, dict[str, Any]]:
    """As `first_pass`."""
    reservoir = Reservoir() if chunks.is_local else None
    shares = shares.without_values()

    def look(chunk: Chunk, pool: Pool) -> _Findings:
        extent, attributes = describe(chunk, basis, pool)
        targets = shares.targets(chunk.y, chunk.weight, len(chunk))
        weights = targets.share_totals()
        if reservoir is not None:
            present, codes = np.unique(targets.y, return_inverse=True)
            reservoir.add(chunk, present.tolist(), codes, extent.n_columns)
        counts = np.bincount(targets.y, minlength=len(weights))
        return _Findings(extent, attributes, counts, weights, has_sound_offset(chunk))

    found = chunks.fold(look, _Findings.merge, pool)
    classes = shares.classes(n_classes := len(found.counts))
    factors = class_factors(class_weight, classes, found.weights)
    attributes = found.attributes | {"classes_": classes}

    def view(chunk: Chunk, pool: Pool) -> MemoryRows:
        targets = shares.targets(chunk.y, chunk.weight, len(chunk))
        targets = targets._replace(offset=as_offset(chunk.offset, len(chunk), n_classes))
        targets = targets if factors is None else targets.relabelled(np.arange(n_classes), factors)
        return MemoryRows(expanded(chunk, attributes), pool, targets)

    totals = found.counts, found.weights * (1 if factors is None else factors)
    drawn = None if reservoir is None else reservoir.drawn()
    rows = ChunkedRows(chunks, view, found.extent, pool, totals, drawn)
    rows.has_offset = found.has_offset
    return rows, attributes
