"""Passes over CSV files. A first read finds the type of each whole column."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fastdisc._rows.stream import Batch, naming
from fastdisc.io._csv.blocks import CsvFile
from fastdisc.io._csv.cells import Parser
from fastdisc.io._csv.columns import BadCell, TypedColumn
from fastdisc.io._csv.doubts import respelled, warn
from fastdisc.io._csv.layout import sniff
from fastdisc.io._csv.options import Options
from fastdisc.io._csv.text import is_csv_name
from fastdisc.io._tables.batches import Converter
from fastdisc.io._tables.scan import FileScan, needs_table
from fastdisc.io._tables.selection import Selection, check_present
from fastdisc.io._tables.sources import find_sources

#: Values of up to this size are kept from the first read, which spares a second.
_HELD_BYTES = 1 << 27
_MOST_THREADS = 8
_ARROW_TYPES = {"integer": "int64", "number": "float64", "boolean": "bool", "text": "string"}


class Block(NamedTuple):
    file: CsvFile
    rows: range
    values: Any
    #: The text of the columns in `keep`.
    kept: Any


@dataclass
class Survey:
    """What a read of all the rows found."""

    columns: dict[str, TypedColumn]
    n_rows: int = 0
    held: list[Block] | None = field(default_factory=list)
    #: For each column with a stray cell, where that is.
    strays: dict[str, tuple[CsvFile, int, str]] = field(default_factory=dict)


class CsvStream(FileScan):
    def __init__(self, paths: Any, filesystem: Any, selection: Selection, options: Options) -> None:
        super().__init__()
        self._options, self._parser = options, Parser(options)
        self._files: list[CsvFile] = []
        self._survey: Survey | None = None
        sources = find_sources(paths, filesystem, "CSV", lambda own: is_csv_name(own.path))
        wanted = {name for name in selection.mentioned if isinstance(name, str)} | {*options.types}
        for source in sources:
            with naming(source.name):
                if (layout := sniff(source, options, wanted)) is None:
                    continue
                self._files.append(file := CsvFile(source, layout, options.encoding))
                if len(self._files) == 1:
                    self.names, self._request = layout.names, selection
                    self._selection = _chosen(selection, file)
                    options = replace(options, separator=layout.separator, header=layout.header)
                    wanted = set(layout.names)
                else:
                    self._check_columns(file)
        if not self._files:
            others = " or the other files" if len(sources) > 1 else ""
            raise ValueError(f"There are no rows in {sources[0].name}{others}.")

    def _check_columns(self, file: CsvFile) -> None:
        names, first = file.layout.names, self._files[0]
        if not file.layout.header and len(names) != len(self.names):
            raise ValueError(
                f"There are {len(names)} columns, but {len(self.names)} in {first.source.name}."
            )
        check_present(self._selection.needed, names)
        new = sorted(set(names) - {*self.names, *file.layout.unnamed})
        if new and self._request.features is None:
            raise ValueError(
                f"{first.source.name} lacks the columns {new}. Name the columns to use in features."
            )

    @property
    def layout(self) -> dict[str, Any]:
        """The separator, header and skip_rows of the first file, whether given or sniffed."""
        own = self._files[0].layout
        return {"separator": own.separator, "header": own.header, "skip_rows": own.skip_rows}

    @property
    def features(self) -> list[str]:
        if self._files[0].layout.unnamed and self._request.features is None:
            self._surveyed()
        return super().features

    @property
    def types(self) -> dict[str, str]:
        columns = self._typed_columns()
        return {name: columns[name].kind for name in self._selection.modelled}

    @property
    def n_rows(self) -> int:
        return self._surveyed().n_rows

    @property
    def n_empty_rows(self) -> int:
        """Rows without any text, which are passed over."""
        self._surveyed()
        return sum(file.n_empty_rows for file in self._files)

    @property
    def options(self) -> dict[str, Any]:
        types = {name: kind for name, kind in self.types.items() if kind != "empty"}
        options = asdict(self._options) | super().options | {"types": types}
        if not self._files[0].layout.header:
            options |= {"header": False, "names": list(self.names)}
        return options

    @property
    def _is_table(self) -> bool:  # type: ignore[override]
        types = self.types
        has_gaps = self._survey and any(own.n_missing for own in self._survey.columns.values())
        return needs_table(self._selection, types) or bool(has_gaps)

    def _as_frames(self, text: Collection[str] = ()) -> Self:
        other = super()._as_frames()
        known = self._survey.columns if self._survey else {}
        if text := [name for name in text if name not in known or known[name].kind != "text"]:
            types = dict.fromkeys(text, "text") | self._options.types
            other._options, other._survey = replace(self._options, types=types), None
        return other

    def _notes(self) -> dict[str, str]:
        survey = self._surveyed()
        counts = {name: column.n_missing for name, column in survey.columns.items()}
        notes = {name: [f"{count:,} missing"] * bool(count) for name, count in counts.items()}
        for name, (file, row, text) in survey.strays.items():
            where = f" of {file.source.name}" * (len(self._files) > 1)
            notes[name].append(f"line {file.line_of(row)}{where} holds {text[:60]!r}")
        return {name: "; ".join(own) for name, own in notes.items()}

    def _new_columns(self) -> dict[str, TypedColumn]:
        selection, columns = self._selection, {}
        marks = self.layout["separator"], self._options.decimal, self._options.thousands
        uses = dict.fromkeys(selection.features, "feature") | selection.by_row
        for name, use in (uses | dict.fromkeys(selection.categorical, "category")).items():
            is_amount = use in ("sample_weight", "offset")
            kind = "number" if is_amount else self._options.types.get(name)
            columns[name] = TypedColumn(name, use, kind or "empty", is_fixed=kind is not None)
            columns[name].doubts_points = marks == (";", ".", None)
        return columns

    def _typed_columns(self) -> dict[str, TypedColumn]:
        """Each column with its final kind, fresh for a pass."""
        columns = self._new_columns()
        if self._survey is None and all(own.is_fixed for own in columns.values()):
            return columns
        found = self._surveyed().columns
        return {name: replace(found[name], is_fixed=True) for name in self._selection.modelled}

    def _surveyed(self) -> Survey:
        if self._survey is not None:
            return self._survey
        survey, n_bytes = Survey(self._new_columns()), 0
        with closing(self._blocks(survey.columns)) as blocks:
            for block in blocks:
                survey.n_rows += len(block.rows)
                n_bytes += block.values.nbytes + block.kept.nbytes
                for name, column in survey.columns.items():
                    if column.stray and name not in survey.strays:
                        row, text = column.stray
                        survey.strays[name] = block.file, block.rows[row], text
                if n_bytes > _HELD_BYTES or any(c.has_turned for c in survey.columns.values()):
                    survey.held = None
                elif survey.held is not None:
                    survey.held.append(block)
        self._finish(survey)
        self._survey = survey
        self._warn(survey)
        return survey

    def _finish(self, survey: Survey) -> None:
        kinds, first = {name: own.kind for name, own in survey.columns.items()}, self._files[0]
        form = self._options.date_format
        if form and not self._options.types and "date" not in kinds.values():
            raise ValueError(f"In {first.source.name}: No feature fits date_format={form!r}.")
        if self._request.features is None:  # a separator at each line's end makes no feature
            blank = {name for name in first.layout.unnamed if kinds.get(name) == "empty"}
            features = [name for name in self._selection.features if name not in blank]
            self._selection = replace(self._selection, features=features or [*blank])

    def _warn(self, survey: Survey) -> None:
        for file in self._files:
            if file.total:
                last = f"The last row starts with {file.total!r}, and is read like the others."
                warn(file.source.name, f"{last} If it holds totals, remove it.")
        where = self._files[0].source.name + " or the other files" * (len(self._files) > 1)
        for name, column in survey.columns.items():
            if column.doubtful:
                warn(
                    where,
                    f"The column {name!r} holds {column.doubtful!r}, whose point is read as a "
                    "decimal one. If it parts thousands, pass thousands='.', decimal=','.",
                )
            if column.use == "target" and name in survey.strays:
                file, row, text = survey.strays[name]
                stray = f"On line {file.line_of(row)}, the label {text[:60]!r} stands among numbers"
                warn(file.source.name, f"{stray}. It is read as a class, and all labels as text.")
            elif pair := respelled(column.labels):
                warn(where, f"The labels {pair[0]!r} and {pair[1]!r} are read as two classes.")

    def _blocks(self, columns: dict[str, TypedColumn]) -> Generator[Block]:
        """Threads convert one block's columns while this one parses the next block."""

        def finished(file: CsvFile, rows: range, text: Any, results: Iterator[Any]) -> Block:
            try:
                values = pa.record_batch(list(results), names=list(columns))
            except BadCell as bad:
                line = file.line_of(rows[bad.row])
                raise ValueError(f"On line {line}, {bad.problem}") from None
            return Block(file, rows, values, text.select(self._selection.keep))

        def read(column: TypedColumn, text: Any) -> Any:
            values = column.read(text, self._parser)
            # The fit would do this on one thread. A column that has no type yet cannot be coded.
            is_coded = column.use == "category" and not pa.types.is_null(values.type)
            return values.dictionary_encode() if is_coded else values

        with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS), "fastdisc-csv") as pool:
            for file in self._files:
                with naming(file.source.name), closing(file.blocks()) as blocks:
                    running = None
                    for text, rows in blocks:
                        if running:
                            yield finished(*running)
                        texts = text.select(list(columns)).columns
                        running = file, rows, text, pool.map(read, columns.values(), texts)
                    if running:
                        yield finished(*running)

    def _batches(self) -> Generator[Batch]:
        columns = self._typed_columns()
        kinds = {name: column.kind for name, column in columns.items()}
        is_table = self._gives_frames or needs_table(self._selection, kinds)
        converter, dtype = Converter(self._selection), None if is_table else np.dtype("f8")
        held = self._survey and self._survey.held
        for file in self._files if held else ():
            with naming(file.source.name):
                file.source.check_unchanged()
        with closing((block for block in held) if held else self._blocks(columns)) as blocks:
            for file, rows, values, kept in blocks:
                arrays = [_widened(values.column(name), own) for name, own in columns.items()]
                record = pa.record_batch(arrays, names=list(columns))
                origin = f"{file.source.name}, from row {rows[0]}"
                yield converter.batch(record, rows, origin, dtype, kept)


def _chosen(selection: Selection, file: CsvFile) -> Selection:
    layout = file.layout
    # pandas and R write their row labels as a first column without a name.
    row_labels = layout.names[:1] if layout.header and layout.names[0] in layout.unnamed else []
    try:
        return selection.among(layout.names, row_labels)
    except ValueError as error:
        if not str(error).startswith("There is no column '") or "nearest" in str(error):
            raise
        read = (
            f"Line {layout.skip_rows + 1} was read as {'the header' if layout.header else 'a row'}"
        )
        raise ValueError(
            f"{error} {read}, with separator={layout.separator!r}. If that is wrong, pass "
            "separator=, skip_rows=, header= or names=."
        ) from None


def _widened(values: Any, column: TypedColumn) -> Any:
    """An early block may have held only integers, or nothing."""
    if pa.types.is_dictionary(values.type):
        if (levels := _widened(values.dictionary, column)).type == values.type.value_type:
            return values
        return levels.take(values.indices)
    return values.cast(column.date_type or _ARROW_TYPES.get(column.kind, values.type), safe=False)
