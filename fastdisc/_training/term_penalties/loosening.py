"""One factor on every C, for where the marginal likelihood shrinks too much or too little.

Laplace's approximation understates the variances when levels have few rows and a class is rare, and
knows nothing of outliers in new rows. It still ranks the terms well, so they keep their ratios, and
all are doubled, or else halved, for as long as that clearly lowers the loss on held-out rows.
"""

from __future__ import annotations

import math
from dataclasses import replace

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
from fastdisc._training.term_penalties.evidence import Learnt

_MOST_CHANGES, _N_FOLDS = 16, 5
# Folds are tested until they hold this much weight.
_ENOUGH_WEIGHT = 20_000
# With fewer effective parameters than this share of the objective, the penalty hardly matters.
_LEAST_SHARE_FITTED = 0.005
# A change must gain this many standard errors.
_CLEAR_GAIN = 0.5
_BANDS, _MARKS, _DISTINCT_PER_COLUMN = 4096, 1 << 14, 4


class _Fold:
    def __init__(
        self,
        whole: LinearObjective,
        direction: np.ndarray,
        number: int,
        x: np.ndarray,
        settings: Settings,
    ) -> None:
        def part(is_tested: bool) -> RowSource:
            def is_kept(block: Block) -> np.ndarray:
                return np.asarray((_fold_numbers(block, direction) == number) == is_tested)

            return rows_where(whole.rows, is_kept, whole.loss.n_classes)

        self.train = replace(whole, rows=part(False))
        self.test = replace(whole, rows=part(True), penalty=Penalty())
        rows, self._x = self.train.rows, x
        self._path = Path(self.train, settings, Progress(rows), Ellipsoid(rows))

    @property
    def is_usable(self) -> bool:
        totals = self.train.rows.class_totals(self.train.loss.n_classes)[1]
        return bool(self.test.rows.n_rows and totals.all())

    def fit(self, penalty: Penalty) -> tuple[np.ndarray, float]:
        """The weights, and their loss on the test rows."""
        self._x = self._path.minimise(penalty, self._x).x
        return self._x, self.test.value_and_gradient(self._x)[0]

    def noise(self, x: np.ndarray, other: np.ndarray) -> float:
        """The variance of the difference between two losses, from its spread over the test rows."""
        n_classes = self.test.loss.n_classes

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            shares = shares_of(block, n_classes)
            first, second = (cross_entropies(by_class(block.scores(p)), shares) for p in (x, other))
            sums[0][:] += [block.weight @ (first - second) ** power for power in range(3)]

        total, change, squares = self.test.rows.reduce(lambda: (np.zeros(3),), add)[0]
        return float(max(squares - change**2 / total, 0)) if total else 0.0


def loosening(
    objective: LinearObjective, learnt: Learnt, direction: np.ndarray, settings: Settings
) -> float:
    """`objective` has the learnt penalty. A row's product with `direction` decides its fold."""
    if learnt.n_effective < _LEAST_SHARE_FITTED * learnt.value:
        return 1.0
    count = min(math.ceil(_N_FOLDS * _ENOUGH_WEIGHT / objective.baseline.total_weight), _N_FOLDS)
    penalty = objective.penalty
    folds = [_Fold(objective, direction, number, learnt.x, settings) for number in range(count)]
    usable = [fold for fold in folds if fold.is_usable]
    first = [fold.fit(penalty) for fold in usable]

    def repeated(change: float) -> float:
        factor, best = 1.0, first
        for _ in range(_MOST_CHANGES):
            own = replace(penalty, l2=penalty.l2 / factor / change)
            tried = [fold.fit(own) for fold in usable]
            each = list(zip(usable, best, tried, strict=True))
            gain = sum(old[1] - new[1] for _, old, new in each)
            variances = (fold.noise(old[0], new[0]) for fold, old, new in each)
            if gain <= 0 or gain <= _CLEAR_GAIN * math.sqrt(sum(variances)):
                break
            factor, best = change * factor, tried
        return factor

    if (doubled := repeated(2)) > 1 or not (usable and _is_varied(usable[0].test.rows, direction)):
        return doubled
    return repeated(1 / 2)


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
