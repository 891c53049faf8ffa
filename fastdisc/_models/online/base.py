"""What the perceptron and stochastic gradient share: `fit`, `partial_fit` and their state."""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastdisc._inputs import arguments
from fastdisc._inputs.column_means import fitted_means
from fastdisc._inputs.design import finds_columns_by_name, fitted_design
from fastdisc._inputs.errors import bad_cell_error
from fastdisc._inputs.labelled import Labelled, labelled
from fastdisc._inputs.labels import chunk_classes, encode_known
from fastdisc._kernels.online.layout import MASS, N_STATISTICS, N_TOTALS, ROWS
from fastdisc._models.base.linear import LinearClassifier
from fastdisc._rows.chunked.source import WINDOW_BYTES
from fastdisc._rows.containers import column_names
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.source import RowSource
from fastdisc._rows.storage import Storage
from fastdisc._training.online.epochs import (
    Schedule,
    Stop,
    ValidationNotFinite,
    hold_out,
    run_epochs,
)
from fastdisc._training.online.learner import EVERY_COLUMN, Diverged, Learner, Rule
from fastdisc._training.progress import Progress
from fastdisc._warn import warn

# The last fit's table, the new one, the best so far, and two while regrouping or folding.
_COPIES_OF_TABLE = 5
_SORTED_STREAM = (
    f"The stream is sorted by label. Shuffling mixes only {WINDOW_BYTES >> 20} MB of rows at a "
    "time, so on a longer stream the model favours the last class. Mix the rows in the files, or "
    "use LogisticRegression, for which the order does not matter."
)


class OnlineClassifier(LinearClassifier, ABC):
    class_weight: Any
    early_stopping: bool
    max_iter: int
    random_state: Any
    shuffle: bool
    tol: float | None
    validation_fraction: float
    verbose: int
    warm_start: bool
    _learner: Learner
    _runs_on_dask = False

    @abstractmethod
    def _rule(self) -> Rule: ...

    @abstractmethod
    def _patience(self) -> tuple[int, int]:
        """The epochs and the mistakes that make a plateau."""

    @abstractmethod
    def _figures(self, total: float, n_rows: int, learner: Learner | None) -> dict[str, float]:
        """A record of a pass. It has no learner if reading every weight would cost too much."""

    @abstractmethod
    def _shortfall(self, stop: Stop, history: list[dict[str, float]]) -> str | None:
        """The warning for a fit that has stopped in this way, if it needs one."""

    @abstractmethod
    def _divergence(self) -> str:
        """The error for weights that overflowed on finite rows."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fits the model. If the fit fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        coef_init, intercept_init : array, optional
            The weights to start from.
        sample_weight : array of shape (n_rows,), optional
            Scales each row's update, which is not the same as repeating the row. Rows of weight 0
            are skipped.
        X_val, y_val : array, optional
            Rows to stop early by, in place of rows held out of X. They turn early stopping on.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_source(X)
        rule, schedule = self._rule(), self._schedule()
        seed = int(arguments.make_generator(self.random_state).integers(2**62))
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            data = labelled(self, X, y, sample_weight, pool, by_position=True)
            rows, classes = _suited(data.rows, rule), data.classes
            if schedule.shuffle and rows.is_hard_to_shuffle:
                warn(_SORTED_STREAM)
            learner = self._start(data, rule, coef_init, intercept_init)
            learner.seed = seed
            validation = _own_validation(X, X_val, y_val, classes, rows, data.attributes)
            if validation is None and self.early_stopping:
                rows, validation = _split(rows, self.validation_fraction, seed, len(classes))
            with (
                self._explaining(data.whole, X, validation),
                Progress(rows, type(self).__name__, bool(self.verbose)) as progress,
            ):
                learner, stop = run_epochs(
                    learner, rule, rows, schedule, validation, self._figures, progress.record
                )
                learner.check_finite()
            means = fitted_means(X, data, progress.passes)
        converged = stop is not Stop.OUT_OF_EPOCHS
        shortfall = self._shortfall(stop, progress.history)
        attributes = _attributes(learner, classes, progress, converged and not shortfall)
        self._set_fitted(coef_=learner.weights().T, **data.attributes | attributes | means)
        if shortfall:
            warn(shortfall, ConvergenceWarning)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns from each row once, in order, so shuffle sorted rows yourself.

        A refused chunk changes nothing. ``class_weight="balanced"`` and `early_stopping` are
        refused. On sparse rows a call costs only their non-zeros, but reading `coef_` or saving
        costs the model's full width, then and in the next call.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The new rows. The first call fixes a table's levels, unless `basis` is already fitted.
        y : array of shape (n_rows,)
            Their labels.
        classes : array, optional
            Every label that any chunk may hold. The first call needs it.
        sample_weight : array of shape (n_rows,), optional
            Scales each row's update.

        Returns
        -------
        self
            The fitted estimator.
        """
        rule, is_first = self._rule(), "classes_" not in vars(self)
        if arguments.check_flag("early_stopping", self.early_stopping):
            raise ValueError("partial_fit cannot stop early. Set early_stopping=False, or use fit.")
        classes = chunk_classes(classes, None if is_first else self.classes_)
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            storage, of_columns = self._chunk(X, y, sample_weight, pool, is_first)
            n_rows, n_columns = storage.shape
            targets = encode_known(y, sample_weight, self.class_weight, n_rows, classes).targets
            rows = _suited(MemoryRows(storage, pool, targets), rule)
            touched = storage.few_columns()
            with (
                self._explaining(rows, X),
                Progress(rows, type(self).__name__, False) as progress,
                self._resumed(len(classes), n_columns, rule, is_first).draft(touched) as learner,
            ):
                before, total = learner.n_rows, learner.learn(rule, rows)
                learner.check_finite(EVERY_COLUMN if touched is None else touched)
                progress.record(**self._figures(total, learner.n_rows - before, None))
                attributes = _attributes(learner, classes, progress, converged=False)
                if touched is None:
                    attributes["coef_"] = learner.weights().T
                self._set_fitted(is_continued=not is_first, **of_columns, **attributes)
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # A sparse chunk must not cost the model's width, so coef_ waits for its first reader.
            if name == "coef_" and "_learner" in vars(self):
                return vars(self).setdefault(name, self._learner.weights().T)
            return object.__getattribute__(self, name)

    def _product(self, storage: Storage) -> Callable[..., np.ndarray]:
        if "coef_" in vars(self) or storage.few_columns() is None:
            return super()._product(storage)
        self._check_width(storage.shape[1], len(self._learner.table))
        return self._learner.times

    def _schedule(self) -> Schedule:
        arguments.check_count("verbose", self.verbose)
        arguments.check_flag("early_stopping", self.early_stopping)
        fraction = self.validation_fraction
        arguments.check_number(
            "validation_fraction", fraction, 1e-300, 1 - 1e-16, "between 0 and 1"
        )
        tol = self.tol
        if tol is not None:
            tol = arguments.check_number("tol", tol, 0, sys.float_info.max, "None, or 0 or more")
        max_iter = arguments.check_count("max_iter", self.max_iter, least=1)
        shuffle = arguments.check_flag("shuffle", self.shuffle)
        return Schedule(max_iter, shuffle, tol, *self._patience())

    def _start(self, data: Labelled, rule: Rule, coef: Any, intercept: Any) -> Learner:
        classes, n_columns = data.classes, data.width
        is_warm = (
            arguments.check_flag("warm_start", self.warm_start)
            and np.array_equal(getattr(self, "classes_", ()), classes)
            and self._expanded_width() == n_columns
            and _table_features(vars(self)) == _table_features(data.attributes)
        )
        if is_warm and not rule.fit_intercept and self.intercept_.any():
            # The column centres learnt beside an intercept would bring it back, so they go too.
            is_warm, coef = False, self.coef_ if coef is None else coef
        learner = self._resumed(len(classes), n_columns, rule, is_first=not is_warm)
        learner = learner.copy() if is_warm else learner
        if coef is not None or intercept is not None:
            _set_weights(learner, coef, intercept, "_init")
        return learner

    def _resumed(self, n_classes: int, n_columns: int, rule: Rule, is_first: bool) -> Learner:
        """The learner to go on from. It follows any edit of coef_ or intercept_."""
        n_outputs = 1 if n_classes == 2 else n_classes
        learner = None if is_first else vars(self).get("_learner")
        if learner is not None and learner.suits(n_columns, n_outputs, rule):
            if np.array_equal(self.intercept_, learner.intercept()) and (
                "coef_" not in vars(self) or np.array_equal(self.coef_, learner.weights().T)
            ):
                return learner
            learner = learner.copy()
        else:
            copies = _COPIES_OF_TABLE * math.ceil(rule.n_fields(n_outputs) / n_outputs)
            arguments.check_weights_fit(n_columns, n_outputs, copies)
            learner = Learner.at_zero(n_columns, n_outputs, rule)
        if not is_first:
            _set_weights(learner, self.coef_, self.intercept_, "_")
        return learner

    @contextmanager
    def _explaining(
        self, rows: RowSource, X: Any, validation: RowSource | None = None
    ) -> Iterator[None]:
        try:
            yield
        except (Diverged, ValidationNotFinite):
            error = bad_cell_error(rows, column_names(X))
            if error is None and validation is not None:
                error = bad_cell_error(validation, column_names(X), "X_val")
            raise error or ValueError(self._divergence()) from None

    def _saved_state(self) -> dict[str, Any]:
        self.coef_  # noqa: B018  (a file always holds it)
        return vars(self._learner) if "_learner" in vars(self) else {}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore({})
        if not state:
            return
        self._learner = learner = Learner(**state)
        arrays, n_outputs = (learner.table, learner.bias, learner.totals), len(self.intercept_)
        n_statistics = learner.table.shape[-1] - n_outputs * (1 + learner.is_averaged)
        if not (
            type(learner.is_averaged) is bool
            and (learner.seed is None or (type(learner.seed) is int and 0 <= learner.seed < 2**62))
            and learner.table.ndim == 2
            and n_statistics in (0, N_STATISTICS)
            and all(part.dtype == np.float64 and part.flags.c_contiguous for part in arrays)
            and all(np.isfinite(part).all() for part in arrays)
            and (learner.bias.shape, learner.totals.shape) == ((2, n_outputs), (N_TOTALS,))
            and learner.totals[ROWS] >= 0
            and (learner.is_averaged or not learner.totals[MASS])
            and learner.weights().T.shape == self.coef_.shape
        ):
            raise ValueError("its training state does not match its weights")


def _suited(rows: RowSource, rule: Rule) -> RowSource:
    return rows.without_repeats() if rule.has_statistics else rows


def _attributes(
    learner: Learner, classes: np.ndarray, progress: Progress, converged: bool
) -> dict[str, Any]:
    return {
        "_learner": learner,
        "classes_": classes,
        "intercept_": learner.intercept(),
        "t_": learner.n_rows + 1.0,
        "n_iter_": len(progress.history),
        "n_passes_": progress.passes,
        "converged_": converged,
        "history_": progress.history,
    }


def _set_weights(learner: Learner, coef: Any, intercept: Any, suffix: str) -> None:
    """None keeps that part as it is."""
    parts = [learner.weights().T, learner.intercept()]
    for place, (name, given) in enumerate((("coef", coef), ("intercept", intercept))):
        if given is not None:
            values = np.array(given, dtype=float, ndmin=parts[place].ndim)
            if values.shape != parts[place].shape or not np.isfinite(values).all():
                raise ValueError(
                    f"{name}{suffix} must be finite and have the shape {parts[place].shape}, "
                    f"got the shape {np.shape(given)}."
                )
            parts[place] = values
    learner.set_weights(parts[0].T, parts[1])


def _split(
    rows: RowSource, fraction: float, seed: int, n_classes: int
) -> tuple[RowSource, RowSource]:
    """The rows to learn from, and those held out."""
    kept, held = hold_out(rows, fraction, seed)
    if not held.n_rows:
        raise ValueError("Early stopping needs a class of two rows or more, or X_val and y_val.")
    if not all(part.class_totals(n_classes)[1].any() for part in (kept, held)):
        raise ValueError(
            "Early stopping left no weight in the held-out rows, or none in the rest. Drop the "
            "rows of weight zero, or pass X_val and y_val."
        )
    return kept, held


def _table_features(attributes: Mapping[str, Any]) -> list[str] | None:
    """The same number of columns may stand for other levels."""
    basis = attributes.get("basis_")
    return basis.get_feature_names_out().tolist() if basis and basis._is_tabular else None


def _own_validation(
    X: Any, X_val: Any, y_val: Any, classes: np.ndarray, rows: RowSource, attributes: dict[str, Any]
) -> RowSource | None:
    if X_val is None and y_val is None:
        return None
    if X_val is None or y_val is None:
        raise ValueError("Pass both X_val and y_val, or neither.")
    try:
        storage = fitted_design(attributes, X_val, rows.pool)
        targets = encode_known(y_val, None, None, storage.shape[0], classes).targets
    except ValueError as error:
        raise ValueError(f"In X_val and y_val: {error}") from None
    names = [names.tolist() for names in map(column_names, (X, X_val)) if names is not None]
    is_moved = names[:1] != names[-1:] and not finds_columns_by_name(attributes, X_val)
    if storage.shape[1] != rows.n_columns or is_moved:
        raise ValueError(f"X_val must have the same {rows.n_columns} columns as X, in order.")
    return MemoryRows(storage, rows.pool, targets)
