"""What an offset, factors, shares and bounds add to the time of the same plain fit."""

from functools import lru_cache, partial

import numpy as np
import pytest
import real_tables
import workloads

import fastdisc as fd


def _table(load, shrink):
    try:
        X, y, categories = load()
    except (FileNotFoundError, ModuleNotFoundError):
        pytest.skip("the data is missing")
    X = X.astype(dict.fromkeys(categories, "category")) if categories else X
    return X[::shrink], y[::shrink]


CASES = {
    "options-dense": lambda shrink: workloads.dense(1_000_000 // shrink),
    "options-softmax": lambda shrink: workloads.dense(200_000 // shrink, classes=5),
    "options-sparse": lambda shrink: workloads.sparse(400_000 // shrink),
    "options-clicks": lambda shrink: workloads.clicks(1_000_000 // shrink),
    "options-flights": partial(_table, real_tables.flights),
    "options-adult": partial(_table, real_tables.SETS["adult"]),
    "options-amazon": partial(_table, real_tables.amazon),
    "options-covtype": partial(_table, real_tables.covtype),
}


OPTIONS = ("plain", "offset", "factors", "a factor of 0", "shares", "signs", "a box")


@lru_cache(maxsize=1)
def _fits(case, shrink):
    X, y = CASES[case](shrink)
    basis = fd.basis.Table() if hasattr(X, "columns") else None
    rng, model = np.random.default_rng(0), partial(fd.LogisticRegression, basis=basis)
    n_outputs, width = (plain := model().fit(X, y)).coef_.shape
    # Softened labels and a small offset leave the problem about as hard as the plain one.
    shares = 0.9 * np.eye(y.max() + 1)[y] + 0.1 * plain.predict_proba(X)
    offset = rng.normal(0, 0.3, (len(y), n_outputs))
    factors = rng.lognormal(0, 0.5, width)
    return {
        "plain": partial(model().fit, X, y),
        "offset": partial(model().fit, X, y, offset=offset),
        "factors": partial(model(penalty_factor=factors).fit, X, y),
        "a factor of 0": partial(model(penalty_factor=factors * (np.arange(width) > 0)).fit, X, y),
        "shares": partial(model().fit_proba, X, shares[:, 1] if n_outputs == 1 else shares),
        "signs": partial(model(bounds=(0, None)).fit, X, y),
        "a box": partial(model(bounds=tuple(np.quantile(plain.coef_, [0.1, 0.9]))).fit, X, y),
    }


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("case", [pytest.param(c, marks=pytest.mark.case(c)) for c in CASES])
def test_options(case, option, shrink, measure):
    fitted = (fit := _fits(case, shrink)[option])()
    assert fitted.converged_
    measure(option, fit, passes=fitted.n_passes_)
