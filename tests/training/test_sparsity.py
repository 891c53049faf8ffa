"""L1 and elastic-net fits, judged by a duality gap in NumPy and by the reference."""

import numpy as np
import public_data
import pytest
import scipy.sparse as sp
import tables
import trial
from scipy.special import logsumexp, softmax, xlogy
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from sources import assert_is_the_fit_in_memory, stream_of

import fastdisc as fd
from fastdisc._training import routes
from fastdisc._training.l1 import column_quadratic, proximal
from fastdisc._training.linalg import by_column
from fastdisc.reference._sparsity import elastic_net_objective, fit_elastic_net


def lasso(**options):
    return fd.LogisticRegression(**{"l1_ratio": 1, **options})


def scores_of(model, X):
    scores = X @ model.coef_.T + model.intercept_
    return np.c_[np.zeros(len(scores)), scores] if scores.shape[1] == 1 else scores


def objective(model, X, y):
    scores, ratio = scores_of(model, X), model.l1_ratio
    loss = (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]).sum()
    penalty = ratio * np.abs(model.coef_).sum() + (1 - ratio) * (model.coef_**2).sum() / 2
    return loss + penalty / model.C


def lower_bound(model, X, y):
    """The dual objective at the model's residuals, made feasible. No weights can do better."""
    p = softmax(scores_of(model, X), axis=1)
    labels = np.eye(p.shape[1])[y]
    for _ in range(3 * model.fit_intercept):  # each class's residuals must sum to 0
        curvature = np.diag(p.sum(axis=0)) - p.T @ p
        p *= np.exp(np.r_[0, np.linalg.solve(curvature[1:, 1:], (labels - p).sum(axis=0)[1:])])
        p /= p.sum(axis=1, keepdims=True)
    centred = X - X.mean(axis=0) if model.fit_intercept and not sp.issparse(X) else X
    pull = np.abs(centred.T @ (p - labels)[:, -len(model.coef_) :])
    l1, l2 = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    if l2:
        return -xlogy(p, p).sum() - (np.maximum(pull - l1, 0) ** 2).sum() / (2 * l2)
    p = labels + (p - labels) * min(l1 / pull.max(), 1)
    return -xlogy(p, p).sum()


def assert_is_minimal(model, X, y):
    """The bound is first order in the weights' error, so it comes from a tighter fit."""
    tight = fd.LogisticRegression(**model.get_params(deep=False) | {"tol": 1e-15})
    tight.set_params(warm_start=True).coef_, tight.intercept_ = model.coef_, model.intercept_
    value = objective(model, X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(value, rel=1e-10)
    assert -1e-10 < 1 - lower_bound(tight.fit(X, y), X, y) / value < 1e-7


@pytest.fixture(params=["matrix", "columns", "passes"])
def form(request, monkeypatch):
    """Makes a small fit use each form of the quadratic model."""
    if request.param != "matrix":
        monkeypatch.setattr(routes, "L1_LARGEST_MATRIX", -1)
    if request.param == "passes":
        monkeypatch.setattr(routes, "L1_MOST_DENSE_VALUES_COPIED", 0)


@parametrize_with_checks([lasso(), lasso(l1_ratio=0.5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("classes", [2, 3])
def test_weights_and_zeros_are_the_references(form, classes, l1_ratio, fit_intercept):
    X, y = tables.ordinary(80, 8, classes)
    weight = np.random.default_rng(0).uniform(0, 2, 80)
    options = {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    model = lasso(C=0.2, tol=1e-13, **options).fit(X, y, weight)
    coef, intercept = fit_elastic_net(X.tolist(), y.tolist(), 0.2, weight.tolist(), **options)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, intercept, atol=1e-6)
    np.testing.assert_array_equal(model.coef_ == 0, np.equal(coef, 0))
    assert 0 < np.count_nonzero(coef) < np.size(coef)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("flaw", sorted(set(tables.FLAWS) - {"missing records", "sentinels"}))
def test_flawed_tables(form, flaw, classes):
    X, y = tables.flawed([flaw], 200, 6, classes, 0)
    assert_is_minimal(lasso().fit(X, y), X, y)


@pytest.mark.parametrize("seed", range(4))
def test_sentinels_do_not_end_the_fit_early(seed):
    X, y = tables.flawed(["sentinels"], 100, 5, 2, seed)
    rows = X.tolist(), y.tolist()
    assert lasso().fit(X, y).objective_ <= elastic_net_objective(*rows, *fit_elastic_net(*rows)) * (
        1 + 1e-8
    )


def test_sentinels_in_rows_of_both_classes():
    X, y = tables.ordinary(100, 4)
    X[:2, :3], y[:2] = 999999999, [0, 1]
    assert trial.classifier_excess(lasso().fit(X, y), X, y, np.ones(len(y))) < 1e-7


@pytest.mark.parametrize("flaws", [["units"], ["rare flag", "heavy tails"], ["rare class"]])
def test_a_tall_table_that_starts_from_a_sample(flaws):
    X, y = tables.flawed(flaws, 50_000, 8, 2, 0)
    assert_is_minimal(lasso(C=0.1).fit(X, y), X, y)


def words(classes, n=1500, d=4000):
    rng = np.random.default_rng(0)
    columns = (d * rng.random(20 * n) ** 3).astype(np.int32)  # unsorted, with repeats
    X = sp.csr_array((np.ones(20 * n), columns, 20 * np.arange(n + 1)), (n, d))
    return X, (X @ rng.normal(size=(d, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("classes", [2, 3])
def test_wide_sparse_rows(classes, l1_ratio):
    X, y = words(classes)
    stored = X.indices.copy()
    model = lasso(l1_ratio=l1_ratio).fit(X, y)
    np.testing.assert_array_equal(X.indices, stored)
    assert_is_minimal(model, X, y)
    assert np.count_nonzero(model.coef_) < model.coef_.size / 2
    np.testing.assert_array_equal(lasso(l1_ratio=l1_ratio, n_jobs=1).fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("name", "C"), [("a9a", 0.1), ("a9a", 10), ("spam", 0.1), ("spam", 10), ("news20", 0.1)]
)
def test_public_data(data_folder, name, C):
    X, y = public_data.load(data_folder, name)
    assert_is_minimal(lasso(C=C).fit(X, y), X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("likeness", [0, 5])
def test_sweeps_that_two_threads_share(classes, likeness, monkeypatch):
    X, y = tables.ordinary(600, 40, classes)
    X = np.random.default_rng(0).normal(size=X.shape) + 0.1 * X + likeness * X[:, :1]
    monkeypatch.setattr(routes, "L1_LARGEST_MATRIX", -1)
    monkeypatch.setattr(column_quadratic, "_LEAST_TASK_VALUES", 1000)
    monkeypatch.setattr(by_column, "_VALUES_IN_A_READ", 5000)
    shared_sweep, went_on = column_quadratic.ColumnQuadratic._shared_sweep, []

    def checked(self, halves, weights, scores, intercepts):
        def value():
            moves = weights - self.origin
            smooth = moves @ (self.gradient + self.slopes(weights)) / 2
            return smooth + self.thresholds @ np.abs(weights)

        before, moved = value(), shared_sweep(self, halves, weights, scores, intercepts)
        assert before - value() >= moved / 2 - 1e-9 >= -1e-9
        np.testing.assert_allclose(scores, self._scores(weights - self.origin), atol=1e-9)
        went_on.append(self._may_share)
        return moved

    monkeypatch.setattr(column_quadratic.ColumnQuadratic, "_shared_sweep", checked)
    alone, model = (lasso(n_jobs=n_jobs).fit(sp.csr_array(X), y) for n_jobs in (1, 3))
    assert (not likeness) in went_on  # like columns send the sweeps back to one thread
    np.testing.assert_array_equal(model.coef_, alone.coef_)
    assert_is_minimal(model, X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("has_blocks", [True, False])
def test_systems_that_outlast_their_steps_get_blocks_or_more_steps(
    has_blocks, classes, monkeypatch
):
    X, y = tables.ordinary(400, 20, classes)
    X = sp.csr_array(X[:, :1] + 0.02 * np.random.default_rng(0).normal(size=X.shape) * X.std())
    copies, used_blocks, kind = [], [], column_quadratic.ColumnQuadratic

    def with_few_steps(values):
        copies.append(column_quadratic.ColumnCopy(values, cg_steps=1))
        return copies[-1]

    inverse = kind._inverse_of_blocks
    monkeypatch.setattr(kind, "_inverse_of_blocks", lambda *a: used_blocks.append(1) or inverse(*a))
    monkeypatch.setattr(proximal, "ColumnCopy", with_few_steps)
    monkeypatch.setattr(routes, "L1_LARGEST_MATRIX", -1)
    monkeypatch.setattr(column_quadratic, "_MOST_BLOCK_VALUES", 1e6 * has_blocks)
    assert_is_minimal(lasso(C=100).fit(X, y), X, y)
    assert bool(used_blocks) == has_blocks
    assert has_blocks or copies[0].cg_steps > 1


@pytest.mark.parametrize("classes", [2, 3])
def test_short_steps_share_a_samples_hessian_but_the_last_has_its_own(classes, monkeypatch):
    X, y = tables.ordinary(120_000, 12, classes)
    X += 50
    solve, are_stale = proximal.solve_lasso, []
    monkeypatch.setattr(
        proximal, "solve_lasso", lambda own, aim: are_stale.append(own.is_stale) or solve(own, aim)
    )
    model = lasso().fit(X, y)
    assert any(are_stale)
    assert not are_stale[-1]
    assert_is_minimal(model, X, y)


def test_a_strong_penalty_leaves_the_intercepts_alone(form):
    X, y = tables.ordinary(classes=3)
    model = lasso(C=1e-6).fit(X, y)
    assert model.converged_
    assert not model.coef_.any()
    np.testing.assert_allclose(model.predict_proba(X[:1])[0], np.bincount(y) / len(y))


def test_separable_classes_have_a_minimum():
    X = tables.ordinary()[0]
    y = (X[:, 0] > 0).astype(int)
    assert_is_minimal(lasso(C=1e5).fit(X, y), X, y)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_at_the_minimum_stays_there(classes):
    X, y = tables.ordinary(400, 12, classes)
    model = lasso(C=0.05, warm_start=True).fit(X, y)
    coef = model.coef_
    assert model.fit(X, y).n_iter_[0] == 1
    np.testing.assert_array_equal(model.coef_ == 0, coef == 0)
    assert_is_minimal(model.set_params(C=0.02).fit(X, y), X, y)


def test_an_unfinished_fit_warns_and_reports_its_own_objective():
    X, y = words(2)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        model = lasso(C=10, max_iter=1).fit(X, y)
    assert model.objective_ == pytest.approx(objective(model, X, y))
    assert model.history_[-1]["objective"] == model.objective_


def test_a_basis_is_as_the_expanded_columns():
    X, y = tables.ordinary()
    model = lasso(C=0.1, basis=fd.basis.Polynomial(2)).fit(X, y)
    expanded = lasso(C=0.1).fit(model.basis_.transform(X), y)
    np.testing.assert_allclose(model.coef_, expanded.coef_, atol=1e-7)
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, np.float32])
@pytest.mark.parametrize("classes", [2, 3])
def test_streams(form, classes, container):
    X, y = tables.flawed(["categories", "sorted by label"], 1000, 6, classes, 0)
    model = lasso(C=0.1, class_weight="balanced").fit(stream_of(container(X), y))
    assert_is_the_fit_in_memory(model, container(X), y)


def test_a_tall_stream_takes_few_passes():
    X, y = tables.flawed(["units"], 100_000, 20, 2, 0)
    model = lasso(C=0.01).fit(stream_of(X, y))
    assert_is_the_fit_in_memory(model, X, y)
    assert model.n_passes_ < 10


@pytest.mark.parametrize("classes", [2, 3])
def test_dask(cluster, classes):
    import dask.array as da

    X, y = tables.flawed(["units"], 2000, 6, classes, 0)
    model = lasso(C=0.1).fit(da.from_array(X, (700, -1)), da.from_array(y, 700))
    assert_is_the_fit_in_memory(model, X, y)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"penalty": "l1", "solver": "liblinear"}, {"l1_ratio": 1}),
        ({"penalty": "l1", "l1_ratio": None}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3, "solver": "saga"}, {"l1_ratio": 0.3}),
        ({"penalty": "elasticnet", "l1_ratio": 0}, {}),
        ({"l1_ratio": 1, "C": np.inf}, {"C": np.inf}),
    ],
)
def test_scikit_learns_spellings(given, meant):
    first, second = (
        fd.LogisticRegression(**each).fit(*tables.ordinary()) for each in (given, meant)
    )
    np.testing.assert_array_equal(first.coef_, second.coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1.5}, "l1_ratio must be from 0 to 1"),
        ({"l1_ratio": np.nan}, "l1_ratio must be from 0 to 1"),
        ({"penalty": "l0"}, "penalty must be one of"),
        ({"penalty": "l1", "l1_ratio": 0.5}, "contradicts l1_ratio=0.5"),
        ({"penalty": None}, "contradicts l1_ratio=1"),
        ({"penalty": "elasticnet", "l1_ratio": None}, "needs an l1_ratio"),
        ({"solver": "lbfgs"}, "cannot fit an L1 penalty"),
    ],
)
def test_conflicting_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        lasso(**options).fit(*tables.ordinary())


@pytest.mark.parametrize(
    ("n_rows", "value", "message"),
    [
        (400, np.nan, "NaN at row 77, column 2"),
        (100_000, np.nan, "NaN at row 77, column 2"),
        (400, 1e200, "Column 2 of X is too large"),
    ],
)
def test_bad_values_are_named(n_rows, value, message):
    X, y = tables.ordinary(n_rows, 4)
    X[77, 2] = value
    with pytest.raises(ValueError, match=message):
        lasso().fit(X, y)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{"penalty": "l1"}, {"l1_ratio": 0.5}])
@pytest.mark.parametrize("classes", [2, 3])
def test_verify_passes_the_fit_and_catches_a_weight_wrongly_zero(classes, options, container):
    X, y = tables.ordinary(100, 5, classes)
    X, model = container(X), fd.LogisticRegression(C=0.2, **options)
    assert fd.verify(model, X, y).ok
    assert fd.verify(model.fit(X, y), X, y, full=True).ok
    model.coef_.flat[np.abs(model.coef_).argmax()] = 0
    report = fd.verify(model, X, y, full=True)
    assert report.errors["objective lost along the gradient"] > 1e-3


def test_a_saved_model_keeps_its_zeros(tmp_path):
    X, y = tables.ordinary(400, 12, 3)
    model = lasso(C=0.05, l1_ratio=0.9, penalty="elasticnet").fit(X, y)
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.coef_, model.coef_)
