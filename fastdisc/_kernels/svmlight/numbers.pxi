# Numbers in text. Each reader returns the position after its number, or NULL if there is none.

from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT64_MAX

include "decimal.pxi"

cdef extern from *:
    """
    static ALWAYS_INLINE const unsigned char *read_double(
        const unsigned char *, const unsigned char *, double *);
    """

ctypedef const unsigned char* Cursor


cdef inline bint is_digit(unsigned char byte) noexcept nogil:
    return <unsigned char>(byte - c'0') < 10


cdef inline uint64_t join_eight_digits(uint64_t word) noexcept nogil:
    """One digit a byte, the leading one lowest: neighbours merge into twos, fours and eight."""
    word = (word * (1 + (10ULL << 8)) >> 8) & 0x00FF00FF00FF00FFULL
    word = (word * (1 + (100ULL << 16)) >> 16) & 0x0000FFFF0000FFFFULL
    return word * (1 + (10000ULL << 32)) >> 32


cdef inline Cursor append_digits(Cursor p, Cursor end, uint64_t* number) noexcept nogil:
    """Appends a run of digits, perhaps empty, to `number`, modulo 2**64."""
    cdef uint64_t word, others, total = number[0]
    cdef int count
    while end - p >= 8:
        word = load_little_endian(p) ^ 0x3030303030303030ULL
        # The top bit of each byte above 9.
        others = ((word + 0x7676767676767676ULL) | word) & 0x8080808080808080ULL
        if others:
            count = trailing_zeros(others) >> 3
            number[0] = total * TENS[count] + join_eight_digits(word << 8 << (56 - 8 * count))
            return p + count
        total = total * 100000000 + join_eight_digits(word)
        p += 8
    while p < end and is_digit(p[0]):
        total = total * 10 + (p[0] - c'0')
        p += 1
    number[0] = total
    return p


cdef inline Cursor read_sign(Cursor p, Cursor end, bint* negative) noexcept nogil:
    if p == end:
        negative[0] = False
        return p
    negative[0] = p[0] == c'-'
    return p + (negative[0] | (p[0] == c'+'))


cdef inline Cursor read_unsigned(Cursor p, Cursor end, uint64_t* number) noexcept nogil:
    """A number of more than 19 digits reads as the largest there is."""
    number[0] = 0
    cdef Cursor stop = append_digits(p, end, number)
    if stop == p:
        return NULL
    while stop - p > MAX_DIGITS:
        if p[0] != c'0':
            number[0] = UINT64_MAX
            break
        p += 1
    return stop


cdef inline Cursor read_int64(Cursor p, Cursor end, int64_t* number) noexcept nogil:
    cdef bint negative
    cdef uint64_t size
    p = read_unsigned(read_sign(p, end, &negative), end, &size)
    if p == NULL or size > <uint64_t>INT64_MAX + negative:
        return NULL
    number[0] = <int64_t>(0 - size if negative else size)
    return p


cdef bint starts_with_word(Cursor p, Cursor end, const char* word, int length) noexcept nogil:
    cdef int i
    if end - p < length:
        return False
    for i in range(length):
        if (p[i] | 0x20) != word[i]:
            return False
    return True


cdef Cursor read_non_finite(Cursor p, Cursor end, double* value) noexcept nogil:
    if starts_with_word(p, end, "nan", 3):
        value[0] = NAN
        return p + 3
    if starts_with_word(p, end, "inf", 3):
        value[0] = INFINITY
        return p + (8 if starts_with_word(p, end, "infinity", 8) else 3)
    return NULL


cdef bint round_long_decimal(Cursor p, Cursor end, int64_t exponent, double* value) noexcept nogil:
    """The first 19 significant digits decide, if rounding them up gives the same double."""
    cdef uint64_t digits = 0
    cdef bint inexact = False
    cdef double above
    while p < end:
        if p[0] != c'.':
            if digits < TENS[MAX_DIGITS - 1]:
                digits = digits * 10 + (p[0] - c'0')
            else:
                exponent += 1
                inexact |= p[0] != c'0'
        p += 1
    if not nearest_double(digits, exponent, value):
        return False
    return not inexact or (nearest_double(digits + 1, exponent, &above) and above == value[0])


cdef bint round_with_python(Cursor p, Cursor end, double* value) noexcept with gil:
    try:
        value[0] = float((<const char*>p)[: end - p])
    except ValueError:
        return False
    return True


cdef Cursor finish_unusual(
    Cursor start, Cursor p, Cursor end, uint64_t digits, int64_t exponent, double* value
) noexcept nogil:
    """The rest of a number whose digits and point run from `start` to `p`."""
    cdef Cursor digits_end = p, significant = start
    cdef bint negative, rounded
    cdef uint64_t written
    if p == start:
        return read_non_finite(p, end, value)
    if p == start + 1 and start[0] == c'.':
        return NULL
    if p < end and (p[0] | 0x20) == c'e':
        p = read_unsigned(read_sign(p + 1, end, &negative), end, &written)
        if p == NULL:
            return NULL
        written = min(written, TENS[18])
        exponent += -<int64_t>written if negative else <int64_t>written

    while significant < digits_end and (significant[0] == c'0' or significant[0] == c'.'):
        significant += 1
    if digits_end - significant <= MAX_DIGITS:
        rounded = nearest_double(digits, exponent, value)
    else:
        rounded = round_long_decimal(significant, digits_end, exponent, value)
    return p if rounded or round_with_python(start, p, value) else NULL


cdef inline Cursor read_double "read_double"(Cursor p, Cursor end, double* value) noexcept nogil:
    cdef bint negative
    cdef uint64_t digits = 0, bits
    cdef int64_t exponent = 0
    cdef Cursor start = read_sign(p, end, &negative), fraction

    # Whole parts are mostly a digit or two, for which a plain loop is quickest.
    p = start
    while p < end and is_digit(p[0]):
        digits = digits * 10 + (p[0] - c'0')
        p += 1
    cdef Py_ssize_t n_digits = p - start
    if p < end and p[0] == c'.':
        if digits == 0 and n_digits == 1:
            n_digits = 0
        fraction = p + 1
        p = append_digits(fraction, end, &digits)
        exponent = fraction - p
        n_digits -= exponent

    if not (
        0 < n_digits <= MAX_DIGITS
        and p < end
        and (p[0] | 0x20) != c'e'
        and nearest_double(digits, exponent, value)
    ):
        p = finish_unusual(start, p, end, digits, exponent, value)
        if p == NULL:
            return NULL
    memcpy(&bits, value, 8)
    bits = (bits & <uint64_t>INT64_MAX) | (<uint64_t>negative << 63)
    memcpy(value, &bits, 8)
    return p
