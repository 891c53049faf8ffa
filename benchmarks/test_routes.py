"""Each special route of the solver beside the same fit without it. See `_training/routes.py`."""

import math
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import workloads

import fastdisc as fd
from fastdisc._training import routes

Logit, Squares = fd.LogisticRegression, fd.LeastSquaresClassifier
Lasso, NEVER = partial(Logit, l1_ratio=1), (10**9, 10**9)


def _wide(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    return X, X @ rng.normal(size=d) > 0


def _counts(n, d, has_number=False):
    """Raw word counts of documents of very different lengths, perhaps beside one large number."""
    rng, (X, y) = np.random.default_rng(0), workloads.sparse(n, d)
    X = sp.diags_array(30 * rng.lognormal(size=n)) @ X
    X.data = np.ceil(X.data)
    return sp.hstack([X, rng.uniform(0, 1e5, (n, int(has_number)))], format="csr"), y


def _repeated(n):
    X, y = workloads.clicks(n)
    return X[["department", "device", "slot"]], y


#: For each route: an estimator, its data, and the thresholds that turn the route off.
CASES = {
    "normal-equations": (
        Squares(),
        partial(workloads.dense, 200_000, 100, 10),
        {"NORMAL_EQUATIONS_MOST_PASSES": 0, "UNNOTICED_COST": 0},
    ),
    "merged-rows": (Logit(), partial(_repeated, 300_000), {"MERGE_MOST_DISTINCT": 0}),
    "support-vectors": (
        fd.LinearSVC(),
        partial(_counts, 800, 60_000),
        {"SUPPORT_LEAST_STIFFNESS": math.inf},
    ),
    "span": (Logit(C=1e4), partial(_wide, 500, 2000), {"SPAN_MOST_ROWS": 0}),
    "score-space": (
        Logit(C=100),
        partial(workloads.sparse, 4000, 60_000),
        {"SCORES_LEAST_STIFFNESS": math.inf},
    ),
    "newton": (
        Logit(),
        partial(workloads.dense, 30_000, 20, 10),
        {"NEWTON_MOST_PASS_COST": (0, 0)},
    ),
    "sample": (Logit(), workloads.dense, {"SAMPLE_LEAST_OPERATIONS": math.inf}),
    "auto-newton-cg": (Logit(C=100), partial(_counts, 4000, 60_000, True), {"CRAWL_GAIN": 0}),
    "l1-matrix": (Lasso(C=0.01), partial(workloads.dense, 200_000), {"L1_LARGEST_MATRIX": -1}),
    "l1-columns": (
        Lasso(C=100),
        partial(workloads.dense, 300, 1000),
        {"L1_MOST_DENSE_VALUES_COPIED": 0},
    ),
    "l1-continuation": (
        Lasso(C=100),
        partial(workloads.sparse, 10_000),
        {"L1_CROWD": math.inf},
    ),
    "per-class": (Logit(), partial(workloads.dense, 20_000, 300, 20), {"PER_CLASS_TERMS": NEVER}),
    "sampled-hessian": (
        Logit(),
        partial(workloads.dense, 50_000, 100, 10, raw=True),
        {"HESSIAN_TERMS": NEVER},
    ),
    "float32": (
        Logit(),
        partial(workloads.embeddings, 30_000, 256, 300),
        {"SINGLE_MOST_OFF_CENTRE": 0},
    ),
    "sampled-classes": (
        Logit(C=100),
        partial(workloads.embeddings, 20_000, 256, 200),
        {"SAMPLED_CLASSES_MOST_PASSES": 0},
    ),
    "sparse-hessian": (Logit(), partial(workloads.clicks, 20_000), {"HEAVY_PARAMETERS": NEVER}),
    "newton-on-levels": (
        Logit(C=100),
        partial(workloads.clicks, 20_000),
        {"LEVELS_LEAST_ENTRIES_PER_VALUE": math.inf},
    ),
    "row-space": (Squares(alpha=0.01), partial(_counts, 3000, 60_000), {"ROW_SPACE_MOST_ROWS": 0}),
    "drift-bound": (
        fd.LogisticRegressionCV(Cs=30),
        partial(workloads.dense, 500_000, 20),
        {"DRIFT_BOUND_MOST_COLUMNS": 0},
    ),
}


@pytest.mark.case("routes")
@pytest.mark.parametrize("state", ["on", "off"])
@pytest.mark.parametrize("route", CASES)
def test_route(route, state, measure, monkeypatch):
    estimator, make, thresholds = CASES[route]
    if route == "l1-columns":  # it stands in for thousands of working weights, which take minutes
        monkeypatch.setattr(routes, "L1_LARGEST_MATRIX", 100)
    if route == "sparse-hessian":  # so few rows would not have their Hessian stored
        monkeypatch.setattr(routes, "LEVELS_LEAST_ENTRIES_PER_VALUE", math.inf)
    for name, value in thresholds.items() if state == "off" else ():
        monkeypatch.setattr(routes, name, value)
    fit = partial(estimator.fit, *make())
    assert fit().converged_ or state == "off"
    measure(f"{route}: {state}", fit)
