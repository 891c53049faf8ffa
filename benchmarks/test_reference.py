"""Each training kernel, and a whole fit, beside its pure-Python twin."""

from functools import partial

import numpy as np
import pytest
import workloads
from plain_rows import plain_rows
from report import KERNELS, OURS

import fastdisc as fd
from fastdisc._objectives.hessian.grams import exact_grams
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import Logistic, Softmax
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.containers import as_storage
from fastdisc._rows.memory import MemoryRows
from fastdisc._rows.pool import Pool
from fastdisc._rows.targets import Targets
from fastdisc.reference._logistic import _Problem


def _data(kernel, n_rows):
    classes = 10 if kernel.endswith("softmax") else 2
    if kernel.startswith("sparse"):
        return workloads.sparse(n_rows, 5000)[0], np.arange(n_rows) % classes
    return workloads.dense(n_rows, 30 if kernel in ("hessian", "fit") else 100, classes)


def _fast(kernel, X, y, x, pool):
    rows = MemoryRows(as_storage(X, pool), pool, Targets(y.astype(np.int32)))
    loss = Logistic() if x.shape[1] == 1 else Softmax(x.shape[1])
    objective = LinearObjective(rows, loss, Penalty(1.0), True)
    return {
        "fit": partial(fd.LogisticRegression(n_jobs=-1).fit, X, y),
        "hessian": partial(exact_grams, objective, x, None),
        "product": lambda: objective.hessian_at(x)(x),
    }.get(kernel, partial(objective.value_and_gradient, x))


def _plain(kernel, X, y, x):
    rows = plain_rows(X)
    problem, w = _Problem(rows, y.tolist(), 1.0, None, len(x)), x.T.ravel().tolist()
    return {
        "fit": partial(fd.reference.fit_logistic, rows, y.tolist(), tol=1e-8),
        "hessian": partial(problem.hessian, w),
        "product": partial(problem.hessian_times, w, w),
    }.get(kernel, lambda: (problem.objective(w), problem.gradient(w)))


@pytest.mark.parametrize("name", [OURS, "reference"])
@pytest.mark.parametrize(
    "kernel",
    [pytest.param(kernel, marks=pytest.mark.case(f"reference-{kernel}")) for kernel in KERNELS],
)
def test_kernel(kernel, name, shrink, measure):
    X, y = _data(kernel, 10_000 // shrink)
    shape = (X.shape[1] + 1, 1 if y.max() == 1 else y.max() + 1)
    x = np.random.default_rng(0).normal(0, 0.1, shape)
    if name != OURS:
        measure(name, _plain(kernel, X, y, x), is_rival=True)
        return
    with Pool() as pool:
        call = _fast(kernel, X, y, x, pool)
        call()
        measure(name, call)
