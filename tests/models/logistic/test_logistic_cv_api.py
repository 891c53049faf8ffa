"""`LogisticRegressionCV` as an estimator: checks, refusals, files and `verify`."""

import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd

X, Y = tables.ordinary(120)
ROWS = np.arange(120)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:The training rows of folds")
@pytest.mark.filterwarnings("ignore:The best C")
@parametrize_with_checks([fd.LogisticRegressionCV(Cs=3, cv=3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": 0}, "Cs must be from 1"),
        ({"Cs": 10**12}, "Cs must be from 1 to 10,000"),
        ({"Cs": 0.5}, "Cs must be a list"),
        ({"Cs": [1, -1]}, "Each of Cs must be above 0"),
        ({"l1_ratios": [np.nan]}, "Each of l1_ratios"),
        ({"l1_ratios": [0.5], "penalty": "l1"}, "contradicts"),
        ({"l1_ratios": None, "penalty": "elasticnet"}, "needs l1_ratios"),
        ({"l1_ratios": [0.5], "solver": "lbfgs"}, "cannot fit an L1"),
        ({"cv": 1}, "cv must be an integer of 2"),
        ({"cv": 10**12}, "Use fewer"),
        ({"cv": []}, "no folds"),
        ({"cv": [(ROWS, [120])]}, "Fold 0's test rows include a position outside"),
        ({"cv": [([], ROWS)]}, "training rows are empty"),
        ({"cv": [(ROWS / 2, ROWS)]}, "list of positions"),
        ({"cv": [(Y == 0, ROWS)]}, "only one class"),
        ({"scoring": "best"}, "'best'"),
        ({"scoring": ["accuracy"]}, "scoring must be"),
        ({"scoring": lambda *_: {}}, "one number"),
        ({"scoring": lambda *_: np.nan}, "NaN at every C"),
        ({"class_weight": {0: 0, 1: 1}}, "class_weight of 0"),
        ({"use_legacy_attributes": True}, "Leave use_legacy_attributes out"),
        ({"dual": True}, "dual=True"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_model(options, message):
    model = fd.LogisticRegressionCV(Cs=2, cv=2).fit(X, Y)
    coef = model.coef_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, Y)
    assert model.coef_ is coef


def test_groups_are_never_ignored():
    with pytest.raises(ValueError, match="groups would be ignored"):
        fd.LogisticRegressionCV().fit(X, Y, groups=ROWS)


@pytest.mark.parametrize("row", [0, 119])
def test_a_missing_value_is_placed_in_the_users_terms(row):
    holed = X.copy()
    holed[row, 2] = np.nan
    with pytest.raises(ValueError, match=f"NaN.*row {row}"):
        fd.LogisticRegressionCV().fit(holed, Y)


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"cv": KFold()}, None, "cv must be a number"),
        ({}, ROWS, "no groups"),
        ({"scoring": "roc_auc"}, None, "needs all the test rows at once"),
    ],
)
def test_a_stream_is_refused_before_it_is_read(options, groups, message):
    stream = fd.Stream(lambda: pytest.fail("read"))
    with pytest.raises(ValueError, match=message):
        fd.LogisticRegressionCV(**options).fit(stream, groups=groups)


def test_unconverged_fits_warn_once():
    with pytest.warns(ConvergenceWarning, match="max_iter=1") as caught:
        assert not fd.LogisticRegressionCV(max_iter=1).fit(X, Y).converged_
    assert len(caught) == 1


@pytest.mark.parametrize("cv", [3, [(ROWS[:80], ROWS[80:])]])
def test_a_saved_model_comes_back(cv, tmp_path):
    model = fd.LogisticRegressionCV(Cs=[0.1, np.inf], cv=cv).fit(X, Y)
    fd.save(model, tmp_path / "model")
    loaded = fd.load(tmp_path / "model")
    assert (loaded.C_, loaded.score(X, Y)) == (model.C_, model.score(X, Y))
    np.testing.assert_array_equal(loaded.coefs_paths_, model.coefs_paths_)
    np.testing.assert_array_equal(loaded.fit(X, Y).scores_, model.scores_)


def test_a_scorer_object_is_left_to_joblib(tmp_path):
    model = fd.LogisticRegressionCV(Cs=2, scoring=get_scorer("f1")).fit(X, Y)
    with pytest.raises(TypeError, match=r"Cannot save scoring.*joblib"):
        fd.save(model, tmp_path / "model")


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("options", "fit_params"),
    [
        ({}, {}),
        ({"scoring": "accuracy", "class_weight": "balanced"}, {"sample_weight": ROWS % 3}),
        ({"scoring": "roc_auc_ovr", "cv": GroupKFold(2)}, {"groups": ROWS // 5}),
        ({"scoring": "neg_brier_score", "refit": False, "fit_intercept": False}, {}),
        ({"scoring": "balanced_accuracy", "l1_ratios": [0.5]}, {}),
        ({"cv": [(ROWS[:80], ROWS[80:])], "basis": fd.basis.Sine()}, {}),
    ],
)
@pytest.mark.parametrize(("classes", "container"), [(2, sp.csr_array), (3, np.asarray)])
def test_verify_passes(classes, container, options, fit_params, full):
    X, y = tables.ordinary(120, 3, classes)
    model = fd.LogisticRegressionCV(**{"Cs": [0.05, 5], "cv": 2} | options)
    report = fd.verify(model, container(X), y, full=full, max_seconds=0, **fit_params)
    assert report.ok, str(report)


@pytest.mark.parametrize("name", ["scores_", "coefs_paths_", "coef_", "C_"])
def test_verify_notices_a_wrong_attribute(name):
    model = fd.LogisticRegressionCV(Cs=[0.05, 5], cv=2).fit(X, Y)
    setattr(model, name, getattr(model, name) * 1.01)
    assert not fd.verify(model, X, Y, full=True).ok
