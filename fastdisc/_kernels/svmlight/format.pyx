# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Writes CSR rows as svmlight text: a line `label [qid:id] index:value ...` for each row.

Every number is written with enough digits to read back as the same double.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport fabs, floor, signbit

include "decimal.pxi"

cdef enum:
    # With their separators: an integer takes at most 20 bytes and a double 24.
    ROW_BYTES = 56
    ENTRY_BYTES = 48
    CHECKPOINT_MASK = (1 << 18) - 1


cdef inline int count_digits(uint64_t number) noexcept nogil:
    cdef int length = 1
    while length <= MAX_DIGITS and number >= TENS[length]:
        length += 1
    return length


cdef inline char* write_digits(char* p, uint64_t number, int length) noexcept nogil:
    cdef int i
    for i in range(length - 1, -1, -1):
        p[i] = c'0' + number % 10
        number //= 10
    return p + length


cdef inline char* write_byte(char* p, char byte) noexcept nogil:
    p[0] = byte
    return p + 1


cdef inline char* write_integer(char* p, int64_t number) noexcept nogil:
    cdef uint64_t size = <uint64_t>number
    if number < 0:
        p = write_byte(p, c'-')
        size = 0 - size
    return write_digits(p, size, count_digits(size))


cdef char* write_decimal(char* p, uint64_t digits, int exponent) noexcept nogil:
    """Writes digits * 10**exponent, for digits above 0, with an exponent if it is far from 1."""
    while digits % 10 == 0:
        digits //= 10
        exponent += 1
    cdef int length = count_digits(digits)
    cdef int whole_digits = length + exponent
    if -4 < whole_digits <= 0:
        return write_digits(write_byte(write_byte(p, c'0'), c'.'), digits, -exponent)
    cdef int decimals = -exponent if 0 < whole_digits < length else length - 1
    p = write_digits(p, digits // TENS[decimals], length - decimals)
    if decimals:
        p = write_digits(write_byte(p, c'.'), digits % TENS[decimals], decimals)
    if exponent + decimals:
        p = write_integer(write_byte(p, c'e'), exponent + decimals)
    return p


cdef char* write_with_python(char* p, double value) except NULL with gil:
    cdef bytes text = repr(value).encode()
    memcpy(p, <const char*>text, len(text))
    return p + len(text)


cdef char* write_double(char* p, double value) except NULL nogil:
    """Takes the first of 15, 16 and 17 significant digits that reads back as the same double."""
    if signbit(value):
        p = write_byte(p, c'-')
    value = fabs(value)
    if value < 1e15 and value == <double><int64_t>value:
        return write_integer(p, <int64_t>value)
    if not 1e-300 < value < 1e300:
        return write_with_python(p, value)

    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    cdef int log2 = <int>(bits >> 52) - 1023
    cdef int scale = 17 - <int>floor(log2 * 0.30102999566398120)
    cdef const Power* power = &POWERS[scale + MAX_POWER]
    # value * 10**scale, which lies between 1e17 and 2e18.
    cdef uint64_t scaled = multiply_high((bits << 11) | (<uint64_t>1 << 63), power.high)
    scaled >>= 62 - log2 - power.log2
    if scaled >= TENS[18]:
        scaled //= 10
        scale -= 1

    cdef uint64_t digits
    cdef double read_back
    cdef int dropped
    for dropped in range(3, 0, -1):
        digits = (scaled + TENS[dropped] // 2) // TENS[dropped]
        if nearest_double(digits, dropped - scale, &read_back) and read_back == value:
            return write_decimal(p, digits, dropped - scale)
    return write_with_python(p, value)


def format_rows(
    const double[::1] labels not None,
    const int64_t[::1] qids,
    const int64_t[::1] row_ends not None,
    const int64_t[::1] indices not None,
    const double[::1] values not None,
):
    """One line a row, with the indices as given. `qids` may be None."""
    cdef Py_ssize_t n_rows = labels.shape[0], n_entries = values.shape[0], row, entry = 0
    cdef bint has_qids = qids is not None
    if (
        row_ends.shape[0] != n_rows
        or indices.shape[0] != n_entries
        or (has_qids and qids.shape[0] != n_rows)
    ):
        raise ValueError("The arrays differ in length.")
    cdef char* text = <char*>PyMem_Malloc(
        <object>n_rows * ROW_BYTES + <object>n_entries * ENTRY_BYTES
    )
    if text == NULL:
        raise MemoryError
    cdef char* p = text
    try:
        with nogil:
            for row in range(n_rows):
                p = write_double(p, labels[row])
                if has_qids:
                    memcpy(p, b" qid:", 5)
                    p = write_integer(p + 5, qids[row])
                while entry < row_ends[row] and entry < n_entries:
                    p = write_integer(write_byte(p, c' '), indices[entry])
                    p = write_double(write_byte(p, c':'), values[entry])
                    entry += 1
                    if entry & CHECKPOINT_MASK == 0:
                        with gil:
                            PyErr_CheckSignals()
                p = write_byte(p, c'\n')
        return text[: p - text]
    finally:
        PyMem_Free(text)
