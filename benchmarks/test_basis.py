"""A degree-2 fit beside peers that build the expanded matrix, and the expansion beside its twin."""

from functools import partial

import pytest
import workloads
from peers import lineup
from problems import problem_of
from report import OURS
from sklearn.preprocessing import PolynomialFeatures
from tolerances import QUALITY

import fastdisc as fd
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc.reference._basis import polynomial_basis


def _quadratic(X):
    return PolynomialFeatures(2, include_bias=False).fit_transform(X)


@pytest.mark.case("degree-2")
def test_fit(shrink, contest):
    X, y = workloads.dense(200_000 // shrink, 30)
    fit = partial(fd.LogisticRegression(basis=fd.basis.Polynomial(2)).fit, X, y)
    problem = problem_of(_quadratic(X), y)._replace(fit=fit, encode=partial(_quadratic, X))
    peers = lineup({"newton-cholesky": 1e-3, "glum": None})
    assert contest(problem, peers, input_bytes=problem.X.nbytes) < QUALITY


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
