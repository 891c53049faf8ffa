"""Minimises a smooth objective plus an L1 penalty, by proximal Newton steps.

Each step minimises the smooth part's quadratic model plus the L1 part, over a working set: the
weights that are not 0, and those whose slopes nearly free them. A line search follows (Lee, Sun and
Saunders, 2014, "Proximal Newton-type methods for minimizing composite functions").
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastdisc._objectives.hessian.grams import exact_drift
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import Objective
from fastdisc._training import routes
from fastdisc._training.l1.anchors import Anchors
from fastdisc._training.l1.column_quadratic import ColumnCopy, ColumnQuadratic
from fastdisc._training.l1.lasso import solve_lasso
from fastdisc._training.l1.quadratics import (
    MatrixQuadratic,
    PassQuadratic,
    Quadratic,
    WorkingSet,
)
from fastdisc._training.l1.root_quadratic import RootQuadratic
from fastdisc._training.linalg.by_column import transposed
from fastdisc._training.progress import Progress
from fastdisc._training.result import LEAST_TOL, OBJECTIVE_FLOOR, Settings, Solution, Status
from fastdisc.optimize._line_search import Point

# A zero weight may join the working set once its gradient is this share of the penalty.
_NEARLY = 0.9
_LEAST_NEWCOMERS = 500
# A sample's Hessian is given up when a step leaves more than this share of the gain.
# The last digits also come from every row, where each step doubles them.
_SLOW, _LEAST_SAMPLED_GAIN = 0.3, 1e-10
# It also serves the next step, after one that gained under this share of the objective, for as
# long as each gain is under this share of the last.
_SMALL_GAIN, _STALE_PACE = 1e-3, 0.1
# Once gains are under this share of the objective, exact steps shrink them faster than this.
_LATE_GAIN, _LATE_PACE = 1e-3, 0.3
# Above this share of the weights, it takes them all, so that no newcomer calls for a new one.
_NEARLY_ALL = 0.9
_FIRST_DAMPING, _EASING = 0.1, 0.25
_MOST_SLOPE, _GAP_LAG = 0.01, 100
_RELAXING = 0.4
# An anchor's gain, by the constant model's curvature, counts from this share of the target.
_LEAST_STRAIN = 1e-4
_ROUNDING, _LEAST_GAP = 1e-14, 1e-10
# Huge terms that cancel in the scores can blur the objective by this share.
_SCORE_NOISE = 1e-5
_MOST_TRIALS, _MOST_IDLE_STEPS = 40, 100


def minimise_l1(
    objective: Objective,
    point: Point,
    sample: Objective | None,
    settings: Settings,
    progress: Progress,
    is_strict: bool = True,
) -> Solution:
    """`sample` gives the first Hessians. Unless `is_strict`, a small gain is taken on trust."""
    assert isinstance(objective, LinearObjective)
    assert isinstance(sample, LinearObjective | None)
    return _ProximalNewton(objective, point, sample, progress).run(settings, is_strict)


class _ProximalNewton:
    """A point's value includes the L1 penalty, and its gradient does not."""

    def __init__(
        self,
        objective: LinearObjective,
        point: Point,
        sample: LinearObjective | None,
        progress: Progress,
    ) -> None:
        self._objective, self._sample, self._progress = objective, sample, progress
        self._point, self._damping, self._final = point, 0.0, objective.penalty
        self._needs_roots = False
        self._earlier: MatrixQuadratic | None = None
        self._floor = OBJECTIVE_FLOOR * objective.baseline.value
        _, mean, scatter = (sample or objective).moments(objective.constant_x())
        self._centre = np.array(mean)
        self._spread = (
            np.sqrt(scatter.mean(axis=1) + self._final.diagonal(len(mean))[:, 0]) + 1e-150
        )
        self._anchors = Anchors(objective)
        pressure = self._pressure()
        entering = pressure[(pressure > self._l1) & (pressure < np.inf)]
        if len(entering) > routes.L1_CROWD and sample is None and not point.x[:-1].any():
            progress.ran("l1-continuation")
            self._set_l1(float(entering.max()))

    @property
    def _l1(self) -> float:
        return self._objective.penalty.l1

    @property
    def _may_reuse(self) -> bool:
        """An older Hessian can cost one more step, which is too dear unless rows are in memory."""
        return self._sample is not None and self._objective.rows.random_access is not None

    def _set_l1(self, l1: float) -> None:
        self._point = self._point._replace(value=self._value_with(l1))
        self._objective = replace(self._objective, penalty=replace(self._final, l1=l1))

    def run(self, settings: Settings, is_strict: bool) -> Solution:
        tol = settings.usable_tol
        kept = np.zeros(self._point.x[:-1].shape, bool)
        status, gain, n_steps, n_idle = Status.OUT_OF_STEPS, math.inf, 0, 0
        while n_steps < settings.max_iter:
            self._relax_penalty()
            before, last_gain = self._point, gain
            size = max(before.value, self._floor)
            target, is_working = tol * size, self._screen(kept)
            curved, doubt = self._curved_rows()
            model = self._model(curved, is_working)
            self._progress.ran(model.name)
            weights, gain, is_solved = solve_lasso(model, target)
            self._earlier = None
            # Only a Hessian at this point may end the fit, or count against the sample.
            if model.is_stale and not target / doubt < gain < _STALE_PACE * last_gain:
                gain = last_gain
                continue
            if model.hides_slope(weights, gain):
                self._needs_roots = True
                continue
            gain, step = abs(gain), model.step_to(weights)
            is_blind = model.guarded_gain(weights) > max(0.01 * gain, LEAST_TOL * size)
            is_true = not (self._damping or is_blind) and self._l1 == self._final.l1
            length = self._advance(step, gain, 1 if curved is self._sample else _MOST_TRIALS)
            if length:
                n_steps += 1
                self._progress.record(self._value_with(self._final.l1))
            if is_solved and is_true and doubt * gain <= target:
                if not is_strict:
                    is_sure = False
                elif model.is_direct:
                    # Curvature that fades along the step would hide a larger gain.
                    is_sure = doubt * exact_drift(curved, before.x, before.x, step).move < 0.5
                else:
                    # The gap is first order in the weights' error, so it lags far behind the gain.
                    # That is excused only if no better solve could have found a larger gain.
                    is_excused = _GAP_LAG * gain <= target and not model.has_a_better_solve
                    lag = _GAP_LAG if is_excused else 1
                    is_sure = self._is_stationary(max(lag * tol, _LEAST_GAP) * size)
                if not is_strict or (is_sure and not self._is_pressed(~is_working, target)):
                    status = Status.CONVERGED
                    break
            is_doubted = gain <= target and model.has_a_better_solve
            if is_doubted or (is_true and _LATE_PACE * last_gain < gain < _LATE_GAIN * size):
                model.try_harder()
            is_near = gain <= 100 * target
            self._adapt_damping(length, is_near)
            # Near the end the set only grows, or repeated columns could take turns for ever.
            kept = is_working & is_near
            n_idle += (
                is_blind or before.value - self._point.value <= max(0.01 * tol, _ROUNDING) * size
            )
            if curved is self._sample:
                if not length or not _LEAST_SAMPLED_GAIN * size < gain < _SLOW * last_gain:
                    self._sample = None
                elif self._may_reuse and gain < _SMALL_GAIN * size:
                    self._earlier = model if isinstance(model, MatrixQuadratic) else None
            elif not length or n_idle > _MOST_IDLE_STEPS:
                status = Status.STALLED
                break
        value = self._value_with(self._final.l1)
        x = self._anchors.centred(self._point.x)
        return Solution(x, value, status, gain / max(value, self._floor), n_steps)

    def _is_pressed(self, is_left_out: np.ndarray, target: float) -> bool:
        """Whether any of these weights would move, if it could."""
        is_pressed, anchored = is_left_out & (self._pressure() > self._l1), self._anchors.columns
        is_pressed[anchored] = False
        strain = self._anchors.strain(self._point.x[:-1], self._slopes()) / self._spread[anchored]
        return bool(is_pressed.any() or strain @ strain > _LEAST_STRAIN * target)

    def _is_stationary(self, allowance: float) -> bool:
        """A second opinion on a gain that came from iteration, which can miss a flat direction.

        A slope times its weight is that weight's term in the duality gap.
        """
        coef, penalty = self._point.x[:-1], self._objective.penalty
        slopes = penalty.least_subgradient(coef, self._slopes())
        columns, exempt = np.arange(len(coef)), penalty.exempt_columns
        steepest = _MOST_SLOPE * (penalty.thresholds(columns) + penalty.diagonal(len(coef))[:, 0])
        steepest[exempt] = math.sqrt(allowance) * self._spread[exempt]
        is_level = (slopes <= steepest[:, None]).all()
        return bool(is_level and np.abs(slopes * coef).sum() <= allowance)

    def _value_with(self, l1: float) -> float:
        change = replace(self._final, l2=0.0, l1=l1 - self._l1)
        return self._point.value + change.value(self._point.x[:-1])

    def _relax_penalty(self) -> None:
        """A wide fit starts with a stronger penalty, or most weights would enter only to leave."""
        if self._l1 > self._final.l1:
            pressure = self._pressure()
            strongest = pressure.max(
                where=(self._point.x[:-1] == 0) & (pressure < np.inf), initial=0
            )
            self._set_l1(max(min(_RELAXING * float(strongest), 0.9 * self._l1), self._final.l1))

    def _adapt_damping(self, length: float, is_near: bool) -> None:
        """Rows that are fitted very well or very badly have too little curvature to hold a step."""
        if 0 < length < 1:
            self._damping = max(
                self._damping * min(2 / length, 10), _FIRST_DAMPING * (length < 0.3)
            )
        else:
            self._damping *= 0.0 if is_near else _EASING

    def _slopes(self) -> np.ndarray:
        """The weights' gradient, were the intercepts at their best."""
        return self._point.gradient[:-1] - self._centre * self._point.gradient[-1]

    def _pressure(self) -> np.ndarray:
        return self._final.l1_to_hold(self._slopes())

    def _screen(self, kept: np.ndarray) -> np.ndarray:
        """Adds the non-zero weights, and the zeros that promise most, to those `kept`."""
        is_working, pressure = kept | (self._point.x[:-1] != 0), self._pressure()
        is_working[self._final.exempt_columns] = True
        places = np.flatnonzero((pressure > _NEARLY * self._l1) & ~is_working)
        room = max(2 * int(np.count_nonzero(is_working)), _LEAST_NEWCOMERS)
        if len(places) > room:
            promise = (pressure.flat[places] - self._l1) / self._spread[places // kept.shape[1]]
            places = places[np.argpartition(-promise, room)[:room]]
        is_working.flat[places] = True
        if self._may_reuse and is_working.mean() > _NEARLY_ALL:
            is_working[:] = True
        is_working[self._anchors.choose(self._point.x[:-1], self._slopes())] = False
        return is_working

    def _curved_rows(self) -> tuple[LinearObjective, float]:
        """The rows that give the Hessian, and the most by which they can overstate it."""
        if self._sample is None:
            return self._objective, 1.0
        thinning = self._objective.rows.n_rows / max(self._sample.rows.n_rows, 1)
        return self._sample, max(thinning, 1 / routes.SAMPLE_SHARE)

    def _model(self, curved: LinearObjective, is_working: np.ndarray) -> Quadratic:
        output, column = np.divmod(np.flatnonzero(is_working.T), len(is_working))
        rows, size = curved.rows, len(column)
        working = WorkingSet(column, output, self._damping * self._spread[column] ** 2)
        about = curved, self._point.x, self._point.gradient, working
        is_small = (
            curved.loss.n_outputs == 1 and rows.n_stored <= routes.L1_MOST_DENSE_VALUES_COPIED
        )
        is_held = curved is self._objective and rows.random_access is not None
        may_copy = is_held and (rows.is_sparse or is_small)
        # In nominal nanoseconds, against the copy and some sweeps.
        matrix_cost = rows.n_rows * size * (2 + 0.03 * size) + 0.1 * size**3
        sweeps_cost = 3e7 + 5 * rows.n_stored
        is_dear = may_copy and rows.is_sparse and matrix_cost > sweeps_cost
        if size <= routes.L1_LARGEST_MATRIX and self._needs_roots:
            return RootQuadratic(*about, self._centre)
        if size <= routes.L1_LARGEST_MATRIX and not is_dear:
            return MatrixQuadratic(*about, self._centre, self._earlier)
        return ColumnQuadratic(*about, self._by_column) if may_copy else PassQuadratic(*about)

    @cached_property
    def _by_column(self) -> ColumnCopy:
        rows = self._objective.rows.random_access
        assert rows is not None
        return ColumnCopy(transposed(rows))

    def _advance(self, step: np.ndarray, gain: float, n_trials: int) -> float:
        """Takes as much of the step as lowers the objective, and returns that share, or 0."""
        x, value, _ = self._point
        length = 1.0
        for _ in range(n_trials):
            trial = self._objective.at(self._final.moved(x, length * step))
            rise = trial.value - value
            if self._needs_roots and max(abs(rise), gain) < _SCORE_NOISE * value:
                rise = self._rise_by_slopes(trial)
            if rise <= _ROUNDING * value - 0.01 * length * gain:
                self._point = trial
                return length
            fall = 2 * gain * length
            length *= min(max(fall / (2 * (rise + fall)), 0.1), 0.5) if rise > 0 else 0.5
        return 0.0

    def _rise_by_slopes(self, trial: Point) -> float:
        """By the trapezoid rule, which needs no difference of two values."""
        (x, _, gradient), move = self._point, trial.x - self._point.x
        terms = self._objective.penalty.l1_terms
        of_l1 = (terms(trial.x[:-1]) - terms(x[:-1])).sum()
        return float(np.vdot(gradient + trial.gradient, move) / 2 + of_l1)
