"""A stream's passes: reading while computing, and noticing rows that have changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from fastdisc._rows.chunked.chunks import (
    NO_ROWS,
    Chunk,
    Chunks,
    Regroup,
    Result,
    Schema,
    joined,
    kept_bytes,
)
from fastdisc._rows.pool import Pool
from fastdisc._rows.spool import Spool
from fastdisc._rows.storage import DenseStorage
from fastdisc._rows.stream import ONE_SHOT, NamedArray, Stream, checked_batches, naming

_NANOSECONDS_PER_BYTE = 0.5
# Batches that are made faster than they can be copied are not worth reading ahead.
_COPYING_NANOSECONDS_PER_BYTE = 0.2
# Rows in a temporary file are read about as fast, so only a part of the budget is held at first.
_SHARE_BEFORE_A_FILE = 1 / 4
_SAME_ROWS = (
    "A fit needs the same rows in the same batches at every pass: seed any shuffling or sampling, "
    "and do not write to the source meanwhile."
)


def kept_rows(pool: Pool) -> Spool[Any]:
    """A place for decoded rows, which lasts while `pool` is open."""
    advice = "Free some space there, or name another folder in the environment variable TMPDIR."
    return pool.keep_open(
        closing(Spool("the decoded rows", advice, None, _SHARE_BEFORE_A_FILE * kept_bytes()))
    )


@contextmanager
def progress_bar(title: str, is_shown: bool, total: int = 0) -> Iterator[Callable[[int], object]]:
    """Gives the function to call with each batch's number of rows."""
    if not is_shown:
        yield lambda _: None  # even a disabled bar starts a thread
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total or None, unit=" rows", unit_scale=True, leave=False) as bar:
        yield bar.update


class _MappedStorage(DenseStorage):
    """Values that their stream keeps in a temporary file."""

    def __init__(self, again: Callable[[], np.ndarray], X: np.ndarray) -> None:
        super().__init__(np.asarray(X))
        self.again = again


class _KeptChunks:
    """Chunks for later passes. Values that lie in a temporary file are not written to another."""

    def __init__(self, pool: Pool) -> None:
        self._spool, self._mappers = kept_rows(pool), list[Callable[[], np.ndarray] | None]()
        self.close = self._spool.close

    def keep(self, chunk: Chunk) -> None:
        again = chunk.storage.again if isinstance(chunk.storage, _MappedStorage) else None
        if again is not None:
            chunk = replace(chunk, storage=DenseStorage(np.empty((len(chunk), 0))))
        self._mappers.append(again)
        self._spool.keep(chunk, chunk.nbytes)

    def __iter__(self) -> Iterator[Chunk]:
        for chunk, again in zip(self._spool, self._mappers, strict=True):
            yield chunk if again is None else replace(chunk, storage=DenseStorage(again()))


class StreamChunks(Chunks):
    """Valid while `pool` is open. `regroup` applies to every pass.

    A costly stream is read only by the first pass, which must be a `fold`.
    """

    is_local = True

    def __init__(self, stream: Stream, pool: Pool, verbose: bool, regroup: Regroup = iter) -> None:
        self._make_batches = pool.keep_open(stream._for_many_passes())
        self._is_guarded, self._verbose, self._regroup = stream._is_guarded, verbose, regroup
        self._schema: Schema | None = None
        #: Each chunk's rows and fingerprint, once the first pass has ended.
        self._known: list[tuple[int, int]] = []
        self._n_passes = 0
        self._is_slow = True
        self._kept = _KeptChunks(pool) if stream._is_costly else None

    def close(self) -> None:
        if self._kept is not None:
            self._kept.close()

    def reading_cost(self, n_bytes: int) -> float:
        return _NANOSECONDS_PER_BYTE * n_bytes

    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        total: list[Result] = []

        def step(chunk: Chunk) -> None:
            result = work(chunk, pool)
            total.append(merge(total.pop(), result) if total else result)

        self.visit(step, pool)
        return total[0]

    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        self._n_passes += 1
        kept, is_first = self._kept, not self._known

        def named_step(chunk: Chunk) -> None:
            with naming(chunk.origin):
                step(chunk)
            if is_first and kept is not None:  # here, so that writing overlaps with decoding
                kept.keep(chunk)

        if kept is not None and not is_first:
            with self._bar() as advance:
                for chunk in regroup(iter(kept)):
                    named_step(chunk)
                    advance(len(chunk))
            return
        reads_ahead = pool.n_threads > 1 and (self._is_guarded or self._is_slow)
        is_held = reads_ahead or regroup is not iter or self._regroup is not iter
        with closing(self._read(is_held or kept is not None)) as read:
            chunks = regroup(self._regroup(read))
            if reads_ahead:
                _overlap(chunks, named_step, pool)
            else:
                for chunk in chunks:
                    named_step(chunk)

    def _bar(self) -> Any:
        n_rows = sum(length for length, _ in self._known)
        return progress_bar(f"pass {self._n_passes}", self._verbose, n_rows)

    def _read(self, is_held: bool) -> Generator[Chunk]:
        """`is_held` says that a chunk may still be in use while the next is made."""
        seen: list[tuple[int, int]] = []
        start, n_rows = 0, sum(length for length, _ in self._known)
        time_to_spare, asked_at = 0.0, time.perf_counter_ns()
        with closing(checked_batches(self._make_batches)) as batches, self._bar() as advance:
            for batch in batches:
                time_to_spare += time.perf_counter_ns() - asked_at
                with naming(batch.origin):
                    if len(chunk := Chunk.of(batch, start)):
                        chunk = self._checked(chunk, batch.X, seen, is_held)
                if len(chunk):
                    start += len(chunk)
                    time_to_spare -= _COPYING_NANOSECONDS_PER_BYTE * chunk.nbytes
                    yield chunk
                advance(len(chunk))
                asked_at = time.perf_counter_ns()
        if not seen:
            raise ValueError(f"The second pass found no rows. {ONE_SHOT}" if n_rows else NO_ROWS)
        if len(seen) < len(self._known):
            raise ValueError(
                f"Pass {self._n_passes} ended after {batch.origin}, with {start:,} of the "
                f"{n_rows:,} rows of the first pass. {_SAME_ROWS}"
            )
        self._known, self._is_slow = seen, time_to_spare > 0

    def _checked(self, chunk: Chunk, X: Any, seen: list[tuple[int, int]], is_held: bool) -> Chunk:
        self._schema = self._schema or chunk.schema
        self._schema.check(chunk.schema)
        # The generator may refill its arrays; and rows in another form are converted only once.
        is_kept, is_converted = self._kept is not None, chunk.storage.in_place() is None
        if isinstance(X, NamedArray) and X.again is not None:
            chunk = replace(chunk, storage=_MappedStorage(X.again, X))
        elif (is_kept and is_converted) or (not self._is_guarded and (is_held or is_converted)):
            chunk = replace(joined([chunk]), positions=chunk.positions)
        mark = len(chunk), 0 if self._is_guarded or is_kept else chunk.fingerprint()
        if self._known and self._known[len(seen) : len(seen) + 1] != [mark]:
            raise ValueError(f"The rows have changed since the first pass. {_SAME_ROWS}")
        seen.append(mark)
        return chunk


def _overlap(chunks: Iterator[Chunk], step: Callable[[Chunk], None], pool: Pool) -> None:
    """Reading stays on this thread, where Ctrl-C lands and a database connection may belong."""
    with ThreadPoolExecutor(1, "fastdisc-pass") as executor:
        # A thread whose start is interrupted is never joined, so it starts with nothing to do.
        running = executor.submit(lambda: None)
        try:
            for chunk in chunks:
                running.result()
                running = executor.submit(copy_context().run, step, chunk)
            running.result()
        except BaseException:
            with pool.abandoned():
                executor.shutdown()
            raise
