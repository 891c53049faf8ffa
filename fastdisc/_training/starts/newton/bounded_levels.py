"""`LevelMethod` within bounds, by projected Newton steps.

CG solves for the weights that no bound holds, and its step is cut off at the bounds. If that cuts
much, those weights are held too, and CG goes on from the cut step, so that the others make up.
"""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.penalty import Bounds
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.starts.newton.levels import LevelMethod, Step

# Rounds end once the cut, measured by the Hessian's diagonal, is this share of the gain.
_SMALL_CUT, _MOST_ROUNDS = 0.04, 4
# This times its curvature keeps a heavy weight still in the preconditioner.
_STIFFNESS = 1e30
_ROUNDING = 1e-14


class BoundedLevelMethod(LevelMethod):
    _longest = 1.0  # a longer move could leave the bounds

    def __init__(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> None:
        super().__init__(objective, rows, x)
        assert objective.penalty.bounds is not None
        lower, upper = (
            np.append(own, far)[self._columns]
            for own, far in zip(objective.penalty.bounds, (-np.inf, np.inf), strict=True)
        )
        self._bounds = Bounds(lower, upper)
        #: A weight that is beyond these has reached its bound, but for rounding.
        self._near = Bounds(
            np.maximum(lower * (1 + _ROUNDING), lower * (1 - _ROUNDING)),
            np.minimum(upper * (1 + _ROUNDING), upper * (1 - _ROUNDING)),
        )
        self._held_in_factor = np.zeros(self._n_heavy, bool)

    def point(self) -> np.ndarray:
        x, (lower, upper) = self._uncentred(False)[:, 0], self._bounds
        x = np.where(x <= self._near.lower, lower, np.where(x >= self._near.upper, upper, x))
        return np.asarray(x[self._places, None])

    def _find_held(self) -> None:
        self._x, self._gradient = self._scores.point(False)[0], self._scores.last_gradient()[0]
        self._is_held = self._near.blocks(self._x, self._gradient)
        self._scores.hold(self._is_held)

    def _is_inside(self, step: np.ndarray) -> bool:
        return np.array_equal(self._bounds.clip(new := self._x + step), new)

    def _factorise(self) -> bool:
        self._held_in_factor = self._is_held[: self._n_heavy].copy()
        block, held = self._scores.grams[0], np.flatnonzero(self._held_in_factor)
        own = block[held, held]
        block[held, held] = _STIFFNESS * self._factored[held]
        is_factored = super()._factorise()
        block[held, held] = own
        return is_factored

    def _aim(self, enough: float) -> Step | None:
        scores = self._scores
        down, up = self._bounds.lower - self._x, self._bounds.upper - self._x
        step, curvatures = np.zeros(len(down)), scores.diagonal()
        curvatures[:-1] += self._penalty
        for n_rounds in range(_MOST_ROUNDS):
            is_same = np.array_equal(self._is_held[: self._n_heavy], self._held_in_factor)
            if not (is_same or self._factorise()):
                return None
            gain = self._solve(enough, resumes=n_rounds > 0)
            whole = np.where(self._is_held, step, scores.last_step()[0])
            step = np.minimum(np.maximum(whole, down), up)
            scores.set_step(step[None])
            cut, slope = whole - step, float(self._gradient @ step)
            if slope < 0 and cut @ (cut * curvatures) <= _SMALL_CUT * gain:
                break
            self._is_held |= cut != 0
            scores.hold(self._is_held)
        return Step(gain, slope) if slope < 0 else None
