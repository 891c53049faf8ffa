"""Holds BLAS to one thread while any pool is open, so that the two do not compete."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import OpenBLASController, ThreadpoolController

#: Libraries, each with the number of threads that it had.
Held = list[tuple[Any, int]]
_disown = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)


class _Libraries(NamedTuple):
    """By what a limit applies to."""

    per_process: list[Any]
    per_thread: list[Any]


@cache
def _libraries() -> _Libraries:
    import scipy.linalg  # noqa: F401  (the controller sees only libraries that are loaded)

    found = _Libraries([], [])
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        (found.per_thread if _is_per_thread(library) else found.per_process).append(library)
    return found


def _is_per_thread(library: Any) -> bool:
    """As MKL's limit is, and OpenBLAS's when it is built on OpenMP."""
    if getattr(library, "threading_layer", None) == "pthreads":  # spares the usual case a trial
        return False
    try:
        return bool(library.info(debugging_info=True)["thread_limit_scope"] == "current_thread")
    except (TypeError, KeyError):  # an older threadpoolctl, which limits the process
        return False


def _set_threads(counts: Held) -> None:
    """threadpoolctl 3.8 lets one thread own OpenBLAS's limit, and ignores every other's calls.

    The last pool may close in any thread, so this takes the limit over and gives it up at once.
    """
    if counts:
        _disown(force=True)
        for library, count in counts:
            library.set_num_threads(count)
        _disown(force=True)


def _hold(libraries: list[Any]) -> Held:
    held = [(each, count) for each in libraries if (count := each.get_num_threads() or 1) > 1]
    _set_threads([(library, 1) for library, _ in held])
    return held


def _restore(held: Held) -> None:
    # Above 1, someone has set another limit since.
    _set_threads([(library, count) for library, count in held if library.get_num_threads() == 1])


def limit_this_thread() -> None:
    """For a pool's own threads, which end with it and so need nothing restored."""
    _hold(_libraries().per_thread)


class _InThisThread(threading.local):
    count = 0
    held: Held


class _OpenPools:
    """A limit lasts from the first pool in to the last pool out, of the process or the thread."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._held: Held = []
        self._own = _InThisThread()

    def enter(self) -> None:
        with self._lock:
            if self.count == 0:
                self._held = _hold(_libraries().per_process)
            self.count += 1
        if libraries := _libraries().per_thread:
            if self._own.count == 0:
                self._own.held = _hold(libraries)
            self._own.count += 1

    def leave(self) -> None:
        with self._lock:
            if self.count == 1:
                _restore(self._held)
            self.count = max(self.count - 1, 0)
        if self._own.count:
            self._own.count -= 1
            if self._own.count == 0:
                _restore(self._own.held)

    def reset_after_fork(self) -> None:
        if self.count:
            _restore(self._held)
        if self._own.count:
            _restore(self._own.held)
        self.count = self._own.count = 0
        self._lock = threading.Lock()


open_pools = _OpenPools()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=open_pools.reset_after_fork)
