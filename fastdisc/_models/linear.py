"""What every linear model shares: scores, predictions, and fits that are all or nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastdisc._kernels.algebra import times, winners
from fastdisc._models.design import design, fitted_design
from fastdisc._rows.inputs import column_names, not_finite_error
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import Block
from fastdisc._rows.storage import Storage

# Below this many values BLAS uses one thread, and setting up a pass costs more than the product.
_SMALL_INPUT = 8192
_SIGNS = np.array([-1.0, 1.0])


class _ScoresNotFinite(ArithmeticError):
    pass


class LinearModel(BaseEstimator):
    """`coef_` has a row for each output, or is a vector. An `intercept_` is optional."""

    basis: Any = None
    coef_: np.ndarray
    n_features_in_: int
    n_jobs: int | None

    def _from_scores(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish` of the scores, computed a block at a time."""
        coef, intercept = self.__dict__.get("coef_"), self.__dict__.get("intercept_", 0.0)
        if coef is None:
            check_is_fitted(self, "intercept_")
        elif (
            type(X) is np.ndarray
            and X.dtype.char in "df"
            and X.ndim == coef.ndim == 2
            and 0 < X.size <= _SMALL_INPUT
            and X.shape[1] == coef.shape[1]
            and "feature_names_in_" not in self.__dict__
            and "basis_" not in self.__dict__
        ):
            with np.errstate(all="ignore"):
                scores = X.dot(coef.T)
                scores += intercept
            if math.isfinite(np.vdot(scores, scores)):
                return finish(scores)

        def on_block(block: Block) -> np.ndarray:
            scores = product(block.X)
            scores += intercept
            if not np.isfinite(scores).all():
                raise _ScoresNotFinite
            return finish(scores)

        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            self._check_names(X)
            storage = fitted_design(self, X, pool)
            rows, product = MemoryRows(storage, pool), self._product(storage)
            try:
                return rows.map(on_block)
            except _ScoresNotFinite:
                raise not_finite_error(rows, column_names(X)) from None

    def _product(self, storage: Storage) -> Callable[..., np.ndarray]:
        """What multiplies the storage's blocks by the weights."""
        # A fit leaves coef_ in Fortran order, so this is no copy and a sparse row stays cheap.
        weights = np.require(np.atleast_2d(self.coef_).T, np.float64, ["C", "A", "W"])
        self._check_width(storage.shape[1], len(weights))
        return lambda X: times(X, weights)

    def _chunk(self, X: Any, pool: Pool, is_first: bool) -> tuple[Storage, dict[str, Any]]:
        """Like `design`, for partial_fit: a later chunk must have the first one's columns."""
        if is_first:
            return design(self, X, pool, may_be_empty=True)
        self._check_names(X)
        storage = fitted_design(self, X, pool, may_be_empty=True)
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
        known, given = getattr(self, "feature_names_in_", None), column_names(X)
        if known is None and given is None:
            return
        if known is not None and given is not None and sorted(known) == sorted(given):
            if not (moved := known != given).any():
                return
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Found {given[moved][:10].tolist()} in place of {known[moved][:10].tolist()}."
            )
        validate_data(self, X, reset=False, skip_check_array=True)

    def _set_fitted(self, X: Any, is_continued: bool = False, **attributes: Any) -> None:
        """Replaces every fitted attribute in one assignment, which Ctrl-C cannot split."""
        if not is_continued and (names := column_names(X)) is not None:
            attributes["feature_names_in_"] = names
        lasting = (
            ("basis_", "feature_names_in_", "metadata_", "n_features_in_") if is_continued else ()
        )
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

    def _check_restored(self, outputs_shape: tuple[int, ...], is_rest_sound: bool) -> None:
        width, coef_shape = self.n_features_in_, (*outputs_shape, self._expanded_width())
        if not (
            is_rest_sound
            and self.coef_.shape == coef_shape
            and self.coef_.dtype.kind == "f"
            and isinstance(getattr(self, "metadata_", {}), dict)
            and len(getattr(self, "feature_names_in_", range(width))) == width
        ):
            raise ValueError("its classes, columns and weights do not match")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(ClassifierMixin, LinearModel):
    classes_: np.ndarray
    intercept_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """`phi(X) @ coef_.T + intercept_`; with two classes, one score a row, for `classes_[1]`."""
        scores = self._from_scores(X, np.ascontiguousarray)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        codes = self._from_scores(X, winners)
        return self.classes_[codes]

    def _restore(self, state: dict[str, Any]) -> None:
        n_classes = len(self.classes_)
        n_outputs = 1 if n_classes == 2 else n_classes
        self._check_restored(
            (n_outputs,),
            self.classes_.ndim == 1
            and n_classes >= 2
            and self.intercept_.shape == (n_outputs,)
            and self.intercept_.dtype.kind == "f",
        )


def probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return expit(scores * _SIGNS)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    return log_expit(scores * _SIGNS) if scores.shape[1] == 1 else log_softmax(scores, axis=1)
