"""Corrections to the learnt penalties by the loss on held-out rows.

Laplace's approximation understates the variances when levels have few rows and a class is rare, and
knows nothing of outliers in new rows. It still ranks the terms well, so they keep their ratios, and
all are doubled, or else halved, for as long as that clearly lowers the loss on held-out rows.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.hessian.information import by_class, cross_entropies, shares_of
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.chunked.by_value import rows_where
from fastdisc._rows.source import Block, RowSource
from fastdisc._training.drift_bound import Ellipsoid
from fastdisc._training.path import Path
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings

_MOST_CHANGES, _N_FOLDS = 16, 5
# Folds are tested until they hold this much weight.
_ENOUGH_WEIGHT = 20_000
# With fewer effective parameters than this share of the objective, the penalty hardly matters.
_LEAST_SHARE_FITTED = 0.005
# A change must gain this many standard errors.
_CLEAR_GAIN = 0.5
# The penalties were learnt from the tested rows too, which favours weaker ones. So a doubling must
# also gain this margin, or this share of the loss if that is less, as when the classes lie apart.
_MARGIN, _MARGIN_SHARE = 1.0, 0.1
_BANDS, _MARKS, _DISTINCT_PER_COLUMN = 4096, 1 << 14, 4


class _Fit(NamedTuple):
    x: np.ndarray
    test_loss: float


class Scaled(NamedTuple):
    """The factor on every C that held-out rows chose, and each fold's fit with it."""

    factor: float
    fits: list[_Fit]

    @property
    def test_loss(self) -> float:
        return sum(fit.test_loss for fit in self.fits)


class _Fold:
    def __init__(
        self, whole: LinearObjective, direction: np.ndarray, number: int, settings: Settings
    ) -> None:
        def part(is_tested: bool) -> RowSource:
            def is_kept(block: Block) -> np.ndarray:
                return np.asarray((_fold_numbers(block, direction) == number) == is_tested)

            return rows_where(whole.rows, is_kept, whole.loss.n_classes)

        self.train = replace(whole, rows=part(False))
        self.test = replace(whole, rows=part(True), penalty=Penalty())
        rows = self.train.rows
        self._path = Path(self.train, settings, Progress(rows), Ellipsoid(rows))

    @property
    def is_usable(self) -> bool:
        totals = self.train.rows.class_totals(self.train.loss.n_classes)[1]
        return bool(self.test.rows.n_rows and totals.all())

    def fit(self, penalty: Penalty, guess: np.ndarray) -> _Fit:
        x = self._path.minimise(penalty, guess).x
        return _Fit(x, self.test.value_and_gradient(x)[0])

    def noise(self, x: np.ndarray, other: np.ndarray) -> float:
        """The variance of the difference between two losses, from its spread over the test rows."""
        n_classes = self.test.loss.n_classes

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            shares = shares_of(block, n_classes)
            first, second = (cross_entropies(by_class(block.scores(p)), shares) for p in (x, other))
            sums[0][:] += [block.weight @ (first - second) ** power for power in range(3)]

        total, change, squares = self.test.rows.reduce(lambda: (np.zeros(3),), add)[0]
        return float(max(squares - change**2 / total, 0)) if total else 0.0


def is_worth_testing(n_effective: float, value: float) -> bool:
    return n_effective >= _LEAST_SHARE_FITTED * value


class HeldOut:
    """Folds of the objective's rows. A row's product with `direction` decides its fold."""

    def __init__(self, objective: LinearObjective, direction: np.ndarray, settings: Settings):
        wanted = math.ceil(_N_FOLDS * _ENOUGH_WEIGHT / objective.baseline.total_weight)
        folds = [_Fold(objective, direction, k, settings) for k in range(min(wanted, _N_FOLDS))]
        self._folds, self._direction = [fold for fold in folds if fold.is_usable], direction

    def scaled(self, penalty: Penalty, x: np.ndarray) -> Scaled:
        """`x` is the fit of all the rows under `penalty`."""
        first = Scaled(1.0, [fold.fit(penalty, x) for fold in self._folds])
        doubled = self._repeated(penalty, first, 2)
        if doubled.factor > 1 or not self._folds:
            return doubled
        is_varied = _is_varied(self._folds[0].test.rows, self._direction)
        return self._repeated(penalty, first, 1 / 2) if is_varied else first

    def prefers(self, new: Scaled, old: Scaled, margin: float = 0.0) -> bool:
        each = zip(self._folds, old.fits, new.fits, strict=True)
        gain = old.test_loss - new.test_loss - margin
        variances = (fold.noise(before.x, after.x) for fold, before, after in each)
        return gain > 0 and gain > _CLEAR_GAIN * math.sqrt(sum(variances))

    def _repeated(self, penalty: Penalty, best: Scaled, change: float) -> Scaled:
        for _ in range(_MOST_CHANGES):
            factor = best.factor * change
            own = replace(penalty, l2=penalty.l2 / factor)
            starts = zip(self._folds, best.fits, strict=True)
            tried = Scaled(factor, [fold.fit(own, last.x) for fold, last in starts])
            margin = min(_MARGIN, _MARGIN_SHARE * best.test_loss)
            if not self.prefers(tried, best, margin if change > 1 else 0.0):
                break
            best = tried
        return best


def _is_varied(rows: RowSource, direction: np.ndarray) -> bool:
    """Whether a fold has many distinct rows for each column.

    Equal rows share a fold. Where few differ, as with a single category, a fold therefore holds
    whole levels, whose loss would always favour a stronger penalty.
    """

    def mark(sums: tuple[np.ndarray], block: Block) -> None:
        keys = np.floor(block.X.times(direction)[block.weight > 0, 0] * _MARKS**1.5) % _MARKS
        sums[0][np.nan_to_num(keys).astype(np.intp) % _MARKS] = True

    (is_marked,) = rows.reduce(lambda: (np.zeros(_MARKS, bool),), mark)
    return bool(is_marked.sum() >= _DISTINCT_PER_COLUMN * (rows.n_columns + 1))


def _fold_numbers(block: Block, direction: np.ndarray) -> np.ndarray:
    """They follow from the rows' values, so order, batches and copies make no difference."""
    return np.asarray(np.floor(block.X.times(direction)[:, 0] * _BANDS) % _N_FOLDS)
