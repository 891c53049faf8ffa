"""Cross-validation's final model, from the folds' fits and their scores."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastdisc._inputs.labelled import Labelled
from fastdisc._objectives.penalty import Penalty
from fastdisc._training.result import Solution
from fastdisc._warn import warn

if TYPE_CHECKING:
    from fastdisc._models.logistic.grid import GridFits, LogisticGrid

#: Stands for a fold's number in the history of the fit to all rows.
_REFIT = -1
# A last gain below this share of the scores' range means that they have levelled off.
_LEAST_GAIN = 1e-4
# Scores this close, relative to their size, differ by rounding alone.
_ROUNDING = 1e-12


class Choice(NamedTuple):
    C: float
    l1_ratio: float
    x: np.ndarray
    value: float
    solutions: list[Solution]
    penalty: Penalty


def _best(scores: np.ndarray) -> tuple[int, int]:
    """The place of the highest score. A tie goes to the first C, then to the first ratio."""
    if np.isnan(scores).all():
        raise ValueError(
            "The score is NaN at every C, so none can be chosen. A scorer such as 'roc_auc' needs "
            "every class among each fold's test rows."
        )
    column, row = divmod(int(np.nanargmax(scores.T)), len(scores))
    return row, column


def refitted(
    grid: LogisticGrid, data: Labelled, fits: list[GridFits], scores: np.ndarray
) -> Choice:
    """A fit to all the rows at the best mean score, from the mean of the folds' weights there."""
    row, column = _best(scores.sum(axis=0))
    starts = [each.points[row, column] for each in fits if not len(each.absent)]
    best = replace(grid, Cs=grid.Cs[[column]], l1_ratios=grid.l1_ratios[[row]])
    final = best.fit(data.rows, _REFIT, start=np.mean(starts, axis=0) if starts else None)
    found = final.points[0, 0], float(final.values[0, 0]), final.solutions, final.penalty
    return Choice(float(best.Cs[0]), float(best.l1_ratios[0]), *found)


def averaged(
    grid: LogisticGrid,
    data: Labelled,
    fits: list[GridFits],
    scores: np.ndarray,
    mean_C: Callable[[np.ndarray], float],
) -> Choice:
    """The mean of each fold's best model."""
    if any(len(each.absent) for each in fits):
        raise ValueError(
            "A fold's training rows lack a class, so the folds' models cannot be averaged. Use "
            "refit=True, or folds that each train on every class."
        )
    places = list(map(_best, scores))
    x = np.mean([each.points[at] for each, at in zip(fits, places, strict=True)], axis=0)
    rows, columns = np.transpose(places)
    C, ratio = mean_C(grid.Cs[columns]), float(grid.l1_ratios[rows].mean())
    objective = grid.objective(data.rows)[0]
    x, penalty = objective.penalty.feasible(x), objective.penalty.at_strength(C, ratio)
    return Choice(
        C, ratio, x, replace(objective, penalty=penalty).at(x).value, [], objective.penalty
    )


def warn_at_an_end(C: float, Cs: np.ndarray, scores: np.ndarray, coef: np.ndarray) -> None:
    """`C` and `coef` are the chosen model's, and `scores` has the mean score of each of `Cs`."""
    is_scored = np.isfinite(scores)
    Cs, places = np.unique(Cs[is_scored], return_index=True)
    scores = scores[is_scored][places]
    if len(Cs) < 3:  # every value is an end
        return
    # Nothing lies beyond no penalty, or beyond one that has removed every weight.
    if math.isclose(C, Cs[-1]) and math.isfinite(C):
        end, beyond, gain = "largest", "larger", scores[-1] - scores[-2]
    elif math.isclose(C, Cs[0]) and coef.any():
        end, beyond, gain = "smallest", "smaller", scores[0] - scores[1]
    else:
        return
    if gain > max(_LEAST_GAIN * np.ptp(scores), _ROUNDING * np.abs(scores).max()):
        warn(
            f"The best C, {C:.4g}, is the {end} of Cs, and the score is still rising there. Add "
            f"{beyond} values to Cs, or rescale the columns.",
        )
