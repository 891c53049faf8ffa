"""A table gives the same model from memory, CSV, Parquet, a database and a cluster."""

import os
import signal
import weakref

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shop import FRAME, N, Y, assert_same, exact
from sklearn.exceptions import DataConversionWarning

import fastdisc as fd
from fastdisc._inputs.batched import label_batches
from fastdisc._rows import spool
from fastdisc._rows.chunked import calibration, chunks, tables
from fastdisc._rows.chunked.dask_chunks import DaskChunks
from fastdisc._rows.chunked.early_sample import EarlySample
from fastdisc._rows.chunked.source import ChunkedRows
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._training.precondition import sparse

X = FRAME.astype({"plan": str})
WHOLE = X.assign(y=Y)
PARTS = [WHOLE[start : start + 400] for start in range(0, N, 400)]
BASES = [None, "spline(age) + city * plan + bins(visits, 3) + ."]


@pytest.fixture(params=["held", "left in place"])
def size(request, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", 1)
    if request.param != "held":
        monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    return request.param


@pytest.fixture
def rounds(monkeypatch):
    """An entry for each round. The first is a function to call before each, with their count."""
    entries, fold = [lambda count: None], DaskChunks.fold_batches

    def counted(self, work, merge):
        entries[0](len(entries) - 1)
        entries.append(None)
        return fold(self, work, merge)

    monkeypatch.setattr(DaskChunks, "fold_batches", counted)
    return entries


def from_csv(folder):
    for number, part in enumerate(PARTS):
        part.to_csv(folder / f"{number}.csv", index=False)
    return fd.io.scan_csv(folder, target="y")


def from_parquet(folder):
    for number, part in enumerate(PARTS):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return fd.io.scan_parquet(folder, target="y")


def from_duckdb(_):
    database = duckdb.connect(config={"threads": 1})
    database.register("shop", WHOLE)
    return fd.io.scan_arrow(lambda: database.sql("FROM shop").to_arrow_reader(300), target="y")


def on_dask(frame=WHOLE, n_parts=5):
    lazy = dd.from_pandas(frame, npartitions=n_parts)
    return lazy.drop(columns="y"), lazy["y"]


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("source", [from_csv, from_parquet, from_duckdb])
def test_files_and_queries_give_the_model_in_memory(source, basis, size, tmp_path):
    stream, expected = source(tmp_path), exact(basis=basis).fit(X, Y)
    model = exact(basis=basis).fit(stream)
    assert "city=Zug" in model.basis_.get_feature_names_out()
    assert_same(model, expected, X)
    assert_allclose(np.vstack([*model.predict_proba(stream)]), model.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("basis", BASES)
def test_two_workers_give_the_model_in_memory(cluster, basis, size, rounds):
    lazy, y = on_dask()
    model = exact(basis=basis).fit(lazy, y)
    if size == "held":  # levels, a cross's combinations, codes, and their way here
        assert len(rounds) - 1 == (3 if basis is None else 4)
    assert_same(model, exact(basis=basis).fit(X, Y), X)
    assert_allclose(model.predict_proba(lazy).compute(), model.predict_proba(X), atol=1e-12)
    assert model.score(lazy, y) == pytest.approx(model.score(X, Y))


def test_a_killed_worker_changes_nothing(cluster, rounds, monkeypatch):
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    # By then it holds both partitions and their codes.
    victim = min(cluster.run(os.getpid).values())
    rounds[0] = lambda count: count == 3 and os.kill(victim, signal.SIGKILL)
    model = exact().fit(*on_dask())
    assert victim not in cluster.run(os.getpid).values()
    assert_same(model, exact().fit(X, Y), X)


def test_one_partitions_gap_makes_dasks_numbers_a_table():
    frame = X[["age", "visits"]]
    assert_same(exact().fit(*on_dask(frame.assign(y=Y))), exact().fit(frame, Y), frame)


def test_dasks_digits_stay_numbers_with_a_warning():
    frame = WHOLE[["visits", "y"]].astype({"visits": str})
    with pytest.warns(DataConversionWarning, match=r"\['visits'\] are categories or text"):
        assert not hasattr(exact().fit(*on_dask(frame)), "basis_")


def log(n_rows=30_000, n_classes=2):
    """Sellers nest in items, and brands nearly do."""
    rng = np.random.default_rng(0)
    item, user = (rng.zipf(1.3, n_rows) % size for size in (900, 600))
    brand = np.where(rng.random(n_rows) < 0.02, rng.integers(40, size=n_rows), item % 40)
    codes = pd.DataFrame({"item": item, "seller": item % 200, "brand": brand, "user": user})
    scores = rng.normal(size=(900, n_classes))[item] + rng.gumbel(size=(n_rows, n_classes))
    return codes.astype("category").assign(price=rng.lognormal(3, 1, n_rows)), scores.argmax(axis=1)


def in_batches(frame, y, weight=None):
    rows = [slice(start, start + 10_000) for start in range(0, len(y), 10_000)]
    weight = np.ones(len(y)) if weight is None else weight
    return fd.Stream(lambda: (fd.Batch(frame[r], y[r], sample_weight=weight[r]) for r in rows))


@pytest.fixture
def samples(monkeypatch):
    """Leaves a table in its file, with room for a third of it. Gives each Hessian's pattern."""
    patterns, real = [], sparse._pattern
    monkeypatch.setattr(tables, "PIECE_BYTES", 1)
    monkeypatch.setattr(chunks, "KEPT_BYTES", 0)
    monkeypatch.setattr(sparse, "SAMPLE_BYTES", 1.5e6)
    monkeypatch.setattr(sparse, "_pattern", lambda *a: patterns.append(real(*a)) or patterns[-1])
    return patterns


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [(fd.LogisticRegression, 2), (fd.LogisticRegression, 3), (fd.LinearSVC, 2)],
)
def test_a_samples_hessian_leads_to_the_minimum(model, n_classes, samples):
    (frame, y), weight = log(n_classes=n_classes), np.arange(30_000) % 3 / 2
    streamed = model(basis=fd.basis.Table()).fit(in_batches(frame, y, weight))
    (pattern,) = samples
    assert "sparse-hessian" in streamed.route_
    assert pattern.rows.n_rows < len(y) / 2
    assert 12 * pattern.n_entries + pattern.rows._storage.nbytes < sparse.SAMPLE_BYTES
    lowest = model(basis=fd.basis.Table(), tol=1e-12).fit(frame, y, weight).objective_
    assert streamed.objective_ == pytest.approx(lowest, rel=1e-8)


@pytest.fixture
def own_passes(monkeypatch):
    """An entry for each pass that does nothing but draw a sample."""
    entries, pick = [], ChunkedRows._pick
    monkeypatch.setattr(ChunkedRows, "_pick", lambda *a: entries.append(1) or pick(*a))
    return entries


@pytest.mark.parametrize("case", ["mixed", "rare levels first", "a late class", "weighted classes"])
def test_a_sample_is_drawn_while_encoding_if_that_can_be_foreseen(case, samples, own_passes):
    frame, y = log(n_classes=3 if case == "a late class" else 2)
    order = np.arange(len(y))
    if case == "rare levels first":
        order = frame.groupby("item", observed=True).price.transform("size").to_numpy().argsort()
    elif case == "a late class":
        order = (y == 2).argsort(kind="stable")
    weights = "balanced" if case == "weighted classes" else None
    model = fd.LogisticRegression(basis=fd.basis.Table(), class_weight=weights)
    found = model.fit(in_batches(frame.iloc[order], y[order])).objective_
    assert bool(own_passes) == (case != "mixed")
    assert found == pytest.approx(model.set_params(tol=1e-12).fit(frame, y).objective_, rel=1e-8)


def test_a_fit_that_needs_no_sample_draws_none(samples, monkeypatch):
    monkeypatch.delattr(EarlySample, "add")
    frame, y = log()
    model = fd.LogisticRegression(basis=fd.basis.Table(), C=0.01)
    assert "sparse-hessian" not in model.fit(in_batches(frame[["brand"]], y)).route_


def test_dask_draws_the_sample_in_one_round(samples, rounds):
    (frame, y), model = log(), fd.LogisticRegression(basis=fd.basis.Table())
    lowest = model.fit(frame, y).objective_
    model.fit(*on_dask(frame.assign(y=y), 3))
    assert samples[-1].rows.n_rows < len(y) / 2
    assert len(rounds) - 1 <= 3 + 2 * model.n_iter_[0]  # levels, codes, the sample; line searches
    assert model.objective_ == pytest.approx(lowest, rel=1e-8)


def test_a_sample_holds_no_part_of_the_file(samples, monkeypatch):
    mapped, read, alive = weakref.WeakSet(), spool._read, []

    def watched(*arguments):
        alive.append(len(mapped))
        mapped.add(own := read(*arguments))
        return own

    monkeypatch.setattr(spool, "_LEAST_MAPPED_BYTES", 1)
    monkeypatch.setattr(spool, "_read", watched)
    frame, y = log()
    parts = np.array_split(np.arange(len(y)), 10)
    stream = fd.Stream(lambda: ((frame.iloc[rows], y[rows]) for rows in parts))
    fd.LogisticRegression(basis=fd.basis.Table()).fit(stream)
    assert samples
    assert 0 < max(alive) < 5


def test_rows_that_break_a_nesting_are_drawn_more_often():
    rng = np.random.default_rng(0)
    item, is_stray = rng.integers(200, size=40_000), rng.random(40_000) < 0.02
    frame = pd.DataFrame({"item": item, "brand": (item + is_stray) % 20}).astype("category")
    with Pool(1) as pool:
        rows = MemoryRows(fd.basis.Table().fit(frame)._storage(frame, pool), pool)
        draw = calibration.Drawing(calibration.level_counts(rows), 4000, 40_000, 0)
        picked, chances = draw(rows, range(40_000))
    assert len(picked) == pytest.approx(4000, rel=0.05)
    assert is_stray[picked].mean() > 3 * is_stray.mean()
    assert is_stray[picked] @ (1 / chances) == pytest.approx(is_stray.sum(), rel=0.15)


def test_a_sample_keeps_each_levels_weight(samples):
    (frame, y), weight = log(), 1.0 + np.arange(30_000) % 3
    model = fd.LogisticRegression(basis=fd.basis.Table()).fit(in_batches(frame, y, weight))
    rows, matrix = samples[0].rows, model.basis_.transform(frame)
    found = rows.targets.weight @ rows.read(slice(0, rows.n_rows)).to_scipy()
    errors = np.abs((found + samples[0].absent) / (weight @ matrix) - 1)[:-1]
    assert errors.mean() < 0.02
    assert errors[-frame.user.nunique() :].max() < 1e-12  # the category that is raked last


def test_the_classes_means_are_found_in_the_first_pass(samples):
    (frame, y), weight = log(n_classes=3), 1.0 + np.arange(30_000) % 3
    model = fd.LogisticRegression(basis=fd.basis.Table())
    with Pool(1) as pool:
        stream = in_batches(frame, y, weight)
        rows, found = label_batches(model, stream, None, None, {0: 5}, pool)
    by_class, means = np.eye(3)[y].T * weight, rows.class_means
    expected = by_class @ found["basis_"].transform(frame) / by_class.sum(axis=1, keepdims=True)
    assert_allclose(means.read(slice(0, 3)).dense(), expected, rtol=1e-12)
    assert_allclose(means.targets.weight, by_class.sum(axis=1) * [5, 1, 1])
    assert rows.tally.rows == 2 * len(y)
