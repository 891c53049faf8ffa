"""Tables as streams. The modules that need pyarrow are imported at the first call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from fastdisc._rows.stream import Stream
from fastdisc.io._csv.options import MISSING, Options
from fastdisc.io._tables.selection import Column, Selection, Several

if TYPE_CHECKING:
    from fastdisc.io._csv.stream import CsvStream
    from fastdisc.io._parquet.stream import ParquetStream

_Path = str | os.PathLike[str]
_Names = str | Iterable[str]


def scan_csv(
    paths: _Path | Iterable[_Path],
    *,
    target: Column | None = None,
    features: Several | None = None,
    sample_weight: Column | None = None,
    qid: Column | None = None,
    offset: Column | list[Column] | None = None,
    categorical: Several = (),
    drop: Several = (),
    keep: Several = (),
    types: Mapping[str, str] | None = None,
    separator: str | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
    missing: _Names = MISSING,
    header: bool | None = None,
    names: Iterable[str] | None = None,
    skip_rows: int | None = None,
    filesystem: Any = None,
) -> CsvStream:
    """A `Stream` over CSV files. It sniffs their first lines now, and reads the rows when asked.

    A column is given by its name in any letter case, or by its position: 0 is the first, and -1 the
    last. Its type is that of all its cells, so one code such as 010 makes it text.

    Parameters
    ----------
    paths : path, URL or list of them
        Files, folders or patterns. A suffix of .gz, .bz2, .xz, .zst, .lz4 or .zip is decompressed.
        A folder gives its .csv and .tsv files, whose columns are matched by name. A file is read
        more than once, so it cannot be a pipe and must not change.
    target, features, sample_weight, qid, offset, categorical, drop, filesystem
        As for `scan_parquet`.
    keep : column or list of columns
        Columns whose text, as it is written, each batch holds in `kept`.
    types : dict, optional
        "integer", "number", "boolean", "date" or "text" by name. The file need not have them all.
    separator : str, optional
        The character between cells. By default, a comma, semicolon, tab or bar is sniffed.
    decimal, thousands : str
        The marks in numbers: ``decimal=",", thousands="."`` reads 1.234,5.
    date_format : str, optional
        As for `strptime`, such as "%d/%m/%Y". ISO 8601 needs none.
    encoding : str
        Any that Python knows.
    missing : str or list of str
        What stands for a missing cell, beside an empty one. By default NA, N/A, n/a, #N/A,
        ``<NA>``, NaN, nan, NaT, NULL, null, ``\\N`` and ?.
    header : bool, optional
        Whether a row names the columns. By default, it is sniffed.
    names : list of str, optional
        The columns' names, in place of any header. Without either, they are x0, x1 and so on.
    skip_rows : int, optional
        The lines above the table. By default, those above its header.

    Returns
    -------
    Stream
        It can also say how it reads the files:

        - `describe()`: each column's name, use and type, with a note on missing or stray cells.
        - `names`, `features`, `roles`: all the columns, the features, and the columns of the
          target, weight, query and offset.
        - `types`, `n_rows`, `n_empty_rows`: each used column's type, the number of rows, and the
          number without any text, which are passed over.
        - `layout`: the separator, header and `skip_rows`, whether given or sniffed.
        - `options`: arguments that read another file in the same way.

    Notes
    -----
    Lines may end in LF, CRLF or CR, and a quoted cell may hold separators, line ends and doubled
    quotes. A row may be 2 MB long, or more if the first rows are long too. Backslash escapes,
    comments among the rows, and columns aligned with spaces are not supported.

    Cells are cleaned, except those in `keep`: spaces around them are dropped, accents are composed
    (NFC), and a no-break space or typographic minus becomes the keyboard's. A frame's cells are
    not, so a level that differs only by this cleaning is unseen there, with a warning. Times with
    an offset become UTC. A first column without a name holds row labels, and is no feature unless
    `features` names it.

    A missing target, weight, query or offset is an error. So is anything ambiguous, such as decimal
    commas or a first line that could be a header or a row; the message names the line and the
    argument to pass. Likely mistakes, such as a stray word among numbers or a last row of totals,
    draw a warning.
    """
    from fastdisc.io._csv.stream import CsvStream

    roles = {"target": target, "sample_weight": sample_weight, "qid": qid, "offset": offset}
    selection = Selection.of(features, categorical, drop, keep, roles, takes_positions=True)
    options = Options(
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        date_format=date_format,
        encoding=encoding,
        missing=missing,
        header=header,
        names=names,
        skip_rows=skip_rows,
        types=types,
    )
    return CsvStream(paths, filesystem, selection, options)


def scan_parquet(
    paths: _Path | Iterable[_Path],
    *,
    target: str | None = None,
    features: _Names | None = None,
    sample_weight: str | None = None,
    qid: str | None = None,
    offset: str | list[str] | None = None,
    categorical: _Names = (),
    drop: _Names = (),
    keep: _Names = (),
    filter: Any = None,
    filesystem: Any = None,
) -> ParquetStream:
    """A `Stream` over Parquet files. It checks their schemas now, and reads the rows when asked.

    Parameters
    ----------
    paths : path, URL or list of them
        Files, folders, or patterns with ``*``, ``?``, ``[ ]`` or ``**``. A folder's files are read
        in the order of their paths as text, so ``part-10`` comes before ``part-2``. Names that
        start with ``_`` or ``.`` are skipped, and subfolders such as ``year=2024`` add a column.
        pyarrow opens s3, gs, abfs, hdfs and file URLs with its usual credentials; any other scheme
        needs fsspec.
    target, sample_weight, qid : str, optional
        The columns with each row's label, weight and query. Prediction needs none.
    features : str or list of str, optional
        Columns of numbers, text, dates, or lists of equal lengths. By default, all but those with
        another use, a pandas index and the columns that subfolders add.
    offset : str or list of str, optional
        The column that is added to each row's score, or one for each class.
    categorical : str or list of str
        Features that are categories, though they may hold numbers.
    drop : str or list of str
        Columns that are not features.
    keep : str or list of str
        Columns that each batch holds in `kept`, an Arrow table, such as ids to write beside scores.
    filter : pyarrow expression or list of tuples, optional
        The rows to keep, as for ``filters`` in `pyarrow.parquet.read_table`. Row groups that it
        rules out are skipped.
    filesystem : file system of pyarrow or fsspec, optional
        Where the paths lie.

    Returns
    -------
    Stream
        It also has `describe()`, `names`, `features`, `roles`, `types`, `options` and `n_rows`, as
        for `scan_csv`; `n_rows` counts before the filter. A batch's X is an array if it is all
        numbers without a null, and otherwise an Arrow table. float16 and float32 keep their type
        unless mixed with wider numbers.

    Notes
    -----
    The files must not change after this call, and files added later are not read. A Delta, Iceberg
    or Hudi table is refused, because its files may hold deleted rows: read it with its own library
    and `scan_arrow`.
    """
    if find_spec("pyarrow") is None:
        raise ImportError("Reading Parquet needs pyarrow: pip install 'fastdisc[parquet]'.")
    from fastdisc.io._parquet.stream import ParquetStream

    roles = {"target": target, "sample_weight": sample_weight, "qid": qid, "offset": offset}
    selection = Selection.of(features, categorical, drop, keep, roles)
    return ParquetStream(paths, filesystem, selection, filter)


def scan_arrow(
    make_batches: Callable[[], Any],
    *,
    target: str | None = None,
    features: _Names | None = None,
    sample_weight: str | None = None,
    qid: str | None = None,
    offset: str | list[str] | None = None,
    categorical: _Names = (),
    drop: _Names = (),
    keep: _Names = (),
) -> Stream:
    """A `Stream` over any source of Arrow batches: DuckDB, Polars, ADBC, Delta, Iceberg.

    Parameters
    ----------
    make_batches : function
        Starts a new read at each call. It returns a reader, a table or a frame (anything with
        ``__arrow_c_stream__``), or yields record batches, tables or frames. For example:

        - DuckDB: ``connection.sql(query)``.
        - Polars: ``lazy_frame.collect_batches()``.
        - A pyarrow dataset, as Delta's ``to_pyarrow_dataset()`` gives: ``dataset.to_batches()``.
        - ADBC: ``cursor.fetch_record_batch()``, after ``cursor.execute(query)``.
        - Iceberg: ``table.scan().to_arrow_batch_reader()``.
    target, features, sample_weight, qid, offset, categorical, drop, keep
        As for `scan_parquet`.

    Returns
    -------
    Stream
        Scores come in the order of its rows, so a query to be scored needs an ``ORDER BY``.
    """
    from fastdisc.io._tables.arrow import ArrowStream

    if not callable(make_batches):
        raise TypeError(
            "scan_arrow takes a function that starts a new read at each call, such as "
            f"lambda: connection.sql(query), got {type(make_batches).__name__}."
        )
    roles = {"target": target, "sample_weight": sample_weight, "qid": qid, "offset": offset}
    return ArrowStream(make_batches, Selection.of(features, categorical, drop, keep, roles))
