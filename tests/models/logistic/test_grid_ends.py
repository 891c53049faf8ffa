"""The warning that the best C may lie beyond the grid. Any other warning fails a test."""

import numpy as np
import pytest
from sources import stream_of

import fastdisc as fd

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = X[:, 0] + X[:, 1] + RNG.logistic(size=300) > 0
LOW = [1e-3, 1e-2, 1e-4]


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (1, {"Cs": LOW}, "0.01, is the largest"),
        (1, {"Cs": LOW, "refit": False}, "0.01, is the largest"),
        (1, {"Cs": LOW, "l1_ratios": [1, 0]}, "0.01, is the largest"),
        (1, {"Cs": [10, 100, np.inf]}, "10, is the smallest"),
        (1e-6, {}, r"1e\+04, is the largest"),
        (1e3, {}, "0.0001, is the smallest"),
    ],
)
def test_a_score_that_still_rises_at_an_end(scale, options, message):
    for data in (X * scale, Y), (stream_of(X * scale, Y),):
        with pytest.warns(UserWarning, match=f"^The best C, {message}") as caught:
            fd.LogisticRegressionCV(**options).fit(*data)
        assert [each.filename for each in caught] == [__file__]


def levelling_off(model, X, y):
    return -1 / (1 + model.C)


@pytest.mark.parametrize(
    ("options", "C"),
    [
        ({"Cs": [1e-3, 1, 1e3]}, 1),
        ({"Cs": [1e-3]}, 1e-3),
        ({"Cs": [1e-3, 1e-2, 1e-2]}, 1e-2),
        ({"Cs": [*LOW, np.inf]}, np.inf),
        ({"Cs": [1e4, 1e5, 1e6], "scoring": "accuracy"}, 1e4),
        ({"Cs": [1e-3, 1, 1e5, 1e6], "scoring": levelling_off}, 1e6),
        ({"Cs": [1e-4, 1, 10], "l1_ratios": [1], "scoring": lambda m, X, y: -m.C}, 1e-4),
    ],
    ids=["inside", "one", "two", "no penalty", "a tie", "levelled off", "no weight left"],
)
def test_where_a_wider_grid_is_no_advice(options, C):
    assert fd.LogisticRegressionCV(**options).fit(X, Y).C_ == C
