"""A saved model in a new process, and an exported one in a database."""

import json
import os
import subprocess
import sys
import timeit

import duckdb
import joblib
import numpy as np
import pytest
import real_tables
import workloads
from report import OURS
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastdisc as fd

_PROCESS = """
import json, sys
import numpy as np
import {library}
row = json.loads(sys.argv[2])
{make}
{library}.load(sys.argv[1]).predict_proba(X)
"""
_STARTS = 7
_ARRAY, _FRAME = "X = np.array([row])", "import pandas as pd; X = pd.DataFrame([row])"


@pytest.fixture
def flights(shrink, missing):
    try:
        X, y, categories = real_tables.flights()
    except ModuleNotFoundError:
        missing("the data of flights")
    return X[::shrink], y[::shrink], categories


def _fitted(X, y, categories):
    return fd.LogisticRegression(basis=fd.basis.Table(categorical=categories)).fit(X, y)


def _measure_process(name, model, row, make, note, folder):
    library, save = ("fastdisc", fd.save) if name == OURS else ("joblib", joblib.dump)
    save(model, path := folder / "model")
    command = [sys.executable, "-c", _PROCESS.format(library=library, make=make), path]
    # pip compiled the peer's bytecode, while that of a checkout is written on first use.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

    def start():
        subprocess.run([*command, json.dumps(row)], env=environment, check=True)

    # Most of either time is scikit-learn's import, whose noise would hide the rest in one start.
    note(name, min(timeit.repeat(start, number=1, repeat=_STARTS)), is_rival=name != OURS)


@pytest.mark.case("scoring-process")
@pytest.mark.parametrize("name", [OURS, "scikit-learn"])
def test_scoring_process(name, note, tmp_path):
    X, y = workloads.dense(5000)
    model = (fd.LogisticRegression() if name == OURS else LogisticRegression()).fit(X, y)
    _measure_process(name, model, X[0].tolist(), _ARRAY, note, tmp_path)


@pytest.mark.case("scoring-process-table")
@pytest.mark.parametrize("name", [OURS, "scikit-learn"])
def test_scoring_process_on_a_table(name, flights, note, tmp_path):
    X, y, categories = flights
    if name == OURS:
        model = _fitted(X, y, categories)
    else:  # only its size matters here, so it need not converge
        encoder = OneHotEncoder(handle_unknown="ignore"), categories
        columns = make_column_transformer(encoder, remainder="passthrough")
        model = make_pipeline(columns, LogisticRegression(max_iter=2)).fit(X, y)
    _measure_process(name, model, X[:1].to_dict("records")[0], _FRAME, note, tmp_path)


@pytest.mark.case("flights-duckdb")
def test_flights_in_duckdb(flights, measure):
    X, y, categories = flights
    model = _fitted(X, y, categories)
    expected = model.predict_proba(X)[:, 1]
    with duckdb.connect() as database:
        database.from_df(X).create("flights")

        def score():
            return database.execute(fd.export.to_sql(model, "flights")).fetchnumpy()["proba_1"]

        np.testing.assert_allclose(score(), expected, rtol=0, atol=1e-9)
        measure(OURS, score)
