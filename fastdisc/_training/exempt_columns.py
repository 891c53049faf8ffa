"""The Hessian's products along the intercepts and the unpenalised columns, for the stopping test.

A column's part of the Hessian comes only from the rows that hold it. In sparse data those are often
few, and a product then costs almost nothing. The intercept's part comes from the preconditioner's
means, as it does in the penalty's bound.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import Drift, Objective
from fastdisc._training.precondition.base import Preconditioner

# With a larger share of the rows little is saved. With a larger share of the curvature, the columns
# could nearly stand in for the intercept, and only its exact part would tell them apart.
_MOST_SHARE = 0.25
_ROWS_FOR_THE_TOTAL = 1000


class Curvature(NamedTuple):
    """At a point, for directions in the intercepts and the unpenalised columns alone."""

    times: Callable[[np.ndarray], np.ndarray]
    drift: Callable[[np.ndarray], Drift]


class ExemptColumns:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    @cached_property
    def _holders(self) -> LinearObjective | None:
        """The objective of the rows that hold any of the columns, if those are few."""
        objective, rows = self._objective, self._objective.rows
        is_plain = isinstance(objective, LinearObjective) and not objective.loss.has_edge
        if not (is_plain and objective.shape[1] == 1 and rows.is_sparse and rows.random_access):
            return None
        assert isinstance(objective, LinearObjective)
        columns = objective.penalty.exempt_columns
        holders, _ = rows.collect(lambda block: (block.X.rows_holding(columns), None))
        is_few = 0 < holders.n_rows <= _MOST_SHARE * rows.n_rows
        return replace(objective, rows=holders) if is_few else None

    def at(self, x: np.ndarray, rough: Preconditioner) -> Curvature:
        objective, holders = self._objective, self._holders
        whole = Curvature(objective.hessian_at(x), lambda move: objective.drift(x, move))
        if holders is None:
            return whole
        holders_times, one = holders.hessian_at(x), np.zeros(x.shape)
        sample = objective.curved_sample(x, _ROWS_FOR_THE_TOTAL, np.random.default_rng(0))
        one[-1], total = 1, min(float(sample.targets.weight.sum()), float(rough.total[0]))
        if not (of_holders := holders_times(one))[-1, 0] < _MOST_SHARE * total:
            return whole
        of_intercept, columns = (
            total * np.vstack([rough.mean, [1]]),
            objective.penalty.exempt_columns,
        )
        of_intercept[columns] = of_holders[columns]

        def times(direction: np.ndarray) -> np.ndarray:
            return holders_times(direction - one * direction[-1]) + of_intercept * direction[-1]

        def drift(move: np.ndarray) -> Drift:
            own = holders.drift(x, move)
            return own._replace(move=max(own.move, abs(float(move[-1, 0]))))

        return Curvature(times, drift)
