"""A call's start and end are ordinary columns, though they differ by a billionth of their size."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from array_api_strict import Device
from sklearn.base import clone
from sources import stream_of

import fastdisc as fd
from fastdisc._training import routes

Logit = fd.LogisticRegression


def calls(n=1000, n_classes=2):
    """The two times, the same columns rotated by hand, and labels that follow the duration."""
    rng = np.random.default_rng(3)
    start, duration = 1.7e9 + rng.uniform(0, 1e9, n), rng.exponential(3, n)
    y = np.digitize(duration - 3 + rng.logistic(size=n), [0, 2][: n_classes - 1])
    end = start + duration
    return np.c_[start, end], np.c_[start + end - 4.4e9, end - start] / np.sqrt(2), y


def test_the_known_minimum():
    X, _, y = calls()
    model = Logit().fit(X, y)
    assert model.objective_ == pytest.approx(370.95866, abs=1e-5)
    assert model.n_passes_ < 30


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    "estimator",
    [
        Logit(),
        Logit(C=np.inf),
        Logit(solver="newton-cg"),
        fd.LinearSVC(),
        fd.LeastSquaresClassifier(),
        fd.LeastSquaresClassifier(alpha=1),
        fd.PairwiseRanker(),
        fd.PairwiseRanker("logistic"),
    ],
    ids=repr,
)
def test_as_after_a_rotation_by_hand(estimator, container, n_classes):
    X, rotated, y = calls(n_classes=n_classes)
    model, expected = clone(estimator).fit(container(X), y), clone(estimator).fit(rotated, y)
    assert "rotated-columns" in model.route_
    assert model.objective_ == pytest.approx(expected.objective_, 1e-7)
    assert model.n_passes_ < expected.n_passes_ + 12
    scores = (each.decision_function(rows) for each, rows in [(model, X), (expected, rotated)])
    np.testing.assert_allclose(*(own - own[0] for own in scores), atol=1e-2)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: Logit().fit(stream_of(X, y)),
        lambda X, y: Logit().fit(da.from_array(X, (400, 2)), y),
        lambda X, y: Logit(device=Device("device1")).fit(X, y),
        lambda X, y: fd.LogisticRegressionCV(Cs=[1.0], cv=3).fit(X, y),
        lambda X, y: Logit().fit(pd.DataFrame({"start": X[:, 0], "end": X[:, 1], "to": "a"}), y),
    ],
    ids=["stream", "Dask", "device", "cross-validation", "table"],
)
def test_every_source(fit):
    X, rotated, y = calls()
    assert fit(X, y).objective_ == pytest.approx(Logit().fit(rotated, y).objective_, 1e-7)


def test_large_data_keeps_its_sample_start(monkeypatch):
    monkeypatch.setattr(routes, "NEWTON_MOST_PASS_COST", (0, 0))
    X, rotated, y = calls(200_000)
    model = Logit().fit(X, y)
    assert model.objective_ == pytest.approx(Logit().fit(rotated, y).objective_, 1e-7)
    assert model.n_passes_ < 12


@pytest.mark.parametrize(("route", "least"), [("sparse-hessian", np.inf), ("newton-on-levels", 0)])
def test_beside_too_many_levels_for_a_dense_hessian(route, least, monkeypatch):
    monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", least)
    X, rotated, y = calls(6000)
    caller = np.random.default_rng(0).integers(1500, size=len(y)).astype(str) + "th"
    model, expected = (
        Logit().fit(pd.DataFrame(each, columns=["a", "b"]).assign(caller=caller), y)
        for each in (X, rotated)
    )
    assert {route, "rotated-columns"} <= set(model.route_)
    assert model.objective_ == pytest.approx(expected.objective_, 1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_l1(n_classes):
    """The two times get all but opposite weights, so the duration bears twice the penalty."""
    X, _, y = calls(n_classes=n_classes)
    model = Logit(l1_ratio=1).fit(X, y)
    expected = Logit(l1_ratio=1, C=0.5).fit(np.c_[X[:, 0], X[:, 1] - X[:, 0]], y)
    assert model.objective_ == pytest.approx(expected.objective_, 1e-7)
    assert model.n_passes_ < 30


def test_max_iter_counts_the_steps_before_a_rotation(monkeypatch):
    monkeypatch.setattr(routes, "LEAST_BUDGET", 0)
    monkeypatch.setattr(routes, "FIRST_BUDGET_IN_PASSES", 0)
    X, _, y = calls()
    n_steps = Logit().fit(X, y).n_iter_[0]
    with pytest.warns(Warning, match="max_iter"):
        assert Logit(max_iter=n_steps - 2).fit(X, y).n_iter_[0] == n_steps - 2


GAUSSIANS = fd.LinearDiscriminantAnalysis, fd.QuadraticDiscriminantAnalysis


@pytest.mark.parametrize("kind", [*GAUSSIANS, partial(GAUSSIANS[0], device=Device("device1"))])
def test_gaussians(kind):
    X, rotated, y = calls(n_classes=3)
    model, expected = kind().fit(X, y), kind().fit(rotated, y)
    assert model.rank_ == 2
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(rotated), atol=1e-5)


@pytest.mark.parametrize("kind", GAUSSIANS)
def test_partial_fit_says_that_it_loses_the_difference(kind):
    X, _, y = calls()
    model = kind().partial_fit(X[:500], y[:500], [0, 1])
    with pytest.warns(UserWarning, match=r"columns \[0, 1\] nearly depend"):
        model.partial_fit(X[500:], y[500:])


@pytest.mark.parametrize("C", [1e10, 1e30, np.inf])
def test_one_hot_columns_under_a_weak_penalty_are_left_as_they_are(C):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(k)[rng.integers(k, size=3000)] for k in (3, 20)])
    model = Logit(C=C).fit(X, rng.integers(2, size=len(X)))
    assert model.route_ == ("constant", "exact-hessian", "lbfgs")
