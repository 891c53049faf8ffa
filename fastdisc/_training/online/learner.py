"""An online learner's state, and one pass of an update rule over some rows.

The weights are held as a shared factor times a table, so an L2 penalty shrinks them all in one
multiplication, and a sparse row costs only its stored values (Bottou, 2012).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastdisc._kernels.online.layout import MASS, N_STATISTICS, N_TOTALS, ROWS, SCALE, SCALED_MASS
from fastdisc._kernels.online.rowwise import aligned_zeros
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.source import Block, RowSource
from fastdisc._rows.storage import Rows
from fastdisc._training.online.observer import NO_NOTES, Observer, Run

EVERY_COLUMN = slice(None)


class Diverged(ArithmeticError):
    """A score or a weight is not finite, whether the rows or the step are to blame."""


class Rule(NamedTuple):
    #: Takes whether there is a single output, and gives the kernel.
    kernel_for: Callable[[bool], Callable[..., Any]]
    #: The kernel's last arguments.
    settings: tuple[float, ...]
    fit_intercept: bool
    average: int
    has_statistics: bool = False
    #: The rule has diverged if a block's mean loss is above this.
    most_loss: float = math.inf

    def n_fields(self, n_outputs: int) -> int:
        return n_outputs * (2 if self.average else 1) + N_STATISTICS * self.has_statistics


@dataclass
class Learner:
    """`_kernels/online/layout.py` describes the arrays."""

    table: np.ndarray
    bias: np.ndarray
    totals: np.ndarray
    is_averaged: bool
    #: What the last fit drew from `random_state`; None if all the rows came through partial_fit.
    seed: int | None = None

    @classmethod
    def at_zero(cls, n_columns: int, n_outputs: int, rule: Rule) -> Self:
        totals = np.zeros(N_TOTALS)
        totals[SCALE] = 1
        table = aligned_zeros(n_columns, rule.n_fields(n_outputs))
        return cls(table, np.zeros((2, n_outputs)), totals, bool(rule.average))

    def suits(self, n_columns: int, n_outputs: int, rule: Rule) -> bool:
        """Whether the rule's kernel would stay inside the arrays."""
        shapes = (n_columns, rule.n_fields(n_outputs)), (2, n_outputs), (N_TOTALS,)
        own_shapes = self.table.shape, self.bias.shape, self.totals.shape
        return own_shapes == shapes and self.is_averaged == bool(rule.average)

    def copy(self) -> Self:
        table, bias, totals = self.table.copy(), self.bias.copy(), self.totals.copy()
        return replace(self, table=table, bias=bias, totals=totals)

    @property
    def n_rows(self) -> int:
        return int(self.totals[ROWS])

    def weights(self, columns: Rows = EVERY_COLUMN) -> np.ndarray:
        """A new array, columns by outputs; the average, once there is one."""
        n_outputs, totals = self.bias.shape[1], self.totals
        latest = self.table[columns, :n_outputs]
        if not totals[MASS]:
            return totals[SCALE] * latest
        lags = self.table[columns, n_outputs : 2 * n_outputs]
        return totals[SCALED_MASS] / totals[MASS] * latest - lags / totals[MASS]

    def intercept(self) -> np.ndarray:
        return self.bias[0] - self.bias[1] / (self.totals[MASS] or math.inf)

    def set_weights(self, weights: np.ndarray, intercept: np.ndarray) -> None:
        """Replaces the latest weights and their average, and keeps the step where it was."""
        n_outputs = self.bias.shape[1]
        self.table[:, : n_outputs * (1 + self.is_averaged)] = 0
        self.table[:, :n_outputs], self.bias[0], self.bias[1] = weights, intercept, 0
        self.totals[SCALE], self.totals[SCALED_MASS] = 1, self.totals[MASS]

    def times(self, X: BlockMatrix) -> np.ndarray:
        """X @ weights, in time that does not depend on the width."""
        compact, columns = X.compact()
        return compact.times(self.weights(columns))

    @contextmanager
    def draft(self, columns: np.ndarray | None) -> Iterator[Self]:
        """A learner to go on with, which may touch only `columns`; on failure this one is intact.

        To save copying every column, the two may share a table.
        """
        if columns is None or not self.table.flags.writeable:
            yield self.copy()
            return
        before = self.table[columns]
        try:
            yield replace(self, bias=self.bias.copy(), totals=self.totals.copy())
        except BaseException:
            self.table[columns] = before
            raise

    def learn(self, rule: Rule, rows: RowSource, seed: int | None = None) -> float:
        """One pass, shuffled if there is a seed. Returns the summed loss, or the mistakes."""
        scores = np.empty(self.bias.shape[1])
        kernel = rule.kernel_for(len(scores) == 1)
        layout, width = rows.matrix_type, len(self.table)
        table, total, observer = layout.packed(self.table), 0.0, None
        if rule.has_statistics and not rows.is_sparse:
            observer = Observer(table, self.totals, rule.fit_intercept, rule.settings)

        def prepare(block: Block) -> list[tuple[Run, tuple[np.ndarray, ...]]]:
            X, positions = block.X.pick(block.turns())
            run = Run(X.arrays, positions, block.y, block.weight)
            if observer is not None:
                return list(observer.observe(run))
            return [(run, NO_NOTES if rule.has_statistics else ())]

        def update(runs: list[tuple[Run, tuple[np.ndarray, ...]]]) -> None:
            nonlocal table, total
            for run, notes in runs:
                while len(run.y):
                    done, part = kernel(
                        *(*run, table, self.bias, self.totals, scores),
                        *(rule.fit_intercept, rule.average, *rule.settings, *notes),
                    )
                    most = rule.most_loss
                    is_huge = part > most and part > most * run.weight[:done].sum()
                    if is_huge or not math.isfinite(part):
                        raise Diverged
                    total += part
                    run = run.part(slice(done, None))
                    if len(run.y):
                        table = layout.packed(self._folded(layout.unpacked(table, width)))

        rows.relay(prepare, update, seed, is_read_early=observer is not None)
        if observer is not None:
            observer.hand_back(table, self.totals)
        self.table = layout.unpacked(table, width)
        return total

    def check_finite(self, columns: Rows = EVERY_COLUMN) -> None:
        if not all(np.isfinite(part).all() for part in (self.table[columns], self.bias)):
            raise Diverged

    def _folded(self, table: np.ndarray) -> np.ndarray:
        """A new table whose shared factor is 1; the old one may belong to another learner too."""
        n_outputs, table = self.bias.shape[1], table.copy()
        if self.is_averaged:
            table[:, n_outputs:] -= self.totals[SCALED_MASS] * table[:, :n_outputs]
        table[:, :n_outputs] *= self.totals[SCALE]
        self.totals[SCALE], self.totals[SCALED_MASS] = 1, 0
        return table
