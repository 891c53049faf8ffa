"""Offsets, shares, factors, standardize and bounds, drawn on top of a logistic problem."""

import warnings

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

CHANCES = {"offset": 0.35, "shares": 0.3, "factors": 0.4, "standardize": 0.2, "bounds": 0.45}


def add_options(problem):
    """They have their own generator, so the rest of a seed's problem is the same without them."""
    rng, model = np.random.default_rng([problem.seed, 1]), problem.estimator
    if problem.kind not in ("logistic", "l1", "cross-validation") or rng.random() < 0.4:
        return problem
    drawn = {name for name, chance in CHANCES.items() if rng.random() < chance}
    if problem.container == "device":
        drawn &= {"factors"}
    if model.solver != "auto":
        drawn -= {"bounds"}
    n, n_classes = len(problem.y), problem.y.max() + 1
    if "offset" in drawn:
        offset = rng.normal(size=(n, n_classes)) * 10 ** rng.uniform(-1, 0.7)
        offset += rng.choice([0, 10]) * rng.normal(size=n_classes)
        problem.fit_params["offset"] = offset[:, 0] if n_classes == 2 else offset
    if "shares" in drawn:
        doubt = rng.choice([1e-9, 0.05, 0.5]) * (rng.random((n, 1)) < 0.7)
        others = rng.dirichlet(np.full(n_classes, 0.5), n)
        problem.shares = (1 - doubt) * np.eye(n_classes)[problem.y] + doubt * others
    model.standardize = "standardize" in drawn
    spreads = _spreads(problem)
    if "factors" in drawn:
        model.penalty_factor = 10 ** (rng.uniform(-1, 1, len(spreads)) * rng.choice([1, 4]))
        if rng.random() < 0.5:
            model.penalty_factor[rng.integers(len(spreads), size=rng.integers(1, 4))] = 0
    if "bounds" in drawn:
        model.bounds = _bounds(rng, spreads, 1 if n_classes == 2 else n_classes)
    problem.traits += sorted(drawn)
    return problem


def _spreads(problem):
    """Of the columns of `coef_`."""
    X = problem.X
    if problem.container == "table":
        with warnings.catch_warnings(action="ignore"):
            weight = problem.fit_params.get("sample_weight")
            basis = clone(problem.estimator).set_params(max_iter=0).fit(X, problem.y, weight).basis_
        X = sp.csr_array(basis.transform(X)).toarray()
    return np.where(X.std(axis=0) > 0, X.std(axis=0), 1)


def _bounds(rng, spreads, n_outputs):
    shape = (n_outputs, len(spreads))[rng.random() < 0.7 :]
    kind = rng.choice(["signs", "box", "anywhere"])
    if kind == "signs":
        lower, upper = np.zeros(shape), np.full(shape, np.inf)
    else:
        middle = rng.normal(size=shape) / spreads * (0.2 if kind == "anywhere" else 0)
        width = 10 ** rng.uniform(-2, 0) / spreads * (rng.random(shape) < 0.9)
        lower, upper = middle - width, middle + width
    is_open = rng.random((2, *shape)) < rng.choice([0, 0.3, 0.8])
    return np.where(is_open[0], -np.inf, lower), np.where(is_open[1], np.inf, upper)
