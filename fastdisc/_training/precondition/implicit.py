"""For a table with few rows to a level: Newton's steps, with a Hessian that is never stored.

Few of its rows share a pair of levels, so the sparse Hessian would be larger than the table, and
would be summed again as the curvature changes. A product through the rows needs only their
curvatures, which one pass renews at every step. With heavy and light columns as in `sparse.py`,

    H = | A  B' |     conjugate gradient solves H d = g, preconditioned by the factor of A and the
        | B  L  |     diagonal of L.

A only steers that solve, so an old one will do. The stopping test sums the present one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fastdisc._objectives.hessian.grams import exact_drift
from fastdisc._objectives.hessian.implicit import Curvatures, TableProducts
from fastdisc._objectives.hessian.sparse import Split
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import LEAST_OWN_FACTOR, Logistic
from fastdisc._objectives.objective import Moments, check_squares
from fastdisc._training import routes
from fastdisc._training.linalg.cholesky import Cholesky
from fastdisc._training.precondition.base import Context, Preconditioner
from fastdisc._training.precondition.sparse import SparseHessian, entries_per_row, n_heavy_columns
from fastdisc.optimize._recurrence import Product, Recurrence

_MOST_CG_STEPS, _MOST_TIGHTENINGS = 500, 3
#: A solve may leave this share of g' inv(H) g: less as the minimum nears, for Newton's fast finish.
_SHARES_LEFT = 3e-3, 5e-2
#: A rare level whose rows are all wrong has little curvature, and Newton's step overshoots it. So
#: a row's curvature gains this times its squared error, times the last step's share of the loss.
_DAMPING = 0.2
#: The light columns take over much of the heavy ones' curvature, so only this share of A is used.
_HEAVY_SHARE = 0.4
#: A solve that takes more steps than this has cost more than a new A.
_STEPS_FOR_A_FACTOR = 20


class ImplicitHessian(Preconditioner):
    name, is_whole, is_redrawn = "implicit-hessian", True, True
    _products: TableProducts
    _factor: Cholesky
    _objective: LinearObjective

    def __init__(
        self, objective: LinearObjective, x: np.ndarray, last: Preconditioner | None
    ) -> None:
        """`last` is the one of the step before, if there was one."""
        known = last if isinstance(last, ImplicitHessian) and last._objective is objective else None
        self._products = products = known._products if known else _products_of(objective)
        #: What the last solve expected to gain, as a share of the constant model's loss.
        self._gain: float = known._gain if known else float(not x[:-1].any())
        damping = max(_DAMPING * min(self._gain, 1), LEAST_OWN_FACTOR)
        self._curvatures, (sums, squares) = products.damped_curvatures(x, damping)
        total, centre = np.maximum(sums[-1:], 1e-300), products.centre[:-1, None]
        mean = centre + sums[:-1, None] * (objective.fit_intercept / total)
        super().__init__(objective, Moments(total, mean, squares), centre)
        self._x, self._n_steps, self.drift = x, 0, partial(exact_drift, objective, x)
        self._penalty = np.append(objective.penalty.diagonal(len(mean)), 0.0)
        squares[products.heavy_columns] = 1.0
        check_squares(squares[:, None])
        self._inverse_diagonal = 1 / (squares + self._penalty)
        if known and known._n_steps <= _STEPS_FOR_A_FACTOR:
            self._factor = known._factor
        else:
            self._factor = self._heavy_factor(self._curvatures, _HEAVY_SHARE)

    @classmethod
    def least_cost(cls, context: Context) -> float:
        """It takes the sparse Hessian's place, and so has that one's price."""
        objective, rows = context.objective, context.objective.rows
        if not (rows.matrix_type.has_collinear_columns and rows.random_access is not None):
            return math.inf
        penalty = objective.penalty
        is_plain = penalty.least_curvature and penalty.bounds is None
        if not (is_plain and isinstance(objective.loss, Logistic)):
            return math.inf
        n_entries = entries_per_row(rows) * rows.n_rows
        is_large = n_entries > routes.IMPLICIT_LEAST_ENTRIES_PER_VALUE * rows.n_stored
        return SparseHessian.least_cost(context) if is_large else math.inf

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Preconditioner, float]:
        assert isinstance(context.objective, LinearObjective)
        context.implicit = cls(context.objective, x, context.implicit)
        return context.implicit, context.objective.pass_cost

    def _heavy_factor(self, curvatures: Curvatures, share: float) -> Cholesky:
        matrix, heavy = self._products.heavy_block(curvatures), self._products.heavy_columns
        squares, scale = np.zeros((len(self._penalty), 1)), np.ones(len(heavy))
        squares[heavy, 0], scale[-1] = matrix.diagonal(), self._objective.fit_intercept
        check_squares(squares)
        matrix *= share
        matrix.flat[:: len(matrix) + 1] += self._penalty[heavy]
        return Cholesky({(0, 0): matrix}, scale, self._objective.rows.pool)

    @property
    def may_hide_directions(self) -> bool:
        return self._factor.is_nearly_singular

    def _times(self, curvatures: Curvatures, v: np.ndarray) -> np.ndarray:
        image = self._products.times(curvatures, v)
        image[-1] *= self._objective.fit_intercept
        image += self._penalty * v
        return image

    def _precondition(self, factor: Cholesky, residual: np.ndarray) -> np.ndarray:
        solved, heavy = residual * self._inverse_diagonal, self._products.heavy_columns
        solved[heavy] = factor.solve(residual[heavy])[0]
        return solved

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        (least, most), loss = _SHARES_LEFT, max(self._objective.baseline.value, 1e-300)
        solution, found, self._n_steps = _conjugate_gradient(
            partial(self._times, self._curvatures),
            partial(self._precondition, self._factor),
            gradient[:, 0],
            lambda found: found * min(max(math.sqrt(found / loss), least), most),
        )
        self._gain, self.solve_cost = found / loss, self._n_steps * self._objective.pass_cost / 2
        return solution[:, None]

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        """For the true H and any d, with r = g - H d, it is d'(g + r) + r' inv(H) r.

        With t = inv(A) r for the heavy columns, and s the light columns' part of r - H t, the last
        term is at most r't + |s|^2 / l2, as in `sparse.py`. So it does not rely on CG.
        """
        curvatures = self._products.exact_curvatures(self._objective, self._x)
        factor, heavy = self._heavy_factor(curvatures, 1.0), self._products.heavy_columns
        if factor.is_nearly_singular:
            return math.inf
        times, precondition = partial(self._times, curvatures), partial(self._precondition, factor)
        g, d = (gradient - self._centre * gradient[-1])[:, 0], solved[:, 0].copy()
        d[-1] += self._centre[:, 0] @ d
        for n_left in range(_MOST_TIGHTENINGS, -1, -1):
            residual, move = g - times(d), np.zeros(len(g))
            move[heavy] = factor.solve(residual[heavy])[0]
            light, found = np.delete(residual - times(move), heavy), float(d @ (g + residual))
            left = float(residual @ move + light @ (light / np.delete(self._penalty, heavy)))
            allowed = max(enough - found, found / 4, left / 1e4)
            if not (n_left and left > allowed):
                break
            size = float(residual @ precondition(residual)) * allowed / left / 2
            d += _conjugate_gradient(times, precondition, residual, lambda _, size=size: size)[0]
        return found + left


def _products_of(objective: LinearObjective) -> TableProducts:
    rows = objective.rows.random_access
    assert rows is not None
    return TableProducts(Split(rows, n_heavy_columns(objective), objective.fit_intercept))


def _conjugate_gradient(
    times: Product, precondition: Product, g: np.ndarray, allowed: Callable[[float], float]
) -> tuple[np.ndarray, float, int]:
    """d, g'd and the count of steps, once the residual's size is within `allowed(g'd)`."""
    steps = Recurrence(times, precondition, g.copy())
    solution, found, n_steps = np.zeros(len(g)), 0.0, 0
    while n_steps < _MOST_CG_STEPS and steps.size > allowed(found):
        steps.aim()
        if not steps.curvature > 0:
            break
        found += steps.length * steps.size
        solution, n_steps = steps.advance(solution), n_steps + 1
    return solution, found, n_steps
