"""The first pass after a sample saves a pass on ordinary rows, and never costs exactness."""

import exact
import numpy as np
import pytest
import tables
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._training import routes

X, y = tables.ordinary(60_000, 20)


@pytest.fixture
def fit(monkeypatch):
    def fit(X, y, moves, **options):
        monkeypatch.setattr(routes, "MOVING_PASS_LEAST_OPERATIONS", 0 if moves else np.inf)
        monkeypatch.setattr(routes, "NEWTON_MOST_PASS_COST", (0, 0))
        return fd.LogisticRegression(**options).fit(X, y)

    return fit


def test_its_step_lands_nearer_than_a_plain_one_and_counts_as_a_step(fit):
    with pytest.warns(ConvergenceWarning):
        plain, moved = (fit(X, y, moves, max_iter=1, tol=0) for moves in (False, True))
    assert plain.n_iter_ == moved.n_iter_ == len(moved.history_) == 1
    assert moved.n_passes_ == plain.n_passes_
    lowest = exact.minimum(X, y)
    assert 0 < moved.objective_ - lowest < (plain.objective_ - lowest) / 4


def test_no_step_is_taken_if_none_is_allowed(fit):
    with pytest.warns(ConvergenceWarning):
        assert fit(X, y, True, max_iter=0).n_iter_ == 0


@pytest.mark.parametrize("flaw", ["sorted by label", "heavy tails", "rare flag", "sentinels"])
def test_flawed_rows_still_reach_the_minimum(fit, flaw):
    X, y = tables.flawed([flaw], 60_000, 6, 2, 0)
    model = fit(X, y, True)
    assert model.converged_
    assert exact.excess(model, X, y) < 1e-7


@pytest.mark.parametrize(("row", "wasted"), [(0, 0), (2000, 0.5)])
def test_a_part_that_surprises_leaves_the_fit_as_it_was(fit, row, wasted):
    odd = X.copy()
    odd[row] *= 1e4 * np.sign(-(2 * y[row] - 1) * fit(X, y, False).decision_function(X[[row]]))
    plain, moved = fit(odd, y, False), fit(odd, y, True)
    assert moved.n_passes_ == pytest.approx(plain.n_passes_ + wasted, abs=0.01)
    np.testing.assert_allclose(moved.coef_, plain.coef_, atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_in_the_last_part_is_named(fit, value):
    bad = X.copy()
    bad[6000, 3] = value
    with pytest.raises(ValueError, match="row 6000, column 3"):
        fit(bad, y, True)
