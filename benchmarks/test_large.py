"""Fits from files and on Dask, beside scikit-learn's partial_fit and dask-glm."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import workloads
from distributed import Client, LocalCluster, wait
from report import OURS
from sklearn.linear_model import SGDClassifier
from test_logistic import QUALITY, _problem

import fastdisc as fd

_BLOCKS = 8


@pytest.fixture
def folder():
    """Unlike pytest's own, it is removed at once, with its gigabytes."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def _write_parquet(folder, X, y, copies=1):
    table = pa.table({**{f"x{j}": column for j, column in enumerate(X.T)}, "y": y})
    with pq.ParquetWriter(folder / "rows.parquet", table.schema) as writer:
        for _ in range(copies):
            writer.write_table(table)
    os.sync()  # as the memmap is flushed, so that no fit waits for this writing
    return [folder / "rows.parquet"]


def _write_memmap(folder, X, y, copies):
    shape = copies * len(X), X.shape[1]
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", X.dtype, shape)
    rows.reshape(copies, *X.shape)[:] = X
    rows.flush()
    np.save(folder / "y.npy", np.tile(y, copies))
    return [folder / "rows.npy", folder / "y.npy"]


def _partial_fit(stream, n_rows, epochs):
    model = SGDClassifier("log_loss", alpha=1 / n_rows, average=True, random_state=0)
    for _ in range(epochs):
        for batch in stream:
            model.partial_fit(np.asarray(batch.X), batch.y, classes=[0, 1])
    return model


@pytest.mark.case("parquet")
def test_parquet(shrink, folder, measure, note):
    X, y, distance = _problem("logistic", shrink)
    stream = fd.io.scan_parquet(_write_parquet(folder, X, y), target="y")
    fit = partial(fd.LogisticRegression().fit, stream)
    assert measure(OURS, fit, distance=distance, passes=fit().n_passes_).distance < QUALITY
    for epochs in (1, 5):
        started = time.perf_counter()
        model = _partial_fit(stream, len(y), epochs)
        note(f"partial_fit, {epochs} epoch(s)", time.perf_counter() - started, distance(model))


@pytest.mark.parametrize(("name", "copies"), [("a tenth of the rows", 1), (OURS, 10)])
@pytest.mark.parametrize(
    "write",
    [
        pytest.param(_write_parquet, marks=pytest.mark.case("large-parquet")),
        pytest.param(_write_memmap, marks=pytest.mark.case("large-memmap")),
    ],
)
def test_memory(write, name, copies, shrink, folder, note):
    """Copies of the rows act as a larger C, so the minimum can be found in memory."""
    X, y, _ = _problem("logistic", shrink)
    command = [sys.executable, Path(__file__).with_name("fit_from_file.py")]
    output = subprocess.check_output([*command, *write(folder, X, y, copies)])
    figures, *weights = json.loads(output)
    best = fd.LogisticRegression(C=copies, tol=1e-16).fit(X, y)
    lowest = workloads.logistic_objective(X, y, best.coef_, best.intercept_, copies)
    distance = workloads.logistic_objective(X, y, *weights, copies) / lowest - 1
    note(name, distance=distance, **figures)
    assert distance < QUALITY


@pytest.fixture(scope="module")
def on_cluster(shrink):
    X, y, distance = _problem("logistic", shrink)
    with (
        LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):

        def placed(values):
            parts = np.array_split(values, _BLOCKS)
            workers = list(client.nthreads())
            blocks = [
                da.from_delayed(
                    client.scatter(part, workers=workers[k % len(workers)]), part.shape, part.dtype
                )
                for k, part in enumerate(parts)
            ]
            return da.concatenate(blocks).persist()

        rows, labels = placed(X), placed(y)
        wait([rows, labels])
        yield rows, labels, distance


def _dask_glm(solver, rows, labels, tol):
    from dask_glm.estimators import LogisticRegression

    # Newton's method needs fewer steps, and at that many L-BFGS is already far the slower.
    model = LogisticRegression(solver=solver, tol=tol, lamduh=1.0, max_iter=20).fit(rows, labels)
    return SimpleNamespace(coef_=model.coef_, intercept_=model.intercept_)


@pytest.mark.case("dask")
@pytest.mark.parametrize("name", [OURS, "newton", "lbfgs"])
def test_dask(name, on_cluster, measure, race, missing):
    rows, labels, distance = on_cluster
    if name == OURS:
        fit = partial(fd.LogisticRegression().fit, rows, labels)
        rounds = int(fit().n_passes_)  # the fraction is work on the sample, in this process
        row = measure(name, fit, distance=distance, in_process=False, passes=rounds)
        assert row.distance < QUALITY
        return
    if find_spec("dask_glm") is None:
        missing(f"dask-glm {name}")
    fit = partial(_dask_glm, name, rows, labels)
    first_tol = {"newton": 1, "lbfgs": 100}[name]
    race(f"dask-glm {name}", fit, first_tol, distance, QUALITY, in_process=False)
