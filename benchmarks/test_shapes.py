"""A sweep of shapes, each beside scikit-learn's fastest setting of equal quality."""

import math
import multiprocessing
import signal
import time
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import workloads
from report import OURS
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import fastdisc as fd

QUALITY = 1e-6
#: A peer is cut off after this many times our time.
PATIENCE = 2
_TOLERANCES = 10 ** (-np.arange(2, 23) / 2)
_SECONDS_OF_REPEATS, _ROUNDS = 0.3, (2, 100)
# One factorisation of a larger Hessian outlasts every cut-off here, and cannot be interrupted.
_MOST_CHOLESKY_PARAMETERS = 3000
_COMPILED_LOOPS, _START_OF_CHILD = ("sag", "saga", "liblinear"), 0.03
_LAYOUTS = {
    "": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}


class Shape(NamedTuple):
    rows: int
    columns: int
    classes: int = 2
    C: float = 1.0
    #: "raw" and "plain" are dense columns on many scales, and uncorrelated ones.
    kind: str = ""
    layout: str = ""

    def __str__(self):
        classes = f"K={self.classes}" * (self.classes > 2)
        parts = (classes, f"C={self.C:g}" * (self.C != 1), self.kind, self.layout)
        return " ".join([f"{self.rows}x{self.columns}", *filter(None, parts)])


SHAPES = (
    Shape(50, 2),
    Shape(50, 20, C=1e4),
    Shape(150, 4, 3),
    Shape(1000, 20, layout="frame"),
    Shape(2000, 64, 10),
    Shape(5000, 100, kind="plain"),
    Shape(5_000_000, 2),
    Shape(100_000, 50, kind="raw"),
    Shape(5000, 500),
    Shape(5000, 500, kind="plain"),
    Shape(50, 10_000),
    Shape(500, 10_000),
    Shape(500, 2000, C=1e4),
    Shape(200, 2000, 5),
    Shape(1000, 50, C=1e-4),
    Shape(100_000, 100, C=1e-4),
    Shape(5000, 1000, C=1e-4),
    Shape(20_000, 50, 10, C=1e-4),
    Shape(100_000, 100, C=1e4),
    Shape(5000, 20, 50),
    Shape(4000, 20, 200),
    Shape(20_000, 1_000_000, kind="sparse"),
    Shape(2000, 20_000, kind="sparse"),
    Shape(10_000, 30_000, C=1e4, kind="sparse"),
    Shape(5000, 10_000, 20, kind="sparse"),
    Shape(4000, 60_000, 20, C=100, kind="sparse"),
    Shape(100_000, 100, layout="float32"),
    Shape(100_000, 100, layout="Fortran"),
    Shape(100_000, 100, layout="frame"),
)


def _data(shape, shrink):
    rng = np.random.default_rng(0)
    n, d = max(shape.rows // shrink, 50), shape.columns
    if shape.kind == "sparse":
        X = workloads.sparse(n, d)[0]
    elif shape.kind == "plain":
        X = rng.standard_normal((n, d))
    elif d > 1000:  # a full covariance would take longer to make than all the fits
        X = rng.standard_normal((n, d)) + workloads.dense(n, 50)[0] @ rng.normal(0, 0.2, (50, d))
    else:
        X, y = workloads.dense(n, d, shape.classes, raw=shape.kind == "raw")
        return X, np.unique(y, return_inverse=True)[1]
    scores = X @ rng.standard_normal((d, shape.classes))
    scores = (scores - scores.mean(axis=0)) * 3 / scores.std()
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X, np.unique(y, return_inverse=True)[1]


def _distance_function(X, y, C):
    """A model's relative distance from the minimum, which is confirmed in NumPy alone."""
    X = X if sp.issparse(X) else np.asarray(X, float)
    tight = fd.LogisticRegression(C=C, tol=1e-16).fit(X, y)
    coef = tight.coef_
    lowest = workloads.logistic_objective(X, y, coef, tight.intercept_, C)
    scores = X @ coef.T + tight.intercept_
    p = expit(scores) if len(coef) == 1 else softmax(scores, axis=1)
    errors = p - (y[:, None] == np.arange(y.max() + 1)[-len(coef) :])
    gradient = np.vstack([X.T @ errors + coef.T / C, errors.sum(axis=0)])
    # The penalty alone gives each coefficient a curvature of 1 / C.
    room = C * (gradient[:-1] ** 2).sum() + (gradient[-1] ** 2 / (p * (1 - p)).sum(axis=0)).sum()
    if len(coef) == 1 and X.shape[1] <= 100:  # which is too little to judge raw columns by
        roots = np.c_[X, np.ones(len(X))] * np.sqrt(p * (1 - p))
        hessian = roots.T @ roots + np.diag([1 / C] * X.shape[1] + [0])
        room = np.vdot(gradient, np.linalg.solve(hessian, gradient))
    assert room < QUALITY / 100 * lowest
    return lambda m: workloads.logistic_objective(X, y, m.coef_, m.intercept_, C) / lowest - 1


@contextmanager
def _cut_off_after(seconds):
    def stop(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _once(model, X, y, limit=0):
    """Seconds for a fit, or inf if it takes more than a `limit` other than 0."""
    started = time.perf_counter()
    try:
        with _cut_off_after(limit):
            model.fit(X, y)
    except TimeoutError:
        return math.inf
    return time.perf_counter() - started


def _best_time(model, X, y):
    first = _once(model, X, y)
    rounds = int(np.clip(_SECONDS_OF_REPEATS / first, *_ROUNDS))
    return min(first, *(_once(model, X, y) for _ in range(rounds)))


def _peers(shape):
    solvers = ["lbfgs", "newton-cg", "sag", "saga"]
    if shape.columns * (shape.classes if shape.classes > 2 else 1) <= _MOST_CHOLESKY_PARAMETERS:
        solvers.insert(2, "newton-cholesky")
    if shape.classes == 2:
        solvers.append("liblinear")
    # liblinear penalises the intercept, unless that is scaled out of the penalty's reach.
    common = {"C": shape.C, "max_iter": 10_000, "intercept_scaling": 100, "random_state": 0}
    return [LogisticRegression(solver=solver, **common) for solver in solvers]


def _once_in_a_child(model, X, y, limit):
    """Like `_once`, for a loop that only the end of its process can stop."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send((_once(model, X, y), vars(model))))
    child.start()
    seconds, fitted = receiver.recv() if receiver.poll(limit + _START_OF_CHILD) else (math.inf, {})
    child.kill()
    child.join()
    vars(model).update(fitted)
    return seconds


def _loosest(peer, X, y, distance, limit):
    """Bisects for the loosest tolerance that reaches the quality in time; None if none does."""
    once = _once_in_a_child if peer.solver in _COMPILED_LOOPS else _once
    found, low, high = None, 0, len(_TOLERANCES)
    while low < high:
        middle = (2 * low + high) // 3  # a loose fit is the cheaper to try
        if once(peer.set_params(tol=_TOLERANCES[middle]), X, y, limit) == math.inf:
            high = middle
        elif distance(peer) <= QUALITY:
            found, high = _TOLERANCES[middle], middle
        else:
            low = middle + 1
    return found


@pytest.mark.case("shapes")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shape(shape, shrink, note, missing):
    if not hasattr(signal, "setitimer"):
        missing(f"{shape}: a timer to cut peers off")
    X, y = _data(shape, shrink)
    X = _LAYOUTS[shape.layout](X)
    distance = _distance_function(X, y, shape.C)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = fd.LogisticRegression(C=shape.C).fit(X, y)
    has_warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    assert distance(ours) <= QUALITY or has_warned
    seconds = _best_time(ours, X, y)
    note(f"{shape}: {OURS}", seconds, distance(ours))

    LogisticRegression(max_iter=1).fit(X, y)  # a cut-off must not land in a first import
    best = (PATIENCE * seconds, f"scikit-learn, over {PATIENCE}x", None)
    for peer in _peers(shape):
        limit = 1.2 * best[0] + 0.01  # a lone fit is often held up
        if tol := _loosest(peer, X, y, distance, limit):
            taken = _best_time(peer.set_params(tol=tol), X, y)
            if taken < best[0]:
                best = (taken, f"{peer.solver}, tol={tol:.0e}", distance(peer))
    note(f"{shape}: {best[1]}", best[0], best[2], is_rival=True)
