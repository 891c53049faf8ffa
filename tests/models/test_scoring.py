"""`predict_top`, and offsets at prediction."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sources import stream_of

import fastdisc as fd
from fastdisc._models.base.top_classes import best_first

CLASSIFIERS = [
    fd.LogisticRegression(),
    fd.LinearSVC(),
    fd.LinearDiscriminantAnalysis(),
    fd.QuadraticDiscriminantAnalysis(),
]


def problem(n_classes, n_rows=120):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, 3))
    scores = X @ rng.normal(size=(3, n_classes)) + rng.gumbel(size=(n_rows, n_classes))
    return X, np.array(list("abcdef"))[scores.argmax(axis=1)]


def with_offset(n_classes):
    X, y = problem(n_classes)
    shape = len(X) if n_classes == 2 else (len(X), n_classes)
    offset = np.random.default_rng(0).normal(size=shape)
    model = fd.LogisticRegression().fit(X, y)
    model.uses_offset_ = True
    scores = np.squeeze(X @ model.coef_.T + model.intercept_) + offset
    return model, X, y, offset, scores


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
def test_the_top_classes_are_the_sorted_outputs(estimator, n_classes):
    X, y = problem(n_classes)
    model = clone(estimator).fit(X, y)
    values = getattr(model, "predict_proba", model.decision_function)(X)
    values = np.c_[-values, values] if values.ndim == 1 else values
    order = np.argsort(-values, axis=1)
    for k in (1, 2, n_classes):
        labels, best = model.predict_top(X, k)
        np.testing.assert_array_equal(labels, model.classes_[order[:, :k]])
        np.testing.assert_allclose(best, np.take_along_axis(values, order[:, :k], 1), rtol=1e-12)
    np.testing.assert_array_equal(labels[:, 0], model.predict(X))


@pytest.mark.parametrize("k", range(1, 8))
def test_ties_go_to_the_earlier_class(k):
    merits = np.random.default_rng(k).integers(3, size=(200, 7)).astype(float)
    expected = np.argsort(-merits, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(best_first(merits, merits, k)["code"], expected)


def test_scores_order_the_classes_whose_probabilities_round_to_zero():
    X, y = problem(5)
    model = fd.LogisticRegression().fit(X, y)
    labels, shares = model.predict_top(X * 1e7, 5)
    assert not shares[:, 1:].any()
    order = np.argsort(-model.decision_function(X * 1e7), axis=1)
    np.testing.assert_array_equal(labels, model.classes_[order])


def test_predict_top_refuses_a_bad_k_and_an_unfitted_model():
    X, y = problem(3)
    with pytest.raises(NotFittedError):
        fd.LogisticRegression().predict_top(X, 1)
    model = fd.LogisticRegression().fit(X, y)
    for k, message in ((0, "1 or more"), (1.5, "an integer"), (4, "only 3 classes")):
        with pytest.raises(ValueError, match=message):
            model.predict_top(X, k)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_every_scoring_method_adds_the_offset(n_classes):
    model, X, y, offset, scores = with_offset(n_classes)
    shares = expit(np.c_[-scores, scores]) if n_classes == 2 else softmax(scores, axis=1)
    labels = model.classes_[shares.argmax(axis=1)]
    np.testing.assert_allclose(model.decision_function(X, offset=offset), scores)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), shares)
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(shares))
    np.testing.assert_array_equal(model.predict(X, offset=offset), labels)
    np.testing.assert_array_equal(model.predict_top(X, 1, offset=offset)[0][:, 0], labels)
    assert model.score(X, y, offset=offset) == np.mean(labels == y)
    np.testing.assert_allclose(model.decision_function(X, offset=0), scores - offset)


def test_two_classes_take_an_offset_for_each():
    model, X, _, offset, scores = with_offset(2)
    np.testing.assert_allclose(
        model.decision_function(X, offset=np.c_[-offset, 0 * offset]), scores
    )


def test_a_missing_or_bad_offset_is_named():
    model, X, y, offset, _ = with_offset(4)
    for call in (
        lambda: model.predict(X),
        lambda: model.predict_proba(X),
        lambda: model.predict_top(X, 2),
        lambda: model.score(X, y),
        lambda: list(model.decision_function(stream_of(X, y))),
    ):
        with pytest.raises(ValueError, match="fitted with an offset"):
            call()
    for bad, message in (
        (offset[:, 0], r"need \(120, 4\), a column for each class"),
        (offset[1:], r"has the shape \(119, 4\)"),
        (np.where(np.arange(120)[:, None] == 7, np.nan, offset), "NaN at row 7"),
        (offset.astype(str), "must be real numbers"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(X, offset=bad)
    wrapper = fd.OneVsOneClassifier(fd.LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match="takes no offset"):
        wrapper.score(X, y, offset=offset)


def test_an_offset_in_another_order_warns():
    _, X, y, offset, _ = with_offset(2)
    model = fd.LogisticRegression().fit(frame := pd.DataFrame(X, columns=list("abc")), y)
    with pytest.warns(UserWarning, match="offset has the index of X in another order"):
        model.predict(frame, offset=pd.Series(offset)[::-1])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_streams_bring_their_offsets(n_classes):
    model, X, y, offset, scores = with_offset(n_classes)
    stream = stream_of(X, y, offset=offset)
    np.testing.assert_allclose(np.concatenate(list(model.decision_function(stream))), scores)
    assert model.score(stream) == pytest.approx(model.score(X, y, offset=offset))
    assert model.score(stream_of(X, y), offset=0) == pytest.approx(model.score(X, y, offset=0))
    labels, shares = map(np.concatenate, zip(*model.predict_top(stream, 2), strict=True))
    np.testing.assert_array_equal(labels, model.predict_top(X, 2, offset=offset)[0])
    np.testing.assert_allclose(shares, model.predict_top(X, 2, offset=offset)[1])
    with pytest.raises(ValueError, match="A stream brings its own offset"):
        model.predict(stream, offset=offset)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_dask_takes_offsets_in_any_blocks(n_classes):
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    model, X, y, offset, scores = with_offset(n_classes)
    lazy, table = da.from_array(X, (50, 2)), dd.from_pandas(pd.DataFrame(np.c_[X, offset]), 3)
    beside = table[3] if n_classes == 2 else table[[3, 4, 5, 6]]
    for rows, own in (
        (lazy, offset),
        (lazy, da.from_array(offset, 31)),
        (table[[0, 1, 2]], beside),
    ):
        np.testing.assert_allclose(model.decision_function(rows, offset=own).compute(), scores)
        labels, shares = model.predict_top(rows, 2, offset=own)
        np.testing.assert_array_equal(labels.compute(), model.predict_top(X, 2, offset=offset)[0])
        np.testing.assert_allclose(shares.compute(), model.predict_top(X, 2, offset=offset)[1])
    assert model.score(lazy, y, offset=offset) == pytest.approx(model.score(X, y, offset=offset))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_devices_outputs_stay_there(n_classes):
    xp = pytest.importorskip("array_api_strict")
    model, X, _, offset, _ = with_offset(n_classes)
    model.classes_ = np.arange(n_classes) * 10
    there = xp.asarray(X, device=xp.Device("device1"))
    found = (model.predict_proba(there, offset=offset), *model.predict_top(there, 2, offset=offset))
    wanted = (model.predict_proba(X, offset=offset), *model.predict_top(X, 2, offset=offset))
    for array, expected in zip(found, wanted, strict=True):
        assert array.device == there.device
        np.testing.assert_allclose(np.asarray(array.to_device(xp.Device("CPU_DEVICE"))), expected)


def test_a_pipeline_routes_the_offset():
    X, y = problem(2)
    offset = np.linspace(-2, 2, len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model = fd.LogisticRegression().set_predict_proba_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
        found = pipeline.predict_proba(X, offset=offset)
    np.testing.assert_allclose(found[:, 1], expit(pipeline.decision_function(X) + offset))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", None])
def test_cross_validation_routes_each_folds_offset_to_the_scorer(scoring):
    X, y = problem(2)
    offset, (train, test) = np.linspace(-2, 2, len(X)), np.split(np.arange(len(X)), [80])
    scores = (
        fd.LogisticRegression().fit(X[train], y[train]).decision_function(X[test]) + offset[test]
    )
    expected = {
        "neg_log_loss": -log_loss(y[test], expit(scores)),
        "roc_auc": roc_auc_score(y[test], scores),
        None: np.mean((scores > 0) == (y[test] == "b")),
    }
    with sklearn.config_context(enable_metadata_routing=True):
        model = fd.LogisticRegression().set_score_request(offset=True)
        if "offset" in model.get_metadata_routing().fit.requests:
            model.set_fit_request(offset=False)
        scorer = scoring and fd.offset_scorer(scoring)
        options = {"cv": [(train, test)], "scoring": scorer, "params": {"offset": offset}}
        (found,) = cross_val_score(model, X, y, **options, error_score="raise")
    assert found == pytest.approx(expected[scoring])
