"""Where a batch fit starts: at the loose solution of a sample, itself started the same way."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic

import numpy as np

from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training.directions import Descent
from fastdisc._training.precondition.kinds import Hessian, Preconditioner
from fastdisc._training.precondition.policy import Ladder, RowLadder, Target, exact_cost
from fastdisc.optimize._line_search import Point

SAMPLE_SHARE = 1 / 16
_LARGEST_SHARE = 1 / 4
_LEAST_WORK_WORTH_SAMPLING = 1 << 20
# Sample rows for each parameter: to give a useful start, and to give a useful Hessian as well.
ROWS_FOR_A_START, _ROWS_FOR_A_HESSIAN = 8, 30
# A sample grows towards this many, whose Hessian can serve to the end of the fit.
_ROWS_FOR_A_LASTING_HESSIAN = 150
# If even the largest sample has under 40, it aims only at a good start.
_ROWS_WORTH_GROWING_FOR, _ROWS_FOR_A_GOOD_START = 40, 16
_MOST_PASSES_FOR_A_HESSIAN = 32
_MOST_SAMPLE_STEPS = 20
_SAMPLE_PACE = 4
# The first pass moves after each of this many parts, unless a part's gradient is this many times
# what chance explains, by its squared length.
_PARTS, _MOST_SURPRISE = 8, 8


class NotFinite(ArithmeticError):
    """The first pass met NaN or infinity."""


class Start(ABC, Generic[Target]):
    """The first point, evaluated on all rows, and the sample's Hessian there if it is of use."""

    ladder_type: type[Ladder[Target]]

    def __init__(
        self,
        objective: Target,
        given: np.ndarray | None,
        rng: np.random.Generator,
        is_sample: bool = False,
    ) -> None:
        self._objective, self._rng, self._is_sample = objective, rng, is_sample
        self.preconditioner: Hessian | None = None
        constant, self.constant_value, self._row_noise = self._constant_model()
        if given is None and (sample := self._sample()) is not None:
            given, last = type(self)(sample, None, rng, is_sample=True)._loose_solution()
            if sample.rows.n_rows >= _ROWS_FOR_A_HESSIAN * given.size:
                hessian = self._cheap_hessian(sample, given, last)
                # A column that is constant in the sample need not be so in the other rows.
                self.preconditioner = None if hessian is None or hessian.skips_columns else hessian
            share = sample.rows.n_rows / objective.rows.n_rows
            if (refined := self._refined(given, share)) is not None:
                self.point = refined
                return

        if given is not None:
            self.point = Point(given, *objective.value_and_gradient(given))
            if self.point.value <= self.constant_value and _is_finite(self.point):
                return
        self.point = Point(constant, *objective.value_and_gradient(constant))
        self.preconditioner = None
        if not _is_finite(self.point):
            raise NotFinite

    @abstractmethod
    def _constant_model(self) -> tuple[np.ndarray, float, float]:
        """The best model that ignores the columns, its objective, and a row's noise.

        That is its mean weight times the loss's dispersion.
        """

    @abstractmethod
    def _sample(self) -> Target | None: ...

    @abstractmethod
    def _cheap_hessian(self, sample: Target, x: np.ndarray, last: Preconditioner) -> Hessian | None:
        """`last` is the preconditioner with which the sample's own descent ended."""

    def _refined(self, x: np.ndarray, sample_share: float) -> Point | None:
        """A much better point than the sample's solution x, if one more pass can find it."""
        return None

    def ladder(self) -> Ladder[Target]:
        return self.ladder_type(self._objective, self._rng)

    def _loose_solution(self) -> tuple[np.ndarray, Preconditioner]:
        descent = Descent(
            self._objective, self.point, "lbfgs", self.ladder(), self.preconditioner, _SAMPLE_PACE
        )
        # The sample's own minimum is about this far above the true one, so more care is wasted.
        sampling_error = self.point.x.size / 2 * self._row_noise
        for _ in range(_MOST_SAMPLE_STEPS):
            if descent.estimate < min(sampling_error, 0.05 * descent.point.value):
                return descent.point.x + descent.direction, descent.preconditioner
            if not descent.step():
                break
        return descent.point.x, descent.preconditioner


def _is_finite(point: Point) -> bool:
    return math.isfinite(point.value) and bool(np.isfinite(point.gradient).all())


def constant_model(objective: LinearObjective, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The best model that ignores the columns, and its objective, from the classes' weights."""
    constant = np.zeros(objective.shape)
    if not objective.fit_intercept:
        return constant, objective.loss.at_zero * weights.sum()
    constant[-1], value = objective.loss.best_constant(np.maximum(weights, 1e-300))
    return constant, value


class RowStart(Start[LinearObjective]):
    """For a loss that is a sum over rows."""

    ladder_type = RowLadder

    def _constant_model(self) -> tuple[np.ndarray, float, float]:
        objective = self._objective
        self._counts, weights = objective.rows.class_totals(objective.loss.n_classes)
        mean_weight = weights.sum() / max(self._counts.sum(), 1)
        return *constant_model(objective, weights), mean_weight * objective.loss.dispersion

    def _sample(self) -> LinearObjective | None:
        objective, rows = self._objective, self._objective.rows
        share = min(self._wanted_share(), rows.capacity / rows.n_rows)
        rows_per_class = ROWS_FOR_A_START * objective.shape[0]
        if (
            share * rows.n_rows < rows_per_class * objective.shape[1]
            or rows.n_stored + 16 * rows.n_rows < _LEAST_WORK_WORTH_SAMPLING
        ):
            return None
        chances = np.clip(rows_per_class / np.maximum(self._counts, 1), share, 1)
        return replace(objective, rows=rows.sample(chances, self._rng))

    def _wanted_share(self) -> float:
        per_parameter = self._objective.rows.n_rows / math.prod(self._objective.shape)
        may_last = not self._is_sample and _LARGEST_SHARE * per_parameter >= _ROWS_WORTH_GROWING_FOR
        wanted = _ROWS_FOR_A_LASTING_HESSIAN if may_last else _ROWS_FOR_A_GOOD_START
        return min(max(wanted / per_parameter, SAMPLE_SHARE), _LARGEST_SHARE)

    def _refined(self, x: np.ndarray, sample_share: float) -> Point | None:
        """Newton's step from a pass that moves as it reads.

        Each part of the rows gives a quadratic: its own gradient, with the sample's Hessian. The
        next part is read at the minimum of those so far. The Hessian's error then acts over
        shorter distances than in a step from x, which leaves about a tenth of that step's gap.
        """
        objective, hessian = self._objective, self.preconditioner
        if hessian is None or len(parts := objective.rows.interleaved(_PARTS)) < 2:
            return None
        noise = x.size * self._row_noise
        first, minima, seen, total = x, np.zeros(x.shape), 0.0, 0.0
        for rows in parts:
            share = rows.n_rows / objective.rows.n_rows
            part = replace(objective, rows=rows, l2=share * objective.l2)
            value, gradient = part.value_and_gradient(x)
            if not _is_finite(Point(x, value, gradient)):
                return None
            step = hessian.solve(gradient)
            by_chance = noise * (share + share**2 / sample_share)
            if not np.vdot(gradient, step) <= _MOST_SURPRISE * by_chance:
                return None  # the parts are unlike, or the sample has missed something
            minima += share * x - step
            seen, total = seen + share, total + value
            unseen_sample = sample_share * (1 - seen)
            x = (minima + unseen_sample * first) / (seen + unseen_sample)
        point = Point(x, *objective.value_and_gradient(x))
        is_better = point.value <= min(total + noise / sample_share, self.constant_value)
        return point if is_better and _is_finite(point) else None

    def _cheap_hessian(
        self, sample: LinearObjective, x: np.ndarray, last: Preconditioner
    ) -> Hessian | None:
        if exact_cost(sample) > _MOST_PASSES_FOR_A_HESSIAN * costs.pass_cost(sample):
            return RowLadder(sample, self._rng).from_terms(x, _ROWS_FOR_A_LASTING_HESSIAN * x.size)
        return Hessian(sample, exact_grams(sample, x, last.mean[:, 0]))
