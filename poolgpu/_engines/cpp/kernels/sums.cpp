// Sums and averages, or if the build defines TRANSPOSED as 1, their gradient.
#define IS_MAX 0
#define KEEPS_WINNERS 0
#define IS_DIRECT 1
#include "sweep.h"

// A result that is not finite is doubtful, since an average's sum may have overflowed.
EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y) {
    const Real divisor = plan.divisor, share = 1 / plan.divisor;
    auto read = [=](Int at, Int count)
                    INLINED { return streamed(x + at, count) * (TRANSPOSED ? share : 1); };
    return sweep(plan, threads, read, [=](Int at, State total, Int count) INLINED {
        Reals value = total.value + 0;  // torch's sums start from 0, and so are never -0.
        store(y + at, TRANSPOSED ? value : value / divisor, count);
        return TRANSPOSED ? Words{} : is_not_finite(value);
    });
}
