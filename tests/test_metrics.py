import pickle
from contextlib import nullcontext
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, make_scorer, ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastdisc as fd
from fastdisc import reference
from fastdisc.metrics import (
    mean_average_precision,
    mean_reciprocal_rank,
    ndcg,
    pairwise_accuracy,
    precision_at_k,
)

METRICS = [pairwise_accuracy, ndcg, mean_average_precision, mean_reciprocal_rank, precision_at_k]
SCORERS = [
    (fd.metrics.ndcg_scorer(3, gain="linear", empty=0), partial(ndcg, k=3, gain="linear", empty=0)),
    (fd.metrics.mean_average_precision_scorer(), mean_average_precision),
    (fd.metrics.pairwise_accuracy_scorer(), pairwise_accuracy),
    (fd.metrics.mean_reciprocal_rank_scorer(2), partial(mean_reciprocal_rank, k=2)),
    (fd.metrics.precision_at_k_scorer(1, empty=1), partial(precision_at_k, k=1, empty=1)),
]
RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3))
Y = (X @ [1, -1, 0.5] + RNG.normal(size=240)).round().clip(0, 3)
QID = RNG.integers(30, size=240)


def lists(seed, sizes):
    """Interleaved queries, with ties in both targets and scores."""
    rng = np.random.default_rng(seed)
    qid = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    y = rng.integers(-1, 4, len(qid)).clip(0)
    return y, (y / 3 + rng.normal(size=len(y))).round(seed % 3), qid


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("k", [None, 1, 5, 1000])
@pytest.mark.parametrize("gain", ["linear", "exponential"])
def test_ndcg_agrees_with_scikit_learn(seed, k, gain):
    y, scores, qid = lists(seed, [2, 2, 2, 3, 7, 40, 700])
    gains = y if gain == "linear" else 2.0**y - 1
    expected = [ndcg_score([gains[qid == q]], [scores[qid == q]], k=k) for q in range(7)]
    measure = partial(ndcg, y, scores, qid, k=k, gain=gain, empty=0)
    np.testing.assert_allclose(measure(per_query=True), expected, rtol=1e-12)
    assert measure() == pytest.approx(np.mean(expected), 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_average_precision_is_the_mean_over_the_orders_of_ties(seed):
    def brute_force(y, scores):
        values = []
        for order in permutations(range(len(y))):
            hits = y[sorted(order, key=lambda row: -scores[row])] > 0
            values.append(sum(hits[: i + 1].mean() for i in hits.nonzero()[0]) / max(hits.sum(), 1))
        return np.mean(values)

    y, scores, qid = lists(seed, [1, 2, 3, 4, 5, 6])
    scores = scores.round()
    expected = [brute_force(y[qid == q], scores[qid == q]) for q in range(6)]
    actual = mean_average_precision(y, scores, qid, empty=0, per_query=True)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


TWINS = [
    (mean_reciprocal_rank, reference.reciprocal_rank),
    (precision_at_k, reference.precision_at_k),
]


@pytest.mark.parametrize(("metric", "twin"), TWINS)
@pytest.mark.parametrize("k", [1, 3, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_the_top_of_the_list_agrees_with_the_reference(metric, twin, k, seed):
    y, scores, qid = lists(seed, [1, 2, 2, 3, 7, 40, 700])
    y, scores = y - 2, scores.round() // (1 + 4 * seed)
    expected = [twin(y[qid == q].tolist(), scores[qid == q].tolist(), k) for q in range(7)]
    actual = metric(y, scores, qid, k=k, empty=0, per_query=True)
    np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize("k", [1, 3, 5, 9])
def test_the_top_of_the_list_is_the_mean_over_the_orders_of_ties(k):
    y, scores = np.array([0, 2, 0, 1, 0, 1]), [3, 2, 2, 2, 2, 1]
    tops = [
        y[sorted(order, key=lambda row: -scores[row])][:k] > 0 for order in permutations(range(6))
    ]
    reciprocal = np.mean([top.any() / (1 + top.argmax()) for top in tops])
    assert mean_reciprocal_rank(y, scores, k=k) == pytest.approx(reciprocal, 1e-12)
    assert precision_at_k(y, scores, k=k) == pytest.approx(np.mean(np.sum(tops, 1)) / k, 1e-12)


@pytest.mark.parametrize("metric", [mean_reciprocal_rank, precision_at_k])
def test_the_top_of_a_list_without_a_relevant_row(metric):
    data = [0, 1, 1, 0, 0], [3, 2, 1, 1, 2], [7, 7, 7, 2, 2]
    np.testing.assert_allclose(metric(*data, k=2, per_query=True), [np.nan, 0.5])
    assert [metric(*data, k=2, empty=empty) for empty in ("skip", 0, 1)] == [0.5, 0.25, 0.75]
    for call in (partial(metric, *data), getattr(fd.metrics, f"{metric.__name__}_scorer")):
        with pytest.raises(ValueError, match="k must be"):
            call(k=0)


def test_average_precision_without_ties_agrees_with_scikit_learn():
    expected = average_precision_score(Y > 0, X[:, 0])
    assert mean_average_precision(np.where(Y, Y, -1), X[:, 0]) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_pairwise_accuracy_agrees_with_every_pair(seed):
    y, scores, qid = lists(seed, [1, 2, 9, 40, 400])
    weight = np.random.default_rng(seed).integers(4, size=len(y)) / 3 if seed % 2 else None
    pairs = (y[:, None] > y) * (qid[:, None] == qid)
    pairs = pairs if weight is None else pairs * np.outer(weight, weight)
    expected = np.average((np.sign(scores[:, None] - scores) + 1) / 2, weights=pairs)
    assert pairwise_accuracy(y, scores, qid, sample_weight=weight) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("metric", METRICS)
def test_the_order_of_rows_and_the_type_of_ids_change_nothing(metric):
    y, scores, qid = lists(0, [1, 5, 30, 300])
    order = np.lexsort((y, qid))
    renamed = metric(y[order], scores[order], [f"q{9 - q}" for q in qid[order]])
    assert renamed == pytest.approx(metric(y, scores, qid), 1e-12)
    assert metric(y, scores) == metric(y, scores, np.zeros(len(y)))
    perfect = precision_at_k(y, y, qid, k=1) if metric is precision_at_k else metric(y, y, qid)
    assert perfect == pytest.approx(1, 1e-12)


def test_a_constant_score_is_not_perfect():
    y, scores = [1, 0], [3, 3]
    assert pairwise_accuracy(y, scores) == 0.5
    assert ndcg(y, scores) == pytest.approx((1 + 1 / np.log2(3)) / 2)
    assert ndcg(y, scores, k=1) == 0.5
    assert mean_average_precision(y, scores) == 0.75


@pytest.mark.parametrize("metric", [partial(ndcg, k=2, gain="linear"), mean_average_precision])
def test_queries_without_a_relevant_row(metric):
    data = [1, 0, 0, 0, 0, 0, 1], [2, 1, 1, 2, 0.5, 1, 0], [7, 2, 7, 2, 9, 9, 9]
    third = 1 / 3 if metric is mean_average_precision else 0
    np.testing.assert_allclose(metric(*data, per_query=True), [np.nan, 1, third])
    assert metric(*data) == pytest.approx((1 + third) / 2)
    for empty in (0, 1):
        assert metric(*data, empty=empty) == pytest.approx((empty + 1 + third) / 3)
        assert metric([0, 0], [1, 2], empty=empty) == empty
    with pytest.raises(ValueError, match="no target is above 0"):
        metric([0, 0], [1, 2])


@pytest.mark.parametrize("gain", ["linear", "exponential"])
@pytest.mark.parametrize("target", [1e-300, 5000, 1e308])
def test_extreme_gains_keep_their_ratio(gain, target):
    actual = ndcg([0, target, target], [3, 2, 1], gain=gain)
    assert actual == pytest.approx(ndcg([0, 1, 1], [3, 2, 1]), 1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([1, np.nan], [1, 2]), "y contains NaN at row 1"),
        (([1, 0], [np.nan, 2]), "scores contains NaN at row 0"),
        (([1, 0], [1, 2, 3]), "each of the 2 rows"),
        (([1, 0], [1, 2], [2]), "qid must have an id for each"),
        (([], []), "y is empty"),
        (([0, 0], [1, 2]), "There is no (pair|query) to score"),
    ],
)
def test_bad_data_is_named(metric, data, message):
    with pytest.raises(ValueError, match=message):
        metric(*data)


@pytest.mark.parametrize("option", [{"k": 0}, {"k": 1.5}, {"gain": "log"}, {"empty": 2}], ids=str)
def test_bad_options_are_named_before_any_search(option):
    for call in (partial(ndcg, [1, 0], [1, 2]), fd.metrics.ndcg_scorer):
        with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
            call(**option)


def test_ndcg_refuses_negative_targets():
    with pytest.raises(ValueError, match="0 or more, but y contains -1"):
        ndcg([1, -1], [1, 2])


@pytest.mark.parametrize(("scorer", "metric"), [*SCORERS, (None, pairwise_accuracy)])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_search_scores_each_fold_by_its_queries(scorer, metric, is_piped):
    model, name = fd.PairwiseRanker(), "C"
    if is_piped:
        model, name = make_pipeline(StandardScaler(), model), "pairwiseranker__C"
    search = GridSearchCV(model, {name: [0.01]}, scoring=scorer, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        search = pickle.loads(pickle.dumps(search)).fit(X, Y, qid=QID, groups=QID)
        for fold, (train, test) in enumerate(GroupKFold(3).split(X, Y, QID)):
            fitted = clone(search.best_estimator_).fit(X[train], Y[train], qid=QID[train])
            expected = metric(Y[test], fitted.predict(X[test]), QID[test])
            assert search.cv_results_[f"split{fold}_test_score"][0] == pytest.approx(expected)
        assert search.score(X, Y, qid=QID) == pytest.approx(metric(Y, search.predict(X), QID))


@pytest.mark.parametrize("scorer", [None, *(scorer for scorer, _ in SCORERS)])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_search_that_drops_qid_is_told_how_to_route_it(scorer, is_piped):
    model, name = fd.PairwiseRanker(), "qid"
    if is_piped:
        model, name = make_pipeline(StandardScaler(), model), "pairwiseranker__qid"
    search = GridSearchCV(model, {}, scoring=scorer, cv=GroupKFold(3), error_score="raise")
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        search.fit(X, Y, groups=QID, **{name: QID})


def test_several_scorers_measure_another_librarys_regressor():
    scoring = {repr(scorer): scorer for scorer, _ in SCORERS}
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"qid": QID, "groups": QID}
        results = cross_validate(Ridge(), X, Y, scoring=scoring, cv=GroupKFold(2), params=params)
    train, test = next(GroupKFold(2).split(X, Y, QID))
    scores = Ridge().fit(X[train], Y[train]).predict(X[test])
    for scorer, metric in SCORERS:
        assert results[f"test_{scorer!r}"][0] == pytest.approx(metric(Y[test], scores, QID[test]))


@pytest.mark.parametrize(("scorer", "metric"), SCORERS)
def test_a_ranker_of_one_list_is_scored_without_qid(scorer, metric):
    model = fd.PairwiseRanker().fit(X, Y)
    assert scorer(model, X, Y) == metric(Y, model.predict(X))


WEIGHT = np.arange(240) % 3.0
FOLDS = list(GroupKFold(3).split(X, groups=QID))


@pytest.mark.parametrize(("scorer", "metric"), SCORERS)
def test_a_scorer_in_a_dict_or_in_cross_validation_with_weights(scorer, metric):
    y, is_weighted, expected = Y > 0, metric is pairwise_accuracy, []
    for train, test in FOLDS:
        scores = fd.LogisticRegression().fit(X[train], y[train], WEIGHT[train]).decision_function(X)
        for rows in test, test[WEIGHT[test] > 0]:
            weights = {"sample_weight": WEIGHT[rows]} if is_weighted else {}
            expected.append(metric(y[rows], scores[rows], **weights))
    search = GridSearchCV(fd.LogisticRegression(), {}, scoring={"a": scorer}, refit="a", cv=FOLDS)
    model = fd.LogisticRegressionCV(Cs=[1], scoring=scorer, cv=FOLDS)
    for each in search, model:
        with nullcontext() if is_weighted else pytest.warns(UserWarning, match="sample_weight"):
            each.fit(X, y, sample_weight=WEIGHT)
    found = [search.best_score_, model.scores_.mean()]
    np.testing.assert_allclose(found, np.reshape(expected, (-1, 2)).mean(axis=0))


@pytest.mark.parametrize("scoring", [lambda m, X, y: len(y), make_scorer(lambda y, _: len(y))])
def test_any_scorer_without_weights_is_called_without_them(scoring):
    model = fd.LogisticRegressionCV(Cs=[1], scoring=scoring, cv=FOLDS)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert model.fit(X, Y, WEIGHT).scores_.sum() == np.count_nonzero(WEIGHT)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        assert model.score(X, Y, WEIGHT) == len(Y)


def test_weights_that_a_metric_cannot_use_are_refused():
    with pytest.raises(ValueError, match="takes no sample_weight"):
        fd.metrics.ndcg_scorer()(Ridge().fit(X, Y), X, Y, sample_weight=WEIGHT)


def test_scorers_in_a_dict_with_routed_queries_and_weights():
    scoring = dict(zip("abcde", (scorer for scorer, _ in SCORERS), strict=True))
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = fd.PairwiseRanker().set_fit_request(qid=True, sample_weight=True)
        search = GridSearchCV(ranker, {}, scoring=scoring, refit="a", cv=FOLDS, error_score="raise")
        search.fit(X, Y, qid=QID, sample_weight=1 + WEIGHT)
    assert min(search.cv_results_[f"mean_test_{name}"][0] for name in scoring) > 0.7
