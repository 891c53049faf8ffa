"""Which columns of a Parquet file are read, and how they become arrays."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from fastdisc._rows.stream import Batch, NamedArray

_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
# NumPy transposes faster than pyarrow, but needs some calls for each column.
_MANY_COLUMNS = 300


@dataclass(frozen=True)
class Columns:
    features: list[str]
    #: The column for each of `Batch`'s y, sample_weight and qid that has one.
    roles: dict[str, str]
    types: dict[str, Any]
    dtype: np.dtype
    #: Every column of the first file, if the features were not named.
    everything: frozenset[str] | None

    @classmethod
    def choose(
        cls, schema: Any, keys: Any, features: list[str] | None, roles: dict[str, str]
    ) -> Columns:
        everything = None
        if features is None:
            everything = frozenset(own := _data_names(schema))
            features = [name for name in own if name not in keys and name not in roles.values()]
        if not features:
            raise ValueError("There is no column to take as a feature.")
        types = _types(schema, [*features, *roles.values()])
        cells = [_cell_type(types[name]) for name in features]
        for name, cell in zip(features, cells, strict=True):
            if not _is_number(cell):
                raise ValueError(
                    f"The column {name!r} holds {_spoken(types[name])}, not numbers. Encode it, "
                    "or name the columns to use in features."
                )
        for role, name in roles.items():
            is_weight = role == "sample_weight"
            if pa.types.is_nested(types[name]) or (is_weight and not _is_number(types[name])):
                raise ValueError(
                    f"The column {name!r} holds {_spoken(types[name])}, but {role} takes one "
                    f"{'number' if is_weight else 'value'} for each row."
                )
        is_single = any(map(pa.types.is_floating, cells)) and all(map(_fits_float32, cells))
        return cls(features, roles, types, np.dtype("f4" if is_single else "f8"), everything)

    def check(self, schema: Any, first: str) -> None:
        for name, found in _types(schema, list(self.types)).items():
            if _spoken(found) != _spoken(self.types[name]):
                raise ValueError(
                    f"The schema changes: the column {name!r} holds {_spoken(found)}, but "
                    f"{_spoken(self.types[name])} in {first}."
                )
        if self.everything and (new := sorted(set(_data_names(schema)) - self.everything)):
            raise ValueError(
                f"The schema changes: {first} lacks the columns {new}. Name the columns to use "
                "in features."
            )


def _data_names(schema: Any) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [n for n in schema.names if n not in index and not n.startswith("__index_level_")]


def _types(schema: Any, names: list[str]) -> dict[str, Any]:
    counts = Counter(schema.names)
    for name in names:
        if counts[name] > 1:
            raise ValueError(f"{counts[name]} columns are named {name!r}.")
        if not counts[name]:
            near = get_close_matches(name, counts, 1)
            some = ", ".join(schema.names[:20]) + (", ..." if len(counts) > 20 else ".")
            hint = f"The nearest name is {near[0]!r}." if near else f"The columns are {some}"
            raise ValueError(f"There is no column {name!r}. {hint}")
    return {name: _decoded(schema.field(name).type) for name in names}


def _decoded(kind: Any) -> Any:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _cell_type(kind: Any) -> Any:
    return kind.value_type if isinstance(kind, _LISTS) else kind


def _is_number(kind: Any) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _fits_float32(kind: Any) -> bool:
    return bool(kind.bit_width <= (32 if pa.types.is_floating(kind) else 16))


def _spoken(kind: Any) -> str:
    """Leaves out what differs only by the library that wrote the file."""
    if isinstance(kind, _LISTS):
        return f"lists of {_spoken(kind.value_type)}"
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    return {"float": "float32", "double": "float64", "null": "only nulls"}.get(str(kind), str(kind))


class Converter:
    """Turns one pass's record batches into arrays. The first row sets the lists' lengths."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._lengths: dict[str, int] = {}
        self._names: list[str] = []
        own = pa.from_numpy_dtype(columns.dtype)
        is_uniform = all(columns.types[name] == own for name in columns.features)
        self._is_tensor = is_uniform and len(columns.features) >= _MANY_COLUMNS

    def batch(self, record: Any, rows: Any, origin: str) -> Batch:
        """`rows` holds each row's number in its file."""
        columns = self._columns
        X = self._matrix(record.select(columns.features), rows)
        if not self._names:
            for name in columns.features:
                length = self._lengths.get(name)
                self._names += [name] if length is None else [f"{name}[{i}]" for i in range(length)]
        by_row = {
            role: _by_row(record.column(name), name, rows) for role, name in columns.roles.items()
        }
        return Batch(NamedArray.of(X, self._names), origin=origin, **by_row)

    def _matrix(self, record: Any, rows: Any) -> np.ndarray:
        if self._is_tensor:
            # This refuses nulls, which the other way then locates.
            with suppress(pa.ArrowTypeError):
                return np.asarray(record.to_tensor(row_major=True))
        named = zip(record.columns, self._columns.features, strict=True)
        parts = [self._feature(column, name, rows) for column, name in named]
        X = np.empty((len(rows), sum(part.shape[1] for part in parts)), self._columns.dtype)
        np.concatenate(parts, axis=1, out=X)
        return X

    def _feature(self, column: Any, name: str, rows: Any) -> np.ndarray:
        _refuse_nulls(column, name, rows)
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if not isinstance(column.type, _LISTS):
            return _values(column)[:, None]
        lengths = column.value_lengths().to_numpy()
        length = self._lengths.setdefault(name, int(lengths[0]))
        if (odd := np.flatnonzero(lengths != length)).size:
            raise ValueError(
                f"The lists in the column {name!r} must have equal lengths, but row "
                f"{rows[odd[0]]} has {lengths[odd[0]]} values and earlier rows have {length}."
            )
        _refuse_nulls(cells := column.flatten(), name, rows, length)
        return _values(cells).reshape(len(column), length)


def _refuse_nulls(column: Any, name: str, rows: Any, per_row: int = 1) -> None:
    if column.null_count:
        row = rows[int(_values(column.is_null()).argmax()) // per_row]
        raise ValueError(
            f"The column {name!r} has a null in row {row}. Fill the nulls in, or leave their rows "
            "out with filter."
        )


def _values(column: Any) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    values: np.ndarray = column.to_numpy(zero_copy_only=False)
    return values


def _by_row(column: Any, name: str, rows: Any) -> np.ndarray:
    _refuse_nulls(column, name, rows)
    return _values(column).copy()
