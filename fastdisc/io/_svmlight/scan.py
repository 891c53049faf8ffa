"""Svmlight files as a stream, and the cache that saves a fit from parsing them at every pass."""

from __future__ import annotations

import os
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fastdisc._rows.chunked.stream_chunks import progress_bar as progress
from fastdisc._rows.pool import Pool
from fastdisc._rows.stream import Batch, MakeBatches, Stream
from fastdisc.io._spool import Spool
from fastdisc.io._svmlight.load import SeenIndices, as_dataset, checked_options, listed
from fastdisc.io._svmlight.rows import Options, Rows, parse_batches
from fastdisc.io._svmlight.text import FilePath, LineError


def scan_svmlight(
    paths: FilePath | Iterable[FilePath],
    *,
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    query_id: bool = False,
    dtype: DTypeLike = np.float64,
    n_jobs: int | None = None,
    cache: bool | FilePath = True,
) -> Stream:
    """The rows of svmlight files, one file after another, as a `Stream` of sparse batches.

    Parameters
    ----------
    paths : path or list of paths
        Plain, or compressed as .gz, .bz2 or .xz. They must not change while the stream is in use.
    n_features, zero_based, query_id, dtype, n_jobs
        As for `load_svmlight`. Unless the first two are given, all the files are read before the
        first batch, to find the width and the index base.
    cache : bool or path
        Whether a fit keeps the parsed rows in a temporary file, or the folder for that file.
        Without it, every pass parses the text again. The file takes 12 bytes for each value (8 as
        float32) and 16 for each row (24 with qids). A pipe needs it.

    Returns
    -------
    Stream
        Its batches all have one width and one index base, and hold about 8 MB of parsed rows.
    """
    options = checked_options(n_features, zero_based, query_id, dtype)
    return SvmlightStream(listed(paths), options, n_jobs, cache)


class _File:
    """A path, and what tells whether it still holds the same text."""

    def __init__(self, path: FilePath) -> None:
        self.path, mode = path, os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(f"{path} is a folder. Pass a list of its files.")
        self.is_pipe, self.was_read = not stat.S_ISREG(mode), False
        self._first_stamp = self._stamp()

    def _stamp(self) -> tuple[int, ...]:
        if self.is_pipe:
            return ()
        status = os.stat(self.path)
        return status.st_ino, status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._stamp() != self._first_stamp:
            raise ValueError(
                f"{self.path} has changed since it was scanned. Every pass needs the same rows: "
                "scan it again once nothing writes to it."
            )

    def parsed(self, options: Options, n_jobs: int | None) -> Generator[Rows]:
        if self.is_pipe and self.was_read:
            raise ValueError(f"{self.path} is a pipe, and has been read already.")
        self.was_read = True
        self.check_unchanged()
        with closing(parse_batches(self.path, options, n_jobs)) as batches:
            try:
                for rows in batches:
                    self.check_unchanged()
                    yield rows
            except LineError:
                self.check_unchanged()  # a file that is being written also looks malformed
                raise
        self.check_unchanged()


class SvmlightStream(Stream):
    _is_guarded = True
    _advice = "Free some space, name another folder with cache=, or pass cache=False."

    def __init__(
        self, paths: list[FilePath], options: Options, n_jobs: int | None, cache: bool | FilePath
    ) -> None:
        Pool(n_jobs)  # refuses a bad n_jobs now
        if not isinstance(cache, bool | str | os.PathLike):
            raise TypeError(f"cache must be True, False or a folder, got {cache!r}.")
        if not isinstance(cache, bool) and not os.path.isdir(cache):
            raise NotADirectoryError(f"cache must name a folder that exists, got {cache}.")
        super().__init__(self._one_pass)
        self._files = [_File(path) for path in paths]
        self._options, self._n_jobs, self._cache = options, n_jobs, cache
        #: Whether the reading that comes before the first batch shows a progress bar.
        self._verbose = False
        #: The width and whether indices start at 0, once they are known.
        self._layout: tuple[int, bool] | None = None
        if options.n_features is not None and options.zero_based is not None:
            self._layout = options.n_features, options.zero_based

    @contextmanager
    def _for_many_passes(self) -> Iterator[MakeBatches]:
        if self._cache is False:
            self._refuse_pipes()
            yield self._one_pass
            return
        folder = None if self._cache is True else self._cache
        places: list[tuple[_File, int]] = []

        def cached_pass() -> Iterator[Batch]:
            for file in self._files:
                file.check_unchanged()
            for (file, line), arrays in zip(places, spool, strict=True):
                labels, qids, indptr, indices, values, listed = arrays
                yield self._batch(
                    file,
                    Rows(labels, qids, indptr, indices, values, first_line=line, listed=listed),
                )

        with closing(Spool("the parsed rows", self._advice, folder)) as spool:
            with closing(self._surveyed()) as parsed:
                for file, rows in parsed:
                    spool.purpose = f"the parsed rows of {file.path}"
                    qids = rows.qids if self._options.query_id else rows.qids[:0]
                    spool.add(
                        [rows.labels, qids, rows.indptr, rows.indices, rows.values, rows.listed]
                    )
                    places.append((file, rows.first_line))
            yield cached_pass

    def _one_pass(self) -> Generator[Batch]:
        if self._layout is None and self._cache and any(file.is_pipe for file in self._files):
            with self._for_many_passes() as make_batches:
                yield from make_batches()
            return
        if self._layout is None:
            self._refuse_pipes()
            for _ in self._surveyed():
                pass
        yield from self._batches_as_parsed()

    def _batches_as_parsed(self) -> Generator[Batch]:
        """Needs the index base. While the width is unknown, each batch has its own."""
        for file in self._files:
            with closing(file.parsed(self._options, self._n_jobs)) as parsed:
                for rows in parsed:
                    yield self._batch(file, rows)

    def _surveyed(self) -> Generator[tuple[_File, Rows]]:
        """Parses everything, and then knows the layout."""
        seen = SeenIndices()
        with progress("reading", self._verbose) as advance:
            for file in self._files:
                with closing(file.parsed(self._options, self._n_jobs)) as parsed:
                    for rows in parsed:
                        seen.add(file.path, rows)
                        yield file, rows
                        advance(len(rows.labels))
        self._layout = self._layout or seen.layout(self._options)

    def _batch(self, file: _File, rows: Rows) -> Batch:
        layout = self._layout
        if layout is None:
            seen = SeenIndices()
            seen.add(file.path, rows)
            layout = seen.layout(self._options)
        X, y, *qid = as_dataset(rows, *layout, self._options)
        origin = f"{file.path}, from line {rows.first_line}"
        return Batch(X, y, qid=qid[0] if qid else None, origin=origin)

    def _refuse_pipes(self) -> None:
        for file in self._files:
            if file.is_pipe:
                raise ValueError(
                    f"{file.path} is a pipe, which can be read only once. Leave the cache on, or "
                    "for a single pass give n_features and zero_based."
                )
