"""The command line on many batches, on pipes and on Parquet."""

import errno
import os
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import X, Y, write

import fastdisc as fd
from fastdisc.cli import _writers
from fastdisc.io._svmlight import rows as svmlight_rows
from fastdisc.io._svmlight import text as svmlight_text

GRADES, QID, WEIGHT = Y.clip(0), np.arange(80) // 9, np.arange(80) % 3
NAMES = np.array(["low", "mid", "top"])[np.unique(Y).searchsorted(Y)]
FRAME = pd.DataFrame(X, columns=list("abc"))
needs_pipes = pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs named pipes")


def cut_finely(monkeypatch, chunk_bytes=256, numbers=30):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(svmlight_rows, "BATCH_NUMBERS", numbers)
    monkeypatch.setattr(_writers, "HELD_BYTES", 100)


def write_folder(name, frame):
    pytest.importorskip("pyarrow")
    os.mkdir(name)
    for number, rows in enumerate([slice(0, 7), slice(7, 7), slice(7, None)]):
        frame.iloc[rows].to_parquet(f"{name}/{number}.parquet")


@pytest.mark.parametrize("name", ["logistic", "least-squares", "lda", "ranker"])
def test_a_streamed_fit_is_the_one_in_memory(run, monkeypatch, name):
    cut_finely(monkeypatch)
    fd.io.dump_svmlight(X, GRADES, "rows.gz", qid=QID, zero_based=True)
    whole = run(f"train rows.gz -o whole --model {name}").table
    streamed = run(f"train rows.gz -o streamed --model {name} --stream")
    assert (streamed.status, streamed.err, list(streamed.table)) == (0, "", list(whole))
    for figure in {"rows", "columns", "classes", "queries", "pairs", "objective"} & set(whole):
        assert float(streamed.table[figure]) == pytest.approx(float(whole[figure]), rel=1e-7)
    assert fd.load("streamed").metadata_ == {"zero_based": True}
    np.testing.assert_allclose(fd.load("streamed").coef_, fd.load("whole").coef_, atol=1e-3)


@pytest.mark.parametrize("command", ["predict", "predict --proba", "evaluate"])
@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("", ""),
        ("2 9:1\n" + "2 1:1\n" * 60 + "2 4:1 7:1\n", "9 columns and the model 3; the 3 values"),
        ("7 1:1\n" * 50 + "0.5 1:1\n", ""),
        ("2 2:nan\n", "NaN at row 80, column 1"),
        ("2 2:nan\n" + "2 1:1\n" * 90 + "2 oops\n", "line 172"),
        ("2 0:1\n", "see --index-base"),
    ],
    ids=["plain", "wide", "labels", "nan", "nan-then-fault", "zero"],
)
def test_batches_change_no_result_warning_or_error(run, monkeypatch, command, ending, said):
    Path("rows").write_text(Path("data").read_text() + ending)
    whole = run(command, "model", "rows")
    cut_finely(monkeypatch)
    cut = run(command, "model", "rows")
    assert said in cut.err
    assert (cut.status, cut.err) == (whole.status, whole.err)
    if cut.status == 0 and "--proba" in command:
        np.testing.assert_allclose(cut.numbers, whole.numbers, 1e-12)
    else:
        assert cut.out == ("" if cut.status else whole.out)


def test_a_ranker_is_measured_on_scattered_queries(run, monkeypatch):
    fd.io.dump_svmlight(X, GRADES, "lists", qid=np.arange(80) % 7)
    run("train lists -o model --model ranker")
    whole = run("evaluate model lists")
    cut_finely(monkeypatch)
    assert (whole.table["queries"], run("evaluate model lists")) == ("7", whole)


@needs_pipes
@pytest.mark.parametrize(
    "command", ["predict model", "evaluate model", "predict baseless", "train --stream -o piped"]
)
def test_pipes(run, monkeypatch, command):
    cut_finely(monkeypatch)
    fd.save(fd.LogisticRegression().fit(X, Y), "baseless")
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as pipe:
        pipe.write(Path("data").read_text())
    with os.fdopen(reading):
        piped = run(command, f"/dev/fd/{reading}")
    assert (piped.status, piped.err) == (0, "")
    assert piped.out.split("seconds")[0] == run(command, "data").out.split("seconds")[0]


@pytest.mark.parametrize("command", ["predict -o out --proba", "evaluate"])
def test_memory_is_bounded(run, monkeypatch, command):
    cut_finely(monkeypatch, 1 << 13, 4000)
    Path("long").write_text("2 1:1 2:2 3:3\n" * 60_000)
    run(command, "model", "data")
    tracemalloc.start()
    try:
        assert run(command, "model", "long").status == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.4e6  # as much as the probabilities alone


@pytest.mark.parametrize("command", ["train data --stream -o out", "predict model data -o out"])
def test_a_full_disk(run, monkeypatch, command):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", refuse)
    monkeypatch.setattr(_writers, "HELD_BYTES", 0)
    result = run(command)
    assert (result.status, result.out, sorted(os.listdir())) == (1, "", ["data", "model"])
    assert all(part in result.err for part in (" data in a temporary", "No space left", "TMPDIR"))


def test_a_terminal_shows_rows(run, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = run("train data -o model --stream").err
    assert all(part in shown for part in ("reading", "pass 2", " rows"))
    assert " rows" in run("predict model data").err
    assert " rows" in run("evaluate model data").err


@pytest.mark.parametrize("mode", ["", "--stream"])
def test_parquet_columns_go_by_name(run, mode):
    write_folder("rows", FRAME.assign(kind=NAMES, w=WEIGHT))
    expected = fd.LogisticRegression().fit(FRAME, NAMES, sample_weight=WEIGHT)
    trained = run(f"train rows -o model --target kind --weight w {mode}")
    assert (trained.err, trained.table["rows"], trained.table["columns"]) == ("", "80", "3")
    assert float(trained.table["objective"]) == pytest.approx(expected.objective_, rel=1e-7)

    FRAME[["c", "a", "b"]].assign(note="text").to_parquet("unlabelled")
    assert run("predict model unlabelled") == (0, "\n".join(expected.predict(FRAME)) + "\n", "")
    losses = -expected.predict_log_proba(FRAME)[np.arange(80), np.unique(Y).searchsorted(Y)]
    for option, weight in [("", None), ("--weight w", WEIGHT)]:
        table = run(f"evaluate model rows {option}").table
        assert table["accuracy"] == f"{expected.score(FRAME, NAMES, weight):.4f}"
        assert float(table["log_loss"]) == pytest.approx(np.average(losses, None, weight), abs=2e-4)
    assert run("verify rows --target kind --weight w --full").status == 0


@pytest.mark.parametrize("mode", ["", "--stream"])
def test_a_ranker_on_a_list_column(run, mode):
    write_folder("rows", pd.DataFrame({"v": list(X), "grade": GRADES, "query": QID, "id": "x"}))
    options = "--target grade --qid query --features v"
    assert run(f"train rows -o model --model ranker {options} {mode}").err == ""
    expected = fd.PairwiseRanker().fit(X, GRADES, qid=QID)
    np.testing.assert_allclose(run("predict model rows").numbers, expected.predict(X), atol=1e-2)
    fd.io.dump_svmlight(X, GRADES, "lists", qid=QID)
    assert run("evaluate model rows") == run("evaluate model lists")


def test_a_model_without_names_goes_by_position(run):
    write_folder("rows", FRAME.assign(y=Y))
    assert run("predict model rows --target y") == run("predict model data")
    assert run("evaluate model rows --target y") == run("evaluate model data")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train rows -o out", "--target COLUMN"),
        ("evaluate model rows", "--target COLUMN"),
        ("train rows -o out --target why", "no column 'why'"),
        ("train rows -o out --target y --drop d", "no column 'd'"),
        ("train rows -o out --target y --qid a", "needs --model ranker"),
        ("train rows -o out --target y --index-base 0", "is for svmlight"),
        ("train rows -o rows/0.parquet --target y", "also an input"),
        ("train data -o out --target y", "is for Parquet"),
        ("predict model rows --features a,b", "expecting 3"),
        ("predict named rows", "no column 'z'"),
        ("predict model cut.parquet", "truncated"),
        ("train empty -o out --stream", "empty has no rows"),
        ("predict model empty", "empty has no rows"),
    ],
)
def test_mistakes_get_one_line(run, command, cause):
    write_folder("rows", FRAME.assign(y=NAMES))
    Path("cut.parquet").write_bytes(Path("rows/0.parquet").read_bytes()[:-9])
    write("empty", X[:0], Y[:0])
    fd.save(fd.LogisticRegression().fit(FRAME.rename(columns={"c": "z"}), Y), "named")
    result = run(command)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err
    assert not Path("out").exists()
