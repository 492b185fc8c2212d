// The cells of each bin of each box, by the rules of `_ops/bags/boxes.py`.
// With IS_MAX as 1 they are whole cells, and otherwise the weighted cells around samples.
#pragma once
#include "vectors.h"

// `boxes.py` packs this. Unused leading axes have one cell and one bin.
struct Plan {
    Int channels, images, boxes, rank, sizes[3], outs[3];
    Int is_last;  // Whether the channels are innermost, in the cells and in the bins.
    Int samples, aligned;
    double scale;

    Int plane() const { return sizes[0] * sizes[1] * sizes[2]; }
    // The channels of a task. Where they are innermost, it should use whole lines of the cache.
    Int block() const { return LANES * (is_last && images * channels >= 32 * LANES ? 8 : 1); }
    Int bins() const { return outs[0] * outs[1] * outs[2]; }
};

constexpr Int MOST_TERMS = 256;  // That float32 adds in sequence.
constexpr Int MOST_ENTRIES = 1 << 22;

struct Entry {
    int32_t cell;  // The axis's part of a number in the plane.
    Real weight;
};

struct Image {
    Int first, stop;  // Its part of `Bins::order`.
    double work;      // The entries of all its bins.
};

class Bins {
    const Plan &plan;
    Memory<Entry> entries;
    Memory<int32_t> edges;  // Where the entries start: for each box, each axis and each bin.
    Memory<double> depths;  // For each box, about the most of its bins that share a cell.
    Int count = 0, sides;

    bool add(Int cell, double weight, Int first) {
        if (!(weight > 0)) return true;  // A weight of 0 would make a NaN of an infinity.
        for (Int at = count - 1; !IS_MAX && at >= max(first, count - 3); at--)
            if (entries[at].cell == cell) return entries[at].weight += weight, true;
        if (count >= MOST_ENTRIES || !entries.reserve(count + 1, count)) return false;
        return entries[count++] = {int32_t(cell), Real(weight)}, true;
    }

    // Lists the bins of one side, and gives their length. It is NaN if they are too many or too
    // large.
    double side(double low, double high, Int size, Int out, Int pitch, int32_t *stops) {
        const double failed = __builtin_nan("");
        if (!(__builtin_fabs(low) < 0x1p31 && __builtin_fabs(high) < 0x1p31)) return failed;
        if (IS_MAX) {
            Int start = __builtin_round(low), span = max(Int(__builtin_round(high)) - start + 1, 1);
            for (Int o = 0; o < out; stops[o++] = count) {
                Int stop = min(start + ceil_div((o + 1) * span, out), size);
                for (Int cell = max(start + o * span / out, 0); cell < stop; cell++)
                    if (!add(cell * pitch, 1, 0)) return failed;
            }
            return double(span) / out;
        }
        if (plan.aligned) low -= 0.5, high -= 0.5;
        const double length = (plan.aligned || high - low > 1 ? high - low : 1) / out;
        const Int samples = plan.samples > 0 ? plan.samples : Int(__builtin_ceil(length));
        if (samples > MOST_TERMS / 2) return failed;
        const double share = 1.0 / samples;
        for (Int o = 0; o < out; stops[o++] = count)
            for (Int i = 0, first = count; i < samples; i++) {
                double at = low + o * length + (i + 0.5) * length / samples;
                if (at < -1 || at > size) continue;
                at = at < 0 ? 0 : at > size - 1 ? size - 1 : at;
                const Int below = at;
                if (!add(below * pitch, (1 - (at - below)) * share, first) ||
                    !add((below + 1) * pitch, (at - below) * share, first))
                    return failed;
            }
        return __builtin_fabs(length);
    }

  public:
    Memory<Image> images;
    Memory<int32_t> order;  // The boxes, sorted by their images.

    Bins(const Plan &plan) : plan(plan), sides(plan.outs[0] + plan.outs[1] + plan.outs[2]) {}

    // False for boxes that are wrong, or that need more care.
    bool list(const double *boxes) {
        const Int rank = plan.rank, columns = 1 + 2 * rank;
        if (!edges.reserve(plan.boxes * sides + 1) || !images.reserve(plan.images) ||
            !order.reserve(plan.boxes))
            return false;
        memset(images.at, 0, plan.images * sizeof(Image));
        edges[0] = 0;
        Memory<int32_t> owners;
        if (!owners.reserve(plan.boxes) || !depths.reserve(plan.boxes)) return false;
        for (Int box = 0; box < plan.boxes; box++) {
            const double *row = boxes + box * columns, number = row[0];
            if (!(number >= 0 && number < plan.images && number == Int(number))) return false;
            int32_t *stops = &edges[box * sides + 1];
            double work = 1, depth = 1;
            for (Int at = 0, pitch = plan.plane(); at < 3; stops += plan.outs[at++]) {
                const Int size = plan.sizes[at], out = plan.outs[at], before = count;
                pitch /= size;
                if (at < 3 - rank) {
                    if (!add(0, 1, count)) return false;
                    *stops = count;
                    continue;
                }
                double length = side(row[3 - at] * plan.scale, row[3 - at + rank] * plan.scale,
                                     size, out, pitch, stops);
                if (length != length) return false;
                work *= count - before;
                depth *= (out - 1) * length > 2 ? 1 + __builtin_ceil(2 / length) : out;
            }
            Image &image = images[owners[box] = number];
            image.stop++, image.work += work, depths[box] = depth;
        }
        for (Int at = 0, first = 0; at < plan.images; at++)
            images[at].first = first, first += images[at].stop, images[at].stop = images[at].first;
        for (Int box = 0; box < plan.boxes; box++) order[images[owners[box]].stop++] = box;
        return true;
    }

    // About the most bins that share a cell of an image. Boxes count only in the bands of the first
    // axis that they touch.
    double depth(const Image &image) const {
        constexpr Int BANDS = 64;
        double bands[BANDS] = {}, most = 0;
        const Int unused = 3 - plan.rank, plane = plan.plane();
        for (Int at = image.first; at < image.stop; at++) {
            const int32_t *own = &edges[order[at] * sides + unused];
            Int low = plane, high = -plane;
            for (Int i = own[0]; i < own[plan.outs[unused]]; i++)
                low = min(low, entries[i].cell), high = max(high, entries[i].cell);
            for (Int band = low * BANDS / plane; band <= high * BANDS / plane; band++)
                bands[band] += depths[order[at]];
        }
        for (double each : bands) most = each > most ? each : most;
        return most;
    }

    struct Side {
        const Entry *first, *stop;
        const Entry *begin() const { return first; }
        const Entry *end() const { return stop; }
    };

    // Calls `each(the bin's number in its box, and its three sides)`.
    template <class Each> INLINE void for_bins(Int box, Each each) const {
        const Int depth = plan.outs[0], height = plan.outs[1], width = plan.outs[2];
        const int32_t *own = &edges[box * sides];
        auto side = [own, all = entries.at](Int at)
                        INLINED { return Side{all + own[at], all + own[at + 1]}; };
        for (Int z = 0, bin = 0; z < depth; z++)
            for (Int y = 0; y < height; y++)
                for (Int x = 0; x < width; x++)
                    each(bin++, side(z), side(depth + y), side(depth + height + x));
    }
};
