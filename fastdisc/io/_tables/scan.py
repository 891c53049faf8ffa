"""The streams that read tables."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator
from copy import copy
from typing import Any, NamedTuple, Self

from fastdisc._rows.stream import Batch, Stream
from fastdisc.io._tables.selection import Selection


class ColumnReport(NamedTuple):
    column: str
    #: "feature", "category", "unused", or a role such as "target".
    use: str
    type: str
    note: str


class Scan(Stream, ABC):
    """Gives X as an array where it is all numbers, and otherwise as an Arrow table."""

    _is_costly = True
    _selection: Selection
    _gives_frames = False

    def __init__(self) -> None:
        super().__init__(self._batches)

    @abstractmethod
    def _batches(self) -> Generator[Batch]: ...

    def _as_frames(self, text: Collection[str] = ()) -> Self:
        other = copy(self)
        other._gives_frames, other.make_batches = True, other._batches
        return other


class FileScan(Scan):
    """A scan of files, which can say how it reads them."""

    _is_guarded = True
    #: All the columns of the first file.
    names: list[str]

    @property
    def features(self) -> list[str]:
        return list(self._selection.features)

    @property
    def roles(self) -> dict[str, Any]:
        """The column for each of target, sample_weight, qid and offset that has one."""
        return dict(self._selection.roles)

    @property
    @abstractmethod
    def types(self) -> dict[str, str]:
        """How each feature, and each column with a role, is read."""

    @property
    def options(self) -> dict[str, Any]:
        """Arguments, as plain data, that read another file as this one was read."""
        return {"categorical": list(self._selection.categorical)}

    def describe(self) -> list[ColumnReport]:
        """How each column is read, so that a misreading shows."""
        selection, types, notes = self._selection, self.types, self._notes()
        uses = dict.fromkeys(selection.features, "feature") | selection.by_row
        uses |= dict.fromkeys(selection.categorical, "category")
        return [
            ColumnReport(name, uses.get(name, "unused"), types.get(name, ""), notes.get(name, ""))
            for name in self.names
        ]

    @abstractmethod
    def _notes(self) -> dict[str, str]: ...


def needs_table(selection: Selection, kinds: dict[str, str]) -> bool:
    numeric = ("integer", "number", "boolean", "list")
    is_numeric = all(kinds[name] in numeric for name in selection.features)
    return bool(selection.categorical) or not is_numeric
