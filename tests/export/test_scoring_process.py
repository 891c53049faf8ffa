"""A process that loads a model and scores a few rows imports little, and needs no kernel."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from frames import mixed

import fastdisc as fd

PROCESS = """
import json, sys
import numpy as np, scipy.sparse as sp
import fastdisc as fd

row = json.loads(sys.argv[1])
def outputs(name, X):
    model = fd.load(name)
    return getattr(model, "predict_proba", model.decision_function)(X).tolist()

found = {"table": outputs("table", [row]), "array": outputs("array", np.ones((1, 2)))}
first = list(sys.modules)
import pandas as pd
found["frame"] = outputs("table", pd.DataFrame([row]))
found["sparse"] = outputs("array", sp.csr_array(np.ones((1, 2))))
found |= {name: outputs(name, [[1, 1]]) for name in sys.argv[2:]}
print(json.dumps([found, first, list(sys.modules)]))
"""
OTHERS = [
    fd.LogisticRegressionCV(Cs=[1], cv=2),
    fd.LeastSquaresClassifier(),
    fd.LinearDiscriminantAnalysis(),
    fd.LinearSVC(),
    fd.OneVsRestClassifier(fd.LogisticRegression()),
    fd.PairwiseRanker(),
]
UNWANTED = (
    *("numba", "llvmlite", "duckdb", "sqlglot", "onnx", "tqdm", "dask"),
    *("sklearn.linear_model", "fastdisc._training.solve", "fastdisc._objectives.objective"),
)


def test_loading_and_one_prediction_import_neither_numba_nor_the_solver(tmp_path):
    frame, y = mixed(200)
    X, row = np.random.default_rng(0).normal(size=(200, 2)), frame.iloc[0].to_dict()
    models = {
        "table": fd.LogisticRegression(basis="spline(price, 4) + shop:day + .").fit(frame, y),
        "array": fd.LogisticRegression().fit(X, y),
        **{type(other).__name__: other.fit(X, y) for other in OTHERS},
    }
    for name, model in models.items():
        fd.save(model, tmp_path / name)
    command = [sys.executable, "-c", PROCESS, json.dumps(row), *list(models)[2:]]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    found, first, modules = json.loads(output)
    assert not set(UNWANTED) & set(modules)
    assert not {"sklearn.metrics", "sklearn.model_selection"} & set(first)
    for name, outputs in found.items():
        model = models[{"frame": "table", "sparse": "array"}.get(name, name)]
        method = getattr(model, "predict_proba", model.decision_function)
        np.testing.assert_allclose(outputs, method([row] if hasattr(model, "basis_") else [[1, 1]]))


def by_a_pass(model, X, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fastdisc._models.base.linear.few_products", lambda *arguments: None)
        return model.decision_function(X)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("basis", [None, "spline(price, 4) * shop + item:day + bins(year, 3) + ."])
def test_a_few_rows_of_a_table_score_as_in_a_pass(basis, n_classes, monkeypatch):
    frame, y = mixed(300, n_classes)
    model, new = fd.LogisticRegression(basis=basis).fit(frame, y), mixed(60, seed=1, levels=90)[0]
    for X in (new, new[:1], new.to_dict("records"), pl.from_pandas(new), pa.table(new)):
        scores = model._few_scores(X)
        expected = by_a_pass(model, X, monkeypatch).reshape(scores.shape)
        np.testing.assert_allclose(scores, expected, rtol=1e-12, atol=1e-12)


def test_a_few_rows_of_numbers_score_as_in_a_pass(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.integers(-3, 4, (40, 5)), np.arange(40) % 3
    frame = pd.DataFrame(X, columns=list("abcde")).astype({"a": float, "b": bool, "c": "Int8"})
    plain, named = fd.LogisticRegression().fit(X, y), fd.LogisticRegression().fit(frame, y)
    for model, rows in (
        *((plain, own) for own in (X, X.astype(np.float32), X.tolist(), sp.csr_matrix(X))),
        *((named, own) for own in (frame, frame.to_dict("records"), pl.from_pandas(frame))),
    ):
        expected = by_a_pass(model, rows, monkeypatch)
        np.testing.assert_allclose(model._few_scores(rows), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_malformed_sparse_row_is_refused(part, value):
    model, X = fd.LogisticRegression().fit(np.eye(3), [0, 1, 1]), sp.csr_array(np.eye(3))
    getattr(X, part)[1] = value
    with pytest.raises(ValueError, match="malformed"):
        model.predict(X)
