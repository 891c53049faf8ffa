"""On separable data a few rows or pairs hold all of a hinge's curvature, and may let go at once."""

import exact_svc
import numpy as np
import pytest

import fastdisc as fd
from fastdisc._training import routes


def test_separable_queries():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 100)) * 1e4
    model = fd.PairwiseRanker().fit(X, rng.integers(3, size=100), qid=np.arange(100) // 4)
    assert model.objective_ == pytest.approx(6.583e-9, 1e-4, abs=0)


def uneven_columns(width):
    rng = np.random.default_rng(0)
    return rng.normal(size=(300, width)) * np.logspace(-1, 3, width), np.arange(300) % 3


@pytest.mark.parametrize("width", [299, 300, 599, 600])
def test_the_svm_has_no_cliff_in_passes(width):
    X, y = uneven_columns(width)
    model = fd.LinearSVC().fit(X, y)
    assert model.n_passes_ < 60
    bound = exact_svc.dual_bound(X, y, model.coef_, model.intercept_, 1.0)
    assert exact_svc.objective(X, y, model.coef_, model.intercept_, 1.0) < bound * (1 + 1e-6)


def test_passes_in_the_span_count_as_their_share(monkeypatch):
    monkeypatch.setattr(routes, "SUPPORT_LEAST_STIFFNESS", np.inf)
    X, y = uneven_columns(200)
    model = fd.LinearSVC().fit(X[:100], y[:100])
    assert model.route_[0] == "span"
    assert model.n_passes_ > model.n_iter_ * 99 / 200 > 10
