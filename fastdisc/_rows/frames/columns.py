"""One column of a table, as numbers, as distinct values or as instants, whatever holds it.

None, NaN, NaT and pandas' NA all mean a missing cell.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastdisc._rows.caching import cached
from fastdisc._rows.frames.coding import coded_by_kernel

REAL_KINDS = "biuf"
_PLAIN_TYPES, _TRUTHS = (str, int, bool), {"False": 0, "True": 1}
#: Objects of these classes are known by their text.
_NAMED_TYPES = ("Interval", "Period", "UUID")


class _UnsupportedCell(TypeError, ValueError):
    """scikit-learn expects the first, and other bad cells are the second."""


class Kind(Enum):
    NUMBER = "numbers"
    TEXT = "text"
    DATE = "dates"
    DURATION = "durations"
    VECTOR = "lists of numbers"
    #: Every cell is missing, so the type says nothing.
    EMPTY = "only missing cells"
    OTHER = "values of an unsupported type"


_NOT_SCALARS = {Kind.VECTOR, Kind.OTHER}


class Distinct(NamedTuple):
    """Row i holds `values[codes[i]]`. None is a missing cell, and a value may be listed twice."""

    codes: np.ndarray
    values: list[Any]

    def first_row(self, place: int) -> int:
        return int((self.codes == place).argmax())


def kind_of(value: Any) -> Kind:
    if isinstance(value, str | bytes):
        return Kind.TEXT
    if isinstance(value, int | float | Real | Decimal):
        return Kind.NUMBER
    if isinstance(value, date):
        return Kind.DATE
    if isinstance(value, list | tuple | np.ndarray):
        is_vector = all(own is None or isinstance(own, Real | np.bool_) for own in value[:1])
        return Kind.VECTOR if is_vector else Kind.OTHER
    return Kind.DURATION if isinstance(value, timedelta) else Kind.OTHER


class Column(ABC):
    """Nothing is read until it is asked for, so a column that no basis uses may hold anything."""

    #: Whether its type declares it categorical.
    is_categorical = False
    #: Whether it holds several kinds, which are all read as text.
    is_mixed = False
    #: Whether it is only a few of the table's rows.
    is_excerpt = False
    #: The number of rows with each of the `distinct` values, if finding those has shown it.
    counts: np.ndarray | None = None

    def __init__(self, label: Any) -> None:
        self.label = label

    def error(self, problem: str, row: int | None = None, advice: str = "") -> ValueError:
        where = "" if row is None else f" at row {row}, counting from 0"
        return ValueError(f"Column {self.label!r} {problem}{where}. {advice}".strip())

    def unsupported(self, what: str, row: int | None) -> ValueError:
        advice = "Each cell of the argument must be a string, a number, a date or missing."
        return _UnsupportedCell(*self.error(f"holds {what}", row, advice).args)

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @property
    @abstractmethod
    def distinct(self) -> Distinct: ...

    @property
    @abstractmethod
    def arrow(self) -> Any: ...

    @property
    def ordered_categories(self) -> Column | None:
        """Each category once, whether it occurs or not, if they have a declared order."""
        return None

    @property
    def sparse(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The rows that are stored and their values, if all the others are 0."""
        return None

    @cached
    def numbers(self) -> np.ndarray:
        """Of any real type, with NaN for a missing cell. Text is parsed; a duration is seconds."""
        codes, values = self.distinct
        numbers = np.empty(len(values))
        for place, value in enumerate(values):
            try:
                is_duration = isinstance(value, timedelta)
                number = value.total_seconds() if is_duration else value
                number = _TRUTHS.get(number, number) if self.is_mixed else number
                numbers[place] = math.nan if number is None else float(number)
            except (TypeError, ValueError, OverflowError):
                problem = f"is not real numbers: it holds {value!r:.60}"
                raise self.error(problem, self.distinct.first_row(place)) from None
        return numbers[codes]

    @cached
    def total(self) -> float:
        """Of the `numbers`. If it is finite, so is each of them."""
        with np.errstate(all="ignore"):
            return float(self.numbers.sum(dtype=float))

    @cached
    def instants(self) -> tuple[np.ndarray, str | None]:
        """As datetime64[us], and the time zone; with one they are UTC. Text must be ISO 8601."""
        import pyarrow as pa

        if self.kind is Kind.EMPTY:
            return np.full(len(self.distinct.codes), "NaT", "M8[us]"), None
        if self.kind not in (Kind.DATE, Kind.TEXT):
            raise self.error(f"holds {self.kind.value}, where dates are needed")
        if self.kind is Kind.TEXT:
            return self._parsed_instants()
        cells = self.arrow
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        zone = getattr(cells.type, "tz", None)
        return cells.cast(pa.timestamp("us", zone), safe=False).to_numpy(False), zone

    def _parsed_instants(self) -> tuple[np.ndarray, str | None]:
        (codes, values), parsed = self.distinct, list[Any]()
        for place, value in enumerate(values):
            try:
                parsed.append(None if value is None else datetime.fromisoformat(value))
            except (TypeError, ValueError):
                problem = f"holds {value!r:.60}, which is not a date such as '2024-01-31 17:00',"
                raise self.error(problem, self.distinct.first_row(place)) from None
        instants, zone = ValuesColumn(self.label, parsed).instants
        if len({each.utcoffset() for each in parsed if each is not None}) > 1:
            zone = "UTC"  # changing offsets do not tell which zone is meant
        return instants[codes], zone


class ValuesColumn(Column):
    """Python objects. Where their kinds differ, as 7 beside "7a", all are read as text."""

    def __init__(self, label: Any, cells: list[Any]) -> None:
        self.label, self.cells = label, [_plain(cell) for cell in cells]
        kinds = {kind_of(cell) for cell in self.cells if cell is not None}
        if len(kinds) > 1 and not kinds & _NOT_SCALARS:
            self.cells, self.is_mixed, kinds = list(map(as_text, self.cells)), True, {Kind.TEXT}
        self._kind = Kind.OTHER if len(kinds) > 1 else kinds.pop() if kinds else Kind.EMPTY

    @property
    def kind(self) -> Kind:
        return self._kind

    @cached
    def distinct(self) -> Distinct:
        if self._kind in _NOT_SCALARS:
            is_other = (cell is not None and kind_of(cell) in _NOT_SCALARS for cell in self.cells)
            row = list(is_other).index(True)
            raise self.unsupported(f"a {type(self.cells[row]).__name__}", row)
        places: dict[Any, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in self.cells]
        return Distinct(np.array(codes, np.intp), list(places))

    @property
    def arrow(self) -> Any:
        """Of dates."""
        import pyarrow as pa

        times = [
            cell if cell is None or isinstance(cell, datetime) else datetime.combine(cell, time())
            for cell in self.cells
        ]
        if len({each.tzinfo is None for each in times if each is not None}) > 1:
            raise self.error("mixes times that have a time zone with times that have none")
        return pa.array(times)


def _plain(cell: Any) -> Any:
    if cell is None or type(cell) in _PLAIN_TYPES:
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.char}8[us]").item()
    if isinstance(cell, np.generic | np.ndarray):
        if cell.ndim:
            return cell
        cell = float(cell) if cell.dtype.kind == "f" else cell.item()
    if (cell == cell) is not True:  # the missing values do not equal themselves
        return None
    if isinstance(cell, time):
        return datetime.combine(date.min, cell, None) - datetime.min
    return str(cell) if type(cell).__name__ in _NAMED_TYPES else cell


def as_text(cell: Any) -> str | None:
    return None if cell is None else str(whole(cell))


def whole(value: Any) -> Any:
    """An integer code that a missing cell has turned into a float is that integer again."""
    return int(value) if type(value) is float and value.is_integer() else value


class TypedColumn(Column):
    """A series of pandas or Polars, or an array of Arrow or NumPy."""

    def __init__(self, label: Any, native: Any) -> None:
        self.label, self._native = label, native
        self.dtype = dtype = getattr(native, "dtype", None)
        self._is_real = isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS

    @cached
    def arrow(self) -> Any:
        import narwhals as nw
        import pyarrow as pa

        if self._is_real or self.sparse or hasattr(self._native, "sparse"):
            cells = np.asarray(self._native)
            cells = pa.array(
                cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True
            )
        elif isinstance(self._native, np.ndarray):
            cells = pa.array(self._native, from_pandas=True)
        elif isinstance(self._native, pa.Array | pa.ChunkedArray):
            cells = self._native
        elif getattr(self.dtype, "storage", None) == "pyarrow":  # pandas holds it so already
            cells = pa.array(self._native.array)
        else:
            cells = nw.from_native(self._native, series_only=True).to_arrow()
        # Few of Arrow's functions take its views of text.
        if (text := str(cells.type)) == "string_view":
            cells = cells.cast(pa.large_string())
        elif text.startswith("dictionary<values=string_view"):
            cells = cells.cast(pa.dictionary(pa.int32(), pa.large_string(), cells.type.ordered))
        elif isinstance(cells.type, pa.FixedShapeTensorType):
            cells = cells.cast(cells.type.storage_type)
        if not isinstance(cells, pa.ChunkedArray):
            return cells
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()

    @property
    def is_categorical(self) -> bool:  # type: ignore[override]
        return not self._is_real and not self.sparse and hasattr(self.arrow, "dictionary")

    @property
    def ordered_categories(self) -> Column | None:
        import pyarrow as pa

        if not (self.is_categorical and self.arrow.type.ordered):
            return None
        values = self.arrow.dictionary
        codes = pa.array(np.arange(len(values)))
        return TypedColumn(self.label, pa.DictionaryArray.from_arrays(codes, values))

    @cached
    def sparse(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self._is_real or getattr(self.dtype, "fill_value", None) not in {0}:
            return None
        cells = self._native.array
        is_real = cells.sp_values.dtype.kind in REAL_KINDS
        return (cells.sp_index.indices, cells.sp_values) if is_real else None

    @cached
    def kind(self) -> Kind:
        if self.sparse:
            return Kind.NUMBER
        if self._is_real or self._has_numbers:
            numbers = self.numbers
            is_empty = not len(numbers) or (math.isnan(numbers[0]) and np.isnan(numbers).all())
            return Kind.EMPTY if is_empty else Kind.NUMBER
        if self._has_vectors:
            return Kind.EMPTY if self.arrow.null_count == len(self.arrow) else Kind.VECTOR
        if self.is_categorical and not self._has_plain_levels:
            found = [value for value in self.distinct.values if value is not None]
        else:
            is_first_set = len(self.arrow) and self.arrow[0].is_valid
            found = (self.arrow if is_first_set else self.arrow.drop_null())[:1].to_pylist()
        kind = kind_of(_plain(found[0])) if found else Kind.EMPTY
        return Kind.OTHER if kind is Kind.VECTOR else kind

    @property
    def _has_plain_levels(self) -> bool:
        """Whether no level can stand for a missing cell, so that any cell shows their kind."""
        levels = self.arrow.dictionary
        return str(levels.type) in ("string", "large_string", "int64") and not levels.null_count

    @property
    def _has_numbers(self) -> bool:
        return _is_real(self.arrow.type)

    @property
    def _has_vectors(self) -> bool:
        return hasattr(self.arrow, "value_lengths") and _is_real(self.arrow.type.field(0).type)

    @cached
    def numbers(self) -> np.ndarray:
        if self._is_real or self.sparse:
            return np.asarray(getattr(self._native, "values", self._native))
        if not self._has_numbers:
            return super().numbers
        cells = self.arrow
        return (cells.cast("float64", safe=False) if cells.null_count else cells).to_numpy(False)

    @cached
    def distinct(self) -> Distinct:
        import pyarrow as pa

        if (found := coded_by_kernel(self.arrow)) is not None:
            self.counts = found[2]
            return Distinct(*found[:2])
        was_coded = pa.types.is_dictionary(self.arrow.type)
        try:
            coded = self.arrow if was_coded else self.arrow.dictionary_encode()
        except pa.ArrowNotImplementedError:
            raise self.unsupported(str(self.arrow.type), None) from None
        codes, values = coded.indices, coded.dictionary
        if has_gaps := bool(codes.null_count):
            codes = codes.cast("int64").fill_null(len(values))
        codes = codes.to_numpy()
        if was_coded:  # a few rows of a large table keep all its categories
            is_used = np.zeros(len(values) + 1, bool)
            is_used[codes] = True
            if not is_used[:-1].all():
                codes = (is_used.cumsum(dtype=np.int32) - 1)[codes]
                values = values.take(np.flatnonzero(is_used[:-1]))
        if pa.types.is_integer(values.type) and not values.null_count:
            return Distinct(codes, values.to_numpy().tolist() + [None] * has_gaps)
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            return Distinct(codes, values.to_numpy(False).tolist() + [None] * has_gaps)
        own = values.to_pandas() if isinstance(values, pa.ExtensionArray) else values.to_pylist()
        return Distinct(codes, list(map(_plain, own)) + [None] * has_gaps)


def _is_real(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def column_of(label: Any, native: Any) -> Column:
    column = TypedColumn(label, native)
    if column._is_real or column.sparse:
        return column
    kind = column.dtype.kind if isinstance(column.dtype, np.dtype) else None
    if kind == "c":
        raise column.error("is not real numbers", advice="Complex data not supported.")
    try:
        # Arrow would hold Python's objects as addresses or records, and dates in one time zone.
        is_typed = str(column.dtype) != "Object" and not hasattr(column.arrow, "storage")
        is_typed = is_typed and column.kind is not Kind.OTHER
        is_typed = is_typed and (column.kind is not Kind.DATE or kind != "O")
    except (TypeError, ValueError, OverflowError, NotImplementedError):  # Arrow needs one type
        is_typed = False
    if is_typed:
        return column
    return ValuesColumn(
        label, getattr(native, "to_pylist", getattr(native, "to_list", lambda: native))()
    )
