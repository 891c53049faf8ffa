"""Numbers the distinct cells of a column in the order that they first occur, by a hash table.

Each kernel fills `codes`, and for each code its first row and its count, which must start at 0. It
returns the number of codes. It gives up, with -1, at over `MOST_VALUES` of them or once its
searches have met too many other values, so no column is slow.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastdisc._kernels.jit import kernel, row_helper

_SLOT_BITS = 17
MOST_VALUES = 1 << _SLOT_BITS - 2
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# No short text has either of these bits in its key.
_IS_HASHED, _MISSING = np.uint64(1 << 63), np.uint64(1 << 62)


@row_helper
def _slot_of(key: Any) -> Any:
    key *= _GOLDEN
    return (key ^ key >> np.uint64(32)) * _GOLDEN >> np.uint64(64 - _SLOT_BITS)


@row_helper
def _next(slot: Any) -> Any:
    return (slot + np.uint64(1)) & np.uint64((1 << _SLOT_BITS) - 1)


@kernel
def code_integers(cells: np.ndarray, codes: np.ndarray, firsts: Any, counts: Any) -> int:
    """The cells are uint64."""
    slots = np.zeros(1 << _SLOT_BITS, np.uint16)  # a code plus 1, or 0
    known, count, patience = np.empty(MOST_VALUES + 1, np.uint64), 0, len(cells)
    for i in range(len(cells)):
        slot = _slot_of(cells[i])
        while slots[slot] and known[slots[slot]] != cells[i]:
            slot, patience = _next(slot), patience - 1
        if patience < 0 or (not slots[slot] and count == MOST_VALUES):
            return -1
        if not slots[slot]:
            firsts[count], count = i, count + 1
            slots[slot], known[count] = count, cells[i]
        codes[i] = code = np.uintp(slots[slot] - 1)
        counts[code] += 1
    return count


@row_helper
def _word(text: np.ndarray, start: int) -> Any:
    """Eight bytes as one number, with zeros past the end of all the text."""
    word, at = np.uint64(0), np.uintp(start)
    if start + 8 <= len(text):  # the compiler makes this a single load
        for k in range(8):
            word |= np.uint64(text[at + np.uintp(k)]) << np.uint64(8 * k)
    else:
        for k in range(len(text) - start):
            word |= np.uint64(text[at + np.uintp(k)]) << np.uint64(8 * k)
    return word


@row_helper
def _key(text: np.ndarray, start: int, length: int) -> Any:
    """Up to seven bytes are their own key, with their length on top. More are hashed."""
    if length < 8:
        kept = (np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)
        return _word(text, start) & kept | np.uint64(length) << np.uint64(56)
    key, at = _word(text, start + length - 8) + np.uint64(length), 0
    while at < length - 8:
        key *= _GOLDEN
        key, at = (key ^ key >> np.uint64(32)) + _word(text, start + at), at + 8
    return key | _IS_HASHED


@row_helper
def _is_copy(text: np.ndarray, offsets: np.ndarray, row: int, other: int) -> bool:
    """For cells of eight bytes or more."""
    start, known, at = offsets[row], offsets[other], offsets[row + 1] - offsets[row] - 8
    if offsets[other + 1] - known != at + 8:
        return False
    while at > 0 and _word(text, start + at) == _word(text, known + at):
        at -= 8
    return at <= 0 and _word(text, start) == _word(text, known)


@kernel
def code_text(
    text: np.ndarray, offsets: np.ndarray, is_missing: Any, codes: Any, firsts: Any, counts: Any
) -> int:
    """Cell i is the bytes from `offsets[i]` to the next. `is_missing` is empty if none is."""
    slots = np.zeros(1 << _SLOT_BITS, np.uint16)
    known, count, patience = np.empty(MOST_VALUES + 1, np.uint64), 0, len(codes)
    for i in range(len(codes)):
        start, end = offsets[i], offsets[i + 1]
        if not 0 <= start <= end <= len(text):
            return -1
        key = _MISSING if len(is_missing) and is_missing[i] else _key(text, start, end - start)
        slot = _slot_of(key)
        while slots[slot]:
            is_alike = known[slots[slot]] == key
            if is_alike and (
                key < _IS_HASHED or _is_copy(text, offsets, i, firsts[slots[slot] - 1])
            ):
                break
            slot, patience = _next(slot), patience - 1
        if patience < 0 or (not slots[slot] and count == MOST_VALUES):
            return -1
        if not slots[slot]:
            firsts[count], count = i, count + 1
            slots[slot], known[count] = count, key
        codes[i] = code = np.uintp(slots[slot] - 1)
        counts[code] += 1
    return count
