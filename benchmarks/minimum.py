"""The minimum of the ridge logistic objective at C = 1, confirmed in NumPy alone."""

import numpy as np
import scipy.sparse as sp
import workloads
from scipy.special import expit, softmax


def room_below(X, y, coef, intercept):
    """How much lower the objective could go: half the gradient's square over the curvature."""
    scores = X @ coef.T + intercept
    p = expit(scores) if len(coef) == 1 else softmax(scores, axis=1)
    errors = p - np.eye(y.max() + 1)[y, -len(coef) :]
    gradient = np.vstack([X.T @ errors + coef.T, errors.sum(axis=0)])
    if len(coef) == 1 and not sp.issparse(X):
        roots = np.c_[X, np.ones(len(X))] * np.sqrt(p * (1 - p))
        hessian = roots.T @ roots + np.diag([1] * X.shape[1] + [0])
        return gradient[:, 0] @ np.linalg.solve(hessian, gradient[:, 0]) / 2
    # The penalty alone gives a curvature of 1. A column of large numbers has arbitrary units,
    # so it is credited with a millionth of its own curvature too.
    curvature = np.ones_like(gradient)
    if (large := np.flatnonzero(_dense(abs(X).max(axis=0)).ravel() > 1)).size:
        squares = sp.csr_array(X[:, large]).power(2)
        curvature[large] += 1e-6 * (squares.T @ (p * (1 - p)))
    return (gradient**2 / curvature).sum() / 2


def _dense(X):
    return X.toarray() if sp.issparse(X) else X


def distance_from(X, y, coef, intercept):
    """Checks that these weights are the minimum, and gives others' relative distance from it."""
    lowest = workloads.logistic_objective(X, y, coef, intercept)
    assert room_below(X, y, coef, intercept) < 1e-10 * lowest
    return lambda *weights: workloads.logistic_objective(X, y, *weights) / lowest - 1
