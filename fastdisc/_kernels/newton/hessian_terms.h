/* The loops of sampled_scores.pxi: drawing terms of the Hessian, and summing them. */

#include "newton/kept_scores.h"

enum { TERMS_AHEAD = 8 };

typedef struct {
    int64_t row, pair;
    double weight, curvature;
} Term;

/* Sets the factors f, and each row's sum over pairs of f_a f_b (length_a + length_b) * weight.
   Returns the total of those sizes. */
INLINE double size_rows(const Problem *p, double memory, double least_own, double *sizes) {
    double totals[TILE] = {0};
    for (int64_t t = 0; t * TILE < p->n_rows; t++) {
        const double *__restrict labels = p->labels + t * TILE;
        const double *__restrict chances = p->chances + t * p->n_classes * TILE;
        const double *__restrict lengths = p->lengths + t * p->n_outputs * TILE;
        double *__restrict factors = p->factors + t * p->n_classes * TILE;
        double before[TILE], long_before[TILE], size[TILE];
        EACH_CLASS(k, at, p->n_classes) EACH_ROW(i) {
            double least = labels[i] == (double)k ? least_own : 0, old = memory * factors[at + i];
            least = old > least ? old : least;
            factors[at + i] = chances[at + i] > least ? chances[at + i] : least;
        }
        EACH_ROW(i) {
            before[i] = factors[i], long_before[i] = factors[i] * lengths[i];
            size[i] = p->n_outputs == 1 ? long_before[i] * factors[TILE + i] : 0;
        }
        for (int64_t at = TILE; at < p->n_outputs * TILE; at += TILE) EACH_ROW(i) {
            size[i] += factors[at + i] * (lengths[at + i] * before[i] + long_before[i]);
            before[i] += factors[at + i], long_before[i] += factors[at + i] * lengths[at + i];
        }
        EACH_ROW(i) totals[i] += sizes[t * TILE + i] = size[i] * p->weight[t * TILE + i];
    }
    return total_of(totals);
}

/* Sizes the rows, and finds the chance for each unit of size that draws about `count` terms. */
CLONED_WITH_FMA static double rate_for(
    const Problem *p, double count, double memory, double least_own, double *sizes
) {
    double total = size_rows(p, memory, least_own, sizes), last = INFINITY;
    /* No chance exceeds 1, so what outliers cannot use goes to the other rows. */
    for (int round = 0; round < 4 && count < INFINITY && total < 0.7 * last; round++) {
        double most = total / count * p->n_outputs, totals[TILE] = {0};
        for (int64_t first = 0; first < p->n_rows; first += TILE)
            EACH_ROW(i) totals[i] += sizes[first + i] < most ? sizes[first + i] : most;
        last = total, total = total_of(totals);
    }
    return count / total;
}

/* Random bits that depend on `counter` alone (the SplitMix64 mixing function). */
INLINE uint64_t mixed_bits(uint64_t counter) {
    uint64_t bits = counter * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

/* Lays the chances of a row's terms end to end, and draws those that cover mark, mark + 1, ... */
INLINE Term *draw_from_row(
    const Problem *p, int64_t row, double mark, double rate, Term *next, const Term *end
) {
    int64_t n_classes = p->n_classes, n_outputs = p->n_outputs, t = row / TILE;
    const double *factors = p->factors + t * n_classes * TILE + row % TILE;
    const double *lengths = p->lengths + t * n_outputs * TILE + row % TILE;
    double weight = p->weight[row], before = 0, long_before = 0;
    for (int64_t b = 1; b < n_classes; b++) {
        double factor = factors[b * TILE], length = b < n_outputs ? lengths[b * TILE] : 0;
        before += factors[(b - 1) * TILE];
        long_before += factors[(b - 1) * TILE] * lengths[(b - 1) * TILE];
        double all_with_b = rate * weight * factor * (length * before + long_before);
        if (all_with_b <= mark) {
            mark -= all_with_b;
            continue;
        }
        for (int64_t a = 0; a < b && next < end; a++) {
            double curvature = factors[a * TILE] * factor;
            double chance = rate * weight * curvature * (lengths[a * TILE] + length);
            if (curvature > 0 && (mark -= chance = chance < 1 ? chance : 1) < 0) {
                int64_t pair = a * (2 * n_classes - a - 1) / 2 + b - a - 1;
                *next++ = (Term){row, pair, weight * curvature / chance, curvature};
                mark += 1;
            }
        }
    }
    return next;
}

/* Most rows' chances end before their random mark, and cost nothing more. Returns the count. */
CLONED_WITH_FMA static int64_t draw_terms(
    const Problem *p, int64_t first, int64_t end, const double *sizes, double rate, uint64_t seed,
    Term *terms, int64_t room
) {
    Term *next = terms;
    for (int64_t start = first * TILE; start < end * TILE; start += TILE) {
        int n_hit = 0, hits[TILE];
        double marks[TILE];
        for (int i = 0; i < TILE; i += 2) {
            uint64_t bits = mixed_bits(seed + start + i);
            marks[i] = (uint32_t)bits / 4294967296.0, marks[i + 1] = (bits >> 32) / 4294967296.0;
        }
        EACH_ROW(i) hits[n_hit] = i, n_hit += marks[i] < rate * sizes[start + i];
        for (int hit = 0; hit < n_hit && start + hits[hit] < p->n_rows; hit++)
            next = draw_from_row(p, start + hits[hit], marks[hits[hit]], rate, next, terms + room);
    }
    return next - terms;
}

/* Adds half of the outer square of a row's entries. Two at a time share the loop over the rest. */
INLINE void add_entry_pairs(
    const uint32_t *indices, const double *data, int64_t count, double weight, int64_t width,
    double *sums
) {
    for (int64_t a = count % 2; a < count; a += 2) {
        double *first = sums + indices[a] * width, *second = sums + indices[a + 1] * width;
        double u = entry_value(data, a, 0), v = entry_value(data, a + 1, 0);
        double of_first = weight * u, of_second = weight * v;
        for (int64_t b = 0; b < a; b++) {
            double value = entry_value(data, b, 0);
            first[indices[b]] += of_first * value, second[indices[b]] += of_second * value;
        }
        first[indices[a]] += of_first * u / 2, second[indices[a + 1]] += of_second * v / 2;
        second[indices[a]] += of_second * u;
    }
    if (count % 2) sums[indices[0] * (width + 1)] += weight * entry_value(data, 0, 1) / 2;
}

/* Leaves out the entries beyond the block. The rest go to `room`, which holds two whole rows. */
INLINE int64_t within_block(
    const Problem *p, const uint32_t **indices, const double **data, double *room
) {
    uint32_t *kept = (uint32_t *)(room + p->pairs.n_unpaired);
    int64_t count = 0, length = p->stride;
    for (int64_t a = 0; a < length; a++) kept[a] = (*indices)[a];
    for (int64_t a = 0; a < length; a++) {
        uint32_t code = kept[a];
        while (code >= p->pairs.first && length < p->pairs.n_unpaired) {
            const uint32_t *halves = p->pairs.halves + 2 * (code - p->pairs.first);
            code = halves[0], kept[length++] = halves[1];
        }
        kept[count] = code, room[count] = entry_value(*data, a, 0);
        count += code < p->n_block - 1;
    }
    *indices = kept, *data = *data ? room : NULL;
    return count;
}

/* Adds the outer squares of some terms, each times its weight, in three parts: `dense` for the
   numbers and the intercept, with `width` columns; `mixed`, with a row like those for each sparse
   index; and `sparse`, which is still to be added to its transpose. */
CLONED_WITH_FMA static void add_terms(
    const Problem *p, const Term *terms, const int64_t *order, int64_t count, int64_t width,
    double *spare, double *dense, double *mixed, double *sparse
) {
    int64_t n_numbers = p->n_numbers, row_bytes = n_numbers * (p->is_single ? 4 : 8);
    const double *__restrict centre = p->centre;
    for (int64_t first = 0; first < count; first += TILE) {
        int64_t height = count - first < TILE ? count - first : TILE;
        for (int64_t i = 0; i < height; i++) {
            const Term *term = terms + order[first + i];
            int64_t row = p->rows[term->row], ahead = first + i + TERMS_AHEAD;
            int64_t later = p->rows[terms[order[ahead < count ? ahead : 0]].row];
            double root = sqrt(term->weight), *__restrict z = spare + i * width;
            for (int64_t at = 0; at < row_bytes; at += 64)
                prefetch((const char *)p->numbers + later * row_bytes + at);
            if (p->is_single)
                for (int64_t j = 0; j < n_numbers; j++)
                    z[j] = root * (((const float *)p->numbers)[row * n_numbers + j] - centre[j]);
            else
                for (int64_t j = 0; j < n_numbers; j++)
                    z[j] = root * (((const double *)p->numbers)[row * n_numbers + j] - centre[j]);
            z[n_numbers] = root;
            if (!p->n_sparse) continue;
            int64_t start = first_entry(p, row), n_entries = first_entry(p, row + 1) - start;
            const uint32_t *indices = p->indices + start;
            const double *data = p->data ? p->data + start : NULL;
            prefetch(p->indices + first_entry(p, later));
            prefetch(p->indices + first_entry(p, later + 1));
            if (p->n_block < p->n_sparse)
                n_entries = within_block(p, &indices, &data, spare + TILE * width);
            for (int64_t a = 0; a < n_entries; a++) {
                double value = entry_value(data, a, 0), factor = term->weight * value;
                if (n_numbers) add_multiple(root * value, z, width, mixed + indices[a] * width);
                else mixed[indices[a] * width] += factor;
            }
            if (data) add_entry_pairs(indices, data, n_entries, term->weight, p->n_block, sparse);
            else add_entry_pairs(indices, NULL, n_entries, term->weight, p->n_block, sparse);
        }
        add_outer_squares(spare, height, n_numbers + 1, width, dense);
    }
}
