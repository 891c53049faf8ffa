import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import tables
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris

import fastdisc as fd
from fastdisc.reference._summary import logistic_leave_one_out

X, Y = tables.ordinary(300, 3, 2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("C", [np.inf, 0.2])
def test_matches_the_twin(classes, fit_intercept, C):
    X, y = tables.ordinary(80, 2, classes)
    X, weight = X * [1, 100] + [5, 0], np.arange(80) % 4 / 2
    offset = np.random.default_rng(0).normal(size=(80, 1 if classes == 2 else classes))
    model = fd.LogisticRegression(C=C, fit_intercept=fit_intercept, tol=1e-12)
    model.fit(X, y, weight, offset=offset.squeeze())
    found = model.leave_one_out(X, y, weight, offset=offset.squeeze())
    problem = (each.tolist() for each in (X, y, model.coef_, model.intercept_, weight))
    options = {"fit_intercept": fit_intercept, "ridge": 1 / C, "offset": offset.tolist()}
    for name, expected in logistic_leave_one_out(*problem, **options).items():
        np.testing.assert_allclose(getattr(found, name), np.squeeze(expected), 1e-7, 1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 0.5}])
def test_agrees_with_refits(classes, options):
    X, y = tables.ordinary(300, 5, classes)
    model = fd.LogisticRegression(tol=1e-12, **options).fit(X, y)
    found, rows = model.leave_one_out(X, y), np.arange(0, 300, 12)
    refits = [clone(model).fit(np.delete(X, i, 0), np.delete(y, i)) for i in rows]
    exact = [-each.predict_log_proba(X[[i]])[0, y[i]] for i, each in zip(rows, refits, strict=True)]
    optimism = exact + model.predict_log_proba(X)[rows, y[rows]]
    is_smooth = [((each.coef_ == 0) == (model.coef_ == 0)).all() for each in refits]
    assert sum(is_smooth) >= 20  # the steps that change which weights are 0 are tested below
    assert np.abs(found.loss[rows] - exact)[is_smooth].sum() < 0.05 * optimism[is_smooth].sum()
    assert found.leverage.sum() == pytest.approx(model.summary(X, y).n_parameters)


def rare_words(classes):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.04, (120, 80)) * rng.integers(1, 9, (120, 80))
    return X, (X @ rng.normal(size=(80, classes)) + rng.gumbel(size=(120, classes))).argmax(axis=1)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{"l1_ratio": 0.9}, {"bounds": (-0.3, 0.3)}])
def test_steps_that_reach_zero_or_a_bound_match_the_twin(storage, options):
    X, y = rare_words(2)
    model = fd.LogisticRegression(tol=1e-13, **options).fit(X := X[:, :16], y)
    coef, (low, high) = model.coef_[0], options.get("bounds", (-np.inf, np.inf))
    is_free = (coef != 0) & (coef > low) & (coef < high)
    signs = {1: (0, high), -1: (low, 0)} if "l1_ratio" in options else {}
    problem = X[:, is_free], y, coef[None, is_free], model.intercept_
    expected = logistic_leave_one_out(
        *(each.tolist() for each in problem),
        ridge=1 - model.l1_ratio,
        offset=(X[:, ~is_free] @ coef[~is_free, None]).tolist(),
        ranges=[signs.get(np.sign(own), (low, high)) for own in coef[is_free]],
    )
    found = model.leave_one_out(storage(X), y).scores
    np.testing.assert_allclose(found, np.ravel(expected["scores"]), atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_row_that_alone_holds_an_l1_weight_gets_most_of_the_way_to_its_refit(classes):
    X, y = rare_words(classes)
    model = fd.LogisticRegression(l1_ratio=1, C=0.5).fit(X, y)
    found = model.leave_one_out(X, y)
    rows = np.argsort(-found.leverage)[:10]
    assert found.leverage[rows[0]] > 0.99
    refits = [clone(model).fit(np.delete(X, i, 0), np.delete(y, i)) for i in rows]
    exact = [-each.predict_log_proba(X[[i]])[0, y[i]] for i, each in zip(rows, refits, strict=True)]
    optimism = exact + model.predict_log_proba(X)[rows, y[rows]]
    # Other weights leave 0 in these refits, which one step cannot foresee.
    assert np.abs(found.loss[rows] - exact).sum() < optimism.sum() / 2
    assert found.loss.max() < 50


def test_leverage_agrees_with_statsmodels():
    found = fd.LogisticRegression(C=np.inf, tol=1e-14).fit(X, Y).leave_one_out(X, Y)
    expected = sm.GLM(Y, sm.add_constant(X), sm.families.Binomial()).fit().get_influence()
    np.testing.assert_allclose(found.leverage, expected.hat_matrix_diag, rtol=1e-5)


@pytest.mark.parametrize("load", [load_breast_cancer, load_iris])
def test_planted_wrong_labels_rank_first(load):
    X, y = load(return_X_y=True)
    # The tables have doubtful labels of their own, which would rightly rank high too.
    is_clear = fd.LogisticRegression().fit(X, y).predict_proba(X)[np.arange(len(y)), y] > 0.9
    X, y = X[is_clear], y[is_clear]
    planted = np.random.default_rng(0).choice(len(y), 6, replace=False)
    y[planted] = (y[planted] + 1) % (y.max() + 1)
    found = fd.LogisticRegression().fit(X, y).leave_one_out(X, y)
    assert {*planted} == {*np.argsort(-found.loss)[:6]}


@pytest.mark.filterwarnings("ignore:.*separable")
def test_aliased_and_separated_columns_leave_the_other_rows_alone():
    flag = (Y == 1) & (np.arange(300) < 12)
    wide, model = np.c_[X, flag, 2 * X[:, 0]], fd.LogisticRegression(C=np.inf, tol=1e-12)
    found = model.fit(wide, Y).leave_one_out(wide, Y)
    expected = model.fit(X[~flag], Y[~flag]).leave_one_out(X[~flag], Y[~flag])
    np.testing.assert_allclose(found.scores[~flag], expected.scores, atol=1e-4)
    assert found.loss[flag].max() < 1e-6


def test_a_wide_model_is_refused_unless_few_of_its_columns_are_in_use():
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((300, 20_000))], format="csr")
    model = fd.LogisticRegression(tol=1e-12).fit(wide, Y)
    expected = clone(model).fit(X, Y).leave_one_out(X, Y)
    np.testing.assert_allclose(model.leave_one_out(wide, Y).scores, expected.scores, atol=1e-5)
    model.coef_[:] = 1
    with pytest.raises(ValueError, match="the model has 20,004"):
        model.leave_one_out(wide, Y)


def test_other_rows_are_refused():
    with pytest.raises(ValueError, match="that the model was fitted to"):
        fd.LogisticRegression().fit(X, Y).leave_one_out(X[1:], Y[1:])
