import dask.array as da
import exact_svc
import numpy as np
import public_data
import pytest
import scipy.sparse as sp
import sklearn.svm
import tables
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from sources import assert_is_the_fit_in_memory, stream_of

import fastdisc as fd
from fastdisc.reference._svc import fit_svc, svc_objective

X, Y = tables.ordinary(classes=3)


def assert_is_minimal(model, X, y, weight=None):
    value = exact_svc.objective(
        X, y, model.coef_, model.intercept_, model.C, 1 if weight is None else weight
    )
    assert model.converged_
    score_rounding = np.finfo(float).eps * (abs(X) @ abs(model.coef_.T)).max()
    assert model.objective_ == pytest.approx(value, rel=1e-10 + score_rounding)
    assert value == pytest.approx(exact_svc.minimum(X, y, model.C, weight), rel=1e-7)


@parametrize_with_checks([fd.LinearSVC()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("C", [1e-4, 1, 1e6])
@pytest.mark.parametrize("shape", [(60, 20, 2), (600, 8, 3)])
@pytest.mark.parametrize("flaw", tables.FLAWS)
def test_flawed_tables(flaw, shape, C):
    X, y = tables.flawed([flaw], *shape, 0)
    assert_is_minimal(fd.LinearSVC(C=C).fit(X, y), X, y)


def test_a_weighted_table_long_enough_to_sample():
    X, y = tables.flawed(["units", "rare flag", "heavy tails"], 60_000, 10, 2, 0)
    weight = np.arange(len(y)) % 3.0
    assert_is_minimal(fd.LinearSVC().fit(X, y, weight), X, y, weight)


@pytest.mark.parametrize("size", [1e6, 1e9])
def test_an_outlier_at_the_margin_does_not_stop_the_fit(size):
    """It holds all of its column's curvature until it leaves, so Newton's estimate is near 0."""
    X, y = tables.ordinary(400, 3, 2)
    X[0] = 0
    X[0, 0] = size * (2 * y[0] - 1) * np.sign(fd.LinearSVC().fit(X, y).coef_[0, 0])
    assert_is_minimal(fd.LinearSVC().fit(X, y), X, y)


@pytest.mark.parametrize(
    ("name", "C"),
    [("spam", 1), ("spam", 1e4), ("svmguide1", 1), ("mushrooms", 1e4), ("shuttle", 1)],
)
def test_public_data(data_folder, name, C):
    X, y = public_data.load(data_folder, name)
    assert_is_minimal(fd.LinearSVC(C=C).fit(X, y), X, y)


def test_wide_public_data(data_folder):
    X, y = public_data.load(data_folder, "news20")
    X, y = X[y < 8], y[y < 8]
    model, tight = fd.LinearSVC().fit(X, y), fd.LinearSVC(tol=1e-12).fit(X, y)
    value = exact_svc.objective(X, y, model.coef_, model.intercept_, 1)
    assert model.converged_
    assert value < (1 + 1e-7) * exact_svc.dual_bound(X, y, tight.coef_, tight.intercept_, 1)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_wide_counts_start_at_the_twins_minimum(fit_intercept, classes, monkeypatch):
    monkeypatch.delattr("fastdisc._training.directions.search_line")  # no step may follow
    rng = np.random.default_rng(0)
    X, y = rng.poisson(3, (40, 60)) * (rng.random((40, 60)) < 0.3), rng.integers(classes, size=40)
    X[1], y[1], weight = X[0], (y[0] + 1) % classes, 1 + np.arange(40) % 3
    weight[5] = 0
    model = fd.LinearSVC(fit_intercept=fit_intercept).fit(sp.csr_array(X), y, weight)
    coef, _ = fit_svc(X.tolist(), y.tolist(), 1, weight.tolist(), fit_intercept=fit_intercept)
    assert model.route_[0] == "support-vectors"
    np.testing.assert_allclose(model.coef_, coef, atol=1e-6)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_matches_the_twin(storage, fit_intercept, classes):
    X, y = tables.ordinary(150, 4, classes)
    weight = np.arange(150) % 4 / 2
    model = fd.LinearSVC(C=0.3, tol=1e-15, fit_intercept=fit_intercept).fit(storage(X), y, weight)
    rows, others = (X.tolist(), y.tolist()), (0.3, weight.tolist())
    coef, intercept = fit_svc(*rows, *others, fit_intercept=fit_intercept)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-6)
    assert model.objective_ == pytest.approx(svc_objective(*rows, coef, intercept, *others), 1e-12)


def test_matches_scikit_learn_without_an_intercept():
    options = {"C": 2, "fit_intercept": False, "dual": False, "tol": 1e-12, "random_state": 0}
    ours, theirs = fd.LinearSVC(**options).fit(X, Y), sklearn.svm.LinearSVC(**options).fit(X, Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ({"C": np.inf}, "finite"),
        ({"C": 0}, "above 0"),
        ({"loss": "hinge"}, "SGDClassifier"),
        ({"penalty": "l1"}, "l1_ratio=1"),
        ({"multi_class": "crammer_singer"}, "LogisticRegression"),
        ({"dual": True}, "Leave dual out"),
        ({"intercept_scaling": 10}, "never penalised"),
    ],
)
def test_refusals_give_the_replacement(argument, advice):
    model = fd.LinearSVC().fit(X, Y)
    coef = model.coef_
    with pytest.raises(ValueError, match=advice):
        model.set_params(**argument).fit(X, Y)
    assert model.coef_ is coef


def test_an_unfinished_fit_warns_and_a_warm_start_goes_on():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = fd.LinearSVC(max_iter=1, warm_start=True).fit(X, Y)
    assert not model.converged_
    assert_is_minimal(model.set_params(max_iter=100).fit(X, Y), X, Y)
    assert model.fit(X, Y).n_iter_ == 0


@pytest.mark.usefixtures("cluster")
def test_streams_and_clusters():
    X, y = tables.flawed(["units", "sorted by label", "sentinels"], 3000, 6, 3, 0)
    assert_is_the_fit_in_memory(fd.LinearSVC(class_weight="balanced").fit(stream_of(X, y)), X, y)
    model = fd.LinearSVC().fit(da.from_array(X, (1500, 6)), da.from_array(y, 1500))
    assert_is_the_fit_in_memory(model, X, y)


def test_one_vs_one_and_model_files(tmp_path):
    model = fd.LinearSVC(C=3, basis=fd.basis.Polynomial(2))
    for each in (model, fd.OneVsOneClassifier(model)):
        fd.save(each.fit(X, Y), tmp_path / "model")
        loaded = fd.load(tmp_path / "model")
        np.testing.assert_array_equal(loaded.decision_function(X), each.decision_function(X))


def test_verify_passes_a_fit_and_fails_a_wrong_one():
    model = fd.LinearSVC(class_weight="balanced").fit(X, Y)
    assert fd.verify(model, X, Y, max_rows=100).ok
    assert fd.verify(model, X, Y, full=True).ok
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=1).fit(X, Y)
    assert not fd.verify(model, X, Y, full=True).ok
