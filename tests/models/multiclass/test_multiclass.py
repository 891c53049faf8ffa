"""One-vs-one and one-vs-rest: the models that they fit, their rules, and their interface."""

import signal
import threading
import tracemalloc
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model, multiclass
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd
from fastdisc._models.multiclass.decision_rules import ONE_VS_ONE, ONE_VS_REST, REJECTED
from fastdisc.reference import _multiclass as reference

OvO, OvR = WRAPPERS = fd.OneVsOneClassifier, fd.OneVsRestClassifier
RULES = [(OvO, rule) for rule in ONE_VS_ONE] + [(OvR, rule) for rule in ONE_VS_REST]
OWN = [
    fd.LogisticRegression(class_weight="balanced"),
    fd.LogisticRegression(basis=fd.basis.Polynomial(2)),
    fd.LeastSquaresClassifier(class_weight={0: 1, 1: 3}),
    fd.LinearDiscriminantAnalysis(priors=[0.3, 0.7]),
    fd.QuadraticDiscriminantAnalysis(reg_param=0.01),
    fd.Perceptron(max_iter=3),
    fd.SGDClassifier(early_stopping=True, random_state=0),
]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(n=400, d=3, n_classes=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, (X @ rng.normal(size=(d, n_classes)) + rng.gumbel(size=(n, n_classes))).argmax(axis=1)


X, y = table()
weight = np.random.default_rng(1).integers(0, 4, len(y))


@parametrize_with_checks(
    [wrapper(fd.LogisticRegression(tol=1e-16)) for wrapper in WRAPPERS]
    + [OvO(linear_model.RidgeClassifier()), OvR(fd.LinearDiscriminantAnalysis())],
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("estimator", OWN, ids=repr)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_model_is_that_of_a_copy_of_its_rows(wrapper, estimator, store):
    model = wrapper(estimator).fit(store(X), y, weight)
    problems = reference.two_class_problems(y.tolist(), 4, wrapper is OvO)
    alone = [
        clone(estimator).fit(store(X[rows]), labels, sample_weight=weight[rows])
        for rows, labels in problems
    ]
    expected = np.column_stack([part.decision_function(X) for part in alone])
    np.testing.assert_allclose(model.two_class_scores(store(X)), expected, atol=1e-10)
    assert hasattr(model, "coef_") == hasattr(alone[0], "coef_")


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wide_sparse_rows_keep_their_columns(wrapper):
    wide = sp.hstack([sp.csr_array((len(y), 5000)), sp.csr_array(X)]).tocsr()
    model, narrow = (wrapper(fd.LogisticRegression(tol=1e-14)).fit(rows, y) for rows in (wide, X))
    assert not model.coef_[:, :5000].any()
    np.testing.assert_allclose(model.coef_[:, 5000:], narrow.coef_, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("inner", [linear_model.LogisticRegression(), GaussianNB()], ids=repr)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_other_estimators_agree_with_scikit_learns_wrappers(wrapper, inner, n_classes):
    labels = y % n_classes
    model = wrapper(inner).fit(X, labels)
    peer = getattr(multiclass, wrapper.__name__)(inner).fit(X, labels)
    assert hasattr(model, "coef_") != isinstance(inner, GaussianNB)
    if wrapper is OvR:
        np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X))
    elif hasattr(model, "coef_") and n_classes > 2:
        np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X))
    np.testing.assert_array_equal(model.predict(X), peer.predict(X))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_pipeline_on_text(wrapper):
    texts, labels = ["red red", "green", "blue", "red", "green leaf", "blue sky"], list("rgbrgb")
    model = wrapper(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, labels)
    assert model.predict(["sky blue", "red"]).tolist() == ["b", "r"]


@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_the_rules_agree_with_the_reference_even_on_ties_and_zeros(n_classes):
    rng = np.random.default_rng(n_classes)
    for scale in (1, 2.0**-200, 2.0**200):
        for wrapper, name in RULES:
            scores = rng.integers(-2, 3, (300, wrapper._count_problems(n_classes))) * scale
            expected = [
                reference.one_vs_one_decision(row, n_classes, name)
                if wrapper is OvO
                else reference.one_vs_rest_decision(row, name)
                for row in scores.tolist()
            ]
            found = wrapper._RULES[name].choose(scores, n_classes).tolist()
            assert found == [REJECTED if code is None else code for code in expected]


def test_the_reference_on_cases_worked_by_hand():
    def decide(*scores):
        return [reference.one_vs_one_decision(scores, 3, rule) for rule in ONE_VS_ONE]

    assert decide(1, -1, 5) == [2, 2, None]  # a cycle
    assert decide(-1, -1, 9) == [0, 2, 0]
    assert [reference.one_vs_rest_decision([1, 2, -1], rule) for rule in ONE_VS_REST] == [1, None]


def test_summed_scores_break_a_three_way_tie_whatever_the_classes_are_called():
    rows, labels = table(60, 2, 3, seed=2)
    grid = np.random.default_rng(0).uniform(-2, 2, (20_000, 2))
    model = OvO(fd.LogisticRegression(tol=1e-16)).fit(rows, labels)
    tied = grid[(model.decision_function(grid).round() == 1).all(axis=1)]
    winners = model.predict(tied)
    assert set(winners) == {0, 1, 2}
    np.testing.assert_array_equal(winners, model.set_params(rule="sum").predict(tied))
    assert (model.set_params(rule="unanimous", reject_label=-1).predict(tied) == -1).all()
    for names in map(np.array, permutations("abc")):
        renamed = OvO(model.estimator).fit(rows, names[labels])
        np.testing.assert_array_equal(renamed.predict(tied), names[winners])


@pytest.mark.parametrize(("wrapper", "rule"), RULES)
def test_an_accepted_row_has_its_highest_merit(wrapper, rule):
    model = wrapper(fd.Perceptron(max_iter=2), rule=rule, reject_label=-1).fit(X, y)
    predicted, merits = model.predict(X), model.decision_function(X)
    is_accepted = predicted >= 0
    assert is_accepted.all() == (rule not in ("unanimous", "unique"))
    np.testing.assert_array_equal(predicted[is_accepted], merits.argmax(axis=1)[is_accepted])


@pytest.mark.parametrize(
    ("classes", "label", "kind"),
    [
        (np.arange(4, dtype=np.uint8), -1, "i"),
        (np.arange(4), np.nan, "f"),
        (np.arange(4), "unsure", "O"),
        (np.arange(4) + 2**60, 0.5, "O"),
        (np.array(list("abcd")), "unsure", "U"),
        (np.array(list("abcd")), -1, "O"),
    ],
)
def test_labels_survive_beside_any_reject_label(classes, label, kind):
    codes = OvR(fd.LogisticRegression(), rule="unique", reject_label=-1).fit(X, y).predict(X)
    model = OvR(fd.LogisticRegression(), rule="unique", reject_label=label).fit(X, classes[y])
    assert model.predict(X).dtype.kind == kind
    np.testing.assert_equal(
        model.predict(X).tolist(), [[*classes.tolist(), label][c] for c in codes]
    )
    assert model.score(X, classes[y], weight) == np.average(codes == y, weights=weight)


@pytest.mark.parametrize("inner", [fd.LogisticRegression(), fd.LinearDiscriminantAnalysis()])
def test_probabilities_are_those_of_the_models_and_survive_huge_scores(inner):
    model = OvR(inner).fit(X, y)
    own = np.column_stack([part.predict_proba(X)[:, 1] for part in model.estimators_])
    np.testing.assert_allclose(model.predict_proba(X), own / own.sum(axis=1, keepdims=True))
    before = model.predict(X)
    model.intercept_ -= 800
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), before)


@pytest.mark.parametrize(
    "inner", [fd.LogisticRegression(tol=1e-16), linear_model.RidgeClassifier()]
)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_weights_are_repeated_rows_and_a_class_without_any_is_absent(wrapper, inner):
    factors = {0: 1, 1: 0, 2: 3, 3: 1}
    model = wrapper(inner, class_weight=factors).fit(X, y, weight)
    rows = np.repeat(np.arange(len(y)), weight * np.array([1, 0, 3, 1])[y])
    assert model.classes_.tolist() == [0, 2, 3]
    np.testing.assert_allclose(model.coef_, wrapper(inner).fit(X[rows], y[rows]).coef_, atol=1e-6)


def test_frames_keep_their_names():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = OvO(fd.LogisticRegression(basis=fd.basis.Sine(columns=["b"]))).fit(frame, y)
    assert model.feature_names_in_.tolist() == model.estimators_[5].feature_names_in_.tolist()
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bac")])


def spoilt():
    values = X.copy()
    values[np.flatnonzero(y == 3)[40], 2] = np.nan
    return values


NAN_MESSAGE = f"NaN at row {np.flatnonzero(y == 3)[40]}, column 2"


@pytest.mark.parametrize("estimator", OWN, ids=repr)
def test_a_bad_cell_is_named_by_its_place_in_x(estimator):
    model = OvO(estimator).fit(X, y)
    before = model.estimators_
    for call in (lambda: model.fit(spoilt(), y), lambda: model.predict(spoilt())):
        with pytest.raises(ValueError, match=NAN_MESSAGE):
            call()
    assert model.estimators_ is before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": "argmax"}, "rule must be one of"),
        ({"rule": "unanimous"}, "needs a reject_label"),
        ({"rule": "unanimous", "reject_label": 2}, "outside the classes"),
        ({"reject_label": [8, 9]}, "one label"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"estimator": fd.LogisticRegression(class_weight={2: 5})}, "to OneVsOneClassifier"),
        ({"estimator": fd.LogisticRegression(class_weight={0: 0})}, "only one class"),
        ({"estimator": fd.LogisticRegression(C=-1)}, "While fitting"),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
        ({"estimator": fd.LogisticRegression}, "an instance"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        OvO(**{"estimator": fd.LogisticRegression()} | options).fit(X, y)


def test_too_many_pairs_are_refused():
    with pytest.raises(ValueError, match="200,000 classes"):
        OvO(fd.LogisticRegression()).fit(np.ones((200_000, 1)), np.arange(200_000))


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_many_classes_are_scored_in_pieces(store):
    rows, labels = np.random.default_rng(0).normal(size=(9000, 2)), np.arange(9000) % 20
    model = OvO(fd.LinearDiscriminantAnalysis()).fit(rows, labels)
    expected = rows @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(model.two_class_scores(store(rows)), expected, atol=1e-14)


def test_no_rows_are_copied_and_threads_change_nothing():
    rows, labels = table(120_000, 60, 4)
    model = OvO(fd.LogisticRegression(), n_jobs=2).fit(rows, labels)
    tracemalloc.start()
    try:
        serial = OvO(fd.LogisticRegression(), n_jobs=1).fit(rows, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.25 * rows.nbytes / 2
    np.testing.assert_array_equal(model.coef_, serial.coef_)
    many = OvO(fd.LogisticRegression(), n_jobs=6).fit(rows, labels)
    np.testing.assert_array_equal(many.coef_, serial.coef_)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_the_fits_in_every_thread():
    model = OvO(fd.Perceptron(max_iter=2, tol=None), n_jobs=2).fit(X, y)
    before, n_threads = model.estimators_, threading.active_count()
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(estimator__max_iter=10**12).fit(X, y)
    timer.join()
    assert model.estimators_ is before
    assert threading.active_count() <= n_threads


def test_in_a_search_with_a_progress_bar(capsys):
    grid = {"estimator__C": [1e-9, 1], "rule": ["vote", "sum"]}
    search = GridSearchCV(OvO(fd.LogisticRegression(), verbose=1), grid, cv=2).fit(X, y)
    assert search.best_params_["estimator__C"] == 1
    assert "6/6" in capsys.readouterr().err


@pytest.mark.parametrize("estimator", OWN, ids=repr)
@pytest.mark.parametrize(("wrapper", "rule"), [(OvO, "unanimous"), (OvR, "unique")])
def test_saving_and_verifying(wrapper, rule, estimator, tmp_path):
    model = wrapper(estimator, rule=rule, reject_label="unsure", class_weight={1: 0, 2: 2})
    fd.save(model.fit(X, y, weight), tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(loaded.two_class_scores(X), model.two_class_scores(X))
    assert fd.verify(model, X, y, sample_weight=weight, max_rows=100).ok
    assert fd.verify(loaded, X, y, sample_weight=weight, full=True, max_seconds=0).ok


def test_verify_notices_swapped_models_changed_weights_and_a_wrong_rule(monkeypatch):
    def failures(model):
        report = fd.verify(model, X, y, full=True, max_seconds=0)
        return " ".join(name for name, error in report.errors.items() if error > report.tolerance)

    swapped, changed, plain = (OvO(fd.LogisticRegression()).fit(X, y) for _ in range(3))
    swapped.estimators_.reverse()
    changed.coef_[2, 0] += 1e-3
    assert "objective" in failures(swapped)
    assert failures(changed).startswith("stacked")
    monkeypatch.setitem(ONE_VS_ONE, "vote", ONE_VS_ONE["sum"])
    assert failures(plain).endswith("against the rule")


def test_other_estimators_are_not_saved_or_verified(tmp_path):
    model = OvR(GaussianNB()).fit(X, y)
    with pytest.raises(TypeError, match=r"GaussianNB. Use joblib"):
        fd.save(model, tmp_path / "model")
    with pytest.raises(TypeError, match="not GaussianNB"):
        fd.verify(model, X, y)


@pytest.mark.parametrize("name", ["estimators_", "coef_", "intercept_", "classes_"])
def test_a_file_whose_parts_disagree_is_refused(name, tmp_path):
    model = OvO(fd.LogisticRegression()).fit(X, y)
    setattr(model, name, getattr(model, name)[1:])
    fd.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="do not match"):
        fd.load(tmp_path / "model")


def test_several_labels_a_row_are_sent_to_a_wrapper_that_takes_them():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    labels = (rows > 0).astype(int)
    for given in labels, sp.csr_array(labels), pd.DataFrame(labels):
        with pytest.raises(ValueError, match="use OneVsRestClassifier"):
            fd.OneVsOneClassifier(fd.LogisticRegression()).fit(rows, given)
    wrapper = multiclass.OneVsRestClassifier(fd.LogisticRegression(C=1e4)).fit(rows, labels)
    assert np.array_equal(wrapper.predict(rows), labels)
