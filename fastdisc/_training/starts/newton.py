"""Starts a logistic or softmax fit of small or middling size by Newton's method, x -= t inv(H) g.

On so few rows a pass is short, and the descent's Python and its Hessians would take most of the
time. Here a step is a few compiled calls: H is drawn afresh from the terms that matter, and the
search for t reads no rows. The last step is left for the descent's first pass to evaluate, and its
H for the stopping test.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastdisc._kernels.solver.kept_scores import KeptScores
from fastdisc._objectives import costs
from fastdisc._objectives.hessian.terms import drift_of_terms
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import LEAST_OWN_FACTOR, Logistic, Softmax
from fastdisc._objectives.objective import Drift, Grams
from fastdisc._rows.memory import MemoryRows
from fastdisc._training import routes
from fastdisc._training.precondition.factored import ExactHessian, Hessian, SampledHessian
from fastdisc._training.starts.base import Guess, Request, Start
from fastdisc.optimize._line_search import Point, search_line

_MOST_STEPS, _FLATNESS, _ROWS_FOR_A_CENTRE = 50, 0.25, 63
# A task of fewer nanoseconds would not pay for waking a thread.
_LEAST_TASK, _MOST_TASKS = 2e5, 8
# A Hessian has this many terms for each parameter, or more if they cost under this share of a pass.
_LEAST_TERMS, _SHARE_OF_A_PASS = 14, 0.6
# Once a step promises under this share of the objective, the fit has *settled*. Only the sample's
# error then limits the pace, so it is drawn this many times larger.
_SETTLED, _GROWTH = 2e-5, 2.5
# Until then, a probability counts as at least this share of its last value, and that of a row's own
# class as this share of the last step's relative gain. Otherwise an outlier or a very wrong row
# has no curvature left, and the next step overshoots it. The rows' lengths are renewed this often.
_MEMORY, _OWN_PER_GAIN, _STEPS_PER_LENGTHS = 0.1, 0.2, 4
# The penalty's bound ends a fit soon enough, unless it is this many times the estimate.
_LOOSE_BOUND = 100
# After a step that moves no score further, the stopping test will trust the Hessian.
_SHORT_MOVE = 0.1
# Rows that an unpenalised column separates gain 1 in score at every step. The descent reports it.
_SEPARATING_MOVE = 0.5
# Steps on an exact Hessian are cheap, so they go on until the cheapest stopping test should hold.
_SHARE_OF_TOL_IF_EXACT = 1e-3


class _Plan(NamedTuple):
    """The costs of a pass and of a Hessian's parts, in the units of `costs.py`."""

    of_pass: float
    of_terms: float
    #: Of one task's matrices, and of their factor.
    of_matrices: float
    of_factor: float
    #: Infinite for all of them.
    n_terms: float

    @classmethod
    def of(cls, objective: LinearObjective) -> _Plan:
        rows, loss, width = objective.rows, objective.loss, objective.shape[0]
        n_numbers = rows.n_rows * len(rows.dense_columns) if rows.is_sparse else rows.n_stored
        per_output = 0.15 * n_numbers + 1.3 * (rows.n_stored - n_numbers) + 4 * rows.n_rows
        of_pass, size = 0.4 * n_numbers + loss.n_outputs * per_output, width * loss.n_free
        square = costs.sparse_outer_square(rows) / 2 if rows.is_sparse else width + width**2 / 30
        per_term, n_held = 20 + 5 * loss.n_classes + square, rows.n_rows * loss.n_pairs
        count = max(_LEAST_TERMS * size, _SHARE_OF_A_PASS * (of_pass + _LEAST_TASK / 4) / per_term)
        count = math.inf if _GROWTH * count >= n_held else count
        of_terms, of_matrices = min(count, n_held) * per_term, 3 * loss.n_pairs * width**2
        return cls(of_pass, of_terms, of_matrices, size**3 / 50, count)


class Newton(Start):
    name = "newton"

    @staticmethod
    def applies(request: Request) -> bool:
        if not (
            isinstance(request.objective.loss, Logistic | Softmax) and request.is_ridge_problem
        ):
            return False
        objective, rows = request.ridge_problem()
        if rows.targets.offset is not None or rows.targets.shares is not None:
            return False
        if not (rows.is_in_place or rows.n_stored <= routes.NEWTON_MOST_VALUES_COPIED):
            return False
        if math.isinf(objective.hessian_cost):
            return False
        plan = _Plan.of(objective)
        of_hessian = plan.of_terms + plan.of_matrices + plan.of_factor
        has_rival = objective.loss.n_outputs == 1 and not rows.matrix_type.has_collinear_columns
        if plan.of_pass > routes.NEWTON_MOST_PASS_COST[not has_rival]:
            return False
        if request.x is not None:
            return plan.of_pass + of_hessian <= routes.NEWTON_MOST_COST_IF_WARM
        fixed, per_pass = routes.NEWTON_MOST_HESSIAN_COST
        return of_hessian <= fixed + per_pass * plan.of_pass

    def guess(self, request: Request) -> Guess | None:
        (objective, rows), settings = request.ridge_problem(), request.settings
        x, n_steps = objective.baseline.x if request.x is None else request.x, 0
        method, counted = _Method(objective, rows, x), rows.tally.rows
        seed, most = int(settings.rng.integers(2**62)), min(settings.max_iter, _MOST_STEPS)
        for value in method.steps(settings.usable_tol, most, seed):
            rows.tally.rows, n_steps = counted + method.n_rows_read, n_steps + 1
            request.progress.record(value)
        rows.tally.rows = counted + method.n_rows_read
        if not n_steps:
            return None
        x = objective.project(method.point(method.has_finished))
        return Guess(x, n_steps, method.hessian() if method.has_finished else None)


def _count_tasks(cost: float, least: float) -> int:
    return 1 << int(math.log2(min(max(cost / least, 1), _MOST_TASKS)))


class _Method:
    """Newton's method from x. It gives up where it meets trouble, which the descent can handle."""

    has_finished = False

    def __init__(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> None:
        self._objective, self._rows, plan = objective, rows, _Plan.of(objective)
        self._n_terms, self._is_exact = plan.n_terms, math.isinf(plan.n_terms)
        (y, weight), X = rows.targets.filled()[:2], rows.entries()
        if len(X.data) and X.data[0] == 1 and (X.data == 1).all():
            X = X._replace(data=X.data[:0])
        self._centre, centred = np.zeros(rows.n_columns), x.T.copy()
        if objective.fit_intercept:  # a median, which outliers cannot move
            some = np.sort(X.numbers[X.rows[:: len(y) // _ROWS_FOR_A_CENTRE + 1]], axis=0)
            self._centre[X.columns] = some[len(some) // 2]
            centred[:, -1] += self._centre @ x[:-1]
        penalty = np.append(objective.penalty.diagonal(rows.n_columns), 0)
        most_terms = int(min(2 * _GROWTH * plan.n_terms, len(y) * objective.loss.n_pairs))
        n_tasks = (
            _count_tasks(plan.of_pass, _LEAST_TASK),
            _count_tasks(plan.of_terms, _LEAST_TASK + 4 * plan.of_matrices),
        )
        problem = X, y, weight, self._centre[X.columns], penalty, centred, objective.fit_intercept
        self._scores = KeptScores(*problem, most_terms, n_tasks, rows.pool.map)

    @property
    def n_rows_read(self) -> int:
        return self._scores.n_rows_read

    def point(self, adds_step: bool) -> np.ndarray:
        x = self._scores.point(adds_step).T.copy()
        x[-1] -= self._centre @ x[:-1]
        return x

    def steps(self, tol: float, most: int, seed: int) -> Iterator[float]:
        """The objective after each; the last one's is a forecast if the fit `has_finished`."""
        scores, share = self._scores, _SHARE_OF_TOL_IF_EXACT if self._is_exact else 1
        last_estimate, gain, is_settled, has_new_lengths = 0.0, 0.0, False, self._is_exact
        may_separate = not self._objective.penalty.least_curvature
        for n_steps in range(most):
            value, target = scores.value, tol * scores.value * (share if n_steps else 1)
            # The gap should shrink in this step at the `rate` of the last.
            if is_settled and not self._is_exact:
                estimate, bound = scores.aim()
                self.has_finished = bound * _rate(estimate, last_estimate) <= target
            if not self.has_finished:
                self._sample(seed + (n_steps << 32), is_settled, gain / max(value, 1e-300))
                if not scores.factorise():
                    return
                estimate, bound = scores.aim()
                rate = _rate(estimate, last_estimate)
                may_confirm = has_new_lengths and not scores.sweeps_to_lengths
                self.has_finished = bound * rate <= target or (
                    may_confirm
                    and estimate * rate <= target
                    and (not n_steps or scores.largest_move() * math.sqrt(rate) <= _SHORT_MOVE)
                )
            if self.has_finished:
                yield value - estimate
                return
            was_settled, is_settled = is_settled, is_settled or estimate < _SETTLED * value
            if is_settled and may_separate and scores.largest_move() > _SEPARATING_MOVE:
                return
            if not (was_settled or self._is_exact):
                # To confirm a fit, a sample needs chances that suit the point where it is drawn.
                has_new_lengths = is_settled and bound > _LOOSE_BOUND * estimate
                if has_new_lengths or (not is_settled and (n_steps + 1) % _STEPS_PER_LENGTHS == 0):
                    scores.sweeps_to_lengths = 2
            if not self._search(-2 * estimate, is_hopeful=n_steps > 0 and scores.length == 1):
                return
            gain, last_estimate = value - scores.value, estimate
            yield scores.value

    def _sample(self, seed: int, is_settled: bool, relative_gain: float) -> None:
        if is_settled:
            self._scores.sample(_GROWTH * self._n_terms, seed, 0.0, LEAST_OWN_FACTOR)
        else:
            own = max(min(_OWN_PER_GAIN * relative_gain, 0.1), LEAST_OWN_FACTOR)
            self._scores.sample(self._n_terms, seed, _MEMORY, own)

    def _search(self, slope: float, is_hopeful: bool) -> bool:
        """Moves along the step, unless no point there is lower. If `is_hopeful` that the whole step
        will do, its gradient comes from the same read of the rows.
        """
        scores, value = self._scores, self._scores.value
        scores.turn(is_hopeful)

        def along(length: np.ndarray) -> tuple[float, np.ndarray]:
            if length[0] != scores.length:
                scores.try_length(length[0])
            return scores.value, np.array([scores.slope])

        if not (scores.value < value + slope / 8 and scores.slope >= _FLATNESS * slope):
            start = Point(np.zeros(1), value, np.array([slope]))
            found = search_line(along, start, np.ones(1), _FLATNESS)
            along((found or start).x)
            if found is None:
                return False
        scores.find_gradient()
        return True

    def hessian(self) -> Hessian:
        """The last one, as a preconditioner of the objective."""
        objective, matrices = self._objective, self._scores.grams
        by_end, sums = matrices[:, -1, -1].repeat(2), matrices[:, -1].sum(axis=0)
        total = np.bincount(objective.loss.pairs.ravel(), by_end)[: objective.shape[1]] + 1e-300
        mean = self._centre + sums[:-1] * (objective.fit_intercept / max(sums[-1], 1e-300))
        # Even with every term, the factors may have been raised above the point's probabilities.
        drift = partial(_drift, objective, self._rows, self._scores.sampled_terms())
        scaling = self._centre, np.ones(len(sums)), np.float64
        grams = Grams(dict(enumerate(matrices)), {}, *scaling, mean[:, None], total, drift)
        return (ExactHessian if self._is_exact else SampledHessian)(objective, grams)


def _rate(estimate: float, last: float) -> float:
    return estimate / last if 0 < estimate < last else 1.0


def _drift(
    objective: LinearObjective, rows: MemoryRows, terms: np.ndarray, x: np.ndarray, step: np.ndarray
) -> Drift:
    is_new = np.diff(terms["row"], prepend=-1) > 0
    own = rows.select(terms["row"][is_new]), is_new.cumsum() - 1, terms["pair"], terms["curvature"]
    return drift_of_terms(objective, *own, x, step)
