"""The figures of `evaluate`, beside scikit-learn's and the library's."""

import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from commands import X, Y, write
from sklearn import metrics

import fastdisc as fd
from fastdisc.cli._evaluate import curves

TWO = np.where(Y > 0, 7, 3)


@pytest.mark.parametrize(
    ("labels", "positive", "expected"),
    [
        (["false", "true"], "false", False),
        (["FALSE", "TRUE"], "TRUE", True),
        (["-1", "+1"], "+1", 1),
        (["0.0", "1.0"], "0.0", 0),
        (["No", "no way"], "No", "No"),
    ],
)
def test_the_positive_class_is_named_as_the_file_spells_it(run, labels, positive, expected):
    rows = (f"{x},{labels[int(y > 0)]}\n" for x, y in zip(X[:, 0], Y, strict=True))
    Path("two.csv").write_text("x,y\n" + "".join(rows))
    run("train two.csv --target y -o model")
    assert run(f"evaluate model two.csv --json --positive {positive}").json["positive"] == expected
    assert "names one of two classes" in run("evaluate model two.csv --positive no").err


def test_two_classes(run):
    write("two", X.round(), TWO)
    run("train two -o model")
    proba = fd.load("model").predict_proba(X.round())[:, 1]
    found = run("evaluate model two --json").json
    matrix = metrics.confusion_matrix(TWO == 7, proba > 0.5)
    assert found.pop("confusion_matrix") == matrix.tolist()
    assert found.pop("classes") == [3, 7]
    assert found == pytest.approx(
        {
            "rows": 80,
            "errors": 80 - matrix.trace(),
            "accuracy": matrix.trace() / 80,
            "log_loss": metrics.log_loss(TWO, proba),
            "auc": metrics.roc_auc_score(TWO, proba),
            "average_precision": metrics.average_precision_score(TWO == 7, proba),
            "brier_score": metrics.brier_score_loss(TWO == 7, proba),
            "positive": 7,
        }
    )
    other = run("evaluate model two --json --positive 3").json
    assert other["auc"] == pytest.approx(found["auc"])
    expected = metrics.average_precision_score(TWO == 3, -proba)
    assert other["average_precision"] == pytest.approx(expected)

    short, long = run("evaluate model two"), run("evaluate model two --details").words
    assert list(short.table) == ["rows", "errors", "accuracy", "log_loss"]
    assert f"auc {found['auc']:.4f}" in long
    assert long[-3:] == [
        "true \\ predicted 3 7",
        "3 {} {}".format(*matrix[0]),
        "7 {} {}".format(*matrix[1]),
    ]


@pytest.mark.parametrize("options", ["", "--model svc", "--multiclass one-vs-rest"])
def test_many_classes_are_each_ranked_against_the_rest(run, options):
    run(f"train data -o model {options}")
    model, marks = fd.load("model"), Y[:, None] == np.unique(Y)
    scores = getattr(model, "predict_proba", model.decision_function)(X)
    found = run("evaluate model data --json").json
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(marks, scores))
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(marks, scores)
    )
    assert found["confusion_matrix"] == metrics.confusion_matrix(Y, model.predict(X)).tolist()
    brier = None if "svc" in options else pytest.approx(np.square(scores - marks).sum() / 80)
    assert found.get("brier_score") == brier


def test_rejected_rows_have_a_column(run):
    run("train data -o model --multiclass one-vs-rest -p rule=unique reject_label=0")
    found = run("evaluate model data --json").json
    assert np.sum(found["confusion_matrix"], axis=0)[3] == found["rejected"] > 0
    assert "true \\ predicted -1 2 5 (rejected)" in run("evaluate model data --details").words


def test_rows_of_one_class_have_no_curve(run):
    write("one", X, np.full(80, 2))
    result = run("evaluate model one --json")
    assert "auc" not in result.json
    assert "only one class" in result.err


def test_very_many_classes_list_their_commonest_mistakes(run):
    y = np.arange(80) % 26
    fd.save(model := fd.LogisticRegression().fit(X, y), "model")
    write("test", X[[0] * 9], np.full(9, wrong := (model.predict(X[:1])[0] + 1) % 26))
    listed = run("evaluate model test --details --index-base 1").words
    assert listed[-2:] == ["true predicted rows", f"{wrong} {(wrong - 1) % 26} 9"]


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_areas_are_exact_through_many_runs(monkeypatch, decimals, is_sorted):
    monkeypatch.setattr(curves, "_SCORES_PER_RUN", 100)
    monkeypatch.setattr(curves, "_SCORES_PER_PIECE", 7)
    rng = np.random.default_rng(decimals)
    scores, weight = rng.normal(size=(900, 2)).round(decimals), rng.integers(3, size=900) / 3
    scores = np.sort(scores, axis=0) if is_sorted else scores
    marks = scores + rng.normal(size=scores.shape) > 1
    with closing(curves.Curves(2)) as own:
        for rows in np.array_split(np.arange(900), 31):
            own.add(scores[rows], marks[rows], weight[rows])
        found = list(own.mean_areas().values())
    measures = metrics.roc_auc_score, metrics.average_precision_score
    expected = [measure(marks, scores, sample_weight=weight) for measure in measures]
    np.testing.assert_allclose(found, expected, 1e-12)


def test_areas_do_not_hold_the_scores(monkeypatch):
    monkeypatch.setattr(curves, "_SCORES_PER_RUN", 1 << 13)
    monkeypatch.setattr(curves, "_SCORES_PER_PIECE", 1 << 8)
    monkeypatch.setattr(curves, "_HELD_BYTES", 1)
    rng = np.random.default_rng(0)
    tracemalloc.start()
    with closing(curves.Curves(1)) as own:
        for scores in (rng.normal(size=(4000, 1)) for _ in range(100)):
            own.add(scores, scores > 1, np.ones(4000))
        assert own.mean_areas() == pytest.approx({"auc": 1, "average_precision": 1})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000 * 8


def test_a_rankers_convention_is_stated_and_chosen(run):
    y, qid = Y.clip(0) * (np.arange(80) % 7 > 0), np.arange(80) % 7
    fd.io.dump_svmlight(X, y, "lists", qid=qid)
    run("train lists -o model --model ranker")
    ranking = y, fd.load("model").predict(X), qid
    result = run("evaluate model lists -k 3 --gain linear --empty 0")
    assert "the gain y (--gain linear)" in result.err
    assert "counts as 0 (--empty 0)" in result.err
    expected = {
        "ndcg@3": fd.metrics.ndcg(*ranking, k=3, gain="linear", empty=0),
        "ndcg": fd.metrics.ndcg(*ranking, gain="linear", empty=0),
        "map": fd.metrics.mean_average_precision(*ranking, empty=0),
        "mrr": fd.metrics.mean_reciprocal_rank(*ranking, empty=0),
        "precision@3": fd.metrics.precision_at_k(*ranking, k=3, empty=0),
    }
    assert {name: f"{value:.4f}" for name, value in expected.items()}.items() < result.table.items()
    found = run("evaluate model lists --json").json
    assert (found["gain"], found["empty"]) == ("exponential", "skip")
    assert found["ndcg@10"] == pytest.approx(fd.metrics.ndcg(*ranking, k=10))
    assert "is for a classifier of two" in run("evaluate model lists --positive 2").err
