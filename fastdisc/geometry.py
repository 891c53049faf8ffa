"""The surfaces of a fitted linear model: distances to them, and projections onto them."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from fastdisc._models.base.linear import LinearModel
from fastdisc._models.multiclass.wrappers import OneVsOneClassifier

__all__ = ["Hyperplane", "hyperplane"]

_ABOUT_ROWS = {"basis_", "column_labels_", "feature_names_in_", "n_features_in_", "n_jobs"}


class Hyperplane:
    """The points z where ``normal @ z + offset`` is 0; `hyperplane` makes one.

    The methods take the rows that the model takes. If it has a basis, they expand them first.

    Attributes
    ----------
    normal : array
        The weights, at their fitted length.
    offset : float
        The score at the origin.
    distance_from_origin : float
        Positive if the origin is on the side that `normal` points to.
    """

    def __init__(self, normal: np.ndarray, offset: float, attributes: dict[str, Any]) -> None:
        self.normal, self.offset = normal, offset
        length = scipy.linalg.norm(normal)
        if length == 0:
            raise ValueError("There is no surface: the weights that would define it are all 0.")
        self.distance_from_origin = offset / length
        self._distances = LinearModel()
        self._distances._set_fitted(
            **{key: attributes[key] for key in attributes.keys() & _ABOUT_ROWS},
            coef_=normal[None] / length,
            intercept_=self.distance_from_origin,
        )

    def signed_distance(self, X: Any) -> np.ndarray:
        """Each row's distance from the surface.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,)
            Positive on the side that `normal` points to.
        """
        return self._distances._from_scores(X, np.ascontiguousarray)[:, 0]

    def project(self, X: Any) -> np.ndarray:
        """The nearest point of the surface to each row.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, len(normal))
            Dense, and in the expanded columns if the model has a basis.
        """
        moves = np.outer(self.signed_distance(X), self._distances.coef_)
        basis = vars(self._distances).get("basis_")
        points = X if basis is None else basis.transform(X)
        dense = points.toarray() if sp.issparse(points) else np.asarray(points, np.float64)
        return np.subtract(dense, moves, out=moves)

    def __repr__(self) -> str:
        return f"Hyperplane(normal={self.normal!r}, offset={self.offset!r})"


def hyperplane(model: Any, i: Any = None, j: Any = None) -> Hyperplane:
    """A decision surface of a fitted linear model.

    Parameters
    ----------
    model : fitted estimator
        Any but QDA, which is not linear.
    i, j : label, optional
        The surface lies between these classes, with i on its positive side. With i alone it is
        where that class's own score is 0, which one-vs-one lacks. Leave both out for two classes or
        a ranker.

    Returns
    -------
    Hyperplane
        In the expanded columns, if the model has a basis.
    """
    check_is_fitted(model)
    parts = getattr(model, "estimators_", [model])
    if not all(hasattr(part, "coef_") for part in parts):
        raise ValueError(
            f"{type(parts[0]).__name__} has no hyperplane: it is not linear. For curved surfaces "
            "with a geometry, give a linear model a basis."
        )
    weights = np.vstack([_with_intercepts(part) for part in parts])
    first, second = _place(model, i), _place(model, j)
    if first is None and (second is not None or len(weights) > 1):
        raise ValueError(f"Name two classes as i and j, of {_class_list(model)}.")
    if first is not None and first == second:
        raise ValueError(f"i and j must be different classes, but both are {i!r}.")

    if len(weights) == 1:
        surface = -weights[0] if first == 0 else weights[0]
    elif isinstance(model, OneVsOneClassifier):
        if first is None or second is None:
            raise ValueError("One-vs-one has surfaces only between two classes: name j too.")
        pairs = list(combinations(range(len(model.classes_)), 2))
        pair = weights[pairs.index((min(first, second), max(first, second)))]
        surface = pair if first > second else -pair
    else:
        surface = weights[first] - (0 if second is None else weights[second])
    attributes = {"n_jobs": None} | vars(parts[0]) | vars(model)
    return Hyperplane(surface[:-1], float(surface[-1]), attributes)


def _with_intercepts(model: Any) -> np.ndarray:
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([coef, np.broadcast_to(getattr(model, "intercept_", 0.0), len(coef))])


def _class_list(model: Any) -> list[Any]:
    return np.asarray(getattr(model, "classes_", [])).tolist()


def _place(model: Any, label: Any) -> int | None:
    classes = _class_list(model)
    if label is not None and label not in classes:
        raise ValueError(f"{label!r} is not one of the model's classes, {classes}.")
    return None if label is None else classes.index(label)
