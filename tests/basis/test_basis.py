"""Each basis on its own: its values, its names, its columns and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from bases import CASES, CONTAINERS, NAMES, expanded, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import estimator_checks

from fastdisc.basis import Concat, Function, Gaussian, Log, Polynomial, Sine, Threshold
from fastdisc.reference import _basis as twins

X, _ = table()
FRAME = CONTAINERS["pandas"](X)
OF_ANY_WIDTH = [
    Polynomial(),
    Gaussian([0.0, 1.0]),
    Sine(),
    Log(1e3),
    Threshold(),
    Function(np.tanh),
    Concat([Polynomial(1), Sine()]),
]


@estimator_checks.parametrize_with_checks(OF_ANY_WIDTH)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("basis", OF_ANY_WIDTH, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learns_checks_of_names(basis, check):
    check(type(basis).__name__, clone(basis))


def test_the_twins_give_values_worked_on_paper():
    assert twins.polynomial_basis([2, 3]) == [2, 3, 4, 6, 9]
    assert twins.polynomial_basis([2, 3, 5], 3, True) == [2, 3, 5, 6, 10, 15, 30]
    assert_allclose(twins.gaussian_basis([3, 4], [[0, 0], [3, 4]], 5), [np.exp(-5), 1])
    assert_allclose(twins.gaussian_basis([1, 2], [0, 1]), np.exp([-1, 0, -4, -1]))
    assert_allclose(twins.sine_basis([np.pi / 6], [1, 3]), [0.5, 1])
    assert_allclose(twins.log_basis([0, np.e - 1], 1), [0, 1])
    assert twins.threshold_basis([0, 2], [0, 1]) == [0, 0, 1, 1]
    assert twins.threshold_basis([1, 2], [0, 2], [[1, -1], [1, 1]]) == [0, 1]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("case", CASES)
def test_a_basis_equals_its_twin(case, container):
    basis = clone(CASES[case][0])
    found = basis.fit_transform(CONTAINERS[container](X))
    assert_allclose(found, expanded(case, X), rtol=1e-13, atol=1e-15)
    assert found.dtype == np.float64
    assert found.flags.writeable
    assert len(set(basis.get_feature_names_out())) == basis.n_output_features_ == found.shape[1]


@pytest.mark.parametrize("case", CASES)
def test_a_row_is_expanded_alike_in_any_block(case):
    many = table(40_000)[0]
    basis = pickle.loads(pickle.dumps(clone(CASES[case][0]).fit(many)))
    alone = np.vstack([basis.transform(row[None]) for row in many[::1999]])
    assert_array_equal(basis.transform(many)[::1999], alone)


@pytest.mark.parametrize("interaction_only", [False, True])
@pytest.mark.parametrize("degree", [1, 2, 3, 6])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_monomials_have_scikit_learns_order_and_names(width, degree, interaction_only):
    values = np.random.default_rng(0).normal(size=(9, width))
    ours = Polynomial(degree, interaction_only=interaction_only)
    theirs = PolynomialFeatures(degree, interaction_only=interaction_only, include_bias=False)
    assert_allclose(ours.fit_transform(values), theirs.fit_transform(values), rtol=1e-14)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize(
    ("basis", "names"),
    [
        (Gaussian([0, 1], columns="b"), ["gaussian(b, 0)", "gaussian(b, 1)"]),
        (Gaussian(np.eye(4)[:2]), ["gaussian0", "gaussian1"]),
        (Sine([1, 2], columns="c"), ["sin(c)", "sin(2 c)"]),
        (Threshold(0.5, columns=["d", "a"]), ["d > 0.5", "a > 0.5"]),
        (Threshold(1, np.eye(4)[:2]), ["direction0 > 1", "direction1 > 1"]),
        (Function(lambda X: X.sum(axis=1), names=["total"]), ["total"]),
        (Concat([Log(1, columns="d"), Sine(columns=0)], columns=[2, 3]), ["log(d + 1)", "sin(c)"]),
    ],
)
def test_names(basis, names):
    assert list(basis.set_output(transform="pandas").fit_transform(FRAME)) == names


@pytest.mark.parametrize(
    "columns",
    [
        [1, 3],
        [-3, -1],
        ["b", 3],
        slice(1, None, 2),
        np.array([0, 1, 0, 1], bool),
        FRAME.columns[1::2],
    ],
)
def test_ways_to_choose_columns(columns):
    assert_array_equal(Polynomial(1, columns=columns).fit_transform(FRAME), X[:, [1, 3]])


def test_values_in_other_columns_are_ignored():
    holed = np.c_[X, np.full(len(X), np.nan)]
    for data in (holed, sp.csr_array(holed)):
        assert_array_equal(Polynomial(1, columns=[3, 0, 3]).fit_transform(data), X[:, [3, 0, 3]])


@pytest.mark.parametrize(("columns", "expected"), [(None, [[2, 0, 5]]), ([2, 1], [[5, 0]])])
def test_unsorted_and_repeated_sparse_entries_are_summed_first(columns, expected):
    messy = sp.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    messy.data.flags.writeable = messy.indices.flags.writeable = False
    assert_allclose(Sine(columns=columns).fit_transform(messy), np.sin(expected))


def test_a_few_columns_of_a_trillion_cost_little():
    wide = sp.csr_array(([2.0, 3.0, 7.0], [5, 2**40 - 1, 9], [0, 2, 3]), shape=(2, 2**40))
    assert_array_equal(
        Polynomial(columns=[5, -1]).fit_transform(wide), [[2, 3, 4, 6, 9], [0, 0, 0, 0, 0]]
    )
    with pytest.raises(ValueError, match=r"1,099,511,627,776 are too many.*columns="):
        Sine().fit(wide)


def test_small_integers_do_not_wrap():
    assert_array_equal(Polynomial().fit_transform(np.array([[255]], np.uint8)), [[255, 65025]])


def test_a_transform_too_large_for_memory_points_to_the_argument():
    tall = np.broadcast_to(1.0, (10**9, 100))
    with pytest.raises(ValueError, match=r"5,150 columns.*memory.*basis=.*1,000,000,000 rows"):
        Polynomial().fit_transform(tall)


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (Polynomial(0), "degree must be"),
        (Polynomial(2.5), "degree must be"),
        (Polynomial(10**9), "degree must be"),
        (Polynomial(1000), "42,084,793,750 columns"),
        (Polynomial(interaction_only="no"), "interaction_only must be"),
        (Gaussian([]), "centers must be"),
        (Gaussian([[0, 1], [2]]), "centers must be"),
        (Gaussian([[0, 1]]), "centers has 2 values.*given 4"),
        (Gaussian([0], 0), "width must be"),
        (Gaussian([0], [1, 2]), "width must be"),
        (Sine(np.nan), "frequency must be"),
        (Sine("1"), "frequency must be"),
        (Log([1]), "offset must be"),
        (Threshold([0, 1, 2], np.eye(4)), "3 thresholds for 4 directions"),
        (Threshold(0, [1, 2]), "directions has 2 values"),
        (Function("log"), "f must be a function"),
        (Function(np.sum), "for each of 16 rows"),
        (Function(lambda X: X * 1j), "complex"),
        (Function(lambda X: X[:, :0]), r"shape \(16, 0\)"),
        (Function(np.sin, names="abcd"), "names must list f's 4"),
        (Function(lambda X: np.sin(X, out=X)), "read-only"),
        (Concat([]), "bases must be"),
        (Concat([PolynomialFeatures()]), "bases must be"),
        (Sine(columns=[]), "one column or more"),
        (Sine(columns=slice(4, 9)), "one column or more"),
        (Sine(columns=slice("a", "c")), "does not suit"),
        (Sine(columns=[4]), "no column 4"),
        (Sine(columns=[0.5]), "no column 0.5"),
        (Sine(columns=["e"]), "no column 'e'"),
        (Sine(columns=[True, False]), "mask has 2 entries"),
    ],
)
def test_bad_arguments(basis, message):
    with pytest.raises(ValueError, match=message):
        basis.fit(FRAME)
    assert not [name for name in vars(basis) if name.endswith("_")]


@pytest.mark.parametrize(
    ("basis", "value", "message"),
    [
        (Log(1), -1, r"above -1, but X holds -1 at row 70000, column 2 \('c'\)"),
        (Concat([Sine(), Log(1, columns=[1])], columns=[0, 2]), -3, r"row 70000, column 2 \('c'\)"),
        (Polynomial(3), -1e150, "degree 3 overflows at row 70000"),
        (Sine(1e10), 1e300, "angle overflows at row 70000"),
        (Log(1e308), 1e308, "argument overflows at row 70000"),
        (Threshold(0, [0, 0, 1e10, 0]), 1e300, "direction overflows at row 70000"),
        (Function(np.sqrt), -1, "NaN or infinity at row 70000"),
        (Threshold(), np.nan, r"NaN at row 70000, column 2 \('c'\)"),
        (Gaussian([0], columns=[2]), np.inf, r"infinity at row 70000, column 2 \('c'\)"),
    ],
)
def test_a_value_outside_the_domain_is_named(basis, value, message):
    values = np.ones((80_000, 4))
    values[70_000, 2] = value
    with pytest.raises(ValueError, match=message):
        basis.fit_transform(pd.DataFrame(values, columns=NAMES))


def test_a_failed_fit_leaves_the_basis_as_it_was(monkeypatch):
    basis = Concat([Polynomial(), Polynomial()]).fit(X[:, :1])
    # There is room for the work on one part's 14 columns, but not on both.
    monkeypatch.setattr("fastdisc.basis._base.machine_memory", lambda: 4000)
    with pytest.raises(ValueError, match="Concat has 28 columns"):
        basis.fit(FRAME)
    assert_array_equal(basis.transform([[3.0]]), [[3, 9, 3, 9]])


@pytest.mark.parametrize(
    ("basis", "change"), [(Polynomial(), {"degree": 900}), (Sine(), {"frequency": [1, 2]})]
)
def test_a_width_that_changes_after_the_fit_is_refused(basis, change):
    with pytest.raises(ValueError, match="now gives"):
        basis.fit(X).set_params(**change).transform(X)


def test_names_cost_only_the_chosen_columns():
    wide = sp.csr_array(([2.0], [2**33], [0, 1]), (1, 2**40))
    basis = Polynomial(2, columns=[1, 2**33]).fit(wide)
    assert basis.get_feature_names_out()[:2].tolist() == ["x1", f"x{2**33}"]
