/* The loops of kept_scores.pyx, which states what they compute and checks their arguments. */

#pragma once
#include <math.h>

#include "simd/elementary.h"
#include "simd/long_vectors.h"
#include "newton/codes.h"
#include "newton/crew.h"

enum { ENTRIES_AHEAD = 256 };

/* A row is its centred numbers, a 1 for the intercept, and any sparse entries. */
typedef struct {
    const int64_t *rows;
    int64_t n_rows;
    const void *numbers;
    int64_t n_numbers, is_single;
    const double *centre;
    /* Entries have indices below n_sparse, and no data if they are all 1. Without indptr, each row
       has `stride` of them. */
    int64_t n_sparse, stride;
    /* A sample sums only the entries whose index is below n_block - 1. */
    int64_t n_block;
    const uint32_t *indices;
    const double *data;
    const uint64_t *indptr;
    /* With neither data nor indptr, an index may stand for two others. */
    Pairs pairs;
    /* With one output, a second class follows it, whose score is 0. */
    int64_t n_outputs, n_classes;
    /* These are padded to whole tiles, with a weight of 0. */
    const double *labels, *weight;
    /* For each tile and output, TILE values; and then for each tile and class. */
    double *scores, *changes, *lengths;
    double *chances, *factors;
    /* Soft labels add pulls . scores to the loss of the likeliest class. Otherwise NULL. */
    const double *pulls;
    /* With one output, each row's share of the last diagonal; or NULL. */
    double *curvatures;
} Problem;

/* The vectors of each output are its dense part, with the intercept last, and then its sparse part.
   Sums have LANES values for each dense column. A sweep skips whatever is NULL. */
typedef struct {
    double taken, length, damping;
    /* Whether the probabilities are still to be found. If not, neither are `value` and `slope`. */
    int64_t is_new;
    const double *direction, *inverse_diagonal;
    double *gradient, *diagonal;
    double *spare;
    double value, slope;
} Sweep;

INLINE uint64_t first_entry(const Problem *p, int64_t row) {
    return p->indptr ? p->indptr[row] : (uint64_t)(row * p->stride);
}

INLINE double entry_value(const double *data, uint64_t at, int is_squared) {
    return !data ? 1 : is_squared ? data[at] * data[at] : data[at];
}

INLINE void add_entry_dots(
    const Problem *p, const int64_t *rows, const double *data, const double *factors,
    int is_squared, double *out
) {
    const uint32_t *indices = p->indices;
#define PRODUCT(at) (entry_value(data, at, is_squared) * factors[indices[at]])
    EACH_ROW(i) {
        uint64_t at = first_entry(p, rows[i]), end = first_entry(p, rows[i] + 1);
        double sum = out[i];
        prefetch(indices + at + ENTRIES_AHEAD);
        for (; at + 4 <= end; at += 4)
            sum += (PRODUCT(at) + PRODUCT(at + 1)) + (PRODUCT(at + 2) + PRODUCT(at + 3));
        for (int rest = 0; rest < 3 && at < end; rest++, at++) sum += PRODUCT(at);
        out[i] = sum;
    }
#undef PRODUCT
}

/* sums += value * the entries from `at` to `end` */
INLINE void scatter(
    const uint32_t *indices, const double *data, uint64_t at, uint64_t end, double value,
    int is_squared, double *sums
) {
#define ADD(at) (sums[indices[at]] += value * entry_value(data, at, is_squared))
    for (; at + 4 <= end; at += 4) ADD(at), ADD(at + 1), ADD(at + 2), ADD(at + 3);
    for (int rest = 0; rest < 3 && at < end; rest++, at++) ADD(at);
#undef ADD
}

INLINE void add_entries(
    const Problem *p, const int64_t *rows, const double *data, const double *values,
    int is_squared, double *sums
) {
    EACH_ROW(i) {
        uint64_t at = first_entry(p, rows[i]), end = first_entry(p, rows[i] + 1);
        scatter(p->indices, data, at, end, values[i], is_squared, sums);
    }
}

/* out = the tile's rows, or their squares, times each output's vector */
INLINE void multiply(
    const Problem *p, const int64_t *rows, const double *tile, const double *vectors,
    int is_squared, double *out
) {
    int64_t n_dense = p->n_numbers + 1;
    for (int64_t k = 0; k < p->n_outputs; k++, out += TILE, vectors += n_dense + p->n_sparse) {
        combine_columns(tile, n_dense, vectors, is_squared, out);
        if (p->n_sparse && p->data)
            add_entry_dots(p, rows, p->data, vectors + n_dense, is_squared, out);
        else if (p->n_sparse && p->indptr)
            add_entry_dots(p, rows, NULL, vectors + n_dense, 0, out);
        else if (p->n_sparse)
            add_code_dots(p->indices, p->stride, rows, vectors + n_dense, out);
    }
}

/* sums += the tile's rows, or their squares, transposed, times each output's values */
INLINE void add_transposed(
    const Problem *p, const int64_t *rows, const double *tile, const double *values,
    int is_squared, double *sums
) {
    int64_t n_dense = p->n_numbers + 1, n_lanes = LANES * n_dense;
    for (int64_t k = 0; k < p->n_outputs; k++, values += TILE, sums += n_lanes + p->n_sparse) {
        add_column_dots(tile, n_dense, values, is_squared, sums);
        if (p->n_sparse && p->data)
            add_entries(p, rows, p->data, values, is_squared, sums + n_lanes);
        else if (p->n_sparse && p->indptr)
            add_entries(p, rows, NULL, values, 0, sums + n_lanes);
        else if (p->n_sparse)
            add_codes(p->indices, p->stride, rows, values, sums + n_lanes);
    }
}

/* Each loss sets the probabilities at scores + length * changes, and adds to the rows' `values`. */
#define LOSS_ARGUMENTS                                                                             \
    const double *__restrict scores, const double *__restrict changes, double length,              \
    const double *__restrict labels, const double *__restrict weight, double *__restrict chances,  \
    double *__restrict values
#define EACH_CLASS(k, at, count) for (int64_t k = 0, at = 0; k < (count); k++, at += TILE)

INLINE void logistic(LOSS_ARGUMENTS) {
    double now[TILE], tails[TILE];
    EACH_ROW(i) {
        now[i] = scores[i] + length * changes[i];
        tails[i] = exp_of_nonpositive(-fabs(now[i]));
    }
    EACH_ROW(i) {
        double margin = (1 - 2 * labels[i]) * now[i];
        double larger = 1 / (1 + tails[i]), smaller = tails[i] * larger;
        values[i] += weight[i] * (log1p_of_fraction(tails[i]) - (margin < 0 ? margin : 0));
        chances[i] = now[i] < 0 ? smaller : larger;
        chances[TILE + i] = now[i] < 0 ? larger : smaller;
    }
}

INLINE void softmax(int64_t n_outputs, LOSS_ARGUMENTS) {
    double top[TILE], behind[TILE], others[TILE], share[TILE];
    EACH_ROW(i) top[i] = -INFINITY, others[i] = 0;
    EACH_CLASS(k, at, n_outputs) EACH_ROW(i) {
        double score = chances[at + i] = scores[at + i] + length * changes[at + i];
        top[i] = score > top[i] ? score : top[i];
    }
    EACH_ROW(i) behind[i] = top[i] - chances[(int64_t)labels[i] * TILE + i];
    EACH_CLASS(k, at, n_outputs) EACH_ROW(i) {
        double odds = chances[at + i] = exp_of_nonpositive(chances[at + i] - top[i]);
        others[i] += labels[i] == (double)k ? 0 : odds;
    }
    EACH_ROW(i) {
        double own = exp_of_nonpositive(-behind[i]);
        values[i] += weight[i] * (log1p_of_positive(others[i] + (own - 1)) + behind[i]);
        share[i] = 1 / (others[i] + own);
    }
    EACH_CLASS(k, at, n_outputs) EACH_ROW(i) chances[at + i] *= share[i];
}

/* The loss's derivatives by the scores. For the label, p - 1 would lose its digits near 1. */
INLINE void find_slopes(
    const Problem *p, const double *__restrict labels, const double *__restrict weight,
    const double *__restrict chances, double *__restrict slopes
) {
    double others[TILE];
    EACH_ROW(i) others[i] = (labels[i] == 0 ? 0.0 : 1.0) * chances[i];
    for (int64_t k = 1; k < p->n_classes; k++)
        EACH_ROW(i) others[i] += (labels[i] == (double)k ? 0.0 : 1.0) * chances[k * TILE + i];
    EACH_CLASS(k, at, p->n_outputs) EACH_ROW(i) {
        double chance = chances[at + i], of_label = -others[i];
        slopes[at + i] = weight[i] * (labels[i] == (double)k ? of_label : chance);
    }
}

INLINE double total_of(const double *values) {
    double total = 0;
    EACH_ROW(i) total += values[i];
    return total;
}

/* The positions of the tile that begins at `first`. The last row stands in for any beyond it. */
INLINE const int64_t *tile_rows(const Problem *p, int64_t first, int64_t *spare) {
    if (first + TILE <= p->n_rows) return p->rows + first;
    EACH_ROW(i) spare[i] = p->rows[first + i < p->n_rows ? first + i : p->n_rows - 1];
    return spare;
}

INLINE void load_numbers(const Problem *p, int64_t t, const int64_t *rows, double *tile) {
    if (!p->n_numbers) return;
    int64_t spare_rows[TILE];
    const int64_t *later = tile_rows(p, (t + 1) * TILE, spare_rows);
    if (p->is_single) load_floats(p->numbers, p->n_numbers, rows, later, p->centre, tile);
    else load_doubles(p->numbers, p->n_numbers, rows, later, p->centre, tile);
}

CLONED_WITH_FMA static void sweep_tiles(const Problem *p, int64_t first, int64_t end, Sweep *s) {
    int64_t n_values = p->n_outputs * TILE, spare_rows[TILE];
    double *slopes = s->spare, *tile = slopes + n_values, taken = s->taken;
    double values[TILE] = {0}, along[TILE] = {0}, length = s->length, damping = s->damping;
    EACH_ROW(i) tile[p->n_numbers * TILE + i] = 1;
    for (int64_t t = first; t < end; t++) {
        const int64_t *rows = tile_rows(p, t * TILE, spare_rows);
        const double *labels = p->labels + t * TILE, *weight = p->weight + t * TILE;
        double *scores = p->scores + t * n_values, *changes = p->changes + t * n_values;
        double *chances = p->chances + t * p->n_classes * TILE;
        if (s->direction || s->gradient || s->diagonal || s->inverse_diagonal)
            load_numbers(p, t, rows, tile);
        if (s->direction) {
            for (int64_t at = 0; at < n_values; at++) scores[at] += taken * changes[at];
            multiply(p, rows, tile, s->direction, 0, changes);
        }
        if (s->is_new && p->n_outputs == 1)
            logistic(scores, changes, length, labels, weight, chances, values);
        else if (s->is_new)
            softmax(p->n_outputs, scores, changes, length, labels, weight, chances, values);
        find_slopes(p, labels, weight, chances, slopes);
        EACH_CLASS(k, at, p->pulls ? p->n_outputs : 0) EACH_ROW(i) {
            double pull = p->pulls[t * n_values + at + i];
            slopes[at + i] += pull;
            values[i] += pull * (scores[at + i] + length * changes[at + i]);
        }
        EACH_CLASS(k, at, s->is_new * p->n_outputs) EACH_ROW(i)
            along[i] += slopes[at + i] * changes[at + i];
        if (s->gradient) add_transposed(p, rows, tile, slopes, 0, s->gradient);
        if (s->diagonal) {
            if (p->curvatures)
                EACH_ROW(i) {
                    double error = slopes[i] / (weight[i] > 0 ? weight[i] : 1);
                    double curvature = chances[i] * chances[TILE + i] + damping * error * error;
                    p->curvatures[t * TILE + i] = slopes[i] = weight[i] * curvature;
                }
            else
                EACH_CLASS(k, at, p->n_outputs) EACH_ROW(i)
                    slopes[at + i] = weight[i] * chances[at + i] * (1 - chances[at + i]);
            add_transposed(p, rows, tile, slopes, 1, s->diagonal);
        }
        if (s->inverse_diagonal)
            multiply(p, rows, tile, s->inverse_diagonal, 1, p->lengths + t * n_values);
    }
    s->value = total_of(values), s->slope = total_of(along);
}

/* sums += Z' (curvatures * Z v), for one output. `spare` is as for a sweep. */
CLONED_WITH_FMA static void add_products(
    const Problem *p, int64_t first, int64_t end, const double *dense_v, const double *sparse_v,
    double *spare, double *sums
) {
    int64_t n_dense = p->n_numbers + 1, spare_rows[TILE];
    double *values = spare, *tile = spare + TILE, *of_codes = sums + LANES * n_dense;
    EACH_ROW(i) tile[p->n_numbers * TILE + i] = 1;
    for (int64_t t = first; t < end; t++) {
        const int64_t *rows = tile_rows(p, t * TILE, spare_rows);
        const double *h = p->curvatures + t * TILE;
        load_numbers(p, t, rows, tile);
        combine_columns(tile, n_dense, dense_v, 0, values);
        if (p->data) {
            add_entry_dots(p, rows, p->data, sparse_v, 0, values);
            EACH_ROW(i) values[i] *= h[i];
            add_entries(p, rows, p->data, values, 0, of_codes);
        } else
            add_curved_codes(p->indices, p->stride, rows, sparse_v, h, values, of_codes);
        add_column_dots(tile, n_dense, values, 0, sums);
    }
}
