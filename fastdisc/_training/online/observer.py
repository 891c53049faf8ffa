"""Keeps the automatic step's column statistics for dense rows, a block ahead of the weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.column_steps import REVISION_LENGTH, observe_rows
from fastdisc._kernels.online.layout import N_STATISTICS, NON_ZEROS, WEIGHT
from fastdisc._kernels.online.rowwise import aligned_zeros

# The list of revisions has room for one row's, and this many more.
_SPARE_REVISIONS = 2048


class Run(NamedTuple):
    """Rows for one call of an update kernel, in their order."""

    X: Matrix
    positions: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def part(self, turns: slice) -> Run:
        return Run(self.X, self.positions[turns], self.y[turns], self.weight[turns])


#: Each row's pace and sensitivity, and the revisions of the columns' steps.
Notes = tuple[np.ndarray, np.ndarray]
NO_NOTES = np.empty((0, 2)), np.empty((0, REVISION_LENGTH))


class Observer:
    """Works on copies of a learner's grouped table and totals, until `hand_back`."""

    def __init__(
        self, table: np.ndarray, totals: np.ndarray, may_centre: bool, settings: tuple[float, ...]
    ) -> None:
        self._statistics = aligned_zeros(len(table), N_STATISTICS, table.shape[2])
        self._statistics[:] = table[:, -N_STATISTICS:]
        self._totals, self._settings = totals.copy(), (may_centre, *settings)

    def observe(self, run: Run) -> Iterator[tuple[Run, Notes]]:
        """The run in parts, each with its notes."""
        room = self._statistics[:, 0].size + _SPARE_REVISIONS
        while len(run.y):
            notes, revisions = np.empty((len(run.y), 2)), np.empty((room, REVISION_LENGTH))
            state = self._statistics, self._totals, notes, revisions
            done, count = observe_rows(run.X, run.positions, run.weight, *state, *self._settings)
            yield run.part(slice(done)), (notes[:done].copy(), revisions[:count].copy())
            run = run.part(slice(done, None))

    def hand_back(self, table: np.ndarray, totals: np.ndarray) -> None:
        table[:, -N_STATISTICS:] = self._statistics
        totals[WEIGHT], totals[NON_ZEROS] = self._totals[WEIGHT], self._totals[NON_ZEROS]
