import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file

from fastdisc.io import dump_svmlight, load_svmlight
from fastdisc.io._svmlight import dump

SMALL = np.array([[0.1, 0, 3], [0, 0, 0], [0, -2.5e-7, 0]])


def test_text(tmp_path):
    dump_svmlight(SMALL, [1, -1, 0.5], tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == b"1 1:0.1 3:3\n-1\n0.5 2:-2.5e-7\n"
    dump_svmlight(SMALL[:1], [True], tmp_path / "a.gz", qid=[2**53 + 1], zero_based=True)
    assert (
        gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"1 qid:9007199254740993 0:0.1 2:3\n"
    )


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
@pytest.mark.parametrize(
    "container",
    [np.asfortranarray, pd.DataFrame, pl.DataFrame, sp.csr_array, sp.csc_matrix, sp.coo_array],
)
def test_round_trip(container, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(dump, "_BLOCK_ENTRIES", 30)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 9)) * (rng.random((60, 9)) < 0.3)
    y, qid = rng.normal(size=60), rng.integers(-(2**63), 2**63, 60)
    path = tmp_path / f"data{suffix}"
    dump_svmlight(container(X), y, path, qid=qid)
    loaded = load_svmlight(path, query_id=True)
    for got, expected in zip((loaded[0].toarray(), *loaded[1:]), (X, y, qid), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32, ">f8", object])
def test_scikit_learn_reads_any_dtype_back(dtype, tmp_path):
    X = np.random.default_rng(0).uniform(1, 9, (5, 4)).astype(dtype)
    dump_svmlight(X, range(5), tmp_path / "data")
    assert load_svmlight_file(tmp_path / "data")[0].toarray().tolist() == X.tolist()


@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_no_rows(container, tmp_path):
    dump_svmlight(container(np.empty((0, 3))), [], tmp_path / "data", qid=[])
    assert (tmp_path / "data").read_bytes() == b""


def test_unsorted_and_repeated_indices_leave_the_input_alone(tmp_path):
    X = sp.csr_matrix(([1.0, 2.0, 4.0], [2**40, 0, 2**40], [0, 3]))
    dump_svmlight(X, [1], tmp_path / "data")
    assert (tmp_path / "data").read_text() == f"1 1:2 {2**40 + 1}:5\n"
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 4], [2**40, 0, 2**40])


def damaged(container, array, value):
    X = container(SMALL)
    getattr(X, array)[1] = value
    return X


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["a", "b", "c"]}, "y holds text"),
        ({"y": pd.Series(["1", "2", "3"])}, "y holds text"),
        ({"y": [1, np.nan, 3]}, "y has NaN or infinity in row 1"),
        ({"y": [1, 2]}, "each of the 3 rows"),
        ({"y": np.eye(3)}, "each of the 3 rows"),
        ({"qid": [1, 2]}, "each of the 3 rows"),
        ({"qid": [1, 2.5, 3]}, "row 1 has 2.5"),
        ({"qid": [1, np.nan, 3]}, "row 1 has nan"),
        ({"qid": np.array([1, 2, 2**63], np.uint64)}, "64-bit integers"),
        ({"qid": ["a", "b", "c"]}, "qid holds text"),
        ({"X": [1, 2, 3]}, "two dimensions"),
        ({"X": SMALL * 1j}, "real numbers"),
        ({"X": np.ma.masked_equal(SMALL, 3)}, "masked"),
        ({"X": pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")})}, "X holds text"),
        ({"X": np.where(SMALL < 0, np.nan, SMALL)}, "row 2, column 1"),
        ({"X": damaged(sp.csr_matrix, "data", np.inf)}, "row 0, column 2"),
        ({"X": damaged(sp.csr_matrix, "indices", 3)}, "malformed"),
        ({"X": damaged(sp.csr_matrix, "indices", -1)}, "malformed"),
        ({"X": damaged(sp.csr_matrix, "indptr", 99)}, "malformed"),
        ({"X": damaged(sp.csc_matrix, "indices", 99)}, "malformed"),
        ({"X": damaged(sp.coo_matrix, "row", 99)}, "malformed"),
        ({"zero_based": "auto"}, "zero_based"),
    ],
)
def test_refusal_leaves_the_old_file(change, message, tmp_path, monkeypatch):
    monkeypatch.setattr(dump, "_BLOCK_ENTRIES", 1)
    path = tmp_path / "data"
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        dump_svmlight(**{"X": SMALL, "y": [1, 2, 3], "path": path} | change)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
