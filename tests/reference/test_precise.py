"""The bracket around a minimum, and the labels that the reference takes."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import exact
import numpy as np
import pytest

from fastdisc import reference
from fastdisc.reference import PreciseObjective
from fastdisc.reference._precise import arithmetic, newton_step


def problem(n_classes, n_rows=40):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, 3))
    y = (X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    return X.tolist(), y.tolist(), (rng.uniform(0, 2, n_rows) * (np.arange(n_rows) > 2)).tolist()


def with_minimum(kind, n_classes, fit_intercept):
    """An objective, and its minimum by the float64 reference, which shares no code with it."""
    (X, y, weight), options = problem(n_classes), {"fit_intercept": fit_intercept}
    if kind in ("l2", "l1", "elastic net"):
        ratio = {"l2": 0.0, "l1": 1.0, "elastic net": 0.5}[kind]
        best = reference.fit_elastic_net(X, y, 0.5, weight, l1_ratio=ratio, **options)
        least = reference.elastic_net_objective(X, y, *best, 0.5, weight, l1_ratio=ratio)
        options |= {"l2": 2 - 2 * ratio, "l1": 2 * ratio}
        return PreciseObjective.of_rows(X, y, "logistic", weight, **options), least
    fit, value, strength = {
        "squared_hinge": (reference.fit_svc, reference.svc_objective, 0.5),
        "squared_error": (reference.fit_least_squares, reference.least_squares_objective, 2.0),
    }[kind]
    least = value(X, y, *fit(X, y, strength, weight, **options), strength, weight)
    return PreciseObjective.of_rows(X, y, kind, weight, l2=2.0, **options), least


@pytest.fixture(params=["Cholesky", "conjugate gradient", "nothing kept"])
def each_route(request, monkeypatch):
    if request.param == "conjugate gradient":
        monkeypatch.setattr(newton_step, "_MOST_FACTORED", 0)
    if request.param == "nothing kept":
        monkeypatch.setattr(arithmetic, "_MOST_KEPT", 0)


@pytest.mark.parametrize(("n_classes", "fit_intercept"), [(2, True), (3, True), (3, False)])
@pytest.mark.parametrize("kind", ["l2", "l1", "elastic net", "squared_hinge", "squared_error"])
def test_the_bracket_holds_the_minimum_and_closes_on_it(kind, n_classes, fit_intercept, each_route):
    objective, least = with_minimum(kind, n_classes, fit_intercept)
    w = np.random.default_rng(0).normal(size=(1 if n_classes == 2 else 3, 4))
    for scale in 0.1, 1, 30:
        start = (scale * w[:, :3]).tolist(), (scale * w[:, 3] * fit_intercept).tolist()
        value, lowest, bound = objective.certify(*start, max_seconds=0)
        assert bound <= least * (1 + 1e-12)
        assert least * (1 - 1e-12) <= lowest < value
    assert objective.certify(*start)[1:] == pytest.approx((least, least), rel=2e-9)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge", "logistic"])
def test_the_bracket_closes_on_a_rankers_minimum(loss, each_route):
    X, y, weight = problem(3, 24)
    pairs = reference.ranking_pairs(y, [i // 8 for i in range(24)], weight)
    best = reference.fit_ranker(X, pairs, 0.5, loss, 1.5)
    least = reference.ranking_objective_and_gradient(X, pairs, best, 0.5, loss, 1.5)[0]
    objective = PreciseObjective.of_pairs(X, pairs, loss, 1.5, l2=2.0)
    assert objective.certify([[0.0] * 3], [0.0])[1:] == pytest.approx((least, least), rel=2e-9)


def test_without_a_penalty_there_is_a_lowest_point_but_no_bound():
    X, y, _ = problem(3)
    # The last column is the sum of two others but for rounding, which must not count as a signal.
    objective = PreciseObjective.of_rows([[*x, x[0] + x[1]] for x in X], y)
    _, lowest, bound = objective.certify([[0.0] * 4] * 3, [0.0] * 3)
    assert lowest == pytest.approx(exact.minimum(np.array(X), np.array(y), math.inf), rel=1e-9)
    assert bound is None


def test_the_value_is_exact_where_float64_cancels_and_rounding_covers_the_difference():
    X, y = [[1e15 + 0.25 * i, 1e15] for i in range(8)], [0, 1] * 4
    objective, weights = PreciseObjective.of_rows(X, y, "squared_error"), ([[0.3, -0.3]], [0.0])
    value = sum((Fraction(0.3) * i / 4 + Fraction(1, 2) - y[i]) ** 2 for i in range(8)) / 2
    assert objective.value(*weights) == pytest.approx(float(value), rel=1e-15)
    blurred = reference.least_squares_objective(X, y, *weights)
    assert 1e-3 < abs(blurred - value) < objective.rounding(*weights)
    assert PreciseObjective.of_rows(*problem(2)[:2]).rounding([[1.0] * 3], [1.0]) < 1e-12


def test_the_callers_decimal_context_changes_nothing():
    objective, least = with_minimum("l2", 2, True)
    with localcontext(prec=3):
        assert objective.certify([[0.0] * 3], [0.0]).bound == pytest.approx(least, rel=2e-9)
        assert str(Decimal(1) / 3) == "0.333"


@pytest.mark.parametrize("fit", [reference.fit_lda, reference.fit_qda])
@pytest.mark.parametrize("is_singular", [False, True])
def test_discriminants_keep_the_difference_of_nearly_equal_columns(fit, is_singular):
    X, y, _ = problem(2)
    apart = np.round(np.array(X) * 64) / 64 * [2**33, 1, 1]
    apart = apart[:, [0, 1, 2, 2]] if is_singular else apart
    mixed = apart.copy()
    mixed[:, 1] += apart[:, 0]
    found, expected = (
        [reference.gaussian_posteriors(model, x) for x in rows]
        for rows in (mixed.tolist(), apart.tolist())
        for model in [fit(rows, y)]
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


ROWS, WEIGHTS, ORDERS = [[0.0], [1.0], [2.0], [4.0]], ([[1.0]], [0.0]), [range(4)]
#: Each function that takes labels, and its arguments after them.
TAKE_LABELS = {
    **dict.fromkeys(("fit_logistic", "fit_elastic_net", "fit_svc", "fit_least_squares"), ()),
    **dict.fromkeys(("fit_lda", "fit_qda"), ()),
    **dict.fromkeys(("fit_perceptron", "fit_sgd"), (ORDERS,)),
    "descend_logistic": (0.1, 2),
    **dict.fromkeys(("logistic_objective", "logistic_gradient", "logistic_summary"), WEIGHTS),
    **dict.fromkeys(("svc_objective", "svc_gradient", "elastic_net_objective"), WEIGHTS),
    **dict.fromkeys(("least_squares_objective", "least_squares_gradient"), WEIGHTS),
}


@pytest.mark.parametrize("y", [[-1, 1, -1, 1], [0, 0.5, 1, 1], list("abab"), [0, 1, math.nan, 1]])
def test_labels_that_are_not_class_numbers_are_refused(y):
    refused = pytest.raises(ValueError, match="Labels must be whole numbers from 0")
    for name, rest in TAKE_LABELS.items():
        with refused:
            getattr(reference, name)(ROWS, y, *rest)
    with refused:
        reference.two_class_problems(y, 2, True)
    with refused:
        reference.classification_score("accuracy", [[0.5, 0.5]] * 4, y)
    with refused:
        PreciseObjective.of_rows(ROWS, y)


@pytest.mark.parametrize("name", [name for name in TAKE_LABELS if not name.endswith("da")])
def test_labels_beyond_the_given_weights_are_refused(name):
    start = {} if TAKE_LABELS[name] is WEIGHTS else {"start": WEIGHTS}
    with pytest.raises(ValueError, match="from 0 to 1, got 2"):
        getattr(reference, name)(ROWS, [1, 2, 1, 2], *TAKE_LABELS[name], **start)
