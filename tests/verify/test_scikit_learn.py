"""`verify` on scikit-learn's `LogisticRegression`."""

import math

import exact
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

import fastdisc as fd

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::FutureWarning",
    "ignore:Inconsistent values",
    "ignore:l1_ratio parameter",
)
LOST = "objective lost along the gradient"
HAS_PENALTY = "penalty" in LogisticRegression().get_params()
GOES_BY_RATIO = getattr(LogisticRegression(), "penalty", "deprecated") == "deprecated"


def problem(n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    merit = X[:, :n_classes] + np.arange(n_classes) + rng.gumbel(size=(60, n_classes))
    return X, merit.argmax(axis=1), rng.integers(4, size=60) * 0.5


def tight(**options):
    if "penalty" in options and not HAS_PENALTY:
        pytest.skip("this scikit-learn has no penalty argument")
    if "l1_ratio" in options and "penalty" not in options and not GOES_BY_RATIO:
        pytest.skip("this scikit-learn needs penalty beside l1_ratio")
    return LogisticRegression(**{"tol": 1e-10, "max_iter": 10_000, "random_state": 0} | options)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {}),
        (3, {"C": 0.1, "class_weight": "balanced"}),
        (3, {"class_weight": {1: 4}, "fit_intercept": False}),
        (3, {"C": np.inf}),
        (2, {"penalty": None}),
        (2, {"solver": "liblinear", "C": 0.2}),
        (2, {"solver": "liblinear", "intercept_scaling": 0.3, "class_weight": "balanced"}),
        (2, {"solver": "liblinear", "fit_intercept": False}),
        (2, {"solver": "liblinear", "penalty": "l1", "intercept_scaling": 2}),
        (2, {"solver": "liblinear", "l1_ratio": 1.0}),
        (3, {"solver": "saga", "penalty": "elasticnet", "l1_ratio": 0.4}),
        (3, {"solver": "saga", "l1_ratio": 0.4}),
        (2, {"solver": "saga", "penalty": "l2", "l1_ratio": 0.4}),
    ],
    ids=str,
)
def test_a_tight_fit_is_at_the_minimum_of_its_own_objective(n_classes, options):
    X, y, weight = problem(n_classes)
    model = tight(**options).fit(X, y, sample_weight=weight)
    report = fd.verify(model, X, y, sample_weight=weight)
    assert (report.status, report.n_rows) == ("ok", 60), report
    assert report.proved == (options.get("penalty", "l2") is not None and np.inf > model.C)
    assert not fd.verify(model, X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_report_gives_the_distance_from_the_minimum(n_classes):
    X, y, _ = problem(n_classes)
    X *= [1, 30, 1000]
    model = LogisticRegression(max_iter=5).fit(X, y)
    excess = (
        exact.objective(X, y, model.coef_, model.intercept_, 1.0) / exact.minimum(X, y, 1.0) - 1
    )
    report = fd.verify(model, X, y, max_seconds=math.inf)
    assert report.status == "failed"
    assert [report.errors[LOST], report.gap] == pytest.approx([excess, excess], rel=1e-6)


@pytest.mark.parametrize("solver", ["newton-cholesky", "liblinear"])
@pytest.mark.parametrize(
    "container",
    [
        np.ndarray.tolist,
        np.float32,
        sp.csr_matrix,
        lambda X: pd.DataFrame(np.float32(X), columns=list("abc")),
        pl.DataFrame,
    ],
)
def test_containers_text_labels_and_sparse_weights(container, solver):
    X, y, _ = problem()
    X, y = container(X), np.array(["no", "yes"])[y]
    report = fd.verify(tight(solver=solver).fit(X, y).sparsify(), X, y)
    assert report.proved, report


def test_certain_probabilities_pass_and_a_wrong_prediction_fails():
    X, y, _ = problem()
    X[0, 1], y[0] = 1e4, 1
    model = tight(solver="newton-cholesky").fit(X, y)
    assert fd.verify(model, X, y).proved
    model.predict = lambda X: 1 - LogisticRegression.predict(model, X)
    assert fd.verify(model, X, y).errors["share of predictions against the scores"] == 1


def test_what_is_not_supported_is_named():
    X, y, _ = problem(3)
    with pytest.raises(NotFittedError, match="Call its fit first"):
        fd.verify(LogisticRegression(), X, y)
    for other in LogisticRegressionCV(), fd.OneVsRestClassifier(LogisticRegression()):
        with pytest.raises(TypeError, match="by itself, not LogisticRegression"):
            fd.verify(other, X, y)
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="leave max_rows out"):
        fd.verify(model, X, y, max_rows=20)
    with pytest.raises(ValueError, match="60 rows and 59 labels"):
        fd.verify(model, X, y[1:])
    model.multi_class = "ovr"
    with pytest.raises(ValueError, match="one-vs-rest"):
        fd.verify(model, X, y)
    model = LogisticRegression().fit(X, y > 0)
    model.multi_class = "multinomial"
    with pytest.raises(ValueError, match="with two classes"):
        fd.verify(model, X, y > 0)
