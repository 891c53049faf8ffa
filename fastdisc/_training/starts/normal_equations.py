"""A quadratic objective starts at its solution, from the normal equations, if they are cheap."""

from __future__ import annotations

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training.precondition.kinds import Hessian
from fastdisc._training.precondition.policy import Ladder, RowLadder, exact_cost
from fastdisc._training.starts.sample import RowStart
from fastdisc.optimize._line_search import Point

# The equations may cost this many passes, or anything that nobody would wait for.
_MOST_PASSES, _UNNOTICED_COST = 32, 2e8
_ROWS_FOR_A_CENTRE = 4096


class DirectStart(RowStart):
    """The descent then only confirms the solution, or wins back the digits that squaring lost."""

    def __init__(
        self, objective: LinearObjective, given: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self._ladder = RowLadder(objective, rng)
        super().__init__(objective, None, rng)
        x, value, gradient = self.point
        hessian = Hessian(objective, exact_grams(objective, x, self._centre()))
        vetted = self._ladder.vetted(x, hessian)
        self.preconditioner = vetted if isinstance(vetted, Hessian) else hessian
        x = x - self.preconditioner.shortest(gradient)
        solved = Point(x, *objective.value_and_gradient(x))
        if solved.value < value:
            self.point = solved

    @staticmethod
    def suits(objective: LinearObjective) -> bool:
        budget = max(_MOST_PASSES * costs.pass_cost(objective), _UNNOTICED_COST)
        return objective.loss.is_quadratic and exact_cost(objective) <= budget

    def ladder(self) -> Ladder[LinearObjective]:
        return self._ladder  # it remembers any extreme values

    def _sample(self) -> None:
        return None

    def _centre(self) -> np.ndarray:
        """The columns' means, or a guess that usually spares `exact_grams` its second try."""
        rows, loss = self._objective.rows, self._objective.loss
        if rows.n_rows > 16 * _ROWS_FOR_A_CENTRE:
            chance = min(_ROWS_FOR_A_CENTRE, rows.capacity) / rows.n_rows
            rows = rows.sample(np.full(loss.n_classes, chance), self._rng)
        sample = LinearObjective(rows, loss, 0.0, self._objective.fit_intercept)
        return sample.moments(self.point.x).mean[:, 0]
