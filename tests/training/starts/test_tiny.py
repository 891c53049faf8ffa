"""The compiled Newton steps that start a fit of a small table."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._kernels.solver.newton import descend


@pytest.mark.parametrize(
    ("n", "d", "classes"), [(2, 1, 2), (7, 3, 2), (50, 20, 2), (203, 9, 2), (9, 2, 3), (90, 4, 5)]
)
@pytest.mark.parametrize("C", [0.01, 1e4])
def test_the_kernel_alone_reaches_the_references_minimum(n, d, classes, C):
    rng = np.random.default_rng(n)
    X, y, weight = rng.normal(size=(n, d)), np.arange(n) % classes, rng.uniform(0.5, 2, n)
    columns, x = np.vstack([X.T, np.ones(n)]), np.zeros((classes if classes > 2 else 1, d + 1))
    penalty = np.append(np.full(d, 1 / C), 0)
    steps = descend(np.ascontiguousarray(columns), y, weight, penalty, x, 1e-15, 100)
    coef, intercept = fd.reference.fit_logistic(
        X.tolist(), y.tolist(), C, sample_weight=weight.tolist()
    )
    lowest = exact.objective(X, y, np.array(coef), np.array(intercept), C, weight)
    assert steps[-1][0] == pytest.approx(lowest, rel=1e-11)
    np.testing.assert_allclose(x, np.c_[coef, intercept], atol=1e-5)


@pytest.mark.parametrize(
    "sizes", [(2, 0, 0, 2, 2), (0, 3, 3, 0, 0), (2, 3, 2, 2, 2), (2, 3, 3, 1, 2)]
)
def test_the_kernel_refuses_arrays_that_disagree(sizes):
    with pytest.raises(ValueError, match="differ in length"):
        descend(
            np.ones(sizes[:2]), np.ones(sizes[1]), *map(np.ones, [*sizes[2:4], (1, sizes[4])]), 0, 5
        )


@pytest.mark.parametrize(("label", "n_outputs"), [(2, 1), (-1, 1), (3, 3)])
def test_the_kernel_refuses_a_label_of_no_class(label, n_outputs):
    one = np.ones(1)
    with pytest.raises(ValueError, match="outside the classes"):
        descend(np.ones((1, 1)), np.array([label]), one, one, np.zeros((n_outputs, 1)), 0, 5)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_no_further_step_is_needed(classes, container, fit_intercept, monkeypatch):
    monkeypatch.delattr("fastdisc._training.directions.search_line")
    X, y = tables.ordinary(300, 5, classes)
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
