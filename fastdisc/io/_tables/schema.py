"""The types of the chosen columns, which must agree across files and batches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from fastdisc.io._tables.selection import Selection, check_present

LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
NUMERIC = ("integer", "number", "boolean")
_KINDS = {
    "integer": [types.is_integer],
    "number": [types.is_floating, types.is_decimal],
    "boolean": [types.is_boolean],
    "text": [
        *(types.is_string, types.is_large_string, types.is_string_view),
        *(types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary),
    ],
    "date": [types.is_timestamp, types.is_date],
    "duration": [types.is_duration, types.is_time],
    "empty": [types.is_null],
}


def kind_of(arrow_type: Any) -> str:
    if isinstance(arrow_type, LISTS):
        return "list" if kind_of(arrow_type.value_type) in NUMERIC else "other"
    found = (kind for kind, tests in _KINDS.items() if any(test(arrow_type) for test in tests))
    return next(found, "other")


class ColumnTypes:
    """Numbers may differ in type from one schema to the next, but text may not follow numbers."""

    def __init__(self, selection: Selection, everything: list[str] | None = None) -> None:
        """`everything` is the first schema's columns, if a further one is a mistake."""
        self.selection, self._everything = selection, everything
        #: For each column, its types but null, and where each was first seen.
        self._seen: dict[str, dict[Any, str]] = {name: {} for name in selection.modelled}
        self._first: str | None = None

    def add(self, schema: Any, origin: str, keys: Iterable[str] = ()) -> None:
        """`keys` are columns that folders add, which other files may lack."""
        self._first = self._first or origin
        check_present(self.selection.needed, schema.names)
        roles = self.selection.by_row
        for name, seen in self._seen.items():
            found = _decoded(schema.field(name).type)
            if found in seen or types.is_null(found):
                continue
            _check_use(name, found, roles.get(name))
            for known, where in seen.items():
                if _family(found) != _family(known):
                    raise ValueError(
                        f"The schema changes: the column {name!r} holds {_spoken(found)}, but "
                        f"{_spoken(known)} in {where}."
                    )
            seen[found] = origin
        if self._everything and (
            new := sorted(set(data_names(schema)) - {*self._everything, *keys})
        ):
            raise ValueError(
                f"The schema changes: {self._first} lacks the columns {new}. Name the columns to "
                "use in features."
            )

    @property
    def kinds(self) -> dict[str, str]:
        """Integers beside fractions are numbers, which is the later word."""
        return {name: max(map(kind_of, seen), default="empty") for name, seen in self._seen.items()}

    @property
    def dtype(self) -> np.dtype:
        """The narrowest float that holds every feature's numbers."""
        found = {own for name in self.selection.features for own in self._seen[name]}
        cells = {own.value_type if isinstance(own, LISTS) else own for own in found}
        if cells == {pa.float16()}:
            return np.dtype("f2")
        is_single = any(map(types.is_floating, cells)) and all(map(_fits_float32, cells))
        return np.dtype("f4" if is_single else "f8")


def data_names(schema: Any) -> list[str]:
    """All the columns but a pandas index."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [n for n in schema.names if n not in index and not n.startswith("__index_level_")]


def without_views(schema: Any) -> Any:
    """Few of Arrow's functions take its views of text, which Polars writes."""

    def plain(own: Any) -> Any:
        if types.is_dictionary(own):
            return pa.dictionary(own.index_type, plain(own.value_type), own.ordered)
        if types.is_string_view(own):
            return pa.large_string()
        return pa.large_binary() if types.is_binary_view(own) else own

    return pa.schema([field.with_type(plain(field.type)) for field in schema], schema.metadata)


def _check_use(name: str, found: Any, role: str | None) -> None:
    kind, holds = kind_of(found), f"The column {name!r} holds {_spoken(found)}"
    if role is None and kind == "other":
        raise ValueError(
            f"{holds}, not numbers, text, dates or lists of numbers. Leave it out with "
            f"drop=[{name!r}], or name the columns to use in features."
        )
    takes_number = role in ("sample_weight", "offset")
    if role and (types.is_nested(found) or (takes_number and kind not in NUMERIC)):
        what = "number" if takes_number else "value"
        raise ValueError(f"{holds}, but {role} takes one {what} for each row.")


def _decoded(own: Any) -> Any:
    if isinstance(own, pa.BaseExtensionType):
        return own.storage_type
    return own.value_type if types.is_dictionary(own) else own


def _family(own: Any) -> tuple[str, bool]:
    kind = kind_of(own)
    return "number" if kind == "integer" else kind, getattr(own, "tz", None) is None


def _fits_float32(own: Any) -> bool:
    return kind_of(own) in NUMERIC and own.bit_width <= (32 if types.is_floating(own) else 16)


def _spoken(own: Any) -> str:
    """Leaves out what differs only by the library that wrote the file."""
    if isinstance(own, LISTS):
        return f"lists of {_spoken(own.value_type)}"
    floats = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return "text" if kind_of(own) == "text" else floats.get(str(own), str(own))
