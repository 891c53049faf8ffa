"""Each pass on a device beside the reference, and how often it moves data or waits."""

from collections import Counter

import numpy as np
import pytest
import tables

import fastdisc as fd
from fastdisc._inputs.device import label_device_rows
from fastdisc._objectives.device import hessian
from fastdisc._objectives.device.objective import DeviceObjective
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.device.device import Device
from fastdisc._rows.pool import Pool
from fastdisc._training.precondition.factored import ExactHessian
from fastdisc._training.precondition.kronecker import Kronecker
from fastdisc.reference._logistic import _Problem

C = 0.7
pytestmark = pytest.mark.usefixtures("small_blocks")
every_loss = pytest.mark.parametrize("classes", [2, 4])


def flat(x):
    return x.T.ravel().tolist()


@pytest.fixture
def pair(backend):
    """Makes an objective of several blocks, its reference twin and a point."""

    def make(classes, size=0.5, fit_intercept=True):
        rng = np.random.default_rng(classes)
        X, y = rng.normal(1, 1, (900, 6)).astype("f4"), rng.integers(classes, size=900)
        weight, there = rng.integers(4, size=900) / 2, backend.put(X)
        by_row = backend.put(y), backend.put(weight)
        rows, _ = label_device_rows(there, *by_row, None, Device.of(there), pool)
        objective = DeviceObjective(rows, cross_entropy(classes), Penalty.of(C), fit_intercept)
        twin = _Problem(X.astype(float).tolist(), y.tolist(), C, weight.tolist(), 7)
        return objective, twin, rng.normal(0, size, objective.shape)

    with Pool(1) as pool, np.errstate(all="ignore"):
        yield make


@every_loss
@pytest.mark.parametrize("size", [0.5, 300])
def test_loss_and_gradient(pair, classes, size):
    objective, twin, x = pair(classes, size)
    value, gradient = objective.value_and_gradient(x)
    assert value == pytest.approx(twin.objective(flat(x)), rel=1e-13)
    np.testing.assert_allclose(flat(gradient), twin.gradient(flat(x)), rtol=1e-11, atol=1e-11)


@every_loss
def test_hessian_product_and_diagonal(pair, classes):
    objective, twin, x = pair(classes)
    expected = twin.hessian_times(flat(x), flat(np.sin(x)))
    np.testing.assert_allclose(flat(objective.hessian_at(x)(np.sin(x))), expected, atol=1e-10)
    total, mean, scatter = objective.moments(x)
    diagonal = np.vstack([scatter + mean**2 * total + 1 / C, total])
    np.testing.assert_allclose(flat(diagonal), twin.hessian_diagonal(flat(x), 1), rtol=1e-11)


@every_loss
@pytest.mark.parametrize("how", ["on the host", "on the device", "outliers apart"])
def test_the_hessian_inverts_the_twins(pair, classes, how, monkeypatch):
    objective, twin, x = pair(classes)
    monkeypatch.setattr(hessian, "factoring_costs", lambda _: (1, 2 * (how != "on the device")))
    grams = objective.exact_grams(x, None, np.full(6, 3.5) if how == "outliers apart" else None)
    assert (grams.on_device is not None) == (how == "on the device")
    assert bool(grams.roots) == (how == "outliers apart")
    direction = objective.project(np.cos(x))
    image = np.reshape(twin.hessian_times(flat(x), flat(direction)), x.T.shape).T.copy()
    np.testing.assert_allclose(ExactHessian(objective, grams).solve(image), direction, atol=1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_kronecker_factors_are_exact_where_all_rows_are_alike(pair, fit_intercept, monkeypatch):
    """At the constant model every row has the same probabilities."""
    monkeypatch.setattr("fastdisc._training.precondition.kronecker._COUPLING", 1 - 1e-9)
    objective, twin, x = pair(4, fit_intercept=fit_intercept)
    constant, direction = objective.baseline.x, objective.project(x)
    image = np.reshape(twin.hessian_times(flat(constant), flat(direction)), x.T.shape).T.copy()
    image[-1] *= fit_intercept
    np.testing.assert_allclose(Kronecker(objective, constant).solve(image), direction, atol=1e-5)


@every_loss
def test_drift_is_the_hosts(pair, classes):
    objective, _, x = pair(classes)
    host = LinearObjective(objective.rows.on_host(), objective.loss, objective.penalty, True)
    found, expected = (each.exact_grams(x, None).drift(1.3 * x, x**2) for each in (objective, host))
    assert found[:2] == pytest.approx(expected[:2], rel=1e-10)


def test_samples_are_unbiased_and_keep_a_rare_class(backend):
    y = (np.arange(64_000) % 1000 == 0) * 1
    X = backend.put(np.arange(64_000.0)[:, None])
    with Pool(1) as pool:
        rows, _ = label_device_rows(X, y, None, None, Device.of(X), pool)
        sample = rows.sample(np.array([1 / 16, 1]), np.random.default_rng(0))
        (counts, weights), values = sample.class_totals(2), sample.on_host().read(slice(0, None))
    assert counts == pytest.approx([4000, 64], rel=0.02)
    assert weights == pytest.approx([63_936, 64], rel=0.02)
    assert values.dense().mean() == pytest.approx(32_000, rel=0.02)


@pytest.fixture
def traffic(backend, monkeypatch):
    """Counts transfers, and anything else by which Python would wait for the device."""
    counts = Counter()

    def count(owner, name, key):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: (counts.update([key]), real(*a, **k))[1])

    count(Device, "upload", "uploads")
    count(Device, "download", "downloads")
    if backend.module.__name__ != "cupy":  # its arrays cannot be patched
        for name in ("__bool__", "__float__", "__int__", "__index__", "__array__"):
            count(type(backend.put([0])), name, "waits")
    return counts


@every_loss
def test_an_evaluation_is_one_transfer_each_way(pair, classes, traffic):
    objective, _, x = pair(classes)
    product = objective.hessian_at(x)
    for evaluate in (objective.value_and_gradient, product):
        traffic.clear()
        evaluate(x)
        assert traffic == {"uploads": 1, "downloads": 1}


def test_no_transfer_of_a_fit_grows_with_the_rows(backend, monkeypatch):
    monkeypatch.setattr("fastdisc._training.routes.SAMPLE_LEAST_OPERATIONS", 0)
    sizes, upload, download = [], Device.upload, Device.download
    X, y = tables.ordinary(20_000, 5, 3)
    data = backend.put(X), backend.put(y), backend.put(1 + np.arange(20_000) % 3)
    monkeypatch.setattr(Device, "upload", lambda d, a: (sizes.append(a.size), upload(d, a))[1])
    monkeypatch.setattr(
        Device, "download", lambda d, a: (sizes.append((r := download(d, a)).size), r)[1]
    )
    model = fd.LogisticRegression(class_weight="balanced").fit(*data)
    assert model.route_[0] == "sample"
    assert max(sizes) <= (3 * 6) ** 2
