"""Dense data with many more columns than rows, fitted in the span of its rows.

The L2 penalty puts the best weights in that span. If the centred rows Z have ZZ' = LL', the rows
of L are the same rows in an orthonormal basis of it, so they give the same fit in fewer columns.
With a factor for each column, Z's columns are divided by the factors' roots.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastdisc._objectives import costs
from fastdisc._objectives.objective import Objective
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block
from fastdisc._rows.storage import DenseStorage
from fastdisc._training import routes
from fastdisc._training.descent import descend
from fastdisc._training.directions import Step, rule_for
from fastdisc._training.precondition.base import Context
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Status
from fastdisc._training.starts.base import Guess, Request, Start, Starter, kernel_weights
from fastdisc._training.starts.support_vectors import SupportVectors
from fastdisc._training.stopping import Evidence, GapTest, StoppingTest

_TILE_ROWS, _TILE_COLUMNS, _MOST_VALUES_READ = 256, 512, 1 << 23
_ROWS_FOR_A_GUESS, _MOST_EXTRA_STEPS = 16, 10
# An exempt column counts as this many times all the others together.
_ROOM_IF_EXEMPT = 1e5


class _PenaltyBoundTest(StoppingTest):
    """On all the columns, the penalty's bound will be the only cheap evidence."""

    def assess(self, step: Step, last: Evidence | None) -> Evidence:
        is_met = step.preconditioner.penalty_bound(step.point.gradient) < self.target(step.point)
        return Evidence(Status.CONVERGED if is_met else None)


class Span(Start):
    name = "span"

    @staticmethod
    def applies(request: Request) -> bool:
        n_rows, width = request.objective.rows.n_rows, request.objective.rows.n_columns
        is_wide = width >= max(routes.SPAN_COLUMNS_PER_ROW * n_rows, routes.SPAN_LEAST_COLUMNS)
        if request.is_warm or not (is_wide and request.is_ridge_but_for_bounds):
            return False
        objective, rows = request.ridge_problem()
        if rows.is_sparse or n_rows > routes.SPAN_MOST_ROWS:
            return False
        weight = objective.baseline.total_weight / n_rows
        squares, slackness = _centre_and_squares(request)[1], objective.penalty.slackness
        spread = squares.sum() if slackness is None else squares @ slackness
        curvature = weight / (objective.loss.n_classes + 2) * spread
        passes = routes.PASSES_IF_EASY * math.sqrt(1 + curvature / objective.penalty.l2)
        cost = width * costs.outer_square(n_rows) + 2 * costs.factoring(1, 1, n_rows)
        return cost < passes * objective.pass_cost

    def __init__(self, request: Request) -> None:
        objective, rows = request.ridge_problem()
        (centre, squares), penalty = _centre_and_squares(request), objective.penalty
        self._weights: np.ndarray | None = None
        if penalty.slackness is not None:
            room = _ROOM_IF_EXEMPT * float(squares @ penalty.slackness)
            self._weights = kernel_weights(penalty, squares, room)
        products = _products(rows, centre, self._weights)
        if objective.fit_intercept:
            for axis in (0, 1):
                products -= products.mean(axis=axis, keepdims=True)
        self._x: np.ndarray | None = None
        self._rows: MemoryRows | None = None
        if 1e-200 < products.max() < 1e200:
            factor, pivots, rank, _ = lapack.dpstrf(products.T, overwrite_a=True)
            lower = np.tril(factor[:rank].T)
            self._corner, self._basis_rows = lower[:rank], pivots[:rank] - 1
            self._rows = MemoryRows(DenseStorage(lower[pivots.argsort()]), rows.pool, rows.targets)

    def guess(self, request: Request) -> Guess | None:
        if self._rows is None:
            return None
        even, settings = Penalty(request.objective.penalty.l2), request.settings
        objective = replace(request.objective, rows=self._rows, penalty=even)
        unseen, progress = Progress(self._rows), request.progress.steps_only()
        is_bounded = request.objective.penalty.bounds is not None
        progress = unseen if is_bounded else progress  # these steps ignore any bounds
        policy, tol = Policy(Context(objective, settings.rng), unseen), settings.usable_tol
        inner = Request(objective, settings, progress, policy, self._x)
        point, guess = Starter([SupportVectors]).first_point(inner)
        rule, n_steps = rule_for(objective, settings, policy.count_pass), guess.n_steps
        policy.begin(point.x, rule)
        within, bounded = GapTest(objective, tol), _PenaltyBoundTest(objective, tol / 2)
        for test, most in (within, settings.max_iter), (bounded, _MOST_EXTRA_STEPS):
            most = min(most, settings.max_iter - n_steps)
            solution, step, rule = descend(point, rule, policy, test, most, progress)
            point, n_steps = step.point, n_steps + solution.n_steps
        self._x, whole = point.x, request.objective.rows
        # A pass in the span counts as its share of the values.
        whole.tally.rows += self._rows.tally.rows * self._rows.n_columns // whole.n_columns
        self._rows.tally.rows = 0
        return Guess(self._widened(request.objective, point.x), 0 if is_bounded else n_steps)

    def _widened(self, whole: Objective, x: np.ndarray) -> np.ndarray:
        rows, centres = whole.rows, whole.fit_intercept
        shares = np.zeros((rows.n_rows, x.shape[1] + 1))
        shares[self._basis_rows, :-1] = solve_triangular(
            self._corner, x[:-1], lower=True, trans="T", check_finite=False
        )
        if centres:  # centred shares of the rows are shares of the centred rows
            shares -= shares.mean(axis=0)
            shares[:, -1] = 1 / rows.n_rows

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            block.X.add_transposed_times(shares[block.start :][: len(block.y)], sums[0])

        (sums,) = rows.reduce(lambda: (np.zeros((rows.n_columns, shares.shape[1])),), add)
        coef, mean = sums[:, :-1], sums[:, -1]
        if self._weights is not None:
            coef *= self._weights[:, None]
        return whole.project(np.vstack([coef, x[-1] - mean @ coef]))


def _centre_and_squares(request: Request) -> tuple[np.ndarray, np.ndarray]:
    """From a few rows: each column's mean, and its mean squared distance from that."""
    objective, rows = request.ridge_problem()
    some = rows.read(np.arange(0, rows.n_rows, rows.n_rows // _ROWS_FOR_A_GUESS + 1)).dense()
    centre = some.mean(axis=0, dtype=float) * objective.fit_intercept
    return centre, np.square(some - centre).mean(axis=0)


def _products(rows: MemoryRows, centre: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Of every two rows, less `centre`, which keeps the digits that tell them apart."""
    roots = None if weights is None else np.sqrt(weights)
    products = np.zeros((rows.n_rows, rows.n_rows))
    most = min(_TILE_ROWS, _MOST_VALUES_READ // rows.n_columns + 1)
    size = math.ceil(rows.n_rows / math.ceil(rows.n_rows / most))
    tiles = [slice(start, start + size) for start in range(0, rows.n_rows, size)]

    def fill(pair: tuple[slice, slice]) -> None:
        first, second = pair
        blocks = [rows.read(tile).dense() for tile in pair[first is second :]]
        for start in range(0, rows.n_columns, _TILE_COLUMNS):
            rows.pool.check_abandoned()
            columns = slice(start, start + _TILE_COLUMNS)
            centred = [block[:, columns] - centre[columns] for block in blocks]
            if roots is not None:
                centred = [np.multiply(own, roots[columns], out=own) for own in centred]
            products[first, second] += centred[0] @ centred[-1].T
        products[second, first] = products[first, second].T

    rows.pool.map(fill, list(combinations_with_replacement(tiles, 2)))
    rows.tally.rows += rows.n_rows * len(tiles)
    return products
