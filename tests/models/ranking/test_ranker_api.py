"""The ranker's arguments, errors, memory and place in scikit-learn."""

import tracemalloc

import exact_ranking as exact
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd

X, y, qid = exact.graded()


@parametrize_with_checks([fd.PairwiseRanker()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [int, str, float, lambda id_: ("user", id_)])
def test_queries_in_any_order_with_any_ids(name):
    order = np.random.default_rng(0).permutation(len(y))
    ids = [name(7 * id_ % 12) for id_ in qid[order].tolist()]
    model = fd.PairwiseRanker(tol=1e-14).fit(X[order], y[order], qid=ids)
    expected = fd.PairwiseRanker(tol=1e-14).fit(X, y, qid=qid)
    np.testing.assert_allclose(model.predict(X[order]), expected.predict(X)[order], atol=1e-6)
    assert model.score(X[order], y[order], qid=ids) == expected.score(X, y, qid=qid)


def test_queries_without_a_pair_are_counted():
    model = fd.PairwiseRanker().fit(X[:6], [1, 3, 0, 3, 1, 2], qid=[7, 2, 7, 2, 9, 8])
    assert (model.n_pairs_, model.n_queries_, model.n_skipped_queries_) == (1, 4, 3)


def test_a_constant_score_gets_half():
    assert fd.PairwiseRanker().fit(X, y, qid=qid).score(0 * X, y, qid=qid) == 0.5


def test_a_search_must_route_qid():
    search = GridSearchCV(fd.PairwiseRanker(), {"C": [1, 2]}, cv=GroupKFold(3), error_score="raise")
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search.fit(X, y, groups=qid, qid=qid)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, y, groups=qid, qid=qid)
    train, test = next(GroupKFold(3).split(X, y, qid))
    model = fd.PairwiseRanker().fit(X[train], y[train], qid=qid[train])
    assert search.cv_results_["split0_test_score"][0] == model.score(
        X[test], y[test], qid=qid[test]
    )


def spoilt(values, bad=np.nan):
    values = values.astype(float)
    values[17] = bad
    return values


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda model: model.fit(X, 0 * y), "no pair"),
        (lambda model: model.fit(X, y, qid=np.arange(len(y))), "no pair"),
        (lambda model: model.fit(X, y, sample_weight=y == 1), "no pair"),
        (lambda model: model.fit(X, spoilt(y)), "y contains NaN at row 17"),
        (lambda model: model.fit(X, y, qid=spoilt(qid)), "qid is missing.*17"),
        (lambda model: model.fit(X, y, qid=[60, 60]), "group sizes"),
        (lambda model: model.fit(X, y, qid=qid, query_weight={0: 1}), "no entry"),
        (lambda model: model.fit_pairs(X, []), "no pair"),
        (lambda model: model.fit_pairs(X, [[0, 1], [2, 120]]), r"pairs\[1\].*out of range"),
        (lambda model: model.fit_pairs(X, [[-1, 1]]), "out of range"),
        (lambda model: model.fit_pairs(X, [[1, 1]]), "itself"),
        (lambda model: model.fit_pairs(spoilt(X), [[17, 1]]), "NaN"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(fit, message):
    model = fd.PairwiseRanker().fit(X, y, qid=qid)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        fit(model)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("ids", [qid % 5, np.where(np.arange(len(y)) == 17, -1, qid)])
@pytest.mark.parametrize(
    "options",
    [{}, {"algorithm": "sorted"}, {"loss": "hinge"}, {"solver": "sgd"}, {"solver": "gd"}],
    ids=str,
)
def test_nan_in_x_is_named_even_in_a_row_without_pairs(store, ids, options):
    with pytest.raises(ValueError, match=r"NaN.*17"):
        fd.PairwiseRanker(**options).fit(store(spoilt(X)), y, qid=ids)


@pytest.mark.parametrize(("n", "algorithm"), [(50_000, "sorted"), (6000, "pairs")])
def test_memory_grows_with_the_rows_and_not_the_pairs(n, algorithm):
    rows, targets, _ = exact.graded(n)
    model = fd.PairwiseRanker(algorithm=algorithm, n_jobs=2).fit(rows, targets)
    tracemalloc.start()
    try:
        model.fit(rows, targets)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * n < model.n_pairs_
