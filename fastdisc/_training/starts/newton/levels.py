"""Newton's method for a table with few rows to a level, with a Hessian that is never stored.

Few of its rows share a pair of levels, so the sparse Hessian would be larger than the table. A
product through the rows needs only their curvatures. With heavy and light columns as in
`precondition/sparse.py`,

    H = | A  B' |     conjugate gradient solves H d = -g, preconditioned by the factor of a sample
        | B  L  |     of A and by the diagonal of L.

The steps go on until the penalty's bound is met, so the stopping test needs no Hessian either.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from fastdisc._kernels.newton.kept_scores import LevelScores
from fastdisc._kernels.tables.codes import count_codes, look_up, paired_codes
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import LEAST_OWN_FACTOR
from fastdisc._objectives.objective import Moments
from fastdisc._rows.memory import MemoryRows
from fastdisc._training.precondition.base import Diagonal, Preconditioner
from fastdisc._training.precondition.sparse import n_heavy_columns
from fastdisc._training.starts.newton.method import Method, Plan

_MOST_CG_STEPS, _MOST_COUNT = 500, 2**16 - 1
#: A solve may leave this share of g' inv(H) g: less as the minimum nears, for Newton's fast finish.
_SHARES_LEFT = 3e-3, 0.1
#: A rare level whose rows are all wrong has little curvature, and Newton's step overshoots it. So
#: a row's curvature gains this times its squared error, times the last step's share of the loss.
_DAMPING = 0.2
#: The light columns take over much of the heavy ones' curvature, so only this share of A is used.
_HEAVY_SHARE = 0.4
#: This share of its diagonal keeps A from being singular, as an outlier would make it.
_RIDGE = 1e-10
#: A is drawn again once it has served this many CG steps, which cost a few times as much; or once
#: a column's curvature has changed by this factor, as it does when an outlier's row is fitted.
_STEPS_FOR_A_FACTOR, _MOST_CHANGE = 50, 16
#: The bound aims at this share of `tol`, which leaves room for rounding, and a solve likewise.
_SHARE_OF_TOL = 0.8
#: A gain below this share of the objective is lost in its rounding, so the bound judges that step.
_LEAST_GAIN = 1e-13
#: The stopping test counts Newton's gain in the unpenalised weights ten times; this is twice that.
_EXEMPT_CAUTION = 10
#: Two slots become one if a task has this many rows for each pair, and the pairs stay in cache.
_ROWS_FOR_A_PAIR, _MOST_PAIRS = 3, 1 << 13


def _renumbered(codes: np.ndarray, places: np.ndarray) -> np.ndarray:
    look_up(places, codes.ravel(), new := np.empty(codes.size, np.uint32))
    return new.reshape(codes.shape)


class Step(NamedTuple):
    gain: float
    slope: float


class LevelMethod(Method):
    """The kernel has the heavy columns first."""

    _scores: LevelScores
    _moments: Moments

    def __init__(self, objective: LinearObjective, rows: MemoryRows, x: np.ndarray) -> None:
        X, n_columns, self._n_heavy = rows.entries(), rows.n_columns, n_heavy_columns(objective)
        super().__init__(objective, rows, Plan.of(objective, self._n_heavy))
        most_pairs = min(rows.n_rows // (_ROWS_FOR_A_PAIR * self._plan.n_tasks[0]), _MOST_PAIRS)
        codes = X.indices.reshape(len(X.numbers), X.stride)
        codes, halves = paired_codes(codes, n_columns + 1, 0 if len(X.data) else most_pairs)
        # From the most frequent, which then share cache lines. NumPy sorts 16 bits soonest.
        counts = count_codes(codes, X.rows, n_columns + 1, halves)[:-1]
        rarity = (_MOST_COUNT - np.minimum(counts, _MOST_COUNT - 1)).astype(np.uint16)
        rarity[X.columns] = rarity[objective.penalty.exempt_columns] = 0
        #: The column at each of the kernel's places, with the intercept last; and back.
        self._columns = np.append(rarity.argsort(kind="stable"), n_columns)
        places = np.arange(n_columns + 1 + len(halves), dtype=np.uint32)
        places[self._columns] = np.arange(n_columns + 1)
        self._places, pairs = places[: n_columns + 1], (_renumbered(halves, places), X.stride)
        X = X._replace(
            indices=_renumbered(codes, places).ravel(),
            stride=codes.shape[1],
            columns=places[X.columns],
        )
        self._penalty = objective.penalty.diagonal(n_columns)[self._columns[:-1], 0]
        self._exempt = np.flatnonzero(self._penalty == 0)
        self._exempt_levels = self._exempt[~np.isin(self._exempt, X.columns)]
        #: For each of the kernel's places, whether a bound holds its weight.
        self._is_held = np.zeros(n_columns + 1, bool)
        arguments = self._arguments(X, x[self._columns], self._penalty)
        #: The heavy columns' diagonal when A was drawn, and the CG steps since.
        self._factored, self._n_served, self._X = np.ones(self._n_heavy), math.inf, X
        damping = LEAST_OWN_FACTOR if x[:-1].any() else _DAMPING
        self._scores = LevelScores(*arguments, n_heavy=self._n_heavy, damping=damping, pairs=pairs)

    def point(self) -> np.ndarray:
        return self._uncentred(False)[self._places]

    def preconditioner(self) -> Preconditioner:
        total, mean, scatter = self._moments
        by_column = Moments(total, mean[self._places[:-1]], scatter[self._places[:-1]])
        return Diagonal(self._objective, by_column, 1.0)

    def steps(self, tol: float, most: int, seed: int) -> Iterator[float]:
        scores, last_bound = self._scores, math.inf
        for n_steps in range(most + 1):
            enough = _SHARE_OF_TOL * tol * scores.value
            self._find_held()
            are_levels_done = scores.gap_bound() + self._gain_in(self._exempt_levels) <= enough
            bound = self._centred_bound() if are_levels_done else math.inf
            self.has_finished = bound <= enough
            if self.has_finished or n_steps == most:
                return
            if are_levels_done:
                has_moved, last_bound = bound < last_bound / 2 and self._move_numbers(), bound
            else:
                last_bound = math.inf
                has_moved = self._move_all(enough, seed + (n_steps << 32), is_first=not n_steps)
            if not has_moved:
                return
            yield scores.value

    def _find_held(self) -> None:
        """Sets `_is_held` for the last trial."""

    def _is_inside(self, step: np.ndarray) -> bool:
        return True

    def _factorise(self) -> bool:
        return self._scores.factorise()

    def _aim(self, enough: float) -> Step | None:
        """Sets the kernel's step."""
        gain = self._solve(enough, resumes=False)
        return Step(gain, -2 * gain)

    def _solve(self, enough: float, resumes: bool) -> float:
        limits = *_SHARES_LEFT, _SHARE_OF_TOL * enough, _MOST_CG_STEPS
        gain, count = self._scores.solve(self._scale, *limits, resumes)
        self._n_served += count
        return gain

    @property
    def _scale(self) -> float:
        return max(self._objective.baseline.value, 1e-300)

    def _gain_in(self, exempt: np.ndarray) -> float:
        """Generously, what Newton's step in each of these unpenalised weights alone would gain."""
        if not len(exempt):
            return 0.0
        slopes = (self._scores.last_gradient()[0] * ~self._is_held)[exempt]
        curvatures = np.maximum(self._scores.diagonal()[exempt], 1e-300)
        return _EXEMPT_CAUTION * float(slopes @ (slopes / curvatures))

    def _move_all(self, enough: float, seed: int, is_first: bool) -> bool:
        scores = self._scores
        heavy = scores.diagonal()[: self._n_heavy] + self._penalty[: self._n_heavy]
        change = np.abs(np.log(heavy / self._factored)).max(initial=0)
        if not (self._n_served < _STEPS_FOR_A_FACTOR and change < math.log(_MOST_CHANGE)):
            self._n_served, self._factored = 0, heavy
            if not is_first:
                scores.find_lengths()
            scores.sample(self._plan.n_terms, seed, 0.0, scores.damping)
            block = scores.grams[0]
            block *= _HEAVY_SHARE
            block.flat[:: len(block) + 1] *= 1 + _RIDGE
            rare = self._exempt_levels  # the sample may have missed them
            block[rare, rare] = np.maximum(block[rare, rare], _HEAVY_SHARE * heavy[rare])
            if not self._factorise():
                return False
        if (step := self._aim(enough)) is None:
            return False
        scores.damping = max(_DAMPING * min(2 * step.gain / self._scale, 1), LEAST_OWN_FACTOR)
        if not step.gain < _LEAST_GAIN * scores.value:
            return self._search(step.slope, not is_first and scores.length == 1)
        bound = scores.gap_bound()
        scores.turn(True)
        return scores.gap_bound() < bound / 2

    def _move_numbers(self) -> bool:
        """Newton's step in the numbers and the intercept alone.

        The penalty's bound counts a large number's slope as if only the penalty curved it. This
        removes that slope, where CG would take several more solves.
        """
        scores, X, has_intercept = self._scores, self._X, self._objective.fit_intercept
        places = np.append(X.columns, len(self._penalty))[: len(X.columns) + has_intercept]
        if (is_held := self._is_held[places]).all():
            return False
        Z = np.ones((len(X.rows), len(places)))
        np.subtract(X.numbers[X.rows], self._centre[X.columns], out=Z[:, : len(X.columns)])
        if is_held.any():
            Z, places = Z[:, ~is_held], places[~is_held]
        Z *= np.sqrt(scores.curvatures())[:, None]
        matrix = Z.T @ Z + np.diag(np.append(self._penalty, 0)[places])
        step, value = np.zeros((1, len(self._columns))), scores.value
        _, step[0, places], has_failed = dposv(matrix, -scores.last_gradient()[0, places])
        if has_failed or not self._is_inside(step[0]):
            return False
        scores.set_step(step)
        scores.turn(True)
        if scores.value <= value * (1 + _LEAST_GAIN):
            return True
        scores.try_length(0)  # an outlier has made it overshoot
        return False

    def _centred_bound(self) -> float:
        """The penalty's bound as the stopping test has it, about the columns' means."""
        scores, has_intercept = self._scores, self._objective.fit_intercept
        sums, gradient = scores.column_sums(), scores.last_gradient()[0]
        total = np.maximum(sums[-1:], 1e-300)
        mean = sums[:-1] * (has_intercept / total)
        scatter = np.maximum(scores.diagonal()[:-1] - sums[:-1] * mean, 0)
        self._moments = Moments(total, (self._centre + mean)[:, None], scatter[:, None])
        centred = (gradient[:-1] - mean * gradient[-1]) * ~self._is_held[:-1]
        curvatures = self._penalty.copy()
        curvatures[self._exempt] = np.maximum(scatter[self._exempt], 1e-300) / (2 * _EXEMPT_CAUTION)
        of_intercept = has_intercept * gradient[-1] ** 2 / total[0]
        return float(centred @ (centred / curvatures) + of_intercept) / 2
