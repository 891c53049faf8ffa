"""Logistic fits of one selection of rows, at every penalty of a grid."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastdisc._inputs.labels import weigh_classes
from fastdisc._models.logistic.column_penalties import ColumnPenalties
from fastdisc._objectives.device.objective import objective_for
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.source import RowSource
from fastdisc._training.drift_bound import Ellipsoid
from fastdisc._training.path import Path
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution

#: The intercept of a class that the rows lack: finite, but never chosen and of probability 0.
ABSENT = -1e30


class GridFits(NamedTuple):
    """The first two axes are those of `l1_ratios` and `Cs`."""

    points: np.ndarray
    values: np.ndarray
    n_steps: np.ndarray
    #: The solutions without their weights, in the order of fitting.
    solutions: list[Solution]
    #: The numbers of the classes that have no weight in these rows.
    absent: np.ndarray
    #: The factors, scales and bounds, at no strength.
    penalty: Penalty


@dataclass(frozen=True)
class LogisticGrid:
    Cs: np.ndarray
    l1_ratios: np.ndarray
    classes: np.ndarray
    class_weight: Any
    fit_intercept: bool
    settings: Settings
    progress: Progress
    #: Around all the rows, from which those of each fit are selected.
    ellipsoid: Ellipsoid
    by_column: ColumnPenalties

    def objective(self, rows: RowSource) -> tuple[LinearObjective, np.ndarray]:
        """At no strength, as a fit of these rows alone would have it; and its classes."""
        totals = rows.class_totals(len(self.classes))[1]
        is_present = totals > 0
        if (n_classes := int(is_present.sum())) < 2:
            raise ValueError(
                f"The training rows with weight have only one class or none, "
                f"{self.classes[is_present].tolist()}; a fit needs at least 2 classes."
            )
        if self.by_column.shape.bounds is not None and not is_present.all():
            raise ValueError(
                f"The training rows lack the classes {self.classes[~is_present].tolist()}, which "
                "a fit with bounds needs. Use folds that each train on every class."
            )
        factors = None
        if self.class_weight is not None:
            factors = weigh_classes(self.class_weight, self.classes, totals)[is_present]
        if factors is not None or not is_present.all():
            tally = rows.tally
            rows = rows.relabelled(np.where(is_present, is_present.cumsum() - 1, -1), factors)
            rows.tally = tally
        loss, penalty = cross_entropy(n_classes), self.by_column.for_rows(rows)
        return objective_for(rows, loss, penalty, self.fit_intercept), is_present

    def fit(self, rows: RowSource, fold: int, start: np.ndarray | None = None) -> GridFits:
        """`fold` marks these fits' steps in the history. `start` is a guess at the first fit."""
        objective, is_present = self.objective(rows)
        shape = len(self.l1_ratios), len(self.Cs)
        points, values = np.empty(shape + objective.shape), np.empty(shape)
        n_steps, solutions = np.zeros(shape, np.int32), []
        # Folds may run side by side, so each notes its steps apart until a fit ends.
        progress = copy(self.progress)
        progress.history = []

        for row, ratio in enumerate(self.l1_ratios.tolist()):
            path = Path(objective, self.settings, progress, self.ellipsoid)
            x = start if is_present.all() else None
            for column in np.argsort(self.Cs, kind="stable").tolist():
                penalty = objective.penalty.at_strength(float(self.Cs[column]), ratio)
                solution = path.minimise(penalty, x)
                at, x = (row, column), solution.x
                points[at], values[at], n_steps[at] = x, solution.value, solution.n_steps
                solutions.append(solution._replace(x=np.empty(0)))
                self._take_over(progress, fold=fold, C=float(self.Cs[column]), l1_ratio=ratio)
        points, absent = _for_all_classes(points, is_present), np.flatnonzero(~is_present)
        return GridFits(points, values, n_steps, solutions, absent, objective.penalty)

    def _take_over(self, progress: Progress, **marks: float) -> None:
        self.progress.history.extend([step | marks for step in progress.history])
        progress.history.clear()
        for name in progress.route:
            self.progress.ran(name)


def _for_all_classes(points: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    if is_present.all():
        return points
    wide = np.zeros((*points.shape[:-1], len(is_present)))
    wide[..., is_present] = points * [-0.5, 0.5] if points.shape[-1] == 1 else points
    wide[..., -1, ~is_present] = ABSENT
    return wide
