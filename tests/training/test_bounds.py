"""Bounds and factors on every preconditioner and L1 model, judged by the differential oracle."""

import numpy as np
import pytest
import scipy.sparse as sp
import tables
import trial
from sklearn.exceptions import ConvergenceWarning
from test_routes import correlated, counts, readings, wide

import fastdisc as fd
from fastdisc._objectives import costs
from fastdisc._training import routes
from fastdisc._training.bounded import box_quadratic


def excess(model, X, y, **by_row):
    X = model.basis_.transform(X) if hasattr(model, "basis_") else X
    X = X.toarray() if sp.issparse(X) else X
    return trial.classifier_excess(model, X, y, np.ones(len(y)), **by_row)


def few_levels(classes):
    rng = np.random.default_rng(0)
    codes = (60 * rng.random((500, 2)) ** 2).astype(int)
    X = np.c_[codes, codes[:, 0] // 5].astype(str).astype(object) + "v"
    merit = rng.normal(size=(60, classes))[codes].sum(axis=1)
    return X, (merit + rng.gumbel(size=merit.shape)).argmax(axis=1)


TABLE, SPLIT = {"basis": fd.basis.Table()}, {"HEAVY_PARAMETERS": (20, 20), "MOST_PARAMETERS": 100}
UNCOPIED = {"L1_LARGEST_MATRIX": 0, "L1_MOST_DENSE_VALUES_COPIED": 0}
#: The route, the estimator's arguments, its data, and any thresholds that stand in for larger data.
CASES = [
    ("exact-hessian", {"solver": "lbfgs"}, lambda: tables.flawed(["units"], 600, 5, 3, 0), {}),
    (
        "sample",
        {},
        lambda: correlated(4000, 4, 3),
        {"SAMPLE_LEAST_OPERATIONS": 0, "NEWTON_MOST_PASS_COST": (0, 0)},
    ),
    ("diagonal", {}, lambda: correlated(200, 30, 3), {"MOST_PARAMETERS": 10}),
    ("per-class", {}, lambda: correlated(500, 12, 6), {"MOST_PARAMETERS": 40}),
    ("sparse-hessian", TABLE, lambda: few_levels(2), SPLIT),
    ("sparse-hessian", TABLE, lambda: few_levels(3), SPLIT),
    ("outlier-hessian", {}, lambda: tables.flawed(["missing records"], 2000, 6, 3, 1), {}),
    ("l1-matrix", {"l1_ratio": 1}, lambda: correlated(300, 6, 3), {}),
    ("l1-roots", {"l1_ratio": 1}, readings, {}),
    ("l1-columns", {"l1_ratio": 0.5}, lambda: counts(60, 80), {"L1_LARGEST_MATRIX": 0}),
    ("l1-passes", {"l1_ratio": 1}, lambda: tables.ordinary(200, 4, 3), UNCOPIED),
]


def fitted(case, monkeypatch, options_for):
    name, arguments, make, thresholds = case
    for threshold, value in thresholds.items():
        monkeypatch.setattr(routes if hasattr(routes, threshold) else costs, threshold, value)
    X, y = make()
    plain = fd.LogisticRegression(**arguments).fit(X, y)
    model = fd.LogisticRegression(**arguments, **options_for(plain.coef_)).fit(X, y)
    assert name in model.route_
    assert excess(model, X, y) < 1e-7
    return model, plain


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
@pytest.mark.parametrize("is_a_box", [False, True])
def test_bounds_reach_the_minimum(case, is_a_box, monkeypatch):
    def options_for(coef):
        room = np.abs(coef).max(axis=0) * np.resize([2, 2, 0.5], coef.shape[1])
        return {"bounds": (-room, room) if is_a_box else (np.where(room > 0, -room / 4, 0), None)}

    model, plain = fitted(case, monkeypatch, options_for)
    assert model.objective_ > plain.objective_ * (1 + 1e-7) or not is_a_box
    if case[0] in ("exact-hessian", "sample", "sparse-hessian"):
        assert model.n_passes_ < 1.5 * plain.n_passes_


def uneven(coef, n_exempt=1):
    factors = np.random.default_rng(0).lognormal(0, 1.5, coef.shape[1])
    return {"penalty_factor": np.where(np.arange(len(factors)) < n_exempt, 0, factors)}


@pytest.mark.parametrize(
    "case",
    [
        *(case for case in CASES if case[0] != "outlier-hessian"),
        ("newton", {}, tables.ordinary, {}),
        ("span", {}, lambda: wide(30, 200, 2), {}),
        ("score-space", {}, lambda: counts(60, 200), {}),
        ("rotated-columns", {}, readings, {}),
    ],
    ids=lambda case: case[0],
)
@pytest.mark.parametrize("n_exempt", [0, 1])
def test_factors_reach_the_minimum(case, n_exempt, monkeypatch):
    model, plain = fitted(case, monkeypatch, lambda coef: uneven(coef, n_exempt))
    if case[0] in ("exact-hessian", "sample", "sparse-hessian", "rotated-columns"):
        assert model.n_passes_ < 1.5 * plain.n_passes_


def test_the_score_space_takes_an_offset_and_shares():
    X, y = counts(60, 150, 3)
    shares, offset = 0.9 * np.eye(3)[y] + 0.1 / 3, np.random.default_rng(0).normal(size=(60, 3))
    model = fd.LogisticRegression().fit_proba(X, shares, offset=offset)
    assert model.route_[0] == "score-space"
    assert excess(model, X, shares, offset=offset) < 1e-7


def test_the_slower_rounds_reach_the_same_minimum(monkeypatch):
    monkeypatch.setattr(box_quadratic, "_PATIENCE", -1)
    X, y = correlated(300, 10, 3)
    assert excess(fd.LogisticRegression(bounds=(-0.1, 0.2)).fit(X, y), X, y) < 1e-7


def test_holding_the_wrong_weights_is_never_called_converged(monkeypatch):
    monkeypatch.setattr("fastdisc._training.routes.NEWTON_MOST_PASS_COST", (0, 0))
    monkeypatch.setattr(box_quadratic, "_pulled", lambda found, *_: np.zeros_like(found.is_held))
    signal, noise, luck = np.random.default_rng(0).normal(size=(3, 300))
    # The second column helps only beside the first, so it begins held.
    X, y = np.c_[signal + 2 * noise, -2 * noise - 0.3 * signal], (signal + luck > 0) * 1
    with pytest.warns(ConvergenceWarning):
        model = fd.LogisticRegression(bounds=(0, None), max_iter=30).fit(X, y)
    assert excess(model, X, y) > 1e-4


def test_a_bound_gives_a_separating_column_a_best_weight():
    X, y = tables.ordinary()
    X[:, 0] = (y == 1) & (np.arange(len(y)) % 5 == 0)
    model = fd.LogisticRegression(C=np.inf, bounds=(-4, 4)).fit(X, y)
    assert model.coef_[0, 0] == 4
    assert excess(model, X, y) < 1e-7


def test_two_classes_of_a_column_can_both_come_to_rest_on_a_bound():
    X, y = counts(200, 5000, 3)
    model = fd.LogisticRegression(bounds=(0, None), max_iter=200).fit(X, y)
    assert "diagonal" in model.route_
    assert (np.count_nonzero(model.coef_, axis=0) == 1).any()


def test_an_unpenalised_softmax_column_with_a_bound_has_an_anchor_under_l1():
    X, y = correlated(300, 4, 3)
    bounds = [0, -0.1, -np.inf, -np.inf], [np.inf, 0.1, 1, 1]
    model = fd.LogisticRegression(l1_ratio=1, penalty_factor=[0, 0, 1, 1], bounds=bounds).fit(X, y)
    assert excess(model, X, y) < 1e-7


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_unpenalised_constant_column_changes_nothing(l1_ratio, classes):
    X, y = correlated(3000, 3, classes)
    model = fd.LogisticRegression(l1_ratio=l1_ratio, penalty_factor=[1, 1, 1, 0])
    model.fit(np.c_[X, np.full(len(X), 0.7)], y)
    assert np.abs(model.coef_[:, -1]).max() < 10
    plain = fd.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-8)
