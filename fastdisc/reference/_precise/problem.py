"""One objective, P(w) = sum_i s_i L(z_i.w) + R(w), and the bound that a dual point gives.

The penalty R(w) is the sum of l2 w^2 / 2 + l1 |w| over all but the intercepts. Each weight may have
its own strengths and bounds, and each term an offset o_i to its scores. By the definition of a
conjugate, any slopes a_i give

    min P >= sum_i s_i (a_i.o_i - L*(a_i)) - R*(v),  where v = -sum_i s_i a_i z_i.

Without bounds, R*(v) is the sum of max(|v| - l1, 0)^2 / (2 l2). It is infinite unless v is 0 for
each intercept, and without an L2 term, unless |v| <= l1. Shrinking some of the a_i meets both.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from fastdisc.reference._precise.arithmetic import (
    NOISE,
    ONE,
    ZERO,
    Numbers,
    add_multiple,
    dot,
    kept,
)
from fastdisc.reference._precise.losses import ConvexLoss, Loss
from fastdisc.reference._precise.terms import Rows
from fastdisc.reference._precise.weight_penalty import WeightPenalty


@dataclass
class Problem:
    terms: Rows
    loss: Loss
    targets: Iterable[Any]
    n_outputs: int
    l2: Decimal
    l1: Decimal
    fit_intercept: bool
    #: For each weight, intercepts included, in place of the same `l2` and `l1` for all.
    own_penalties: list[WeightPenalty] | None = None
    offsets: list[Numbers] | None = None

    @cached_property
    def penalties(self) -> list[WeightPenalty]:
        usual = [WeightPenalty(self.l2, self.l1)] * (self.terms.width - 1)
        return self.own_penalties or [*usual, WeightPenalty()] * self.n_outputs

    @cached_property
    def least_l2(self) -> Decimal:
        return min(
            (own.l2 for j, own in enumerate(self.penalties) if self.is_coef(j)), default=self.l2
        )

    @cached_property
    def is_penalised(self) -> bool:
        """In every coefficient."""
        every = all(own.l2 or own.l1 for j, own in enumerate(self.penalties) if self.is_coef(j))
        return bool(self.l2 or self.l1) and every

    def scores(self, w: Numbers) -> Iterable[Numbers]:
        if self.offsets is None:
            return self.terms.times(w)
        return [
            add_multiple(g, ONE, o) for g, o in zip(self.terms.times(w), self.offsets, strict=True)
        ]

    @property
    def size(self) -> int:
        """The number of scores."""
        return self.terms.count * self.n_outputs

    @property
    def most_rank(self) -> int:
        """Of the losses' Hessian."""
        return min(self.terms.count, self.terms.n_rows) * self.n_outputs

    def is_coef(self, j: int) -> bool:
        return (j + 1) % self.terms.width != 0

    def value(self, w: Numbers, scores: Iterable[Numbers] | None = None) -> float:
        scores = self.scores(w) if scores is None else scores
        terms = zip(self.terms.weights, scores, self.targets, strict=True)
        loss = math.fsum(float(s) * self.loss.value(g, t) for s, g, t in terms if s)
        return loss + float(sum(map(WeightPenalty.value, self.penalties, w)))

    def lower_bound(self, slopes: Iterable[Numbers]) -> float:
        """From any slopes; the nearer they are to those at the minimum, the higher it is."""
        loss, targets = self.loss, self.targets
        assert isinstance(loss, ConvexLoss)
        a = kept(lambda: map(loss.clipped, slopes, targets), self.size)
        if self.fit_intercept:
            a = self._balanced(a)
        sums = self.terms.transposed_times(a, self.n_outputs)
        pulls = [(self.penalties[j], -value) for j, value in enumerate(sums) if self.is_coef(j)]
        share = min((own.share_allowed(v) for own, v in pulls), default=ONE)
        conjugate = sum((own.conjugate(share * v) for own, v in pulls), ZERO)
        if self.offsets is not None:
            conjugate -= share * dot(self.terms.weights, map(dot, a, self.offsets))
        if share < 1:
            a = ([each * share for each in own] for own in a)
        terms = zip(self.terms.weights, a, targets, strict=True)
        return math.fsum(float(s) * loss.dual(own, t) for s, own, t in terms) - float(conjugate)

    def _balanced(self, slopes: Iterable[Numbers]) -> list[Numbers]:
        """Shrinks each class's slopes so that their weighted sum is 0 for every output.

        A row's slopes move weight from its class to the others. With one output, the two signs of
        the slope stand for the classes.
        """
        n = max(self.n_outputs, 2)
        flows, sources = [[ZERO] * n for _ in range(n)], []
        for s, a, t in zip(self.terms.weights, slopes, self.targets, strict=True):
            sources.append(source := t if len(a) > 1 else int(a[0] < 0))
            for k, value in enumerate(a if len(a) > 1 else [-a[0], a[0]]):
                flows[source][k] += s * value
        if all(abs(sum(into)) <= NOISE * sum(map(abs, into)) for into in zip(*flows, strict=True)):
            return list(slopes)
        shares = _stationary_shares(flows)
        return [[shares[k] * each for each in a] for k, a in zip(sources, slopes, strict=True)]


def _stationary_shares(flows: list[Numbers]) -> Numbers:
    """Factors up to 1 on each class's outflows that make them equal its inflows.

    They are a Markov chain's stationary distribution, found by removing one state at a time.
    """
    for last in range(len(flows) - 1, 0, -1):
        if not (outflow := sum(flows[last][:last], ZERO)):
            return [ZERO] * len(flows)
        for own in flows[:last]:
            own[last] /= outflow
            for k in range(last):
                own[k] += own[last] * flows[last][k]
    shares = [ONE]
    for k in range(1, len(flows)):
        shares.append(sum((share * flows[i][k] for i, share in enumerate(shares)), ZERO))
    return [share / max(shares) for share in shares]
