"""The Hessian of tables and short sparse rows, beside dense algebra on their one-hot matrix."""

import warnings
from dataclasses import replace
from functools import partial

import exact
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from frames import mixed
from sklearn.exceptions import ConvergenceWarning

import fastdisc as fd
from fastdisc._objectives.hessian import grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax, SquaredError, SquaredHinge
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.sparse import SparseHessian

pytestmark = pytest.mark.filterwarnings("ignore:Column .* as a column of ids")
LOSSES = [Logistic(), Softmax(3), SquaredError(3), SquaredHinge(3)]


@pytest.fixture
def few_heavy_columns(monkeypatch):
    """Small tables then go the way of large ones."""
    monkeypatch.setattr("fastdisc._training.routes.HEAVY_PARAMETERS", (8, 8))
    monkeypatch.setattr("fastdisc._training.routes.NEWTON_MOST_PASS_COST", (0, 0))
    monkeypatch.setattr("fastdisc._objectives.costs.MOST_PARAMETERS", 40)
    monkeypatch.setattr("fastdisc._objectives.hessian.sparse._LEAST_IN_A_STRIP", 300)
    monkeypatch.setattr("fastdisc._rows.memory._SPARSE_BLOCK_SIZES", (4000, 4000))
    monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", np.inf)


@pytest.fixture(params=["sparse-hessian", "newton-on-levels"])
def route(request, few_heavy_columns, monkeypatch):
    """That of a table with two classes."""
    if request.param == "newton-on-levels":
        monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", 0)
        monkeypatch.setattr("fastdisc._training.starts.newton.method._LEAST_TASK", 2000)
    return request.param


def repeated(X):
    """The same matrix, with each value stored as two halves."""
    return sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)


LAYOUTS = {
    "codes": None,
    "CSR": lambda X: X,
    "repeated entries": repeated,
    "float32, long indices": lambda X: sp.csr_array(
        (X.data.astype("f4"), X.indices.astype("i8"), X.indptr.astype("i8")), X.shape
    ),
    "integers": lambda X: X.astype(int),
}


def problem(layout, loss, pool, fit_intercept=True):
    """An objective on a selection of weighted rows, some of them twice, a point, and the rows."""
    rng, (frame, y) = np.random.default_rng(0), mixed(500, loss.n_classes, levels=60)
    basis = fd.basis.Formula(". + is_new:day + C(year, reference='first') + year").fit(frame[:400])
    X = basis.transform(frame)
    X = X if layout == "codes" else LAYOUTS[layout](X)
    storage = basis._storage(frame, pool) if layout == "codes" else as_storage(X, pool)
    chosen, targets = (
        rng.integers(500, size=450),
        Targets(y.astype(np.int32), rng.integers(3, size=500) / 2),
    )
    rows, X = MemoryRows(storage, pool, targets).select(chosen), X.toarray()[chosen].astype(float)
    objective = LinearObjective(rows, loss, Penalty(0.5), fit_intercept)
    x = rng.normal(size=objective.shape) / np.append(5 * abs(X).max(axis=0) + 1, 1)[:, None]
    return objective, objective.project(x), X


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_and_grams_are_those_of_the_dense_matrix(layout, loss, few_heavy_columns):
    with Pool(2) as pool:
        objective, x, X = problem(layout, loss, pool)
        rows = MemoryRows(as_storage(X, pool), pool, objective.rows.targets)
        dense = LinearObjective(rows, loss, objective.penalty, True)

        def results(of):
            summed = replace(of, rows=of.rows.without_repeats())
            return *of.value_and_gradient(x), of.hessian_at(x)(x), *summed.moments(x)

        for found, expected in zip(results(objective), results(dense), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
        found = grams._sum_sparse_grams(objective, x, centre := X.mean(axis=0))
        expected = grams.sum_grams(dense, x, centre, np.ones(len(x)), None)[0]
    unit = (expected.diagonal(axis1=1, axis2=2).sum(axis=0) + 1) ** -0.5
    np.testing.assert_allclose((found - expected) * unit * unit[:, None], 0, atol=1e-9)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_decrement_is_never_understated(
    layout, loss, fit_intercept, few_heavy_columns, monkeypatch
):
    with Pool(2) as pool:
        objective, x, _ = problem(layout, loss, pool, fit_intercept)
        hessian, _ = SparseHessian.build(Context(objective, None), x, np.inf)
        step = objective.project(
            np.random.default_rng(1).normal(size=x.shape) * abs(x).max(axis=1, keepdims=True)
        )
        gradient = objective.hessian_at(x)(step)
        true = np.vdot(gradient, step)
        assert 0.9 * true < np.vdot(gradient, hessian.solve(gradient)) < true * (1 + 1e-7)
        assert true * (1 - 1e-7) < hessian.decrement(gradient, None, 0) < 1.26 * true
        for n_steps in range(3):
            monkeypatch.setattr("fastdisc._training.precondition.sparse._MOST_CG_STEPS", n_steps)
            assert hessian.decrement(gradient, None, 0) > true * (1 - 1e-7)


@pytest.mark.parametrize("seed", range(24))
def test_random_tables_reach_newtons_minimum(seed, route):
    rng = np.random.default_rng(seed)
    n_rows, n_classes = rng.integers(300, 900), rng.choice([2, 2, 3, 4])
    X, y = mixed(n_rows, n_classes if route == "sparse-hessian" else 2, seed, rng.integers(40, 90))
    weight = [None, rng.lognormal(size=len(y)), rng.integers(3, size=len(y)) + (X.index < 4)][
        seed % 3
    ]
    basis = rng.choice([".", ". + shop:day", ". + is_new:shop + spline(price, 4)"]).item()
    model = fd.LogisticRegression(
        C=10 ** rng.uniform(-2, 3), fit_intercept=seed % 5 > 0, basis=basis
    )
    matrix = model.fit(X, y, weight).basis_.transform(X)
    assert route in model.route_
    assert model.converged_
    assert exact.excess(model, matrix, y, model.C, 1.0 if weight is None else weight) < 1e-7


def test_the_result_does_not_depend_on_the_threads(route):
    X, y = mixed(900, 3 if route == "sparse-hessian" else 2, levels=80)
    one, three = (fd.LogisticRegression(n_jobs=n).fit(X, y) for n in (1, 3))
    assert route in one.route_
    assert (one.coef_ == three.coef_).all()


@pytest.mark.parametrize(
    "estimator",
    [
        fd.LinearSVC(),
        fd.LeastSquaresClassifier(alpha=1),
        fd.LogisticRegressionCV(Cs=[0.1, 10], cv=2),
    ],
    ids=repr,
)
def test_other_fits_take_it_too(estimator, request):
    X, y = mixed(900, 3, levels=80)
    expected = estimator.fit(X, y).objective_
    request.getfixturevalue("few_heavy_columns")
    assert "sparse-hessian" in estimator.fit(X, y).route_
    assert estimator.objective_ == pytest.approx(expected, 1e-7)


@pytest.mark.filterwarnings("ignore:The best C")
def test_offsets_shares_factors_and_folds_reach_the_stored_hessians_minimum(
    few_heavy_columns, monkeypatch
):
    rng, (X, y) = np.random.default_rng(0), mixed(900, levels=80)
    plain, by_term = fd.LogisticRegression(), fd.LogisticRegression(penalty_factor={"item": 0.1})
    fits = (
        partial(plain.fit, X, y, offset=rng.normal(size=900)),
        partial(plain.fit_proba, X, (y + rng.random(900)) / 2),
        partial(by_term.fit, X, y),
        partial(fd.LogisticRegressionCV(Cs=[0.01, 1, 100], cv=2).fit, X, y),
    )
    expected = [fit().objective_ for fit in fits]
    monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", 0)
    for fit, lowest in zip(fits, expected, strict=True):
        assert "newton-on-levels" in (model := fit()).route_
        assert model.objective_ == pytest.approx(lowest, 1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (0, None)},
        {"bounds": (-0.1, 0.15)},
        {"bounds": {"item": (0.05, 0.3), "price": (None, -0.01), "year": (0, 0)}},
        {"penalty_factor": {"price": 0}},
        {"penalty_factor": {"few": 0}},
        {"penalty_factor": {"few": 0}, "bounds": (-0.2, 0.1)},
    ],
    ids=str,
)
def test_bounds_and_exempt_columns_need_no_stored_hessian(
    options, fit_intercept, few_heavy_columns, monkeypatch
):
    X, y = mixed(900, levels=80)
    few = pd.Categorical(np.array(list("abcd"))[(np.arange(900) + y) % 4])
    X = X.assign(price=np.log(X.price.fillna(1)), year=X.year - 2000.0, few=few)
    model = fd.LogisticRegression(fit_intercept=fit_intercept, **options)
    lowest = model.fit(X, y).objective_
    monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", 0)
    assert model.fit(X, y).route_[:2] == ("newton-on-levels", "diagonal")
    assert "sparse-hessian" not in model.route_ or not fit_intercept
    assert model.objective_ == pytest.approx(lowest, 2e-8)
    assert fd.verify(model, X, y)


def test_an_exempt_level_of_one_class_is_reported(route):
    X, y = mixed(900, levels=80)
    X = X.assign(few=np.where(y.astype(bool) & (np.arange(900) < 40), "b", "a"))
    with pytest.warns(UserWarning, match="perfectly separable"):
        model = fd.LogisticRegression(penalty_factor={"few": 0}).fit(X, y)
    assert route in model.route_


def test_a_column_far_from_zero_keeps_its_digits(route):
    X, y = mixed(900, levels=80)
    X = X.assign(price=np.log(X.price.fillna(1)))
    expected, far = fd.LogisticRegression().fit(X, y).objective_, X.assign(price=X.price + 1e8)
    for rows in (far, fd.basis.Table().fit_transform(far)):
        assert fd.LogisticRegression().fit(rows, y).objective_ == pytest.approx(expected, 1e-7)


def test_a_hessian_too_large_for_memory_is_done_without(few_heavy_columns, monkeypatch):
    X, y = mixed(900, levels=80)
    expected = fd.LogisticRegression().fit(X, y).objective_
    monkeypatch.setattr("fastdisc._training.precondition.sparse.machine_memory", lambda: 1000)
    model = fd.LogisticRegression().fit(X, y)
    assert "sparse-hessian" not in model.route_
    assert model.objective_ == pytest.approx(expected, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_sentinels_give_the_minimum_or_a_warning(seed, route):
    X, y = mixed(600, 2, seed, levels=60)
    X = X.assign(price=np.log(X.price.fillna(1)), year=X.year - 2000.0)
    X.loc[: seed % 4, ["price", "year"][seed // 4 :]] = 999_999_999
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model = fd.LogisticRegression().fit(X, y)
    assert model.converged_ != bool(caught)
    lowest = exact.minimum(model.basis_.transform(X), y, must_finish=False)
    assert not model.converged_ or model.objective_ < lowest * (1 + 1e-7)


@pytest.mark.parametrize("seed", [0, 6, 29, 83])
def test_an_old_heavy_block_hides_no_sentinel(seed, few_heavy_columns, monkeypatch):
    """As that row is fitted, its column loses nearly all its curvature."""
    X, y = mixed(300, 2, seed, levels=60)
    X = X.assign(price=np.log(X.price.fillna(1)), year=X.year - 2000.0)
    y = X.price.quantile(0.9) < X.price if seed % 2 else y
    columns = ["price", "year"] if seed % 5 == 0 else ["price"]
    X.loc[: seed % 3, columns] = -999_999_999 if seed % 2 else 999_999_999
    model = fd.LogisticRegression(C=10.0 ** (seed % 7 - 2))
    lowest = model.fit(X, y).objective_
    monkeypatch.setattr("fastdisc._training.routes.LEVELS_LEAST_ENTRIES_PER_VALUE", 0)
    assert "newton-on-levels" in model.fit(X, y).route_
    assert model.objective_ == pytest.approx(lowest, 1e-7)


def test_rows_of_very_different_lengths():
    rng = np.random.default_rng(0)
    X = sp.csr_array(
        rng.normal(size=(700, 90)) * (rng.random((700, 90)) < rng.random((700, 1)) ** 9)
    )
    with Pool(1) as pool:
        objective = LinearObjective(
            MemoryRows(as_storage(X, pool), pool), SquaredError(2), Penalty(), True
        )
        (found,) = grams._sum_sparse_grams(objective, np.zeros(objective.shape), np.zeros(90))
    Z = np.c_[X.toarray(), np.ones(700)]
    np.testing.assert_allclose(found, Z.T @ Z, atol=1e-10)
