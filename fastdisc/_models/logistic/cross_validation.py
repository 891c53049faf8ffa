"""Logistic regression with its penalty chosen by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastdisc._inputs import arguments
from fastdisc._inputs.by_column import exempt_names
from fastdisc._inputs.column_means import fitted_means
from fastdisc._inputs.device import chosen_device
from fastdisc._inputs.labelled import Labelled, Part, labelled
from fastdisc._inputs.labels import weigh_classes
from fastdisc._inputs.shares import Shares
from fastdisc._models.base.linear import LinearClassifier
from fastdisc._models.base.scoring import Probabilistic
from fastdisc._models.base.solver_results import solver_settings, warn_of_status
from fastdisc._models.inference import Summarised
from fastdisc._models.logistic import folds, strength
from fastdisc._models.logistic.choice import averaged, refitted, warn_at_an_end
from fastdisc._models.logistic.column_penalties import (
    ColumnPenalties,
    check_restored_scales,
    fitted_penalty,
    scale_attributes,
)
from fastdisc._models.logistic.regression import (
    check_takes_bounds,
    checked_solver,
    remedy_if_exempt,
)
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import machine_memory
from fastdisc._rows.device.arrays import is_on_device, to_host
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import is_batched
from fastdisc._training.progress import Progress
from fastdisc._training.result import SOLVERS, Settings, Status
from fastdisc._warn import warn

if TYPE_CHECKING:
    from fastdisc._models.logistic.fold_scores import Scoring
    from fastdisc._models.logistic.grid import GridFits, LogisticGrid

_SEPARATIONS = {
    Status.SEPARATED: "Some training rows are separable, so without a penalty, as with C=np.inf, "
    "no weights are best.",
    Status.PARTLY_SEPARATED: "Some rows are perfectly separable from another class, so without "
    "a penalty, as with C=np.inf, some weights have no best size.",
}


class _Tested(NamedTuple):
    fits: GridFits
    scores: np.ndarray


@dataclass(kw_only=True, eq=False, repr=False)
class LogisticRegressionCV(Summarised, Probabilistic, LinearClassifier):
    """`LogisticRegression`, with C and l1_ratio chosen by cross-validation.

    Each score is that of a separate `LogisticRegression` fitted to the fold's training rows. A tie
    goes to the earliest of `Cs`, then of `l1_ratios`, and a score of NaN is never chosen.

    Parameters
    ----------
    Cs : int or list of float, default=10
        The values of C to try, or how many (up to 10,000) from 1e-4 to 1e4 in equal ratios. A list
        may hold ``np.inf``.
    alphas : int, list of float or None, default=None
        The same grid as ``1 / Cs``, as in scikit-learn 1.10. Set Cs or alphas.
    l1_ratios : list of float, default=(0.0,)
        The L1 penalty's shares to try, from 0 to 1.
    cv : int, splitter or list of (train, test), default=5
        A number gives stratified folds. Streams and Dask take only a number, and test row i in fold
        ``i % cv``. Those folds are not stratified, and do not suit labels that repeat with that
        period.
    scoring : str, callable or None, default="neg_log_loss"
        Any scikit-learn scorer; None is "accuracy". `score` uses it too. One pass scores a fold's
        whole grid by "neg_log_loss", "neg_brier_score", "accuracy" or "balanced_accuracy". Any
        other scorer is called for each fit on a copy of the test rows, and is refused for streams,
        Dask and `fit_proba`.
    refit : bool, default=True
        Fit all rows at the best mean score. If False, average each fold's best model. Such an
        average has no `summary` or `leave_one_out`.
    solver : {"auto", "lbfgs", "newton-cholesky", "newton-cg"}, default="auto"
        "liblinear", "sag" and "saga" are aliases of "auto", the one solver for an L1 penalty.
    penalty_factor, standardize, bounds
        As in `LogisticRegression`. Each fold is standardised by its own training rows.
    class_weight : dict, "balanced" or None, default=None
        Weighs the fits but not the scores, and may not be 0. "balanced" is worked out from each
        fold's training rows.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        As in `LogisticRegression`. It is learnt once from all the rows, so its means, knots and
        pooled levels have seen the test folds' X.
    tol, max_iter, fit_intercept, device, n_jobs, verbose, random_state
        As in `LogisticRegression`, for each fit.
    penalty, dual, intercept_scaling, use_legacy_attributes
        For code written for scikit-learn. Values that ask for something else are refused.

    Attributes
    ----------
    classes_, coef_, intercept_, basis_, n_features_in_, feature_names_in_
        The final model, as in `LogisticRegression`.
    C_, alpha_, l1_ratio_ : float
        The chosen values; without `refit`, the means of each fold's best.
    Cs_, alphas_, l1_ratios_ : ndarray
        The grid, in the order given.
    scores_, n_iter_ : ndarray of shape (folds, l1_ratios, Cs)
        Each fit's test score, and its steps.
    coefs_paths_ : ndarray of shape (folds, l1_ratios, Cs, len(coef_), columns + fit_intercept)
        Each fit's weights, with any intercept last. A grid for which this would take over half of
        the memory is refused.
    objective_ : float
        The objective on all rows, at `C_`, `l1_ratio_` and the fitted weights.
    scale_, uses_offset_, uses_shares_, column_means_
        As in `LogisticRegression`.
    converged_ : bool
        Whether every fit converged.
    n_passes_, history_, route_
        As in `LogisticRegression`, over all the fits. Each step in `history_` also has its fit's
        "C", "l1_ratio" and "fold", which is -1 for the refit.

    Notes
    -----
    `fit` warns if the best of three or more `Cs` is the smallest or the largest, since a better one
    may lie beyond it. It does not if that C is infinite or removes every weight, or if the score
    has levelled off to within 1e-4 of its range.

    A fold whose training rows lack a class is fitted without it, with a warning, and gives it an
    intercept of -1e30. That is an error with `bounds`, with ``refit=False``, or if only one class
    is left.
    """

    Cs_: np.ndarray = field(init=False)
    l1_ratios_: np.ndarray = field(init=False)
    scores_: np.ndarray = field(init=False)

    Cs: Any = 10
    alphas: Any = None
    l1_ratios: Any = (0.0,)
    cv: Any = 5
    scoring: Any = "neg_log_loss"
    refit: bool = True
    penalty_factor: Any = None
    standardize: bool = False
    bounds: Any = None
    solver: str = "auto"
    tol: float = 1e-8
    max_iter: int = 1000
    fit_intercept: bool = True
    class_weight: dict[Any, float] | str | None = None
    basis: Any = None
    device: Any = None
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None
    penalty: str = "l2"
    dual: bool = False
    intercept_scaling: float = 1
    use_legacy_attributes: bool = False

    _fits_offset = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
    ) -> Self:
        """Scores the grid, and fits the best model. A failure leaves the estimator as it was.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows.
        y : array of shape (n_rows,)
            The labels. Leave them out for a stream, which carries its own.
        sample_weight : array of shape (n_rows,), optional
            Weighs the fits and the scores. A scorer that takes no weights draws a warning.
        groups : array of shape (n_rows,), optional
            For the splitter, which `cv` must then be.
        offset : array, optional
            As in `LogisticRegression.fit`. It goes to the fits and the scores.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, groups, offset)

    def fit_proba(
        self,
        X: Any,
        shares: Any = None,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        groups: Any = None,
        offset: Any = None,
    ) -> Self:
        """As `fit`, for labels that are proportions. The splitter sees each row's likeliest class.

        Parameters
        ----------
        X, shares, classes : as in LogisticRegression.fit_proba
            The rows, their soft labels, and the classes' names.
        sample_weight, groups, offset : as in fit
            A value for each row.

        Returns
        -------
        self
            The fitted estimator.
        """
        from fastdisc._models.logistic.fold_scores import Scoring

        Scoring(self.scoring).check_takes_shares()
        return self._fit(X, Shares(shares, classes), sample_weight, groups, offset)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, offset: Any) -> Self:
        from fastdisc._models.logistic.fold_scores import Scoring
        from fastdisc._models.logistic.grid import LogisticGrid
        from fastdisc._training.drift_bound import Ellipsoid

        Cs, ratios, settings = strength.Cs_of(self), self._l1_ratios(), self._settings()
        if ratios.any() and settings.solver != "auto":
            raise ValueError(f"solver={self.solver!r} cannot fit an L1 penalty. Use solver='auto'.")
        check_takes_bounds(self, settings.solver)
        fit_intercept = arguments.check_flag("fit_intercept", self.fit_intercept)
        average = partial(averaged, mean_C=partial(strength.mean_C, self))
        choose = refitted if arguments.check_flag("refit", self.refit) else average
        verbose = bool(arguments.check_count("verbose", self.verbose))
        scoring = Scoring(self.scoring)
        if is_batched(X):  # before the first pass, which may be long
            self._folds_by_place(scoring, groups)
        device = chosen_device(self, X, bool(ratios.any()), y, offset)
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            data = labelled(
                self,
                X,
                y,
                sample_weight,
                pool,
                True,
                by_position=True,
                weighs_classes=False,
                device=device,
                offset=offset,
            )
            self._check_class_weight(data.classes)
            by_column, data = ColumnPenalties.of(self, data)
            with data.explaining(), Progress(data.rows, type(self).__name__, verbose) as progress:
                facts = data.classes, self.class_weight, fit_intercept, settings, progress
                grid = LogisticGrid(Cs, ratios, *facts, Ellipsoid(data.rows), by_column)
                tested = self._cross_validate(grid, scoring, data, X, y, groups)
                scores = np.array([each.scores for each in tested])
                fits = [each.fits for each in tested]
                choice = choose(grid, data, fits, scores)
            means = fitted_means(X, data, progress.passes)
        solutions = choice.solutions + [one for each in fits for one in each.solutions]
        self._set_fitted(
            **data.attributes | means,
            **scale_attributes(choice.penalty, data),
            coef_=data.coef(choice.x[:-1]),
            intercept_=choice.x[-1].copy(),
            C_=choice.C,
            l1_ratio_=choice.l1_ratio,
            Cs_=Cs,
            **strength.alpha_attributes(self, Cs, choice.C),
            l1_ratios_=ratios,
            scores_=scores,
            coefs_paths_=_paths(fits, data, fit_intercept),
            n_iter_=np.array([each.n_steps for each in fits]),
            objective_=choice.value,
            converged_=all(each.status.is_converged for each in solutions),
            n_passes_=progress.passes,
            history_=sorted(progress.history, key=itemgetter("seconds")),
            route_=progress.route,
        )
        _warn_of_absent_classes(fits, data.classes)
        ratio = np.abs(ratios - choice.l1_ratio).argmin()
        warn_at_an_end(choice.C, Cs, scores[:, ratio].mean(axis=0), self.coef_)
        for solution in {each.status: each for each in solutions}.values():
            remedies = "finite Cs" + remedy_if_exempt(self), "try lower Cs"
            warn_of_status(solution, settings, _SEPARATIONS, remedies)
        return self

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The model's score by `scoring`, which is not the accuracy unless that is asked for.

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
            Higher is better. By default it is the log loss, negated.
        """
        from fastdisc._models.logistic.fold_scores import Scoring

        check_is_fitted(self)
        if self.scoring in (None, "accuracy"):
            return super().score(X, y, sample_weight, offset=offset)
        return Scoring(self.scoring).of_model(self, X, y, sample_weight, offset)

    def _cross_validate(
        self, grid: LogisticGrid, scoring: Scoring, data: Labelled, X: Any, y: Any, groups: Any
    ) -> list[_Tested]:
        def test(fold: folds.Fold) -> _Tested:
            try:
                fits = grid.fit(fold.train, fold.number)
                return _Tested(fits, scoring.of_fold(fold, fits.points, grid, data, X))
            except Exception as error:
                error.add_note(f"In fold {fold.number} of the cross-validation, counting from 0.")
                raise

        if (rows := data.rows.indexable) is None:
            n_folds = self._folds_by_place(scoring, groups)
            _check_paths_fit(grid, data, n_folds)
            return folds.by_place(data.rows, n_folds, test)
        codes = rows.targets.y
        if isinstance(X, Part) or is_on_device(X):
            table, labels = np.empty((len(codes), 0)), data.classes[codes]
        elif isinstance(y, Shares):
            table, labels = X, data.classes[codes]
        else:
            table, labels = X, np.ravel(np.asarray(y))
        groups = to_host(groups)
        splitter = folds.splitter_for(self.cv, codes, groups)
        _check_paths_fit(grid, data, folds.fold_count(self.cv) or 1)
        # scikit-learn cannot stratify every sortable label, and the numbers give the same folds.
        labels = codes if labels.dtype.kind in "OST" else labels
        tested: list[_Tested] = []
        for fold in folds.split(rows, splitter.split(table, labels, groups)):
            _check_paths_fit(grid, data, fold.number + 1)
            tested.append(test(fold))
        if not tested:
            raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list.")
        return tested

    def _folds_by_place(self, scoring: Scoring, groups: Any) -> int:
        scoring.for_batches()
        if (n_folds := folds.fold_count(self.cv)) is None or groups is not None:
            raise ValueError(
                "From a stream or on Dask, cv must be a number of folds, and there can be no "
                "groups: a splitter needs every row's label in memory."
            )
        return n_folds

    def _check_class_weight(self, classes: np.ndarray) -> None:
        if self.class_weight is None:
            return
        if not weigh_classes(self.class_weight, classes, np.ones(len(classes))).all():
            raise ValueError(
                "A class_weight of 0 would leave rows that are scored but cannot be predicted. "
                "Leave those rows out, or give them a sample_weight of 0."
            )

    def _needs_reference(self) -> Any:
        is_unpenalised = bool(np.isinf(strength.Cs_of(self)).all())
        return bool(self.fit_intercept) and (is_unpenalised or exempt_names(self.penalty_factor))

    def _l1_ratios(self) -> np.ndarray:
        if self.penalty == "elasticnet" and self.l1_ratios is None:
            raise ValueError("penalty='elasticnet' needs l1_ratios from 0 to 1, got None.")
        given = (0.0,) if self.l1_ratios is None else self.l1_ratios
        ratios = strength.listed("l1_ratios", given, 0, 1, "from 0 to 1")
        if arguments.check_choice("penalty", self.penalty, ("l2", "l1", "elasticnet")) != "l1":
            return ratios
        if ratios.tolist() not in ([0], [1]):
            raise ValueError(f"penalty='l1' contradicts l1_ratios={given}. Leave penalty out.")
        return np.ones(1)

    def _settings(self) -> Settings:
        if self.use_legacy_attributes:
            raise ValueError(
                "Leave use_legacy_attributes out: C_ is always a float, and scores_ an array of "
                "folds by l1_ratios by Cs."
            )
        return solver_settings(self, checked_solver(self, SOLVERS))

    def _fitted_penalty(self) -> Penalty:
        """That of the chosen model, over all the columns of `coef_`."""
        return fitted_penalty(self, vars(self)["C_"], vars(self)["l1_ratio_"])

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        check_restored_scales(self)
        grid = len(self.scores_), len(self.l1_ratios_), len(self.Cs_)
        shapes = [vars(self)[name].shape[:3] for name in ("scores_", "n_iter_", "coefs_paths_")]
        if shapes != [grid] * 3:
            raise ValueError("its scores and paths do not match its grid")


def _check_paths_fit(grid: LogisticGrid, data: Labelled, n_folds: int) -> None:
    n_fits = n_folds * len(grid.Cs) * len(grid.l1_ratios)
    size = 8 * n_fits * (data.width + 1) * (1 if len(data.classes) == 2 else len(data.classes))
    if 2 * size > machine_memory():
        raise ValueError(
            f"The weights of {n_fits:,} fits would take {size / 1e9:,.1f} GB, over half of this "
            "machine's memory. Use fewer Cs, l1_ratios or folds."
        )


def _paths(fits: list[GridFits], data: Labelled, fit_intercept: bool) -> np.ndarray:
    *grid, _, n_outputs = fits[0].points.shape
    paths = np.zeros((len(fits), *grid, n_outputs, data.width + fit_intercept))
    columns = slice(data.width) if data.columns is None else data.columns
    for path, each in zip(paths, fits, strict=True):
        path[..., columns] = each.points[..., :-1, :].swapaxes(-1, -2)
        if fit_intercept:
            path[..., -1] = each.points[..., -1, :]
    return paths


def _warn_of_absent_classes(fits: list[GridFits], classes: np.ndarray) -> None:
    if lacking := [number for number, each in enumerate(fits) if len(each.absent)]:
        labels = classes[np.unique(np.concatenate([each.absent for each in fits]))].tolist()
        warn(
            f"The training rows of folds {lacking} lack a class, among {labels}. Such a fold's "
            "models give that class no probability, which lowers their scores.",
        )
