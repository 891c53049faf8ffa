"""The scikit-learn estimator that makes the same predictions from the expanded columns."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelBinarizer, PolynomialFeatures
from sklearn.svm import LinearSVC

from fastdisc.basis import Polynomial
from fastdisc.export._nodes import refusal
from fastdisc.export._plan import Link, Plan


def estimator_of(model: Any) -> Any:
    plan = Plan(model)
    if plan.needs_offset:
        raise refusal(
            f"{plan.name} to scikit-learn",
            "it was fitted with an offset, which no estimator there takes. SQL and ONNX do",
        )
    estimator = _quadratic(model) if plan.is_quadratic else _linear(plan)
    if plan.basis is not None:
        return Pipeline([*_expansion(plan), ("model", estimator)])
    return _with_columns_of(model, estimator)


def _fitted(estimator: Any, **attributes: Any) -> Any:
    vars(estimator).update(attributes)
    return estimator


def _with_columns_of(model: Any, estimator: Any) -> Any:
    """A wrapper leaves the check of names to its members, as it does for its own fits."""
    if hasattr(model, "feature_names_in_"):
        for each in (estimator, *getattr(estimator, "estimators_", ())):
            each.feature_names_in_ = model.feature_names_in_.copy()
    return estimator


def _expansion(plan: Plan) -> list[tuple[str, Any]]:
    basis, n_inputs = plan.basis, plan.model.n_features_in_
    if type(basis) is Polynomial and basis.columns_.tolist() == list(range(n_inputs)):
        options = {"interaction_only": basis.interaction_only, "include_bias": False}
        powers = PolynomialFeatures(basis.degree, **options).fit(np.zeros((1, n_inputs)))
        return [("basis", _with_columns_of(plan.model, powers))]
    import pandas as pd

    from fastdisc.export._sklearn.transformers import Transformers, call, side_by_side

    chains = map(Transformers(plan.labels).of_part, (part for part in plan.parts if part.width))
    return [("frame", call(pd.DataFrame)), ("basis", side_by_side(list(chains)))]


def _linear(plan: Plan) -> Any:
    coef, width = plan.weights.T, len(plan.weights)
    if plan.classes is None:
        return _fitted(LinearRegression(), coef_=coef[0], intercept_=0.0, n_features_in_=width)
    kind, classes = LinearSVC if plan.link is Link.NONE else LogisticRegression, plan.classes.copy()

    def classifier(rows: slice, classes: np.ndarray) -> Any:
        weights = {"coef_": coef[rows], "intercept_": plan.intercept[rows]}
        return _fitted(kind(), **weights, classes_=classes, n_features_in_=width)

    if not (plan.votes or plan.is_multilabel or plan.link is Link.SHARED_SIGMOIDS):
        return classifier(slice(None), classes)
    members = [classifier(slice(row, row + 1), np.array([0, 1])) for row in range(len(coef))]
    attributes = {"estimators_": members, "classes_": classes, "n_features_in_": width}
    if plan.votes:
        return _fitted(OneVsOneClassifier(kind()), **attributes, pairwise_indices_=None)
    if plan.is_multilabel and len(classes) == 1:
        raise refusal(f"{plan.name} to scikit-learn", "it would take the one label for a class")
    labels = np.ones((1, len(classes)), int) if plan.is_multilabel else np.arange(len(classes))
    binarizer = LabelBinarizer().fit(labels)
    return _fitted(OneVsRestClassifier(kind()), **attributes, label_binarizer_=binarizer)


def _quadratic(model: Any) -> Any:
    """It scores `log(prior) - (|(x - mean) @ rotation / sqrt(scaling)|^2 + sum(log(scaling))) / 2`.

    A covariance's eigenvectors lose their digits where the columns' scales differ widely, so the
    rotations are the model's own triangular factors instead, and a class's scalings are all equal.
    """
    width, priors = model.n_features_in_, model.priors_
    if not priors.all():
        raise refusal("QuadraticDiscriminantAnalysis to scikit-learn", "a class has the prior 0")
    scalings = np.exp(2 * (np.log(priors) - model._peaks) / width)
    return _fitted(
        QuadraticDiscriminantAnalysis(),
        classes_=model.classes_.copy(),
        means_=model.means_.copy(),
        priors_=model.priors_.copy(),
        scalings_=[np.full(width, own) for own in scalings],
        rotations_=[
            own.T * scale**0.5 for own, scale in zip(model._factors, scalings, strict=True)
        ],
        n_features_in_=width,
    )
