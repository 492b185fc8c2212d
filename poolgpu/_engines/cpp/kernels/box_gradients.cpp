// The gradient of `boxes.cpp`. A task owns some channels of one image, and takes its boxes in
// order.
#include "bins.h"

constexpr Int MOST_BYTES = 32 << 20;  // Of a thread's sums.

struct Spread {
    const Plan &plan;
    const Bins &bins;
    const Cell *grad;
    const int32_t *winners;

    // Adds a box to `count` channels from `channel` on, which lie at `sums[cell * pitch + i *
    // step]`.
    template <class Sum>
    INLINE void add(Int number, Int box, Int channel, Int count, Sum *sums, Int pitch,
                    Int step) const {
        const Int channels = plan.channels, each = plan.bins(), plane = plan.plane();
        const Int of_bin = plan.is_last ? channels : 1, of_channel = plan.is_last ? 1 : each;
        const Cell *own = grad + box * each * channels + channel * of_channel;
        if (IS_MAX) {
            const int32_t *won = winners + box * each * channels + channel;
            for (Int bin = 0; bin < each; bin++, won += channels, own += of_bin)
                for (Int i = 0; i < count; i++)
                    if (uint64_t cell = won[i] - number * plane; cell < uint64_t(plane))
                        sums[cell * pitch + i * step] += value_of(own[i * of_channel]);
            return;
        }
        bins.for_bins(box, [=](Int bin, Bins::Side zs, Bins::Side ys, Bins::Side xs) INLINED {
            Sum terms[LANES];
            for (Int i = 0; i < count; i++) terms[i] = value_of(own[bin * of_bin + i * of_channel]);
            for (const Entry &z : zs)
                for (const Entry &y : ys)
                    for (const Entry &x : xs) {
                        Sum *cell = sums + (Int(z.cell) + y.cell + x.cell) * pitch,
                            weight = z.weight * y.weight * x.weight;
                        for (Int i = 0; i < count; i++) cell[i * step] += terms[i] * weight;
                    }
        });
    }

    // Constant counts let the compiler use vectors, or drop a loop.
    template <class Sum>
    NOINLINE void run(Int number, Int channel, Int count, Sum *sums, Int pitch, Int step) const {
        for (Int at = bins.images[number].first; at < bins.images[number].stop; at++)
            for (Int i = 0, box = bins.order[at]; i < count;) {
                auto take = [&](Int some, Int step) INLINED {
                    add(number, box, channel + i, some, sums + i * step, pitch, step), i += some;
                };
                if (IS_MAX) take(count, step);
                else if (count - i >= LANES && step == 1) take(LANES, 1);
                else if (count - i >= 4) take(min(4, LANES), step);
                else take(1, step);
            }
    }

    // By way of sums that have the channels innermost, and may be wider than the cells.
    template <class Sum>
    bool through(Memory<char> &memory, Int number, Int channel, Int count, Cell *out) const {
        const Int plane = plan.plane(), bytes = plane * count * sizeof(Sum),
                  channels = plan.channels;
        if (bytes > MOST_BYTES || !memory.reserve(bytes)) return false;
        Sum *sums = (Sum *)memset(memory.at, 0, bytes);
        run(number, channel, count, sums, count, 1);
        if (plan.is_last && count > 1)
            for (Int cell = 0; cell < plane; cell++)
                for (Int i = 0; i < count; i++)
                    out[cell * channels + i] = cell_of<Cell>(sums[cell * count + i]);
        else
            for (Int start = 0, step = plan.is_last ? channels : 1; start < plane; start += 256)
                for (Int i = 0; i < count; i++)
                    for (Int cell = start; cell < min(start + 256, plane); cell++)
                        out[i * plane + cell * step] = cell_of<Cell>(sums[cell * count + i]);
        return true;
    }
};

EXPORT int run(const Plan &plan, int threads, const Cell *grad, const double *boxes,
               const int32_t *winners, Cell *out) {
    Bins bins(plan);
    if (!bins.list(boxes)) return DECLINED;
    const Spread spread{plan, bins, grad, winners};
    const Int channels = plan.channels, plane = plan.plane(), block = plan.block(),
              blocks = ceil_div(channels, block);
    share(threads, plan.images * channels * plane, [=](Int first, Int stop) {
        return memset(out + first, 0, (stop - first) * sizeof(Cell)), DONE;
    });
    return share(threads, plan.images * blocks, [&](Int first, Int stop) {
        Memory<char> memory;
        for (Int task = first; task < stop; task++) {
            const Int number = task % plan.images, channel = task / plan.images * block;
            const Int count = min(block, channels - channel);
            const Image &image = bins.images[number];
            Cell *own = out + number * channels * plane + channel * (plan.is_last ? 1 : plane);
            const bool gains_vectors = !IS_MAX && !plan.is_last && count == LANES &&
                                       image.work > plane && plane * VECTOR_BYTES <= MOST_BYTES;
            if (bins.depth(image) > 4 * MOST_TERMS) {
                if (!spread.through<double>(memory, number, channel, count, own)) return DECLINED;
            } else if (image.work && (sizeof(Cell) == 2 || gains_vectors)) {
                if (!spread.through<Real>(memory, number, channel, count, own)) return DECLINED;
            } else if constexpr (sizeof(Cell) > 2) {
                spread.run(number, channel, count, (Real *)own, plan.is_last ? channels : 1,
                           plan.is_last ? 1 : plane);
            }
        }
        return DONE;
    });
}
