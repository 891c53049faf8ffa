import numpy as np
import pandas as pd
import pytest

import fastdisc as fd
from fastdisc import basis as b
from fastdisc.basis._terms import Terms

rng = np.random.default_rng(0)
X, y = rng.normal(size=(60, 3)), np.arange(60) % 2
TABLE = pd.DataFrame(
    {
        "age": np.where(np.arange(60) % 7, X[:, 0], np.nan),
        "sex": rng.choice(["f", "m"], 60),
        "hours": np.exp(X[:, 1]),
        "day": pd.Timestamp("2020-01-30") + pd.to_timedelta(np.arange(60) % 3, "D"),
    }
)


def terms_of(rows, basis=None):
    return Terms(vars(fd.LogisticRegression(basis=basis).fit(rows, y)))


def grouped(terms):
    names = np.array(terms.column_names)
    return {name: names[own].tolist() for name, own in zip(terms.names, terms.columns, strict=True)}


def test_without_a_basis_each_column_is_a_term():
    assert grouped(terms_of(X)) == {"x0": ["x0"], "x1": ["x1"], "x2": ["x2"]}
    assert terms_of(pd.DataFrame(X, columns=list("abc"))).names == list("abc")
    assert terms_of(pd.DataFrame(X, columns=[7, 5, 6])).find(5, "bounds").tolist() == [1]


def test_a_table_has_a_term_for_each_input():
    terms = terms_of(TABLE)
    assert terms.kinds == ["number", "categorical", "number", "calendar"]
    assert grouped(terms)["age"] == ["age", "age is missing"]
    assert all(own.startswith(name) for name, each in grouped(terms).items() for own in each)
    numbers = np.array(terms.column_names)[~terms.is_level]
    assert numbers.tolist() == ["age", "hours", "day trend"]


def test_a_formula_has_terms_for_crosses_and_joins_the_functions_of_one_input():
    terms = terms_of(TABLE, "spline(age, 3) + hours * sex + log(hours) + bins(age, 2):sex")
    assert dict(zip(terms.names, terms.kinds, strict=True)) == {
        "age": "spline",
        "hours": "function",
        "sex": "categorical",
        "hours:sex": "cross",
        "age:sex": "cross",
    }
    assert grouped(terms)["hours"] == ["hours", "log(hours)"]
    assert not terms.is_level[terms.find("hours:sex", "")].any()
    assert terms.is_level[terms.find("age:sex", "")].all()


@pytest.mark.parametrize(
    "basis",
    [
        b.Polynomial(3, columns=[2, 0]),
        b.Polynomial(2, interaction_only=True),
        b.Concat([b.Sine([1, 2], columns=[1]), b.Gaussian([0, 1])], columns=[2, 1]),
        b.Concat([b.Spline([1]), b.Bins([0, 2], 3), b.Cross([0, 2])]),
        b.Gaussian([[0, 1], [1, 0]], columns=[0, 2]),
        b.Threshold([0, 0.5], columns=[1, 2]),
        b.Function(lambda rows: rows.prod(axis=1), columns=[0, 1]),
    ],
)
def test_a_term_changes_with_its_inputs_and_with_no_others(basis):
    terms, fitted = terms_of(X, basis), basis.fit(X)
    for place in range(3):
        other = X.copy()
        other[:, place] = X[::-1, place]
        has_changed = abs(fitted.transform(other) - fitted.transform(X)).sum(axis=0) > 0
        assert has_changed.tolist() == [place in terms.inputs[j] for j in terms.of_column]


def test_a_name_finds_a_term_or_a_column():
    terms = terms_of(TABLE)
    assert terms.find("age", "").tolist() == [0, 1]
    assert terms.find("age", "", prefers_column=True).tolist() == [0]
    assert terms.find("sex=m", "").tolist() == [3]
    with pytest.raises(ValueError, match=r"bounds names 'hour'.*mean 'hours'"):
        terms.find("hour", "bounds")


def test_an_input_that_gives_no_column_is_no_term_but_may_be_named():
    terms = terms_of(
        TABLE.assign(sex="f"),
        b.Concat([b.Categorical(["sex"], reference="first"), b.Numeric(["age"])]),
    )
    assert terms.names == ["age"]
    assert not len(terms.find("sex", ""))
