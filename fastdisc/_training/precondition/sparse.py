"""For tables with many levels and other short sparse rows: the whole Hessian, stored sparse.

A category's levels add up to the intercept, and nest in those of others, so only the penalty curves
many directions. A diagonal cannot see that. But the trouble lies among the frequent, heavy columns:

    H = | A  B' |     A, of the heavy columns, is factored. Conjugate gradient solves for the light
        | B  L  |     ones, on the Schur complement S = L - B inv(A) B' with the diagonal of L.

Its products read no rows. As S is at least the penalty's l2, a residual r leaves at most |r|^2 / l2
of g' inv(H) g unaccounted for, so the stopping test never relies on CG having converged. Columns
without a penalty are therefore heavy.

For a table on a stream or a cluster, H is that of a calibrated sample of bounded size. One pass
draws it, and no later Hessian or product goes back to the source.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Self, cast

import numpy as np

from fastdisc._kernels.solver.sparse_hessian import add_heavy_transposed, strip_times
from fastdisc._objectives import costs
from fastdisc._objectives.hessian.grams import exact_drift
from fastdisc._objectives.hessian.sparse import Pattern, TooLarge
from fastdisc._objectives.linear import LinearObjective
from fastdisc._objectives.objective import Drift, Grams, Moments, Objective, check_squares
from fastdisc._rows.containers import machine_memory, release_unused
from fastdisc._rows.source import RowSource
from fastdisc._training import routes
from fastdisc._training.precondition.base import Context, Diagonal, Preconditioner
from fastdisc._training.precondition.factored import ExactHessian, edge_drift
from fastdisc.optimize._recurrence import Recurrence

_MOST_CG_STEPS, _ENTRIES_WORTH_THREADS = 300, 1 << 19
#: A step's solve ends when the residual's part is this share of g' inv(H) g, by the diagonal.
_SHARE_LEFT = 5e-3
#: What the solves with one Hessian cost, for each of its entries.
_SOLVING = 60
#: The most that a sample of a stream's or a cluster's rows takes, with its Hessians.
SAMPLE_BYTES = 1.25e9
_ROWS_PER_COLUMN, _LEAST_SAMPLE, _SAMPLES_EXCESS_OF_ENTRIES, _MOST_DRAWS = 50, 200_000, 2.5, 4


class SparseHessian(Preconditioner):
    """Vectors have a row for each output and a column for each of the pattern's ranks."""

    name, is_whole, is_iterative = "sparse-hessian", True, True
    #: After `holding`: by output and light column, whether a weight is free.
    _is_free: np.ndarray | None = None

    def __init__(self, objective: LinearObjective, pattern: Pattern, x: np.ndarray) -> None:
        loss, heavy = objective.loss, pattern.heavy
        if pattern.absent is not None:
            objective = replace(objective, rows=pattern.rows)
        matrices, self._values = pattern.sums(objective, x)
        self._pattern, self._n_heavy, corner = pattern, heavy.size, heavy.n_numbers
        #: A pair's Gram matrix acts on the difference of its two outputs.
        first, second = np.eye(loss.n_outputs + 1)[loss.pairs.T, :-1]
        self._pairs = np.eye(loss.n_outputs) if loss.is_quadratic else first - second
        sums, squares = self._light_sums()
        sums = np.hstack([matrices[:, -1, pattern.places], sums]).sum(axis=0)
        squares = np.hstack([matrices.diagonal(axis1=1, axis2=2)[:, pattern.places], squares])
        check_squares(self._by_column(squares.sum(axis=0, keepdims=True)))
        squares = np.abs(self._pairs.T) @ np.broadcast_to(squares, (len(self._pairs), len(x)))
        mean = heavy.centre[:-1] + sums * (objective.fit_intercept / max(sums[corner], 1e-300))
        mean, centre = (self._by_column(own[None])[:-1] for own in (mean, heavy.centre[:-1]))
        super().__init__(objective, Moments(squares[:, corner] + 1e-300, mean, squares), centre)
        self._penalty = objective.penalty.diagonal(len(mean))[heavy.columns[heavy.size :], 0]
        if pattern.absent is not None:  # these levels' rows are taken to be as curved as others
            curvature = self.total.mean() / pattern.rows.class_totals(loss.n_classes)[1].sum()
            self._penalty = self._penalty + curvature * pattern.absent[heavy.columns[heavy.size :]]
        self._inverse_diagonal = 1 / (squares[:, heavy.size :] + self._penalty)
        self._factor_heavy(matrices)
        self._last: _Solve | None = None
        self._drift = partial(exact_drift, objective, x)

    def _light_sums(self) -> np.ndarray:
        """For each pair and light column, its entries with the intercept and with itself."""
        n_light = len(self._pattern.heavy.columns) - self._n_heavy
        found = np.zeros((2, len(self._values[0]), n_light))
        for strip, values in zip(self._pattern.strips, self._values, strict=True):
            own = found[:, :, strip.first : strip.first + len(strip.middles)]
            own[0] = values[:, strip.indptr[:-1] + self._pattern.heavy.n_numbers]
            is_met = strip.middles < strip.indptr[1:]
            own[1][:, is_met] = values[:, strip.middles[is_met]]
        return found

    def _factor_heavy(self, matrices: np.ndarray) -> None:
        size = self._n_heavy
        zeros, ones = np.zeros(size - 1), np.ones(size)
        facts = zeros, ones, np.float64, zeros[:, None], self.total, self._objective.drift
        columns = self._pattern.heavy.columns[self._pattern.places][:-1]
        own = replace(self._objective, penalty=self._objective.penalty.of_columns(columns))
        self._heavy = ExactHessian(own, Grams(dict(enumerate(matrices)), {}, *facts))

    def _by_column(self, vectors: np.ndarray) -> np.ndarray:
        point = np.empty(vectors.shape[::-1])
        point[self._pattern.heavy.columns] = vectors.T
        return point

    @classmethod
    def least_cost(cls, context: Context) -> float:
        objective, rows = context.objective, context.objective.rows
        is_table, n_rows = rows.matrix_type.has_collinear_columns, n_rows_held(objective)
        is_held = rows.is_sparse and (is_table or rows.random_access is not None) and n_rows < 2**32
        if not (is_held and isinstance(objective, LinearObjective) and context.may_be_sparse):
            return math.inf
        loss, n_heavy = objective.loss, n_heavy_columns(objective)
        if len(objective.penalty.exempt_columns) > routes.HEAVY_PARAMETERS[1]:
            return math.inf
        if not objective.penalty.l2 or not n_heavy < rows.n_columns < 2**31 - 2:
            return math.inf
        if not is_table and rows.n_rows * entries_per_row(rows) > _most_entries(objective):
            return math.inf
        per_row = 2 * costs.sparse_outer_square(rows) + _SOLVING * entries_per_row(rows)
        cost = n_rows * (2 * objective.pass_cost / rows.n_rows + loss.n_pairs * per_row)
        cost += costs.factoring(loss.n_matrices, loss.n_free, n_heavy + 1)
        return cost if cost < objective.hessian_cost else math.inf

    @classmethod
    def build(cls, context: Context, x: np.ndarray, budget: float) -> tuple[Preconditioner, float]:
        objective = context.objective
        assert isinstance(objective, LinearObjective)
        if context.pattern is None:
            try:
                context.pattern = _pattern(objective, context.rng)
            except TooLarge:
                context.may_be_sparse = False
                return Diagonal.build(context, x, budget)
        if context.pattern.absent is not None:  # a sample, whose Hessians are the fit's peak memory
            release_unused()
        # About half of the cost is the solves', which are counted as they come.
        return cls(objective, context.pattern, x), cls.least_cost(context) / 2

    def drift(self, x: np.ndarray, step: np.ndarray) -> Drift:
        drift = self._drift(x, step)
        if not self._objective.loss.has_edge:
            return drift
        tight = partial(
            self._uncentred, solve_centred=lambda g: _Solve(self, g).tightened(0.0, 0.01).solution()
        )
        return edge_drift(self, drift, tight)

    @property
    def may_hide_directions(self) -> bool:
        return self._heavy.is_nearly_singular

    def decrement(self, gradient: np.ndarray, solved: np.ndarray, enough: float) -> float:
        centred, last, hidden = gradient - self._centre * gradient[-1], self._last, 0.0
        if self.may_hide_directions:
            if self._objective.penalty.least_curvature:
                return math.inf
            # Exempt levels may add up to the intercept, which leaves the heavy block singular.
            own = centred[self._pattern.heavy.columns[self._pattern.places]]
            hidden = self._heavy.decrement(own, np.zeros(own.shape), enough)
        if last is None or not np.array_equal(centred, last.gradient):
            last = _Solve(self, centred)
        last.tightened(enough, 0.25)
        return last.found + last.most_left + hidden

    def holding(self, is_held: np.ndarray) -> Self:
        face, columns = super().holding(is_held), self._pattern.heavy.columns
        own, known = is_held[columns[self._pattern.places][:-1]], self._heavy.is_held
        face._is_free, face.holding_cost = ~is_held[columns[self._n_heavy :]].T, 0.0
        if own.any() if known is None else not np.array_equal(own, known):
            face._heavy = self._heavy.holding(own)
            face.holding_cost = face._heavy.holding_cost
        return face

    def _times_centred(self, step: np.ndarray) -> np.ndarray:
        vectors, places = (
            np.ascontiguousarray(step[self._pattern.heavy.columns].T),
            self._pattern.places,
        )
        heavy, light = (
            vectors[:, : self._n_heavy],
            np.ascontiguousarray(vectors[:, self._n_heavy :]),
        )
        of_heavy = self._heavy.times(heavy.T[places])[places].T + self._heavy_times(light)
        of_light = self._light_times(vectors, True) + self._penalty * light
        return self._by_column(np.hstack([of_heavy, of_light]))

    def refine(self, residual: np.ndarray, gain: float) -> np.ndarray:
        return self._uncentred(residual, partial(self._solve_centred, known=2 * gain))

    def _solve_centred(self, gradient: np.ndarray, known: float = 0.0) -> np.ndarray:
        self._last = solve = _Solve(self, gradient)
        solve.until(lambda: solve.steps.size <= _SHARE_LEFT * max(solve.found, known))
        of_strips = 2.5 * self._pattern.n_entries * len(self._pairs)
        of_factor = gradient.shape[1] * self._n_heavy**2
        self.solve_cost = (solve.n_steps + 1) * (of_strips + of_factor)
        return solve.solution()

    def _summing_to_zero(self, vectors: np.ndarray) -> np.ndarray:
        """As the objective's `project`, for the light columns."""
        is_free = self._is_free
        if not self._objective.loss.shift_invariant:
            return vectors if is_free is None else vectors * is_free
        shifts = vectors.mean(axis=0)
        return (
            vectors - shifts
            if is_free is None
            else (vectors - shifts * is_free.all(axis=0)) * is_free
        )

    def _solve_heavy(self, vectors: np.ndarray) -> np.ndarray:
        return self._heavy.solve(vectors.T[self._pattern.places])[self._pattern.places].T

    def _by_pair(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if len(vectors) == 1 else self._pairs @ vectors

    def _by_output(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if len(vectors) == 1 else self._pairs.T @ vectors

    def _on_each_strip(self, work: Callable[[int], None]) -> None:
        pool, places = self._pattern.rows.pool, range(len(self._values))
        pool.check_abandoned()
        if self._pattern.n_entries * len(self._pairs) >= _ENTRIES_WORTH_THREADS:
            pool.map(work, places)
        else:
            for place in places:
                work(place)

    def _heavy_times(self, light: np.ndarray) -> np.ndarray:
        """B' light"""
        strips, by_pair = self._pattern.strips, self._by_pair(light)
        sums = np.zeros((len(strips), len(by_pair), self._n_heavy))

        def add(place: int) -> None:
            for values, v, own in zip(cycle(self._values[place]), by_pair, sums[place]):
                add_heavy_transposed(strips[place], values, v, own)

        self._on_each_strip(add)
        return self._by_output(sums.sum(axis=0))

    def _light_times(self, vectors: np.ndarray, is_whole: bool) -> np.ndarray:
        """[B L] vectors without the penalty, or B times their heavy part alone."""
        strips, by_pair = self._pattern.strips, self._by_pair(vectors)
        products = np.empty((len(by_pair), len(self._penalty)))

        def multiply(place: int) -> None:
            ends = strips[place].indptr[1:] if is_whole else strips[place].middles
            for values, v, own in zip(cycle(self._values[place]), by_pair, products):
                strip_times(strips[place], ends, values, v, own)

        self._on_each_strip(multiply)
        return self._by_output(products)


class _Solve:
    """inv(H) g by conjugate gradient, which can be taken further."""

    def __init__(self, hessian: SparseHessian, gradient: np.ndarray) -> None:
        # The Hessian keeps its last solve, and a cycle of references would keep both in memory.
        hessian = self._hessian = cast(SparseHessian, weakref.proxy(hessian))
        g, size = gradient[hessian._pattern.heavy.columns].T, hessian._n_heavy
        self.gradient, self.n_steps, v = gradient, 0, np.zeros(g.shape)
        heavy, light = self._move, _ = v[:, :size], v[:, size:]
        heavy[:] = self._of_heavy = hessian._solve_heavy(g[:, :size])
        #: g' inv(H) g, but for the residual's part.
        self.found = float(np.vdot(g[:, :size], heavy))

        def schur_times(direction: np.ndarray) -> np.ndarray:
            light[:] = direction = direction.reshape(light.shape)
            heavy[:] = -hessian._solve_heavy(hessian._heavy_times(direction))
            return (hessian._light_times(v, True) + hessian._penalty * direction).ravel()

        def precondition(residual: np.ndarray) -> np.ndarray:
            scaled = residual.reshape(light.shape) * hessian._inverse_diagonal
            return hessian._summing_to_zero(scaled).ravel()

        residual = hessian._summing_to_zero(g[:, size:] - hessian._light_times(v, False))
        self.steps = Recurrence(schur_times, precondition, residual.ravel())
        self._of_light = np.zeros(residual.size)

    @property
    def most_left(self) -> float:
        residual = self.steps.residual.reshape(len(self._of_heavy), -1)
        return float(np.vdot(residual, residual / self._hessian._penalty))

    def tightened(self, enough: float, share: float) -> Self:
        """Until `found + most_left` is within `enough`, or `most_left` is this share of it."""
        return self.until(lambda: self.most_left <= max(enough - self.found, share * self.found))

    def until(self, is_done: Callable[[], bool]) -> Self:
        steps = self.steps
        while self.n_steps < _MOST_CG_STEPS and not is_done():
            steps.aim()
            if not steps.curvature > 0:
                break
            self.found += steps.length * steps.size
            self._of_heavy += steps.length * self._move
            self._of_light, self.n_steps = steps.advance(self._of_light), self.n_steps + 1
        return self

    def solution(self) -> np.ndarray:
        of_light = self._of_light.reshape(len(self._of_heavy), -1)
        return self._hessian._by_column(np.hstack([self._of_heavy, of_light]))


def _pattern(objective: LinearObjective, rng: np.random.Generator) -> Pattern:
    """Of the rows in memory, or else of a sample that is drawn in one pass."""
    source, exempt = objective.rows, objective.penalty.exempt_columns
    options = n_heavy_columns(objective), objective.fit_intercept
    if (rows := source.random_access) is not None:
        return Pattern(rows, *options, _most_entries(objective), exempt)
    (room, per_row, per_entry), count = _sample_bytes(objective), n_rows_held(objective)
    for _ in range(_MOST_DRAWS):
        rows, absent = source.calibrated_sample(count, rng)
        with suppress(TooLarge):
            pattern = Pattern(rows, *options, (room - per_row * rows.n_rows) / per_entry, exempt)
            pattern.absent = absent
            return pattern
        count = count // 2 + 1
        del rows
    raise TooLarge


def _sample_bytes(objective: Objective) -> tuple[float, float, float]:
    """The room for a sample and its Hessians, and what each row and each entry take of it."""
    rows, n_pairs = objective.rows, objective.loss.n_pairs
    room = min(SAMPLE_BYTES, routes.SPARSE_SHARE_OF_MEMORY * machine_memory())
    per_row = 8 * rows.n_stored / rows.n_rows + 8 * n_pairs + 16
    return room / rows.n_side_by_side, per_row, 4 + 16 * n_pairs


def n_rows_held(objective: Objective) -> int:
    rows = objective.rows
    if rows.random_access is not None:
        return rows.n_rows
    room, per_row, per_entry = _sample_bytes(objective)
    wanted = max(_ROWS_PER_COLUMN * rows.n_columns, int(routes.SAMPLE_SHARE * rows.n_rows))
    wanted = min(max(wanted, _LEAST_SAMPLE), rows.n_rows)
    # Few rows of a sample share an entry, as it seeks out the rare levels.
    entries = entries_per_row(rows) * _SAMPLES_EXCESS_OF_ENTRIES
    return max(min(wanted, int(room / (per_row + per_entry * entries))), 1)


def entries_per_row(rows: RowSource) -> float:
    """A guess. The more rows a column has, the more of their pairs of values share an entry."""
    length, distinct = rows.n_stored / rows.n_rows, 2 * rows.n_columns / max(rows.n_stored, 1)
    return length * (length - len(rows.dense_columns)) * min(0.02 + distinct, 1)


def _most_entries(objective: LinearObjective) -> float:
    # The last Hessian is still held while the next is summed.
    most = routes.SPARSE_SHARE_OF_MEMORY * machine_memory() / (4 + 16 * objective.loss.n_pairs)
    if objective.rows.matrix_type.has_collinear_columns:
        return most
    return min(most, routes.SPARSE_MOST_ENTRIES_PER_VALUE * objective.rows.n_stored)


def n_heavy_columns(objective: LinearObjective) -> int:
    """A solve with their factor then takes about as long as a product with the rest."""
    (least, most), rows = routes.HEAVY_PARAMETERS, objective.rows
    parameters = min(max(routes.HEAVY_PER_ROOT_VALUE * math.sqrt(rows.n_stored), least), most)
    n_forced = len({*rows.dense_columns.tolist(), *objective.penalty.exempt_columns.tolist()})
    return int(parameters / math.sqrt(objective.loss.n_free)) + n_forced
