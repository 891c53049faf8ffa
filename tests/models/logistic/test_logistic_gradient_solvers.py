import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._training import directions
from fastdisc.reference._optimize import descend_logistic

SEARCHING = [{"solver": "cg"}, {"solver": "cg", "beta": "fletcher-reeves"}, {"solver": "gd"}]
FIXED = {"solver": "gd", "step": 0.01}


def data(n_classes, n_rows=150, width=4):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, width))
    scores = X @ rng.normal(size=(width, n_classes)) / width**0.5
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def fit_briefly(X, y, sample_weight=None, **options):
    with pytest.warns(ConvergenceWarning, match="step=None"):
        return fd.LogisticRegression(**FIXED, **options).fit(X, y, sample_weight)


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("options", SEARCHING, ids=str)
def test_raw_columns_reach_the_minimum(options, n_classes, C):
    X, y = data(n_classes, 5000, 12)
    X = (X + 30) * np.logspace(-3, 4, 12)
    best = fd.LogisticRegression(C=C, solver="newton-cholesky", tol=1e-13).fit(X, y)
    model = fd.LogisticRegression(C=C, **options).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(best.objective_, rel=1e-8)


def test_on_wide_data_conjugate_directions_beat_gradient_descent():
    X = sp.random_array(
        (400, 20_000), density=0.003, format="csr", random_state=np.random.default_rng(0)
    )
    y = np.arange(400) % 2
    best = fd.LogisticRegression(C=10, tol=1e-12).fit(X, y).objective_
    models = [fd.LogisticRegression(C=10, **options).fit(X, y) for options in SEARCHING]
    assert [model.objective_ for model in models] == pytest.approx([best] * 3, rel=1e-8)
    polak, fletcher, steepest = (model.n_iter_[0] for model in models)
    assert max(polak, fletcher) < steepest
    assert models[0].objective_ != models[1].objective_


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fixed_steps_equal_the_references(n_classes, fit_intercept, container):
    X, y = data(n_classes)
    weights = np.linspace(0, 2, len(y))
    model = fit_briefly(container(X), y, weights, C=0.5, max_iter=7, fit_intercept=fit_intercept)
    coef, intercept = descend_logistic(
        X.tolist(), y.tolist(), 0.01, 7, 0.5, weights.tolist(), fit_intercept=fit_intercept
    )
    np.testing.assert_allclose(model.coef_, coef, atol=1e-13)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-13)


def test_the_first_step_is_from_zero_however_many_the_rows():
    X, y = data(2, 100_000)
    model = fit_briefly(X, y, max_iter=1)
    np.testing.assert_allclose(model.coef_[0], 0.01 * (y - 0.5) @ X)
    np.testing.assert_allclose(model.intercept_, 0.01 * (y - 0.5).sum())


def test_a_warm_start_carries_the_steps_on():
    X, y = data(3)
    model = fit_briefly(X, y, max_iter=3, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    np.testing.assert_allclose(model.coef_, fit_briefly(X, y, max_iter=6).coef_, atol=1e-13)


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fixed_steps_stop_at_the_minimum(n_classes, C):
    X, y = data(n_classes)
    model = fd.LogisticRegression(C=C, **FIXED).fit(X, y)
    best = fd.LogisticRegression(C=C, tol=1e-13).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(best.objective_, rel=1e-8)


@pytest.mark.parametrize("step", [1, 100, 1e300])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_too_long_a_step_is_named(n_classes, step):
    with pytest.warns(ConvergenceWarning, match="is too long"):
        model = fd.LogisticRegression(solver="gd", step=step).fit(*data(n_classes))
    assert not model.converged_
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("options", [*SEARCHING, FIXED], ids=str)
def test_verify_passes_them(options, full):
    assert fd.verify(fd.LogisticRegression(**options), *data(3), full=full).ok


@pytest.mark.parametrize("full", [False, True])
def test_verify_replays_fixed_steps(monkeypatch, full):
    X, y = data(2)
    assert fd.verify(fit_briefly(X, y, max_iter=5), X, y, full=full).ok
    true_step = directions.fixed_step
    monkeypatch.setattr(directions, "fixed_step", lambda f, x, step: true_step(f, x, 1.001 * step))
    assert not fd.verify(fit_briefly(X, y, max_iter=5), X, y, full=full).ok


def test_a_model_file_keeps_the_arguments(tmp_path):
    model = fd.LogisticRegression(**FIXED).fit(*data(2))
    fd.save(model, tmp_path / "model")
    assert fd.load(tmp_path / "model").get_params() == model.get_params()


MISTAKES = {
    "beta must be one of": {"solver": "cg", "beta": "hestenes"},
    "beta is for solver='cg'": {"beta": "fletcher-reeves"},
    "step must be above 0": {"solver": "gd", "step": 0},
    "step is for solver='gd'": {"solver": "cg", "step": 0.1},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        fd.LogisticRegression(**MISTAKES[message]).fit(*data(2))
