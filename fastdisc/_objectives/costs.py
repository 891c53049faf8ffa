"""What a pass and each preconditioner cost, in nanoseconds on a nominal core.

Costs come from shapes and are never timed, so a fit makes the same choices on every run and at
any thread count. Only their ratios matter.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastdisc._objectives.linear import LinearObjective

#: The largest matrix that is factored takes 400 MB in float32, and twice that in float64.
MOST_PARAMETERS = 10_000
_PASSES_TO_DRAW = 4
# What Python adds to a pass, however few its rows.
CALL = 7e4


class Price(NamedTuple):
    """A preconditioner from sampled terms costs `fixed`, and `per_term` for each."""

    fixed: float
    per_term: float
    n_parameters: int


def pass_cost(objective: LinearObjective) -> float:
    rows, n_outputs = objective.rows, objective.loss.n_outputs
    per_value = rows.matrix_type.costs[0] + rows.matrix_type.costs[1] * n_outputs
    per_output = 10 * rows.n_rows + 30 * rows.n_columns
    return CALL + rows.reading_cost + rows.n_stored * per_value + per_output * n_outputs


def sampled_price(
    objective: LinearObjective, n_factors: int, n_blocks: int, terms_per_row: int, itemsize: int
) -> Price:
    """For `n_factors` matrices, each of `n_blocks` by `n_blocks` blocks of the data's width."""
    width = objective.shape[0]
    drawing = _PASSES_TO_DRAW * pass_cost(objective) + 3 * objective.rows.n_rows * terms_per_row
    fixed = drawing + factoring(n_factors, n_blocks, width, itemsize)
    return Price(fixed, 60 + width + _gram_row(width, itemsize), n_factors * n_blocks * width)


def exact_cost(objective: LinearObjective) -> float:
    loss, width = objective.loss, objective.shape[0]
    grams = objective.rows.n_rows * loss.n_pairs * _gram_row(width, 8)
    return 1.5 * pass_cost(objective) + grams + factoring(1, loss.n_free, width, 8)


def span_cost(objective: LinearObjective) -> float:
    """Of the products of every two rows, and their factor."""
    rows = objective.rows
    return rows.n_columns * _gram_row(rows.n_rows, 8) + 2 * factoring(1, 1, rows.n_rows, 8)


def _gram_row(width: int, itemsize: int) -> float:
    return 5 + width + 0.002 * itemsize * width**2


def factoring(n_factors: int, n_blocks: int, width: int, itemsize: int) -> float:
    size = n_blocks * width
    if n_factors * size**2 > MOST_PARAMETERS**2:
        return math.inf
    return n_factors * (0.002 * itemsize * size**3 / 3 + 5 * size**2 + CALL * n_blocks**2 / 5)
