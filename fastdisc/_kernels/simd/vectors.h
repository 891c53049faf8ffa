#pragma once
#include <stdint.h>
#include <string.h>

/* A function so marked is built for several processors, and the best is chosen at load time. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define CLONED __attribute__((target_clones("avx512f", "avx2", "default"), flatten))
#else
#define CLONED
#endif

/* 2^k, from a double whose low bits hold the integer k. */
static inline double power_of_two(double holder) {
    uint64_t bits;
    memcpy(&bits, &holder, sizeof bits);
    bits = (bits + 1023) << 52;
    memcpy(&holder, &bits, sizeof bits);
    return holder;
}

#ifdef __GNUC__
#define prefetch(address) __builtin_prefetch(address, 0, 2)
typedef double four __attribute__((vector_size(32), aligned(8), may_alias));
#define FOUR(address) (*(const four *)(address))
#else
#define prefetch(address) ((void)0)
#endif

/* A compiler may not reorder a plain loop's sum to vectorise it, so these two spell that out. */
static inline double any_order_sum(const double *values, int64_t count) {
    double sum = 0;
    int64_t i = 0;
#ifdef __GNUC__
    four low = {0}, high = {0};
    for (; i + 8 <= count; i += 8) {
        low += FOUR(values + i);
        high += FOUR(values + i + 4);
    }
    low += high;
    sum = (low[0] + low[2]) + (low[1] + low[3]);
#endif
    for (; i < count; i++) sum += values[i];
    return sum;
}

static inline double any_order_dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    int64_t i = 0;
#ifdef __GNUC__
    four low = {0}, high = {0};
    for (; i + 8 <= count; i += 8) {
        prefetch(a + i + 512);
        low += FOUR(a + i) * FOUR(b + i);
        high += FOUR(a + i + 4) * FOUR(b + i + 4);
    }
    low += high;
    sum = (low[0] + low[2]) + (low[1] + low[3]);
#endif
    for (; i < count; i++) sum += a[i] * b[i];
    return sum;
}
