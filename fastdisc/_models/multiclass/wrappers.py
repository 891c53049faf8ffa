"""Many classes from two-class models: one for each pair, or one for each class against the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.utils import get_tags

from fastdisc._models.base.by_batches import by_batches
from fastdisc._models.base.scoring import available_if, probabilities
from fastdisc._models.multiclass.base import ClassPair, Wrapper
from fastdisc._models.multiclass.decision_rules import ONE_VS_ONE, ONE_VS_REST
from fastdisc._models.multiclass.many_labels import ManyLabels


@dataclass(kw_only=True, eq=False, repr=False)
class OneVsOneClassifier(Wrapper):
    """A two-class model for each pair of classes, fitted to those two classes' rows alone.

    Parameters
    ----------
    estimator : classifier
        Cloned for each pair, where it sees the earlier class as 0 and the later as 1; its own
        `class_weight` and `priors` refer to those. fastdisc's estimators read the rows in place,
        and any other gets a copy.
    rule : {"vote", "sum", "unanimous"}, default="vote"
        "vote" takes the class that wins most pairs, and breaks ties by summed scores. "sum" takes
        the highest summed score. "unanimous" takes the class that wins all its pairs, or rejects. A
        score of exactly 0 is a win for neither class. `set_params` changes the rule without a new
        fit.
    reject_label : label or None, default=None
        What `predict` gives for a rejected row, which `score` counts as wrong. It must not be one
        of the classes. If its type does not mix with theirs, `predict` returns objects.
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
        The sorted labels and their number; the number of X's columns and any names.
    converged_ : bool
        Whether every model converged, if the estimator tells.
    basis_ : basis
        The estimator's basis, if it has one, learnt once from all the rows.

    Notes
    -----
    Another library's estimator, a `Pipeline` or a subclass is scored by its `decision_function`;
    failing that, by the difference of its two probabilities; failing that, by ``2 * predict - 1``.
    Such a wrapper cannot be given to `save` or `verify`.
    """

    _RULES = ONE_VS_ONE

    rule: str = "vote"

    @staticmethod
    def _count_problems(n_classes: int) -> int:
        return math.comb(n_classes, 2)

    @staticmethod
    def _problems(n_classes: int) -> list[ClassPair]:
        return list(combinations(range(n_classes), 2))

    def _check_estimator(self) -> None:
        super()._check_estimator()
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel or distance cannot be split by pairs of classes here. "
                "Use OneVsRestClassifier, or scikit-learn's OneVsOneClassifier."
            )


@dataclass(kw_only=True, eq=False, repr=False)
class OneVsRestClassifier(ManyLabels):
    """A two-class model for each class, against all the others. Two classes need only one.

    y may instead be a 0/1 matrix, dense or sparse, with a column for each label. A row can then
    have any number of labels, and `predict` gives such a matrix. X must then be in memory or a
    memmap; give any `class_weight` to the estimator, and leave `rule` out.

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
        As in `OneVsOneClassifier`. For many labels, `classes_` numbers the columns of y.
    multilabel_ : bool
        Whether y was a matrix.
    constant_labels_ : ndarray
        For many labels, those that were never or always set. They draw a warning, and score -37 or
        37.
    """

    _RULES = ONE_VS_REST

    rule: str = "argmax"

    @staticmethod
    def _count_problems(n_classes: int) -> int:
        return 1 if n_classes == 2 else n_classes

    @staticmethod
    def _problems(n_classes: int) -> list[ClassPair]:
        return [(None, code) for code in range(1 if n_classes == 2 else 0, n_classes)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    @by_batches
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each model's probability for its own class.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            With one label a row, scaled to sum to 1. With many, as they are.
        """
        if self._has_own_product():
            return self._from_scores(X, self._probabilities)
        if self.multilabel_:
            return self._by_label(X, lambda model: model.predict_proba(X)[:, 1], expit)
        if len(self.estimators_) == 1:
            return np.asarray(self.estimators_[0].predict_proba(X))
        own = np.column_stack([model.predict_proba(X)[:, 1] for model in self.estimators_])
        own[~own.any(axis=1)] = 1
        return own / own.sum(axis=1, keepdims=True)

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        if self.multilabel_:
            return expit(scores)
        return probabilities(scores) if scores.shape[1] == 1 else softmax(log_expit(scores), axis=1)

    def _ranking(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        merits = scores if self.multilabel_ else super()._ranking(scores)[0]
        return merits, self._probabilities(scores) if hasattr(self, "predict_proba") else merits

    @by_batches
    def _choices(self, X: Any, *, k: int, offset: Any = None) -> np.ndarray:
        choices = super()._choices(X, k=k, offset=offset)
        if hasattr(self, "predict_proba") and not self._has_own_product():
            # Another library's probabilities need not be the sigmoids of its scores.
            choices["value"] = np.take_along_axis(self.predict_proba(X), choices["code"], 1)
        return choices
