# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Parses whole lines of svmlight text, `label [qid:id] index:value ... [# comment]`, to CSR arrays.

It takes two passes: `count` sizes the arrays, and `Parser.parse` fills them.
"""

from libc.stdint cimport int32_t
from libc.string cimport memchr, memcmp

include "numbers.pxi"

ctypedef fused Index:
    int32_t
    int64_t

ctypedef fused Value:
    float
    double

cpdef enum Fault:
    NONE
    BAD_LABEL
    BAD_QID
    MISSING_QID
    BAD_ENTRY
    INDEX_OUT_OF_RANGE
    REPEATED_INDEX
    NARROW_INDICES
    NO_ROOM

cdef enum:
    CHECKPOINT_MASK = (1 << 18) - 1


cdef inline bint is_blank(unsigned char byte) noexcept nogil:
    return byte == c' ' or byte == c'\t'


cdef inline bint is_line_end(unsigned char byte) noexcept nogil:
    return byte == c'\n' or byte == c'\r'


cdef inline bint ends_row(Cursor p, Cursor end) noexcept nogil:
    return p == end or is_line_end(p[0]) or p[0] == c'#'


cdef inline bint ends_token(Cursor p, Cursor end) noexcept nogil:
    return p == end or is_blank(p[0]) or ends_row(p, end)


cdef inline bint starts_qid(Cursor p, Cursor end) noexcept nogil:
    return end - p >= 4 and memcmp(p, b"qid:", 4) == 0


cdef inline Cursor skip_blanks(Cursor p, Cursor end) noexcept nogil:
    while p < end and is_blank(p[0]):
        p += 1
    return p


cdef inline Cursor next_line(Cursor p, Cursor end) noexcept nogil:
    while p < end and not is_line_end(p[0]):
        p += 1
    if end - p >= 2 and p[0] == c'\r' and p[1] == c'\n':
        return p + 2
    return p + (p < end)


cdef inline Cursor find(Cursor p, Cursor end, unsigned char byte) noexcept nogil:
    cdef Cursor found = <Cursor>memchr(p, byte, end - p)
    return end if found == NULL else found


cdef inline Py_ssize_t count_colons(Cursor p, Cursor end) noexcept nogil:
    cdef Py_ssize_t i, length, total = 0
    cdef unsigned char subtotal  # one byte, so that the loop vectorises at full width
    while p < end:
        length = min(end - p, 224)
        subtotal = 0
        for i in range(length):
            subtotal += p[i] == c':'
        total += subtotal
        p += length
    return total


def count(const unsigned char[::1] text not None):
    """The lines, rows and entries of valid text; of other text, no fewer than `parse` stores."""
    if text.shape[0] == 0:
        return 0, 0, 0
    cdef Py_ssize_t n_lines = 0, n_rows = 0, n_entries = 0
    cdef Cursor p = &text[0], end = p + text.shape[0], row_end
    cdef Cursor line_feed = p, carriage_return = p, comment = p
    with nogil:
        while p < end:
            # A search's result is reused until p passes it. Otherwise a byte that never occurs
            # would take quadratic time.
            if line_feed <= p:
                line_feed = find(p, end, c'\n')
            if carriage_return <= p:
                carriage_return = find(p, end, c'\r')
            if comment <= p:
                comment = find(p, end, c'#')
            row_end = min(line_feed, carriage_return, comment)
            p = skip_blanks(p, row_end)
            if p < row_end:
                while p < row_end and not is_blank(p[0]):
                    p += 1
                p = skip_blanks(p, row_end)
                n_entries += count_colons(p, row_end) - starts_qid(p, row_end)
                n_rows += 1
            p = next_line(min(line_feed, carriage_return), end)
            n_lines += 1
    return n_lines, n_rows, n_entries


cdef inline void sift_down(
    Index* indices, Value* values, Py_ssize_t parent, Py_ssize_t size
) noexcept nogil:
    cdef Index index = indices[parent]
    cdef Value value = values[parent]
    cdef Py_ssize_t child = 2 * parent + 1
    while child < size:
        if child + 1 < size:
            child += indices[child + 1] > indices[child]
        if indices[child] <= index:
            break
        indices[parent], values[parent] = indices[child], values[child]
        parent, child = child, 2 * child + 1
    indices[parent], values[parent] = index, value


cdef class Parser:
    """Parses one piece of text, and then tells what it met. Lines count from 0."""

    cdef bint needs_qid
    cdef uint64_t lowest_allowed, highest_allowed
    cdef object checkpoint
    cdef readonly bint saw_zero
    cdef readonly int64_t highest_index, highest_index_line
    # Where a fault lies: its line, the offsets of that line and of the token, and the index.
    cdef readonly Py_ssize_t line, line_start, token_start
    cdef readonly uint64_t bad_index

    def __init__(self, bint needs_qid, uint64_t lowest, uint64_t highest, checkpoint):
        self.needs_qid = needs_qid
        self.lowest_allowed = lowest
        self.highest_allowed = min(highest, <uint64_t>INT64_MAX)
        self.checkpoint = checkpoint

    cdef int pause(self) except -1 with gil:
        """Runs Python code now and then, so that even one huge row can be interrupted."""
        self.checkpoint()
        return 0

    def parse(
        self,
        const unsigned char[::1] text not None,
        double[::1] labels not None,
        int64_t[::1] qids not None,
        int64_t[::1] row_ends not None,
        Index[::1] indices not None,
        Value[::1] values not None,
    ):
        """Fills the arrays, with indices as written but sorted, as far as the first fault."""
        cdef Output output = Output(
            &labels[0], &qids[0], &row_ends[0],
            min(labels.shape[0], qids.shape[0], row_ends.shape[0]),
            min(indices.shape[0], values.shape[0]),
        )
        cdef int fault = NONE
        self.saw_zero, self.highest_index, self.line = False, -1, 0
        if text.shape[0]:
            with nogil:
                fault = parse_lines(
                    self, &text[0], &text[0] + text.shape[0], output, &indices[0], &values[0]
                )
        return Fault(fault)


cdef struct Output:
    double* labels
    int64_t* qids
    int64_t* row_ends
    Py_ssize_t max_rows
    Py_ssize_t max_entries


cdef int sort_row(Parser parser, Index* indices, Value* values, Py_ssize_t size) except -1 nogil:
    """Heapsort: in place, and never quadratic."""
    cdef Py_ssize_t i
    for i in range(size // 2 - 1, -1, -1):
        sift_down(indices, values, i, size)
    for i in range(size - 1, 0, -1):
        indices[0], indices[i] = indices[i], indices[0]
        values[0], values[i] = values[i], values[0]
        sift_down(indices, values, 0, i)
        if i & CHECKPOINT_MASK == 0:
            parser.pause()
    for i in range(1, size):
        if indices[i] == indices[i - 1]:
            parser.bad_index = indices[i]
            return REPEATED_INDEX
    return NONE


cdef int parse_lines(
    Parser parser, Cursor text, Cursor end, Output output, Index* indices, Value* values
) except -1 nogil:
    cdef Cursor p = text
    cdef Py_ssize_t row = 0, n_entries = 0, first
    cdef uint64_t index
    cdef int64_t previous
    cdef double value
    cdef bint ascending
    cdef int fault

    while p < end:
        parser.line_start = p - text
        p = skip_blanks(p, end)
        if ends_row(p, end):
            p = next_line(p, end)
            parser.line += 1
            continue
        parser.token_start = p - text
        if row == output.max_rows:
            return NO_ROOM
        p = read_double(p, end, &output.labels[row])
        if p == NULL or not ends_token(p, end):
            return BAD_LABEL

        p = skip_blanks(p, end)
        parser.token_start = p - text
        if starts_qid(p, end):
            p = read_int64(p + 4, end, &output.qids[row])
            if p == NULL or not ends_token(p, end):
                return BAD_QID
            p = skip_blanks(p, end)
        elif parser.needs_qid:
            return MISSING_QID

        first, previous, ascending = n_entries, -1, True
        while not ends_row(p, end):
            parser.token_start = p - text
            p = read_unsigned(p, end, &index)
            if p == NULL or p == end or p[0] != c':':
                return BAD_ENTRY
            p = read_double(p + 1, end, &value)
            if p == NULL or not ends_token(p, end):
                return BAD_ENTRY
            if index < parser.lowest_allowed or index > parser.highest_allowed:
                parser.bad_index = index
                return INDEX_OUT_OF_RANGE
            if Index is int32_t and index >> 31:
                return NARROW_INDICES
            if n_entries == output.max_entries:
                return NO_ROOM
            indices[n_entries], values[n_entries] = <Index>index, <Value>value
            n_entries += 1
            ascending &= <int64_t>index > previous
            previous = <int64_t>index
            if n_entries & CHECKPOINT_MASK == 0:
                parser.pause()
            p = skip_blanks(p, end)

        if not ascending:
            fault = sort_row(parser, indices + first, values + first, n_entries - first)
            if fault != NONE:
                return fault
        if n_entries > first:
            parser.saw_zero |= indices[first] == 0
            if indices[n_entries - 1] > parser.highest_index:
                parser.highest_index = indices[n_entries - 1]
                parser.highest_index_line = parser.line
        output.row_ends[row] = n_entries
        row += 1
        p = next_line(p, end)
        parser.line += 1
    return NONE
