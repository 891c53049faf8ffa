"""The gap proves sound fits on raw columns, and the descent finds what a solver can miss."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import fastdisc as fd
from fastdisc._verify import Report
from fastdisc.reference._precise import descent

LOST = "objective lost along the gradient"
PENALISED = {
    "logistic": fd.LogisticRegression(),
    "weak": fd.LogisticRegression(C=1e6),
    "strong": fd.LogisticRegression(C=1e-4),
    "l1": fd.LogisticRegression(l1_ratio=1.0),
    "elastic net": fd.LogisticRegression(l1_ratio=0.5),
    "svc": fd.LinearSVC(),
    "ridge": fd.LeastSquaresClassifier(alpha=1.0),
    "ranker": fd.PairwiseRanker(),
    "logistic ranker": fd.PairwiseRanker("logistic"),
    "hinge ranker": fd.PairwiseRanker("hinge"),
    "grid": fd.LogisticRegressionCV(Cs=[1.0], cv=2),
    "one-vs-one": fd.OneVsOneClassifier(fd.LinearSVC()),
}


def in_full(model, X, y, **params):
    return fd.verify(model, X, y, full=True, max_seconds=math.inf, **params)


def raw(kind, n_classes):
    rng, n = np.random.default_rng(1), 12 if kind == "wide" else 60
    X = rng.normal(size=(n, 30 if kind == "wide" else 3))
    y = (X[:, :n_classes] + rng.gumbel(size=(n, n_classes)) * (kind != "separable")).argmax(axis=1)
    y[:6] = np.arange(6) % n_classes if kind == "wide" else y[:6]
    weight = rng.lognormal(0, 4, n) * (rng.random(n) > 0.1) if kind == "weights" else np.ones(n)
    if kind == "units":
        X = (X + np.array([0, 100, 5])) * [1e-2, 1e3, 1e9]
    if kind == "sentinel":
        X[0, 0] = 999_999_999
    if kind == "timestamps":
        X[:, 2] = 1.7e9 + rng.uniform(0, 1e9, n)
        X[:, 1] += X[:, 2]
    if kind == "duplicates":
        X = np.c_[X, X[:, 0], np.full(n, 3.0), np.zeros(n)]
    if kind == "one-hot":
        X = sp.csr_array(np.c_[X, np.eye(4)[rng.integers(4, size=n)]])
    return X, y, weight


KINDS = "units", "sentinel", "timestamps", "duplicates", "one-hot", "wide", "separable", "weights"


@pytest.mark.parametrize("name", PENALISED)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore")
def test_sound_fits_on_raw_columns_are_proved(kind, name):
    X, y, weight = raw(kind, 2 + (KINDS.index(kind) + list(PENALISED).index(name)) % 2)
    params = {"qid": np.arange(len(y)) // 6} if "ranker" in name else {}
    report = in_full(clone(PENALISED[name]), X, y, sample_weight=weight, **params)
    assert (report.status, report.proved) == ("ok", True), report
    assert report.errors[LOST] <= report.gap + 1e-14


@pytest.mark.parametrize(
    "estimator",
    [
        fd.LogisticRegression(),
        fd.LogisticRegression(l1_ratio=1.0),
        fd.LogisticRegression(C=np.inf),
    ],
    ids=repr,
)
def test_a_fit_on_a_sentinels_plateau_fails(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = (3 * X[:, 0] + rng.logistic(size=500) > 0) * 1
    X[0, 0], y[0] = 999_999_999, 1
    model, stuck = clone(estimator).fit(X, y), clone(estimator).fit(X[1:, 1:], y[1:])
    excess = stuck.objective_ / model.objective_ - 1
    model.coef_[0], model.intercept_[:] = (2e-8, stuck.coef_[0, 0]), stuck.intercept_
    model.objective_ = stuck.objective_
    report = in_full(model, X, y)
    assert report.status == "failed"
    assert report.errors[LOST] == pytest.approx(excess, rel=1e-5)
    assert excess > 0.8
    assert report.gap == (None if np.isinf(model.C) else pytest.approx(excess, rel=1e-5))


@pytest.mark.parametrize("size", [1e9, 1e11])
@pytest.mark.parametrize(
    "estimator",
    [
        *(PENALISED[name] for name in ("logistic", "l1", "svc", "ridge")),
        fd.LogisticRegression(C=np.inf),
        fd.LeastSquaresClassifier(),
        fd.LogisticRegressionCV(Cs=[1.0], cv=2, scoring="neg_log_loss"),
        fd.LinearDiscriminantAnalysis(),
        fd.QuadraticDiscriminantAnalysis(),
    ],
    ids=repr,
)
def test_a_fit_must_use_the_difference_of_nearly_equal_columns(estimator, size):
    rng = np.random.default_rng(3)
    start, length = size * (1 + rng.random(100)), rng.exponential(3, 100)
    X, y = np.c_[start, start + length], length - 3 + rng.logistic(size=100) > 0
    assert in_full(clone(estimator).fit(X, y), X, y)
    report = in_full(clone(estimator).fit(X[:, [0, 0]], y), X, y)
    assert report.errors.get(LOST, report.errors.get("log-odds, over each row's largest")) > 0.1


def test_a_tiny_objective_is_judged_on_its_own_scale():
    rng = np.random.default_rng(0)
    X, y, qid = rng.normal(size=(20, 20)) * 1e3, rng.integers(3, size=20), np.arange(20) // 4
    model = fd.PairwiseRanker().fit(X, y, qid=qid)
    assert model.objective_ < 1e-5
    assert in_full(model, X, y, qid=qid).proved
    model.coef_ *= 1 + 1e-6
    assert in_full(model, X, y, qid=qid).errors[LOST] == pytest.approx(2e-6, rel=0.05)


def test_a_loose_gap_alone_is_not_a_failure(monkeypatch):
    monkeypatch.setattr(descent, "_MOST_STEPS", 0)
    report = in_full(fd.LogisticRegression(), *raw("units", 2)[:2])
    assert (bool(report), report.proved, report.status) == (True, False, "not proved")
    assert str(report).splitlines()[0].endswith(": not proved")


@pytest.mark.parametrize(
    ("error", "gap", "expected"),
    [
        (0.0, 1e-9, (True, True, "ok")),
        (0.0, None, (True, False, "ok")),
        (0.0, math.nan, (True, False, "not proved")),
        (1.0, 1e-9, (False, False, "failed")),
    ],
)
def test_a_report_is_false_only_if_it_failed(error, gap, expected):
    report = Report("title", {"check": error}, 1e-7, 10, 1.0, 1.0, gap)
    assert (bool(report), report.proved, report.status) == expected
    assert ("duality gap" in str(report)) == (gap is not None)
