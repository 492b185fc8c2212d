// Sums, means or extremes of segments whose cells are dense rows. TRANSPOSED gives their gradient.
#define KEEPS_WINNERS IS_MAX
#include "states.h"

// `segments.py` packs this.
struct Plan {
    Int cells, segments, channels;
    enum : Int { LENGTHS, OFFSETS, INDEX } spelling;
    Int is_mean;
    double fill;
};

// The cells, sorted stably by their segments.
struct Lists {
    Memory<Int> edges;      // Where each segment starts, and then the end.
    Memory<int32_t> order;  // Null if the cells are in order as they are.

    // False for wrong `places`.
    bool make(const Plan &plan, const Int *places, bool sorts) {
        const Int cells = plan.cells, segments = plan.segments;
        if (!edges.reserve(segments + 2)) return false;
        Int *counts = (Int *)memset(edges.at, 0, (segments + 2) * sizeof(Int)) + 1;
        bool is_sorted = true;
        if (plan.spelling == Plan::INDEX) {
            // A stretch of one segment is counted at once, since each count would wait for the
            // last.
            for (Int at = 0, before = 0; at < cells;) {
                const Int own = places[at], start = at;
                if (uint64_t(own) >= uint64_t(segments)) return false;
                while (++at < cells && places[at] == own) {}
                counts[own] += at - start, is_sorted &= own >= before, before = own;
            }
        } else {
            if (plan.spelling == Plan::OFFSETS && places[0]) return false;
            for (Int at = 0; at < segments; at++) {
                counts[at] =
                    plan.spelling == Plan::OFFSETS ? places[at + 1] - places[at] : places[at];
                if (uint64_t(counts[at]) > uint64_t(cells)) return false;
            }
        }
        for (Int at = 0; at < segments; at++) edges[at + 1] += edges[at];
        if (edges[segments] != cells) return false;
        if (is_sorted || !sorts) return true;
        Memory<Int> next;
        if (!order.reserve(cells) || !next.reserve(segments)) return false;
        memcpy(next.at, edges.at, segments * sizeof(Int));
        for (Int at = 0; at < cells; at++) {
            const Int own = places[at];
            if (uint64_t(own) >= uint64_t(segments) || next[own] >= edges[own + 1]) return false;
            order[next[own]++] = at;
        }
        return true;
    }

    // The first of the `count` segments whose start, plus `slope` times its number, reaches
    // `target`.
    Int search(Int count, Int target, Int slope) const {
        Int low = 0;
        for (Int high = count; low < high;) {
            const Int middle = (low + high) / 2;
            if (edges[middle] + slope * middle < target) low = middle + 1;
            else high = middle;
        }
        return low;
    }
};

#if !TRANSPOSED
// A source whose places hold a position in the lists above a channel. A tap is a cell's number.
struct Rows {
    static constexpr bool IN_ORDER = true;
    static constexpr int SHIFT = 32;
    const Cell *x;
    const int32_t *order;
    Int channels, cells;

    INLINE Int cell(Int at) const { return order ? order[at >> SHIFT] : at >> SHIFT; }
    INLINE State get(Int at) const {
        const Int own = cell(at), place = own * channels + uint32_t(at);
        const Int left = cells * channels - place;
        return {order ? load(x + place, left) : streamed(x + place, left), Words{} + Word(own)};
    }
    INLINE State get_any(Int at) const { return get(at); }
};

// A mean that is not finite is doubtful, since its sum may have overflowed.
EXPORT int run(const Plan &plan, int threads, const Cell *x, const Int *places, Cell *y,
               int32_t *winners) {
    Lists lists;
    if (!lists.make(plan, places, true)) return DECLINED;
    const Int channels = plan.channels, segments = plan.segments;
    // A segment costs as much as two more cells.
    return share(threads, plan.cells + 2 * segments, [&](Int first, Int stop) {
        const Rows rows = {x, lists.order.at, channels, plan.cells};
        const Int last = lists.search(segments, stop, 2);
        Words doubts{};
        for (Int segment = lists.search(segments, first, 2); segment < last; segment++) {
            const Int start = lists.edges[segment], count = lists.edges[segment + 1] - start;
            const Line line = {count, Int(1) << Rows::SHIFT, 0};
            const Real divisor = plan.is_mean ? count : 1;
            // Other cells lie anywhere, so the processor cannot fetch them ahead by itself.
            for (Int at = start + 8; rows.order && at < min(start + min(count, 64) + 8, plan.cells);
                 at++)
                for (Int i = 0; i < min(channels, 128); i += 64 / sizeof(Cell))
                    __builtin_prefetch(x + rows.order[at] * channels + i);
            Int channel = 0;
            auto put = [&](State s) INLINED {
                if (channel >= channels) return;
                // It may spoil the results that this thread has yet to write.
                const Int at = segment * channels + channel, room = last * channels - at;
                store(y + at, IS_MAX || !count ? s.value : s.value / divisor + 0, room);
                if (IS_MAX && winners) write_bytes(winners + at, converted<int32_t>(s.tap), room);
                if (!IS_MAX && count)
                    doubts |= is_not_finite(s.value) & (lane_numbers() < Word(channels - channel));
                channel += LANES;
            };
            while (channel < channels) {
                const Int at = (start << Rows::SHIFT) + channel;
                if (!count) {
                    put({all(plan.fill), Words{} - 1});
                } else if (count <= BLOCK && channels - channel <= 2 * LANES) {
                    put(folded(rows, at, line));
                } else if (channels - channel <= 2 * LANES) {
                    put(folded_long(rows, at, line));
                } else {
                    const Four four = folded_by_halves(rows, at, LANES, line);
                    put(four.a), put(four.b), put(four.c), put(four.d);
                }
            }
        }
        return plan.is_mean && any(doubts) ? DOUBTFUL : DONE;
    });
}
#else
// Each cell takes its segment's gradient: a share of it, or all where it has won.
EXPORT int run(const Plan &plan, int threads, const Cell *grad, const Int *places,
               const int32_t *winners, Cell *out) {
    Lists lists;
    if (!lists.make(plan, places, false)) return DECLINED;
    return share(threads, plan.cells, [&](Int first, Int stop) {
        const Int channels = plan.channels, segments = plan.segments;
        const bool has_index = plan.spelling == Plan::INDEX, is_mean = plan.is_mean;
        for (Int cell = first, own = lists.search(segments, first + 1, 0) - 1; cell < stop;
             cell++) {
            if (has_index && uint64_t(own = places[cell]) >= uint64_t(segments)) return DECLINED;
            while (!has_index && lists.edges[own + 1] <= cell) own++;
            const Real share = is_mean ? 1 / Real(lists.edges[own + 1] - lists.edges[own]) : 1;
            const Int from = own * channels, to = cell * channels,
                      left = segments * channels - from, room = stop * channels - to;
            auto move = [=](Int i, Int readable, Int writable) INLINED {
                Reals given = load(grad + from + i, readable);
                if (!IS_MAX) given *= share;
                else
                    given = converted<Word>(bytes_at<Vector<int32_t>::Type>(winners + from + i,
                                                                            readable)) == Word(cell)
                                ? given
                                : Reals{};
                store(out + to + i, given, writable);
            };
            // Whole vectors spoil the next cells, which is harmless but at an end.
            if (min(left, room) >= channels + LANES)
                for (Int i = 0; i < channels; i += LANES) move(i, LANES, LANES);
            else
                for (Int i = 0; i < channels; i += LANES) move(i, left - i, room - i);
        }
        return DONE;
    });
}
#endif
