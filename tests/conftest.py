import gc
import os
import signal
import sys
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is limited too)
from commands import Result, X, write
from threadpoolctl import threadpool_limits

from fastdisc.cli import main


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets, which is not part of the project."""
    if not os.environ.get("FASTDISC_DATA"):
        pytest.skip("FASTDISC_DATA does not name a folder of public data sets")
    return Path(os.environ["FASTDISC_DATA"])


@pytest.fixture(scope="session", autouse=True)
def _one_thread_in_other_libraries():
    """Every core runs tests, and BLAS or OpenMP threads that wait for one are very slow."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def _rare_garbage_collection():
    """Compiling makes millions of objects, and each full collection would visit every import's."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    web = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(**options, **web) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def cluster(client):
    import dask

    with client.as_current(), dask.config.set(scheduler=client):
        yield client


@pytest.fixture(params=["with the Newton start", "without it"])
def either_start(request, monkeypatch):
    """Small test tables take the Newton start, and would never reach the route of large ones."""
    if request.param == "without it":
        monkeypatch.setattr("fastdisc._training.routes.NEWTON_MOST_PASS_COST", (0, 0))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs commands in a folder that holds the file `data`, and `model` trained on it."""

    def run(command, *more):
        try:
            status = main([*command.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    write("data", X)
    assert run("train data -o model").status == 0
    return run


@pytest.fixture(scope="session", autouse=True)
def _heed_ctrl_c():
    """A run that a shell starts in the background inherits a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
