"""Losses L(g) of one term's scores, with their conjugates L*(a) = max over g of a.g - L(g).

| Loss          | L(g)                   | -L*(a)                | For                         |
| logistic      | log(1 + exp(-t g))     | entropy of (q, 1 - q) | q = -t a, from 0 to 1       |
| softmax       | log sum exp g - g_t    | entropy of q          | q = a + onehot(t), a chance |
| squared hinge | max(0, m - t g)^2      | m q - q^2 / 4         | q = -t a, from 0 up         |
| hinge         | max(0, m - g)          | m q                   | q = -a, from 0 to 1         |
| squared error | (g - t)^2 / 2          | -a t - a^2 / 2        | any a                       |

The target t is a sign, a class or a value. Exponentials and logarithms are float64's, which is
enough: they only choose a dual point, or are summed without cancelling.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from fastdisc.reference._precise.arithmetic import ONE, ZERO, Numbers, dot, precise

#: The slopes by the scores, and the curvature in the form that `Loss.times` takes.
Derivatives = tuple[Numbers, Numbers]


class Loss(ABC):
    @abstractmethod
    def value(self, g: Numbers, t: Any) -> float: ...

    @abstractmethod
    def derivatives(self, g: Numbers, t: Any) -> Derivatives: ...

    def times(self, curvature: Numbers, change: Numbers) -> Numbers:
        """The change in the slopes for this change in the scores."""
        return [curvature[0] * change[0]]


class ConvexLoss(Loss):
    @abstractmethod
    def clipped(self, a: Numbers, t: Any) -> Numbers:
        """A nearby point where the conjugate is finite."""

    @abstractmethod
    def dual(self, a: Numbers, t: Any) -> float:
        """Minus the conjugate."""


def _entropy(others: Numbers) -> float:
    """Of these chances and the rest of 1, which is often within rounding of 1."""
    chances = list(map(float, others))
    total = min(sum(chances), 1.0)
    of_rest = (1 - total) * math.log1p(-total) if total < 1 else 0.0
    return -of_rest - sum(q * math.log(q) for q in chances if q > 0)


def _wrong_and_right(margin: Decimal) -> tuple[Decimal, Decimal]:
    tail = math.exp(-abs(float(margin)))
    far = precise(tail / (1 + tail))
    return (far, 1 - far) if margin > 0 else (1 - far, far)


class Logistic(ConvexLoss):
    def value(self, g: Numbers, t: int) -> float:
        margin = t * float(g[0])
        return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))

    def derivatives(self, g: Numbers, t: int) -> Derivatives:
        wrong, right = _wrong_and_right(t * g[0])
        return [-t * wrong], [wrong * right]

    def clipped(self, a: Numbers, t: int) -> Numbers:
        return [-t * min(max(-t * a[0], ZERO), ONE)]

    def dual(self, a: Numbers, t: int) -> float:
        return _entropy([abs(a[0])])


class Softmax(ConvexLoss):
    def value(self, g: Numbers, t: int) -> float:
        *others, top = sorted(g)
        return float(top - g[t]) + math.log1p(sum(math.exp(score - top) for score in others))

    def derivatives(self, g: Numbers, t: int) -> Derivatives:
        top = max(g)
        odds = [precise(math.exp(score - top)) for score in g]
        total = sum(odds)
        p = [each / total for each in odds]
        return self._completed(p, t), p

    def times(self, curvature: Numbers, change: Numbers) -> Numbers:
        mean = dot(curvature, change)
        return [p * (each - mean) for p, each in zip(curvature, change, strict=True)]

    def clipped(self, a: Numbers, t: int) -> Numbers:
        a = self._completed([max(each, ZERO) for each in a], t)
        return a if a[t] >= -1 else [each / -a[t] for each in a]

    def dual(self, a: Numbers, t: int) -> float:
        return _entropy(a[:t] + a[t + 1 :])

    @staticmethod
    def _completed(a: Numbers, t: int) -> Numbers:
        """With the entry of class t that makes the sum 0."""
        return [*a[:t], -sum(a[:t] + a[t + 1 :], ZERO), *a[t + 1 :]]


@dataclass
class SquaredHinge(ConvexLoss):
    margin: Decimal = ONE
    #: The derivatives follow the parabola this far beyond the margin.
    reach: Decimal = ZERO

    def value(self, g: Numbers, t: int) -> float:
        short = float(max(self.margin - t * g[0], ZERO))
        return short * short

    def derivatives(self, g: Numbers, t: int) -> Derivatives:
        short = self.margin - t * g[0]
        return ([-2 * t * short], [2 * ONE]) if short >= -self.reach else ([ZERO], [ZERO])

    def clipped(self, a: Numbers, t: int) -> Numbers:
        return a if t * a[0] <= 0 else [ZERO]

    def dual(self, a: Numbers, t: int) -> float:
        return float(self.margin * abs(a[0]) - a[0] * a[0] / 4)


@dataclass
class Hinge(ConvexLoss):
    """Its derivatives are those of an augmented Lagrangian, whose multiplier is the target.

    That rounds the corner over `width`, and leaves the minimum where it is once the multipliers are
    right. The value and the conjugate are the true hinge's.
    """

    margin: Decimal
    width: Decimal

    def value(self, g: Numbers, t: Any) -> float:
        return float(max(self.margin - g[0], ZERO))

    def derivatives(self, g: Numbers, t: Decimal) -> Derivatives:
        q = t + (self.margin - g[0]) / self.width
        return self.clipped([-q], t), [1 / self.width if 0 <= q <= 1 else ZERO]

    def clipped(self, a: Numbers, t: Any) -> Numbers:
        return [max(min(a[0], ZERO), -ONE)]

    def dual(self, a: Numbers, t: Any) -> float:
        return float(-self.margin * a[0])


class SquaredError(ConvexLoss):
    def value(self, g: Numbers, t: Decimal) -> float:
        error = float(g[0] - t)
        return error * error / 2

    def derivatives(self, g: Numbers, t: Decimal) -> Derivatives:
        return [g[0] - t], [ONE]

    def clipped(self, a: Numbers, t: Decimal) -> Numbers:
        return a

    def dual(self, a: Numbers, t: Decimal) -> float:
        return float(-a[0] * (t + a[0] / 2))


class SigmoidSquaredError(Loss):
    """Not convex, so a positive part of its curvature stands in for the whole."""

    def value(self, g: Numbers, t: int) -> float:
        return float(_wrong_and_right(t * g[0])[0]) ** 2 / 2

    def derivatives(self, g: Numbers, t: int) -> Derivatives:
        wrong, right = _wrong_and_right(t * g[0])
        return [-t * right * wrong * wrong], [right * wrong * wrong]
