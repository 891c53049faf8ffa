"""Newton's step from a point, and the dual point that comes with it.

The step d solves (Z' H Z + l2 I) d = -gradient, for the losses' curvatures H. The slopes that it
predicts, a + H Z d, meet the condition for a minimum exactly, however large the columns are. They
make a far better dual point than the slopes a themselves.

With an L1 term each weight keeps its sign, and one at 0 is held there unless it would go downhill.
So is one at a bound.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import combinations_with_replacement

from fastdisc.reference._precise.arithmetic import (
    NOISE,
    ONE,
    ZERO,
    Cholesky,
    Numbers,
    add_multiple,
    dot,
    kept,
)
from fastdisc.reference._precise.problem import Problem

_Solver = Callable[[list[int]], Numbers]
#: A direction, the Hessian times it, and the curvature along it.
_Direction = tuple[Numbers, Numbers, Decimal]

# Without a penalty, a column within 1e-13 of a mix of the others differs by float64's rounding.
_DEPENDENT = Decimal("1e-26")
# In multiplications: what a factorisation may always cost, and what a second pays for.
_ALWAYS_AFFORDABLE, _PER_SECOND = 2e7, 4e6
_MOST_FACTORED = 2000
_LEAST_CG_STEPS, _MOST_CG_STEPS = 3, 1000
_FEW_TERMS, _MOST_REMEMBERED = 300, 500_000


class NewtonStep:
    def __init__(
        self, problem: Problem, w: Numbers, scores: Iterable[Numbers], goal: float, deadline: float
    ) -> None:
        """An iterative solution ends at the `deadline`, or once it costs the bound under `goal`."""
        self._problem, self._goal, self._deadline = problem, Decimal(goal), deadline
        loss, terms = problem.loss, problem.terms
        self._at = kept(lambda: map(loss.derivatives, scores, problem.targets), problem.size)
        gradient = terms.transposed_times((a for a, _ in self._at), problem.n_outputs)
        self._l2 = [own.l2 for own in problem.penalties]
        #: The L1 term's slopes.
        self.pulls, self._downhill, free = [ZERO] * len(w), [ZERO] * len(w), []
        for j, (slope, own) in enumerate(zip(gradient, problem.penalties, strict=True)):
            pull = own.l1.copy_sign(w[j] or -slope)
            downhill = -slope - own.l2 * w[j] - pull
            may_move = (w[j] or not pull or abs(slope) > own.l1) and not own.blocks(w[j], downhill)
            if may_move and (problem.fit_intercept or problem.is_coef(j)):
                self.pulls[j], self._downhill[j] = pull, downhill
                free.append(j)

        solve = self._solver(free)
        while True:
            step = dict(zip(free, solve(free), strict=True))
            free = [j for j in free if w[j] or step[j] * self.pulls[j] >= 0]
            free = [j for j in free if not problem.penalties[j].blocks(w[j], step[j])]
            if len(free) == len(step) or time.perf_counter() > deadline:
                break
        step = {j: step[j] for j in free}
        self.direction = [step.get(j, ZERO) for j in range(len(w))]
        #: The objective's rate of descent along the direction: the squared Newton decrement.
        self.descent = dot(self._downhill, self.direction)
        self.changes = terms.times(self.direction)

    def predicted_slopes(self) -> Iterable[Numbers]:
        def predicted() -> Iterable[Numbers]:
            for (a, h), change in zip(self._at, self.changes, strict=True):
                yield add_multiple(a, ONE, self._problem.loss.times(h, change))

        return kept(predicted, self._problem.size)

    def largest_move(self) -> Decimal:
        """Of a score that has weight and curvature."""
        terms = zip(self._problem.terms.weights, self._at, self.changes, strict=True)
        return max((max(map(abs, d)) for s, (_, h), d in terms if s and any(h)), default=ZERO)

    def _solver(self, free: list[int]) -> _Solver:
        """Cholesky where it is affordable, and cheaper than conjugate gradient at its worst."""
        terms, n_outputs, n = self._problem.terms, self._problem.n_outputs, len(free)
        share = len({j % terms.width for j in free}) / terms.width
        direct = terms.n_products * share**2 * n_outputs * (n_outputs + 1) / 2 + n**3 / 6
        rank = min(n, self._problem.most_rank)
        iterative = rank * (2 * terms.n_values * n_outputs + n * rank)
        affordable = max((self._deadline - time.perf_counter()) * _PER_SECOND, _ALWAYS_AFFORDABLE)
        is_cheaper = direct <= iterative or not self._problem.least_l2
        if n <= _MOST_FACTORED and direct <= affordable and is_cheaper:
            return self._by_cholesky(free)
        return self._by_conjugate_gradient

    def _curvatures(self, k: int, m: int) -> Iterable[Decimal]:
        unit = [Decimal(i == m) for i in range(self._problem.n_outputs)]
        return (self._problem.loss.times(h, unit)[k] for _, h in self._at)

    def _by_cholesky(self, candidates: list[int]) -> _Solver:
        problem, width = self._problem, self._problem.terms.width
        columns = sorted({j % width for j in candidates})
        places = {column: place for place, column in enumerate(columns)}
        blocks = {}
        for k, m in combinations_with_replacement(range(problem.n_outputs), 2):
            blocks[k, m] = blocks[m, k] = problem.terms.gram(self._curvatures(k, m), columns)

        def solve(free: list[int]) -> Numbers:
            cells = [(j // width, places[j % width]) for j in free]
            H = [[blocks[k, m][a][b] for m, b in cells] for k, a in cells]
            for place, j in enumerate(free):
                H[place][place] += self._l2[j]
            sizes = [line[i] if line[i] > 0 else ONE for i, line in enumerate(H)]
            # An L1 term can slope along a direction without curvature, so that must stay.
            is_kept = problem.is_penalised or problem.l1
            factor = Cholesky.of(H, sizes, NOISE if is_kept else _DEPENDENT, may_drop=not is_kept)
            return factor.solve([self._downhill[j] for j in free])

        return solve

    def _hessian_times(self, free: list[int], v: Numbers) -> Numbers:
        problem, own = self._problem, dict(zip(free, v, strict=True))
        changes = problem.terms.times([own.get(j, ZERO) for j in range(len(self._l2))])
        slopes = map(problem.loss.times, (h for _, h in self._at), changes)
        image = problem.terms.transposed_times(slopes, problem.n_outputs)
        return [image[j] + self._l2[j] * own[j] for j in free]

    def _scales(self, free: list[int]) -> Numbers:
        """The inverse of a diagonal preconditioner."""
        problem = self._problem
        is_wide = problem.least_l2 and problem.most_rank < len(free)
        if is_wide and problem.most_rank <= _FEW_TERMS and problem.own_penalties is None:
            # Unscaled, the Hessian has about one eigenvalue for each score, and l2 for the rest.
            return [ONE] * len(free)
        by_output = (self._curvatures(k, k) for k in range(problem.n_outputs))
        squares = [value for h in by_output for value in problem.terms.gram_diagonal(h)]
        diagonal = [squares[j] / (100 if is_wide else 1) + self._l2[j] for j in free]
        return [1 / value if value > 0 else ONE for value in diagonal]

    def _by_conjugate_gradient(self, free: list[int]) -> Numbers:
        scales, l2 = self._scales(free), self._problem.least_l2
        x, r = [ZERO] * len(free), [self._downhill[j] for j in free]

        def advance(s: Numbers, earlier: list[_Direction]) -> _Direction | None:
            """To the minimum along s, once that is conjugate to the earlier directions."""
            nonlocal x, r
            for old, image, curvature in earlier:
                s = add_multiple(s, -dot(s, image) / curvature, old)
            image = self._hessian_times(free, s)
            if (curvature := dot(s, image)) <= 0:
                return None
            length = dot(r, s) / curvature
            x, r = add_multiple(x, length, s), add_multiple(r, -length, image)
            return s, image, curvature

        # The intercepts go first and stay solved, as the bound needs. Softmax has one to spare.
        intercepts = [j for j in free if not self._problem.is_coef(j)]
        earlier: list[_Direction] = []
        for own in intercepts[:-1] or intercepts:
            if found := advance([Decimal(j == own) for j in free], earlier):
                earlier.append(found)
        n_intercepts, first_size = len(earlier), None
        for count in range(min(len(free) + _LEAST_CG_STEPS, _MOST_CG_STEPS)):
            s = [a * b for a, b in zip(r, scales, strict=True)]
            size = dot(r, s)
            first_size = first_size or size
            is_solved = size <= _DEPENDENT * first_size
            if l2:
                is_solved = count > 0 and dot(r, r) <= l2 * self._goal
            is_late = count >= _LEAST_CG_STEPS and time.perf_counter() > self._deadline
            if is_solved or is_late or not (found := advance(s, earlier)):
                break
            # All directions that memory allows are kept, or rounding would bring huge columns back.
            if count >= _FEW_TERMS or count * len(free) > _MOST_REMEMBERED:
                del earlier[n_intercepts:]
            earlier.append(found)
        return x
