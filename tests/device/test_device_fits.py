"""Fits on a device reach the host's optimum, and their models behave as any other."""

import pickle

import exact
import numpy as np
import pytest
import tables
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold
from sources import stream_of

import fastdisc as fd
from fastdisc._rows.device.arrays import to_numpy
from fastdisc._rows.device.device import Device

NEAR = 1e-7
Logit, Cv, Lda = fd.LogisticRegression, fd.LogisticRegressionCV, fd.LinearDiscriminantAnalysis
every_estimator = pytest.mark.parametrize("estimator", [Logit(), Cv(Cs=3, cv=3), Lda()], ids=repr)


def assert_reaches_the_hosts_optimum(model, X, y, weight=1.0):
    """Both are scored by the same NumPy objective."""
    host = clone(model).set_params(device=None, tol=1e-11).fit(X, y, weight * np.ones(len(y)))
    found, lowest = (
        exact.objective(X, y, each.coef_, each.intercept_, model.C, weight)
        for each in (model, host)
    )
    assert model.converged_
    assert found < lowest * (1 + NEAR)
    assert model.objective_ == pytest.approx(found, rel=NEAR)


def assert_same_model(found, expected, X):
    np.testing.assert_array_equal(found.classes_, expected.classes_, strict=True)
    np.testing.assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=3e-4)
    if hasattr(expected, "objective_"):
        assert found.objective_ == pytest.approx(expected.objective_, rel=NEAR)
    if hasattr(expected, "scores_"):
        np.testing.assert_allclose(found.scores_, expected.scores_, atol=1e-4)


@pytest.mark.parametrize("flaw", tables.FLAWS)
@pytest.mark.parametrize(("n", "classes"), [(1000, 2), (1000, 4), (20_000, 2), (20_000, 3)])
def test_flawed_tables(backend, flaw, n, classes, monkeypatch):
    """The larger ones start from a sample, which misses what is rare."""
    monkeypatch.setattr("fastdisc._training.routes.SAMPLE_LEAST_OPERATIONS", 2000)
    X, y = tables.flawed([flaw], n, 6, classes, seed=n + classes)
    model = Logit().fit(backend.put(X), backend.put(y))
    assert (model.route_[0] == "sample") == (n > 1000)
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_random_mixtures_of_flaws(backend, seed):
    rng = np.random.default_rng(seed)
    flaws = [flaw for flaw in tables.FLAWS if rng.random() < 0.4]
    X, y = tables.flawed(flaws, 1500, 8, rng.choice([2, 3]), seed)
    weight = rng.integers(1, 4, len(y)) * 1.0
    model = Logit(C=rng.choice([0.01, 1, 100]), fit_intercept=bool(seed % 4))
    model.fit(backend.put(X), backend.put(y), backend.put(weight))
    assert_reaches_the_hosts_optimum(model, X, y, weight)


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cholesky", "newton-cg", "cg", "gd"])
@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_solver_on_timestamps_and_redundant_columns(backend, solver, C, classes):
    X, y = tables.ordinary(classes=classes)
    X = np.c_[X[:, :2], 1.7e9 + 1e6 * X[:, 2], X[:, 0], np.full(400, 0.1), np.zeros(400)]
    assert_reaches_the_hosts_optimum(Logit(C=C, solver=solver).fit(backend.put(X), y), X, y)


@pytest.mark.parametrize("flaws", [[], ["units", "twins", "rare flag", "rare class"]])
def test_many_classes_take_kronecker_factors(backend, flaws, monkeypatch):
    monkeypatch.setattr("fastdisc._objectives.costs.MOST_PARAMETERS", 100)
    monkeypatch.setattr("fastdisc._objectives.costs.DEVICE_CALL", 0)  # as on large data
    X, y = tables.flawed(flaws, 3000, 12, 20, 0)
    X = X / X.std(axis=0) * 10 ** np.linspace(-1, 1, 12)
    model = Logit().fit(backend.put(X), y)
    assert "kronecker" in model.route_
    assert model.n_passes_ < 150
    monkeypatch.setattr("fastdisc._objectives.costs.MOST_PARAMETERS", 10_000)
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.parametrize(("d", "classes", "C"), [(900, 2, 1), (40, 22, 1), (40, 22, np.inf)])
def test_a_large_hessian_is_factored_on_the_device(backend, d, classes, C, monkeypatch):
    X, y = tables.ordinary(3000, d, classes)
    X[:, 0], X[:, 1] = 5, X[:, 2]
    with monkeypatch.context() as patch:
        patch.delattr("fastdisc._training.precondition.factored.Factored._factor")
        patch.setattr(
            "fastdisc._objectives.device.objective.DeviceObjective.outlier_limits", lambda _: None
        )
        model = Logit(C=C, solver="newton-cholesky").fit(backend.put(X), y)
    assert_reaches_the_hosts_optimum(model, X, y)


def test_separable_classes_without_a_penalty(backend):
    X = tables.ordinary()[0]
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = Logit(C=np.inf).fit(backend.put(X), X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int16"])
def test_narrow_rows_are_widened_a_block_at_a_time(backend, dtype, small_blocks, monkeypatch):
    if not hasattr(backend.module, dtype):
        pytest.skip(f"{backend.module.__name__} has no {dtype}")
    X, y = tables.ordinary(4000, 5, 3)
    X, sizes, widen = np.round(8 * X), [], Device.float64
    there = backend.put(X.astype("i2" if dtype == "int16" else "f4"), dtype)
    monkeypatch.setattr(
        Device, "float64", lambda d, a: (sizes.append(np.prod(a.shape)), widen(d, a))[1]
    )
    assert_reaches_the_hosts_optimum(Logit().fit(there, y), X, y)
    assert max(sizes) <= 5000
    np.testing.assert_array_equal(to_numpy(there), X)


@every_estimator
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("source", ["device", "host", "stream"])
@pytest.mark.parametrize("free_bytes", [np.inf, 330_000])
@pytest.mark.filterwarnings("ignore:The best C")
def test_any_source_gives_the_hosts_model(
    backend, estimator, classes, source, free_bytes, small_blocks, monkeypatch
):
    monkeypatch.setattr(Device, "free_bytes", lambda _: free_bytes)
    monkeypatch.setattr("fastdisc._rows.memory._BLOCK_SIZES", (8000, 8000))
    X, y = tables.flawed(["units", "sorted by label"], 3000, 6, classes, 0)
    weight, untouched = np.arange(3000) % 4 / 2, X.copy()
    data = [stream_of(X, y, sample_weight=weight)] if source == "stream" else [X, y, weight]
    expected, model = clone(estimator).fit(*data), clone(estimator)
    if source == "device":
        model.fit(there := backend.put(X), backend.put(y), backend.put(weight))
        X = to_numpy(there)
    else:
        model.set_params(device=backend.device).fit(*data)
    assert_same_model(model, expected, X)
    np.testing.assert_array_equal(X, untouched)


@pytest.mark.parametrize(("free_bytes", "is_read_again"), [(np.inf, False), (330_000, True)])
def test_a_stream_is_read_again_only_if_it_does_not_fit(
    backend, free_bytes, is_read_again, monkeypatch
):
    monkeypatch.setattr(Device, "free_bytes", lambda _: free_bytes)
    (X, y), reads = tables.ordinary(3000, 6), []

    def batches():
        reads.append(1)
        return zip(np.split(X, 10), np.split(y, 10), strict=True)

    Logit(device=backend.device).fit(fd.Stream(batches))
    assert (len(reads) > 2) == is_read_again


@pytest.mark.parametrize(
    "relabel",
    [lambda y: y * 5 - 3, lambda y: y.astype("f4"), lambda y: y > 0, lambda y: y.astype("u1")],
)
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, -3: 3}])
def test_labels_and_weights_on_the_device(backend, relabel, class_weight):
    X, y = tables.ordinary(classes=4)
    labels, weight = relabel(y), (y != 2) * (1.0 + np.arange(400) % 2)
    if isinstance(class_weight, dict):
        class_weight = {labels.min().item(): 3}
    model = Logit(class_weight=class_weight)
    for own in (None, weight):
        found = clone(model).fit(
            backend.put(X), backend.put(labels), own if own is None else backend.put(own)
        )
        assert_same_model(found, model.fit(X, labels, own), X)


@pytest.mark.parametrize(
    "scoring", ["accuracy", "balanced_accuracy", "neg_brier_score", "roc_auc_ovr"]
)
@pytest.mark.parametrize("classes", [2, 3])
def test_cross_validation_with_groups_and_any_scorer(backend, scoring, classes):
    (X, y), groups = tables.ordinary(classes=classes), np.arange(400) % 17
    model = Cv(Cs=[0.01, 1], cv=GroupKFold(5), scoring=scoring, tol=1e-13, class_weight="balanced")
    found = clone(model).fit(backend.put(X), backend.put(y), groups=backend.put(groups))
    assert_same_model(found, model.fit(X, y, groups=groups), X)
    assert found.score(backend.put(X), backend.put(y)) == pytest.approx(model.score(X, y), abs=1e-5)


def test_a_fold_that_lacks_a_class(backend):
    X, y = tables.ordinary(classes=3)
    model = Cv(Cs=2, cv=[(np.flatnonzero(y < 2), np.arange(0, 400, 2))], scoring="accuracy")
    with pytest.warns(UserWarning, match="lack a class"):
        found, expected = clone(model).fit(backend.put(X), y), model.fit(X, y)
    assert_same_model(found, expected, X)


@pytest.mark.parametrize("flaws", [["units", "rare class"], ["twins", "rare flag"], ["categories"]])
def test_lda_has_the_hosts_moments_also_in_chunks(backend, flaws, small_blocks):
    X, y = tables.flawed(flaws, 3000, 6, 3, 0)
    X = np.c_[X, 1.7e9 + np.arange(3000) % 7, np.full(3000, 0.1)]
    expected, chunked = Lda().fit(X, y), Lda()
    chunked.partial_fit(backend.put(X[:900]), backend.put(y[:900]), backend.put(np.unique(y)))
    chunked.set_params(device=backend.device).partial_fit(X[900:], y[900:])
    spreads = np.sqrt(expected.covariance_.diagonal())
    for found in (Lda().fit(backend.put(X), backend.put(y)), chunked):
        assert found.rank_ == expected.rank_
        np.testing.assert_allclose(found.means_, expected.means_, rtol=1e-12, atol=1e-14)
        errors = np.abs(found.covariance_ - expected.covariance_)
        assert (errors <= 1e-11 * np.outer(spreads, spreads) + 1e-40).all()


@pytest.mark.parametrize("estimator", [Logit(), Cv(Cs=2), Lda(), fd.LinearSVC()], ids=repr)
@pytest.mark.parametrize("classes", [2, 3])
def test_outputs_stay_on_the_device(backend, estimator, classes, small_blocks):
    X, y = tables.ordinary(3000, 3, classes)
    model, X = clone(estimator).fit(X, 7 * y), np.r_[X, 300 * X[:50]].astype("f4")
    for name in ("predict", "decision_function", "predict_proba", "predict_log_proba", "transform"):
        if hasattr(model, name):
            found = getattr(model, name)(backend.put(X))
            assert backend.holds(found)
            expected = getattr(model, name)(X)
            np.testing.assert_allclose(to_numpy(found), expected, 1e-10, 1e-14, strict=True)
    assert model.score(backend.put(X[:3000]), backend.put(7 * y)) == pytest.approx(
        model.score(X[:3000], 7 * y)
    )


def test_text_labels_come_back_to_the_host(backend):
    X, y = tables.ordinary(classes=3)
    model = Logit().fit(backend.put(X), np.array(["ash", "elm", "oak"])[y])
    np.testing.assert_array_equal(model.predict(backend.put(X)), model.predict(X), strict=True)


@every_estimator
def test_the_model_holds_only_numpy_and_saves_and_verifies(backend, estimator, tmp_path):
    X, y = tables.ordinary(120, classes=3)
    model = clone(estimator).fit(backend.put(X), backend.put(y))
    assert backend.module.__name__.encode() not in pickle.dumps(model)
    assert fd.verify(model, backend.put(X), backend.put(y), full=True).ok
    assert fd.verify(model, backend.put(X), backend.put(y), max_seconds=0).ok
    fd.save(model.set_params(device=backend.device), tmp_path / "model")
    np.testing.assert_array_equal(fd.load(tmp_path / "model").predict(X), model.predict(X))


def test_a_warm_start_and_a_summary_and_a_wrapper(backend):
    X, y = tables.ordinary(classes=3)
    model = Logit(C=np.inf, warm_start=True, device=backend.device).fit(X, y)
    assert model.fit(backend.put(X), y).n_iter_ <= 1
    expected = Logit(C=np.inf).fit(X, y).summary(X, y).covariance
    np.testing.assert_allclose(model.summary(X, y).covariance, expected, atol=1e-4)
    found, expected = (
        fd.OneVsOneClassifier(Logit(device=d)).fit(X, y) for d in (backend.device, None)
    )
    assert "newton" not in found.estimators_[0].route_
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-3)
