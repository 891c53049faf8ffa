"""Starts a logistic fit so small that Python's share of a step would dwarf its arithmetic.

One compiled call takes damped Newton steps, x -= t inv(H) g, on centred columns.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.solver.newton import descend
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._training import routes
from fastdisc._training.starts.base import Guess, Request, Start

# Work is counted in entries of the rows' outer squares; a row's loss costs about this many.
_WORK_OF_A_LOSS = 250
_MOST_STEPS = 50
# Stopping this far inside `tol` lets the cheapest stopping test hold, as a rule.
_SHARE_OF_TOL = 1e-3


class Tiny(Start):
    name = "tiny"

    @staticmethod
    def applies(request: Request) -> bool:
        objective = request.objective
        size, n_outputs = objective.shape[0] * objective.shape[1], objective.shape[1]
        work = (objective.rows.n_rows + size // 3) * (size**2 + _WORK_OF_A_LOSS * n_outputs)
        is_small = isinstance(objective.loss, Logistic | Softmax) and work <= routes.TINY_MOST_WORK
        if not (is_small and request.is_ridge_problem):
            return False
        targets = request.ridge_problem()[1].targets
        return targets.offset is None and targets.shares is None

    def guess(self, request: Request) -> Guess | None:
        objective, rows = request.ridge_problem()
        (y, weight), settings = rows.targets.filled()[:2], request.settings
        X, width = rows.read(slice(0, len(y))).dense(), objective.shape[0]
        columns, centre = np.ones((width, len(y))), np.zeros(width - 1)
        x = (objective.baseline.x if request.x is None else request.x).copy()
        if objective.fit_intercept:
            centre = weight @ X / objective.baseline.total_weight
            x[-1] += centre @ x[:-1]
        np.subtract(X.T, centre[:, None], out=columns[:-1])
        free = slice(width - 1 + objective.fit_intercept)
        penalty, moved = np.append(objective.penalty.diagonal(width - 1), 0), x[free].T.copy()
        limits = _SHARE_OF_TOL * settings.usable_tol, min(settings.max_iter, _MOST_STEPS)
        steps = descend(columns[free], y, weight, penalty[free], moved, *limits)
        for value, n_reads in steps:
            rows.tally.rows += n_reads * rows.n_rows
            request.progress.record(value)
        x[free] = moved.T
        x[-1] -= centre @ x[:-1]
        return Guess(objective.project(x), len(steps)) if steps else None
