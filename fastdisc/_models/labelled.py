"""The one way from `fit`'s arguments to a source of labelled rows."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastdisc._models.arguments import check_weights_fit
from fastdisc._models.batch import explaining
from fastdisc._models.design import design
from fastdisc._models.targets import encode_targets
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import widened


@dataclass(frozen=True)
class Labelled:
    #: Expanded through any basis, with class numbers and weights, and with only `columns`.
    rows: RowSource
    classes: np.ndarray
    #: The expanded width, which is that of `coef_`.
    width: int
    #: None for all of them.
    columns: np.ndarray | None
    #: Fitted attributes that follow from the data alone.
    attributes: dict[str, Any]
    _X: Any
    _every_column: RowSource

    def explaining(self) -> AbstractContextManager[None]:
        """Turns `NotFinite` and `SquaresOverflow` into errors that name the cell or column."""
        return explaining(self._every_column, self._X, self.columns)

    def coef(self, weights: np.ndarray) -> np.ndarray:
        """From weights that are the columns of `rows` by outputs."""
        return widened(weights, self.columns, self.width).T


def labelled(
    estimator: Any, X: Any, y: Any, sample_weight: Any, pool: Pool, may_narrow: bool = False
) -> Labelled:
    """Follows the estimator's `basis` and `class_weight`.

    `may_narrow` is for the batch solver: it drops empty columns, and refuses too many.
    """
    storage, attributes = design(estimator, X, pool)
    class_weight = getattr(estimator, "class_weight", None)
    classes, codes, weight = encode_targets(y, sample_weight, class_weight, storage.shape[0])
    narrow, columns = storage, None
    if may_narrow:
        n_outputs = 1 if len(classes) == 2 else len(classes)
        check_weights_fit(storage.shape[1], n_outputs)
        narrow, columns = storage.narrowed(n_outputs)
    rows = MemoryRows(narrow, pool, codes, weight)
    every_column = rows if columns is None else MemoryRows(storage, pool)
    attributes["classes_"] = classes
    return Labelled(rows, classes, storage.shape[1], columns, attributes, X, every_column)
