"""Writing named columns as CSV, TSV or Parquet, so that a failure leaves no part of them behind."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fastdisc._models.inference.text import printable
from fastdisc.cli._data import SPACE_ADVICE
from fastdisc.io._atomic import replacing
from fastdisc.io._spool import Spool
from fastdisc.io._svmlight.text import is_compressed, through_codec

HELD_BYTES = 1 << 24
_ROWS_PER_WRITE = 1 << 16
_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}
_OTHER_SUFFIXES = (".xlsx", ".xls", ".json", ".jsonl", ".npy", ".feather", ".zip", ".zst", ".lz4")
_SEPARATORS = {"csv": ",", "tsv": "\t"}
# What a spreadsheet would run as a formula. A number with a sign is none.
_FORMULA, _NUMBER = r"^[\t\r]|^\s*[=+\-@](?s:.)", r"^\s*[+\-](\d[\d.,]*|\.\d+)([eE][+\-]?\d+)?\s*$"


def format_of(output: str | None) -> str | None:
    """The format that a file's name asks for, if any."""
    if output is None:
        return None
    name = Path(output).stem if is_compressed(output) else output
    return _SUFFIXES.get(Path(name).suffix.lower())


def write_tables(tables: Iterable[pa.Table], output: str | None, form: str | None) -> None:
    """One table after another, under the first one's names. No `output` is standard output."""
    if form is None and output is not None and output.lower().endswith(_OTHER_SUFFIXES):
        raise ValueError(f"Cannot write {output}: the formats are .csv, .tsv and .parquet.")
    form = form or format_of(output) or "csv"
    on_terminal = output is None and sys.stdout.isatty()
    if form == "parquet" and on_terminal:
        raise ValueError("Parquet is not text, so name a file for it with -o.")
    if form == "parquet" and output is not None and is_compressed(output):
        raise ValueError(f"Parquet compresses itself, so {output} should end in .parquet.")
    if output is None or (Path(output).exists() and not Path(output).is_file()):
        tables = _held(tables)
    if form == "parquet":
        with _opened(output) as file:
            _write_parquet(tables, file)
        return
    blocks = _delimited(tables, _SEPARATORS[form], on_terminal)
    if output is None and not hasattr(sys.stdout, "buffer"):  # as in a notebook
        sys.stdout.writelines(block.decode() for block in blocks)
        return
    with _opened(output) as file:
        file.writelines(blocks)


def text_cells(cells: Any, separator: str, on_terminal: bool, guards: bool = True) -> Any:
    """Text as the cells of delimited rows: quoted where need be, and if it `guards`, with an
    apostrophe before what a spreadsheet would take for a formula."""
    if on_terminal:
        cells = pa.array(map(printable, cells.to_pylist()), pa.string())
    elif guards:
        is_formula = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (_FORMULA, _NUMBER)))
        cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    # A spreadsheet splits at semicolons or tabs in some countries, even in a file of commas.
    breaks = f'{separator}"\r\n' + ",;\t" * guards
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, f"[{breaks}]"), quoted, cells)


@contextmanager
def _opened(output: str | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
    else:
        with replacing(output) as file, through_codec(file, output, "wb") as encoded:
            yield encoded


def _held(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Nothing comes out until all has gone in, so that no reader takes a part for the whole."""
    with closing(Spool("the output", SPACE_ADVICE, memory_bytes=HELD_BYTES)) as spool:
        for table in tables:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            spool.add([np.frombuffer(sink.getvalue(), np.uint8)])
        for (content,) in spool:
            yield pa.ipc.open_stream(pa.py_buffer(content)).read_all()


def _write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    first = next(tables := iter(tables))
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _delimited(tables: Iterable[pa.Table], separator: str, on_terminal: bool) -> Iterator[bytes]:
    """pyarrow's own writer quotes all text or none, and Python's is slow on millions of rows."""

    def lines(columns: Iterable[Any]) -> Any:
        cells = [_cells(column, separator, on_terminal) for column in columns]
        rows = pc.binary_join_element_wise(*cells, separator)
        if len(cells) == 1:  # readers pass over an empty line
            rows = pc.if_else(pc.equal(rows, ""), '""', rows)
        whole = pa.ListArray.from_arrays([0, len(rows)], rows)
        return pc.binary_join(whole, "\n")[0].as_buffer().to_pybytes() + b"\n"

    for number, table in enumerate(tables):
        if number == 0:
            yield lines(pa.array([name]) for name in table.column_names)
        for batch in table.to_batches(_ROWS_PER_WRITE):
            if batch.num_rows:
                yield lines(batch.columns)


def _cells(column: Any, separator: str, on_terminal: bool) -> Any:
    kind = column.type
    if pa.types.is_boolean(kind):  # as in the names of the columns
        return pc.if_else(column, "True", "False").fill_null("")
    try:
        cells = column.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ValueError(
            f"Text cannot hold a column of {kind}. Write to a .parquet file."
        ) from None
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return cells if is_number else text_cells(cells, separator, on_terminal)
