"""Linear algebra on one block or on a whole source, behind one interface."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdisc._kernels.algebra import times
from fastdisc._kernels.products import Csr, Matrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.storage import read_only

#: Takes a matrix, values for each of its rows, and the sums to add to.
Adder = Callable[[Matrix, np.ndarray, np.ndarray], None]


class BlockTable(NamedTuple):
    X: Matrix
    n_columns: int

    def times(self, weights: np.ndarray) -> np.ndarray:
        return times(self.X, weights)

    def columns(self, strip: slice) -> np.ndarray:
        if not isinstance(self.X, Csr):
            return self.X[:, strip]
        return times(self.X, np.eye(self.n_columns, strip.stop - strip.start, -strip.start))

    def add(self, adder: Adder, values: np.ndarray, sums: np.ndarray) -> None:
        adder(self.X, values, sums)

    def pick(self, rows: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """A matrix that holds these rows, and their positions in it."""
        return self.X, read_only(rows.astype(np.uintp))


class WholeTable(NamedTuple):
    rows: MemoryRows

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.rows.map(lambda block: times(block.X, weights))

    def columns(self, strip: slice) -> np.ndarray:
        return self.rows.map(lambda block: BlockTable(block.X, self.rows.n_columns).columns(strip))

    def add(self, adder: Adder, values: np.ndarray, sums: np.ndarray) -> None:
        def add_block(own: tuple[np.ndarray], block: Block) -> None:
            adder(block.X, values[block.start : block.start + len(block.y)], own[0])

        sums += self.rows.reduce(lambda: (np.zeros(sums.shape),), add_block)[0]

    def pick(self, rows: np.ndarray) -> tuple[Matrix, np.ndarray]:
        distinct, positions = np.unique(rows, return_inverse=True)
        return self.rows.read(distinct), read_only(positions.reshape(rows.shape).astype(np.uintp))


Table = BlockTable | WholeTable
