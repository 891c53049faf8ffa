# Part of kept_scores.pyx: Newton's step from the factor of a sampled Hessian.

from scipy.linalg.lapack import dpotrf

cdef extern from "newton/hessian_terms.h" nogil:
    ctypedef struct Term:
        int64_t row, pair
        double weight, curvature

    double rate_for(const Problem*, double, double, double, double*)
    int64_t draw_terms(
        const Problem*, int64_t, int64_t, const double*, double, uint64_t, Term*, int64_t
    )
    void add_terms(
        const Problem*, const Term*, const int64_t*, int64_t, int64_t,
        double*, double*, double*, double*,
    )

TERM = np.dtype([("row", np.int64), ("pair", np.int64), ("weight", float), ("curvature", float)])
# A squared pivot below this share of its diagonal is mostly rounding error.
cdef double LEAST_PIVOT = 1e-11


cdef void draw_task(void* scores, int64_t task) noexcept nogil:
    (<SampledScores>scores).draw_rows(task)


cdef class SampledScores(KeptScores):
    """The Hessian has a term weight * f_a f_b z z' for each row z and pair of classes.

    The factors f are probabilities. A sample draws terms with chances in proportion to that
    curvature times the row's squared *length*, the sum of z^2 over the Hessian's diagonal.
    """

    #: The last sample's matrix for each pair of classes.
    cdef readonly object grams

    cdef object terms, matrix
    cdef int64_t padded, held, rows_size, gram_size, draw_size
    cdef double rate
    cdef uint64_t seed
    cdef Term* drawn
    cdef int64_t* n_drawn
    cdef double* sizes
    cdef double* draw_rooms
    cdef double* matrices
    cdef double* lower

    cdef allocate(self, bint has_shares):
        KeptScores.allocate(self, has_shares)
        n_classes, block = self.p.n_classes, self.block
        size, n_pairs = (n_classes - 1) * self.n_free, n_classes * (n_classes - 1) // 2
        self.grams = self.as_array(self.matrices, n_pairs * block * block).reshape(-1, block, block)
        self.matrix = self.as_array(self.lower, size * size).reshape(size, size)
        self.terms = np.empty((self.n_drawers, self.most_terms), TERM)
        self.drawn = <Term*>self.kept(self.terms, TERM)

    cdef lay_out(self, bint has_shares):
        KeptScores.lay_out(self, has_shares)
        cdef Problem* p = &self.p
        cdef int64_t size, n_pairs = p.n_classes * (p.n_classes - 1) // 2
        self.sizes = self.room(self.n_tiles * TILE)
        # A sample's task has spare rows, the parts of `add_terms`, and its terms' order by pair.
        self.padded = (p.n_numbers // BLOCK_WIDTH + 1) * BLOCK_WIDTH
        self.rows_size = whole_lines(TILE * self.padded + 2 * p.pairs.n_unpaired)
        self.gram_size = (self.padded + p.n_block) * self.padded + p.n_block * p.n_block
        size = self.rows_size + self.gram_size + self.most_terms + n_pairs + 2
        self.draw_size = whole_lines(size)
        self.draw_rooms = self.room(self.n_drawers * self.draw_size)
        self.n_drawn = <int64_t*>self.room(self.n_drawers)
        self.matrices = self.room(self.n_drawers * n_pairs * self.block * self.block)
        size = (p.n_classes - 1) * self.n_free
        self.lower = self.room(size * size)

    def sample(self, double count, uint64_t seed, double memory, double least_own):
        """Sets `grams` from about `count` terms at the last trial, or from all if it is infinite.

        A factor keeps the share `memory` of its last value, and the label's is `least_own` or more.
        """
        cdef int64_t task, size = self.grams.size
        self.seed = seed
        with nogil:
            self.rate = rate_for(&self.p, count, memory, least_own, self.sizes)
            share_out(&self.crew, draw_task, <void*>self, self.n_drawers)
        for task in range(self.n_drawers):
            if task:
                add_row(1, self.matrices + task * size, size, self.matrices)
            self.n_rows_read += min(self.n_drawn[task], self.p.n_rows // self.n_drawers)

    def sampled_terms(self):
        """In the order of their rows."""
        return np.concatenate([own[: self.n_drawn[task]] for task, own in enumerate(self.terms)])

    def largest_move(self):
        """The most by which the last move changed the gap between the scores of a term's row."""
        cdef int64_t task, at, k, row, n_outputs = self.p.n_outputs
        cdef double highest, lowest, change, largest = 0
        for task in range(self.n_drawers):
            for at in range(self.n_drawn[task]):
                row = self.drawn[task * self.most_terms + at].row
                highest = -INFINITY if n_outputs > 1 else 0
                lowest = -highest
                for k in range(n_outputs):
                    change = self.p.changes[(row // TILE * n_outputs + k) * TILE + row % TILE]
                    if n_outputs == 1 or self.is_in_doubt(row, k):
                        highest, lowest = max(highest, change), min(lowest, change)
                largest = max(largest, highest - lowest)
        return self.length * largest

    cdef bint is_in_doubt(self, int64_t row, int64_t k) noexcept:
        return self.p.factors[(row // TILE * self.p.n_classes + k) * TILE + row % TILE] > 1e-6

    cdef void draw_rows(self, int64_t task) noexcept nogil:
        cdef const Problem* p = &self.p
        cdef int64_t at, pair, count, n_pairs = p.n_classes * (p.n_classes - 1) // 2
        cdef int64_t first = self.n_tiles * task // self.n_drawers, cells = self.block * self.block
        cdef int64_t end = self.n_tiles * (task + 1) // self.n_drawers
        cdef Term* terms = self.drawn + task * self.most_terms
        cdef double* spare = self.draw_rooms + task * self.draw_size
        cdef double* dense = spare + self.rows_size
        cdef double* mixed = dense + self.padded * self.padded
        cdef int64_t* order = <int64_t*>(dense + self.gram_size)
        cdef int64_t* starts = order + self.most_terms
        count = draw_terms(p, first, end, self.sizes, self.rate, self.seed, terms, self.most_terms)
        self.n_drawn[task] = count
        memset(starts, 0, (n_pairs + 2) * sizeof(int64_t))
        for at in range(count):
            starts[terms[at].pair + 2] += 1
        for pair in range(n_pairs):
            starts[pair + 2] += starts[pair + 1]
        for at in range(count):
            order[starts[terms[at].pair + 1]] = at
            starts[terms[at].pair + 1] += 1
        for pair in range(n_pairs):
            memset(dense, 0, self.gram_size * sizeof(double))
            add_terms(
                p, terms, order + starts[pair], starts[pair + 1] - starts[pair], self.padded,
                spare, dense, mixed, mixed + p.n_block * self.padded,
            )
            self.assemble(dense, self.matrices + (task * n_pairs + pair) * cells)

    cdef void assemble(self, const double* dense, double* matrix) noexcept nogil:
        """From the three parts of `add_terms`, which lie one after another."""
        cdef int64_t a, b, i, j, size = self.block, width = self.padded, n_sparse = self.p.n_block
        cdef const double* mixed = dense + width * width
        cdef const double* sparse = mixed + n_sparse * width
        for a in range(n_sparse - 1):
            for b in range(n_sparse - 1):
                matrix[a * size + b] = sparse[a * n_sparse + b] + sparse[b * n_sparse + a]
        for a in range(self.p.n_numbers + 1):
            i = min(self.columns[a], size - 1)
            for b in range(n_sparse - 1):
                matrix[i * size + b] = matrix[b * size + i] = mixed[b * width + a]
        for a in range(self.p.n_numbers + 1):
            for b in range(a + 1):
                i, j = min(self.columns[a], size - 1), min(self.columns[b], size - 1)
                matrix[i * size + j] = matrix[j * size + i] = dense[a * width + b]

    def factorise(self):
        """The Hessian from `grams` and the penalty. False if it is too near singular.

        Adding a constant to every class's weight changes no probability, so the best-known class
        is held at 0. The penalty is then that of the weights less their mean over the classes.
        """
        cdef int64_t a, b, i, first, second, n_classes = self.p.n_classes, n_free = self.n_free
        cdef int64_t size = (n_classes - 1) * n_free, cells = self.block * self.block
        cdef double ridge, pivot, share = 1.0 / n_classes if n_classes > 2 else 1.0
        cdef const double* gram = self.matrices
        cdef const double* row
        self.held = self.best_known_class()
        memset(self.lower, 0, size * size * sizeof(double))
        for a in range(n_classes):
            for b in range(a + 1, n_classes):
                first, second = (a - (a > self.held)) * n_free, (b - (b > self.held)) * n_free
                for i in range(n_free):
                    row = gram + i * self.block
                    ridge = share * self.penalty[i] if i < self.block - 1 else 0
                    if a != self.held:
                        self.add_block_row(1, row, ridge, i, first, first)
                    if b != self.held:
                        self.add_block_row(1, row, ridge, i, second, second)
                    if a != self.held and b != self.held:
                        self.add_block_row(-1, row, ridge, i, second, first)
                gram += cells
        for i in range(size):
            self.spare[i] = LEAST_PIVOT * self.lower[i * size + i]
        factor, has_failed = dpotrf(self.matrix.T, 0, 0, 1)
        self.matrix.T[:] = factor  # nothing moves if LAPACK worked in place
        for i in range(size):
            pivot = self.lower[i * size + i]
            if has_failed or not pivot * pivot > self.spare[i]:
                return False
        return True

    cdef void add_block_row(
        self, double sign, const double* row, double ridge, int64_t i, int64_t top, int64_t left
    ) noexcept:
        cdef double* sums = self.lower + (top + i) * (self.p.n_classes - 1) * self.n_free + left
        add_row(sign, row, self.n_free, sums)
        sums[i] += sign * ridge

    cdef int64_t best_known_class(self) noexcept:
        """The one whose intercept has the most curvature; or with one output, that without any."""
        cdef int64_t a, b, best = 0, n_classes = self.p.n_classes, cells = self.block * self.block
        cdef const double* corner = self.matrices + cells - 1
        if self.p.n_outputs == 1:
            return 1
        memset(self.spare, 0, n_classes * sizeof(double))
        for a in range(n_classes):
            for b in range(a + 1, n_classes):
                self.spare[a] += corner[0]
                self.spare[b] += corner[0]
                corner += cells
            best = a if self.spare[a] > self.spare[best] else best
        return best

    def aim(self):
        """Finds the step -inv(H) g at the last trial, by the last factor. Returns its gain."""
        cdef int64_t a, j, k, n_outputs = self.p.n_outputs, width = self.width, n_free = self.n_free
        cdef int64_t size = (self.p.n_classes - 1) * n_free
        cdef double mean
        for a in range(size):
            k = a // n_free
            self.spare[a] = -self.gradient[(k + (k >= self.held)) * width + a % n_free]
        estimate = solve_factored(self.lower, size, self.spare) / 2
        memset(self.step, 0, n_outputs * width * sizeof(double))
        for a in range(size):
            k = a // n_free
            self.step[(k + (k >= self.held)) * width + a % n_free] = self.spare[a]
        for j in range(width if n_outputs > 1 else 0):
            mean = 0
            for k in range(n_outputs):
                mean += self.step[k * width + j] / n_outputs
            for k in range(n_outputs):
                self.step[k * width + j] -= mean
        return estimate
