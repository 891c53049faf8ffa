"""`basis=` gives the model of the expanded matrix, without ever building it."""

import tracemalloc

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from bases import CASES, CONTAINERS, expanded, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd
from fastdisc.basis import Concat, Function, Log, Polynomial, Sine, Threshold
from fastdisc.reference import _basis as twins

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron stopped")
X, y = table()
MODELS = {
    "logistic": fd.LogisticRegression(tol=1e-14),
    "perceptron": fd.Perceptron(max_iter=3, tol=None),
    "sgd": fd.SGDClassifier("log_loss", max_iter=3, tol=None),
    "ranker": fd.PairwiseRanker(tol=1e-14),
}
each_model = pytest.mark.parametrize("name", MODELS)
each_learner = pytest.mark.parametrize("name", ["perceptron", "sgd"])


def made(name, basis, **changes):
    return clone(MODELS[name]).set_params(basis=clone(basis, safe=False), **changes)


def quadratic(X):
    return PolynomialFeatures(include_bias=False).fit_transform(X)


# One check wants seven digits of two fits' probabilities, on 15 rows that expand to 495 columns.
@parametrize_with_checks(
    [fd.LogisticRegression(basis=Polynomial(), solver="newton-cholesky", tol=1e-16)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each_model
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("classes", [2, 3])
def test_the_model_is_that_of_the_twins_expansion(classes, case, name):
    X, y = table(classes=classes)
    wide = expanded(case, X)
    expected = made(name, None).fit(wide, y)
    for container in CONTAINERS.values():
        model = made(name, CASES[case][0]).fit(container(X), y)
        assert model.n_features_in_ == 4
        assert_allclose(model.coef_, expected.coef_, atol=1e-6)
        scores = wide @ model.coef_.T + getattr(model, "intercept_", 0)
        assert_allclose(model.decision_function(container(X)), scores.squeeze(), atol=1e-11)
        assert not hasattr(model.basis, "columns_")


@each_model
def test_many_blocks_give_the_same_model_on_any_threads(name):
    X, y = tables.ordinary(30_000, 6)
    qid = {"qid": np.arange(len(y)) % 1500} if name == "ranker" else {}
    one, two = (made(name, Polynomial(), n_jobs=n).fit(X, y, **qid) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(one.coef_, made(name, None).fit(quadratic(X), y, **qid).coef_, atol=1e-6)


def test_one_long_list_and_listed_pairs():
    X, y = table(5000, classes=3)
    pairs = np.random.default_rng(0).permutation(5000).reshape(-1, 2)
    for fit in (lambda model, X: model.fit(X, y), lambda model, X: model.fit_pairs(X, pairs)):
        found = fit(made("ranker", Polynomial()), X)
        assert_allclose(found.coef_, fit(made("ranker", None), quadratic(X)).coef_, atol=1e-6)


@each_model
def test_the_expansion_is_never_held_whole(name):
    X, y = tables.ordinary(200_000 if name == "ranker" else 60_000, 20)  # its blocks are larger
    qid = {"qid": np.arange(len(y)) // 20} if name == "ranker" else {}
    model = made(name, Polynomial(), n_jobs=1, **({"tol": 1e-4} if MODELS[name].tol else {}))
    model.fit(X, y, **qid)  # compiling takes memory too
    tracemalloc.start()
    try:
        model.fit(X, y, **qid).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.25 * 8 * len(X) * model.coef_.size


def xor(rng):
    signs = rng.choice([-1, 1], (400, 2))
    return signs * rng.uniform(0.5, 1.5, signs.shape), signs[:, 0] != signs[:, 1]


def rings(rng):
    is_outer, angle = rng.random(400) < 0.5, rng.uniform(0, 2 * np.pi, 400)
    radius = 1 + is_outer + rng.uniform(-0.2, 0.2, 400)
    return radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], is_outer


@pytest.mark.parametrize("shape", [xor, rings])
@pytest.mark.parametrize(
    "kind", [fd.LogisticRegression, fd.Perceptron, fd.SGDClassifier, fd.PairwiseRanker]
)
def test_degree_two_separates_what_no_line_can(kind, shape):
    X, y = shape(np.random.default_rng(0))
    assert fd.LogisticRegression().fit(X, y).score(X, y) < 0.8
    assert kind(basis=Polynomial(2)).fit(X, y).score(X, y) == 1


def test_a_grid_search_reaches_the_degree():
    search = GridSearchCV(fd.LogisticRegression(basis=Polynomial()), {"basis__degree": [1, 2]})
    assert search.fit(*xor(np.random.default_rng(0))).best_params_ == {"basis__degree": 2}


@each_model
@pytest.mark.parametrize("case", CASES)
def test_verify_passes(case, name):
    container = list(CONTAINERS.values())[list(CASES).index(case) % len(CONTAINERS)]
    model = made(name, CASES[case][0])
    assert fd.verify(model, container(X), y, max_rows=32).ok
    assert fd.verify(model, container(X[:40]), y[:40], full=True, max_seconds=0).ok


@each_model
@pytest.mark.parametrize("full", [False, True])
def test_verify_notices_a_wrong_expansion(name, full, monkeypatch):
    monkeypatch.setattr(Sine, "_expand", lambda self, X: np.sin(1.01 * X))
    assert not fd.verify(made(name, Sine()), X[:40], y[:40], full=full, max_seconds=0).ok


@each_model
@pytest.mark.parametrize("case", [case for case in CASES if case != "function"])
def test_a_saved_model_keeps_its_basis(case, name, tmp_path):
    frame = CONTAINERS["pandas"](X)
    model = made(name, CASES[case][0]).fit(frame, y)
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert_array_equal(loaded.decision_function(frame), model.decision_function(frame))
    assert_array_equal(loaded.basis_.get_feature_names_out(), model.basis_.get_feature_names_out())
    assert_array_equal(clone(loaded).fit(frame, y).coef_, model.coef_)


def test_a_basis_is_saved_alone_and_a_function_is_refused(tmp_path):
    fd.save(Log(1, columns=np.array([3, 1])).fit(X), tmp_path / "model")
    with pytest.raises(TypeError, match=r"holds no function.*joblib"):
        fd.save(made("logistic", CASES["function"][0]).fit(X, y), tmp_path / "model")
    assert_allclose(fd.load(tmp_path / "model").transform(X), np.log1p(X[:, [3, 1]]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda basis: setattr(basis, "columns_", np.array([0, 1, 2, 9])),
        lambda basis: setattr(basis, "n_output_features_", 3),
        lambda basis: basis.set_params(degree=3),
    ],
)
def test_a_file_whose_basis_does_not_fit_is_refused(damage, tmp_path):
    model = made("logistic", Polynomial()).fit(X, y)
    damage(model.basis_)
    fd.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"damaged|now gives"):
        fd.load(tmp_path / "model").predict(X)


@each_model
@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (Polynomial(8), r"Polynomial has 352,025,629,370 columns.*GB of memory"),
        (Concat([Sine(), Polynomial(900)]), "Polynomial has over 1e18 columns"),
        (Log(), "Log needs values above 0, but X holds -2 at row 99, column 7"),
        (PolynomialFeatures(), "from fastdisc.basis.*Pipeline"),
        (np.sin, "fastdisc.basis.Function"),
    ],
)
def test_a_refused_basis_leaves_the_model_as_it_was(basis, message, name):
    model, wide = made(name, Sine()).fit(X, y), np.ones((len(y), 100))
    before, wide[99, 7] = model.decision_function(X), -2
    with pytest.raises(ValueError, match=message):
        model.set_params(basis=basis).fit(wide, y)
    assert_array_equal(model.decision_function(X), before)


@each_model
@pytest.mark.parametrize(("basis", "value"), [(Log(1), -1), (Threshold(), np.nan)])
def test_a_bad_row_keeps_its_number_through_samples_and_shuffles(basis, value, name):
    X, y = table(80_000)
    X[61_234, 3] = value
    qid = {"qid": np.arange(len(y)) % 4000} if name == "ranker" else {}
    with pytest.raises(ValueError, match="row 61234, column 3"):
        made(name, basis).fit(X, y, **qid)
    with pytest.raises(ValueError, match="row 234, column 3"):
        made(name, basis).fit(X[:100], y[:100]).predict(sp.csr_array(X[61_000:]))


@each_model
def test_other_columns_at_predict_time_are_refused(name):
    frame = CONTAINERS["pandas"](X)
    with pytest.raises(ValueError, match=r"Found \['b', 'a'\]"):
        made(name, Polynomial()).fit(frame, y).predict(frame[["b", "a", "c", "d"]])
    with pytest.raises(ValueError, match=r"X has 14 features.*expecting 4"):
        made(name, Polynomial()).fit(X, y).predict(quadratic(X))


@each_model
def test_a_refit_without_a_basis_forgets_it(name):
    model = made(name, Sine()).fit(X, y).set_params(basis=None).fit(X, y)
    assert_array_equal(model.decision_function(X), made(name, None).fit(X, y).decision_function(X))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X + 100,
        lambda X: (X + 1e3).astype("f4"),
        lambda X: X * [1e-4, 1, 1e4],
        lambda X: X * [1, 1, 1e6] + [0, 0, 1.7e9],
        lambda X: np.c_[X, X[:, 0], np.ones(len(X)), X[:, 1] > 0],
    ],
    ids=["offset", "float32 offset", "units", "timestamp", "twin, constant and flag"],
)
def test_raw_columns_reach_the_optimum(spoil):
    X, y = tables.ordinary()
    model = fd.LogisticRegression(basis=Polynomial()).fit(spoil(X), y)
    assert exact.excess(model, quadratic(spoil(X).astype(float)), y) < 1e-6


def test_classes_that_the_basis_separates_warn_without_a_penalty():
    X, y = rings(np.random.default_rng(0))
    with pytest.warns(UserWarning, match="penalty"):
        model = fd.LogisticRegression(C=np.inf, basis=Polynomial()).fit(X, y)
    assert model.score(X, y) == 1
    assert np.isfinite(model.predict_log_proba(100 * X)).all()


def test_weights_are_repeats():
    counts = np.arange(len(y)) % 3
    model = made("logistic", Polynomial(), class_weight="balanced")
    repeated = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(model.fit(X, y, sample_weight=counts).coef_, repeated.coef_, atol=1e-6)


@each_learner
@pytest.mark.parametrize("case", ["quadratic", "function", "concat"])
def test_chunks_equal_one_epoch(case, name):
    whole = made(name, CASES[case][0], max_iter=1, shuffle=False).fit(X, y)
    model = made(name, CASES[case][0])
    for rows in np.split(np.arange(len(y)), [0, 1, 50, 50]):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert_allclose(model.coef_, whole.coef_, atol=1e-12)


@each_learner
def test_a_refused_chunk_and_a_file_leave_the_stream_intact(name, tmp_path):
    model = made(name, Log(1)).partial_fit(X[:60], y[:60], classes=[0, 1])
    with pytest.raises(ValueError, match="row 120, column 0"):
        model.partial_fit(np.r_[X, -np.ones((1, 4))], np.r_[y, 0])
    fd.save(model, tmp_path / "model")
    resumed = fd.load(tmp_path / "model").partial_fit(X[60:], y[60:])
    whole = made(name, Log(1)).partial_fit(X, y, classes=[0, 1])
    assert_allclose(resumed.coef_, whole.coef_, atol=1e-12)
    assert resumed.t_ == whole.t_


@each_learner
def test_validation_rows_are_expanded_too(name):
    held, labels = table(seed=1)
    wide = [[twins.polynomial_basis(row) for row in part.tolist()] for part in (X, held)]
    expected = made(name, None).fit(wide[0], y, X_val=wide[1], y_val=labels)
    found = made(name, Polynomial()).fit(X, y, X_val=held, y_val=labels)
    assert_allclose(found.coef_, expected.coef_, atol=1e-12)


def test_a_function_that_changes_its_width_or_fails_stops_the_fit():
    fickle = Function(lambda X: X if len(X) < 20 else X[:, :2])
    with pytest.raises(ValueError, match="now gives 2 columns, but 4"):
        made("logistic", fickle).fit(X, y)
    with pytest.raises(ZeroDivisionError):
        made("logistic", Function(lambda X: X * (1 // (len(X) < 20)))).fit(X, y)
