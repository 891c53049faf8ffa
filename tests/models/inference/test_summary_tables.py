"""Tables, against statsmodels; robust errors; and the tests of terms."""

import pickle

import frames
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import tables
from scipy.optimize import minimize_scalar
from scipy.special import expit
from scipy.stats import kstest

import fastdisc as fd
from fastdisc._models.inference import selection
from fastdisc.reference._summary import logistic_summary

pytestmark = pytest.mark.filterwarnings("ignore:.*separable")
X, Y = tables.ordinary(300, 3, 2)
GROUPS = np.arange(300) // 10
ADULT = (
    "age workclass fnlwgt education years marital occupation relationship race sex gain loss hours "
    "country income"
)


def fitted(X, y, sample_weight=None, offset=None, **options):
    model = fd.LogisticRegression(**{"C": np.inf, "tol": 1e-14} | options)
    return model.fit(X, y, sample_weight, offset=offset)


def glm(X, y, **options):
    return sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), **options)


def assert_agrees(table, result):
    np.testing.assert_allclose(np.ravel(table.coef), np.ravel(result.params, "F"), 1e-5, 1e-6)
    np.testing.assert_allclose(np.ravel(table.stderr), np.ravel(result.bse, "F"), 1e-5)


def levels(n_rows, n_levels, seed=0):
    """The label depends on x alone."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "g": rng.integers(n_levels, size=n_rows)})
    return frame.assign(g="g" + frame.g.astype(str)), (rng.random(n_rows) < expit(frame.x)) * 1


def test_adults_rare_levels_do_not_block_the_rest(data_folder):
    options = {"names": ADULT.split(), "skipinitialspace": True, "na_values": "?"}
    frame = pd.read_csv(data_folder / "adult/adult-train.csv.gz", **options)
    y = (frame.pop("income") == ">50K") * 1
    model = fitted(frame, y, tol=1e-8)
    table = model.summary(frame, y)
    assert table.names[table.aliased].tolist() == ["years", "occupation is missing"]
    columns = pd.DataFrame(model.basis_.transform(frame).toarray(), columns=table.names[1:])
    never_rich = columns.columns[(columns[y == 1] == 0).all()]
    assert table.names[table.separated].tolist() == never_rich.tolist()
    assert len(never_rich) == 5

    has_error, rest = table.marks == "", ~columns[never_rich].any(axis=1)
    expected = glm(columns.loc[rest, has_error[1:]], y[rest]).fit()
    np.testing.assert_allclose(
        ((table.coef[has_error] - expected.params) / expected.bse), 0, atol=1e-3
    )
    np.testing.assert_allclose(table.stderr[has_error], expected.bse, rtol=1e-4)
    countries = [name.startswith("country") for name in expected.params.index]
    test = expected.wald_test(np.eye(len(countries))[countries], scalar=True)
    found = table.terms.to_frame().loc["country"]
    np.testing.assert_allclose(found, [sum(countries), test.statistic, test.pvalue], rtol=1e-3)


def test_robust_and_clustered_errors_agree_with_statsmodels():
    model = fitted(X, Y)
    assert_agrees(model.summary(X, Y, cov="robust"), glm(X, Y).fit(cov_type="HC0"))
    table = model.summary(X, Y, cov="cluster", groups=[f"shop {group}" for group in GROUPS])
    options = {"groups": GROUPS, "use_correction": False}
    expected = glm(X, Y).fit(cov_type="cluster", cov_kwds=options).cov_params() * 30 / 29
    np.testing.assert_allclose(table.covariance, expected, rtol=1e-5)
    assert "from 30 clusters" in str(table)


@pytest.mark.parametrize("cov", ["nonrobust", "HC0"])
def test_softmax_agrees_with_statsmodels(cov):
    frame, y = levels(600, 4)
    y = y + (np.arange(600) % 3 == 0)
    model = fitted(frame, y)
    table = model.summary(frame, y, cov="model" if cov == "nonrobust" else "robust")
    columns = sm.add_constant(model.basis_.transform(frame).toarray())
    expected = sm.MNLogit(y.to_numpy(), columns).fit(disp=False, cov_type=cov)
    assert_agrees(table, expected)
    places = [2, 3, 4, 7, 8, 9]
    b, V = expected.params.ravel("F")[places], expected.cov_params()[np.ix_(places, places)]
    assert (table.terms.names.tolist(), table.terms.df.tolist()) == (["x", "g"], [2, 6])
    assert table.terms.chi2[1] == pytest.approx(b @ np.linalg.solve(V, b), rel=1e-5)
    assert table.to_frame().loc[(2, "x"), "odds_ratio"] == np.exp(table.coef[1, 1])


def test_sampling_weights_have_no_scale_and_warn_under_the_model():
    weight = np.random.default_rng(0).uniform(0.5, 3, 300)
    table = fitted(X, Y, weight).summary(X, Y, weight, cov="robust")
    assert_agrees(table, glm(X, Y, var_weights=weight).fit(cov_type="HC0"))
    scaled = fitted(X, Y, 50 * weight).summary(X, Y, 50 * weight, cov="robust")
    np.testing.assert_allclose(scaled.stderr, table.stderr, rtol=1e-6)
    with pytest.warns(UserWarning, match="not whole numbers.*cov='robust'") as caught:
        fitted(X, Y, weight).summary(X, Y, weight)
    assert caught[0].filename == __file__
    survey = *tables.ordinary(1000), np.arange(1000) + 5000
    with pytest.warns(UserWarning, match="the least of 1,000 is 5,000"):
        fitted(*survey).summary(*survey)


def test_offsets_agree_with_statsmodels():
    offset = 2 * X[:, 0] ** 2 - 5
    model = fitted(X, Y, offset=offset)
    table = model.summary(X, Y, offset=offset)
    assert_agrees(table, glm(X, Y, offset=offset).fit())
    null = minimize_scalar(lambda b: np.logaddexp(0, (1 - 2 * Y) * (offset + b)).sum())
    assert table.null_deviance == pytest.approx(2 * null.fun, rel=1e-9)
    with pytest.raises(ValueError, match="its offset is missing"):
        model.summary(X, Y)
    with pytest.raises(ValueError, match="the fit had no offset"):
        fitted(X, Y).summary(X, Y, offset=offset)


@pytest.mark.parametrize("classes", [2, 3])
def test_shares_count_as_weighted_copies(classes):
    counts = np.random.default_rng(0).integers(0, 4, (300, classes)) + np.eye(classes)[Y]
    totals, names = counts.sum(axis=1), list("abc")[:classes]
    shares = counts / totals[:, None]
    model = fd.LogisticRegression(C=np.inf, tol=1e-14).fit_proba(X, shares, totals, classes=names)
    copies = X.repeat(classes, axis=0), names * 300, counts.ravel()
    table, expected = model.summary(X, shares, totals), fitted(*copies).summary(*copies)
    for name in ("coef", "stderr", "deviance", "null_deviance"):
        np.testing.assert_allclose(getattr(table, name), getattr(expected, name), 1e-5, 1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_factors_and_offsets_match_the_twin(classes):
    X, y = tables.ordinary(100, 3, classes)
    offset = np.random.default_rng(0).normal(size=(100, 1 if classes == 2 else classes))
    model = fitted(X, y, offset=offset.squeeze(), C=0.5, penalty_factor=[0, 1, 9])
    table = model.summary(X, y, offset=offset.squeeze())
    problem = (each.tolist() for each in (X, y, model.coef_, model.intercept_))
    expected = logistic_summary(*problem, ridge=[0, 2, 18], offset=offset.tolist())
    np.testing.assert_allclose(table.covariance, expected["covariance"], 1e-8, 1e-12)
    assert table.aic == pytest.approx(expected["aic"])
    assert "posterior" in str(table)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", ["table", "csr"])
def test_many_levels_are_summed_as_sparse_rows(classes, storage):
    frame, y = frames.mixed(900, classes, levels=150)
    model = fitted(frame, y, C=1)
    columns = frames.dense(model.basis_.transform(frame))
    assert 12 * (np.count_nonzero(columns) / 900 + 1) < columns.shape[1]
    dense = fitted(columns, y, C=1)
    if storage == "csr":
        frame, model = sp.csr_array(columns), dense
    for options in ({}, {"cov": "robust"}, {"cov": "cluster", "groups": np.arange(900) // 2}):
        found, expected = model.summary(frame, y, **options), dense.summary(columns, y, **options)
        np.testing.assert_allclose(found.stderr, expected.stderr, rtol=1e-5)
    found, expected = model.leave_one_out(frame, y), dense.leave_one_out(columns, y)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)


def test_held_coefficients_are_marked_and_the_rest_are_those_of_a_fit_around_them():
    free = fitted(X, Y).coef_[0, 0]
    table = fitted(X, Y, bounds={"x0": (free + 1, None)}).summary(X, Y)
    assert table.marks.tolist() == ["", "at a bound", "", ""]
    assert (table.coef[1], np.isnan(table.stderr[1])) == (free + 1, True)
    expected = glm(X[:, 1:], Y, offset=(free + 1) * X[:, 0]).fit()
    np.testing.assert_allclose(np.delete(table.stderr, 1), expected.bse, rtol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_an_l1_fit_has_the_errors_of_its_active_set(classes, l1_ratio):
    X, y = tables.ordinary(300, 3, classes)
    X = np.c_[X, np.random.default_rng(0).normal(size=(300, 3)) / 10]
    model = fitted(X, y, C=0.1, l1_ratio=l1_ratio, tol=1e-12)
    table = model.summary(X, y)
    assert (table.marks[..., 4:] == "zeroed").all()
    # A huge ridge holds the same weights at 0.
    chances, z = model.predict_proba(X)[:, -len(model.coef_) :], sm.add_constant(X)
    curvature = chances[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None])
    hessian = np.einsum("ikm,ia,ib->kamb", curvature, z, z).reshape(model.coef_.shape[0] * 7, -1)
    ridge = np.insert(np.where(model.coef_ == 0, 1e14, 10 * (1 - l1_ratio)), 0, 0, axis=1)
    ridge[0, 0] = 1e14 * (classes > 2)
    contrasts = np.kron([[-1, 1, 0], [-1, 0, 1]] if classes > 2 else [[1]], np.eye(7))
    expected = contrasts @ np.linalg.solve(hessian + np.diag(ridge.ravel()), contrasts.T)
    np.testing.assert_allclose(np.nan_to_num(table.covariance), expected, atol=1e-8)


def test_a_separated_reference_level_leaves_a_test_of_the_other_levels():
    frame, y = levels(400, 5)
    y[frame.g == "g0"] = 0
    table, rest = fitted(frame, y, tol=1e-8).summary(frame, y), frame.g != "g0"
    assert table.names[~table.separated].tolist() == ["x"]
    expected = fitted(frame[rest], y[rest]).summary(frame[rest], y[rest]).terms
    pd.testing.assert_frame_equal(table.terms.to_frame(), expected.to_frame(), rtol=1e-3)


@pytest.mark.parametrize("C", [0.01, 1])
def test_the_test_of_a_shrunken_term_has_uniform_p_values_where_it_has_no_effect(C):
    problems = [levels(300, 12, seed) for seed in range(60)]
    p = [fitted(*each, C=C, tol=1e-8).summary(*each).terms.p[1] for each in problems]
    assert kstest(p, "uniform").pvalue > 0.01


def test_too_few_clusters_give_no_test_of_a_wide_term():
    frame, y = levels(400, 8)
    table = fitted(frame, y).summary(frame, y, cov="cluster", groups=np.arange(400) % 5)
    assert np.isnan(table.terms.p).tolist() == [False, True]


def test_above_the_limit_the_error_names_the_terms_that_can_be_summarised(monkeypatch):
    monkeypatch.setattr(selection, "MOST_PARAMETERS", 10)
    frame, y = levels(400, 12)
    model = fitted(frame, y)
    with pytest.raises(ValueError, match=r"Without 'g' \(11 columns\).* pass terms=\['x'\]"):
        model.summary(frame, y)
    table = model.summary(frame, y, terms=["x"])
    offset = model.basis_.transform(frame)[:, 1:] @ model.coef_[0, 1:]
    assert_agrees(table, glm(frame[["x"]], y, offset=offset).fit())
    assert "held at their fitted values" in str(table)
    with pytest.raises(ValueError, match="terms names 'z'"):
        model.summary(frame, y, terms=["z"])


def test_the_penalty_that_a_fit_chose_is_the_one_summarised():
    frame, y = levels(400, 12)
    chosen = fd.LogisticRegressionCV(Cs=[1e-4, 0.3, 1e4], cv=3, tol=1e-14).fit(frame, y)
    expected = fitted(frame, y, C=chosen.C_).summary(frame, y)
    np.testing.assert_allclose(chosen.summary(frame, y).stderr, expected.stderr, rtol=1e-5)
    with pytest.raises(ValueError, match="refit=True"):
        chosen.set_params(refit=False).fit(frame, y).leave_one_out(frame, y)
    auto = fitted(frame, y, C="auto", tol=1e-12)
    expected = fitted(frame, y, C=1, penalty_factor=1 / auto.C_).summary(frame, y)
    np.testing.assert_allclose(auto.summary(frame, y).stderr, expected.stderr, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "cluster"}, "needs groups"),
        ({"groups": GROUPS}, "groups is for cov='cluster'"),
        ({"cov": "cluster", "groups": GROUPS[1:]}, "299 entries, but X has 300"),
        ({"cov": "cluster", "groups": 0 * GROUPS}, "2 clusters or more"),
        ({"cov": "cluster", "groups": "shop"}, "one entry for each row"),
        ({"cov": "cluster", "groups": ["a"] * 299 + [np.nan]}, "missing .* at row 299"),
    ],
)
def test_bad_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(X, Y).summary(X, Y, **options)


def test_a_table_pickled_without_marks_and_terms_still_prints():
    table = fitted(X, Y).summary(X, Y)
    expected = str(table)
    for name in ("marks", "terms", "n_parameters", "cov", "n_clusters", "is_penalised"):
        del vars(table)[name]
    assert str(pickle.loads(pickle.dumps(table))) == expected
