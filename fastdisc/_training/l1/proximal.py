"""Fits with an L1 penalty, by proximal Newton steps on a working set of the weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastdisc._kernels.products import Csr
from fastdisc._objectives.hessian.grams import exact_drift
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training.l1.column_quadratic import ColumnQuadratic
from fastdisc._training.l1.lasso import solve_lasso
from fastdisc._training.l1.quadratics import (
    MatrixQuadratic,
    PassQuadratic,
    Quadratic,
    WorkingSet,
)
from fastdisc._training.linalg.by_column import transposed
from fastdisc._training.solve import LEAST_TOL, Settings, Solution, Status
from fastdisc._training.starts.sample import SAMPLE_SHARE, NotFinite, RowStart
from fastdisc._training.stopping import OBJECTIVE_FLOOR
from fastdisc.optimize._line_search import Point

# A zero weight may join the working set once its gradient is this share of the penalty.
_NEARLY = 0.9
_LEAST_NEWCOMERS = 500
_LARGEST_MATRIX = 2000
_MOST_DENSE_VALUES_COPIED = 1 << 24
_SAMPLE_TOL, _MOST_SAMPLE_STEPS = 3e-3, 20
# A sample's Hessian is given up when a step leaves more than this share of the gain.
# The last digits also come from every row, where each step doubles them.
_SLOW, _LEAST_SAMPLED_GAIN = 0.3, 1e-10
_FIRST_DAMPING, _EASING = 0.1, 0.25
_MOST_SLOPE, _GAP_LAG = 0.01, 100
_RELAXING = 0.4
_ROUNDING, _LEAST_GAP = 1e-14, 1e-10
_MOST_TRIALS, _MOST_IDLE_STEPS = 40, 100


def minimise_l1(
    objective: LinearObjective,
    l1: float,
    given: np.ndarray | None,
    settings: Settings,
    on_step: Callable[[float], None],
) -> Solution:
    """Minimises a logistic or softmax objective plus `l1` times the coefficients' absolute sum."""
    return _ProximalNewton(objective, l1, given, settings).run(on_step)


class _Start(RowStart):
    """The constant model and the sample, without the smooth solver's descent."""

    def __init__(self, objective: LinearObjective, rng: np.random.Generator) -> None:
        self._objective, self._rng, self._is_sample = objective, rng, False
        self.constant, self.constant_value, _ = self._constant_model()
        self.sample = self._sample()


class _ProximalNewton:
    """A point's value includes the L1 penalty, and its gradient does not."""

    def __init__(
        self, objective: LinearObjective, l1: float, given: np.ndarray | None, settings: Settings
    ) -> None:
        self._objective, self._settings = objective, settings
        self._l1 = self._final_l1 = l1
        start = _Start(objective, settings.rng)
        self._sample, self._floor = start.sample, OBJECTIVE_FLOOR * start.constant_value
        if given is None and start.sample is not None:
            loose = settings._replace(tol=_SAMPLE_TOL, max_iter=_MOST_SAMPLE_STEPS)
            given = _ProximalNewton(start.sample, l1, None, loose).run(lambda _: None, False).x
        point = None if given is None else self._evaluate(given)
        if point is None or not point.value <= start.constant_value:
            point = self._evaluate(start.constant)
        if not (math.isfinite(point.value) and np.isfinite(point.gradient).all()):
            raise NotFinite
        self._point, self._damping = point, 0.0
        _, mean, scatter = (self._sample or objective).moments(start.constant)
        self._centre = np.array(mean)
        if given is None and np.count_nonzero(self._pressure() > l1) > _LEAST_NEWCOMERS:
            self._l1 = float(self._pressure().max())
        self._spread = np.sqrt(scatter.mean(axis=1) + objective.l2) + 1e-150

    def _evaluate(self, x: np.ndarray) -> Point:
        value, gradient = self._objective.value_and_gradient(x)
        return Point(x, value + self._l1 * float(np.abs(x[:-1]).sum()), gradient)

    def run(self, on_step: Callable[[float], None], is_strict: bool = True) -> Solution:
        """Unless `is_strict`, a small gain is taken on trust."""
        tol = max(self._settings.tol, LEAST_TOL)
        kept = np.zeros(self._point.x[:-1].shape, bool)
        status, gain, n_steps, n_idle = Status.OUT_OF_STEPS, math.inf, 0, 0
        while n_steps < self._settings.max_iter:
            self._relax_penalty()
            before, last_gain = self._point, gain
            size = max(before.value, self._floor)
            target, is_working = tol * size, self._screen(kept)
            curved, doubt = self._curved_rows()
            model = self._model(curved, is_working)
            weights, gain, is_solved = solve_lasso(model, self._l1, target)
            gain, step = abs(gain), model.step_to(weights)
            is_blind = model.guarded_gain(weights) > max(0.01 * gain, LEAST_TOL * size)
            is_true = not (self._damping or is_blind) and self._l1 == self._final_l1
            length = self._advance(step, gain, 1 if curved is self._sample else _MOST_TRIALS)
            if length:
                n_steps += 1
                on_step(self._value_with(self._final_l1))
            if is_solved and is_true and doubt * gain <= target:
                if model.is_direct:  # curvature that fades along the step would hide a larger gain
                    is_sure = doubt * exact_drift(curved, before.x, before.x, step).move < 0.5
                else:
                    # The gap is first order in the weights' error, so it lags far behind the gain.
                    lag = _GAP_LAG if _GAP_LAG * gain <= target else 1
                    is_sure = self._is_stationary(max(lag * tol, _LEAST_GAP) * size)
                if not is_strict or (is_sure and (self._pressure()[~is_working] <= self._l1).all()):
                    status = Status.CONVERGED
                    break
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
            elif not length or n_idle > _MOST_IDLE_STEPS:
                status = Status.STALLED
                break
        value = self._value_with(self._final_l1)
        return Solution(self._point.x, value, status, gain / max(value, self._floor))

    def _is_stationary(self, allowance: float) -> bool:
        """A second opinion on a gain that came from iteration, which can miss a flat direction.

        A slope times its weight is that weight's term in the duality gap.
        """
        coef, slopes = self._point.x[:-1], self._slopes()
        slopes += self._l1 * np.sign(coef)
        steepest = (np.abs(slopes) - self._l1 * (coef == 0)).max()
        is_level = steepest <= _MOST_SLOPE * (self._l1 + self._objective.l2)
        return bool(is_level and np.abs(slopes * coef).sum() <= allowance)

    def _value_with(self, l1: float) -> float:
        return self._point.value + (l1 - self._l1) * float(np.abs(self._point.x[:-1]).sum())

    def _relax_penalty(self) -> None:
        """A wide fit starts with a stronger penalty, or most weights would enter only to leave."""
        if self._l1 > self._final_l1:
            strongest = self._pressure().max(where=self._point.x[:-1] == 0, initial=0)
            l1 = max(min(_RELAXING * float(strongest), 0.9 * self._l1), self._final_l1)
            self._point, self._l1 = self._point._replace(value=self._value_with(l1)), l1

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
        return np.abs(self._slopes())

    def _screen(self, kept: np.ndarray) -> np.ndarray:
        """Adds the non-zero weights, and the zeros that promise most, to those `kept`."""
        is_working, pressure = kept | (self._point.x[:-1] != 0), self._pressure()
        places = np.flatnonzero((pressure > _NEARLY * self._l1) & ~is_working)
        room = max(2 * int(np.count_nonzero(is_working)), _LEAST_NEWCOMERS)
        if len(places) > room:
            promise = (pressure.flat[places] - self._l1) / self._spread[places // kept.shape[1]]
            places = places[np.argpartition(-promise, room)[:room]]
        is_working.flat[places] = True
        return is_working

    def _curved_rows(self) -> tuple[LinearObjective, float]:
        """The rows that give the Hessian, and the most by which they can overstate it."""
        if self._sample is None:
            return self._objective, 1.0
        thinning = self._objective.rows.n_rows / max(self._sample.rows.n_rows, 1)
        return self._sample, max(thinning, 1 / SAMPLE_SHARE)

    def _model(self, curved: LinearObjective, is_working: np.ndarray) -> Quadratic:
        output, column = np.divmod(np.flatnonzero(is_working.T), len(is_working))
        rows, size = curved.rows, len(column)
        working = WorkingSet(column, output, self._damping * self._spread[column] ** 2)
        about = curved, self._point.x, self._point.gradient, working
        may_copy = (
            curved is self._objective
            and rows.random_access is not None
            and (rows.is_sparse or rows.n_stored <= _MOST_DENSE_VALUES_COPIED)
        )
        # In nominal nanoseconds, against the copy and some sweeps.
        matrix_cost = rows.n_rows * size * (2 + 0.03 * size) + 0.1 * size**3
        sweeps_cost = 3e7 + 5 * rows.n_stored
        is_dear = may_copy and rows.is_sparse and matrix_cost > sweeps_cost
        if size <= _LARGEST_MATRIX and not is_dear:
            return MatrixQuadratic(*about, self._centre)
        return ColumnQuadratic(*about, self._by_column) if may_copy else PassQuadratic(*about)

    @cached_property
    def _by_column(self) -> Csr:
        rows = self._objective.rows.random_access
        assert rows is not None
        return transposed(rows)

    def _advance(self, step: np.ndarray, gain: float, n_trials: int) -> float:
        """Takes as much of the step as lowers the objective, and returns that share, or 0."""
        x, value, _ = self._point
        length = 1.0
        for _ in range(n_trials):
            trial = self._evaluate(x + length * step)
            rise = trial.value - value
            if rise <= _ROUNDING * value - 0.01 * length * gain:
                self._point = trial
                return length
            fall = 2 * gain * length
            length *= min(max(fall / (2 * (rise + fall)), 0.1), 0.5) if rise > 0 else 0.5
        return 0.0
