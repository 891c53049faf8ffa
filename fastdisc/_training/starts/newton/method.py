"""What the forms of Newton's method share: the kernel that keeps the scores, and the search."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastdisc._kernels.layouts import Entries
from fastdisc._kernels.newton.kept_scores import SampledScores
from fastdisc._objectives import costs
from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.precondition.base import Preconditioner
from fastdisc.optimize._line_search import Point, search_line

_FLATNESS, _ROWS_FOR_A_CENTRE = 0.25, 63
# Where most scores are saturated, nearly all of each step is cut off, and the descent does better.
_SHORT_LENGTH, _MOST_CUT_SHORT = 0.01, 2
# A task of fewer nanoseconds would not pay for its own sums, nor for starting a thread.
_LEAST_TASK, _MOST_TASKS = 5e4, 8
# A Hessian has this many terms for each parameter, or more if they cost under this share of a pass.
# Beyond this cost, a larger sample saves few steps, and the share is halved.
_LEAST_TERMS, _SHARE_OF_A_PASS, _AMPLE = 14, 0.6, 1e6
#: Near the minimum only the sample's error limits the pace, so it is drawn this many times larger.
GROWTH = 2.5


class Plan(NamedTuple):
    """The costs of a pass and of a Hessian's parts, in the units of `costs.py`."""

    of_pass: float
    of_terms: float
    #: Of one task's sums, of its matrices, and of their factor.
    of_sums: float
    of_matrices: float
    of_factor: float
    #: Infinite for all of them.
    n_terms: float

    @classmethod
    def of(cls, objective: LinearObjective, n_factored: int) -> Plan:
        """For a Hessian of so many columns."""
        rows, loss, width = objective.rows, objective.loss, n_factored + 1
        n_numbers = rows.n_rows * len(rows.dense_columns) if rows.is_sparse else rows.n_stored
        per_output = 0.15 * n_numbers + 1.3 * (rows.n_stored - n_numbers) + 4 * rows.n_rows
        of_pass, size = 0.4 * n_numbers + loss.n_outputs * per_output, width * loss.n_free
        square = costs.sparse_outer_square(rows) / 2 if rows.is_sparse else width + width**2 / 30
        per_term, n_held = 20 + 5 * loss.n_classes + square, rows.n_rows * loss.n_pairs
        budget = _SHARE_OF_A_PASS * (of_pass + _LEAST_TASK)
        count = max(_LEAST_TERMS * size, max(min(budget, _AMPLE), budget / 2) / per_term)
        count = math.inf if GROWTH * count >= n_held else count
        of_terms, of_matrices = min(count, n_held) * per_term, 3 * loss.n_pairs * width**2
        of_sums = 2 * math.prod(objective.shape)
        return cls(of_pass, of_terms, of_sums, of_matrices, size**3 / 50, count)

    @property
    def n_tasks(self) -> tuple[int, int]:
        """Of a pass and of a sample. They follow from the shapes, so threads change no result."""
        of_pass = self.of_pass / (_LEAST_TASK + 4 * self.of_sums)
        return _power_of_two(of_pass), _power_of_two(
            self.of_terms / (_LEAST_TASK + self.of_matrices)
        )


def _power_of_two(count: float) -> int:
    return 1 << int(math.log2(min(max(count, 1), _MOST_TASKS)))


def simplest_entries(rows: MemoryRows) -> Entries:
    """One-hot rows in a sparse matrix are codes, whose loops are about twice as fast."""
    X = rows.entries()
    if len(X.data) and X.data[0] == 1 and (X.data == 1).all():
        X = X._replace(data=X.data[:0])
    if len(X.indptr) > 1 and (stride := int(X.indptr[1])) * (len(X.indptr) - 1) == len(X.indices):
        is_even = (np.diff(X.indptr) == stride).all()
        X = X._replace(indptr=X.indptr[:0], stride=stride) if is_even else X
    return X


class Method(ABC):
    """Newton's method from x. It gives up where it meets trouble, which the descent can handle."""

    has_finished = False
    _n_cut_short = 0
    #: Of a move, in steps. Bounds allow only 1.
    _longest = math.inf
    _scores: SampledScores

    def __init__(self, objective: LinearObjective, rows: MemoryRows, plan: Plan) -> None:
        self._objective, self._rows, self._plan = objective, rows, plan

    def _arguments(self, X: Entries, x: np.ndarray, penalty: np.ndarray) -> tuple[Any, ...]:
        """Those of the kernel. This also sets the centre that it subtracts from the rows."""
        objective, rows = self._objective, self._rows
        self._centre, centred = np.zeros(rows.n_columns), x.T.copy()
        if objective.fit_intercept and len(X.columns):  # a median, which outliers cannot move
            some = np.sort(X.numbers[X.rows[:: rows.n_rows // _ROWS_FOR_A_CENTRE + 1]], axis=0)
            self._centre[X.columns] = some[len(some) // 2]
            centred[:, -1] += self._centre @ x[:-1]
        most_terms = int(min(2 * GROWTH * self._plan.n_terms, rows.n_rows * objective.loss.n_pairs))
        problem = X, rows.targets.filled(), self._centre[X.columns], np.append(penalty, 0), centred
        n_tasks = self._plan.n_tasks
        n_threads = rows.pool.share_of_threads() if max(n_tasks) > 1 else 1
        return *problem, objective.fit_intercept, most_terms, n_tasks, n_threads

    def close(self) -> None:
        self._scores.close()

    @property
    def n_rows_read(self) -> int:
        return self._scores.n_rows_read

    @abstractmethod
    def steps(self, tol: float, most: int, seed: int) -> Iterator[float]:
        """The objective after each."""

    @abstractmethod
    def point(self) -> np.ndarray:
        """Where the steps have led."""

    @abstractmethod
    def preconditioner(self) -> Preconditioner:
        """Once it `has_finished`: one with which the stopping test should confirm that."""

    def _uncentred(self, adds_step: bool) -> np.ndarray:
        x = self._scores.point(adds_step).T.copy()
        x[-1] -= self._centre @ x[:-1]
        return x

    def _search(self, slope: float, is_hopeful: bool) -> bool:
        """Moves along the step, unless no point there is lower. If `is_hopeful` that the whole step
        will do, its gradient comes from the same read of the rows."""
        scores, value, longest = self._scores, self._scores.value, self._longest
        scores.turn(is_hopeful)

        def along(length: np.ndarray) -> tuple[float, np.ndarray]:
            if length[0] != scores.length:
                scores.try_length(length[0])
            return scores.value, np.array([scores.slope])

        is_far_enough = scores.slope >= _FLATNESS * slope or longest == 1
        if not (scores.value < value + slope / 8 and is_far_enough):
            start = Point(np.zeros(1), value, np.array([slope]))
            found = search_line(along, start, np.ones(1), _FLATNESS, longest=longest)
            along((found or start).x)
            self._n_cut_short += scores.length < _SHORT_LENGTH
            if found is None or self._n_cut_short > _MOST_CUT_SHORT:
                return False
        scores.find_gradient()
        return True
