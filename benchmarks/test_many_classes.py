"""Hundreds of classes, or many labels a row, on float32 embeddings."""

import os
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import workloads
from report import OURS, PRODUCT
from sklearn import linear_model, multiclass
from sklearn.model_selection import StratifiedKFold
from test_logistic import QUALITY

import fastdisc as fd

EXACT = 1e-7
#: Each peer's module and solver, and a tolerance near that which it needs.
PEERS = {
    "newton-cg": ("sklearn.linear_model", "newton-cg", 1e-5),
    "lbfgs": ("sklearn.linear_model", "lbfgs", 1e-5),
    "Intel lbfgs": ("sklearnex.linear_model", "lbfgs", 1e-2),
}


def _banking77(shrink):
    if not os.environ.get("FASTDISC_DATA"):
        pytest.skip("FASTDISC_DATA does not name a folder of public data sets")
    data = np.load(Path(os.environ["FASTDISC_DATA"], "banking77", "train_minilm.npz"))
    step = min(shrink, 4)
    return data["X"][::step].astype(np.float32), np.unique(data["y"][::step], return_inverse=True)[
        1
    ]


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


@lru_cache(maxsize=1)
def _problem(case, shrink):
    """With the distance of a model from the minimum, as a fit at a far lower `tol` finds it."""
    make, C = CASES[case]
    X, y = make(shrink)
    best = fd.LogisticRegression(C=C, tol=1e-11).fit(X, y)
    lowest = _value(X, y, C, best.coef_, best.intercept_)
    return X, y, C, lambda model: _value(X, y, C, model.coef_, model.intercept_) / lowest - 1


@pytest.mark.parametrize("contender", [OURS, PRODUCT])
@pytest.mark.parametrize("case", _each(CASES))
def test_ours(case, contender, shrink, measure):
    X, y, C, distance = _problem(case, shrink)
    if contender == OURS:
        fit = partial(fd.LogisticRegression(C=C).fit, X, y)
        assert measure(OURS, fit, distance=distance).distance < EXACT
    else:
        X, W = X.astype(np.float32, copy=False), np.ones((X.shape[1], y.max() + 1), np.float32)
        measure(PRODUCT, lambda: X.T @ (X @ W))


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("case", _each(list(CASES)[:4]))
def test_peer(case, peer, shrink, race, missing):
    module, solver, first_tol = PEERS[peer]
    if not find_spec(module.partition(".")[0]):
        missing(peer)
    X, y, C, distance = _problem(case, shrink)
    make = partial(import_module(module).LogisticRegression, C=C, solver=solver, max_iter=2000)
    race(peer, lambda tol: make(tol=tol).fit(X, y), first_tol, distance, QUALITY)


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
