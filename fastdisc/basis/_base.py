"""What every basis shares: choosing columns, refusing huge expansions, and the transformer API."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastdisc._rows.containers import as_storage, column_names, machine_memory
from fastdisc._rows.expanded import ExpandedStorage, Expansion
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage

_ROWS_PROBED, _MOST_VALUES_PROBED = 16, 1 << 20
# The weights, and the arrays like them that a fit needs.
_ROWS_OF_WORK = 24
_CHOOSE_FEWER = "Lower its size, or choose fewer columns with columns=."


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
            advice = (
                f"As a model's basis= it would not expand all {storage.shape[0]:,} rows at once."
            )
            _check_size(self, storage.shape[0], self.n_output_features_, advice)
            return MemoryRows(self._over(storage), pool).map(lambda block: block.X.dense())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None and known is None:  # sparse X can have billions of columns
            return np.array(self._names([f"x{j}" for j in self.columns_]), dtype=object)
        if input_features is None:
            input_features = known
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
        """Reads only the first few rows, so a source's first block will do."""
        n_inputs, draft = storage.shape[1], copy(self)
        columns = _positions(self.columns, n_inputs, names)
        chosen = ExpandedStorage(
            storage, Expansion(n_inputs, columns, names, np.asarray, len(columns))
        )
        n_probed = min(max(_MOST_VALUES_PROBED // len(columns), 1), _ROWS_PROBED)
        with np.errstate(all="ignore"):
            probe = chosen.read(slice(0, n_probed))
            width = draft._width(probe, None if names is None else names[columns])
        _check_size(self, _ROWS_OF_WORK, width, _CHOOSE_FEWER)
        draft.__dict__.pop("feature_names_in_", None)
        if names is not None:
            draft.feature_names_in_ = names
        draft.columns_, draft.n_features_in_, draft.n_output_features_ = columns, n_inputs, width
        self.__dict__ = draft.__dict__
        return self

    def _over(self, storage: Storage) -> ExpandedStorage:
        if (n_inputs := storage.shape[1]) != self.n_features_in_:
            raise ValueError(
                f"X has {n_inputs} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        names = getattr(self, "feature_names_in_", None)
        width = self.n_output_features_
        expansion = Expansion(n_inputs, self.columns_, names, self._checked, width)
        return ExpandedStorage(storage, expansion)

    def _checked(self, X: np.ndarray) -> np.ndarray:
        expanded = self._expand(X)
        self._check_width(expanded.shape[1])
        return expanded

    def _check_width(self, width: int) -> None:
        """Kernels trust the fitted width, which `set_params` or a user's function can break."""
        if width != self.n_output_features_:
            raise ValueError(
                f"{self!r} now gives {width} columns, but {self.n_output_features_} when fitted."
            )

    def _saved_state(self) -> dict[str, Any]:
        return {}

    def _restore(self, state: dict[str, Any]) -> None:
        names, width = getattr(self, "feature_names_in_", None), self.n_output_features_
        # A range costs nothing in a file, however long it is once listed.
        ranges = [value for value in vars(self).values() if isinstance(value, range)]
        if not (
            type(width) is int
            and self.columns_.dtype.kind == "i"
            and all(len(each) <= max(width, len(self.columns_)) for each in ranges)
            and np.array_equal(self.columns_, _positions(self.columns, self.n_features_in_, names))
            and self._restored_width() == width
        ):
            raise ValueError("its basis does not match its columns")
        _check_size(self, _ROWS_OF_WORK, width, _CHOOSE_FEWER)

    def _restored_width(self) -> int:
        """Also checks the arguments, which `_expand` trusts."""
        return self._width(np.zeros((1, len(self.columns_))), None)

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
    """Costs no more than the columns chosen, since sparse X can have billions."""
    chosen: range | list[int]
    try:
        if columns is None or isinstance(columns, slice):
            chosen = range(width)[columns or slice(None)]
        else:
            chosen = _listed(np.array(columns, dtype=object, ndmin=1).tolist(), width, names)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"columns={columns!r} does not suit X's {width:,} columns: {error}."
        ) from None
    if not chosen:
        raise ValueError(f"columns must choose one column or more, got {columns!r}.")
    if 8 * _ROWS_OF_WORK * len(chosen) > machine_memory():
        raise ValueError(
            f"A basis reads its columns densely, and {len(chosen):,} are too many for this "
            f"machine's {machine_memory() / 1e9:,.0f} GB of memory. Choose fewer with columns=."
        )
    if isinstance(chosen, range):
        return np.arange(chosen.start, chosen.stop, chosen.step)
    return np.array(chosen)


def _listed(items: list[Any], width: int, names: np.ndarray | None) -> list[int]:
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != width:
            raise ValueError(f"the mask has {len(items)} entries")
        return [place for place, item in enumerate(items) if item]
    known = {} if names is None else {name: place for place, name in enumerate(names)}

    def position(item: Any) -> int:
        if isinstance(item, str) and item in known:
            return known[item]
        if isinstance(item, Integral) and -width <= int(item) < width:
            return int(item) % width
        raise ValueError(f"there is no column {item!r}")

    return list(map(position, items))
