"""The loops over a table's codes, beside NumPy and plain Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastdisc._kernels.tables.codes import count_codes, look_up, paired_codes

NO_HALVES = np.empty((0, 2), np.uint32)


def unpaired(code, first, halves):
    if code < first:
        return [code]
    return [own for half in halves[code - first] for own in unpaired(half, first, halves)]


def nested_codes(n_rows, sizes, seed=0):
    """Every second slot follows from the one before it."""
    codes = np.random.default_rng(seed).integers(sizes, size=(n_rows, len(sizes)))
    codes[:, 1::2] = (codes[:, :-1:2] * 7) % sizes[1::2]
    return (codes + np.cumsum([0, *sizes[:-1]])).astype(np.uint32), sum(sizes)


@pytest.mark.parametrize("given", [np.int16, np.int32, np.int64, np.uint32])
@pytest.mark.parametrize("found", [np.int16, np.uint32])
def test_looking_up_is_indexing(given, found):
    table, codes = np.arange(9, dtype=found)[::-1].copy(), np.arange(40, dtype=given)[::2] % 9
    out = np.zeros((20, 3), found)
    look_up(table, codes, out[:, 1])
    assert_array_equal(out, table[codes][:, None] * [0, 1, 0])
    look_up(table[:0], codes[:0], out[:0, 1])
    for bad in -1, 9:
        with pytest.raises(ValueError, match="out of range"):
            look_up(table, np.array([0, bad, 0]).astype(given), out[:3, 0])
    with pytest.raises(ValueError, match="differ in length"):
        look_up(table, codes, out[:3, 0])


@pytest.mark.parametrize("most", [0, 1, 20, 400, 10_000])
@pytest.mark.parametrize("sizes", [[5], [3, 2], [300, 40, 6, 6, 2, 1, 50], [2] * 64, [2] * 65])
@pytest.mark.parametrize("n_rows", [1, 700])
def test_paired_rows_stand_for_the_same_codes(n_rows, sizes, most):
    codes, first = nested_codes(n_rows, sizes)
    paired, halves = paired_codes(codes, first, most)
    assert len(halves) <= most * (codes.shape[1] - paired.shape[1])
    as_lists = halves.tolist()
    for row, own in zip(codes.tolist(), paired.tolist(), strict=True):
        assert sorted(each for code in own for each in unpaired(code, first, as_lists)) == row
    rows = np.arange(n_rows)[::3].repeat(2)
    expected = np.bincount(codes[rows].ravel(), minlength=first)
    assert_array_equal(count_codes(paired, rows, first, halves), expected)


def test_only_slots_with_few_pairs_are_merged():
    codes, first = nested_codes(20_000, [300, 40, 300, 100, 5000])
    paired, halves = paired_codes(codes[:, [0, 4, 2, 1, 3]], first, 500)
    assert (paired.shape[1], len(halves)) == (3, 600)


def test_counting_stays_within_its_arrays():
    codes, first = nested_codes(50, [4, 5])
    assert count_codes(codes, np.arange(50), 4, NO_HALVES).sum() == 50
    assert count_codes(codes, np.arange(50), 4, np.full((1, 2), 99, np.uint32)).sum() == 50
    with pytest.raises(ValueError, match="out of range"):
        count_codes(codes, np.array([50]), first, NO_HALVES)
