"""The hash tables that find a long column's values and a table's repeated rows."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from frames import mixed

import fastdisc as fd
from fastdisc._kernels import distinct
from fastdisc._rows.frames import coding
from fastdisc._rows.frames.columns import column_of
from fastdisc._rows.pool import Pool

RNG = np.random.default_rng(0)
# Every length to 40, with one odd character at each place, and zeros like those past a cell's end.
TEXTS = ["a" * k + odd + "a" * (n - k) for n in range(40) for k in range(n + 1) for odd in "a\0é"]
CELLS = [[*TEXTS, "", None][k] for k in RNG.integers(len(TEXTS) + 2, size=30_000)]
INTEGERS = RNG.integers(-(2**63), 2**63 - 1, 700)[RNG.integers(700, size=30_000)]
COLUMNS = {
    "text": pa.array(CELLS),
    "a slice of large text": pa.array(CELLS, pa.large_string())[1234:],
    "pandas' text": pd.Series(CELLS, dtype="string[pyarrow]"),
    "no missing text": pa.array([cell or "" for cell in CELLS]),
    "empty text": pa.array([""] * 30_000),
    **{kind: INTEGERS.astype(kind) for kind in ("i8", "u8", ">i4", "i1", "u2")},
    "every other integer": INTEGERS.repeat(2)[::2],
    "the most values": np.arange(distinct.MOST_VALUES)[::-1],
}


@pytest.mark.parametrize("name", COLUMNS)
def test_codes_and_counts_are_those_of_the_cells(name):
    column = column_of("x", COLUMNS[name])
    (codes, values), cells = column.distinct, column.arrow.to_pylist()
    assert [values[code] for code in codes] == cells
    assert dict(zip(values, column.counts, strict=True)) == Counter(cells)


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()], ids=str)
def test_more_values_are_left_to_arrow(kind):
    cells = pa.array(np.arange(distinct.MOST_VALUES + 1)).cast(kind)
    assert coding.coded_by_kernel(cells) is None
    codes, values = column_of("x", cells).distinct
    assert [values[code] for code in codes] == cells.to_pylist()


def test_offsets_outside_the_text_are_not_followed():
    offsets = np.arange(30_001, dtype=np.int32)
    cells = pa.Array.from_buffers(
        pa.string(), 30_000, [None, pa.py_buffer(offsets), pa.py_buffer(b"a" * 30_000)]
    )
    offsets[7] = 2**30
    assert coding.coded_by_kernel(cells) is None


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_basis_learns_the_same_either_way(is_weighted, monkeypatch):
    X = mixed(3000)[0].assign(code=INTEGERS[:3000])
    weight = np.arange(3000) % 3 if is_weighted else None
    bases = [fd.basis.Table(categorical=["code", "year"], min_count=count) for count in (1, 3)]
    expected = [basis.fit(X, None, weight).transform(X) for basis in bases]
    monkeypatch.setattr(coding, "_LEAST_ROWS", 0)
    monkeypatch.setattr(coding, "_LEAST_SORTED", 0)
    for basis, matrix in zip(bases, expected, strict=True):
        assert (basis.fit(X, None, weight).transform(X) != matrix).nnz == 0


def test_rows_that_only_share_a_hash_stay_apart(monkeypatch):
    monkeypatch.setattr("fastdisc._rows.coded.hash_rows", lambda X, y, hashes: hashes.fill(7))
    X = pd.DataFrame({"level": list("aabaaa"), "number": [1, 1, 1, 2, 1, 1]})
    with Pool(1) as pool:
        storage = fd.basis.Table().fit(X)._storage(X, pool)
        firsts = storage.first_copies(np.arange(6), np.int32([0, 0, 0, 0, 1, 0]), pool)
    assert firsts.tolist() == [0, 0, 2, 3, 4, 0]
