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
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastdisc._objectives.hessian.grams import exact_drift
from fastdisc._objectives.hessian.implicit import Curvatures, TableProducts
from fastdisc._objectives.hessian.sparse import Split
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import LEAST_OWN_FACTOR, Logistic
from fastdisc._objectives.objective import Drift, Moments, check_squares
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
#: A is summed again once it has served this many CG steps, which cost a few times as much; or once
#: a column's curvature has changed by this factor, as it does when an outlier's row is fitted.
_STEPS_FOR_A_FACTOR, _MOST_CHANGE = 50, 16


@dataclass
class _Factor:
    """Of A, with the inverse of its diagonal, and the CG steps that it has served."""

    cholesky: Cholesky
    inverse_diagonal: np.ndarray
    n_steps: int = 0

    def serves(self, inverse_diagonal: np.ndarray) -> bool:
        change = np.abs(np.log(inverse_diagonal) - np.log(self.inverse_diagonal)).max()
        return self.n_steps < _STEPS_FOR_A_FACTOR and bool(change < math.log(_MOST_CHANGE))


class ImplicitHessian(Preconditioner):
    name, is_whole, is_redrawn = "implicit-hessian", True, True
    _products: TableProducts
    _factor: _Factor
    _objective: LinearObjective
    #: After `decrement`: the step that the true Hessian gives.
    _newtons: np.ndarray | None = None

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
        self._x = x
        self._penalty = np.append(objective.penalty.diagonal(len(mean)), 0.0)
        check_squares(squares[:, None])
        self._inverse_diagonal = 1 / np.maximum(squares + self._penalty, 1e-300)
        if known and known._factor.serves(self._inverse_diagonal[products.heavy_columns]):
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

    def _heavy_factor(self, curvatures: Curvatures, share: float) -> _Factor:
        matrix, heavy = self._products.heavy_block(curvatures), self._products.heavy_columns
        scale = np.append(np.ones(len(heavy) - 1), self._objective.fit_intercept)
        matrix *= share
        matrix.flat[:: len(matrix) + 1] += self._penalty[heavy]
        cholesky = Cholesky({(0, 0): matrix}, scale, self._objective.rows.pool)
        return _Factor(cholesky, self._inverse_diagonal[heavy])

    @property
    def may_hide_directions(self) -> bool:
        return self._factor.cholesky.is_nearly_singular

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
        solution, found, n_steps = _conjugate_gradient(
            partial(self._times, self._curvatures),
            partial(self._precondition, self._factor.cholesky),
            gradient[:, 0],
            share=lambda found: min(max(math.sqrt(found / loss), least), most),
        )
        self._factor.n_steps += n_steps
        self._gain, self.solve_cost = found / loss, n_steps * self._objective.pass_cost / 2
        return solution[:, None]

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        """For the true H and any d, with r = g - H d, it is d'(g + r) + r' inv(H) r.

        With t = inv(A) r for the heavy columns, and s the light columns' part of r - H t, the last
        term is at most r't + |s|^2 / l2, as in `sparse.py`. So it does not rely on CG.
        """
        curvatures = self._products.exact_curvatures(self._objective, self._x)
        self._factor = self._heavy_factor(curvatures, 1.0)
        factor, heavy = self._factor.cholesky, self._products.heavy_columns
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
            d += _conjugate_gradient(times, precondition, residual, size)[0]
        d += move
        d[-1] -= self._centre[:, 0] @ d
        self._newtons = -d[:, None]
        return found + left

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        """Under an old A, a step can leave out an outlier's direction. Newton's own shows it."""
        own = step if self._newtons is None else self._newtons
        return exact_drift(self._objective, self._x, x, own)


def _products_of(objective: LinearObjective) -> TableProducts:
    rows = objective.rows.random_access
    assert rows is not None
    return TableProducts(Split(rows, n_heavy_columns(objective), objective.fit_intercept))


def _conjugate_gradient(
    times: Product,
    precondition: Product,
    g: np.ndarray,
    size: float = 0.0,
    share: Callable[[float], float] = lambda _: 0.0,
) -> tuple[np.ndarray, float, int]:
    """d, g'd and the count of steps, once the residual is within `size` or a `share` of g'd."""
    steps = Recurrence(times, precondition, g.copy())
    solution, found, n_steps = np.zeros(len(g)), 0.0, 0
    while n_steps < _MOST_CG_STEPS and steps.size > max(size, share(found) * found):
        steps.aim()
        if not steps.curvature > 0:
            break
        found += steps.length * steps.size
        solution, n_steps = steps.advance(solution), n_steps + 1
    return solution, found, n_steps
