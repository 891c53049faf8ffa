"""Five epochs of each online learner beside scikit-learn's, and one beside the reference."""

from functools import lru_cache, partial

import pytest
import workloads
from plain_rows import plain_rows
from report import ONLINE_KERNELS, OURS
from sklearn import linear_model

import fastdisc as fd

_DATA = {
    "dense": lambda shrink: workloads.dense(1_000_000 // shrink),
    "classes": lambda shrink: workloads.dense(1_000_000 // shrink, classes=10),
    "sparse": lambda shrink: workloads.sparse(400_000 // shrink),
}
_CASES = {
    "perceptron": ("dense", "Perceptron", {}),
    "perceptron-in-order": ("dense", "Perceptron", {"shuffle": False}),
    "sgd": ("dense", "SGDClassifier", {"loss": "log_loss"}),
    "perceptron-classes": ("classes", "Perceptron", {}),
    "perceptron-sparse": ("sparse", "Perceptron", {}),
}
_TWINS = {
    "perceptron": ("dense", fd.Perceptron, {}),
    "linear-machine": ("classes", fd.Perceptron, {"multi_class": "joint"}),
    "sparse-perceptron": ("sparse", fd.Perceptron, {}),
    "sgd": ("dense", fd.SGDClassifier, {"loss": "log_loss", "learning_rate": "constant"}),
    "auto-sgd": ("dense", fd.SGDClassifier, {"loss": "log_loss"}),
    "sparse-sgd": ("sparse", fd.SGDClassifier, {"loss": "log_loss"}),
}
_ALPHA = 1e-4


@lru_cache(maxsize=1)
def _data(name, shrink):
    return _DATA[name](shrink)


def _distance_from_minimum(X, y):
    C = 1 / (_ALPHA * len(y))

    def objective(model):
        return workloads.logistic_objective(X, y, model.coef_, model.intercept_, C)

    lowest = objective(fd.LogisticRegression(C=C).fit(X, y))
    return lambda model: objective(model) / lowest - 1


@pytest.mark.parametrize("name", [OURS, "scikit-learn"])
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.case(case)) for case in _CASES]
)
def test_epochs(case, name, shrink, measure):
    data, estimator, options = _CASES[case]
    X, y = _data(data, shrink)
    make = partial(getattr(fd if name == OURS else linear_model, estimator), n_jobs=-1, **options)
    fit = partial(make(max_iter=5, tol=None, random_state=0).fit, X, y)
    distance = _distance_from_minimum(X, y) if case == "sgd" else None
    if name == OURS:
        fit()
    row = measure(name, fit, distance=distance, is_rival=name != OURS)
    if name != OURS and distance is not None:
        assert distance(fd.SGDClassifier(max_iter=5, tol=None, **options).fit(X, y)) <= row.distance


@pytest.mark.parametrize("name", [OURS, "reference"])
@pytest.mark.parametrize(
    "kernel",
    [pytest.param(name, marks=pytest.mark.case(f"reference-{name}")) for name in ONLINE_KERNELS],
)
def test_kernel(kernel, name, shrink, measure):
    data, estimator, options = _TWINS[kernel]
    X, y = _data(data, 50 * shrink)
    if name == OURS:
        fit = partial(estimator(max_iter=5, tol=None, shuffle=False, **options).fit, X, y)
        fit()
    else:
        twin = fd.reference.fit_perceptron if estimator is fd.Perceptron else fd.reference.fit_sgd
        fit = partial(twin, plain_rows(X), y.tolist(), [range(len(y))] * 5, **options)
    measure(name, fit, is_rival=name != OURS)
