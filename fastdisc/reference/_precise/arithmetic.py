"""Decimal vectors, and Cholesky's factorisation with pivots.

Two columns that differ by 1e-11 of their size differ by 1e-22 in a Gram matrix, and a weak penalty
or uneven weights take another 1e-12. With 57 digits, twenty are left after that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from decimal import Context, Decimal
from operator import mul
from typing import Generic, NamedTuple, TypeVar

Numbers = list[Decimal]
_T = TypeVar("_T")

CONTEXT = Context(prec=57)
ZERO, ONE = Decimal(0), Decimal(1)
#: A share of a sum that may be this arithmetic's own rounding.
NOISE = Decimal("1e-44")
_MOST_KEPT = 1_000_000


def precise(value: float) -> Decimal:
    return CONTEXT.create_decimal_from_float(float(value))


def dot(u: Iterable[Decimal], v: Iterable[Decimal]) -> Decimal:
    return sum(map(mul, u, v), ZERO)


def add_multiple(u: Numbers, factor: Decimal, v: Numbers) -> Numbers:
    return [a + factor * b for a, b in zip(u, v, strict=True)]


class _Remade(Generic[_T]):
    def __init__(self, make: Callable[[], Iterable[_T]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[_T]:
        return iter(self._make())


def kept(make: Callable[[], Iterable[_T]], size: float) -> Iterable[_T]:
    """A list, or if `size` numbers would take too much memory, one made anew for each pass."""
    return list(make()) if size <= _MOST_KEPT else _Remade(make)


class Cholesky(NamedTuple):
    """A = L L' among the unknowns in `order`; `lower` has the rows of L."""

    order: list[int]
    lower: list[Numbers]

    @staticmethod
    def of(A: list[Numbers], sizes: Numbers, least: Decimal, may_drop: bool) -> Cholesky:
        """Takes the largest pivot first, relative to `sizes`.

        A relative pivot under `least` is dropped with its unknown, or else raised to `least`.
        """
        pivots = {j: A[j][j] for j in range(len(A))}
        rows: list[Numbers] = [[] for _ in A]
        order = []
        while pivots:
            j = max(pivots, key=lambda j: pivots[j] / sizes[j])
            pivot, is_weak = pivots[j], pivots.pop(j) <= least * sizes[j]
            if is_weak and may_drop:
                break
            root = (least * sizes[j] if is_weak else pivot).sqrt()
            for i in pivots:
                rows[i].append((A[j][i] - dot(rows[i], rows[j])) / root)
                pivots[i] -= rows[i][-1] * rows[i][-1]
            rows[j].append(root)
            order.append(j)
        return Cholesky(order, [rows[j] for j in order])

    def solve(self, b: Numbers) -> Numbers:
        """A dropped unknown is 0."""
        z: Numbers = []
        for j, row in zip(self.order, self.lower, strict=True):
            z.append((b[j] - dot(z, row)) / row[-1])
        x = [ZERO] * len(b)
        for j, row in zip(reversed(self.order), reversed(self.lower), strict=True):
            x[j] = z.pop() / row[-1]
            z = add_multiple(z, -x[j], row[:-1])
        return x
