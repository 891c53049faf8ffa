"""A two-class model for each column of a 0/1 matrix of labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastdisc._inputs.labelled import Labelled, Part
from fastdisc._inputs.labels import weigh_classes
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import Storage
from fastdisc._rows.targets import Targets
from fastdisc._warn import warn

#: The score of a label that is always set: the least whose probability rounds to 1.
CERTAIN = 37.0
_TWO_CLASSES = np.arange(2)
# Arguments that may differ from their defaults in fits that share their passes.
_SHARED_ARGUMENTS = {"C", "alpha", "tol", "max_iter", "fit_intercept", "class_weight", "basis"}
_HARMLESS_ARGUMENTS = {"n_jobs", "random_state", "verbose", "warm_start"}
# With fewer labels, less work, or fewer values for each weight, separate fits are as quick.
_LEAST_LABELS, _LEAST_WORK, _VALUES_PER_COLUMN = 4, 1 << 22, 20
_PASSES_FOR_AXES = 10
# A group of labels holds about twenty arrays of its weights.
_MOST_WEIGHTS, _MOST_LABELS = 1 << 20, 256


@dataclass(frozen=True)
class LabelMatrix:
    Y: sp.csr_array
    weight: np.ndarray | None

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
        model._set_fitted(False, **attributes | {"classes_": _TWO_CLASSES.copy()} | weights)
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
        attributes = data.attributes | {"classes_": _TWO_CLASSES.copy()}
        return Part(Labelled(rows, _TWO_CLASSES, data.width, None, attributes, rows))


def fit_together(
    estimator: Any,
    data: Labelled,
    labels: LabelMatrix,
    wanted: np.ndarray,
    on_fit: Callable[[], Any],
) -> Iterator[tuple[int, Any]]:
    """The labels that shared passes can solve, each with its fitted copy of the estimator."""
    from fastdisc._objectives import costs
    from fastdisc._objectives.covariance import Covariance
    from fastdisc._objectives.many_labels import LabelLosses
    from fastdisc._training.many_labels import LabelSolver

    rows = data.rows
    if not (_is_plain_logistic(estimator) and _is_worth_sharing(data, len(wanted))):
        return
    penalty = estimator._penalty()
    settings, factors = estimator._settings(penalty), np.ones_like(labels.totals)
    if estimator.class_weight is not None:
        for label in wanted:
            factors[label] = weigh_classes(
                estimator.class_weight, _TWO_CLASSES, labels.totals[label]
            )
    if not (penalty.ridge and factors.all() and isinstance(estimator.fit_intercept, bool)):
        return
    has_axes = Covariance.cost_of_axes(rows) < _PASSES_FOR_AXES * costs.products(rows, len(wanted))
    losses = LabelLosses(rows, labels.Y, factors)
    covariance = Covariance.of(rows, 2, settings.rng, has_axes)
    limits = settings.usable_tol, settings.max_iter
    solver = LabelSolver(losses, covariance, penalty.ridge, estimator.fit_intercept, *limits)
    largest = min(max(_MOST_WEIGHTS // data.width, _LEAST_LABELS), _MOST_LABELS)
    for group in np.array_split(wanted, math.ceil(len(wanted) / largest)):
        fits = solver.solve(group, np.diff(np.log(labels.totals[group] * factors[group]))[:, 0])
        for place in np.flatnonzero(fits.is_converged):
            model = clone(estimator)
            model._set_fitted(
                **data.attributes | {"classes_": _TWO_CLASSES.copy()},
                coef_=fits.x[[place], :-1],
                intercept_=fits.x[[place], -1],
                n_iter_=model._step_count(fits.n_steps[place]),
                n_passes_=float(fits.n_passes[place]),
                history_=[],
                route_=("shared-passes",),
                objective_=float(fits.value[place]),
                converged_=True,
            )
            on_fit()
            yield int(group[place]), model


def _is_plain_logistic(estimator: Any) -> bool:
    if type(estimator) is not LogisticRegression or isinstance(estimator.C, str):
        return False
    given, defaults = estimator.get_params(deep=False), LogisticRegression().get_params()
    return all(
        type(given[name]) is type(usual) and given[name] == usual
        for name, usual in defaults.items()
        if name not in _SHARED_ARGUMENTS | _HARMLESS_ARGUMENTS
    )


def _is_worth_sharing(data: Labelled, n_labels: int) -> bool:
    """A table's levels need a Hessian for each label."""
    rows = data.rows
    is_large = rows.n_stored >= max(_LEAST_WORK / max(n_labels, 1), _VALUES_PER_COLUMN * data.width)
    return n_labels >= _LEAST_LABELS and is_large and not rows.matrix_type.has_collinear_columns
