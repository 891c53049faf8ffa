"""An expansion works on the blocks of any row source."""

import pickle

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures
from test_row_sources import OneWayRows

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic
from fastdisc._rows.expanded import ExpandedRows
from fastdisc._rows.inputs import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._training.batch import Ending, Settings, minimise
from fastdisc.basis import Log, Polynomial

X, y = tables.ordinary(30_000, 12)
X[np.abs(X) < 0.3] = 0
COLUMNS = [11, *range(1, 10)]
WIDE = PolynomialFeatures(include_bias=False).fit_transform(X[:, COLUMNS])


def in_memory(container):
    return lambda X, y, pool: MemoryRows(as_storage(container(X), pool), pool, y.astype(np.int32))


SOURCES = {"one way": OneWayRows, "dense": in_memory(np.asarray), "csr": in_memory(sp.csr_array)}


def expanded_rows(source, pool, X=X, basis=None):
    expansion = (basis or Polynomial(columns=COLUMNS)).fit(X[:5])._expansion(X.shape[1])
    return ExpandedRows(SOURCES[source](X, y, pool), pickle.loads(pickle.dumps(expansion)))


def values(rows):
    return rows.map(lambda block: np.array(block.X))


@pytest.mark.parametrize("source", SOURCES)
def test_passes_see_the_expanded_rows_in_small_blocks(source):
    def note(sums, block):
        assert_array_equal(block.X, WIDE[block.start : block.start + len(block.y)])
        sums[0].append(block.X.size)

    def choose(block):
        return np.flatnonzero(block.X[:, -1] > 1), block.start

    with Pool(2) as pool:
        rows = expanded_rows(source, pool)
        (sizes,) = rows.reduce(lambda: ([],), note)
        assert_array_equal(values(rows), WIDE)
        assert rows.tally.rows == 2 * len(X)
        sample, starts = rows.collect(choose)
        assert_array_equal(values(sample), WIDE[WIDE[:, -1] > 1])
        assert_array_equal(sample.map(lambda block: block.y), y[WIDE[:, -1] > 1])
        assert rows.collect(lambda block: (np.empty(0, int), None))[0].n_rows == 0
    assert sum(sizes) == rows.n_stored
    assert max(sizes) <= 1 << 18
    assert len(set(starts)) == len(sizes)


@pytest.mark.parametrize("source", ["dense", "csr"])
def test_a_shuffled_scan_keeps_the_sources_order(source):
    def visit(seen, block):
        return [*seen, np.c_[block.X[block.turns()], block.y]]

    with Pool() as pool:
        found = np.vstack(expanded_rows(source, pool).scan([], visit, seed=3))
        expected = np.vstack(SOURCES["dense"](WIDE, y, pool).scan([], visit, seed=3))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("source", SOURCES)
def test_the_solver_reaches_the_minimum(source):
    with Pool() as pool:
        objective = LinearObjective(expanded_rows(source, pool), Logistic(), 1.0, True)
        settings = Settings("auto", 1e-8, 200, np.random.default_rng(0))
        solution = minimise(objective, None, settings, lambda value: None)
    assert solution.ending is Ending.CONVERGED
    found = exact.objective(WIDE, y, solution.x[:-1].T, solution.x[-1])
    assert_allclose(found, exact.minimum(WIDE, y), rtol=1e-7)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "read",
    [
        values,
        lambda rows: rows.scan(None, lambda state, block: None, seed=0),
        lambda rows: rows.thin(np.array([0.01, 1]), np.random.default_rng(0)),
    ],
    ids=["map", "shuffled", "thin"],
)
def test_a_bad_row_is_named_by_its_place_in_the_source(read, source):
    spoilt, row = X.copy(), np.flatnonzero(y)[-1]
    spoilt[row, 4] = -200
    with Pool() as pool, pytest.raises(ValueError, match=f"row {row}, column 4"):
        read(expanded_rows(source, pool, spoilt, Log(100)))
