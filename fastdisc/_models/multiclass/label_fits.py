"""A two-class model for each column of a 0/1 matrix of labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._models.multiclass.two_class_fits import TWO_CLASSES
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import Storage
from fastdisc._rows.targets import Targets
from fastdisc._warn import warn

if TYPE_CHECKING:
    from fastdisc._objectives.many_labels import SharedLosses

#: The score of a label that is always set: the least whose probability rounds to 1.
CERTAIN = 37.0


@dataclass(frozen=True)
class LabelMatrix:
    Y: sp.csr_array
    weight: np.ndarray | None
    share_of_rows = 1.0

    @cached_property
    def _by_label(self) -> sp.csc_array:
        return self.Y.tocsc()

    def column(self, label: int) -> np.ndarray:
        Y, y = self._by_label, np.zeros(self.Y.shape[0], np.int32)
        y[Y.indices[Y.indptr[label] : Y.indptr[label + 1]]] = 1
        return y

    @cached_property
    def totals(self) -> np.ndarray:
        """Each label's weight where it is unset, and where it is set."""
        weight = np.ones(self.Y.shape[0]) if self.weight is None else self.weight
        of_set, is_counted = weight @ self.Y, (weight > 0).astype(float)
        # The rows are counted too, since the difference of two sums need not be exactly 0.
        has_unset = is_counted @ self.Y < is_counted.sum()
        of_unset = np.maximum(weight.sum() - of_set, weight.min(initial=np.inf, where=weight > 0))
        return np.column_stack([of_unset * has_unset, of_set])

    def losses(self, rows: RowSource, factors: np.ndarray) -> SharedLosses:
        from fastdisc._objectives.many_labels import LabelLosses

        return LabelLosses(rows, self.Y, factors)

    def constant_labels(self) -> np.ndarray:
        """Those that are never or always set, with a warning."""
        never, always = (np.flatnonzero(self.totals[:, side] == 0) for side in (1, 0))
        for labels, word in (never, "never"), (always, "always"):
            if len(labels):
                more = f" and {len(labels) - 10:,} more" * (len(labels) > 10)
                warn(
                    f"The labels {labels[:10].tolist()}{more} are {word} set in the training "
                    f"rows, so they are {word} predicted.",
                )
        return np.union1d(never, always)

    def constant_model(self, label: int, width: int, attributes: dict[str, Any]) -> Any:
        model, score = LogisticRegression(), CERTAIN if self.totals[label, 1] else -CERTAIN
        weights = {"coef_": np.zeros((1, width)), "intercept_": np.array([score])}
        model._set_fitted(False, **attributes | {"classes_": TWO_CLASSES.copy()} | weights)
        return model


class LabelProblem(NamedTuple):
    """One label, as a problem for `fit_in_place` or `fit_on_copies`."""

    labels: LabelMatrix
    label: int
    storage: Storage | None = None

    @property
    def description(self) -> str:
        return f"the label in column {self.label} of y, counting from 0"

    def targets(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.labels.column(self.label), self.labels.weight

    def part(self, data: Labelled, pool: Pool) -> Part:
        assert self.storage is not None
        rows = MemoryRows(self.storage, pool, Targets(*self.targets()))
        attributes = data.attributes | {"classes_": TWO_CLASSES.copy()}
        return Part(Labelled(rows, TWO_CLASSES, data.width, None, attributes, rows))
