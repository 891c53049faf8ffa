"""Several procedures over the same chunks, in step, so that one read serves them all.

Each has a thread only to keep its place: one runs at a time, until it asks for a pass. The order
of events is therefore fixed, and the procedures may share a pool.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from fastdisc._rows.chunked.chunks import Chunk, Chunks, Regroup, Result
from fastdisc._rows.pool import Pool

_CANCEL = object()


class _Request(NamedTuple):
    work: Callable[[Chunk, Pool], Any]
    merge: Callable[[Any, Any], Any]


class _Member(Chunks):
    """The chunks as one task sees them: a pass waits for those of the others."""

    request: _Request
    result: Any

    def __init__(self, chunks: Chunks, task: Callable[[Chunks], Any]) -> None:
        self._chunks, self._task, self.is_local = chunks, task, chunks.is_local
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._news: SimpleQueue[_Request | BaseException | None] = SimpleQueue()
        # The context carries NumPy's error state and Dask's settings.
        self._thread = Thread(target=copy_context().run, args=(self._run,), name="fastdisc")

    def _run(self) -> None:
        try:
            self.result = self._task(self)
            self._news.put(None)
        except BaseException as failure:
            self._news.put(failure)

    def start(self) -> bool:
        """Runs the task until it asks for a pass, which gives True, or ends."""
        self._thread.start()
        return self._is_asking()

    def resume(self, answer: Any) -> bool:
        self._answers.put(answer)
        return self._is_asking()

    def _is_asking(self) -> bool:
        news = self._news.get()
        if isinstance(news, BaseException):
            raise news
        if news is not None:
            self.request = news
        return news is not None

    def close(self) -> None:
        self._answers.put(_CANCEL)
        if self._thread.is_alive():
            self._thread.join()

    def fold(
        self,
        work: Callable[[Chunk, Pool], Result],
        merge: Callable[[Result, Result], Result],
        pool: Pool,
    ) -> Result:
        self._news.put(_Request(work, merge))
        answer: Result = self._answers.get()
        if answer is _CANCEL:
            raise CancelledError
        return answer

    def visit(self, step: Callable[[Chunk], None], pool: Pool, regroup: Regroup = iter) -> None:
        self._chunks.visit(step, pool, regroup)

    def reading_cost(self, n_bytes: int) -> float:
        return self._chunks.reading_cost(n_bytes)


def sharing_reads(
    chunks: Chunks,
    pool: Pool,
    tasks: Sequence[Callable[[Chunks], Result]],
    on_read: Callable[[], None],
) -> list[Result]:
    """Each task's result. The first failure stops them all."""
    members = [_Member(chunks, task) for task in tasks]
    try:
        waiting = [member for member in members if member.start()]
        while waiting:
            requests = [member.request for member in waiting]
            on_read()
            answers = chunks.fold(partial(_work, requests), partial(_merge, requests), pool)
            waiting = [member for member in waiting if member.resume(answers.pop(0))]
    finally:
        with pool.abandoned():
            for member in members:
                member.close()
    return [member.result for member in members]


def _work(requests: list[_Request], chunk: Chunk, pool: Pool) -> list[Any]:
    return [request.work(chunk, pool) for request in requests]


def _merge(requests: list[_Request], first: list[Any], later: list[Any]) -> list[Any]:
    return [request.merge(*both) for request, *both in zip(requests, first, later, strict=True)]
