"""Fits one drawn problem, and has the oracle judge the fit."""

import warnings
from itertools import combinations
from typing import NamedTuple
from unittest import mock

import numpy as np
import oracle
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold

import fastdisc as fd
from fastdisc._objectives import many_classes
from fastdisc._training import routes

#: A fit may claim convergence up to the first of these, and need not warn below the second.
MISS, TOL = 1e-6, 1e-8
#: As for `tol`, an objective counts as at least this share of its value at zero weights.
#: Without a penalty the minimum may be 0, which has no relative error, and below this it is met.
_FLOOR = 1e-10
#: Up to this many cells, the oracle also sets out from zero, and `verify` may be run.
_FEW_CELLS = 6000


class Outcome(NamedTuple):
    problem: str
    #: Fits whose passes are alike; None where thresholds were moved.
    group: str | None
    #: The objective above the oracle's, relative to it.
    excess: float
    is_claimed: bool
    has_no_minimum: bool
    passes: float
    route: tuple
    #: Whether `verify` passed the fit; None if it was not run.
    is_verified: bool | None = None

    @property
    def faults(self):
        is_sound = self.excess <= TOL
        found = {
            "silent miss": self.is_claimed and not self.excess <= MISS,
            "needless warning": is_sound and not (self.is_claimed or self.has_no_minimum),
            "unfinished": not (is_sound or self.is_claimed or self.has_no_minimum),
            "verify refused a sound fit": is_sound and self.is_verified is False,
            "verify passed a miss": bool(self.is_verified) and self.excess > MISS,
        }
        return [name for name, is_found in found.items() if is_found]


def run(problem, verifies=False):
    with (
        mock.patch.dict(vars(routes), problem.thresholds),
        mock.patch.dict(vars(many_classes), problem.thresholds),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        model = problem.fit()
    doubts = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    parts = getattr(model, "estimators_", [model])
    is_claimed = all(getattr(part, "converged_", True) for part in parts)
    assert is_claimed != bool(doubts), doubts
    has_no_minimum = any("without a penalty" in message for message in doubts)
    with np.errstate(all="ignore"):
        excess = _excess(problem, model)
    is_verified = None
    if verifies and is_claimed and problem.X.size <= _FEW_CELLS and _has_same_folds(problem):
        with warnings.catch_warnings(action="ignore"):
            report = fd.verify(
                model, problem.held(), problem.labels, full=True, **problem.fit_params
            )
        is_verified = report.ok
    passes = max(getattr(part, "n_passes_", 0) for part in parts)
    route = tuple(dict.fromkeys(name for part in parts for name in getattr(part, "route_", ())))
    group = None if problem.thresholds else f"{problem.kind}, {problem.shape}"
    findings = excess, is_claimed, has_no_minimum, passes, route, is_verified
    return Outcome(str(problem), group, *findings)


def _has_same_folds(problem):
    """`verify` takes rows in memory, and a stream's folds differ from theirs."""
    return (problem.kind, problem.container) != ("cross-validation", "stream")


def _excess(problem, model):
    X, y, params = problem.X, problem.y, problem.fit_params
    if problem.container == "table":
        X = sp.csr_array(getattr(model, "estimators_", [model])[0].basis_.transform(X)).toarray()
    weight = params.get("sample_weight", np.ones(len(y)))
    if problem.kind == "ranker":
        return _of_ranker(model, X, y, weight, params["qid"])
    if problem.kind in ("lda", "qda"):
        return _of_gaussians(model, X, y, weight, problem.kind == "lda")
    if problem.kind == "cross-validation":
        return _of_grid(
            model, X, problem.labels, weight, params.get("offset"), _has_same_folds(problem)
        )
    if problem.kind in ("logistic", "l1"):
        return classifier_excess(model, X, problem.labels, weight, params.get("offset"))
    if problem.kind not in ("one-vs-one", "one-vs-rest"):
        return classifier_excess(model, X, y, weight)
    classes = range(y.max() + 1)
    sides = [(k, np.full(len(y), True)) for k in classes]
    if problem.kind == "one-vs-one" or len(classes) == 2:
        sides = [(b, (y == a) | (y == b)) for a, b in combinations(classes, 2)]
    return max(
        classifier_excess(part, X[rows], (y[rows] == k) * 1, weight[rows])
        for part, (k, rows) in zip(model.estimators_, sides, strict=True)
    )


def _lowest(objective, w, is_convex):
    if not is_convex:  # only a stationary point is promised, so the oracle stays near it
        return min(objective.value(w), objective.value(objective.descend(w, 3, 1)))
    # Wild weights leave no row any curvature to steer by.
    zero = np.clip(0 * w, objective.lower, objective.upper)
    is_afresh = objective.Z.size * w.shape[1] <= _FEW_CELLS or objective.value(w) > objective.value(
        zero
    )
    ends = [objective.descend(start) for start in [w, zero][: 1 + is_afresh]]
    return min(map(objective.value, [w, *ends]))


def _relative(objectives, starts, is_convex=True):
    pairs = list(zip(objectives, starts, strict=True))
    value = sum(each.value(w) for each, w in pairs)
    lowest = sum(_lowest(each, w, is_convex) for each, w in pairs)
    floor = _FLOOR * sum(each.value(0 * w) for each, w in pairs)
    is_penalised = all((each.l2 + each.l1)[: max(len(each.l2) - 1, 1)].all() for each in objectives)
    return (value - lowest) / max(lowest, floor) if is_penalised or value > floor else 0.0


def classifier_excess(model, X, y, weight, offset=None):
    if y.ndim == 2:  # shares, as a weighted copy of each row for each class
        rows, classes = np.nonzero(y)
        offset = None if offset is None else offset[rows]
        X, y, weight = X[rows], classes, weight[rows] * y[rows, classes]
    if model.class_weight == "balanced":
        weight = weight * (weight.sum() / (y.max() + 1) / np.bincount(y, weight))[y]
    Z, w = np.c_[X, np.ones(len(y))].astype(oracle.LONG), np.c_[model.coef_, model.intercept_].T
    strength = 1 / model.C if hasattr(model, "C") else model.alpha
    ratio = getattr(model, "l1_ratio", 0)
    is_coef = np.ones(w.shape, bool)
    is_coef[-1], is_free = False, is_coef.copy()
    is_free[-1] = model.fit_intercept
    about = strength * (1 - ratio) * is_coef, strength * ratio * is_coef, is_free
    if isinstance(model, fd.LogisticRegression):
        factors, scales, bounds = _by_column(model, X, weight)
        if (np.clip(w, *bounds) != w).any():
            return np.inf
        about = about[0] * factors * scales**2, about[1] * factors * scales, is_free, *bounds
        offset = np.zeros(len(y)) if offset is None else offset
        offset, signs = offset.reshape(len(y), -1), 2 * y[:, None] - 1
        if y.max() == 1:
            Z, loss = Z * signs, oracle.shifted(oracle.logistic, offset * signs)
        else:
            is_free[-1, np.bincount(y, weight).argmax()] = False  # only differences matter
            loss = oracle.shifted(oracle.softmax(y), offset)
        return _relative([oracle.Objective(Z, weight, loss, *about)], [w])
    link, objectives = getattr(model, "link", None), []
    for is_own in np.eye(y.max() + 1)[y].T[-w.shape[1] :]:
        if link == "identity":
            rows, loss = Z, oracle.squared_error(is_own - (y.max() == 1) / 2)
        else:
            rows = Z * (2 * is_own - 1)[:, None]
            loss = oracle.sigmoid_squared_error if link else oracle.squared_hinge
        objectives.append(oracle.Objective(rows, weight, loss, *(each[:, :1] for each in about)))
    return _relative(objectives, w.T[:, :, None], link != "sigmoid")


def _by_column(model, X, weight):
    """The factors, scales and bounds, with a last row for the intercepts."""
    (factors, scales), shape = np.ones((2, X.shape[1] + 1, 1)), (X.shape[1] + 1, len(model.coef_))
    lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
    if model.penalty_factor is not None:
        factors[:-1, 0] = model.penalty_factor
    if model.bounds is not None:
        for side, given in zip((lower, upper), model.bounds, strict=True):
            side[:-1].T[:] = side[:-1].T if given is None else given
    if model.standardize:
        mean = weight @ X.astype(oracle.LONG) / weight.sum()
        spreads = np.sqrt(weight @ (X - mean) ** 2 / weight.sum())
        names = model.basis_.get_feature_names_out() if hasattr(model, "basis_") else ["x"]
        is_number = np.array(["=" not in name and " is " not in name for name in names])
        scales[:-1, 0] = np.where(is_number & (spreads > 1e-11 * abs(mean)), spreads, 1)
    return factors, scales, (lower, upper)


def _of_grid(model, X, labels, weight, offset, is_stratified):
    """The worst of the final fit and the first fold's."""
    y = labels if labels.ndim == 1 else labels.argmax(axis=1)
    train = np.flatnonzero(np.arange(len(y)) % 2)
    if is_stratified:
        train = next(StratifiedKFold(2).split(X, y))[0]
    final = np.c_[model.coef_, model.intercept_]
    fits = [(model.C_, final, slice(None))]
    if np.bincount(y[train], weight[train], y.max() + 1).all():
        paths = zip(model.Cs_, model.coefs_paths_[0, 0], strict=True)
        fits += [(C, w, train) for C, w in paths]
    excesses = []
    for C, w, rows in fits:
        shared = ("fit_intercept", "penalty_factor", "standardize", "bounds", "basis_")
        single = fd.LogisticRegression(C=C, l1_ratio=model.l1_ratio_)
        vars(single).update({name: own for name, own in vars(model).items() if name in shared})
        single.coef_, single.intercept_ = w[:, : X.shape[1]], w[:, -1] * model.fit_intercept
        own = None if offset is None else offset[rows]
        excesses.append(classifier_excess(single, X[rows], labels[rows], weight[rows], own))
    return max(excesses)


def _of_ranker(model, X, y, weight, qid):
    lists = np.split(np.arange(len(y)), np.flatnonzero(np.diff(qid)) + 1)
    winners, losers = np.vstack([rows[np.argwhere(y[rows, None] > y[rows])] for rows in lists]).T
    Z, w = X[winners].astype(oracle.LONG) - X[losers], model.coef_[:, None]
    about = np.full(w.shape, 1 / model.C), np.zeros(w.shape), np.ones(w.shape, bool)

    def objective(loss):
        return oracle.Objective(Z, weight[winners] * weight[losers], loss, *about)

    if model.loss != "hinge":
        return _relative([objective(getattr(oracle, model.loss))], [w])
    exact, points = objective(oracle.hinge(1e-300)), [w]
    for width in 1e-3, 1e-5, 1e-7, 1e-9, 1e-11:
        points.append(objective(oracle.hinge(width)).descend(points[-1], most_steps=25))
    lowest = min(map(exact.value, points))
    return (exact.value(w) - lowest) / max(lowest, _FLOOR * exact.value(0 * w))


def _of_gaussians(model, X, y, weight, is_pooled):
    """They have no objective, so this is the mean divergence from the exact probabilities."""
    if (exact := oracle.gaussian_log_posteriors(X, y, weight, is_pooled)) is None:
        return 0.0
    found = model.predict_log_proba(X)
    divergences = np.where(exact > -700, np.exp(exact) * (exact - found), 0).sum(axis=1)
    return abs(weight @ divergences / weight.sum())
