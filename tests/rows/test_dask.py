"""Fits on a real cluster of worker processes, on loopback."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn.base import clone
from sources import BATCH_ESTIMATORS, assert_is_the_fit_in_memory, uneven_edges

import fastdisc as fd
from fastdisc._rows.chunked.dask_chunks import DaskChunks

X, Y = tables.flawed(["units", "sorted by label"], 3000, 6, 3, 0)
CHUNKS = tuple(np.diff(uneven_edges(len(Y))).tolist())
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(tree=np.array(["oak", "ash", "elm"])[Y])


@pytest.fixture
def rounds(monkeypatch):
    """Each round's result. A callable put first is called with the count before each round."""
    results, fold = [lambda count: None], DaskChunks.fold_batches

    def counted(self, work, merge):
        results[0](len(results) - 1)
        results.append(fold(self, work, merge))
        return results[-1]

    monkeypatch.setattr(DaskChunks, "fold_batches", counted)
    return results


def generated(n_blocks, n_rows=20_000):
    """Rows that exist only on the workers."""
    rng = da.random.default_rng(0)
    rows = rng.normal(size=(n_blocks * n_rows, 20), chunks=(n_rows, 20))
    noise = rng.logistic(size=len(rows), chunks=n_rows)
    return rows, rows[:, :3].sum(axis=1) + noise > 0


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_arrays_in_uneven_and_empty_chunks(cluster, estimator):
    weight = np.arange(len(Y)) % 3
    model = clone(estimator).fit(da.from_array(X, (CHUNKS, 4)), da.from_array(Y, 700), weight)
    assert_is_the_fit_in_memory(model, X, Y, sample_weight=weight)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS[::3], ids=repr)
def test_a_filtered_frame(cluster, estimator):
    is_kept = FRAME.index % 1000 > 600
    lazy = dd.from_pandas(FRAME.assign(keep=is_kept), npartitions=11).query("keep")
    rows, kept = lazy[list("abcdef")], FRAME[is_kept].drop(columns="tree")
    model = clone(estimator).fit(rows, lazy["tree"])
    assert_is_the_fit_in_memory(model, kept, FRAME["tree"][is_kept])
    np.testing.assert_array_equal(model.predict(rows).compute(), model.predict(kept))
    assert model.score(rows, lazy["tree"]) == pytest.approx(model.score(kept, FRAME.tree[is_kept]))


@pytest.mark.parametrize("scheduler", ["cluster", "threads"])
def test_a_merged_frame_keeps_each_label_with_its_row(scheduler, request):
    if scheduler == "cluster":
        request.getfixturevalue("cluster")
    frame = FRAME.assign(weight=1 + Y, key=np.arange(len(Y)))
    left = dd.from_pandas(frame.drop(columns=["e", "f"]), npartitions=4)
    right = dd.from_pandas(frame[["key", "e", "f"]], npartitions=3)
    lazy, names = left.merge(right, on="key", broadcast=False), list("abcdef")
    model = fd.LinearDiscriminantAnalysis().fit(lazy[names], lazy["tree"], lazy["weight"])
    assert_is_the_fit_in_memory(model, frame[names], frame["tree"], sample_weight=1 + Y)
    assert model.score(lazy[names], lazy["tree"]) == model.score(frame[names], frame["tree"])
    for each in lazy, left.shuffle("key"):
        with pytest.warns(UserWarning, match="y may not match"):
            model.fit(each[["a", "b"]].values, each["weight"].values)


def shuffled(how):
    frame = dd.from_pandas(FRAME.assign(weight=1 + Y, key=np.arange(len(Y)) % 50), npartitions=4)
    if how != "merge":
        return getattr(frame, how)("key")
    keys = dd.from_pandas(pd.DataFrame({"key": np.arange(50)}), npartitions=3)
    return frame.merge(keys, on="key", broadcast=False)


@pytest.mark.parametrize("scheduler", ["cluster", "threads"])
@pytest.mark.parametrize("how", ["merge", "shuffle", "set_index", "sort_values"])
def test_whatever_is_computed_apart_from_a_shuffled_frame_warns(how, scheduler, request):
    if scheduler == "cluster":
        request.getfixturevalue("cluster")
    lazy, names = shuffled(how), list("abcdef")
    model = fd.LinearDiscriminantAnalysis().fit(FRAME[names], FRAME["tree"])
    steady = dd.from_pandas(FRAME[names], npartitions=2)
    for call, message in [
        (lambda: model.fit(lazy[names], lazy.tree, lazy.weight.values), "sample_weight may not"),
        (lambda: model.score(lazy[names], lazy.tree, 1 + Y), "sample_weight may not"),
        (lambda: model.fit(steady, lazy.tree), "^y comes from a shuffle"),
        (lambda: model.fit(FRAME[names], lazy.tree), "^y comes from a shuffle"),
        (lambda: model.predict(lazy[names]), "outputs may not match"),
        (lambda: model.transform(lazy[names]), "outputs may not match"),
    ]:
        with pytest.raises(UserWarning, match=message):
            call()


@pytest.mark.parametrize("scheduler", ["cluster", "threads"])
@pytest.mark.parametrize("how", ["merge", "shuffle"])
def test_a_persisted_shuffle_keeps_its_order_and_needs_no_warning(how, scheduler, request):
    if scheduler == "cluster":
        request.getfixturevalue("cluster")
    lazy, names = shuffled(how).persist(), list("abcdef")
    model = fd.LinearDiscriminantAnalysis().fit(lazy[names], lazy.tree, lazy.weight.values)
    assert_is_the_fit_in_memory(model, FRAME[names], FRAME["tree"], sample_weight=1 + Y)
    is_right = model.predict(lazy[names]).compute() == lazy.tree.compute()
    assert is_right.mean() == model.score(FRAME[names], FRAME["tree"])
    both = shuffled(how).map_partitions(lambda part: part.assign(p=model.predict(part[names])))
    assert (both.p == both.tree).mean().compute() == is_right.mean()


def test_a_frame_with_labels_and_weights_from_elsewhere():
    rows, labels = dd.from_pandas(FRAME.iloc[:, :6], 3), dd.from_pandas(FRAME["tree"], 3)
    model = fd.LinearDiscriminantAnalysis().fit(rows, labels, 1 + Y)
    assert_is_the_fit_in_memory(model, FRAME.iloc[:, :6], FRAME["tree"], sample_weight=1 + Y)


def test_what_an_array_declares_may_be_unknown_or_wrong():
    rows = da.from_array(X, (1000, -1))
    unknown = rows[:, da.ones(6, dtype=bool)]
    for lazy in unknown, rows.map_blocks(sp.csr_array, meta=rows._meta):
        assert_is_the_fit_in_memory(model := fd.LinearDiscriminantAnalysis().fit(lazy, Y), X, Y)
    np.testing.assert_array_equal(model.predict(unknown).compute(), model.predict(X))


def test_blocks_that_change_between_passes():
    rows, rng = da.from_array(X, (1000, -1)), np.random.default_rng(0)
    noisy = rows.map_blocks(lambda block: block + rng.random(), meta=rows._meta)
    with pytest.raises(ValueError, match="In block 0: The rows have changed"):
        fd.LinearDiscriminantAnalysis().fit(noisy, Y)


def test_sparse_blocks(cluster):
    rows = da.from_array(X, (CHUNKS, -1)).map_blocks(sp.csr_matrix)
    assert_is_the_fit_in_memory(fd.LogisticRegression().fit(rows, Y), X, Y)


def test_without_a_cluster():
    assert_is_the_fit_in_memory(fd.LogisticRegression().fit(da.from_array(X, 500), Y), X, Y)


def test_rounds_are_few_and_little_travels(cluster, rounds):
    rows, y = generated(10)
    model = fd.LogisticRegression().fit(rows, y)
    assert len(rounds) - 1 <= 10
    assert len(pickle.dumps(rounds[1:])) < rows.nbytes / 10
    assert_is_the_fit_in_memory(model, *dask.compute(rows, y))


def test_a_killed_worker_changes_nothing(cluster, rounds):
    rows, y = generated(10)
    expected = fd.LogisticRegression().fit(rows, y)
    victim, due = min(cluster.run(os.getpid).values()), len(rounds) + 2
    rounds[0] = lambda count: count == due and os.kill(victim, signal.SIGKILL)
    model = fd.LogisticRegression().fit(rows, y)
    assert victim not in cluster.run(os.getpid).values()
    np.testing.assert_array_equal(model.coef_, expected.coef_)


def test_a_cluster_that_has_lost_every_worker_is_an_error(rounds, monkeypatch):
    from distributed import Client, LocalCluster

    monkeypatch.setattr("fastdisc._rows.chunked.dask_waiting._SECONDS_BETWEEN_LOOKS", 0.05)
    options = {"n_workers": 2, "processes": False, "host": "127.0.0.1", "silence_logs": 50}
    web = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}),
        LocalCluster(protocol="tcp", **options, **web) as own,
        Client(own, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        workers = list(own.workers.values())
        rounds[0] = lambda count: count == 1 and [own.sync(each.close) for each in workers]
        with pytest.raises(RuntimeError, match="lost all its workers"):
            fd.LogisticRegression().fit(da.from_array(X, 500), Y)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_prediction_is_lazy(estimator):
    model, read = clone(estimator).fit(X, Y), []
    rows = da.from_array(X, (CHUNKS, 4))
    rows = rows.map_blocks(lambda block: read.append(1) or block, meta=rows._meta)
    for name in {"predict", "decision_function", "predict_proba", "transform"} & set(dir(model)):
        read.clear()
        lazy, expected = getattr(model, name)(rows), getattr(model, name)(X)
        assert (lazy.shape, lazy.dtype, read) == (expected.shape, expected.dtype, [])
        np.testing.assert_allclose(lazy.compute(), expected, atol=1e-9)


@pytest.mark.parametrize(
    "estimator", [fd.Perceptron(), fd.PairwiseRanker(), fd.OneVsOneClassifier(fd.SGDClassifier())]
)
def test_what_cannot_run_on_dask_says_so_without_reading(estimator):
    rows = da.from_delayed(dask.delayed(pytest.fail)("read"), X.shape, float)
    with pytest.raises(ValueError, match="cannot run on Dask"):
        estimator.fit(rows, Y)
    with pytest.raises(ValueError, match="needs X in memory"):
        fd.basis.Polynomial().fit(rows)


def test_frames_as_output_are_refused_rather_than_gathered():
    model = fd.LinearDiscriminantAnalysis().set_output(transform="pandas").fit(X, Y)
    for rows in da.from_array(X, 500), fd.Stream(lambda: [X]):
        with pytest.raises(ValueError, match="set_output"):
            model.transform(rows)


def test_errors_name_the_block(cluster):
    holed = X.copy()
    holed[1002, 4] = np.nan
    with pytest.raises(ValueError, match="In block 2: X contains NaN at row 2, column 4"):
        fd.LogisticRegression().fit(da.from_array(holed, (500, -1)), Y)
    with pytest.raises(ValueError, match="each of X's 3000 rows"):
        fd.LogisticRegression().fit(da.from_array(X, 500), Y[1:])
