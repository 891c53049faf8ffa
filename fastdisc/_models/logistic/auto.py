"""C="auto": which columns share a penalty, in what units, and the C that each then gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastdisc._inputs import arguments
from fastdisc._inputs.by_column import factors_of
from fastdisc._inputs.labelled import Labelled
from fastdisc._objectives.column_scales import column_scales
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.losses import cross_entropy
from fastdisc._objectives.penalty import Penalty
from fastdisc._rows.source import Block, RowSource
from fastdisc._training import routes
from fastdisc._training.precondition.base import Context
from fastdisc._training.progress import Progress
from fastdisc._training.result import Settings
from fastdisc._training.term_penalties.evidence import Groups, learn_variances
from fastdisc._training.term_penalties.loosening import loosening
from fastdisc._training.term_penalties.traces import ExactTraces, ProbedTraces, Traces
from fastdisc._warn import warn
from fastdisc.basis._terms import Terms

# The Hessian is inverted up to this many parameters. Beyond, its traces are estimated.
_MOST_INVERTED = 1000
# Each probe's error costs a term the same log-likelihood on any data, so a large loss needs fewer.
_PROBES, _FEW_PROBES, _LARGE_LOSS = 6, 2, 2e4
# A column that is 0 in a larger share of the rows is measured by its other values.
_USUAL_ZEROS = 0.75
# A standard deviation counts up to this many typical values. A normal column's is at most 2.
_MOST_SPREAD = 10
_SEARCH_TOL, _MOST_STEPS = 1e-6, 1000
_NUMBERS, _PRODUCTS, _FIRST_OWN = range(3)


def with_learnt_penalty(model: Any, data: Labelled, given: Penalty) -> tuple[Labelled, Penalty]:
    """The data with `C_` and `C_factor_` among its attributes, and the penalty of that `C_`.

    `given` has the user's factors, which multiply each column's strength within its group.
    """
    _check_supported(model, data, given)
    terms, rng = Terms(data.attributes), arguments.make_generator(model.random_state)
    kept = slice(None) if data.columns is None else data.columns
    rows, loss = data.rows.merged(routes.MERGE_MOST_DISTINCT), cross_entropy(len(data.classes))
    of_column, units = groups_of(terms), np.ones(data.width)
    units[kept] = _units(rows, terms, kept, given.scales)
    factors = units**2 * _user_factors(model, terms)
    groups = Groups(of_column[kept], factors[kept], int(of_column.max()) + 1)
    objective = LinearObjective(rows, loss, given, bool(model.fit_intercept))
    # Draws cover the empty columns too, so that they are the same for any container.
    direction = (rng.standard_normal(data.width) / 2 ** np.round(np.log2(units)))[kept, None]
    traces = _traces(Context(objective, rng), data.width, kept)
    settings = Settings("auto", _SEARCH_TOL, _MOST_STEPS, rng)
    with Progress(rows, "Learning the penalties", bool(model.verbose)) as progress:
        learnt = learn_variances(objective, groups, traces, settings, progress)
    objective = replace(objective, penalty=groups.penalty(learnt.variances))
    factor = loosening(objective, learnt, direction, settings)
    if not learnt.is_settled:
        warn(
            "C='auto' stopped before the penalties had settled. The model is still the exact fit "
            "for the C_ that it reached. To choose a single C instead, use LogisticRegressionCV.",
            ConvergenceWarning,
        )
    C = factor * learnt.variances[of_column] / factors
    attributes = data.attributes | {"C_": C, "C_factor_": factor}
    return replace(data, attributes=attributes), Penalty(1.0, factors=1 / C[kept])


def groups_of(terms: Terms) -> np.ndarray:
    """Each column's group. A term has its own, unless it is one number, which alone would say
    little of a variance. Those share one group, and crosses of numbers share another."""
    if len(terms) == terms.width and set(terms.kinds) == {"number"}:
        return np.full(terms.width, _NUMBERS)
    kinds, is_single = np.array(terms.kinds), np.bincount(terms.of_column) == 1
    is_single &= np.bincount(terms.of_column, terms.is_level) == 0
    of_term = _FIRST_OWN + np.arange(len(terms))
    of_term[is_single | (kinds == "number")] = _NUMBERS
    of_term[is_single & (kinds == "cross")] = _PRODUCTS
    return np.unique(of_term, return_inverse=True)[1][terms.of_column]


def is_in_own_units(terms: Terms) -> np.ndarray:
    """Levels and B-splines run from 0 to 1, and are penalised as they are."""
    return terms.is_level | np.array([kind == "spline" for kind in terms.kinds])[terms.of_column]


def _units(rows: RowSource, terms: Terms, kept: Any, scales: np.ndarray | None) -> np.ndarray:
    """The size of each column, against which its weight is penalised.

    That is twice the standard deviation, which is about 1 for a common 0/1 column. An outlier
    must not raise it far, or its column would be penalised away. A mostly empty column is measured
    by its typical value instead, or rare words and levels would go almost unpenalised.
    """
    if scales is not None:
        return scales
    is_unit = is_in_own_units(terms)[kept]
    if is_unit.all():
        return np.ones(len(is_unit))
    filled, typical = _other_than_zero(rows)
    is_unit = is_unit | (filled == 0)
    spread = np.minimum(column_scales(rows, is_unit), _MOST_SPREAD * typical)
    return np.where(is_unit, 1, np.where(filled < 1 - _USUAL_ZEROS, typical, 2 * spread))


def _other_than_zero(rows: RowSource) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the share of the weight on values other than 0, and their sizes' geometric
    mean."""

    def add(sums: tuple[np.ndarray, np.ndarray, np.ndarray], block: Block) -> None:
        sizes, weight = np.abs(block.X.stored[0], dtype=float), np.array(block.weight)[:, None]
        is_filled = sizes > 0
        block.X.with_values(is_filled.astype(float)).add_transposed_times(weight, sums[0])
        logs = np.log(sizes, out=sizes, where=is_filled)
        block.X.with_values(logs).add_transposed_times(weight, sums[1])
        sums[2][...] += weight.sum()

    def zeros() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.zeros((rows.n_columns, 1)), np.zeros((rows.n_columns, 1)), np.zeros(())

    filled, logs, total = rows.without_repeats().reduce(zeros, add)
    return filled[:, 0] / total, np.exp(logs / filled)[:, 0]


def _user_factors(model: Any, terms: Terms) -> np.ndarray | float:
    factors = factors_of(model.penalty_factor, terms)
    return 1.0 if factors is None else factors


def _traces(context: Context, width: int, kept: Any) -> Traces:
    objective = context.objective
    if (width + 1) * objective.loss.n_free <= _MOST_INVERTED:
        return ExactTraces(context)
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
