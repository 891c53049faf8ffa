"""Every start, step rule and preconditioner is reached by some fit, which is then the optimum."""

import re
from copy import deepcopy
from pathlib import Path

import exact
import frames
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
import trial
from array_api_strict import Device
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sources import stream_of

import fastdisc as fd
from fastdisc._objectives import costs
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import Targets
from fastdisc._training import routes
from fastdisc._training.directions import NewtonCg, QuasiNewton
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.factored import ExactHessian
from fastdisc._training.precondition.policy import PRECONDITIONERS
from fastdisc._training.starts import STARTS, score_space
from fastdisc._training.stopping import GapTest

Logit, Svc, Squares = fd.LogisticRegression, fd.LinearSVC, fd.LeastSquaresClassifier


def wide(n=40, d=300, classes=3):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)) + rng.normal(size=(n, 1)), np.arange(n) % classes


def counts(n=100, d=400, classes=2):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(size=(n, 1)) * 6 / np.arange(1, d + 1)
    return sp.csr_array(rng.poisson(rates).astype(float)), np.arange(n) % classes


def words(n=300, d=12_000):
    """Too wide for a Hessian, with one raw number that keeps the score-space start away."""
    rng = np.random.default_rng(0)
    X = sp.random_array((n, d), density=0.01, random_state=rng)
    common = rng.poisson(20 / np.arange(1, 40), (n, 39))
    return sp.hstack([X, common, rng.uniform(0, 1e4, (n, 1))], format="csr"), np.arange(n) % 2


def levels():
    X, y = frames.mixed(4000, levels=20_000)
    return frames.one_hot(X.drop(columns="year")), y


def rare_levels():
    rng = np.random.default_rng(0)
    codes = np.minimum(rng.zipf(1.2, (2000, 4)), rng.integers(600, size=(2000, 4)))
    return pd.DataFrame(np.char.add("v", codes.astype(str))), rng.integers(2, size=2000)


def readings():
    X, y = tables.ordinary()
    X[:, 0] *= 1e6
    X[:, 1] += X[:, 0]
    return X, y


def mostly_sentinels():
    """They outnumber the ordinary values of their columns, so nothing marks them as outliers."""
    X = sp.random_array((100, 60), density=0.02, random_state=np.random.default_rng(1)).tolil()
    X[:4, :2] = 999_999_999
    return X.tocsr(), np.arange(100) % 3


def correlated(n, d, classes):
    X, y = tables.ordinary(n, d, classes)
    return np.cumsum(X, axis=1), y


def excess(model, X, y):
    """How far the model is above the minimum (relative), by means that the solver does not use."""
    X, coef = X.toarray() if sp.issparse(X) else X, model.coef_
    scores = X @ coef.T + model.intercept_
    is_own = np.eye(y.max() + 1)[y, -len(coef) :]
    if isinstance(model, Logit) and model.bounds:  # the penalty's bound, within the box
        slopes = (expit(scores) if len(coef) == 1 else softmax(scores, axis=1)) - is_own
        assert abs(slopes.sum(axis=0)).max() < 1e-4 * abs(slopes).sum()
        gradient = slopes.T @ (X - X.mean(axis=0)) + coef / model.C
        move = np.clip(coef - model.C * gradient, *model.bounds) - coef
        return -(gradient * move + move**2 / (2 * model.C)).sum() / model.objective_
    if isinstance(model, Logit) and not (model.l1_ratio or abs(X).max() > 1e6):
        lower = np.linalg.qr(X.T, mode="r").T if X.shape[1] > len(X) else X  # the same minimum
        lowest = exact.minimum(lower, y, model.C, must_finish=False)
        return exact.objective(X, y, coef, model.intercept_, model.C) / lowest - 1
    if isinstance(model, Logit):
        return trial.classifier_excess(model, X, y, np.ones(len(y)))
    # The penalty's bound, which holds as the intercepts are at their best.
    if isinstance(model, Svc):
        l2, signs = 1 / model.C, 2 * is_own - 1
        slopes = -2 * signs * np.maximum(1 - signs * scores, 0)
    else:
        l2, slopes = model.alpha, scores - (is_own - (len(coef) == 1) / 2)
    assert abs(slopes.sum(axis=0)).max() < 1e-4 * abs(slopes).sum()
    gradient = (X - X.mean(axis=0)).T @ slopes + l2 * coef.T
    return (gradient**2).sum() / (2 * l2) / model.objective_


SMALL = tables.flawed(["units"], 600, 5, 3, 0)
LASSO = {"l1_ratio": 1, "tol": 1e-15}
#: The name, the estimator, its data, and any thresholds that stand in for larger data.
CASES = [
    ("constant", Logit(solver="lbfgs"), lambda: SMALL),
    ("zero", Logit(solver="gd", step=5e-3), tables.ordinary),
    ("warm", Logit(warm_start=True), lambda: SMALL),
    ("newton", Logit(), lambda: SMALL),
    ("sample", Logit(), lambda: tables.flawed(["units"], 60_000, 8, 2, 0)),
    ("sample", Logit(C=0.01, **LASSO), lambda: tables.ordinary(60_000, 8)),
    ("span", Logit(), wide),
    ("score-space", Logit(), counts),
    ("support-vectors", Svc(), counts),
    ("support-vectors", Svc(), lambda: wide(100, 60)),
    ("normal-equations", Squares(alpha=1), lambda: SMALL),
    *((name, Logit(solver=name), lambda: SMALL) for name in ("lbfgs", "cg", "gd")),
    *((name, Logit(solver=name), lambda: SMALL) for name in ("newton-cholesky", "newton-cg")),
    ("newton-cg", Logit(C=100), words),
    ("bounded-lbfgs", Logit(bounds=(0, None), tol=1e-12), tables.ordinary),
    ("bounded-newton-cg", Logit(C=100, bounds=(-1, 2)), words),
    ("fixed-step", Logit(solver="gd", step=5e-3), tables.ordinary),
    ("l1-matrix", Logit(**LASSO), tables.ordinary),
    ("l1-columns", Logit(**LASSO), counts, {"L1_LARGEST_MATRIX": 0}),
    (
        "l1-passes",
        Logit(**LASSO),
        tables.ordinary,
        {"L1_LARGEST_MATRIX": 0, "L1_MOST_DENSE_VALUES_COPIED": 0},
    ),
    ("l1-continuation", Logit(C=3, **LASSO), lambda: wide(60, 900, 2)),
    ("diagonal", Logit(), words),
    (
        "kronecker",
        Logit(device=Device("device1")),
        lambda: tables.ordinary(3000, 12, 20),
        {"DEVICE_CALL": 0, "MOST_PARAMETERS": 100},
    ),
    *(
        (name, Logit(), lambda: tables.embeddings(900, 32, 24), {"MOST_PARAMETERS": 500})
        for name in ("float32", "sampled-classes")
    ),
    ("per-class", Logit(), lambda: correlated(3000, 40, 20)),
    ("sampled-hessian", Logit(), lambda: correlated(6000, 60, 6)),
    ("exact-hessian", Logit(solver="lbfgs"), lambda: SMALL),
    ("sparse-hessian", Logit(), levels),
    ("newton-on-levels", Logit(), rare_levels),
    ("outlier-hessian", Logit(), lambda: tables.flawed(["missing records"], 9000, 6, 3, 1)),
    ("root-hessian", Logit(), mostly_sentinels),
    ("rotated-columns", Logit(), readings),
    ("l1-roots", Logit(l1_ratio=1), readings),
    ("row-space", Squares(alpha=1, tol=1e-14), lambda: counts(300, 30_000), {"UNNOTICED_COST": 0}),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]!r}")
def test_the_route_runs_and_reaches_the_minimum(case, monkeypatch):
    name, estimator, make, *thresholds = case
    if name != "newton":  # it would take most tables of a test's size
        monkeypatch.setattr(routes, "NEWTON_MOST_PASS_COST", (0, 0))
    for threshold, value in dict(*thresholds).items():
        monkeypatch.setattr(routes if hasattr(routes, threshold) else costs, threshold, value)
    if name in ("float32", "sampled-classes"):
        monkeypatch.setattr("fastdisc._objectives.many_classes._LEAST_WORK", 0)
    model, (X, y) = clone(estimator), make()
    if model.warm_start:
        model.fit(X[::2], y[::2])
    model.fit(X, y)
    assert name in model.route_
    assert model.converged_
    X = model.basis_.transform(X) if isinstance(X, pd.DataFrame) else X
    assert excess(model, X, y) < 1e-7


def test_the_table_and_the_manual_list_every_route():
    text = (Path(__file__).parents[2] / "docs/how-it-works/solver.md").read_text()
    documented = set(re.findall(r"(?m)^\| `\"([a-z0-9-]+)\"` \|", text))
    assert documented == {case[0] for case in CASES}
    assert {kind.name for kind in (*STARTS, *PRECONDITIONERS)} <= documented


def test_names_come_in_order_and_are_saved(tmp_path):
    model = Logit(solver="lbfgs").fit(*tables.ordinary(60_000, 8))
    assert model.route_ == ("sample", "sampled-hessian", "lbfgs")
    fd.save(model, tmp_path / "model")
    assert fd.load(tmp_path / "model").route_ == model.route_


def test_streams_and_rankers_tell_their_routes():
    X, y = tables.ordinary()
    assert Logit().fit(stream_of(X, y)).route_ == ("constant", "exact-hessian", "lbfgs")
    assert fd.PairwiseRanker().fit(X, y).route_ == ("constant", "exact-hessian", "lbfgs")


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize(
    ("name", "make"), [("newton", tables.ordinary), ("span", wide), ("score-space", counts)]
)
def test_cross_validation_takes_the_starts_of_a_single_fit(name, make):
    X, y = make()
    folds = [(np.arange(len(y)), np.arange(len(y)))]
    model = fd.LogisticRegressionCV(Cs=[0.5, 5, 50], cv=folds).fit(X, y)
    assert name in model.route_
    assert model.n_iter_.sum() <= len(model.history_)
    for C, path in zip(model.Cs_, model.coefs_paths_[0, 0], strict=True):
        single = Logit(C=C)
        single.coef_, single.intercept_ = path[:, :-1], path[:, -1]
        assert excess(single, X, y) < 1e-7


def test_the_svms_start_yields_to_a_warm_one_and_keeps_to_max_iter():
    X, y = counts(400, 900)
    model = Svc(warm_start=True).fit(X, y)
    assert model.route_[0] == "support-vectors"
    assert model.n_iter_ == len(model.history_) > 1
    assert model.fit(X, y).route_[0] == "warm"
    assert "support-vectors" not in model.route_
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert Svc(max_iter=1).fit(X, y).n_iter_ == 1


def test_a_start_that_does_not_apply_copies_nothing(monkeypatch):
    monkeypatch.delattr(score_space, "Overlaps")
    assert "score-space" not in Logit().fit(*words()).route_


@pytest.mark.parametrize("kind", [QuasiNewton, NewtonCg])
def test_asking_whether_to_stop_changes_nothing(kind):
    X, y = tables.flawed(["units"], 600, 5, 2, 0)
    model = Logit(tol=1e-14).fit(X, y)
    x = np.vstack([model.coef_.T, model.intercept_]) * (1 + 1e-7)
    with Pool(1) as pool:
        rows = MemoryRows(DenseStorage(X), pool, Targets(y.astype(np.int32)))
        objective = LinearObjective(rows, Logistic(), Penalty(), True)
        hessian, _ = ExactHessian.build(Context(objective, None), x, np.inf)
        test, point = GapTest(objective, 1e-9), objective.at(x)
        step = kind(objective, lambda: None).propose(point, hessian, test.target(point))
        before = deepcopy((step.point, step.direction, step.estimate)), dict(vars(test))
        first, second = test.assess(step, None), test.assess(step, None)
    assert first[:3] == second[:3]
    np.testing.assert_equal((step.point, step.direction, step.estimate), before[0])
    assert vars(test) == before[1]
