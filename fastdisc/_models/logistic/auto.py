"""C="auto": which columns share a penalty, and the C that each then gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastdisc._inputs import arguments
from fastdisc._inputs.by_column import factors_of
from fastdisc._inputs.labelled import Labelled
from fastdisc._models.logistic.auto_units import Units, units_of
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._training import routes
from fastdisc._training.precondition.base import Context
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings
from fastdisc._training.term_penalties.evidence import Groups, Learnt, learn_variances
from fastdisc._training.term_penalties.held_out import HeldOut, Scaled, is_worth_testing
from fastdisc._training.term_penalties.traces import ExactTraces, ProbedTraces
from fastdisc._warn import warn
from fastdisc.basis._terms import Terms

# The Hessian is inverted up to this many parameters. Beyond, its traces are estimated.
_MOST_INVERTED = 1000
# Each probe's error costs a term the same log-likelihood on any data, so a large loss needs fewer.
_PROBES, _FEW_PROBES, _LARGE_LOSS = 6, 2, 2e4
# The finer tolerance goes with the inverted Hessian: rounding must then not decide between rivals.
_SEARCH_TOL, _FINE_TOL, _MOST_STEPS = 1e-6, 1e-9, 1000
# A C for each number is kept if it lowers the held-out loss by this share, so ties go to one C.
_LEAST_GAIN = 1e-4
_NUMBERS, _PRODUCTS, _FIRST_OWN = range(3)


class _Candidate(NamedTuple):
    """What is learnt with one choice of units."""

    learnt: Learnt
    units: np.ndarray
    ratios: np.ndarray
    C: np.ndarray
    penalty: Penalty

    @property
    def is_mostly_numbers(self) -> bool:
        """Only if there are any, and so the first group is theirs."""
        return bool(self.learnt.effective[_NUMBERS] > self.learnt.effective.sum() / 2)

    def scaled(self, held_out: HeldOut) -> Scaled:
        return held_out.scaled(self.penalty, self.learnt.x)


def with_learnt_penalty(model: Any, data: Labelled, given: Penalty) -> tuple[Labelled, Penalty]:
    """The data with `C_` and its parts among its attributes, and the penalty of that `C_`.

    `given` has the user's factors, which multiply each column's strength within its group.
    """
    _check_supported(model, data, given)
    terms, rng = Terms(data.attributes), arguments.make_generator(model.random_state)
    kept = slice(None) if data.columns is None else data.columns
    rows, loss = data.rows.merged(routes.MERGE_MOST_DISTINCT), cross_entropy(len(data.classes))
    of_column, units = groups_of(terms), units_of(rows, terms, kept, given.scales)
    objective = LinearObjective(rows, loss, given, bool(model.fit_intercept))
    # Draws cover the empty columns too, so that they are the same for any container.
    direction = (rng.standard_normal(data.width) / 2 ** np.round(np.log2(units.each)))[kept, None]
    is_inverted = (data.width + 1) * loss.n_free <= _MOST_INVERTED
    settings = Settings("auto", _FINE_TOL if is_inverted else _SEARCH_TOL, _MOST_STEPS, rng)
    is_own = _learns_own_C(model, terms, units) & is_inverted

    def learn(units: np.ndarray, start: Learnt | None = None) -> _Candidate:
        """From a `start`, the plain numbers get a C each."""
        factors, n_groups = units**2 * _user_factors(model, terms), int(of_column.max()) + 1
        groups = Groups(
            of_column[kept], factors[kept], n_groups, is_own[kept] & (start is not None)
        )
        context = Context(objective, rng)
        traces = ExactTraces(context) if is_inverted else _probed(context, data.width, kept)
        with Progress(rows, "Learning the penalties", bool(model.verbose)) as progress:
            learnt = learn_variances(objective, groups, traces, settings, progress, start)
        ratios = np.ones(data.width)
        ratios[kept] = learnt.ratios
        C = learnt.variances[of_column] * ratios / factors
        return _Candidate(learnt, units, ratios, C, Penalty(1.0, factors=1 / C[kept]))

    best, factor = learn(units.each), 1.0
    if is_worth_testing(best.learnt.effective.sum(), best.learnt.value):
        held_out = HeldOut(objective, direction, settings)
        scaled = best.scaled(held_out)
        if units.shared is not None and best.is_mostly_numbers:
            other = learn(units.shared)
            if held_out.prefers(rival := other.scaled(held_out), scaled):
                best, scaled = other, rival
        if is_own.sum() > 1:
            other = learn(best.units, best.learnt)
            if (rival := other.scaled(held_out)).test_loss < (1 - _LEAST_GAIN) * scaled.test_loss:
                best, scaled = other, rival
        factor = scaled.factor
    if not best.learnt.is_settled:
        warn(
            "C='auto' stopped before the penalties had settled. The model is still the exact fit "
            "for the C_ that it reached. To choose a single C instead, use LogisticRegressionCV.",
            ConvergenceWarning,
        )
    C = factor * best.C
    attributes = data.attributes | {"C_": C, "C_factor_": factor, "C_ratios_": best.ratios}
    return replace(data, attributes=attributes), Penalty(1.0, factors=1 / C[kept])


def groups_of(terms: Terms) -> np.ndarray:
    """Each column's group. A term has its own, unless it is one number, which alone would say
    little of a variance. Those share one group, and crosses of numbers share another."""
    return np.unique(_group_names(terms), return_inverse=True)[1]


def are_plain_numbers(terms: Terms) -> np.ndarray:
    """Whether each column is a number, its missing flag, or a single function such as log(x)."""
    return np.asarray(_group_names(terms) == _NUMBERS)


def _group_names(terms: Terms) -> np.ndarray:
    if len(terms) == terms.width and set(terms.kinds) == {"number"}:
        return np.full(terms.width, _NUMBERS)
    kinds, is_single = np.array(terms.kinds), np.bincount(terms.of_column) == 1
    is_single &= np.bincount(terms.of_column, terms.is_level) == 0
    of_term = _FIRST_OWN + np.arange(len(terms))
    of_term[is_single | (kinds == "number")] = _NUMBERS
    of_term[is_single & (kinds == "cross")] = _PRODUCTS
    return np.asarray(of_term[terms.of_column])


def _learns_own_C(model: Any, terms: Terms, units: Units) -> np.ndarray:
    """`penalty_factor` and `standardize` say how the numbers compare, and are not overruled."""
    if model.penalty_factor is not None or model.standardize or units.is_filled is None:
        return np.zeros(terms.width, bool)
    return np.asarray(are_plain_numbers(terms) & units.is_filled)


def _user_factors(model: Any, terms: Terms) -> np.ndarray | float:
    factors = factors_of(model.penalty_factor, terms)
    return 1.0 if factors is None else factors


def _probed(context: Context, width: int, kept: Any) -> ProbedTraces:
    objective = context.objective
    count = _FEW_PROBES if objective.baseline.value > _LARGE_LOSS else _PROBES
    signs = context.rng.integers(2, size=(count, width, objective.loss.n_outputs), dtype=np.int8)
    return ProbedTraces(context, 2 * signs[:, kept] - 1)


def _check_supported(model: Any, data: Labelled, given: Penalty) -> None:
    conflicts = {
        "an L1 penalty": bool(model.l1_ratio) or model.penalty == "l1",
        "bounds": given.bounds is not None,
        "a device": data.rows.device is not None,
    }
    for cause, is_conflict in conflicts.items():
        if is_conflict:
            raise ValueError(
                f"C='auto' cannot be combined with {cause}. Leave that out, or let "
                "LogisticRegressionCV choose a single C."
            )
    if not given.l2:
        raise ValueError("C='auto' has nothing to learn: every penalty_factor is 0. Use C=np.inf.")
