"""What a fit costs beside its solver: memory, growth with the rows, and a process's start."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pytest
import workloads
from report import OURS

import fastdisc as fd

_LAYOUTS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
}
_FIRST_FIT = """
import numpy as np
from {} import LogisticRegression
X = np.random.default_rng(0).normal(size=(20_000, 20))
LogisticRegression().fit(X[:, 1:], X[:, 0] + X[:, 1] > 0)
"""


@pytest.fixture(scope="module")
def table(shrink):
    return workloads.dense(1_000_000 // shrink)


def _warm_fit(X, y):
    fd.LogisticRegression().fit(X, y)
    return partial(fd.LogisticRegression().fit, X, y)


@pytest.mark.case("memory")
@pytest.mark.parametrize("layout", _LAYOUTS)
def test_memory(layout, table, measure):
    X = _LAYOUTS[layout](table[0])
    measure(layout, _warm_fit(X, table[1]), input_bytes=X.nbytes)


@pytest.mark.case("growth")
@pytest.mark.parametrize(("name", "divisor"), [(OURS, 1), ("a tenth of the rows", 10)])
def test_growth(name, divisor, table, measure):
    measure(name, _warm_fit(*(part[: len(part) // divisor] for part in table)))


@pytest.mark.case("start")
@pytest.mark.parametrize("name", [OURS, "scikit-learn", "fastdisc, empty cache"])
def test_start(name, measure, tmp_path):
    script = _FIRST_FIT.format("sklearn.linear_model" if name == "scikit-learn" else "fastdisc")

    def start():
        cache = tmp_path if name == OURS else tempfile.mkdtemp(dir=tmp_path)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)

    measure(name, start, in_process=False)
