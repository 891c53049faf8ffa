"""The online learners' arguments, attributes, containers and refusals."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastdisc as fd

X, y = tables.ordinary()

# No line separates these rows, which the perceptron rightly warns of.
pytestmark = pytest.mark.filterwarnings("ignore:The perceptron stopped")


@pytest.fixture(params=[fd.Perceptron, fd.SGDClassifier])
def model(request):
    return request.param(max_iter=4, tol=None)


def weights(model):
    return np.column_stack([model.coef_, model.intercept_])


@parametrize_with_checks(
    [fd.Perceptron(), fd.SGDClassifier()],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{kind}_data": "one long step is not two short ones"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def with_int64_indices(values):
    matrix = sp.csr_array(values)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


CONTAINERS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "float32": lambda values: values.astype("f4"),
    "uint8": lambda values: values.astype("u1"),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "csr": sp.csr_matrix,
    "csc of integers": lambda values: sp.csc_array(values.astype(int)),
    "int64 indices": with_int64_indices,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model(model, container):
    counts = np.round(3 * X + 2).clip(0)
    expected = weights(clone(model).fit(counts, y))
    assert_allclose(weights(model.fit(CONTAINERS[container](counts), y)), expected, rtol=1e-9)


def test_read_only_csr_with_unsorted_and_repeated_indices(model):
    parts = np.tile(X[:, ::-1] / 2, 2).ravel(), np.tile([2, 1, 0], 800), np.arange(401) * 6
    matrix = sp.csr_array(parts, shape=X.shape)
    arrays = matrix.data, matrix.indices, matrix.indptr
    before = [array.copy() for array in arrays]
    for array in arrays:
        array.setflags(write=False)
    assert_allclose(weights(model.fit(matrix, y)), weights(clone(model).fit(X, y)), rtol=1e-9)
    for array, copy in zip((matrix.data, matrix.indices, matrix.indptr), before, strict=True):
        assert_array_equal(array, copy)


def test_arguments_are_not_written_to(model):
    given = X, y.astype("i4"), np.ones((1, 3)), np.ones(1), np.linspace(0, 2, 400)
    copies = [array.copy() for array in given]
    model.set_params(class_weight={0: 3}).fit(*copies)
    model.partial_fit(*copies[:2], sample_weight=copies[-1])
    for array, copy in zip(given, copies, strict=True):
        assert_array_equal(array, copy)


def spoilt(array, place, value):
    array = np.array(array, dtype=float)
    array[place] = value
    return array


def with_a_stray_index():
    matrix = sp.csr_array(X)
    matrix.indices[5] = 3
    return matrix


WITH_NAN = spoilt(X, (317, 2), np.nan)
BAD_INPUTS = {
    "X contains NaN at row 317, column 2,": {"X": WITH_NAN},
    "NaN at row 317, column 2": {"X": sp.csr_array(WITH_NAN)},
    "infinity at row 317, column 2 .'c'.": {
        "X": pd.DataFrame(spoilt(X, (317, 2), np.inf), columns=list("abc"))
    },
    "infinity at row 0, column 1": {"X": spoilt(X, (0, 1), -np.inf)},
    "NaN at row 317": {"X": WITH_NAN, "sample_weight": spoilt(np.ones(400), 317, 0)},
    "outside its shape": {"X": with_a_stray_index()},
    "no rows": {"X": X[:0], "y": y[:0]},
    "one class": {"y": np.ones(400)},
    "400 rows and 399 labels": {"y": y[1:]},
    "negative at row 7": {"sample_weight": spoilt(np.ones(400), 7, -1)},
    "sample_weight is NaN at row 7": {"sample_weight": spoilt(np.ones(400), 7, np.nan)},
    "weight is zero": {"sample_weight": np.zeros(400)},
    "overflow": {"X": X * 1e200},
    "coef_init must .* shape": {"coef_init": np.ones(4)},
    "intercept_init must be finite": {"intercept_init": np.nan},
    "both X_val and y_val": {"X_val": X},
    "same 3 columns": {"X_val": X[:, :2], "y_val": y},
    "y_val: y holds .2.": {"X_val": X, "y_val": y + 1},
    "X_val contains NaN at row 317, column 2": {"X_val": WITH_NAN, "y_val": y},
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_is_named_and_changes_nothing(model, message):
    before = pickle.dumps(model.set_params(warm_start=True).fit(X, y))
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | BAD_INPUTS[message])
    assert pickle.dumps(model) == before


def test_a_held_out_nan_is_named_by_its_row_in_x(model):
    with pytest.raises(ValueError, match="X contains NaN at row 317, column 2"):
        model.set_params(early_stopping=True, validation_fraction=0.99).fit(WITH_NAN, y)


@pytest.mark.parametrize(
    "arguments",
    [
        {"eta0": 0},
        {"average": -1},
        {"max_iter": 0},
        {"tol": -1},
        {"n_iter_no_change": 0},
        {"shuffle": "no"},
        {"validation_fraction": 1},
        {"random_state": -1},
        {"penalty": "l1"},
        {"alpha": -1},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(model, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        model.set_params(**arguments).fit(X, y)


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (fd.Perceptron(margin=-1), "margin"),
        (fd.Perceptron(multi_class="ovo"), "'ovr', 'joint'"),
        (fd.SGDClassifier("perceptron"), "fastdisc.Perceptron"),
        (fd.SGDClassifier("huber"), "loss must be one of"),
        (fd.SGDClassifier(power_t=0.25), "invscaling"),
        (fd.SGDClassifier(learning_rate="optimal", alpha=0), "alpha above 0"),
        (fd.SGDClassifier(learning_rate="constant", eta0=2, alpha=1), "step size eta0=2"),
    ],
    ids=str,
)
def test_arguments_that_cannot_be_honoured_are_refused(refused, message):
    with pytest.raises(ValueError, match=message):
        refused.fit(X, y)


def test_a_model_too_wide_for_memory_is_refused(model):
    wide = sp.csr_array(([1.0, 1.0], [0, 2**45 - 1], [0, 1, 2]), shape=(2, 2**45))
    with pytest.raises(ValueError, match="GB"):
        model.fit(wide, [0, 1])


def test_columns_in_another_order_are_named(model):
    frame = pd.DataFrame(X, columns=list("abc"))
    model.fit(frame, y).partial_fit(frame, y)
    for call in (model.predict, lambda moved: model.partial_fit(moved, y)):
        with pytest.raises(ValueError, match=r"\['b', 'a'\] in place of"):
            call(frame[list("bac")])
    with pytest.raises(ValueError, match="in order"):
        model.fit(frame, y, X_val=frame[list("bac")], y_val=y)


def test_attributes_count_the_epochs_and_rows(model):
    model.fit(X, y)
    assert (model.n_iter_, model.n_passes_, model.t_) == (4, 4, 1601)
    assert [record["passes"] for record in model.history_] == [1, 2, 3, 4]
    assert not model.converged_


def test_class_weights_multiply_the_row_weights(model):
    weight = np.linspace(0, 2, 400)
    expected = weights(clone(model).fit(X, y, sample_weight=weight * np.where(y, 1, 4)))
    model.set_params(class_weight={0: 4}).fit(X, y, sample_weight=weight)
    assert_array_equal(weights(model), expected)


def test_the_seed_decides_the_model_and_threads_do_not(model):
    X, y = tables.ordinary(40_000, 20)
    one, three, reseeded = (
        weights(model.set_params(n_jobs=n_jobs, random_state=seed, early_stopping=True).fit(X, y))
        for n_jobs, seed in [(1, 5), (3, 5), (1, 6)]
    )
    assert_array_equal(one, three)
    assert (one != reseeded).all()


def test_two_warm_fits_equal_one_long_fit(model):
    expected = weights(clone(model).set_params(max_iter=8).fit(X, y))
    assert (weights(model.fit(X, y).fit(X, y)) != expected).all()
    assert_array_equal(weights(model.set_params(warm_start=True).fit(X, y)), expected)


def test_a_warm_start_of_another_width_starts_afresh(model):
    expected = weights(clone(model).fit(X[:, :2], y))
    model.set_params(warm_start=True).fit(X, y)
    assert_array_equal(weights(model.fit(X[:, :2], y)), expected)


def test_a_warm_start_drops_an_intercept_that_is_no_longer_wanted(model):
    assert model.set_params(warm_start=True).fit(X + 1, y).intercept_ != 0
    assert model.set_params(fit_intercept=False).fit(X + 1, y).intercept_ == 0


def test_a_fit_begins_at_the_given_weights():
    model = fd.Perceptron().fit(X, X[:, 0] > 1, coef_init=[2, 0, 0], intercept_init=-2)
    assert weights(model).tolist() == [[2, 0, 0, -2]]


def test_only_the_log_loss_has_probabilities():
    assert not hasattr(fd.SGDClassifier(), "predict_proba")
    X, y = tables.ordinary(classes=3)
    model = fd.SGDClassifier("log_loss").fit(X, y)
    odds = np.exp(model.decision_function(X))
    assert_allclose(model.predict_proba(X), odds / odds.sum(axis=1, keepdims=True))
    assert np.isfinite(model.predict_log_proba(X * 1e4)).all()


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not fd.SGDClassifier(max_iter=2).fit(X, y).converged_


@pytest.mark.parametrize("average", [False, True])
def test_averaging_is_suggested_only_if_it_is_off(average):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fd.Perceptron(average=average).fit(X, y)
    (warning,) = caught
    assert ("average=True" in str(warning.message)) != average
