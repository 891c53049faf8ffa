"""What every basis shares: choosing columns, refusing huge expansions, and the transformer API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastdisc._rows.expanded import ExpandedStorage
from fastdisc._rows.inputs import as_storage, column_names, machine_memory
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage

_ROWS_PROBED = 16
# The weights, and the arrays like them that a fit needs.
_ROWS_OF_WORK = 24


class Basis(TransformerMixin, BaseEstimator, ABC):
    """A basis learns nothing from the values of X, only its columns."""

    columns: Any
    columns_: np.ndarray
    n_features_in_: int
    n_output_features_: int

    @abstractmethod
    def _width(self, probe: np.ndarray, names: np.ndarray | None) -> int:
        """Checks the arguments against the first rows and the names of the chosen columns."""

    @abstractmethod
    def _expand(self, X: np.ndarray) -> np.ndarray:
        """The chosen columns' expansion, C-ordered and finite. Raises `OutsideDomain`."""

    @abstractmethod
    def _names(self, names: list[str]) -> list[str]: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        with Pool(1) as pool:
            return self._fit_storage(as_storage(X, pool), column_names(X))

    def transform(self, X: Any) -> np.ndarray:
        """The expanded rows, as a dense float64 array."""
        check_is_fitted(self)
        with Pool() as pool, np.errstate(all="ignore"):
            storage = as_storage(X, pool)
            validate_data(self, X, reset=False, skip_check_array=True)
            _check_size(
                self, storage.shape[0], self.n_output_features_, "Pass it as basis= instead."
            )
            return MemoryRows(self._over(storage), pool).map(lambda block: np.asarray(block.X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            input_features = (
                [f"x{j}" for j in range(self.n_features_in_)] if known is None else known
            )
        elif known is not None and not np.array_equal(known, input_features):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(input_features) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the {self.n_features_in_} columns, "
                f"got {len(input_features)}."
            )
        chosen = np.asarray(input_features, dtype=object)[self.columns_]
        return np.array(self._names(list(map(str, chosen))), dtype=object)

    def _fit_storage(self, storage: Storage, names: np.ndarray | None) -> Self:
        columns = _positions(self.columns, storage.shape[1], names)
        chosen = ExpandedStorage(storage, columns, names, np.asarray, len(columns))
        with np.errstate(all="ignore"):
            probe = chosen.read(slice(0, _ROWS_PROBED))
            width = self._width(probe, None if names is None else names[columns])
        _check_size(
            self, _ROWS_OF_WORK, width, "Lower its size, or choose fewer columns with columns=."
        )
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = names
        self.columns_, self.n_features_in_ = columns, storage.shape[1]
        self.n_output_features_ = width
        return self

    def _over(self, storage: Storage) -> ExpandedStorage:
        if storage.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {storage.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        names, width = getattr(self, "feature_names_in_", None), self.n_output_features_

        def expand(X: np.ndarray) -> np.ndarray:
            expanded = self._expand(X)
            if expanded.shape != (len(X), width):  # kernels trust the width
                raise ValueError(
                    f"{self!r} now gives {expanded.shape[1]} columns, but {width} when fitted."
                )
            return expanded

        return ExpandedStorage(storage, self.columns_, names, expand, width)

    def _saved_state(self) -> dict[str, Any]:
        return {}

    def _restore(self, state: dict[str, Any]) -> None:
        names = getattr(self, "feature_names_in_", None)
        if not np.array_equal(self.columns_, _positions(self.columns, self.n_features_in_, names)):
            raise ValueError("its basis does not match its columns")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _check_size(basis: Basis, n_rows: int, width: int, advice: str) -> None:
    if 8 * n_rows * width > machine_memory():
        count = f"{width:,}" if width < 10**18 else "over 1e18"
        raise ValueError(
            f"The basis {type(basis).__name__} has {count} columns, too many for this machine's "
            f"{machine_memory() / 1e9:,.0f} GB of memory. {advice}"
        )


def _positions(columns: Any, width: int, names: np.ndarray | None) -> np.ndarray:
    if columns is None:
        return np.arange(width)
    if not isinstance(columns, slice):
        known = {} if names is None else {name: place for place, name in enumerate(names)}
        given = np.atleast_1d(np.array(columns, dtype=object)).tolist()
        if unknown := [name for name in given if isinstance(name, str) and name not in known]:
            raise ValueError(f"columns names {unknown}, but X has no columns of those names.")
        columns = [known[item] if isinstance(item, str) else item for item in given]
    try:
        positions = np.arange(width)[columns]
    except (IndexError, TypeError) as error:
        raise ValueError(
            f"columns={columns!r} does not suit X's {width} columns: {error}."
        ) from None
    if positions.ndim != 1 or not len(positions):
        raise ValueError(f"columns must choose one column or more, got {columns!r}.")
    return positions
