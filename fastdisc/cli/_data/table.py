"""DATA as CSV or Parquet, whose columns are chosen by name."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from inspect import signature
from typing import Any

import numpy as np

from fastdisc._inputs.batched import as_in_training
from fastdisc._rows.stream import Batch, NamedArray, Stream
from fastdisc.cli._data.base import Data, Gathered, gathered
from fastdisc.cli._describe import print_columns, terms_of
from fastdisc.cli._estimators import (
    has_many_labels,
    has_table_basis,
    ranks,
    read_as_table,
    reader_of,
)

#: Each flag that gives a column a role, and the scans' name for it.
_ROLES = {"target": "target", "qid": "qid", "weight": "sample_weight", "offset": "offset"}
#: About 250 MB of numbers. A table with more cells is not held in memory.
_MOST_CELLS_HELD = 1 << 25


class TableData(Data):
    #: The scan of a new fit.
    _rows: Any

    @abstractmethod
    def _scan(self, **options: Any) -> Any: ...

    @abstractmethod
    def _layout(self, model: Any = None) -> tuple[dict[str, Any], list[str]]:
        """The scan's options that do not choose columns, and the names of all the columns."""

    def prepare(self, estimator: Any) -> None:
        if "qid" in self._flags and not ranks(estimator):
            raise ValueError("--qid needs --model ranker.")
        if "offset" in self._flags and "offset" not in signature(estimator.fit).parameters:
            raise ValueError(
                "--offset needs --model logistic or logistic-cv, without --multiclass."
            )
        layout, names = self._layout()
        self._check_has_target(columns := self._chosen(names), names)
        if "categorical" in columns:  # a pattern may match more than the features
            others = {*columns.get("drop", ()), *_role_columns(columns)}
            others |= set(names) - set(columns.get("features", names))
            named = set(self._flags["categorical"])
            matched = columns["categorical"]
            columns["categorical"] = [c for c in matched if c in named or c not in others]
        self._rows = self._scan(**layout, **columns)
        reports = self._rows.describe()
        if self._rows._is_table or any(own.note for own in reports if own.use == "feature"):
            read_as_table(estimator, self._rows.options["categorical"])
        if has_table_basis(estimator):
            self._rows = self._rows._as_frames()
        elif "categorical" in columns:
            raise ValueError(
                "--categorical needs a model that takes tables: not --model qda, nor a basis of "
                "numbers alone."
            )
        self._is_table = self.is_table(estimator)

    def whole(self) -> Gathered:
        batches = list(self._counted(iter(self._rows)))
        # NaN, or nulls that no statistics foretold.
        has_nan = any(isinstance(own.X, np.ndarray) and np.isnan(own.X).any() for own in batches)
        if has_nan or len({type(batch.X) for batch in batches}) > 1:
            batches = list(self._counted(iter(self._rows._as_frames())))
        return gathered(batches)

    def fit_streamed(self, estimator: Any) -> int:
        estimator.fit(self._rows)
        return int(self._rows.n_rows)

    def streams_by_default(self) -> bool:
        return self._is_table and _is_large(self._rows)

    def metadata(self) -> dict[str, Any]:
        columns = {f"{flag}_column": self._rows.roles.get(role) for flag, role in _ROLES.items()}
        return columns | {self.format.lower(): self._rows.options}

    def print_reading(self, model: Any) -> None:
        if self.is_table(model):
            print_columns(model, self._rows.describe())
            print()

    def is_table(self, model: Any) -> bool:
        return self.format == "CSV" or has_table_basis(model)

    def large_training_stream(self, model: Any) -> Stream | None:
        scan = self._scan_for(model, has_labels=True, as_trained=True, keep=[])
        return scan if _is_large(scan) else None

    def _batches_for(
        self, model: Any, has_labels: bool, as_trained: bool, keep: list[str]
    ) -> Generator[Batch]:
        scan, names = self._scan_for(model, has_labels, as_trained, keep), names_of(model)
        with closing(iter(as_in_training(scan, reader_of(model)))) as batches:
            for batch in batches:
                is_bare = names is None and isinstance(batch.X, NamedArray)
                yield replace(batch, X=np.asarray(batch.X)) if is_bare else batch
        self._after_scoring(scan)

    def _after_scoring(self, scan: Any) -> None:
        """Tells of anything that the user should know about the rows just read."""

    def _scan_for(self, model: Any, has_labels: bool, as_trained: bool, keep: list[str]) -> Any:
        if has_labels and has_many_labels(model):
            raise ValueError("The model has many labels a row, which only svmlight can hold.")
        if "offset" in self._flags and "uses_offset_" not in vars(model):
            raise ValueError("The model was trained without an offset, so leave --offset out.")
        layout, names = self._layout(model)
        needed = {"offset"} | ({"target", "qid"} if has_labels else set())
        remembered = {
            _ROLES[flag]: column
            for flag in needed | ({"weight"} if as_trained else set())
            if (column := model.metadata_.get(f"{flag}_column")) is not None
        }
        columns = remembered | self._chosen(names)
        if has_labels:
            self._check_has_target(columns, names)
        # Without names, every column that no flag names is a feature.
        if (known := names_of(model)) is not None:
            dropped = columns.pop("drop", [])
            if has_table_basis(model) and not set(known) <= set(names):
                read = {known[place] for own in terms_of(model).inputs for place in own}
                known = [name for name in known if name in read or name in names]
            columns.setdefault("features", _columns_behind(known, names))
            if used := [name for name in dropped if name in columns["features"]]:
                raise ValueError(f"--drop names {used[0]!r}, which the model needs.")
            if not has_labels:
                columns = {k: v for k, v in columns.items() if k not in ("target", "qid")}
                columns.pop("sample_weight", None)
        trained = model.metadata_.get("csv") or model.metadata_.get("parquet") or {}
        features = columns.get("features", names)
        if coded := [name for name in trained.get("categorical", ()) if name in features]:
            columns.setdefault("categorical", coded)
        return self._scan(**layout, **columns, keep=self._matches(keep, names))

    def _chosen(self, names: list[str]) -> dict[str, Any]:
        """The flags that choose columns, as a scan's arguments."""
        chosen: dict[str, Any] = {}
        for flag in ("features", "drop", "categorical", "offset"):
            if flag in self._flags:
                chosen[flag] = self._matches(self._flags[flag], names)
        if len(chosen.get("offset", ())) == 1:
            (chosen["offset"],) = chosen["offset"]
        for flag in ("target", "qid", "weight"):
            if flag in self._flags:
                chosen[_ROLES[flag]] = self._column(self._flags[flag], names)
        return chosen

    def _column(self, given: str, names: list[str]) -> str:
        """The scan refuses a name that is still unknown, and suggests the nearest."""
        return given

    def _matches(self, patterns: list[str], names: list[str]) -> list[str]:
        def matches(pattern: str) -> list[str]:
            is_pattern = pattern not in names and "*" in pattern
            found = [name for name in names if is_pattern and fnmatchcase(name, pattern)]
            return found or [self._column(pattern, names)]

        return [name for pattern in patterns for name in matches(pattern)]

    def _check_has_target(self, columns: dict[str, Any], names: list[str]) -> None:
        if "target" not in columns:
            some = ", ".join(names if len(names) <= 30 else [*names[:15], "...", *names[-15:]])
            raise ValueError(
                f"{self.path} is {self.format}, so name its labels with --target COLUMN. Its "
                f"columns are {some}."
            )


def _is_large(scan: Any) -> bool:
    return bool(scan.n_rows * len(scan.features) > _MOST_CELLS_HELD)


def _role_columns(columns: dict[str, Any]) -> list[str]:
    return [name for role in _ROLES.values() for name in np.ravel(columns.get(role, []))]


def names_of(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    if names is None and model is not None and has_table_basis(model):
        names = getattr(model, "column_labels_", None)
    return None if names is None else list(map(str, names))


def _columns_behind(features: list[str], names: list[str]) -> list[str]:
    """A list column `v` gave the model the features `v[0]`, `v[1]` and so on."""
    own = set(names)
    columns = (name if name in own else re.sub(r"\[\d+\]$", "", name) for name in features)
    return list(dict.fromkeys(columns))
