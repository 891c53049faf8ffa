/* Products with a tile's rows of codes: each row has `stride` indices, whose values are all 1.

   A row is so short that a loop over it would take as long as its sums. So each common stride has
   its own copy of these loops, fully unrolled. */

#include "simd/tiles.h"

#ifdef __GNUC__
#define ALL_UNROLLED _Pragma("GCC unroll 24")
#else
#define ALL_UNROLLED
#endif

/* values += the rows times v, if there is a v. Then values *= h, if there is an h. Then sums += the
   rows transposed times the values, if there are sums. */
INLINE void through_codes(
    const uint32_t *codes, int64_t stride, const int64_t *rows, const double *v, const double *h,
    double *values, double *sums, int has_v, int has_sums
) {
    EACH_ROW(i) {
        const uint32_t *own = codes + rows[i] * stride;
        double value = values[i], other = 0, spare;
        if (has_v) {  /* two sums in turn, so that neither waits for the last addition */
            ALL_UNROLLED for (int64_t j = 0; j < stride; j++)
                spare = other + v[own[j]], other = value, value = spare;
            values[i] = value = has_sums ? (value + other) * h[i] : value + other;
        }
        if (has_sums) {
            ALL_UNROLLED for (int64_t j = 0; j < stride; j++) sums[own[j]] += value;
        }
    }
}

#define FOR_STRIDE(n, ...) case n: through_codes(codes, n, rows, __VA_ARGS__); break;
#define FOR_FOUR(n, ...)                                                                           \
    FOR_STRIDE(n, __VA_ARGS__) FOR_STRIDE(n + 1, __VA_ARGS__) FOR_STRIDE(n + 2, __VA_ARGS__)       \
    FOR_STRIDE(n + 3, __VA_ARGS__)
#define FOR_ANY_STRIDE(...)                                                                        \
    switch (stride) {                                                                              \
        FOR_FOUR(1, __VA_ARGS__) FOR_FOUR(5, __VA_ARGS__) FOR_FOUR(9, __VA_ARGS__)                 \
        FOR_FOUR(13, __VA_ARGS__) FOR_FOUR(17, __VA_ARGS__) FOR_FOUR(21, __VA_ARGS__)              \
        default: through_codes(codes, stride, rows, __VA_ARGS__);                                  \
    }
#define CODES const uint32_t *codes, int64_t stride, const int64_t *rows

/* Gather instructions are slower than these plain loops, and calls into them stay cheap if they are
   built for the same processor as their callers. */
CLONED_WITH_FMA static void add_code_dots(CODES, const double *v, double *values) {
    FOR_ANY_STRIDE(v, NULL, values, NULL, 1, 0)
}

CLONED_WITH_FMA static void add_codes(CODES, const double *values, double *sums) {
    FOR_ANY_STRIDE(NULL, NULL, (double *)values, sums, 0, 1)
}

CLONED_WITH_FMA static void add_curved_codes(
    CODES, const double *v, const double *h, double *values, double *sums
) {
    FOR_ANY_STRIDE(v, h, values, sums, 1, 1)
}

/* Code first + k stands for the two earlier codes halves[2k] and halves[2k + 1]. */
typedef struct {
    const uint32_t *halves;
    /* No row stands for over `n_unpaired` codes once its pairs are undone. */
    int64_t first, count, n_unpaired;
} Pairs;

/* Before a product with v. */
static void set_pairs(Pairs pairs, double *v) {
    const uint32_t *halves = pairs.halves;
    for (int64_t k = 0; k < pairs.count; k++)
        v[pairs.first + k] = v[halves[2 * k]] + v[halves[2 * k + 1]];
}

/* After a transposed product. */
static void add_to_halves(Pairs pairs, double *sums) {
    for (int64_t k = pairs.count - 1; k >= 0; k--) {
        double sum = sums[pairs.first + k];
        sums[pairs.halves[2 * k]] += sum, sums[pairs.halves[2 * k + 1]] += sum;
    }
}
