"""The linear SVM, beside scikit-learn at its loosest setting of equal quality, and its twin."""

from functools import lru_cache, partial

import numpy as np
import pytest
import workloads
from report import OURS
from sklearn.svm import LinearSVC
from tolerances import QUALITY

import fastdisc as fd
from fastdisc.reference._svc import fit_svc

# A fit is slow, so the search starts just short of the quality.
_FIRST_TOL = 1e-2


def _slack(X, y, model):
    return np.maximum(1 - (2 * y - 1) * (X @ model.coef_[0] + model.intercept_[0]), 0)


def _objective(X, y, model):
    return (_slack(X, y, model) ** 2).sum() + (model.coef_**2).sum() / 2


def _dual_bound(X, y, model):
    """No weights have a lower objective than this."""
    alpha = 2 * _slack(X, y, model)
    totals = np.bincount(y, alpha)
    alpha *= (totals.min() / totals)[y]
    return (alpha - alpha**2 / 4).sum() - (((alpha * (2 * y - 1)) @ X) ** 2).sum() / 2


@lru_cache(maxsize=1)
def _problem(shrink):
    """The data, and a function that gives a model's relative distance from the minimum."""
    X, y = workloads.dense(1_000_000 // shrink)
    best = fd.LinearSVC(tol=1e-16).fit(X, y)
    lowest = _objective(X, y, best)
    assert lowest - _dual_bound(X, y, best) < 1e-9 * lowest
    return X, y, lambda model: float(_objective(X, y, model) / lowest - 1)


@pytest.mark.case("svc")
def test_ours(shrink, measure):
    X, y, distance = _problem(shrink)
    fit = partial(fd.LinearSVC().fit, X, y)
    fit()
    assert measure(OURS, fit, distance=distance, input_bytes=X.nbytes).distance < QUALITY


@pytest.mark.case("svc")
def test_scikit_learn(shrink, race):
    """Its penalty on the intercept moves the objective by far less than the quality."""
    X, y, distance = _problem(shrink)
    race(
        "liblinear",
        lambda tol: LinearSVC(dual=False, tol=tol).fit(X, y),
        _FIRST_TOL,
        distance,
        QUALITY,
    )


@pytest.mark.case("reference-svc")
@pytest.mark.parametrize("name", [OURS, "reference"])
def test_twin(name, shrink, measure):
    X, y = workloads.dense(10_000 // shrink, 30, 2)
    if name == OURS:
        call = partial(fd.LinearSVC(n_jobs=-1).fit, X, y)
        call()
        measure(name, call)
    else:
        measure(name, partial(fit_svc, X.tolist(), y.tolist(), tol=1e-8), is_rival=True)
