"""Fits of wide dense data, which go through the span of the rows."""

import exact
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd


def wide(n=40, d=300, classes=2):
    rng = np.random.default_rng(n)
    return rng.standard_normal((n, d)) + rng.standard_normal((n, 1)), np.arange(n) % classes


FORMS = {
    "plain": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "frame": pd.DataFrame,
    "off centre": lambda X: X + 1000,
    "repeated rows": lambda X: X[np.arange(len(X)) % 7],
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_minimum_takes_a_few_passes(form, classes):
    X, y = wide(classes=classes)
    X = FORMS[form](X)
    model = fd.LogisticRegression().fit(X, y)
    assert model.converged_
    assert model.n_passes_ < 8
    assert exact.excess(model, np.asarray(X, float), y, 1.0) < 1e-8


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weighted_rows_in_several_tiles_equal_newton_on_all_columns(fit_intercept):
    X, y = wide(300, 700)
    weight = np.arange(300) % 4
    ours, newton = (
        fd.LogisticRegression(solver=solver, fit_intercept=fit_intercept).fit(X, y, weight)
        for solver in ("auto", "newton-cholesky")
    )
    assert ours.route_[0] == "span"
    assert ours.n_passes_ - ours.history_[-1]["passes"] < 1.5  # the descent only confirmed it
    assert ours.objective_ == pytest.approx(newton.objective_, rel=1e-8)


@pytest.mark.parametrize("scale", [1e4, 1e9])
def test_a_column_that_drowns_the_others_in_the_products(scale):
    X, y = wide()
    X[:, 0] *= scale
    model = fd.LogisticRegression().fit(X, y)
    assert exact.excess(model, X, y, 1.0) < 1e-7


def test_steps_in_the_span_count_towards_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fd.LogisticRegression(max_iter=2).fit(*wide())
    assert model.n_iter_[0] == 2
    assert model.history_[-1]["objective"] == pytest.approx(model.objective_)


def test_equal_rows_leave_the_intercept():
    model = fd.LogisticRegression().fit(np.ones((4, 300)), [0, 1, 1, 1])
    assert model.predict_proba(np.ones((1, 300)))[0, 1] == pytest.approx(0.75)


@pytest.mark.parametrize("row", [0, 1])
def test_a_missing_value_is_named(row):
    X, y = wide()
    X[row, 5] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {row}, column 5"):
        fd.LogisticRegression().fit(X, y)
