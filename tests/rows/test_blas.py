"""The limit on BLAS, without the outer one of the other tests, which would hide its faults."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from fastdisc._rows import blas
from fastdisc._rows.pool import Pool

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits
from fastdisc._rows.pool import Pool

def show():
    print(*{pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})

def run(thread, step):
    thread.submit(step).result()
    show()

def limited():
    with threadpool_limits(3, "blas"):
        show()

with ThreadPoolExecutor(1) as passing:
    passing.submit(threadpool_limits, 2, "blas")
one, other, first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1), Pool(), Pool()
"""


def threads_after(steps):
    done = subprocess.run([sys.executable, "-c", SCRIPT + steps], capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return list(map(int, done.stdout.split()))


def test_it_is_restored_whichever_thread_ends_last():
    steps = """
for leaving in [(one, first), (other, second)], [(other, second), (one, first)]:
    run(one, first.__enter__)
    run(other, second.__enter__)
    for thread, pool in leaving:
        run(thread, pool.__exit__)
limited()  # the threads that fitted are alive, and must not have kept the limit for themselves
"""
    assert threads_after(steps) == [1, 1, 1, 2] * 2 + [3]


def test_a_limit_that_another_thread_sets_and_lifts():
    steps = """
for limit in 1, 3:
    with threadpool_limits(limit, "blas"):
        run(one, first.__enter__)
    run(one, first.__exit__)
"""
    assert threads_after(steps) == [1, 2, 1, 2]


class PerThreadLibrary(threading.local):
    """As MKL is under threadpoolctl 3.8."""

    num_threads = 4

    def get_num_threads(self):
        return self.num_threads

    def set_num_threads(self, count):
        self.num_threads = count

    def info(self, debugging_info):
        return {"thread_limit_scope": "current_thread"}


def test_a_limit_that_each_thread_has_for_itself(monkeypatch):
    library, both = PerThreadLibrary(), threading.Barrier(2, timeout=30)
    assert blas._is_per_thread(library)
    monkeypatch.setattr(blas, "_libraries", lambda: blas._Libraries([], [library]))
    first, second = Pool(), Pool(2)
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__).result()
            inside = second.map(lambda _: (both.wait(), library.num_threads)[1], range(2))
        after = [library.num_threads, other.submit(lambda: library.num_threads).result()]
    assert (inside, after) == ([1, 1], [4, 4])
