"""Ranking data, and the ranker's objective and minimum on explicit pair differences."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit


def graded(n=120, d=4, per_query=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    merit = X @ rng.normal(size=d) / np.sqrt(d) + rng.normal(size=n)
    return X, np.digitize(merit, [-1, 0, 1]).astype(float), np.arange(n) // per_query


def pairs_of(y, qid):
    lists = (np.flatnonzero(qid == id_) for id_ in np.unique(qid))
    return np.concatenate([rows[np.argwhere(y[rows, None] > y[rows])] for rows in lists])


def differences(X, y, qid):
    winners, losers = pairs_of(y, qid).T
    X = X.toarray() if sp.issparse(X) else X.astype(float)
    return X[winners] - X[losers]


def terms(leads, loss):
    """Each pair's loss, and its first two derivatives by the lead."""
    if loss == "logistic":
        return np.logaddexp(0, -leads), -expit(-leads), expit(leads) * expit(-leads)
    z = np.maximum(1 - leads, 0)
    return z * z, -2 * z, 2.0 * (z > 0)


def objective(D, w, C=1.0, loss="squared_hinge"):
    return terms(D @ w, loss)[0].sum() + w @ w / (2 * C)


def minimum(D, C=1.0, loss="squared_hinge", start=None):
    """By Newton steps, each solved with the Hessian scaled to a unit diagonal."""
    w = np.zeros(D.shape[1]) if start is None else start
    value = objective(D, w, C, loss)
    for _ in range(300):
        _, slopes, curvatures = terms(D @ w, loss)
        gradient = D.T @ slopes + w / C
        H = D.T @ (D * curvatures[:, None]) + np.eye(len(w)) / C
        scale = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1))
        step = -np.linalg.lstsq(H / scale / scale[:, None], gradient / scale, 1e-15)[0] / scale
        for length in 0.5 ** np.arange(60):
            if (trial := objective(D, w + length * step, C, loss)) < value:
                break
        else:
            return value
        w, value = w + length * step, trial
    raise AssertionError("Newton's method did not finish.")


def excess(model, D):
    """How far the model's objective is above the minimum, relative to it."""
    lowest = minimum(D, model.C, model.loss)
    # An outlier's pairs can stall Newton's method from zero, so it also starts from the model.
    lowest = min(lowest, minimum(D, model.C, model.loss, model.coef_))
    return objective(D, model.coef_, model.C, model.loss) / lowest - 1
