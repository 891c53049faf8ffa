"""Threads, forks, BLAS, Ctrl-C and the kernel cache."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
import pytest
import scipy.sparse as sp
import tables
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

import fastdisc as fd
from fastdisc._kernels.jit import kernel
from fastdisc._rows import matrices
from fastdisc._rows.pool import Pool, usable_cores

X, y = tables.ordinary(60_000, 12)
PRELUDE = """
import fastdisc as fd, numpy as np
X = np.random.default_rng(0).normal(size=(60_000, 9))
y = X[:, 0] + X[::-1, 1] > 0
"""


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def run(script, **variables):
    command = [sys.executable, "-c", PRELUDE + script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


@pytest.fixture
def _two_blas_threads():
    with threadpool_limits(2, "blas"):
        yield


@pytest.fixture
def on_block(monkeypatch):
    """Runs a function before each call of the fused kernel."""
    real = matrices.loss_and_gradient_kernel

    def install(function):
        def watched(loss):
            return lambda *arguments: (function(), real(loss)(*arguments))[1]

        monkeypatch.setattr(matrices, "loss_and_gradient_kernel", watched)

    return install


@pytest.mark.parametrize(
    ("shape", "container", "solver"),
    [
        ((100_000, 20, 2), np.asarray, "auto"),
        ((100_000, 20, 2), np.asfortranarray, "newton-cholesky"),
        ((30_000, 20, 4), sp.csr_array, "newton-cg"),
        ((30_000, 20, 2), sp.csr_array, "auto"),
        ((8000, 150, 6), lambda X: X.cumsum(axis=1), "auto"),
    ],
)
def test_results_are_bit_identical_for_any_n_jobs(shape, container, solver):
    X, y = tables.ordinary(*shape)
    X, results = container(X), set()
    for n_jobs in (1, 2, 5, None):
        model = fd.LogisticRegression(n_jobs=n_jobs, solver=solver).fit(X, y)
        results.add((model.coef_.tobytes(), model.objective_, model.predict_proba(X).tobytes()))
    assert len(results) == 1


def test_one_job_is_one_thread_with_blas_restored(on_block):
    seen = set()
    on_block(lambda: seen.add((threading.get_ident(), *blas_threads())))
    with threadpool_limits(2, "blas"):
        fd.LogisticRegression(n_jobs=1).fit(X, y)
        assert blas_threads() == {2}
    assert seen == {(threading.get_ident(), 1)}


def test_overlapping_fits_agree_and_restore_blas():
    expected = fd.LogisticRegression().fit(X, y).coef_
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as threads:
        models = list(threads.map(lambda _: fd.LogisticRegression().fit(X, y), range(9)))
        assert blas_threads() == {2}
    assert all(np.array_equal(model.coef_, expected) for model in models)


def test_overlapping_fits_share_the_cores():
    with Pool() as first, Pool():
        used = set(first.map(lambda _: (X.sum(), threading.get_ident())[1], range(50)))
    assert len(used) <= max(usable_cores() // 2, 1)


def test_in_a_parallel_grid_search():
    search = GridSearchCV(fd.LogisticRegression(), {"C": [1e-6, 1]}, cv=2, scoring="neg_log_loss")
    serial = search.fit(X, y).cv_results_["mean_test_score"]
    parallel = search.set_params(n_jobs=2).fit(X, y).cv_results_["mean_test_score"]
    np.testing.assert_array_equal(parallel, serial)
    shares = joblib.Parallel(2)(joblib.delayed(usable_cores)() for _ in range(2))
    assert max(shares) <= max(joblib.cpu_count() // 2, int(os.getenv("OMP_NUM_THREADS", "1")))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fit_fork_and_fit_again():
    script = """
import os
first = fd.LogisticRegression(n_jobs=2).fit(X, y).coef_
child = os.fork()
same = (fd.LogisticRegression(n_jobs=2).fit(X, y).coef_ == first).all()
if not child:
    os._exit(0 if same else 1)
print(same, os.waitpid(child, 0)[1])
"""
    assert run(script) == ["True", "0"]


@pytest.mark.usefixtures("_two_blas_threads")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_within_a_few_blocks_and_changes_nothing(on_block, n_jobs):
    """A block holds at most a million values, which take about a millisecond."""
    long_X, long_y = np.tile(X, (20, 1)), np.tile(y, 20)
    model = fd.LogisticRegression(n_jobs=n_jobs, warm_start=True).fit(X, y)
    before, threads, blas = pickle.dumps(model), threading.active_count(), blas_threads()
    calls, interrupted = [], threading.Event()

    def interrupt():
        if interrupted.is_set():
            calls.append(None)
        elif threading.current_thread() is threading.main_thread():
            interrupted.set()
            signal.raise_signal(signal.SIGINT)

    on_block(interrupt)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start without it
    with pytest.raises(KeyboardInterrupt):
        model.fit(long_X, long_y)
    assert len(calls) < 10
    assert (pickle.dumps(model), threading.active_count(), blas_threads()) == (
        before,
        threads,
        blas,
    )


def test_runs_without_a_writable_cache_folder():
    script = """
import errno, numba.core.caching as caching
def refuse(self):
    raise OSError(errno.EROFS, "Read-only file system")
caching._CacheLocator.ensure_cache_path = refuse
print(fd.LogisticRegression().fit(X, y).converged_)
from fastdisc._kernels.solver.hessian import standardise
print(type(standardise._cache).__name__)
"""
    assert run(script) == ["True", "NullCache"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_disk_that_fills_while_the_cache_is_written(tmp_path):
    """The limit leaves room for a kernel's index, but not for the code that the index names."""
    fit = "print(fd.Perceptron().partial_fit(X[:9], y[:9], [False, True]).coef_.any())"
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))\n"
    assert run(limit + fit, NUMBA_CACHE_DIR=str(tmp_path)) == ["True"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_cache_that_was_cut_off_is_written_again(tmp_path, monkeypatch):
    def compiled():
        def twice(x):
            return 2 * x

        function = kernel(twice)
        assert function(3) == 6
        return function

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled()
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert [bool(compiled().stats.cache_hits) for _ in range(3)] == [False, False, True]


def test_a_second_process_compiles_nothing(tmp_path):
    script = """
from numba.core import event
with event.install_recorder("numba:run_pass") as passes:
    fd.LogisticRegression().fit(X, y)
import sys
print(bool(passes.buffer), "numba.np.linalg" in sys.modules)  # only the compiler's set-up loads it
"""
    outputs = [run(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert outputs == [["True", "True"], ["False", "False"]]


def test_importing_the_package_loads_no_heavy_dependency():
    assert run("import sys; print({'numba', 'sklearn'} & set(sys.modules))") == ["set()"]
