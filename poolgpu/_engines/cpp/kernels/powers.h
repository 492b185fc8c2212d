// Roots, powers and exponentials of float32 vectors, each within about two roundings.
#pragma once
#include "vectors.h"

constexpr float LEAST_NORMAL = 0x1p-126f, NOT_A_NUMBER = __builtin_nanf("");

INLINE Reals root(Reals u) {
    for (int i = 0; i < LANES; i++) u[i] = __builtin_sqrtf(u[i]);
    return u;
}

// `a * b + c`, in one instruction if there is one.
INLINE Reals fused(Reals a, Reals b, Reals c) {
#if __FMA__ || __ARM_FEATURE_FMA
    for (int i = 0; i < LANES; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE Reals nearest_whole(Reals u) { return (u + 0x1.8p23f) - 0x1.8p23f; }

// `2 ** whole * exp(t)` for a `t` within `log(2) / 2` of 0. It is 0 where it would be denormal.
INLINE Reals scaled_exp(Reals whole, Reals t) {
    Reals series = all(1.f / 5040);
#pragma GCC unroll 7
    for (float factor : (const float[]){1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1, 1})
        series = fused(series, t, all(factor));
    return whole < -126 ? Reals{} : series * (Reals)((converted<Word>(whole) + 127) << 23);
}

// For a `u` of at most 0. The first part of log(2) has so few bits that its product is exact.
INLINE Reals exponential(Reals u) {
    const Reals whole = nearest_whole(u * 1.44269504f);
    return scaled_exp(whole,
                      fused(whole, all(2.12194440e-4f), fused(whole, all(-0.693359375f), u)));
}

// Raises a `u` that is not negative to a power. A denormal `u` gives a wrong result.
struct Power {
    float p, high,
        low;  // `high + low` is `p`, and `high` has so few bits that its products are exact.

    Power(double p) : p(p), high(Int(p * 256) / 256.0), low(p - high) {}

    // `halves` is twice the power, if the build knows that, and otherwise negative.
    template <int halves> INLINE Reals of(Reals u) const {
        if (halves < 0) return general(u);
        Reals product = halves % 2 ? root(u) : all(1);
        for (int i = 0; i < halves / 2; i++) product = i || halves % 2 ? product * u : u;
        return product;
    }

    NOINLINE Reals general(Reals u) const {
        // u = m * 2**e with m near 1, where the series of atanh gives its logarithm.
        Words bits = (Words)u, e = (bits - as<Word>(0.70710678f)) >> 23;
        Reals m = (Reals)(bits - (e << 23)), z = (m - 1) / (m + 1), zz = z * z;
        Reals log2 =
            z * (2.88539008f +
                 zz * (0.96179669f + zz * (0.57707802f + zz * (0.41219858f + zz * 0.3205989f))));
        Reals exact = converted<float>(e) * high, rest = converted<float>(e) * low + log2 * p;
        Reals whole = nearest_whole(exact + rest);
        Reals result = u == 0 ? Reals{} : scaled_exp(whole, (exact - whole + rest) * 0.69314718f);
        return (whole > 127) | is_not_finite(u) ? all(NOT_A_NUMBER) : result;
    }
};
