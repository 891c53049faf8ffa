"""What is known of each row beside its values. A new field is sliced and selected with the rest."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, since Numba compiles anew for writable arrays."""
    view = array.view()
    view.setflags(write=False)
    return view


class Targets(NamedTuple):
    """Each field has an entry for each row. A block always has `y` and `weight`."""

    #: Class numbers, as int32.
    y: Any = None
    weight: Any = None
    #: Added to the scores. This and `shares` are C-ordered float64, rows by outputs.
    offset: Any = None
    #: Soft labels: each class's share, or the second's of two. `y` is then the likeliest class.
    shares: Any = None

    @property
    def labels(self) -> np.ndarray:
        """What a loss compares the scores with."""
        return self.y if self.shares is None else self.shares

    @classmethod
    def usual(cls, n_rows: int) -> Targets:
        return cls(read_only(np.zeros(n_rows, np.int32)), read_only(np.ones(n_rows)))

    def take(self, rows: slice | np.ndarray, usual: Targets | None = None) -> Targets:
        """Those of some rows, read-only. `usual` supplies the fields that are None."""
        pairs = zip(self, usual or Targets(), strict=True)
        return Targets(*[other if own is None else read_only(own[rows]) for own, other in pairs])

    def filled(self) -> Targets:
        return self.take(slice(None), self.usual(len(self.y)))

    def shares_by_class(self) -> np.ndarray:
        shares = self.shares
        return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares

    def share_totals(self) -> np.ndarray:
        """Each class's weight, summed over its shares."""
        weight, shares = np.ones(len(self.y)) if self.weight is None else self.weight, self.shares
        totals = weight @ shares
        return np.append(weight @ (1 - shares), totals) if len(totals) == 1 else totals

    def relabelled(self, codes: np.ndarray, factors: np.ndarray | None) -> Targets:
        """As `RowSource.relabelled`, for the rows that stay.

        With an offset or shares, the classes that stay must keep their order.
        """
        y, is_kept = codes.astype(np.int32)[self.y], codes >= 0
        new = self._replace(y=y)
        if self.offset is not None and not is_kept.all():
            offset = np.ascontiguousarray(self.offset[:, is_kept])
            new = new._replace(offset=np.diff(offset) if offset.shape[1] == 2 else offset)
        if self.shares is None or (factors is None and is_kept.all()):
            return new.weighted(None if factors is None else factors[y])
        shares = self.shares_by_class()[:, is_kept] * (1 if factors is None else factors)
        sums = shares.sum(axis=1)
        shares = shares[:, shares.shape[1] == 2 :] / sums[:, None]
        return new._replace(shares=np.ascontiguousarray(shares)).weighted(sums)

    def merged(self, firsts: np.ndarray, kept: np.ndarray) -> Targets:
        """Those of the rows `kept`, each with the weight of all whose entry in `firsts` it is."""
        weight = np.bincount(firsts, self.weight)[kept].astype(float)
        new = self.take(kept)._replace(weight=weight)
        if self.shares is None:
            return new
        parts = self.shares.T if self.weight is None else self.shares.T * self.weight
        sums = np.column_stack([np.bincount(firsts, part)[kept] for part in parts])
        means = np.divide(sums, weight[:, None], out=new.shares.copy(), where=weight[:, None] > 0)
        return new._replace(shares=np.minimum(means, 1))

    def weighted(self, factors: np.ndarray | None) -> Targets:
        if factors is None:
            return self
        return self._replace(weight=factors if self.weight is None else self.weight * factors)
