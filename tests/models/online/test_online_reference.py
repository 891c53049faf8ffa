"""Given the same order of rows, the online kernels equal the reference."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
import tables

import fastdisc as fd

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LOSSES = ["hinge", "squared_hinge", "log_loss", "squared_error", "sigmoid_squared_error"]
STORAGES = pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])


def table(classes, flaws=()):
    X, y = tables.flawed(flaws, 150, 11, classes, seed=classes)
    rng = np.random.default_rng(0)
    X[:, 4:][rng.random((150, 7)) < 0.5] = 0
    return X, y, rng.choice([0, 0.5, 1, 3], len(y))


def assert_twins(estimator, twin, options, storage, X, y, weight):
    model = estimator(max_iter=3, tol=None, shuffle=False, **options)
    model.fit(storage(X), y, sample_weight=weight)
    orders = [range(len(y))] * model.n_iter_
    coef, intercept = twin(X.tolist(), y.tolist(), orders, weight.tolist(), **options)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-8, atol=1e-12)


@STORAGES
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"margin": 2.0, "eta0": 0.3, "fit_intercept": False},
        {"average": True, "multi_class": "joint"},
        {"average": 200},
    ],
)
def test_perceptron(options, classes, storage):
    X, y, weight = table(classes)
    X = X.round(1)  # decimal data gives ties
    assert_twins(fd.Perceptron, fd.reference.fit_perceptron, options, storage, X, y, weight)


@pytest.mark.parametrize(
    ("loss", "classes", "storage"),
    [(loss, 3, np.asarray) for loss in LOSSES]
    + [("log_loss", 2, np.asarray), ("log_loss", 2, sp.csr_array), ("hinge", 3, sp.csr_array)],
)
class TestSgd:
    @pytest.mark.parametrize(
        "options",
        [
            {"learning_rate": "constant"},
            {"learning_rate": "constant", "alpha": 20.0, "average": True},
            {"learning_rate": "optimal", "alpha": 0.5, "eta0": 0.02, "average": 100},
            {"learning_rate": "invscaling", "power_t": 0.25, "fit_intercept": False},
        ],
    )
    def test_scheduled_step(self, options, loss, classes, storage):
        options = options | {"loss": loss}
        assert_twins(fd.SGDClassifier, fd.reference.fit_sgd, options, storage, *table(classes))

    @pytest.mark.parametrize("options", [{}, {"alpha": 0.1, "average": 50, "fit_intercept": False}])
    def test_automatic_step(self, options, loss, classes, storage):
        data = table(classes, ["units", "heavy tails"])
        assert_twins(
            fd.SGDClassifier, fd.reference.fit_sgd, options | {"loss": loss}, storage, *data
        )


def test_a_constant_step_is_the_textbook_update():
    model = fd.SGDClassifier("log_loss", alpha=0, learning_rate="constant", eta0=0.1)
    model.partial_fit([[1.0, 2.0], [3.0, -1.0]], [1, 0], classes=[0, 1])
    p = 1 / (1 + math.exp(-(0.05 * 3 - 0.1 + 0.05)))
    assert model.coef_[0] == pytest.approx([0.05 - 0.3 * p, 0.1 + 0.1 * p], rel=1e-14)


@STORAGES
@pytest.mark.parametrize(
    "estimator",
    [
        fd.Perceptron(max_iter=4, class_weight="balanced"),
        fd.SGDClassifier(max_iter=6, early_stopping=True, random_state=3),
    ],
)
def test_verify_replays_a_shuffled_fit_and_notices_a_change(estimator, storage):
    X, y, weight = table(3)
    X = storage(X)
    assert fd.verify(estimator, X, y, max_rows=60, sample_weight=weight).ok
    model = estimator.fit(X, y, sample_weight=weight)
    assert fd.verify(model, X, y, full=True, sample_weight=weight).ok
    model.coef_[0, 0] *= 1.001
    assert not fd.verify(model, X, y, full=True, sample_weight=weight).ok


def test_verify_replays_chunks_and_refuses_other_rows():
    X, y, _ = table(3)
    model = fd.Perceptron().partial_fit(X[:70], y[:70], classes=[0, 1, 2])
    assert fd.verify(model.partial_fit(X[70:], y[70:]), X, y, full=True).ok
    with pytest.raises(ValueError, match="not whole epochs"):
        fd.verify(model, X[:70], y[:70], full=True)
