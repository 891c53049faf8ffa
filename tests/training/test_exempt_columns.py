"""Confirming unpenalised weights on wide sparse rows, without a whole Hessian."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import fastdisc as fd
from fastdisc._objectives import costs
from fastdisc._rows.matrices import SparseMatrix


def words(largest=1.0):
    """Twenty rare columns come first, and the first of them holds the value `largest`."""
    rng = np.random.default_rng(0)
    X = (rng.random((4000, 200)) < np.repeat([0.005, 0.05], [20, 180])) * 0.3
    y = X @ rng.normal(0, 2, 200) + rng.logistic(size=len(X)) > 0
    X[np.flatnonzero(X[:, 0])[0], 0] = largest
    return sp.csr_array(X), y


@pytest.mark.parametrize("n_columns", [1, 3, 20])
def test_the_rows_that_hold_some_columns(n_columns):
    X, columns = words()[0][:, :40], np.arange(n_columns)
    found = SparseMatrix.of(X).rows_holding(columns)
    np.testing.assert_array_equal(found, np.flatnonzero(X[:, columns].sum(axis=1)))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("exempt", "largest"), [(1, 1), (12, 1), (1, 1e6), (1, -1e6)])
def test_a_few_rows_confirm_them_as_all_would(exempt, largest, fit_intercept, monkeypatch):
    (X, y), factors = words(largest), 1.0 * (np.arange(200) >= exempt)

    def fit(**options):
        model = fd.LogisticRegression(penalty_factor=factors, fit_intercept=fit_intercept)
        return model.set_params(**options).fit(X, y)

    with warnings.catch_warnings():  # at this `tol` the outlier's row can pass for separable
        warnings.filterwarnings("ignore", "Some rows are perfectly separable")
        lowest = fit(solver="newton-cholesky", tol=1e-14).objective_
    monkeypatch.setattr(costs, "MOST_PARAMETERS", 10)
    monkeypatch.setattr("fastdisc._training.routes.SPARSE_MOST_ENTRIES_PER_VALUE", 0)
    model = fit(solver="lbfgs")
    monkeypatch.setattr("fastdisc._training.exempt_columns._MOST_SHARE", 0)
    by_all_rows = fit(solver="lbfgs")
    assert model.route_ == ("constant", "diagonal", "lbfgs")
    assert model.objective_ < lowest * (1 + 1e-8)
    assert model.n_passes_ < by_all_rows.n_passes_ - 1
