"""Many labels a row, in svmlight."""

from pathlib import Path

import numpy as np
import pytest
from commands import X, write
from sklearn import metrics

import fastdisc as fd
from fastdisc.cli._data import svmlight

MARKS = (
    X @ [[2, 0, 0, 1], [0, 2, 0, 1], [0, 0, 2, 1]] + np.random.default_rng(1).logistic(size=(80, 4))
    > 1
)


def listed(marks):
    return [",".join(map(str, np.flatnonzero(row))) for row in marks]


@pytest.fixture
def model(run, monkeypatch):
    monkeypatch.setattr(svmlight, "_MOST_SCORES", 100)
    write("tags", X, listed(MARKS))
    trained = run("train tags --multilabel -o model -p C=2")
    assert (trained.err, trained.table["labels"]) == ("", "4")
    return fd.load("model")


def test_train_and_predict(run, model):
    separate = [fd.LogisticRegression(C=2).fit(X, marks).coef_[0] for marks in MARKS.T]
    np.testing.assert_allclose(model.coef_, separate, atol=1e-3)
    predicted = listed(model.decision_function(X) > 0)
    assert "" in predicted
    assert run("predict model tags").out.splitlines() == predicted
    np.testing.assert_allclose(run("predict model tags --proba").numbers, model.predict_proba(X))
    header, *rows = run("predict model tags --proba --output-format csv").rows
    assert header == ["label", "proba_0", "proba_1", "proba_2", "proba_3"]
    assert [row[0] for row in rows] == predicted
    assert [row for (row,) in run("predict model tags --output-format csv").rows[1:]] == predicted
    best = [int(row[0]) for row in run("predict model tags --top 2").rows[1:]]
    assert best == model.decision_function(X).argmax(axis=1).tolist()


def test_evaluate(run, model):
    proba = model.predict_proba(X)
    predicted = proba > 0.5
    assert run("evaluate model tags --json").json == pytest.approx(
        {
            "rows": 80,
            "labels": 4,
            "errors": (predicted != MARKS).any(axis=1).sum(),
            "accuracy": metrics.accuracy_score(MARKS, predicted),
            "hamming_loss": metrics.hamming_loss(MARKS, predicted),
            "log_loss": metrics.log_loss(MARKS.ravel(), proba.ravel()),
            "brier_score": metrics.brier_score_loss(MARKS.ravel(), proba.ravel()),
            "micro_f1": metrics.f1_score(MARKS, predicted, average="micro"),
            "macro_f1": metrics.f1_score(MARKS, predicted, average="macro"),
            "precision@1": MARKS[np.arange(80), proba.argmax(axis=1)].mean(),
            "auc": metrics.roc_auc_score(MARKS, proba),
            "average_precision": metrics.average_precision_score(MARKS, proba),
        }
    )
    Path("more").write_text(Path("tags").read_text() + "0,9 1:1\n")
    result = run("evaluate model more")
    assert "1 of the labels in more are above 3" in result.err
    assert result.table["rows"] == "81"


def test_verify_and_inspect(run, model):
    assert run("verify tags --multilabel --full").status == 0
    assert run("verify tags --saved model").status == 0
    assert "column coef_0 coef_1 coef_2 coef_3" in run("inspect model").words


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train tags -o out", "--multilabel"),
        ("train tags -o out --multilabel --stream", "leave --stream out"),
        ("train tags -o out --multilabel --multiclass one-vs-one", "one-vs-rest"),
        ("train tags -o out --multilabel --model ranker", "needs a classifier"),
        ("evaluate single tags --multilabel", "one label a row"),
        ("evaluate model tags --positive 1", "two classes"),
        ("evaluate model rows.csv --target y", "only svmlight"),
    ],
)
def test_mistakes_get_one_line(run, model, command, cause):
    run("train data -o single")
    Path("rows.csv").write_text("a,b,c,y\n1,2,3,1\n")
    result = run(command)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err
