"""Fits of wide sparse data, which go through the rows' scores."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import SquaredHinge, cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets
from fastdisc._training import routes
from fastdisc._training.linalg import by_column
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings
from fastdisc._training.starts.base import Request
from fastdisc._training.starts.score_space import ScoreSpace
from fastdisc.reference._svc import fit_svc, svc_objective


def counts(n=40, d=130, classes=2):
    rng = np.random.default_rng(n)
    rates = rng.lognormal(size=(n, 1)) * 6 / np.arange(1, d + 1)
    return sp.csr_array(rng.poisson(rates).astype(float)), np.arange(n, dtype=np.int32) % classes


def halved_cells(X):
    return sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)


FORMS = {
    "plain": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "repeated cells": halved_cells,
    "repeated rows": lambda X: X[np.arange(X.shape[0]) % 7],
    "empty rows": lambda X: sp.csr_array(X * (np.arange(X.shape[0]) % 5 > 0)[:, None]),
}


@pytest.fixture
def solve(monkeypatch):
    """The start alone, since the descent that follows it would mend any error."""
    monkeypatch.setattr(routes, "SCORES_LEAST_PASSES", np.inf)

    def solve(X, y, loss, C, weight=None, fit_intercept=True):
        with Pool() as pool, np.errstate(all="ignore"):
            rows = MemoryRows(as_storage(X, pool), pool, Targets(y, weight))
            objective = LinearObjective(rows, loss, Penalty(1 / C), fit_intercept)
            request = Request(objective, Settings("auto", 1e-10, 100, None), Progress(rows), None)
            return ScoreSpace(request).guess(request).x if ScoreSpace.applies(request) else None

    return solve


@pytest.mark.parametrize("least", [1 << 17, 20])
@pytest.mark.parametrize("n_outputs", [1, 2, 8, 9, 20])
@pytest.mark.parametrize("form", FORMS)
def test_overlaps_equal_the_dense_product(form, n_outputs, least, monkeypatch):
    monkeypatch.setattr(by_column, "_LEAST_VALUES_IN_A_PART", least)
    X, chosen = FORMS[form](counts()[0]), np.r_[3:30, 39, 3]
    values = np.random.default_rng(0).normal(size=(n_outputs, len(chosen)))
    with Pool() as pool:
        overlaps = by_column.Overlaps(
            MemoryRows(as_storage(X, pool), pool).select(chosen), n_outputs
        )
        overlaps.times(values**2)
        product = overlaps.times(values)
    dense = X.toarray()[chosen].astype(float)
    np.testing.assert_allclose(product, values @ dense @ dense.T, rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("C", [1, 1000])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_start_is_the_minimum(form, classes, C, solve):
    X, y = counts(classes=classes)
    X = FORMS[form](X)
    x = solve(X, y, cross_entropy(classes), C)
    found = exact.objective(X.toarray().astype(float), y, x[:-1].T, x[-1], C)
    assert found == pytest.approx(exact.minimum(X, y, C), rel=1e-9)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 9])
@pytest.mark.parametrize("is_hinge", [False, True])
def test_weighted_rows_against_the_reference(is_hinge, classes, fit_intercept, solve):
    X, y = counts(27, 40, classes)
    weight = np.arange(27) % 4 / 2
    loss, fit, objective = cross_entropy, fd.reference.fit_logistic, fd.reference.logistic_objective
    if is_hinge:
        loss, fit, objective = SquaredHinge, fit_svc, svc_objective
    x = solve(X, y, loss(classes), 2.0, weight, fit_intercept)
    data, settings = (X.toarray().tolist(), y.tolist()), (2.0, weight.tolist())
    lowest = objective(*data, *fit(*data, *settings, fit_intercept=fit_intercept), *settings)
    found = objective(*data, x[:-1].T.tolist(), x[-1].tolist(), *settings)
    assert found == pytest.approx(lowest, rel=1e-9)
    assert x[-1].any() == fit_intercept


@pytest.mark.parametrize("scale", [1e4, 1e9])
def test_a_column_that_drowns_the_others_is_left_to_the_descent(scale, solve):
    X, y = counts()
    X = sp.csr_array(X * np.r_[scale, np.ones(129)])
    assert solve(X, y, cross_entropy(2), 1.0) is None
    assert exact.excess(fd.LogisticRegression().fit(X, y), X, y) < 1e-7


@pytest.mark.parametrize("C", [1e8, 1e13, 1e16, 1e30])
@pytest.mark.parametrize("classes", [2, 3, 10])
def test_a_very_weak_penalty_does_not_stall(classes, C):
    X = 3 * sp.random_array((40, 200), density=0.1, random_state=np.random.default_rng(0))
    y = np.arange(40) % classes
    ours = fd.LogisticRegression(C=C).fit(X.tocsr(), y)
    # A rotation of the rows into 40 columns has the same minimum, and a far smaller Hessian.
    rotated = np.linalg.cholesky((X @ X.T).toarray())
    plain = fd.LogisticRegression(C=C, solver="lbfgs").fit(rotated, y)
    assert ours.converged_
    assert ours.n_iter_ < 60
    assert ours.objective_ == pytest.approx(plain.objective_, rel=1e-7, abs=1e-16)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 1])
def test_a_value_that_is_not_finite_is_named(row, value):
    X, y = counts(100, 400)
    X.data[X.indptr[row]] = value
    with pytest.raises(ValueError, match=r"NaN|infinit"):
        fd.LogisticRegression().fit(X, y)


def test_its_steps_count_towards_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fd.LogisticRegression(max_iter=2).fit(*counts())
    assert len(model.history_) == 2
    assert model.history_[-1]["objective"] == model.objective_


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(by_column, "_LEAST_VALUES_IN_A_PART", 50)
    X, y = counts(100, 400, 10)
    one, three = (fd.LogisticRegression(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)


@pytest.mark.filterwarnings("ignore:The best C")
def test_a_path_of_penalties_equals_that_of_plain_steps():
    X, y = counts(60, 300, 3)
    ours, plain = (
        fd.LogisticRegressionCV(Cs=[0.001, 0.1, 10], cv=3, solver=solver, tol=1e-13).fit(X, y)
        for solver in ("auto", "newton-cg")
    )
    np.testing.assert_allclose(ours.coefs_paths_, plain.coefs_paths_, atol=1e-4)
