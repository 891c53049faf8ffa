"""For each estimator, a sound model passes and each planted fault fails."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import fastdisc as fd
from fastdisc._rows.matrices import BlockMatrix, DenseMatrix, SparseMatrix

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BATCH = {
    "logistic": fd.LogisticRegression(solver="lbfgs"),
    "unpenalised": fd.LogisticRegression(C=np.inf, solver="lbfgs"),
    "l1": fd.LogisticRegression(l1_ratio=1.0),
    "grid": fd.LogisticRegressionCV(Cs=[1.0], cv=2),
    "svc": fd.LinearSVC(),
    "least squares": fd.LeastSquaresClassifier(),
    "sigmoid": fd.LeastSquaresClassifier(link="sigmoid", alpha=0.1),
    "ranker": fd.PairwiseRanker(),
    "hinge ranker": fd.PairwiseRanker("hinge"),
    "lda": fd.LinearDiscriminantAnalysis(),
    "qda": fd.QuadraticDiscriminantAnalysis(),
    "one-vs-one": fd.OneVsOneClassifier(fd.LinearSVC()),
    "one-vs-rest": fd.OneVsRestClassifier(fd.LogisticRegression()),
}
ESTIMATORS = BATCH | {
    "perceptron": fd.Perceptron(max_iter=3),
    "sgd": fd.SGDClassifier(loss="log_loss", max_iter=3),
}
CLASSIFIERS = [name for name in ESTIMATORS if "ranker" not in name]
METHODS = [
    (name, method)
    for name, estimator in ESTIMATORS.items()
    for method in ("decision_function", "predict", "predict_proba", "predict_log_proba")
    if hasattr(estimator, method)
]
two_and_three = pytest.mark.parametrize("n_classes", [2, 3])


class Case:
    def __init__(self, name, n_classes=3, container=np.asarray):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(30, 3))
        self.X = container(X)
        self.y = (X[:, :n_classes] / 2 + rng.gumbel(size=(30, n_classes))).argmax(axis=1)
        self.params = {"qid": np.arange(30) // 5} if "ranker" in name else {}
        self.model = clone(ESTIMATORS[name]).fit(self.X, self.y, **self.params)
        self.parts = getattr(self.model, "estimators_", [self.model])

    def verify(self, full=True):
        return fd.verify(self.model, self.X, self.y, full=full, max_seconds=math.inf, **self.params)


@two_and_three
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_sound_model_passes_and_the_report_names_its_methods(name, n_classes):
    case = Case(name, n_classes)
    for report in case.verify(), case.verify(full=False):
        assert report.status == "ok", report
        told = report.checked[0].replace(",", "").split()
        assert all(method in told for own, method in METHODS if own == name)


@two_and_three
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_wrong_weight_is_caught(name, n_classes):
    case = Case(name, n_classes)
    part = case.parts[-1]
    (part._factors if name == "qda" else part.coef_).flat[0] += 0.01
    assert not case.verify()


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("name", ["logistic", "ranker", "lda", "one-vs-one", "sgd"])
def test_a_weight_that_is_nan_never_passes(name, full):
    case = Case(name)
    case.model.coef_.flat[0] = math.nan
    with pytest.raises(ValueError, match="weights"):
        case.verify(full)


@two_and_three
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_wrong_intercept_is_caught(name, n_classes):
    case = Case(name, n_classes)
    (case.model._peaks if name == "qda" else case.model.intercept_)[0] += 0.01
    assert not case.verify()


@two_and_three
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_wrong_order_of_classes_is_caught(name, n_classes):
    case = Case(name, n_classes)
    case.model.classes_ = np.roll(case.model.classes_, 1)
    assert not case.verify()


@pytest.mark.parametrize("fault", ["one row", "shape"])
@pytest.mark.parametrize(("name", "method"), METHODS)
def test_a_wrong_prediction_of_the_given_model_is_caught(name, method, fault):
    case = Case(name, 2 + len(name) % 2)
    sound = getattr(case.model, method)

    def faulty(X):
        found = sound(X).copy()
        if fault == "shape":
            return found[..., None, None]
        is_label = found.dtype.kind == "i"
        found.flat[0] = (found[0] + 1) % 2 if is_label else found.flat[0] + 1e-3
        return found

    setattr(case.model, method, faulty)
    assert not case.verify(full=fault == "shape")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_wrong_product_in_scoring_is_caught(name, monkeypatch):
    case = Case(name, container=sp.csr_array)
    # So few rows would be scored without the product of a large input.
    monkeypatch.setattr("fastdisc._models.base.linear.few_products", lambda *_: None)
    sound_times, sound_dense = SparseMatrix.times, SparseMatrix.dense
    monkeypatch.setattr(SparseMatrix, "times", lambda X, w: sound_times(X, w) * (1 + 1e-5))
    monkeypatch.setattr(SparseMatrix, "dense", lambda X: sound_dense(X) * (1 + 1e-5))
    assert not case.verify()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_products_that_misread_a_value_in_the_fit_are_caught(name, monkeypatch):
    sound = BlockMatrix.__init__

    def misreading(self, arrays, n_columns):
        if isinstance(self, DenseMatrix) and len(arrays) > 1:
            arrays = arrays.copy()
            arrays[:, 0] *= 1.02
        sound(self, arrays, n_columns)

    with monkeypatch.context() as patch:
        patch.setattr(BlockMatrix, "__init__", misreading)
        case = Case(name)
    assert not case.verify()


@pytest.mark.parametrize("name", [name for name in BATCH if name != "qda"])
def test_the_default_mode_catches_zeroed_weights(name):
    case = Case(name)
    for each in case.model, *case.parts:
        each.coef_[:] = 0
    report = case.verify(full=False)
    failed = [name for name, error in report.errors.items() if error > report.tolerance]
    assert not report
    assert all(name.startswith("given model: ") for name in failed)


def test_the_default_mode_says_when_it_could_not_check_the_given_weights():
    case, online = Case("logistic"), Case("perceptron")
    for report, why in [
        (fd.verify(case.model, case.X[1:], case.y[1:]), "other rows"),
        (fd.verify(case.model, case.X[:, 1:], case.y), "refuses these rows"),
        (fd.verify(case.model, case.X, case.y, max_rows=10, max_seconds=0), "time ran out"),
        (online.verify(full=False), "no record"),
    ]:
        assert report, report
        assert report.checked[0].startswith("a clone")
        assert why in report.checked[-1]
        assert f"Did not check {report.checked[-1].removeprefix('not ')}" in str(report)


def test_an_outliers_score_does_not_hide_an_error_in_the_others():
    case = Case("logistic", 2)
    case.X[0, 0] = 999_999_999
    sound = case.model.decision_function
    case.model.decision_function = lambda X: sound(X) + 1e-4
    assert case.verify().errors["scores at the same weights"] > 1e-5
