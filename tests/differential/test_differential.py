"""A slice of `make differential`, and checks that the tester can see a fault."""

import warnings
from functools import cache

import numpy as np
import options
import problems
import pytest
import run
import trial
from sklearn.exceptions import ConvergenceWarning

from fastdisc._training import stopping

#: Rare cases of the stopping test: leaving pairs, a singular factor, rounding in a rotation.
RARE = [40, 131, 351, 607, 667, 1435, 1728, 2658, 3149, 5742, 6415, 24361, 30810, 32788]


@pytest.mark.parametrize("seed", [*range(100_000, 100_100), *RARE])
def test_no_fault_in_a_drawn_problem(seed):
    draw = problems.draw_plain if seed in RARE else problems.draw
    outcome = trial.run(draw(seed), verifies=seed % 10 == 0)
    assert not set(outcome.faults) & set(run.FATAL), outcome


def test_a_device_builds_its_own_diagonal():
    outcome = trial.run(problems.draw(20569))
    assert "diagonal" in outcome.route
    assert not outcome.faults


def test_the_row_spaces_own_ridge_hides_no_gain_beside_an_outlier():
    outcome = trial.run(problems.draw(7769))
    assert "row-space" in outcome.route
    assert not outcome.faults


def test_a_singular_hessian_without_a_tiny_pivot_is_noticed():
    assert not trial.run(problems.draw_plain(4768)).faults


@cache
def outline(seed):
    """Kept, since each search below draws hundreds of the same problems."""
    problem = problems.draw(seed)
    return problem.kind, problem.shape, frozenset(problem.traits)


def first(kind, shape, suits):
    own = (seed for seed in range(5000) if outline(seed)[:2] == (kind, shape))
    return problems.draw(next(seed for seed in own if suits(outline(seed)[2])))


def first_of(kind):
    return first(kind, "small", lambda traits: not traits)


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize("kind", problems.KINDS)
def test_the_oracle_sees_spoilt_weights(kind, monkeypatch):
    problem = first_of(kind)
    model = problem.fit()
    for part in getattr(model, "estimators_", [model]):
        weights = part._factors if kind == "qda" else part.coef_
        weights.flat[0] += 0.1
    monkeypatch.setattr(problem, "fit", lambda: model)
    assert trial.run(problem).faults == ["silent miss"]


@pytest.mark.parametrize("option", options.CHANCES)
def test_the_oracle_sees_an_ignored_option(option, monkeypatch):
    problem = first("logistic", "tiny", lambda traits: traits & {*options.CHANCES} == {option})
    with warnings.catch_warnings(action="ignore"):
        model, plain = problem.fit(), problems.draw_plain(problem.seed).fit()
    model.coef_, model.intercept_ = plain.coef_, plain.intercept_
    monkeypatch.setattr(problem, "fit", lambda: model)
    assert trial.run(problem).faults == ["silent miss"]


def test_a_needless_warning_is_reported(monkeypatch):
    monkeypatch.setattr(stopping.GapTest, "_gap", lambda *_: (np.inf, 1.0, False))
    problem = first_of("svc")
    problem.estimator.max_iter = 30
    with pytest.warns(ConvergenceWarning):
        problem.fit()
    assert trial.run(problem).faults == ["needless warning"]


def test_a_jump_in_passes_is_reported():
    usual = trial.Outcome("usual", "group", 0.0, True, False, 10, ())
    found = run.findings([usual, usual, usual._replace(problem="slow", passes=1000)])
    assert [line.split()[0] for line in found["jump in passes"]] == ["slow"]
