"""Pairs of classes, and each class against the rest, fitted in the same passes."""

from itertools import combinations

import exact
import numpy as np
import pytest
import tables

import fastdisc as fd
from fastdisc._models.multiclass import shared_fits
from fastdisc._training.many_labels import LabelSolver

Logit, SHARED = fd.LogisticRegression, ("shared-passes",)
WRAPPERS = [fd.OneVsOneClassifier, fd.OneVsRestClassifier]


@pytest.fixture(autouse=True)
def _small_stands_for_large(monkeypatch):
    monkeypatch.setattr(shared_fits, "_LEAST_WORK", 0)
    monkeypatch.setattr(shared_fits, "_LEAST_COLUMNS", 0)


def problems(wrapper, y):
    """Each model's rows, and the class that is its 1."""
    if wrapper is fd.OneVsRestClassifier:
        return [(y >= 0, code) for code in np.unique(y)]
    return [((y == i) | (y == j), j) for i, j in combinations(np.unique(y), 2)]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("store", [np.asarray, np.float32, np.asfortranarray])
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(8, {}), (8, {"fit_intercept": False}), (9, {"class_weight": "balanced"}), (35, {"C": 5})],
    ids=str,
)
def test_each_model_is_at_its_own_minimum(wrapper, store, n_classes, options):
    X, y = tables.embeddings(1200, 12, n_classes)
    X, weight = store(X), np.random.default_rng(0).integers(4, size=len(y)).astype(float)
    model = wrapper(Logit(**options)).fit(X, y, weight)
    assert np.mean([part.route_ == SHARED for part in model.estimators_]) > 0.9
    each = list(zip(model.estimators_, problems(wrapper, y), strict=True))
    for part, (rows, code) in each[:: len(each) // 30 + 1]:
        own, labels, own_weight = X[rows].astype(float), (y[rows] == code) * 1, weight[rows]
        if part.class_weight:
            own_weight = own_weight * own_weight.sum() / 2 / np.bincount(labels, own_weight)[labels]
        value = exact.objective(own, labels, part.coef_, part.intercept_, part.C, own_weight)
        assert part.objective_ == pytest.approx(value, rel=1e-11)
        assert value / exact.minimum(own, labels, part.C, own_weight, part.fit_intercept) < 1 + 1e-8


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_models_are_like_those_of_separate_fits(wrapper, monkeypatch, tmp_path):
    X, y = tables.embeddings(900, 12, 8)
    model, alone = (wrapper(Logit(), n_jobs=n_jobs).fit(X, y) for n_jobs in (3, 1))
    np.testing.assert_array_equal(model.coef_, alone.coef_)
    monkeypatch.setattr(shared_fits, "_LEAST_CLASSES", 99)
    part, separate = model.estimators_[0], wrapper(Logit()).fit(X, y).estimators_[0]
    assert part.route_ == SHARED != separate.route_
    assert vars(part).keys() == vars(separate).keys()
    assert part.history_[0].keys() == separate.history_[0].keys()
    assert (len(part.history_), part.history_[-1]["objective"]) == (*part.n_iter_, part.objective_)
    fd.save(model, tmp_path / "model")
    np.testing.assert_array_equal(fd.load(tmp_path / "model").predict(X), model.predict(X))
    assert fd.verify(model, X, y)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_slow_problems_are_soon_left_to_separate_fits(wrapper, monkeypatch):
    X, y = tables.embeddings(900, 30, 8)
    X, solve, found = np.exp(20 * X), LabelSolver.solve, []
    monkeypatch.setattr(LabelSolver, "solve", lambda *a: found.append(solve(*a)) or found[-1])
    model = wrapper(Logit()).fit(X, y)
    assert model.converged_
    assert np.median(found[0].n_passes[~found[0].is_converged]) < 30


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_scale_of_the_weights_only_stands_for_c(wrapper):
    X, y = tables.embeddings(900, 12, 8)
    tiny = wrapper(Logit(C=1e170)).fit(X, y, np.full(900, 1e-170))
    np.testing.assert_allclose(tiny.coef_, wrapper(Logit()).fit(X, y).coef_, atol=5e-3)


def test_the_estimators_own_progress_and_checks_are_kept(capsys):
    X, y = tables.embeddings(900, 12, 8)
    fd.OneVsRestClassifier(Logit(verbose=1)).fit(X, y)
    assert "LogisticRegression: step" in capsys.readouterr().err
    with pytest.raises(ValueError, match="warm_start"):
        fd.OneVsRestClassifier(Logit(warm_start="x")).fit(X, y)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_bad_cell_is_still_named(wrapper):
    X, y = tables.embeddings(900, 12, 8)
    X[700, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 700"):
        wrapper(Logit()).fit(X, y)
