"""What differs between databases, beyond what sqlglot translates."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp

from fastdisc.export._nodes import Cell, Reading, refusal

#: Any of sqlglot's expressions.
Sql = Any
_NOT_SQL = ("dax", "prql", "solr", "tableau")


class Traits(NamedTuple):
    """The texts are in the dialect itself, and read the column :x. None is a refusal."""

    text: str = "CAST(:x AS TEXT)"
    number: str = "CAST(:x AS DOUBLE)"
    number_or_boolean: str | None = None
    duration: str | None = None
    #: Seconds since 1970: of a time without a zone, of an instant, and on the clocks of :zone.
    time: str | None = None
    instant: str | None = None
    clock: str | None = None
    entry: str | None = None
    #: Whether it can number a table's rows as it reads them.
    numbers_rows: bool = False
    ignores_case_of_names: bool = True
    most_columns: float = math.inf

    def template(self, cell: Cell) -> str | None:
        return {
            Reading.NUMBER: (cell.may_be_boolean and self.number_or_boolean) or self.number,
            Reading.TEXT: self.text,
            Reading.DURATION: self.duration,
            Reading.TIME: {None: self.time, "UTC": self.instant}.get(cell.zone, self.clock),
            Reading.VECTOR: self.entry,
        }[cell.reading]


_PG_NUMBER = "NULLIF({}, CAST('NaN' AS DOUBLE PRECISION))"
_SQLITE_SECONDS = "ROUND((JULIANDAY(:x) - 2440587.5) * 86400, 3)"
_TRAITS = {
    "duckdb": Traits(
        number="NULLIF(CAST(:x AS DOUBLE), CAST('NaN' AS DOUBLE))",
        duration="EPOCH(:x)",
        time="EPOCH(CAST(:x AS TIMESTAMP))",
        instant="EPOCH(CAST(:x AS TIMESTAMPTZ))",
        clock="EPOCH(CAST(:x AS TIMESTAMPTZ) AT TIME ZONE :zone)",
        entry="CAST((:x)[{from_1}] AS DOUBLE)",
        numbers_rows=True,
    ),
    "postgres": Traits(
        number=_PG_NUMBER.format("CAST(:x AS DOUBLE PRECISION)"),
        # Booleans and floats share only the cast to text, and a model does not know which it had.
        number_or_boolean=_PG_NUMBER.format(
            "CASE CAST(PG_TYPEOF(:x) AS TEXT) "
            "WHEN 'boolean' THEN CAST(CAST(CAST(:x AS TEXT) AS BOOLEAN) AS INT) "
            "WHEN 'real' THEN CAST(CAST(:x AS TEXT) AS REAL) "
            "ELSE CAST(CAST(:x AS TEXT) AS DOUBLE PRECISION) END"
        ),
        duration="CAST(EXTRACT(EPOCH FROM :x) AS DOUBLE PRECISION)",
        time="CAST(EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMP)) AS DOUBLE PRECISION)",
        instant="CAST(EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMPTZ)) AS DOUBLE PRECISION)",
        clock="CAST(EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMPTZ) AT TIME ZONE :zone) AS FLOAT8)",
        entry="CAST((:x)[{from_1}] AS DOUBLE PRECISION)",
        numbers_rows=True,
        ignores_case_of_names=False,
        most_columns=1664,
    ),
    "sqlite": Traits(
        text="CAST(:x AS TEXT) COLLATE BINARY",
        duration="CAST(:x AS REAL)",
        time=_SQLITE_SECONDS,
        instant=_SQLITE_SECONDS,
        entry="CAST(JSON_EXTRACT(:x, '$[{from_0}]') AS REAL)",
        numbers_rows=True,
        most_columns=2000,
    ),
    # Its default collation would take "Yes" and "yes " for "yes".
    "mysql": Traits(text="CAST(:x AS BINARY)"),
}


class Dialect:
    def __init__(self, name: str) -> None:
        known = sorted({each.value for each in sqlglot.Dialects} - {"", *_NOT_SQL})
        self.name = name = {"postgresql": "postgres"}.get(name, name)
        if name not in known:
            raise ValueError(f"dialect must be one of {', '.join(known)}; got {name!r}.")
        self.traits = _TRAITS.get(name, Traits(text=":x"))

    def sql(self, expression: Sql) -> str:
        try:
            return expression.sql(self.name, unsupported_level=sqlglot.ErrorLevel.RAISE)
        except sqlglot.errors.UnsupportedError as error:
            raise refusal(f"this model to {self.name}", str(error).rstrip(".")) from None

    def read(self, cell: Cell, column: Sql) -> Sql:
        """The cell's value, from the table's column."""
        if cell.reading is Reading.INTEGER:
            return exp.cast(column, "BIGINT")
        if (template := self.traits.template(cell)) is None:
            able = ", ".join(name for name, own in _TRAITS.items() if own.template(cell))
            held = f"times in the zone {cell.zone}" if cell.zone else cell.reading.value
            cause = f"it holds {held}, which only these dialects read: {able}"
            raise refusal(f"the column {cell.name!r} to {self.name}", cause)
        template = template.format(from_0=cell.entry, from_1=cell.entry + 1)
        values = {"x": column, "zone": text(cell.zone or "")}
        return _parsed(template, self.name if self.name in _TRAITS else "duckdb").transform(
            lambda node: values[node.name].copy() if isinstance(node, exp.Placeholder) else node
        )

    def number(self, value: float) -> Sql:
        """A float64. Without an exponent, most databases would take it for a decimal."""
        if math.isnan(value):
            return exp.null()
        digits = repr(float(value))
        literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
        return literal if self.name in ("duckdb", "sqlite") else exp.cast(literal, "DOUBLE")

    def exact(self, value: float) -> Sql:
        """For a number that cells are compared with. SQLite can misread a decimal's last bit."""
        if math.isinf(value):
            raise refusal(f"the level {value} to SQL", "databases share no way to write it")
        if self.name != "sqlite" or (value % 1 == 0 and abs(value) < 2**53):
            return self.number(value)
        mantissa, exponent = math.frexp(value)
        power = exp.func("POWER", exp.convert(2), exp.convert(exponent - 53))
        return exp.paren(exp.Mul(this=exp.convert(int(mantissa * 2**53)), expression=power))

    def fenced(self, select: Sql) -> str:
        """These two would paste a step's expressions into the next, and compute each many times."""
        fence = {"postgres": " OFFSET 0", "sqlite": " LIMIT -1 OFFSET 0"}.get(self.name, "")
        return self.sql(select) + fence


@lru_cache(maxsize=16)
def _parsed(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect)


def _checked(value: str) -> str:
    if "\0" in value:
        raise refusal(f"the text {value!r}", "SQL cannot hold the character NUL")
    return value


def text(value: str) -> Sql:
    return exp.Literal.string(_checked(value))


def name(value: str) -> Sql:
    """A name of the user's, which is always quoted."""
    if not isinstance(value, str) or not value:
        raise ValueError(f"A name in SQL must be text that is not empty, got {value!r}.")
    return exp.to_identifier(_checked(value), quoted=True)
