// Adds each window's gradient to its winner, in the type SUM. Or turns winners into indices.
#include "walk.h"

constexpr Int NOWHERE = -(Int(1) << 60);  // The offset of an empty window's winner.

// A table spares winners their divisions, unless they are fewer than their window's taps.
struct Offsets {
    const Walk &walk;
    Memory<Int> table;
    Int count;

    bool make(const Geometry &geometry) {
        const Int taps = geometry.taps();
        count = sizeof(WINNER) == 1                                               ? 256
                : taps <= min(geometry.samples * geometry.windows() / 8, 1 << 16) ? taps
                                                                                  : 0;
        if (!table.reserve(count)) return false;
        for (Int tap = 0; tap < count; tap++) table[tap] = tap < taps ? walk.offset(tap) : NOWHERE;
        return true;
    }

    INLINE Int operator()(WINNER tap) const {
        return sizeof tap == 1 || tap < count ? table[tap]
               : tap == WINNER(-1)            ? NOWHERE
                                              : walk.offset(tap);
    }
};

#ifdef SUM
template <class Sum> static void round_all(const Sum *sums, Cell *out, Int length) {
    if constexpr (sizeof(Sum) > 2)
        for_vectors(length, [&](Int at, Int count) INLINED {
            store(out + at, converted<Real>(bytes_at<typename Vector<Sum>::Type>(sums + at)),
                  count);
        });
}

// A task owns a band of cells, and takes the windows in order, so bands change no bit.
EXPORT int run(const Plan &plan, int threads, const Cell *grad, const WINNER *winners,
               const int32_t *starts, Cell *out) {
    constexpr bool is_direct = sizeof(SUM) == sizeof(Cell);
    const Tasks tasks{plan, plan.geometry.axes[plan.banded].size};
    return share(
        threads, tasks.count(), [&plan, &tasks, grad, winners, starts, out](Int first, Int stop) {
            Walk walk(plan, starts);
            Offsets offsets{walk};
            if (!offsets.make(plan.geometry)) return DECLINED;
            const Int pitch = walk.pitches[plan.banded], cells = plan.geometry.cells();
            Memory<SUM> wide;
            for (Int task = first; task < stop; task++) {
                const auto [samples, band] = tasks[task];
                const Int start = band.start * pitch, length = (band.stop - band.start) * pitch;
                const Int total = (samples.stop - samples.start) * length;
                if (!walk.limit(walk.over(band, samples)) ||
                    !wide.reserve(is_direct ? 0 : total + LANES))
                    return DECLINED;
                Cell *results = out + samples.start * cells + start;
                SUM *sums = is_direct ? (SUM *)results : wide.at;
                memset(sums, 0, total * sizeof(SUM));
                for (Int sample = samples.start; sample < samples.stop; sample++, sums += length)
                    walk.run(sample, [=, &offsets](Int at, Int origin, Int channel) INLINED {
                        Int cell = origin - start + channel + offsets(winners[at]);
                        if (uint64_t(cell) < uint64_t(length))
                            sums[cell] = cell_of<SUM>(value_of(sums[cell]) + value_of(grad[at]));
                    });
                if (!is_direct) round_all(wide.at, results, total);
            }
            return DONE;
        });
}
#else
EXPORT int run(const Plan &plan, int threads, const WINNER *winners, const int32_t *starts,
               Int *indices) {
    const Tasks tasks{plan, plan.geometry.axes[plan.banded].out};
    return share(threads, tasks.count(),
                 [&plan, &tasks, winners, starts, indices](Int first, Int stop) {
                     Walk walk(plan, starts, false);
                     Offsets offsets{walk};
                     if (!offsets.make(plan.geometry)) return DECLINED;
                     for (Int task = first; task < stop; task++) {
                         const auto [samples, band] = tasks[task];
                         if (!walk.limit(band)) return DECLINED;
                         for (Int sample = samples.start; sample < samples.stop; sample++)
                             walk.run(sample, [=, &offsets](Int at, Int origin, Int) INLINED {
                                 indices[at] = max(origin + offsets(winners[at]), -1);
                             });
                     }
                     return DONE;
                 });
}
#endif
