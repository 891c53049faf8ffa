"""The float16 copy: its passes beside the reference's, and fits that it steers or gives up.

The mock devices have no float16, so there the copy is float32.
"""

import gc
import weakref

import numpy as np
import pytest
import tables
from sklearn.base import clone
from test_device_fits import assert_reaches_the_hosts_optimum, assert_same_model

import fastdisc as fd
from fastdisc._inputs.device import label_device_rows
from fastdisc._objectives.device.half_rows import HalfRows
from fastdisc._objectives.device.many_classes import ManyClassDeviceObjective
from fastdisc._objectives.losses import cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.device.device import Device
from fastdisc._rows.pool import Pool
from fastdisc.reference._logistic import _Problem

Logit = fd.LogisticRegression
ROUTE = ("float16", "half-hessian", "lbfgs")


@pytest.fixture(autouse=True)
def _as_on_large_data(monkeypatch):
    for name in ("_LEAST_CLASSES", "_LEAST_COLUMNS", "_LEAST_WORK"):
        monkeypatch.setattr(f"fastdisc._objectives.many_classes.{name}", 0)
    monkeypatch.setattr("fastdisc._training.routes.HALF_LEAST_PASS_COST", 0)
    monkeypatch.setattr("fastdisc._objectives.costs.DEVICE_CALL", 0)


@pytest.fixture
def without_a_whole_hessian(monkeypatch):
    monkeypatch.setattr("fastdisc._objectives.costs.device_factoring", lambda size: size**3 / 1e3)
    monkeypatch.setattr(ManyClassDeviceObjective, "hessian_cost", np.inf)


def assert_near(found, expected):
    """To three digits of the whole, as float16 has them."""
    assert np.linalg.norm(found.T.ravel() - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("largest_weight", [None, 3, 1e9])
def test_the_copys_passes_are_the_twins(backend, largest_weight):
    rng, units = np.random.default_rng(0), 10.0 ** np.arange(-6, 12, 3)
    X, y = rng.normal(size=(1500, 6)) * units, rng.integers(5, size=1500)
    weight = rng.integers(4, size=1500) * largest_weight / 3 if largest_weight else np.ones(1500)
    x, direction = rng.normal(0, 0.5, (2, 7, 5)) / (scale := np.append(units, 1)[:, None])
    twin, there = _Problem(X.tolist(), y.tolist(), np.inf, weight.tolist(), 7), backend.put(X)
    device, flat = Device.of(there), x.T.ravel().tolist()
    with Pool(1) as pool:
        rows, _ = label_device_rows(there, y, weight, None, device, pool)
        copy = HalfRows(rows, np.zeros(6), fit_intercept=True)
    at = copy.softmax(copy.standard_point(device.upload(x)))
    image = copy.hessian_times(at, copy.standard_point(device.upload(direction)))
    assert at.loss == pytest.approx(twin.objective(flat), rel=1e-3)
    for found, expected in [
        (at.gradient, twin.gradient(flat)),
        (image, twin.hessian_times(flat, direction.T.ravel().tolist())),
    ]:
        found = device.download(copy.plain_sums(found))
        assert_near(found / scale, np.divide(expected, np.tile(scale[:, 0], 5)))


def test_the_rounded_objective_has_the_penalty_too(backend):
    (X, y), x = tables.ordinary(900, 6, 4), np.cos(np.arange(28.0)).reshape(7, 4)
    with Pool(1) as pool:
        rows, _ = label_device_rows(there := backend.put(X), y, None, None, Device.of(there), pool)
        exact = ManyClassDeviceObjective(rows, cross_entropy(4), Penalty.of(0.01), True)
        found, expected = exact.rounded().at(x), exact.at(x)
    assert found.value == pytest.approx(expected.value, rel=1e-3)
    assert_near(found.gradient, expected.gradient.T.ravel())


@pytest.mark.usefixtures("without_a_whole_hessian", "small_blocks")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("C", "tail"), [(0.01, 0), (1, 1), (100, 0)])
def test_embeddings_take_only_a_few_float64_passes(backend, C, tail, fit_intercept, monkeypatch):
    (X, y), passes = tables.embeddings(1200, 16, 24, tail=tail), []
    in_float64 = (parent := ManyClassDeviceObjective.__base__).value_and_gradient
    monkeypatch.setattr(
        parent, "value_and_gradient", lambda *a: (passes.append(1), in_float64(*a))[1]
    )
    model = Logit(C=C, fit_intercept=fit_intercept).fit(backend.put(X), y)
    assert model.route_ == ROUTE
    assert len(passes) <= 4
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.parametrize("flaw", tables.FLAWS)
def test_flawed_tables(backend, flaw):
    X, y = tables.flawed([flaw], 1000, 6, 4, 1)
    weight = 1.0 + np.arange(1000) % 3
    model = Logit().fit(backend.put(X), y, weight)
    assert model.route_[0] == "float16"
    assert_reaches_the_hosts_optimum(model, X, y, weight)


@pytest.mark.usefixtures("without_a_whole_hessian")
@pytest.mark.parametrize("factor", [np.nan, -1, 1e-4, 1e4])
def test_a_copy_that_misleads_cannot_move_the_model(backend, factor, monkeypatch):
    (X, y), times = tables.embeddings(1200, 16, 24), HalfRows.hessian_times
    monkeypatch.setattr(HalfRows, "hessian_times", lambda *given: factor * times(*given))
    assert_reaches_the_hosts_optimum(Logit().fit(backend.put(X), y), X, y)


@pytest.mark.usefixtures("without_a_whole_hessian")
def test_factors_that_are_not_finite_are_given_up(backend, monkeypatch):
    (X, y), squares = tables.embeddings(1200, 16, 24), HalfRows.squares
    monkeypatch.setattr(HalfRows, "squares", lambda *a: (squares(*a)[0], np.nan * squares(*a)[1]))
    model = Logit().fit(backend.put(X), y)
    assert "kronecker" in model.route_
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.usefixtures("without_a_whole_hessian")
def test_a_copy_that_overflows_is_given_up(backend, monkeypatch):
    (X, y), by_class = tables.embeddings(1200, 16, 24), HalfRows._by_class
    monkeypatch.setattr(HalfRows, "_by_class", lambda *given: np.inf * by_class(*given))
    model = Logit().fit(backend.put(X), y)
    assert model.route_ == ("constant", "kronecker", "lbfgs")
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.parametrize(
    ("options", "free_bytes"),
    [({}, 300_000), ({"C": np.inf}, np.inf), ({"penalty_factor": [0, 1, 1, 1, 1, 1]}, np.inf)],
)
def test_no_copy_without_room_or_a_full_penalty(backend, options, free_bytes, monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda _: free_bytes)
    monkeypatch.delattr(HalfRows, "__init__")
    X, y = tables.ordinary(3000, 6, 4)
    assert_same_model(Logit(**options).fit(backend.put(X), y), Logit(**options).fit(X, y), X)


@pytest.fixture
def copies(monkeypatch):
    """Weak references to every copy. The collector is off, as it may not run for a long time."""
    made, make = [], HalfRows.__init__

    def record(copy, *given):
        assert not any(each() for each in made), "two copies at once"
        made.append(weakref.ref(copy))
        make(copy, *given)

    monkeypatch.setattr(HalfRows, "__init__", record)
    gc.disable()
    yield made
    gc.enable()


@pytest.mark.usefixtures("without_a_whole_hessian")
@pytest.mark.filterwarnings("ignore:The best C")
def test_each_fold_makes_one_copy_and_none_outlives_the_fit(backend, copies):
    (X, y), model = tables.embeddings(1200, 16, 24), fd.LogisticRegressionCV(Cs=[0.1, 1, 10], cv=3)
    found = clone(model).fit(backend.put(X), y)
    assert [each() for each in copies] == [None] * 4
    assert_same_model(found, model.fit(X, y), X)


@pytest.mark.usefixtures("without_a_whole_hessian")
def test_a_rotation_frees_the_first_copy(backend, copies, monkeypatch):
    monkeypatch.setattr("fastdisc._training.routes.ROTATION_AFTER_PASSES", 0)
    X, y = tables.ordinary(1200, 6, 4)
    model = Logit().fit(backend.put(X := X + 1e5 * np.cos(np.arange(1200))[:, None]), y)
    assert "rotated-columns" in model.route_
    assert len(copies) == 2
    assert_reaches_the_hosts_optimum(model, X, y)


@pytest.mark.usefixtures("without_a_whole_hessian")
def test_rows_without_weight_may_hold_anything(backend):
    (X, y), weight = tables.embeddings(1200, 16, 24), 1.0 * (np.arange(1200) % 3 == 0)
    weight[:24] = 1
    expected = Logit().fit(backend.put(X), y, weight)
    X[weight == 0, 3] = 999999999
    found = Logit().fit(backend.put(X), y, weight)
    assert found.route_ == ROUTE
    assert found.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_is_named(backend, value):
    X, y = tables.ordinary(900, 6, 4)
    X[700, 2] = value
    with pytest.raises(ValueError, match="row 700"):
        Logit().fit(backend.put(X), y)


def test_autocast_has_no_effect(backend):
    if (torch := backend.module).__name__ != "torch":
        pytest.skip("it is PyTorch's")
    X, y = tables.embeddings(1200, 16, 24)
    with torch.autocast(backend.device.type, torch.bfloat16):
        found = Logit().fit(backend.put(X), y)
        assert torch.is_autocast_enabled(backend.device.type)
    np.testing.assert_array_equal(found.coef_, Logit().fit(backend.put(X), y).coef_)
