# digits * 10**exponent as the nearest double, by one wide multiplication (Eisel and Lemire's idea).

from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

cdef extern from "bits.h" nogil:
    """
    /* Cython cannot mark a function to be inlined, but an earlier prototype can. */
    static ALWAYS_INLINE int nearest_double(uint64_t, int64_t, double *);
    """
    uint64_t load_little_endian(const unsigned char* p)
    int leading_zeros(uint64_t word)
    int trailing_zeros(uint64_t word)
    uint64_t multiply_high(uint64_t a, uint64_t b)

cdef enum:
    MAX_POWER = 330
    MAX_DIGITS = 19  # as many as always fit in 64 bits

# A power of ten is (high + low / 2**64) * 2**(log2 - 63), rounded down.
cdef struct Power:
    uint64_t high
    uint64_t low
    int log2

cdef Power POWERS[2 * MAX_POWER + 1]
cdef uint64_t TENS[MAX_DIGITS + 1]


cdef int fill_tables() except -1:
    cdef object one = 1, ten = 10, exponent
    for exponent in range(-MAX_POWER, MAX_POWER + 1):
        scaled = (ten**exponent << 1300) if exponent >= 0 else (one << 1300) // ten**-exponent
        top = scaled >> (scaled.bit_length() - 128)
        log2 = scaled.bit_length() - 1301
        POWERS[exponent + MAX_POWER] = Power(top >> 64, top & UINT64_MAX, log2)
    for exponent in range(MAX_DIGITS + 1):
        TENS[exponent] = ten**exponent
    return 0


fill_tables()


cdef inline bint is_tie(uint64_t word) noexcept nogil:
    """Whether the bits after the leading 53 are exactly a half; the word has 63 or 64 bits."""
    return word & 0x7FF == 0x400 if word >> 63 else word & 0x3FF == 0x200


cdef inline bint nearest_double "nearest_double"(
    uint64_t digits, int64_t exponent, double* value
) noexcept nogil:
    """False if 128 bits cannot decide the rounding, or the result is not a normal number."""
    if digits == 0 or (exponent == 0 and digits >> 53 == 0):
        value[0] = <double><int64_t>digits
        return True
    if exponent < -MAX_POWER or exponent > MAX_POWER:
        return False

    cdef const Power* power = &POWERS[exponent + MAX_POWER]
    cdef int zeros = leading_zeros(digits)
    digits <<= zeros
    cdef uint64_t high = multiply_high(digits, power.high), low, carried
    # The exact product exceeds this one by less than 2, which matters only beside a tie.
    if (high + 1) & 0x1FF <= 1:
        carried = multiply_high(digits, power.low)
        low = digits * power.high + carried
        high += low < carried
        if (low == 0 and is_tie(high)) or (low == UINT64_MAX and is_tie(high + 1)):
            return False

    cdef int spare_bits = 10 + <int>(high >> 63)
    cdef int biased_exponent = power.log2 - zeros + spare_bits + 1076
    if biased_exponent < 1 or biased_exponent > 2046:
        return False
    # Adding lets the leading bit, and any carry out of the rounding, run into the exponent.
    cdef uint64_t bits = ((high >> (spare_bits - 1)) + 1) >> 1
    bits += <uint64_t>(biased_exponent - 1) << 52
    memcpy(value, &bits, 8)
    return True
