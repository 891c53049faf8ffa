"""Bases side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from fastdisc._rows.expanded import OutsideDomain
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.targets import read_only
from fastdisc.basis._base import Basis, Training
from fastdisc.basis._numerical import Numerical
from fastdisc.basis._parts import Part
from fastdisc.basis._questions import Learning, together
from fastdisc.basis._tabular import names_of, parts_of


class Concat(Numerical):
    """Several bases side by side. `Polynomial(1)` among them keeps the columns as they are.

    Parameters
    ----------
    bases : list of bases
        Their columns come in this order.
    columns : names, positions, a slice or a mask, optional
        The columns of X that the members see. Their own positions then count among these.
    """

    bases_: list[Any]

    def __init__(self, bases: Sequence[Basis], *, columns: Any = None) -> None:
        self.bases = bases
        self.columns = columns

    @property
    def _is_tabular(self) -> bool:
        bases = vars(self).get("bases_", self.bases)
        is_list = isinstance(bases, list | tuple)
        return is_list and any(isinstance(basis, Basis) and basis._is_tabular for basis in bases)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learns what the basis needs from the rows, such as levels, means or knots.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The training rows.
        y : None
            Ignored.
        sample_weight : array of shape (n_rows,), optional
            Weighs the means, counts and quantiles. A level that occurs only at weight 0 is unseen.

        Returns
        -------
        self
            The fitted basis.
        """
        return Basis.fit(self, X, y, sample_weight)

    def _clones(self) -> list[Any]:
        is_list = isinstance(self.bases, list | tuple) and self.bases
        if not is_list or not all(isinstance(basis, Basis) for basis in self.bases):
            raise ValueError(f"bases must be a list of fastdisc's bases, got {self.bases!r}.")
        return list(map(clone, self.bases))

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        chosen = frame.select(self.columns_)
        self.bases_ = yield from together(own._fitting(chosen, training) for own in self._clones())
        self.n_output_features_ = sum(basis.n_output_features_ for basis in self.bases_)

    def _used(self) -> np.ndarray:
        return self.columns_[np.concatenate([basis._used() for basis in self.bases_])]

    def _parts(self, frame: Frame) -> list[Part]:
        return parts_of(self.bases_, frame.select(self.columns_))

    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        description = {} if names is None else {"feature_names_in_": names}
        storage = DenseStorage(probe)
        self.bases_ = [basis._fit_storage(storage, description) for basis in self._clones()]
        return sum(basis.n_output_features_ for basis in self.bases_)

    def _restored_width(self) -> int:
        is_list, n_inputs = isinstance(self.bases_, list) and self.bases_, len(self.columns_)
        if not is_list or not all(
            isinstance(basis, Basis) and basis.n_features_in_ == n_inputs for basis in self.bases_
        ):
            raise ValueError("its bases do not match its columns")
        return sum(basis.n_output_features_ for basis in self.bases_)

    def _expand(self, X: np.ndarray) -> np.ndarray:
        parts = []
        for basis in self.bases_:
            try:
                parts.append(basis._checked(read_only(X.take(basis.columns_, axis=1))))
            except OutsideDomain as error:
                error.column = None if error.column is None else basis.columns_[error.column]
                raise
        return np.hstack(parts)

    def _names(self, names: list[str]) -> list[str]:
        return names_of(self.bases_, names)
