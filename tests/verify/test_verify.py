import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._rows import matrices
from fastdisc._verify import Report

both_modes = pytest.mark.parametrize("full", [False, True], ids=["sample", "full"])


def problem(n_classes=2, n_rows=120):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, 4)) * (rng.random((n_rows, 4)) < 0.7)
    return X, (X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)


def verify(*arguments, **options):
    """Without a time limit, so that the machine's speed changes no result."""
    return fd.verify(*arguments, max_seconds=math.inf, **options)


def failed(report):
    return {name for name, error in report.errors.items() if not error <= report.tolerance}


@both_modes
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.ndarray.tolist,
        sp.csr_matrix,
        sp.coo_array,
        pytest.param(lambda X: (X + 20) * [1e-2, 1, 1e2, 1e4], id="raw"),
        pytest.param(lambda X: pd.DataFrame(X, range(len(X), 0, -1), list("abcd")), id="pandas"),
        pytest.param(pl.DataFrame, id="polars"),
    ],
)
def test_good_fits_pass(full, n_classes, container):
    X, y = problem(n_classes)
    report = verify(fd.LogisticRegression(), container(X), np.array(list("abc"))[y], full=full)
    assert report.ok, report
    assert report.n_rows == len(y)


@both_modes
@pytest.mark.parametrize(
    "parameters",
    [
        {"C": 0.01, "fit_intercept": False},
        {"penalty": None},
        {"class_weight": "balanced"},
        {"class_weight": {1: 5}},
        {"class_weight": {0: 0}},
    ],
    ids=str,
)
def test_parameters_and_weights_reach_the_reference(full, parameters):
    X, y = problem(3)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    report = verify(fd.LogisticRegression(**parameters), X, y, full=full, sample_weight=weight)
    assert report.ok, report


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_without_a_penalty_pass(n_classes):
    X, _ = problem()
    y = X[:, :n_classes].argmax(axis=1)
    X[np.arange(len(y)), y] += 1
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fd.LogisticRegression(C=np.inf).fit(X, y)
    assert verify(model, X, y).ok
    assert verify(model, X, y, full=True).ok
    model.coef_, model.intercept_ = model.coef_ / 10, model.intercept_ / 10
    assert "objective lost along the gradient" in failed(verify(model, X, y, full=True))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("attribute", ["coef_", "intercept_"])
def test_full_catches_perturbed_weights(n_classes, container, attribute):
    X, y = problem(n_classes)
    model = fd.LogisticRegression().fit(container(X), y)
    getattr(model, attribute).flat[0] += 0.005
    report = verify(model, container(X), y, full=True)
    assert not report.ok
    assert "objective lost along the gradient" in failed(report)


def test_full_catches_a_weight_on_a_column_that_no_row_uses():
    X, y = problem()
    X = sp.csr_matrix(np.c_[X, 0 * y])
    model = fd.LogisticRegression().fit(X, y)
    model.coef_[0, -1] = 0.1
    assert not verify(model, X, y, full=True).ok


@both_modes
def test_a_fit_that_stopped_early_is_caught(full):
    X, y = problem()
    with pytest.warns(ConvergenceWarning):
        model = fd.LogisticRegression(max_iter=0).fit(X, y)
    assert not verify(model, X, y, full=full).ok


def skips_a_row(kernel, X, y, weight, *rest):
    return kernel(X, y, np.r_[weight[:-1], 0.0], *rest)


def overstates_the_loss(kernel, *arguments):
    return kernel(*arguments) * (1 + 1e-5)


def biases_the_gradient(kernel, X, y, weight, coef, intercept, coef_gradient, *rest):
    coef_gradient.flat[0] += 0.3
    return kernel(X, y, weight, coef, intercept, coef_gradient, *rest)


@both_modes
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("fault", [skips_a_row, overstates_the_loss, biases_the_gradient])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_broken_kernel_is_caught(full, n_classes, fault, monkeypatch):
    sound = matrices.loss_and_gradient_kernel
    monkeypatch.setattr(
        matrices, "loss_and_gradient_kernel", lambda loss: lambda *args: fault(sound(loss), *args)
    )
    # On all of so few rows, the default's own Newton steps would find the right model regardless.
    estimator = fd.LogisticRegression(solver="lbfgs" if full else "auto")
    assert not verify(estimator, *problem(n_classes), full=full).ok


@both_modes
def test_wrong_probabilities_are_caught(full):
    class Skewed(fd.LogisticRegression):
        def predict_proba(self, X):
            return super().predict_proba(X) + np.array([1e-6, -1e-6])

    assert failed(verify(Skewed(), *problem(), full=full)) == {"probabilities at the same weights"}


@both_modes
@pytest.mark.parametrize("fitted", [False, True])
def test_the_estimator_is_left_unchanged(full, fitted):
    X, y = problem()
    state = np.random.RandomState(0)
    model = fd.LogisticRegression(warm_start=True, class_weight={1: 2}, random_state=state)
    before = pickle.dumps(model.fit(X, y) if fitted else model)
    verify(model, X, y, full=full)
    assert pickle.dumps(model) == before


def test_a_sample_keeps_to_max_rows_and_holds_every_class():
    X, y = problem(n_rows=2000)
    y[-1] = 2
    sampled = []

    class Watched(fd.LogisticRegression):
        def fit(self, X, y):
            sampled.append(set(y))
            return super().fit(X, y)

    report = verify(Watched(), X, y, max_rows=50)
    assert (report.ok, report.n_rows, report.title) == (True, 50, "Watched on a sample")
    assert all(classes == {0, 1, 2} for classes in sampled)


def test_with_no_time_the_smallest_sample_is_still_checked():
    report = fd.verify(fd.LogisticRegression(), *problem(), max_seconds=0)
    assert (report.ok, report.n_rows) == (True, 32)


@both_modes
@pytest.mark.parametrize(("tol", "tolerance"), [(0.0, 1e-7), (1e-8, 1e-7), (1e-4, 1e-3)])
@pytest.mark.filterwarnings("ignore:Rounding stopped")
def test_report_fields(full, tol, tolerance):
    report = verify(fd.LogisticRegression(tol=tol), *problem(), full=full)
    assert report.tolerance == pytest.approx(tolerance)
    assert report.max_error == max(report.errors.values()) <= report.tolerance
    assert report.speedup == report.reference_seconds / report.fast_seconds
    assert str(report).splitlines()[0] == "LogisticRegression on all rows: ok"


def test_a_report_marks_each_failure_and_nan_is_one():
    report = Report("title", {"fine": 0.0, "lost": math.nan}, 1e-7, 1000, 0.5, 100.0)
    assert (report.ok, report.max_error) == (False, math.inf)
    assert [line.split() for line in str(report).splitlines()] == [
        ["title:", "FAILED"],
        ["fine", "0.0e+00"],
        ["lost", "nan", "FAILED"],
        ["tolerance", "1.0e-07"],
        ["rows", "1,000"],
        ["fast", "0.5000", "s"],
        ["reference", "100.0000", "s"],
        ["speedup", "200x"],
    ]


def test_mistakes_are_named():
    X, y = problem()
    model = fd.LogisticRegression().fit(X, y)
    with pytest.raises(TypeError, match="not DummyClassifier"):
        fd.verify(DummyClassifier(), X, y)
    with pytest.raises(TypeError, match="fit takes weights"):
        fd.verify(model, X, y, full=True, weights=y)
    for labels, options, message in [
        (y, {"max_rows": 3}, "at least 4"),
        (y, {"max_rows": 50, "full": True}, "leave max_rows out"),
        (y, {"max_seconds": -1}, "max_seconds"),
        (y[1:], {}, "120 rows and 119 labels"),
        (y + 1, {"full": True}, "not among the model's classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            fd.verify(model, X, labels, **options)
