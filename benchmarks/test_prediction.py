"""The latency of one prediction."""

from functools import partial

import pytest
import workloads
from report import OURS
from sklearn import linear_model

import fastdisc as fd


@pytest.mark.case("one-row")
@pytest.mark.parametrize(("name", "library"), [(OURS, fd), ("scikit-learn", linear_model)])
def test_one_row(name, library, measure):
    X, y = workloads.dense(5000)
    predict = partial(library.LogisticRegression().fit(X, y).predict_proba, X[:1])
    predict()
    measure(name, predict, iterations=200, is_rival=name != OURS)
