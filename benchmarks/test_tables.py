"""Fits of raw tables. Both sides start from the frame, so encoding counts."""

import time
import timeit
from functools import lru_cache, partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import real_tables
import scipy.sparse as sp
import workloads
from joblib.externals.loky import ProcessPoolExecutor
from peers import PEERS
from report import OURS, READ
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from test_logistic import QUALITY

import fastdisc as fd

EXACT, _LONGEST_PEER = 1e-7, 120


def _clicks(n_rows):
    X, y = workloads.clicks(n_rows)
    return X, y, list(X.select_dtypes("category"))


TABLES = {
    "flights": real_tables.flights,
    "flights-few-levels": partial(real_tables.flights, False),
    "flights-classes": partial(real_tables.flights, cuts=(0, 15)),
    "amazon": real_tables.amazon,
    "kdd99": real_tables.kdd99,
    "clicks": partial(_clicks, 1_000_000),
}
#: Each peer, and a tolerance near that which it needs.
RIVALS = {
    "flights": {"glum": 1e-4, "newton-cholesky": 1e-5, "newton-cg": 1e-7},
    "flights-few-levels": {"glum": 1e-2, "newton-cholesky": 1e-2, "newton-cg": 1e-5},
    "amazon": {"newton-cg": 1e-5, "lbfgs": 1e-5, "liblinear": 1e-4, "Snap ML": 1e-4},
    "kdd99": {"newton-cholesky": 1e-6, "glum": 1e-6},
    "clicks": {"newton-cg": 1e-6},
}


@lru_cache(maxsize=1)
def _table(case, shrink):
    X, y, categories = TABLES[case]()
    return X[::shrink], y[::shrink], categories


def _coded(X, categories):
    return X.astype(dict.fromkeys(categories, "category"))


def _ours(categories, **options):
    return fd.LogisticRegression(basis=fd.basis.Table(categorical=categories), **options)


def _objective(scores, y, coef):
    """From a model's own scores, which do not depend on the order of its columns."""
    scores = scores.reshape(len(y), -1)
    loss = workloads.logistic_objective(scores, y, np.eye(scores.shape[1]), 0, np.inf)
    return loss + np.square(coef).sum() / 2


@lru_cache(maxsize=1)
def _minimum(case, shrink):
    """That of a tight fit, if the one-hot matrix's gradient there leaves under 1e-9 to gain."""
    X, y, categories = _table(case, shrink)
    tight = _ours(categories, tol=1e-16).fit(X, y)
    scores, matrix = (
        tight.decision_function(X).reshape(len(y), -1),
        workloads.one_hot(_coded(X, categories)),
    )
    p = expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)
    errors = p - np.eye(y.max() + 1)[y, -p.shape[1] :]
    names = [
        name if name not in categories else f"{name}={level}"
        for name in X
        for level in (pd.unique(X[name]) if name in categories else [None])
    ]
    coef = pd.DataFrame(tight.coef_, columns=tight.basis_.get_feature_names_out())[names].to_numpy()
    np.testing.assert_allclose(matrix @ coef.T + tight.intercept_, scores, rtol=1e-9, atol=1e-7)
    # A number's gradient is set against its own curvature too, as its units are arbitrary.
    is_number = np.isin(names, list(X))[:, None]
    curvature = 1 + is_number * (sp.csr_array(matrix).power(2).T @ (p * (1 - p))) * 1e-6
    room = ((matrix.T @ errors + coef.T) ** 2 / curvature).sum() + (errors.sum(axis=0) ** 2).sum()
    lowest = _objective(scores, y, coef)
    assert room < 1e-9 * lowest
    return lowest


@pytest.fixture
def table(shrink, missing):
    def load(case):
        try:
            return _table(case, shrink)
        except (FileNotFoundError, ModuleNotFoundError):
            missing(f"the data of {case}")

    return load


def _measure_ours(measure, case, shrink, model, X, y, **facts):
    def distance(fitted):
        return _objective(fitted.decision_function(X), y, fitted.coef_) / _minimum(case, shrink) - 1

    fit = partial(model.fit, X, y)
    assert measure(OURS, fit, distance=distance, passes=fit().n_passes_, **facts).distance < EXACT


def _note_read(note, matrix):
    product = partial(matrix.dot, np.ones(matrix.shape[1]))
    note(READ, min(timeit.repeat(product, number=1, repeat=20)))


def _note_fit(note, name, fit):
    note(name, min(timeit.repeat(fit, number=1, repeat=3)))


@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in TABLES])
def test_fit(case, shrink, table, measure, note):
    X, y, categories = table(case)
    matrix = workloads.one_hot(_coded(X, categories))
    _note_read(note, matrix)
    if case == "flights-classes":
        _note_fit(note, "two classes", partial(_ours(categories).fit, X, y > 1))
    size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    _measure_ours(measure, case, shrink, _ours(categories), X, y, input_bytes=size)


@pytest.mark.case("flights-csr")
def test_one_hot_matrix(shrink, table, measure, note):
    X, y, categories = table("flights")
    _note_read(note, matrix := workloads.one_hot(_coded(X, categories)))
    _measure_ours(measure, "flights", shrink, fd.LogisticRegression(), matrix, y)


@pytest.mark.case("growth-clicks")
def test_growth(shrink, measure, note):
    fit = fd.LogisticRegression().fit
    _note_fit(note, "a tenth of the rows", partial(fit, *workloads.clicks(1_000_000 // shrink)))
    X, y = workloads.clicks(10_000_000 // shrink)
    measure(OURS, lambda: fit(X, y))


@pytest.mark.case("one-dict")
@pytest.mark.parametrize("name", [OURS, "a scikit-learn pipeline"])
def test_one_row_as_a_dict(name, table, measure):
    X, y, categories = table("flights")
    rows = X[:1].to_dict("records")
    if name == OURS:
        score = partial(_ours(categories).fit(X, y).predict_proba, rows)
    else:
        encoder = OneHotEncoder(handle_unknown="ignore"), categories
        steps = (
            make_column_transformer(encoder, remainder="passthrough"),
            LogisticRegression(max_iter=2),
        )
        pipeline = make_pipeline(*steps).fit(X, y)

        def score():
            return pipeline.predict_proba(pd.DataFrame(rows))

    score()
    measure(name, score, iterations=20, is_rival=name != OURS)


def _peer_fit(case, shrink, name, tol):
    """Runs in another process, which can be stopped. Returns the seconds and the objective."""
    (X, y, categories), started = _table(case, shrink), time.perf_counter()
    rows = _coded(X, categories) if name == "glum" else workloads.one_hot(_coded(X, categories))
    model, seconds = PEERS[name].fit(rows, y, tol), time.perf_counter() - started
    scores = (
        model.linear_predictor(rows)
        if name == "glum"
        else rows @ np.ravel(model.coef_) + model.intercept_
    )
    return seconds, _objective(np.asarray(scores), y, model.coef_)


@pytest.mark.parametrize(
    ("case", "name"),
    [pytest.param(c, name, marks=pytest.mark.case(c)) for c in RIVALS for name in RIVALS[c]],
)
def test_peer(case, name, shrink, table, note, missing):
    """At its loosest tolerance, in half decades, that reaches the quality in a bounded search."""
    if find_spec(PEERS[name].module.split(".")[0]) is None:
        missing(name)
    table(case)
    worker, tol, reached, found = ProcessPoolExecutor(1), RIVALS[case][name], None, None

    def fit(tol):
        seconds, value = worker.submit(_peer_fit, case, shrink, name, tol).result(_LONGEST_PEER)
        return seconds, value / _minimum(case, shrink) - 1

    try:
        worker.submit(len, "").result()
        deadline = time.perf_counter() + _LONGEST_PEER
        is_loosening = (found := fit(tol))[1] <= QUALITY
        while 1e-13 < tol < 10:
            if found[1] <= QUALITY:
                reached = tol, min([found, *(fit(tol) for _ in range(4 * (found[0] < 2)))])
            if (found[1] <= QUALITY) != is_loosening or time.perf_counter() > deadline:
                break
            found = fit(tol := tol * 10 ** (0.5 if is_loosening else -0.5))
    except TimeoutError:
        found = None
    finally:
        worker.shutdown(kill_workers=True)
    if reached:
        note(f"{name}, tol={reached[0]:.0e}", *reached[1], is_rival=True)
    elif found:
        note(f"{name}, tol={tol:.0e} (not close enough)", *found)
    else:
        note(f"{name}, tol={tol:.0e} (stopped unfinished)", _LONGEST_PEER, is_rival=True)
