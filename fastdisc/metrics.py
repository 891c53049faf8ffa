"""How well scores rank each query's rows, and scorers for scikit-learn's searches.

Without `qid` the rows are one list. Tied scores earn the mean over all their orders.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import gammaln
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from fastdisc._inputs.arguments import check_choice, check_flag
from fastdisc._inputs.queries import as_numbers, group
from fastdisc._kernels.ranking.sweep import sort_lists
from fastdisc._models.ranking.concordance import concordance
from fastdisc._models.ranking.ranker import MISSING_QID

__all__ = [
    "mean_average_precision",
    "mean_average_precision_scorer",
    "mean_reciprocal_rank",
    "mean_reciprocal_rank_scorer",
    "ndcg",
    "ndcg_scorer",
    "pairwise_accuracy",
    "pairwise_accuracy_scorer",
    "precision_at_k",
    "precision_at_k_scorer",
]


def pairwise_accuracy(y: Any, scores: Any, qid: Any = None, *, sample_weight: Any = None) -> float:
    """The share of all pairs that are in the right order; a tie counts half.

    Parameters
    ----------
    y : array of shape (n_rows,)
        The targets. A pair is two rows of one query with different ones.
    scores : array of shape (n_rows,)
        The scores to judge; a higher one ranks first.
    qid : array of shape (n_rows,), optional
        Each row's query. Without it, the rows are one list.
    sample_weight : array of shape (n_rows,), optional
        A pair weighs the product of its rows' weights.

    Returns
    -------
    float
        From 0 to 1.
    """
    return concordance(y, scores, qid, sample_weight, None)


def ndcg(
    y: Any,
    scores: Any,
    qid: Any = None,
    *,
    k: int | None = None,
    gain: str = "exponential",
    empty: str | int = "skip",
    per_query: bool = False,
) -> Any:
    """Normalised discounted cumulative gain, averaged over the queries.

    A query's value is its sum of ``gain / log2(1 + rank)``, over that of the best order.
    scikit-learn's `ndcg_score` is ``gain="linear", empty=0``.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Each row's relevance, 0 or more.
    scores : array of shape (n_rows,)
        The scores to judge; a higher one ranks first.
    qid : array of shape (n_rows,), optional
        Each row's query. Without it, the rows are one list.
    k : int or None, default=None
        Count only the first `k` ranks.
    gain : {"exponential", "linear"}, default="exponential"
        ``2**y - 1``, or `y`.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.
    per_query : bool, default=False
        Return each query's value in place of their mean.

    Returns
    -------
    float or ndarray
        The mean; or the queries' values in the order of the sorted ids, with NaN for a skipped one.
    """
    _check_ndcg_options(k, gain, empty)
    lists = _RankedLists(y, scores, qid)
    if (lowest := lists.targets.min()) < 0:
        raise ValueError(f"NDCG needs targets of 0 or more, but y contains {lowest:g}.")
    # Gains are relative to their query's greatest, so that none overflows.
    top = np.maximum.reduceat(lists.targets, lists.starts).repeat(lists.sizes)
    if gain == "linear":
        gains = lists.targets / np.where(top > 0, top, 1)
    else:
        gains = np.exp2(lists.targets - top) * -np.expm1(-math.log(2) * lists.targets)
    discounts = 1 / np.log2(1 + lists.ranks)
    if k is not None:
        discounts[lists.ranks > k] = 0
    earned = lists.sums(lists.tie_sums(gains) / lists.tie_sizes * discounts)
    best = lists.sums(gains[sort_lists(-gains, lists.spans)] * discounts)
    return lists.summary(earned, best, empty, per_query)


def mean_average_precision(
    y: Any, scores: Any, qid: Any = None, *, empty: str | int = "skip", per_query: bool = False
) -> Any:
    """The mean over queries of the mean precision at the ranks of the relevant rows.

    scikit-learn's `average_precision_score` takes a tie as one threshold, so it agrees only without
    ties.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Each row's relevance. Rows above 0 are relevant.
    scores : array of shape (n_rows,)
        The scores to judge; a higher one ranks first.
    qid : array of shape (n_rows,), optional
        Each row's query. Without it, the rows are one list.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.
    per_query : bool, default=False
        Return each query's value in place of their mean.

    Returns
    -------
    float or ndarray
        The mean; or the queries' values in the order of the sorted ids, with NaN for a skipped one.
    """
    _check_empty(empty)
    lists = _RankedLists(y, scores, qid)
    hits = (lists.targets > 0).astype(np.int64)
    earlier = lists.sums_before(hits)
    tied_hits, first = lists.tie_sums(hits), lists.tie_start
    # Given a hit at this rank, the tie's other hits spread evenly over its other ranks.
    others = (lists.ranks - lists.ranks[first]) * (tied_hits - 1) / (lists.tie_sizes - 1).clip(1)
    precisions = (earlier[first] + others + 1) / lists.ranks
    earned = lists.sums(tied_hits / lists.tie_sizes * precisions)
    return lists.summary(earned, lists.sums(hits), empty, per_query)


def mean_reciprocal_rank(
    y: Any,
    scores: Any,
    qid: Any = None,
    *,
    k: int | None = None,
    empty: str | int = "skip",
    per_query: bool = False,
) -> Any:
    """The mean over queries of 1 / the rank of the first relevant row.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Each row's relevance. Rows above 0 are relevant.
    scores : array of shape (n_rows,)
        The scores to judge; a higher one ranks first.
    qid : array of shape (n_rows,), optional
        Each row's query. Without it, the rows are one list.
    k : int or None, default=None
        A query earns 0 if that rank is past `k`.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.
    per_query : bool, default=False
        Return each query's value in place of their mean.

    Returns
    -------
    float or ndarray
        The mean; or the queries' values in the order of the sorted ids, with NaN for a skipped one.
    """
    _check_k(k)
    _check_empty(empty)
    lists = _RankedLists(y, scores, qid)
    hits = (lists.targets > 0).astype(np.int64)
    first, tied_hits = lists.tie_start, lists.tie_sums(hits)
    ranks_after = lists.tie_sizes - 1 - (lists.ranks - lists.ranks[first])
    can_lead = (lists.sums_before(hits)[first] == 0) & (tied_hits > 0)
    can_lead &= (ranks_after >= tied_hits - 1) & (lists.ranks <= (k or math.inf))
    # Of the C(n, h) ways to place a tie's h hits, C(after, h - 1) put the first at this rank.
    n, h, after = lists.tie_sizes[can_lead], tied_hits[can_lead], ranks_after[can_lead]
    chances = np.zeros(len(hits))
    chances[can_lead] = np.exp(_log_choices(after, h - 1) - _log_choices(n, h))
    earned = lists.sums(chances / lists.ranks)
    return lists.summary(earned, lists.sums(hits).clip(max=1), empty, per_query)


def precision_at_k(
    y: Any,
    scores: Any,
    qid: Any = None,
    *,
    k: int = 10,
    empty: str | int = "skip",
    per_query: bool = False,
) -> Any:
    """The mean over queries of the share of the first `k` ranks that hold a relevant row.

    Parameters
    ----------
    y : array of shape (n_rows,)
        Each row's relevance. Rows above 0 are relevant.
    scores : array of shape (n_rows,)
        The scores to judge; a higher one ranks first.
    qid : array of shape (n_rows,), optional
        Each row's query. Without it, the rows are one list.
    k : int, default=10
        The ranks that count. A shorter list is divided by `k` too.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.
    per_query : bool, default=False
        Return each query's value in place of their mean.

    Returns
    -------
    float or ndarray
        The mean; or the queries' values in the order of the sorted ids, with NaN for a skipped one.
    """
    _check_k(k, may_be_none=False)
    _check_empty(empty)
    lists = _RankedLists(y, scores, qid)
    hits = (lists.targets > 0).astype(np.int64)
    earned = lists.sums(lists.tie_sums(hits) / lists.tie_sizes * (lists.ranks <= k))
    return lists.summary(earned, float(k) * (lists.sums(hits) > 0), empty, per_query)


def ndcg_scorer(
    k: int | None = None, *, gain: str = "exponential", empty: str | int = "skip"
) -> Callable[..., float]:
    """`ndcg` as a search's `scoring`. It takes no weights.

    Parameters
    ----------
    k : int or None, default=None
        Count only the first `k` ranks.
    gain : {"exponential", "linear"}, default="exponential"
        ``2**y - 1``, or `y`.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.

    Returns
    -------
    scorer
        It requests `qid` through scikit-learn's metadata routing.
    """
    _check_ndcg_options(k, gain, empty)
    return _Scorer(ndcg, k=k, gain=gain, empty=empty)


def mean_average_precision_scorer(*, empty: str | int = "skip") -> Callable[..., float]:
    """`mean_average_precision` as a search's `scoring`. It takes no weights.

    Parameters
    ----------
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.

    Returns
    -------
    scorer
        It requests `qid` through scikit-learn's metadata routing.
    """
    _check_empty(empty)
    return _Scorer(mean_average_precision, empty=empty)


def mean_reciprocal_rank_scorer(
    k: int | None = None, *, empty: str | int = "skip"
) -> Callable[..., float]:
    """`mean_reciprocal_rank` as a search's `scoring`. It takes no weights.

    Parameters
    ----------
    k : int or None, default=None
        Count only the first `k` ranks.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.

    Returns
    -------
    scorer
        It requests `qid` through scikit-learn's metadata routing.
    """
    _check_k(k)
    _check_empty(empty)
    return _Scorer(mean_reciprocal_rank, k=k, empty=empty)


def precision_at_k_scorer(k: int = 10, *, empty: str | int = "skip") -> Callable[..., float]:
    """`precision_at_k` as a search's `scoring`. It takes no weights.

    Parameters
    ----------
    k : int, default=10
        The ranks that count.
    empty : {"skip", 0, 1}, default="skip"
        Leave out a query that has no relevant row, or count it as 0 or 1.

    Returns
    -------
    scorer
        It requests `qid` through scikit-learn's metadata routing.
    """
    _check_k(k, may_be_none=False)
    _check_empty(empty)
    return _Scorer(precision_at_k, k=k, empty=empty)


def pairwise_accuracy_scorer() -> Callable[..., float]:
    """`pairwise_accuracy` as a search's `scoring`.

    It takes the weights that `LogisticRegressionCV`, or a search without routing, passes on.

    Returns
    -------
    scorer
        It requests `qid` through scikit-learn's metadata routing.
    """
    return _Scorer(pairwise_accuracy)


class _Scorer:
    """Unlike `make_scorer`'s, it sees the estimator, and so notices a `qid` that was dropped."""

    def __init__(self, metric: Callable[..., float], **options: Any) -> None:
        self._metric, self._options = metric, options

    def __call__(
        self, estimator: Any, X: Any, y: Any, *, qid: Any = None, sample_weight: Any = None
    ) -> float:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if weights and not self._accept_sample_weight():
            raise ValueError(f"{self!r} takes no sample_weight; pairwise_accuracy_scorer() does.")
        last = estimator
        while isinstance(last, Pipeline) or hasattr(last, "best_estimator_"):
            last = last[-1] if isinstance(last, Pipeline) else last.best_estimator_
        if qid is None and getattr(last, "n_queries_", None):
            raise ValueError(MISSING_QID)
        has_scores = hasattr(estimator, "decision_function")
        scores = estimator.decision_function(X) if has_scores else estimator.predict(X)
        return self._metric(y, scores, qid, **self._options, **weights)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this of every scorer in a dict."""
        return self._metric is pairwise_accuracy

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="qid", alias=True)
        return request

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{self._metric.__name__}_scorer({options})"


class _RankedLists:
    """The queries one after another, each with its highest score first."""

    def __init__(self, y: Any, scores: Any, qid: Any) -> None:
        targets = as_numbers(y, "y")
        n_rows = len(targets)
        scores = as_numbers(scores, "scores", n_rows)
        if not n_rows:
            raise ValueError("There is no query to score: y is empty.")
        grouping = group(qid, n_rows)
        self._ids, edges = grouping.ids, grouping.edges
        self.starts, self.sizes = edges[:-1], np.diff(edges)
        self.spans = np.column_stack([edges[:-1], edges[1:]])
        scores = grouping.arranged(scores)
        order = sort_lists(-scores, self.spans)
        self.targets, scores = grouping.arranged(targets)[order], scores[order]
        self.ranks = np.arange(1, n_rows + 1) - self.starts.repeat(self.sizes)
        is_new = np.append(True, scores[1:] != scores[:-1]) | (self.ranks == 1)
        self._ties = np.flatnonzero(is_new)
        self._lengths = np.diff(self._ties, append=n_rows)
        #: For each row, where the run of its score starts, and that run's length.
        self.tie_start = self._ties.repeat(self._lengths)
        self.tie_sizes = self._lengths.repeat(self._lengths)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts)

    def sums_before(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over the rows of its query that come before it."""
        before = np.cumsum(values) - values
        return np.asarray(before - before[self.starts].repeat(self.sizes))

    def tie_sums(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over the rows of its query that share its score."""
        return np.add.reduceat(values, self._ties).repeat(self._lengths)

    def summary(self, earned: np.ndarray, best: np.ndarray, empty: Any, per_query: bool) -> Any:
        values = np.full(len(best), np.nan if empty == "skip" else float(empty))
        np.divide(earned, best, out=values, where=best > 0)
        values = np.minimum(values, 1)  # a tie's mean may round up
        if check_flag("per_query", per_query):
            return values[self._ids.argsort()]
        if np.isnan(values).all():
            raise ValueError(
                "There is no query to score: no target is above 0. To count such queries, pass "
                "empty=0 or empty=1."
            )
        return float(np.nanmean(values))


def _log_choices(n: np.ndarray, k: np.ndarray) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _check_k(k: Any, may_be_none: bool = True) -> None:
    if k is None and may_be_none:
        return
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise ValueError(f"k must be {'None or ' * may_be_none}a positive integer, got {k!r}.")


def _check_ndcg_options(k: Any, gain: Any, empty: Any) -> None:
    _check_k(k)
    check_choice("gain", gain, ("exponential", "linear"))
    _check_empty(empty)


def _check_empty(empty: Any) -> None:
    if not np.isscalar(empty) or empty not in ("skip", 0, 1):
        raise ValueError(f"empty must be 'skip', 0 or 1, got {empty!r}.")
