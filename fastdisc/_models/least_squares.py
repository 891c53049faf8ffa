"""Discrimination by regression on the classes' indicators."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastdisc._inputs import arguments
from fastdisc._models.base.solver_classifier import SolverClassifier
from fastdisc._models.base.solver_results import solver_settings, warn_of_status
from fastdisc._objectives.penalty import Penalty
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings, Solution, Status

if TYPE_CHECKING:
    from fastdisc._objectives.linear import LinearObjective

_LINKS = ("identity", "sigmoid")
_SEPARATIONS = {
    Status.SEPARATED: "The classes are separable, so without a penalty no finite weights are "
    "best; those returned separate the training rows.",
    Status.PARTLY_SEPARATED: "Some rows are perfectly separable from the rest, or are given up as "
    "wrong. The objective has settled, but without a penalty some weights have no best size.",
}
_REMEDIES = ("alpha above 0, such as alpha=1", "raise alpha")


@dataclass(kw_only=True, eq=False, repr=False)
class LeastSquaresClassifier(SolverClassifier):
    """Regresses each class's indicator on the columns, and predicts the highest score.

    Minimises half the weighted sum of ``(r - h(score))^2`` over rows and outputs, plus
    ``alpha |coef_|^2 / 2``, where r is one-hot. Columns need no scaling or centring. There is no
    `predict_proba`, since the outputs need not sum to 1.

    Parameters
    ----------
    alpha : float, default=0.0
        The strength of the L2 penalty. Large, wide data is slow without one.
    link : {"identity", "sigmoid"}, default="identity"
        The function h. Under "identity" a row far on the right side counts as an error too, and
        pulls the boundary. Under "sigmoid" it costs nothing, but the objective is not convex: the
        fit finds a stationary point, and needs a penalty to keep the weights from growing without
        limit.
    tol : float, default=1e-8
        Bounds the estimated decrease that is still possible, relative to the objective.
    max_iter : int, default=1000
        The most steps of descent on the full data.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight, by its label. "balanced" gives every class the same total
        weight.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's, such as splines or categories; `coef_` is for those.
        With None, a frame that holds text, dates or missing cells is read by `Table()`.
    warm_start : bool, default=False
        Start a descent from the last fit, if it had the same classes and width.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples that steer the solver, and does not move the minimum. None is a fixed
        seed.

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
    n_iter_ : ndarray of shape (1,)
        The steps of descent, or 1 if the first solution needed none.

    Notes
    -----
    Two classes have one output, whose threshold is 0: with the identity link, the score is the
    fitted indicator minus 1/2. scikit-learn's `RidgeClassifier` predicts the same classes at the
    same `alpha`, with coefficients twice as large.

    With three or more classes along a line, the middle one's score can be highest almost nowhere. A
    quadratic `basis` cures this masking, and so does `LogisticRegression`.

    With ``alpha=0`` and collinear columns, the normal equations give the shortest solution on
    standardised columns: twin columns get equal weights, and a constant column gets 0.
    """

    alpha: float = 0.0
    link: str = "identity"
    tol: float = 1e-8
    max_iter: int = 1000
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None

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
        from fastdisc._objectives.losses import SigmoidSquaredError, SquaredError

        alpha = arguments.check_number("alpha", self.alpha, 0, sys.float_info.max, "0 or more")
        is_linear = arguments.check_choice("link", self.link, _LINKS) == "identity"
        loss_type = (
            SquaredError if is_linear else partial(SigmoidSquaredError, is_penalised=alpha > 0)
        )
        settings = solver_settings(self, "auto")
        solution = self._fit_loss(X, y, sample_weight, loss_type, Penalty(alpha), settings)
        warn_of_status(solution, settings, _SEPARATIONS, remedies=_REMEDIES)
        return self

    def _needs_reference(self) -> bool:
        return bool(self.fit_intercept) and self.alpha == 0

    def _minimise(
        self,
        objective: LinearObjective,
        given: np.ndarray | None,
        settings: Settings,
        progress: Progress,
    ) -> Solution:
        solution = super()._minimise(objective, given, settings, progress)
        if not progress.history:
            progress.record(solution.value)
        return solution
