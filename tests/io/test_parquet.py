"""Parquet streams give the rows that pyarrow reads, the fit in memory, and clear errors."""

import errno
import io
import os
import subprocess
import sys
import tempfile
import threading
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scans import gathered
from sklearn.base import clone
from sources import BATCH_ESTIMATORS, assert_is_the_fit_in_memory, uneven_edges

import fastdisc as fd
from fastdisc.io import scan_parquet
from fastdisc.io._parquet import decode

GOOD = {"a": [1.0, 2.0, 3.0, 4.0], "e": [[1.0, 2.0]] * 4, "y": [0, 1, 0, 1]}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["whole", "in strips"])
def small_batches(request, monkeypatch):
    monkeypatch.setattr(decode, "_BATCH_BYTES", 2000)
    if request.param == "in strips":
        monkeypatch.setattr(decode, "_DECODER_BYTES", 1)


def write(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_uneven(X, **others):
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)} | others)
    for number, (start, stop) in enumerate(pairwise(uneven_edges(len(X)))):
        write(f"data/{number}.parquet", table[start:stop], row_group_size=400)
    return pd.DataFrame(X, columns=table.column_names[: X.shape[1]])


def held():
    files = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    return len(files), [t for t in threading.enumerate() if t.name.startswith("fastdisc")]


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_fit_is_the_fit_in_memory_with_a_class_only_in_the_last_file(estimator):
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(2000, 4)), rng.uniform(0.5, 2, 2000)
    y = np.where(X[:, 0] + rng.normal(size=2000) > 0, "yes", "no").astype(object)
    y[-150:] = "late"
    frame = write_uneven(X, y=y, w=weight)
    model = clone(estimator).fit(scan_parquet("data", target="y", sample_weight="w"))
    assert_is_the_fit_in_memory(model, frame, y, sample_weight=weight)
    unlabelled = scan_parquet("data", features=frame.columns)
    assert np.concatenate(list(model.predict(unlabelled))).tolist() == model.predict(frame).tolist()
    with pytest.raises(ValueError, match=r"1\.parquet.*(names|columns)"):
        list(model.predict(scan_parquet("data", features=frame.columns[::-1])))


def test_ranker_is_the_fit_in_memory_with_queries_across_files():
    rng = np.random.default_rng(1)
    X, qid = rng.normal(size=(1000, 4)), np.arange(1000) // 13
    y = np.digitize(X[:, 0] + rng.normal(size=1000), [-1, 0, 1])
    frame = write_uneven(X, y=y, q=qid)
    model = fd.PairwiseRanker().fit(scan_parquet("data", target="y", qid="q"))
    assert_is_the_fit_in_memory(model, frame, y, qid=qid)


@pytest.mark.parametrize(
    "condition",
    [
        None,
        pc.field("n") >= 450,
        (pc.field("n") < 100) | (pc.field("n") > 800),
        pc.field("gap").is_valid() & (pc.field("y") != "b"),
        [("y", "in", ["a", "c"]), ("gap", ">", 0)],
        [[("n", "<", 5)], [("a", ">", 1)]],
    ],
)
def test_rows_are_those_that_pyarrow_reads(condition, small_batches):
    rng = np.random.default_rng(2)
    a, e = rng.normal(size=1000), rng.normal(size=(1000, 3))
    columns = {
        "unused": [{"p": 1, "q": [2]}] * 1000,
        "a": a,
        "e": list(e),
        "y": pa.array(rng.choice(list("abc"), 1000)).dictionary_encode(),
        "gap": pa.array(a, mask=e[:, 0] > 1),
        "n": np.arange(1000),
        "flag": a > 0,
        "price": [Decimal(n) / 4 for n in range(1000)],
    }
    path = write("t.parquet", columns, row_group_size=300)
    rows = pq.read_table(path, filters=condition).to_pylist()
    stream = scan_parquet(path, target="y", features=["price", "e", "a", "flag"], filter=condition)
    batches = list(stream)
    expected = [[float(row["price"]), *row["e"], row["a"], row["flag"]] for row in rows]
    assert gathered(batches).tolist() == expected
    assert gathered(batches, "y").tolist() == [row["y"] for row in rows]
    for batch in batches:
        assert batch.X.flags.c_contiguous
        assert 0 < batch.X.nbytes <= 2000
        assert batch.X.columns == ["price", "e[0]", "e[1]", "e[2]", "a", "flag"]
        assert batch.origin == f"t.parquet, from row {int(4 * batch.X[0, 0])}"


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        (pa.array([1, 2], pa.float32()), "f4"),
        (pa.array([1, 2], pa.int8()), "f4"),
        (pa.array([1, 2], pa.int32()), "f8"),
        (pa.array([1, 2], pa.float64()), "f8"),
        (pa.array([[1], [2]], pa.list_(pa.float32(), 1)), "f4"),
        (pa.array([[1], [2]], pa.large_list(pa.float32())), "f4"),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.float32([[1], [2]])), "f4"),
    ],
)
def test_float32_stays_where_nothing_is_gone(column, dtype):
    X = gathered(scan_parquet(write("t", {"a": np.float32([5, 6]), "b": column})))
    assert (X.dtype, X.tolist()) == (dtype, [[5, 1], [6, 2]])


def test_many_columns():
    X = np.random.default_rng(3).random((5, 400), np.float32)
    columns = {f"x{j}": column for j, column in enumerate(X.T)}
    np.testing.assert_array_equal(gathered(scan_parquet(write("t", columns))), X, strict=True)
    columns["x7"] = pa.array(X[:, 7], mask=np.arange(5) == 3)
    assert [batch.X for batch in scan_parquet(write("t", columns))] == [pa.table(columns)]


@pytest.mark.parametrize("y", [["b", "a", "b"], [True, False, True], pd.Categorical(list("bab"))])
def test_files_of_pandas_and_polars_mix_and_an_index_is_no_feature(y):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "y": y}, index=[7, 3, 4])
    frame.to_parquet("0.parquet")
    frame.rename_axis("id").to_parquet("1.parquet", compression="gzip")
    pl.DataFrame({"y": list(y), "a": [1.0, 2, 3]}).write_parquet("2.parquet")
    pd.DataFrame(columns=["a", "y"]).to_parquet("3.parquet")
    stream = scan_parquet(".", target="y")
    assert gathered(stream).tolist() == [[1], [2], [3]] * 3
    assert gathered(stream, "y").tolist() == list(y) * 3


def test_partitioned_folder(monkeypatch):
    write("d/year=2024/kind=a%2Fb/000000_0", {"a": [3.0]})
    write("d/year=2023/kind=c/part.snappy.parquet", {"a": [1.0, 2.0]})
    write("d/year=__HIVE_DEFAULT_PARTITION__/kind=c/0.parquet", {"a": [4.0]})
    write("d/_temporary/0.parquet", {"a": [9.0]})
    for name in ("_SUCCESS", ".part.parquet.crc", "README.md", "year=2023_$folder$"):
        Path("d", name).write_text("")
    stream = scan_parquet("d", target="kind")
    recent = scan_parquet([Path("d")], features=["year", "a"], filter=[("year", ">", 2023)])
    with pytest.raises(ValueError, match=r"HIVE.*'year' has a null"):
        list(scan_parquet("d", target="year"))
    monkeypatch.chdir("d")
    assert gathered(stream).tolist() == [[1], [2], [3], [4]]
    assert gathered(stream, "y").tolist() == ["c", "c", "a/b", "c"]
    assert gathered(recent).tolist() == [[2024, 3]]


def test_partition_keys_that_are_also_in_the_files():
    frame = pl.DataFrame({"a": [1.0, 2.0, 3.0], "zip": ["10", "20", "20"], "y": [True] * 3})
    frame.write_parquet("d", partition_by=["zip", "y"])
    stream = scan_parquet("d", target="y", filter=pc.field("y") & (pc.field("zip") == "20"))
    assert gathered(stream).tolist() == [[2], [3]]
    assert gathered(stream, "y").tolist() == [True, True]


def test_only_needed_columns_and_row_groups_are_decoded():
    path = write("t", GOOD, row_group_size=2)
    metadata = pq.read_metadata(path)
    with open(path, "r+b") as file:
        for group, column in (0, 0), (1, 1):
            file.seek(metadata.row_group(group).column(column).data_page_offset)
            file.write(b"\xff" * 16)
    kept = scan_parquet(path, features="a", filter=pc.field("a") > 2)
    assert gathered(kept).tolist() == [[3], [4]]
    with pytest.raises(ValueError, match="In t: The file is truncated, damaged"):
        list(scan_parquet(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": [1.0, 2.0, np.inf, 4.0]}, "inf"),
        ({"y": [0, None, 0, 1]}, "'y' has a null in row 1"),
        ({"e": [[1.0, 2.0]] * 3 + [None]}, "'e' has a null in row 3"),
        ({"e": [[1.0, 2.0]] * 3 + [[1.0, None]]}, "'e' has a null in row 3"),
        ({"e": [[1.0, 2.0]] * 2 + [[1.0], [1.0] * 3]}, "equal lengths, but row 2 has 1"),
        ({"e": [[1.0] * 3] * 4}, "row 0 has 3 values and earlier rows have 2"),
        ({"a": list("wxyz")}, "schema changes.*'a' holds text, but float64 in 0.parquet"),
        ({"new": [1] * 4}, "schema changes.*'new'"),
        ({"a": None}, "no column 'a'"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_left(change, message, small_batches):
    model = fd.LogisticRegression().fit(scan_parquet(write("0.parquet", GOOD), target="y"))
    write("1.parquet", {name: column for name, column in (GOOD | change).items() if column})
    coef, before = model.coef_.copy(), held()
    with pytest.raises(ValueError, match=rf"In 1\.parquet.*{message}") as caught:
        model.fit(scan_parquet(".", target="y"))
    assert held() == before, caught
    np.testing.assert_array_equal(model.coef_, coef)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, r"In t: The column 'record' holds struct.*drop=\['record'\]"),
        ({"features": "a", "categorical": "name"}, ValueError, "'name', which is not a feature"),
        ({"features": "a", "offset": "name"}, ValueError, "offset takes one number"),
        ({"drop": "nme"}, ValueError, "no column 'nme'"),
        ({"filesystem": "s3"}, TypeError, "file system of pyarrow or fsspec"),
        ({"features": "names"}, ValueError, "In t: .*nearest name is 'name'"),
        ({"features": []}, ValueError, "no column to take"),
        ({"features": ["a", "a"]}, ValueError, "more than once"),
        ({"features": "y", "target": "y"}, ValueError, "also among the features"),
        ({"features": "a", "target": "e"}, ValueError, "'e' holds lists"),
        ({"features": "a", "sample_weight": "name"}, ValueError, "sample_weight takes one number"),
        ({"features": [0]}, TypeError, "names of columns"),
        ({"features": "a", "filter": "a > 1"}, TypeError, "pyarrow expression"),
        ({"features": "a", "filter": [("z", ">", 1)]}, ValueError, "In t: filter.*z"),
        ({"features": "a", "filter": [("name", ">", 1)]}, ValueError, "In t: filter"),
        ({"features": "a", "filter": pc.field(0) > 1}, ValueError, "by name"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        scan_parquet(write("t", GOOD | {"name": list("wxyz"), "record": [{"p": 1}] * 4}), **options)


def test_missing_and_truncated_files():
    for paths in (".", []):
        with pytest.raises(ValueError, match="no Parquet files"):
            scan_parquet(paths)
    with pytest.raises(FileNotFoundError, match="absent"):
        scan_parquet("absent")
    with pytest.raises(ValueError, match=r"no rows in t\.parquet"):
        scan_parquet(write("t.parquet", pa.table(GOOD)[:0]))
    for size in (200, 0):
        os.truncate(write("t.parquet", GOOD), size)
        with pytest.raises(ValueError, match=r"In t\.parquet: The file is truncated"):
            scan_parquet(".")
    os.symlink("gone", "link.parquet")
    with pytest.raises(FileNotFoundError, match=r"link\.parquet"):
        scan_parquet(".")
    os.mkdir("_delta_log")
    with pytest.raises(ValueError, match="Delta table"):
        scan_parquet(".")


def test_a_file_changed_during_or_between_passes(small_batches):
    stream = scan_parquet(write("t", {"a": np.zeros(999), "b": np.zeros(999)}))
    next(begun := iter(stream))
    os.utime(write("t", {"a": np.ones(999), "b": np.zeros(999)}), (1, 1))
    for batches in (begun, stream):
        with pytest.raises(ValueError, match="In t: The file has changed"):
            list(batches)


def test_a_full_disk_names_the_temporary_folder(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(decode, "_DECODER_BYTES", 1)
    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    with pytest.raises(OSError, match="No space") as caught:
        list(scan_parquet(write("t", GOOD)))
    assert caught.value.filename == tempfile.gettempdir()


def test_a_large_row_group_is_decoded_in_bounded_memory():
    column = np.random.default_rng(4).random(150_000)
    stream = scan_parquet(write("t", {f"x{j}": column for j in range(60)}))
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in stream) - before < 64 << 20


def test_without_pyarrow_the_error_names_the_extra():
    code = "import sys; sys.modules['pyarrow'] = None; import fastdisc.io as i; i.scan_parquet('t')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: Reading Parquet needs pyarrow" in result.stderr
