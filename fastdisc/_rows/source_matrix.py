"""All the rows in memory, with the products of one block's matrix. Each product is a pass."""

from __future__ import annotations

from functools import partialmethod

import numpy as np

from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.targets import read_only


class SourceMatrix:
    def __init__(self, rows: MemoryRows) -> None:
        self._rows = rows

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self._rows.map(lambda block: block.X.times(weights))

    def columns(self, columns: slice) -> np.ndarray:
        return self._rows.map(lambda block: block.X.columns(columns))

    def _add(self, method: str, values: np.ndarray, sums: np.ndarray) -> None:
        def add(own: tuple[np.ndarray], block: Block) -> None:
            getattr(block.X, method)(values[block.start : block.start + len(block.y)], own[0])

        sums += self._rows.reduce(lambda: (np.zeros(sums.shape),), add)[0]

    add_transposed_times = partialmethod(_add, "add_transposed_times")
    add_moments = partialmethod(_add, "add_moments")
    add_squares = partialmethod(_add, "add_squares")

    def float64_rows(self) -> None:
        return None

    def pick(self, rows: np.ndarray) -> tuple[BlockMatrix, np.ndarray]:
        distinct, positions = np.unique(rows, return_inverse=True)
        return self._rows.read(distinct), read_only(positions.reshape(rows.shape).astype(np.uintp))


AnyMatrix = BlockMatrix | SourceMatrix
