/* exp and log1p as in elementary.py: polynomials, which vectorise where library calls cannot. */

#include "simd/tiles.h"

static const double LN2 = 0.6931471805599453;

/* For x <= 0, as 2^k exp(r) with |r| <= log(2) / 2. Results below 1e-20 become 0. */
INLINE double exp_of_nonpositive(double x) {
    const double rounder = 6755399441055744.0;
    double rounded = x * (1 / LN2) + rounder, k = rounded - rounder;
    double r = (x - k * 0.693359375) + k * 2.1219444005469057e-4, square = r * r;
    /* The even and the odd powers are summed side by side, which halves the wait. */
    double even = 1 / 479001600.0, odd = 1 / 6227020800.0;
    even = even * square + 1 / 3628800.0, odd = odd * square + 1 / 39916800.0;
    even = even * square + 1 / 40320.0, odd = odd * square + 1 / 362880.0;
    even = even * square + 1 / 720.0, odd = odd * square + 1 / 5040.0;
    even = even * square + 1 / 24.0, odd = odd * square + 1 / 120.0;
    even = even * square + 1 / 2.0, odd = odd * square + 1 / 6.0;
    double result = (1 + (r + square * (even + odd * r))) * power_of_two(rounded);
    return x < -46 ? 0 : result;
}

/* For 0 <= x <= 1, as 2 atanh(x / (2 + x)), halving 1 + x when it is large. */
INLINE double log1p_of_fraction(double x) {
    double halved = x > 0.4142 ? 1 : 0;
    double s = (x - halved) / (x + 2 + halved), square = s * s, fourth = square * square;
    double even = 1 / 21.0, odd = 1 / 19.0;
    even = even * fourth + 1 / 17.0, odd = odd * fourth + 1 / 15.0;
    even = even * fourth + 1 / 13.0, odd = odd * fourth + 1 / 11.0;
    even = even * fourth + 1 / 9.0, odd = odd * fourth + 1 / 7.0;
    even = even * fourth + 1 / 5.0, odd = odd * fourth + 1 / 3.0;
    return 2 * s * (1 + square * (odd + even * square)) + halved * LN2;
}

/* For any finite x >= 0, by taking a power of two out of a large one. */
INLINE double log1p_of_positive(double x) {
    double whole = 1 + x, fraction, exponent;
    uint64_t bits, part;
    memcpy(&bits, &whole, sizeof bits);
    part = (bits << 12 >> 12) | (uint64_t)1023 << 52;
    memcpy(&fraction, &part, sizeof bits);
    part = bits >> 52 | (uint64_t)1075 << 52; /* 2^52 plus the biased exponent */
    memcpy(&exponent, &part, sizeof bits);
    exponent -= 4503599627370496.0 + 1023;
    return log1p_of_fraction(x < 1 ? x : fraction - 1) + (x < 1 ? 0 : exponent * LN2);
}
