"""A table gives one model from memory, CSV, Parquet and any source of Arrow batches."""

import json
import pickle
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scans import assert_same_model, columns_of, gathered

import fastdisc as fd
from fastdisc.io import scan_arrow, scan_csv, scan_parquet


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def visits(n=900):
    """Its last rows hold a new level, and the first missing cells."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 9, n),
            "town": rng.choice(["Ely", "Bath", "Rye"], n),
            "shop": rng.integers(100, 106, n),
            "when": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(9000, size=n), "h"),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    frame["y"] = np.where(
        frame.age / 9 + (frame.town == "Ely") + rng.logistic(size=n) > 5, "b", "a"
    )
    frame.loc[n - 20 :, "town"] = "Wells"
    frame.loc[n - 5 :, ["age", "town"]] = None
    return frame


@pytest.mark.parametrize("source", ["csv", "parquet", "duckdb", "polars", "frames"])
def test_every_source_gives_the_model_in_memory(source):
    frame = visits()
    parts = [frame[start : start + 300] for start in range(0, 900, 300)]
    for number, part in enumerate(parts):
        part.to_csv(f"{number}.csv", index=False)
        part.to_parquet(f"{number}.parquet")
    make, given = {
        "csv": (scan_csv, "*.csv"),
        "parquet": (scan_parquet, "*.parquet"),
        "duckdb": (scan_arrow, lambda: duckdb.sql("SELECT * FROM '*.parquet'")),
        "polars": (scan_arrow, lambda: pl.read_parquet("*.parquet").iter_slices(250)),
        "frames": (scan_arrow, lambda: parts),
    }[source]
    scan = make(given, target="y", sample_weight="w", categorical="shop")
    model, X = fd.LogisticRegression().fit(scan), frame.drop(columns=["y", "w"])
    basis = fd.basis.Table(categorical=["shop"])
    assert_same_model(model, X, frame.y, basis, sample_weight=frame.w)
    assert "town=Wells" in model.basis_.get_feature_names_out()
    scores = np.concatenate(list(model.decision_function(make(given))))
    np.testing.assert_allclose(scores, model.decision_function(X))


@pytest.mark.parametrize("source", ["parquet", "arrow"])
def test_numbers_with_a_late_null_are_a_table(source):
    frame = visits()[["age", "y"]]
    paths = [write("0", pa.table(frame[:600])), write("1", pa.table(frame[600:]))]
    scan = scan_parquet(paths, target="y")
    if source == "arrow":
        scan = scan_arrow(lambda: map(pq.read_table, paths), target="y")
    assert_same_model(fd.LogisticRegression().fit(scan), frame[["age"]], frame.y)


def test_an_offset_reaches_the_fit():
    frame = visits()[:800][["age", "w", "y"]]
    model = fd.LogisticRegression().fit(scan_arrow(lambda: frame, target="y", offset="w"))
    expected = fd.LogisticRegression().fit(frame[["age"]], frame.y, offset=frame.w)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-7)


def test_numbers_may_change_type_between_files():
    write("0", {"a": pa.array([1], pa.int8()), "b": np.float32([1]), "y": np.int32([0])})
    write("1", {"a": [2**40 + 1], "b": [0.1], "y": [1]})
    scan = scan_parquet(["0", "1"], target="y")
    assert gathered(scan).tolist() == [[1, 1], [2**40 + 1, 0.1]]
    scan = scan_parquet([write("2", {"a": [None], "b": [2], "y": [1]}), "0"], target="y")
    assert columns_of(scan) == {"a": [None, 1], "b": [2, 1]}
    assert scan.types == {"a": "integer", "b": "number", "y": "integer"}


def test_float16_lists_are_not_widened():
    X = np.random.default_rng(1).normal(size=(5, 3)).astype("f2")
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), 3)
    np.testing.assert_array_equal(gathered(scan_parquet(write("t", {"e": lists}))), X, strict=True)
    assert gathered(scan_parquet(write("t", {"e": lists, "a": np.ones(5, "f4")}))).dtype == "f4"


def test_a_list_beside_text_is_a_table():
    frame = visits()[["town", "y"]]
    frame["e"] = list(np.random.default_rng(2).normal(size=(900, 2)))
    model = fd.LogisticRegression().fit(scan_parquet(write("t", pa.table(frame)), target="y"))
    assert_same_model(model, frame[["town", "e"]], frame.y)
    assert "e[1]" in model.basis_.get_feature_names_out()


@pytest.mark.parametrize("start", [2**53, 10**30])
def test_a_long_decimal_qid_is_exact(start):
    qid = [Decimal(start + n // 2) for n in range(4)]
    path = write("t", {"a": [1.0, 2, 4, 3], "y": [0, 1, 1, 0], "q": qid})
    assert gathered(scan := scan_parquet(path, target="y", qid="q"), "qid").tolist() == qid
    expected = fd.PairwiseRanker().fit([[1.0], [2], [4], [3]], [0, 1, 1, 0], qid=[0, 0, 1, 1])
    assert fd.PairwiseRanker().fit(scan).objective_ == pytest.approx(expected.objective_)


def test_partition_keys_keep_their_spelling_where_numbers_would_merge():
    for code in ("01", "010", "10"):
        write(f"d/code={code}/month=03/0.parquet", {"a": [1.0]})
    scan = scan_parquet("d", features=["code", "month"])
    assert columns_of(scan) == {"code": ["01", "010", "10"], "month": [3, 3, 3]}
    one = scan_parquet("d/code=010", features="code")._as_frames(text={"code"})
    assert [batch.X["code"].to_pylist() for batch in one] == [["010"]]


def test_a_filter_on_partition_keys_given_files():
    paths = [write(f"d/year={year}/0.parquet", {"a": [year / 2]}) for year in (2022, 2024)]
    for given in (paths, "d/*/*.parquet", "d/year=*"):
        assert gathered(scan_parquet(given, filter=[("year", ">", 2023)])).tolist() == [[1012]]


@pytest.mark.parametrize("condition", [pc.field("a") > 1, pc.field("s") == "q"])
def test_a_filter_beside_a_string_view(condition):
    columns = {"a": [1.0, 2.0], "s": pa.array(["p", "q"], pa.string_view())}
    scan = scan_parquet(write("t", columns, row_group_size=1), filter=condition)
    assert columns_of(scan) == {"a": [2], "s": ["q"]}


@pytest.mark.parametrize(
    ("mark", "name", "given"),
    [
        *[("metadata/1.metadata.json", "Iceberg", given) for given in ("t", "t/data", "t/*/*")],
        (".hoodie/hoodie.properties", "Hudi", "t"),
    ],
)
def test_a_table_formats_folder_is_refused(mark, name, given):
    write("t/data/0.parquet", {"a": [1.0]})
    Path("t", mark).parent.mkdir()
    Path("t", mark).write_text("{}")
    with pytest.raises(ValueError, match=f"{name} table.*scan_arrow"):
        scan_parquet(given)


def test_what_a_parquet_scan_tells():
    path = write("t", {"id": [[7], [8]], "a": [1.5, None], "c": [3, 4], "y": ["p", "q"]})
    scan = scan_parquet(path, target="y", categorical="c", drop="id", keep="id")
    assert scan.describe() == [
        ("id", "unused", "", ""),
        ("a", "feature", "number", "1 missing"),
        ("c", "category", "integer", ""),
        ("y", "target", "text", ""),
    ]
    assert (scan.features, scan.n_rows) == (["a", "c"], 2)
    assert json.dumps(scan.options) == '{"categorical": ["c"]}'
    (batch,) = pickle.loads(pickle.dumps(scan))
    assert batch.kept.to_pydict() == {"id": [[7], [8]]}


def test_a_scan_from_an_older_pickle_reads_its_files():
    old = pickle.loads((Path(__file__).parents[1] / "fixtures" / "42509bf.pickle").read_bytes())
    (scan,) = (scan for scan in old["scans"] if "_columns" in vars(scan))
    columns = {name: [1.0, 2.0] for name in "abc"} | {scan._columns.roles["y"]: [0, 1]}
    vars(scan._files[0])["path"] = Path(write("t", columns)).absolute()
    assert gathered(scan, "y").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (pa.table({"a": [1]}), TypeError, "takes a function"),
        (lambda: "SELECT 1", TypeError, "Arrow batches.*got str"),
        (lambda: [], ValueError, "no rows"),
        (lambda: pa.table({"a": [1], "y": [None]}), ValueError, "'y' has a null in row 0"),
        (
            lambda: [pa.table({"a": [1], "y": [0]}), pa.table({"a": ["x"], "y": [1]})],
            ValueError,
            "from row 1: The schema changes: the column 'a' holds text",
        ),
    ],
)
def test_bad_arrow_sources(source, error, message):
    with pytest.raises(error, match=message):
        fd.LogisticRegression().fit(scan_arrow(source, target="y"))
