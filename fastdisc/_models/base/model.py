"""What every model shares: checks on columns, scoring by blocks, and all-or-nothing fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastdisc._inputs.design import check_aligned, design, finds_columns_by_name, fitted_design
from fastdisc._inputs.errors import not_finite_error
from fastdisc._rows.containers import column_names, names_and_labels
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block
from fastdisc._rows.storage import Storage
from fastdisc._rows.stream import NamedArray, is_dask
from fastdisc.basis._base import known_labels

Scorer = Callable[[BlockMatrix], np.ndarray]
_LASTING = ("basis_", "column_labels_", "feature_names_in_", "metadata_", "n_features_in_")


class _ScoresNotFinite(ArithmeticError):
    pass


class Model(BaseEstimator):
    """Estimators are dataclasses, so one pickled before an argument existed has its default."""

    basis: Any = None
    n_features_in_: int
    n_jobs: int | None
    _runs_on_dask = _takes_basis = True
    #: Whether its scoring methods do.
    _takes_offset = False

    def _needs_reference(self) -> bool:
        """Whether it has an intercept and no penalty, which make a first level redundant."""
        return False

    def _check_source(self, X: Any) -> None:
        if not self._runs_on_dask and is_dask(X):
            raise ValueError(
                f"{type(self).__name__} cannot run on Dask. To bring the blocks to this process "
                "one at a time, yield them from an fd.Stream."
            )

    def _by_blocks(
        self,
        X: Any,
        scorer_for: Callable[[Storage], Scorer],
        finish: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """`finish` of each block's scores. `scorer_for` must check the storage's width."""

        def on_block(block: Block) -> np.ndarray:
            scores = scorer(block.X)
            if not np.isfinite(scores).all():
                raise _ScoresNotFinite
            return finish(scores)

        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            self._check_names(X)
            storage = fitted_design(vars(self), X, pool)
            rows, scorer = MemoryRows(storage, pool), scorer_for(storage)
            try:
                return rows.map(on_block)
            except _ScoresNotFinite:
                raise not_finite_error(rows, column_names(X)) from None

    def _chunk(
        self, X: Any, y: Any, sample_weight: Any, pool: Pool, is_first: bool
    ) -> tuple[Storage, dict[str, Any]]:
        """Like `design`, for partial_fit: a later chunk must have the first one's columns."""
        check_aligned(X, y=y, sample_weight=sample_weight)
        if is_first:
            return design(self, X, pool, sample_weight, is_partial=True)
        self._check_names(X)
        storage = fitted_design(vars(self), X, pool, may_be_empty=True)
        self._check_width(storage.shape[1], self._expanded_width())
        return storage, {}

    def _expanded_width(self) -> int:
        basis = vars(self).get("basis_")
        return self.n_features_in_ if basis is None else basis.n_output_features_

    def _check_width(self, n_columns: int, expected: int) -> None:
        if n_columns != expected:
            raise ValueError(
                f"X has {n_columns} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _check_names(self, X: Any) -> None:
        if finds_columns_by_name(vars(self), X):
            return
        known, given = known_labels(vars(self)), known_labels(names_and_labels(X))
        if known is not None and given is not None and Counter(known) == Counter(given):
            if not (moved := known != given).any():
                return
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Found {given[moved][:10].tolist()} in place of {known[moved][:10].tolist()}."
            )
        known, given = getattr(self, "feature_names_in_", None), column_names(X)
        if known is None and given is None:
            return
        if known is not None and given is not None and isinstance(X, NamedArray):
            raise ValueError(
                f"The columns differ from those of the fit: {sorted({*known} - {*given})[:10]} are "
                f"missing, and {sorted({*given} - {*known})[:10]} are new."
            )
        validate_data(self, X, reset=False, skip_check_array=True)

    def _set_fitted(self, is_continued: bool = False, **attributes: Any) -> None:
        """Replaces every fitted attribute in one assignment, which Ctrl-C cannot split."""
        lasting = _LASTING if is_continued else ()
        kept = {
            name: value
            for name, value in vars(self).items()
            if not name.endswith("_") or name in lasting
        }
        self.__dict__ = kept | attributes

    def _saved_state(self) -> dict[str, Any]:
        """What a model file must hold beside the fitted attributes."""
        return {}

    def _restore(self, state: dict[str, Any]) -> None:
        """Takes `_saved_state` back. Raises ValueError unless the file's parts fit together."""
        raise NotImplementedError

    def _is_description_sound(self) -> bool:
        """Whether a model file's metadata and column names are of the right form."""
        width = self.n_features_in_
        return (
            isinstance(getattr(self, "metadata_", {}), dict)
            and len(getattr(self, "feature_names_in_", range(width))) == width
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
