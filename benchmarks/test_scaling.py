"""What a fit costs beside its solver: memory, growth with the rows, and a process's start."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pytest
import workloads
from report import OURS, SCALED
from sklearn.base import clone

import fastdisc as fd

_LAYOUTS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
}
_ESTIMATORS = {
    "": fd.LogisticRegression(),
    "-perceptron": fd.Perceptron(max_iter=5, tol=None),
    "-sgd": fd.SGDClassifier("log_loss", max_iter=5, tol=None),
    "-lda": fd.LinearDiscriminantAnalysis(),
    "-qda": fd.QuadraticDiscriminantAnalysis(),
    "-least-squares": fd.LeastSquaresClassifier(),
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


def _warm_fit(estimator, X, y):
    clone(estimator).fit(X, y)
    return partial(clone(estimator).fit, X, y)


def _each_estimator(case):
    cases = [pytest.param(_ESTIMATORS[end], marks=pytest.mark.case(case + end)) for end in SCALED]
    return pytest.mark.parametrize("estimator", cases, ids=[case + end for end in SCALED])


@pytest.mark.parametrize("layout", _LAYOUTS)
@_each_estimator("memory")
def test_memory(estimator, layout, table, measure):
    X = _LAYOUTS[layout](table[0])
    measure(layout, _warm_fit(estimator, X, table[1]), input_bytes=X.nbytes)


@pytest.mark.parametrize(("name", "divisor"), [(OURS, 1), ("a tenth of the rows", 10)])
@_each_estimator("growth")
def test_growth(estimator, name, divisor, table, measure):
    measure(name, _warm_fit(estimator, *(part[: len(part) // divisor] for part in table)))


@pytest.mark.case("start")
@pytest.mark.parametrize("name", [OURS, "scikit-learn", "fastdisc, empty cache"])
def test_start(name, measure, tmp_path):
    script = _FIRST_FIT.format("sklearn.linear_model" if name == "scikit-learn" else "fastdisc")

    def start():
        cache = tmp_path if name == OURS else tempfile.mkdtemp(dir=tmp_path)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        # pip compiled the peer's bytecode, while that of a checkout is written on first use.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)

    if name == OURS:
        start()  # fills the cache
    measure(name, start, in_process=False)
