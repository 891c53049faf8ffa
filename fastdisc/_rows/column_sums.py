"""The weighted sum of each column. Where reads are dear, it is found during another pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block, RowSource

if TYPE_CHECKING:
    from fastdisc._rows.chunked.chunks import Chunk, Chunks

Result = TypeVar("Result")


def column_sums(rows: RowSource) -> np.ndarray:
    """Each column's weighted sum, and last the total weight."""

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        block.X.add_transposed_times(np.array(block.weight)[:, None], sums[0][:-1])
        sums[0][-1] += block.weight.sum()

    shape = rows.n_columns + 1, 1
    return rows.for_products(1).reduce(lambda: (np.zeros(shape),), add)[0][:, 0]


class PassingSums:
    """Stands between a source and its chunks, and adds `column_sums` to the first whole pass."""

    found: np.ndarray | None = None

    def __init__(self, view: Callable[[Chunk, Pool], RowSource]) -> None:
        self._view = view

    def fold(
        self,
        chunks: Chunks,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        if self.found is not None:
            return chunks.fold(work, merge, pool)
        view = self._view
        result, self.found = chunks.fold(
            lambda chunk, pool: (work(chunk, pool), column_sums(view(chunk, pool))),
            lambda first, later: (merge(first[0], later[0]), first[1] + later[1]),
            pool,
        )
        return result

    def visit(self, chunks: Chunks, step: Callable[[Chunk], None], pool: Pool, order: Any) -> None:
        if self.found is not None:
            return chunks.visit(step, pool, order)
        sums: Any = 0.0

        def also_summing(chunk: Chunk) -> None:
            nonlocal sums
            step(chunk)
            sums += column_sums(self._view(chunk, pool))

        chunks.visit(also_summing, pool, order)
        self.found = sums
