"""Each row's scores as a fit without that row would give them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastdisc._models.inference.curvature import curvature_of
from fastdisc._models.inference.methods import Given
from fastdisc._models.inference.problem import Problem, problem_of
from fastdisc._models.inference.table import LeftOut
from fastdisc._objectives.hessian.influence import Room, left_out
from fastdisc._objectives.hessian.information import Design
from fastdisc._rows.containers import machine_memory

_MOST_PARAMETERS = 10_000
# The Hessian, its factor, that factor's inverse and so on.
_MATRICES_HELD = 8


def leave_one_out(model: Any, given: Given) -> LeftOut:
    columns = _columns(model)
    with problem_of(model, given) as problem:
        curvature = curvature_of(problem, columns[~problem.is_held[columns].all(axis=1)], 0)
        design = curvature.design
        room = _room(problem, design)
        found = left_out(problem.rows, curvature.limit, design, curvature.inverse, room)
    scores = found[:, 3] if problem.n_classes == 2 else found[:, 2:]
    return LeftOut(scores.copy(), found[:, 0].copy(), found[:, 1].copy())


def _room(problem: Problem, design: Design) -> Room | None:
    """None if nothing can stop a weight."""
    outputs, sides = design.classes - (problem.n_classes == 2), []
    # Where all of a column's softmax weights are free, the design holds only their differences.
    is_own = problem.is_held.any(axis=1, keepdims=True) | (problem.n_classes == 2)
    for edge, no_end in zip(problem.smooth_range, (-np.inf, np.inf), strict=True):
        side = np.where(is_own, edge - problem.x[:-1], no_end)[np.ix_(design.columns, outputs)]
        sides.append(np.insert(side, 0, no_end, axis=0).T.ravel())
    if not np.isfinite(sides).any():
        return None
    mean = problem.survey.means[0, design.columns] * problem.has_intercept - design.centre
    return Room(sides[0], sides[1], np.append(1, mean))


def _columns(model: Any) -> np.ndarray:
    """All of them, or of a wide model those in use: the others are empty, or L1 holds them at 0."""
    most = min(_MOST_PARAMETERS, math.isqrt(int(machine_memory()) // (8 * _MATRICES_HELD)))
    is_used = model.coef_.any(axis=0)
    for count in (len(is_used), np.count_nonzero(is_used)):
        if (size := (len(model.classes_) - 1) * (count + bool(model.fit_intercept))) <= most:
            return np.flatnonzero(is_used | (count == len(is_used)))
    raise ValueError(
        f"leave_one_out inverts the Hessian, and takes at most {most:,} parameters other than 0 "
        f"here, but the model has {size:,}. Pool rare levels with min_count or max_levels, or use "
        "sklearn.model_selection.cross_val_predict."
    )
