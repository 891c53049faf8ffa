"""Starts a logistic or softmax fit in memory by Newton's method, x -= t inv(H) g.

Where a pass is short, the descent's Python and its Hessians would take most of the time. Here a
step is a few compiled calls, and the search for t reads no rows. The descent only confirms the end.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from contextlib import closing

import numpy as np

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._rows.memory import MemoryRows
from fastdisc._training import routes
from fastdisc._training.precondition.sparse import SparseHessian, entries_per_row
from fastdisc._training.starts.base import Guess, Request, Start
from fastdisc._training.starts.newton.bounded import BoundedMethod
from fastdisc._training.starts.newton.bounded_levels import BoundedLevelMethod
from fastdisc._training.starts.newton.factored import FactoredMethod
from fastdisc._training.starts.newton.levels import LevelMethod
from fastdisc._training.starts.newton.method import Method, Plan

_MOST_STEPS = 50


class _NewtonStart(Start):
    @abstractmethod
    def _method(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> Method: ...

    def guess(self, request: Request) -> Guess | None:
        (objective, rows), settings = request.ridge_problem(), request.settings
        x = objective.constant_x() if request.x is None else request.x
        seed, most = int(settings.rng.integers(2**62)), min(settings.max_iter, _MOST_STEPS)
        counted, n_steps = rows.tally.rows, 0
        with closing(self._method(objective, rows, x)) as method:
            for value in method.steps(settings.usable_tol, most, seed):
                rows.pool.check_abandoned()
                rows.tally.rows, n_steps = counted + method.n_rows_read, n_steps + 1
                request.progress.record(value)
        rows.tally.rows = counted + method.n_rows_read
        if not (n_steps or method.has_finished):
            return None
        hessian = method.preconditioner() if method.has_finished else None
        return Guess(objective.centred(method.point()) if n_steps else x, n_steps, hessian)


def _starts_inside(request: Request) -> bool:
    """Cut off at new bounds, a warm start may be far worse than the constant model."""
    x = request.x
    return x is None or np.array_equal(request.objective.penalty.feasible(x), x)


class Newton(_NewtonStart):
    """For few enough parameters that each step can factor a Hessian."""

    name = "newton"

    @staticmethod
    def applies(request: Request) -> bool:
        is_logistic = isinstance(request.objective.loss, Logistic | Softmax)
        if not (is_logistic and request.is_ridge_but_for_bounds):
            return False
        objective, rows = request.ridge_problem()
        if not (rows.is_in_place or rows.n_stored <= routes.NEWTON_MOST_VALUES_COPIED):
            return False
        if math.isinf(objective.hessian_cost):
            return False
        plan = Plan.of(objective, rows.n_columns)
        of_hessian = plan.of_terms + plan.of_matrices + plan.of_factor
        has_rival = objective.loss.n_outputs == 1 and not rows.matrix_type.has_collinear_columns
        if plan.of_pass > routes.NEWTON_MOST_PASS_COST[not has_rival]:
            return False
        if request.x is not None:
            return (
                _starts_inside(request)
                and plan.of_pass + of_hessian <= routes.NEWTON_MOST_COST_IF_WARM
            )
        fixed, per_pass = routes.NEWTON_MOST_HESSIAN_COST
        return of_hessian <= fixed + per_pass * plan.of_pass

    def _method(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> Method:
        kind = FactoredMethod if objective.penalty.bounds is None else BoundedMethod
        return kind(objective, rows, x)


class NewtonOnLevels(_NewtonStart):
    """For a table with few rows to a level, whose sparse Hessian would be larger than itself."""

    name = "newton-on-levels"

    @staticmethod
    def applies(request: Request) -> bool:
        objective, rows = request.objective, request.objective.rows
        is_table = rows.matrix_type.has_collinear_columns and isinstance(objective.loss, Logistic)
        if not (is_table and request.is_ridge_but_for_bounds and _starts_inside(request)):
            return False
        if len(objective.penalty.exempt_columns) > routes.LEVELS_MOST_EXEMPT:
            return False
        n_entries = entries_per_row(rows) * rows.n_rows
        is_large = n_entries > routes.LEVELS_LEAST_ENTRIES_PER_VALUE * rows.n_stored
        return is_large and math.isfinite(SparseHessian.least_cost(request.policy.context))

    def _method(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> Method:
        kind = LevelMethod if objective.penalty.bounds is None else BoundedLevelMethod
        return kind(objective, rows, x)
