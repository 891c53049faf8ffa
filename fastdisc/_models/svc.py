"""The linear support vector machine with the squared hinge."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Self

from fastdisc._inputs import arguments
from fastdisc._models.base.solver_classifier import SolverClassifier
from fastdisc._models.base.solver_results import solver_settings, warn_of_status
from fastdisc._objectives.penalty import Penalty

#: The values of scikit-learn's arguments that mean this model, and what to use for the others.
_ONLY = {
    "penalty": (("l2",), "For exact zeros, use LogisticRegression(l1_ratio=1)."),
    "loss": (("squared_hinge",), "For the plain hinge, use SGDClassifier(loss='hinge')."),
    "multi_class": (("ovr",), "For one joint model of all classes, use LogisticRegression."),
    "dual": (("auto", False), "Leave dual out: the model is the same."),
    "intercept_scaling": ((1,), "Leave it out: the intercept is never penalised."),
}


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVC(SolverClassifier):
    """A linear support vector machine; with more than two classes, each against the rest.

    Minimises the weighted sum of ``max(0, 1 - t * score)^2`` over rows and outputs, plus
    ``|coef_|^2 / (2 C)``, where t is +1 for the output's class and -1 for the rest. Columns need no
    scaling or centring. For probabilities, wrap it in scikit-learn's `CalibratedClassifierCV`.

    Parameters
    ----------
    C : float, default=1.0
        The inverse of the L2 penalty's strength. It must be finite.
    tol : float, default=1e-8
        Bounds the estimated distance of the objective from its minimum, relative to the objective.
    max_iter : int, default=1000
        The most steps on the full data.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight, by its label. "balanced" gives every class the same total
        weight. It applies in every output, also where the row is among the rest.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's, such as splines or categories; `coef_` is for those.
        With None, a frame that holds text, dates or missing cells is read by `Table()`.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes and width.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples that steer the solver, and does not move the minimum. None is a fixed
        seed.
    penalty, loss, dual, multi_class, intercept_scaling
        For code written for scikit-learn. Values that ask for another model are refused.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_columns)
        The weights. Two classes have a single row, which scores `classes_[1]`.
    intercept_ : ndarray
        One for each row of `coef_`.
    basis_ : basis
        The fitted basis, if there is one. Its `get_feature_names_out()` names the columns of
        `coef_`.
    n_features_in_, feature_names_in_
        The number of X's columns, and their names if it had any.
    objective_ : float
        The objective at the fitted weights.
    converged_ : bool
        Whether the fit is known to be within `tol` of the minimum. If not, it has warned.
    n_iter_ : ndarray of shape (1,)
        The steps taken on all the rows.
    n_passes_ : float
        How many times the fit read the data. Reading a sample counts as its share.
    route_ : tuple of str
        The starts, step rules and preconditioners that ran, in the order of their first use.
    history_ : list of dict
        The "objective", "passes" and "seconds" after each step.

    Notes
    -----
    Where C or the values are large and the classes are nearly separable, rows keep crossing the
    margin. A fit can then take thousands of passes, unless the rows are in memory and few beside
    the columns, with at most 4,000 support vectors. Such data, or 999999999 for "missing", can also
    put rows within rounding error of the margin, and the fit then warns that it cannot confirm
    `tol`.
    """

    C: float = 1.0
    tol: float = 1e-8
    max_iter: int = 1000
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None
    penalty: str = "l2"
    loss: str = "squared_hinge"
    dual: bool | str = "auto"
    multi_class: str = "ovr"
    intercept_scaling: float = 1

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the model. If the fit fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight. A weight of k acts as k copies of the row.

        Returns
        -------
        self
            The fitted estimator.
        """
        from fastdisc._objectives.losses import SquaredHinge

        limits = sys.float_info.min, sys.float_info.max
        C = arguments.check_number("C", self.C, *limits, "above 0 and finite")
        for name, (accepted, advice) in _ONLY.items():
            if (value := getattr(self, name)) not in accepted:
                raise ValueError(f"LinearSVC has no {name}={value!r}. {advice}")
        settings = solver_settings(self, "auto")
        solution = self._fit_loss(X, y, sample_weight, SquaredHinge, Penalty.of(C), settings)
        warn_of_status(solution, settings, {})
        return self

    def _step_count(self, n_steps: int) -> int:
        return n_steps
