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
_ODD = np.uint64(0xBF58476D1CE4E5B9)
_LONGEST_OWN_KEY = 23
# No short text has either of these bits in the last word of its key.
_IS_HASHED, _MISSING = np.uint64(1 << 63), np.uint64(1 << 62)
#: By a text's length: the bits of three words that are its own.
_MASKS = (255 * np.tri(_LONGEST_OWN_KEY + 1, k=-1)).astype(np.uint8).view("<u8").astype(np.uint64)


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
def _key(text: np.ndarray, start: int, length: int) -> tuple[Any, Any, Any]:
    """Three words. Short text is its own key, with its length on top, and longer text is hashed.

    Masks cut it to length, as a branch on that would often be mispredicted.
    """
    first, second, third = _word(text, start), _word(text, start + 8), _word(text, start + 16)
    if length <= _LONGEST_OWN_KEY:
        own, on_top = np.uintp(length), np.uint64(length) << np.uint64(56)
        return first & _MASKS[own, 0], second & _MASKS[own, 1], third & _MASKS[own, 2] | on_top
    key, at = _word(text, start + length - 8) + np.uint64(length), 16
    while at < length - 8:
        key *= _GOLDEN
        key, at = (key ^ key >> np.uint64(32)) + _word(text, start + at), at + 8
    return first, second, key | _IS_HASHED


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
    known, count, patience = np.empty((MOST_VALUES + 1, 3), np.uint64), 0, len(codes)
    for i in range(len(codes)):
        start, end = offsets[i], offsets[i + 1]
        if not 0 <= start <= end <= len(text):
            return -1
        a, b, c = _key(text, start, end - start)
        if len(is_missing) and is_missing[i]:
            a = b = c = _MISSING
        slot = _slot_of(a + (b ^ b >> np.uint64(29)) * _ODD + (c ^ c >> np.uint64(31)) * _GOLDEN)
        while slots[slot]:
            seen = slots[slot]
            differs = (known[seen, 0] ^ a) | (known[seen, 1] ^ b) | (known[seen, 2] ^ c)
            if not differs and (c < _IS_HASHED or _is_copy(text, offsets, i, firsts[seen - 1])):
                break
            slot, patience = _next(slot), patience - 1
        if patience < 0 or (not slots[slot] and count == MOST_VALUES):
            return -1
        if not slots[slot]:
            firsts[count], count = i, count + 1
            slots[slot], known[count, 0], known[count, 1], known[count, 2] = count, a, b, c
        codes[i] = code = np.uintp(slots[slot] - 1)
        counts[code] += 1
    return count
