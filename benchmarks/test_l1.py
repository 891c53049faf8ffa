"""L1 fits with default settings, beside each peer at its loosest setting of equal quality."""

from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import workloads
from plain_rows import plain_rows
from report import OURS
from scipy.special import expit, xlogy

import fastdisc as fd
from fastdisc.reference._sparsity import fit_elastic_net

QUALITY = 1e-6
CASES = {
    "l1-dense": (lambda shrink: workloads.dense(200_000 // shrink), 0.01),
    "l1-sparse": (lambda shrink: workloads.sparse(100_000 // shrink), 1.0),
}


def _glum(module, C, n_rows, tol):
    return module.GeneralizedLinearRegressor(
        family="binomial", alpha=1 / (C * n_rows), l1_ratio=1, gradient_tol=tol
    )


def _liblinear(module, C, n_rows, tol):
    # liblinear penalises the intercept, less so as this scaling grows.
    return module.LogisticRegression(
        C=C, l1_ratio=1, solver="liblinear", tol=tol, intercept_scaling=100, random_state=0
    )


def _skglm(module, C, n_rows, tol):
    return module.SparseLogisticRegression(alpha=1 / (C * n_rows), tol=tol, max_iter=100)


#: Each peer's module and estimator.
PEERS = {
    "glum": ("glum", _glum),
    "liblinear": ("sklearn.linear_model", _liblinear),
    "skglm": ("skglm", _skglm),
}
#: The peers of each case, and a tolerance that is too loose, from which the search starts.
FIRST_TOLS = {
    # On the dense table's correlated columns, skglm is too slow to wait for.
    "l1-dense": {"glum": 1e-3},
    "l1-sparse": {"liblinear": 0.1, "skglm": 3e-6},
}


def _objective(X, y, C, model):
    coef = np.ravel(model.coef_)
    loss = workloads.logistic_objective(X, y, coef, np.ravel(model.intercept_), np.inf)
    return loss + np.abs(coef).sum() / C


def _lower_bound(X, y, C, model):
    """The dual objective at the model's residuals, scaled to be feasible."""
    residuals = expit(X @ model.coef_[0] + model.intercept_) - y
    assert abs(residuals.sum()) < 1e-6
    p = y + residuals / max(C * np.abs(X.T @ residuals).max(), 1)
    return -(xlogy(p, p) + xlogy(1 - p, 1 - p)).sum()


@lru_cache(maxsize=1)
def _problem(case, shrink):
    make, C = CASES[case]
    X, y = make(shrink)
    tight = fd.LogisticRegression(C=C, l1_ratio=1, tol=1e-16).fit(X, y)
    lowest = _objective(X, y, C, tight)
    assert _lower_bound(X, y, C, tight) > (1 - 1e-8) * lowest
    return X, y, C, lambda model: _objective(X, y, C, model) / lowest - 1


@pytest.mark.parametrize(
    ("case", "name"),
    [
        pytest.param(case, name, marks=pytest.mark.case(case))
        for case, peers in FIRST_TOLS.items()
        for name in (OURS, *peers)
    ],
)
def test_fit(case, name, shrink, measure, race, missing):
    if name in PEERS and find_spec(PEERS[name][0].split(".")[0]) is None:
        missing(name)
    X, y, C, distance = _problem(case, shrink)
    if name == OURS:
        fit = partial(fd.LogisticRegression(C=C, l1_ratio=1).fit, X, y)
        fit()
        assert measure(name, fit, distance=distance).distance < QUALITY
        return
    module, make = PEERS[name]
    if name == "skglm":  # it reads by columns, and is spared the conversion
        X = X.tocsc()

    def fit(tol):
        return make(import_module(module), C, len(y), tol).fit(X, y)

    race(name, fit, FIRST_TOLS[case][name], distance, QUALITY)


@pytest.mark.case("reference-l1")
@pytest.mark.parametrize("name", [OURS, "reference"])
def test_beside_the_reference(name, shrink, measure):
    X, y = workloads.dense(10_000 // shrink, 30)
    if name == OURS:
        fit = partial(fd.LogisticRegression(C=0.01, l1_ratio=1, n_jobs=-1).fit, X, y)
        fit()
        measure(name, fit)
    else:
        fit = partial(fit_elastic_net, plain_rows(X), y.tolist(), 0.01, tol=1e-8)
        measure(name, fit, is_rival=True)
