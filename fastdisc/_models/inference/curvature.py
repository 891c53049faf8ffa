"""The inverse Hessian of a finished fit, and the weights that the rows cannot determine.

A weight is *free* unless the L1 penalty or a bound holds it, or it is the reference class's. It is
*aliased* if earlier columns determine its own. It is *separated* if it has a part in a direction
along which the likelihood rises for ever.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastdisc._models.inference.problem import Problem
from fastdisc._models.inference.text import listed
from fastdisc._objectives.hessian.information import (
    Design,
    Limit,
    Step,
    by_class,
    column_gram,
    count_escaping,
    information,
    survey,
)
from fastdisc._objectives.objective import CONSTANT_SPREAD, SquaresOverflow
from fastdisc._training.linalg.covariance import Inverse, inverted

# In standard errors: how far a coefficient may be from the objective's minimum.
_LARGEST_STEP = 0.25
#: A part of a direction that is below this share of the whole is rounding error.
LEAST_PART = 1e-6
_MOST_ROUNDS = 30
_FIT_AGAIN = "Fit again with a smaller tol or a larger max_iter."


class Curvature(NamedTuple):
    """Weights are numbered as by `design`, and are those of its centred columns."""

    design: Design
    limit: Limit
    #: For every class: the intercept, then the design's columns, not centred. Aliased weights are
    #: 0, and the others have taken over their work.
    coef: np.ndarray
    #: Free and not aliased.
    is_estimated: np.ndarray
    is_aliased: np.ndarray
    #: The penalty's Hessian.
    prior: sp.csr_array
    #: A generalised inverse of the objective's Hessian.
    inverse: np.ndarray
    #: Rows that span the directions of separation.
    null: np.ndarray


class _Weights(NamedTuple):
    """The design's weights, and the penalty's derivatives for them."""

    design: Design
    coef: np.ndarray
    is_free: np.ndarray
    prior: sp.csr_array
    slopes: np.ndarray


def curvature_of(problem: Problem, columns: np.ndarray, reference: int) -> Curvature:
    """Weights outside `columns` are held at their fitted values."""
    if not (problem.survey.n_mistakes or problem.is_penalised or problem.is_held.any()):
        raise ValueError(
            "The classes are separated: no row is misclassified. The likelihood has no maximum, so "
            "no coefficient has a finite estimate. Drop the columns that separate, or fit with a "
            "finite C."
        )
    weights = _weights_of(problem, columns, reference)
    design, limit, hessian, inverse = _limiting_model(problem, weights)
    coef, is_aliased = weights.coef, np.zeros(design.size, bool)
    if len(inverse.dependent):
        coef, is_aliased = _without_aliases(problem, weights)
        if not np.array_equal(np.flatnonzero(is_aliased), inverse.dependent):
            inverse = inverted(hessian, weights.is_free & ~is_aliased)
    null = inverse.null[~is_aliased[inverse.dependent]]
    parts = np.abs(null) * np.sqrt(hessian.diagonal())
    null[parts < LEAST_PART * parts.max(axis=1, keepdims=True)] = 0
    is_estimated = weights.is_free & ~is_aliased
    return Curvature(
        design, limit, coef, is_estimated, is_aliased, weights.prior, inverse.matrix, null
    )


def _weights_of(problem: Problem, columns: np.ndarray, reference: int) -> _Weights:
    """Softmax ignores a shift that is common to a column's K weights, so one can be made 0.

    The penalty then has the Hessian ridge (I - 1 / K) in the others, as that shift minimises it.
    A column with a held weight cannot shift, and has no need to.
    """

    def grid(values: np.ndarray) -> np.ndarray:
        """Classes by the intercept and the columns."""
        return by_class(np.vstack([np.zeros(values.shape[1]), values[columns]])).T

    n_classes = problem.n_classes
    coef, slopes, is_free = grid(problem.x), grid(problem.slopes), grid(problem.is_held) == 0
    coef[:, 0], is_free[:, 0] = by_class(problem.x[-1:])[0], problem.has_intercept
    if n_classes == 2:
        is_free[0] = False
    shifts = is_free.all(axis=0)
    coef -= coef[reference] * shifts
    slopes -= slopes.mean(axis=0) * shifts
    is_free[reference, shifts] = False
    classes = np.flatnonzero(is_free.any(axis=1)) if is_free.any() else np.array([1])
    ridge, count = np.append(0, problem.ridge[columns]), len(classes)
    common = sp.kron(np.ones((count, count)), sp.csr_array(sp.diags(ridge * shifts / n_classes)))
    prior = sp.csr_array(sp.diags(np.tile(ridge, count)) - common)
    design = Design(columns, np.zeros(len(columns)), classes)
    return _Weights(design, coef, is_free[classes].ravel(), prior, slopes[classes].ravel())


def _limiting_model(
    problem: Problem, weights: _Weights
) -> tuple[Design, Limit, np.ndarray, Inverse]:
    """Rules out the classes that are escaping from some rows, until the rest have a maximum."""
    rows, limit, found = problem.rows, Limit(problem.x), problem.survey
    for _ in range(_MOST_ROUNDS):
        design = _centred(problem, weights.design, found.centres[0])
        hessian, gradient = information(rows, limit, design)
        inverse = _with_prior(hessian, design, weights)
        step = -inverse.matrix @ (gradient + weights.slopes)
        errors = np.sqrt(inverse.matrix.diagonal())
        distance = np.abs(step / np.where(errors > 0, errors, 1)).max()
        if not distance <= _LARGEST_STEP:
            raise ValueError(
                f"The fit stopped short of the objective's minimum, by {distance:.2g} standard "
                f"errors in one coefficient. {_FIT_AGAIN}"
            )
        newton = _as_direction(problem, design, design.uncentred(step))
        probe = Step(newton, _flat_direction(problem, design, hessian, inverse.null))
        if problem.ridge[design.columns].all() or not count_escaping(rows, limit, probe):
            return design, limit, hessian, inverse
        limit = Limit(problem.x, (*limit.steps, probe))
        found = survey(rows, limit)
    raise ValueError(f"The separated rows cannot be told from the others. {_FIT_AGAIN}")


def _flat_direction(
    problem: Problem, design: Design, hessian: np.ndarray, null: np.ndarray
) -> np.ndarray | None:
    """An uneven mix of the `null` directions, each scaled to make changes of about 1 in a score."""
    squares = hessian.diagonal()
    sizes = np.sqrt(null**2 @ squares / squares[:: design.shape[1]].sum())
    if not (is_curved := sizes > 0).any():
        return None
    mix = (2 + np.cos(np.flatnonzero(is_curved) ** 2)) / sizes[is_curved] @ null[is_curved]
    return _as_direction(problem, design, design.uncentred(mix))


def _centred(problem: Problem, design: Design, centre: np.ndarray) -> Design:
    return design._replace(centre=centre[design.columns] * problem.has_intercept)


def _with_prior(hessian: np.ndarray, design: Design, weights: _Weights) -> Inverse:
    """Adds the penalty's Hessian in place, and inverts the sum."""
    squares = hessian.diagonal().reshape(design.shape)
    if not np.isfinite(squares[:, 1:]).all():
        raise SquaresOverflow(design.columns[np.isfinite(squares[:, 1:]).all(axis=0).argmin()])
    # What centring leaves of a constant column is rounding error, which would pass for its spread.
    noise = squares[:, :1] * (CONSTANT_SPREAD * np.append(0, design.centre)) ** 2
    is_constant = (squares <= noise).ravel()
    hessian[is_constant] = hessian[:, is_constant] = 0
    cells = weights.prior.tocoo()
    hessian[cells.row, cells.col] += cells.data
    return inverted(hessian, weights.is_free)


def _as_direction(problem: Problem, design: Design, change: np.ndarray) -> np.ndarray:
    """A change of the design's weights, in the form of `problem.x`."""
    direction = np.zeros((len(problem.x), problem.n_classes))
    direction[np.ix_(np.append(-1, design.columns), design.classes)] = change.reshape(
        design.shape
    ).T
    return np.ascontiguousarray(direction[:, -problem.x.shape[1] :])


def _without_aliases(problem: Problem, weights: _Weights) -> tuple[np.ndarray, np.ndarray]:
    """The weights that give the same scores without the aliased ones, and which those are.

    They show in the Hessian at equal probabilities, which no separation can make singular.
    """
    design = _centred(problem, weights.design, problem.survey.centres[1])
    between = (np.eye(len(design.classes)) - 1 / problem.n_classes) / problem.n_classes
    inverse = _with_prior(np.kron(between, column_gram(problem.rows, design)), design, weights)
    coef, is_aliased = weights.coef.copy(), np.isin(np.arange(design.size), inverse.dependent)
    if is_aliased.any():
        change = -coef[design.classes].ravel()[is_aliased] @ design.uncentred(inverse.null)
        coef[design.classes] += change.reshape(design.shape)
        moved = Limit(problem.x + _as_direction(problem, design, change))
        if not survey(problem.rows, moved).loss - problem.survey.loss <= _LARGEST_STEP**2 / 2:
            blamed = design.columns[is_aliased.reshape(design.shape)[:, 1:].any(axis=0)]
            raise ValueError(
                "The model uses a difference between nearly equal columns, which is too small "
                f"for standard errors to keep a digit. See the columns {listed(blamed.tolist())} "
                "of coef_, counting from 0, and give that difference a column of its own, or drop "
                "any rows whose huge values make the columns look equal."
            )
    return coef, is_aliased
