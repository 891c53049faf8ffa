"""The layout of a table with categories: its numbers, and one small integer for each category."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.deferred import Deferred
from fastdisc._kernels.layouts import Coded, Csr, Entries, Layout, Picked
from fastdisc._rows.caching import cached
from fastdisc._rows.matrices import BlockMatrix, SparseMatrix, counting, places_of
from fastdisc._rows.pool import Pool
from fastdisc._rows.rotation import Rotation
from fastdisc._rows.storage import Rows, Storage, inside
from fastdisc._rows.targets import read_only

confirm_copies = Deferred("coded:confirm_copies")
fill_csr = Deferred("coded:fill_csr")
find_first_hashes = Deferred("coded:find_first_hashes")
hash_rows = Deferred("coded:hash_rows")

_TILE_VALUES, _HASHED_ROWS = 4096, 1 << 15
_NO_POINTERS = read_only(np.empty(0, np.uint64))


def _rows_of(table: Coded, rows: Rows) -> Coded:
    numbers, codes, factors = (read_only(own[rows]) for own in (table[0], *table[2:]))
    return Coded(numbers, table.columns, codes, factors)


def stacked_tables(blocks: Sequence[Coded | Picked], n_columns: int, copy: bool) -> CodedStorage:
    """What some `CodedStorage`s have `read`, as one. A single block is copied only if `copy`."""
    tables = [_rows_of(*own) if isinstance(own, Picked) else own for own in blocks]
    if len(tables) == 1 and not copy:
        return CodedStorage(tables[0], n_columns)
    numbers, columns, *others = zip(*tables, strict=True)
    whole = Coded(np.concatenate(numbers), columns[0], *map(np.concatenate, others))
    return CodedStorage(whole, n_columns)


class CodedMatrix(BlockMatrix):
    """A `Coded`, or `Picked` rows of one.

    Passes, scores and Hessians read the codes. Rarer work takes these rows as a sparse matrix.
    """

    is_sparse, weight_order, costs, passes_for_moments = True, "C", (0.5, 0.5, 1), 3
    has_collinear_columns = True

    @cached
    def _picked(self) -> Picked:
        X = self.arrays
        return X if isinstance(X, Picked) else Picked(X, counting(len(X.codes)))

    @cached
    def _sparse(self) -> SparseMatrix:
        X = self._picked
        room = len(X.rows) * (X.whole.numbers.shape[1] + X.whole.codes.shape[1])
        data, indices = np.empty(room), np.empty(room, np.uint32)
        fill_csr(X, self.n_columns, data, indices, indptr := np.empty(len(X.rows) + 1, np.uint64))
        parts = data[: indptr[-1]], indices[: indptr[-1]], indptr
        return SparseMatrix(Csr(*map(read_only, parts)), self.n_columns)

    @property
    def n_rows(self) -> int:
        return len(self._picked.rows)

    def _for_kernels(self, n_outputs: int) -> tuple[Layout, int]:
        import fastdisc._kernels.coded  # noqa: F401  (registers this layout's products)

        table = self._picked.whole
        width = table.numbers.shape[1] + table.codes.shape[1] + n_outputs
        return self._picked, min(max(_TILE_VALUES // width // 8 * 8, 16), 512)

    def _in_kernel_order(self, weights: np.ndarray) -> np.ndarray:
        return weights[..., 0] if weights.shape[-1] == 1 else weights

    def entries(self) -> Entries:
        (numbers, columns, codes, factors), rows = self._picked
        sparse = codes.reshape(-1), factors.reshape(-1), _NO_POINTERS, codes.shape[1]
        return Entries(*sparse, numbers, columns, rows)

    def rows_holding(self, columns: np.ndarray) -> np.ndarray:
        table, rows = self._picked
        if np.isin(table.columns, columns).any():
            return super().rows_holding(columns)
        found = places_of(columns, table.codes.take(rows, axis=0), self.n_columns)
        return np.unique(found // table.codes.shape[1])

    def rows(self, rows: slice) -> Self:
        return type(self)(self._picked._replace(rows=self._picked.rows[rows]), self.n_columns)

    def columns(self, columns: slice | np.ndarray) -> np.ndarray:
        return self._sparse.columns(columns)

    def dense(self) -> np.ndarray:
        return self._sparse.dense()

    def to_scipy(self) -> sp.csr_array:
        return self._sparse.to_scipy()

    @property
    def stored(self) -> tuple[np.ndarray, Any]:
        return self._sparse.stored

    def with_values(self, values: np.ndarray) -> BlockMatrix:
        return self._sparse.with_values(values)

    def cell_of(self, entry: int) -> tuple[int, int]:
        return self._sparse.cell_of(entry)

    def to_csr(self) -> Csr:
        return self._sparse.arrays

    def add_moments(self, values: np.ndarray, sums: np.ndarray) -> None:
        self._sparse.add_moments(values, sums)

    def pick(self, rows: np.ndarray) -> tuple[BlockMatrix, np.ndarray]:
        table, own = self._picked
        chosen = type(self)(Picked(table, read_only(own[rows.ravel()])), self.n_columns)
        return chosen._sparse, counting(rows.size).view(np.uintp).reshape(rows.shape)

    def compact(self) -> tuple[BlockMatrix, slice | np.ndarray]:
        return self._sparse.compact()


class CodedStorage(Storage):
    """No code of `table` may be above `n_columns`, and no two cells of a row in one column."""

    matrix_type, dtype = CodedMatrix, np.dtype(np.float64)

    def __init__(self, table: Coded, n_columns: int) -> None:
        # Every selection shares `columns`, which would keep a whole mapped chunk in memory.
        table = table._replace(columns=table.columns.copy())
        self._table = Coded(*(read_only(np.require(own, None, ["C", "A"])) for own in table))
        self.shape = len(table.codes), n_columns
        self.dense_columns = self._table.columns
        self.nbytes = sum(array.nbytes for array in table)

    @property
    def row_length(self) -> int:
        return self._table.numbers.shape[1] + self._table.codes.shape[1]

    def read(self, rows: Rows) -> Any:
        if isinstance(rows, slice):
            return _rows_of(self._table, rows)
        return Picked(self._table, inside(rows, self.shape[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return CodedStorage, (self._table, self.shape[1])  # kernels need it aligned and read-only

    def in_place(self) -> Any:
        return self._table

    def rotated(self, rotation: Rotation) -> Storage:
        """Only `dense_columns` can be."""
        numbers = self._table.numbers.astype(float)
        places = (rotation.columns[:, None] == self.dense_columns).argmax(axis=1)
        numbers[:, places] = rotation.of_values(numbers[:, places])
        return CodedStorage(self._table._replace(numbers=numbers), self.shape[1])

    def first_copies(self, rows: np.ndarray, y: np.ndarray, pool: Pool) -> np.ndarray | None:
        if len(rows) >= 2**32:
            return None
        rows, y = inside(rows, self.shape[0]), read_only(np.ascontiguousarray(y))
        hashes, firsts = np.empty(len(rows), np.uint32), np.empty(len(rows), np.intp)

        def add_hashes(start: int) -> None:
            own = slice(start, start + _HASHED_ROWS)
            hash_rows(Picked(self._table, rows[own]), y[own], hashes[own])

        def confirm(start: int) -> None:
            stop = min(start + _HASHED_ROWS, len(rows))
            confirm_copies(Picked(self._table, rows), y, start, stop, firsts)

        pool.map(add_hashes, starts := range(0, len(rows), _HASHED_ROWS))
        find_first_hashes(hashes, np.zeros(1 << len(rows).bit_length(), np.uint32), firsts)
        pool.map(confirm, starts)
        return firsts
