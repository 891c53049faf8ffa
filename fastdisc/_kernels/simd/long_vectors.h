/* Loops over vectors of a model's length. */

#include "simd/tiles.h"

/* sums += factor * values */
CLONED_WITH_FMA static void add_row(
    double factor, const double *__restrict values, int64_t count, double *__restrict sums
) {
    for (int64_t j = 0; j < count; j++) sums[j] += factor * values[j];
}

/* out = a * b */
CLONED_WITH_FMA static void set_products(
    const double *a, const double *b, int64_t count, double *__restrict out
) {
    for (int64_t j = 0; j < count; j++) out[j] = a[j] * b[j];
}

/* out = 1 / (a + b), or 0 where that would overflow */
CLONED_WITH_FMA static void set_inverse_sums(
    const double *a, const double *b, int64_t count, double *__restrict out
) {
    for (int64_t j = 0; j < count; j++) out[j] = a[j] + b[j] > 1e-280 ? 1 / (a[j] + b[j]) : 0;
}

/* out = values + factor * out */
CLONED_WITH_FMA static void scale_and_add(
    const double *values, double factor, int64_t count, double *__restrict out
) {
    for (int64_t j = 0; j < count; j++) out[j] = values[j] + factor * out[j];
}

/* The sum of term(j), where `term` takes a way to load from an array. */
#define SUM_OF(term, count)                                                                        \
    lanes parts[GROUPS / 2] = {0};                                                                 \
    double sum = 0;                                                                                \
    int64_t j = 0;                                                                                 \
    for (; j + TILE / 2 <= (count); j += TILE / 2)                                                 \
        UNROLLED for (int g = 0; g < GROUPS / 2; g++) parts[g] += term(AT, j + g * LANES);         \
    for (int i = 0; i < TILE / 2; i++) sum += ((const double *)parts)[i];                          \
    for (; j < (count); j++) sum += term(*, j);                                                    \
    return sum;

#define PRODUCT_TERM(load, j) (load(a + (j)) * load(b + (j)))
CLONED_WITH_FMA static double dot(const double *a, const double *b, int64_t count) {
    SUM_OF(PRODUCT_TERM, count)
}

#define SQUARE_TERM(load, j) (load(weight + (j)) * load(a + (j)) * load(a + (j)))
CLONED_WITH_FMA static double weighted_squares(
    const double *weight, const double *a, int64_t count
) {
    SUM_OF(SQUARE_TERM, count)
}

/* Overwrites b with inv(L L') b, for the lower triangle L. Returns b' inv(L L') b. */
CLONED_WITH_FMA static double solve_factored(const double *lower, int64_t size, double *b) {
    for (int64_t a = 0; a < size; a++)
        b[a] = (b[a] - dot(lower + a * size, b, a)) / lower[a * size + a];
    double squares = dot(b, b, size);
    for (int64_t a = size - 1; a >= 0; a--) {
        b[a] /= lower[a * size + a];
        add_row(-b[a], lower + a * size, a, b);
    }
    return squares;
}
