"""Runs a peer in a process of its own, where a fit can be stopped at any moment.

The process imports the peer's library once, and forks a child that does the fits. An alarm ends
a child that overruns. The next is forked with the library loaded, so a stop costs little.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import warnings
from functools import lru_cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import numpy as np
from peers import LAYOUTS, PEERS, glmnet_version
from threadpoolctl import threadpool_limits

#: A quick call is repeated for this long, so that it is also timed with warm caches and threads.
_TURN_SECONDS = 0.05
#: Another interpreter may have NumPy 1, which cannot read NumPy 2's arrays in later protocols.
PROTOCOL = 4


def take_turn(call):
    """The least seconds of one or more calls, and the last one's result.

    `call` gives a result, and its own count of seconds or None. BLAS and OpenMP threads spin for
    a while after their work, so this returns only once they have stopped.
    """
    times, end = [], time.perf_counter() + _TURN_SECONDS
    while (started := time.perf_counter()) < end or not times:
        result, seconds = call()
        times.append(seconds or time.perf_counter() - started)
    wait_for_idle_threads()
    return min(times), result


def wait_for_idle_threads():
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def python_for(name):
    return shutil.which(os.environ.get(PEERS[name].interpreter, "")) or sys.executable


class PeerProcess:
    def __init__(self, name):
        python = python_for(name)
        self._connection, theirs = Pipe()
        with theirs:
            command = [python, __file__, name, str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.is_installed = self._connection.recv()

    def fit(self, name, file, layout, tol, n_threads, limit):
        """The seconds and weights of a fit to the pickled problem, or None after `limit` s."""
        self._connection.send((name, str(file), layout, float(tol), n_threads, float(limit)))
        answer = self._connection.recv()
        if isinstance(answer, str):
            raise ChildProcessError(answer)
        return answer

    def close(self):
        self._connection.close()
        self._process.wait()


@lru_cache(maxsize=2)
def _prepared(name, file, layout):
    X, y, C, l1_ratio = pickle.loads(Path(file).read_bytes())
    peer = PEERS[name]
    module, X = import_module(peer.module), LAYOUTS[layout](X)
    if name != "glmnet":  # which warms itself up
        # A fit to a few rows of each class does the late imports and compiling.
        rows = np.concatenate([np.flatnonzero(y == label)[:3] for label in range(y.max() + 1)])
        few = X.iloc[rows] if layout == "frame" else LAYOUTS[layout](_fullest_columns(X[rows]))
        peer.prepare(module, few, y[rows], C, l1_ratio)(0.1, os.cpu_count())
    return peer.prepare(module, X, y, C, l1_ratio)


def _fullest_columns(X):
    """Ten of them. Snap ML aborts on a matrix without entries."""
    return X[:, np.sort(np.argsort(np.ravel((X != 0).sum(axis=0)))[-10:])]


def _answer(name, file, layout, tol, n_threads, limit):
    fit = _prepared(name, file, layout)

    def call():
        signal.setitimer(signal.ITIMER_REAL, limit)
        coef, intercept, *seconds = fit(tol, n_threads)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return (coef, intercept), next(iter(seconds), None)

    with threadpool_limits(n_threads):
        return take_turn(call)


def _serve(name, connection):
    try:
        import_module(PEERS[name].module)
    except ImportError:
        return connection.send(False)
    connection.send(name != "glmnet" or bool(glmnet_version()))
    warnings.simplefilter("ignore")
    while os.fork():
        if not (status := os.waitstatus_to_exitcode(os.wait()[1])):
            os._exit(0)
        connection.send(None if status == -signal.SIGALRM else f"ended with status {status}")
    while True:
        try:
            request = connection.recv()
        except EOFError:
            os._exit(0)
        connection.send_bytes(pickle.dumps(_answer(*request), PROTOCOL))


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
