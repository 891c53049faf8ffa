"""What every linear model shares: its scores, and the checks on a saved one."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import iadd
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._models.base.by_batches import Classifier
from fastdisc._models.base.explanation import Explained
from fastdisc._models.base.few_rows import few_products
from fastdisc._models.base.model import Model, Scorer
from fastdisc._models.base.scoring import (
    HighestScore,
)
from fastdisc._rows.device.arrays import is_on_device
from fastdisc._rows.storage import Storage


class LinearModel(Explained, Model):
    """`coef_` has a row for each output, or is a vector. An `intercept_` is optional."""

    coef_: np.ndarray

    def _from_scores(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish` of the scores, computed a block at a time."""
        if (scores := self._few_scores(X)) is not None:
            return finish(scores)
        if "coef_" not in vars(self):
            check_is_fitted(self, "intercept_")
        intercept = vars(self).get("intercept_", 0.0)
        if is_on_device(X):
            from fastdisc._models.base.on_device import FINISHES

            if finish in FINISHES:
                return self._on_device(X, np.atleast_2d(self.coef_).T, intercept, FINISHES[finish])

        def scorer_for(storage: Storage) -> Scorer:
            product = self._product(storage)
            return lambda X: iadd(product(X), intercept)

        return self._by_blocks(X, scorer_for, finish)

    @np.errstate(all="ignore")
    def _few_scores(self, X: Any) -> np.ndarray | None:
        """None unless X is small, and its scores are finite."""
        if (coef := self.__dict__.get("coef_")) is None:
            return None
        if (scores := few_products(self, X, coef.T if coef.ndim == 2 else coef[:, None])) is None:
            return None
        scores += self.__dict__.get("intercept_", 0.0)
        return scores if math.isfinite(np.vdot(scores, scores)) else None

    def _on_device(self, X: Any, weights: np.ndarray, offsets: Any, finish: Any) -> Any:
        from fastdisc._models.base import on_device

        if "basis_" in vars(self):
            raise ValueError("A model with a basis cannot score on a device. Copy X to the host.")
        self._check_names(X)
        x = np.vstack([weights, np.broadcast_to(offsets, weights.shape[1])])
        return on_device.outputs(X, x, finish, lambda width: self._check_width(width, len(weights)))

    def _product(self, storage: Storage) -> Callable[..., np.ndarray]:
        """What multiplies the storage's blocks by the weights."""
        # A fit leaves coef_ in Fortran order, so this is no copy and a sparse row stays cheap.
        weights = np.require(np.atleast_2d(self.coef_).T, np.float64, ["C", "A", "W"])
        self._check_width(storage.shape[1], len(weights))
        return lambda X: X.times(weights)

    def _check_restored(self, outputs_shape: tuple[int, ...], is_rest_sound: bool) -> None:
        if not (
            is_rest_sound
            and self.coef_.shape == (*outputs_shape, self._expanded_width())
            and self.coef_.dtype.kind == "f"
            and self._is_description_sound()
        ):
            raise ValueError("its classes, columns and weights do not match")


class LinearClassifier(HighestScore, Classifier, LinearModel):
    """Its scores are `phi(X) @ coef_.T + intercept_`."""

    classes_: np.ndarray
    intercept_: np.ndarray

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
