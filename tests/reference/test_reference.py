import math

import exact
import numpy as np
import pytest

from fastdisc import reference


def problem(n_classes, n_rows=60, n_columns=4):
    rng = np.random.default_rng(n_classes)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.7)
    y = (X[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    return X, y, rng.uniform(0, 2, n_rows)


def as_dicts(X):
    return [{j: value for j, value in enumerate(row) if value} for row in X.tolist()]


def random_model(n_classes):
    """Each row holds 4 coefficients and then the intercept."""
    return np.random.default_rng(0).normal(size=(1 if n_classes == 2 else n_classes, 5))


def split(w):
    return w[:, :-1].tolist(), w[:, -1].tolist()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("as_rows", [np.ndarray.tolist, as_dicts])
class TestAtGivenWeights:
    def test_objective_and_probabilities_match_numpy(self, n_classes, as_rows):
        (X, y, weight), w = problem(n_classes), random_model(n_classes)
        value = reference.logistic_objective(as_rows(X), y.tolist(), *split(w), 3, weight.tolist())
        assert value == pytest.approx(exact.objective(X, y, w[:, :-1], w[:, -1], 3, weight), 1e-13)
        np.testing.assert_allclose(
            reference.logistic_probabilities(as_rows(X), *split(w)),
            np.exp(exact.log_probabilities(X @ w[:, :-1].T + w[:, -1])),
            rtol=1e-13,
        )

    def test_gradient_matches_finite_differences(self, n_classes, as_rows):
        (X, y, weight), w = problem(n_classes), random_model(n_classes)

        def at(function, w):
            return function(as_rows(X), y.tolist(), *split(w), 0.5, weight.tolist())

        slopes = [
            (at(reference.logistic_objective, w + h) - at(reference.logistic_objective, w - h))
            / 2e-5
            for h in 1e-5 * np.eye(w.size).reshape(-1, *w.shape)
        ]
        gradient = np.column_stack(at(reference.logistic_gradient, w))
        np.testing.assert_allclose(gradient.ravel(), slopes, rtol=0, atol=1e-7)


def excess(fitted, X, y, C=1.0, weight=1.0, fit_intercept=True):
    value = exact.objective(X, y, *map(np.array, fitted), C, weight)
    return abs(value / exact.minimum(X, y, C, weight, fit_intercept) - 1)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [0.1, math.inf])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("max_cg_steps", [None, 30])
def test_fit_reaches_the_minimum(n_classes, C, fit_intercept, max_cg_steps):
    X, y, weight = problem(n_classes)
    options = {"fit_intercept": fit_intercept, "max_cg_steps": max_cg_steps}
    fitted = reference.fit_logistic(X.tolist(), y.tolist(), C, weight.tolist(), **options)
    assert excess(fitted, X, y, C, weight, fit_intercept) < 1e-11
    assert any(fitted[1]) == fit_intercept
    if n_classes > 2:
        np.testing.assert_allclose(np.column_stack(fitted).sum(axis=0), 0, atol=1e-12)


def test_fit_copes_with_raw_repeated_and_empty_columns():
    X, y, _ = problem(3)
    X = (X + 50) * [1e-3, 1, 1e2, 1e5]
    fitted = reference.fit_logistic(np.c_[X, X[:, 0], 0 * y].tolist(), y.tolist(), math.inf)
    coef = np.array(fitted[0])
    coef[:, 0] += coef[:, 4]
    assert excess((coef[:, :4], fitted[1]), X, y, math.inf) < 1e-9


def test_fit_of_a_model_too_wide_for_cholesky():
    X, y, _ = problem(2, n_rows=30, n_columns=520)
    assert excess(reference.fit_logistic(as_dicts(X), y.tolist()), X, y) < 1e-11


def test_extreme_scores_neither_overflow_nor_vanish():
    assert reference.logistic_objective([[1000.0]], [0], [[1.0]], [0.0], math.inf) == 1000
    tiny = reference.logistic_objective([[100.0]], [1], [[1.0]], [0.0], math.inf)
    assert tiny == pytest.approx(math.exp(-100), rel=1e-12, abs=0)


@pytest.mark.parametrize(("y", "weight"), [([0, 1], None), ([0, 1, 0], [1.0])])
def test_unequal_lengths_are_refused(y, weight):
    with pytest.raises(ValueError, match="same length"):
        reference.fit_logistic([[0.0], [1.0], [2.0]], y, sample_weight=weight)
