// A pass reduces one axis of rows that have `width` adjacent numbers for each cell.
//
// The build defines IS_MAX, and KEEPS_WINNERS. Without the first, a pass adds.
// It writes whole vectors in rising order, so it spoils some numbers past its last result.
#pragma once
#include "windows.h"

// Partial results, and for a max the taps that gave them.
struct State { Reals value = Reals{}; Words tap = Words{}; };

INLINE State shifted(State s, Int taps) { return {s.value, s.tap + Word(taps)}; }
INLINE State shuffled(State s, Words lanes) { return {shuffled(s.value, lanes), shuffled(s.tap, lanes)}; }
INLINE State either(Words is_a, State a, State b) {
    return {is_a ? a.value : b.value, is_a ? a.tap : b.tap};
}

INLINE State joined(State earlier, State later) {
    if (IS_MAX) return either(beats(later.value, earlier.value), later, earlier);
    return {earlier.value + later.value};
}

// The same for two states of which either may have the earlier tap.
INLINE State merged(State a, State b) {
    Words in_order = a.tap < b.tap;
    return IS_MAX ? joined(either(in_order, a, b), either(in_order, b, a)) : joined(a, b);
}

struct Scratch {
    Real *values;
    Word *taps;

    INLINE State get(Int at) const {
        return {load(values + at), KEEPS_WINNERS ? bytes_at<Words>(taps + at) : Words{}};
    }
    INLINE void put(Int at, State s) const {
        store(values + at, s.value);
        if (KEEPS_WINNERS) write_bytes(taps + at, s.tap);
    }
};

// Neighbouring windows that one step reduces, `repeats` times along the row.
struct Group {
    enum Kind {
        WIDE,    // One window, whose cells fill vectors.
        LONG,    // One window, whose narrow cells share a vector.
        EVEN,    // Windows of one length that start within a vector.
        RAGGED,  // The same, of several lengths.
    } kind;
    Int first, taps, skipped, made, repeats, step;
    Words lanes = Words{}, counts = Words{}, skips = Words{};  // For each result: its first cell's lane, and its span.
};

constexpr Int BLOCK = 32;  // So many terms are added in sequence, and longer sums by halves.

struct Pass {
    Range windows = {0, 0};
    Int width, pitch;  // The numbers in a cell, and from one tap to the next.
    Int weight;        // What a step along this axis adds to a winner.
    Int count, abreast;
    Words cells;  // In a LONG group, which of its `abreast` cells each lane has.
    Memory<Group> groups;

    // The numbers past its results that it may write.
    Int slack() const { return (width + LANES) * (1 + halvings); }

    // `apart` is the distance between the source's cells, and its first is `axis.under(some)`.
    bool plan(const Axis &axis, Range some, Int new_width, Int apart, Int new_weight) {
        bool is_same = some.start == windows.start && some.stop == windows.stop;
        if (is_same && new_width == width) return true;
        windows = some, width = new_width, pitch = apart * axis.dilation, weight = new_weight;
        for (abreast = 1; pitch == width && 2 * abreast * width <= LANES;) abreast *= 2;
        cells = lane_numbers() / Word(min(width, LANES)), count = halvings = 0;
        for (Int o = some.start, origin = axis.under(some).start; o < some.stop;) {
            if (!groups.reserve(count + 1, count)) return false;
            Group &group = groups[count++];
            Int length = fill(group, axis, o, apart);
            repeat(group, axis, o, length);
            group.first = (group.first - origin) * apart, group.step *= apart;
            o += length * group.repeats;
            while (group.taps >> halvings > BLOCK / 2) halvings++;
        }
        return true;
    }

    template <class Source> INLINE void run(Source source, Int from, Scratch out, Int to) const {
        const Int pitch = this->pitch, weight = this->weight, width = this->width;
        for (const Group *group = groups.at; group < groups.at + count; group++) {
            const Int taps = group->taps, made = group->made, step = group->step;
            const Int skipped = group->skipped * weight, stop = to + group->repeats * made;
            Int at = from + group->first;
            if (group->kind == Group::EVEN) {
                const Words lanes = group->lanes, skips = group->skips;
                for (; to < stop; to += made, at += step) {
                    State s = shuffled(folded(source, at, taps, pitch, weight), lanes);
                    out.put(to, {s.value, s.tap + skips});
                }
            } else if (group->kind == Group::RAGGED) {
                for (; to < stop; to += made, at += step) out.put(to, ragged(source, at, *group));
            } else if (group->kind == Group::LONG) {
                for (; to < stop; to += made, at += step)
                    out.put(to, shifted(across(source, at, taps, out, to), skipped));
            } else if (taps > BLOCK || !taps) {
                for (; to < stop; to += made, at += step)
                    by_halves(source, at, taps, pitch, weight, skipped, width, out, to);
            } else {
                for (; to < stop; to += made, at += step)
                    for (Int i = 0; i < width; i += LANES)
                        out.put(to + i, shifted(folded(source, at + i, taps, pitch, weight), skipped));
            }
        }
    }

  private:
    Int halvings;

    // Puts windows from `o` on in the group, and says how many.
    Int fill(Group &group, const Axis &axis, Int o, Int apart) const {
        Span first = axis.span(o);
        group = {Group::EVEN, first.first, first.count, first.skipped};
        Int most = apart == width ? min(LANES / width, windows.stop - o) : 1, length = 0;
        if (axis.placement == SPREAD && most > axis.stride) most -= most % axis.stride;
        for (Span span = first; most > 1 && length < most; span = axis.span(o + ++length)) {
            Int lane = (span.first - first.first) * width;
            if (lane < 0 || lane + width > LANES || span.count > 8 * BLOCK) break;
            if (span.count != first.count || !span.count) group.kind = Group::RAGGED;
            group.taps = max(group.taps, span.count);
            Words is_own = cells == Word(length), offsets = lane_numbers() + Word(lane - length * width);
            group.lanes = is_own ? offsets : group.lanes;
            group.counts = is_own ? Words{} + Word(span.count) : group.counts;
            group.skips = is_own ? Words{} + Word(span.skipped * weight) : group.skips;
        }
        if (length <= 1)
            group.kind = abreast > 1 && first.count >= (IS_MAX ? 16 : 8) ? Group::LONG : Group::WIDE;
        group.made = max(length, 1) * width;
        return max(length, 1);
    }

    // Away from the ends, the next groups are this one, moved by a step.
    void repeat(Group &group, const Axis &axis, Int o, Int length) const {
        Int stop = 0;  // Of the windows that are like those of this group.
        if (axis.placement == SLIDING && o * axis.stride >= axis.begin) {
            stop = (axis.size + axis.begin - axis.reach() + axis.stride) / axis.stride;
            group.step = length * axis.stride;
        } else if (axis.placement == SPREAD && length % axis.stride == 0) {
            stop = o + axis.begin + axis.stride >= axis.reach() ? axis.size * axis.stride - axis.begin : 0;
            group.step = length / axis.stride;
        } else if (axis.placement == ADAPTIVE && axis.out > 2 * length * axis.size) {
            stop = (group.first + 1) * axis.out / axis.size;  // They all have this one cell.
        } else if (axis.placement == SPREAD && axis.kernel == axis.stride && group.taps == 1) {
            stop = (group.first + 1) * axis.stride - axis.begin;
        }
        stop = min(stop, windows.stop);
        group.repeats = stop - o >= 2 * length ? (stop - o) / length : 1;
    }

    template <class Source>
    static INLINE State folded(Source source, Int at, Int taps, Int pitch, Int weight) {
        State total = source.get(at);
        Words tap{};
        for (Int left = taps; --left;) {
            State next = source.get(at += pitch);
            total = joined(total, {next.value, next.tap + (tap += Word(weight))});
        }
        return total;
    }

    template <class Source> INLINE State ragged(Source source, Int at, const Group &group) const {
        State total = either(group.counts > 0, shuffled(source.get(at), group.lanes), State{});
        for (Word tap = 1; tap < group.taps; tap++) {
            State next = shuffled(source.get(at += pitch), group.lanes);
            total = either(group.counts > tap, joined(total, shifted(next, tap * weight)), total);
        }
        return {total.value, total.tap + group.skips};
    }

    // Each lane takes every `abreast`-th cell, and then the lanes are merged.
    template <class Source>
    INLINE State across(Source source, Int at, Int taps, Scratch out, Int spare) const {
        Int rows = taps >> __builtin_ctzll(abreast), rest = taps & (abreast - 1), row = abreast * width;
        State total;
        if (rows <= BLOCK || (IS_MAX && !KEEPS_WINNERS)) {  // Scratch would lose the order of ties.
            total = folded(source, at, max(rows, 1), row, abreast * weight);
        } else {
            by_halves(source, at, rows, row, abreast * weight, 0, row, out, spare);
            total = out.get(spare);
        }
        if (rows && rest) {
            State last = shifted(source.get(at + rows * row), rows * abreast * weight);
            total = either(cells < Word(rest), joined(total, last), total);
        }
        total.tap += cells * Word(weight);
        for (Int half = abreast / 2; half; half /= 2) {
            State other = shuffled(total, lane_numbers() + Word(half * width));
            total = either(cells + Word(half) < Word(taps), merged(total, other), total);
        }
        return total;
    }

    // Any number of taps. The second half's results lie behind those of the first.
    template <class Source>
    static void by_halves(Source source, Int at, Int taps, Int pitch, Int weight, Int skipped,
                          Int width, Scratch out, Int to) {
        if (taps <= BLOCK) {
            for (Int i = 0; i < width; i += LANES)
                out.put(to + i, taps ? shifted(folded(source, at + i, taps, pitch, weight), skipped) : State{});
            return;
        }
        Int half = taps / 2, spare = to + ceil_div(width, LANES) * LANES;
        by_halves(source, at, half, pitch, weight, skipped, width, out, to);
        at += half * pitch, skipped += half * weight;
        by_halves(source, at, taps - half, pitch, weight, skipped, width, out, spare);
        for (Int i = 0; i < width; i += LANES) out.put(to + i, joined(out.get(to + i), out.get(spare + i)));
    }
};
