"""Newton's method within bounds: a step d minimises g'd + d'Hd / 2 with x + d inside them.

The rounds are those of `bounded/box_quadratic.py`, on a small dense H. As they only steer a start,
they may end early.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dposv

from fastdisc._objectives.linear import LinearObjective
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.starts.newton.factored import Aim, FactoredMethod

# Rounds can cycle. After this many, a weight that is held stays so.
_ROUNDS_THAT_FREE, _MOST_ROUNDS = 4, 30


class BoundedMethod(FactoredMethod):
    """Vectors are flat, an output after another."""

    _longest = 1.0  # a longer move could leave the bounds

    def __init__(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> None:
        super().__init__(objective, rows, x)
        assert objective.penalty.bounds is not None
        # Softmax's intercepts may all shift together, so the first stays where it is.
        is_fixed = np.full(x.shape[1], not objective.fit_intercept)
        is_fixed[0] |= objective.loss.shift_invariant
        intercepts = self._scores.point(False)[:, -1]
        self._lower, self._upper = (
            np.column_stack([own.T, np.where(is_fixed, intercepts, far)]).ravel()
            for own, far in zip(objective.penalty.bounds, (-np.inf, np.inf), strict=True)
        )
        ridge = np.append(objective.penalty.diagonal(rows.n_columns), 0)
        self._ridge, self._shape = np.tile(ridge, x.shape[1]), x.T.shape
        self._is_weight = np.tile(np.arange(len(x)) < rows.n_columns, x.shape[1])
        #: -1 for a weight that the last step took to its lower bound, 1 for the upper, or else 0.
        self._sides = -(self._lower == self._upper).astype(int)

    def point(self) -> np.ndarray:
        x = super().point()
        if self.has_finished:  # rounding may have missed the bounds
            ends = np.where(self._sides < 0, self._lower, self._upper).reshape(self._shape)
            np.copyto(x[:-1], ends.T[:-1], where=self._sides.reshape(self._shape).T[:-1] != 0)
        return x

    def _factorise(self) -> bool:
        grams, (n_outputs, width) = self._scores.grams, self._shape
        if n_outputs == 1:
            matrix = grams[0].copy()
        else:
            matrix, each = np.zeros((n_outputs, width) * 2), np.arange(n_outputs)
            first, second = self._objective.loss.pairs.T
            matrix[first, :, second] = matrix[second, :, first] = -grams
            matrix[each, :, each] = -matrix.sum(axis=2)
        self._matrix = matrix.reshape(len(self._ridge), -1)
        self._matrix.flat[:: len(self._ridge) + 1] += self._ridge
        return True

    def _aim(self) -> Aim | None:
        x, gradient = self._scores.point(False).ravel(), self._scores.last_gradient().ravel()
        down, up, sides = self._lower - x, self._upper - x, self._sides
        for n_rounds in range(_MOST_ROUNDS):
            step, free = (
                np.where(sides < 0, down, np.where(sides, up, 0)),
                np.flatnonzero(sides == 0),
            )
            if len(free):
                pull = -(gradient + self._matrix @ step)[free]
                _, step[free], has_failed = dposv(self._matrix[free][:, free], pull, overwrite_a=1)
                if has_failed:
                    return None
            slopes = gradient + self._matrix @ step
            is_freed = (sides * slopes > 0) & (down < up) & (n_rounds < _ROUNDS_THAT_FREE)
            passed = (step > up).astype(int) - (step < down)
            if not (is_freed.any() or passed.any()):
                break
            sides = sides * ~is_freed + passed
        else:
            return None
        self._sides, slope = sides, float(gradient @ step)
        self._scores.set_step(step.reshape(self._shape))
        loose = ((sides == 0) | (sides * slopes > 0)) & self._is_weight
        bound = float(gradient[loose] @ (gradient[loose] / np.maximum(self._ridge[loose], 1e-200)))
        gain = -(slope + float(slopes @ step)) / 2
        return Aim(gain, slope, max(bound / 2, gain)) if gain >= 0 else None
