"""Other libraries' logistic regression at C = 1, as functions of the data and a tolerance."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple


class Peer(NamedTuple):
    module: str
    #: Takes the module, the number of rows and the tolerance, and gives an estimator.
    make: Callable
    #: A tolerance that is too loose, from which the search starts.
    first_tol: float = 0.03

    def fit(self, X, y, tol):
        return self.make(import_module(self.module), len(y), tol).fit(X, y)


def _scikit_learn(solver, module, n_rows, tol):
    return module.LogisticRegression(solver=solver, tol=tol, max_iter=2000)


def _liblinear(module, n_rows, tol):
    """It penalises the intercept, which a large scale makes negligible."""
    return module.LogisticRegression(solver="liblinear", tol=tol, intercept_scaling=100)


def _glum(module, n_rows, tol):
    return module.GeneralizedLinearRegressor(
        family="binomial", alpha=1 / n_rows, l1_ratio=0, gradient_tol=tol
    )


def _snap_ml(module, n_rows, tol):
    return module.LogisticRegression(
        regularizer=1, fit_intercept=True, tol=tol, n_jobs=os.cpu_count(), random_state=0
    )


PEERS = {
    **{
        solver: Peer("sklearn.linear_model", partial(_scikit_learn, solver))
        for solver in ("lbfgs", "newton-cg", "newton-cholesky")
    },
    "liblinear": Peer("sklearn.linear_model", _liblinear),
    "Intel lbfgs": Peer("sklearnex.linear_model", partial(_scikit_learn, "lbfgs"), 300),
    "glum": Peer("glum", _glum, 0.3),
    "Snap ML": Peer("snapml", _snap_ml),
}
