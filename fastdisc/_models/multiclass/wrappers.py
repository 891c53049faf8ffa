"""Many classes from two-class models: one for each pair, or one for each class against the rest."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._inputs.labelled import label_rows
from fastdisc._inputs.labels import check_not_ids, encode_targets
from fastdisc._models.base.by_batches import Classifier, by_batches
from fastdisc._models.base.linear import LinearModel, probabilities
from fastdisc._models.base.model import Scorer, _ScoresNotFinite
from fastdisc._models.multiclass.decision_rules import ONE_VS_ONE, ONE_VS_REST, DecisionRule
from fastdisc._models.multiclass.two_class_fits import (
    Problem,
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


@dataclass(kw_only=True, eq=False, repr=False)
class _Multiclass(MetaEstimatorMixin, Classifier, LinearModel, ABC):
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
    def _problems(n_classes: int) -> list[Problem]: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits every model. If a fit fails or is interrupted, the estimator is left as it was."""
        self._check_estimator()
        self._check_one_label_a_row(y)
        fit = self._fit_own if _is_own(self.estimator) else self._fit_foreign
        models, attributes = fit(X, y, sample_weight)
        if all(hasattr(model, "converged_") for model in models):
            attributes["converged_"] = all(model.converged_ for model in models)
        attributes |= _stacked(models)
        self._set_fitted(estimators_=models, n_classes_=len(attributes["classes_"]), **attributes)
        return self

    def _fit_own(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[Any], dict[str, Any]]:
        self.estimator._check_source(X)
        n_jobs = self.estimator.n_jobs if self.n_jobs is None else self.n_jobs
        with Pool(n_jobs) as pool, np.errstate(all="ignore"):
            data = label_rows(self.estimator, X, y, sample_weight, self.class_weight, pool)
            problems = self._checked_problems(data.classes, data.rows.n_rows, data.width)
            with self._counting(len(problems)) as on_fit:
                return fit_in_place(self.estimator, data, problems, on_fit), data.attributes

    def _fit_foreign(self, X: Any, y: Any, sample_weight: Any) -> tuple[list[Any], dict[str, Any]]:
        if is_batched(X):
            raise ValueError(
                f"{type(self.estimator).__name__} is not one of fastdisc's classifiers, so it "
                "cannot be fitted from a stream or on Dask."
            )
        (X,) = indexable(X)
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if not n_rows:
            raise ValueError("X has no rows: found 0 sample(s) while a minimum of 1 is required.")
        targets = encode_targets(y, sample_weight, self.class_weight, n_rows)
        problems = self._checked_problems(targets.classes, n_rows, 0)
        with self._counting(len(problems)) as on_fit:
            models = fit_on_copies(self.estimator, X, targets, problems, self.n_jobs, on_fit)
        attributes = {"classes_": targets.classes}
        if (names := column_names(X)) is not None:
            attributes["feature_names_in_"] = names
        if hasattr(models[0], "n_features_in_"):
            attributes["n_features_in_"] = models[0].n_features_in_
        return models, attributes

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

    @staticmethod
    def _check_one_label_a_row(y: Any) -> None:
        shape: tuple[int, ...] = getattr(y, "shape", ())
        if len(shape) == 2 and shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got the shape {shape}. For several labels a row, put "
                "the estimator in sklearn.multiclass.OneVsRestClassifier."
            )

    def _checked_problems(self, classes: np.ndarray, n_rows: int, width: int) -> list[Problem]:
        self._rule(classes)
        count = self._count_problems(len(classes))
        size, memory = count * (_BYTES_PER_MODEL + _BYTES_PER_WEIGHT * width), machine_memory()
        if size > memory:
            raise ValueError(
                f"y has {len(classes):,} classes, whose {count:,} models would take about "
                f"{size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f} GB of memory. "
                "Use fewer classes or columns."
            )
        check_not_ids(len(classes), n_rows)
        return self._problems(len(classes))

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
        """A column of scores for each of `estimators_`."""
        return self._from_scores(X, np.ascontiguousarray)

    @by_batches
    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's merit under the rule; with two classes, one score, for `classes_[1]`."""
        check_is_fitted(self)
        merits, n_classes = self._rule(self.classes_).merits, len(self.classes_)
        if n_classes == 2:
            return self.two_class_scores(X)[:, 0]
        return self._from_scores(X, lambda scores: merits(scores, n_classes))

    @by_batches
    def predict(self, X: Any) -> np.ndarray:
        """The class that the rule chooses, or `reject_label`."""
        check_is_fitted(self)
        rule, labels = self._rule(self.classes_), self.classes_
        codes = self._from_scores(X, lambda scores: rule.choose(scores, len(labels)))
        return (_appended(labels, self.reject_label) if rule.rejects else labels)[codes]

    def _has_own_product(self) -> bool:
        check_is_fitted(self)
        return "coef_" in vars(self) and _is_own(self.estimators_[0])

    def _from_scores(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if not self._has_own_product():
            return finish(
                np.array([signed_scores(model, X) for model in self.estimators_], float).T
            )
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
        count = self._count_problems(len(self.classes_))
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


@dataclass(kw_only=True, eq=False, repr=False)
class OneVsOneClassifier(_Multiclass):
    """A two-class model for each pair of classes, fitted to those two classes' rows alone.

    Parameters
    ----------
    estimator : classifier
        Cloned for each pair, where it sees the earlier class as 0 and the later as 1. fastdisc's
        own estimators read the rows in place; any other gets a copy of them.
    rule : {"vote", "sum", "unanimous"}, default="vote"
        "vote" takes the class that wins most pairs, and breaks ties by summed scores. "sum" takes
        the highest summed score. "unanimous" takes the class that wins all its pairs, or rejects.
    reject_label : label or None, default=None
        What `predict` gives for a rejected row. It must not be one of the classes.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight, by its label in y.
    n_jobs : int or None, default=None
        Threads for fastdisc's estimators, where None follows the estimator's own `n_jobs`; joblib's
        workers for others.
    verbose : int, default=0
        Show a progress bar on standard error.

    Attributes
    ----------
    estimators_ : list
        One for each pair (i, j) of `itertools.combinations(range(n_classes_), 2)`.
    coef_, intercept_ : ndarray
        Around a linear model, a row for each of `estimators_`, positive for the class j.
    classes_, n_classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    converged_ : bool
        Whether every model converged, if the estimator tells.
    """

    _RULES = ONE_VS_ONE

    rule: str = "vote"

    @staticmethod
    def _count_problems(n_classes: int) -> int:
        return math.comb(n_classes, 2)

    @staticmethod
    def _problems(n_classes: int) -> list[Problem]:
        return [Problem(*pair) for pair in combinations(range(n_classes), 2)]

    def _check_estimator(self) -> None:
        super()._check_estimator()
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel or distance cannot be split by pairs of classes here. "
                "Use OneVsRestClassifier, or scikit-learn's OneVsOneClassifier."
            )


@dataclass(kw_only=True, eq=False, repr=False)
class OneVsRestClassifier(_Multiclass):
    """A two-class model for each class, against all the others. Two classes need only one.

    Parameters
    ----------
    estimator : classifier
        Cloned for each class, which it sees as 1, and the rest as 0.
    rule : {"argmax", "unique"}, default="argmax"
        "argmax" takes the highest score. "unique" takes the only positive one, or rejects.
    reject_label, class_weight, n_jobs, verbose
        As in `OneVsOneClassifier`.

    Attributes
    ----------
    estimators_, coef_, intercept_
        One entry for each class, or with two classes one for the second. The last two exist
        around a linear model.
    classes_, n_classes_, n_features_in_, feature_names_in_, converged_
        As in `OneVsOneClassifier`.
    """

    _RULES = ONE_VS_REST

    rule: str = "argmax"

    @staticmethod
    def _count_problems(n_classes: int) -> int:
        return 1 if n_classes == 2 else n_classes

    @staticmethod
    def _problems(n_classes: int) -> list[Problem]:
        return [Problem(None, code) for code in range(1 if n_classes == 2 else 0, n_classes)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    @by_batches
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each model's probability for its own class, scaled so that a row sums to 1."""
        if self._has_own_product():
            return self._from_scores(X, _normalised_sigmoids)
        if len(self.estimators_) == 1:
            return np.asarray(self.estimators_[0].predict_proba(X))
        own = np.column_stack([model.predict_proba(X)[:, 1] for model in self.estimators_])
        own[~own.any(axis=1)] = 1
        return own / own.sum(axis=1, keepdims=True)


def _normalised_sigmoids(scores: np.ndarray) -> np.ndarray:
    return probabilities(scores) if scores.shape[1] == 1 else softmax(log_expit(scores), axis=1)


def _is_own(estimator: Any) -> bool:
    """A user's subclass is not, since its methods may want the real X."""
    is_ours = type(estimator).__module__.startswith("fastdisc._models.")
    return is_ours and is_classifier(estimator) and not isinstance(estimator, _Multiclass)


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
