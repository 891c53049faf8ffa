"""The ranker reaches the minimum, on public data and on large data with flaws."""

import exact_ranking as exact
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import lsq_linear

import fastdisc as fd


@pytest.fixture(scope="module")
def mq2008(data_folder):
    return fd.io.load_svmlight(data_folder / "mq2008" / "train.txt.gz", query_id=True)


@pytest.mark.parametrize("algorithm", ["pairs", "sorted"])
@pytest.mark.parametrize("is_dense", [False, True])
def test_the_published_objective_on_mq2008(mq2008, algorithm, is_dense):
    X, y, qid = mq2008
    model = fd.PairwiseRanker(algorithm=algorithm).fit(X.toarray() if is_dense else X, y, qid=qid)
    assert model.n_pairs_ == 52325
    value = exact.objective(exact.differences(X, y, qid), model.coef_)
    assert [value, model.objective_] == pytest.approx([29566.5228463766] * 2, rel=1e-7)


@pytest.mark.parametrize("algorithm", ["pairs", "sorted"])
def test_the_hinge_meets_a_dual_bound_on_mq2008(mq2008, algorithm):
    X, y, qid = mq2008
    model = fd.PairwiseRanker(loss="hinge", algorithm=algorithm).fit(X, y, qid=qid)
    D, w = exact.differences(X, y, qid), model.coef_
    z = 1 - D @ w
    # Any multipliers from 0 to 1 bound the minimum from below, however they were found.
    is_near = np.abs(z) < 1e-4
    alpha = ((z > 0) & ~is_near).astype(float)
    alpha[is_near] = lsq_linear(D[is_near].T, w - D.T @ alpha, (0, 1), "bvls").x.clip(0, 1)
    bound = alpha.sum() - np.sum((D.T @ alpha) ** 2) / 2
    value = np.maximum(z, 0).sum() + w @ w / 2
    assert value / bound - 1 < 1e-6
    assert model.objective_ == pytest.approx(value, rel=1e-10)


@pytest.mark.parametrize("part", ["test", "valid"])
def test_unscaled_mslr(data_folder, part):
    path = data_folder / "mslr_sample" / f"mslr_fold1_{part}_sample.txt.gz"
    X, y, qid = fd.io.load_svmlight(path, query_id=True)
    D = exact.differences(X, y, qid)
    lowest = exact.minimum(D)
    for stored in (X, X.toarray()):
        model = fd.PairwiseRanker().fit(stored, y, qid=qid)
        assert exact.objective(D, model.coef_) == pytest.approx(lowest, rel=1e-7)


def sentinels(X, y, qid, rng):
    X[rng.integers(len(X), size=5), rng.integers(X.shape[1], size=5)] = 999999999


def one_sentinel(X, y, qid, rng):
    X[y.argmax(), 0] = 999999999


def rare_column(X, y, qid, rng):
    X[:, 0] = 0
    X[rng.choice(np.flatnonzero(y > 1), 6), 0] = 1000


def timestamps(X, y, qid, rng):
    X[:, 0] = 1.7e9 + 3600 * qid + 60 * X[:, 0]


def constant_within_queries(X, y, qid, rng):
    X[:, 0], X[:, 1] = 1e6 * rng.normal(size=qid.max() + 1)[qid], 1.7e9 + qid


def units(X, y, qid, rng):
    X *= np.logspace(-6, 6, X.shape[1])


FLAWS = [sentinels, one_sentinel, rare_column, timestamps, constant_within_queries, units]


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize(
    "options", [{}, {"algorithm": "sorted"}, {"loss": "logistic"}, {"C": np.inf}], ids=str
)
def test_a_sampled_start_reaches_the_minimum(flaw, options, monkeypatch):
    monkeypatch.setattr("fastdisc._training.routes.SAMPLE_LEAST_OPERATIONS", 0)
    X, y, qid = exact.graded(12_000, 8, 6)
    flaw(X, y, qid, np.random.default_rng(1))
    model = fd.PairwiseRanker(**options).fit(X, y, qid=qid)
    assert exact.excess(model, exact.differences(X, y, qid)) < 1e-7


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_an_outliers_fading_curvature_does_not_hide_a_column(loss):
    for seed in range(25):
        X, y, qid = exact.graded(1000, 6, 10, seed)
        sentinels(X, y, qid, np.random.default_rng(seed))
        model = fd.PairwiseRanker(loss=loss).fit(X, y, qid=qid)
        assert exact.excess(model, exact.differences(X, y, qid)) < 1e-7


def test_wide_sparse_rows():
    rng = np.random.default_rng(0)
    n, d = 6000, 50_000
    columns = (d * rng.random(10 * n) ** 4).astype(int)
    X = sp.csr_array((rng.random(10 * n), (np.arange(n).repeat(10), columns)), shape=(n, d))
    y, qid = (X @ rng.normal(size=d) + rng.normal(size=n)).round(), np.arange(n) // 10
    w = fd.PairwiseRanker().fit(X, y, qid=qid).coef_
    winners, losers = exact.pairs_of(y, qid).T
    D = X[winners] - X[losers]
    # At C = 1 the Hessian is at least the identity, so this bounds the distance from the minimum.
    tight = fd.PairwiseRanker(tol=1e-13).fit(X, y, qid=qid).coef_
    gradient = D.T @ exact.terms(D @ tight, "squared_hinge")[1] + tight
    assert gradient @ gradient / 2 < 1e-9 * exact.objective(D, tight)
    assert exact.objective(D, w) == pytest.approx(exact.objective(D, tight), rel=1e-7)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge", "logistic"])
def test_listed_pairs_give_the_same_model(loss):
    X, y, qid = exact.graded(600)
    s, pairs = np.random.default_rng(0).random(600), exact.pairs_of(y, qid)
    implied = fd.PairwiseRanker(loss=loss).fit(X, y, qid=qid, sample_weight=s)
    listed = fd.PairwiseRanker(loss=loss).fit_pairs(X, pairs, pair_weight=s[pairs].prod(axis=1))
    assert listed.n_pairs_ == implied.n_pairs_ == len(pairs)
    assert listed.objective_ == pytest.approx(implied.objective_, rel=1e-7)
    np.testing.assert_allclose(listed.coef_, implied.coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("n", "per_query", "options"),
    [(60_000, 30, {}), (30_000, 30_000, {}), (5000, 5000, {"algorithm": "pairs"})],
)
def test_threads_never_change_the_result(n, per_query, options):
    X, y, qid = exact.graded(n, 20, per_query)
    first, *others = (
        fd.PairwiseRanker(n_jobs=n_jobs, **options).fit(X, y, qid=qid) for n_jobs in (1, 2, 5)
    )
    for other in others:
        np.testing.assert_array_equal(other.coef_, first.coef_)
