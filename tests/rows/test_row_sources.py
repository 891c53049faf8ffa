"""Solvers see rows through `RowSource` alone."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import as_storage
from fastdisc._rows.matrices import DenseMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block, RowSource, Tally
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets, read_only
from fastdisc._training.progress import Progress
from fastdisc._training.result import SOLVERS, Settings, Status
from fastdisc._training.solve import minimise


class OneWayRows(RowSource):
    """Like a file: no random access, and each block is spoilt once it has been used."""

    matrix_type, capacity, relabelled, rotated = DenseMatrix, 20_000, None, None

    def __init__(self, X, y, pool):
        self._X, self._y, self.pool, self.tally = X, y.astype(np.int32), pool, Tally()
        (self.n_rows, self.n_columns), self.n_stored = X.shape, X.size

    def _blocks(self):
        self.tally.rows += self.n_rows
        for start in range(0, self.n_rows, 7001):
            X, y = self._X[start : start + 7001].copy(), self._y[start : start + 7001]
            yield Block(DenseMatrix(read_only(X), X.shape[1]), Targets(y).filled(), start)
            X[:] = np.nan

    def class_totals(self, n_classes):
        return np.bincount(self._y), np.bincount(self._y).astype(float)

    def reduce(self, zeros, add):
        sums = zeros()
        for block in self._blocks():
            add(sums, block)
        return sums

    def scan(self, state, step, seed=None):
        for block in self._blocks():
            state = step(state, block)
        return state

    def map(self, function):
        return np.concatenate([function(block) for block in self._blocks()])

    def sample(self, chances, rng):
        rows, _ = self.collect(lambda b: (np.flatnonzero(rng.random(len(b.y)) < chances[b.y]), 0))
        return rows.select(np.arange(rows.n_rows), 1 / chances[rows.map(lambda block: block.y)])

    def collect(self, choose):
        kept, notes = [], []
        for block in self._blocks():
            rows, note = choose(block)
            kept.append([part[rows] for part in (block.X.dense(), block.y, block.weight)])
            notes.append(note)
        X, y, weight = map(np.concatenate, zip(*kept, strict=True))
        return MemoryRows(DenseStorage(X), self.pool, Targets(y, weight), tally=self.tally), notes


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("d", "loss"), [(10, Logistic()), (25, Softmax(4))])
def test_a_new_source_needs_no_change_to_a_solver(solver, d, loss):
    X, y = tables.flawed(["units", "rare flag", "sorted by label"], 45_000, d, loss.n_classes, 0)
    with Pool() as pool:
        objective = LinearObjective(OneWayRows(X, y, pool), loss, Penalty(1.0), True)
        settings = Settings(solver, 1e-8, 200, np.random.default_rng(0))
        solution = minimise(objective, None, settings, Progress(objective.rows))
    assert solution.status is Status.CONVERGED
    found = exact.objective(X, y, solution.x[:-1].T, solution.x[-1])
    assert found == pytest.approx(exact.minimum(X, y), rel=1e-7)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csr_array])
def test_passes_visit_each_row_once_and_samples_are_unbiased(container):
    y = (np.arange(100_000) % 1000 == 0).astype(np.int32)
    with Pool(2) as pool:
        rows = MemoryRows(as_storage(container(np.ones((100_000, 3))), pool), pool, Targets(y))
        positions = rows.map(lambda block: block.start + np.arange(len(block.y)))
        scanned = rows.scan([], lambda starts, block: [*starts, block.start])
        (reduced,) = rows.reduce(lambda: ([],), lambda sums, block: sums[0].append(block.start))
        assert rows.tally.rows == 300_000
        counts, weights = rows.sample(np.array([0.05, 1]), np.random.default_rng(0)).class_totals(2)
    np.testing.assert_array_equal(positions, np.arange(100_000))
    assert scanned == reduced == sorted(set(scanned))
    assert len(scanned) > 2
    assert counts == pytest.approx([5000, 100], rel=0.1)
    assert weights == pytest.approx([99_900, 100], rel=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scattered_rows_are_gathered_within_bounds(dtype):
    rng = np.random.default_rng(0)
    X, rows = rng.random((3000, 37), dtype), rng.integers(3000, size=2000)
    assert DenseStorage(X).read(rows).tolist() == [X[row].tolist() for row in rows]
    for outside in (3000, -3001):
        with pytest.raises(IndexError):
            DenseStorage(X).read(np.append(rows, outside))
