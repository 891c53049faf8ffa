"""A query as a chain of steps, each of which names values that later ones use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlglot import exp

from fastdisc.export._nodes import refusal
from fastdisc.export._sql.dialects import Dialect, Sql

# SQLite joins at most 64 tables in one SELECT.
_MOST_JOINS_IN_A_STEP = 60
#: The alias of the user's table. SQLite would read an unknown column's bare name as text.
SOURCE = "source"


class Steps:
    """Values are named by the query itself, so no name of the user's can clash with them."""

    def __init__(self, table: Sql, dialect: Dialect) -> None:
        self._table, self._dialect = table, dialect
        self._prefix = "fd_" if not table.name.lower().startswith("fd_") else "model_"
        self._values: dict[str, Sql] = {}
        self._step_of: dict[str, int] = {}
        self._joins: dict[int, list[Sql]] = defaultdict(list)
        self._lookups: list[str] = []

    def named(self, value: Sql, stem: str = "v", step: int | None = None) -> str:
        """The value's name. It is computed in the first step that has all that it reads."""
        name = f"{stem}{len(self._values)}"
        if step is None:
            step = max((self._step_of[own] + 1 for own in _names_in(value)), default=0)
        self._values[name], self._step_of[name] = value, step
        return name

    def joined(self, key: str, kind: str, rows: Sequence[Sequence[Sql]]) -> tuple[list[Sql], int]:
        """The columns of the row that starts with the key's value, and the step that has them.

        `kind` is the key's type.
        """
        step = self._step_of[key] + 1
        while len(self._joins[step]) >= _MOST_JOINS_IN_A_STEP:
            step += 1
        table = f"{self._prefix}levels{len(self._lookups)}"
        names = [f"column{place + 1}" for place in range(len(rows[0]))]
        # SQLite has no way to name these columns, but gives them these names itself.
        alias = exp.TableAlias(
            this=exp.to_identifier("listed"),
            columns=[] if self._dialect.name == "sqlite" else list(map(exp.to_identifier, names)),
        )
        values = exp.Values(expressions=[exp.Tuple(expressions=row) for row in rows], alias=alias)
        # SQLite indexes the list only if it is apart, and its key has the type of the other side.
        keys = exp.cast(exp.column(names[0]), kind) if self._dialect.name == "sqlite" else None
        select = exp.select(exp.alias_(keys, names[0]), *names[1:]) if keys else exp.select("*")
        listed = self._dialect.fenced(select.from_(values, copy=False))
        self._lookups.append(f"{table} AS ({listed})")
        columns = [exp.column(name, table) for name in names]
        matches = exp.EQ(this=exp.column(key), expression=columns[0].copy())
        self._joins[step].append(exp.Join(this=exp.table_(table), side="LEFT", on=matches))
        return columns, step

    @property
    def has_joins(self) -> bool:
        return bool(self._lookups)

    def query(self, outputs: list[Sql], order: str | None) -> str:
        n_steps = max(self._step_of.values()) + 1
        final = self._select(outputs, n_steps)
        if order:
            final = final.order_by(exp.Ordered(this=exp.column(order)), copy=False)
        needed, steps = _names_in(final), []
        for step in reversed(range(n_steps)):
            columns = [
                exp.alias_(value, name, copy=False) if own == step else exp.column(name)
                for name, value in self._values.items()
                if (own := self._step_of[name]) <= step and name in needed
            ]
            # A model whose weights are all 0 reads nothing, but still scores every row.
            select = self._select(columns or [exp.alias_(exp.convert(1), "one")], step)
            needed = _names_in(select)
            steps.append(f"{self._prefix}step{step} AS ({self._dialect.fenced(select)})")
        return "WITH " + ",\n".join(self._lookups + steps[::-1]) + "\n" + self._dialect.sql(final)

    def _select(self, columns: list[Sql], step: int) -> Sql:
        if len(columns) > (most := self._dialect.traits.most_columns):
            cause = f"it needs {len(columns):,} columns in one SELECT, where the limit is {most:,}"
            raise refusal(f"this model to {self._dialect.name}", cause)
        source = (
            exp.table_(f"{self._prefix}step{step - 1}")
            if step
            else exp.alias_(self._table, SOURCE, table=True)
        )
        select = exp.Select(expressions=columns, joins=self._joins[step] or None)
        return select.from_(source, copy=False)


def _names_in(value: Sql) -> set[str]:
    return {column.name for column in value.find_all(exp.Column) if not column.table}
