"""Row groups decoded into tiles give the rows that pyarrow reads, and are written only once."""

import os
import tempfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.base import clone
from sources import BATCH_ESTIMATORS, assert_is_the_fit_in_memory

import fastdisc as fd
from fastdisc._rows import spool
from fastdisc._rows.chunked import chunks
from fastdisc.io import scan_parquet
from fastdisc.io._parquet import decode, files, stream, tiles

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 6))
y = (X[:, 0] + rng.normal(size=len(X)) > 0) + (X[:, 1] > 1).astype(int)
COLUMNS = {f"x{j}": column for j, column in enumerate(X.T)}


@pytest.fixture(autouse=True)
def decoded(tmp_path, monkeypatch):
    """The row groups that went into tiles, which here have 128 rows."""
    numbers, fill = [], tiles._Group.fill
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decode, "_DECODER_BYTES", 1)
    monkeypatch.setattr(tiles, "_TILE_BYTES", 130 * X[0].nbytes)
    monkeypatch.setattr(tiles, "_ROWS_DECODED_AT_ONCE", 256)
    monkeypatch.setattr(tiles._Group, "fill", lambda *own: numbers.append(own[2]) or fill(*own))
    return numbers


def write(columns=COLUMNS, path="t", **options):
    pq.write_table(pa.table(columns | {"y": y}), path, **{"row_group_size": 450} | options)
    return path


def temporary_files(monkeypatch):
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(make()) or made[-1])
    return made


@pytest.mark.parametrize("target", ["y", None])
def test_batches_that_are_held_keep_their_values(decoded, target):
    batches = list(scan_parquet(write(), target=target, features=list(COLUMNS)))
    assert sorted(decoded) == list(range(7))
    np.testing.assert_array_equal(np.vstack([batch.X for batch in batches]), X)
    assert batches[4].origin == "t, from row 450"
    assert batches[0].X.columns == list(COLUMNS)
    if target:
        np.testing.assert_array_equal(np.concatenate([batch.y for batch in batches]), y)


def test_outside_a_fit_later_groups_overwrite_earlier_ones(monkeypatch):
    made = temporary_files(monkeypatch)
    copies = [batch.X for batch in scan_parquet(write(row_group_size=200), target="y")]
    np.testing.assert_array_equal(np.vstack(copies), X)
    assert len(made) <= 3
    assert all(own.flags.c_contiguous and own.flags.writeable for own in copies)
    assert all(file.closed for file in made)


def test_integers_flags_and_narrow_floats_are_converted(decoded):
    mixed = COLUMNS | {
        "x0": X[:, 0] > 0,
        "x1": (9 * X[:, 1]).astype("i1"),
        "x2": X[:, 2].astype("f4"),
    }
    found = np.vstack([batch.X for batch in scan_parquet(write(mixed), target="y")])
    assert decoded
    np.testing.assert_array_equal(found, np.column_stack(list(mixed.values())))


@pytest.mark.filterwarnings("ignore:The perceptron stopped")
@pytest.mark.parametrize(
    "estimator",
    [*BATCH_ESTIMATORS, fd.Perceptron(shuffle=False, max_iter=2)],
    ids=repr,
)
def test_a_fit_decodes_each_group_once(decoded, estimator):
    model = clone(estimator).fit(scan_parquet(write(), target="y"))
    assert sorted(decoded) == list(range(7))
    frame = pa.table(COLUMNS).to_pandas()
    if isinstance(model, fd.Perceptron):
        np.testing.assert_allclose(model.coef_, clone(estimator).fit(frame, y).coef_)
    else:
        assert_is_the_fit_in_memory(model, frame, y)


def test_a_fit_writes_no_second_copy_of_the_values(monkeypatch):
    sizes, written = [], spool._written

    def noting(item, file):
        sizes.append((record := written(item, file)).size)
        return record

    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    monkeypatch.setattr(spool, "_written", noting)
    fd.LogisticRegression().fit(scan_parquet(write(), target="y"))
    assert y.nbytes < sum(sizes) < X.nbytes / 2


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_late_missing_cell_makes_a_table(missing):
    columns = COLUMNS | {"x3": pa.array([*X[:-1, 3], missing])}
    model = fd.LogisticRegression().fit(scan_parquet(write(columns), target="y"))
    assert_is_the_fit_in_memory(model, pa.table(columns).to_pandas(), y)


def test_a_column_named_like_a_field_of_another():
    columns = {"s": [{"b": 1.0}] * len(X), "s.b": X[:, 0], "x1": X[:, 1]}
    scan = scan_parquet(write(columns), target="y", drop="s")
    np.testing.assert_array_equal(np.vstack([batch.X for batch in scan]), X[:, :2])


def test_an_infinite_cell_is_named():
    path = write(COLUMNS | {"x3": np.where(np.arange(len(X)) == 455, np.inf, X[:, 3])})
    with pytest.raises(ValueError, match=r"from row 450.*row 5.*x3"):
        fd.LogisticRegression().fit(scan_parquet(path, target="y"))


def test_a_column_that_ends_early_is_an_error(monkeypatch):
    read = files.OpenFile.iter_batches

    def cut(self, n_rows, groups, names, **options):
        records = list(read(self, n_rows, groups, names, **options))
        return records[:-1] if (groups, names) == ([5], ["x2"]) else records

    monkeypatch.setattr(files.OpenFile, "iter_batches", cut)
    with pytest.raises(ValueError, match=r"damaged.*'x2' lacks"):
        fd.LogisticRegression().fit(scan_parquet(write(), target="y"))
    assert not [own for own in threading.enumerate() if own.name.startswith("fastdisc")]


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="only Linux is told")
@pytest.mark.parametrize(("memory", "n_chunks"), [(100 * X.nbytes, 0), (X.nbytes, 7 * 6)])
def test_only_a_file_that_would_crowd_its_tiles_leaves_the_cache(monkeypatch, memory, n_chunks):
    advised, advise = [], os.posix_fadvise
    monkeypatch.setattr(stream, "machine_memory", lambda: memory)
    monkeypatch.setattr(os, "posix_fadvise", lambda *own: advised.append(advise(*own)))
    fd.LogisticRegression().fit(scan_parquet(write(), target="y"))
    assert len(advised) == n_chunks


def test_large_files_are_freed_soon_after_the_fit(monkeypatch):
    monkeypatch.setattr(spool, "_LEAST_BYTES_FREED_MEANWHILE", 0)
    made = temporary_files(monkeypatch)
    fd.LogisticRegression().fit(scan_parquet(write(), target="y"))
    for thread in threading.enumerate():
        if thread.name == "fastdisc-discard":
            thread.join()
    assert made
    assert all(file.closed for file in made)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_sums_by_column_find_any_bad_cell(value):
    tall = np.asfortranarray(np.tile(X, (10, 1)))
    tall[20_000, 4] = value
    with pytest.raises(ValueError, match="row 20000, column 4"):
        fd.LogisticRegression().fit(fd.Stream(lambda: [(tall, np.tile(y, 10))]))
