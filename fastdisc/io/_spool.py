"""Arrays set aside in a temporary file."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from fastdisc._rows import spool


class Spool(spool.Spool[list[np.ndarray]]):
    """Of lists of arrays, which the caller may change both after adding and after reading them."""

    def add(self, arrays: Iterable[np.ndarray]) -> None:
        own = [np.array(array, copy=self._room > 0 or None, order="C") for array in arrays]
        self.keep(own, sum(array.nbytes for array in own))

    def __getitem__(self, place: int) -> list[np.ndarray]:
        is_held = self._file is None
        return [
            np.require(own.copy() if is_held else own, None, "W")
            for own in super().__getitem__(place)
        ]
