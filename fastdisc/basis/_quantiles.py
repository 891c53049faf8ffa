"""Exact weighted quantiles, in bounded memory and a few passes: a radix selection.

Floats are read as integers in the same order. A pass sums the weight of each distinct value. If
those are too many, their last bits are dropped, which makes buckets of them; the next pass then
looks only inside the buckets that hold a quantile.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastdisc._rows.frames.columns import Column
from fastdisc.basis._questions import Learning, Weight, ask_of

_MOST_BUCKETS, _BUCKETS_PER_QUANTILE = 1 << 17, 16
_ALL_BUT_THE_SIGN = np.int64(2**63 - 1)

#: A column's values that count, and their weights.
Cells = Callable[[Column, Weight], tuple[np.ndarray, Weight]]


class _Histogram(NamedTuple):
    #: Rising, and without their last `shift` bits.
    keys: np.ndarray
    weights: np.ndarray
    shift: int


def quantiles(column: Column, cells: Cells, n_parts: int) -> Learning[np.ndarray]:
    """The least value, then for k = 1 .. n_parts the least with k / n_parts of the weight at or
    below it. Whole weights give exactly what copies of the rows would."""
    merge = partial(_merged, max(_MOST_BUCKETS, _BUCKETS_PER_QUANTILE * n_parts))
    keys, weights, shift = yield from ask_of(column, partial(_count, cells, None, 0), merge)
    if not len(keys):
        return np.zeros(1)
    below = np.append(0, weights.cumsum()) * n_parts
    # Weights are multiplied by n_parts, so that whole ones stay whole.
    wanted = weights.cumsum()[-1] * np.arange(n_parts + 1)
    first, last = np.zeros(n_parts + 1, np.intp), np.full(n_parts + 1, len(keys) - 1)
    while True:
        places = below[1:].searchsorted(wanted).clip(first, last)
        places[0], places[-1] = first[0], last[-1]
        if not shift:
            return _in_order(keys[places]).view(np.float64)
        buckets, inside, coarse = keys[places], wanted - below[places], shift
        count = partial(_count, cells, np.unique(buckets), coarse)
        keys, weights, shift = yield from ask_of(column, count, merge)
        below, parents = np.append(0, weights.cumsum()) * n_parts, keys >> (coarse - shift)
        first, last = parents.searchsorted(buckets), parents.searchsorted(buckets, "right") - 1
        wanted = below[first] + inside


def _in_order(bits: np.ndarray) -> np.ndarray:
    """From a float's bits to an integer that sorts as the float does, and back."""
    return bits ^ ((bits >> 63) & _ALL_BUT_THE_SIGN)


def _count(
    cells: Cells, buckets: np.ndarray | None, shift: int, column: Column, weight: Weight
) -> _Histogram:
    values, weight = cells(column, weight)
    keys = _in_order((values.astype(float) + 0.0).view(np.int64))  # the sum makes 0 of -0
    if buckets is not None:
        is_inside = buckets[buckets[:-1].searchsorted(keys >> shift)] == keys >> shift
        keys, weight = keys[is_inside], None if weight is None else weight[is_inside]
    if weight is None:
        keys, counts = np.unique(keys, return_counts=True)
        return _Histogram(keys, counts.astype(float), 0)
    order = keys.argsort()
    return _summed(keys[order], weight[order], 0)


def _summed(keys: np.ndarray, weights: np.ndarray, shift: int) -> _Histogram:
    """Of keys in order."""
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
    return _Histogram(keys[starts], np.add.reduceat(weights, starts), shift)


def _merged(most_buckets: int, earlier: _Histogram, later: _Histogram) -> _Histogram:
    shift = max(earlier.shift, later.shift)
    keys = np.concatenate([own.keys >> (shift - own.shift) for own in (earlier, later)])
    order = keys.argsort(kind="stable")
    both = _summed(keys[order], np.append(earlier.weights, later.weights)[order], shift)
    # Two neighbours stay apart while the shift is below the length of their bits' difference.
    differences = (both.keys[1:] ^ both.keys[:-1]).view(np.uint64)
    if len(differences) < most_buckets:
        return both
    more = min(int(np.partition(differences, -most_buckets)[-most_buckets]).bit_length(), 63)
    return _summed(both.keys >> more, both.weights, shift + more)
