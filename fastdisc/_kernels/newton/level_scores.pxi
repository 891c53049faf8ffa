# Part of kept_scores.pyx: Newton's step for a table with too many levels to factor its Hessian.

def count_codes(X, int64_t n_columns):
    """How often each code from 0 to `n_columns` occurs in these rows."""
    cdef const uint32_t[:, ::1] codes = X.indices.reshape(len(X.numbers), X.stride)
    cdef const int64_t[::1] rows = X.rows
    cdef int64_t[::1] counts = np.zeros(max(n_columns, 0) + 1, np.int64)
    cdef int64_t i, j, last = len(counts) - 1
    for i in range(len(rows)):
        if not 0 <= rows[i] < len(codes):
            raise ValueError("A position is out of range.")
        for j in range(codes.shape[1]):
            counts[min(codes[rows[i], j], last)] += 1
    return np.asarray(counts)


def renumber_codes(X, const uint32_t[::1] places not None):
    """places[X.indices], without NumPy's copy of them in 64 bits."""
    cdef const uint32_t[::1] codes = X.indices
    cdef uint32_t[::1] new = np.empty(len(codes), np.uint32)
    cdef int64_t at
    for at in range(len(codes)):
        if codes[at] >= len(places):
            raise ValueError("A code is out of range.")
        new[at] = places[codes[at]]
    return np.asarray(new)


cdef void product_task(void* scores, int64_t task) noexcept nogil:
    (<LevelScores>scores).multiply_rows(task)


cdef void advance_task(void* scores, int64_t task) noexcept nogil:
    (<LevelScores>scores).advance(task)


cdef class LevelScores(SampledScores):
    """For two classes and rows of codes. Conjugate gradient solves H d = -g.

    A product is H v = Z' (h * Z v) + penalty * v, for the rows' curvatures h. The preconditioner P
    is the factor of the first `n_heavy` columns and the intercept, and the diagonal of the others.

    A step of CG is two jobs. In the first, each task turns its own copy of the search direction v,
    and multiplies its rows. In the second, each moves some columns along v and preconditions them.
    The penalty's bound leaves out the numbers, which the caller judges apart.
    """

    #: The residual r, and inv(P) r.
    cdef double* residual
    cdef double* solved
    #: Of v: the numbers' part and the intercept's, whose place in a task's copy holds 0.
    cdef double* dense_search
    #: The share of the last v in the next, and the length of the move along it.
    cdef double share_kept, advance_length
    #: Each task's part of v'Hv, of r' inv(P) r, and of twice the penalty's bound for r.
    cdef double along[MOST_TASKS]
    cdef double sizes_left[MOST_TASKS]
    cdef double bounds[MOST_TASKS]

    def __init__(self, X, *arguments, int64_t n_heavy, double damping, **options):
        if len(X.indptr) or not len(X.indices) or n_heavy < 0:
            raise ValueError("The rows must be codes.")
        self.block, self.damping, self.keeps_curvatures = n_heavy + 1, damping, True
        super().__init__(X, *arguments, **options)
        for j in range(self.p.n_numbers):
            (<double*>self.slackness)[self.columns[j]] = 0

    cdef lay_out(self, bint has_shares):
        SampledScores.lay_out(self, has_shares)
        self.p.curvatures = self.room(self.n_tiles * TILE)
        self.residual, self.solved = self.room(self.width), self.room(self.width)
        self.dense_search = self.room(self.p.n_numbers + 1)

    def find_lengths(self):
        self.sweeps_to_lengths = 1
        self.sweep(False, False, False, True)

    def diagonal(self):
        return self.copied(self.squares)[0]

    def curvatures(self):
        return np.array(<const double[: self.p.n_rows]>self.p.curvatures)

    def column_sums(self):
        """Z'h, with the intercept last."""
        if not (self.p.n_numbers or self.p.data):  # every value is its own square
            return self.diagonal()
        memset(self.solved, 0, self.width * sizeof(double))
        self.solved[self.width - 1] = 1
        self.multiply(0)
        for task in range(1, self.n_sweepers):
            add_row(1, self.sums_of(task), self.sums_size, self.sums_of(0))
        self.join(self.sums_of(0), self.spare)
        return self.copied(self.spare)[0]

    cdef double* sums_of(self, int64_t task) noexcept nogil:
        """A task's product. Its copy of v follows, and then its spare room."""
        return self.sweep_rooms + task * self.sweep_size + 8

    cdef double multiply(self, double share_kept) noexcept nogil:
        """Sets v = inv(P) r + share_kept v, and the tasks' products. Returns v'Hv."""
        cdef int64_t j, task
        cdef double curvature = 0
        self.share_kept = share_kept
        for j in range(self.p.n_numbers + 1):
            self.dense_search[j] = share_kept * self.dense_search[j] if share_kept else 0
            self.dense_search[j] += self.solved[self.columns[j]]
        share_out(&self.crew, product_task, <void*>self, self.n_sweepers)
        self.n_rows_read += self.p.n_rows
        for task in range(self.n_sweepers):
            curvature += self.along[task]
        return curvature

    cdef void multiply_rows(self, int64_t task) noexcept nogil:
        cdef int64_t j, count = self.n_sweepers, n_tiles = self.n_tiles, last = self.width - 1
        cdef int64_t n_lanes = LANES * (self.p.n_numbers + 1)
        cdef int64_t first = last * task // count, end = last * (task + 1) // count
        cdef double* sums = self.sums_of(task)
        cdef double* v = sums + self.sums_size
        if self.share_kept:
            scale_and_add(self.solved, self.share_kept, last, v)
        else:
            memcpy(v, self.solved, last * sizeof(double))
        v[last] = 0
        memset(sums, 0, self.sums_size * sizeof(double))
        add_products(
            &self.p, n_tiles * task // count, n_tiles * (task + 1) // count, self.dense_search, v,
            v + self.sums_size, sums,
        )
        cdef double curvature = dot(v, sums + n_lanes, last)
        for j in range(n_lanes):
            curvature += self.dense_search[j // LANES] * sums[j]
        curvature += weighted_squares(self.penalty + first, v + first, end - first)
        self.along[task] = curvature

    cdef int64_t n_advancers(self) noexcept nogil:
        return min(self.n_sweepers + 1, MOST_TASKS)

    cdef void advance(self, int64_t task) noexcept nogil:
        """The first task has the heavy columns and the intercept, and the others share the rest."""
        cdef int64_t n_heavy = self.block - 1, last = self.width - 1, count = self.n_advancers() - 1
        cdef int64_t first = n_heavy + (last - n_heavy) * (task - 1) // count if task else 0
        cdef int64_t size = n_heavy + (last - n_heavy) * task // count - first
        cdef double* r = self.residual + first
        if self.advance_length:
            self.move_columns(task, first, size)
        self.bounds[task] = weighted_squares(self.slackness + first, r, size)
        if task:
            set_products(self.inverse_squares + first, r, size, self.solved + first)
            self.sizes_left[task] = dot(r, self.solved + first, size)
            return
        memcpy(self.spare, r, n_heavy * sizeof(double))
        self.spare[n_heavy] = r[last] if self.n_free == self.block else 0
        self.sizes_left[0] = solve_factored(self.lower, self.n_free, self.spare)
        memcpy(self.solved, self.spare, n_heavy * sizeof(double))
        self.solved[last] = self.spare[n_heavy]

    cdef void move_columns(self, int64_t task, int64_t first, int64_t size) noexcept nogil:
        """step += length v, and r -= length H v."""
        cdef int64_t j, other, n_lanes = LANES * (self.p.n_numbers + 1)
        cdef double length = self.advance_length
        cdef const double* v = self.sums_of(max(task - 1, 0)) + self.sums_size + first
        add_row(length, v, size, self.step + first)
        add_multiple_of_products(-length, self.penalty + first, v, size, self.residual + first)
        for other in range(self.n_sweepers):
            add_row(-length, self.sums_of(other) + n_lanes + first, size, self.residual + first)
            for j in range(0 if task else n_lanes):
                self.residual[self.columns[j // LANES]] -= length * self.sums_of(other)[j]
        if not task:
            self.step[self.width - 1] += length * self.dense_search[self.p.n_numbers]

    cdef (double, double) advanced(self, double length) noexcept nogil:
        """After a move along v: r' inv(P) r, and the penalty's bound for r."""
        cdef int64_t task
        cdef double size = 0, bound = 0
        self.advance_length = length
        share_out(&self.crew, advance_task, <void*>self, self.n_advancers())
        for task in range(self.n_advancers()):
            size, bound = size + self.sizes_left[task], bound + self.bounds[task] / 2
        return size, bound

    def solve(self, double scale, double least_share, double most_share, double enough, int most):
        """Finds the step. Returns the decrease that it promises, and the count of products.

        It may leave the share sqrt(g' inv(H) g / scale) of that, within the two limits; or any
        residual whose bound on the gap is `enough`.
        """
        cdef int64_t j, count = 0
        cdef double found = 0, last_size = INFINITY, curvature, size, bound
        for j in range(self.width):
            self.residual[j], self.step[j] = -self.gradient[j], 0
        size, bound = self.advanced(0)
        while count < most:
            if not size > min(max(sqrt(found / scale), least_share), most_share) * found:
                break
            PyErr_CheckSignals()
            with nogil:
                curvature, count = self.multiply(size / last_size), count + 1
                if not curvature > 0:
                    break
                found, last_size = found + size * size / curvature, size
                size, bound = self.advanced(size / curvature)
            if max(bound, size / 2) <= enough:
                break
        return found / 2, count
