"""Newton's method with a Hessian that is drawn afresh, from the terms that matter, and factored.

The last step is left for the descent's first pass to evaluate, and its H for the stopping test.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastdisc._kernels.newton.kept_scores import SampledScores
from fastdisc._objectives.hessian.terms import drift_of_terms
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import LEAST_OWN_FACTOR
from fastdisc._objectives.objective import Drift, Grams
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.precondition.factored import ExactHessian, Hessian, SampledHessian
from fastdisc._training.starts.newton.method import GROWTH, Method, Plan, simplest_entries

# Once a step promises under this share of the objective, the fit has *settled*.
_SETTLED = 2e-5
# Until then, a probability counts as at least this share of its last value, and that of a row's own
# class as this share of the last step's relative gain. Otherwise an outlier or a very wrong row
# has no curvature left, and the next step overshoots it. The rows' lengths are renewed this often.
_MEMORY, _OWN_PER_GAIN, _STEPS_PER_LENGTHS = 0.1, 0.2, 4
# The penalty's bound ends a fit soon enough, unless it is this many times the estimate.
_LOOSE_BOUND = 100
# After a step that moves no score further, the stopping test will trust the Hessian.
_SHORT_MOVE = 0.1
# Rows that an unpenalised column separates gain 1 in score at every step. The descent reports it.
_SEPARATING_MOVE, _MOST_LONG_MOVES = 0.5, 2
# Steps on an exact Hessian are cheap, so they go on until the cheapest stopping test should hold.
_SHARE_OF_TOL_IF_EXACT = 1e-3


class Aim(NamedTuple):
    """Of a step: the decrease that it promises and its first slope; and the penalty's bound."""

    gain: float
    slope: float
    bound: float


class FactoredMethod(Method):
    def __init__(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> None:
        super().__init__(objective, rows, Plan.of(objective, rows.n_columns))
        self._n_terms, self._is_exact = self._plan.n_terms, math.isinf(self._plan.n_terms)
        penalty = objective.penalty.diagonal(rows.n_columns)
        self._scores = SampledScores(*self._arguments(simplest_entries(rows), x, penalty))

    def point(self) -> np.ndarray:
        return self._uncentred(self.has_finished)

    def _factorise(self) -> bool:
        return self._scores.factorise()

    def _aim(self) -> Aim | None:
        """Sets the kernel's step, from the last Hessian."""
        gain = self._scores.aim()
        return Aim(gain, -2 * gain, self._scores.gap_bound())

    def steps(self, tol: float, most: int, seed: int) -> Iterator[float]:
        """The objective after each; the last one's is a forecast if the fit `has_finished`."""
        scores, share = self._scores, _SHARE_OF_TOL_IF_EXACT if self._is_exact else 1
        last_estimate, gain, is_settled, has_new_lengths = 0.0, 0.0, False, self._is_exact
        may_separate, n_long_moves = not self._objective.penalty.least_curvature, 0
        for n_steps in range(most):
            value, target = scores.value, tol * scores.value * (share if n_steps else 1)
            # The gap should shrink in this step at the `rate` of the last.
            if is_settled and not self._is_exact and (aim := self._aim()):
                estimate, slope, bound = aim
                self.has_finished = bound * _rate(estimate, last_estimate) <= target
            if not self.has_finished:
                self._sample(seed + (n_steps << 32), is_settled, gain / max(value, 1e-300))
                if not (aim := self._aim() if self._factorise() else None):
                    return
                estimate, slope, bound = aim
                rate = _rate(estimate, last_estimate)
                may_confirm = has_new_lengths and not scores.sweeps_to_lengths
                self.has_finished = bound * rate <= target or (
                    may_confirm
                    and estimate * rate <= target
                    and (not n_steps or scores.largest_move() * math.sqrt(rate) <= _SHORT_MOVE)
                )
            if self.has_finished:
                yield value - estimate
                return
            was_settled, is_settled = is_settled, is_settled or estimate < _SETTLED * value
            n_long_moves += is_settled and may_separate and scores.largest_move() > _SEPARATING_MOVE
            if n_long_moves > _MOST_LONG_MOVES:
                return
            if not (was_settled or self._is_exact):
                # To confirm a fit, a sample needs chances that suit the point where it is drawn.
                has_new_lengths = is_settled and bound > _LOOSE_BOUND * estimate
                if has_new_lengths or (not is_settled and (n_steps + 1) % _STEPS_PER_LENGTHS == 0):
                    scores.sweeps_to_lengths = 2
            if not self._search(slope, n_steps > 0 and scores.length == 1):
                return
            gain, last_estimate = value - scores.value, estimate
            yield scores.value

    def _sample(self, seed: int, is_settled: bool, relative_gain: float) -> None:
        if is_settled:
            self._scores.sample(GROWTH * self._n_terms, seed, 0.0, LEAST_OWN_FACTOR)
        else:
            own = max(min(_OWN_PER_GAIN * relative_gain, 0.1), LEAST_OWN_FACTOR)
            self._scores.sample(self._n_terms, seed, _MEMORY, own)

    def preconditioner(self) -> Hessian:
        """The last one, as a preconditioner of the objective."""
        objective, matrices = self._objective, self._scores.grams
        by_end, sums = matrices[:, -1, -1].repeat(2), matrices[:, -1].sum(axis=0)
        total = np.bincount(objective.loss.pairs.ravel(), by_end)[: objective.shape[1]] + 1e-300
        mean = self._centre + sums[:-1] * (objective.fit_intercept / max(sums[-1], 1e-300))
        # Even with every term, the factors may have been raised above the point's probabilities.
        drift = partial(_drift, objective, self._rows, self._scores.sampled_terms())
        scaling = self._centre, np.ones(len(sums)), np.float64
        grams = Grams(dict(enumerate(matrices)), {}, *scaling, mean[:, None], total, drift)
        return (ExactHessian if self._is_exact else SampledHessian)(objective, grams)


def _rate(estimate: float, last: float) -> float:
    return estimate / last if 0 < estimate < last else 1.0


def _drift(
    objective: LinearObjective, rows: MemoryRows, terms: np.ndarray, x: np.ndarray, step: np.ndarray
) -> Drift:
    is_new = np.diff(terms["row"], prepend=-1) > 0
    own = rows.select(terms["row"][is_new]), is_new.cumsum() - 1, terms["pair"], terms["curvature"]
    return drift_of_terms(objective, *own, x, step)
