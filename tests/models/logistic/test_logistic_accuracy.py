"""The fit is the optimum, on the inputs that trouble other solvers."""

import exact
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd

SOLVERS = ["auto", "lbfgs", "newton-cholesky", "newton-cg"]
NEAR = 1e-7
both_starts = pytest.mark.usefixtures("either_start")


def assert_optimal(X, y, C=1.0, **options):
    model = fd.LogisticRegression(C=C, **options).fit(X, y)
    assert model.converged_
    assert exact.excess(model, X, y, C) < NEAR
    return model


@pytest.fixture
def table():
    return tables.ordinary()


@both_starts
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("classes", [2, 4])
class TestEverySolver:
    @pytest.mark.parametrize("C", [1e-3, 1, np.inf])
    @pytest.mark.parametrize("fit_intercept", [True, False])
    @pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
    def test_reaches_the_minimum(self, solver, classes, C, fit_intercept, container):
        X, y = tables.ordinary(600, 8, classes)
        model = assert_optimal(container(X + 1), y, C, solver=solver, fit_intercept=fit_intercept)
        assert model.intercept_.any() == fit_intercept
        expected = exact.objective(X + 1, y, model.coef_, model.intercept_, C)
        assert model.objective_ == pytest.approx(expected, rel=1e-12)

    def test_a_timestamp_column(self, solver, classes):
        X, y = tables.ordinary(classes=classes)
        X[:, 2] = 1.7e9 + 1e6 * X[:, 2]
        assert_optimal(X, y, solver=solver)

    @pytest.mark.parametrize(("shift", "scale"), [(1e4, 1), (0, 1e-5), (0, 1e100), (0, 1e-100)])
    def test_units_do_not_matter_without_a_penalty(self, solver, classes, shift, scale):
        X, y = tables.ordinary(classes=classes)
        model = fd.LogisticRegression(C=np.inf, solver=solver).fit(X * scale + shift, y)
        lowest = exact.minimum(X, y, np.inf)
        assert exact.excess(model, X * scale + shift, y, np.inf, lowest=lowest) < NEAR

    def test_separable_classes_without_a_penalty(self, solver, classes):
        X = tables.ordinary()[0]
        y = np.digitize(X[:, 0], np.linspace(-1, 1, classes + 1)[1:-1])
        with pytest.warns(ConvergenceWarning, match="separable.*Add a penalty"):
            model = fd.LogisticRegression(C=np.inf, solver=solver).fit(X, y)
        assert np.isfinite(model.coef_).all()
        assert model.score(X, y) == 1
        assert not model.converged_

    def test_redundant_columns_without_a_penalty(self, solver, classes):
        X, y = tables.ordinary(classes=classes)
        padded = np.c_[X, X[:, 0], X[:, 1] - 2 * X[:, 2], np.full(400, 0.1), np.zeros(400)]
        model = fd.LogisticRegression(C=np.inf, solver=solver, tol=1e-12).fit(padded, y)
        plain = fd.LogisticRegression(C=np.inf, tol=1e-14).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(padded), plain.predict_proba(X), atol=1e-5)
        assert np.abs(model.coef_).max() < 10


@pytest.mark.parametrize("classes", [2, 3])
@both_starts
def test_equals_scikit_learn(classes):
    X, y = tables.ordinary(classes=classes)
    options = {"C": 0.1, "tol": 1e-14, "class_weight": {0: 3}}
    weight = np.linspace(0, 2, 400)
    ours = fd.LogisticRegression(**options).fit(X, y, weight)
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", **options).fit(X, y, weight)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-7, strict=True
        )
    for name in ("decision_function", "predict", "predict_proba", "predict_log_proba"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-6)


@both_starts
def test_float32_far_from_zero_equals_float64(table):
    X, y = (table[0] + 1e3).astype("f4"), table[1]
    single, double = assert_optimal(X, y), assert_optimal(X.astype(float), y)
    np.testing.assert_allclose(single.coef_, double.coef_, rtol=1e-9)


@pytest.mark.parametrize("flaw", tables.FLAWS)
@pytest.mark.parametrize(("n", "classes"), [(1000, 2), (1000, 4), (50_000, 2), (50_000, 3)])
@both_starts
def test_flawed_tables(flaw, n, classes):
    """The larger ones start from a sample, which misses what is rare."""
    X, y = tables.flawed([flaw], n, 6, classes, seed=n + classes)
    lowest = exact.minimum(X, y, must_finish=flaw != "missing records")
    for stored in (X, sp.csr_array(X)):
        model = fd.LogisticRegression().fit(stored, y)
        assert exact.objective(X, y, model.coef_, model.intercept_) < lowest * (1 + NEAR)


@pytest.mark.parametrize("seed", range(40))
@both_starts
def test_mixed_flaws(seed):
    rng = np.random.default_rng(seed)
    flaws = [flaw for flaw in tables.FLAWS if rng.random() < 0.4]
    X, y = tables.flawed(flaws, 1500, 8, rng.choice([2, 3]), seed)
    C = rng.choice([0.01, 1, 100])
    model = fd.LogisticRegression(C=C).fit(X, y)
    lowest = exact.minimum(X, y, C, must_finish=False)
    assert exact.objective(X, y, model.coef_, model.intercept_, C) < lowest * (1 + NEAR)


@pytest.mark.parametrize("C", [1, 100, np.inf])
def test_huge_cells_and_a_flag_in_two_rows_of_250000(C):
    X, y = tables.ordinary(250_000, 5)
    X[[5, 70_000, 200_001], [0, 1, 1]] = 999999999
    X[:, 4], X[[11, 123_456], 4], y[[11, 123_456]] = 0, 1, (0, 1)
    assert_optimal(X, y, C)


@pytest.mark.parametrize("classes", [2, 4])
def test_wide_sparse_data_with_empty_columns(classes):
    rng = np.random.default_rng(0)
    X = sp.random_array((60, 150), density=0.05, random_state=rng, format="csr") * 10
    y, columns = np.arange(60) % classes, np.sort(rng.choice(1 << 20, 150, replace=False))
    hashed = sp.csr_array((X.data, columns[X.indices], X.indptr), shape=(60, 1 << 20))
    model = fd.LogisticRegression(C=100, warm_start=True).fit(hashed, y)
    assert exact.excess(model, hashed, y, 100, lowest=exact.minimum(X, y, 100)) < NEAR
    assert model.fit(hashed, y).n_iter_[0] <= 1


def test_wide_sparse_rows_under_a_weak_penalty():
    rng = np.random.default_rng(0)
    X = sp.random_array((300, 12_000), density=0.003, random_state=rng, format="csr")
    y = np.arange(300) % 2
    lowest = exact.minimum(np.linalg.cholesky((X @ X.T).toarray()), y, 1e4)
    for solver in ("auto", "newton-cg"):
        model = fd.LogisticRegression(C=1e4, solver=solver).fit(X, y)
        assert exact.excess(model, X, y, 1e4, lowest=lowest) < NEAR


def test_many_classes_and_columns_climb_to_a_sampled_hessian():
    X, y = tables.ordinary(6000, 120, 6)
    X = np.cumsum(X, axis=1)
    assert_optimal(X, y)


def test_a_tall_table_takes_a_few_passes():
    X, y = tables.flawed(["units"], 400_000, 20, 2, seed=0)
    assert assert_optimal(X, y).n_passes_ < 7


def test_rows_that_one_column_separates_are_reported(table):
    X, y = np.c_[table[0], np.arange(400) < 3], np.r_[1, 1, 1, table[1][3:]]
    with pytest.warns(UserWarning, match="Some rows are perfectly separable"):
        model = fd.LogisticRegression(C=np.inf).fit(X, y)
    assert exact.excess(model, X, y, np.inf) < NEAR


@both_starts
def test_a_strong_penalty_leaves_the_intercept_alone(table):
    y = np.arange(400) % 20 == 0
    model = fd.LogisticRegression(C=1e-4).fit(table[0], y)
    assert model.predict_proba(table[0])[:, 1].mean() == pytest.approx(0.05, abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@both_starts
def test_scores_of_800(classes):
    X, y = tables.ordinary(classes=classes)
    model = fd.LogisticRegression().fit(X, y)
    X *= 2000
    assert np.abs(model.decision_function(X)).max() > 800
    assert np.isfinite(model.predict_log_proba(X)).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 3])
@both_starts
def test_integer_weights_equal_repeated_rows_when_balanced(classes):
    X, y = tables.ordinary(classes=classes)
    counts = np.random.default_rng(0).integers(3 + 2 * y)
    model = fd.LogisticRegression(class_weight="balanced", tol=1e-14)
    weighted = model.fit(X, y, counts).predict_proba(X)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(X)
    np.testing.assert_allclose(weighted, repeated, atol=1e-7)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-11])
def test_tol_bounds_the_distance(tol):
    X, y = tables.flawed(["units", "heavy tails"], 5000, 10, 3, seed=1)
    assert exact.excess(fd.LogisticRegression(tol=tol).fit(X, y), X, y) < tol
