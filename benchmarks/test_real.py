"""Default logistic fits of public data sets, beside every peer that suits each."""

import numpy as np
import pytest
from peers import RIDGE_PEERS, lineup
from problems import problem_of
from real_tables import SETS
from tolerances import EXACT

#: Each set's likely winners, which go first, with a tolerance near that which they need.
FAVOURITES = {
    "mushrooms": {"multi-core LIBLINEAR": 3e-6, "liblinear": 3e-5},
    "banking77": {"Intel lbfgs": 3e-2, "newton-cg": 1e-5},
    "covtype": {"newton-cholesky": 3e-2},
    "a9a": {"glum": 3e-3, "newton-cholesky": 1e-4, "newton-cg": 3e-5},
    "adult": {"glum": 3e-3, "newton-cholesky": 1},
    "amazon": {"multi-core LIBLINEAR": 3e-4, "newton-cg": 1e-5},
    "shuttle": {"newton-cholesky": 3e-4},
    "flights": {"multi-core LIBLINEAR": 3e-6, "newton-cg": 1e-7},
    "kdd99": {"glum": 1e-6, "newton-cholesky": 1e-6},
}


@pytest.mark.case("real")
@pytest.mark.parametrize("name", SETS)
def test_fit(name, shrink, contest, missing):
    try:
        X, y, categories = SETS[name]()
    except (FileNotFoundError, ModuleNotFoundError):
        missing(f"{name}: the data")
    if len(y) >= 500 * shrink > 500:
        X, y = X[::shrink].copy(), np.unique(y[::shrink], return_inverse=True)[1]
    peers, options = lineup(FAVOURITES.get(name, {}), RIDGE_PEERS), {}
    if name == "fashion":
        # No peer finishes in two minutes, so each gets only what proves the median's target.
        # scikit-learn's lbfgs is Intel's, but slower.
        options["longest"] = lambda ours: 10 * ours
        peers = {"newton-cg": 1e-6, "Intel lbfgs": None, "adelie": None, "glmnet": None}
    problem = problem_of(X, y, categories)
    assert contest(problem, peers, f"{name}: ", n_rows=len(y), **options) < EXACT
