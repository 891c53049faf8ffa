"""The threads behind a pass."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import copy_context
from functools import cached_property, lru_cache
from itertools import chain
from numbers import Integral
from threading import Lock
from typing import Any, Self, TypeVar

import joblib

from fastdisc._rows.blas import limit_this_thread, open_pools

T = TypeVar("T")
R = TypeVar("R")

# A thread that waits for its turn looks this often whether another has failed.
_PATIENCE_IN_SECONDS = 0.02


@lru_cache(maxsize=1)
def _allowed_cores(process: int, second: int) -> int:
    """Asked at most once a second, since reading a container's limits takes as long as a pass."""
    return int(joblib.cpu_count())


def usable_cores() -> int:
    """The cores this process may use; joblib tells its workers their share in OMP_NUM_THREADS."""
    cores = _allowed_cores(os.getpid(), int(time.monotonic()))
    share = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share)) if share.isdecimal() and int(share) > 0 else cores


class Pool:
    """Threads for the length of one `with` block, so none is ever inherited through a fork.

    A pool opened by a task of the pool `within` is abandoned along with it.
    """

    def __init__(self, n_jobs: int | None = None, within: Pool | None = None) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
        self._n_jobs, self._within = n_jobs, within
        self._executor: ThreadPoolExecutor | None = None
        self._abandoned = False
        self._kept_open: ExitStack | None = None

    def __enter__(self) -> Self:
        open_pools.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._executor is not None:
                self._executor.shutdown()
                self._executor = None
        finally:
            open_pools.leave()
            if self._kept_open is not None:
                self._kept_open.close()

    def keep_open(self, resource: AbstractContextManager[T]) -> T:
        """Enters a context that ends with this pool's."""
        self._kept_open = self._kept_open or ExitStack()
        return self._kept_open.enter_context(resource)

    @contextmanager
    def abandoned(self) -> Iterator[None]:
        """Meanwhile, running tasks stop at their next check."""
        self._abandoned = True
        try:
            yield
        finally:
            self._abandoned = False

    @cached_property
    def n_threads(self) -> int:
        if self._n_jobs is None:
            return usable_cores()
        return int(self._n_jobs) if self._n_jobs > 0 else max(usable_cores() + 1 + self._n_jobs, 1)

    def check_abandoned(self) -> None:
        """Lets a long task stop early once another has failed or Ctrl-C was pressed."""
        if self._abandoned:
            raise CancelledError
        if self._within is not None:
            self._within.check_abandoned()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item, in order. The calling thread works too. Calls do not nest."""
        n_threads = min(self.share_of_threads(), len(items)) if len(items) > 1 else 1
        if n_threads == 1:
            return [function(item) for item in items]

        results: dict[int, R] = {}
        failures: list[BaseException] = []
        pending = iter(range(len(items)))

        def work() -> None:
            try:
                for position in pending:
                    self.check_abandoned()
                    results[position] = function(items[position])
            except BaseException as failure:
                failures.append(failure)
                self._abandoned = True

        if self._executor is None:
            self._executor = ThreadPoolExecutor(self.n_threads - 1, "fastdisc", limit_this_thread)
        self._abandoned = False
        try:
            # The context carries NumPy's error state.
            helpers = [self._executor.submit(copy_context().run, work) for _ in range(1, n_threads)]
            work()
            wait(helpers)
        except BaseException:
            self._abandoned = True
            raise
        if failures:
            self._abandoned = False
            raise failures[0]
        return [results[position] for position in range(len(items))]

    def relay(
        self, fetch: Callable[[T], Any], stages: Sequence[Callable[[Any], Any]], items: Sequence[T]
    ) -> None:
        """Fetches each item and passes it through the stages, each of which takes them in order.

        Two threads take the items by turns. An item stays on one thread, and so in that core's
        cache, while the next is fetched or goes through an earlier stage.
        """
        pending = iter(range(len(items)))
        # gates[k][s] opens when item k - 1 has left stage s.
        gates = [[Lock() for _ in stages] for _ in range(len(items) + 1)]
        for gate in chain.from_iterable(gates[1:]):
            gate.acquire()

        def work(_: int) -> None:
            for position in pending:
                value = fetch(items[position])
                for stage, own, following in zip(
                    stages, *gates[position : position + 2], strict=True
                ):
                    while not own.acquire(timeout=_PATIENCE_IN_SECONDS):
                        self.check_abandoned()
                    value = stage(value)
                    following.release()

        self.map(work, range(2))

    def share_of_threads(self) -> int:
        """Fits that run side by side in one process split the cores, unless told otherwise."""
        if self._n_jobs is None:
            return max(self.n_threads // max(open_pools.count, 1), 1)
        return self.n_threads
