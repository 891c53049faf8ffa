"""Cross-validation beside a plain loop of separate fits."""

import threading

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn import linear_model
from sklearn.base import clone
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.model_selection import (
    GroupKFold,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
    check_cv,
)
from sources import stream_of

import fastdisc as fd
from fastdisc._objectives.hessian.grams import exact_drift, exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets
from fastdisc._training.drift_bound import BoundedDrift, Ellipsoid

CS = [1, 0.01, 100, 0.1]
X, Y = tables.ordinary(300, 4)
WEIGHT = np.random.default_rng(0).integers(0, 4, 300).astype(float)


def single(model, C, l1_ratio=0.0, **changed):
    shared = ("fit_intercept", "class_weight", "basis", "tol")
    options = {name: getattr(model, name) for name in shared} | changed
    return fd.LogisticRegression(C=C, l1_ratio=l1_ratio, **options)


def assert_is_a_plain_loop(model, X, y, weight=None, groups=None):
    model.set_params(tol=1e-14).fit(X, y, weight, groups=groups)
    splits = list(check_cv(model.cv, y, classifier=True).split(X, y, groups))
    expected, scorer = np.empty(model.scores_.shape), get_scorer(model.scoring)
    for fold, row, column in np.ndindex(expected.shape):
        train, test = splits[fold]
        weights = [{} if weight is None else {"sample_weight": weight[at]} for at in (train, test)]
        plain = single(model, model.Cs_[column], model.l1_ratios_[row])
        plain.fit(X[train], y[train], **weights[0])
        expected[fold, row, column] = scorer(plain, X[test], y[test], **weights[1])
        path = model.coefs_paths_[fold, row, column]
        np.testing.assert_allclose(path[:, : plain.coef_.shape[1]], plain.coef_, atol=1e-4)
    np.testing.assert_allclose(model.scores_, expected, atol=1e-6)
    chosen = expected[:, model.l1_ratios_ == model.l1_ratio_, model.Cs_ == model.C_]
    assert chosen.mean() >= expected.mean(axis=0).max() - 1e-6
    final = single(model, model.C_, model.l1_ratio_).fit(X, y, weight)
    assert model.converged_
    assert model.objective_ == pytest.approx(final.objective_, rel=1e-12)
    np.testing.assert_allclose(model.predict_proba(X), final.predict_proba(X), atol=1e-5)
    assert model.score(X, y, weight) == pytest.approx(scorer(model, X, y, sample_weight=weight))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scoring": "accuracy", "class_weight": "balanced"},
        {"scoring": "balanced_accuracy", "class_weight": {0: 3}},
        {"scoring": "neg_brier_score", "fit_intercept": False},
        {"scoring": "roc_auc_ovr", "basis": fd.basis.Polynomial(2)},
        {"scoring": make_scorer(fbeta_score, beta=2, average="macro")},
        {"cv": ShuffleSplit(2, random_state=0), "solver": "newton-cholesky"},
        {"cv": TimeSeriesSplit(2), "solver": "newton-cg"},
        {"l1_ratios": [0, 0.5, 1]},
        {"Cs": [np.inf, 1]},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.usefixtures("either_start")
@pytest.mark.filterwarnings("ignore:The best C")
def test_scores_are_those_of_a_plain_loop(options, classes):
    model = fd.LogisticRegressionCV(**{"Cs": CS, "cv": 3} | options)
    assert_is_a_plain_loop(model, *tables.ordinary(300, 4, classes), WEIGHT)


def test_groups_reach_the_splitter():
    model = fd.LogisticRegressionCV(Cs=CS, cv=GroupKFold(3))
    assert_is_a_plain_loop(model, X, Y, groups=np.arange(300) // 7)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
def test_wide_sparse_rows_with_empty_columns(scoring):
    wide = sp.hstack([sp.random(300, 3000, 0.001, random_state=0), X], format="csr")
    assert_is_a_plain_loop(fd.LogisticRegressionCV(Cs=CS, cv=2, scoring=scoring), wide, Y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("flaw", tables.FLAWS)
@pytest.mark.usefixtures("either_start")
@pytest.mark.filterwarnings("ignore:The best C")
def test_every_fit_on_a_path_is_within_tol(flaw, classes):
    X, y = tables.flawed([flaw], 2000, 6, classes, 1)
    splits = list(check_cv(2, y, classifier=True).split(X, y))
    model = fd.LogisticRegressionCV(cv=splits).fit(X, y)
    for (train, _), paths in zip(splits, model.coefs_paths_[:, 0], strict=True):
        for C, path in zip(model.Cs_, paths, strict=True):
            scores = X[train] @ path[:, :-1].T + path[:, -1]
            scores = np.c_[np.zeros(len(train)), scores] if len(path) == 1 else scores
            gaps = scores - scores[np.arange(len(train)), y[train], None]
            value = np.logaddexp.reduce(gaps, axis=1).sum() + (path[:, :-1] ** 2).sum() / (2 * C)
            lowest = single(model, C, tol=1e-13).fit(X[train], y[train]).objective_
            assert value <= lowest * (1 + model.tol)


@pytest.mark.parametrize("loss", [Logistic(), Softmax(3)])
def test_the_bound_on_drift_is_never_below_the_measure(loss):
    X, y = tables.flawed(["units", "twins"], 500, 6, loss.n_classes, 0)
    rng, n_bounded = np.random.default_rng(0), 0
    with Pool(1) as pool:
        rows = MemoryRows(DenseStorage(X), pool, Targets(y.astype(np.int32)))
        objective = LinearObjective(rows, loss, Penalty(1.0), True)
        units = np.append(1 / np.abs(X).max(axis=0), 1)[:, None]
        x = built_at = rng.normal(size=objective.shape) * units
        drift = BoundedDrift(exact_grams(objective, x, X.mean(axis=0)), x, Ellipsoid(rows))
        for _ in range(60):
            x = x + rng.normal(size=x.shape) * units * 10 ** rng.uniform(-3, -0.5)
            step = rng.normal(size=x.shape) * units * 1e-4
            bound, measure = drift(x, step), exact_drift(objective, built_at, x, step)
            assert bound.ratio >= measure.ratio
            assert bound.move >= measure.move
            n_bounded += bound.ratio > measure.ratio
    assert 0 < n_bounded < 60


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, True), (3, True), (3, False)])
@pytest.mark.usefixtures("either_start")
def test_attributes_are_scikit_learns(classes, fit_intercept, refit):
    X, y = tables.ordinary(200, 4, classes)
    options = {"Cs": [0.01, 0.3, 9], "cv": 3, "l1_ratios": (0.0,), "scoring": "neg_log_loss"}
    options |= {"fit_intercept": fit_intercept, "refit": refit, "use_legacy_attributes": False}
    ours = fd.LogisticRegressionCV(tol=1e-14, **options).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(tol=1e-10, solver="newton-cg", **options).fit(X, y)
    assert type(ours.C_) is type(ours.l1_ratio_) is float
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    for name in ("C_", "Cs_", "l1_ratios_", "scores_", "coefs_paths_", "coef_", "intercept_"):
        found, wanted = getattr(ours, name), getattr(theirs, name)
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True, err_msg=name)


def test_a_scorer_gets_the_users_frame_and_labels():
    frame, labels = pd.DataFrame(X, columns=list("abcd")), np.array(["no", "yes"], object)[Y]

    def scorer(model, rows, y):
        assert list(rows.columns) == list("abcd")
        return np.mean(model.predict(rows) == y)

    own = fd.LogisticRegressionCV(Cs=CS, scoring=scorer).fit(frame, labels)
    named = fd.LogisticRegressionCV(Cs=CS, scoring=None).fit(X, Y)
    np.testing.assert_allclose(own.scores_, named.scores_)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_fold_that_lacks_a_class_is_fitted_without_it(classes):
    X, y = tables.ordinary(200, 4, classes)
    y[0] = classes
    splits = [(np.arange(100, 200), np.arange(100)), (np.arange(100), np.arange(100, 200))]
    with pytest.warns(UserWarning, match=rf"folds \[0\] lack a class, among \[{classes}\]"):
        model = fd.LogisticRegressionCV(Cs=[1], cv=splits, scoring="accuracy").fit(X, y)
    plain = fd.LogisticRegression().fit(X[100:], y[100:])
    assert model.scores_[0, 0, 0] == plain.score(X[:100], y[:100])
    assert model.objective_ == pytest.approx(fd.LogisticRegression().fit(X, y).objective_)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.filterwarnings("ignore:The best C")
def test_inside_one_vs_rest(scoring, container):
    X, y = tables.ordinary(200, 4, 3)
    inner = fd.LogisticRegressionCV(Cs=CS, cv=3, scoring=scoring, tol=1e-14)
    for label, found in enumerate(fd.OneVsRestClassifier(inner).fit(container(X), y).estimators_):
        expected = clone(inner).fit(X, y == label)
        np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-6)


def test_threads_change_nothing():
    X, y = tables.ordinary(30_000, 10)
    one, two = (fd.LogisticRegressionCV(Cs=3, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.coefs_paths_, two.coefs_paths_)


@pytest.mark.parametrize("source", ["stream", "dask"])
@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"scoring": "balanced_accuracy", "cv": 12, "refit": False, "Cs": [0.1]},
        {"l1_ratios": [0.5], "basis": fd.basis.Sine(columns=[0, 1])},
    ],
    ids=lambda options: "-".join(options),
)
def test_batches_are_folded_by_place(options, source):
    X, y = tables.ordinary(300, 4, 3)
    model = fd.LogisticRegressionCV(**{"Cs": CS, "cv": 3, "tol": 1e-14} | options)
    rows = [stream_of(X, y, sample_weight=WEIGHT)]
    if source == "dask":
        rows = [da.from_array(each, chunks=170) for each in (X, y, WEIGHT)]
    expected = clone(model).set_params(cv=PredefinedSplit(np.arange(300) % model.cv))
    model.fit(*rows), expected.fit(X, y, WEIGHT)
    np.testing.assert_allclose(model.scores_, expected.scores_, atol=1e-6)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert model.score(*rows) == pytest.approx(model.score(X, y, WEIGHT))


def counted_stream(reads, fails_at=None):
    def batches():
        reads.append(1)
        yield X[:100], Y[:100]
        if len(reads) == fails_at:
            raise KeyboardInterrupt
        yield X[100:], Y[100:]

    return fd.Stream(batches)


def test_folds_share_their_reads_of_a_stream():
    few, many = [], []
    fd.LogisticRegressionCV(cv=3).fit(counted_stream(few))
    model = fd.LogisticRegressionCV(cv=9).fit(counted_stream(many))
    assert len(many) < 1.5 * len(few)
    assert model.n_passes_ == pytest.approx(len(many), rel=0.1)


def test_an_interrupted_stream_leaves_no_thread_and_no_model():
    model, before = fd.LogisticRegressionCV(), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        model.fit(counted_stream([], fails_at=6))
    assert set(threading.enumerate()) <= before
    assert not hasattr(model, "coef_")


def test_a_fold_that_fails_stops_the_others():
    before = set(threading.enumerate())
    with pytest.raises(ValueError, match="only one class"):
        fd.LogisticRegressionCV(cv=3).fit(stream_of(X, np.arange(300) % 3 == 1))
    assert set(threading.enumerate()) <= before
