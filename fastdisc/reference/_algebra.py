"""Rows, vectors, and two ways to solve A x = b for a symmetric positive semi-definite A."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

Vector = list[float]
Row = Sequence[float] | dict[int, float]
Entries = list[tuple[int, float]]
Model = tuple[list[Vector], Vector]


def entries(row: Row) -> Iterable[tuple[int, float]]:
    """The row's (column, value) pairs."""
    return row.items() if isinstance(row, dict) else enumerate(row)


def add_entries(total: Vector, factor: float, x: Iterable[tuple[int, float]]) -> None:
    for j, value in x:
        total[j] += factor * value


def check_labels(y: Iterable[int], n_outputs: int | None = None) -> None:
    """Labels index lists, where -1 would quietly stand for the last class."""
    end = math.inf if n_outputs is None else max(n_outputs, 2)
    for label in set(y):
        if isinstance(label, str | bytes) or not 0 <= label < end or label % 1:
            last = "K - 1" if n_outputs is None else end - 1
            raise ValueError(f"Labels must be whole numbers from 0 to {last}, got {label!r}.")


def row_weights(
    X: Sequence[Row],
    y: Sequence[int],
    sample_weight: Sequence[float] | None,
    n_outputs: int | None = None,
) -> Sequence[float]:
    """Also checks the lengths and the labels."""
    check_labels(y, n_outputs)
    weights = [1.0] * len(y) if sample_weight is None else sample_weight
    if not len(X) == len(y) == len(weights):
        raise ValueError("X, y and sample_weight must have the same length.")
    return weights


def width_of(X: Sequence[Row]) -> int:
    return max(max(row, default=-1) + 1 if isinstance(row, dict) else len(row) for row in X)


def zero_model(X: Sequence[Row], y: Sequence[int]) -> Model:
    check_labels(y)
    n_outputs = 1 if max(y) == 1 else max(y) + 1
    return [[0.0] * width_of(X) for _ in range(n_outputs)], [0.0] * n_outputs


def starting_model(X: Sequence[Row], y: Sequence[int], start: Model | None) -> Model:
    if not start:
        return zero_model(X, y)
    check_labels(y, len(start[0]))
    return start


def dot(u: Vector, v: Vector) -> float:
    return sum(a * b for a, b in zip(u, v, strict=False))


def add_multiple(u: Vector, factor: float, v: Vector) -> Vector:
    return [a + factor * b for a, b in zip(u, v, strict=True)]


def solve_by_cholesky(A: list[Vector], b: Vector) -> Vector:
    """Factors A = L L'. An unknown whose column depends on the earlier ones is set to 0."""
    n = len(b)
    L: list[Vector] = []
    for i in range(n):
        row: Vector = []
        for j in range(i):
            row.append((A[i][j] - dot(row, L[j])) / L[j][j])
        pivot = A[i][i] - dot(row, row)
        L.append([*row, math.sqrt(pivot) if pivot > 1e-13 * A[i][i] else math.inf])
    z: Vector = []
    for i in range(n):
        z.append((b[i] - dot(z, L[i])) / L[i][i])
    x = [0.0] * n
    for i in reversed(range(n)):
        x[i] = (z[i] - sum(L[j][i] * x[j] for j in range(i + 1, n))) / L[i][i]
    return x


def solve_by_conjugate_gradient(
    times_A: Callable[[Vector], Vector], diagonal: Vector, b: Vector, rtol: float, max_steps: int
) -> Vector:
    """Conjugate gradient, preconditioned by a diagonal."""

    def precondition(r: Vector) -> Vector:
        return [a / d if d > 0 else 0.0 for a, d in zip(r, diagonal, strict=True)]

    x, r = [0.0] * len(b), b
    s = precondition(r)
    size = first_size = dot(r, s)
    for _ in range(max_steps):
        As = times_A(s)
        curvature = dot(s, As)
        if curvature <= 0:
            break
        x = add_multiple(x, size / curvature, s)
        r = add_multiple(r, -size / curvature, As)
        z = precondition(r)
        size, old_size = dot(r, z), size
        if size <= rtol**2 * first_size:
            break
        s = add_multiple(z, size / old_size, s)
    return x
