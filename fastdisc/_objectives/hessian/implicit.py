"""The logistic Hessian of a table in memory, as a curvature h for each row: H v = X' (h * X v).

Vectors are flat, with the intercept last, and the numbers in X are centred.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastdisc._kernels.solver import implicit_hessian as kernels
from fastdisc._objectives.hessian.sparse import Split, curvatures_of
from fastdisc._rows.coded import stacked_tables
from fastdisc._rows.source import Block, merged

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective

# Below the first, a product ends before a second thread would have begun.
_VALUES_IN_A_TASK, _MOST_TASKS = 1 << 19, 8

T = TypeVar("T")
#: An array for each block of rows.
Curvatures = list[np.ndarray]


def _for_kernels(block: Block, centre: np.ndarray) -> tuple[np.ndarray, Any, Any]:
    X = stacked_tables([block.X.arrays], block.X.n_columns, copy=False).in_place()
    numbers = (X.numbers, X.columns, centre) if len(centre) else None
    return X.codes, X.factors if X.factors.shape[1] else None, numbers


class TableProducts:
    """Each method is a pass. A selection of rows is copied, as the kernels read them in order."""

    def __init__(self, split: Split) -> None:
        self._rows, heavy = (rows := split.rows), split.heavy
        count = min(1 << (rows.n_stored // _VALUES_IN_A_TASK).bit_length(), _MOST_TASKS)
        edges, targets = np.linspace(0, rows.n_rows, count + 1, dtype=int), rows.targets.filled()
        spans = [slice(*ends) for ends in pairwise(np.unique(edges).tolist())]
        self._blocks = [Block(rows.read(own), targets.take(own), own.start) for own in spans]
        self._labels = [block.targets.labels.ravel().astype(float) for block in self._blocks]
        is_number = np.arange(len(heavy.centre)) < heavy.n_numbers
        self._heavy, self._places = heavy._replace(centre=heavy.centre * is_number), split.places
        self._numbers, centre = heavy.columns[: heavy.n_numbers], heavy.centre[: heavy.n_numbers]
        self._arrays = [_for_kernels(block, centre) for block in self._blocks]
        #: By column, and 0 for the intercept.
        self.centre = np.zeros(rows.n_columns + 1)
        self.centre[self._numbers] = centre
        #: The columns of `heavy_block`, with the intercept last.
        self.heavy_columns = heavy.columns[split.places]

    def _pass(self, work: Callable[[int, Block], T]) -> list[T]:
        self._rows.pool.check_abandoned()
        self._rows.tally.rows += self._rows.n_rows
        return self._rows.pool.map(lambda k: work(k, self._blocks[k]), range(len(self._blocks)))

    def exact_curvatures(self, objective: LinearObjective, x: np.ndarray) -> Curvatures:
        return self._pass(lambda _, block: curvatures_of(objective, block, x)[0])

    def damped_curvatures(self, x: np.ndarray, damping: float) -> tuple[Curvatures, np.ndarray]:
        """Each with `damping` times its row's squared error added.

        Also gives each column's sum of h x, and then of h x^2.
        """
        v, intercept = np.append(x[:-1], 0.0), x[-1, 0] + self.centre @ x[:, 0]

        def weigh(k: int, block: Block) -> tuple[np.ndarray, np.ndarray]:
            X, h, sums = self._arrays[k], np.full(len(block.y), intercept), np.zeros((2, len(v)))
            if block.targets.offset is not None:
                h += block.targets.offset[:, 0]
            kernels.add_scores(*X, v, h)
            kernels.to_curvatures(h, self._labels[k], block.weight, damping)
            kernels.add_moments(*X, h, *sums)
            if X[1] is None:
                of_numbers = sums[1, self._numbers]
                sums[1] = sums[0]
                sums[1, self._numbers] = of_numbers
            sums[:, -1] = h.sum()
            return h, sums

        curvatures, sums = zip(*self._pass(weigh), strict=True)
        return list(curvatures), sum(sums[1:], sums[0])

    def heavy_block(self, curvatures: Curvatures) -> np.ndarray:
        def add(k: int, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            self._heavy.add(block.X.entries(), curvatures[k][None], sums := self._heavy.zeros(1))
            return sums

        first, *others = self._pass(add)
        for sums in others:
            merged(first, sums)
        return np.asarray(self._heavy.matrices(first, self._places)[0])

    def times(self, curvatures: Curvatures, v: np.ndarray) -> np.ndarray:
        levels = v.copy()
        levels[-1] = 0

        def multiply(k: int, block: Block) -> np.ndarray:
            sums = np.zeros(len(v))
            sums[-1] = kernels.add_product(*self._arrays[k], curvatures[k], levels, v[-1], sums)
            return sums

        first, *others = self._pass(multiply)
        return sum(others, first)
