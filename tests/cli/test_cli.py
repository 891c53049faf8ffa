import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from commands import X, Y, write

import fastdisc as fd
from fastdisc.cli import _demo


def test_train_predict_and_evaluate_agree_with_the_library(run):
    expected = fd.LogisticRegression(C=10, class_weight={5: 2}, fit_intercept=False).fit(X, Y)
    trained = run("train data -o model -p C=10 class_weight={5:2} -p fit_intercept=false")
    assert (trained.status, trained.err) == (0, "")
    assert {"rows": "80", "classes": "3", "converged": "yes"}.items() <= trained.table.items()
    assert " ".join(trained.table) == "rows columns classes objective converged passes seconds"
    assert float(trained.table["objective"]) == pytest.approx(expected.objective_, 1e-7)

    assert run("predict model data") == (0, "".join(f"{k}\n" for k in expected.predict(X)), "")
    probabilities = run("predict model data --proba")
    np.testing.assert_allclose(probabilities.numbers, fd.load("model").predict_proba(X), 1e-12)
    assert run("predict model data --proba -o out") == (0, "", "")
    assert Path("out").read_text() == probabilities.out

    table = run("evaluate model data").table
    loss = -expected.predict_log_proba(X)[np.arange(80), expected.classes_.searchsorted(Y)].mean()
    assert int(table["errors"]) == np.count_nonzero(expected.predict(X) != Y)
    assert float(table["accuracy"]) == pytest.approx(expected.score(X, Y), abs=1e-4)
    assert float(table["log_loss"]) == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize("mode", ["", "--full"])
def test_verify_sets_the_status(run, mode):
    good, bad = run(f"verify data {mode}"), run(f"verify data {mode} -p max_iter=0")
    assert (good.status, good.err, bad.status) == (0, "", 1)
    assert good.out.splitlines()[0].endswith(": ok")
    assert bad.out.splitlines()[0].endswith(": FAILED")


@pytest.mark.parametrize(
    ("options", "estimator", "figure"),
    [
        ("perceptron -p average=true", fd.Perceptron(average=True), "mistakes"),
        ("sgd -p alpha=0.01", fd.SGDClassifier(alpha=0.01), "loss"),
    ],
)
def test_models_without_an_objective_or_probabilities(run, options, estimator, figure):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected = estimator.fit(sp.csr_matrix(X), Y)
    trained = run(f"train data -o model --model {options}")
    assert trained.status == 0
    assert trained.err == "".join(f"fastdisc: warning: {each.message}\n" for each in caught)
    table = trained.table
    assert " ".join(table) == f"rows columns classes {figure} epochs converged passes seconds"
    assert float(table[figure]) == pytest.approx(expected.history_[-1][figure], 1e-5)
    assert int(table["epochs"]) == expected.n_iter_
    assert table["converged"] == ("yes" if expected.converged_ else "no")

    predicted = expected.predict(X)
    assert run("predict model data") == (0, "".join(f"{k}\n" for k in predicted), "")
    assert run("evaluate model data").table == {
        "rows": "80",
        "errors": str(np.count_nonzero(predicted != Y)),
        "accuracy": f"{expected.score(X, Y):.4f}",
    }
    write("test", X, [9, 9, *predicted[2:]])
    unknown = run("evaluate model test")
    assert unknown.table["errors"] == "2"
    assert unknown.err.endswith("Those rows count as errors.\n")

    refused = run("predict model data --proba -o out")
    (line,) = refused.err.splitlines()
    assert (refused.status, refused.out, Path("out").exists()) == (1, "", False)
    assert f"{type(estimator).__name__} in model gives no probabilities" in line


def test_sgd_with_the_log_loss_has_probabilities(run):
    assert run("train data -o model --model sgd -p loss=log_loss").status == 0
    expected = fd.SGDClassifier("log_loss").fit(sp.csr_matrix(X), Y).predict_proba(X)
    np.testing.assert_allclose(run("predict model data --proba").numbers, expected, 1e-9)
    loss = -np.log(expected[np.arange(80), np.unique(Y).searchsorted(Y)]).mean()
    assert float(run("evaluate model data").table["log_loss"]) == pytest.approx(loss, abs=1e-4)


@pytest.mark.parametrize("mode", ["", "--full"])
@pytest.mark.parametrize(("model", "name"), [("perceptron", "Perceptron"), ("sgd", "SGD")])
def test_verify_takes_online_models(run, model, name, mode):
    result = run(f"verify data --model {model} {mode} -p max_iter=5")
    assert result.status == 0
    assert result.out.startswith(name)
    assert result.out.splitlines()[0].endswith(": ok")


def test_a9a(run, data_folder):
    train, test = data_folder / "a9a" / "a9a.gz", data_folder / "a9a" / "a9a.t.gz"
    assert run("train -o model", train).table["converged"] == "yes"
    table = run("evaluate model", test).table
    assert 0.845 < float(table["accuracy"]) < 0.855
    wrong = run("predict model", test).numbers != fd.io.load_svmlight(test)[1]
    assert wrong.sum() == int(table["errors"])
    assert run("verify --max-seconds 1", train).status == 0


def test_progress_and_warnings_go_to_standard_error(run):
    result = run("train data -o model -p verbose=1 max_iter=1")
    assert (result.status, result.table["converged"]) == (0, "no")
    assert "LogisticRegression" in result.err
    assert "fastdisc: warning: The fit used all max_iter=1" in result.err


def test_fewer_columns_are_padded(run):
    write("narrow", X[:, :2])
    result = run("predict model narrow --proba")
    np.testing.assert_allclose(result.numbers, fd.load("model").predict_proba(X * [1, 1, 0]))
    assert result.err == ""


def test_unseen_columns_are_dropped_with_a_warning(run):
    Path("wide").write_text(Path("data").read_text().replace("\n", f" {2**40}:1\n"))
    result = run("predict model wide --proba")
    assert result.out == run("predict model data --proba").out
    assert "80 values in unseen columns were dropped" in result.err


def test_the_model_remembers_the_index_base(run):
    write("zero", X, base=0)
    write("no_zero", X[:, 1:], base=1)
    assert "see --index-base" in run("predict model zero").err
    assert run("predict model zero --index-base 0") == run("predict model data")
    run("train zero -o model")
    result = run("predict model no_zero --proba")
    np.testing.assert_allclose(result.numbers, fd.load("model").predict_proba(X * [0, 1, 1]))
    assert result.err == ""


def test_a_model_saved_from_python(run):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = fd.LogisticRegression().fit(frame, np.where(Y > 0, "high", "low"))
    fd.save(model, "model")
    assert run("predict model data") == (0, "\n".join(model.predict(frame)) + "\n", "")
    write("narrow", X[:, :2])
    assert "pass --index-base" in run("predict model narrow").err


def test_unknown_labels_count_as_errors(run):
    predicted = fd.load("model").predict(X)
    write("test", X, [9, 9, *predicted[2:]])
    result = run("evaluate model test")
    assert (result.status, result.table["errors"]) == (0, "2")
    assert "has the labels [9]" in result.err


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("train bad -o out", f"1 1:1\n0 {2**40}:1\n", "weights would take 8,796.1 GB"),
        ("verify bad", f"1 1:1\n0 {2**40}:1\n", "weights would take 8,796.1 GB"),
        ("train bad -o out", "1 1:1\n0 1:0,5\n", "bad, line 2"),
        ("train bad -o out", "", "no rows"),
        ("train bad -o out", "1 1:1\n1 1:2\n", "only one class"),
        ("train bad -o out", "1 1:1\n0 1:nan\n", "NaN"),
        ("train absent -o out", "", "absent"),
        ("train data -o absent/out", "", "does not exist"),
        ("train data -o data", "", "also an input"),
        ("train data -o out -p C=-1", "", "C must be"),
        ("train data -o out -p gamma=1", "", "no parameter 'gamma'"),
        ("train data -o out --model perceptron -p C=1", "", "Perceptron has no parameter 'C'"),
        ("train bad -o out --model perceptron", "1 1:1\n0 1:nan\n", "NaN"),
        ("train bad -o out --model sgd", f"1 1:1\n0 {2**40}:1\n", "weights would take"),
        ("train data -o out --model sgd -p loss=huber", "", "loss must be"),
        ("train data -o out -p C", "", "NAME=VALUE"),
        ("train data -o out --model forest", "", "invalid choice"),
        ("train data", "", "required: -o"),
        ("", "", "required: command"),
        ("predict data model -o out", "", "data is not a fastdisc model"),
        ("predict model data -o model", "", "also an input"),
        ("predict model bad -o out", "1 1:inf\n", "infinity"),
        ("evaluate model bad", "7 1:1\n", "model's classes are [-1, 2, 5]"),
        ("verify data --max-seconds -1", "", "max_seconds must be"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, command, content, cause):
    Path("bad").write_text(content)
    Path("out").write_text("older output")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command)
    assert result.status in (1, 2)
    assert result.out == ""
    (line,) = result.err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupted_fit_leaves_the_old_model(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = Path("model").read_bytes()
    monkeypatch.setattr(fd.LogisticRegression, "fit", interrupt)
    assert run("train data -o model") == (130, "", "fastdisc: error: interrupted\n")
    assert Path("model").read_bytes() == before


def test_as_a_module(run):
    module = [sys.executable, "-m", "fastdisc"]
    for command in ("--version", "train", "evaluate model data"):
        done = subprocess.run([*module, *command.split()], capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == run(command)


def test_a_closed_pipe_ends_quietly(run):
    command = [sys.executable, "-m", "fastdisc", "predict", "model", "data"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_demo(run, monkeypatch):
    monkeypatch.setattr(_demo, "_ROWS", 300)
    monkeypatch.setattr(_demo, "_TEST_ROWS", 300)
    result = run("demo")
    assert result.status == 0
    assert result.out.count(": ok\n") == 4
    accuracies = [float(line.split()[-1]) for line in result.out.splitlines()[1:5]]
    assert (np.array(accuracies) > [0.9, 0.9, 0.6, 0.6]).all()


GRADES, QID = Y.clip(0), np.arange(80) % 7


def write_queries(name, y=GRADES, qid=QID):
    write(name, X, y if qid is None else [f"{a} qid:{b}" for a, b in zip(y, qid, strict=True)])


@pytest.mark.parametrize("qid", [QID, QID + 2**53, None])
def test_a_ranker_agrees_with_the_library(run, qid):
    write_queries("lists", qid=qid)
    expected = fd.PairwiseRanker(C=0.1).fit(X, GRADES, qid=qid)
    trained = run("train lists -o model --model ranker -p C=0.1")
    assert (trained.status, trained.err) == (0, "")
    assert int(trained.table["pairs"]) == expected.n_pairs_
    assert float(trained.table["objective"]) == pytest.approx(expected.objective_, 1e-7)

    scores = run("predict model lists").numbers
    np.testing.assert_allclose(scores, fd.load("model").predict(X), 1e-12)
    evaluated, ranking = run("evaluate model lists"), (GRADES, scores, qid)
    table = evaluated.table
    assert evaluated.err.startswith("fastdisc: note: NDCG has the gain 2^y - 1")
    assert (
        table.pop("queries", None) == trained.table.get("queries") == (None if qid is None else "7")
    )
    assert table == {
        "rows": "80",
        "pairwise_accuracy": f"{fd.metrics.pairwise_accuracy(*ranking):.4f}",
        "ndcg@10": f"{fd.metrics.ndcg(*ranking, k=10):.4f}",
        "ndcg": f"{fd.metrics.ndcg(*ranking):.4f}",
        "map": f"{fd.metrics.mean_average_precision(*ranking):.4f}",
    }


@pytest.mark.parametrize("lines", [["1 1:2", "0 qid:1 1:1"], ["0 qid:1 1:1", "1 1:2"]])
def test_a_ranker_needs_qid_on_all_rows_or_none(run, lines):
    Path("mixed").write_text("\n".join(lines))
    result = run("train mixed -o model --model ranker")
    assert result.status == 1
    assert f"line {lines.index('1 1:2') + 1}: the row has no qid" in result.err
    assert "all or none" in result.err


def test_qid_is_found_in_an_archive_but_not_in_a_comment(run):
    fd.io.dump_svmlight(X, GRADES, "lists.gz", qid=QID)
    assert run("train lists.gz -o model --model ranker").table["queries"] == "7"
    Path("noted").write_text("# qid:1\n1 1:2 # qid:1\n0 1:1 # qid:2\n")
    assert run("train noted -o model --model ranker").table["pairs"] == "1"


def test_a_ranking_rule_reports_its_epochs(run):
    write_queries("lists")
    table = run("train lists -o model --model ranker -p solver=gd max_iter=3").table
    assert (table["epochs"], table["converged"]) == ("3", "no")
    assert float(table["mistakes"]) == fd.load("model").history_[-1]["mistakes"]


def test_a_ranker_says_what_it_cannot_do(run):
    write_queries("lists")
    write_queries("flat", y=QID)
    assert run("train lists -o model --model ranker").status == 0
    evaluated = run("evaluate model data")
    assert " ".join(evaluated.table) == "rows pairwise_accuracy map"
    assert "has no qid" in evaluated.err
    assert "negative targets" in evaluated.err
    for command, cause in [
        ("train flat -o other --model ranker", "no pair"),
        ("evaluate model flat", "no pair"),
        ("predict model lists --proba", "no probabilities"),
    ]:
        result = run(command)
        assert (result.status, result.out) == (1, "")
        assert cause in result.err


@pytest.mark.parametrize("mode", ["", "--full"])
@pytest.mark.parametrize("qid", [QID, None])
def test_verify_checks_a_ranker(run, mode, qid):
    write_queries("lists", qid=qid)
    command = f"verify lists --model ranker {mode}"
    good, bad = run(command), run(f"{command} -p max_iter=0")
    assert (good.status, good.err, bad.status) == (0, "", 1)
    assert bad.out.splitlines()[0].endswith(": FAILED")
