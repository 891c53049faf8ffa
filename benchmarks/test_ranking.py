"""The ranker beside plain operations on the same data, pair differences, and the reference."""

from functools import lru_cache, partial

import numpy as np
import pytest
import workloads
from report import CROSSING_LENGTHS, LOOP_PAIRS, LOOP_ROWS, OURS
from sklearn.svm import LinearSVC

import fastdisc as fd
from fastdisc._kernels.ranking.pair_loop import SQUARED_HINGE
from fastdisc._objectives.penalty import Penalty
from fastdisc._objectives.ranking.lists import Lists
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._objectives.ranking.pairs import PairLoss
from fastdisc._objectives.ranking.preferences import Queries
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool

QUALITY = 1e-6
_LOSS = PairLoss(SQUARED_HINGE, 1.0)


@lru_cache(maxsize=1)
def _queries(count):
    X, y, qid = workloads.queries(count)
    objective = partial(workloads.ranking_objective, X, y, qid)
    lowest = objective(fd.PairwiseRanker(tol=1e-15).fit(X, y, qid=qid).coef_)
    return X, y, qid, lambda model: objective(model.coef_) / lowest - 1


def _measure_fit(measure, X, y, qid, distance):
    fit = partial(fd.PairwiseRanker().fit, X, y, qid=qid)
    fit()
    assert measure(OURS, fit, distance=distance, input_bytes=X.nbytes).distance < QUALITY


@pytest.mark.case("ranking")
@pytest.mark.parametrize("name", [OURS, "X @ w"])
def test_queries(name, shrink, measure):
    X, *others = _queries(2000 // shrink)
    if name == OURS:
        _measure_fit(measure, X, *others)
    else:
        measure(name, partial(np.matmul, X, np.ones(X.shape[1])))


def _fit_differences(X, y, qid):
    pairs = [
        rows[np.argwhere(y[rows, None] > y[rows])]
        for rows in np.split(np.arange(len(y)), np.flatnonzero(np.diff(qid)) + 1)
    ]
    winners, losers = np.concatenate(pairs).T
    signs = np.resize([1.0, -1.0], len(winners))
    differences = (X[winners] - X[losers]) * signs[:, None]
    return LinearSVC(dual=False, fit_intercept=False).fit(differences, signs)


@pytest.mark.case("ranking-small")
@pytest.mark.parametrize("name", [OURS, "pair differences + LinearSVC"])
def test_few_queries(name, shrink, measure):
    X, y, qid, distance = _queries(200 // shrink)
    if name == OURS:
        _measure_fit(measure, X, y, qid, distance)
    else:
        # Even one fit takes a minute, so the tolerance is the default, whatever its quality.
        fit = partial(_fit_differences, X, y, qid)
        measure(name, fit, distance=distance, is_rival=True)


@pytest.mark.case("one-list")
@pytest.mark.parametrize("name", [OURS, "np.argsort(y)"])
def test_one_list(name, shrink, measure):
    X, y = workloads.one_list(200_000 // shrink)
    if name == OURS:
        lowest = fd.PairwiseRanker(tol=1e-15).fit(X, y).objective_
        _measure_fit(measure, X, y, None, lambda model: model.objective_ / lowest - 1)
    else:
        measure(name, partial(np.argsort, y))


@pytest.mark.case("pair-loop")
def test_pair_loop(measure):
    targets, scores = np.random.default_rng(0).normal(size=(2, LOOP_ROWS))
    with Pool() as pool:
        lists = Lists(targets, np.array([0, LOOP_ROWS]), None, "pairs", pool)
        assert lists.count == LOOP_PAIRS
        measure(OURS, partial(lists.slopes, scores, _LOSS))


@pytest.mark.case("crossing")
@pytest.mark.parametrize("algorithm", ["pairs", "sorted"])
@pytest.mark.parametrize("length", CROSSING_LENGTHS)
def test_crossing(length, algorithm, measure):
    rng, n_rows = np.random.default_rng(0), 16 * CROSSING_LENGTHS[-1]
    grades, edges = rng.integers(5, size=n_rows).astype(float), np.arange(0, n_rows + 1, length)
    lists = Lists(grades, edges, None, algorithm, Pool(1))
    measure(
        f"{algorithm}, lists of {length}", partial(lists.slopes, rng.normal(size=n_rows), _LOSS)
    )


@pytest.mark.parametrize("name", [OURS, "reference"])
@pytest.mark.parametrize(
    "algorithm",
    [
        pytest.param(name, marks=pytest.mark.case(f"reference-{name}"))
        for name in ("pairs", "sorted")
    ],
)
def test_kernel(algorithm, name, shrink, measure):
    X, y, qid = workloads.queries(100 // shrink)
    if algorithm == "sorted":  # the sweep is chosen only for lists of several hundred rows
        qid = qid // 5
    x = np.append(np.random.default_rng(0).normal(0, 0.05, X.shape[1]), 0)
    if name != OURS:
        pairs = fd.reference.ranking_pairs(y.tolist(), qid.tolist())
        twin = fd.reference.ranking_objective_and_gradient
        measure(name, partial(twin, X.tolist(), pairs, x[:-1].tolist()), is_rival=True)
        return
    with Pool() as pool:
        rows, edges = MemoryRows(as_storage(X, pool), pool), qid.searchsorted(range(qid[-1] + 2))
        objective = RankingObjective.of(
            Queries(rows, y * 1.0, edges, None, algorithm), _LOSS, Penalty(1.0)
        )
        measure(name, partial(objective.value_and_gradient, x[:, None]))
