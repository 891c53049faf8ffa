import errno
import os
import tempfile
import threading
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sources import BATCH_ESTIMATORS, assert_is_the_fit_in_memory, uneven_edges

import fastdisc as fd
from fastdisc._rows.chunked.stream_chunks import StreamChunks
from fastdisc.io._svmlight import rows as svmlight_rows
from fastdisc.io._svmlight import text as svmlight_text
from fastdisc.io._svmlight.load import checked_options
from fastdisc.io._svmlight.scan import SvmlightStream

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = (X[:, :2] + RNG.gumbel(size=(600, 2))).argmax(axis=1).astype(float)
Y[-60:] = 2  # a class, and below a column, that only the last file with rows has
X[:480, 3] = 0
QID = np.arange(600) // 13


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", 2048)
    monkeypatch.setattr(svmlight_rows, "BATCH_NUMBERS", 400)
    monkeypatch.chdir(tmp_path)
    names = [f"{n}.txt{suffix}" for n, suffix in enumerate(["", ".gz", ".bz2", ".xz"] * 2)]
    for name, (start, stop) in zip(names, pairwise(uneven_edges(600)), strict=True):
        fd.io.dump_svmlight(X[start:stop], Y[start:stop], name, qid=QID[start:stop])
    return names


@pytest.fixture
def caches(monkeypatch):
    """Every cache that is opened."""
    opened, make = [], tempfile.TemporaryFile

    def spy(*arguments, **options):
        file = make(*arguments, **options)
        if options.get("prefix") == "fastdisc-":  # Numba makes some too
            opened.append((file, options["dir"]))
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", spy)
    return opened


def pipe_of(text):
    reading, writing = os.pipe()
    os.write(writing, text)
    os.close(writing)
    return os.fdopen(reading)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_a_fit_is_the_one_in_memory_and_parses_once(paths, estimator, monkeypatch):
    parsed, parse = [], svmlight_rows.parse_chunk
    monkeypatch.setattr(
        svmlight_rows, "parse_chunk", lambda *a: parsed.append(a[0].n_rows) or parse(*a)
    )
    model = clone(estimator).fit(fd.io.scan_svmlight(paths))
    assert sum(parsed) == len(X)
    assert_is_the_fit_in_memory(model, X, Y)


@pytest.mark.parametrize("cache", [True, False])
def test_a_ranker(paths, cache, caches):
    model = fd.PairwiseRanker().fit(fd.io.scan_svmlight(paths, query_id=True, cache=cache))
    assert_is_the_fit_in_memory(model, X, Y, qid=QID)
    assert len(caches) == cache


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"zero_based": True}, {"n_features": 9, "zero_based": False}, {"dtype": np.float32}],
)
def test_batches_are_the_loaded_rows(paths, options, n_jobs):
    loaded = sp.vstack([X for X, _ in fd.io.load_svmlight(paths, **options)])
    stream = fd.io.scan_svmlight(paths, query_id=True, n_jobs=n_jobs, **options)
    with stream._for_many_passes() as cached:
        passes = [list(stream), list(cached()), list(cached())]
    for batches in passes:
        found = sp.vstack([batch.X for batch in batches])
        assert found.dtype == loaded.dtype
        np.testing.assert_array_equal(found.toarray(), loaded.toarray())
        np.testing.assert_array_equal(np.concatenate([batch.y for batch in batches]), Y)
        np.testing.assert_array_equal(np.concatenate([batch.qid for batch in batches]), QID)
        assert max(batch.X.nnz for batch in batches) < 500
        own = [batch for batch in batches if batch.origin.startswith("5.txt")]
        assert own[1].origin == f"5.txt.gz, from line {len(own[0].y) + 1}"


def test_a_late_index_zero_sets_the_base(paths):
    Path("last").write_text("1 0:5\n")
    first = next(iter(fd.io.scan_svmlight([*paths, "last"])))
    np.testing.assert_array_equal(first.X.toarray()[0], [0, *X[0]])
    with pytest.raises(ValueError, match=r"6\.txt\.bz2, line 1: index 4 does not fit"):
        list(fd.io.scan_svmlight([*paths, "last"], n_features=4))
    with pytest.warns(UserWarning, match="could start at 0 or at 1") as caught:
        fd.LogisticRegression().fit(fd.io.scan_svmlight(paths, n_features=7))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("cache", [True, False])
def test_a_changed_file_is_named(paths, cache, monkeypatch):
    visit = StreamChunks.visit

    def visit_then_change(*arguments):
        visit(*arguments)
        Path("4.txt").write_text(Path("4.txt").read_text().replace("1:", "1:1"))

    monkeypatch.setattr(StreamChunks, "visit", visit_then_change)
    with pytest.raises(ValueError, match=r"4\.txt has changed"):
        fd.QuadraticDiscriminantAnalysis().fit(fd.io.scan_svmlight(paths, cache=cache))


@pytest.mark.parametrize("trouble", [None, "truncated", "full", "interrupt"])
def test_nothing_outlives_a_fit(paths, trouble, caches, monkeypatch):
    os.mkdir("cache")
    model, threads = fd.LogisticRegression(), set(threading.enumerate())
    write = tempfile.SpooledTemporaryFile.write

    def failing_write(file, data):
        if file.tell() > 20_000:
            raise KeyboardInterrupt if trouble == "interrupt" else full
        return write(file, data)

    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if trouble == "truncated":
        Path("5.txt.gz").write_bytes(Path("5.txt.gz").read_bytes()[:-500])
    elif trouble is not None:
        monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", failing_write)
    stream = fd.io.scan_svmlight(paths, cache="cache")
    if trouble is None:
        model.fit(stream)
    else:
        kind, cause = {
            "truncated": (ValueError, r"5\.txt\.gz, line \d+: the file is truncated"),
            "full": (OSError, r"5\.txt\.gz in a temporary file in cache: No space left.*cache=F"),
            "interrupt": (KeyboardInterrupt, None),
        }[trouble]
        with pytest.raises(kind, match=cause):
            model.fit(stream)
        assert vars(model) == vars(fd.LogisticRegression())
    assert [(file.closed, folder) for file, folder in caches] == [(True, "cache")]
    assert os.listdir("cache") == []
    assert set(threading.enumerate()) <= threads


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(svmlight_text, "CHUNK_BYTES", 1 << 15)
    monkeypatch.setattr(svmlight_rows, "BATCH_NUMBERS", 20_000)
    (tmp_path / "long").write_text("1 1:1 2:2 3:3\n" * 400_000)
    tracemalloc.start()
    try:
        with fd.io.scan_svmlight(tmp_path / "long")._for_many_passes() as cached:
            assert sum(batch.X.sum() for batch in cached()) == 2_400_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4e6  # the rows take 20 MB


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs named pipes")
def test_a_pipe_is_read_once():
    with pipe_of(b"1 1:1\n0 2:1\n") as pipe:
        path = f"/dev/fd/{pipe.fileno()}"
        with pytest.raises(ValueError, match="Leave the cache on"):
            fd.LogisticRegression().fit(fd.io.scan_svmlight(path, cache=False))
        model = fd.LogisticRegression().fit(stream := fd.io.scan_svmlight(path))
        assert_is_the_fit_in_memory(model, np.eye(2), [1, 0])
        with pytest.raises(ValueError, match="has been read already"):
            list(stream)


@pytest.mark.parametrize(
    ("path", "options", "kind", "cause"),
    [
        ("absent", {}, FileNotFoundError, "absent"),
        (".", {}, IsADirectoryError, "is a folder"),
        ([], {}, ValueError, "is empty"),
        ("0.txt", {"cache": "absent"}, NotADirectoryError, "folder that exists"),
        ("0.txt", {"cache": None}, TypeError, "cache must be"),
        ("0.txt", {"n_jobs": 0}, ValueError, "n_jobs"),
    ],
)
def test_bad_arguments_are_refused_at_once(paths, path, options, kind, cause):
    with pytest.raises(kind, match=cause):
        fd.io.scan_svmlight(path, **options)


def test_many_labels_a_row_can_be_read_in_batches(tmp_path):
    (path := tmp_path / "tags.txt").write_text("0,2 1:1\n 2:1\n")
    scan = SvmlightStream([path], checked_options(None, "auto", False, float, True), None, True)
    with scan._for_many_passes() as cached:
        for batches in scan, cached():
            assert [batch.y.toarray().tolist() for batch in batches] == [[[1, 0, 1], [0, 0, 0]]]
