"""Independent minima for the tests, in NumPy and SciPy alone."""

import hashlib
import pickle

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.special import log_softmax

_MINIMA = {}


def log_probabilities(scores):
    scores = np.c_[np.zeros(len(scores)), scores] if scores.shape[1] == 1 else scores
    # NumPy sums over a row's few classes many times faster in Fortran order.
    return np.ascontiguousarray(log_softmax(np.asfortranarray(scores), 1))


def objective(X, y, coef, intercept, C=1.0, weight=1.0):
    """For labels 0 to K - 1."""
    logs = log_probabilities(X @ coef.T + intercept)
    return -(weight * logs[np.arange(len(y)), y]).sum() + (coef**2).sum() / (2 * C)


def minimum(X, y, C=1.0, weight=1.0, fit_intercept=True, must_finish=True):
    """The least objective, by damped Newton steps on the whole Hessian.

    It stops only when no step of any length lowers the objective, and never on an estimate, so
    it walks through the plateaus that outliers make. Huge values in collinear columns can
    defeat it; without `must_finish` it then returns its best objective, which is only a ceiling.
    """
    X = X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)
    # Many tests give the same problem to each solver, start and container in turn.
    problem = X, y, C, weight, fit_intercept
    if (key := hashlib.sha256(pickle.dumps(problem)).digest()) not in _MINIMA:
        _MINIMA[key] = _newton(*problem)
    best, has_finished = _MINIMA[key]
    assert has_finished or not must_finish, "the independent solver did not finish"
    return best


def _newton(X, y, C, weight, fit_intercept):
    """The best objective, and whether no step could lower it."""
    Z = np.c_[X - np.median(X, axis=0), np.ones(len(X))] if fit_intercept else X
    n_outputs = 1 if y.max() == 1 else y.max() + 1
    weight = np.broadcast_to(weight, len(y))
    penalty = np.tile(np.arange(Z.shape[1]) < X.shape[1], n_outputs) / C
    targets = np.eye(y.max() + 1)[y]

    def value(w):
        return objective(Z, y, w.reshape(n_outputs, -1), 0, np.inf, weight) + penalty @ w**2 / 2

    w = np.zeros(len(penalty))
    best, idle = value(w), 0
    for _ in range(300):
        logs = log_probabilities(Z @ w.reshape(n_outputs, -1).T)
        p, not_p = np.exp(logs)[:, -n_outputs:], -np.expm1(logs)[:, -n_outputs:]
        errors = np.where(targets[:, -n_outputs:], -not_p, p)
        gradient = ((weight[:, None] * errors).T @ Z).ravel() + penalty * w
        blocks = [[None] * n_outputs for _ in range(n_outputs)]
        for k in range(n_outputs):
            for m in range(k + 1):
                curvature = weight * p[:, k] * (not_p[:, k] if k == m else -p[:, m])
                blocks[k][m] = blocks[m][k] = Z.T @ (curvature[:, None] * Z)
        hessian = np.block(blocks) + np.diag(penalty)
        unit = 1 / np.sqrt(np.where(hessian.diagonal() > 1e-200, hessian.diagonal(), np.inf))
        eigenvalues, vectors = scipy.linalg.eigh(hessian * unit * unit[:, None])
        step = -unit * (vectors @ (vectors.T @ (unit * gradient) / np.maximum(eigenvalues, 1e-13)))
        for length in 0.5 ** np.arange(100):
            if (trial := value(w + length * step)) <= best:
                idle = idle + 1 if trial > best * (1 - 1e-14) else 0
                w, best = w + length * step, trial
                break
        else:
            idle += 1
        if idle == 3:
            return best, True
    return best, False


def excess(model, X, y, C=1.0, weight=1.0, lowest=None):
    """How far the model's objective is from the minimum, relative to it."""
    if lowest is None:
        lowest = minimum(X, y, C, weight, model.fit_intercept)
    return abs(objective(X, y, model.coef_, model.intercept_, C, weight) - lowest) / lowest


def newton_decrement(X, y, coef, intercept):
    """For two classes at C = 1: the gap that Newton's method expects, by SciPy's CG on sparse X."""
    Z = sp.hstack([X, np.ones((len(y), 1))], format="csr")
    p = np.exp(log_probabilities(X @ coef.T + intercept))
    gradient = Z.T @ (p[:, 1] - y) + np.append(coef, 0)
    hessian = Z.T @ sp.diags_array(p.prod(axis=1)) @ Z + sp.diags_array(
        np.append(np.ones(coef.size), 0)
    )
    unit = sp.diags_array(hessian.diagonal() ** -0.5)
    step, failed = scipy.sparse.linalg.cg(unit @ hessian @ unit, unit @ gradient, rtol=1e-6)
    assert not failed
    return unit @ gradient @ step / 2
