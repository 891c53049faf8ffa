"""What the wrappers share: fitting many two-class models, stacking them, and deciding by a rule."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._inputs.column_means import fitted_means
from fastdisc._inputs.label_matrix import is_label_matrix
from fastdisc._inputs.labelled import label_rows
from fastdisc._inputs.labels import Labels, check_not_ids, encode_targets
from fastdisc._models.base.by_batches import Classifier, by_batches
from fastdisc._models.base.linear import LinearModel
from fastdisc._models.base.model import Scorer, _ScoresNotFinite
from fastdisc._models.base.scoring import TopClasses
from fastdisc._models.base.top_classes import CHOICE, best_first
from fastdisc._models.multiclass.decision_rules import DecisionRule
from fastdisc._models.multiclass.shared_fits import fit_classes_together
from fastdisc._models.multiclass.two_class_fits import (
    ClassProblem,
    fit_in_place,
    fit_on_copies,
    signed_scores,
)
from fastdisc._rows.containers import column_names, machine_memory
from fastdisc._rows.matrices import BlockMatrix
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import is_batched

# Pairs are many, so a block's scores can be far larger than the block.
_MOST_SCORES = 1 << 19
# A fitted model's objects and history, and its weights there, stacked, and from the last fit.
_BYTES_PER_MODEL, _BYTES_PER_WEIGHT = 4096, 32

#: The class that becomes 0, or None for all the rest, and the class that becomes 1.
ClassPair = tuple[int | None, int]


@dataclass(kw_only=True, eq=False, repr=False)
class Wrapper(MetaEstimatorMixin, TopClasses, Classifier, LinearModel, ABC):
    _RULES: ClassVar[dict[str, DecisionRule]]
    estimator: Any = field(kw_only=False)
    rule: str
    reject_label: Any = None
    class_weight: dict[Any, float] | str | None = None
    n_jobs: int | None = None
    verbose: int = 0
    classes_: np.ndarray = field(init=False)
    estimators_: list[Any] = field(init=False)
    intercept_: np.ndarray = field(init=False)

    @staticmethod
    @abstractmethod
    def _count_problems(n_classes: int) -> int: ...

    @staticmethod
    @abstractmethod
    def _problems(n_classes: int) -> list[ClassPair]: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits every model. If a fit fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight, which goes to every model's fit.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_estimator()
        fit = self._fit_own if is_own(self.estimator) else self._fit_foreign
        fit = self._fit_label_matrix if is_label_matrix(y) else fit
        models, attributes = fit(X, y, sample_weight)
        constant = set(attributes.get("constant_labels_", ()))
        solved = [model for place, model in enumerate(models) if place not in constant]
        if all(hasattr(model, "converged_") for model in solved):
            attributes["converged_"] = all(model.converged_ for model in solved)
        attributes |= _stacked(models)
        self._set_fitted(estimators_=models, n_classes_=len(attributes["classes_"]), **attributes)
        return self

    def _fit_own(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[Any], dict[str, Any]]:
        self.estimator._check_source(X)
        with self._pool() as pool, np.errstate(all="ignore"):
            data = label_rows(self.estimator, X, y, sample_weight, self.class_weight, pool)
            problems = self._checked_problems(data.classes, data.rows.n_rows, data.width)
            with self._counting(len(problems)) as on_fit:
                found = dict(fit_classes_together(self.estimator, data, problems, on_fit))
                rest = {k: problem for k, problem in enumerate(problems) if k not in found}
                fitted = fit_in_place(self.estimator, data, list(rest.values()), on_fit)
            found |= zip(rest, fitted, strict=True)
            models = [found[k] for k in range(len(problems))]
            return models, data.attributes | fitted_means(X, data, len(models))

    def _pool(self) -> Pool:
        return Pool(self.estimator.n_jobs if self.n_jobs is None else self.n_jobs)

    def _fit_foreign(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[Any], dict[str, Any]]:
        if is_batched(X):
            raise ValueError(
                f"{type(self.estimator).__name__} is not one of fastdisc's classifiers, so it "
                "cannot be fitted from a stream or on Dask."
            )
        X, n_rows = indexed(X)
        targets = encode_targets(y, sample_weight, self.class_weight, n_rows)
        problems = self._checked_problems(targets.classes, n_rows, 0, targets)
        with self._counting(len(problems)) as on_fit:
            models = fit_on_copies(self.estimator, X, problems, self.n_jobs, on_fit)
        return models, {"classes_": targets.classes} | described(X, models[0])

    def _check_estimator(self) -> None:
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise TypeError(
                "estimator must be an instance of a classifier, such as LogisticRegression(), "
                f"got {self.estimator!r}."
            )
        factors = getattr(self.estimator, "class_weight", None)
        if isinstance(factors, Mapping) and not set(factors) <= {0, 1}:
            raise ValueError(
                f"The estimator's class_weight names {list(factors)}, but it only ever sees the "
                f"labels 0 and 1. Pass that class_weight to {type(self).__name__} instead."
            )

    def _fit_label_matrix(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[list[Any], dict[str, Any]]:
        raise ValueError(
            "y should be a 1d array, with one label a row. For a 0/1 matrix of several labels a "
            "row, use OneVsRestClassifier."
        )

    def _checked_problems(
        self, classes: np.ndarray, n_rows: int, width: int, labels: Labels | None = None
    ) -> list[ClassProblem]:
        self._rule(classes)
        self._check_room(len(classes), self._count_problems(len(classes)), width)
        check_not_ids(len(classes), n_rows)
        return [ClassProblem(*pair, classes, labels) for pair in self._problems(len(classes))]

    @staticmethod
    def _check_room(n_classes: int, count: int, width: int) -> None:
        size, memory = count * (_BYTES_PER_MODEL + _BYTES_PER_WEIGHT * width), machine_memory()
        if size > memory:
            raise ValueError(
                f"y has {n_classes:,} classes, whose {count:,} models would take about "
                f"{size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f} GB of memory. "
                "Use fewer classes or columns."
            )

    @contextmanager
    def _counting(self, total: int) -> Iterator[Callable[[], Any]]:
        if not arguments.check_count("verbose", self.verbose):
            yield lambda: None
            return
        from tqdm.auto import tqdm

        with tqdm(desc=type(self).__name__, total=total, unit="model") as bar:
            yield bar.update

    def _rule(self, classes: np.ndarray) -> DecisionRule:
        """Read at each call, so the rule can change without a new fit."""
        rule = self._RULES[arguments.check_choice("rule", self.rule, self._RULES)]
        label = self.reject_label
        if label is None and rule.rejects:
            raise ValueError(
                f"rule={self.rule!r} rejects ambiguous rows, so it needs a reject_label that is "
                "not one of the classes."
            )
        if label is not None and (np.ndim(label) or any(label == known for known in classes)):
            raise ValueError(f"reject_label must be one label outside the classes, got {label!r}.")
        return rule

    @by_batches
    def two_class_scores(self, X: Any) -> np.ndarray:
        """The score that each two-class model gives each row.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, len(estimators_))
            Positive for the model's class 1.
        """
        return self._from_scores(X, np.ascontiguousarray)

    @by_batches
    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's merit under the rule; with two classes, one score, for `classes_[1]`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Under "vote", the class's wins plus its summed scores squeezed to within 1/3 of 0. Under
            "sum", that sum. Under "unanimous", its lowest score against another class.
        """
        check_is_fitted(self)
        merits, n_classes = self._rule(self.classes_).merits, len(self.classes_)
        if n_classes == 2:
            return self.two_class_scores(X)[:, 0]
        return self._from_scores(X, lambda scores: merits(scores, n_classes))

    @by_batches
    def predict(self, X: Any) -> np.ndarray:
        """The class that the rule chooses, or `reject_label`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,)
            A label for each row.
        """
        check_is_fitted(self)
        rule, labels = self._rule(self.classes_), self.classes_
        codes = self._from_scores(X, lambda scores: rule.choose(scores, len(labels)))
        return (_appended(labels, self.reject_label) if rule.rejects else labels)[codes]

    @by_batches
    def _choices(self, X: Any, *, k: int, offset: Any = None) -> np.ndarray:
        def as_numbers(scores: np.ndarray) -> np.ndarray:
            return structured_to_unstructured(best_first(*self._ranking(scores), k))

        return unstructured_to_structured(self._outputs(X, as_numbers, offset), CHOICE)

    def _ranking(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        merits = self._rule(self.classes_).merits(scores, len(self.classes_))
        return merits, merits

    def _has_own_product(self) -> bool:
        check_is_fitted(self)
        return "coef_" in vars(self) and is_own(self.estimators_[0])

    def _separate_scores(self, X: Any) -> np.ndarray:
        return np.array([signed_scores(model, X) for model in self.estimators_], float).T

    def _count_models(self) -> int:
        return self._count_problems(len(self.classes_))

    def _from_scores(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if not self._has_own_product():
            return finish(self._separate_scores(X))
        if (scores := self._few_scores(X)) is not None:
            return finish(scores)
        step = math.ceil(_MOST_SCORES / len(self.coef_))

        def on_rows(product: Scorer, X: BlockMatrix) -> np.ndarray:
            scores = product(X)
            scores += self.intercept_
            if not np.isfinite(scores).all():
                raise _ScoresNotFinite
            return finish(scores)

        def on_block(product: Scorer, X: BlockMatrix) -> np.ndarray:
            parts = (slice(start, start + step) for start in range(0, X.n_rows or 1, step))
            return np.concatenate([on_rows(product, X.rows(rows)) for rows in parts])

        # Every model has the same columns and basis, so the one whose n_jobs applies reads X.
        reader = self.estimators_[0] if self.n_jobs is None else self
        return reader._by_blocks(X, lambda rows: partial(on_block, self._product(rows)), np.asarray)

    def _restore(self, state: dict[str, Any]) -> None:
        count = self._count_models()
        is_sound = (
            self.classes_.ndim == 1
            and hasattr(self.estimator, "fit")
            and self._is_description_sound()
            and len(self.estimators_) == count > 0
            and all(model.classes_.tolist() == [0, 1] for model in self.estimators_)
            and all(model.n_features_in_ == self.n_features_in_ for model in self.estimators_)
        )
        if not is_sound:
            raise ValueError("its classes and its two-class models do not match")
        if "coef_" in vars(self):
            intercept = self.intercept_
            self._check_restored(
                (count,), (intercept.shape, intercept.dtype.kind) == ((count,), "f")
            )

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        for name in ("allow_nan", "pairwise", "positive_only", "sparse"):
            setattr(tags.input_tags, name, getattr(inner, name))
        return tags


def is_own(estimator: Any) -> bool:
    """A user's subclass is not, since its methods may want the real X."""
    is_ours = type(estimator).__module__.startswith("fastdisc._models.")
    return is_ours and is_classifier(estimator) and not isinstance(estimator, Wrapper)


def indexed(X: Any) -> tuple[Any, int]:
    """X for an estimator that is not fastdisc's, and its number of rows."""
    (X,) = indexable(X)
    if not (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)):
        raise ValueError("X has no rows: found 0 sample(s) while a minimum of 1 is required.")
    return X, n_rows


def described(X: Any, model: Any) -> dict[str, Any]:
    """The attributes for X's columns, from such an estimator."""
    found = column_names(X), getattr(model, "n_features_in_", None)
    pairs = zip(("feature_names_in_", "n_features_in_"), found, strict=True)
    return {name: value for name, value in pairs if value is not None}


def _stacked(models: list[Any]) -> dict[str, np.ndarray]:
    """The weights of linear models, in the order that makes a sparse row cheap to score."""
    if not all(
        isinstance(getattr(model, "coef_", None), np.ndarray)
        and np.size(getattr(model, "intercept_", ())) == 1
        and hasattr(model, "decision_function")
        for model in models
    ):
        return {}
    return {
        "coef_": np.column_stack([model.coef_.ravel() for model in models]).T,
        "intercept_": np.hstack([model.intercept_ for model in models]).astype(float),
    }


def _appended(classes: np.ndarray, label: Any) -> np.ndarray:
    """The classes and then the label, as objects if a common type would change any of them."""
    extra = np.array([label])
    kinds = {classes.dtype.kind, extra.dtype.kind}
    if len(kinds) == 1 or kinds <= set("iuf"):
        joined = np.concatenate([classes, extra])
        if joined[:-1].tolist() == classes.tolist():
            return joined
    return np.fromiter([*classes, label], object)
