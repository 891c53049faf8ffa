"""However uneven the weights are, a fit is at the minimum or says that it may not be."""

import exact
import exact_ranking
import numpy as np
import pytest
import tables
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sources import stream_of

import fastdisc as fd

CLASSIFIERS = [
    fd.LogisticRegression(),
    fd.LogisticRegression(l1_ratio=1),
    fd.LogisticRegressionCV(Cs=[1.0], cv=2),
    fd.LinearSVC(),
    fd.LeastSquaresClassifier(),
]


def two_heavy_rows(y, heavy):
    weight = np.ones(len(y))
    weight[[np.argmax(y == 0), np.argmax(y == 1)]] = heavy
    return weight


def assert_is_doubted(model, fit):
    with pytest.warns(ConvergenceWarning) as caught:
        fit(model)
    assert any("outweigh" in str(each.message) for each in caught)
    assert not model.converged_


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
@pytest.mark.usefixtures("either_start")
def test_rows_that_outweigh_the_rest_are_named(estimator):
    X, y = tables.ordinary(d=5)
    weight = two_heavy_rows(y, 1e40)
    assert_is_doubted(clone(estimator), lambda model: model.fit(X, y, sample_weight=weight))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_that_outweighs_the_rest_of_a_stream_is_named(classes):
    stream = stream_of(*tables.ordinary(classes=classes))
    model = fd.LogisticRegression(class_weight={1: 1e30})
    assert_is_doubted(model, lambda model: model.fit(stream))


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_a_pair_or_query_that_outweighs_the_rest_is_named(loss):
    X, y, qid = exact_ranking.graded()
    pairs = exact_ranking.pairs_of(y, qid)
    weight = np.r_[1e40, np.ones(len(pairs) - 1)]
    model = fd.PairwiseRanker(loss=loss)
    assert_is_doubted(model, lambda model: model.fit_pairs(X, pairs, pair_weight=weight))
    qid[pairs[0]] = -1
    weight = np.where(qid == -1, 1e40, 1)
    assert_is_doubted(model, lambda model: model.fit(X, y, qid=qid, query_weight=weight))


@pytest.mark.parametrize("heavy", [1e-300, 1e6, 1e10])
@pytest.mark.usefixtures("either_start")
def test_rows_that_are_seen_or_do_not_matter_raise_no_doubt(heavy):
    X, y = tables.ordinary(d=5)
    weight = two_heavy_rows(y, heavy)
    model = fd.LogisticRegression().fit(X, y, sample_weight=weight)
    assert model.converged_
    assert exact.excess(model, X, y, weight=weight) < 1e-7


@pytest.mark.usefixtures("either_start")
def test_a_perfect_fit_of_even_or_absent_rows_raises_no_doubt():
    X, y = tables.ordinary(n=30, d=60)
    model = fd.LeastSquaresClassifier(alpha=0).fit(X, y, sample_weight=np.arange(30) % 3)
    assert model.converged_
    assert model.objective_ < 1e-15
