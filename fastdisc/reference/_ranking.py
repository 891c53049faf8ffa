"""Pairwise ranking: learns scores w.x that put each pair's winner above its loser, by plain loops.

With d = x_winner - x_loser and the shortfall z = margin - w.d, a pair of weight s adds s L(z) to
the objective, -s L'(z) d to the gradient, and s L''(z) d d' to the Hessian. L is max(0, z), its
square, or log(1 + exp(z)) with a margin of 0. The penalty is |w|^2 / (2 C).

A pair is (winner, loser, weight), and `coef` is a single list.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fastdisc.reference._algebra import (
    Row,
    Vector,
    add_entries,
    dot,
    entries,
    solve_by_cholesky,
    solve_by_conjugate_gradient,
    width_of,
)
from fastdisc.reference._newton import damped_newton, suits_cholesky

Pair = tuple[int, int, float]

_N_CORNERS = 11


def each_ranking_pair(
    y: Sequence[float],
    qid: Sequence[Hashable] | None = None,
    sample_weight: Sequence[float] | None = None,
    query_weight: Mapping[Hashable, float] | None = None,
) -> Iterator[Pair]:
    """The pairs that have weight. Queries come in order of first appearance, and within one,
    winners and then losers by target and row. Without `qid` every row has the id 0.
    """
    ids = [0] * len(y) if qid is None else qid
    s = [1.0] * len(y) if sample_weight is None else sample_weight
    if not len(y) == len(ids) == len(s):
        raise ValueError("y, qid and sample_weight must have the same length.")
    queries: dict[Hashable, list[int]] = {}
    for row, id_ in enumerate(ids):
        queries.setdefault(id_, []).append(row)
    for id_, rows in queries.items():
        q = 1.0 if query_weight is None else query_weight[id_]
        rows.sort(key=lambda row: y[row])
        for winner in rows:
            for loser in rows:
                if y[loser] >= y[winner]:
                    break
                if weight := q * s[winner] * s[loser]:
                    yield winner, loser, weight


def ranking_pairs(
    y: Sequence[float],
    qid: Sequence[Hashable] | None = None,
    sample_weight: Sequence[float] | None = None,
    query_weight: Mapping[Hashable, float] | None = None,
) -> list[Pair]:
    """`each_ranking_pair` as a list."""
    return list(each_ranking_pair(y, qid, sample_weight, query_weight))


def _score(row: Row, w: Vector) -> float:
    score = 0.0
    for j, value in entries(row):
        score += value * w[j]
    return score


def ranking_scores(X: Sequence[Row], coef: Vector) -> Vector:
    """Each row's score."""
    return [_score(row, coef) for row in X]


@dataclass
class _Problem:
    X: Sequence[Row]
    pairs: Iterable[Pair]
    C: float
    loss: str
    margin: float
    #: The hinge is a parabola from z = 0 to this.
    corner: float = 0.0

    def __post_init__(self) -> None:
        if self.loss not in ("squared_hinge", "hinge", "logistic"):
            raise ValueError(f"loss must be squared_hinge, hinge or logistic, got {self.loss!r}.")

    def at(self, lead: float) -> tuple[float, float, float]:
        """L, L' and L''."""
        if self.loss == "logistic":
            tail = math.exp(-abs(lead))
            slope = (1.0 if lead < 0 else tail) / (1 + tail)
            return max(-lead, 0.0) + math.log1p(tail), slope, tail / (1 + tail) ** 2
        z = self.margin - lead
        if z <= 0:
            return 0.0, 0.0, 0.0
        if self.loss == "squared_hinge":
            return z * z, 2 * z, 2.0
        if z <= self.corner:
            return z * z / (2 * self.corner), z / self.corner, 1 / self.corner
        return z - self.corner / 2, 1.0, 0.0

    def objective(self, w: Vector) -> float:
        g = ranking_scores(self.X, w)
        loss = math.fsum(s * self.at(g[u] - g[v])[0] for u, v, s in self.pairs)
        return loss + dot(w, w) / (2 * self.C)

    def objective_and_gradient(self, w: Vector) -> tuple[float, Vector]:
        g, by_row, value = ranking_scores(self.X, w), [0.0] * len(self.X), 0.0
        for u, v, s in self.pairs:
            loss, slope, _ = self.at(g[u] - g[v])
            value += s * loss
            by_row[u] -= s * slope
            by_row[v] += s * slope
        return value + dot(w, w) / (2 * self.C), self.penalised_sum(w, by_row)

    def gradient(self, w: Vector) -> Vector:
        return self.objective_and_gradient(w)[1]

    def penalised_sum(self, w: Vector, by_row: Vector) -> Vector:
        """w / C + X' by_row."""
        total = [value / self.C for value in w]
        for row, factor in zip(self.X, by_row, strict=True):
            add_entries(total, factor, entries(row))
        return total

    def curvatures(self, w: Vector) -> Iterator[Pair]:
        g = ranking_scores(self.X, w)
        for u, v, s in self.pairs:
            if h := s * self.at(g[u] - g[v])[2]:
                yield u, v, h

    def difference(self, u: int, v: int) -> dict[int, float]:
        d = dict(entries(self.X[u]))
        for j, value in entries(self.X[v]):
            d[j] = d.get(j, 0.0) - value
        return d

    def hessian_times(self, w: Vector, direction: Vector) -> Vector:
        changes, by_row = ranking_scores(self.X, direction), [0.0] * len(self.X)
        for u, v, h in self.curvatures(w):
            by_row[u] += h * (changes[u] - changes[v])
            by_row[v] -= h * (changes[u] - changes[v])
        return self.penalised_sum(direction, by_row)

    def newton_step(self, w: Vector, downhill: Vector, max_cg_steps: int | None) -> Vector:
        n = len(w)
        if suits_cholesky(w, max_cg_steps):
            H = [[(i == j) / self.C for j in range(n)] for i in range(n)]
            for u, v, h in self.curvatures(w):
                d = self.difference(u, v)
                for j, value in d.items():
                    add_entries(H[j], h * value, d.items())
            return solve_by_cholesky(H, downhill)
        diagonal = [1 / self.C] * n
        for u, v, h in self.curvatures(w):
            for j, value in self.difference(u, v).items():
                diagonal[j] += h * value * value
        return solve_by_conjugate_gradient(
            lambda v: self.hessian_times(w, v), diagonal, downhill, 1e-6, max_cg_steps or n
        )


def ranking_objective_and_gradient(
    X: Sequence[Row],
    pairs: Iterable[Pair],
    coef: Vector,
    C: float = 1.0,
    loss: str = "squared_hinge",
    margin: float = 1.0,
) -> tuple[float, Vector]:
    """The weighted sum of the pairs' losses plus |coef|^2 / 2C, and its derivatives by `coef`."""
    return _Problem(X, pairs, C, loss, margin).objective_and_gradient(coef)


def ranking_hessian_product(
    X: Sequence[Row],
    pairs: Iterable[Pair],
    coef: Vector,
    direction: Vector,
    C: float = 1.0,
    loss: str = "squared_hinge",
    margin: float = 1.0,
) -> Vector:
    """That objective's Hessian at `coef`, times `direction`."""
    return _Problem(X, pairs, C, loss, margin).hessian_times(coef, direction)


def fit_ranker(
    X: Sequence[Row],
    pairs: Iterable[Pair],
    C: float = 1.0,
    loss: str = "squared_hinge",
    margin: float = 1.0,
    *,
    start: Vector | None = None,
    tol: float = 1e-13,
    max_iter: int = 200,
    max_cg_steps: int | None = None,
) -> Vector:
    """Returns `coef`, by Newton steps that are halved until they descend. Rereads `pairs`.

    The hinge's corner is rounded ever more narrowly, with `max_iter` steps at each width.
    """
    problem = _Problem(X, pairs, C, loss, margin)
    best = w = [0.0] * width_of(X) if start is None else start
    if loss != "hinge":
        return damped_newton(problem, w, tol, max_iter, max_cg_steps)
    for k in range(_N_CORNERS):
        rounded = replace(problem, corner=margin / 10**k)
        w = damped_newton(rounded, min(w, best, key=rounded.objective), tol, max_iter, max_cg_steps)
        best = min(best, w, key=problem.objective)
    return best


def fit_ranking_rule(
    X: Sequence[Row],
    pairs: Iterable[Pair],
    margin: float = 1.0,
    step: float = 1.0,
    *,
    batch: bool = False,
    start: Vector | None = None,
    max_iter: int = 1000,
) -> Vector:
    """Adds step * weight * (winner - loser) for each pair that leads by `margin` or less.

    With `batch`, pairs are judged by the weights at the start of the epoch. Rereads `pairs`.
    """
    w = [0.0] * width_of(X) if start is None else list(start)
    for _ in range(max_iter):
        judge, mistakes = list(w) if batch else w, 0
        for u, v, s in pairs:
            if _score(X[u], judge) - _score(X[v], judge) <= margin:
                add_entries(w, step * s, entries(X[u]))
                add_entries(w, -step * s, entries(X[v]))
                mistakes += 1
        if not mistakes:
            break
    return w


def pairwise_accuracy(scores: Vector, pairs: Iterable[Pair]) -> float:
    """The weighted share of pairs whose winner has the higher score; a tie counts half."""
    right = total = 0.0
    for u, v, s in pairs:
        right += s * ((scores[u] > scores[v]) + (scores[u] == scores[v]) / 2)
        total += s
    return right / total
