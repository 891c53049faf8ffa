"""The squared hinge's minimum by other means: Newton steps by QR, with an exact line search."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import solve_triangular


def signs(y):
    """A row for each output."""
    own = np.unique(y)[:, None] == y
    return 2.0 * own[len(own) == 2 :] - 1


def objective(X, y, coef, intercept, C, weight=1.0):
    slack = np.maximum(1 - signs(y) * (X @ coef.T + intercept).T, 0)
    return float((weight * slack**2).sum() + (coef**2).sum() / (2 * C))


def dual_bound(X, y, coef, intercept, C):
    """A lower bound on the minimum, from the multipliers that these weights imply."""
    bound = 0.0
    for t, w, b in zip(signs(y), coef, intercept, strict=True):
        alpha = 2 * np.maximum(1 - t * (X @ w + b), 0)
        own, rest = alpha[t > 0].sum(), alpha[t < 0].sum()
        alpha *= min(own, rest) / np.where(t > 0, own, rest)
        bound += (alpha - alpha**2 / 4).sum() - C / 2 * ((X.T @ (alpha * t)) ** 2).sum()
    return bound


def minimum(X, y, C, weight=None):
    X = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    Z = np.column_stack([X - np.median(X, axis=0), np.ones(len(X))])
    weight = np.ones(len(X)) if weight is None else weight
    ridge = np.append(np.full(X.shape[1], 1 / (2 * C)), 0)
    return sum(_one_minimum(Z * t[:, None], weight, ridge) for t in signs(y))


def _one_minimum(Z, weight, ridge):
    """Ends when the rows inside the margin are those that the last solve assumed."""
    w, lowest = np.zeros(Z.shape[1]), np.inf
    for _ in range(500):
        slack = 1 - Z @ w
        inside = slack > 0
        rows = np.c_[Z[inside], np.ones(inside.sum())] * np.sqrt(weight[inside, None])
        penalty = np.c_[np.diag(np.sqrt(ridge + 1e-200)), 0 * ridge]
        R = np.linalg.qr(np.vstack([rows, penalty]), mode="r")[: len(w)]
        step = solve_triangular(R[:, :-1], R[:, -1]) - w
        change = Z @ step
        is_last = ((slack > change) == inside).all()
        low, high = 0.0, 1.0
        for _ in range(0 if is_last else 60):
            middle = (low + high) / 2
            pull = weight * np.maximum(slack - middle * change, 0) @ change
            is_downhill = pull > ridge * (w + middle * step) @ step
            low, high = (middle, high) if is_downhill else (low, middle)
        w = w + high * step
        lowest = min(lowest, weight @ np.maximum(1 - Z @ w, 0) ** 2 + ridge @ w**2)
        if is_last:
            break
    return float(lowest)
