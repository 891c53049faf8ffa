"""Tables and dense rows from files and on a cluster, beside the same fits in memory.

FASTDISC_BENCH_PARTS sets the click log's number of parts, and FASTDISC_BENCH_COPIES that of the
dense rows' copies. At full size the two need 9 GB and 17 GB in the temporary folder.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from operator import itemgetter
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest
import workloads
from distributed import Client, LocalCluster, wait
from report import OURS
from scipy.special import expit
from test_large import _write_memmap, _write_parquet, folder  # noqa: F401
from test_logistic import QUALITY, _problem

import fastdisc as fd
from fastdisc._rows.chunked.dask_chunks import DaskChunks

EXACT = 1e-7
_PARTS = int(os.environ.get("FASTDISC_BENCH_PARTS", "40"))
_RUNS = 3
_COPIES = int(os.environ.get("FASTDISC_BENCH_COPIES", "10"))


def _objective(model, X, y):
    scores = model.decision_function(X)
    return np.logaddexp(0, (1 - 2 * y) * scores).sum() + np.square(model.coef_).sum() / 2


def _distance_from_a_tight_fit(X, y):
    lowest = _objective(fd.LogisticRegression(tol=1e-14).fit(X, y), X, y)
    return lambda model: _objective(model, X, y) / lowest - 1


def _in_a_new_process(*paths):
    """Its peak memory is then the fit's own."""
    script = Path(__file__).with_name("fit_from_file.py")
    return json.loads(subprocess.check_output([sys.executable, script, *paths]))


@pytest.mark.case("clicks-parquet")
def test_clicks_from_parquet(shrink, folder, note):  # noqa: F811
    n_rows, files = 1_000_000 // shrink, folder / "clicks.parquet"
    files.mkdir()
    for part in range(_PARTS):
        X, y = workloads.clicks(n_rows, part=part)
        X.assign(y=y).to_parquet(files / f"{part:02}.parquet", index=False)
    fd.LogisticRegression().fit(X, y)  # loads the kernels
    started = time.perf_counter()
    fd.LogisticRegression().fit(X, y)
    note("one part in memory, times the parts", _PARTS * (time.perf_counter() - started))
    figures, coef, intercept = _in_a_new_process(files)
    tight = fd.LogisticRegression(tol=1e-12).fit(fd.io.scan_parquet(files, target="y"))
    distance = _checked_distance(tight, np.ravel(coef), intercept[0], n_rows)
    note(OURS, distance=distance, **figures)
    assert distance < EXACT


def _checked_distance(tight, coef, intercept, n_rows):
    """Above a tight fit, whose gradient is summed here by SciPy and must leave nothing to gain."""
    points = np.array([coef, tight.coef_[0]]).T
    values, gradient, squares = np.square(points).sum(axis=0) / 2, points[:, 1].copy(), 0
    for part in range(_PARTS):
        X, y = workloads.clicks(n_rows, part=part)
        matrix = tight.basis_.transform(X)
        scores = matrix @ points + [intercept, tight.intercept_[0]]
        values += np.logaddexp(0, (1 - 2 * y[:, None]) * scores).sum(axis=0)
        p = expit(scores[:, 1])
        gradient += matrix.T @ (p - y)
        squares += matrix.power(2).T @ (p * (1 - p))
    # A level has at least the penalty's curvature. A number's units are arbitrary, so its gradient
    # is set against a small share of its own.
    is_number = np.char.startswith(tight.basis_.get_feature_names_out().astype(str), "count")
    assert (gradient**2 / (1 + is_number * squares * 1e-3)).sum() / 2 < EXACT / 2 * values[1]
    return values[0] / values[1] - 1


def _decoding_time(path):
    with pq.ParquetFile(path) as file:
        started = time.perf_counter()
        for group in range(file.num_row_groups):
            file.read_row_group(group)
        return time.perf_counter() - started


@pytest.mark.case("dense-parquet")
def test_dense_parquet(shrink, folder, note):  # noqa: F811
    """Copies of the rows act as a larger C, so the minimum can be found in memory."""
    X, y, _ = _problem("logistic", shrink)
    mapped = _write_memmap(folder, X, y, _COPIES)
    runs = [_in_a_new_process(*mapped)[0] for _ in range(_RUNS)]
    note("memmap", **min(runs, key=itemgetter("seconds")))
    mapped[0].unlink()
    (path,) = _write_parquet(folder, X, y, _COPIES)
    turns = [(_decoding_time(path), _in_a_new_process(path)) for _ in range(_RUNS)]
    note("one decode by pyarrow", min(seconds for seconds, _ in turns))
    print("Fits of dense Parquet:", *(f"{fit[0]['seconds']:.1f} s" for _, fit in turns))
    figures, *weights = min((fit for _, fit in turns), key=lambda fit: fit[0]["seconds"])
    best = fd.LogisticRegression(C=_COPIES, tol=1e-16).fit(X, y)
    lowest = workloads.logistic_objective(X, y, best.coef_, best.intercept_, _COPIES)
    distance = workloads.logistic_objective(X, y, *weights, _COPIES) / lowest - 1
    note(OURS, distance=distance, **figures)
    assert distance < QUALITY


@pytest.mark.case("clicks-dask")
def test_clicks_on_two_workers(shrink, measure, monkeypatch):
    X, y = workloads.clicks(1_000_000 // shrink)
    distance, rounds, fold = _distance_from_a_tight_fit(X, y), [], DaskChunks.fold_batches
    monkeypatch.setattr(DaskChunks, "fold_batches", lambda *a: rounds.append(1) or fold(*a))
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        wait(frame := dd.from_pandas(X.assign(y=y), npartitions=8).persist())
        fit = partial(fd.LogisticRegression().fit, frame[list(X)], frame["y"])
        fit()
        n_rounds = 1 + len(rounds)  # and the one that counts the rows
        row = measure(OURS, fit, distance=distance, in_process=False, passes=n_rounds)
    assert row.distance < EXACT
