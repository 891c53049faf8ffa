"""How much of the squared hinge's Hessian H is held by rows that are leaving the margin.

A row's curvature falls from 2 to 0 as it passes the margin. Some rows always do, so no ratio for
each row can bound the change. If L is those rows' part of H, and s the largest eigenvalue of
inv(H) L, then H overstates the curvature by at most 1 / (1 - s). Power iteration finds s, which is
near 1 if an outlier or a lone support vector holds some direction's curvature.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.source import Block

#: Stands for an overstatement that has no known bound.
UNBOUNDED = 1e30
# Power iteration approaches a share from below, and cannot tell a larger one than this from 1.
_LARGEST_SHARE = 0.5
# It ends when a direction with a share of 1 would have outgrown the others by this factor.
_GROWTH = 1e8


class LeavingRows(NamedTuple):
    rows: MemoryRows
    #: Weighted, for each of the rows and each output.
    curvature: np.ndarray

    def overstatement(self, solve: Callable[[np.ndarray], np.ndarray]) -> float:
        """The most by which the Hessian that `solve` inverts exceeds that without these rows."""
        noise = np.random.default_rng(0).standard_normal(self.curvature.shape)
        image = self._summed(np.sqrt(self.curvature) * noise, None)
        growth, share = 1.0, 0.0
        while growth < _GROWTH:
            direction = solve(image)
            lengths = np.sqrt(np.abs(np.einsum("jk,jk->k", direction, image)))
            direction /= np.where(lengths > 0, lengths, 1)
            image = self._summed(self.curvature, direction)
            share = float(np.einsum("jk,jk->k", direction, image).max())
            if not share <= _LARGEST_SHARE:
                return UNBOUNDED
            growth /= max(share, 1 / _GROWTH) ** 2
        return 1 / (1 - share)

    def overstatement_beside(self, least_curvature: float) -> float:
        """A bound on the same that needs no Hessian: the penalty's curvature always stays."""
        ones = np.ones((self.rows.n_columns, 1))
        lengths = self.rows.map(lambda block: block.X.squared().times(ones))[:, 0] + 1
        return min(1 + float((lengths @ self.curvature).max()) / least_curvature, UNBOUNDED)

    def _summed(self, factors: np.ndarray, direction: np.ndarray | None) -> np.ndarray:
        """The sum of the rows, each times its factors and its scores along any `direction`."""

        def add(sums: tuple[np.ndarray], block: Block) -> None:
            values = factors[block.start : block.start + len(block.y)].copy()
            if direction is not None:
                values *= block.changes(direction)
            block.X.add_transposed_times(values, sums[0][:-1])
            sums[0][-1] += values.sum(axis=0)

        shape = self.rows.n_columns + 1, factors.shape[1]
        return self.rows.reduce(lambda: (np.zeros(shape),), add)[0]
