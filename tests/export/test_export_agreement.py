"""Every target gives the model's own labels and probabilities."""

import warnings
from datetime import time
from functools import cache

import numpy as np
import pandas as pd
import pytest
from exported import assert_agree, by_onnx
from sklearn.base import clone

import fastdisc as fd
from fastdisc import basis as b

TEXTS = [
    *("O'Brien", 'say "hi"', "a,b", "back\\slash", "end\\", "'; DROP TABLE t; --", "/* c */"),
    *("two\nlines", "cr\r", "\ttab", " lead", "trail ", "=1+1", "%s", "?", ":x", "$1", "`q`"),
    *("NULL", "nan", "None", "missing", "select", "é", "日本語", "🙂", "a=b", "a:b", "a.b", "007"),
    *("label", "probabilities", "offset", "source", "x0", "v1", "column1", "t1", "\x1b[31m", "{}"),
]
LEVELS = [*TEXTS, "", "Yes", "yes", "yes ", "7", "7.0", *(f"level {k}" for k in range(30))]


def random_table(rng, n_rows, spread=1):
    """A column of each kind. A larger `spread` adds unseen levels, and numbers out of range."""

    def with_gaps(values):
        return pd.Series(values).mask(rng.random(n_rows) < 0.08)

    seconds = rng.integers(-3e8 * spread, 3e8 * spread, n_rows)
    return {
        "few": with_gaps(rng.choice(LEVELS[38 : 42 + 2 * spread], n_rows)),
        "many": with_gaps(rng.choice(LEVELS[: 48 + 9 * spread], n_rows)),
        "category": pd.Series(pd.Categorical(rng.choice(TEXTS[: 3 + spread], n_rows))),
        "code": with_gaps(rng.integers(-3, 30 * spread, n_rows)),
        "id": pd.Series(2**60 + rng.integers(3 + spread, size=n_rows)),
        "size": pd.Series(rng.choice([0.1, 0.7, 2.5, 1e-9][: 2 + spread], n_rows)),
        "number": with_gaps(rng.lognormal(size=n_rows) * 1e3 * spread),
        "whole": with_gaps(rng.integers(9, size=n_rows))
        if spread > 1
        else rng.integers(9, size=n_rows),
        "positive": pd.Series(rng.uniform(0.1, spread, n_rows).astype(np.float32)),
        "flag": pd.Series(rng.random(n_rows) < 0.3),
        "time": with_gaps(pd.to_datetime(1_600_000_000 + seconds, unit="s")),
        "day": with_gaps(pd.to_datetime(19_000 + rng.integers(3 + spread, size=n_rows), unit="D")),
        "vector": with_gaps(rng.normal(size=(n_rows, 3)).tolist()),
        "wait": with_gaps(pd.to_timedelta(rng.integers(5000, size=n_rows), unit="s")),
    }


def random_basis(rng, names):
    """`names` gives each kind of column its name."""

    def of(*kinds):
        return [names[kind] for kind in kinds]

    pooling = {"min_count": int(rng.choice([1, 5])), "max_levels": rng.choice([None, 3, 35])}
    if rng.random() < 0.25:
        return b.Table(categorical=of("code", "id"), **pooling)
    members = [
        b.Categorical(of("many", "code"), reference=rng.choice([None, "first"]), **pooling),
        b.Categorical(of("few", "category", "id", "size", "flag", "day")),
        b.Numeric(of("number", "whole", "flag", "wait")),
        b.Spline(of("number", "whole"), df=int(rng.integers(1, 9))),
        b.Bins(of("number", "whole", "positive"), n=int(rng.integers(2, 40))),
        b.Calendar(
            of("time"), ("trend", "quarter", "month", "day", "dayofyear", "weekday", "hour")
        ),
        b.Cross(of("few", "many")),
        b.Cross([b.Categorical(of("many"), reference="first", **pooling), *of("number", "few")]),
        b.Cross([b.Spline(of("number"), 4), *of("category")]),
        b.Cross([b.Bins(of("whole"), 3), b.Calendar(of("time"), ("trend", "weekday"))]),
        b.Cross(of("positive", "whole")),
        b.Embedding(of("vector")),
        b.Log(columns=of("positive")),
    ]
    chosen = rng.permutation(np.arange(len(members)))[:6]
    return b.Concat([members[place] for place in chosen])


@cache
def random_problem(seed):
    rng = np.random.default_rng(seed)
    columns = random_table(rng, n_rows := 200)
    names = dict(zip(columns, rng.permutation(TEXTS).tolist(), strict=False))
    train, new = (
        pd.DataFrame(each).rename(columns=names) for each in (columns, random_table(rng, 80, 3))
    )
    n_classes = (2, 3, 2, 5)[seed % 4]
    classes = rng.permutation(TEXTS)[:n_classes] if seed % 3 else np.arange(n_classes) * 7 - 3
    model = fd.LogisticRegression(basis=random_basis(rng, names), tol=1e-3)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of "Yes" beside "yes"
        model.fit(train, rng.choice(classes, n_rows))
    # Every column must count, and a fit to noise leaves some near 0.
    typical = np.ravel(abs(model.basis_.transform(train)).max(axis=0).toarray())
    model.coef_ = rng.normal(size=model.coef_.shape) / np.maximum(typical, 1) / 3
    model.intercept_ -= model.decision_function(train).mean(axis=0)
    return model, pd.concat([train[:60], new], ignore_index=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_with_awkward_names_and_levels(target, seed):
    model, X = random_problem(seed)
    assert model.predict_proba(X).std(axis=0).min() > 0.01
    assert_agree(target(model, X), model, X)


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_in_float32(seed):
    model, X = random_problem(seed)
    is_number = [name for name in X if X[name].dtype == float and X[name].nunique() > 100]
    X = X.astype(dict.fromkeys(is_number, np.float32))  # or a rounded cell could change its bin
    labels, shares = by_onnx(model, X, dtype=np.float32)
    assert shares.dtype == np.float32
    assert_agree((labels, shares), model, X, 1e-5)


def numbers(n_classes, n_rows=150):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, 3)) * [1, 10, 0.1] + [0, 100, 0]
    scores = (X - X.mean(0)) / X.std(0) @ rng.normal(size=(3, n_classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


ESTIMATORS = [
    fd.LogisticRegression(l1_ratio=1, C=0.3),
    fd.LogisticRegression(l1_ratio=1, C=1e-6),
    fd.LogisticRegressionCV(Cs=[1], cv=2),
    fd.LinearSVC(),
    fd.LeastSquaresClassifier(),
    fd.LinearDiscriminantAnalysis(),
    fd.QuadraticDiscriminantAnalysis(),
    fd.SGDClassifier(loss="log_loss"),
    fd.Perceptron(),
    fd.OneVsRestClassifier(fd.LogisticRegression()),
    fd.OneVsRestClassifier(fd.LinearSVC(basis=b.Polynomial(2))),
    fd.OneVsOneClassifier(fd.LogisticRegression(), rule="sum"),
]


@cache
def fitted(place, n_classes):
    X, y = numbers(n_classes)
    X = pd.DataFrame(X, columns=TEXTS[:3]) if (place + n_classes) % 2 else X
    with warnings.catch_warnings(action="ignore"):  # that an online learner has not converged
        return clone(ESTIMATORS[place]).fit(X, y), X


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("place", range(len(ESTIMATORS)), ids=lambda at: repr(ESTIMATORS[at]))
def test_every_estimator(target, place, n_classes):
    model, X = fitted(place, n_classes)
    assert_agree(target(model, X), model, X)


def test_the_functions_of_a_row(target):
    X, y = numbers(2)
    basis = b.Concat(
        [
            b.Polynomial(3, columns=[0, 2]),
            b.Polynomial(2, interaction_only=True),
            b.Gaussian([0, 100], 2, columns=[0, 1]),
            b.Gaussian([[0, 100, 0], [1, 90, 0]], 50),
            b.Sine([1, 2.5]),
            b.Log(10),
            b.Threshold([0, X[5, 0], X[7, 1]]),
            b.Threshold([100, 0], [[1, 1, 0], [1, 0, -3]]),
        ]
    )
    model = fd.LogisticRegression(basis=basis).fit(X, y)
    assert_agree(target(model, X), model, X)


def test_a_ranker_on_a_table(target):
    X, y = numbers(3)
    frame = pd.DataFrame({"a": X[:, 0], "b": np.resize(TEXTS, len(X))})
    model = fd.PairwiseRanker(basis="spline(a, 4) + b").fit(frame, y, qid=np.arange(len(X)) // 10)
    assert_agree(target(model, frame), model, frame)


@pytest.mark.parametrize("place", [2, 9], ids=["softmax", "one-vs-rest"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_huge_scores_do_not_overflow(target, place, n_classes):
    model, X = fitted(place, n_classes)
    X = X * np.logspace(0, 200, len(X))[:, None] * np.resize([1, -1], len(X))[:, None]
    if target.name == "sklearn" and place == 9:  # its own formula gives 0 / 0 below exp(-745)
        X = X[model.decision_function(X).reshape(len(X), -1).max(axis=1) > -700]
    assert_agree(target(model, X), model, X)


@pytest.mark.parametrize("zone", [None, "UTC", "+05:30", "-03:00", "America/New_York"])
def test_the_calendar_of_four_centuries(target, zone):
    days = pd.to_datetime([f"{year}-02-27" for year in (1900, 1904, 1969, 2000, 2023, 2100)])
    edges = [day + pd.Timedelta(days=ahead) for day in days for ahead in (1, 2, 3, 307, 308, 309)]
    rng = np.random.default_rng(0)
    anywhere = pd.to_datetime(rng.integers(0, 2e9, 400), unit="s")
    times = pd.Series([*edges, *(edge - pd.Timedelta("1s") for edge in edges), *anywhere])
    if zone:
        times = times[times.dt.year.between(1969, 2036) | ("/" not in zone)]
        times = times.dt.tz_localize("UTC").dt.tz_convert(zone)
    frame, parts = times.to_frame("at"), ("trend", "quarter", "month", "day", "dayofyear", "hour")
    model = fd.LogisticRegression(basis=b.Calendar(["at"], (*parts, "weekday")))
    model.fit(frame, rng.integers(2, size=len(frame)))
    if zone == "America/New_York" and target.name in ("sqlite", "onnx"):
        with pytest.raises(ValueError, match=r"column 'at'.*America/New_York"):
            target(model, frame)
    else:
        assert_agree(target(model, frame), model, frame)


def test_float32_keeps_values_on_a_bins_edge_in_their_bin():
    x = np.random.default_rng(0).normal(size=300).round(2)
    X = pd.DataFrame({"x": x})
    model = fd.LogisticRegression(basis="bins(x, 10)").fit(X, np.sin(5 * x) > 0)
    assert_agree(by_onnx(model, X, dtype=np.float32), model, X, 1e-5)


def test_times_of_day_reach_scikit_learn():
    X = pd.DataFrame({"t": [time(1), time(5, 30), None] * 10})
    model = fd.LogisticRegression(C=1e-6).fit(X, [0, 1, 1] * 10)
    assert np.allclose(
        fd.export.to_sklearn(model).predict_proba(X), model.predict_proba(X), 0, 1e-9
    )
