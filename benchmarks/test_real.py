"""Default logistic fits of public data sets, beside every peer that suits each."""

import numpy as np
import pytest
from peers import RIDGE_PEERS, lineup
from problems import problem_of
from real_tables import SETS
from tolerances import EXACT

#: Each set's likely winners, which go first, with a tolerance near that which they need.
FAVOURITES = {
    "news20": {"newton-cg": 1e-4, "lbfgs": 1e-4},
    "mushrooms": {"multi-core LIBLINEAR": 3e-6, "liblinear": 3e-5},
    "banking77": {"Intel lbfgs": 3e-2, "newton-cg": 1e-5},
    "covtype": {"newton-cholesky": 3e-2},
    "a9a": {"glum": 3e-3, "newton-cholesky": 1e-4, "newton-cg": 3e-5},
    "adult": {"glum": 3e-3, "newton-cholesky": 1},
    "amazon": {"multi-core LIBLINEAR": 3e-4, "newton-cg": 1e-5},
    "shuttle": {"newton-cholesky": 3e-4},
    "fashion": {"newton-cg": 3e-5, "Intel lbfgs": 0.1},
    "flights": {"multi-core LIBLINEAR": 3e-6, "newton-cg": 1e-7, "adelie": 1e-8, "glmnet": 1e-8},
    "kdd99": {"glum": 3e-5},
}
_SNAP_ML = ("Snap ML", "Snap ML, intercept x10")
#: On these sets each peer costs ten seconds or more, so the unlikely ones wait for --all-peers.
#: Snap ML and L-BFGS crawl on unscaled columns, and coordinate descent on correlated pixels.
UNLIKELY = {
    "fashion": ("lbfgs", "adelie", "glmnet"),
    "flights": (*_SNAP_ML, "lbfgs"),
    "kdd99": (*_SNAP_ML, "lbfgs", "Intel lbfgs", "adelie, one group"),
}
#: No peer finishes this small set soon, so each is stopped at this multiple of our time.
PATIENCE = {"news20": 5}


@pytest.mark.case("real")
@pytest.mark.parametrize("name", SETS)
def test_fit(name, shrink, contest, note, missing, pytestconfig):
    try:
        X, y, categories = SETS[name]()
    except (FileNotFoundError, ModuleNotFoundError):
        missing(f"{name}: the data")
    if len(y) >= 500 * shrink > 500:
        X, y = X[::shrink].copy(), np.unique(y[::shrink], return_inverse=True)[1]
    peers, options = lineup(FAVOURITES.get(name, {}), RIDGE_PEERS), {}
    for peer in () if pytestconfig.getoption("all_peers") else UNLIKELY.get(name, ()):
        del peers[peer]
        note(f"{name}: {peer}", absence="left out")
    if name in PATIENCE:
        options["longest"] = lambda ours: PATIENCE[name] * ours
    problem = problem_of(X, y, categories)
    assert contest(problem, peers, f"{name}: ", n_rows=len(y), **options) < EXACT
