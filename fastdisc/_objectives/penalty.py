"""The elastic-net penalty l1 |w|_1 + l2 |w|^2 / 2 on the coefficients w (Zou and Hastie, 2005).

Solvers use these methods, never the two strengths. Arrays have a row for each column of the data
and a column for each output. Intercepts are never penalised.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import daxpy


@dataclass(frozen=True)
class Penalty:
    l2: float = 0.0
    l1: float = 0.0

    @classmethod
    def of(cls, C: float, l1_ratio: float = 0.0) -> Penalty:
        return cls((1 - l1_ratio) / C, l1_ratio / C)

    @property
    def is_smooth(self) -> bool:
        return not self.l1

    @property
    def least_curvature(self) -> float:
        """Every coefficient gets at least this much. Above 0, the minimum exists and is unique."""
        return self.l2

    @property
    def ridge(self) -> float:
        """r if the penalty is r |w|^2 / 2, which no rotation of the columns changes; else 0."""
        return 0.0 if self.l1 else self.l2

    def value(self, coef: np.ndarray) -> float:
        flat = coef.ravel("K")
        smooth = self.l2 / 2 * float(np.vdot(flat, flat))
        return smooth + self.l1 * float(np.abs(flat).sum()) if self.l1 else smooth

    def add_gradient(self, coef: np.ndarray, sums: np.ndarray) -> None:
        """Of the smooth part; that is also its Hessian times `coef`. `sums` must be C-ordered."""
        daxpy(coef.ravel(), sums.ravel(), a=self.l2)

    def diagonal(self, n_columns: int) -> np.ndarray:
        """The smooth part's Hessian, as one column."""
        return np.full((n_columns, 1), self.l2)

    def gap_bound(self, gradient: np.ndarray) -> float:
        """The most that the objective can still fall, from strong convexity: |g|^2 / (2 l2)."""
        return float(np.vdot(gradient, gradient)) / self.l2 / 2 if self.l2 else math.inf

    def thresholds(self, columns: np.ndarray) -> np.ndarray:
        """For weights of these columns: the steepest slope at which each stays 0."""
        return np.full(len(columns), self.l1)

    def l1_to_hold(self, slopes: np.ndarray) -> np.ndarray:
        """The least `l1` at which weights with these slopes stay 0."""
        return np.abs(slopes)

    def least_subgradient(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The size of the objective's slope for each weight, from those of its smooth part."""
        return np.maximum(np.abs(slopes + self.l1 * np.sign(coef)) - self.l1 * (coef == 0), 0)

    def proximal(self, pull: np.ndarray, curvature: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For weights of these columns, the minimum of curvature w^2 / 2 - pull w + the L1 part."""
        return np.sign(pull) * np.maximum(np.abs(pull) - self.thresholds(columns), 0) / curvature
