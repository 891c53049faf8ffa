"""The basis for a column whose cells are vectors."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastdisc._rows.frames.columns import Column
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.frames.vectors import vectors_of
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._numeric import Mean
from fastdisc.basis._parts import Numbers, Part
from fastdisc.basis._questions import Learning, Weight, ask_of, together
from fastdisc.basis._tabular import chosen


class Embedding(Basis):
    """Lists or arrays of numbers, all of one length, as the columns ``e[0]``, ``e[1]`` and so on.

    A missing cell takes the weighted training mean, as in `Numeric`. No single entry may be
    missing.

    Parameters
    ----------
    columns : names, positions, a slice or a mask
        The columns of X to use. Integers are positions.

    Attributes
    ----------
    means_ : list of arrays
        Each column's mean vector.
    had_missing_ : list of bool
        The columns that had a missing cell in training. Each gains a 0/1 column that marks them.
    """

    def __init__(self, columns: object) -> None:
        self.columns = columns

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        means = yield from together(
            ask_of(column, partial(_mean, vectors_of(column)[0].shape[1]), Mean.merge)
            for column in chosen(self, frame)
        )
        self.means_: list[np.ndarray] = [mean.value for mean in means]
        self.had_missing_: list[bool] = [mean.had_missing for mean in means]

    def _parts(self, frame: Frame) -> list[Part]:
        parts: list[Part] = []
        learnt = chosen(self, frame), self.means_, self.had_missing_
        for column, mean, has_flag in zip(*learnt, strict=True):
            block, is_missing = vectors_of(column, len(mean))
            if is_missing.any():
                known, block = block, np.tile(mean, (frame.n_rows, 1))
                block[~is_missing] = known
            parts += [Numbers(block[:, 0], block=block), *map(Numbers, block.T[1:])]
            parts += [Numbers(is_missing)] * bool(has_flag)
        return parts

    def _names(self, names: list[str]) -> list[str]:
        return [
            own
            for name, mean, flag in zip(names, self.means_, self.had_missing_, strict=True)
            for own in [f"{name}[{k}]" for k in range(len(mean))] + [f"{name} is missing"] * flag
        ]

    def _is_sound(self) -> bool:
        return all(mean.ndim == 1 and np.isfinite(mean).all() for mean in self.means_)


def _mean(length: int, column: Column, weight: Weight) -> Mean:
    block, is_missing = vectors_of(column, length)
    weight = np.ones(len(is_missing)) if weight is None else weight
    own, had_missing = weight[~is_missing], bool(weight[is_missing].any())
    # einsum converts a few values at a time, where a product would copy the block to float64.
    sums = np.einsum("i,ij->j", own, block, dtype=float, casting="unsafe")
    return Mean(sums / (own.sum() or 1), own.sum(), had_missing)
