"""Softmax over many classes: its pass, its sampled Hessian, and whole fits in each precision."""

import exact
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import tables
from scipy.linalg import block_diag
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import PredefinedSplit
from sources import stream_of

import fastdisc as fd
from fastdisc import reference
from fastdisc._objectives import many_classes
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Softmax
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets

N, D, K = 1500, 32, 25
X, Y = tables.embeddings(N, D, K)


@pytest.fixture(autouse=True)
def _small_stands_for_large(monkeypatch):
    monkeypatch.setattr(many_classes, "_LEAST_WORK", 0)
    monkeypatch.setattr("fastdisc._objectives.costs.MOST_PARAMETERS", 500)


def objectives(pool, C=1e3, **targets):
    rows = MemoryRows(DenseStorage(X), pool, Targets(Y.astype(np.int32), **targets))
    problem = rows, Softmax(K), Penalty.of(C), True
    return many_classes.ManyClassObjective(*problem), LinearObjective(*problem)


def minimum(X, y, start, C, weight=1.0, fit_intercept=True):
    """By Newton's method with the whole Hessian, from a point that must be near."""
    centre = X.mean(axis=0) * fit_intercept
    Z, root = np.c_[X - centre, np.full(len(X), fit_intercept)], np.sqrt(weight * np.ones(len(X)))
    W, ridge = np.c_[start[:, :-1], start @ np.append(centre, 1)], np.append(np.ones(D) / C, 0)
    for _ in range(3):
        p = softmax(Z @ W.T, axis=1)
        gradient = ((p - np.eye(K)[y]).T * weight) @ Z + ridge * W
        terms = ((root[:, None] * p)[:, :, None] * Z[:, None]).reshape(len(X), -1)
        own = [(Z.T * (weight * of_class)) @ Z + np.diag(ridge) for of_class in p.T]
        step = np.linalg.solve(
            block_diag(*own) - terms.T @ terms + 1e-9 * np.eye(W.size), gradient.ravel()
        )
        W = W - step.reshape(W.shape)
    value = exact.objective(X - centre, y, W[:, :-1], W[:, -1], C, weight)
    assert abs(step @ gradient.ravel()) < 1e-11 * value
    return value


def excess(model, X, y, weight=1.0):
    X = np.asarray(X, float)
    lowest = minimum(
        X, y, np.c_[model.coef_, model.intercept_], model.C, weight, model.fit_intercept
    )
    value = exact.objective(X, y, model.coef_, model.intercept_, model.C, weight)
    assert model.converged_
    assert model.objective_ == pytest.approx(value, rel=1e-11)
    return value / lowest - 1


@pytest.mark.parametrize("size", [0, 3, 300])
@pytest.mark.parametrize("extra", ["weight", "offset", "shares"])
def test_the_pass_is_the_general_one(size, extra):
    rng = np.random.default_rng(0)
    x = size * rng.normal(size=(D + 1, K))
    given = {
        "weight": rng.exponential(size=N) * (rng.random(N) < 0.8),
        "offset": rng.normal(size=(N, K)),
        "shares": 0.6 * np.eye(K)[Y] + 0.4 * rng.dirichlet(np.ones(K), N),
    }
    with Pool() as pool:
        fast, general = objectives(pool, **{extra: given[extra]})
        value, gradient = general.value_and_gradient(x)
        for objective, tolerance in (fast, 1e-12), (fast.rounded(), 1e-5):
            found = objective.at(x)
            assert found.value == pytest.approx(value, rel=tolerance)
            assert abs(found.gradient - gradient).max() < tolerance * abs(gradient).max()


def test_the_loss_is_the_references():
    x = np.random.default_rng(0).normal(size=(D + 1, K))
    scores = reference.linear_scores(X.tolist(), x[:-1].T.tolist(), x[-1].tolist())
    loss = -sum(reference.log_probabilities(row)[k] for row, k in zip(scores, Y, strict=True))
    with Pool() as pool:
        assert objectives(pool, np.inf)[0].at(x).value == pytest.approx(loss, rel=1e-13)


@pytest.mark.parametrize("weighs", [False, True])
def test_sampled_products_average_to_nearly_the_hessians(weighs):
    rng = np.random.default_rng(0)
    x, v = 6 * rng.normal(size=(D + 1, K)), rng.normal(size=(D + 1, K))
    weight = rng.lognormal(sigma=1.5, size=N) if weighs else None
    with Pool() as pool:
        fast, general = objectives(pool, weight=weight)
        expected, images = general.hessian_at(x)(v), []
        for shift in range(30):  # a shift of every intercept changes only the draws
            sample = fast.class_sample(np.vstack([x[:-1], x[-1] + shift]))
            images.append(fast.sampled_times(sample, v))
    p = softmax(X @ x[:-1] + x[-1], axis=1)
    assert np.allclose(sample.total, np.broadcast_to(weight if weighs else 1, N) @ (p * (1 - p)))
    assert sum(len(tile.classes) for tile in sample.tiles.values()) < 4 * N
    assert np.linalg.norm(np.mean(images, axis=0) - expected) < 0.04 * np.linalg.norm(expected)


@pytest.mark.parametrize("C", [0.01, 1, 100, 1e4])
@pytest.mark.parametrize("tail", [0, 3])
def test_the_fit_is_exact_also_with_classes_of_one_row(C, tail):
    X, y = tables.embeddings(N, D, K, tail=tail)
    assert np.bincount(y).min() == 1 or not tail
    model = fd.LogisticRegression(C=C).fit(X, y)
    assert {"float32", "sampled-classes"} <= set(model.route_)
    assert excess(model, X, y) < 1e-8
    assert model.n_iter_[0] == len(model.history_) < 40


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_other_precisions_are_read_as_they_are(dtype, tmp_path):
    rows = np.memmap(tmp_path / "rows", dtype, "w+", shape=X.shape)
    rows[:] = X
    model = fd.LogisticRegression(C=10).fit(rows, Y)
    assert excess(model, rows, Y) < 1e-8
    scores = rows.astype(float) @ model.coef_.T + model.intercept_
    assert np.allclose(model.predict_proba(rows), softmax(scores, axis=1), 1e-12, 0)


def test_every_float16_is_widened_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 64)
    found = DenseStorage(halves).read(slice(None))
    np.testing.assert_array_equal(found, halves.astype(np.float32), strict=True)
    assert (np.signbit(found) == np.signbit(halves)).all()


@pytest.mark.parametrize("flaw", ["units", "off-centre", "outlier", "weights", "no intercept"])
def test_awkward_rows_are_exact_too(flaw):
    rng, rows, weight = np.random.default_rng(0), X.astype(float), np.ones(N)
    if flaw == "units":
        rows *= 10 ** rng.uniform(-1, 2, D)
    elif flaw == "off-centre":
        rows[:, 0] += 1e4
    elif flaw == "outlier":
        rows[7] *= 1e4
    elif flaw == "weights":
        weight = rng.lognormal(sigma=2, size=N) * (np.arange(N) % 9 > 0)
    model = fd.LogisticRegression(fit_intercept=flaw != "no intercept").fit(rows, Y, weight)
    assert excess(model, rows, Y, weight) < 1e-8
    assert ("float32" in model.route_) == (flaw != "off-centre")


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg", "cg"])
def test_other_solvers_share_the_pass(solver):
    assert excess(fd.LogisticRegression(solver=solver).fit(X, Y), X, Y) < 1e-8


def test_every_container_gives_the_model_and_threads_change_nothing():
    model = fd.LogisticRegression(n_jobs=1).fit(X, Y)
    assert (fd.LogisticRegression(n_jobs=3).fit(X, Y).coef_ == model.coef_).all()
    for given in (np.asfortranarray(X), Y), (sp.csr_array(X), Y), (stream_of(X, Y),):
        found = fd.LogisticRegression().fit(*given).objective_
        assert found == pytest.approx(model.objective_, rel=1e-8)


def test_limits_and_bad_cells_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert fd.LogisticRegression(max_iter=3).fit(X, Y).n_iter_[0] == 3
    rows = X.copy()
    rows[1234, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1234, column 5"):
        fd.LogisticRegression().fit(rows, Y)


def test_a_search_over_c_on_one_split_holds_the_separate_fits():
    is_held = np.arange(N) >= 1200
    search = fd.LogisticRegressionCV(Cs=[0.01, 10, 1e4], cv=PredefinedSplit(is_held - 1))
    search.set_params(scoring="neg_log_loss").fit(X, Y)
    rows, y = X[~is_held].astype(float), Y[~is_held]
    for C, path in zip(search.Cs_, search.coefs_paths_[0, 0], strict=True):
        value = exact.objective(rows, y, path[:, :-1], path[:, -1], C)
        assert value / minimum(rows, y, path, C) - 1 < 1e-8
    assert search.converged_
    assert "sampled-classes" in search.route_


def test_a_few_rows_a_class_on_wide_columns():
    rows, y = tables.embeddings(100, 400, K)
    model, sparse = (fd.LogisticRegression(C=30).fit(own, y) for own in (rows, sp.csr_array(rows)))
    assert model.route_[0] == "span"
    assert model.objective_ == pytest.approx(sparse.objective_, rel=1e-8)


def test_float16_lists_in_parquet(tmp_path):
    halves = X.astype(np.float16)
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(halves.ravel()), D)
    pq.write_table(pa.table({"e": vectors, "y": Y}), tmp_path / "rows.parquet")
    model = fd.LogisticRegression().fit(fd.io.scan_parquet(tmp_path / "rows.parquet", target="y"))
    assert excess(model, halves, Y) < 1e-8
