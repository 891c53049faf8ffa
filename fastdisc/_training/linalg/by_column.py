"""A sparse copy of the rows by column, and the products of rows with rows that it makes cheap."""

from __future__ import annotations

import math
from itertools import pairwise, product

import numpy as np
import scipy.sparse as sp

from fastdisc._kernels.algebra import count_rows
from fastdisc._kernels.online.rowwise import aligned_zeros
from fastdisc._kernels.products import Csr, Matrix
from fastdisc._kernels.simd.lanes import WIDTH
from fastdisc._kernels.solver import coordinates
from fastdisc._kernels.solver.overlaps import N_FIELDS, times_overlaps
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.storage import read_only

_LEAST_VALUES_IN_A_PART, _MOST_TASKS = 1 << 17, 8


def transposed(rows: MemoryRows) -> Csr:
    """A copy of the values by columns, each cell once."""
    rows = rows.without_repeats()

    def count(sums: tuple[np.ndarray], block: Block) -> None:
        coordinates.count_columns(_as_csr(block.X), sums[0][1:])

    def fill(ends: np.ndarray, block: Block) -> np.ndarray:
        if not coordinates.fill_columns(_as_csr(block.X), block.start, by_column, ends):
            raise ValueError("X changed during the fit.")
        return ends

    (counts,) = rows.reduce(lambda: (np.zeros(rows.n_columns + 1, np.int64),), count)
    indptr, index_type = counts.cumsum().view(np.uint64), "u4" if rows.n_rows < 2**31 else "u8"
    by_column = Csr(np.zeros(indptr[-1]), np.zeros(indptr[-1], index_type), indptr)
    rows.scan(indptr[:-1].copy(), fill)
    return by_column


def _as_csr(X: Matrix) -> Csr:
    if isinstance(X, Csr):
        return X
    sparse = sp.csr_array(X)
    parts = sparse.data, sparse.indices.astype(np.uint32), sparse.indptr.astype(np.uint64)
    return Csr(*map(read_only, parts))


def as_scipy(X: Matrix, width: int) -> sp.csr_array:
    if not isinstance(X, Csr):
        return sp.csr_array(X)
    entries = slice(int(X.indptr[0]), int(X.indptr[-1]))
    signed = f"i{X.indices.itemsize}"
    parts = (
        X.data[entries],
        X.indices[entries].view(signed),
        (X.indptr - X.indptr[0]).astype(signed),
    )
    return sp.csr_array(parts, shape=(count_rows(X), width))


class Overlaps:
    """The matrix X X', for values that are laid out as outputs by rows."""

    def __init__(self, rows: MemoryRows, n_outputs: int) -> None:
        self._rows = rows
        self.X = as_scipy(rows.read(slice(0, rows.n_rows)), rows.n_columns)
        columns = self.X.T.tocsr()  # unlike `transposed`, this has nothing to compile
        # A loop as long as the last one has its end predicted, which saves a third of the time.
        columns = columns[np.diff(columns.indptr).argsort(kind="stable")]
        data, indices, indptr = _as_csr(columns.astype(float, copy=False))
        used = indptr[:-1][np.diff(indptr) > 0].astype(np.intp)
        squares = np.add.reduceat(np.square(data), used)
        #: The largest column's squares over the median one's. NaN if any value is.
        self.imbalance = float(squares.max() / np.median(squares))
        firsts = range(0, n_outputs, WIDTH)
        wanted = min(len(data) // _LEAST_VALUES_IN_A_PART, _MOST_TASKS / len(firsts))
        n_parts = 1 << int(math.log2(max(wanted, 1)))
        edges = indptr.searchsorted(np.linspace(0, len(data), n_parts + 1))
        parts = [Csr(data, indices, indptr[start : stop + 1]) for start, stop in pairwise(edges)]
        self._parts = np.empty((n_parts, n_outputs, rows.n_rows))
        shape = (rows.n_rows, N_FIELDS, WIDTH)[: 2 + (n_outputs > 1)]
        self._tasks = [
            (slice(first, first + WIDTH), part, aligned_zeros(*shape), out)
            for first, (part, out) in product(firsts, zip(parts, self._parts, strict=True))
        ]

    def times(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        def run(task: tuple[slice, Csr, np.ndarray, np.ndarray]) -> None:
            outputs, part, table, own = task
            times_overlaps(part, values[outputs], table, own[outputs])

        rows = self._rows
        rows.pool.check_abandoned()
        rows.tally.rows += rows.n_rows
        rows.pool.map(run, self._tasks)
        return np.asarray(self._parts.sum(axis=0, out=out))
