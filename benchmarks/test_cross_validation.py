"""Ten values of C in five folds, and the final fit, beside scikit-learn's fastest solver here."""

from functools import lru_cache, partial

import numpy as np
import pytest
import workloads
from report import OURS
from scipy.special import expit
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

import fastdisc as fd

QUALITY = 1e-6
# The peer's default. One fit is long, so no other tolerance is tried.
_PEER_TOL = 1e-4


@lru_cache(maxsize=1)
def _problem(shrink):
    return workloads.dense(200_000 // shrink)


def _distance(X, y, model):
    """The worst relative excess over its minimum among all the fits, judged in NumPy alone."""
    final = np.append(model.coef_, model.intercept_)
    excesses = _excesses(X, y, [model.C_], [final])
    for (train, _), paths in zip(StratifiedKFold().split(X, y), model.coefs_paths_, strict=True):
        excesses += _excesses(X[train], y[train], model.Cs_, paths[0, :, 0])
    return max(excesses)


def _excesses(X, y, Cs, points):
    """What a Newton step would gain at each point, which near a minimum is all that is left."""
    design, excesses = np.c_[X, np.ones(len(X))], []
    for C, x in zip(Cs, points, strict=True):
        p, penalty = expit(design @ x), np.append(np.full(X.shape[1], 1 / C), 0)
        gradient = (p - y) @ design + penalty * x
        roots = design * np.sqrt(p * (1 - p))[:, None]
        gain = gradient @ np.linalg.solve(roots.T @ roots + np.diag(penalty), gradient) / 2
        excesses.append(gain / workloads.logistic_objective(X, y, x[:-1], x[-1], C))
    return excesses


@pytest.mark.case("cross-validation")
def test_ours(shrink, measure):
    X, y = _problem(shrink)
    fit = partial(fd.LogisticRegressionCV().fit, X, y)
    fit()
    assert measure(OURS, fit, distance=partial(_distance, X, y)).distance < QUALITY


@pytest.mark.case("cross-validation")
def test_peer(shrink, measure):
    X, y = _problem(shrink)
    peer = LogisticRegressionCV(
        l1_ratios=(0.0,),
        scoring="neg_log_loss",
        solver="newton-cholesky",
        tol=_PEER_TOL,
        use_legacy_attributes=False,
    )
    # A tighter tolerance could only slow it, so it is a rival even if it stops short.
    name, distance = f"newton-cholesky, tol={_PEER_TOL:.0e}", partial(_distance, X, y)
    measure(name, partial(peer.fit, X, y), distance=distance, is_rival=True)
