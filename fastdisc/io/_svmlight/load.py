"""Loading svmlight files: the options, and the width and index base that files share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, overload

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from fastdisc._rows.pool import Pool
from fastdisc._warn import warn
from fastdisc.io._svmlight.faults import MAX_INDEX, describe_index
from fastdisc.io._svmlight.labels import MAX_LABELS, label_matrix
from fastdisc.io._svmlight.rows import Options, Rows, parse_file
from fastdisc.io._svmlight.text import FilePath, LineError

Dataset = tuple[Any, ...]


@overload
def load_svmlight(  # type: ignore[overload-overlap]
    path_or_paths: FilePath,
    *,
    n_features: int | None = ...,
    zero_based: bool | Literal["auto"] = ...,
    query_id: bool = ...,
    dtype: DTypeLike = ...,
    n_jobs: int | None = ...,
    multilabel: bool = ...,
    n_labels: int | None = ...,
) -> Dataset: ...
@overload
def load_svmlight(
    path_or_paths: Iterable[FilePath],
    *,
    n_features: int | None = ...,
    zero_based: bool | Literal["auto"] = ...,
    query_id: bool = ...,
    dtype: DTypeLike = ...,
    n_jobs: int | None = ...,
    multilabel: bool = ...,
    n_labels: int | None = ...,
) -> list[Dataset]: ...
def load_svmlight(
    path_or_paths: FilePath | Iterable[FilePath],
    *,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    query_id: bool = False,
    dtype: DTypeLike = np.float64,
    n_jobs: int | None = None,
    multilabel: bool = False,
    n_labels: int | None = None,
) -> Dataset | list[Dataset]:
    """Reads svmlight (LIBSVM) text, plain or compressed as .gz, .bz2 or .xz.

    Each line is a label, an optional ``qid:7``, and then ``index:value`` pairs in any order, each
    index at most once. Blank lines, comments after ``#`` and a UTF-8 byte-order mark are skipped.
    Numbers equal Python's ``float()`` to the bit, in any locale.

    Parameters
    ----------
    path_or_paths : path or list of paths
        The files of a list share one width and one index base. Named pipes work; open files and
        URLs do not.
    n_features : int, optional
        The number of columns; by default, as many as the largest index needs. The format does not
        record its width, so give this to keep empty columns at the end.
    zero_based : bool or "auto"
        Whether indices start at 0. "auto" says they do if index 0 occurs in any of the files. A
        zero-based file with an empty first column then reads one column off. If `n_features` is
        given and either base would fit, it takes 1 and warns.
    query_id : bool
        Whether to return the qids, which every row must then have.
    dtype : float64 or float32
        The type of the values of X.
    n_jobs : int, optional
        The number of threads; by default, one for each usable core.
    multilabel : bool
        Whether each row starts with a list of labels, such as ``0,3``, which may be empty.
    n_labels : int, optional
        The columns of y under `multilabel`; by default, as many as the largest label needs. Labels
        that start at 1 leave column 0 empty.

    Returns
    -------
    (X, y) or (X, y, qid), or a list of those for a list of paths
        X is a `csr_matrix` with sorted indices, y is float64 and qid is int64. Under
        `multilabel`, y is a `csr_matrix` of 0 and 1, whose column j stands for the label j.

    Raises
    ------
    ValueError
        If a file is malformed, naming the file, its first bad line and the cause.

    Notes
    -----
    Reading a compressed file, a pipe, or a file whose later lines are much denser than its first
    can briefly take twice the matrix's memory. Decompression, pipes and lists of labels are read on
    one thread. Files with many labels a row cannot be streamed or written.
    """
    single, paths = _is_one(path_or_paths), listed(path_or_paths)
    datasets, _ = read_files(
        paths,
        n_features=n_features,
        zero_based=zero_based,
        query_id=query_id,
        dtype=dtype,
        n_jobs=n_jobs,
        multilabel=multilabel,
        n_labels=n_labels,
    )
    return datasets[0] if single else datasets


def read_files(
    paths: Sequence[FilePath],
    *,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    query_id: bool = False,
    dtype: DTypeLike = np.float64,
    n_jobs: int | None = None,
    multilabel: bool = False,
    n_labels: int | None = None,
) -> tuple[list[Dataset], bool]:
    """Each file's (X, y) or (X, y, qid), and whether the indices were taken to start at 0."""
    options = checked_options(n_features, zero_based, query_id, dtype, multilabel, n_labels)
    paths, indices = listed(paths), SeenIndices()
    with Pool(n_jobs) as pool:
        files = [parse_file(path, options, pool) for path in paths]
    for path, rows in zip(paths, files, strict=True):
        indices.add(path, rows)
    width, from_zero = indices.layout(options)
    options = replace(options, n_labels=options.n_labels or max(map(_n_labels, files)))
    return [as_dataset(rows, width, from_zero, options) for rows in files], from_zero


def _is_one(paths: Any) -> bool:
    return isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read")


def listed(path_or_paths: Any) -> list[FilePath]:
    if not _is_one(path_or_paths) and not isinstance(path_or_paths, Iterable):
        raise TypeError(f"Expected a path or a list of paths, got {type(path_or_paths).__name__}.")
    paths = [path_or_paths] if _is_one(path_or_paths) else list(path_or_paths)
    if len(paths) == 0:
        raise ValueError("The list of paths is empty.")
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"Expected a path, as a str or a Path, got {type(path).__name__}.")
    return paths


@dataclass
class SeenIndices:
    """What decides the width and the index base."""

    saw_zero: bool = False
    #: The highest index, with the file and line where it first occurs.
    highest: tuple[int, FilePath, int] = (-1, "", 0)

    def add(self, path: FilePath, rows: Rows) -> None:
        self.saw_zero |= rows.saw_zero
        if rows.highest_index > self.highest[0]:
            self.highest = rows.highest_index, path, rows.highest_index_line

    def layout(self, options: Options) -> tuple[int, bool]:
        """The width, and whether the indices start at 0."""
        from_zero = options.zero_based or self.saw_zero
        highest_index, path, line = self.highest
        width = options.n_features or max(highest_index + from_zero, 0)
        if highest_index + from_zero > width:
            raise LineError(path, line, describe_index(highest_index, width))
        if options.zero_based is None and not from_zero and 0 < highest_index < width:
            warn(
                f"Neither index 0 nor index n_features={width} occurs, so the indices could start "
                "at 0 or at 1. They were read as starting at 1; pass zero_based=False or True to "
                "say."
            )
        return width, from_zero


def checked_options(
    n_features: Any,
    zero_based: Any,
    query_id: Any,
    dtype: Any,
    multilabel: Any = False,
    n_labels: Any = None,
) -> Options:
    if n_features is not None and not (
        isinstance(n_features, Integral) and 0 < int(n_features) <= MAX_INDEX + 1
    ):
        raise ValueError(f"n_features must be None or a positive integer, got {n_features!r}.")
    if zero_based not in (True, False, "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto', got {zero_based!r}.")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, got {np.dtype(dtype)}.")
    if n_labels is not None:
        if not multilabel:
            raise ValueError("n_labels needs multilabel=True.")
        if not (isinstance(n_labels, Integral) and 0 < int(n_labels) <= MAX_LABELS):
            raise ValueError(f"n_labels must be None or a positive integer, got {n_labels!r}.")
    return Options(
        n_features=None if n_features is None else int(n_features),
        zero_based=None if zero_based == "auto" else bool(zero_based),
        query_id=bool(query_id),
        dtype=np.dtype(dtype),
        multilabel=bool(multilabel),
        n_labels=None if n_labels is None else int(n_labels),
    )


def as_dataset(rows: Rows, width: int, zero_based: bool, options: Options) -> Dataset:
    if not zero_based:
        rows.indices -= 1
    X = sp.csr_matrix((rows.values, rows.indices, rows.indptr), shape=(len(rows.labels), width))
    X.has_canonical_format = True
    y = rows.labels
    if options.multilabel:
        y = label_matrix(rows.labels, rows.listed, options.n_labels or _n_labels(rows))
    return (X, y, rows.qids) if options.query_id else (X, y)


def _n_labels(rows: Rows) -> int:
    return int(rows.listed.max(initial=-1)) + 1
