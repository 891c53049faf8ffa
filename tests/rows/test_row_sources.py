"""Solvers see rows through `RowSource` alone."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._rows.containers import as_storage
from fastdisc._rows.matrices import DenseMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block, RowSource, Tally
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets, read_only
from fastdisc._training.directions import SOLVERS
from fastdisc._training.solve import Settings, Status, minimise
from fastdisc._training.starts.sample import RowStart


class OneWayRows(RowSource):
    """Like a file: no random access, and each block is spoilt once it has been used."""

    matrix_type, capacity, relabelled = DenseMatrix, 20_000, None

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
            kept.append([part[rows] for part in (block.X.dense(), *block.targets)])
            notes.append(note)
        X, y, weight = map(np.concatenate, zip(*kept, strict=True))
        return MemoryRows(DenseStorage(X), self.pool, Targets(y, weight), tally=self.tally), notes


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("d", "loss"), [(10, Logistic()), (25, Softmax(4))])
def test_a_new_source_needs_no_change_to_a_solver(solver, d, loss):
    X, y = tables.flawed(["units", "rare flag", "sorted by label"], 45_000, d, loss.n_classes, 0)
    with Pool() as pool:
        objective = LinearObjective(OneWayRows(X, y, pool), loss, 1.0, True)
        settings = Settings(solver, 1e-8, 200, np.random.default_rng(0))
        solution = minimise(objective, None, settings, lambda value: None)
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


def test_interleaved_parts_hold_every_row_once():
    with Pool() as pool:
        rows = MemoryRows(DenseStorage(np.zeros((400_001, 3))), pool)
        parts = rows.interleaved(3)

        def add(sums, block):
            sums[0].extend(range(block.start, block.start + len(block.y)))

        seen = [part.reduce(lambda: ([],), add)[0] for part in parts]
    assert [len(own) for own in seen] == [part.n_rows for part in parts]
    assert len(parts) == 3
    assert rows.tally.rows == rows.n_rows
    np.testing.assert_array_equal(np.sort(np.concatenate(seen)), np.arange(rows.n_rows))


class TestMovingFirstPass:
    @staticmethod
    def never_deal(n_rows, monkeypatch):
        interleaved = MemoryRows.interleaved
        monkeypatch.setattr(
            MemoryRows,
            "interleaved",
            lambda rows, most: interleaved(rows, most * (rows.n_rows < n_rows)),
        )

    @staticmethod
    def start(X, y, loss, n_jobs=None):
        """The start's point and passes, and the minimum."""
        with Pool(n_jobs) as pool:
            rows = MemoryRows(DenseStorage(X), pool, Targets(y.astype(np.int32)))
            objective = LinearObjective(rows, loss, 1.0, True)
            point = RowStart(objective, None, np.random.default_rng(0)).point
            passes = rows.tally.rows / rows.n_rows
            assert point.value == objective.value_and_gradient(point.x)[0]
            settings = Settings("auto", 1e-12, 100, np.random.default_rng(0))
            return point, passes, minimise(objective, point.x, settings, lambda _: None).value

    @pytest.mark.parametrize("loss", [Logistic(), Softmax(3)])
    def test_it_beats_a_plain_step(self, loss, monkeypatch):
        X, y = tables.ordinary(300_000, 30, loss.n_classes)
        point, _, minimum = self.start(X, y, loss)
        np.testing.assert_array_equal(self.start(X, y, loss, n_jobs=1)[0].x, point.x)
        self.never_deal(len(y), monkeypatch)
        with Pool() as pool:
            objective = LinearObjective(
                MemoryRows(DenseStorage(X), pool, Targets(y.astype(np.int32))), loss, 1.0, True
            )
            plain = RowStart(objective, None, np.random.default_rng(0))
            stepped = plain.point.x - plain.preconditioner.solve(plain.point.gradient)
            assert point.value - minimum < (objective.value_and_gradient(stepped)[0] - minimum) / 3

    def test_it_gives_up_early_on_unlike_parts(self, monkeypatch):
        X, y = tables.ordinary(300_000, 30, 2)
        with Pool() as pool:
            first = MemoryRows(DenseStorage(X), pool).interleaved(8)[0]
            for rows in first._blocks:
                y[rows] = 1
        point, passes, _ = self.start(X, y, Logistic())
        self.never_deal(len(y), monkeypatch)
        plain, plain_passes, _ = self.start(X, y, Logistic())
        np.testing.assert_array_equal(point.x, plain.x)
        assert plain_passes < passes < plain_passes + 1 / 4
