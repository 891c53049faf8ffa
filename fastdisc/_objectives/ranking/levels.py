"""Finds the pairs of a ranking problem without listing them, by sorting each list by its targets.

A list is the rows of one query, and each row beats those of its list with a lower target. After
the sort, those are the rows from the list's start up to the first with its own target. With W_a
the total weight of the rows of target a, a list's pairs weigh the sum of W_a W_b over a > b.
"""

from __future__ import annotations

import numpy as np

from fastdisc._kernels.ranking.sweep import sort_lists


class Levels:
    """List k is the rows from `edges[k]` to `edges[k + 1]`; a level is its rows of one target.

    A place is a position after the sort: the row at place i is `order[i]`. The other arrays with
    an entry for each row are indexed by place.
    """

    def __init__(self, targets: np.ndarray, edges: np.ndarray) -> None:
        self.edges, self.sizes = edges, np.diff(edges)
        self.spans = np.column_stack([edges[:-1], edges[1:]])
        self.order = sort_lists(targets, self.spans)
        rising, is_new = targets.take(self.order), np.ones(len(targets), bool)
        np.not_equal(rising[1:], rising[:-1], out=is_new[1:])
        is_new[edges[:-1]] = True
        #: Each level's first place, and its length.
        self._firsts = np.flatnonzero(is_new)
        self._lengths = np.diff(self._firsts, append=len(targets))
        self._first_levels = self._firsts.searchsorted(edges)
        self.n_levels = np.diff(self._first_levels)
        self.level_start = self._firsts.repeat(self._lengths)
        numbers = np.arange(len(self._firsts)) - self._first_levels[:-1].repeat(self.n_levels)
        self.level = numbers.repeat(self._lengths)

    def pair_weights(self, weight: np.ndarray | None = None) -> np.ndarray:
        """Each list's sum, over its pairs, of the product of the two weights; None counts them."""
        totals = self._lengths if weight is None else np.add.reduceat(weight, self._firsts)
        before = np.cumsum(totals) - totals
        before -= before[self._first_levels[:-1]].repeat(self.n_levels)
        return np.add.reduceat(totals * before, self._first_levels[:-1])

    def spread(self, by_list: np.ndarray) -> np.ndarray:
        """Each list's value, at all of its places."""
        return by_list.repeat(self.sizes, axis=0)

    def by_row(self, by_place: np.ndarray) -> np.ndarray:
        values = np.empty_like(by_place)
        values[self.order] = by_place
        return values
