"""The products X W and X'R for a few dozen rows or columns of X, with two or more outputs at once.

Each such row or column is a run: values that are adjacent in memory. BLAS would first copy the
runs, and leave memory idle while it multiplies. These loops read the runs where they lie, and
meanwhile prefetch later ones, at an even pace and as two streams. `ahead` holds the addresses of
those, and the bytes in each.

Runs are given by their addresses, with a pointer `like` of their type. Factors and sums are
pointers too, so that each type of run is compiled once. The caller must ensure that all lengths are
right, and that each list has at least one run.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels.jit import pasted
from fastdisc._kernels.simd.registers import (
    FRACTION_BITS,
    MOST_OUTPUTS,
    VECTOR,
    add_dots_of_four,
    add_stretches,
)
from fastdisc._kernels.simd.runs import run_in

_STRETCH = 4 * VECTOR
_LINE = 64


@pasted
def _streams(ahead: np.ndarray, run_bytes: int, n_turns: int) -> tuple[Any, Any, int, int]:
    """Both halves of `ahead`, the bytes that a run may touch, and the runs to prefetch per turn.

    The last is in fixed point, with FRACTION_BITS bits after the point.
    """
    half = (len(ahead) + 1) >> 1
    pace = (half << FRACTION_BITS) // max(n_turns, 1)
    return run_in(ahead, 0), run_in(ahead, len(ahead) - half), run_bytes + _LINE // 2, pace


@pasted
def _count_groups(n_outputs: int) -> int:
    return (n_outputs + MOST_OUTPUTS - 1) // MOST_OUTPUTS


@pasted
def add_dots(
    runs: np.ndarray,
    like: Any,
    others: Any,
    shape: tuple[int, int],
    sums: Any,
    ahead: tuple[np.ndarray, int],
) -> None:
    """sums[k, r] += run r . others[k], with `others` taken to have that `shape`."""
    (n_outputs, length), n_runs = shape, len(runs)
    n_groups, n_vectors = _count_groups(n_outputs), (length + VECTOR - 1) // VECTOR
    n_turns = ((n_runs + 3) >> 2) * n_groups * n_vectors
    near, far, run_bytes, pace = _streams(ahead[0], ahead[1], n_turns)
    size, n_larger = n_outputs // n_groups, n_outputs % n_groups
    place = 0
    for r in range(0, n_runs, 4):
        k = 0
        for group in range(n_groups):
            count = size + (group < n_larger)
            own, into = run_in(others, k * length), run_in(sums, k * n_runs + r)
            fetched = near, far, run_bytes, place, pace
            add_dots_of_four(
                like, run_in(runs, r), n_runs - r, length, own, count, into, n_runs, fetched
            )
            k, place = k + count, place + n_vectors * pace


@pasted
def add_combinations(
    runs: np.ndarray,
    like: Any,
    factors: Any,
    factor_strides: tuple[int, int],
    sums: Any,
    shape: tuple[int, int],
    ahead: tuple[np.ndarray, int],
    is_lower: bool,
) -> None:
    """sums[k] += factors[k, r] * run r, over every r, with `sums` taken to have that `shape`.

    With `is_lower`, some of the entries above the diagonal of `sums` are skipped.
    """
    (n_outputs, length), n_runs = shape, len(runs)
    n_groups = _count_groups(n_outputs)
    size, n_larger = n_outputs // n_groups, n_outputs % n_groups
    strides = factor_strides[0], factor_strides[1], length
    largest = size + (n_larger > 0)
    n_calls = j = 0
    while j < length:
        n_calls += n_groups - (j // largest if is_lower else 0)
        j += _stretch_from(j, length)
    near, far, run_bytes, pace = _streams(ahead[0], ahead[1], n_calls * n_runs)
    place = j = 0
    while j < length:
        stretch = j, _stretch_from(j, length)
        for group in range(j // largest if is_lower else 0, n_groups):
            k, count = group * size + min(group, n_larger), size + (group < n_larger)
            own, into = run_in(factors, k * strides[0]), run_in(sums, k * length + j)
            fetched = near, far, run_bytes, place, pace
            add_stretches(
                like, run_in(runs, 0), n_runs, stretch, own, count, into, strides, fetched
            )
            place += n_runs * pace
        j += stretch[1]


@pasted
def _stretch_from(j: int, length: int) -> int:
    return _STRETCH if j + _STRETCH <= length else min(VECTOR, length - j)
