"""Logistic and softmax regression."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from fastdisc._inputs import arguments
from fastdisc._inputs.by_column import exempt_names
from fastdisc._inputs.device import chosen_device
from fastdisc._inputs.labelled import Labelled
from fastdisc._inputs.shares import Shares
from fastdisc._models.base.scoring import Probabilistic
from fastdisc._models.base.solver_classifier import SolverClassifier
from fastdisc._models.base.solver_results import solver_settings, warn_of_status
from fastdisc._models.inference import Summarised
from fastdisc._models.logistic.column_penalties import (
    ColumnPenalties,
    check_restored_scales,
    fitted_penalty,
    scale_attributes,
)
from fastdisc._models.logistic.strength import C_of, check_restored_Cs, is_auto
from fastdisc._objectives.penalty import Penalty
from fastdisc._training.result import GRADIENT_SOLVERS, SOLVERS, Settings, Status
from fastdisc.optimize._nonlinear_cg import BETAS, POLAK_RIBIERE

_ALIASES_OF_AUTO = ("liblinear", "sag", "saga")
_SEPARATIONS = {
    Status.SEPARATED: "The classes are separable, so without a penalty no finite weights are "
    "best; those returned separate the training rows.",
    Status.PARTLY_SEPARATED: "Some rows are perfectly separable from another class. The "
    "predictions are optimal, but without a penalty some weights have no best size.",
}


def l1_share(penalty: Any, l1_ratio: Any) -> float:
    """The L1 share of the penalty that the two arguments ask for together."""
    if penalty is not None:
        arguments.check_choice("penalty", penalty, ("l2", "l1", "elasticnet"))
    ratio = 0.0
    if l1_ratio is not None:
        ratio = arguments.check_number("l1_ratio", l1_ratio, 0, 1, "from 0 to 1")
    elif penalty == "elasticnet":
        raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1, got None.")
    # 0 is the default, and so contradicts nothing.
    if (penalty is None and ratio) or (penalty == "l1" and 0 < ratio < 1):
        raise ValueError(
            f"penalty={penalty!r} contradicts l1_ratio={l1_ratio!r}. Leave penalty out: "
            "l1_ratio and C say it all."
        )
    return 1.0 if penalty == "l1" else ratio


def checked_solver(model: Any, own: tuple[str, ...]) -> str:
    """Also refuses the values of scikit-learn's arguments that ask for another model."""
    if model.dual:
        raise ValueError("dual=True is not available. Leave it out: the model is the same.")
    if model.intercept_scaling != 1:
        raise ValueError("Leave intercept_scaling out: the intercept is never penalised.")
    solver = arguments.check_choice("solver", model.solver, own + _ALIASES_OF_AUTO)
    return solver if solver in own else "auto"


def check_takes_bounds(model: Any, solver: str) -> None:
    if model.bounds is not None and solver not in ("auto", "lbfgs"):
        raise ValueError(f"solver={solver!r} cannot fit within bounds. Use solver='auto'.")


def remedy_if_exempt(model: Any) -> str:
    """To end the advice on separable rows, which a finite C alone may not cure."""
    return "" if model.penalty_factor is None else ", and a penalty_factor above 0 for each column"


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegression(Summarised, Probabilistic, SolverClassifier):
    """Logistic regression for two classes, and softmax regression for more.

    Minimises the weighted sum of the rows' cross-entropies plus the penalty

        (l1_ratio |coef_|_1 + (1 - l1_ratio) |coef_|^2 / 2) / C

    The solver needs no scaling or centring of the columns. The penalty does depend on their units,
    unless you set `standardize`.

    Parameters
    ----------
    C : float or "auto", default=1.0
        The inverse of the penalty's strength; ``np.inf`` means no penalty. "auto" learns a C for
        each term from the rows, and sets `C_`; it cannot be combined with L1, `bounds` or a GPU.
    alpha : float or None, default=None
        The strength itself, ``1 / C``, as in scikit-learn 1.10; 0 means no penalty. Set C or alpha.
    l1_ratio : float, default=0.0
        From 0 (the L2 penalty) to 1 (L1). Above 0, some coefficients become exactly 0.
    penalty_factor : number, array, dict or None, default=None
        Multiplies the penalty of each column of `coef_`; 0 leaves a column unpenalised. Unlike
        glmnet's, the factors are never rescaled. A dict takes the names of terms or columns ("x0",
        "x1" and so on for an array): a column's entry overrides its term's, and the others keep 1.
    standardize : bool, default=False
        Penalise as if each numeric column had unit variance. `coef_` stays in X's units, and X is
        not copied. The variances follow the rows' weights, `class_weight` included, and cost a pass
        or two.
    bounds : (lower, upper), dict or None, default=None
        Limits on `coef_`, never on the intercept. Each side is None for no limit, a number, or an
        array over the columns or shaped like `coef_`; equal sides fix a weight. A dict gives such a
        pair by the name of a term or column, where "income" does not cover "income is missing".
        `solver` must be "auto" or "lbfgs".
    solver : {"auto", "lbfgs", "newton-cholesky", "newton-cg", "cg", "gd"}, default="auto"
        All reach the same model, so change this only to compare methods. "cg" is nonlinear
        conjugate gradient and "gd" gradient descent; "newton-cholesky" takes at most 10,000
        parameters. "liblinear", "sag" and "saga" are aliases of "auto", the one solver for
        ``l1_ratio > 0``.
    beta : {"polak-ribiere", "fletcher-reeves"}, default="polak-ribiere"
        For "cg": the formula for the last direction's share in the next.
    step : float or None, default=None
        For "gd": the textbook rule, which starts from zero and subtracts `step` times the gradient.
        That is a sum over the rows, so more rows or larger columns need a shorter step. None
        preconditions the gradient and searches along the line.
    tol : float, default=1e-8
        Bounds the estimated distance of the objective from its minimum, relative to the objective.
        The weights' error goes as its square root, so use 1e-14 to match published coefficients.
    max_iter : int, default=1000
        The most steps on the full data.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight, by its label. "balanced" gives every class the same total
        weight.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's, such as splines or categories; `coef_` is for those.
        With None, a frame that holds text, dates or missing cells is read by `Table()`.
    device : str or None, default=None
        "cuda" or "cuda:N" sends rows from the host to that GPU, through PyTorch or CuPy, which you
        import. None computes where X lies.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes and width.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples that steer the solver, and does not move the minimum. None is a fixed
        seed.
    penalty, dual, intercept_scaling
        For code written for scikit-learn. ``penalty=None`` means ``C=np.inf``, "l1" means
        ``l1_ratio=1``, and "elasticnet" and the default "l2" follow `l1_ratio`. Values that
        contradict each other or ask for another model are refused.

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
    C_ : ndarray
        With ``C="auto"``: the C of each column of `coef_`, in its own units.
        ``penalty_factor=1 / C_`` repeats the fit without the search.
    C_factor_ : float
        With ``C="auto"``: the power of 2 by which held-out rows scaled every C. `C_` includes it.
    C_ratios_ : ndarray
        With ``C="auto"``: each plain number's C over its group's, else 1. `C_` includes it.
    scale_ : ndarray
        With `standardize`: each column's standard deviation, or 1 for a level, a missing flag or a
        constant.
    uses_offset_, uses_shares_ : bool
        Set after a fit with an offset, which scoring then needs too; and after `fit_proba`.
    column_means_ : ndarray
        The weighted training mean of each column of `coef_`, from which `explain` measures.

    Notes
    -----
    With ``l1_ratio=1`` the probabilities are unique but the weights need not be: repeated columns
    can share a weight in any proportion, and an even number of classes can leave a column's weights
    free to shift together. Any `l1_ratio` below 1 settles them. With an L1 part, a column's weights
    do not sum to 0 over the classes.

    With three classes or more, only differences between the classes' weights affect the
    probabilities, so the bounds ``(0, None)`` on every class restrict nothing but the penalty. To
    fix a sign against a base class, give that class ``(0, 0)``.
    """

    C: float | str = 1.0
    alpha: float | None = None
    l1_ratio: float | None = 0.0
    penalty_factor: Any = None
    standardize: bool = False
    bounds: Any = None
    solver: str = "auto"
    beta: str = POLAK_RIBIERE
    step: float | None = None
    tol: float = 1e-8
    max_iter: int = 1000
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    device: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None
    penalty: str | None = "l2"
    dual: bool = False
    intercept_scaling: float = 1

    _fits_offset = True

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fits the model. If the fit fails or is interrupted, the estimator is left as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight. A weight of k acts as k copies of the row.
        offset : array of shape (n_rows,) or (n_rows, n_classes), optional
            A known part of each row's score. With two classes, one number is added to the second
            class's log-odds. The model then needs an offset whenever it scores.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, offset)

    def fit_proba(
        self,
        X: Any,
        shares: Any = None,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fits labels that are proportions or probabilities.

        The model is that of one copy of each row for each class, weighted by its share, but no
        copies are made.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        shares : array of shape (n_rows, n_classes) or (n_rows,)
            Each class's share of the row, or only the second class's. A row must sum to 1 within
            1e-4, and every class needs some share. A stream's batches hold the shares as their y.
        sample_weight : array of shape (n_rows,), optional
            Each row's weight, such as its number of trials.
        classes : sequence, optional
            The label of each column of `shares`; by default 0, 1 and so on. `classes_` is sorted.
        offset : array, optional
            As in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, Shares(shares, classes), sample_weight, offset)

    def _fit(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Self:
        from fastdisc._objectives.losses import cross_entropy

        penalty = self._penalty()
        settings = self._settings(penalty)
        device = chosen_device(self, X, not penalty.is_smooth, y, offset)
        problem = cross_entropy, penalty, settings, device, offset
        solution = self._fit_loss(X, y, sample_weight, *problem)
        remedies = "a finite C, such as C=1" + remedy_if_exempt(self), "lower C"
        warn_of_status(solution, settings, _SEPARATIONS, remedies)
        return self

    def _for_columns(self, data: Labelled, penalty: Penalty) -> tuple[Labelled, Penalty]:
        by_column, data = ColumnPenalties.of(self, data)
        penalty = by_column.for_rows(data.rows).at_strength(*self._strength())
        data = replace(data, attributes=data.attributes | scale_attributes(penalty, data))
        if not is_auto(self):
            return data, penalty
        from fastdisc._models.logistic.auto import with_learnt_penalty

        return with_learnt_penalty(self, data, penalty)

    def _fitted_penalty(self) -> Penalty:
        """That of the fit, over all the columns of `coef_`."""
        C, l1_ratio = self._strength()
        return fitted_penalty(self, getattr(self, "C_", C), l1_ratio)

    def _strength(self) -> tuple[float, float]:
        return C_of(self), l1_share(self.penalty, self.l1_ratio)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        check_restored_scales(self)
        check_restored_Cs(self)

    def _penalty(self) -> Penalty:
        return Penalty.of(*self._strength())

    def _needs_reference(self) -> Any:
        return bool(self.fit_intercept) and (
            math.isinf(C_of(self)) or exempt_names(self.penalty_factor)
        )

    def _settings(self, penalty: Penalty) -> Settings:
        solver = checked_solver(self, SOLVERS + GRADIENT_SOLVERS)
        beta = arguments.check_choice("beta", self.beta, BETAS)
        step = None if self.step is None else arguments.check_positive("step", self.step)
        if beta != POLAK_RIBIERE and solver != "cg":
            raise ValueError(f"beta is for solver='cg'; with solver={self.solver!r}, leave it out.")
        if step is not None and solver != "gd":
            raise ValueError(f"step is for solver='gd'; with solver={self.solver!r}, leave it out.")
        if not penalty.is_smooth and solver != "auto":
            raise ValueError(f"solver={solver!r} cannot fit an L1 penalty. Use solver='auto'.")
        check_takes_bounds(self, solver)
        return solver_settings(self, solver)._replace(beta=beta, step=step)
