"""Finding the rows that repeat others, so that one weighted row can stand for all its copies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc._rows.targets import Targets

if TYPE_CHECKING:
    from fastdisc._rows.memory import MemoryRows

_LEAST_ROWS, _ROWS_FOR_EACH_PROBED = 10_000, 31
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def distinct_rows(
    source: MemoryRows, storage: Storage, most_distinct: float
) -> tuple[Targets, np.ndarray] | None:
    """Their merged targets and places in the storage; None if over this share is distinct."""
    targets = source.targets
    for step in (_ROWS_FOR_EACH_PROBED, 1) if source.n_rows >= _LEAST_ROWS else ():
        rows, own = source.positions(step), targets.take(slice(None, None, step))
        if (firsts := _first_copies(storage, rows, own, source.pool)) is None:
            break
        source.tally.rows += len(rows)
        kept = np.flatnonzero(firsts == np.arange(len(rows)))
        # A probe finds a row's copy only if it holds that too: at least once in 2 * step.
        least_share = (1 - most_distinct) / (2 * step if step > 1 else 1)
        if not most_distinct or len(kept) > (1 - least_share) * len(rows):
            break
        if step == 1:
            return targets.merged(firsts, kept), rows[kept]
    return None


def _first_copies(
    storage: Storage, rows: np.ndarray, targets: Targets, pool: Pool
) -> np.ndarray | None:
    """Copies have the same values, class and offset."""
    y, offset = targets.y, targets.offset
    if offset is None:
        return storage.first_copies(rows, y, pool)
    # A hash stands in for the class and the offset. Rows that it joins wrongly stay apart.
    keys = y.astype(np.uint64)
    for bits in offset.view(np.uint64).T:
        keys = (keys + (bits ^ bits >> np.uint64(32))) * _ODD_MULTIPLIER
    firsts = storage.first_copies(rows, (keys >> np.uint64(33)).astype("i4"), pool)
    if firsts is None:
        return None
    is_copy = (y[firsts] == y) & (offset[firsts] == offset).all(axis=1)
    return np.where(is_copy, firsts, np.arange(len(rows)))
