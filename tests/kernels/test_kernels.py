"""Each compiled loop beside its pure-Python twin."""

import math
from dataclasses import replace

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from fastdisc._kernels.products import Columns, Picked
from fastdisc._kernels.simd.elementary import exp_nonpositive, log1p, log1p_unit
from fastdisc._objectives.hessian import terms
from fastdisc._objectives.hessian.grams import exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import (
    Logistic,
    SigmoidSquaredError,
    Softmax,
    SquaredError,
    SquaredHinge,
)
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows import memory
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets
from fastdisc._training.precondition.factored import ExactHessian
from fastdisc._training.precondition.row_space import RowSpaceHessian
from fastdisc.reference._least_squares import least_squares_gradient, least_squares_objective
from fastdisc.reference._logistic import _Problem
from fastdisc.reference._svc import svc_gradient, svc_objective

C = 0.7


def _wide_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


STORAGES = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "csr": sp.csr_array,
    "csr, float32, int64": lambda X: _wide_indices(X.astype(np.float32)),
}


@pytest.fixture
def pair():
    """Makes an objective, its reference twin and a point."""

    def make(storage, n, d, classes, size=0.5):
        rng = np.random.default_rng(n * d)
        X = (rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < 0.6)).astype(np.float32).astype(float)
        y, weight = rng.integers(classes, size=n, dtype=np.int32), rng.integers(4, size=n) / 2
        weight[0] = 1
        rows = MemoryRows(as_storage(STORAGES[storage](X), pool), pool, Targets(y, weight))
        objective = LinearObjective(
            rows, Logistic() if classes == 2 else Softmax(classes), Penalty(1 / C), True
        )
        twin = _Problem(X.tolist(), y.tolist(), C, weight.tolist(), d + 1)
        return objective, twin, rng.normal(0, size, objective.shape)

    with Pool() as pool:
        yield make


def flat(x):
    return x.T.ravel().tolist()


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("classes", [2, 3, 11])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (2, 9), (3, 4), (65, 17), (131, 3), (259, 33)])
@pytest.mark.parametrize("size", [0.5, 300])
def test_loss_and_gradient(pair, storage, classes, n, d, size):
    objective, twin, x = pair(storage, n, d, classes, size)
    value, gradient = objective.value_and_gradient(x)
    assert value == pytest.approx(twin.objective(flat(x)), rel=1e-13)
    np.testing.assert_allclose(flat(gradient), twin.gradient(flat(x)), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("classes", [2, 4])
class TestCurvature:
    @pytest.mark.parametrize(("n", "d"), [(70, 6), (5, 30)])
    def test_hessian_product(self, pair, storage, classes, n, d):
        objective, twin, x = pair(storage, n, d, classes)
        product = objective.hessian_at(x)
        for direction in (x**2, np.sin(x)):
            expected = twin.hessian_times(flat(x), flat(direction))
            np.testing.assert_allclose(flat(product(direction)), expected, atol=1e-11)

    def test_moments_give_the_diagonal(self, pair, storage, classes):
        objective, twin, x = pair(storage, 70, 6, classes)
        total, mean, scatter = objective.moments(x)
        diagonal = np.vstack([scatter + mean**2 * total + 1 / C, total])
        np.testing.assert_allclose(flat(diagonal), twin.hessian_diagonal(flat(x), 1), rtol=1e-11)

    @pytest.mark.parametrize("how", ["exact", "extremes apart", "every term drawn"])
    def test_hessian_inverts_the_twins(self, pair, storage, classes, how):
        objective, twin, x = pair(storage, 70, 6, classes)
        if how == "every term drawn":
            grams = terms.draw(objective, x, 1e12, 0, coupled=True).grams(np.float64)
        else:
            grams = exact_grams(objective, x, None, None if how == "exact" else np.full(6, 2.5))
        direction = objective.project(np.cos(x))
        image = np.reshape(twin.hessian_times(flat(x), flat(direction)), x.T.shape).T.copy()
        np.testing.assert_allclose(
            ExactHessian(objective, grams).solve(image), direction, atol=1e-5
        )


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("classes", [2, 3, 11])
class TestSquaredErrors:
    @staticmethod
    def with_link(objective, twin, link):
        """The objective with that loss, and the reference's value and gradient as a function."""

        def hinge(x):
            problem = twin.X, twin.y, x[:-1].T.tolist(), x[-1].tolist(), C, twin.sample_weight
            return svc_objective(*problem), np.column_stack(svc_gradient(*problem)).T.copy()

        if link == "hinge":
            return replace(objective, loss=SquaredHinge(objective.loss.n_classes)), hinge

        def plain(x):
            problem = twin.X, twin.y, x[:-1].T.tolist(), x[-1].tolist(), 1 / C, twin.sample_weight
            coef, intercept = least_squares_gradient(*problem, link=link)
            return least_squares_objective(*problem, link=link), np.c_[coef, intercept].T.copy()

        kind = SquaredError if link == "identity" else SigmoidSquaredError
        return replace(objective, loss=kind(objective.loss.n_classes)), plain

    @pytest.mark.parametrize("link", ["identity", "sigmoid", "hinge"])
    @pytest.mark.parametrize(("n", "d", "size"), [(1, 1, 0.5), (65, 17, 0.5), (131, 3, 300)])
    def test_loss_and_gradient(self, pair, storage, classes, link, n, d, size):
        objective, twin, x = pair(storage, n, d, classes, size)
        objective, plain = self.with_link(objective, twin, link)
        (value, gradient), expected = objective.value_and_gradient(x), plain(x)
        assert value == pytest.approx(expected[0], rel=1e-13)
        np.testing.assert_allclose(gradient, expected[1], rtol=1e-11, atol=1e-11)

    @pytest.mark.parametrize("link", ["identity", "sigmoid", "hinge"])
    def test_hessian_product(self, pair, storage, classes, link):
        objective, twin, x = pair(storage, 70, 6, classes)
        objective, plain = self.with_link(objective, twin, link)
        step = 1e-5 * np.cos(x)
        expected = (plain(x + step)[1] - plain(x - step)[1]) / 2e-5
        np.testing.assert_allclose(objective.hessian_at(x)(np.cos(x)), expected, atol=1e-7)

    def test_every_hessian_inverts_the_twins(self, pair, storage, classes):
        objective, twin, x = pair(storage, 30, 12, classes)
        objective, plain = self.with_link(objective, twin, "identity")
        hessians = [
            ExactHessian(objective, exact_grams(objective, x, None)),
            ExactHessian(objective, exact_grams(objective, x, None, np.full(12, 2.5))),
            ExactHessian(objective, terms.draw(objective, x, 1e12, 0, True).grams(np.float64)),
            *([RowSpaceHessian(objective, x)] if objective.rows.is_sparse else []),
        ]
        for hessian in hessians:
            np.testing.assert_allclose(hessian.solve(plain(x)[1] - plain(0 * x)[1]), x, atol=1e-5)


def mixed_frame(X):
    return pd.DataFrame(
        {j: X[:, j].astype("f4" if j % 3 == 1 else "f8") for j in range(X.shape[1])}
    )


BY_COLUMN = {
    "Fortran": np.asfortranarray,
    "Fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "Fortran, strided": lambda X: np.asfortranarray(X.repeat(2, axis=0))[::2],
    "frame": mixed_frame,
}


@pytest.mark.parametrize(
    ("d", "classes"), [(2, 2), (3, 2), (8, 2), (14, 2), (33, 2), (3, 3), (41, 7)]
)
@pytest.mark.parametrize("storage", STORAGES | BY_COLUMN)
def test_rows_read_where_they_are(storage, classes, d, monkeypatch):
    monkeypatch.setattr(memory, "_BLOCK_SIZES", (270 * (d + 16),) * 2)
    monkeypatch.setattr(memory, "_SPARSE_BLOCK_SIZES", (1000, 1000))
    rng, n = np.random.default_rng(d), 523
    X = (rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < 0.6)).astype(np.float32).astype(float)
    y, weight = rng.integers(classes, size=n, dtype=np.int32), rng.random(n)
    chosen = np.arange(n) if storage in BY_COLUMN else np.r_[rng.integers(n, size=300), 0, n - 1]
    twin = _Problem(X[chosen].tolist(), y[chosen].tolist(), C, weight[chosen].tolist(), d + 1)
    with Pool() as pool:
        rows = MemoryRows(
            as_storage((STORAGES | BY_COLUMN)[storage](X), pool), pool, Targets(y, weight)
        )
        rows = rows if storage in BY_COLUMN else rows.select(chosen)
        loss = Logistic() if classes == 2 else Softmax(classes)
        objective = LinearObjective(rows, loss, Penalty(1 / C), True)
        (kinds,) = objective.product_rows.reduce(
            lambda: ([],), lambda sums, block: sums[0].append(type(block.X.arrays))
        )
        # Small enough that no probability meets the floor that `moments` puts under it.
        x = rng.normal(0, 1 / math.sqrt(d), objective.shape)
        (value, gradient), image = objective.value_and_gradient(x), objective.hessian_at(x)(x**2)
        total, mean, scatter = objective.moments(x)
    assert set(kinds) == {Columns if storage in BY_COLUMN else Picked}
    assert value == pytest.approx(twin.objective(flat(x)), rel=1e-13)
    np.testing.assert_allclose(flat(gradient), twin.gradient(flat(x)), rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(flat(image), twin.hessian_times(flat(x), flat(x**2)), atol=1e-10)
    diagonal = np.vstack([scatter + mean**2 * total + 1 / C, total])
    np.testing.assert_allclose(flat(diagonal), twin.hessian_diagonal(flat(x), 1), rtol=1e-11)


@pytest.mark.parametrize("classes", [2, 4])
def test_one_pass_gives_all_that_a_constant_model_needs_of_sparse_rows(pair, classes):
    objective, twin, x = pair("csr", 70, 6, classes)
    x[:-1] = 0
    value, gradient = objective.value_and_gradient(x)
    total, mean, scatter = objective.moments(x)
    assert objective.rows.tally.rows == 70
    assert value == pytest.approx(twin.objective(flat(x)), rel=1e-13)
    np.testing.assert_allclose(flat(gradient), twin.gradient(flat(x)), rtol=1e-11, atol=1e-11)
    diagonal = np.vstack([scatter + mean**2 * total + 1 / C, total])
    np.testing.assert_allclose(flat(diagonal), twin.hessian_diagonal(flat(x), 1), rtol=1e-11)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("field", ["shares", "offset"])
def test_a_constant_model_of_sparse_rows_counts_shares_and_offsets(pair, classes, field):
    def objective_of(storage):
        plain, _, x = pair(storage, 70, 6, classes)
        shares = np.random.default_rng(0).dirichlet(np.ones(classes), 70)[:, classes == 2 :]
        # An offset that is the same for all rows leaves nothing to average.
        values = shares if field == "shares" else np.tile(shares[0], (70, 1))
        targets = plain.rows.targets._replace(**{field: np.ascontiguousarray(values)})
        rows = MemoryRows(plain.rows._storage, plain.rows.pool, targets)
        x[:-1] = 0
        return LinearObjective(rows, plain.loss, plain.penalty, True), x

    (sparse, x), (dense, _) = objective_of("csr"), objective_of("float64")
    found = *sparse.value_and_gradient(x), *sparse.rough_moments(x)
    for own, other in zip(found, (*dense.value_and_gradient(x), *dense.moments(x)), strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-11, atol=1e-11)
    assert sparse.rows.tally.rows == (70 if field == "shares" else 140)


@pytest.mark.parametrize("storage", ["float64", "csr"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_parts_add_up_to_the_objective_in_one_pass(pair, storage, classes):
    objective, twin, x = pair(storage, 131, 3, classes)
    parts = objective.in_parts(4)
    values, gradients = zip(*(part.value_and_gradient(x) for part in parts), strict=True)
    assert objective.rows.tally.rows == 131
    assert [part.share for part in parts] == pytest.approx([1 / 4] * 4, abs=0.03)
    assert sum(values) == pytest.approx(twin.objective(flat(x)), rel=1e-13)
    np.testing.assert_allclose(flat(sum(gradients)), twin.gradient(flat(x)), atol=1e-11)


def test_sampled_terms_are_unbiased(pair):
    objective, _, x = pair("float64", 2000, 5, 4, size=0.2)
    whole = terms.draw(objective, x, 1e12, 0, coupled=True)
    samples = [terms.draw(objective, x, 600, seed << 20, coupled=True) for seed in range(40)]
    assert max(len(sample.row) for sample in samples) < len(whole.row) / 10
    mean = np.mean([sample.weight.sum() for sample in samples])
    assert mean == pytest.approx(whole.weight.sum(), rel=0.03)


@pytest.mark.parametrize(
    ("fast", "plain", "arguments"),
    [
        (exp_nonpositive, math.exp, -np.r_[0, np.geomspace(1e-20, 45.9, 5000)]),
        (log1p_unit, math.log1p, np.r_[0, np.geomspace(1e-20, 1, 2000), np.linspace(0, 1, 3000)]),
        (log1p, math.log1p, np.r_[0, np.geomspace(1e-20, 1e20, 2000), np.linspace(0, 40, 3000)]),
    ],
)
def test_polynomials_are_within_a_few_units_in_the_last_place(fast, plain, arguments):
    compiled = numba.njit(lambda x: fast(x))
    np.testing.assert_allclose(list(map(compiled, arguments)), list(map(plain, arguments)), 1e-15)
