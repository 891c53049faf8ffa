"""L1 fits with default settings, beside each peer at its loosest setting of equal quality."""

from functools import partial

import numpy as np
import pytest
import workloads
from contest import Problem
from plain_rows import plain_rows
from report import OURS
from scipy.special import expit, xlogy
from tolerances import QUALITY

import fastdisc as fd
from fastdisc.reference._sparsity import fit_elastic_net

CASES = {
    "l1-dense": (lambda shrink: workloads.dense(200_000 // shrink), 0.01),
    "l1-sparse": (lambda shrink: workloads.sparse(100_000 // shrink), 1.0),
}


#: The peers of each case, and a tolerance near that which each needs.
RIVALS = {
    # On the dense table's correlated columns, skglm is too slow to wait for.
    "l1-dense": {"glum": 1e-3, "multi-core LIBLINEAR": None, "adelie": 1e-8, "glmnet": 1e-8},
    "l1-sparse": {
        "liblinear": 3e-2,
        "multi-core LIBLINEAR": 1e-2,
        "glmnet": 1e-7,
        "adelie": 1e-7,
        "skglm": None,
    },
}


def _objective(X, y, C, coef, intercept):
    loss = workloads.logistic_objective(X, y, np.ravel(coef), np.ravel(intercept), np.inf)
    return loss + np.abs(coef).sum() / C


def _lower_bound(X, y, C, model):
    """The dual objective at the model's residuals, scaled to be feasible."""
    residuals = expit(X @ model.coef_[0] + model.intercept_) - y
    assert abs(residuals.sum()) < 1e-6
    p = y + residuals / max(C * np.abs(X.T @ residuals).max(), 1)
    return -(xlogy(p, p) + xlogy(1 - p, 1 - p)).sum()


@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in CASES])
def test_fit(case, shrink, contest):
    make, C = CASES[case]
    X, y = make(shrink)
    tight = fd.LogisticRegression(C=C, l1_ratio=1, tol=1e-16).fit(X, y)
    lowest = _objective(X, y, C, tight.coef_, tight.intercept_)
    assert _lower_bound(X, y, C, tight) > (1 - 1e-8) * lowest

    def distance(coef, intercept):
        return _objective(X, y, C, coef, intercept) / lowest - 1

    fit = partial(fd.LogisticRegression(C=C, l1_ratio=1).fit, X, y)
    assert contest(Problem(X, y, distance, fit, C=C, l1_ratio=1), RIVALS[case]) < QUALITY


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
