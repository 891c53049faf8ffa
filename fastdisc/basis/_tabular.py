"""What the bases of a table share."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastdisc._rows.frames.columns import Column
from fastdisc._rows.frames.frame import Frame
from fastdisc.basis._base import Basis
from fastdisc.basis._parts import Part


def check_count(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise ValueError(f"{name} must be an integer from {least} to {most:,}, got {value!r}.")
    return int(value)


def is_rising(values: np.ndarray) -> bool:
    return values.ndim == 1 and bool(np.isfinite(values).all() and (values[1:] > values[:-1]).all())


def chosen(basis: Basis, frame: Frame) -> list[Column]:
    return [frame[place] for place in basis.columns_.tolist()]


class Joined(Basis):
    """The columns of `bases_`, side by side. Their columns are positions among its own."""

    bases_: list[Basis]

    def _parts(self, frame: Frame) -> list[Part]:
        return parts_of(self.bases_, frame.select(self.columns_))

    def _names(self, names: list[str]) -> list[str]:
        return names_of(self.bases_, names)


def parts_of(bases: Sequence[Basis], frame: Frame) -> list[Part]:
    return [part for basis in bases for part in basis._parts(frame)]


def names_of(bases: Sequence[Basis], names: list[str]) -> list[str]:
    return [name for basis in bases for name in basis._names([names[j] for j in basis.columns_])]
