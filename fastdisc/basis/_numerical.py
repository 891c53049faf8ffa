"""Bases that are a fixed function of a row's numbers. A fit expands a block of rows at a time."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import validate_data

from fastdisc._rows.containers import as_storage, names_and_labels
from fastdisc._rows.expanded import ExpandedStorage, Expansion
from fastdisc._rows.frames.frame import Frame
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc.basis._base import Basis, Training, training_weights
from fastdisc.basis._parts import Numbers, Part, check_parts_fit
from fastdisc.basis._questions import Learning

_ROWS_PROBED, _MOST_VALUES_PROBED = 16, 1 << 20


class Numerical(Basis):
    """It learns nothing from the values of X, only its columns."""

    @property
    def _is_tabular(self) -> bool:
        return False

    @abstractmethod
    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        """Checks the arguments against the first rows and the names of the chosen columns."""

    @abstractmethod
    def _expand(self, X: np.ndarray) -> np.ndarray:
        """The chosen columns' expansion, C-ordered and finite. Raises `OutsideDomain`."""

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Learns the number and names of the columns.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted basis.
        """
        return super().fit(X, y)

    def _fit(
        self,
        X: Any,
        pool: Pool,
        sample_weight: Any,
        needs_reference: bool | frozenset[str],
        may_be_empty: bool = False,
    ) -> Self:
        if self._is_tabular or Frame.of(X) is not None:
            return super()._fit(X, pool, sample_weight, needs_reference, may_be_empty)
        storage = as_storage(X, pool, may_be_empty)
        training_weights(sample_weight, storage.shape[0])
        return self._fit_storage(storage, names_and_labels(X))

    def _fit_storage(self, storage: Storage, description: dict[str, np.ndarray]) -> Self:
        """Reads only the first few rows, so a source's first block will do."""
        draft = self._draft(storage.shape[1], description)
        draft._probe(storage, description.get("feature_names_in_"))
        return self._adopt(draft, draft.n_output_features_)

    def _learn(self, frame: Frame, training: Training) -> Learning[None]:
        self._probe(self._numbers(frame), _labels(frame))
        yield from ()

    def _probe(self, storage: Storage, labels: np.ndarray | None) -> None:
        columns, names = self.columns_, getattr(self, "feature_names_in_", None)
        expansion = Expansion(storage.shape[1], columns, labels, np.asarray, len(columns))
        n_probed = min(max(_MOST_VALUES_PROBED // len(columns), 1), _ROWS_PROBED)
        with np.errstate(all="ignore"):
            probe = ExpandedStorage(storage, expansion).read(slice(0, n_probed))
            self.n_output_features_ = self._width(probe, None if names is None else names[columns])

    def _numbers(self, frame: Frame) -> Storage:
        return frame.as_numbers(set(self._used().tolist()))

    def _used(self) -> np.ndarray:
        """The columns that must hold numbers."""
        return self.columns_

    def _width_of_parts(self) -> int:
        return super()._width_of_parts() if self._is_tabular else self.n_output_features_

    def _parts(self, frame: Frame) -> list[Part]:
        check_parts_fit(type(self).__name__, self.n_output_features_, frame.n_rows or 8)
        if not frame.n_rows:
            return [Numbers(np.empty(0))] * self.n_output_features_
        rows = MemoryRows(self._over(self._numbers(frame), _labels(frame)), Pool(1))
        return list(map(Numbers, rows.map(lambda block: block.X.dense()).T))

    def _as_in_fit(self, X: Any, pool: Pool) -> Any:
        if self._is_tabular:
            return X
        storage = as_storage(X, pool, used=set(self._used().tolist()))
        validate_data(self, X, reset=False, skip_check_array=True)
        return storage

    def _storage(self, X: Any, pool: Pool, may_be_empty: bool = False) -> Storage:
        if self._is_tabular:
            return super()._storage(X, pool, may_be_empty)
        return self._over(as_storage(X, pool, may_be_empty, set(self._used().tolist())))

    def _over(self, storage: Storage, labels: np.ndarray | None = None) -> ExpandedStorage:
        self._check_inputs(n_inputs := storage.shape[1])
        names, width = getattr(self, "feature_names_in_", labels), self.n_output_features_
        expansion = Expansion(n_inputs, self.columns_, names, self._checked, width)
        return ExpandedStorage(storage, expansion)

    def _checked(self, X: np.ndarray) -> np.ndarray:
        expanded = self._expand(X)
        self._check_width(expanded.shape[1])
        return expanded

    def _restored_width(self) -> int:
        """Also checks the arguments, which `_expand` trusts."""
        return self._width(np.zeros((1, len(self.columns_))), None)


def _labels(frame: Frame) -> np.ndarray | None:
    """For errors."""
    is_named = all(isinstance(label, str) for label in frame.labels)
    return np.array(frame.labels, dtype=object) if is_named else None
