// Fractional max pooling. Each plane has windows of its own, so a vector's cells are gathered.
// The random samples have the type SAMPLE.
#include "walk.h"

// The rule of `axis_starts` in `_ops/fractional.py`, in the same arithmetic.
static void place(const Axis &axis, Real sample, int32_t *starts) {
    const int32_t last = axis.size - axis.kernel, gaps = axis.out - 1;
    const Real step = double(last) / max(gaps, 1);
    const int32_t first = sample * step;
    for (int32_t o = 0; o < gaps; o++) {
        int32_t start = int32_t((Real(o) + sample) * step) - first;
        starts[o] = start < 0 ? 0 : start > last ? last : start;
    }
    starts[gaps] = last;
}

static int place_all(const Plan &plan, int threads, const SAMPLE *samples, int32_t *starts) {
    const Int rank = 3 - plan.banded;
    const Axis *axes = plan.geometry.axes + plan.banded;
    Int listed = 0;
    for (Int at = 0; at < rank; at++) listed += axes[at].out;
    return share(threads, plan.geometry.samples * plan.geometry.channels, [=](Int first, Int stop) {
        for (Int plane = first, to = first * listed; plane < stop; plane++)
            for (Int at = 0; at < rank; to += axes[at++].out) {
                Real sample =
                    value_of(samples[plane * rank + (rank == 2 ? 1 - at : at)]);  // torch's order.
                if (!(sample >= 0 && sample <= 1)) return DECLINED;
                place(axes[at], sample, starts + to);
            }
        return DONE;
    });
}

// `x` may hold the max of the window at each cell, with the winners `known`. Windows then have one
// tap.
EXPORT int run(const Plan &plan, int threads, const Cell *x, const SAMPLE *samples, Cell *y,
               void *kept, int32_t *starts, void *known) {
    const Geometry &geometry = plan.geometry;
    const Int count = geometry.samples * geometry.channels *
                      (geometry.axes[0].out + geometry.axes[1].out + geometry.axes[2].out);
    Memory<int32_t> unkept;
    if (!starts && !unkept.reserve(count)) return DECLINED;
    starts = starts ? starts : unkept.at;
    if (place_all(plan, count > 4096 ? threads : 1, samples, starts)) return DECLINED;
    const Tasks tasks{plan, plan.geometry.axes[plan.banded].out};
    const Int taps = plan.geometry.taps(), cells = plan.geometry.cells();
    const Winners winners{kept, plan.winner_bytes}, earlier{known, plan.winner_bytes};
    return share(threads, tasks.count(), [&](Int first, Int stop) {
        Walk walk(plan, starts);
        Memory<Int> offsets;
        Memory<Int> origins;
        if (!offsets.reserve(taps)) return DECLINED;
        for (Int tap = 0; tap < taps; tap++) offsets[tap] = walk.offset(tap);
        for (Int task = first; task < stop; task++) {
            const Range some = tasks[task].samples, band = tasks[task].band;
            const Int row = plan.geometry.windows() / tasks.length;
            const Int start = (some.start * tasks.length + band.start) * row;
            const Int total = (some.stop - some.start) * (band.stop - band.start) * row;
            if (!walk.limit(band) || !origins.reserve(total + LANES)) return DECLINED;
            Int *listed = origins.at;
            for (Int sample = some.start, base = 0; sample < some.stop; sample++, base += cells)
                walk.run(sample, [=](Int at, Int origin, Int channel)
                                     INLINED { listed[at - start] = base + origin + channel; });
            memset(listed + total, 0, LANES * sizeof *listed);
            const Cell *own = x + some.start * cells;
            for_vectors(total, [&](Int at, Int count) INLINED {
                Reals best = gather<LANES>(own, listed + at);
                Words winner{}, number{};
                for (Int tap = 1; tap < taps; tap++) {
                    Reals next = gather<LANES>(own + offsets[tap], listed + at);
                    Words wins = beats(next, best);
                    number += 1, best = wins ? next : best, winner = wins ? number : winner;
                }
                if (known)
                    for (int i = 0; i < LANES; i++)
                        winner[i] = earlier[some.start * cells + listed[at + i]];
                store(y + start + at, best, count);
                if (kept) winners.store(start + at, winner, count);
            });
        }
        return DONE;
    });
}
