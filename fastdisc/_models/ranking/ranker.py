"""Linear ranking from pairwise preferences."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastdisc._inputs import arguments
from fastdisc._inputs.column_means import column_means
from fastdisc._inputs.design import check_aligned
from fastdisc._kernels.ranking.pair_loop import HINGE, LOGISTIC, SQUARED_HINGE
from fastdisc._models.base.by_batches import by_batches, scored_rows
from fastdisc._models.base.linear import LinearModel
from fastdisc._models.base.solver_results import (
    solver_attributes,
    solver_settings,
    warn_of_status,
)
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.chunked.opening import check_alone
from fastdisc._rows.pool import Pool
from fastdisc._rows.storage import widened
from fastdisc._rows.stream import is_batched
from fastdisc._training.progress import Progress
from fastdisc._training.result import SOLVERS, Status
from fastdisc._warn import warn

if TYPE_CHECKING:
    from fastdisc._inputs.ranked import Ranked
    from fastdisc._objectives.ranking.pairs import PairLoss

_LOSSES = {"squared_hinge": SQUARED_HINGE, "hinge": HINGE, "logistic": LOGISTIC}
RULES = ("sgd", "gd")
MISSING_QID = (
    "The ranker was fitted with qid, so scoring needs qid too. A search or cross-validation passes "
    "it only after sklearn.set_config(enable_metadata_routing=True)."
)


@dataclass(kw_only=True, eq=False, repr=False)
class PairwiseRanker(LinearModel):
    """Learns scores ``X @ coef_`` that put each query's rows in the order of their targets.

    A pair is two rows of one query with different targets, and its lead d is the score of the row
    with the higher target less that of the other. The fit minimises the weighted sum of ``loss(d)``
    over the pairs, plus ``|coef_|^2 / (2 C)``. Pairs are never stored, and columns need no scaling.
    There is no intercept, since it would cancel in every pair.

    Parameters
    ----------
    C : float, default=1.0
        The inverse of the L2 penalty's strength; ``np.inf`` means none, except under the hinge.
    loss : {"squared_hinge", "hinge", "logistic"}, default="squared_hinge"
        ``max(0, margin - d)^2``, ``max(0, margin - d)`` or ``log(1 + exp(-d))``.
    margin : float, default=1.0
        The lead at which a hinge reaches 0. It may be 0 only with the solvers "sgd" and "gd".
    algorithm : {"auto", "pairs", "sorted"}, default="auto"
        For a list of m rows, visit every pair in O(m^2), or sweep the list in order of score in O(m
        log m); "auto" takes the faster for each list. The logistic loss cannot be swept.
    solver : str, default="auto"
        "auto", "lbfgs", "newton-cholesky" and "newton-cg" reach the minimum. "sgd" is the textbook
        rule, which adds ``step * (winner - loser)`` for each pair that leads by `margin` or less,
        and "gd" adds their sum once an epoch. These two have no penalty, treat both hinges alike,
        and stop when no such pair is left.
    step : float or None, default=None
        For "sgd" and "gd" alone. None is 1.
    tol : float, default=1e-8
        Bounds the estimated distance of the objective from its minimum, relative to the objective.
    max_iter : int, default=1000
        The most steps, or epochs.
    basis : a basis from `fastdisc.basis`, a formula, or None, default=None
        Turns X's columns into the model's, such as splines or categories; `coef_` is for those.
        With None, a frame that holds text, dates or missing cells is read by `Table()`.
    warm_start : bool, default=False
        Start from the last fit, if it had the same width.
    n_jobs : int or None, default=None
        Threads; None uses every core that the process may use. It never changes the result.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples that steer the solver, and does not move the minimum. None is a fixed
        seed.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights.
    n_pairs_ : int
        The pairs that have weight.
    n_queries_, n_skipped_queries_ : int
        All the queries, and those without a pair, which are skipped. Both are 0 if the fit had no
        `qid`.
    objective_, route_
        Absent under "sgd" and "gd", whose `history_` counts "mistakes".
    n_iter_, n_passes_, converged_, history_, n_features_in_, feature_names_in_
        As for `LogisticRegression`, except that `n_iter_` is an int.
    basis_ : basis
        The fitted basis, if there is one. Its `get_feature_names_out()` names the columns of
        `coef_`.

    Notes
    -----
    Under either hinge, if every query can be ordered, a few pairs hold the weights and keep
    crossing the margin. Such a fit takes hundreds of passes, and on huge values may end with a
    warning.
    """

    __metadata_request__fit = {"qid": True}  # noqa: RUF012
    __metadata_request__score = {"qid": True}  # noqa: RUF012
    n_queries_: int = field(init=False)
    _runs_on_dask = False

    loss: str = field(default="squared_hinge", kw_only=False)
    C: float = 1.0
    margin: float = 1.0
    algorithm: str = "auto"
    solver: str = "auto"
    step: float | None = None
    tol: float = 1e-8
    max_iter: int = 1000
    basis: Any = None
    warm_start: bool = False
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        qid: Any = None,
        sample_weight: Any = None,
        query_weight: Any = None,
    ) -> Self:
        """Learns to prefer, within each query, the rows with higher `y`.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The training rows. In a stream, each query's rows must be adjacent.
        y : array of shape (n_rows,)
            The targets. Leave them out for a stream, which carries its own.
        qid : array of shape (n_rows,), optional
            Each row's query, of any type and in any order. Without it, the rows are one list.
        sample_weight : array of shape (n_rows,), optional
            A pair weighs its query's weight times both of its rows'.
        query_weight : dict or array, optional
            A dict from ids, an array in the order of the sorted ids, or an array with an entry for
            each row. A stream needs the first form, and a search the last.

        Returns
        -------
        self
            The fitted estimator.
        """
        from fastdisc._inputs.ranked import by_queries

        self._check_source(X)
        algorithm = "pairs" if self.loss == "logistic" else self.algorithm
        weights = sample_weight, query_weight
        return self._fit(partial(by_queries, self, X, y, qid, weights, algorithm))

    def fit_pairs(self, X: Any, pairs: Any, *, pair_weight: Any = None) -> Self:
        """Learns from preferences that no targets express, such as clicks.

        Parameters
        ----------
        X : array, sparse matrix or frame
            The rows.
        pairs : integer array of shape (n_pairs, 2)
            Two row numbers each, the preferred row first.
        pair_weight : array of shape (n_pairs,), optional
            Each pair's weight.

        Returns
        -------
        self
            The fitted estimator.
        """
        from fastdisc._inputs.ranked import by_pairs

        if self.algorithm == "sorted":
            raise ValueError("Listed pairs cannot be swept. Leave algorithm out.")
        return self._fit(partial(by_pairs, self, X, pairs, pair_weight))

    @by_batches
    def predict(self, X: Any) -> np.ndarray:
        """A score for each row; a higher one ranks first.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores, in the order of the rows.
        """
        return self._from_scores(X, np.ascontiguousarray)[:, 0]

    decision_function = predict

    def score(self, X: Any, y: Any = None, *, qid: Any = None, sample_weight: Any = None) -> float:
        """The share of pairs in the right order; a tie counts half.

        Parameters
        ----------
        X : array, sparse matrix, frame or stream
            The rows, with the columns that the model was fitted to.
        y, qid, sample_weight : as in fit
            A value for each row. A model that was fitted with `qid` needs it here too.

        Returns
        -------
        float
            From 0 to 1.
        """
        from fastdisc._models.ranking.concordance import concordance

        self._check_source(X)
        if is_batched(X):
            check_alone(y=y, qid=qid, sample_weight=sample_weight)
            scores, y, qid, sample_weight = scored_rows(self, X)
        else:
            check_aligned(X, y=y, qid=qid, sample_weight=sample_weight)
            scores = self.predict(X)
        if qid is None and self.n_queries_:
            raise ValueError(MISSING_QID)
        return concordance(y, scores, qid, sample_weight, self.n_jobs)

    def _fit(self, read: Callable[[Pool], Ranked]) -> Self:
        from fastdisc._objectives.ranking.objective import RankingObjective
        from fastdisc._training.ranking.pair_rule import follow_rule
        from fastdisc._training.ranking.solve import minimise_pairs

        loss, penalty = self._loss_and_penalty()
        settings = solver_settings(self, "auto" if self.solver in RULES else self.solver)
        verbose = bool(arguments.check_count("verbose", self.verbose))
        with Pool(self.n_jobs) as pool, np.errstate(all="ignore"):
            preferences, whole, columns, of_columns = data = read(pool)
            n_rows, width = whole.n_rows, whole.n_columns
            if not preferences.count:
                raise ValueError(
                    f"There is no pair to learn from in these {n_rows} sample(s): a pair is two "
                    "rows of one query with different targets, and a weight above zero."
                )
            start = self._warm_start(width, columns)
            with (
                data.explaining(),
                Progress(preferences.rows, type(self).__name__, verbose) as progress,
            ):
                if self.solver in RULES:
                    x = np.zeros((preferences.rows.n_columns + 1, 1)) if start is None else start
                    rule = self.solver == "gd", self.step or 1.0, loss.margin, settings.max_iter
                    converged = follow_rule(preferences, x, *rule, progress.record)
                    attributes = solver_attributes(None, progress) | {"converged_": converged}
                else:
                    objective = RankingObjective.of(preferences, loss, penalty)
                    solution = minimise_pairs(objective, start, settings, progress)
                    x, attributes = solution.x, solver_attributes(solution, progress)
            attributes["column_means_"] = column_means(whole, 1, progress.passes)
        self._set_fitted(
            coef_=widened(x[:-1], columns, width)[:, 0],
            **of_columns,
            n_iter_=len(progress.history),
            n_pairs_=preferences.count,
            n_queries_=preferences.n_queries,
            n_skipped_queries_=preferences.n_idle,
            **attributes,
        )
        if self.solver not in RULES:
            warn_of_status(solution, settings, _SEPARATIONS)
        elif not converged:
            warn(
                f"Pairs were still misordered after max_iter={self.max_iter} epochs. The rule "
                "settles only if some weights order them all; otherwise use solver='auto'.",
                ConvergenceWarning,
            )
        return self

    def _loss_and_penalty(self) -> tuple[PairLoss, Penalty]:
        from fastdisc._objectives.ranking.lists import ALGORITHMS
        from fastdisc._objectives.ranking.pairs import PairLoss

        kind = _LOSSES[arguments.check_choice("loss", self.loss, _LOSSES)]
        C = arguments.check_number("C", self.C, sys.float_info.min, math.inf, "above 0, or np.inf")
        margin = arguments.check_number("margin", self.margin, 0, 1e100, "from 0 to 1e100")
        arguments.check_choice("algorithm", self.algorithm, ALGORITHMS)
        is_rule = arguments.check_choice("solver", self.solver, SOLVERS + RULES) in RULES
        if self.step is not None:
            arguments.check_positive("step", self.step)
        conflicts = {
            "The logistic loss has no margin. Leave margin out.": kind == LOGISTIC and margin != 1,
            "The logistic loss cannot be swept. Leave algorithm out.": (
                kind == LOGISTIC and self.algorithm == "sorted"
            ),
            "At margin=0 the best weights are 0. Raise it, or use solver='sgd' or 'gd'.": (
                margin == 0 and not is_rule
            ),
            "The solvers 'sgd' and 'gd' follow the hinge's rule without a penalty. Leave C and "
            "loss out, or use solver='auto'.": is_rule
            and (kind == LOGISTIC or C not in (1, math.inf)),
            "solver='sgd' visits every pair. Leave algorithm out.": (
                self.solver == "sgd" and self.algorithm == "sorted"
            ),
            "step needs solver='sgd' or 'gd'. Leave it out.": self.step is not None and not is_rule,
            "The hinge needs a finite C. For no penalty, use loss='squared_hinge'.": (
                kind == HINGE and math.isinf(C) and not is_rule
            ),
        }
        for message, is_conflict in conflicts.items():
            if is_conflict:
                raise ValueError(message)
        return PairLoss(kind, 0.0 if kind == LOGISTIC else margin), Penalty.of(C)

    def _warm_start(self, width: int, columns: np.ndarray | None) -> np.ndarray | None:
        is_warm = arguments.check_flag("warm_start", self.warm_start)
        if not is_warm or np.shape(getattr(self, "coef_", ())) != (width,):
            return None
        coef = np.asarray(self.coef_, float)
        return np.append(coef if columns is None else coef[columns], 0.0)[:, None]

    def _restore(self, state: dict[str, Any]) -> None:
        self._check_restored((), isinstance(self.n_queries_, int))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


_SEPARATIONS = {
    Status.SEPARATED: "Some weights order every pair, so without a penalty none are best.",
    Status.PARTLY_SEPARATED: "Some pairs can be ordered by ever larger weights, so without a "
    "penalty those weights have no best size.",
}
