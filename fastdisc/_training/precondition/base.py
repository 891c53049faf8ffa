"""A preconditioner P approximates the Hessian, so that -inv(P) g is nearly Newton's step.

It only steers: the gradient g is always exact, so a poor P slows a fit but cannot move its optimum.
Each works on centred columns, where the intercept hardly interacts with the coefficients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fastdisc._objectives.hessian.sparse import Pattern
from fastdisc._objectives.objective import Drift, Grams, Moments, Objective, reciprocal_or_zero


@dataclass
class Context:
    """What a build needs, and what one fit's builds have learnt so far."""

    objective: Objective
    rng: np.random.Generator
    #: A guess at the columns' means.
    centre: np.ndarray | None = None
    #: For sampled products; it becomes float64 once a factor has too few digits.
    dtype: type = np.float32
    #: The `outlier_limits`, once a singular Hessian has called for them; or zeros, for every row.
    limits: np.ndarray | None = None
    #: The step rule's `data_share`.
    data_share: float = 1.0
    #: The sparse Hessian's, once it is known, and whether that may fit in memory.
    pattern: Pattern | None = None
    may_be_sparse: bool = True

    def exact_grams(self, objective: Objective, x: np.ndarray) -> Grams:
        return objective.exact_grams(x, self.centre, self.limits)


class Preconditioner(ABC):
    name: str
    is_diagonal: ClassVar[bool] = False
    #: Whether P is the whole Hessian. Only then has it a `drift`, and can tell the distance left.
    is_whole: ClassVar[bool] = False
    #: Whether no later build could do better.
    is_final: ClassVar[bool] = False
    #: Whether every pass brings a new one, which serves for a single step.
    is_redrawn: ClassVar[bool] = False
    is_nearly_singular = False
    #: Of a `solve`, where that counts beside a pass.
    solve_cost = 0.0
    is_iterative: ClassVar[bool] = False
    #: After `holding`: the weights that `solve` leaves alone, and what it cost to arrange that.
    is_held: np.ndarray | None = None
    holding_cost = 0.0
    drift: Callable[[np.ndarray, np.ndarray], Drift]

    def __init__(self, objective: Objective, sums: Moments | Grams, centre: np.ndarray) -> None:
        self._objective = objective
        self.mean, self.total = sums.mean, sums.total
        self._centre = np.zeros((len(centre) + 1, centre.shape[1]))
        self._centre[:-1] = centre

    @property
    def may_hide_directions(self) -> bool:
        """Whether a factor's ridge may stand where the true curvature is far less."""
        return self.is_nearly_singular

    @classmethod
    @abstractmethod
    def least_cost(cls, context: Context) -> float:
        """Of a build that is worth having; infinite if this kind does not suit the problem."""

    @classmethod
    @abstractmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Preconditioner, float]:
        """The best of this kind at x that the budget allows, and what it cost."""

    @abstractmethod
    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        """May overwrite its argument."""

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """inv(P) @ gradient"""
        return self._uncentred(gradient, self._solve_centred)

    def refine(self, residual: np.ndarray, gain: float) -> np.ndarray:
        """`solve`, to correct a step with this gain. An iterative one may then end sooner."""
        return self.solve(residual)

    def holding(self, is_held: np.ndarray) -> Self:
        """For a fit with bounds: the same P, in the weights that are not held."""
        face = copy(self)
        face.is_held = is_held
        return face

    def times(self, step: np.ndarray) -> np.ndarray:
        """For a whole Hessian in a fit with bounds: P @ step, whatever is held."""
        centred = step.copy()
        centred[-1] += np.einsum("jk,jk->k", np.broadcast_to(self._centre, step.shape), step)
        image = self._times_centred(centred)
        image[-1] *= self._objective.fit_intercept
        return image + self._centre * image[-1]

    def _times_centred(self, step: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        """g' inv(P) g, or where `solve` is inexact a bound, which need not go below `enough`."""
        return float(np.vdot(gradient, solved))

    def _uncentred(
        self, gradient: np.ndarray, solve_centred: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        centred = self._centre * gradient[-1]
        np.subtract(gradient, centred, out=centred)
        if self.is_held is not None:
            centred = self._on_face(centred)
        step = solve_centred(centred)
        if self.is_held is not None:
            step[:-1] *= ~self.is_held
        step[-1] -= np.einsum("jk,jk->k", self._centre, step)
        return self._objective.project(step, self.is_held)

    def _on_face(self, gradient: np.ndarray) -> np.ndarray:
        assert self.is_held is not None
        if self.is_whole:  # its solve expects no slope along a shift that is still open
            return self._objective.project(gradient, self.is_held)
        gradient[:-1] *= ~self.is_held
        return gradient

    def penalty_bound(self, gradient: np.ndarray) -> float:
        """The penalty's bound on the gap for centred columns, plus the intercepts' own share."""
        of_coef = self._objective.penalty.gap_bound(gradient[:-1] - self.mean * gradient[-1])
        return of_coef + float(gradient[-1] @ (gradient[-1] / self.total)) / 2


class Diagonal(Preconditioner):
    """The Hessian's diagonal: all that wide data can afford."""

    name, is_diagonal = "diagonal", True

    def __init__(self, objective: Objective, moments: Moments, data_share: float) -> None:
        super().__init__(objective, moments, moments.mean)
        diagonal = np.vstack([moments.scatter, moments.total]) * data_share
        diagonal[:-1] += objective.penalty.diagonal(len(moments.scatter))
        self._inverse = reciprocal_or_zero(diagonal)

    @classmethod
    def least_cost(cls, context: Context) -> float:
        rows = context.objective.rows
        passes = 1 if rows.reading_cost else rows.matrix_type.passes_for_moments
        return passes * context.objective.pass_cost

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Diagonal, float]:
        moments = context.objective.rough_moments(x)
        return cls(context.objective, moments, context.data_share), cls.least_cost(context)

    def _solve_centred(self, gradient: np.ndarray) -> np.ndarray:
        gradient *= self._inverse
        return gradient
