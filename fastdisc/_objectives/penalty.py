"""The elastic-net penalty on the coefficients w (Zou and Hastie, 2005), with a factor by column:

    sum_j factor_j (l1 scale_j |w_j| + l2 scale_j^2 w_j^2 / 2),    within lower <= w <= upper.

Solvers use these methods, never the two strengths. Arrays have a row for each column of the data
and a column for each output. Intercepts are never penalised or bounded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from fastdisc._rows.rotation import Rotation

_EPSILON = float(np.finfo(float).eps)

Places = tuple[np.ndarray, np.ndarray]


class Bounds(NamedTuple):
    """Both have the coefficients' shape. An open side is infinite."""

    lower: np.ndarray
    upper: np.ndarray

    def take(self, index: np.ndarray | Places) -> Bounds:
        return Bounds(self.lower[index], self.upper[index])

    def clip(self, coef: np.ndarray | float) -> np.ndarray:
        return np.minimum(np.maximum(coef, self.lower), self.upper)

    def moved(self, coef: np.ndarray, step: np.ndarray) -> np.ndarray:
        """coef + step, with a weight exactly on any bound that it passes or misses by rounding."""
        new = coef + step
        rounding = 8 * _EPSILON * (np.abs(step) + np.abs(new))
        np.copyto(new, self.lower, where=new - rounding <= self.lower)
        np.copyto(new, self.upper, where=new + rounding >= self.upper)
        return new

    def touches(self, coef: np.ndarray) -> np.ndarray:
        return (coef <= self.lower) | (coef >= self.upper)

    def blocks(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Whether a bound keeps each weight from going downhill."""
        return np.where(slopes > 0, coef <= self.lower, coef >= self.upper)

    @property
    def is_closed(self) -> np.ndarray:
        """For each weight, whether it has a bound."""
        return np.isfinite(self.lower) | np.isfinite(self.upper)


@dataclass(frozen=True, eq=False)
class Penalty:
    l2: float = 0.0
    l1: float = 0.0
    #: One for each column, or None for ones. A factor of 0 leaves its column unpenalised.
    factors: np.ndarray | None = None
    #: Likewise: the size of each column's unit, as the penalty sees it.
    scales: np.ndarray | None = None
    bounds: Bounds | None = None

    @classmethod
    def of(cls, C: float, l1_ratio: float = 0.0) -> Penalty:
        return cls((1 - l1_ratio) / C, l1_ratio / C)

    def at_strength(self, C: float, l1_ratio: float = 0.0) -> Penalty:
        """With the same factors and bounds."""
        if self.factors is not None and not self.factors.any():
            return Penalty(bounds=self.bounds)
        return replace(self, l2=(1 - l1_ratio) / C, l1=l1_ratio / C)

    def of_columns(self, columns: np.ndarray | None) -> Penalty:
        """For these columns alone, in this order; None is all of them."""
        if columns is None:
            return self
        factors, scales = (own if own is None else own[columns] for own in self._by_column)
        bounds = self.bounds and self.bounds.take(columns)
        return replace(self, factors=factors, scales=scales, bounds=bounds)

    def rotated(self, rotation: Rotation) -> Penalty:
        """For the L2 part alone, and axes that keep it diagonal and mix no bounded column."""
        if (factors := self._l2_factors) is None:
            return self
        factors = factors[:, 0].copy()
        factors[rotation.columns] = factors[rotation.columns] @ rotation.axes**2
        return replace(self, factors=factors, scales=None)

    @property
    def _by_column(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        return self.factors, self.scales

    def _factors_with(self, power: int) -> np.ndarray | None:
        factors, scales = self._by_column
        if scales is not None:
            factors = scales**power * (1.0 if factors is None else factors)
        return None if factors is None else factors[:, None]

    @cached_property
    def _l1_factors(self) -> np.ndarray | None:
        return self._factors_with(1)

    @cached_property
    def _l2_factors(self) -> np.ndarray | None:
        return self._factors_with(2)

    @property
    def is_smooth(self) -> bool:
        """Within its bounds."""
        return not self.l1

    @cached_property
    def least_curvature(self) -> float:
        """Every coefficient gets at least this much. Above 0, the minimum exists and is unique."""
        factors = self._l2_factors
        return self.l2 if factors is None else self.l2 * float(factors.min(initial=np.inf))

    @cached_property
    def exempt_columns(self) -> np.ndarray:
        """Those whose factor is 0."""
        return np.empty(0, np.intp) if self.factors is None else np.flatnonzero(self.factors == 0)

    @property
    def ridge(self) -> float:
        """r if the penalty is r |w|^2 / 2, which no rotation of the columns changes; else 0."""
        is_even = self._l2_factors is None and self.bounds is None
        return self.l2 if is_even and not self.l1 else 0.0

    def value(self, coef: np.ndarray) -> float:
        if self._l2_factors is not None:
            smooth = self.l2 / 2 * float(np.vdot(coef.T, (coef * self._l2_factors).T))
            return smooth + float(self.l1_terms(coef).sum()) if self.l1 else smooth
        flat = coef.ravel("K")
        smooth = self.l2 / 2 * float(np.vdot(flat, flat))
        return smooth + self.l1 * float(np.abs(flat).sum()) if self.l1 else smooth

    def l1_terms(self, coef: np.ndarray) -> np.ndarray:
        """Each weight's share of the L1 part."""
        return self._thresholds * np.abs(coef)

    def add_gradient(self, coef: np.ndarray, sums: np.ndarray) -> None:
        """Of the smooth part; that is also its Hessian times `coef`. `sums` must be C-ordered."""
        weighted = coef if self._l2_factors is None else self._l2_factors * coef
        daxpy(weighted.ravel(), sums.ravel(), a=self.l2)

    def diagonal(self, n_columns: int) -> np.ndarray:
        """The smooth part's Hessian, as one column."""
        if self._l2_factors is None:
            return np.full((n_columns, 1), self.l2)
        if len(self._l2_factors) != n_columns:
            raise ValueError(f"{len(self._l2_factors)} factors do not suit {n_columns} columns.")
        return self.l2 * self._l2_factors

    def mixing_ridge(self, n_columns: int) -> np.ndarray:
        """`diagonal`, but infinite for a column whose bounds a rotation would lose."""
        ridge = self.diagonal(n_columns)
        if self.bounds is not None:
            ridge[self.bounds.is_closed.any(axis=1)] = np.inf
        return ridge

    def gap_bound(self, gradient: np.ndarray) -> float:
        """The most that the objective can still fall, from strong convexity: |g|^2 / (2 l2)."""
        return self.penalised_gap(gradient) if self.least_curvature else math.inf

    def penalised_gap(self, gradient: np.ndarray) -> float:
        """`gap_bound`, if the exempt columns' weights are always at their best."""
        if not self.l2:
            return math.inf
        scaled = gradient if self.slackness is None else gradient * self.slackness[:, None]
        return float(np.vdot(gradient, scaled)) / self.l2 / 2

    @cached_property
    def slackness(self) -> np.ndarray | None:
        """`l2` over each column's own L2 strength, or 0 if it is exempt. None for ones."""
        if (factors := self._l2_factors) is None:
            return None
        return np.divide(1, factors[:, 0], out=np.zeros(len(factors)), where=factors[:, 0] > 0)

    @property
    def _thresholds(self) -> np.ndarray | float:
        return self.l1 if self._l1_factors is None else self.l1 * self._l1_factors

    def thresholds(self, columns: np.ndarray) -> np.ndarray:
        """For weights of these columns: the steepest slope at which each stays 0."""
        if self._l1_factors is None:
            return np.full(len(columns), self.l1)
        return self.l1 * self._l1_factors[columns, 0]

    def bounds_at(self, places: Places) -> Bounds:
        """For some weights, by their columns and outputs."""
        if self.bounds is None:
            return Bounds(np.full(len(places[0]), -np.inf), np.full(len(places[0]), np.inf))
        return self.bounds.take(places)

    def feasible(self, x: np.ndarray) -> np.ndarray:
        """The nearest point within the bounds. Its last row is the intercepts."""
        return x if self.bounds is None else np.vstack([self.bounds.clip(x[:-1]), x[-1]])

    def moved(self, x: np.ndarray, step: np.ndarray) -> np.ndarray:
        """x + step, within the bounds."""
        new = x + step
        if self.bounds is not None:
            new[:-1] = self.bounds.moved(x[:-1], step[:-1])
        return new

    def l1_to_hold(self, slopes: np.ndarray) -> np.ndarray:
        """The least `l1` at which weights with these slopes stay 0; infinite if none would do."""
        if self.bounds is not None:
            slopes = np.where(self.bounds.blocks(np.zeros(1), slopes), 0.0, slopes)
        if self._l1_factors is None:
            return np.abs(slopes)
        needed = np.where(slopes == 0, 0.0, np.inf)
        return np.divide(np.abs(slopes), self._l1_factors, out=needed, where=self._l1_factors > 0)

    def least_subgradient(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The size of the objective's slope for each weight, from those of its smooth part."""
        l1 = self._thresholds
        slopes = slopes + l1 * np.sign(coef)
        sizes = np.maximum(np.abs(slopes) - l1 * (coef == 0), 0)
        return sizes if self.bounds is None else sizes * ~self.bounds.blocks(coef, slopes)

    def proximal(self, pull: np.ndarray, curvature: np.ndarray, places: Places) -> np.ndarray:
        """For these weights, the minimum of curvature w^2 / 2 - pull w + the L1 part."""
        shrunk = np.sign(pull) * np.maximum(np.abs(pull) - self.thresholds(places[0]), 0)
        return self.bounds_at(places).clip(shrunk / curvature)
