/* Products with a tile: a few dozen rows, held by column so that each loop runs over rows. */

#pragma once
#include "simd/vectors.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
typedef four lanes;
enum { LANES = 4 };
#define ACROSS(rows, j) ((lanes){(rows)[0][j], (rows)[1][j], (rows)[2][j], (rows)[3][j]})
#else
#define INLINE static inline
#define UNROLLED
typedef double lanes;
enum { LANES = 1 };
#define ACROSS(rows, j) ((rows)[0][j])
#endif

/* Like CLONED, with fused multiply-adds. GCC then inlines only what it must, hence INLINE. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__clang__)
#define CLONED_WITH_FMA __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define CLONED_WITH_FMA CLONED
#endif

/* A tile's rows. Outer squares are summed in blocks of this height and width. */
enum { TILE = 32, GROUPS = TILE / LANES, BLOCK_HEIGHT = 4, BLOCK_WIDTH = 8 };

#define AT(address) (*(lanes *)(address))
#define EACH_GROUP(g) UNROLLED for (int g = 0; g < GROUPS; g++)
#define EACH_ROW(i) for (int i = 0; i < TILE; i++)

/* tile[j][i] = matrix[rows[i]][j] - centre[j]. Meanwhile it prefetches the rows `later`. */
#define DEFINE_LOAD(name, type)                                                                    \
    INLINE void name(                                                                              \
        const type *matrix, int64_t width, const int64_t *rows, const int64_t *later,              \
        const double *__restrict centre, double *__restrict tile                                   \
    ) {                                                                                            \
        for (int i = 0; i < TILE; i += LANES) {                                                    \
            const type *own[LANES];                                                                \
            for (int l = 0; l < LANES; l++) own[l] = matrix + rows[i + l] * width;                 \
            for (int64_t first = 0; first < width; first += 8) {                                   \
                for (int l = 0; l < LANES; l++) prefetch(matrix + later[i + l] * width + first);   \
                int64_t end = first + 8 < width ? first + 8 : width;                               \
                for (int64_t j = first; j < end; j++)                                              \
                    AT(tile + j * TILE + i) = ACROSS(own, j) - centre[j];                          \
            }                                                                                      \
        }                                                                                          \
    }
DEFINE_LOAD(load_doubles, double)
DEFINE_LOAD(load_floats, float)

/* out = the sum of factors[j] * column j, or of its squares */
INLINE void combine_columns(
    const double *tile, int64_t width, const double *factors, int is_squared, double *out
) {
    lanes sums[GROUPS] = {0};
    for (int64_t j = 0; j < width; j++)
        EACH_GROUP(g) {
            lanes column = AT(tile + j * TILE + g * LANES);
            if (is_squared) column *= column;
            sums[g] += factors[j] * column;
        }
    EACH_GROUP(g) AT(out + g * LANES) = sums[g];
}

/* Adds column j . values, or the same for its squares, to the total of the j-th LANES sums. */
INLINE void add_column_dots(
    const double *tile, int64_t width, const double *values, int is_squared, double *sums
) {
    lanes own[GROUPS];
    EACH_GROUP(g) own[g] = AT(values + g * LANES);
    for (int64_t j = 0; j < width; j++) {
        lanes halves[2] = {AT(sums + j * LANES)};
        EACH_GROUP(g) {
            lanes column = AT(tile + j * TILE + g * LANES);
            if (is_squared) column *= column;
            halves[g & 1] += own[g] * column;
        }
        AT(sums + j * LANES) = halves[0] + halves[1];
    }
}

/* sums += factor * values, for a multiple of LANES of them */
INLINE void add_multiple(double factor, const double *values, int64_t count, double *sums) {
    for (int64_t j = 0; j < count; j += LANES) AT(sums + j) += factor * AT(values + j);
}

/* gram += rows' rows, on and below the diagonal of the first `used` columns, and in a few cells
   more. Both have `width` columns, a multiple of BLOCK_WIDTH. */
INLINE void add_outer_squares(
    const double *rows, int64_t count, int64_t used, int64_t width, double *gram
) {
    enum { PARTS = BLOCK_WIDTH / LANES };
#define EACH_CELL(a, b) \
    UNROLLED for (int a = 0; a < BLOCK_HEIGHT; a++) UNROLLED for (int b = 0; b < PARTS; b++)
    for (int64_t j = 0; j < used; j += BLOCK_HEIGHT)
        for (int64_t k = 0; k <= j; k += BLOCK_WIDTH) {
            lanes sums[BLOCK_HEIGHT][PARTS] = {0};
            for (const double *row = rows; row < rows + count * width; row += width)
                EACH_CELL(a, b) sums[a][b] += row[j + a] * AT(row + k + b * LANES);
            EACH_CELL(a, b) AT(gram + (j + a) * width + k + b * LANES) += sums[a][b];
        }
#undef EACH_CELL
}
