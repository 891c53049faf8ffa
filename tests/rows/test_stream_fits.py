"""A fit from a stream is the fit in memory."""

import sqlite3
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn.base import clone
from sources import BATCH_ESTIMATORS, assert_is_the_fit_in_memory, stream_of

import fastdisc as fd
from fastdisc._inputs import first_pass
from fastdisc._rows.chunked import reservoir, source, stream_chunks
from fastdisc._rows.chunked.opening import open_batches

X, Y = tables.flawed(["units"], 3000, 6, 3, 0)
NAMES = np.array(["oak", "ash", "elm"])


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(reservoir, "SAMPLE_BYTES", 1 << 19)
    monkeypatch.setattr(source, "SAMPLE_BYTES", 1 << 19)
    monkeypatch.setattr(source, "WINDOW_BYTES", 1 << 19)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, pd.DataFrame])
def test_rows_sorted_by_label_with_weights(estimator, container):
    order = Y.argsort(kind="stable")
    rows, labels, weight = container(X[order]), NAMES[Y[order]], np.arange(len(Y)) % 3
    model = clone(estimator).fit(stream_of(rows, labels, sample_weight=weight))
    assert_is_the_fit_in_memory(model, rows, labels, sample_weight=weight)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_a_bounded_sample_and_a_class_in_the_last_batch(estimator, small_samples):
    rows, y = tables.flawed(["units", "rare flag", "sorted by label"], 90_000, 12, 2, 1)
    y[-200:] = 2
    model = clone(estimator).fit(stream_of(rows, y, [*range(0, 90_001, 4500)]))
    assert_is_the_fit_in_memory(model, rows, y)


@pytest.mark.parametrize("solver", ["auto", "newton-cg"])
def test_wide_sparse_rows(solver, small_samples):
    rng = np.random.default_rng(0)
    rows = sp.random_array((20_000, 1500), density=0.01, format="csr", random_state=rng)
    y = rows @ rng.normal(size=1500) + rng.logistic(size=20_000) > 0
    model = fd.LogisticRegression(solver=solver).fit(stream_of(rows, y))
    assert_is_the_fit_in_memory(model, rows, y)


def test_a_class_without_weight_is_left_out():
    model = fd.LogisticRegression().fit(stream_of(X, Y, sample_weight=Y > 0))
    assert_is_the_fit_in_memory(model, X, Y, sample_weight=Y > 0)


def test_passes_are_few_and_counted():
    rows, y = tables.flawed([], 200_000, 20, 2, 0)
    calls, inner = [], stream_of(rows, y)
    model = fd.LogisticRegression().fit(fd.Stream(lambda: calls.append(1) or inner))
    assert len(calls) <= model.n_passes_ < len(calls) + 1 <= 8


def test_memory_does_not_grow_with_the_stream(small_samples):
    def peak(n_batches):
        def batches():
            for seed in range(n_batches):
                rows = np.random.default_rng(seed).normal(size=(5000, 8))
                yield rows[:, 1:], rows[:, :2].sum(axis=1) > 0

        tracemalloc.start()
        fd.LogisticRegression(n_jobs=1).fit(fd.Stream(batches))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(20)  # compiles
    assert peak(200) < 1.5 * peak(20)


def test_the_sample_is_unbiased_and_keeps_a_late_rare_class(small_samples):
    y = np.arange(200_000) >= 199_980
    rows, pool = np.arange(200_000.0)[:, None], first_pass.Pool(1)
    with pool:
        stream = stream_of(rows, y, [*range(0, 200_001, 5000)])
        source, _ = first_pass.first_pass(
            open_batches(stream, None, None, None, pool, False).chunks(), None, None, pool
        )
        sample = source.sample(np.array([0.04, 1]), np.random.default_rng(0))
        (counts, weights), values = (
            sample.class_totals(2),
            sample.map(lambda block: block.X.dense()),
        )
    assert source.n_rows <= source.tally.rows < 1.1 * source.n_rows
    assert counts[1] >= 10
    assert weights == pytest.approx([199_980, 20], rel=0.25)
    assert values.mean() == pytest.approx(100_000, rel=0.03)


@pytest.mark.parametrize("copying_cost", [0, np.inf], ids=["reading ahead", "in turn"])
def test_a_generator_may_refill_its_arrays(copying_cost, monkeypatch):
    monkeypatch.setattr(stream_chunks, "_COPYING_NANOSECONDS_PER_BYTE", copying_cost)

    def batches():
        rows, labels = np.empty((100, 6)), np.empty(100, int)
        for start in range(0, len(Y), 100):
            rows[:], labels[:] = X[start : start + 100], Y[start : start + 100]
            yield rows, labels
            rows[:], labels[:] = np.nan, -1

    for estimator in fd.LogisticRegression(n_jobs=2), fd.SGDClassifier(n_jobs=1, random_state=0):
        expected = clone(estimator).fit(stream_of(X, Y, [*range(0, 3001, 100)])).coef_
        np.testing.assert_array_equal(estimator.fit(fd.Stream(batches)).coef_, expected)


DATES = np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "M8[D]")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DATES, DATES.astype("M8[ns]")),
        (np.arange(3.0), np.arange(3)),
        (np.array(["a", "b", "b"]), np.array(["a", "b", "longer"])),
        (NAMES, NAMES.astype(object)),
    ],
)
def test_labels_whose_type_differs_between_batches(first, second):
    model = fd.LogisticRegression().fit(fd.Stream(lambda: [(X, first[Y]), (X, second[Y])]))
    assert_is_the_fit_in_memory(model, np.r_[X, X], np.r_[first[Y], second[Y]])


def test_shapeless_empty_batches_and_one_weight_for_a_batch():
    batches = [([], []), (X, Y), (pd.DataFrame(), []), fd.Batch(X[:99], Y[:99], sample_weight=3)]
    model, weight = fd.LogisticRegression().fit(fd.Stream(lambda: batches)), [1] * 3000 + [3] * 99
    assert_is_the_fit_in_memory(model, np.r_[X, X[:99]], np.r_[Y, Y[:99]], sample_weight=weight)


def test_sparse_batches_share_one_set_of_sums():
    stream, made = stream_of(sp.csr_array(X), Y), []

    def add(sums, block):
        sums[0].extend(block.y)

    with first_pass.Pool(2) as pool:
        chunks = open_batches(stream, None, None, None, pool, False).chunks()
        rows, _ = first_pass.first_pass(chunks, None, None, pool)
        assert rows.reduce(lambda: made.append(1) or ([],), add) == (Y.tolist(),)
    assert len(made) == 1


def test_batches_are_made_on_the_calling_thread():
    database = sqlite3.connect(":memory:")
    pd.DataFrame(X).assign(y=Y).to_sql("rows", database, index=False)

    def batches():
        for frame in pd.read_sql("select * from rows", database, chunksize=700):
            yield frame.drop(columns="y"), frame["y"]

    model = fd.LogisticRegression(n_jobs=2).fit(fd.Stream(batches))
    database.close()
    assert model.feature_names_in_.tolist() == list("012345")
    assert model.objective_ == pytest.approx(fd.LogisticRegression().fit(X, Y).objective_, 1e-7)


def test_the_result_does_not_depend_on_the_threads():
    one, three = (fd.LogisticRegression(n_jobs=n).fit(stream_of(X, Y)) for n in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_a_long_memmap(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr(first_pass, "_MOST_MAPPED_ROWS", 1000)
    monkeypatch.setattr(first_pass, "_MAPPED_BATCH_VALUES", 11_000)
    np.save(tmp_path / "rows.npy", X)
    model = clone(estimator).fit(np.load(tmp_path / "rows.npy", mmap_mode="r"), Y, Y + 1)
    assert_is_the_fit_in_memory(model, X, Y, sample_weight=Y + 1)


@pytest.mark.parametrize("estimator", BATCH_ESTIMATORS, ids=repr)
def test_a_long_memmap_counts_rows_from_its_start(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr(first_pass, "_MOST_MAPPED_ROWS", 1000)
    monkeypatch.setattr(first_pass, "_MAPPED_BATCH_VALUES", 11_000)
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", float, X.shape)
    rows[:] = X
    with pytest.raises(ValueError, match=r"^y contains NaN at row 2500"):
        clone(estimator).fit(rows, np.where(np.arange(3000) == 2500, np.nan, Y))
    rows[2500, 1] = np.nan
    with pytest.raises(ValueError, match=r"^X contains NaN at row 2500, column 1"):
        clone(estimator).fit(rows, Y)


ONLINE = [fd.Perceptron(average=True), fd.SGDClassifier("log_loss", class_weight="balanced")]


@pytest.mark.parametrize("estimator", ONLINE, ids=repr)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_unshuffled_online_fit_is_the_same(estimator, container):
    model = clone(estimator).set_params(shuffle=False, max_iter=3, tol=None)
    expected = clone(model).fit(container(X), Y)
    np.testing.assert_array_equal(model.fit(stream_of(container(X), Y)).coef_, expected.coef_)


def test_shuffling_mixes_a_window_and_warns_of_sorted_rows(small_samples):
    rows, y = tables.flawed([], 40_000, 6, 2, 0)
    edges, best = [*range(0, 40_001, 500)], fd.LogisticRegression().fit(rows, y).score(rows, y)
    model = fd.SGDClassifier("log_loss", learning_rate="constant", eta0=0.003, max_iter=2, tol=None)
    in_runs = np.lexsort([y, np.arange(len(y)) // 2500])
    stream = stream_of(rows[in_runs], y[in_runs], edges)
    shortfall = best - model.fit(stream).score(rows, y)
    assert (
        shortfall < 0.005 < best - clone(model).set_params(shuffle=False).fit(stream).score(rows, y)
    )
    with pytest.warns(UserWarning, match="sorted by label"):
        model.fit(stream_of(rows[y.argsort()], np.sort(y), edges))


def test_early_stopping_holds_rows_out_of_a_stream():
    model = fd.SGDClassifier(early_stopping=True, validation_fraction=0.2).fit(stream_of(X, Y))
    best = max(step["validation_accuracy"] for step in model.history_)
    assert best == pytest.approx(model.score(X, Y), abs=0.05)
    assert model.t_ - 1 <= 0.801 * len(Y) * model.n_iter_


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "hinge"])
@pytest.mark.parametrize("ids", [lambda qid: -qid, lambda qid: qid.astype(str).astype(object)])
def test_a_ranker_with_queries_cut_by_batches(loss, ids):
    qid, weight = ids(np.arange(600) // 37), 1 + np.arange(600) % 2
    rows = X[:600] / X.std(axis=0)
    stream = stream_of(rows, Y, [0, 0, 5, 9, 37, 40, 300, 301, 600], qid=qid, sample_weight=weight)
    by_query = {name: 1 + place % 3 for place, name in enumerate(dict.fromkeys(qid.tolist()))}
    model = fd.PairwiseRanker(loss).fit(stream, query_weight=by_query)
    given = {"qid": qid, "sample_weight": weight}
    assert_is_the_fit_in_memory(model, rows, Y[:600], query_weight=by_query, **given)
    assert (model.n_queries_, model.n_skipped_queries_) == (17, 0)
    assert model.score(stream) == pytest.approx(model.score(rows, Y[:600], **given))


def test_a_ranker_samples_whole_queries(small_samples):
    rows, y = tables.flawed(["units"], 150_000, 20, 3, 0)
    qid = np.arange(len(y)) // 30
    model = fd.PairwiseRanker().fit(stream_of(rows, y, qid=qid))
    assert_is_the_fit_in_memory(model, rows, y, qid=qid)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_ranking_rule_is_the_same():
    model, qid = fd.PairwiseRanker(solver="sgd", max_iter=2), np.arange(len(Y)) // 10
    expected = clone(model).fit(X, Y, qid=qid).coef_
    np.testing.assert_allclose(model.fit(stream_of(X, Y, qid=qid)).coef_, expected, 1e-9)


@pytest.mark.parametrize("estimator", [*BATCH_ESTIMATORS, ONLINE[1]], ids=repr)
def test_predictions_come_a_batch_at_a_time(estimator):
    model, weight = clone(estimator).fit(X, NAMES[Y]), np.arange(len(Y)) % 3
    stream = stream_of(X, NAMES[Y], [0, 0, 1, 1000, 3000], sample_weight=weight)
    assert model.score(stream) == pytest.approx(model.score(X, NAMES[Y], weight))
    np.testing.assert_array_equal(np.concatenate([*model.predict(stream)]), model.predict(X))
    for name in {"decision_function", "predict_proba", "transform"} & set(dir(model)):
        parts = list(getattr(model, name)(fd.Stream(lambda: [X[:0], X[:7], X[7:]])))
        assert [len(part) for part in parts] == [0, 7, 2993]
        np.testing.assert_allclose(np.concatenate(parts), getattr(model, name)(X), atol=1e-9)


def test_progress_shows_rows_and_passes(capsys):
    fd.LogisticRegression(verbose=1).fit(stream_of(X, Y))
    shown = capsys.readouterr().err
    assert "pass 2" in shown
    assert "/3.00k" in shown
