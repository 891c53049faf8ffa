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
    """Each field has an entry for each row. None stands for the usual value; a block has none."""

    #: Class numbers, as int32.
    y: Any = None
    weight: Any = None

    @classmethod
    def usual(cls, n_rows: int) -> Targets:
        return cls(read_only(np.zeros(n_rows, np.int32)), read_only(np.ones(n_rows)))

    def take(self, rows: slice | np.ndarray, usual: Targets | None = None) -> Targets:
        """Those of some rows, read-only. `usual` supplies the fields that are None."""
        pairs = zip(self, usual or Targets(), strict=True)
        return Targets(*[other if own is None else read_only(own[rows]) for own, other in pairs])

    def filled(self) -> Targets:
        return self.take(slice(None), self.usual(len(self.y)))

    def weighted(self, factors: np.ndarray | None) -> Targets:
        if factors is None:
            return self
        return self._replace(weight=factors if self.weight is None else self.weight * factors)
