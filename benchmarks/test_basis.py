"""A degree-2 fit beside peers that build the expanded matrix, and the expansion beside its twin."""

from functools import partial
from importlib.util import find_spec

import pytest
import workloads
from peers import PEERS
from report import OURS
from sklearn.preprocessing import PolynomialFeatures
from test_logistic import QUALITY, _room_below

import fastdisc as fd
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc.reference._basis import polynomial_basis


def _quadratic(X):
    return PolynomialFeatures(2, include_bias=False).fit_transform(X)


@pytest.fixture(scope="module")
def problem(shrink):
    """The data, a model's relative distance from the minimum, and the expanded matrix's bytes."""
    X, y = workloads.dense(200_000 // shrink, 30)
    wide = _quadratic(X)
    tight = fd.LogisticRegression(tol=1e-16).fit(wide, y)
    lowest = workloads.logistic_objective(wide, y, tight.coef_, tight.intercept_)
    assert _room_below(wide, y, tight.coef_, tight.intercept_) < 1e-10 * lowest

    def distance(model):
        return workloads.logistic_objective(wide, y, model.coef_, model.intercept_) / lowest - 1

    return X, y, distance, wide.nbytes


@pytest.mark.case("degree-2")
def test_fit(problem, measure):
    X, y, distance, size = problem
    fit = partial(fd.LogisticRegression(basis=fd.basis.Polynomial(2)).fit, X, y)
    fit()
    assert measure(OURS, fit, distance=distance, input_bytes=size).distance < QUALITY


@pytest.mark.case("degree-2")
@pytest.mark.parametrize("name", ["newton-cholesky", "glum"])
def test_peer(name, problem, race, missing):
    peer, (X, y, distance, _) = PEERS[name], problem
    if find_spec(peer.module.split(".")[0]) is None:
        missing(name)

    def fit(tol):
        return peer.fit(_quadratic(X), y, tol)

    race(f"expanded, {name}", fit, peer.first_tol, distance, QUALITY)


@pytest.mark.case("reference-polynomial")
@pytest.mark.parametrize("name", [OURS, "reference"])
def test_expansion(name, shrink, measure):
    """Each side expands every row and keeps none, as a pass of a fit does."""
    X = workloads.dense(20_000 // shrink, 30)[0]
    if name != OURS:
        plain = X.tolist()
        measure(name, lambda: sum(len(polynomial_basis(row)) for row in plain), is_rival=True)
        return
    with Pool() as pool:
        rows = MemoryRows(fd.basis.Polynomial(2).fit(X)._over(as_storage(X, pool)), pool)
        call = partial(
            rows.reduce, lambda: ([],), lambda sums, block: sums[0].append(block.X.dense().size)
        )
        assert sum(call()[0]) == _quadratic(X).size
        measure(name, call)
