"""Whole fits with default settings, beside each peer at its loosest setting of equal quality."""

import gzip
import os
import timeit
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import workloads
from peers import PEERS
from report import OURS
from scipy.special import expit, softmax

import fastdisc as fd

QUALITY = 1e-6
_FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _fashion(shrink):
    images, labels = (
        np.frombuffer(gzip.decompress((_FASHION / name).read_bytes()), np.uint8, offset=header)
        for name, header in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 784)[::shrink] / 255, labels[::shrink].astype(np.int64)


class Case(NamedTuple):
    make: object
    peers: tuple[str, ...]
    peer_quality: float = QUALITY


CASES = {
    "logistic": Case(
        lambda shrink: workloads.dense(1_000_000 // shrink),
        ("glum", "newton-cholesky", "Intel lbfgs"),
    ),
    "raw": Case(
        lambda shrink: workloads.dense(1_000_000 // shrink, raw=True), ("glum", "newton-cholesky")
    ),
    "softmax": Case(
        lambda shrink: workloads.dense(200_000 // shrink, 100, 10), ("newton-cg", "Intel lbfgs")
    ),
    # No peer reaches the usual quality here in reasonable time.
    "fashion": Case(_fashion, ("newton-cg",), peer_quality=3e-3),
    "sparse": Case(
        lambda shrink: workloads.sparse(400_000 // shrink), ("Snap ML", "lbfgs", "newton-cg")
    ),
    "small": Case(lambda shrink: workloads.dense(500, 10), ("lbfgs", "newton-cholesky")),
}


@lru_cache(maxsize=1)
def _problem(case, shrink):
    """The data, and a function that gives a model's relative distance from the minimum."""
    X, y = CASES[case].make(shrink)
    tight = fd.LogisticRegression(tol=1e-16).fit(X, y)
    lowest = workloads.logistic_objective(X, y, tight.coef_, tight.intercept_)
    assert _room_below(X, y, tight.coef_, tight.intercept_) < 1e-10 * lowest

    def distance(model):
        return workloads.logistic_objective(X, y, model.coef_, model.intercept_) / lowest - 1

    return X, y, distance


def _room_below(X, y, coef, intercept):
    """How much lower the objective could go, judged in NumPy alone."""
    scores = X @ coef.T + intercept
    p = expit(scores) if len(coef) == 1 else softmax(scores, axis=1)
    errors = p - np.eye(y.max() + 1)[y, -len(coef) :]
    gradient = np.vstack([X.T @ errors + coef.T, errors.sum(axis=0)]).ravel()
    if len(coef) > 1 or not isinstance(X, np.ndarray):
        return gradient @ gradient / 2  # the penalty alone gives a curvature of 1
    roots = np.c_[X, np.ones(len(X))] * np.sqrt(p * (1 - p))
    hessian = roots.T @ roots + np.diag([1] * X.shape[1] + [0])
    return gradient @ np.linalg.solve(hessian, gradient) / 2


@pytest.mark.parametrize(
    ("case", "name"),
    [
        pytest.param(case, name, marks=pytest.mark.case(case))
        for case, (_, peers, _) in CASES.items()
        for name in (OURS, *(["X @ w"] if case == "logistic" else []), *peers)
    ],
)
def test_fit(case, name, shrink, measure, race, curve, missing):
    if case == "fashion" and not _FASHION.is_dir():
        missing(f"Fashion-MNIST, for {name}")
    if name in PEERS and find_spec(PEERS[name].module.split(".")[0]) is None:
        missing(name)
    X, y, distance = _problem(case, shrink)
    iterations = 20 if case == "small" else 1
    if name == "X @ w":
        measure(name, partial(np.matmul, X, np.ones(X.shape[1])))
    elif name == OURS:
        fit = partial(fd.LogisticRegression().fit, X, y)
        fit()
        assert measure(name, fit, distance=distance, iterations=iterations).distance < QUALITY
        for tol in (1e-2, 1e-4, 1e-6, 1e-8, 1e-10) if case == "logistic" else ():
            fit = partial(fd.LogisticRegression(tol=tol).fit, X, y)
            curve(name).append((min(timeit.repeat(fit, number=1, repeat=3)), distance(fit())))
    else:
        fit, quality = partial(PEERS[name].fit, X, y), CASES[case].peer_quality
        options = {"iterations": iterations, "gives_up": case not in ("logistic", "small")}
        race(name, fit, PEERS[name].first_tol, distance, quality, **options)
