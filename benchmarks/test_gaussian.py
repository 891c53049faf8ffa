"""The Gaussian discriminants beside scikit-learn's, and beside the reference."""

from functools import lru_cache, partial

import numpy as np
import pytest
import workloads
from report import OURS
from sklearn import discriminant_analysis as peer

import fastdisc as fd
from fastdisc.reference._gaussian import fit_lda, fit_qda

_TWINS = {
    "lda": (fd.LinearDiscriminantAnalysis, fit_lda),
    "qda": (fd.QuadraticDiscriminantAnalysis, fit_qda),
}


@lru_cache(maxsize=1)
def _data(n_rows):
    return workloads.dense(n_rows, 100, 10)


def _compare(kind, name, call, X, measure):
    ours = getattr(fd, kind)()
    call(ours)
    model = ours if name == OURS else getattr(peer, kind)(solver=name)
    measure(name, partial(call, model), is_rival=name != OURS)
    if name != OURS:
        np.testing.assert_allclose(*(m.predict_proba(X[:1000]) for m in (ours, model)), atol=1e-8)


@pytest.mark.case("lda")
@pytest.mark.parametrize("name", [OURS, "lsqr", "eigen", "svd"])
def test_lda(name, shrink, measure):
    X, y = _data(1_000_000 // shrink)
    _compare("LinearDiscriminantAnalysis", name, lambda model: model.fit(X, y), X, measure)


@pytest.mark.case("qda")
@pytest.mark.parametrize("name", [OURS, "eigen", "svd"])
def test_qda_fit_and_predict(name, shrink, measure):
    X, y = _data(200_000 // shrink)
    kind = "QuadraticDiscriminantAnalysis"
    _compare(kind, name, lambda model: model.fit(X, y).predict(X), X, measure)


@pytest.mark.parametrize("name", [OURS, "reference"])
@pytest.mark.parametrize(
    "kernel", [pytest.param(name, marks=pytest.mark.case(f"reference-{name}")) for name in _TWINS]
)
def test_kernel(kernel, name, shrink, measure):
    # Fewer rows would leave the covariances of ten classes singular.
    X, y = workloads.dense(max(10_000 // shrink, 2500), 100, 10)
    estimator, twin = _TWINS[kernel]
    if name == OURS:
        fit = partial(estimator().fit, X, y)
        fit()
    else:
        fit = partial(twin, X.tolist(), y.tolist())
    measure(name, fit, is_rival=name != OURS)
