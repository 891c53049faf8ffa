"""The few operations that every basis is written in, and that every target must provide.

A node has a float64 value for each row, unless it is a `Cell` of text or integers. A missing value
is NaN, or NULL in SQL, and spreads to whatever is computed from it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple

import numpy as np


class Reading(Enum):
    NUMBER = "numbers"
    TEXT = "text"
    #: Too large for a float.
    INTEGER = "64-bit integers"
    DURATION = "durations, as seconds"
    TIME = "times, as seconds since 1970"
    VECTOR = "lists of numbers"


@dataclass(frozen=True)
class Cell:
    """A column of X, at `place` there."""

    name: str
    place: int
    reading: Reading = Reading.NUMBER
    #: For times with a zone, that whose clocks are read: "UTC" gives the instants themselves.
    zone: str | None = None
    #: Not every database casts a boolean to a number.
    may_be_boolean: bool = False
    #: For a list, the entry that is read, from 0, and how many there are.
    entry: int = 0
    length: int = 1


@dataclass(frozen=True, eq=False)
class Filled:
    x: Node
    fill: float


@dataclass(frozen=True, eq=False)
class IsMissing:
    x: Node


@dataclass(frozen=True, eq=False)
class Affine:
    """`bias` plus the sum of each weight times its node."""

    terms: tuple[tuple[float, Node], ...]
    bias: float = 0.0


@dataclass(frozen=True, eq=False)
class Product:
    factors: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Quotient:
    """`floor(x / divisor)`"""

    x: Node
    divisor: int


@dataclass(frozen=True, eq=False)
class Applied:
    """A function of x. "step" is 1 above 0, and otherwise 0; "exp" is only of x up to 0."""

    function: Literal["exp", "log", "sin", "step"]
    x: Node


@dataclass(frozen=True, eq=False)
class Clipped:
    x: Node
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Piecewise:
    """From `starts[i]` on, the polynomial `powers[i]`, highest first, of `x - starts[i]`."""

    x: Node
    starts: np.ndarray
    powers: np.ndarray


@dataclass(frozen=True, eq=False)
class Bin:
    """How many of the rising `edges` lie below x."""

    x: Node
    edges: np.ndarray


@dataclass(frozen=True, eq=False)
class Season:
    """A part of the calendar, from seconds since 1970. `formula` gives it from simpler nodes."""

    seconds: Node
    part: str
    formula: Node


@dataclass(frozen=True, eq=False)
class Lookup:
    """Which of `width` columns a value of x sets. -1 stands for none; its own value is then NaN."""

    x: Node
    places: dict[Any, int]
    width: int
    if_missing: int = -1
    if_unseen: int = -1


Node = (
    Cell
    | Filled
    | IsMissing
    | Affine
    | Product
    | Quotient
    | Applied
    | Clipped
    | Piecewise
    | Bin
    | Season
    | Lookup
)


class Part(NamedTuple):
    """Neighbouring columns of the expanded row: `factor` alone, or set in the column `level`."""

    factor: Node | None = None
    level: Lookup | None = None

    @property
    def width(self) -> int:
        return 1 if self.level is None else self.level.width


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """The nodes and all that they are computed from, each once."""
    seen, waiting = set[Node](), list(roots)
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        yield node
        match node:
            case Affine(terms):
                waiting += [x for _, x in terms]
            case Product(factors):
                waiting += factors
            case Season(seconds):
                waiting.append(seconds)
            case _ if not isinstance(node, Cell):
                waiting.append(node.x)


def affine(*terms: tuple[float, Node], plus: float = 0.0) -> Affine:
    return Affine(tuple((float(weight), x) for weight, x in terms), float(plus))


def refusal(what: str, cause: str) -> ValueError:
    return ValueError(f"Cannot export {what}: {cause}.")
