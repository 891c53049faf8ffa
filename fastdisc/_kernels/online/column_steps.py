"""Each column's step for `adaptive_sgd`, learnt from the rows so far.

After t rows, let a column have had n non-zeros, whose squares about its centre c sum to S. Then

    step = 1 / (S / (pace * sqrt(n t)) + alpha t),    decay = step * alpha * t / n

None of this depends on the weights. So for dense rows `observe_rows` runs ahead of the updates, on
its own copy of the statistics, and lists the few revisions that the updates must follow. Sparse
rows are observed during their update, while their columns are in the cache.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, rare_row_helper, row_helper, unlikely
from fastdisc._kernels.layouts import Matrix
from fastdisc._kernels.online.layout import (
    CENTRE,
    COUNT,
    DECAY,
    N_STATISTICS,
    NON_ZEROS,
    ROWS,
    SQUARES,
    STEP,
    SUM,
    WEIGHT,
)
from fastdisc._kernels.online.rowwise import (
    cell,
    entries_of_stride,
    entry_at,
    look_ahead,
    prefetch_column,
    stride_at,
    strides,
)
from fastdisc._kernels.simd.lanes import (
    any_below,
    load,
    store,
    three_leading_bits,
    total,
    where_non_zero,
    zero_for,
)

# Thresholds on (x - c)^2 / S. Above the first, the column's step is recomputed; above the second,
# its weights also shrink. They are not round, so that round data never ties with them, which
# would let rounding error decide.
_NOTABLE, _JUMP = 0.2345678, 4.3456789

# A revision holds a column's new STEP, DECAY and CENTRE; then the row's turn, the column, and the
# share of its weights that stays.
TURN, COLUMN, KEPT = range(CENTRE + 1, REVISION_LENGTH := CENTRE + 4)


@row_helper
def pace_at(t: float, weights: float, non_zeros: float, gain: float) -> float:
    """The intercept's step, from the rows' number and total weight, and their earlier non-zeros."""
    return gain * t / (weights * math.sqrt(t + non_zeros))


@row_helper
def _shrink(table: np.ndarray, j: Any, centre: float, kept: float, bias: np.ndarray) -> None:
    """Scales a column's weights and lags. The score at its centre stays as it was."""
    n_outputs = bias.shape[1]
    for field in range(table.shape[1] - N_STATISTICS):
        removed = (1 - kept) * table[cell(table, j, field)]
        bias[field // n_outputs, field % n_outputs] += centre * removed
        table[cell(table, j, field)] *= kept


@rare_row_helper
def _observe_and_revise(
    table: np.ndarray,
    j: Any,
    x: float,
    bias: np.ndarray,
    t: float,
    pace: float,
    alpha: float,
    may_centre: bool,
) -> float:
    """`observe_row` for one value; also recomputes its column's step and centre if that is due.

    Returns the share of the column's weights that stays. Any that the table holds are scaled by it.
    """
    at = table.shape[1] - N_STATISTICS
    centre, earlier = table[cell(table, j, at + CENTRE)], table[cell(table, j, at + SQUARES)]
    square, kept = (x - centre) ** 2, 1.0
    count = table[cell(table, j, at + COUNT)] + 1
    offset, squares = table[cell(table, j, at + SUM)] + (x - centre), earlier + square
    if 0 < _JUMP * earlier < square:
        kept = math.sqrt(_JUMP * earlier / square)
        _shrink(table, j, centre, kept, bias)
    if count == three_leading_bits(count) or _NOTABLE * earlier < square:
        move = offset / count if may_centre and count == t else -centre
        squares = 0.0 if may_centre and t == 1 else squares + move * (count * move - 2 * offset)
        offset -= count * move
        step = 1 / (squares / (pace * math.sqrt(count * t)) + alpha * t) if squares > 0 else 0.0
        table[cell(table, j, at + STEP)] = step
        table[cell(table, j, at + DECAY)] = step * alpha * t / count
        table[cell(table, j, at + CENTRE)] = centre + move
    table[cell(table, j, at + COUNT)], table[cell(table, j, at + SUM)] = count, offset
    table[cell(table, j, at + SQUARES)] = squares
    return kept


@row_helper
def observe_row(
    X: Matrix,
    row: Any,
    ahead: int,
    table: np.ndarray,
    at: int,
    bias: np.ndarray,
    t: float,
    pace: float,
    alpha: float,
    may_centre: bool,
    revisions: np.ndarray,
    count_before: int,
) -> tuple[float, float, int]:
    """Adds the row to the statistics, which begin at the field `at`.

    Returns its number of non-zeros, their sum of step * (x - c)^2, and the count of revisions. For
    a dense row they are added to the list. For a sparse one, only those that shrank weights count.
    """
    non_zeros = sensitivity = zero_for(table)
    n_revisions = count_before
    stride, last = strides(X, row)
    while stride < last:
        # The usual strides have a loop of their own, since a call would cost it its registers.
        while stride < last:
            j, x = stride_at(X, row, stride)
            prefetch_column(X, ahead, stride, table)
            one = where_non_zero(x, 1.0)
            centred = where_non_zero(x, x - load(table, j, at + CENTRE))
            square, earlier = centred * centred, load(table, j, at + SQUARES)
            count = load(table, j, at + COUNT) + one
            non_zeros = non_zeros + one
            is_round = any_below(count, three_leading_bits(count) + one)
            if unlikely(is_round | any_below(_NOTABLE * earlier, square)):
                break
            store(table, j, at + COUNT, count)
            store(table, j, at + SUM, load(table, j, at + SUM) + centred)
            store(table, j, at + SQUARES, earlier + square)
            sensitivity = sensitivity + load(table, j, at + STEP) * square
            stride += type(last)(1)
        if stride == last:
            break
        first_entry, last_entry = entries_of_stride(X, stride)
        for entry in range(first_entry, last_entry):
            column, value = entry_at(X, row, entry)
            if value == 0:
                continue
            kept = _observe_and_revise(table, column, value, bias, t, pace, alpha, may_centre)
            if table.ndim == 3:
                for field in range(CENTRE + 1):
                    revisions[n_revisions, field] = table[cell(table, column, at + field)]
                revisions[n_revisions, COLUMN], revisions[n_revisions, KEPT] = column, kept
            n_revisions += table.ndim == 3 or kept < 1
        j, x = stride_at(X, row, stride)
        centred = where_non_zero(x, x - load(table, j, at + CENTRE))
        sensitivity = sensitivity + load(table, j, at + STEP) * (centred * centred)
        stride += type(last)(1)
    return total(non_zeros), total(sensitivity), n_revisions


def _observe_rows(
    X: np.ndarray,
    positions: np.ndarray,
    weight: np.ndarray,
    statistics: np.ndarray,
    totals: np.ndarray,
    notes: np.ndarray,
    revisions: np.ndarray,
    may_centre: bool,
    alpha: float,
    gain: float,
) -> tuple[int, int]:
    """Notes each dense row's pace and sensitivity, until `revisions` has no room for a whole row's.

    Returns the rows done and the revisions listed.
    """
    t, weights, non_zeros = totals[ROWS], totals[WEIGHT], totals[NON_ZEROS]
    turn = n_revisions = 0
    while turn < len(positions) and n_revisions + X.shape[1] <= len(revisions):
        ahead = look_ahead(X, positions, turn)
        if weight[turn] != 0:
            t, weights, before = t + 1, weights + weight[turn], n_revisions
            pace, row = pace_at(t, weights, non_zeros, gain), positions[turn]
            # With no weights in the table, the intercepts are never touched: `notes` stands in.
            own_non_zeros, sensitivity, n_revisions = observe_row(
                X, row, ahead, statistics, 0, notes, t, pace, alpha, may_centre, revisions, before
            )
            non_zeros += own_non_zeros
            notes[turn, 0], notes[turn, 1] = pace, sensitivity
            for revision in range(before, n_revisions):
                revisions[revision, TURN] = turn
        turn += 1
    totals[ROWS], totals[WEIGHT], totals[NON_ZEROS] = t, weights, non_zeros
    return turn, n_revisions


observe_rows = kernel(_observe_rows, _nrt=False)


@rare_row_helper
def follow_revisions(
    revisions: np.ndarray, first: int, turn: int, table: np.ndarray, bias: np.ndarray
) -> int:
    """Applies those of this turn, which begin at `first`. Returns where the later ones begin."""
    at = table.shape[1] - N_STATISTICS
    while first < len(revisions) and revisions[first, TURN] == turn:
        j, kept = np.uintp(revisions[first, COLUMN]), revisions[first, KEPT]
        if kept < 1:
            _shrink(table, j, table[cell(table, j, at + CENTRE)], kept, bias)
        for field in range(CENTRE + 1):
            table[cell(table, j, at + field)] = revisions[first, field]
        first += 1
    return first
