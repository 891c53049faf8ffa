"""A linear model's objective, and a proof of how near weights are to its minimum."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal, localcontext
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

from fastdisc.reference._algebra import Row, Vector, row_weights, width_of
from fastdisc.reference._precise import losses
from fastdisc.reference._precise.arithmetic import (
    CONTEXT,
    ONE,
    ZERO,
    Numbers,
    add_multiple,
    kept,
    precise,
)
from fastdisc.reference._precise.descent import bracket
from fastdisc.reference._precise.problem import Problem
from fastdisc.reference._precise.terms import Pairs, Rows
from fastdisc.reference._precise.weight_penalty import WeightPenalty
from fastdisc.reference._sparsity import weight_penalties

#: An objective counts as at least this share of its value at zero weights, since it approaches 0
#: where the model can get every row or pair right.
_FLOOR = 1e-10
_FIRST_CORNER = Decimal("1e-4")
_ROW_LOSSES: dict[str, losses.Loss] = {
    "logistic": losses.Logistic(),
    "squared_hinge": losses.SquaredHinge(),
    "squared_error": losses.SquaredError(),
    "sigmoid_squared_error": losses.SigmoidSquaredError(),
}


class Certificate(NamedTuple):
    """The objective's `value` at the given weights. Its minimum lies from `bound` to `lowest`.

    `bound` is None unless every column has a penalty, and for the sigmoid loss.
    """

    #: The objective at the given weights.
    value: float
    #: The least objective that the descent met, at weights that float64 can hold.
    lowest: float
    #: The best dual objective. None without a penalty, or if the loss is not convex.
    bound: float | None


class PreciseObjective:
    """The weighted losses, plus l2 |coef|^2 / 2 + l1 |coef|_1. Made by `of_rows` or `of_pairs`."""

    def __init__(self, problems: list[Problem]) -> None:
        #: One for each output, unless the loss ties the outputs together.
        self._problems = problems

    @classmethod
    def of_rows(
        cls,
        X: Sequence[Row],
        y: Sequence[int],
        loss: str = "logistic",
        sample_weight: Sequence[float] | None = None,
        *,
        l2: float = 0.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        shape: tuple[int, int] | None = None,
        offset: Sequence[Vector] | None = None,
        **by_column: Any,
    ) -> PreciseObjective:
        """A classifier's objective.

        `loss` is "logistic", "squared_hinge", "squared_error" or "sigmoid_squared_error". The
        logistic loss also takes `offset`, and the other options of `fit_elastic_net`. `shape` is
        that of `coef`, if the last class or column may have no rows.
        """
        if loss not in _ROW_LOSSES:
            raise ValueError(f"loss must be one of {', '.join(_ROW_LOSSES)}, got {loss!r}.")
        weights = row_weights(X, y, sample_weight, shape and shape[0])
        n_outputs, width = shape or (max(y) + 1 if max(y) > 1 else 1, width_of(X))
        rows, penalty = Rows(X, weights, width + 1), (precise(l2), precise(l1), fit_intercept)
        if loss == "logistic":
            own = weight_penalties(n_outputs, width, l2, l1, **by_column) if by_column else []
            penalties = [WeightPenalty(*map(precise, each)) for each in own] or None
            offsets = None if offset is None else [list(map(precise, each)) for each in offset]
            if n_outputs > 1:
                return cls(
                    [Problem(rows, losses.Softmax(), y, n_outputs, *penalty, penalties, offsets)]
                )
            signs = [2 * int(label) - 1 for label in y]
            return cls([Problem(rows, losses.Logistic(), signs, 1, *penalty, penalties, offsets)])
        if offset is not None or by_column:
            raise ValueError("Only the logistic loss takes an offset or options for each column.")
        sides: Any = (-1, 1)
        if loss == "squared_error":
            sides = (ZERO, ONE) if n_outputs > 1 else (Decimal("-0.5"), Decimal("0.5"))
        owners = range(n_outputs) if n_outputs > 1 else [1]
        targets = ([sides[int(label == k)] for label in y] for k in owners)
        return cls([Problem(rows, _ROW_LOSSES[loss], own, 1, *penalty) for own in targets])

    @classmethod
    def of_pairs(
        cls,
        X: Sequence[Row],
        pairs: Iterable[tuple[int, int, float]],
        loss: str = "squared_hinge",
        margin: float = 1.0,
        *,
        l2: float = 0.0,
        width: int | None = None,
    ) -> PreciseObjective:
        """A ranker's, whose `coef` holds one list and whose `intercept` is [0]. Rereads `pairs`."""
        known = {
            "squared_hinge": losses.SquaredHinge(precise(margin)),
            "hinge": losses.Hinge(precise(margin), precise(margin or 1) * _FIRST_CORNER),
            "logistic": losses.Logistic(),
        }
        if loss not in known:
            raise ValueError(f"loss must be one of {', '.join(known)}, got {loss!r}.")
        terms = Pairs(X, pairs, (width_of(X) if width is None else width) + 1)
        signs = kept(lambda: repeat(1, terms.count), terms.count)
        return cls([Problem(terms, known[loss], signs, 1, precise(l2), ZERO, False)])

    @cached_property
    def floor(self) -> float:
        """The least size against which a difference in the objective is measured."""
        with localcontext(CONTEXT):
            return _FLOOR * math.fsum(
                each.value([ZERO], repeat([ZERO] * each.n_outputs, each.terms.count))
                for each in self._problems
            )

    def value(self, coef: list[Vector], intercept: Vector) -> float:
        """The objective at these weights."""
        if not all(math.isfinite(value) for w in (*coef, intercept) for value in w):
            return math.nan
        with localcontext(CONTEXT):
            return math.fsum(each.value(w) for each, w in self._each(coef, intercept))

    def rounding(self, coef: list[Vector], intercept: Vector) -> float:
        """The most by which float64's rounding of the scores can change the value.

        A sum of d products errs by at most d epsilon / 2 of their absolute sum, and as much again
        is allowed for weights that were rounded after a change of columns.
        """
        total = 0.0
        with localcontext(CONTEXT):
            for problem, w in self._each(coef, intercept):
                terms, loss = problem.terms, problem.loss
                share = precise((terms.n_values / terms.n_rows + 2) * sys.float_info.epsilon)
                each = terms.weights, problem.scores(w), terms.magnitudes(w), problem.targets
                for s, g, sizes, t in zip(*each, strict=True):
                    uphill = list(map(Decimal.copy_sign, sizes, loss.derivatives(g, t)[0]))
                    ends = (loss.value(add_multiple(g, by, uphill), t) for by in (share, -share))
                    total += float(s) * max(abs(end - loss.value(g, t)) for end in ends)
        return total

    def certify(
        self,
        coef: list[Vector],
        intercept: Vector,
        *,
        tol: float = 1e-9,
        max_seconds: float = math.inf,
    ) -> Certificate:
        """Takes Newton steps from these weights until the minimum is known to within `tol` of it.

        Each output's first step is always finished.
        """
        deadline, floor = time.perf_counter() + max_seconds, self.floor / len(self._problems)
        if not math.isfinite(value := self.value(coef, intercept)):
            return Certificate(value, value, None)
        found = []
        with localcontext(CONTEXT):
            for problem, w in self._each(coef, intercept):
                if not problem.fit_intercept:
                    w = [each * problem.is_coef(j) for j, each in enumerate(w)]
                w = list(map(WeightPenalty.clipped, problem.penalties, w))
                if isinstance(problem.loss, losses.Hinge):
                    problem = _with_first_multipliers(problem, problem.loss, w)
                found.append(bracket(problem, w, tol, floor, deadline))
        bounds = [each.bound for each in found if each.bound is not None]
        lowest = math.fsum(each.lowest for each in found)
        return Certificate(value, lowest, math.fsum(bounds) if bounds else None)

    def _each(self, coef: list[Vector], intercept: Vector) -> Iterator[tuple[Problem, Numbers]]:
        first = self._problems[0]
        n_outputs, width = len(self._problems) * first.n_outputs, first.terms.width - 1
        if len(coef) != n_outputs or any(len(w) != width for w in coef):
            raise ValueError(f"coef must be {n_outputs} lists of {width} weights.")
        by_output = [list(map(precise, [*w, w0])) for w, w0 in zip(coef, intercept, strict=True)]
        if len(self._problems) == 1:
            by_output = [[value for w in by_output for value in w]]
        return zip(self._problems, by_output, strict=True)


def _with_first_multipliers(problem: Problem, loss: losses.Hinge, w: Numbers) -> Problem:
    """Pairs near the corner begin in the middle of its rounded part."""
    scores = problem.terms.times(w)

    def guesses() -> Iterable[Decimal]:
        return (-loss.derivatives(g, ONE / 2)[0][0] for g in scores)

    return replace(problem, targets=kept(guesses, problem.size))
