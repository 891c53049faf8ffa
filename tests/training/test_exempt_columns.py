"""Confirming unpenalised weights on wide sparse rows, without a whole Hessian."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import fastdisc as fd
from fastdisc._kernels.layouts import Coded
from fastdisc._objectives import costs
from fastdisc._rows.coded import CodedMatrix, CodedStorage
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


def levels():
    """Two columns with few rows to a level, and a number."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3000, size=(9000, 3)), columns=["user", "item", "price"])
    y = rng.normal(size=3000)[X["user"]] + rng.logistic(size=len(X)) > 0
    return X.assign(price=X["price"] / 3000), y, fd.basis.Table(categorical=["user", "item"])


@pytest.mark.parametrize("columns", [[1], [1, 5, 8], [0], [0, 1], list(range(1, 10))])
def test_the_rows_of_a_table_that_hold_some_columns(columns):
    rng, no_factors = np.random.default_rng(0), np.empty((300, 0))
    codes = rng.integers([1, 6], [6, 11], (300, 2), dtype=np.uint32)  # 10 stands for no level
    table = Coded(rng.normal(size=(300, 1)), np.zeros(1, np.uint32), codes, no_factors)
    X = CodedMatrix(CodedStorage(table, 10).read(rng.permutation(300)[:200]), 10)
    expected = np.flatnonzero(X.dense()[:, columns].any(axis=1))
    np.testing.assert_array_equal(X.rows_holding(np.array(columns)), expected)


def test_a_few_rows_of_a_table_confirm_its_unpenalised_levels(monkeypatch):
    X, y, basis = levels()
    names, shares = basis.fit(X).get_feature_names_out(), pd.Series(y).groupby(X["user"]).mean()
    is_exempt = np.isin(names, [f"user={user}" for user in shares.index[shares == 0.5][:5]])
    model = fd.LogisticRegression(basis=basis, penalty_factor=1.0 * ~is_exempt)
    found, lowest = clone(model).fit(X, y), clone(model).set_params(tol=1e-13).fit(X, y).objective_
    monkeypatch.setattr("fastdisc._training.exempt_columns._MOST_SHARE", 0)
    assert found.route_[0] == "newton-on-levels"
    assert found.objective_ < lowest * (1 + 1e-8)
    assert found.n_passes_ < model.fit(X, y).n_passes_ - 1
