"""From Arrow's record batches to a stream's batches."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fastdisc._rows.storage import ColumnStorage
from fastdisc._rows.stream import Batch, NamedArray
from fastdisc.io._tables.schema import LISTS
from fastdisc.io._tables.selection import Selection

# NumPy transposes faster than pyarrow, but needs some calls for each column.
_MANY_COLUMNS = 300
#: Each row's number in its file.
Rows = Sequence[int] | np.ndarray


@dataclass(frozen=True, eq=False)
class ScannedBatch(Batch):
    #: The columns named in `keep`, as an Arrow table.
    kept: Any = field(default=None, kw_only=True)


class Converter:
    """Serves one pass. The first row sets the lists' lengths."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._lengths: dict[str, int] = {}
        self._names: list[str] = []

    def batch(
        self,
        record: Any,
        rows: Rows,
        origin: str,
        dtype: np.dtype | None,
        kept: Any = None,
        matrix: np.ndarray | None = None,
    ) -> ScannedBatch:
        """X is an array of `dtype`; or an Arrow table, without a dtype or with a missing cell.

        The kept columns come from `kept`, or else from `record`. So does X, unless it is
        already made, as `matrix`.
        """
        selection = self._selection
        features = record.select(selection.features if matrix is None else [])
        if matrix is not None:
            X: Any = matrix
        elif dtype is None or any(column.null_count for column in features.columns):
            X = self._table(features, rows)
        else:
            X = NamedArray.of(self._matrix(features, rows, dtype), self._feature_names())
        by_row = {
            "y" if role == "target" else role: _by_row(record, own, role, rows)
            for role, own in selection.roles.items()
        }
        if selection.keep:
            kept = pa.table((record if kept is None else kept).select(selection.keep))
        return ScannedBatch(X, origin=origin, kept=kept if selection.keep else None, **by_row)

    def _feature_names(self) -> list[str]:
        if not self._names:
            for name in self._selection.features:
                length = self._lengths.get(name)
                self._names += [name] if length is None else [f"{name}[{i}]" for i in range(length)]
        return self._names

    def _table(self, features: Any, rows: Rows) -> Any:
        columns, categorical = {}, set(self._selection.categorical)
        for name, column in zip(self._selection.features, features.columns, strict=True):
            if isinstance(_stored(column).type, LISTS):
                if name in categorical:
                    raise ValueError(f"categorical names {name!r}, which holds lists.")
                self._list_cells(column := _stored(column), name, rows)
            elif name in categorical:
                is_null = pa.types.is_null(column.type)
                column = (column.cast(pa.string()) if is_null else column).dictionary_encode()
            elif pa.types.is_decimal(column.type):
                column = column.cast(pa.float64())
            columns[name] = column
        return pa.table(columns)

    def _matrix(self, features: Any, rows: Rows, dtype: np.dtype) -> np.ndarray:
        is_wide = features.num_columns >= _MANY_COLUMNS
        if is_wide and set(features.schema.types) == {pa.from_numpy_dtype(dtype)}:
            return np.asarray(features.to_tensor(row_major=True))
        named = zip(map(_stored, features.columns), self._selection.features, strict=True)
        parts = [
            self._list_cells(column, name, rows)
            if isinstance(column.type, LISTS)
            else _values(column)[:, None]
            for column, name in named
        ]
        if all(part.shape[1] == 1 and part.dtype == dtype != np.float16 for part in parts):
            X = ColumnStorage([part[:, 0] for part in parts]).read(slice(None))
            X.setflags(write=True)  # it is a new array
            return X
        X = np.empty((len(rows), sum(part.shape[1] for part in parts)), dtype)
        np.concatenate(parts, axis=1, out=X)
        return X

    def _list_cells(self, column: Any, name: str, rows: Rows) -> np.ndarray:
        _refuse_nulls(column, name, rows)
        lengths = column.value_lengths().to_numpy()
        length = self._lengths.setdefault(name, int(lengths[0]))
        if (odd := np.flatnonzero(lengths != length)).size:
            raise ValueError(
                f"The lists in the column {name!r} must have equal lengths, but row "
                f"{rows[odd[0]]} has {lengths[odd[0]]} values and earlier rows have {length}."
            )
        _refuse_nulls(cells := column.flatten(), name, rows, length)
        return _values(cells).reshape(len(column), length)


def _stored(column: Any) -> Any:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _refuse_nulls(column: Any, name: str, rows: Rows, per_row: int = 1) -> None:
    if column.null_count:
        row = rows[int(_values(column.is_null()).argmax()) // per_row]
        raise ValueError(
            f"The column {name!r} has a null in row {row}. Fill the nulls in, or filter their "
            "rows out."
        )


def _values(column: Any) -> np.ndarray:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    values: np.ndarray = column.to_numpy(zero_copy_only=False)
    return values


def _by_row(record: Any, name: str | list[str], role: str, rows: Rows) -> np.ndarray:
    if isinstance(name, list):
        return np.column_stack([_by_row(record, own, role, rows) for own in name])
    _refuse_nulls(column := record.column(name), name, rows)
    if role == "qid" and pa.types.is_decimal(column.type):  # as floats, long ids would merge
        with suppress(pa.ArrowInvalid):
            return _values(column.cast(pa.int64())).copy()
        return np.array(column.to_pylist(), object)
    if column.type in (pa.string(), pa.large_string()):  # one Python object for each distinct text
        coded = column.dictionary_encode()
        texts: np.ndarray = _values(coded.dictionary)[_values(coded.indices)]
        return texts
    return _values(column).copy()
