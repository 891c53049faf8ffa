"""What `predict` writes, and that users' text stays text."""

import csv
import gzip
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import X, Y

import fastdisc as fd

FRAME = pd.DataFrame(X, columns=list("abc"))
ODD = np.array(['=1+1, "two"', "a\rb\nc", "\x1b[31mred"])


def save_model(labels):
    """Gives the labels that the saved model predicts for rows.parquet."""
    frame = FRAME.assign(y=np.asarray(labels)[np.unique(Y).searchsorted(Y)])
    frame.to_parquet("rows.parquet")
    fd.save(model := fd.LogisticRegression().fit(FRAME, frame.y), "model", {"target_column": "y"})
    return model.predict(FRAME)


@pytest.mark.parametrize(
    ("flags", "read"),
    [
        ("-o out.parquet", pd.read_parquet),
        ("--output-format parquet -o out", pd.read_parquet),
        ("--output-format csv -o out.csv.gz", pd.read_csv),
        ("--output-format tsv -o out", pd.read_table),
    ],
)
def test_named_columns_in_each_format(run, flags, read):
    assert run(f"predict model data --proba {flags}") == (0, "", "")
    found, model = read(flags.split()[-1]), fd.load("model")
    assert list(found) == ["label", "proba_-1", "proba_2", "proba_5"]
    assert (found.label.dtype, found.label.tolist()) == (np.int64, model.predict(X).tolist())
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict_proba(X), 1e-12)


def test_numbers_keep_their_bare_lines_unless_names_are_asked_for(run):
    bare = run("predict model data").out
    run("predict model data -o out.csv")
    assert Path("out.csv").read_text() == bare
    assert run("predict model data --output-format csv").out == "label\n" + bare
    run("predict model data --output-format csv -o out.gz")
    assert gzip.decompress(Path("out.gz").read_bytes()).decode() == "label\n" + bare


@pytest.mark.parametrize(("options", "kind"), [("", "proba"), ("--model svc", "score")])
def test_top_classes(run, options, kind):
    run(f"train data -o model {options}")
    header, *rows = run("predict model data --top 2").rows
    labels, values = fd.load("model").predict_top(X, 2)
    assert header == ["label_1", f"{kind}_1", "label_2", f"{kind}_2"]
    assert [row[::2] for row in rows] == labels.astype(int).astype(str).tolist()
    np.testing.assert_allclose(np.array(rows, float)[:, 1::2], values, 1e-12)


def test_a_ranker_writes_a_score_and_a_rule_its_own_label(run):
    run("train data -o model --model ranker")
    header, *rows = run("predict model data --output-format csv").rows
    assert header == ["score"]
    np.testing.assert_allclose(np.array(rows, float)[:, 0], fd.load("model").predict(X), 1e-12)
    assert "is a ranker" in run("predict model data --top 2").err
    run("train data -o model --multiclass one-vs-rest -p rule=unique reject_label=unsure")
    labels = {row[0] for row in run("predict model data --output-format csv").rows}
    assert labels == {"label", "-1", "2", "5", "unsure"}


def test_kept_columns_keep_their_types_and_names_stay_distinct(run):
    predicted = save_model(["x", "y", "z"])
    kept = {"id": pa.array([2**62 + 1, None] * 40), "label": ["old"] * 80, "v": [[1.0]] * 80}
    pq.write_table(pa.table(FRAME.to_dict("list") | kept), "more.parquet")
    result = run("predict model more.parquet --keep id,label,v,a -o out.parquet")
    assert "the kept one is named 'data_label'" in result.err
    found = pq.read_table("out.parquet").to_pydict()
    assert list(found) == ["id", "data_label", "v", "a", "label"]
    assert (found["id"], found["label"]) == (kept["id"].to_pylist(), predicted.tolist())
    rows = run("predict model more.parquet --keep id").rows
    assert rows[1:3] == [[str(2**62 + 1), predicted[0]], ["", predicted[1]]]
    refused = run("predict model more.parquet --keep v -o out.csv")
    assert ("Write to a .parquet file" in refused.err, Path("out.csv").exists()) == (True, False)


def test_awkward_labels_are_one_record_and_no_formula(run):
    predicted = save_model(ODD)
    guarded = ["'" + label if label[0] == "=" else label for label in predicted]
    header, *rows = run("predict model rows.parquet --proba --output-format csv").rows
    assert header == ["label", *(f"proba_{label}" for label in sorted(ODD))]
    assert [row[0] for row in rows] == guarded
    bare = io.StringIO(run("predict model rows.parquet").out, newline="")
    assert [label for (label,) in csv.reader(bare, delimiter="\t")] == predicted.tolist()
    run("predict model rows.parquet -o out.csv")
    assert pd.read_csv("out.csv", header=None)[0].tolist() == guarded
    run("predict model rows.parquet -o out.parquet")
    assert pd.read_parquet("out.parquet").label.tolist() == predicted.tolist()


@pytest.mark.parametrize(
    "text", ["-1", "+2.5e3", "-", "<=50K", "a=b", "", "-1+A1", "@A", " =A", "+A"]
)
def test_only_formulas_get_an_apostrophe(run, text):
    save_model(["x", "y", "z"])
    FRAME.assign(note=text).to_parquet("rows.parquet")
    assert run("predict model rows.parquet --keep note").rows[1][0] == "'" * ("A" in text) + text


@pytest.mark.parametrize(
    "command",
    [
        "predict model rows.parquet",
        "predict model rows.parquet --keep y --proba",
        "evaluate model rows.parquet --details",
        "evaluate model rows.parquet --json",
        "inspect model",
        "train odd.csv --target y -o other",
        "train odd.csv -o other",
    ],
)
def test_a_terminal_gets_no_control_character(run, monkeypatch, command):
    save_model(ODD)
    pd.read_parquet("rows.parquet").rename(columns={"a": ODD[2]}).to_csv("odd.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, err = run(command)
    assert "[31mred" in out + err
    assert (out + err).replace("\n", "").isprintable()


def test_a_late_fault_leaves_no_part_of_the_output(run):
    save_model(["x", "y", "z"])
    Path("parts").mkdir()
    FRAME.to_parquet("parts/0.parquet")
    FRAME.assign(b=np.inf).to_parquet("parts/1.parquet")
    Path("out.parquet").write_text("older")
    for flags in ("--keep a", "-o out.parquet"):
        result = run(f"predict model parts {flags}")
        assert (result.status, result.out, "row 80" in result.err) == (1, "", True)
    assert Path("out.parquet").read_text() == "older"


def test_shortened_flags_keep_their_meaning(run):
    assert run("train data --o other --s").status == 0
    assert run("predict other data --out=out --p") == (0, "", "")
    assert Path("out").read_text() == run("predict other data --proba").out
