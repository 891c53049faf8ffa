"""Least squares starts at its solution, from the normal equations (X'X + l2 I) w = X' r.

On collinear columns they give the shortest of the many solutions. The descent then only confirms
it, or wins back the digits that squaring lost.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastdisc._training import routes
from fastdisc._training.precondition.factored import ExactHessian, Hessian
from fastdisc._training.starts.base import Guess, Request, Start, constant_point

_ROWS_FOR_A_CENTRE = 4096


class NormalEquations(Start):
    name = "normal-equations"

    @staticmethod
    def applies(request: Request) -> bool:
        objective = request.objective
        return objective.loss.is_quadratic and objective.hessian_cost <= max(
            routes.NORMAL_EQUATIONS_MOST_PASSES * objective.pass_cost, routes.UNNOTICED_COST
        )

    def guess(self, request: Request) -> Guess:
        objective, rows = request.objective, request.objective.rows
        x, _, gradient = constant_point(objective)
        # A guess at the columns' means usually spares the Gram matrix a second try.
        if rows.n_rows > 16 * _ROWS_FOR_A_CENTRE:
            chance = min(_ROWS_FOR_A_CENTRE, rows.capacity) / rows.n_rows
            rows = rows.sample(np.full(max(x.shape[1], 2), chance), request.settings.rng)
        centre = replace(objective, rows=rows).moments(x).mean[:, 0]
        built = ExactHessian(objective, objective.exact_grams(x, centre))
        hessian = request.policy.vetted(x, built)
        assert isinstance(hessian, Hessian)
        return Guess(x - hessian.shortest(gradient), hessian=hessian)
