"""A sparse copy of the rows by column, and the products of rows with rows that it makes cheap."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from fastdisc._kernels.online.rowwise import aligned_zeros
from fastdisc._kernels.products import Csr
from fastdisc._kernels.simd.lanes import WIDTH
from fastdisc._kernels.solver import coordinates
from fastdisc._kernels.solver.overlaps import N_FIELDS, times_overlaps
from fastdisc._rows.matrices import SparseMatrix
from fastdisc._rows.memory import MemoryRows

_LEAST_VALUES_IN_A_PART, _MOST_TASKS = 1 << 17, 8
_VALUES_IN_A_READ = 1 << 20


def transposed(rows: MemoryRows) -> Csr:
    """A copy of the values by columns, each cell once."""
    rows = rows.without_repeats()
    # Each task takes a stretch of the rows, and has a count for every column.
    affordable = rows.n_stored // max(_VALUES_IN_A_READ, 8 * rows.n_columns)
    n_tasks = max(min(affordable, rows.pool.n_threads, _MOST_TASKS), 1)
    counts = np.zeros((n_tasks, rows.n_columns), np.uint64)

    def reads(task: int) -> Iterator[tuple[Csr, int]]:
        first, end = (rows.n_rows * edge // n_tasks for edge in (task, task + 1))
        step = max(_VALUES_IN_A_READ * rows.n_rows // max(rows.n_stored, 1), 1)
        for start in range(first, end, step):
            rows.pool.check_abandoned()
            yield rows.read(slice(start, min(start + step, end))).to_csr(), start

    def count(task: int) -> None:
        for X, _ in reads(task):
            coordinates.count_columns(X, counts[task])

    def fill(task: int) -> bool:
        places = ends[task] - counts[task]
        fitted = all(coordinates.fill_columns(*read, by_column, places) for read in reads(task))
        return fitted and np.array_equal(places, ends[task])

    rows.tally.rows += 2 * rows.n_rows
    rows.pool.map(count, range(n_tasks))
    indptr = np.zeros(rows.n_columns + 1, np.uint64)
    index_type = "u4" if rows.n_rows < 2**31 else "u8"
    counts.sum(axis=0).cumsum(out=indptr[1:])
    ends = indptr[:-1] + counts.cumsum(axis=0)
    by_column = Csr(np.zeros(indptr[-1]), np.zeros(indptr[-1], index_type), indptr)
    if not all(rows.pool.map(fill, range(n_tasks))):
        raise ValueError("X changed during the fit.")
    return by_column


class Overlaps:
    """The matrix X diag(weights) X', for values that are laid out as outputs by rows."""

    def __init__(self, rows: MemoryRows, n_outputs: int, weights: np.ndarray | None = None) -> None:
        self._rows = rows
        self.X = rows.read(slice(0, rows.n_rows)).to_scipy()
        columns = self.X.T.tocsr()  # unlike `transposed`, this has nothing to compile
        if weights is not None:
            columns.data = columns.data * np.sqrt(weights).repeat(np.diff(columns.indptr))
        # A loop as long as the last one has its end predicted, which saves a third of the time.
        columns = columns[np.diff(columns.indptr).argsort(kind="stable")]
        data, indices, indptr = SparseMatrix.of(columns.astype(float, copy=False)).arrays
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
