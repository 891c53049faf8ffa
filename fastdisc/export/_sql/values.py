"""Nodes as SQL expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sqlglot import exp

from fastdisc.export import _nodes as nodes
from fastdisc.export._nodes import Cell, Lookup, Node, Reading
from fastdisc.export._sql.dialects import Dialect, Sql, name, text
from fastdisc.export._sql.steps import SOURCE, Steps

# A CASE tries its levels one by one, where a join finds one by its hash.
_MOST_LEVELS_IN_A_CASE = 24
# Below exp(this), a bump is 0. PostgreSQL raises an error for a product that underflows.
_LEAST_EXPONENT = -200
_TYPES: dict[Reading | None, str] = {Reading.TEXT: "TEXT", Reading.INTEGER: "BIGINT"}
#: Makes an expression anew for each place where it is used.
Maker = Callable[[], Sql]


def case(*branches: tuple[Sql, Sql], default: Sql = None, of: Sql = None) -> Sql:
    """NULL where no condition holds, as for a missing value, unless there is a default."""
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    return exp.Case(this=of, ifs=ifs, default=default) if ifs else default


def total(terms: Sequence[Sql]) -> Sql:
    """In brackets of at most 16 terms, since parsers limit the depth of an expression."""
    if len(terms) > 16:
        return total(
            [exp.paren(total(terms[at : at + 16]), False) for at in range(0, len(terms), 16)]
        )
    result = terms[0]
    for term in terms[1:]:
        result = exp.Add(this=result, expression=term)
    return result


def times(a: Sql, b: Sql) -> Sql:
    return exp.Mul(this=a, expression=b)


def divided(a: Sql, b: Sql) -> Sql:
    return exp.Div(this=a, expression=b, typed=False)


def is_null(x: Sql) -> Sql:
    return exp.Is(this=x, expression=exp.null())


class Values:
    def __init__(self, steps: Steps, dialect: Dialect) -> None:
        self._steps, self._dialect, self._number = steps, dialect, dialect.number
        self._names: dict[Node, str] = {}

    @property
    def cells(self) -> list[Cell]:
        """Those that have been read."""
        return [node for node in self._names if isinstance(node, Cell)]

    def of(self, node: Node) -> Sql:
        """Cheap arithmetic is written out, and anything else is computed once under a name."""
        match node:
            case nodes.Filled(x, fill):
                return exp.Coalesce(this=self.of(x), expressions=[self._number(fill)])
            case nodes.IsMissing(x):
                return case((is_null(self.of(x)), exp.convert(1)), default=exp.convert(0))
            case nodes.Affine(terms, bias):
                parts = [
                    self.of(x) if weight == 1 else times(self._dialect.exact(weight), self.of(x))
                    for weight, x in terms
                ]
                return exp.paren(total(parts + [self._dialect.exact(bias)] * bool(bias)), False)
            case nodes.Product(factors):
                product, *others = map(self._factor, factors)
                for other in others:
                    product = times(product, other)
                return exp.paren(product, False)
        return exp.column(self._name_of(node))

    def _factor(self, node: Node) -> Sql:
        return exp.column(self._name_of(node)) if isinstance(node, nodes.Affine) else self.of(node)

    def _name_of(self, node: Node) -> str:
        if node not in self._names:
            stem = "x" if isinstance(node, Cell) else "v"
            self._names[node] = self._steps.named(self._computed(node), stem)
        return self._names[node]

    def _computed(self, node: Node) -> Sql:
        match node:
            case Cell():
                return self._dialect.read(node, exp.column(name(node.name), SOURCE))
            case nodes.Season(formula=formula):
                return self.of(formula)
            case Lookup(width=width):
                return self.looked_up(node, np.arange(width)[:, None], np.nan)[0]()
            case nodes.Quotient(x, divisor):
                return exp.Floor(this=divided(self.of(x), self._number(divisor)))
            case nodes.Applied(function, x):
                return self._applied(function, exp.column(self._name_of(x)))
            case nodes.Clipped(x, low, high):
                return self.clipped(exp.column(self._name_of(x)), low, high)
            case nodes.Bin(x, edges):
                own = exp.column(self._name_of(x))
                found = self._search(own, edges, self._number, 0, len(edges))
                return case((exp.not_(is_null(own.copy())), found))
            case nodes.Piecewise(x, starts):
                piece = partial(self._piece, own := exp.column(self._name_of(x)), node)
                return self._search(own, starts[1:], piece, 0, len(starts) - 1)
        return self.of(node)

    def clipped(self, x: Sql, low: float, high: float) -> Sql:
        """Not by LEAST and GREATEST, which skip NULL in some databases."""
        below, above = x < self._number(low), x > self._number(high)
        return case((below, self._number(low)), (above, self._number(high)), default=x.copy())

    def _applied(self, function: str, x: Sql) -> Sql:
        zero = exp.convert(0)
        if function == "step":
            return case((x > zero, exp.convert(1)), (x <= zero, zero))
        if function == "log":
            return case((x > zero, exp.Ln(this=x)))
        if function == "exp":
            return case((x < _LEAST_EXPONENT, self._number(0)), default=exp.Exp(this=x))
        return exp.func("SIN", x)

    def _search(
        self, x: Sql, edges: np.ndarray, value_at: Callable[[int], Sql], first: int, last: int
    ) -> Sql:
        """`value_at` the number of edges below x, which is known to be from first to last."""
        if first == last:
            return value_at(first)
        middle = (first + last) // 2
        lower, upper = (
            self._search(x, edges, value_at, *ends)
            for ends in ((first, middle), (middle + 1, last))
        )
        return case((x <= self._dialect.exact(edges[middle]), lower), default=upper)

    def _piece(self, x: Sql, curve: nodes.Piecewise, piece: int) -> Sql:
        """By Horner's rule."""
        if not curve.powers[piece].any():
            return self._number(0)
        value, *others = map(self._number, curve.powers[piece])
        for other in others:
            gap = exp.paren(x - self._dialect.exact(curve.starts[piece]), False)
            value = exp.paren(total([times(value, gap), other]), False)
        return value

    def looked_up(self, lookup: Lookup, table: np.ndarray, none: float) -> list[Maker]:
        """Each column of `table`, in the row of the lookup's place, or `none` if it has none."""
        table = np.vstack([table, np.full(table.shape[1], none)])
        if_missing, if_unseen = table[lookup.if_missing], table[lookup.if_unseen]
        differs = (table != if_unseen).any(axis=1)
        listed = {key: table[place] for key, place in lookup.places.items() if differs[place]}
        key = self._name_of(lookup.x)

        def unless_missing(output: int, value: Sql) -> Sql:
            if not differs[lookup.if_missing] or lookup.if_missing == lookup.if_unseen:
                return value
            missing = is_null(exp.column(key)), self._number(if_missing[output])
            return case(missing, default=value)

        def by_case(output: int) -> Sql:
            branches = [(self._key(k), self._number(row[output])) for k, row in listed.items()]
            default = self._number(if_unseen[output])
            return unless_missing(output, case(*branches, default=default, of=exp.column(key)))

        if len(listed) <= _MOST_LEVELS_IN_A_CASE:
            return [partial(by_case, output) for output in range(table.shape[1])]
        rows = [[self._key(k), *map(self._number, row.tolist())] for k, row in listed.items()]
        kind = _TYPES.get(lookup.x.reading if isinstance(lookup.x, Cell) else None, "DOUBLE")
        (found, *columns), step = self._steps.joined(key, kind, rows)
        names = []
        for output, column in enumerate(columns):
            value = case((is_null(found.copy()), self._number(if_unseen[output])), default=column)
            names.append(self._steps.named(unless_missing(output, value), "w", step))
        return [partial(exp.column, own) for own in names]

    def _key(self, key: Any) -> Sql:
        if isinstance(key, str):
            return text(key)
        return exp.convert(key) if isinstance(key, int) else self._dialect.exact(key)
