"""The identity link reaches the minimum, and the sigmoid a point from which nothing descends."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse as sp
import tables
from public_data import load, stored_as
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import PolynomialFeatures

import fastdisc as fd
from fastdisc._training.starts.normal_equations import NormalEquations

LINKS = ["identity", "sigmoid"]
NEAR = 1e-7


def indicators(y):
    return np.eye(y.max() + 1)[y][:, int(y.max() == 1) :]


def objective(model, X, y):
    scores = X @ model.coef_.T + model.intercept_
    fitted = expit(scores) if model.link == "sigmoid" else scores + (y.max() == 1) / 2
    return (((fitted - indicators(y)) ** 2).sum() + model.alpha * (model.coef_**2).sum()) / 2


def lowest(model, X, y):
    """By LAPACK's SVD of the rows; for the sigmoid, by MINPACK from the model's own weights."""
    X = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    d, has_intercept = X.shape[1], model.fit_intercept
    centre = np.median(X, axis=0) * has_intercept
    Z = np.c_[X - centre, np.full(len(X), float(has_intercept))]
    ridge = np.sqrt(model.alpha) * np.eye(d, d + 1)
    if model.link == "identity":
        A = np.r_[Z, ridge]
        A /= np.maximum(np.linalg.norm(A, axis=0), 1e-300)
        b = np.pad(indicators(y) - (y.max() == 1) / 2, ((0, d), (0, 0)))
        return ((A @ scipy.linalg.lstsq(A, b, cond=1e-13)[0] - b) ** 2).sum() / 2
    starts = np.c_[model.coef_, model.intercept_ + model.coef_ @ centre]
    return sum(
        scipy.optimize.least_squares(
            lambda w, r: np.r_[expit(Z @ w) - r, ridge @ w],
            start,
            lambda w, r: np.r_[(expit(Z @ w) * expit(-Z @ w))[:, None] * Z, ridge],
            method="lm",
            x_scale="jac",
            ftol=1e-13,
            max_nfev=50,
            args=(r,),
        ).cost
        for start, r in zip(starts, indicators(y).T, strict=True)
    )


def assert_optimal(X, y, **options):
    model = fd.LeastSquaresClassifier(**options).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(objective(model, X, y), rel=NEAR / 10)
    assert objective(model, X, y) < lowest(model, X, y) * (1 + NEAR)
    return model


@pytest.fixture(params=["normal equations", "descent", "sigmoid"])
def link(request, monkeypatch):
    """Each of the three ways to a fit, on data that is small enough to check."""
    if request.param == "descent":
        monkeypatch.setattr(NormalEquations, "applies", lambda request: False)
    return "sigmoid" if request.param == "sigmoid" else "identity"


@pytest.mark.parametrize("classes", [2, 4])
class TestEveryWay:
    @pytest.mark.parametrize("alpha", [0, 1, 1e3])
    @pytest.mark.parametrize("fit_intercept", [True, False])
    @pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
    def test_reaches_the_minimum(self, link, classes, alpha, fit_intercept, container):
        X, y = tables.ordinary(600, 8, classes)
        options = {"link": link, "alpha": alpha, "fit_intercept": fit_intercept}
        assert assert_optimal(container(X + 1), y, **options).intercept_.any() == fit_intercept

    @pytest.mark.parametrize(
        ("shift", "scale"),
        [([0, 0, 1.7e9], [1, 1, 1e6]), (1e4, 1), (0, 1e-5), (0, 1e100), (0, 1e-100)],
    )
    def test_units_do_not_matter(self, link, classes, shift, scale):
        X, y = tables.ordinary(classes=classes)
        model = fd.LeastSquaresClassifier(link=link).fit(X * scale + shift, y)
        expected = assert_optimal(X, y, link=link).objective_
        assert objective(model, X * scale + shift, y) == pytest.approx(expected, rel=NEAR)

    def test_float32_far_from_zero_equals_float64(self, link, classes):
        X, y = tables.ordinary(classes=classes)
        X = (X + 1e3).astype("f4")
        single, double = (assert_optimal(same, y, link=link) for same in (X, X.astype(float)))
        np.testing.assert_allclose(single.coef_, double.coef_, rtol=1e-8)

    def test_redundant_columns(self, link, classes):
        X, y = tables.ordinary(classes=classes)
        padded = np.c_[X, X[:, 0], X[:, 1] - 2 * X[:, 2], np.full(400, 0.1), np.zeros(400)]
        model = fd.LeastSquaresClassifier(link=link, tol=1e-14).fit(padded, y)
        expected = fd.LeastSquaresClassifier(link=link, tol=1e-14).fit(X, y).decision_function(X)
        np.testing.assert_allclose(model.decision_function(padded), expected, atol=1e-5)
        assert np.abs(model.coef_).max() < 10
        assert not model.coef_[:, -2:].any()

    def test_integer_weights_equal_repeated_rows_when_balanced(self, link, classes):
        X, y = tables.ordinary(classes=classes)
        counts = np.random.default_rng(0).integers(3 + 2 * y)
        model = fd.LeastSquaresClassifier(link=link, alpha=1, class_weight="balanced", tol=1e-14)
        weighted = model.fit(X, y, counts).decision_function(X)
        repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).decision_function(X)
        np.testing.assert_allclose(weighted, repeated, atol=1e-6)

    @pytest.mark.parametrize("flaw", tables.FLAWS)
    @pytest.mark.parametrize("n", [1000, 70_000])
    def test_flawed_tables(self, link, classes, flaw, n):
        """The larger ones start from a sample, which misses what is rare."""
        assert_optimal(*tables.flawed([flaw], n, 6, classes, n + classes), link=link, alpha=1)

    def test_a_basis_equals_its_expansion(self, link, classes):
        X, y = tables.ordinary(classes=classes)
        model = fd.LeastSquaresClassifier(link=link, alpha=1, basis=fd.basis.Polynomial(2))
        expanded = PolynomialFeatures(include_bias=False).fit_transform(X)
        expected = assert_optimal(expanded, y, link=link, alpha=1).decision_function(expanded)
        np.testing.assert_allclose(model.fit(X, y).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_equals_scikit_learns_ridge_on_targets_of_0_and_1(classes):
    X, y = tables.ordinary(classes=classes)
    options, weight = {"alpha": 30, "class_weight": {0: 3}}, np.linspace(0, 2, 400)
    ours = fd.LeastSquaresClassifier(**options).fit(X, y, weight)
    theirs = RidgeClassifier(**options).fit(X, y, weight)
    expected = (theirs.decision_function(X) + (classes > 2)) / 2
    np.testing.assert_allclose(ours.decision_function(X), expected, atol=1e-11, strict=True)


def test_a_strong_penalty_leaves_the_intercept_alone(link):
    X, y = tables.ordinary()[0], np.arange(400) % 20 == 0
    scores = fd.LeastSquaresClassifier(link=link, alpha=1e6).fit(X, y).decision_function(X)
    fitted = expit(scores) if link == "sigmoid" else scores + 0.5
    assert fitted.mean() == pytest.approx(0.05, abs=1e-5)


def test_huge_cells_and_a_flag_in_two_rows_of_250000(link):
    X, y = tables.ordinary(250_000, 5)
    X[[5, 70_000, 200_001], [0, 1, 1]] = 999999999
    X[:, 4], X[[11, 123_456], 4], y[[11, 123_456]] = 0, 1, (0, 1)
    assert_optimal(X, y, link=link, alpha=1)


def test_twin_columns_get_equal_weights():
    X, y = tables.ordinary(classes=3)
    coef = fd.LeastSquaresClassifier().fit(np.c_[X, X[:, 0]], y).coef_
    np.testing.assert_allclose(coef[:, 0], coef[:, 3], rtol=1e-8)


@pytest.mark.parametrize("shape", [(20, 50), (300, 20_000)])
def test_more_columns_than_rows_meet_every_target(shape):
    X = sp.random_array(
        shape, density=30 / shape[1], random_state=np.random.default_rng(0), format="csr"
    )
    y = np.arange(shape[0]) % 3
    model = fd.LeastSquaresClassifier().fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(model.decision_function(X), indicators(y), atol=1e-4)


@pytest.mark.parametrize("alpha", [0, 1e-3, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_wide_counts_are_solved_in_the_space_of_rows(alpha, fit_intercept, classes, monkeypatch):
    """With a timestamp, a constant, and repeated rows whose labels disagree."""
    monkeypatch.setattr(NormalEquations, "applies", lambda request: False)
    rng = np.random.default_rng(0)
    X = rng.poisson(rng.lognormal(size=(150, 1)) * 5 / np.arange(1, 401)).astype(float)
    X[:, 5], X[:, 6] = 1.7e9 + 1e6 * rng.normal(size=150), 0.1
    X[-10:] = X[:10]
    X, y = sp.csr_array(X), rng.integers(classes, size=150)
    assert assert_optimal(X, y, alpha=alpha, fit_intercept=fit_intercept).n_passes_ < 60


def test_news20_without_a_penalty_meets_the_mean_target_of_equal_rows(data_folder):
    X, y = load(data_folder, "news20")
    model = fd.LeastSquaresClassifier().fit(X, y)
    keys = X @ np.random.default_rng(0).normal(size=X.shape[1])
    means = pd.DataFrame(indicators(y)).groupby(keys).transform("mean")
    assert model.converged_
    assert objective(model, X, y) == pytest.approx(((means - indicators(y)) ** 2).values.sum() / 2)


@pytest.mark.filterwarnings("ignore:Some rows are perfectly separable")
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("seed", range(20, 30))
def test_mixed_flaws(link, alpha, seed, request):
    if (link, alpha, seed) == ("sigmoid", 0, 27):
        reason = "by the luck of rounding, it finds a lower valley at weights of 1e9, and warns"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=ConvergenceWarning))
    rng = np.random.default_rng(seed)
    flaws = [flaw for flaw in tables.FLAWS if rng.random() < 0.4]
    X, y = tables.flawed(flaws, 1500, 8, rng.choice([2, 3]), seed)
    assert np.abs(assert_optimal(X, y, link=link, alpha=alpha).coef_).max() < 1e9


def test_the_bare_sigmoid_settles_on_covtype(data_folder):
    """Many of its rare flags separate a few rows."""
    with pytest.warns(UserWarning, match="Some rows are perfectly separable"):
        model = fd.LeastSquaresClassifier(link="sigmoid").fit(*load(data_folder, "covtype_sample"))
    assert model.converged_
    assert np.abs(model.coef_).max() < 1e9


@pytest.mark.parametrize("link", LINKS)
def test_many_classes_and_columns(link):
    X, y = tables.ordinary(3000, 60, 6)
    assert_optimal(np.cumsum(X, axis=1), y, link=link, alpha=1)


def test_the_normal_equations_take_one_step():
    X, y = tables.flawed(["units"], 200_000, 20, 5, seed=0)
    model = assert_optimal(X, y)
    assert model.n_iter_[0] == 1
    assert model.n_passes_ < 3.1


def test_separable_classes_trouble_the_sigmoid_alone():
    X = tables.ordinary()[0]
    y = (X[:, 0] > 0) * 1
    assert_optimal(X, y)
    with pytest.warns(ConvergenceWarning, match="separable.*Add a penalty with alpha"):
        model = fd.LeastSquaresClassifier(link="sigmoid").fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert model.score(X, y) == 1
    assert not model.converged_


def test_the_sigmoid_gives_up_a_far_wrong_row_that_drags_the_identity():
    X, y = tables.ordinary()
    clean = fd.LeastSquaresClassifier(link="sigmoid").fit(X, y)
    X, y = np.r_[X, 30 * clean.coef_], np.r_[y, 0]
    robust, dragged = (assert_optimal(X, y, link=link) for link in ("sigmoid", "identity"))
    np.testing.assert_allclose(robust.coef_, clean.coef_, atol=1e-3)
    assert robust.score(X, y) >= dragged.score(X, y)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("name", ["adult", "shuttle", "covtype_sample", "spam", "mushrooms"])
def test_public_tables(data_folder, name, storage):
    X, y = load(data_folder, name)
    assert_optimal(stored_as(X, storage), y, alpha=float(name == "mushrooms"))


def test_vowel_errors(data_folder):
    """Hastie, Tibshirani and Friedman, The Elements of Statistical Learning, Table 4.1."""
    frames = [pd.read_csv(data_folder / f"vowel/vowel.{part}") for part in ("train", "test")]
    parts = [(frame.iloc[:, 2:], frame["y"]) for frame in frames]
    for model, expected in [
        (fd.LeastSquaresClassifier(), [252, 308]),
        (fd.LogisticRegression(C=np.inf), [118, 237]),
    ]:
        model.fit(*parts[0])
        assert [(model.predict(X) != y).sum() for X, y in parts] == expected
