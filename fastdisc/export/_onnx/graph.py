"""Nodes as ONNX operators. Each value has the shape (rows, 1)."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from fastdisc.export import _nodes as nodes
from fastdisc.export._nodes import Cell, Lookup, Node, Reading, refusal

#: An input of 64-bit integers has no NaN, so this stands for a missing cell.
MISSING_INTEGER = -(2**63)
ML = "ai.onnx.ml"
_FUNCTIONS = {"exp": "Exp", "log": "Log", "sin": "Sin"}


class Graph:
    """The names of its own values begin with `prefix`."""

    def __init__(self, missing_text: str, prefix: str) -> None:
        self._missing_text, self._prefix = missing_text, prefix
        self.operators: list[Any] = []
        self.constants: list[Any] = []
        #: The inputs that have been read, by name.
        self.columns: dict[str, Cell] = {}
        #: The value that holds all of X, unless each column is an input.
        self.matrix: str | None = None
        self._names: dict[Node, str] = {}

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self.operators) + len(self.constants)}"

    def constant(self, values: Any) -> str:
        array = np.asarray(values, None if isinstance(values, np.ndarray) else float)
        self.constants.append(numpy_helper.from_array(array, name := self._new_name()))
        return name

    def add(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """An input that is not a name becomes a constant, of float64 unless it is an array."""
        names = [own if isinstance(own, str) else self.constant(own) for own in inputs]
        output = output or self._new_name()
        self.operators.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def as_double(self, x: str) -> str:
        return self.add("Cast", x, to=TensorProto.DOUBLE)

    def side_by_side(self, values: list[Node]) -> str:
        return self.add("Concat", *map(self.of, values), axis=1)

    def of(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self._computed(node)
        return self._names[node]

    def _computed(self, node: Node) -> str:
        add, of = self.add, self.of
        match node:
            case Cell():
                return self._read(node)
            case nodes.Filled(x, fill):
                return add("Where", add("IsNaN", of(x)), fill, of(x))
            case nodes.IsMissing(x):
                return self.as_double(add("IsNaN", of(x)))
            case nodes.Affine(terms, bias):
                weights, values = zip(*terms, strict=True)
                sums = add("MatMul", self.side_by_side(list(values)), np.array(weights)[:, None])
                return add("Add", sums, bias)
            case nodes.Product(factors):
                return reduce(lambda a, b: add("Mul", a, b), map(of, factors))
            case nodes.Quotient(x, divisor):
                return add("Floor", add("Div", of(x), divisor))
            case nodes.Applied("step", x):
                return self._unless_missing(x, self.as_double(add("Greater", of(x), 0)))
            case nodes.Applied(function, x):
                return add(_FUNCTIONS[function], of(x))
            case nodes.Clipped(x, low, high):
                return add("Clip", of(x), low, high)
            case nodes.Bin(x, edges):
                return self._unless_missing(x, self.as_double(self._count_below(of(x), edges)))
            case nodes.Piecewise(x, starts, powers):
                piece = self._count_below(of(x), starts[1:])
                gap = add("Sub", of(x), add("Gather", starts, piece))
                by_power = [add("Gather", own, piece) for own in powers.T]
                return reduce(lambda high, low: add("Add", add("Mul", high, gap), low), by_power)
            case nodes.Season(formula=formula):
                return of(formula)
            case Lookup(width=width):
                return self.looked_up(node, np.arange(width)[:, None], np.nan)
        raise NotImplementedError(node)

    def _unless_missing(self, x: Node, value: str) -> str:
        return self.add("Where", self.add("IsNaN", self.of(x)), np.nan, value)

    def _count_below(self, x: str, edges: np.ndarray) -> str:
        is_above = self.add("Greater", x, np.append(edges, np.inf))
        ones = self.add("Cast", is_above, to=TensorProto.INT64)
        return self.add("ReduceSum", ones, np.array([1]))

    def _read(self, cell: Cell) -> str:
        if self.matrix:
            return self.add("Gather", self.matrix, np.array([cell.place]), axis=1)
        if cell.zone not in (None, "UTC"):
            cause = f"ONNX does not know the clocks of {cell.zone}. Fit to times without a zone"
            raise refusal(f"the column {cell.name!r} to ONNX", cause)
        if (other := self.columns.setdefault(cell.name, cell).reading) is not cell.reading:
            cause = f"it is read both as {other.value} and as {cell.reading.value}"
            raise refusal(f"the column {cell.name!r} to ONNX", cause)
        if cell.reading is Reading.VECTOR:
            return self.as_double(self.add("Gather", cell.name, np.array([cell.entry]), axis=1))
        is_key = cell.reading in (Reading.TEXT, Reading.INTEGER)
        return cell.name if is_key else self.as_double(cell.name)

    def looked_up(self, lookup: Lookup, table: np.ndarray, none: float) -> str:
        """The row of `table` at the lookup's place, or `none` where it has no place."""
        reading = lookup.x.reading if isinstance(lookup.x, Cell) else Reading.NUMBER
        x, places = self.of(lookup.x), lookup.places
        keys: dict[str, Any]
        if reading is Reading.TEXT:
            keys = {"keys_strings": [self._missing_text, *places]}
        elif reading is Reading.INTEGER:
            keys = {"keys_int64s": [MISSING_INTEGER, *places]}
        else:
            x = self.add("Add", x, 0)  # which makes 0 of -0
            keys = {"keys_tensor": numpy_helper.from_array(np.array([np.nan, *places]))}
        found = self.add(
            "LabelEncoder",
            self.add("Reshape", x, np.array([-1])),
            domain=ML,
            values_int64s=[lookup.if_missing, *places.values()],
            default_int64=lookup.if_unseen,
            **keys,
        )
        return self.add("Gather", np.vstack([table, np.full(table.shape[1], none)]), found)
