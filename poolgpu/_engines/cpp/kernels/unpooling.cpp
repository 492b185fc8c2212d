// Unpooling and its gradient, which move the bits of a type BITS. Indices have the type INDEX.
//
// Where there are few samples, each task owns a band of one sample's cells, and reads all its indices.
#include "host.h"

struct Plan { Int samples, values, cells, channels; };

// Calls `each(sample, the band's first cell, its length)`.
template <class Work> static int share_bands(const Plan &plan, int threads, Work work) {
    const Int bands = plan.samples < threads && plan.values >= 1024 ? min(threads / plan.samples, 4) : 1;
    return share(threads, plan.samples * bands, [&](Int first, Int stop) {
        Work own = work;
        for (Int task = first; task < stop; task++) {
            Int band = task % bands, start = plan.cells * band / bands;
            if (!own(task / bands, start, plan.cells * (band + 1) / bands - start)) return DECLINED;
        }
        return DONE;
    });
}

// Calls `visit(the value's place, its cell's place in the band)`, for the values in turn or, with a
// `step` of -1, from the last. False if an index names no cell.
template <int step, class Visit>
INLINE bool walk(const Plan plan, const INDEX *indices, Int start, Int length, Visit visit) {
    auto one = [&](Int at, Int channel, Int channels) INLINED {
        uint64_t index = Int(indices[at]), cell = index - start;
        if (__builtin_expect(cell >= uint64_t(length), 0)) return index < uint64_t(plan.cells);
        return visit(at, cell * channels + channel), true;
    };
    for (Int left = plan.values, at = step > 0 ? 0 : left - 1; plan.channels == 1 && left--; at += step)
        if (!one(at, 0, 1)) return false;
    for (Int left = plan.values, at = step > 0 ? 0 : left - 1; plan.channels > 1 && left--; at += step)
        for (Int c = 0; c < plan.channels; c++)
            if (!one(at * plan.channels + c, c, plan.channels)) return false;
    return true;
}

#if !TRANSPOSED
EXPORT int run(const Plan &plan, int threads, const BITS *x, const INDEX *indices, BITS *y) {
    return share_bands(plan, threads, [=](Int sample, Int start, Int length) {
        const Int first = sample * plan.values * plan.channels;
        BITS *cells = y + (sample * plan.cells + start) * plan.channels;
        memset(cells, 0, length * plan.channels * sizeof(BITS));
        return walk<1>(plan, indices + first, start, length, [=](Int at, Int cell) INLINED { cells[cell] = x[first + at]; });
    });
}
#else
// Going backward, the first to visit a cell is its last writer. A visit leaves the task's own mark.
struct Gather {
    const Plan plan;
    const BITS *grad;
    const INDEX *indices;
    BITS *out;
    uint8_t *marks = nullptr, mark = 0;

    ~Gather() { free(marks); }

    bool operator()(Int sample, Int start, Int length) {
        if (++mark <= 1) {
            free(marks), mark = 1;
            if (!(marks = (uint8_t *)calloc(min(length + 1, plan.cells), plan.channels))) return false;
        }
        const Int first = sample * plan.values * plan.channels;
        const BITS *cells = grad + (sample * plan.cells + start) * plan.channels;
        return walk<-1>(plan, indices + first, start, length, [=, out = out + first, marks = marks, mark = mark](Int at, Int cell) INLINED {
            out[at] = cells[cell] & -BITS(marks[cell] != mark);
            marks[cell] = mark;
        });
    }
};

EXPORT int run(const Plan &plan, int threads, const BITS *grad, const INDEX *indices, BITS *out) {
    return share_bands(plan, threads, Gather{plan, grad, indices, out});
}
#endif
