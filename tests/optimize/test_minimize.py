import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from fastdisc.optimize import Reason, cg, minimize
from fastdisc.optimize._line_search import Point, search_line_closely
from fastdisc.optimize._nonlinear_cg import BETAS, Conjugate
from fastdisc.reference import _optimize as reference

METHODS = [{}, {"beta": "fletcher-reeves"}, {"method": "gd"}, {"method": "lbfgs"}]
any_method = pytest.mark.parametrize("method", METHODS, ids=str)


def quadratic(seed, size=6):
    rng = np.random.default_rng(seed)
    roots, b = rng.normal(size=(3 * size, size)), rng.normal(size=size)
    A = roots.T @ roots
    return A, b, lambda x: (x @ A @ x / 2 - b @ x, A @ x - b)


def bowl(x):
    """Convex, and far from quadratic."""
    z = np.arange(1, len(x) + 1) * (np.cumsum(x) - 1)
    slopes = np.arange(1, len(x) + 1) * np.tanh(z)
    return np.logaddexp(z, -z).sum() + np.dot(x, x) / 2, np.cumsum(slopes[::-1])[::-1] + x


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def path_of(solver, *arguments, **options):
    path = []
    solver(*arguments, callback=path.append, **options)
    return np.array(path)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("beta", BETAS)
def test_on_a_quadratic_both_formulas_are_linear_cg(beta, seed):
    A, b, function = quadratic(seed)
    linear = path_of(cg, A, b)
    assert len(linear) == 6
    for method in (minimize, reference.minimize):
        np.testing.assert_allclose(
            path_of(method, function, [0] * 6, beta=beta), linear, atol=1e-10
        )


@pytest.mark.parametrize("step", [None, 0.01])
def test_gradient_descent_follows_the_reference(step):
    paths = [
        path_of(method, quadratic(0)[2], [1.0] * 6, method="gd", step=step, maxiter=15)
        for method in (minimize, reference.minimize)
    ]
    assert len(paths[0]) == 15
    np.testing.assert_allclose(*paths, atol=1e-12)


def test_a_fixed_step_is_the_textbook_update():
    x = np.array([-1.2, 1])
    result = minimize(rosenbrock, x, method="gd", step=1e-3, maxiter=20)
    for record in result.history:
        x = x - 1e-3 * rosen_der(x)
        assert record["objective"] == rosen(x)
    assert (result.reason, result.n_iter) == (Reason.MAX_ITER, 20)
    np.testing.assert_array_equal(result.x, x)


@pytest.mark.parametrize("beta", BETAS)
def test_each_direction_follows_its_formula(beta):
    conjugate, x = Conjugate(beta, trusts_scale=False), np.full(5, 3.0)
    point, s, old_r, shares = Point(x, *bowl(x)), np.zeros(5), None, []
    for _ in range(12):
        r = -point.gradient
        shares.append(0 if old_r is None else reference._beta(beta, list(r), list(old_r)))
        s, old_r = r + shares[-1] * s, r
        s = s if s @ r > 0 else r
        last, point = point, conjugate.step(bowl, point, point.gradient)
        move = point.x - last.x
        np.testing.assert_allclose(move / np.linalg.norm(move), s / np.linalg.norm(s), atol=1e-8)
    assert any(shares)


@any_method
def test_the_minimum_is_the_references(method):
    result = minimize(bowl, np.full(4, 3.0), **method)
    assert result.converged
    assert result.residual == pytest.approx(np.linalg.norm(bowl(result.x)[1]))
    assert result.residual <= 1e-8
    np.testing.assert_allclose(result.x, reference.minimize(bowl, [3.0] * 4, **method), atol=2e-8)


@pytest.mark.parametrize("x0", [[-1.2, 1], [100, 100], [0] * 10])
@pytest.mark.parametrize("method", [METHODS[0], METHODS[1], METHODS[3]], ids=str)
def test_a_curved_valley(method, x0):
    result = minimize(rosenbrock, x0, **method)
    assert result.converged
    np.testing.assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.parametrize("length", [1e-9, 1e-2, 1, 1e9])
def test_the_close_search_meets_the_strong_wolfe_conditions(length):
    for x in np.random.default_rng(0).normal(0, 3, (20, 4)):
        start = Point(x, *bowl(x))
        point = search_line_closely(bowl, start, -length * start.gradient, False)
        assert point.value < start.value
        assert abs(point.gradient @ start.gradient) <= 0.1 * start.gradient @ start.gradient


@any_method
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
def test_the_functions_scale_does_not_matter(method, scale):
    A, b, function = quadratic(0)
    result = minimize(
        lambda x: [scale * part for part in function(x)], np.ones(6), gtol=1e-8 * scale, **method
    )
    assert result.converged
    np.testing.assert_allclose(A @ result.x, b, atol=1e-8)


@any_method
def test_a_domain_any_shape_and_a_reused_buffer(method):
    buffer, best = np.empty((2, 2)), np.array([[0.01, 0.1], [0.2, 0.05]])

    def function(x):
        value = (x - best * np.log(x)).sum()
        np.subtract(1, best / x, out=buffer)
        x[:] = np.nan
        return value, buffer

    np.testing.assert_allclose(minimize(function, np.ones((2, 2)), **method).x, best, atol=1e-8)


@any_method
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x @ x, -x),
        lambda x: (x @ x, 2000 * x + 5000),
        lambda x: (x.sum() if x.min() > -1 else np.nan, np.ones(2)),
        lambda x: (-(x @ x), -2 * x),
    ],
    ids=["uphill", "wrong size", "a wall", "unbounded"],
)
def test_a_failed_search_returns_the_lowest_point(method, function):
    values = []

    def watched(x):
        values.append(function(x)[0])
        return function(x)

    result = minimize(watched, [1.0, 2], **method)
    assert result.reason is Reason.LINE_SEARCH_FAILED
    assert function(result.x)[0] == result.objective == min(filter(np.isfinite, values))


def test_a_diverging_step_returns_the_lowest_point():
    result = minimize(lambda x: (x @ x, 2 * x), [1.0, 2], method="gd", step=10)
    assert result.reason is Reason.NOT_FINITE
    assert result.x.tolist() == [1, 2]


MISTAKES = {
    "method must be one of": {"method": "newton"},
    "beta must be one of": {"beta": 0.5},
    "beta is for method='cg'": {"method": "gd", "beta": "fletcher-reeves"},
    "step is for method='gd'": {"step": 0.1},
    "step must be above 0": {"method": "gd", "step": 0},
    "gtol must be": {"gtol": -1},
    "x0 contains NaN": {"x0": [np.nan, 0]},
    "must return a pair": {"value_and_gradient": rosen},
    "gradient of shape": {"value_and_gradient": lambda x: (0, [1, 2, 3])},
    "at x0 is NaN": {"value_and_gradient": lambda x: (np.inf, x)},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"value_and_gradient": rosenbrock, "x0": [0, 0], **MISTAKES[message]})
