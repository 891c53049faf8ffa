"""The batch solver's start and preconditioners for ranking, and its way to the plain hinge."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastdisc._kernels.ranking.pair_loop import HINGE, LOGISTIC, ROUNDED_HINGE
from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import Drift, Grams
from fastdisc._objectives.ranking.objective import RankingObjective
from fastdisc._training.precondition.kinds import Factored, Hessian, Preconditioner
from fastdisc._training.precondition.policy import Ladder
from fastdisc._training.solve import LEAST_TOL, Settings, Solution, Status, minimise
from fastdisc._training.starts.sample import ROWS_FOR_A_START, SAMPLE_SHARE, Start

_LEAST_COST_WORTH_SAMPLING = 2e6
_NARROWING, _NARROWEST = 0.1, 1e-9
# A narrow parabola holds few pairs, which a sample misses, so its Hessian is exact up to this cost.
_MOST_PASSES_FOR_NEWTON = 40


class RankingLadder(Ladder[RankingObjective]):
    def _costs(self) -> tuple[float, float]:
        rows, pairs = self._objective.rows, self._objective.preferences
        width, per_value = rows.n_columns, 2.4 if rows.is_sparse else 0.8
        is_logistic = self._objective.loss.kind == LOGISTIC
        one_pass = costs.CALL + rows.reading_cost + per_value * rows.n_stored + 30 * width
        one_pass += pairs.cost * (5 if is_logistic else 1)
        per_column = pairs.cost if is_logistic else pairs.column_cost
        per_column += rows.n_stored * (1.0 if rows.is_sparse else 0.025)
        return one_pass, 1.5 * one_pass + width * per_column + self._factoring

    @property
    def _factoring(self) -> float:
        return costs.factoring(1, 1, self._objective.shape[0], 8)

    def _price(self, rung: type[Factored]) -> costs.Price:
        """A term is a row."""
        fixed = self._factoring + self._pass_cost
        per_row = math.inf if math.isinf(fixed) else self._exact_cost - self._factoring
        return costs.Price(fixed, per_row / self._objective.rows.n_rows, self._objective.shape[0])

    def _exact_grams(self, x: np.ndarray, current: Preconditioner | None) -> Grams:
        return self._objective.grams(x, self._objective)

    def _sampled(self, rung: type[Factored], x: np.ndarray, count: float) -> tuple[Factored, int]:
        sample = _sampled(self._objective, min(count / self._objective.rows.n_rows, 1), self._rng)
        return Hessian(self._objective, sample.grams(x, self._objective)), sample.rows.n_rows

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        return self._objective.drift(self._objective.squares(x), x, step)


def _sampled(
    objective: RankingObjective, share: float, rng: np.random.Generator
) -> RankingObjective:
    sample = objective.preferences.sample(share, rng)
    return RankingObjective.of(sample, objective.loss, objective.l2)


class RankingStart(Start[RankingObjective]):
    ladder_type = RankingLadder

    def _constant_model(self) -> tuple[np.ndarray, float, float]:
        objective, value = self._objective, self._objective.constant_value
        return np.zeros(objective.shape), value, value / objective.rows.n_rows / 2

    def _sample(self) -> RankingObjective | None:
        objective = self._objective
        share = min(SAMPLE_SHARE, objective.rows.capacity / objective.rows.n_rows)
        if (
            share * objective.rows.n_rows < ROWS_FOR_A_START * objective.shape[0]
            or objective.rows.n_stored + objective.preferences.cost < _LEAST_COST_WORTH_SAMPLING
        ):
            return None
        sample = _sampled(objective, share, self._rng)
        return sample if sample.preferences.count else None

    def _cheap_hessian(
        self, sample: RankingObjective, x: np.ndarray, last: Preconditioner
    ) -> Hessian | None:
        is_cheap = isinstance(last, Hessian)
        return Hessian(sample, sample.grams(x, self._objective)) if is_cheap else None


def minimise_pairs(
    objective: RankingObjective,
    given: np.ndarray | None,
    settings: Settings,
    on_step: Callable[[float], None],
) -> Solution:
    if objective.loss.kind == HINGE:
        return _minimise_hinge(objective, given, settings, on_step)
    solution = minimise(objective, given, settings, on_step, RankingStart)
    # Unlike the logistic loss, the squared hinge reaches 0 at finite weights.
    is_optimal = solution.status in (Status.SEPARATED, Status.PARTLY_SEPARATED)
    if is_optimal and objective.loss.kind != LOGISTIC:
        return solution._replace(status=Status.CONVERGED)
    return solution


def _minimise_hinge(
    objective: RankingObjective,
    given: np.ndarray | None,
    settings: Settings,
    on_step: Callable[[float], None],
) -> Solution:
    """Rounds the corner ever more narrowly, until the duality gap is within the tolerance.

    The rounded loss's slopes are a feasible dual point. While the same pairs stay in the corner,
    its minimum moves linearly with the width, so the last two minima tell where the next is.
    """
    loss, tol, n_steps = objective.loss, max(settings.tol, LEAST_TOL), 0

    def count_step(value: float) -> None:
        nonlocal n_steps
        n_steps += 1
        on_step(value)

    one_pass, exact = RankingLadder(objective, settings.rng)._costs()
    may_use_newton = settings.solver == "auto" and exact <= _MOST_PASSES_FOR_NEWTON * one_pass
    width, last, best = loss.margin, None, None
    while True:
        rounded = replace(objective, loss=replace(loss, kind=ROUNDED_HINGE, width=width))
        solver = "newton-cholesky" if may_use_newton and last is not None else settings.solver
        stage = Settings(solver, tol / 10, settings.max_iter - n_steps, settings.rng)
        x, _, status, inner_gap = minimise(rounded, given, stage, count_step, RankingStart)
        _, pull, gradient = rounded.slopes(x)
        hinge = objective.slopes(x).loss
        value = hinge + objective.l2 / 2 * float(np.vdot(x, x))
        gap = (hinge - loss.margin * pull - float(np.vdot(x, gradient))) / value + inner_gap
        if best is None or value < best.value:
            best = Solution(x, value, status, gap)
        if gap <= tol and status is Status.CONVERGED:
            return best._replace(status=status, relative_gap=gap)
        if status is Status.OUT_OF_STEPS or width < _NARROWEST * loss.margin:
            return best._replace(status=status if n_steps >= settings.max_iter else Status.STALLED)
        given, last = x if last is None else x + _NARROWING * (x - last), x
        width *= _NARROWING
