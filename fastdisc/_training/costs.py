"""What a pass and each preconditioner cost, in nanoseconds on a nominal core.

They come from shapes and are never timed, so a fit makes the same choices on every run and at
any thread count. Only their ratios matter.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastdisc._objectives.linear import LinearObjective

#: The largest matrix that is factored takes 400 MB in float32, and twice that in float64.
MOST_PARAMETERS = 10_000
_PASSES_TO_DRAW = 3
_CALL = 7e4


class Price(NamedTuple):
    """A factored preconditioner costs `fixed`, and `per_term` for up to `n_terms` terms."""

    fixed: float
    per_term: float
    n_terms: int
    n_parameters: int

    def at(self, per_parameter: float) -> float:
        return self.fixed + self.per_term * min(per_parameter * self.n_parameters, self.n_terms)

    def terms_for(self, budget: float) -> float:
        """The terms per parameter that the budget buys; inf if it buys them all."""
        count = (budget - self.fixed) / self.per_term
        return math.inf if count >= self.n_terms else count / self.n_parameters


def pass_cost(objective: LinearObjective) -> float:
    rows, n_outputs = objective.rows, objective.loss.n_outputs
    per_value = 2 + 0.4 * n_outputs if rows.is_sparse else 0.7 + 0.08 * n_outputs
    per_output = 10 * rows.n_rows + 30 * rows.n_columns
    return _CALL + rows.n_stored * per_value + per_output * n_outputs


def price(
    objective: LinearObjective, n_factors: int, n_blocks: int, terms_per_row: int, itemsize: int
) -> Price:
    """For `n_factors` matrices, each of `n_blocks` by `n_blocks` blocks of the data's width."""
    width = objective.shape[0]
    size = n_blocks * width
    flop = 0.002 * itemsize
    n_terms = objective.rows.n_rows * terms_per_row
    factor = flop * size**3 / 3 + 5 * size**2 + _CALL * n_blocks**2 / 3
    fixed = _PASSES_TO_DRAW * pass_cost(objective) + 3 * n_terms + n_factors * factor
    if n_factors * size**2 > MOST_PARAMETERS**2:
        fixed = math.inf
    return Price(fixed, 60 + 2 * width + flop * width**2, n_terms, n_factors * size)
