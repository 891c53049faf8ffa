"""Other libraries' logistic regression, each set up to minimise the same objective as ours.

A peer's `prepare(module, X, y, C, l1_ratio)` does what is not timed, such as filling its own
container. It returns `fit(tol, n_threads)`, which gives the coefficients and the intercepts.
adelie's interpreter imports this file too, so it needs only NumPy and SciPy.
"""

import math
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

#: A limit on time stops a peer, and one on iterations should not.
_MANY = 1_000_000
LAYOUTS = {
    "dense": lambda X: X.toarray() if sp.issparse(X) else X,
    "Fortran order": lambda X: X.toarray("F") if sp.issparse(X) else np.asfortranarray(X),
    "CSR": sp.csr_matrix,
    "CSC": sp.csc_matrix,
    "frame": lambda X: X,
}


class Peer(NamedTuple):
    module: str
    prepare: Callable
    #: Near the tolerance that it needs on most data. The search starts here.
    first_tol: float
    #: Its preferred layout of dense rows and of sparse rows, or None if it has none.
    layouts: tuple[str | None, str | None] = ("dense", "CSR")
    has_softmax: bool = True
    #: The most weights for which it is raced, as it forms their whole Hessian.
    most_weights: float = math.inf
    takes_frames: bool = False
    #: The environment variable that may name another Python to run it.
    interpreter: str = ""


def _weights(estimator, X, y):
    estimator.fit(X, y)
    return estimator.coef_, estimator.intercept_


def _scikit_learn(solver, module, X, y, C, l1_ratio):
    options = {"C": C, "solver": solver, "max_iter": _MANY}
    if solver == "liblinear":  # it penalises the intercept, which a large scale makes negligible
        options |= {"intercept_scaling": 100, "l1_ratio": l1_ratio, "random_state": 0}
    return lambda tol, _: _weights(module.LogisticRegression(tol=tol, **options), X, y)


def _glum(module, X, y, C, l1_ratio):
    options = {"family": "binomial", "alpha": 1 / (C * len(y)), "l1_ratio": l1_ratio}
    make = partial(module.GeneralizedLinearRegressor, **options)
    return lambda tol, _: _weights(make(gradient_tol=tol), X, y)


def _skglm(module, X, y, C, l1_ratio):
    make = partial(module.SparseLogisticRegression, alpha=1 / (C * len(y)), max_iter=100)
    return lambda tol, _: _weights(make(tol=tol), X, y)


def _snap_ml(scale, module, X, y, C, l1_ratio):
    """It penalises the intercept. A larger `scale` lessens that, but slows it."""
    options = {"regularizer": 1 / C, "fit_intercept": True, "intercept_scaling": scale}
    make = partial(module.LogisticRegression, max_iter=_MANY, random_state=0, **options)
    return lambda tol, n_threads: _weights(make(tol=tol, n_jobs=n_threads), X, y)


def _liblinear(module, X, y, C, l1_ratio):
    problem = module.problem(y, X.astype(float), bias=1)

    def fit(tol, n_threads):
        # -R leaves the intercept unpenalised.
        options = f"-s {6 if l1_ratio else 0} -c {C} -B 1 -R -e {tol} -m {n_threads} -q"
        model = module.train(problem, options)
        # Its scores are those of the label that it met first.
        sign = 1 if model.get_labels()[0] else -1
        weights = sign * np.ctypeslib.as_array(model.w, (X.shape[1] + 1,))
        return weights[:-1], weights[-1]

    return fit


def _adelie(is_one_group, module, X, y, C, l1_ratio):
    """Groups do not change a ridge penalty, and one group turns its descent into Newton's."""
    X, n_scores = X.astype(float, copy=False), y.max() + 1 if y.max() > 1 else 1
    groups = np.arange(1 if is_one_group else X.shape[1])
    if n_scores == 1:
        family = module.glm.binomial(y.astype(float))
    else:
        family = module.glm.multinomial(np.eye(n_scores)[y])
    options = {
        # Its loss is the mean over rows and classes.
        "lmda_path": [1 / (C * len(y) * n_scores)],
        "alpha": l1_ratio,
        "groups": groups,
        "penalty": np.ones(len(groups)),
        "max_iters": 100 * _MANY,
        "early_exit": False,
        "progress_bar": False,
    }

    def fit(tol, n_threads):
        rows = module.matrix.sparse(X, n_threads=n_threads) if sp.issparse(X) else X
        state = module.grpnet(rows, family, tol=tol, irls_tol=tol, n_threads=n_threads, **options)
        if not state.betas.shape[0]:  # it gave up
            return np.zeros((n_scores, X.shape[1])), np.zeros(n_scores)
        return state.betas[-1].toarray().reshape(-1, n_scores).T, state.intercepts[-1]

    return fit


class _Glmnet:
    """glmnet.R in a process of its own. It reports its own seconds, after the weights."""

    def __init__(self, module, X, y, C, l1_ratio):
        self._n_columns = X.shape[1]
        parts = [X.indptr, X.indices, X.data] if sp.issparse(X) else [X.T]
        with tempfile.NamedTemporaryFile() as file:
            for part in ([*X.shape, sp.issparse(X), C, l1_ratio], y, *parts):
                np.asarray(part, float).tofile(file)
            file.flush()
            command = ["Rscript", Path(__file__).with_name("glmnet.R"), file.name]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._process = subprocess.Popen(command, text=True, **pipes)
            self._process.stdout.readline()  # it has read the file

    def __call__(self, tol, n_threads):
        # The alarm that ends this process must end R first.
        signal.signal(signal.SIGALRM, self._stop)
        print(tol, file=self._process.stdin, flush=True)
        seconds, *weights = map(float, self._process.stdout.readline().split())
        weights = np.reshape(weights, (-1, 1 + self._n_columns))
        return weights[:, 1:], weights[:, 0], seconds

    def _stop(self, number, frame):
        self._process.kill()
        self._process.wait()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def glmnet_version():
    """None if R or its package glmnet is missing."""
    with suppress(FileNotFoundError):
        command = ["Rscript", "-e", "cat(format(packageVersion('glmnet')))"]
        return subprocess.run(command, capture_output=True, text=True).stdout or None
    return None


_SKLEARN, _BY_COLUMNS = "sklearn.linear_model", ("Fortran order", "CSC")
_ADELIE = {"layouts": _BY_COLUMNS, "interpreter": "ADELIE_PYTHON"}
#: With those first that are most often the fastest, so that the others are stopped early.
PEERS = {
    "newton-cholesky": Peer(
        _SKLEARN, partial(_scikit_learn, "newton-cholesky"), 1e-4, most_weights=2000
    ),
    "multi-core LIBLINEAR": Peer(
        "liblinear.liblinearutil", _liblinear, 1e-4, (None, "CSR"), has_softmax=False
    ),
    "newton-cg": Peer(_SKLEARN, partial(_scikit_learn, "newton-cg"), 1e-5),
    "glum": Peer(
        "glum", _glum, 1e-3, _BY_COLUMNS, has_softmax=False, most_weights=2000, takes_frames=True
    ),
    "lbfgs": Peer(_SKLEARN, partial(_scikit_learn, "lbfgs"), 1e-5),
    "Intel lbfgs": Peer(
        "sklearnex.linear_model", partial(_scikit_learn, "lbfgs"), 1e-2, ("dense", None)
    ),
    "liblinear": Peer(_SKLEARN, partial(_scikit_learn, "liblinear"), 1e-5, has_softmax=False),
    "Snap ML": Peer("snapml", partial(_snap_ml, 1), 1e-3, has_softmax=False),
    "Snap ML, intercept x10": Peer("snapml", partial(_snap_ml, 10), 1e-3, has_softmax=False),
    "adelie, one group": Peer("adelie", partial(_adelie, True), 1e-7, most_weights=500, **_ADELIE),
    "adelie": Peer("adelie", partial(_adelie, False), 1e-9, **_ADELIE),
    "glmnet": Peer("subprocess", _Glmnet, 1e-9, _BY_COLUMNS),
    "skglm": Peer("skglm", _skglm, 3e-6, _BY_COLUMNS, has_softmax=False),
}
#: These join the peers that a generated case names, wherever they can fit its model.
SPECIALISTS = ("multi-core LIBLINEAR", "adelie, one group", "adelie", "glmnet")
#: skglm's logistic regression has only the L1 penalty.
RIDGE_PEERS = tuple(name for name in PEERS if name != "skglm")


def lineup(favourites, others=SPECIALISTS):
    """The favourites with their first tolerances, then the others at their usual ones."""
    return favourites | {name: None for name in others if name not in favourites}
