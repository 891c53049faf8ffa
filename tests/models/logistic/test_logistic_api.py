"""Arguments, attributes, refusals, and life inside scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd

X, y = tables.ordinary()


@parametrize_with_checks([fd.LogisticRegression()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_in_a_calibrated_pipeline():
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(), fd.LogisticRegression()))
    plain = fd.LogisticRegression().fit(X, y)
    assert np.abs(model.fit(X, y).predict_proba(X) - plain.predict_proba(X)).max() < 0.1


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], dtype=object),
        np.array([False, True]),
        np.array([-1.0, 1.0]),
        np.array([-128, 127], dtype=np.int8),
        np.array([3, 2**63], dtype=np.uint64),
        np.array(["2001-01-01", "2002-01-01"], dtype="datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_sortable_type(labels):
    model, plain = (fd.LogisticRegression().fit(X, given) for given in (labels[y], y))
    np.testing.assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)


def test_a_class_without_weight_is_as_if_absent():
    X, y = tables.ordinary(classes=3)
    model = fd.LogisticRegression(tol=1e-14).fit(X, y, y != 1)
    absent = fd.LogisticRegression(tol=1e-14).fit(X[y != 1], y[y != 1])
    assert model.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(model.coef_, absent.coef_, atol=1e-7)


def test_history_has_a_record_for_each_step():
    model = fd.LogisticRegression().fit(X, y)
    objectives, passes, seconds = np.transpose([list(step.values()) for step in model.history_])
    assert list(model.history_[0]) == ["objective", "passes", "seconds"]
    assert len(objectives) == model.n_iter_[0] > 1
    assert objectives[-1] == model.objective_ < objectives[0]
    assert (np.diff(passes) >= 1).all()
    assert passes[-1] <= model.n_passes_
    assert (np.diff(seconds) >= 0).all()


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_goes_to_standard_error(capsys, verbose):
    fd.LogisticRegression(verbose=verbose).fit(X, y)
    out, err = capsys.readouterr()
    assert not out
    assert ("passes, objective" in err) == bool(verbose)


def test_an_unfinished_fit_warns_and_can_be_continued():
    best = fd.LogisticRegression().fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter=1.*Raise max_iter"):
        model = fd.LogisticRegression(max_iter=1, warm_start=True).fit(X, y)
    assert not model.converged_
    assert best.objective_ < model.objective_ < 400 * np.log(2)
    model.set_params(max_iter=100).fit(X, y)
    assert model.n_iter_[0] < best.n_iter_[0]
    assert model.objective_ == pytest.approx(best.objective_, rel=1e-8)


def test_a_warm_start_of_another_shape_is_not_used():
    other = tables.ordinary(d=5, classes=3)
    warm = fd.LogisticRegression(warm_start=True).fit(X, y).fit(*other)
    np.testing.assert_array_equal(warm.coef_, fd.LogisticRegression().fit(*other).coef_)


@pytest.mark.parametrize(
    ("given", "meant"),
    [({"penalty": None}, {"C": np.inf}), ({"solver": "liblinear"}, {}), ({"solver": "saga"}, {})],
)
def test_scikit_learns_spellings(given, meant):
    first, second = (fd.LogisticRegression(**options).fit(X, y) for options in (given, meant))
    np.testing.assert_array_equal(first.coef_, second.coef_)


def changed(array, position, value):
    array = np.array(array, dtype=float)
    array[position] = value
    return array


ONES = np.ones(400)
BAD_DATA = {
    "X contains NaN at row 7, column 2": (changed(X, (7, 2), np.nan), y),
    "X contains infinity at row 399, column 0": (changed(X, (399, 0), -np.inf), y),
    "X contains NaN at row 9, column 1": (sp.csr_array(changed(X, (9, 1), np.nan)), y),
    "NaN at row 0, column 1": (changed(X, (0, 1), np.nan), y, changed(ONES, 0, 0)),
    "NaN at row 0, column 900": (sp.csr_array(([np.nan], ([0], [900])), (400, 1000)), y),
    "Column 900 of X is too large": (sp.csr_array(([1e200], ([0], [900])), (400, 1000)), y),
    "Column 1 of X is too large": (changed(X, (3, 1), 1e200), y),
    "sample_weight is negative at row 4": (X, y, changed(ONES, 4, -1)),
    "sample_weight is NaN at row 5": (X, y, changed(ONES, 5, np.nan)),
    "sample_weight has shape": (X, y, ONES[1:]),
    "Every row's weight is zero": (X, y, 0 * ONES),
    "only one class": (X, ONES),
    "one class among the rows with weight": (X, y, y),
    "y contains NaN at row 2": (X, changed(y, 2, np.nan)),
    "missing label .* at row 1": (X[:3], np.array(["a", None, "b"])),
    "continuous": (X, X[:, 0]),
    "400 rows and 399 labels": (X, y[1:]),
    "no rows": (X[:0], y[:0]),
    "no columns": (X[:, :0], y),
    "weights would take 8,796.1 GB": (sp.csr_array((400, 2**40)), y),
}
BAD_ARGUMENTS = {
    "C must be above 0": {"C": 0},
    "C must be .* got nan": {"C": np.nan},
    "tol must be": {"tol": -1},
    "max_iter must be": {"max_iter": 1.5},
    "solver must be one of": {"solver": "newton"},
    "n_jobs must be": {"n_jobs": 0},
    "fit_intercept must be": {"fit_intercept": "no"},
    "contradicts C=2": {"penalty": None, "C": 2},
    "Leave it out": {"dual": True},
    "never penalised": {"intercept_scaling": 10},
    "class_weight names": {"class_weight": {"1": 2}},
    "class_weight.* must be finite": {"class_weight": {1: -2}},
}


@pytest.mark.parametrize("message", [*BAD_DATA, *BAD_ARGUMENTS])
def test_a_refusal_names_the_cause_and_changes_nothing(message):
    model = fd.LogisticRegression().fit(X, y).set_params(**BAD_ARGUMENTS.get(message, {}))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(*BAD_DATA.get(message, (X, y)))
    assert pickle.dumps(model) == before


def test_nan_is_found_in_a_table_that_starts_from_a_sample():
    X, y = tables.ordinary(100_000, 4)
    for rows in ([77_777], slice(77_777, None)):
        with pytest.raises(ValueError, match="NaN at row 77777, column 3"):
            fd.LogisticRegression().fit(changed(X, (rows, 3), np.nan), y)


def test_nan_is_refused_at_prediction():
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        fd.LogisticRegression().fit(X, y).predict(changed(X[:2], (1, 2), np.nan))


def test_newton_cholesky_refuses_a_huge_hessian():
    wide = sp.eye_array(20_000, format="csr")
    with pytest.raises(ValueError, match=r"at most 10,000 parameters.*3\.2 GB"):
        fd.LogisticRegression(solver="newton-cholesky").fit(wide, np.arange(20_000) % 2)
