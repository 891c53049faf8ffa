"""Unscaled public data, and results in print."""

from functools import cache

import exact
import numpy as np
import pandas as pd
import pytest
from public_data import load, stored_as
from scipy.special import softmax

import fastdisc as fd

TABLES = ["adult", "shuttle", "covtype_sample", "spam", "a9a", "mushrooms", "svmguide1"]


@cache
def minimum(data_folder, name, C):
    return exact.minimum(*load(data_folder, name), C)


@pytest.mark.parametrize("order", ["as given", "by label"])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("C", [1, 100])
@pytest.mark.parametrize("name", TABLES)
def test_defaults_reach_the_minimum(data_folder, name, C, storage, order):
    X, y = load(data_folder, name)
    rows = np.arange(len(y)) if order == "as given" else y.argsort(kind="stable")
    model = fd.LogisticRegression(C=C).fit(stored_as(X[rows], storage), y[rows])
    assert model.converged_
    assert exact.excess(model, X, y, C, lowest=minimum(data_folder, name, C)) < 1e-7


@pytest.mark.parametrize("C", [1, 100])
def test_news20_is_certified_by_its_dual(data_folder, C):
    """Its Hessian would not fit in memory, but any feasible dual point bounds the minimum."""
    X, y = load(data_folder, "news20")
    model = fd.LogisticRegression(C=C).fit(X, y)
    value = exact.objective(X, y, model.coef_, model.intercept_, C)
    scores, targets = model.decision_function(X), np.eye(20)[y]
    for _ in range(20):  # the dual needs each class's probabilities to sum to its count
        p = softmax(scores, axis=1)
        scores += np.linalg.lstsq(np.diag(p.sum(0)) - p.T @ p, (targets - p).sum(0), 1e-10)[0]
    assert np.abs((targets - p).sum(axis=0)).max() < 1e-10
    entropy = -(p * exact.log_probabilities(scores)).sum()
    lower_bound = entropy - C / 2 * ((X.T @ (targets - p)) ** 2).sum()
    assert model.converged_
    assert 0 <= value - lower_bound < 1e-7 * lower_bound


def unpenalised(X, y):
    return fd.LogisticRegression(C=np.inf, tol=1e-14).fit(X, y)


def count_errors(model, X, y):
    return (model.predict(X) != y).sum()


def test_vowel_errors(data_folder):
    """Hastie, Tibshirani and Friedman, The Elements of Statistical Learning, Table 4.1."""
    frames = [pd.read_csv(data_folder / f"vowel/vowel.{part}") for part in ("train", "test")]
    train, test = ((frame.iloc[:, 2:], frame["y"]) for frame in frames)
    model = unpenalised(*train)
    assert (count_errors(model, *train), count_errors(model, *test)) == (118, 237)


def test_saheart_coefficients(data_folder):
    """The same book, Table 4.2."""
    frame = pd.read_csv(data_folder / "saheart/SAheart.data")
    frame["famhist"] = frame["famhist"] == "Present"
    columns = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    model = unpenalised(frame[columns], frame["chd"])
    expected = [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043]
    assert np.r_[model.intercept_, model.coef_[0]] == pytest.approx(expected, abs=1e-3)
    assert 2 * model.objective_ == pytest.approx(483.174, abs=1e-3)


def test_spam_errors(data_folder):
    frame = pd.read_csv(data_folder / "spam/spam_with_split.csv.gz")
    train, test = ((part.iloc[:, 1:-1], part["spam"]) for _, part in frame.groupby("test"))
    assert count_errors(unpenalised(*train), *test) == 117


def test_admissions_coefficients(data_folder):
    """As R's glm gives them."""
    frame = pd.read_csv(data_folder / "ucla_admissions/binary.csv")
    X = pd.get_dummies(frame.drop(columns="admit"), columns=["rank"], drop_first=True)
    model = unpenalised(X, frame["admit"])
    expected = [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464]
    assert np.r_[model.intercept_, model.coef_[0]] == pytest.approx(expected, abs=1e-6)
