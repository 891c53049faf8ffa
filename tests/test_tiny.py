"""The compiled Newton steps that start a fit of a small table."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._kernels.newton import descend


@pytest.mark.parametrize(("n", "d"), [(2, 1), (7, 3), (50, 20), (203, 9)])
@pytest.mark.parametrize("C", [0.01, 1e4])
def test_the_kernel_alone_reaches_the_references_minimum(n, d, C):
    rng = np.random.default_rng(n)
    X, y, weight = rng.normal(size=(n, d)), np.arange(n) % 2, rng.uniform(0.5, 2, n)
    columns, x = np.vstack([X.T, np.ones(n)]) * (2 * y - 1), np.zeros(d + 1)
    penalty = np.append(np.full(d, 1 / C), 0)
    steps = descend(np.ascontiguousarray(columns), weight, penalty, x, 1e-15, 100)
    coef, intercept = fd.reference.fit_logistic(
        X.tolist(), y.tolist(), C, sample_weight=weight.tolist()
    )
    lowest = exact.objective(X, y, np.array(coef), np.array(intercept), C, weight)
    assert steps[-1][0] == pytest.approx(lowest, rel=1e-11)
    np.testing.assert_allclose(x, np.append(coef, intercept), atol=1e-5)


@pytest.mark.parametrize(
    "sizes", [(2, 0, 0, 2, 2), (0, 3, 3, 0, 0), (2, 3, 2, 2, 2), (2, 3, 3, 1, 2)]
)
def test_the_kernel_refuses_arrays_that_disagree(sizes):
    with pytest.raises(ValueError, match="differ in length"):
        descend(np.ones(sizes[:2]), *map(np.ones, sizes[2:]), 1e-8, 5)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_no_further_step_is_needed(container, fit_intercept, monkeypatch):
    monkeypatch.delattr("fastdisc._training.descent.Descent.step")
    X, y = tables.ordinary(300, 5)
    X, weight = (X * [1, 10, 100, 1e-3, 1] + 7).astype(np.float32), np.arange(300) % 3
    model = fd.LogisticRegression(fit_intercept=fit_intercept)
    model.fit(container(X.astype(float)), y, weight)
    assert exact.excess(model, X.astype(float), y, 1.0, weight) < 1e-10
    assert model.n_passes_ > model.n_iter_[0] == len(model.history_) > 2


def test_its_steps_count_towards_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fd.LogisticRegression(max_iter=2).fit(*tables.ordinary())
    assert model.n_iter_[0] == 2
    assert model.history_[-1]["objective"] == pytest.approx(model.objective_, rel=1e-12)


@pytest.mark.parametrize("size", [0.1, 30, 1e6, 1e200])
def test_any_warm_start_reaches_the_minimum(size):
    X, y = tables.ordinary()
    model = fd.LogisticRegression(warm_start=True).fit(X, y)
    model.coef_ = -size * model.coef_
    assert exact.excess(model.fit(X, y), X, y) < 1e-8
    assert model.fit(X, y).n_iter_[0] <= 1
