"""One basis of each form over four positive columns, beside the same written with the reference."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp

from fastdisc import basis
from fastdisc.reference import _basis as twins

NAMES = ["a", "b", "c", "d"]
_POINTS = [[0.0, 1.0, 0.5, 2.0], [1.0, 1.0, 1.0, 0.0], [2.0, 0.0, 0.3, 1.0]]
_DIRECTIONS = [[1.0, -1.1, 0.0, 0.0], [0.3, 0.7, -1.3, 0.9]]


def ratio_and_largest(X):
    return np.c_[X[:, 0] / (1 + X[:, 1]), X.max(axis=1)]


CASES = {
    "quadratic": (basis.Polynomial(2), twins.polynomial_basis),
    "cubic": (
        basis.Polynomial(3, columns=[2, 0]),
        lambda x: twins.polynomial_basis([x[2], x[0]], 3),
    ),
    "interactions": (
        basis.Polynomial(3, interaction_only=True),
        lambda x: twins.polynomial_basis(x, 3, True),
    ),
    "bumps": (basis.Gaussian(_POINTS, 3.0), lambda x: twins.gaussian_basis(x, _POINTS, 3.0)),
    "bumps by column": (basis.Gaussian([0, 1.5]), lambda x: twins.gaussian_basis(x, [0, 1.5])),
    "sine": (basis.Sine([1, 2.5]), lambda x: twins.sine_basis(x, [1, 2.5])),
    "log": (basis.Log(0.5), lambda x: twins.log_basis(x, 0.5)),
    "steps": (basis.Threshold([0, 1]), lambda x: twins.threshold_basis(x, [0, 1])),
    "oblique steps": (
        basis.Threshold([0.01, 0.51], _DIRECTIONS),
        lambda x: twins.threshold_basis(x, [0.01, 0.51], _DIRECTIONS),
    ),
    "function": (basis.Function(ratio_and_largest), lambda x: [x[0] / (1 + x[1]), max(x)]),
    "concat": (
        basis.Concat(
            [basis.Polynomial(1), basis.Concat([basis.Log(1, columns=[1]), basis.Sine()])],
            columns=slice(1, None),
        ),
        lambda x: x[1:] + twins.log_basis([x[2]], 1) + twins.sine_basis(x[1:]),
    ),
}

CONTAINERS = {
    "dense": np.asarray,
    "Fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES, orient="row"),
}


def table(n=120, classes=2, seed=0):
    """A quarter of the values are 0, and float32 holds them all exactly."""
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 129, (n, 4)) / 64 * (rng.random((n, 4)) < 0.75)
    merit = X[:, 0] * X[:, 1] - X[:, 2] + rng.logistic(0, 0.4, n)
    return X, np.quantile(merit, np.arange(1, classes) / classes).searchsorted(merit)


def expanded(case, X):
    return np.array([CASES[case][1](row) for row in X.tolist()])
