"""The query that scores a table: its scores, and from those its labels and probabilities."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from fastdisc.export._nodes import Cell, refusal
from fastdisc.export._plan import Link, Plan
from fastdisc.export._sql.dialects import Dialect, Sql, name, text
from fastdisc.export._sql.steps import SOURCE, Steps
from fastdisc.export._sql.values import Values, case, divided, times, total

# exp stays a normal float within this of 0; beyond that, PostgreSQL raises an error.
_WIDEST_EXPONENT = 690
# SQLite's functions take at most 127 arguments.
_MOST_ARGUMENTS = 100
_MOST_COLUMNS_OF_X = 100_000


def query_of(model: Any, table: Any, dialect: str, keep: Any, offset: Any) -> str:
    plan = Plan(model)
    plan.check_no_votes("SQL")
    if model.n_features_in_ > _MOST_COLUMNS_OF_X:
        raise refusal(f"{plan.name} to SQL", f"no table has {model.n_features_in_:,} columns")
    return _Query(plan, _table_named(_as_list(table)), Dialect(dialect)).text(
        _as_list(keep), _as_list(offset)
    )


def _as_list(names: Any) -> list[Any]:
    return [] if names is None else list(names) if np.ndim(names) else [names]


def _table_named(parts: list[Any]) -> Sql:
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"table must be a name, or up to three parts of one, got {parts!r}.")
    return exp.Table(**dict(zip(("this", "db", "catalog"), map(name, parts[::-1]), strict=False)))


class _Query:
    def __init__(self, plan: Plan, table: Sql, dialect: Dialect) -> None:
        self._plan, self._dialect, self._number = plan, dialect, dialect.number
        self._steps = Steps(table, dialect)
        self._values = Values(self._steps, dialect)

    def text(self, keep: list[str], offset: list[str]) -> str:
        outputs = self._outputs(self._scores(offset))
        if clashes := [own for own in keep if own in dict(outputs)]:
            raise ValueError(f"keep names {clashes[0]!r}, which is also an output of the query.")
        self._check_names()
        kept = [(own, self._named(exp.column(name(own), SOURCE), "kept")) for own in keep]
        order = None
        if self._steps.has_joins and self._dialect.traits.numbers_rows:  # a join may reorder rows
            order = self._steps.named(exp.Window(this=exp.RowNumber()), "row")
        columns = [exp.alias_(value, name(own), copy=False) for own, value in kept + outputs]
        return self._steps.query(columns, order)

    def _named(self, value: Sql, stem: str) -> Sql:
        return exp.column(self._steps.named(value, stem))

    def _check_names(self) -> None:
        plan = self._plan
        if plan.labels is None or not self._dialect.traits.ignores_case_of_names:
            return
        counts = Counter(str(label).encode().lower() for label in plan.labels)
        for cell in self._values.cells:
            if counts[cell.name.encode().lower()] > 1:
                what = f"the column {cell.name!r} to {self._dialect.name}"
                raise refusal(what, "another has the same name, but for its case. Rename one")

    def _scores(self, offset: list[str]) -> list[Sql]:
        plan, values = self._plan, self._values
        sums = [[self._number(own)] for own in plan.intercept]
        for (factor, level), weights in plan.weighted_parts():
            if not weights.any():
                continue
            found = level and values.looked_up(level, weights, 0)
            for output in np.flatnonzero(weights.any(axis=0)):
                weight = found[output]() if found else self._number(weights[0, output])
                sums[output].append(times(weight, values.of(factor)) if factor else weight)
        if plan.needs_offset or offset:
            self._check_offset(offset)
            for terms, own in zip(sums, offset, strict=True):
                terms.append(values.of(Cell(own, -1)))
        return [self._named(total(terms), "score") for terms in sums]

    def _check_offset(self, offset: list[str]) -> None:
        plan = self._plan
        if not plan.model._takes_offset:
            raise ValueError(f"{plan.name} takes no offset. LogisticRegression does.")
        if len(offset) != (count := len(plan.intercept)):
            wanted = "the column that holds it" if count == 1 else f"its {count} columns, by class"
            cause = "was fitted with" if plan.needs_offset else "is given"
            raise ValueError(f"This {plan.name} {cause} an offset, so offset= must name {wanted}.")

    def _outputs(self, scores: list[Sql]) -> list[tuple[str, Sql]]:
        plan = self._plan
        if plan.classes is None:
            return [("score", scores[0])]
        classes = list(plan.classes) if plan.classes.dtype.kind in "mM" else plan.classes.tolist()

        def by_class(stem: str, values: Sequence[Sql]) -> list[tuple[str, Sql]]:
            return [(f"{stem}_{own}", value) for own, value in zip(classes, values, strict=True)]

        if plan.is_multilabel:
            labels = by_class("label", [_by_sign(score, 0, 1) for score in scores])
        elif len(scores) == 1:
            labels = [("label", _by_sign(scores[0], *classes))]
        else:
            top = self._greatest(scores)
            branches = zip((score >= top for score in scores), map(_label, classes), strict=True)
            labels = [("label", case(*branches))]
        if plan.link is not Link.NONE:
            return labels + by_class("proba", self._probabilities(scores))
        is_lone = len(scores) < len(classes)
        return labels + ([("score", scores[0])] if is_lone else by_class("score", scores))

    def _probabilities(self, scores: list[Sql]) -> list[Sql]:
        link = self._plan.link
        if link is Link.SIGMOIDS:
            return list(map(self._sigmoid, scores))
        if len(scores) == 1:
            return [self._sigmoid(-scores[0]), self._sigmoid(scores[0])]
        if link is Link.SHARED_SIGMOIDS:
            scores = [self._named(self._log_sigmoid(score), "log") for score in scores]
        top = self._greatest(scores)
        odds = [self._named(self._exp(exp.paren(score - top)), "odds") for score in scores]
        whole = self._named(total([own.copy() for own in odds]), "total")
        return [divided(own, whole.copy()) for own in odds]

    def _exp(self, x: Sql) -> Sql:
        return exp.Exp(this=self._values.clipped(x, -_WIDEST_EXPONENT, _WIDEST_EXPONENT))

    def _sigmoid(self, score: Sql) -> Sql:
        return divided(self._number(1), exp.paren(self._number(1) + self._exp(_negative(score))))

    def _log_sigmoid(self, score: Sql) -> Sql:
        """Far below 0 it is the score itself, to the last digit."""
        return case((score < -50, score.copy()), default=exp.Ln(this=self._sigmoid(score)))

    def _greatest(self, values: list[Sql]) -> Sql:
        if len(values) == 1:
            return values[0]
        if len(values) > _MOST_ARGUMENTS:
            starts = range(0, len(values), _MOST_ARGUMENTS)
            return self._greatest([self._greatest(values[at:][:_MOST_ARGUMENTS]) for at in starts])
        function = "MAX" if self._dialect.name == "sqlite" else "GREATEST"
        arguments = [value.copy() for value in values]
        return self._named(exp.Anonymous(this=function, expressions=arguments), "top")


def _negative(x: Sql) -> Sql:
    return x.this.copy() if isinstance(x, exp.Neg) else -x


def _by_sign(score: Sql, below: Any, above: Any) -> Sql:
    return case((score > 0, _label(above)), (score <= 0, _label(below)))


def _label(label: Any) -> Sql:
    if isinstance(label, bytes):
        raise refusal(f"the class {label!r} to SQL", "it is bytes. Decode the labels, and refit")
    is_number = isinstance(label, int | float | np.integer | np.floating | np.bool_)
    return exp.convert(np.asarray(label).item()) if is_number else text(str(label))
