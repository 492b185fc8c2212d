// Unpooling and its gradient, which move the bits of a type BITS. Indices have the type INDEX.
//
// Where there are few samples, each task owns a band of one sample's cells, and reads all its
// indices.
#include "host.h"

// `unpooling.py` packs this.
struct Plan {
    Int samples, values, cells, channels;
    Int interleaved;  // The planes that are innermost in the gradient that comes in.
};

// Calls `work(the thread's memory, a sample, the band's first cell, its length)`.
template <class Work> static int share_bands(const Plan &plan, int threads, Work work) {
    const Int bands =
        plan.samples < threads && plan.values >= 1024 ? min(threads / plan.samples, 4) : 1;
    return share(threads, plan.samples * bands, [&](Int first, Int stop) {
        Memory<uint8_t> memory;
        for (Int task = first; task < stop; task++) {
            Int band = task % bands, start = plan.cells * band / bands;
            if (!work(memory, task / bands, start, plan.cells * (band + 1) / bands - start))
                return DECLINED;
        }
        return DONE;
    });
}

// Calls `visit(the value's place, its cell's number in the band, its channel)`, for the values in
// turn or, with a `step` of -1, from the last. False if an index names no cell.
template <int step, class Visit>
INLINE bool walk(const Plan plan, const INDEX *indices, Int start, Int length, Visit visit) {
    auto one = [&](Int at, Int channel) INLINED {
        uint64_t index = Int(indices[at]), cell = index - start;
        if (__builtin_expect(cell >= uint64_t(length), 0)) return index < uint64_t(plan.cells);
        return visit(at, cell, channel), true;
    };
    for (Int left = plan.values, at = step > 0 ? 0 : left - 1; plan.channels == 1 && left--;
         at += step)
        if (!one(at, 0)) return false;
    for (Int left = plan.values, at = step > 0 ? 0 : left - 1; plan.channels > 1 && left--;
         at += step)
        for (Int c = 0; c < plan.channels; c++)
            if (!one(at * plan.channels + c, c)) return false;
    return true;
}

#if !TRANSPOSED
EXPORT int run(const Plan &plan, int threads, const BITS *x, const INDEX *indices, BITS *y) {
    return share_bands(plan, threads, [=](Memory<uint8_t> &, Int sample, Int start, Int length) {
        const Int first = sample * plan.values * plan.channels;
        BITS *cells = y + (sample * plan.cells + start) * plan.channels;
        memset(cells, 0, length * plan.channels * sizeof(BITS));
        return walk<1>(plan, indices + first, start, length,
                       [=, channels = plan.channels](Int at, Int cell, Int channel)
                           INLINED { cells[cell * channels + channel] = x[first + at]; });
    });
}
#else
// Going backward, the first to visit a cell is its last writer. A visit marks its cell: in a byte,
// or where values are few, in a bit, since all marks must be cleared first.
EXPORT int run(const Plan &plan, int threads, const BITS *grad, const INDEX *indices, BITS *out) {
    const Int channels = plan.channels, pitch = plan.interleaved;
    const Int step = pitch == 1 ? plan.cells : 1;  // From one channel to the next.
    const bool is_sparse = plan.cells > 6 * plan.values;
    return share_bands(
        plan, threads, [=, &plan](Memory<uint8_t> &memory, Int sample, Int start, Int length) {
            const Int first = sample * plan.values * channels,
                      bytes = length * channels / (is_sparse ? 8 : 1) + 1;
            if (!memory.reserve(bytes)) return false;
            uint8_t *marks = (uint8_t *)memset(memory.at, 0, bytes);
            const Int plane = sample * channels, within = pitch > channels ? plane % pitch : 0;
            const BITS *cells = grad + (plane - within) * plan.cells + within + start * pitch;
            const INDEX *own = indices + first;
            BITS *found = out + first;
            auto read = [=](Int cell, Int channel)
                            INLINED { return cells[cell * pitch + channel * step]; };
            if (!is_sparse)
                return walk<-1>(plan, own, start, length,
                                [=](Int at, Int cell, Int channel) INLINED {
                                    uint8_t &mark = marks[cell * channels + channel];
                                    found[at] = read(cell, channel) & BITS(mark - 1);
                                    mark = 1;
                                });
            // Scattered reads miss the cache. In a loop of their own, many wait at once.
            auto gather = [=](Int at, Int cell, Int channel)
                              INLINED { found[at] = read(cell, channel); };
            auto clear = [=](Int at, Int cell, Int channel) INLINED {
                const Int bit = cell * channels + channel;
                if (marks[bit >> 3] >> (bit & 7) & 1) found[at] = 0;
                marks[bit >> 3] |= 1 << (bit & 7);
            };
            return walk<1>(plan, own, start, length, gather) &&
                   walk<-1>(plan, own, start, length, clear);
        });
}
#endif
