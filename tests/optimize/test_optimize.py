import numpy as np
import pytest

from fastdisc._rows.pool import Pool
from fastdisc.optimize import _cholesky
from fastdisc.optimize._lbfgs import Lbfgs
from fastdisc.optimize._line_search import Point, search_line
from fastdisc.optimize._truncated_cg import truncated_cg


def positive_definite(size):
    roots = np.random.default_rng(size).normal(size=(size + 50, size))
    return roots.T @ roots / size


@pytest.mark.parametrize("size", [1, 7, 384, 385, 900])
def test_tiled_cholesky_equals_numpys(size):
    matrix = positive_definite(size)
    factor = matrix.copy()
    with Pool(2) as pool:
        assert _cholesky.factorise(factor, pool.map)
    np.testing.assert_allclose(np.tril(factor), np.linalg.cholesky(matrix), atol=1e-11)
    solution = _cholesky.backward(factor, _cholesky.forward(factor, np.ones(size)))
    np.testing.assert_allclose(matrix @ solution, 1, atol=1e-9)


def test_cholesky_reports_an_indefinite_matrix():
    assert not _cholesky.factorise(np.array([[1.0, 2], [2, 1]]), Pool(1).map)


@pytest.mark.parametrize(("max_steps", "is_solved"), [(200, True), (2, False)])
def test_truncated_cg_says_whether_it_solved(max_steps, is_solved):
    matrix, b = positive_definite(30), np.arange(30.0)
    x, said = truncated_cg(matrix.dot, lambda r: r / matrix.diagonal(), b, 1e-12, max_steps)
    assert said == np.allclose(matrix @ x, b, atol=1e-8) == is_solved


@pytest.mark.parametrize("length", [1e-6, 1, 1e9])
@pytest.mark.parametrize("sharpness", [1, 1e6])
def test_line_search_recovers_from_any_first_length(length, sharpness):
    def function(x):
        z = sharpness * (x - 3)
        return float(np.logaddexp(z, -z)[0] / sharpness), np.tanh(z)

    start = Point(np.zeros(1), *function(np.zeros(1)))
    point = search_line(function, start, np.array([length]), 0.7)
    assert point.value < start.value
    assert point.gradient[0] >= 0.7 * start.gradient[0]
    assert search_line(function, start, np.array([-length]), 0.7) is None


def test_lbfgs_with_exact_searches_solves_a_quadratic_in_n_steps():
    matrix, b = positive_definite(6), np.ones(6)
    lbfgs, x = Lbfgs(10, rescale=False), np.zeros(6)
    for _ in range(6):
        gradient = matrix @ x - b
        step = lbfgs.direction(x, gradient, gradient / matrix.diagonal())
        x = x - step * (gradient @ step) / (step @ matrix @ step)
    np.testing.assert_allclose(matrix @ x, b, atol=1e-9)
