"""One-vs-one logistic regression, beside scikit-learn at its loosest setting of equal quality."""

from functools import lru_cache, partial
from itertools import combinations

import numpy as np
import pytest
import workloads
from minimum import room_below
from report import OURS
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier
from tolerances import QUALITY

import fastdisc as fd

pytestmark = pytest.mark.case("one-vs-one")
_CLASSES = 10
# Looser settings are far from the quality, and each try takes as long as a timed fit.
_FIRST_TOL = 1e-3


def _pairs(X, y, model):
    """Each pair's rows, labels and weights."""
    for (i, j), part in zip(combinations(range(_CLASSES), 2), model.estimators_, strict=True):
        rows = (y == i) | (y == j)
        yield X[rows], (y[rows] == j) * 1, part.coef_, part.intercept_


@lru_cache(maxsize=1)
def _problem(shrink):
    """The data, and a function that gives the worst pair's relative distance from its minimum."""
    X, y = workloads.dense(200_000 // shrink, 100, _CLASSES)
    lowest = []
    for pair in _pairs(X, y, fd.OneVsOneClassifier(fd.LogisticRegression(tol=1e-16)).fit(X, y)):
        lowest.append(workloads.logistic_objective(*pair))
        assert room_below(*pair) < 1e-10 * lowest[-1]

    def distance(model):
        found = [workloads.logistic_objective(*pair) for pair in _pairs(X, y, model)]
        return float(np.max(np.divide(found, lowest)) - 1)

    return X, y, distance


def test_ours(shrink, measure):
    X, y, distance = _problem(shrink)
    fit = partial(fd.OneVsOneClassifier(fd.LogisticRegression()).fit, X, y)
    fit()
    # Memory is set against the largest matrix that scikit-learn builds, the copy of one pair.
    largest_pair = int(np.sort(np.bincount(y))[-2:].sum()) * X[0].nbytes
    assert measure(OURS, fit, distance=distance, input_bytes=largest_pair).distance < QUALITY


def test_scikit_learn(shrink, race):
    X, y, distance = _problem(shrink)

    def fit(tol):
        return OneVsOneClassifier(LogisticRegression(solver="newton-cholesky", tol=tol)).fit(X, y)

    race("newton-cholesky", fit, _FIRST_TOL, distance, QUALITY)
