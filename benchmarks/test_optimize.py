"""Conjugate gradient on a dense kernel matrix, beside SciPy and beside its pure-Python twin."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
import workloads
from report import OURS

from fastdisc.optimize import cg
from fastdisc.reference._optimize import cg as plain_cg

_RTOL = 1e-8
_SOLVERS = {
    OURS: lambda A, b: cg(A, b).x,
    "SciPy cg": lambda A, b: scipy.sparse.linalg.cg(A, b, rtol=_RTOL)[0],
    "SciPy Cholesky": lambda A, b: scipy.linalg.cho_solve(scipy.linalg.cho_factor(A), b),
}


def _residual(A, b, x):
    return float(np.linalg.norm(b - A @ x) / np.linalg.norm(b))


def _measure(measure, name, A, b, call):
    cg(*workloads.spd(20))  # compiles
    row = measure(name, call, distance=partial(_residual, A, b), is_rival=name != OURS)
    assert row.distance <= _RTOL


@pytest.fixture(scope="module")
def system(shrink):
    return workloads.spd(6000 // shrink)


@pytest.mark.case("cg")
@pytest.mark.parametrize("name", _SOLVERS)
def test_dense(name, system, measure):
    _measure(measure, name, *system, partial(_SOLVERS[name], *system))


@pytest.mark.case("reference-cg")
@pytest.mark.parametrize("name", [OURS, "reference"])
def test_beside_the_reference(name, shrink, measure):
    A, b = workloads.spd(1000 // shrink)
    plain = partial(plain_cg, A.tolist(), b.tolist())
    _measure(measure, name, A, b, partial(_SOLVERS[OURS], A, b) if name == OURS else plain)
