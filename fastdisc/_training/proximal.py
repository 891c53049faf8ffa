"""Fits with an L1 penalty, by proximal Newton steps on a working set of the weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastdisc._kernels.products import Csr
from fastdisc._objectives.grams import exact_drift
from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.batch import LEAST_TOL, OBJECTIVE_FLOOR, Ending, Settings, Solution
from fastdisc._training.lasso import solve_lasso
from fastdisc._training.quadratics import (
    ColumnQuadratic,
    MatrixQuadratic,
    PassQuadratic,
    Quadratic,
    WorkingSet,
    transposed,
)
from fastdisc._training.start import SAMPLE_SHARE, NotFinite, RowStart
from fastdisc.optimize._line_search import Point

# A zero weight may join the working set once its gradient is this share of the penalty.
_NEARLY = 0.9
_LEAST_NEWCOMERS = 500
_LARGEST_MATRIX = 2000
_MOST_DENSE_VALUES_COPIED = 1 << 24
_SAMPLE_TOL, _MOST_SAMPLE_STEPS = 3e-3, 20
# A sample's Hessian is given up when a step leaves more than this share of the gain.
_SLOW = 0.3
_ROUNDING = 1e-14
_MOST_TRIALS, _MOST_IDLE_STEPS = 40, 60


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
        self._objective, self._rng = objective, rng
        self.constant, self.constant_value, _ = self._constant_model()
        self.sample = self._sample()


class _ProximalNewton:
    """A point's value includes the L1 penalty, and its gradient does not."""

    def __init__(
        self, objective: LinearObjective, l1: float, given: np.ndarray | None, settings: Settings
    ) -> None:
        self._objective, self._l1, self._settings = objective, l1, settings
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
        self._point = point
        _, mean, scatter = (self._sample or objective).moments(start.constant)
        self._centre = mean.mean(axis=1)
        self._spread = np.sqrt(scatter.mean(axis=1) + objective.l2) + 1e-150

    def _evaluate(self, x: np.ndarray) -> Point:
        value, gradient = self._objective.value_and_gradient(x)
        return Point(x, value + self._l1 * float(np.abs(x[:-1]).sum()), gradient)

    def run(self, on_step: Callable[[float], None], is_strict: bool = True) -> Solution:
        tol = max(self._settings.tol, LEAST_TOL)
        kept = np.zeros(self._point.x[:-1].shape, bool)
        ending, gain, n_steps, n_idle = Ending.OUT_OF_STEPS, math.inf, 0, 0
        while n_steps < self._settings.max_iter:
            before, last_gain = self._point, gain
            size = max(before.value, self._floor)
            is_working = self._screen(kept)
            curved, doubt = self._curved_rows()
            model = self._model(curved, is_working)
            weights, gain, is_solved = solve_lasso(model, self._l1, tol * size)
            step = model.step_to(weights)
            is_small = is_solved and doubt * gain <= tol * size
            length = self._advance(step, gain, 1 if curved is self._sample else _MOST_TRIALS)
            if length:
                n_steps += 1
                on_step(self._point.value)
            # Near the end the set only grows, or repeated columns could take turns for ever.
            kept = is_working & (gain <= 100 * tol * size)
            if is_small and not is_strict:
                break
            if (
                is_small
                and not (self._pressure()[~is_working] > self._l1).any()
                # Curvature that fades along the step would hide a larger gain.
                and doubt * exact_drift(curved, before.x, before.x, step).move < 0.5
            ):
                ending = Ending.CONVERGED
                break
            n_idle = n_idle + 1 if before.value - self._point.value <= _ROUNDING * size else 0
            if curved is self._sample:
                if not length or gain > _SLOW * last_gain:
                    self._sample = None
            elif not length or n_idle > _MOST_IDLE_STEPS:
                ending = Ending.STALLED
                break
        x, value, _ = self._point
        return Solution(x, value, ending, gain / max(value, self._floor))

    def _pressure(self) -> np.ndarray:
        """The size of each weight's gradient, were the intercepts at their best."""
        gradient = self._point.gradient
        pressure = gradient[:-1] - self._centre[:, None] * gradient[-1]
        return np.abs(pressure, out=pressure)

    def _screen(self, kept: np.ndarray) -> np.ndarray:
        """Adds the non-zero weights, and the zeros that promise most, to those `kept`."""
        is_working, pressure = kept | (self._point.x[:-1] != 0), self._pressure()
        places = np.flatnonzero((pressure > _NEARLY * self._l1) & ~is_working)
        room = max(np.count_nonzero(is_working), _LEAST_NEWCOMERS)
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
        about = curved, self._point.x, self._point.gradient, WorkingSet(column, output)
        may_copy = (
            curved is self._objective
            and isinstance(rows, MemoryRows)
            and (rows.is_sparse or rows.n_stored <= _MOST_DENSE_VALUES_COPIED)
        )
        # In nominal nanoseconds, against some tens of sweeps.
        matrix_cost = rows.n_rows * size * (2 + 0.03 * size) + 0.1 * size**3
        sweeps_cost = 1e7 + 60 * rows.n_stored * is_working.shape[1] ** 0.5
        is_dear = may_copy and rows.is_sparse and matrix_cost > sweeps_cost
        if size <= _LARGEST_MATRIX and not is_dear:
            return MatrixQuadratic(*about, self._centre)
        return ColumnQuadratic(*about, self._by_column) if may_copy else PassQuadratic(*about)

    @cached_property
    def _by_column(self) -> Csr:
        assert isinstance(self._objective.rows, MemoryRows)
        return transposed(self._objective.rows)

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
