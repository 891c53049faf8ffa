"""Each row's scores as a fit without that row would give them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastdisc._models.inference.curvature import curvature_of
from fastdisc._models.inference.methods import Given
from fastdisc._models.inference.problem import problem_of
from fastdisc._models.inference.table import LeftOut
from fastdisc._objectives.hessian.influence import left_out
from fastdisc._rows.containers import machine_memory

_MOST_PARAMETERS = 10_000
# The Hessian, its factor, that factor's inverse and so on.
_MATRICES_HELD = 8


def leave_one_out(model: Any, given: Given) -> LeftOut:
    columns = _columns(model)
    with problem_of(model, given) as problem:
        curvature = curvature_of(problem, columns[~problem.is_held[columns].all(axis=1)], 0)
        found = left_out(problem.rows, curvature.limit, curvature.design, curvature.inverse)
    scores = found[:, 3] if problem.n_classes == 2 else found[:, 2:]
    return LeftOut(scores.copy(), found[:, 0].copy(), found[:, 1].copy())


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
