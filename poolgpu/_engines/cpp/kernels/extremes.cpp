// Max or min, with winners if the build defines KEEPS_WINNERS as 1.
// Without them, a NaN or a negative zero is doubtful.
#define IS_MAX 1
#define IS_DIRECT !KEEPS_WINNERS
#include "sweep.h"

EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y, void *taps) {
    const Winners winners{taps, plan.winner_bytes};
    auto read = [=](Int at, Int count) INLINED { return streamed(x + at, count); };
    return sweep(plan, threads, read, [=](Int at, State best, Int count) INLINED {
        store(y + at, best.value, count);
        if (KEEPS_WINNERS) return winners.store(at, best.tap, count), Words{};
        return (best.value != best.value) | ((Words)best.value == (Words)all(-0.0));
    });
}
