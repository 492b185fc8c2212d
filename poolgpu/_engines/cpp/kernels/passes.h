// A pass reduces one axis of rows that have `width` adjacent numbers for each cell.
// It writes whole vectors in rising order, so it spoils some numbers past its last result.
#pragma once
#include "states.h"
#include "windows.h"

// Neighbouring windows that one step reduces, `repeats` times along the row.
struct Group {
    enum Kind {
        WIDE,    // One window, whose cells take several vectors.
        LONG,    // One window, whose narrow cells share a vector.
        EVEN,    // Windows of one length that start within a vector.
        RAGGED,  // The same, of several lengths.
    } kind;
    Int first, taps, skipped;  // As a `Span` has them, with the most taps of any window.
    Int made;                  // The numbers in its results.
    Int repeats, step;
    // For each result: the lane of its first cell, and its span.
    Words lanes = Words{}, counts = Words{}, skips = Words{};
};

class Pass {
    Range windows = {0, 0};
    Int width = 0, pitch, weight;
    Int abreast;  // The cells that a vector of a LONG group takes.
    Words cells;  // Which cell each lane has.
    Memory<Group> groups;
    Int count = 0;
    Int halvings = 0;  // The most that `by_halves` makes.

  public:
    bool is_short;  // Whether it reads back nothing that it has written.

    // The numbers past its results that it may write.
    Int slack() const { return (width + LANES) * (1 + halvings); }

    // The source starts at the cell `origin`, and its cells are `apart`.
    bool plan(const Axis &axis, Range some, Int origin, Int new_width, Int apart, Int new_weight) {
        const Int shift = some.start - windows.start;
        Int step;
        if (some.stop - windows.stop == shift && new_width == width)
            if (!shift || (shift > 0 && axis.moves(windows, shift, step)))
                return windows = some, true;
        windows = some, width = new_width, pitch = apart * axis.dilation, weight = new_weight;
        for (abreast = 1; pitch == width && 2 * abreast * width <= LANES;) abreast *= 2;
        cells = width < LANES ? lane_numbers() / Word(width) : Words{};
        count = halvings = 0, is_short = true;
        // A group of whole periods repeats.
        Int most = apart == width ? max(LANES / width, 1) : 1;
        if (most > axis.period()) most -= most % axis.period();
        Spans spans(axis, some.start);
        for (Int o = some.start; o < some.stop;) {
            if (!groups.reserve(count + 1, count)) return false;
            Group &group = groups[count++];
            const Int length = fill(group, spans, min(most, some.stop - o));
            // The last of a row may run over its end, if the windows that remain are like it.
            const Int left = some.stop - o, whole = left / length, rest = left % length;
            const Int moves = left > length ? axis.moves({o, o + length}, length, group.step) : 0;
            group.repeats = min(1 + moves, whole);
            if (rest && moves + 1 >= whole)
                group.repeats += axis.moves({o, o + rest}, length, group.step) >= whole;
            group.first = (group.first - origin) * apart, group.step *= apart;
            o += length * group.repeats;
            if (group.repeats > 1) spans = Spans(axis, o);
            is_short &= group.kind != Group::LONG && group.taps <= BLOCK / 2;
            while (group.taps >> halvings > 4) halvings++;
        }
        return true;
    }

    // Reduces `rows` rows that start `apart`, into adjacent rows.
    template <class Source, class Target>
    NOINLINE void run(const Source &given, Int from, Int rows, Int apart, const Target out) const {
        const Source source = given;
        const Int row = (windows.stop - windows.start) * width;
        // Where the next row only repeats the one group, all rows are one.
        const bool is_one = count == 1 && groups[0].repeats * groups[0].made == row &&
                            (groups[0].repeats == 1 || groups[0].repeats * groups[0].step == apart);
        for (Int number = 0; number < (is_one ? 1 : rows); number++, from += apart) {
            Int to = number * row;
            for (const Group *group = groups.at, *stop = group + count; group < stop; group++) {
                const Line line = {group->taps, pitch, weight};
                const Int made = group->made;
                Int at = from + group->first;
                if (group->repeats == 1 && !is_one && group->kind >= Group::EVEN) {
                    out.put(to, ragged(source, at, line, *group));  // It is not worth a loop.
                    to += made;
                    continue;
                }
                const Int repeats = is_one ? rows * group->repeats : group->repeats;
                const Int step = group->repeats == 1 ? apart : group->step;
                if (group->kind == Group::EVEN) {
                    const Words lanes = group->lanes, skips = group->skips;
                    for_folds(source, at, repeats, step, line, [&](State s) INLINED {
                        out.put(to, shifted(shuffled(s, lanes), skips)), to += made;
                    });
                } else if (group->kind == Group::RAGGED) {
                    for (Int left = repeats; left--; to += made, at += step)
                        out.put(to, ragged(source, at, line, *group));
                } else if (group->kind == Group::WIDE) {
                    wide(given, *group, at, repeats, step, out, to), to += repeats * made;
                } else if constexpr (!Target::IS_FINAL) {
                    across(given, *group, at, repeats, step, out, to), to += repeats * made;
                }
            }
        }
    }

  private:
    // Puts at least one window in the group, and says how many.
    INLINE Int fill(Group &group, Spans &spans, Int most) const {
        const Span first = spans.span;
        group = {Group::EVEN, first.first, first.count, first.skipped};
        Words lanes{}, counts{}, skips{};
        Int length = 0;
        for (; length < most; spans.advance(), length++) {
            const Span span = spans.span;
            const Int lane = (span.first - first.first) * width;
            if (lane < 0 || lane + width > LANES || span.count > 8 * BLOCK) break;
            if (span.count != first.count || !span.count) group.kind = Group::RAGGED;
            group.taps = max(group.taps, span.count);
            const Words is_own = cells == Word(length);
            lanes = is_own ? lane_numbers() + Word(lane - length * width) : lanes;
            counts = is_own ? Words{} + Word(span.count) : counts;
            if (KEEPS_WINNERS) skips = is_own ? Words{} + Word(span.skipped * weight) : skips;
        }
        group.lanes = lanes, group.counts = counts, group.skips = skips;
        if (!length) spans.advance();
        const bool is_long =
            abreast > 1 && first.count >= max(2 * abreast, KEEPS_WINNERS ? 24 : 12);
        if (length <= 1 && is_long) group.kind = Group::LONG;
        else if (!length) group.kind = Group::WIDE;
        group.made = max(length, 1) * width;
        return max(length, 1);
    }

    template <class Source>
    static INLINE State ragged(const Source &source, Int at, Line line, const Group &group) {
        const Words lanes = group.lanes, counts = group.counts;
        State total = either(counts > 0, shuffled(source.get_any(at), lanes), State{});
        Words number{}, tap{};
        for (Int left = line.taps; --left > 0;) {
            const State next = shifted(shuffled(source.get_any(at += line.pitch), lanes),
                                       tap += Word(line.weight));
            total = either(counts > (number += 1), joined<Source::IN_ORDER>(total, next), total);
        }
        return shifted(total, group.skips);
    }

    // Each lane takes every `abreast`-th cell, and then the lanes are joined.
    template <class Source>
    NOINLINE void across(const Source &given, const Group &group, Int at, Int repeats, Int step,
                         const Scratch out, Int to) const {
        const Source source = given;
        const Int abreast = this->abreast, width = this->width,
                  rows = group.taps >> __builtin_ctzll(abreast);
        const Line line = {rows, abreast * width, abreast * weight};
        const Int rest = group.taps - rows * abreast;
        const Words is_rest = cells < Word(rest),
                    taps = cells * Word(weight) + Word(group.skipped * weight);
        auto finish = [&](State total) INLINED {
            if (rest) {
                const State last =
                    shifted(source.get_any(at + rows * line.pitch), rows * line.weight);
                total = either(is_rest, joined<Source::IN_ORDER>(total, last), total);
            }
            total.tap += taps;
#pragma GCC unroll 4
            for (Int half = LANES / 2; half; half /= 2)
                if (half < abreast)
                    total =
                        joined<false>(total, shuffled(total, lane_numbers() + Word(half * width)));
            out.put(to, total), to += width, at += step;
        };
        if (rows < 16) for_folds(source, at, repeats, step, line, finish);
        else
            while (repeats--) finish(folded_long(given, at, line));
    }

    template <class Source, class Target>
    void wide(const Source &source, const Group &group, Int at, Int repeats, Int step,
              const Target &out, Int to) const {
        const Line line = {group.taps, pitch, weight};
        const Int skipped = group.skipped * weight;
        if (!line.taps) {
            for (Int i = 0; i < repeats * width; i += LANES) out.put(to + i, State{});
        } else if (step == width && line.taps <= BLOCK) {  // The windows lie as their results do.
            by_halves(source, at, 1, repeats * width, line, skipped, repeats * width, out, to);
        } else {
            by_halves(source, at, repeats, step, line, skipped, width, out, to);
        }
    }

    // Any number of taps. The results of their second half lie behind those of the first.
    template <class Source, class Target>
    NOINLINE static void by_halves(const Source &given, Int at, Int repeats, Int step, Line line,
                                   Int skipped, Int width, const Target &target, Int to) {
        const Source source = given;
        const Target out = target;
        const Int vectors = ceil_div(width, LANES);
        // A processor fetches ahead along only a few wide rows at once.
        if (line.taps <= (step != width && vectors >= 8 ? BLOCK / 2 : BLOCK)) {
            for (; repeats--; at += step, to += width) {
                Int place = to;
                for_folds(source, at, vectors, LANES, line, [&](State s) INLINED {
                    out.put(place, shifted(s, skipped)), place += LANES;
                });
            }
            return;
        }
        const Int half = line.taps / 2;
        if constexpr (!Target::IS_FINAL)
            for (; repeats--; at += step, to += width) {
                const Int spare = to + vectors * LANES;
                by_halves(given, at, 1, step, {half, line.pitch, line.weight}, skipped, width, out,
                          to);
                by_halves(given, at + half * line.pitch, 1, step,
                          {line.taps - half, line.pitch, line.weight}, skipped + half * line.weight,
                          width, out, spare);
                for (Int i = 0; i < width; i += LANES)
                    out.put(to + i, joined<Source::IN_ORDER>(out.get(to + i), out.get(spare + i)));
            }
    }
};
