"""Hundreds of classes, or many labels a row, on float32 embeddings."""

import os
from functools import lru_cache, partial

import numpy as np
import pytest
import real_tables
import workloads
from contest import Problem
from peers import lineup
from report import OURS, PRODUCT
from sklearn import linear_model, multiclass
from sklearn.model_selection import StratifiedKFold
from tolerances import EXACT, QUALITY

import fastdisc as fd

RIVALS = lineup(dict.fromkeys(["newton-cg", "lbfgs", "Intel lbfgs"]))


def _banking77(shrink):
    if not os.environ.get("FASTDISC_DATA"):
        pytest.skip("FASTDISC_DATA does not name a folder of public data sets")
    (X, y, _), step = real_tables.banking77(), min(shrink, 4)
    return np.ascontiguousarray(X[::step]), y[::step]


def _embeddings(n, d, classes, dtype, shrink):
    X, y = workloads.embeddings(n // shrink, d, classes // min(shrink, 10))
    return X.astype(dtype, copy=False), y


CASES = {
    "banking77": (_banking77, 1),
    "banking77-weak": (_banking77, 100),
    "embeddings": (partial(_embeddings, 30_000, 256, 300, np.float32), 1),
    "embeddings-weak": (partial(_embeddings, 30_000, 256, 300, np.float32), 100),
    "embeddings-1000": (partial(_embeddings, 100_000, 512, 1000, np.float32), 1),
    "embeddings-float16": (partial(_embeddings, 100_000, 512, 1000, np.float16), 1),
}


def _each(cases):
    return [pytest.param(case, marks=pytest.mark.case(case)) for case in cases]


def _value(X, y, C, coef, intercept):
    parts = [slice(start, start + 8192) for start in range(0, len(y), 8192)]
    losses = (workloads.logistic_objective(X[at], y[at], coef, intercept, np.inf) for at in parts)
    return sum(losses) + np.square(coef, dtype=float).sum() / 2 / C


@pytest.mark.parametrize("case", _each(CASES))
def test_fit(case, shrink, contest, measure):
    """The minimum is that of a fit at a far lower `tol`. No peer can finish 1,000 classes."""
    make, C = CASES[case]
    X, y = make(shrink)
    best = fd.LogisticRegression(C=C, tol=1e-11).fit(X, y)
    lowest = _value(X, y, C, best.coef_, best.intercept_)

    def distance(coef, intercept):
        return _value(X, y, C, coef, intercept) / lowest - 1

    problem = Problem(X, y, distance, partial(fd.LogisticRegression(C=C).fit, X, y), C=C)
    assert contest(problem, RIVALS if case in list(CASES)[:4] else {}) < EXACT
    rows, W = X.astype(np.float32, copy=False), np.ones((X.shape[1], y.max() + 1), np.float32)
    measure(PRODUCT, lambda: rows.T @ (rows @ W))


@lru_cache(maxsize=1)
def _search(shrink):
    """With the worst distance among the first fold's fits."""
    X, y = _banking77(shrink)
    folds = list(StratifiedKFold().split(X, y))
    best = fd.LogisticRegressionCV(cv=folds[:1], tol=1e-11).fit(X, y)

    def values(model):
        train, paths = folds[0][0], zip(model.Cs_, model.coefs_paths_[0, 0], strict=True)
        return np.array([_value(X[train], y[train], C, x[:, :-1], x[:, -1]) for C, x in paths])

    return X, y, lambda model: (values(model) / values(best)).max() - 1


@pytest.mark.case("banking77-search")
def test_search(shrink, measure):
    X, y, distance = _search(shrink)
    fit = partial(fd.LogisticRegressionCV().fit, X, y)
    assert measure(OURS, fit, distance=distance).distance < EXACT


@pytest.mark.case("banking77-search")
@pytest.mark.parametrize("tol", [1e-4, 1e-7])
def test_search_peer(tol, shrink, measure):
    """A tighter tolerance could only slow it, so the second is a rival even if it stops short."""
    X, y, distance = _search(shrink)
    options = {"l1_ratios": (0.0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}
    peer = linear_model.LogisticRegressionCV(solver="newton-cg", tol=tol, **options)
    fit = partial(peer.fit, X, y)
    measure(f"newton-cg, tol={tol:.0e}", fit, distance=distance, is_rival=tol < 1e-4)


@lru_cache(maxsize=1)
def _labels(shrink):
    """With the worst distance among every tenth label."""
    X, Y = workloads.many_labels(50_000 // shrink)
    wide, columns = X.astype(float), {k: Y[:, [k]].toarray()[:, 0] for k in range(0, 100, 10)}

    def value(model, y):
        return workloads.logistic_objective(wide, y, model.coef_, model.intercept_)

    lowest = {k: value(fd.LogisticRegression(tol=1e-11).fit(X, y), y) for k, y in columns.items()}
    return (
        X,
        Y,
        lambda m: max(value(m.estimators_[k], y) / lowest[k] - 1 for k, y in columns.items()),
    )


@pytest.mark.case("many-labels")
def test_labels(shrink, measure):
    X, Y, distance = _labels(shrink)
    fit = partial(fd.OneVsRestClassifier(fd.LogisticRegression()).fit, X, Y)
    fit()
    assert measure(OURS, fit, distance=distance).distance < EXACT


@pytest.mark.case("many-labels")
@pytest.mark.parametrize("solver", ["newton-cg", "lbfgs"])
def test_labels_peer(solver, shrink, race):
    X, Y, distance = _labels(shrink)

    def fit(tol):
        inner = linear_model.LogisticRegression(solver=solver, tol=tol, max_iter=2000)
        return multiclass.OneVsRestClassifier(inner, n_jobs=-1).fit(X, Y)

    race(solver, fit, 1e-6, distance, QUALITY)
