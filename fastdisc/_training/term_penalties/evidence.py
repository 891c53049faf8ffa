"""The variance of each group's weights that makes the labels most likely.

Group j's weights w_j are taken to be normal with the variance C_j, which is the penalty
|w_j|^2 / (2 C_j). Laplace's approximation to the marginal likelihood is then stationary, for fixed
row curvatures, where

    C_j = |w_j|^2 / e_j

and e_j is the group's effective number of parameters (MacKay, 1992, "Bayesian interpolation";
Schall, 1991, "Estimation in generalized linear models with random effects"). A round takes one
Newton step in the weights and one such update, from the same Hessian.

A group with few weights says little of its variance, and often that it is 0. So the log C_j are
themselves taken to be normal about their mean, which draws such a group towards the others.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.objective import Objective
from fastdisc._objectives.penalty import Penalty
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings
from fastdisc._training.solve import minimise
from fastdisc._training.term_penalties.column_ratios import RatioUpdates
from fastdisc._training.term_penalties.traces import Traces
from fastdisc.optimize._line_search import search_line

LEAST_VARIANCE, MOST_VARIANCE = 1e-10, 1e4
#: Rounds end when the next would gain less log-likelihood than this, plus this share of the loss.
SETTLED, SETTLED_SHARE = 0.01, 1e-5
#: The variance of log C_j before any row is seen: groups typically differ about fourfold.
LOG_VARIANCE = 2.0
# A round changes a variance at most tenfold.
_LONGEST, _MOST_STRETCH, _MOST_ROUNDS = math.log(10), 4, 100
# Of an effective parameter. A lone group that no row uses has none, and keeps its variance.
_NEGLIGIBLE = 1e-6
# Above this loss, the rounds' tolerance covers what a stalled Newton step leaves.
_SMALL_LOSS = 1e4
_FLATNESS = 0.9  # for the line search


class Groups(NamedTuple):
    """Column i has the L2 strength `factors[i] / (variances[of_column[i]] * ratios[i])`."""

    of_column: np.ndarray
    factors: np.ndarray
    n_groups: int
    #: The columns, all of one group, whose ratios are learnt. The others' are 1.
    is_own: np.ndarray

    def strengths(self, variances: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        return np.asarray(self.factors / (variances[self.of_column] * ratios))

    def sums(self, by_column: np.ndarray) -> np.ndarray:
        """Over each group's penalised columns."""
        return np.bincount(self.of_column, by_column * (self.factors > 0), self.n_groups)


class Learnt(NamedTuple):
    variances: np.ndarray
    ratios: np.ndarray
    #: Nearly the best weights under those, and the objective there.
    x: np.ndarray
    value: float
    #: Each group's effective number of penalised parameters.
    effective: np.ndarray
    is_settled: bool


def learn_variances(
    objective: Objective,
    groups: Groups,
    traces: Traces,
    settings: Settings,
    progress: Progress,
    start: Learnt | None = None,
) -> Learnt:
    """`start` is what was learnt for the same groups without ratios."""
    variances, x = (start.variances, start.x) if start else (np.ones(groups.n_groups), None)
    updates = _Updates(groups.sums(groups.factors) > 0)
    ratios = np.ones(len(groups.is_own))
    ratio_updates = RatioUpdates(groups.is_own, objective.loss.n_free)
    strengths = groups.strengths(variances, ratios)
    objective = replace(objective, penalty=Penalty(1.0, factors=strengths))
    settings = settings._replace(tol=traces.fit_tol)
    # Newton's steps alone can stall at an outlier, and its column would then seem to be noise.
    # So the rounds start from a full fit. They also end on one, if their tolerance is fine
    # enough for a stall to matter: with exact traces and a small loss.
    point, is_ending = objective.at(minimise(objective, x, settings, progress).x), False
    for n_rounds in range(1, _MOST_ROUNDS + 1):
        step, by_column = traces.at(objective, point)
        decrease = -float(np.vdot(point.gradient, step)) / 2
        lower = search_line(objective.value_and_gradient, point, step, _FLATNESS)
        point = lower or point
        progress.record(point.value)
        effective = groups.sums(by_column)
        shown = strengths * np.square(point.x[:-1]).sum(axis=1)
        better, gain = updates.next(variances, groups.sums(shown), effective)
        better_ratios, move = ratio_updates.next(ratios, shown, by_column)
        left = gain + move + (decrease / 10 if lower else 0)  # most of that decrease has been made
        is_settled = left <= SETTLED + SETTLED_SHARE * point.value + traces.noise
        may_end = is_ending or traces.noise > 0 or point.value > _SMALL_LOSS
        if (is_settled and may_end) or n_rounds == _MOST_ROUNDS:
            break
        variances, ratios = better, better_ratios
        strengths = groups.strengths(variances, ratios)
        objective = replace(objective, penalty=Penalty(1.0, factors=strengths))
        is_ending |= is_settled
        x = minimise(objective, point.x, settings, progress).x if is_ending else point.x
        point = objective.at(x)
    return Learnt(variances, ratios, point.x, point.value, effective, is_settled)


class _Updates:
    """The fixed point's steps, in log C. Where the rows say little of each weight they shrink only
    slowly from round to round, so they are lengthened by the secant rule, which also shortens
    those that overshoot."""

    def __init__(self, is_used: np.ndarray) -> None:
        """A group without a penalised column only follows the mean of the others."""
        self._is_used = is_used if is_used.any() else ~is_used
        self._asked, self._taken = np.zeros((2, self._is_used.sum()))

    def next(
        self, variances: np.ndarray, shown: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The next variances, from each group's |w|^2 / C and effective parameters, and about what
        they add to the log of their posterior."""
        used = self._is_used
        logs, gain = self._next_logs(
            np.log(variances[used]), shown[used], np.maximum(effective[used], 0)
        )
        better = np.full(len(used), logs.mean())
        better[used] = logs
        return np.exp(better), gain

    def _next_logs(
        self, logs: np.ndarray, shown: np.ndarray, effective: np.ndarray
    ) -> tuple[np.ndarray, float]:
        # Twice the slope in log C is `rising - falling`. Both hold the prior's curvature, which
        # leaves the fixed point where it is and keeps a step from overshooting the mean.
        pull = 2 * (logs.mean() - logs) / LOG_VARIANCE
        curvature = 2 * (len(logs) > 1) / LOG_VARIANCE + _NEGLIGIBLE
        rising = shown + np.maximum(pull, 0) + curvature
        falling = effective + np.maximum(-pull, 0) + curvature
        asked = np.log(rising / falling)
        # The secant's slope is the share of a step by which the next one is shorter. The prior
        # alone makes it curvature / falling. It is above 1 only if the last step overshot.
        slopes = np.ones(len(asked))
        np.divide(self._asked - asked, self._taken, out=slopes, where=self._taken != 0)
        onward = np.clip(slopes, np.maximum(curvature / falling, 1 / _MOST_STRETCH), 1)
        slopes = np.where(asked * self._taken < 0, np.clip(slopes, 1, _MOST_STRETCH), onward)
        steps = np.clip(asked / slopes, -_LONGEST, _LONGEST)
        better = np.clip(logs + steps, *np.log([LEAST_VARIANCE, MOST_VARIANCE]))
        self._asked, self._taken = asked, better - logs
        return better, float((rising - falling) @ self._taken) / 4
