// Lp norms for p >= 1 in float32's arithmetic, or with TRANSPOSED as 1, their gradient.
// HALVES is `2 * p` if that is whole, and otherwise -1. ABSOLUTE is that of the op.
// A result that may have left float32's range on the way is made NaN, and is doubtful.
#define IS_MAX 0
#define KEEPS_WINNERS 0
#define IS_DIRECT 0
#include "powers.h"
#include "sweep.h"

constexpr bool IS_EVEN = ABSOLUTE || (HALVES > 0 && HALVES % 4 == 0),
               IS_ODD = !IS_EVEN && HALVES % 4 == 2;
constexpr float LEAST_TOTAL = 0x1p-80f;

#if !TRANSPOSED
// It writes `y`, or if there is a `precise`, float32 results there.
EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y, float *precise) {
    const Power power(plan.p), inverse(1 / plan.p);
    const float divisor = plan.divisor;
    auto read = [=](Int at, Int count) INLINED {
        Reals u = streamed(x + at, count), term = power.of<HALVES>(magnitude(u));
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
        Reals norm = is_held ? inverse.of<HALVES == 2   ? 2
                                          : HALVES == 4 ? 1
                                                        : -1>(total)
                             : all(NOT_A_NUMBER);
        precise ? store(precise + at, norm, count) : store(y + at, norm, count);
        return ~is_held;
    });
}
#else
// `x ** (p - 1)` times the spread of `grad / y ** (p - 1)`.
EXPORT int run(const Plan &plan, int threads, const float *grad, const Cell *x, const float *y,
               Cell *out) {
    const Power slope(plan.p - 1);
    const float negative = IS_EVEN ? -1 : IS_ODD ? 1 : NOT_A_NUMBER, share = 1 / plan.divisor;
    auto read = [=](Int at, Int count) INLINED {
        Reals given = load(grad + at, count), norm = load(y + at, count), size = magnitude(norm);
        Reals by = slope.of<HALVES - 2>(size), term = given / by * share;
        Words is_held = (size >= LEAST_TOTAL) & (by >= LEAST_TOTAL) &
                        ((magnitude(term) >= LEAST_TOTAL) | (given == 0));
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
