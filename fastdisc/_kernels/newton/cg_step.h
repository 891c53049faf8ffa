/* A step of conjugate gradient in some columns, in one loop so that each vector is read once. */

#include "simd/tiles.h"

typedef struct {
    /* H v is penalty * v plus the two products. */
    const double *v, *penalty, *product, *other_product;
    const double *inverse_diagonal, *slackness;
    double *step, *residual, *solved;
} Vectors;

typedef struct {
    /* Of the new residual: the sums of residual * solved and of slackness * residual^2. */
    double size, bound;
} Left;

#define MOVE_AT(load, j, size, bound)                                                              \
    load(x.step + j) += length * load(x.v + j);                                                    \
    load(x.residual + j) -= length * (load(x.penalty + j) * load(x.v + j) +                        \
                                      (load(x.product + j) + load(x.other_product + j)));          \
    load(x.solved + j) = load(x.inverse_diagonal + j) * load(x.residual + j);                      \
    size += load(x.residual + j) * load(x.solved + j);                                             \
    bound += load(x.slackness + j) * load(x.residual + j) * load(x.residual + j);

/* step += length v, residual -= length H v, and solved = inverse_diagonal * residual. */
CLONED_WITH_FMA static Left move_along(Vectors x, double length, int64_t first, int64_t end) {
    lanes sizes = {0}, bounds = {0};
    Left left = {0, 0};
    int64_t j = first;
    for (; j + LANES <= end; j += LANES) { MOVE_AT(AT, j, sizes, bounds) }
    for (; j < end; j++) { MOVE_AT(*, j, left.size, left.bound) }
    for (int i = 0; i < LANES; i++)
        left.size += ((double *)&sizes)[i], left.bound += ((double *)&bounds)[i];
    return left;
}
