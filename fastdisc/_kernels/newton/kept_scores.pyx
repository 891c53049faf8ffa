# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Logistic or softmax regression on rows whose scores are kept between calls, for Newton's method.

A row of Z is [row - centre, 1]. On a move from the point x along d, the scores are Z x + t Z d, so
once both products are kept, a trial at any length t reads no rows.

A point has a row for each output, and the intercept last. The loops are in kept_scores.h,
and the two included files find the steps.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "newton/kept_scores.h" nogil:
    enum:
        TILE, LANES, BLOCK_WIDTH, MOST_TASKS

    ctypedef struct Pairs:
        const uint32_t* halves
        int64_t first, count, n_unpaired

    ctypedef struct Problem:
        const int64_t* rows
        int64_t n_rows, n_numbers, is_single, n_sparse, n_block, stride, n_outputs, n_classes
        const void* numbers
        const double* centre
        const uint32_t* indices
        const double* data
        const uint64_t* indptr
        Pairs pairs
        const double* labels
        const double* weight
        double* scores
        double* changes
        double* lengths
        double* chances
        double* factors
        const double* pulls
        double* curvatures

    ctypedef struct Sweep:
        double taken, length, damping, value, slope
        int64_t is_new
        const double* direction
        const double* inverse_diagonal
        double* gradient
        double* diagonal
        double* spare

    ctypedef struct Crew:
        pass

    void hire(Crew*, int64_t)
    void dismiss(Crew*)
    void share_out(Crew*, void (*)(void*, int64_t) noexcept nogil, void*, int64_t)

    void add_row(double, const double*, int64_t, double*)
    void set_products(const double*, const double*, int64_t, double*)
    void set_inverse_sums(const double*, const double*, int64_t, double*)
    void scale_and_add(const double*, double, int64_t, double*)
    double dot(const double*, const double*, int64_t)
    double weighted_squares(const double*, const double*, int64_t)
    double solve_factored(const double*, int64_t, double*)

    void set_pairs(Pairs, double*)
    void add_to_halves(Pairs, double*)
    void add_products(
        const Problem*, int64_t, int64_t, const double*, const double*, double*, double*
    )
    void sweep_tiles(const Problem*, int64_t, int64_t, Sweep*)


cdef inline int64_t whole_lines(int64_t count) noexcept:
    return (count + 7) // 8 * 8


cdef void sweep_task(void* scores, int64_t task) noexcept nogil:
    (<KeptScores>scores).sweep_rows(task)


cdef class KeptScores:
    """Of `Entries` whose indices and columns are known to be at most len(penalty) - 1.

    `n_tasks` are those of a pass and of a sample. Up to `n_threads` share them, until `close`.
    A sample holds at most `most_terms`. The first trial is at the point x.

    With `keeps_curvatures`, `pairs` may be the halves of further codes, as in tables/codes.pyx, and
    the number of slots before they were paired.
    """

    #: At the last trial: its length along the move, the objective, and its slope there.
    cdef readonly double length, value, slope
    cdef readonly int64_t n_rows_read
    #: Sweeps with a gradient until the lengths are new: the first sums the diagonal.
    cdef public int64_t sweeps_to_lengths
    #: With `keeps_curvatures`, a row's curvature gains this times its squared error.
    cdef public double damping

    cdef Problem p
    cdef Crew crew
    cdef Sweep request
    cdef list arrays
    #: The memory of every array below, and its first cache line.
    cdef object floats
    cdef double* memory
    cdef int64_t n_used
    cdef int64_t n_tiles, width, n_free, n_sweepers, n_drawers, most_terms
    cdef int64_t sums_size, sweep_size
    #: The width of a sample's matrices: the first columns, and the intercept. It is all of them
    #: unless a subclass that `keeps_curvatures` has set it before this class's `__init__`.
    cdef int64_t block
    cdef bint has_gradient, keeps_curvatures
    cdef const int64_t* columns
    cdef const double* penalty
    cdef const double* slackness
    cdef double* sweep_rooms
    # Points, and two vectors in the order of `Sweep`.
    cdef double* origin
    cdef double* direction
    cdef double* step
    cdef double* gradient
    cdef double* spare
    cdef double* slopes
    cdef double* squares
    cdef double* inverse_squares
    cdef double* split_direction
    cdef double* inverse_diagonal

    def __init__(
        self, X, targets, centre, penalty, x, bint fit_intercept, int64_t most_terms, n_tasks,
        int64_t n_threads, pairs=None,
    ):
        if self.arrays is not None:
            raise RuntimeError("These scores are in use.")
        cdef Problem* p = &self.p
        y, weight, offset, shares = targets
        cdef int64_t i, n_rows = len(X.rows), n_held = len(X.numbers)
        p.n_outputs, self.width = x.shape
        p.n_rows, p.n_classes, p.n_numbers = n_rows, max(p.n_outputs, 2), len(centre)
        self.n_sweepers, self.n_drawers = n_tasks
        self.block = self.block if self.keeps_curvatures else self.width
        if not (
            0 < n_rows == len(y) == len(weight)
            and all([own is None or own.shape == (n_rows, len(x)) for own in (offset, shares)])
            and max(self.n_sweepers, self.n_drawers) <= MOST_TASKS
            and max(X.columns.tolist(), default=-1) < self.block - 1 < self.width
            and (p.n_outputs == 1 or not self.keeps_curvatures)
            and 0 < min(p.n_outputs, self.n_sweepers, self.n_drawers, most_terms)
            and len(X.columns) == X.numbers.shape[1] == p.n_numbers < self.width == len(penalty)
            and len(X.data) in (0, len(X.indices))
            and (len(X.indptr) == n_held + 1 or len(X.indices) == n_held * X.stride)
        ):
            raise ValueError("The arrays differ in length.")
        self.arrays, self.most_terms = [], most_terms
        hire(&self.crew, min(n_threads, max(self.n_sweepers, self.n_drawers)))
        self.n_tiles, self.n_free = (n_rows + TILE - 1) // TILE, self.block - 1 + fit_intercept
        p.is_single, p.stride = X.numbers.dtype == np.float32, X.stride
        if len(X.indices):
            p.n_sparse, p.n_block = self.width, self.block
        p.rows = <const int64_t*>self.kept(X.rows, np.int64)
        p.numbers = self.kept(X.numbers, np.float32 if p.is_single else float)
        p.centre = <const double*>self.kept(centre, float)
        p.indices = <const uint32_t*>self.kept(X.indices, np.uint32)
        p.data = <const double*>self.kept(X.data, float)
        p.indptr = <const uint64_t*>self.kept(X.indptr, np.uint64)
        p.pairs = Pairs(NULL, self.width, 0, p.stride)
        if pairs is not None and len(pairs[0]):
            self.keep_pairs(pairs[0], pairs[1])
        self.penalty = <const double*>self.kept(penalty, float)
        self.slackness = <const double*>self.kept(1 / np.maximum(penalty, 1e-200), float)
        self.columns = <const int64_t*>self.kept([*X.columns.tolist(), self.width - 1], np.int64)
        self.allocate(shares is not None)
        cdef const int64_t* labels = <const int64_t*>self.kept(y, np.int64)
        for i in range(n_rows):
            if not (0 <= p.rows[i] < n_held and 0 <= labels[i] < p.n_classes):
                raise ValueError("A position or a label is out of range.")
            (<double*>p.labels)[i] = labels[i] if p.n_outputs > 1 else 1 - labels[i]
        self.arrays.pop()
        memcpy(<double*>p.weight, self.kept(weight, float), n_rows * sizeof(double))
        memcpy(self.step, self.kept(x, float), p.n_outputs * self.width * sizeof(double))
        if offset is not None:
            self.fill_tiles(offset, p.scores)
        if shares is not None:
            is_label = y[:, None] == np.arange(p.n_classes - p.n_outputs, p.n_classes)
            self.fill_tiles((is_label - shares) * weight[:, None], <double*>p.pulls)
        self.sweeps_to_lengths = 2
        self.turn(True)
        self.sweep(False, False, False, True)

    cdef keep_pairs(self, halves, uint32_t n_unpaired):
        cdef Problem* p = &self.p
        cdef int64_t at, count = halves.size // 2
        cdef const uint32_t* held = <const uint32_t*>self.kept(halves, np.uint32)
        if not self.keeps_curvatures or p.data or p.indptr or n_unpaired < p.stride:
            raise ValueError("Only a table's codes can be paired.")
        for at in range(2 * count):
            if held[at] >= self.width + at // 2:
                raise ValueError("A code is out of range.")
        p.pairs, p.n_sparse = Pairs(held, self.width, count, n_unpaired), self.width + count

    def close(self):
        with nogil:
            dismiss(&self.crew)

    def __dealloc__(self):
        dismiss(&self.crew)

    cdef fill_tiles(self, by_row, double* into):
        cdef const double* values = <const double*>self.kept(by_row, float)
        cdef int64_t i, k, n_outputs = self.p.n_outputs
        for i in range(self.p.n_rows):
            for k in range(n_outputs):
                into[(i // TILE * n_outputs + k) * TILE + i % TILE] = values[i * n_outputs + k]
        self.arrays.pop()

    cdef void* kept(self, array, dtype) except? NULL:
        array = np.ascontiguousarray(array, dtype).ravel()
        self.arrays.append(array if array.flags.aligned else array.copy())
        cdef const unsigned char[::1] memory = self.arrays[len(self.arrays) - 1].view(np.uint8)
        return <void*>&memory[0] if len(memory) else NULL

    cdef allocate(self, bint has_shares):
        """All at once, as the system then charges far less for each page."""
        self.lay_out(has_shares)
        self.floats, self.n_used = np.zeros(self.n_used + 8), 0
        self.memory = <double*>((<size_t>self.kept(self.floats, float) + 63) // 64 * 64)
        self.lay_out(has_shares)

    cdef double* room(self, int64_t count) noexcept:
        """From the start of a cache line. Before there is any memory, this only counts."""
        self.n_used += whole_lines(count)
        return self.memory + self.n_used - whole_lines(count) if self.memory else NULL

    cdef as_array(self, const double* start, int64_t count):
        return self.floats[start - <double*>self.kept(self.floats, float) :][:count]

    cdef lay_out(self, bint has_shares):
        cdef Problem* p = &self.p
        cdef int64_t height = self.n_tiles * TILE, n_scores = p.n_outputs * height
        cdef int64_t n_dense = p.n_numbers + 1
        p.labels, p.weight = self.room(height), self.room(height)
        p.scores, p.changes = self.room(n_scores), self.room(n_scores)
        p.lengths = self.room(n_scores)
        p.chances, p.factors = self.room(p.n_classes * height), self.room(p.n_classes * height)
        p.pulls = self.room(n_scores) if has_shares else NULL

        cdef int64_t size = p.n_outputs * (n_dense + self.width)
        self.origin, self.direction, self.step = self.room(size), self.room(size), self.room(size)
        self.gradient, self.slopes, self.spare = self.room(size), self.room(size), self.room(size)
        self.squares, self.inverse_squares = self.room(size), self.room(size)
        size += p.pairs.count
        self.split_direction, self.inverse_diagonal = self.room(size), self.room(size)

        # A sweep's task has its value and slope, two sets of sums, and spare room.
        self.sums_size = whole_lines(p.n_outputs * (LANES * n_dense + p.n_sparse))
        self.sweep_size = 8 + 2 * self.sums_size + (p.n_outputs + n_dense) * TILE
        self.sweep_rooms = self.room(self.n_sweepers * self.sweep_size)

    cdef copied(self, const double* point):
        return np.array(<const double[: self.p.n_outputs, : self.width]>point)

    def last_gradient(self):
        return self.copied(self.gradient)

    def set_step(self, step):
        """In place of `aim`."""
        if step.shape != (self.p.n_outputs, self.width):
            raise ValueError("The arrays differ in length.")
        memcpy(self.step, self.kept(step, float), step.size * sizeof(double))
        self.arrays.pop()

    def point(self, bint adds_step):
        """The last trial's, perhaps plus the step from `aim`."""
        cdef int64_t at
        x = np.empty((self.p.n_outputs, self.width))
        cdef double[::1] flat = x.reshape(-1)
        for at in range(len(flat)):
            flat[at] = self.origin[at] + self.length * self.direction[at]
            flat[at] += self.step[at] if adds_step else 0
        return x

    def turn(self, bint with_gradient):
        """Begins a move from the last trial along the step from `aim`, and tries a length of 1."""
        cdef int64_t at
        for at in range(self.p.n_outputs * self.width):
            self.origin[at] += self.length * self.direction[at]
            self.direction[at] = self.step[at]
        self.split(self.direction, self.split_direction)
        self.request.taken, self.length = self.length, 1
        self.sweep(True, True, with_gradient, with_gradient)

    def try_length(self, double length):
        self.length = length
        self.sweep(False, True, False, False)

    def find_gradient(self):
        if not self.has_gradient:
            self.sweep(False, False, True, True)

    cdef sweep(self, bint turns, bint is_new, bint with_gradient, bint may_measure):
        cdef int64_t task, stage = self.sweeps_to_lengths if may_measure else 0
        cdef Sweep* s = &self.request
        cdef double* sums = self.sweep_rooms
        cdef bint with_diagonal = stage == 2 or (self.keeps_curvatures and with_gradient)
        s.length, s.damping, s.is_new = self.length, self.damping, is_new
        s.direction = self.split_direction if turns else NULL
        s.gradient = sums + 8 if with_gradient else NULL
        s.diagonal = sums + 8 + self.sums_size if with_diagonal else NULL
        s.inverse_diagonal = self.inverse_diagonal if stage == 1 else NULL
        if stage == 1:
            self.prepare_lengths()
        with nogil:
            share_out(&self.crew, sweep_task, <void*>self, self.n_sweepers)
        self.n_rows_read += self.p.n_rows * (turns or may_measure)
        self.sweeps_to_lengths -= stage > 0
        if is_new:
            self.value, self.slope, self.has_gradient = 0, 0, False
            for task in range(self.n_sweepers):
                self.value += sums[task * self.sweep_size]
                self.slope += sums[task * self.sweep_size + 1]
        if with_gradient:
            self.join(s.gradient, self.gradient)
            self.has_gradient = True
        if is_new or with_gradient:
            self.add_penalty(is_new, with_gradient)
        if with_diagonal:
            self.join(s.diagonal, self.squares)
            self.invert_diagonal()

    cdef void add_penalty(self, bint to_value, bint to_gradient) noexcept:
        cdef int64_t k, at, width = self.width
        cdef double* x = self.spare
        for k in range(self.p.n_outputs):
            at = k * width
            memcpy(x, self.origin + at, width * sizeof(double))
            add_row(self.length, self.direction + at, width, x)
            set_products(self.penalty, x, width, self.slopes)
            if to_value:
                self.value += dot(self.slopes, x, width) / 2
                self.slope += dot(self.slopes, self.direction + at, width)
            if to_gradient:
                add_row(1, self.slopes, width, self.gradient + at)

    cdef void invert_diagonal(self) noexcept:
        cdef int64_t k, at, width = self.width
        for k in range(self.p.n_outputs):
            at = k * width
            set_inverse_sums(self.squares + at, self.penalty, width, self.inverse_squares + at)

    cdef void prepare_lengths(self) noexcept:
        """A row's length counts only the columns of the block."""
        cdef int64_t width = self.width
        memcpy(self.spare, self.inverse_squares, self.p.n_outputs * width * sizeof(double))
        memset(self.spare + self.block - 1, 0, (width - self.block) * sizeof(double))
        self.split(self.spare, self.inverse_diagonal)

    cdef int64_t n_summed(self) noexcept nogil:
        """Of a task's room, in this sweep."""
        return 8 + self.sums_size * (2 if self.request.diagonal else 1 if self.request.gradient else 0)

    cdef void sweep_rows(self, int64_t task) noexcept nogil:
        cdef int64_t shift = task * self.sweep_size, count = self.n_sweepers, n_tiles = self.n_tiles
        cdef double* room = self.sweep_rooms + shift
        cdef Sweep s = self.request
        s.gradient = s.gradient + shift if s.gradient else NULL
        s.diagonal = s.diagonal + shift if s.diagonal else NULL
        s.spare = room + 8 + 2 * self.sums_size
        memset(room, 0, self.n_summed() * sizeof(double))
        sweep_tiles(&self.p, n_tiles * task // count, n_tiles * (task + 1) // count, &s)
        room[0], room[1] = s.value, s.slope
        self.unpair(s.gradient)
        self.unpair(s.diagonal)

    cdef void unpair(self, double* sums) noexcept nogil:
        cdef int64_t k, n_lanes = LANES * (self.p.n_numbers + 1)
        for k in range(self.p.n_outputs if sums else 0):
            add_to_halves(self.p.pairs, sums + k * (n_lanes + self.p.n_sparse) + n_lanes)

    cdef void split(self, const double* point, double* into) noexcept:
        """In the order of `Sweep`. The intercept's sparse index is for no column, and stays 0."""
        cdef int64_t j, k, n_dense = self.p.n_numbers + 1, n_sparse = self.p.n_sparse
        for k in range(self.p.n_outputs):
            for j in range(n_dense):
                into[j] = point[k * self.width + self.columns[j]]
            if n_sparse:
                memcpy(into + n_dense, point + k * self.width, (self.width - 1) * sizeof(double))
                set_pairs(self.p.pairs, into + n_dense)
            into += n_dense + n_sparse

    cdef void join(self, const double* first_sums, double* into) noexcept:
        """Adds up the tasks' sums, in the order of a point."""
        cdef int64_t j, k, task, n_lanes = LANES * (self.p.n_numbers + 1), width = self.width
        cdef const double* sums
        memset(into, 0, self.p.n_outputs * width * sizeof(double))
        for task in range(self.n_sweepers):
            for k in range(self.p.n_outputs):
                sums = first_sums + task * self.sweep_size + k * (n_lanes + self.p.n_sparse)
                add_row(1, sums + n_lanes, min(self.p.n_sparse, width - 1), into + k * width)
                for j in range(n_lanes):
                    into[k * width + self.columns[j // LANES]] += sums[j]

    def gap_bound(self):
        """The penalty's, at the last trial."""
        cdef int64_t k, width = self.width
        cdef double total = 0
        for k in range(self.p.n_outputs):
            total += weighted_squares(self.slackness, self.gradient + k * width, width - 1)
        return total / 2


include "sampled_scores.pxi"
include "level_scores.pxi"
