"""How much of a Hessian P is held by pairs that are leaving the margin, or fading as outliers do.

Those pairs are never listed. Instead CG solves H v = b, for the Hessian H beyond the step and a
random b with about the covariance P. Then b'v / b' inv(P) b is the mean factor by which P
overstates the curvature, and it is vast if some direction had no other pairs to hold it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastdisc._objectives.hessian.active_set import UNBOUNDED
from fastdisc._objectives.ranking.pairs import Pairs
from fastdisc._rows.source_matrix import AnyMatrix
from fastdisc.optimize._truncated_cg import truncated_cg

if TYPE_CHECKING:
    from fastdisc._objectives.ranking.objective import RankingObjective

# One direction among d holds about 1 / sqrt(d) of b, so a residual this small cannot hide it.
_RESIDUAL, _MOST_STEPS = 1e-4, 20
# CG gives up at a direction that has kept under this share of its curvature.
_FLAT = 0.2
# Along any other, the step falls short of Newton's by less than half of this.
_STEPS_AHEAD = 2 / _FLAT
# A step from a nearly singular factor may be wrong by this share.
_STEP_ERROR = 1e-2


class LeavingPairs(NamedTuple):
    #: Over the pairs that P was summed from.
    objective: RankingObjective
    built_at: np.ndarray
    x: np.ndarray
    step: np.ndarray

    def overstatement(self, solve: Callable[[np.ndarray], np.ndarray]) -> float:
        objective, rng = self.objective, np.random.default_rng(0)
        b = np.zeros(objective.shape)

        def add(X: AnyMatrix, pairs: Pairs) -> None:
            scores = X.times(self.built_at[:-1])[:, 0]
            degree = pairs.degrees(scores, objective.loss)
            noise = rng.standard_normal(len(scores)) / np.sqrt(np.where(degree > 0, degree, np.inf))
            X.add_transposed_times(
                pairs.curvature(scores, objective.loss, noise[:, None])[1], b[:-1]
            )

        objective.preferences.scan(add)
        product = objective.hessian_at(self._beyond())
        v, is_solved = truncated_cg(product, solve, b, _RESIDUAL, _MOST_STEPS, _FLAT)
        return max(np.vdot(b, v) / (np.vdot(b, solve(b)) or 1), 1.0) if is_solved else UNBOUNDED

    def _beyond(self) -> np.ndarray:
        """Well past the step, and at a hinge past what the step's error could add to a lead."""
        loss, baseline, step = self.objective.loss, self.objective.baseline, self.step
        if not loss.has_edge:
            return self.x + _STEPS_AHEAD * step
        energy = abs(np.vdot(step, self.objective.hessian_at(self.x)(step)))
        of_a_pair = baseline.total_weight / baseline.n_terms * (1 / loss.width if loss.width else 2)
        error = _STEP_ERROR * np.sqrt(energy / of_a_pair) / loss.margin
        return np.asarray((self.x + _STEPS_AHEAD * step) * (1 + error))
