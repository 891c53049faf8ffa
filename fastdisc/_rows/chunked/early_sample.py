"""Picks the rows of a calibrated sample while a table is encoded, which spares the fit a pass.

A row's chance follows the rarity of its levels, here by the counts so far. Those can mislead, as in
a table that is sorted by its levels' frequency. So the picks are judged by the final counts, and
are given up if they are too many or lack rare rows. The fit then draws in a pass of its own.
"""

from __future__ import annotations

import numpy as np

from fastdisc._rows.chunked.calibration import Drawing, Picks, level_counts
from fastdisc._rows.chunked.chunks import Chunk, joined
from fastdisc._rows.chunked.stream_chunks import kept_rows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets

#: The picks may be this many times the rows that were asked for.
_MOST_EXCESS = 1.1
#: Rows that had under half of their due chance may be this share of the due sample.
_MOST_SLIGHTED = 0.1


class EarlySample:
    """Of about `count` of the `n_rows`, whose chunks must come in order. Valid while `pool` is."""

    def __init__(self, count: int, n_rows: int, n_columns: int, pool: Pool) -> None:
        self.count, self._pool, self._n_picked = count, pool, 0
        self._counts, self._totals = np.zeros((2, n_columns + 1))
        self._draw = Drawing(self._counts, count, n_rows, 0)
        # Each chunk's picks, with their chances and their rarity as it seemed at the time.
        self._kept = kept_rows(pool)

    @property
    def _has_too_many(self) -> bool:
        return self._n_picked > _MOST_EXCESS * self.count

    def add(self, chunk: Chunk, weight: np.ndarray | None, counts: np.ndarray) -> None:
        """`counts` are the chunk's `level_counts`."""
        if self._has_too_many:
            return
        rows = MemoryRows(chunk.storage, self._pool, Targets(weight=weight))
        self._counts += counts
        self._totals += counts if weight is None else level_counts(rows, is_weighted=True)
        self._draw.recount(self._counts)
        places, chances = self._draw(rows, range(chunk.positions[0], chunk.positions[-1] + 1))
        picked = chunk.take(places)
        self._kept.keep((picked, chances, self._rarity_of(picked)), picked.nbytes)
        self._n_picked += len(places)

    def _rarity_of(self, chunk: Chunk) -> np.ndarray:
        return self._draw.rarity_of(MemoryRows(chunk.storage, self._pool))

    def taken(self) -> Picks | None:
        """Once, after the last chunk. None if the picks cannot stand for a draw by all counts."""
        picks, slighted = Picks([], [], self._totals), 0.0
        for chunk, chances, rarity_then in () if self._has_too_many else self._kept:
            picks.chunks.append(joined([chunk]))  # a copy, as each mapping holds a file descriptor
            picks.chances.append(chances.copy())
            # So many rows of the due sample are like this one.
            due = np.minimum(self._rarity_of(chunk) / np.maximum(rarity_then, 1e-300), 1 / chances)
            slighted += due[due > 2].sum()
        self._kept.close()
        return picks if picks.chunks and slighted <= _MOST_SLIGHTED * self.count else None
