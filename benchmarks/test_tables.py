"""Fits of raw tables. Both sides start from the frame, so encoding counts."""

import timeit
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import pytest
import real_tables
import workloads
from contest import Problem
from peers import lineup
from problems import problem_of, table_model
from report import OURS, READ
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from test_real import FAVOURITES
from tolerances import EXACT

import fastdisc as fd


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
    "flights": FAVOURITES["flights"],
    "flights-few-levels": {"glum": 1e-2, "newton-cholesky": 1e-2, "newton-cg": 1e-5},
    "amazon": dict.fromkeys(["newton-cg", "lbfgs", "liblinear", "Snap ML"]),
    "kdd99": FAVOURITES["kdd99"],
    "clicks": {"multi-core LIBLINEAR": 1e-6, "newton-cg": 1e-6, "adelie": 1e-8, "glmnet": 1e-8},
}


@lru_cache(maxsize=1)
def _table(case, shrink):
    X, y, categories = TABLES[case]()
    return X[::shrink], y[::shrink], categories


@pytest.fixture
def table(shrink, missing):
    def load(case):
        try:
            return _table(case, shrink)
        except (FileNotFoundError, ModuleNotFoundError):
            missing(f"the data of {case}")

    return load


def _note_read(note, matrix):
    product = partial(matrix.dot, np.ones(matrix.shape[1]))
    note(READ, min(timeit.repeat(product, number=1, repeat=20)))


def _note_fit(note, name, fit):
    note(name, min(timeit.repeat(fit, number=1, repeat=3)))


@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in TABLES])
def test_fit(case, table, contest, note):
    X, y, categories = table(case)
    problem = problem_of(X, y, categories)
    _note_read(note, matrix := problem.X)
    if case == "flights-classes":
        _note_fit(note, "two classes", partial(table_model(categories).fit, X, y > 1))
    size = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    peers = lineup(RIVALS[case]) if case in RIVALS else {}
    assert contest(problem, peers, input_bytes=size) < EXACT


@pytest.mark.case("flights-csr")
def test_one_hot_matrix(table, contest, note):
    X, y, distance, *_ = problem_of(*table("flights"))
    _note_read(note, X)
    assert contest(Problem(X, y, distance, partial(fd.LogisticRegression().fit, X, y)), {}) < EXACT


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
        score = partial(table_model(categories).fit(X, y).predict_proba, rows)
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
