"""Awkward problems for every batch estimator, each drawn from one seed."""

import math
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from options import add_options

import fastdisc as fd

#: The chance of each shape, its range of rows, and its range of columns given the rows. The ranges
#: straddle the thresholds of the Newton start, the sample, the span, the scores and merged rows.
SHAPES = {
    "tiny": (0.22, (8, 300), lambda n: (1, 8)),
    "small": (0.24, (300, 3000), lambda n: (3, 40)),
    "tall": (0.04, (20_000, 70_000), lambda n: (3, 25)),
    "square": (0.12, (20, 120), lambda n: (n / 2, 2 * n)),
    "wide": (0.08, (20, 150), lambda n: (max(1.5 * n, 150), max(2.5 * n, 260))),
    "sparse": (0.08, (400, 3000), lambda n: (30, 200)),
    "sparse and wide": (0.08, (40, 200), lambda n: (0.7 * n, 2.5 * n)),
    "table": (0.12, (100, 2000), lambda n: (1, 5)),
    "table with repeats": (0.02, (8000, 14_000), lambda n: (1, 2)),
}
#: Other thresholds lie at sizes that the oracle cannot afford, so they are moved to these values.
MOVED_THRESHOLDS = [
    {"NEWTON_MOST_PASS_COST": (0, 0)},
    {
        "NEWTON_MOST_PASS_COST": (0, 0),
        "SAMPLE_LEAST_OPERATIONS": 0,
        "MOVING_PASS_LEAST_OPERATIONS": 0,
    },
    {"NEWTON_MOST_PASS_COST": (0, 0), "LEAST_BUDGET": 0, "FIRST_BUDGET_IN_PASSES": 1},
    {"NORMAL_EQUATIONS_MOST_PASSES": 0, "UNNOTICED_COST": 0},
    {"SPAN_MOST_ROWS": 50, "SUPPORT_MOST_ROWS": 50, "ROW_SPACE_MOST_ROWS": 80},
    {"HEAVY_PARAMETERS": (30, 60)},
    {"L1_LARGEST_MATRIX": 20, "L1_CROWD": 10},
    {"L1_LARGEST_MATRIX": 20, "L1_MOST_DENSE_VALUES_COPIED": 0},
    {"DRIFT_BOUND_MOST_COLUMNS": 5},
]
#: Three classes on any dense columns then count as many.
AS_MANY_CLASSES = {
    "_LEAST_CLASSES": 3,
    "_LEAST_COLUMNS": 1,
    "_LEAST_WORK": 0,
    "NEWTON_MOST_PASS_COST": (0, 0),
}
KINDS = {
    "logistic": 0.24,
    "l1": 0.14,
    "svc": 0.14,
    "least squares": 0.11,
    "ranker": 0.16,
    "cross-validation": 0.06,
    "one-vs-one": 0.03,
    "one-vs-rest": 0.03,
    "lda": 0.05,
    "qda": 0.04,
}


@dataclass
class Problem:
    seed: int
    kind: str
    shape: str
    container: str
    estimator: Any
    #: A float64 array, or a frame with categories.
    X: Any
    y: np.ndarray
    fit_params: dict
    thresholds: dict
    traits: list = field(default_factory=list)
    #: For `fit_proba`, in place of y.
    shares: Any = None

    @property
    def labels(self):
        return self.y if self.shares is None else self.shares

    def __str__(self):
        plain = copy(self.estimator)
        vars(plain).update(
            {name: None for name in ("penalty_factor", "bounds") if name in vars(plain)}
        )
        estimator = " ".join(repr(plain).split())
        size = f"{self.X.shape[0]} x {self.X.shape[1]}, {self.y.max() + 1} classes"
        about = [self.shape, size, self.container, *self.traits, *self.thresholds]
        return f"seed {self.seed}: {estimator}; {'; '.join(about)}"

    def held(self):
        """X in its container; for a stream or a device, as it is before it goes there."""
        holders = {
            "Fortran": np.asfortranarray,
            "float32": np.float32,
            "CSR": sp.csr_array,
            "frame": pd.DataFrame,
        }
        return holders.get(self.container, lambda X: X)(self.X)

    def fit(self):
        X, y, params = self.held(), self.labels, self.fit_params
        fit = self.estimator.fit if self.shares is None else self.estimator.fit_proba
        if self.container == "stream":
            parts = np.array_split(np.arange(len(y)), 3)
            own = [{name: values[rows] for name, values in params.items()} for rows in parts]
            batches = [fd.Batch(X[r], y[r], **named) for r, named in zip(parts, own, strict=True)]
            return fit(fd.Stream(lambda: iter(batches)))
        if self.container == "Dask":
            import dask.array as da

            X = da.from_array(X, (len(y) // 2 + 1, -1))
        if self.container == "device":
            import array_api_strict as strict

            X = strict.asarray(X, device=strict.Device("device1"))
        return fit(X, y, **params)


def _pick(rng, chances):
    names, weights = list(chances), np.array(list(chances.values()), float)
    return names[rng.choice(len(names), p=weights / weights.sum())]


def _between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw(seed):
    problem = add_options(draw_plain(seed))
    if problem.y.max() > 1 and np.random.default_rng([seed, 2]).random() < 0.25:
        problem.thresholds |= AS_MANY_CLASSES
    return problem


def draw_plain(seed):
    rng, traits = np.random.default_rng(seed), []

    def has(trait, chance):
        if is_drawn := rng.random() < chance:
            traits.append(trait)
        return is_drawn

    kind = _pick(rng, KINDS)
    shapes = ["tiny", "small", "tall"] if kind in ("lda", "qda") else SHAPES
    shape = _pick(rng, {name: SHAPES[name][0] for name in shapes})
    _, rows, columns = SHAPES[shape]
    n = round(_between(rng, *rows))
    d, n_classes = round(_between(rng, *columns(n))), _pick(rng, {2: 6, 3: 3, 5: 1})
    n_classes = min(n_classes, 2 if d > 300 else 3 if d > 60 else 5, n // 4)
    latent = _latent(rng, has, n, d, "sparse" in shape)
    if "repeats" in shape:
        latent = np.sign(latent)
    merit = np.tanh(latent / 4) @ rng.normal(size=(d, n_classes))
    merit *= _between(rng, 0.5, 6) / (merit.std() or 1)
    X = _raw(rng, has, latent, "sparse" in shape)
    if "table" in shape:
        X, merit = _with_categories(rng, has, X, merit, 4 if "repeats" in shape else 150)
    y = _labels(rng, has, merit)
    container = _container(rng, kind, shape)
    X = X.astype(np.float32).astype(float) if container == "float32" else X
    params = {}
    if has("weights", 0.3):
        params["sample_weight"] = rng.lognormal(rng.uniform(-3, 3), rng.uniform(0, 3), n)
        is_kept = np.r_[np.ones(4 * n_classes), rng.random(n - 4 * n_classes) > 0.1]
        # The rows of a rare class all keep their weight, so that each fold has some.
        params["sample_weight"] *= np.maximum(is_kept, np.bincount(y)[y] < 10)
    if kind == "ranker":
        params["qid"] = np.arange(n) // round(_between(rng, 2, max(min(n, 40_000 / n), 3)))
        params["qid"][: 4 * n_classes] = 0  # these hold every class, and so a pair
    estimator = _estimator(rng, kind, container)
    thresholds = {}
    for each in MOVED_THRESHOLDS if rng.random() < 0.4 else ():
        thresholds |= each if rng.random() < 0.35 else {}
    return Problem(seed, kind, shape, container, estimator, X, y, params, thresholds, traits)


def _latent(rng, has, n, d, is_sparse):
    """Columns of about unit size, on which the labels depend."""
    X = rng.standard_t(1.5, (n, d)) if has("heavy tails", 0.15) else rng.normal(size=(n, d))
    if has("correlated", 0.3):
        X += rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) * _between(rng, 0.3, 10)
    if is_sparse:
        X *= rng.random((n, d)) < _between(rng, 0.3, 3) / np.arange(2, d + 2) ** 0.7
        if has("counts", 0.4):
            X = np.ceil(abs(X) * rng.lognormal(1, 1, (n, 1)))
    return X


def _raw(rng, has, latent, is_sparse):
    """The same columns as they might be recorded."""
    X, (n, d) = latent.copy(), latent.shape
    if has("units", 0.4):
        X *= 10 ** rng.uniform(-2, 4, d)
    elif has("large", 0.15):
        X *= _between(rng, 10, 1e5)
    if not is_sparse and has("offsets", 0.25):
        X += X.std(axis=0) * 10 ** rng.uniform(0, 4, d) * (rng.random(d) < 0.5)
    if d > 1 and has("nearly equal", 0.2):
        first, second = rng.choice(d, 2, replace=False)
        size = _between(rng, 1e4, 1e11)
        X[:, first] = size * (1 + rng.random(n) * _between(rng, 1e-3, 1))
        X[:, second] = X[:, first] + latent[:, second]
        if d > 2 and has("and their difference", 0.2):
            X[:, min({0, 1, 2} - {first, second})] = X[:, second] - X[:, first]
    if d > 2 and has("redundant", 0.12):
        X[:, -1] = [X[:, 0], X[:, 0] + X[:, 1], 3.0, 0.0][rng.integers(4)]
    if has("sentinels", 0.2):
        rows, columns = rng.integers(n, size=rng.integers(1, 5)), rng.integers(d, size=2)
        X[np.ix_(rows, columns[: rng.integers(1, 3)])] = rng.choice([999_999_999, -9999, 99_999])
    return X


def _with_categories(rng, has, X, merit, most_levels):
    frame, n = pd.DataFrame(X).add_prefix("x"), len(X)
    for number in range(rng.integers(1, 4)):
        n_levels = round(_between(rng, 2, most_levels))
        codes = (n_levels * rng.random(n) ** 2).astype(int)
        merit = merit + rng.normal(size=(n_levels, merit.shape[1]))[codes]
        frame[f"c{number}"] = np.char.add("v", codes.astype(str))
    if has("nested", 0.4):
        frame["group"] = np.char.add("g", (codes // 3).astype(str))
    if has("missing cells", 0.3):
        frame = frame.mask(rng.random(frame.shape) < 0.03)
    return frame, merit


def _labels(rng, has, merit):
    n_classes = merit.shape[1]
    if has("rare class", 0.15):
        merit = merit - np.eye(n_classes)[0] * 3 * (merit.std() + 1)
    y = (merit + (0 if has("separable", 0.2) else rng.gumbel(size=merit.shape))).argmax(axis=1)
    # Each class must be in each of two folds; these rows keep their labels if that is so already.
    if np.min([np.bincount(y[k : 4 * n_classes : 2], None, n_classes) for k in (0, 1)]) == 0:
        places = np.arange(2 * n_classes)
        y[places] = places // 2
    return y


def _container(rng, kind, shape):
    if "table" in shape:
        return "table"
    if "sparse" in shape:
        return "CSR"
    chances = {"array": 8, "Fortran": 1, "float32": 2, "CSR": 1.5, "frame": 1, "stream": 2}
    if kind in ("logistic", "svc", "least squares", "lda"):
        chances["Dask"] = 0.2
    if kind in ("logistic", "cross-validation", "lda"):
        chances["device"] = 1.5
    return _pick(rng, chances)


def _estimator(rng, kind, container):
    C = _pick(rng, {1.0: 5, float(f"{_between(rng, 1e-4, 1e6):.2g}"): 5})
    maybe_none = _pick(rng, {C: 9, math.inf: 1})
    shared = {"fit_intercept": bool(rng.random() < 0.9)}
    if kind in ("logistic", "svc") and rng.random() < 0.1:
        shared["class_weight"] = "balanced"
    if kind == "logistic":
        solver = _pick(rng, {"auto": 17, "lbfgs": 1, "newton-cg": 1, "newton-cholesky": 1})
        return fd.LogisticRegression(C=maybe_none, solver=solver, **shared)
    if kind == "l1":
        return fd.LogisticRegression(C=C, l1_ratio=_pick(rng, {1.0: 2, 0.5: 1}), **shared)
    if kind == "svc":
        return fd.LinearSVC(C=C, **shared)
    if kind == "least squares":
        alpha, link = _pick(rng, {0.0: 1, 1 / C: 1}), _pick(rng, {"identity": 5, "sigmoid": 1})
        return fd.LeastSquaresClassifier(alpha=alpha, link=link, **shared)
    if kind == "ranker":
        loss = _pick(rng, {"squared_hinge": 6, "logistic": 3, "hinge": 1})
        return fd.PairwiseRanker(loss, C=C if loss == "hinge" else maybe_none)
    if kind == "cross-validation":
        ratio = 0.0 if container == "device" else _pick(rng, {0.0: 4, 1.0: 1})
        return fd.LogisticRegressionCV(Cs=[C / 100, C / 10, C], l1_ratios=[ratio], cv=2, **shared)
    if kind in ("lda", "qda"):
        return (
            fd.LinearDiscriminantAnalysis if kind == "lda" else fd.QuadraticDiscriminantAnalysis
        )()
    inner = _pick(rng, {fd.LogisticRegression: 1, fd.LinearSVC: 1})(C=C)
    return (fd.OneVsOneClassifier if kind == "one-vs-one" else fd.OneVsRestClassifier)(inner)
