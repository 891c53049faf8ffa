"""One-vs-rest on a 0/1 matrix, and the wrappers' best classes."""

import pickle

import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from scipy.special import expit
from sklearn import multiclass
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sources import stream_of

import fastdisc as fd

Logit, Wrapper = fd.LogisticRegression, fd.OneVsRestClassifier
X, CLASSES = tables.embeddings(1200, 12, 6)
_RNG = np.random.default_rng(0)
_SCORES = 8 * X @ _RNG.normal(size=(12, 6)) + _RNG.logistic(size=(len(X), 6))
Y = (np.diag(np.quantile(_SCORES, [0.1, 0.5, 0.8, 0.9, 0.99, 0.9995], axis=0)) < _SCORES) * 1
WEIGHT = _RNG.integers(0, 4, len(X)).astype(float) + Y[:, 5]


@pytest.fixture(autouse=True)
def _small_stands_for_large(monkeypatch):
    monkeypatch.setattr("fastdisc._models.multiclass.shared_fits._LEAST_WORK", 0)
    monkeypatch.setattr("fastdisc._models.multiclass.shared_fits._MANY_LABELS", 4)


@pytest.mark.parametrize("store", [np.asarray, np.float16, sp.csr_array])
@pytest.mark.parametrize(
    "options", [{}, {"C": 1e3}, {"fit_intercept": False}, {"class_weight": "balanced"}], ids=str
)
def test_shared_passes_reach_each_labels_minimum(store, options):
    given = store(X)
    model = Wrapper(Logit(**options)).fit(given, sp.csr_array(Y), WEIGHT)
    rows = given.toarray().astype(float) if sp.issparse(given) else given.astype(float)
    assert sum(part.route_ == ("shared-passes",) for part in model.estimators_) >= 5
    for part, y in zip(model.estimators_, Y.T, strict=True):
        weight = WEIGHT
        if part.class_weight:
            weight = WEIGHT * WEIGHT.sum() / 2 / np.bincount(y, WEIGHT)[y]
        value = exact.objective(rows, y, part.coef_, part.intercept_, part.C, weight)
        assert part.objective_ == pytest.approx(value, rel=1e-11)
        assert value / exact.minimum(rows, y, part.C, weight, part.fit_intercept) - 1 < 1e-8


def test_labels_that_shared_passes_cannot_finish_get_the_general_solver():
    rows = np.column_stack([X, 1.7e9 + 1e8 * X[:, 0], 1.7e9 + 1e8 * X[:, 0] + X[:, 1]])
    model = Wrapper(Logit()).fit(rows, Y)
    for part, y in zip(model.estimators_, Y.T, strict=True):
        assert part.objective_ == pytest.approx(Logit().fit(rows, y).objective_, rel=1e-7)


@pytest.mark.parametrize(
    "inner", [Logit(l1_ratio=1), fd.LinearSVC(), fd.LinearDiscriminantAnalysis(), GaussianNB()]
)
@pytest.mark.parametrize("labels", [Y[:, :4], Y[:, :2].tolist(), sp.csr_array(Y[:, :3] > 0)])
def test_any_estimator_agrees_with_scikit_learns_wrapper(inner, labels):
    ours, theirs = (
        kind(inner).fit(X, labels) for kind in (Wrapper, multiclass.OneVsRestClassifier)
    )
    found, expected = ours.predict(X), theirs.predict(X)
    assert sp.issparse(found) == sp.issparse(expected)
    assert not (found != expected).sum()
    assert ours.multilabel_
    assert ours.score(X, labels, WEIGHT) == pytest.approx(theirs.score(X, labels, WEIGHT))
    if hasattr(inner, "predict_proba"):
        assert np.allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("inner", [Logit(), fd.QuadraticDiscriminantAnalysis(), fd.Perceptron()])
def test_a_label_that_is_never_or_always_set_is_a_constant(inner, tmp_path):
    labels = np.column_stack([WEIGHT == 0, Y[:, :4], WEIGHT > 0])
    with pytest.warns(UserWarning) as caught:  # noqa: PT030  (the messages are checked below)
        model = Wrapper(inner).fit(X, labels, WEIGHT)
    messages = [str(each.message) for each in caught]
    assert sum(text.startswith("The labels [0] are never set") for text in messages) == 1
    assert sum(text.startswith("The labels [5] are always set") for text in messages) == 1
    fd.save(model, tmp_path / "model")
    for copy in model, fd.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.predict(X)[:, [0, 5]] == [0, 1]).all()
        assert (copy.decision_function(X) == model.decision_function(X)).all()


def test_a_constant_label_beside_a_pipeline_on_text():
    texts, labels = ["a cat", "a dog", "cat and dog", "no pet"], [[0, 1, 0], [0, 0, 1]] * 2
    with pytest.warns(UserWarning, match="never set"):
        model = Wrapper(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, labels)
    assert model.predict(["cat"]).tolist() == [[0, 1, 0]]
    assert model.predict_proba(texts)[:, 0].max() < 1e-15


def test_a_table_has_one_basis_for_every_label():
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.array(list("uvwxyz"))[CLASSES]})
    model = Wrapper(Logit()).fit(frame, pd.DataFrame(Y))
    expected = Logit().fit(frame, Y[:, 2]).predict_proba(frame)[:, 1]
    assert np.allclose(model.predict_proba(frame)[:, 2], expected, atol=1e-6)


def test_scores_top_labels_and_streams():
    model = Wrapper(Logit()).fit(X, sp.csr_array(Y))
    scores = model.decision_function(X)
    labels, chances = model.predict_top(X, 2)
    assert (labels == np.argsort(-scores)[:, :2]).all()
    assert np.allclose(chances, np.take_along_axis(expit(scores), labels, 1))
    assert (np.vstack(list(model.predict(stream_of(X, CLASSES)))) == (scores > 0)).all()
    assert not model.fit(X, CLASSES).multilabel_


@pytest.mark.parametrize("inner", [Logit(), fd.LinearSVC(), GaussianNB()])
@pytest.mark.parametrize("kind", [Wrapper, fd.OneVsOneClassifier])
@pytest.mark.parametrize("n_classes", [2, 6])
def test_the_best_classes_follow_the_rule(kind, inner, n_classes):
    model = kind(inner).fit(X, np.array(list("uvwxyz"))[CLASSES % n_classes])
    labels, values = model.predict_top(X, 2)
    assert (labels[:, 0] == model.predict(X)).all()
    assert (values[:, 0] >= values[:, 1]).all()
    if hasattr(model, "predict_proba"):
        assert np.allclose(values[:, 0], model.predict_proba(X).max(axis=1))


def test_verify_checks_every_label():
    labels = sp.csr_array(np.column_stack([Y[:300, :4], np.zeros(300)]))
    with pytest.warns(UserWarning, match="never set"):
        model = Wrapper(Logit()).fit(X[:300], labels)
    assert fd.verify(model, X[:300], labels, max_rows=60)
    assert fd.verify(model, X[:300], labels, full=True)
    model.coef_[3] = model.estimators_[3].coef_[0] = 1.01 * model.coef_[3]
    assert not fd.verify(model, X[:300], labels, full=True)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, (X, 2 * Y - 1), "0/1 matrix, but it holds -1 at row 0"),
        ({}, (X, np.where(Y, np.nan, 0)), "holds nan at row"),
        ({}, (X[:2], [[0, 1], [2]]), "MultiLabelBinarizer"),
        ({}, (X, Y[1:]), "y has 1199 rows, but X has 1200"),
        ({}, (X, Y, 0 * WEIGHT), "zero for every row"),
        ({}, (np.where(X[5, 2] == X, np.inf, X), Y), "infinity at row 5, column 2"),
        ({}, (stream_of(X, CLASSES), Y), "must be in memory"),
        ({"class_weight": "balanced"}, (X, Y), "give class_weight to the estimator"),
        ({"rule": "unique", "reject_label": -1}, (X, Y), "Leave rule and reject_label out"),
        ({"estimator__C": -1}, (X, Y), "C must be"),
    ],
)
def test_bad_input_names_its_cause(options, given, message):
    with pytest.raises(ValueError, match=message):
        clone(Wrapper(Logit())).set_params(**options).fit(*given)


def test_a_sparse_matrix_of_one_label_keeps_its_axis():
    rows, label = X[:100], sp.csr_array(Y[:100, [1]])
    model = Wrapper(Logit()).fit(rows, label)
    parts = model.explain(rows)
    assert parts.values.shape == (100, 12, 1)
    assert np.allclose(parts.values.sum(axis=1) + parts.base, model.decision_function(rows))
    assert fd.verify(model, rows, label, max_rows=40)
