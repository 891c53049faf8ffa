"""Sparse data with more columns than rows, fitted through its rows' scores.

The L2 penalty makes the best weights X'a, where a holds a share of each row, and the scores are
then X X' a. Newton-CG can keep just the scores and shares, which are far fewer than the weights.
"""

from __future__ import annotations

import math

import numpy as np

from fastdisc._kernels.solver.fused import loss_kernel
from fastdisc._kernels.solver.losses import OF_SHARES
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax, SquaredHinge
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._training import routes
from fastdisc._training.linalg.by_column import Overlaps
from fastdisc._training.result import OBJECTIVE_FLOOR
from fastdisc._training.starts.base import Guess, Request, Start, kernel_weights
from fastdisc.optimize._line_search import Point, search_line
from fastdisc.optimize._truncated_cg import truncated_cg

_SCORES, _SHARES = range(2)
_ROWS_FOR_A_GUESS = 64
# A start that stalls must leave steps to the descent.
_MOST_STEPS = 80
# An exempt column counts as this many median ones.
_ROOM_IF_EXEMPT = 1e7
_LOOSEST_RESIDUAL, _MOST_CG_STEPS, _FLATNESS = 0.3, 2000, 0.3


class ScoreSpace(Start):
    """A point is the scores stacked on the shares, each as outputs by rows.

    A gradient is that by the scores, stacked on zeros, so its product with a step is the slope.
    """

    name = "score-space"

    @staticmethod
    def applies(request: Request) -> bool:
        source, loss = request.objective.rows, request.objective.loss
        is_wide = source.is_sparse and source.n_columns > source.n_rows
        is_convex = isinstance(loss, Logistic | Softmax | SquaredHinge)
        if request.is_warm or not (is_wide and is_convex and request.is_ridge_problem):
            return False
        objective, rows = request.ridge_problem()
        least = routes.SCORES_LEAST_STIFFNESS
        if loss.n_outputs > 1 and rows.n_columns >= routes.SCORES_COLUMNS_PER_ROW * rows.n_rows:
            least = routes.SCORES_LEAST_STIFFNESS_IF_DEAR
        is_stiff = least < _stiffness(objective, rows) < math.inf
        return is_stiff and _imbalance(objective, rows) < routes.SCORES_MOST_IMBALANCE

    def __init__(self, request: Request) -> None:
        objective, rows = request.ridge_problem()
        self._weights = objective.penalty.slackness
        if len(objective.penalty.exempt_columns):
            squares = _column_squares(rows)
            room = _ROOM_IF_EXEMPT * float(np.median((own := squares * self._weights)[own > 0]))
            self._weights = kernel_weights(objective.penalty, squares, room)
        self._overlaps = Overlaps(rows, objective.loss.n_outputs, self._weights)
        self._targets = rows.targets.filled()
        self._y, self._weight = self._targets.labels, self._targets.weight
        self._floor = OBJECTIVE_FLOOR * objective.baseline.value
        self._x = np.zeros((2, objective.loss.n_outputs, rows.n_rows))
        self._x[_SCORES] = objective.constant_x()[-1, :, None]

    def guess(self, request: Request) -> Guess:
        """Goes on from the last solution, if there is one. Rounding blurs the weights."""
        self._objective, self._l2 = request.ridge_problem()[0], request.objective.penalty.l2
        tol, max_iter = request.settings.usable_tol, request.settings.max_iter
        point, gain, n_steps = Point(self._x, *self._evaluate(self._x)), math.inf, 0
        is_solved = True
        # On unevenly scaled columns CG crawls, and a Hessian that can be afforded is the quicker.
        rows, objective = self._objective.rows, self._objective
        passes = routes.SCORES_MOST_HESSIANS * objective.hessian_cost / objective.pass_cost
        self._last_read = rows.tally.rows + rows.n_rows * max(passes, routes.SCORES_LEAST_PASSES)
        while is_solved and n_steps < min(max_iter, _MOST_STEPS):
            self._curve_at(point.x)
            # The penalty's bound on the gap, which is the only cheap evidence on all the columns.
            bound = float(np.vdot(point.gradient, self._precondition(point.gradient))) / 2
            if not bound > (target := tol * max(point.value, self._floor) / 2) > 0:
                break
            enough = _LOOSEST_RESIDUAL * math.sqrt(target / bound)
            rtol = min(_LOOSEST_RESIDUAL, max((gain / point.value) ** 0.25, enough))
            step, is_solved = self._newton_step(point.gradient, rtol)
            gain = abs(float(np.vdot(point.gradient, step))) / 2
            if (lower := search_line(self._evaluate, point, step, _FLATNESS, strong=True)) is None:
                break
            point, n_steps = lower, n_steps + 1
            request.progress.record(point.value)
        self._x = point.x
        return Guess(self._widened(point.x), n_steps)

    def _newton_step(self, gradient: np.ndarray, rtol: float) -> tuple[np.ndarray, bool]:
        # The intercepts go first: under a weak penalty their residual is too small for CG to see.
        first = np.zeros(gradient.shape)
        first[_SCORES] = -self._intercepts_for(gradient[_SCORES])
        residual = -gradient - self._product(first)
        rows = self._objective.rows
        most = int(min((self._last_read - rows.tally.rows) / rows.n_rows, _MOST_CG_STEPS))
        rest, is_solved = truncated_cg(self._product, self._precondition, residual, rtol, most)
        return first + rest, is_solved

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        objective, gradient = self._objective, np.zeros(x.shape)
        gradient[_SCORES], pointwise = self._with_offset(x), objective.loss.pointwise
        loss = loss_kernel(pointwise if self._targets.shares is None else OF_SHARES[pointwise])
        value = loss(gradient[_SCORES].ravel(), x.shape[1], self._y, self._weight)
        gradient[_SCORES] += self._l2 * x[_SHARES]
        return value + self._l2 / 2 * float(np.vdot(*x)), gradient

    def _with_offset(self, x: np.ndarray) -> np.ndarray:
        return x[_SCORES] if self._targets.offset is None else x[_SCORES] + self._targets.offset.T

    def _curve_at(self, x: np.ndarray) -> None:
        loss, n_outputs = self._objective.loss, x.shape[1]
        self._factors = factors = loss.factors(self._with_offset(x).T, self._y)
        links, (a, b) = np.zeros((factors.shape[1],) * 2), loss.pairs.T
        links[a, b] = links[b, a] = (factors.T * self._weight @ factors)[a, b]
        of_intercepts = (np.diag(links.sum(axis=0)) - links)[:n_outputs, :n_outputs]
        inverse = np.linalg.pinv(of_intercepts, 1e-13, hermitian=True)
        self._intercepts_inverse = inverse * self._objective.fit_intercept

    def _curved(self, changes: np.ndarray) -> np.ndarray:
        """The loss's Hessian times changes to the scores."""
        curved = self._objective.loss.hessian_times(self._factors, changes.T).T
        curved *= self._weight
        return curved

    def _intercepts_for(self, slopes: np.ndarray) -> np.ndarray:
        return np.asarray(self._intercepts_inverse @ slopes.sum(axis=1, keepdims=True))

    def _product(self, step: np.ndarray) -> np.ndarray:
        image = np.zeros(step.shape)
        np.add(self._curved(step[_SCORES]), self._l2 * step[_SHARES], out=image[_SCORES])
        return image

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        """Exact in the intercepts, and the penalty's alone in the weights.

        With only a diagonal for the intercepts, a weak penalty takes three times the CG steps.
        """
        scores, shares = step = np.empty(gradient.shape)
        intercepts = self._intercepts_for(gradient[_SCORES])
        np.subtract(gradient[_SCORES], self._curved(intercepts), out=shares)
        shares *= 1 / self._l2
        self._overlaps.times(shares, out=scores)
        scores += intercepts - self._intercepts_for(self._curved(scores))
        return step

    def _widened(self, x: np.ndarray) -> np.ndarray:
        intercepts = (x[_SCORES] - self._overlaps.times(x[_SHARES])).mean(axis=1)
        coef = self._overlaps.X.T @ x[_SHARES].T
        if self._weights is not None:
            coef *= self._weights[:, None]
        return self._objective.project(np.vstack([coef, intercepts]))


def _column_squares(rows: MemoryRows) -> np.ndarray:
    def add(sums: tuple[np.ndarray], block: Block) -> None:
        block.X.add_squares(np.ones((len(block.y), 1)), sums[0])

    return rows.reduce(lambda: (np.zeros((rows.n_columns, 1)),), add)[0][:, 0]


def _imbalance(objective: LinearObjective, rows: MemoryRows) -> float:
    """The largest column's squares over the median used one's, in a pass. NaN if any value is."""
    slackness = objective.penalty.slackness
    squares = _column_squares(rows) * (1 if slackness is None else slackness)
    return float(squares.max() / np.median(squares[squares != 0]))


def _stiffness(objective: LinearObjective, rows: MemoryRows) -> float:
    """A mean row's curvature over the penalty's, from a few rows."""
    loss, chosen = objective.loss, np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_GUESS + 1)
    (values, columns), slackness = rows.read(chosen).stored, objective.penalty.slackness
    squares = (
        np.square(values, dtype=float) * (1 if slackness is None else slackness[columns])
    ).sum()
    at_zero = loss.factors(np.zeros((1, loss.n_outputs)), np.zeros(1, np.int32))
    weight, ridge = objective.baseline.total_weight / rows.n_rows, objective.penalty.l2
    return float(loss.hessian_diagonal(at_zero).sum() * weight * squares / len(chosen) / ridge)
