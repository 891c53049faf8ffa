"""One-vs-rest for many labels a row: y is a 0/1 matrix, and each label is decided on its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs.column_means import fitted_means
from fastdisc._inputs.design import check_aligned, design
from fastdisc._inputs.label_matrix import as_label_matrix
from fastdisc._inputs.labelled import Labelled
from fastdisc._models.base.by_batches import by_batches
from fastdisc._models.multiclass.base import Wrapper, described, indexed, is_own
from fastdisc._models.multiclass.label_fits import LabelMatrix, LabelProblem
from fastdisc._models.multiclass.shared_fits import fit_together
from fastdisc._models.multiclass.two_class_fits import fit_in_place, fit_on_copies, signed_scores
from fastdisc._rows.containers import as_weights
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.stream import is_batched
from fastdisc._rows.targets import Targets

_Fitted = tuple[dict[int, Any], LabelMatrix, dict[str, Any]]


@dataclass(kw_only=True, eq=False, repr=False)
class ManyLabels(Wrapper):
    @property
    def multilabel_(self) -> bool:
        if "classes_" not in vars(self):
            raise AttributeError("multilabel_ is set by fit.")
        return "constant_labels_" in vars(self)

    def _fit_label_matrix(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[list[Any], dict[str, Any]]:
        self._check_independent()
        if is_batched(X):
            raise ValueError("For many labels a row, X must be in memory, or a memmap.")
        if self.class_weight is not None:
            raise ValueError(
                "For many labels a row, give class_weight to the estimator, which applies it to "
                "each label's 0 and 1."
            )
        check_aligned(X, y=y, sample_weight=sample_weight)
        fit = self._fit_own_labels if is_own(self.estimator) else self._fit_foreign_labels
        models, labels, attributes = fit(X, y, sample_weight)
        first, classes = next(iter(models.values()), None), np.arange(labels.Y.shape[1])
        width = np.size(getattr(first, "coef_", ())) or _width(attributes)
        constant = np.setdiff1d(classes, list(models))
        models |= {label: labels.constant_model(label, width, attributes) for label in constant}
        own = {"classes_": classes, "constant_labels_": constant, "sparse_output_": sp.issparse(y)}
        return [models[label] for label in classes], attributes | own

    def _labels(
        self, y: Any, sample_weight: Any, n_rows: int, width: int
    ) -> tuple[LabelMatrix, np.ndarray]:
        """With the labels that need a fit."""
        weight = None if sample_weight is None else as_weights(sample_weight, n_rows)
        if weight is not None and not weight.any():
            raise ValueError("sample_weight is zero for every row.")
        labels = LabelMatrix(as_label_matrix(y, n_rows), weight)
        if not (count := labels.Y.shape[1]):
            raise ValueError("y has no columns, so there is no label to fit.")
        self._check_room(count, count, width)
        return labels, np.setdiff1d(np.arange(count), labels.constant_labels())

    def _fit_own_labels(self, X: Any, y: Any, sample_weight: Any) -> _Fitted:
        with self._pool() as pool, np.errstate(all="ignore"):
            storage, attributes = design(self.estimator, X, pool, sample_weight)
            labels, wanted = self._labels(y, sample_weight, *storage.shape)
            rows = MemoryRows(storage, pool, Targets(weight=labels.weight))
            data = Labelled(rows, np.arange(2), storage.shape[1], None, attributes, rows)
            with self._counting(len(wanted)) as on_fit:
                models = dict(fit_together(self.estimator, data, labels, wanted, on_fit))
                rest = [label for label in wanted.tolist() if label not in models]
                problems = [LabelProblem(labels, label, storage) for label in rest]
                fitted = fit_in_place(self.estimator, data, problems, on_fit)
            means = fitted_means(X, data, len(wanted))
        return models | dict(zip(rest, fitted, strict=True)), labels, attributes | means

    def _fit_foreign_labels(self, X: Any, y: Any, sample_weight: Any) -> _Fitted:
        X, n_rows = indexed(X)
        labels, wanted = self._labels(y, sample_weight, n_rows, 0)
        if not len(wanted):
            raise ValueError("Every label is never or always set, so there is nothing to fit.")
        problems = [LabelProblem(labels, label) for label in wanted.tolist()]
        with self._counting(len(problems)) as on_fit:
            fitted = fit_on_copies(self.estimator, X, problems, self.n_jobs, on_fit)
        return dict(zip(wanted.tolist(), fitted, strict=True)), labels, described(X, fitted[0])

    def _check_independent(self) -> None:
        if self.rule != "argmax" or self.reject_label is not None:
            raise ValueError(
                "For many labels a row, each label is set where its own score is positive. Leave "
                "rule and reject_label out."
            )

    def _is_for_labels(self) -> bool:
        check_is_fitted(self)
        return self.multilabel_

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class or label; with two classes, one score, for `classes_[1]`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Positive where that class's model claims the row.
        """
        return self.two_class_scores(X) if self._is_for_labels() else super().decision_function(X)

    def predict(self, X: Any) -> Any:
        """The class that the rule chooses; for many labels, each label whose score is positive.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray or sparse matrix
            A label for each row; or a 0/1 matrix, which is CSR if y was sparse and X is in memory.
        """
        if not self._is_for_labels():
            return super().predict(X)
        flags = self._flags(X)
        if is_batched(X):
            return flags
        return (sp.csr_array(flags) if vars(self)["sparse_output_"] else flags).astype(np.int64)

    @by_batches
    def _flags(self, X: Any) -> np.ndarray:
        self._check_independent()
        return self._from_scores(X, lambda scores: (scores > 0).view(np.int8))

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The share of rows, by weight, that `predict` gets right: for many labels, all of them.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight in the score.
        offset : number or array, optional
            Added to the scores. A model that was fitted with an offset needs one; pass 0 for none.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        if self._is_for_labels() and is_batched(X):
            raise ValueError("For many labels a row, score needs X in memory.")
        return super().score(X, y, sample_weight, offset=offset)

    def _accuracy(self, predicted: Any, y: Any, sample_weight: Any) -> float:
        if y is None or not self.multilabel_:
            return super()._accuracy(predicted, y, sample_weight)
        Y, n_rows = as_label_matrix(y, predicted.shape[0]), predicted.shape[0]
        if Y.shape[1] != len(self.classes_):
            raise ValueError(f"y has {Y.shape[1]} labels, but the model has {len(self.classes_)}.")
        weight = None if sample_weight is None else as_weights(sample_weight, n_rows)
        return float(np.average((sp.csr_array(predicted) != Y).sum(axis=1) == 0, weights=weight))

    def _has_own_product(self) -> bool:
        if not self._is_for_labels():
            return super()._has_own_product()
        # The model of a constant label is always fastdisc's, so it tells nothing.
        fitted = np.setdiff1d(self.classes_, vars(self)["constant_labels_"])[:1]
        return "coef_" in vars(self) and all(is_own(self.estimators_[k]) for k in fitted)

    def _separate_scores(self, X: Any) -> np.ndarray:
        return self._by_label(X, lambda model: signed_scores(model, X), np.asarray)

    def _by_label(
        self, X: Any, of_model: Callable[[Any], np.ndarray], of_score: Callable[[Any], Any]
    ) -> np.ndarray:
        """A column from each model. A constant's does not read X, which need not be numbers."""
        constant = set(vars(self).get("constant_labels_", ()))
        columns = [
            of_score(model.intercept_) if label in constant else of_model(model)
            for label, model in enumerate(self.estimators_)
        ]
        return np.array(np.broadcast_arrays(*columns), float).T

    def _count_models(self) -> int:
        return len(self.classes_) if self.multilabel_ else super()._count_models()

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if self.multilabel_ and not (
            np.array_equal(self.classes_, np.arange(len(self.classes_)))
            and self.classes_.dtype.kind == "i"
            and np.isin(vars(self)["constant_labels_"], self.classes_).all()
            and isinstance(vars(self).get("sparse_output_"), bool)
        ):
            raise ValueError("its labels do not match its models")


def _width(attributes: dict[str, Any]) -> int:
    basis = attributes.get("basis_")
    return attributes.get("n_features_in_", 0) if basis is None else basis.n_output_features_
