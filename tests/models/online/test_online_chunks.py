"""partial_fit: chunks of every kind, refusals, saving mid-stream, and the cost of a wide model."""

import copy
import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastdisc as fd

pytestmark = pytest.mark.filterwarnings("ignore:The perceptron stopped")

MODELS = {
    "perceptron": fd.Perceptron(),
    "averaged perceptron": fd.Perceptron(average=True),
    "automatic step": fd.SGDClassifier(),
    # So strong a penalty has the weights' shared factor folded in several times.
    "constant step": fd.SGDClassifier(learning_rate="constant", eta0=0.2, alpha=0.5, average=True),
}
CLASSES = [0, 1]
VALUES, y = tables.ordinary(400, 200)
VALUES[np.abs(VALUES) < 1.8] = 0


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param]).set_params(shuffle=False, max_iter=1, tol=None)


@pytest.fixture(params=[np.array, sp.csr_array], ids=["dense", "sparse"])
def stored(request):
    return request.param


def assert_same(model, expected):
    assert model.t_ == expected.t_
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model.intercept_, expected.intercept_)


def test_chunks_equal_one_epoch_wherever_they_end(model, stored):
    X, labels, weight = stored(VALUES), y.copy(), np.linspace(0.5, 2, 400)
    labels[1:9], weight[9:14] = 1, 0
    expected = clone(model).fit(X, labels, sample_weight=weight)
    for start, stop in pairwise([0, 0, 1, 9, 14, 14, 17, 300, 399, 400]):
        rows = slice(start, stop)
        model.partial_fit(X[rows], labels[rows], CLASSES, weight[rows])
    assert model.t_ == 396
    assert_same(model, expected)


def test_a_stream_may_mix_dense_and_sparse_chunks(model):
    expected = clone(model).fit(VALUES, y)
    for start in range(0, 400, 5):
        stored = sp.csr_array if start % 15 else np.array
        model.partial_fit(stored(VALUES[start : start + 5]), y[start : start + 5], CLASSES)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)


@pytest.mark.parametrize("size", [4, 200])
def test_a_refused_chunk_changes_nothing(model, stored, size):
    X, labels, with_nan = stored(VALUES[:size]), y[:size], VALUES[:size].copy()
    with_nan[-1, 7] = np.nan
    expected = copy.deepcopy(model.partial_fit(X, 1 - labels, CLASSES))
    for message, chunk in {
        f"NaN at row {size - 1}, column 7": (stored(with_nan), labels),
        "y holds .*6": (X, labels + 5),
        "199 features": (X[:, 1:], labels),
        "differs from the model's": (X, labels, [0, 1, 2]),
        "negative at row 0": (X, labels, None, -np.ones(size)),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*chunk)
    assert_same(model, expected)
    assert_same(model.partial_fit(X, labels), expected.partial_fit(X, labels))


@pytest.mark.parametrize(
    ("arguments", "classes", "message"),
    [
        ({}, None, "classes must be passed"),
        ({}, [1], "at least 2"),
        ({"class_weight": "balanced"}, CLASSES, "Pass a dict"),
        ({"early_stopping": True}, CLASSES, "cannot stop early"),
    ],
)
def test_a_refused_first_chunk_leaves_the_model_unfitted(arguments, classes, message):
    model = fd.SGDClassifier(**arguments)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(VALUES, y, classes)
    assert vars(model) == model.get_params()


def test_a_stream_resumes_from_a_file_or_a_pickle(model, stored, tmp_path):
    X = stored(VALUES)
    expected = clone(model).fit(X, y)
    fd.save(model.partial_fit(X[:150], y[:150], CLASSES), tmp_path / "model")
    model = fd.load(tmp_path / "model").partial_fit(X[150:153], y[150:153])
    assert_same(pickle.loads(pickle.dumps(model)).partial_fit(X[153:], y[153:]), expected)


def test_weights_read_mid_stream_are_a_snapshot(model, stored):
    X = stored(VALUES)
    earlier = model.partial_fit(X[:4], y[:4], CLASSES).coef_
    kept = earlier.copy()
    assert (model.partial_fit(X[4:12], y[4:12]).coef_ != kept).any()
    assert_array_equal(earlier, kept)


def test_a_stream_goes_on_from_edited_weights(model, stored):
    model.partial_fit(stored(VALUES), y, CLASSES).coef_[:] = 7
    assert_allclose(model.partial_fit(stored(VALUES[:0]), y[:0]).coef_, 7)


def test_a_sparse_chunk_allocates_nothing_of_the_models_width(model):
    width, rng = 500_000, np.random.default_rng(0)
    X = sp.random_array((20, width), density=20 / width, format="csr", random_state=rng)
    model.partial_fit(X, y[:20], CLASSES).predict(X)
    tracemalloc.start()
    try:
        scores = model.partial_fit(X, 1 - y[:20]).decision_function(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < width / 4
    assert_allclose(scores, X @ model.coef_[0] + model.intercept_, atol=1e-12)
