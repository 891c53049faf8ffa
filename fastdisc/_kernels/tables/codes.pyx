# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Renumbers, counts and pairs the codes of a table, which has a *slot* for each category.

Where two slots hold few distinct pairs of codes, as a job title and its department do, each pair
gets a new code, and the two slots become one. A product then adds a pair's two weights once, and
not in every row. Code `first + k` stands for the two earlier codes `halves[k]`, which may be pairs.
"""

from libc.stdint cimport int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

import numpy as np

ctypedef fused Given:
    int16_t
    int32_t
    int64_t
    uint32_t

ctypedef fused Found:
    int16_t
    uint32_t

cdef enum:
    MOST_SLOTS = 64
    MOST_SAMPLED_ROWS = 1024
    MOST_FAILURES = 2
    MARK_BITS = 12


def look_up(const Found[::1] table not None, const Given[:] codes not None, Found[:] out not None):
    """out[:] = table[codes], without NumPy's copy of the codes in 64 bits. They may be `out`."""
    cdef int64_t i, count = codes.shape[0]
    cdef uint64_t code = 0, size = table.shape[0]
    if out.shape[0] != count:
        raise ValueError("The arrays differ in length.")
    with nogil:
        for i in range(count):
            code = <int64_t>codes[i]
            if code >= size:
                break
            out[i] = table[code]
    if count and code >= size:
        raise ValueError("A code is out of range.")


def count_codes(
    const uint32_t[:, ::1] codes not None, const int64_t[::1] rows not None, uint32_t first,
    const uint32_t[:, ::1] halves not None,
):
    """How often each code below `first` occurs in these rows, alone or in a pair."""
    cdef int64_t i, j, k, n_codes = first + halves.shape[0]
    cdef int64_t[::1] counts = np.zeros(n_codes + 1, np.int64)  # the last is for any others
    for i in range(len(rows)):
        if not 0 <= rows[i] < len(codes):
            raise ValueError("A position is out of range.")
        for j in range(codes.shape[1]):
            counts[min(codes[rows[i], j], n_codes)] += 1
    for k in reversed(range(halves.shape[0])):
        for j in range(halves.shape[1]):
            counts[min(halves[k, j], n_codes)] += counts[first + k]
    return counts.base[:first]


def paired_codes(codes, int64_t first, int64_t most):
    """The codes in fewer slots, and `halves`. No merge of two slots adds over `most` codes.

    The next two to merge are those with the fewest pairs in a sample of the rows.
    """
    cdef int64_t a, b, n_rows = len(codes), n_slots = codes.shape[1], n_failures = 0
    if not (n_rows and 1 < n_slots <= MOST_SLOTS and 0 < most < 2**20 and 0 < first < 2**31):
        return codes, np.empty((0, 2), np.uint32)
    cdef Pairing pairing = Pairing(first, n_slots, most)
    cdef int64_t step = max(4 * n_slots, n_rows // MOST_SAMPLED_ROWS + 1)
    cdef uint32_t[:, ::1] sample = np.array(codes[::step].T, order="C")
    slots, counts = dict(enumerate(codes.T)), {}
    for b in range(n_slots):
        for a in range(b):
            counts[a, b] = rough_count(sample[a], sample[b])
    while counts and n_failures < MOST_FAILURES:
        a, b = min(counts, key=counts.get)
        del counts[a, b]
        if (both := pairing.merged(slots[a], slots[b])) is None:
            n_failures += 1
            continue
        slots[a], sample.base[a] = both, both[::step]
        del slots[b]
        counts = {pair: count for pair, count in counts.items() if b not in pair}
        for b in slots.keys() - {a}:
            counts[min(a, b), max(a, b)] = rough_count(sample[a], sample[b])
    halves = pairing.halves.base[: pairing.n_pairs]
    return np.column_stack(list(slots.values())) if len(halves) else codes, halves


cdef inline uint64_t hash_of(uint32_t a, uint32_t b) noexcept:
    return (a * 0xBF58476D1CE4E5B9ULL + b) * 0x9E3779B97F4A7C15ULL


cdef int64_t rough_count(const uint32_t[::1] left, const uint32_t[::1] right) noexcept:
    """Of the distinct pairs. Some will share a mark."""
    cdef unsigned char is_new[1 << MARK_BITS]
    cdef int64_t i, at, count = 0
    memset(is_new, 1, sizeof(is_new))
    for i in range(left.shape[0]):
        at = hash_of(left[i], right[i]) >> (64 - MARK_BITS)
        count, is_new[at] = count + is_new[at], 0
    return count


cdef class Pairing:
    """The pairs found so far, with room for those of every merge."""

    cdef int64_t first, n_pairs, most, bits
    cdef uint32_t[:, ::1] halves
    #: A hash table, at most a quarter full, of 1 + a pair's number in this merge.
    cdef uint32_t[::1] table

    def __cinit__(self, int64_t first, int64_t n_slots, int64_t most):
        self.first, self.most, self.bits = first, most, int(4 * most).bit_length()
        self.halves = np.empty((n_slots * most, 2), np.uint32)
        self.table = np.empty(1 << self.bits, np.uint32)

    cdef merged(self, const uint32_t[:] left, const uint32_t[:] right):
        """The one slot that stands for both, or None if they hold over `most` pairs."""
        cdef uint32_t[::1] codes = np.empty(left.shape[0], np.uint32)
        cdef uint32_t* table = &self.table[0]
        cdef uint32_t* known = &self.halves[self.n_pairs, 0]
        cdef uint32_t a, b, found, before = self.first + self.n_pairs - 1
        cdef int64_t i, count = 0, shift = 64 - self.bits
        cdef uint64_t at, last = self.table.shape[0] - 1
        memset(table, 0, (last + 1) * sizeof(uint32_t))
        for i in range(left.shape[0]):
            a, b = left[i], right[i]
            at = hash_of(a, b) >> shift
            found = table[at]
            while found and (known[2 * found - 2] ^ a) | (known[2 * found - 1] ^ b):
                at = (at + 1) & last
                found = table[at]
            if not found:
                if count == self.most:
                    return None
                known[2 * count], known[2 * count + 1] = a, b
                count += 1
                table[at] = found = count
            codes[i] = before + found
        self.n_pairs += count
        return codes.base
