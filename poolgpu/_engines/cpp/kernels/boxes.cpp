// `roi_align` or, with IS_MAX as 1, `roi_pool`. A task has one image, and a block of its channels.
#include "bins.h"

constexpr Int MOST_BYTES = 8 << 20;  // Of a thread's copy of an image.

struct Pool {
    const Plan &plan;
    const Bins &bins;
    Cell *y;
    int32_t *winners;  // With the channels innermost, or null.

    // Pools `count` channels from `channel` on, whose cells `read(cell)` gives.
    template <class Read>
    NOINLINE void run(Int image, Int first, Int stop, Int channel, Int count,
                      const Read read) const {
        const Int channels = plan.channels, each = plan.bins(), base = image * plan.plane();
        const bool is_last = plan.is_last;
        for (Int at = first; at < stop; at++) {
            const Int box = bins.order[at];
            Cell *out = y + box * each * channels + channel * (is_last ? 1 : each);
            int32_t *won = winners ? winners + box * each * channels + channel : nullptr;
            bins.for_bins(box, [=](Int bin, Bins::Side zs, Bins::Side ys, Bins::Side xs) INLINED {
                Reals total{};
                Words winner = Words{} - 1;
                if (IS_MAX && zs.first < zs.stop && ys.first < ys.stop && xs.first < xs.stop) {
                    Int cell = zs.first->cell + ys.first->cell + xs.first->cell;
                    total = read(cell), winner = Words{} + Word(base + cell);
                }
                for (const Entry &z : zs) {
                    Reals of_plane{};
                    for (const Entry &y : ys) {
                        Reals of_row{};
                        for (const Entry &x : xs) {
                            const Int cell = Int(z.cell) + y.cell + x.cell;
                            const Reals next = read(cell);
                            const Words wins = beats(next, total);
                            if (IS_MAX)
                                total = wins ? next : total,
                                winner = wins ? Words{} + Word(base + cell) : winner;
                            else of_row += next * x.weight;
                        }
                        of_plane += of_row * y.weight;
                    }
                    if (!IS_MAX) total += of_plane * z.weight;
                }
                Cell cells[LANES];
                store(cells, total);
                if (is_last && count == LANES) store(out + bin * channels, total);
                else
                    for (Int i = 0, at = is_last ? bin * channels : bin, step = is_last ? 1 : each;
                         i < count; i++, at += step)
                        out[at] = cells[i];
                if (IS_MAX && won)
                    write_bytes(won + bin * channels, converted<int32_t>(winner), count);
            });
        }
    }
};

EXPORT int run(const Plan &plan, int threads, const Cell *x, const double *boxes, Cell *y,
               int32_t *winners) {
    Bins bins(plan);
    if (!bins.list(boxes)) return DECLINED;
    const Pool pool{plan, bins, y, winners};
    const Int channels = plan.channels, plane = plan.plane(), block = plan.block(),
              blocks = ceil_div(channels, block);
    const Int parts = plan.images * blocks < 4 * threads ? threads : 1;  // Of an image's boxes.
    return share(threads, parts * blocks * plan.images, [&](Int first, Int stop) {
        Memory<Reals> copy;
        for (Int task = first; task < stop; task++) {
            const Int number = task % plan.images, channel = task / plan.images % blocks * block;
            const Int part = task / plan.images / blocks, count = min(block, channels - channel);
            const Image &image = bins.images[number];
            const Int low = image.first + (image.stop - image.first) * part / parts;
            const Int high = image.first + (image.stop - image.first) * (part + 1) / parts;
            const Cell *own = x + number * channels * plane + channel * (plan.is_last ? 1 : plane);
            const bool is_copied = count > 2 && image.work > 1.5 * parts * plane &&
                                   plane * sizeof(Reals) <= MOST_BYTES;
            Int offsets[LANES];
            for (Int i = 0; i < LANES; i++) offsets[i] = min(i, count - 1) * plane;
            if (plan.is_last) {
                const Int left = x + plan.images * channels * plane - own;
                for (Int at = low; at < high; at++)
                    for (Int i = 0; i < count; i += LANES)
                        pool.run(number, at, at + 1, channel + i, min(LANES, count - i),
                                 [=](Int cell) INLINED {
                                     return load(own + i + cell * channels,
                                                 left - i - cell * channels);
                                 });
            } else if (is_copied && copy.reserve(plane)) {
                for (Int cell = 0; cell < plane; cell++)
                    copy[cell] = gather<LANES>(own + cell, offsets);
                pool.run(number, low, high, channel, count,
                         [cells = copy.at](Int cell) INLINED { return cells[cell]; });
            } else {
                constexpr int FEW = LANES < 4 ? LANES : 4;  // More planes would evict each other.
                for (Int i = 0; i < count; i += FEW) {
                    Int few[FEW];
                    memcpy(few, offsets + i, sizeof few);
                    pool.run(number, low, high, channel + i, min(FEW, count - i),
                             [=](Int cell) INLINED { return gather<FEW>(own + cell, few); });
                }
            }
        }
        return DONE;
    });
}
