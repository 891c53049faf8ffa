"""What a fitted model computes, in the terms that every target shares."""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._models import HOMES
from fastdisc.basis._base import known_labels, name_of
from fastdisc.export._bases import parts_of
from fastdisc.export._nodes import Cell, Part, Product, affine, refusal


class Link(Enum):
    """How scores become probabilities."""

    NONE = auto()
    #: Of one score, the sigmoid.
    SOFTMAX = auto()
    #: Each score's sigmoid, over their sum.
    SHARED_SIGMOIDS = auto()
    #: Each score's sigmoid, for a label of its own.
    SIGMOIDS = auto()


class Plan:
    """The scores are `intercept` plus the columns of `parts` times `weights`.

    There is a score for each class, or one for two. A ranker has one, and no classes.
    """

    #: Columns by scores.
    weights: np.ndarray
    intercept: np.ndarray

    def __init__(self, model: Any) -> None:
        self.name = name = type(model).__name__
        if name not in HOMES or not type(model).__module__.startswith("fastdisc."):
            raise refusal(name, "it is not one of fastdisc's own estimators")
        check_is_fitted(model)
        self.model, attributes = model, vars(model)
        self.basis, self.labels = attributes.get("basis_"), known_labels(attributes)
        self.classes: np.ndarray | None = attributes.get("classes_")
        self.is_multilabel = getattr(model, "multilabel_", False)
        self.needs_offset = "uses_offset_" in attributes
        self.is_quadratic = name == "QuadraticDiscriminantAnalysis"
        #: Whether the scores are instead those of pairs of classes, which vote.
        self.votes = False
        self.link = Link.SOFTMAX if hasattr(model, "predict_proba") else Link.NONE
        if "estimators_" in attributes:
            self._take_wrapper(model)
        elif self.is_quadratic:
            self._take_quadratic(model)
        else:
            self._take_linear(model)

    def _take_linear(self, model: Any) -> None:
        self.weights = np.array(model.coef_, float, ndmin=2).T
        self.intercept = np.zeros(self.weights.shape[1]) + getattr(model, "intercept_", 0)
        if not (np.isfinite(self.weights).all() and np.isfinite(self.intercept).all()):
            raise refusal(self.name, "its weights hold NaN or infinity")

    def _take_wrapper(self, model: Any) -> None:
        if not model._has_own_product():
            inner = type(model.estimator).__name__
            raise refusal(f"{self.name} around {inner}", "that is not a linear model of fastdisc's")
        rule, n_classes = model._rule(model.classes_), len(model.classes_)
        if rule.rejects:
            raise refusal(f"{self.name} with rule={model.rule!r}", "it rejects some rows")
        self._take_linear(model)
        if self.link is Link.SOFTMAX and (self.is_multilabel or n_classes > 2):
            self.link = Link.SIGMOIDS if self.is_multilabel else Link.SHARED_SIGMOIDS
        self.votes = model.rule == "vote" and n_classes > 2
        if model.rule == "sum" and n_classes > 2:  # a sum of linear scores is one too
            self.weights = rule.merits(self.weights, n_classes)
            self.intercept = rule.merits(self.intercept[None], n_classes)[0]

    def _take_quadratic(self, model: Any) -> None:
        """The columns are the squares of each class's whitened coordinates."""
        n_classes, width = model.means_.shape
        weights, peaks = np.repeat(np.eye(n_classes) / -2, width, axis=0), model._peaks
        self.weights = np.diff(weights) if n_classes == 2 else weights
        self.intercept = np.diff(peaks) if n_classes == 2 else peaks

    def check_no_votes(self, target: str) -> None:
        if self.votes:
            raise refusal(
                f"{self.name} with rule='vote' to {target}",
                "its votes are not linear. Use rule='sum', or to_sklearn",
            )

    def cell_at(self, place: int) -> Cell:
        name = name_of(place if self.labels is None else self.labels[place])
        if self._name_counts[name] > 1:
            raise refusal(f"the column {name!r}", "another has the same name. Rename one")
        return Cell(name, place, may_be_boolean=True)

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(map(name_of, () if self.labels is None else self.labels))

    @cached_property
    def parts(self) -> list[Part]:
        if self.basis is not None:
            return parts_of(self.basis, self.cell_at)
        cells = list(map(self.cell_at, range(self.model.n_features_in_)))
        if not self.is_quadratic:
            return list(map(Part, cells))
        parts = []
        for mean, factor in zip(self.model.means_, self.model._factors, strict=True):
            gaps = [affine((1, cell), plus=-own) for cell, own in zip(cells, mean, strict=True)]
            for count, row in enumerate(factor, 1):
                whitened = affine(*zip(row[:count], gaps[:count], strict=True))
                parts.append(Part(Product((whitened, whitened))))
        return parts

    def weighted_parts(self) -> list[tuple[Part, np.ndarray]]:
        """Each part that has any columns, with its rows of `weights`."""
        ends = np.cumsum([part.width for part in self.parts])
        pairs = zip(self.parts, np.split(self.weights, ends[:-1]), strict=True)
        return [(part, weights) for part, weights in pairs if part.width]
