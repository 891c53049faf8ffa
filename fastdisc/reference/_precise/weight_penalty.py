"""One weight's penalty R(w) = l2 w^2 / 2 + l1 |w|, which is infinite outside its bounds."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

from fastdisc.reference._precise.arithmetic import ONE, ZERO

OPEN = Decimal("Infinity")


class WeightPenalty(NamedTuple):
    l2: Decimal = ZERO
    l1: Decimal = ZERO
    lower: Decimal = -OPEN
    upper: Decimal = OPEN

    def value(self, w: Decimal) -> Decimal:
        """Within the bounds."""
        return self.l2 * w * w / 2 + self.l1 * abs(w)

    def clipped(self, w: Decimal) -> Decimal:
        return min(max(w, self.lower), self.upper)

    def blocks(self, w: Decimal, move: Decimal) -> bool:
        return (move < 0 and w <= self.lower) or (move > 0 and w >= self.upper)

    def end(self, w: Decimal, move: Decimal) -> Decimal:
        """Where R stops being smooth, from w in the direction of `move`."""
        bound = self.upper if move > 0 else self.lower
        return self.clipped(ZERO) if self.l1 and w * move < 0 else bound

    def share_allowed(self, v: Decimal) -> Decimal:
        """The largest share of v, up to all of it, at which the conjugate is finite."""
        is_open = (self.upper if v > 0 else self.lower).is_infinite()
        return self.l1 / abs(v) if is_open and not self.l2 and abs(v) > self.l1 else ONE

    def conjugate(self, v: Decimal) -> Decimal:
        """The most of v w - R(w), for a v that is allowed."""
        pull = max(abs(v) - self.l1, ZERO).copy_sign(v)
        best = self.clipped(pull / self.l2 if self.l2 else OPEN.copy_sign(v) if pull else ZERO)
        best = self.clipped(ZERO) if best.is_infinite() else best  # v passed l1 by rounding
        return v * best - self.value(best)
