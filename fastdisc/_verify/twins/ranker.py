"""The checks for `PairwiseRanker`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastdisc import reference
from fastdisc._inputs.queries import as_numbers, group, pair_factors
from fastdisc._models.ranking.ranker import RULES
from fastdisc._verify.minimum import SEPARATED, MinimumTwin, solver_tolerance
from fastdisc._verify.plain import plain_rows_and_columns, relative_error, row_weights
from fastdisc._verify.predictions import SCORES, linear_scores, score_error
from fastdisc._verify.twins.base import Errors, Findings, Sampling, Twin, timed

_PAIRS_PER_TIME_CHECK = 4096


class _Pairs:
    """The reference's pairs, made anew for each pass, since they may not fit in memory."""

    def __init__(self, arguments: tuple[Any, ...], check_time: Callable[[], None]) -> None:
        self._arguments, self._check_time = arguments, check_time

    def __iter__(self) -> Iterator[tuple[int, int, float]]:
        for number, pair in enumerate(reference.each_ranking_pair(*self._arguments)):
            if number % _PAIRS_PER_TIME_CHECK == 0:
                self._check_time()
            yield pair


class RankerTwin(MinimumTwin):
    def __init__(
        self,
        model: Any,
        X: Any,
        y: np.ndarray,
        qid: Any = None,
        sample_weight: Any = None,
        query_weight: Any = None,
    ) -> None:
        self._model, self._X = model, X
        coef = np.asarray(model.coef_, dtype=float)
        rows, columns = plain_rows_and_columns(X, coef[None], model)
        self._rows, self._fitted = list(rows), ([coef[columns].tolist()], [0.0])
        targets, ids = y.astype(float).tolist(), _plain_ids(qid, len(y))
        weights = row_weights(targets, sample_weight, None)
        self._lists = targets, ids, weights, _weights_by_id(query_weight, ids)
        self._pairs = _Pairs(self._lists, lambda: None)
        self._loss = float(model.C), model.loss, float(model.margin)
        if model.solver not in RULES:
            self.tolerance = solver_tolerance(model)

    @staticmethod
    def sampling(estimator: Any, y: Any, n_rows: int, fit_params: dict[str, Any]) -> Sampling:
        """One pair, and then whole queries at random, each with its rows shuffled."""
        grouping = group(fit_params.get("qid"), n_rows)
        targets = grouping.arranged(as_numbers(y, "y", n_rows))
        weight = pair_factors(
            grouping, fit_params.get("sample_weight"), fit_params.get("query_weight")
        )
        rng, sizes = np.random.default_rng(0), np.diff(grouping.edges)
        turn = rng.permutation(len(sizes)).repeat(sizes)
        places = rng.permutation(np.arange(n_rows) if weight is None else np.flatnonzero(weight))
        places = places[turn[places].argsort(kind="stable")]
        is_pair = (np.diff(turn[places]) == 0) & (np.diff(targets[places]) != 0)
        if not is_pair.any():
            raise ValueError("There is no pair: no query has weighted rows of different targets.")
        order = grouping.arranged(np.arange(n_rows))[np.roll(places, -is_pair.argmax())]
        return Sampling(order, 2, "for one pair", {})

    @staticmethod
    def sample_params(fit_params: dict[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
        params = Twin.sample_params(fit_params, rows, n_rows)
        ids = _plain_ids(fit_params.get("qid"), n_rows)
        if fit_params.get("qid") is not None:
            params["qid"] = np.fromiter((ids[row] for row in rows), object, len(rows))
        return params | {"query_weight": _weights_by_id(fit_params.get("query_weight"), ids)}

    def predict(self) -> object:
        return self._model.predict(self._X)

    @staticmethod
    def prediction_errors(model: Any, X: Any) -> Findings:
        scores, rounding, seconds = linear_scores(model, X)
        found = model.predict(X), model.decision_function(X)
        errors = [score_error(each, scores, rounding) for each in found]
        return {SCORES: float(np.max(errors))}, seconds

    def against_own_fit(self, check_time: Callable[[], None]) -> Findings:
        if self._model.solver in RULES:
            return timed(self._replay, _Pairs(self._lists, check_time))
        return super().against_own_fit(check_time)

    def at_own_weights(self, max_seconds: float) -> Errors:
        if self._model.solver in RULES:
            return self._replay(self._pairs)
        return super().at_own_weights(max_seconds)

    def _replay(self, pairs: _Pairs) -> Errors:
        model, (coef,) = self._model, self._fitted[0]
        replayed = reference.fit_ranking_rule(
            self._rows,
            pairs,
            model.margin,
            model.step or 1.0,
            batch=model.solver == "gd",
            start=[0.0] * len(coef),
            max_iter=model.max_iter,
        )
        return {"weights, given the same order of pairs": relative_error(coef, replayed)}

    def _make_objective(self) -> reference.PreciseObjective:
        (C, loss, margin), width = self._loss, len(self._fitted[0][0])
        of_pairs = reference.PreciseObjective.of_pairs
        return of_pairs(self._rows, self._pairs, loss, margin, l2=1 / C, width=width)

    def _fit(self, start: Any, check_time: Callable[[], None]) -> Any:
        pairs = _Pairs(self._lists, check_time)
        return [reference.fit_ranker(self._rows, pairs, *self._loss, start=start[0][0])], [0.0]

    def _is_separated(self, value: float) -> bool:
        objective = self._objective
        if not (np.isinf(self._model.C) and value < SEPARATED * objective.value(*self._zeros())):
            return False
        scores = reference.ranking_scores(self._rows, self._fitted[0][0])
        return reference.pairwise_accuracy(scores, self._pairs) == 1


def _plain_ids(qid: Any, n_rows: int) -> list[Any]:
    if qid is None:
        return [0] * n_rows
    if isinstance(qid, list) and isinstance(qid[0], tuple):
        return qid
    return list(np.asarray(qid).ravel().tolist())


def _weights_by_id(query_weight: Any, ids: list[Any]) -> Mapping[Any, float] | None:
    if query_weight is None or isinstance(query_weight, Mapping):
        return query_weight
    weights = np.asarray(query_weight, dtype=float).tolist()
    return dict(zip(ids if len(weights) == len(ids) else sorted(set(ids)), weights, strict=True))
