import numpy as np
import pandas as pd
import pytest
from frames import dense, mixed

import fastdisc as fd
from fastdisc.basis import Formula

NUMBERS = pd.DataFrame(np.random.default_rng(0).random((20, 4)), columns=["a", "b", "c.1", "x y"])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a + b + a", "a, b"),
        ("a * b", "a, b, a:b"),
        ("a*b - a:b + b:a", "a, b, b:a"),
        ("(a + b):c.1", "a:c.1, b:c.1"),
        ("a:a + `x y`", "a, x y"),
        (" . ", "a, b, c.1, x y"),
        (". - b", "a, c.1, x y"),
        (". + a:b", "a, b, c.1, x y, a:b"),
        ("log(a, 1) + poly(b, degree=2) + .", "log(a + 1), b, b^2, c.1, x y"),
        ("(. - c.1 - `x y`) * a", "b, a, b:a"),
    ],
)
def test_terms(text, names):
    assert ", ".join(Formula(text).fit(NUMBERS).get_feature_names_out()) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ b", "only the right-hand side"),
        ("a - 1", "fit_intercept"),
        ("a +", "needs a column, but has its end"),
        ("(a + b", r"needs '\)'"),
        ("a b", "'b' at character 3. Put a name .* in `backticks`"),
        (". - xy", "no such column. Is it `x y`"),
        ("a - a", "has no terms"),
        ("__import__('os')", "one of the functions C, spline"),
        ("spline(a, print(1))", "a number or quoted text"),
        ("spline(a, knots=3)", r"spline\(a\) cannot take knots=3"),
        ("(" * 2000 + "a" + ")" * 2000, "levels of brackets"),
        (None, "A formula is text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValueError, match=message):
        Formula(text).fit(NUMBERS)


@pytest.mark.parametrize(
    "text",
    [
        "day + C(is_new)",
        "day * C(is_new)",
        "day:C(is_new)",
        "year:day",
        "year * day",
        "day + day:C(is_new)",
        "bins(year, 3) + day",
    ],
)
def test_without_a_penalty_the_columns_are_independent_and_span_the_same(text):
    X, y = mixed(2000)
    model = fd.LogisticRegression(C=np.inf, basis=text).fit(X, y)
    reduced, full = (
        np.c_[np.ones(len(X)), dense(basis.transform(X))]
        for basis in (model.basis_, Formula(text).fit(X))
    )
    assert reduced.shape[1] == np.linalg.matrix_rank(reduced) == np.linalg.matrix_rank(full)
    assert len(model.summary(X, y).names) == reduced.shape[1]


def test_without_an_intercept_every_level_keeps_its_column():
    X, y = mixed()
    model = fd.LogisticRegression(C=np.inf, fit_intercept=False, basis="C(is_new)").fit(X, y)
    assert model.basis_.get_feature_names_out().tolist() == ["is_new=False", "is_new=True"]
