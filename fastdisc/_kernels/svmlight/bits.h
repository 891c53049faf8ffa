/* Word operations that C has no portable spelling for. */
#ifndef FASTDISC_SVMLIGHT_BITS_H
#define FASTDISC_SVMLIGHT_BITS_H

#include <stdint.h>

#if defined(__GNUC__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#else
#define ALWAYS_INLINE inline
#endif

/* Compilers turn this into one load, whatever the alignment. */
static inline uint64_t load_little_endian(const unsigned char *p) {
    return (uint64_t)p[0] | (uint64_t)p[1] << 8 | (uint64_t)p[2] << 16 | (uint64_t)p[3] << 24 |
           (uint64_t)p[4] << 32 | (uint64_t)p[5] << 40 | (uint64_t)p[6] << 48 |
           (uint64_t)p[7] << 56;
}

/* The counts of zeros need a word that is not zero. */
#if defined(__GNUC__) && defined(__SIZEOF_INT128__) && !defined(FASTDISC_PLAIN_C)

static inline int leading_zeros(uint64_t word) { return __builtin_clzll(word); }

static inline int trailing_zeros(uint64_t word) { return __builtin_ctzll(word); }

static inline uint64_t multiply_high(uint64_t a, uint64_t b) {
    return (uint64_t)(((unsigned __int128)a * b) >> 64);
}

#else

static inline int leading_zeros(uint64_t word) {
    int count = 0;
    for (int step = 32; step; step /= 2) {
        if (!(word >> (64 - step))) {
            count += step;
            word <<= step;
        }
    }
    return count;
}

static inline int trailing_zeros(uint64_t word) { return 63 - leading_zeros(word & (~word + 1)); }

static inline uint64_t multiply_high(uint64_t a, uint64_t b) {
    uint64_t a_low = (uint32_t)a, a_high = a >> 32, b_low = (uint32_t)b, b_high = b >> 32;
    uint64_t first = a_high * b_low + (a_low * b_low >> 32);
    uint64_t second = a_low * b_high + (uint32_t)first;
    return a_high * b_high + (first >> 32) + (second >> 32);
}

#endif
#endif
