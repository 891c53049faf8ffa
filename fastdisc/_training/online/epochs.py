"""An online fit: epochs in a seeded order, until a stopping rule ends them.

An epoch is idle unless it lowers a cost by `tol`: the objective, the log of the mistakes, or minus
the validation accuracy. The fit ends after `patience` idle epochs in a row.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastdisc._objectives.winners import winners
from fastdisc._rows.source import Block, RowSource
from fastdisc._training.online.learner import Diverged, Learner, Rule

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Stop(Enum):
    NO_MISTAKES = auto()
    PLATEAU = auto()
    VALIDATION_PLATEAU = auto()
    OUT_OF_EPOCHS = auto()


class Schedule(NamedTuple):
    max_iter: int
    shuffle: bool
    #: The least gain that counts; None turns the plateau rule off.
    tol: float | None
    #: A plateau lasts at least this many epochs, and holds at least this many mistakes.
    patience: int
    least_mistakes: int = 0


class ValidationNotFinite(ArithmeticError):
    pass


def epoch_seed(seed: int, rows_learnt: int) -> int:
    """Depends on the rows so far, so that a warm start shuffles as one longer fit would."""
    return (seed + rows_learnt * 0x9E3779B97F4A7C15) % 2**62


def held_out(codes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about this fraction of each class; every class keeps a row to learn from."""
    rng, is_held = np.random.default_rng(seed), np.zeros(len(codes), bool)
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        count = min(math.ceil(fraction * len(rows)), len(rows) - 1)
        is_held[rng.choice(rows, max(count, 0), replace=False)] = True
    return is_held


def hold_out(rows: RowSource, fraction: float, seed: int) -> tuple[RowSource, RowSource]:
    """The rows kept and those held out. A stream's are chosen by their places, not by class."""
    if (held := rows.random_access) is not None:
        is_held = held_out(held.targets.y, fraction, seed)
        return held.select(np.flatnonzero(~is_held)), held.select(np.flatnonzero(is_held))

    def holds(places: np.ndarray) -> np.ndarray:
        """Multiples of the golden ratio spread evenly, and fall in with no period in the rows."""
        return (places + seed % 2**20) * _GOLDEN_RATIO % 1 < fraction

    return rows.where(lambda places: ~holds(places)), rows.where(holds)


def run_epochs(
    learner: Learner,
    rule: Rule,
    rows: RowSource,
    schedule: Schedule,
    validation: RowSource | None,
    measure: Callable[[float, int, Learner], dict[str, float]],
    record: Callable[..., None],
) -> tuple[Learner, Stop]:
    """`measure` turns an epoch's total and its rows into "mistakes" or an "objective".

    With validation rows, the learner returned is that of the most accurate epoch.
    """
    kept, best_accuracy = learner, -math.inf
    best, idle_epochs, idle_mistakes = math.inf, 0, 0.0
    for _ in range(schedule.max_iter):
        before = learner.n_rows
        seed = epoch_seed(learner.seed or 0, before) if schedule.shuffle else None
        figures = measure(learner.learn(rule, rows, seed), learner.n_rows - before, learner)
        if validation is not None:
            figures["validation_accuracy"] = accuracy = _accuracy(learner, validation)
            if accuracy >= best_accuracy:
                kept, best_accuracy = learner.copy(), accuracy
        record(**figures)
        if figures.get("mistakes") == 0:
            return kept, Stop.NO_MISTAKES
        if schedule.tol is None:
            continue
        if validation is not None:
            cost = -figures["validation_accuracy"]
        else:
            cost = math.log(figures["mistakes"]) if "mistakes" in figures else figures["objective"]
        if cost < best - schedule.tol:
            best, idle_epochs, idle_mistakes = cost, 0, 0.0
            continue
        idle_epochs += 1
        idle_mistakes += figures.get("mistakes", 0)
        if idle_epochs >= schedule.patience and validation is not None:
            return kept, Stop.VALIDATION_PLATEAU
        if idle_epochs >= schedule.patience and idle_mistakes >= schedule.least_mistakes:
            return kept, Stop.PLATEAU
    return kept, Stop.OUT_OF_EPOCHS


def _accuracy(learner: Learner, rows: RowSource) -> float:
    weights, intercept = learner.weights(), learner.intercept()
    if not np.isfinite(weights).all():
        raise Diverged

    def add(sums: tuple[np.ndarray], block: Block) -> None:
        scores = block.X.times(weights) + intercept
        if not np.isfinite(scores).all():
            raise ValidationNotFinite
        sums[0][:] += block.weight @ (winners(scores) == block.y), block.weight.sum()

    ((right, total),) = rows.reduce(lambda: (np.zeros(2),), add)
    return float(right / total) if total else 0.0
