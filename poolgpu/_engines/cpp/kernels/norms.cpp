// Lp norms for p >= 1 in float32's arithmetic, or with TRANSPOSED as 1, their gradient.
// HALVES is `2 * p` if that is whole, and otherwise -1. ABSOLUTE is that of the op.
// A result that may have left float32's range on the way is made NaN, and is doubtful.
#define IS_MAX 0
#define KEEPS_WINNERS 0
#include "sweep.h"

constexpr bool IS_EVEN = ABSOLUTE || (HALVES > 0 && HALVES % 4 == 0), IS_ODD = !IS_EVEN && HALVES % 4 == 2;
constexpr float LEAST_NORMAL = 0x1p-126f, LEAST_TOTAL = 0x1p-80f, NOT_A_NUMBER = __builtin_nanf("");

INLINE Reals root(Reals u) {
    for (int i = 0; i < LANES; i++) u[i] = __builtin_sqrtf(u[i]);
    return u;
}

// Raises a `u` that is not negative to a power. A denormal `u` gives a wrong result.
struct Power {
    float p, high, low;  // `high + low` is `p`, and `high` has so few bits that its products are exact.

    Power(double p) : p(p), high(Int(p * 256) / 256.0), low(p - high) {}

    // `halves` is twice the power, if the build knows that, and otherwise negative.
    template <int halves> INLINE Reals of(Reals u) const {
        if (halves < 0) return general(u);
        Reals product = halves % 2 ? root(u) : all(1);
        for (int i = 0; i < halves / 2; i++) product = i || halves % 2 ? product * u : u;
        return product;
    }

    __attribute__((noinline)) Reals general(Reals u) const {
        // u = m * 2**e with m near 1, where the series of atanh gives its logarithm.
        Words bits = (Words)u, e = (bits - as<Word>(0.70710678f)) >> 23;
        Reals m = (Reals)(bits - (e << 23)), z = (m - 1) / (m + 1), zz = z * z;
        Reals log2 = z * (2.88539008f + zz * (0.96179669f + zz * (0.57707802f + zz * (0.41219858f + zz * 0.3205989f))));
        Reals exact = converted<float>(e) * high, rest = converted<float>(e) * low + log2 * p;
        Reals whole = (exact + rest + 0x1.8p23f) - 0x1.8p23f;  // The nearest whole number.
        Reals t = (exact - whole + rest) * 0.69314718f, tt = t * t;
        Reals late = (1.f / 24 + t * (1.f / 120)) + tt * (1.f / 720 + t * (1.f / 5040));
        Reals series = 1 + (t + tt * ((0.5f + t * (1.f / 6)) + tt * late));
        Reals result = series * (Reals)((converted<Word>(whole) + 127) << 23);
        result = (whole < -126) | (u == 0) ? Reals{} : result;
        return (whole > 127) | is_not_finite(u) ? all(NOT_A_NUMBER) : result;
    }
};

#if !TRANSPOSED
// It writes `y`, or if there is a `precise`, float32 results there.
EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y, float *precise) {
    const Power power(plan.p), inverse(1 / plan.p);
    const float divisor = plan.divisor;
    auto read = [=](Int at, Int count) INLINED {
        Reals u = load(x + at, count), term = power.of<HALVES>(magnitude(u));
        if (HALVES == 2) return ABSOLUTE ? term : u;
        // A term that underflows stays above 0, so that a total of 0 can be trusted.
        const Reals least = u != 0 ? all(LEAST_NORMAL) : Reals{};
        if (IS_EVEN) return extreme(least, term);
        if (IS_ODD) return term < LEAST_NORMAL ? least : u < 0 ? -term : term;
        return u < 0 ? all(NOT_A_NUMBER) : extreme(least, term);
    };
    return sweep(plan, threads, read, [=](Int at, State state, Int count) INLINED {
        Reals total = state.value / divisor + 0;
        Reals size = HALVES == 2 ? magnitude(total) : total;
        Words is_held = ((size >= LEAST_TOTAL) & (size <= 1 / LEAST_TOTAL)) | (state.value == 0);
        Reals norm = is_held ? inverse.of<HALVES == 2 ? 2 : HALVES == 4 ? 1 : -1>(total) : all(NOT_A_NUMBER);
        precise ? store(precise + at, norm, count) : store(y + at, norm, count);
        return ~is_held;
    });
}
#else
// `x ** (p - 1)` times the spread of `grad / y ** (p - 1)`.
EXPORT int run(const Plan &plan, int threads, const float *grad, const Cell *x, const float *y, Cell *out) {
    const Power slope(plan.p - 1);
    const float negative = IS_EVEN ? -1 : IS_ODD ? 1 : NOT_A_NUMBER, share = 1 / plan.divisor;
    auto read = [=](Int at, Int count) INLINED {
        Reals given = load(grad + at, count), norm = load(y + at, count), size = magnitude(norm);
        Reals by = slope.of<HALVES - 2>(size), term = given / by * share;
        Words is_held = (size >= LEAST_TOTAL) & (by >= LEAST_TOTAL) & ((magnitude(term) >= LEAST_TOTAL) | (given == 0));
        return norm == 0 ? Reals{} : is_held ? term : all(NOT_A_NUMBER);
    };
    return sweep(plan, threads, read, [=](Int at, State total, Int count) INLINED {
        Reals found = total.value;
        if (HALVES != 2 || ABSOLUTE) {
            Reals u = load(x + at, count), size = magnitude(u), factor = slope.of<HALVES - 2>(size);
            factor = (size >= LEAST_NORMAL) & (factor >= LEAST_NORMAL) ? factor : all(NOT_A_NUMBER);
            found *= u == 0 ? Reals{} : u < 0 ? factor * negative : factor;
        }
        store(out + at, found, count);
        return is_not_finite(found);
    });
}
#endif
