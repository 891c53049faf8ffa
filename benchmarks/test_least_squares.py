"""A whole least-squares fit, with each link, beside its pure-Python twin."""

from functools import partial

import pytest
import workloads
from report import OURS

import fastdisc as fd
from fastdisc.reference._least_squares import fit_least_squares


@pytest.mark.parametrize("name", [OURS, "reference"])
@pytest.mark.parametrize(
    "link",
    [
        pytest.param("identity", marks=pytest.mark.case("reference-least-squares")),
        pytest.param("sigmoid", marks=pytest.mark.case("reference-sigmoid")),
    ],
)
def test_fit(link, name, shrink, measure):
    X, y = workloads.dense(10_000 // shrink, 30, 2)
    if name == OURS:
        call = partial(fd.LeastSquaresClassifier(alpha=1.0, link=link, n_jobs=-1).fit, X, y)
        call()
        measure(name, call)
        return
    # One step solves the normal equations; a second would only confirm it.
    options = {"link": link, "tol": 1e-8, "max_iter": 1 if link == "identity" else 200}
    measure(name, partial(fit_least_squares, X.tolist(), y.tolist(), 1.0, **options), is_rival=True)
