"""Many two-class logistic fits that share each read of the rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastdisc._inputs import arguments
from fastdisc._inputs.labelled import Labelled
from fastdisc._inputs.labels import weigh_classes
from fastdisc._models.logistic.regression import LogisticRegression
from fastdisc._models.multiclass.two_class_fits import TWO_CLASSES, ClassProblem
from fastdisc._rows.source import RowSource

if TYPE_CHECKING:
    from fastdisc._objectives.many_labels import SharedLosses

# Arguments that may differ from their defaults in fits that share their passes.
_SHARED_ARGUMENTS = {"C", "alpha", "tol", "max_iter", "fit_intercept", "class_weight", "basis"}
_HARMLESS_ARGUMENTS = {"n_jobs", "random_state", "warm_start"}
# With fewer labels, less work, or fewer values for each weight, separate fits are as quick.
_LEAST_LABELS, _LEAST_WORK, _VALUES_PER_COLUMN = 4, 1 << 22, 20
# On narrow or very tall rows their own Hessians cost little, so only many fits gain by sharing.
_LEAST_COLUMNS, _MOST_ROWS_PER_COLUMN, _MANY_LABELS = 64, 1000, 24
_PASSES_FOR_AXES, _LEAST_CLASSES = 10, 8
# A group of labels holds about twenty arrays of its weights.
_MOST_WEIGHTS, _MOST_LABELS = 1 << 20, 256


class SharedProblems(Protocol):
    @property
    def totals(self) -> np.ndarray:
        """Each problem's weight of 0s and of 1s."""

    @property
    def share_of_rows(self) -> float:
        """The share of the rows that a problem has, on average."""

    def losses(self, rows: RowSource, factors: np.ndarray) -> SharedLosses:
        """`factors` multiply those weights."""


class _Classes(NamedTuple):
    #: Each problem's two classes. The first is -1 for all the rest.
    pairs: np.ndarray
    totals: np.ndarray

    @property
    def share_of_rows(self) -> float:
        return 1.0 if self.pairs.min() < 0 else 2 / (int(self.pairs.max()) + 1)

    def losses(self, rows: RowSource, factors: np.ndarray) -> SharedLosses:
        from fastdisc._objectives.many_labels import LabelLosses, PairLosses

        held = rows.random_access
        assert held is not None
        if self.pairs.min() >= 0:
            return PairLosses(held, self.pairs, factors)
        y = held.targets.y
        Y = sp.csr_array((np.ones(len(y), bool), y, np.arange(len(y) + 1)))
        return LabelLosses(rows, Y, factors)


def fit_classes_together(
    estimator: Any, data: Labelled, problems: list[ClassProblem], on_fit: Callable[[], Any]
) -> Iterator[tuple[int, Any]]:
    """As `fit_together`, for each class against the rest, or for each pair of classes."""
    # Sparse rows have no covariance to share, and their classes gain nothing.
    if data.rows.random_access is None or data.rows.is_sparse or len(data.classes) < _LEAST_CLASSES:
        return
    if not _is_plain_logistic(estimator):
        return
    pairs = np.array([(-1 if p.negative is None else p.negative, p.positive) for p in problems])
    by_class = data.rows.class_totals(len(data.classes))[1]
    totals = np.where(pairs < 0, by_class.sum() - by_class[pairs[:, 1:]], by_class[pairs])
    # A pass for a group of pairs then reads few classes, each for many of them.
    order = np.lexsort(pairs.T // math.isqrt(_MOST_LABELS))
    if (totals > 0).all():
        yield from fit_together(estimator, data, _Classes(pairs, totals), order, on_fit)


def fit_together(
    estimator: Any,
    data: Labelled,
    problems: SharedProblems,
    wanted: np.ndarray,
    on_fit: Callable[[], Any],
) -> Iterator[tuple[int, Any]]:
    """The problems that shared passes can solve, each with its fitted copy of the estimator."""
    from fastdisc._objectives import costs
    from fastdisc._objectives.covariance import Covariance
    from fastdisc._training.many_labels import LabelSolver

    rows, per_row = data.rows, len(wanted) * problems.share_of_rows
    if not (_is_plain_logistic(estimator) and _is_worth_sharing(data, per_row, problems)):
        return
    arguments.check_flag("warm_start", estimator.warm_start)
    penalty = estimator._penalty()
    settings, factors = estimator._settings(penalty), np.ones_like(problems.totals)
    if estimator.class_weight is not None:
        for k in wanted:
            factors[k] = weigh_classes(estimator.class_weight, TWO_CLASSES, problems.totals[k])
    if not (penalty.ridge and factors.all() and isinstance(estimator.fit_intercept, bool)):
        return
    has_axes = Covariance.cost_of_axes(rows) < _PASSES_FOR_AXES * costs.products(rows, int(per_row))
    losses = problems.losses(rows, factors)
    covariance = Covariance.of(rows, len(data.classes), settings.rng, has_axes)
    limits = settings.usable_tol, settings.max_iter, per_row >= _MANY_LABELS or rows.is_sparse
    solver = LabelSolver(losses, covariance, penalty.ridge, estimator.fit_intercept, *limits)
    largest = min(max(_MOST_WEIGHTS // data.width, _LEAST_LABELS), _MOST_LABELS)
    for group in np.array_split(wanted, math.ceil(len(wanted) / largest)):
        fits = solver.solve(group, np.diff(np.log(problems.totals[group] * factors[group]))[:, 0])
        for place in np.flatnonzero(fits.is_converged):
            model = clone(estimator)
            model._set_fitted(
                **data.attributes | {"classes_": TWO_CLASSES.copy()},
                coef_=fits.x[[place], :-1],
                intercept_=fits.x[[place], -1],
                n_iter_=model._step_count(fits.n_steps[place]),
                n_passes_=float(fits.n_passes[place]),
                history_=fits.history[place],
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


def _is_worth_sharing(data: Labelled, per_row: float, problems: SharedProblems) -> bool:
    """`per_row` problems have each row. A table's levels need a Hessian for each of them."""
    rows, width = data.rows, data.width
    is_large = rows.n_stored >= max(_LEAST_WORK / max(per_row, 1), _VALUES_PER_COLUMN * width)
    is_tall = rows.n_rows * problems.share_of_rows > _MOST_ROWS_PER_COLUMN * width
    is_wide = width >= _LEAST_COLUMNS and not is_tall
    is_shared = round(per_row) >= (_LEAST_LABELS if is_wide else _MANY_LABELS)
    return is_shared and is_large and not rows.matrix_type.has_collinear_columns
