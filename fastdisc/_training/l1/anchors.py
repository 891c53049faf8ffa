"""Softmax columns without a penalty: one number added to every class's weight changes nothing.

A quadratic model would be singular along that shift. So in each such column one weight, its
*anchor*, stays out of the working set.
"""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.linear import LinearObjective


class Anchors:
    def __init__(self, objective: LinearObjective) -> None:
        columns = objective.penalty.exempt_columns
        self.columns = columns if objective.loss.shift_invariant else columns[:0]
        self._bounds = objective.penalty.of_columns(self.columns).bounds
        self._outputs = np.full(len(self.columns), objective.baseline.x[-1].argmax())
        self._usual = self._outputs

    def choose(self, coef: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their places: the weight that presses hardest on a bound, or else the largest class's."""
        if self._bounds is not None:
            pressing = np.abs(self._pressing(coef, slopes))
            self._outputs = np.where(pressing.any(axis=1), pressing.argmax(axis=1), self._usual)
        return self.columns, self._outputs

    def strain(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """For each anchor, the slope with which other weights' bounds would have it move."""
        if self._bounds is None:
            return np.zeros(len(self.columns))
        pressing, own = self._pressing(coef, slopes), (np.arange(len(self.columns)), self._outputs)
        pressing[own] = 0
        strain = -pressing.sum(axis=1)
        is_blocked = self._bounds.take(own).blocks(coef[self.columns, self._outputs], strain)
        return np.asarray(np.abs(strain) * ~is_blocked)

    def centred(self, x: np.ndarray) -> np.ndarray:
        """With weights that sum to 0, in those of the columns that have no bounds."""
        own = self.columns
        if self._bounds is not None:
            own = own[~self._bounds.is_closed.any(axis=1)]
        x = x.copy()
        x[own] -= x[own].mean(axis=1, keepdims=True)
        return x

    def _pressing(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        assert self._bounds is not None
        own = slopes[self.columns]
        return np.asarray(own * self._bounds.blocks(coef[self.columns], own))
