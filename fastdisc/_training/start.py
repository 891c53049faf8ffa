"""Where a batch fit starts: at the loose solution of a sample, itself started the same way."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastdisc._objectives.grams import exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._training import costs
from fastdisc._training.descent import Descent
from fastdisc._training.preconditioners import Hessian, Preconditioner
from fastdisc.optimize._line_search import Point

_SAMPLE_SHARE = 1 / 16
_LEAST_WORK_WORTH_SAMPLING = 1 << 20
# Sample rows for each parameter: to give a useful start, and to give a useful Hessian as well.
_ROWS_FOR_A_START, _ROWS_FOR_A_HESSIAN = 8, 30
_MOST_PASSES_FOR_A_HESSIAN = 32
_MOST_SAMPLE_STEPS = 20
_SAMPLE_PACE = 4


class NotFinite(ArithmeticError):
    """The first pass met NaN or infinity."""


class Start:
    """The first point, evaluated on all rows, and the sample's Hessian there if it is of use."""

    def __init__(
        self, objective: LinearObjective, given: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self.preconditioner: Hessian | None = None
        counts, weights = objective.rows.class_totals(objective.loss.n_classes)
        self.mean_weight = weights.sum() / max(counts.sum(), 1)
        constant = np.zeros(objective.shape)
        #: The objective of the best model that ignores the columns.
        self.constant_value: float
        constant[-1], self.constant_value = objective.loss.best_constant(
            np.maximum(weights, 1e-300) if objective.fit_intercept else weights * 0 + weights.mean()
        )
        if given is None and (sample := _sample(objective, counts, rng)) is not None:
            given, last = _loose_solution(sample, rng)
            self.preconditioner = _useful_hessian(sample, given, last.mean[:, 0])

        if given is not None:
            self.point = Point(given, *objective.value_and_gradient(given))
            if self.point.value <= self.constant_value and _is_finite(self.point):
                return
        self.point = Point(constant, *objective.value_and_gradient(constant))
        self.preconditioner = None
        if not _is_finite(self.point):
            raise NotFinite


def _is_finite(point: Point) -> bool:
    return math.isfinite(point.value) and bool(np.isfinite(point.gradient).all())


def _sample(
    objective: LinearObjective, counts: np.ndarray, rng: np.random.Generator
) -> LinearObjective | None:
    rows = objective.rows
    share = min(_SAMPLE_SHARE, rows.capacity / rows.n_rows)
    rows_per_class = _ROWS_FOR_A_START * objective.shape[0]
    if (
        share * rows.n_rows < rows_per_class * objective.shape[1]
        or rows.n_stored + 16 * rows.n_rows < _LEAST_WORK_WORTH_SAMPLING
    ):
        return None
    chances = np.clip(rows_per_class / np.maximum(counts, 1), share, 1)
    return replace(objective, rows=rows.thin(chances, rng))


def _loose_solution(
    sample: LinearObjective, rng: np.random.Generator
) -> tuple[np.ndarray, Preconditioner]:
    start = Start(sample, None, rng)
    descent = Descent(sample, start.point, "lbfgs", rng, start.preconditioner, _SAMPLE_PACE)
    # The sample's own minimum is about this far above the true one, so more care is wasted.
    sampling_error = start.point.x.size / 2 * start.mean_weight
    for _ in range(_MOST_SAMPLE_STEPS):
        if descent.estimate < min(sampling_error, 0.05 * descent.point.value):
            return descent.point.x + descent.direction, descent.preconditioner
        if not descent.step():
            break
    return descent.point.x, descent.preconditioner


def _useful_hessian(sample: LinearObjective, x: np.ndarray, centre: np.ndarray) -> Hessian | None:
    is_cheap = costs.exact_cost(sample) <= _MOST_PASSES_FOR_A_HESSIAN * costs.pass_cost(sample)
    if sample.rows.n_rows < _ROWS_FOR_A_HESSIAN * x.size or not is_cheap:
        return None
    hessian = Hessian(sample, exact_grams(sample, x, centre))
    # A column that is constant in the sample need not be so in the other rows.
    return None if hessian.skips_columns else hessian
