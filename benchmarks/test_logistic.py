"""Whole fits with default settings, beside each peer at its loosest setting of equal quality."""

import timeit
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import real_tables
import workloads
from peer_process import take_turn
from peers import lineup
from problems import problem_of
from report import OURS
from tolerances import QUALITY

import fastdisc as fd


def _fashion(shrink):
    X, y, _ = real_tables.fashion()
    return np.ascontiguousarray(X[::shrink]), y[::shrink]


class Case(NamedTuple):
    make: object
    #: Each peer, and a tolerance near that which it needs.
    peers: dict[str, float | None]
    peer_quality: float = QUALITY


CASES = {
    "logistic": Case(
        lambda shrink: workloads.dense(1_000_000 // shrink),
        {"newton-cholesky": 0.03, "glum": 0.3, "Intel lbfgs": 300},
    ),
    "raw": Case(
        lambda shrink: workloads.dense(1_000_000 // shrink, raw=True),
        {"newton-cholesky": 0.03, "glum": 0.3},
    ),
    "softmax": Case(
        lambda shrink: workloads.dense(200_000 // shrink, 100, 10),
        {"Intel lbfgs": 1, "newton-cg": None},
    ),
    # No peer reaches the usual quality here in reasonable time.
    "fashion": Case(_fashion, {"newton-cg": 3e-4}, peer_quality=3e-3),
    "sparse": Case(
        lambda shrink: workloads.sparse(400_000 // shrink),
        dict.fromkeys(["multi-core LIBLINEAR", "Snap ML", "lbfgs", "newton-cg"]),
    ),
    "small": Case(
        lambda shrink: workloads.dense(500, 10), dict.fromkeys(["lbfgs", "newton-cholesky"])
    ),
}


@lru_cache(maxsize=1)
def _contested(case, shrink):
    return problem_of(*CASES[case].make(shrink))


def _problem(case, shrink):
    """The data, and a function that gives a model's relative distance from the minimum."""
    X, y, distance, *_ = _contested(case, shrink)
    return X, y, lambda model: distance(model.coef_, model.intercept_)


@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in CASES])
def test_fit(case, shrink, contest, measure, missing):
    try:
        problem = _contested(case, shrink)
    except FileNotFoundError:
        missing("Fashion-MNIST")
    if case in ("logistic", "raw"):
        measure("X @ w", partial(np.matmul, problem.X, np.ones(problem.X.shape[1])))
    # The plot follows slower peers for longer.
    options = {"slack": 4} if case == "logistic" else {}
    _, peers, quality = CASES[case]
    assert contest(problem, lineup(peers), quality=quality, **options) < QUALITY


@pytest.mark.case("logistic")
def test_curve(shrink, curve):
    X, y, distance = _problem("logistic", shrink)
    for tol in (1e-2, 1e-4, 1e-6, 1e-8, 1e-10):
        fit = partial(fd.LogisticRegression(tol=tol).fit, X, y)
        curve(OURS).append((min(timeit.repeat(fit, number=1, repeat=3)), distance(fit())))


@pytest.mark.case("layouts")
def test_layouts(shrink, note):
    """The same numbers as a C array, in Fortran order and as frames, timed in turns."""
    X, y, distance = _problem("logistic", shrink)
    inputs = {
        "a C array": X,
        "Fortran order": np.asfortranarray(X),
        "a frame": pd.DataFrame(X, copy=True),
        # As read_csv leaves it: each column is an array of its own.
        "a frame of columns": pd.DataFrame(dict(enumerate(map(np.array, X.T))), copy=False),
    }

    def turn(rows):
        return take_turn(lambda: (fd.LogisticRegression().fit(rows, y), None))

    rounds = [{name: turn(rows) for name, rows in inputs.items()} for _ in range(6)]
    for name, (_, model) in rounds[0].items():
        found = distance(model)
        assert found < QUALITY
        note(name, min(turns[name][0] for turns in rounds), found)
