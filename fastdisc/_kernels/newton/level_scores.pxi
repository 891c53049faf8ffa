# Part of kept_scores.pyx: Newton's step for a table with too many levels to factor its Hessian.

cdef extern from "newton/cg_step.h" nogil:
    ctypedef struct Vectors:
        const double* v
        const double* penalty
        const double* product
        const double* other_product
        const double* inverse_diagonal
        const double* slackness
        double* step
        double* residual
        double* solved

    ctypedef struct Left:
        double size, bound

    Left move_along(Vectors, double, int64_t, int64_t)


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
    The penalty's bound leaves out numbers and unpenalised columns, which the caller judges apart.
    """

    #: The residual r, and inv(P) r.
    cdef double* residual
    cdef double* solved
    cdef const double* zeros
    #: Of v: the numbers' part and the intercept's, whose place in a task's copy holds 0.
    cdef double* dense_search
    #: The share of the last v in the next, and the length of the move along it.
    cdef double share_kept, advance_length
    #: Each task's part of v'Hv, of r' inv(P) r, and of twice the penalty's bound for r.
    cdef double along[MOST_TASKS]
    cdef Left left[MOST_TASKS]

    def __init__(self, X, *arguments, int64_t n_heavy, double damping, **options):
        if len(X.indptr) or not len(X.indices) or n_heavy < 0:
            raise ValueError("The rows must be codes.")
        self.block, self.damping, self.keeps_curvatures = n_heavy + 1, damping, True
        super().__init__(X, *arguments, **options)
        self.hold(np.zeros(self.width, bool))

    def hold(self, is_held):
        """Leaves these weights out of the bound, and out of the diagonal until the next gradient."""
        cdef const unsigned char[::1] flags = np.ascontiguousarray(is_held, bool).view(np.uint8)
        cdef double* slackness = <double*>self.slackness
        cdef int64_t j
        if flags.shape[0] != self.width:
            raise ValueError("The arrays differ in length.")
        for j in range(self.width):
            slackness[j] = (not flags[j] and self.penalty[j] > 0) / max(self.penalty[j], 1e-200)
            self.inverse_squares[j] *= not flags[j]
        for j in range(self.p.n_numbers):
            slackness[self.columns[j]] = 0

    def last_step(self):
        return self.copied(self.step)

    cdef lay_out(self, bint has_shares):
        SampledScores.lay_out(self, has_shares)
        self.p.curvatures = self.room(self.n_tiles * TILE)
        self.residual, self.solved = self.room(self.width), self.room(self.width)
        self.zeros = self.room(self.width)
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
        set_pairs(self.p.pairs, v)
        memset(sums, 0, self.sums_size * sizeof(double))
        add_products(
            &self.p, n_tiles * task // count, n_tiles * (task + 1) // count, self.dense_search, v,
            v + self.sums_size, sums,
        )
        self.unpair(sums)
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
        cdef int64_t end = n_heavy + (last - n_heavy) * task // count
        self.left[task] = self.move_columns(task, first, end)
        if task:
            return
        memcpy(self.spare, self.residual, n_heavy * sizeof(double))
        self.spare[n_heavy] = self.residual[last] if self.n_free == self.block else 0
        self.left[0].size = solve_factored(self.lower, self.n_free, self.spare)
        memcpy(self.solved, self.spare, n_heavy * sizeof(double))
        self.solved[last] = self.spare[n_heavy]

    cdef Left move_columns(self, int64_t task, int64_t first, int64_t end) noexcept nogil:
        """step += length v, and r -= length H v. Before the first product, nothing moves."""
        cdef int64_t j, other, n_lanes = LANES * (self.p.n_numbers + 1)
        cdef double length = self.advance_length
        cdef Vectors x = Vectors(
            self.zeros, self.penalty, self.zeros, self.zeros, self.inverse_squares, self.slackness,
            self.step, self.residual, self.solved,
        )
        cdef const double* sums
        for other in range(self.n_sweepers if length else 0):
            sums = self.sums_of(other)
            for j in range(0 if task else n_lanes):
                self.residual[self.columns[j // LANES]] -= length * sums[j]
            if other == 0:
                x.product = sums + n_lanes
            elif other == 1:
                x.other_product = sums + n_lanes
            else:
                add_row(-length, sums + n_lanes + first, end - first, self.residual + first)
        if length:
            x.v = self.sums_of(max(task - 1, 0)) + self.sums_size
            if not task:
                self.step[self.width - 1] += length * self.dense_search[self.p.n_numbers]
        return move_along(x, length, first, end)

    cdef (double, double) advanced(self, double length) noexcept nogil:
        """After a move along v: r' inv(P) r, and the penalty's bound for r."""
        cdef int64_t task
        cdef double size = 0, bound = 0
        self.advance_length = length
        share_out(&self.crew, advance_task, <void*>self, self.n_advancers())
        for task in range(self.n_advancers()):
            size, bound = size + self.left[task].size, bound + self.left[task].bound / 2
        return size, bound

    def solve(
        self, double scale, double least_share, double most_share, double enough, int most,
        bint resumes=False,
    ):
        """Finds the step. Returns the decrease that it promises, and the count of products.

        It may leave the share sqrt(g' inv(H) g / scale) of that, within the two limits; or any
        residual whose bound on the gap is `enough`. If it `resumes`, it starts from the last step.
        """
        cdef int64_t j, count = 0
        cdef double found = 0, last_size = INFINITY, curvature, size, bound
        for j in range(self.width):
            self.residual[j], self.solved[j], self.step[j] = -self.gradient[j], self.step[j], 0
        if resumes:
            found, count = 2 * dot(self.residual, self.solved, self.width) - self.multiply(0), 1
        size, bound = self.advanced(resumes)
        while count < most:
            if not size > min(max(sqrt(max(found, 0) / scale), least_share), most_share) * found:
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
