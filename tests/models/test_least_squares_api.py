"""The least-squares classifier's interface, files and verification."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd
from fastdisc.reference._least_squares import fit_least_squares

X, y = tables.ordinary(classes=3)
each_link = pytest.mark.parametrize("link", ["identity", "sigmoid"])


def without_a_minimum(estimator):
    """These checks compare weights on data where the bare sigmoid has no best ones."""
    if estimator.link == "identity" or estimator.alpha:
        return {}
    return {
        "check_sample_weight_equivalence_on_dense_data": "the classes are separable",
        "check_sample_weight_equivalence_on_sparse_data": "the classes are separable",
    }


@pytest.mark.filterwarnings("ignore:.*Add a penalty with alpha")
@parametrize_with_checks(
    [
        fd.LeastSquaresClassifier(),
        fd.LeastSquaresClassifier(link="sigmoid"),
        fd.LeastSquaresClassifier(link="sigmoid", alpha=1.0),
    ],
    expected_failed_checks=without_a_minimum,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("name", "value"),
    [("alpha", -1), ("alpha", np.inf), ("alpha", np.nan), ("link", "logit"), ("warm_start", "no")],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        fd.LeastSquaresClassifier(**{name: value}).fit(X, y)


def with_cell(value, rows=X):
    changed = rows.copy()
    changed[7, 2] = value
    return changed


@each_link
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((with_cell(np.nan), y), "NaN.*row 7, column 2"),
        ((sp.csr_array(with_cell(np.inf)), y), "inf.*row 7, column 2"),
        ((with_cell(np.nan, np.tile(X, (200, 1))), np.tile(y, 200)), "NaN.*row 7, column 2"),
        ((with_cell(1e200), y), "[Cc]olumn 2"),
        ((X, y, -np.ones(400)), "negative"),
        ((X, y * 0), "class"),
        ((X[:0], y[:0]), "0 sample|no rows"),
    ],
)
def test_a_refused_fit_names_the_cause_and_changes_nothing(link, arguments, message):
    model = fd.LeastSquaresClassifier(link=link).fit(X, y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert vars(model).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(model).items())


def test_running_out_of_steps_warns_in_terms_of_alpha():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter, or raise alpha"):
        model = fd.LeastSquaresClassifier(link="sigmoid", max_iter=1).fit(X, y)
    assert not model.converged_


def test_a_warm_start_resumes_unless_the_data_differs():
    model = fd.LeastSquaresClassifier(link="sigmoid", warm_start=True)
    assert model.fit(X, y).n_iter_[0] > 3
    assert model.fit(X, y).n_iter_[0] == 1
    assert model.fit(X[:, :2], y).coef_.shape == (3, 2)
    assert model.fit(X[:, :2], y > 0).coef_.shape == (1, 2)


@each_link
def test_threads_do_not_change_the_result(link):
    data = tables.ordinary(80_000, 10, 3)
    one, two = (fd.LeastSquaresClassifier(link=link, n_jobs=n).fit(*data) for n in (1, 2))
    np.testing.assert_array_equal(one.coef_, two.coef_)


@each_link
@pytest.mark.parametrize("labels", [y > 0, np.array(["a", "b", "c"])[y]])
@pytest.mark.parametrize("basis", [None, fd.basis.Polynomial(2)])
def test_a_saved_model_comes_back_whole(link, labels, basis, tmp_path):
    frame = pd.DataFrame(X, columns=list("uvw"))
    model = fd.LeastSquaresClassifier(link=link, alpha=0.5, basis=basis).fit(frame, labels)
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert (loaded.objective_, loaded.history_) == (model.objective_, model.history_)
    for method in ("decision_function", "predict"):
        np.testing.assert_array_equal(getattr(loaded, method)(frame), getattr(model, method)(frame))


@each_link
@pytest.mark.parametrize("labels", [(y > 0) * 1, y])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("max_cg_steps", [None, 10])
def test_equals_the_reference_fit(link, labels, fit_intercept, max_cg_steps):
    weight, options = np.linspace(0, 2, 400), {"link": link, "fit_intercept": fit_intercept}
    model = fd.LeastSquaresClassifier(alpha=0.3, tol=1e-14, **options).fit(X, labels, weight)
    coef, intercept = fit_least_squares(
        X.tolist(), labels.tolist(), 0.3, weight.tolist(), max_cg_steps=max_cg_steps, **options
    )
    np.testing.assert_allclose(model.coef_, coef, atol=1e-5)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-5)


@each_link
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1, "class_weight": "balanced", "basis": fd.basis.Polynomial(2)}]
)
def test_verify_passes_a_sound_fit(link, full, container, options):
    model = fd.LeastSquaresClassifier(link=link, **options)
    report = fd.verify(model, container(X), y, full=full, sample_weight=np.arange(400) % 3 + 1)
    assert report.ok, report
    assert report.n_rows == 400


@each_link
def test_verify_fails_weights_that_are_slightly_off(link):
    model = fd.LeastSquaresClassifier(link=link).fit(X, y)
    model.coef_ *= 1.01
    report = fd.verify(model, X, y, full=True)
    assert report.errors["objective lost along the gradient"] > report.tolerance


def test_verify_fails_a_fit_that_stopped_early():
    assert not fd.verify(fd.LeastSquaresClassifier(link="sigmoid", max_iter=1), X, y).ok
