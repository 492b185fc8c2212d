// Partial results, and how they combine. The build says what is computed:
//
// IS_MAX          0 for a sum, and 1 for a max, or with LEAST a min.
// KEEPS_WINNERS   Whether a max carries the tap that gave it. Without taps it cannot order two NaNs
//                 or two zeros, and gives some NaN or -0 if there is one among the greatest.
#pragma once
#include "vectors.h"

struct State {
    Reals value = Reals{};
    Words tap = Words{};
};

INLINE State shifted(State s, Words taps) { return {s.value, s.tap + taps}; }
INLINE State shifted(State s, Int taps) { return {s.value, s.tap + Word(taps)}; }
INLINE State shuffled(State s, Words lanes) {
    return {shuffled(s.value, lanes), shuffled(s.tap, lanes)};
}
INLINE State either(Words is_a, State a, State b) {
    return {is_a ? a.value : b.value, is_a ? a.tap : b.tap};
}

// `in_order` promises that each tap of `a` is before that of `b`.
template <bool in_order> INLINE State joined(State a, State b) {
    if (!IS_MAX) return {a.value + b.value};
    if (!KEEPS_WINNERS)
        return {(Reals)((Words)extreme(a.value, b.value) | (Words)extreme(b.value, a.value))};
    if (in_order) return either(beats(b.value, a.value), b, a);
    return either(a.tap < b.tap ? beats(b.value, a.value) : ~beats(a.value, b.value), b, a);
}

// What padding holds. Its tap comes after all others, so it loses a tie.
INLINE State nothing() {
    return {all(!IS_MAX ? 0 : LEAST ? __builtin_inf() : -__builtin_inf()), Words{} + (1 << 30)};
}

// A *source* has `get(place)`, which may read past its end unless it `holds(place)`, and
// `get_any(place)`. This one is a thread's own memory, which has room to spare.
struct Scratch {
    static constexpr bool IN_ORDER = false, IS_FINAL = false;
    Real *values;
    Word *taps;

    INLINE bool holds(Int) const { return true; }
    INLINE State get_any(Int at) const { return get(at); }
    INLINE State get(Int at) const {
        return {load(values + at), KEEPS_WINNERS ? bytes_at<Words>(taps + at) : Words{}};
    }
    INLINE void put(Int at, State s) const {
        store(values + at, s.value);
        if (KEEPS_WINNERS) write_bytes(taps + at, s.tap);
    }
};

// The memory of two `Scratch`es.
struct Workspace {
    Memory<Real> values;
    Memory<Word> taps;

    bool split(Int room, Scratch &a, Scratch &b) {
        room = (room & -LANES) + 4 * LANES;  // Vectors reach past the last number.
        if (!values.reserve(2 * room) || !taps.reserve(KEEPS_WINNERS * 2 * room)) return false;
        a = {values.at, taps.at}, b = {values.at + room, taps.at + KEEPS_WINNERS * room};
        return true;
    }
};

// A tensor of `length` numbers, of which `read(place, count)` gives a vector.
template <class Read> struct Input {
    static constexpr bool IN_ORDER = true;
    Read read;
    Int length;

    INLINE bool holds(Int at) const { return at + LANES <= length; }
    INLINE State get(Int at) const { return {read(at, LANES)}; }
    INLINE State get_any(Int at) const {
        return __builtin_expect(holds(at), 1) ? get(at) : State{last(at)};
    }
    __attribute__((noinline, cold)) Reals last(Int at) const { return read(at, length - at); }
};

// A stretch of results in their tensor, as the target of a last pass. Nothing can be read back.
template <class Sink> struct Output {
    static constexpr bool IS_FINAL = true;
    Sink sink;
    Int start, length;
    Words &all_doubts;               // Lanes past a pass's results may add to these.
    mutable Words doubts = Words{};  // Those of this copy, which can stay in a register.

    ~Output() { all_doubts |= doubts; }
    INLINE void put(Int at, State s) const {
        if (__builtin_expect(at + LANES <= length, 1)) doubts |= sink(start + at, s, LANES);
        else doubts |= sink(start + at, s, length - at) & (lane_numbers() < Word(length - at));
    }
};

// Cells that are `pitch` apart. `weight` is what a step between them adds to a winner.
struct Line {
    Int taps, pitch, weight;
};

template <class Source> INLINE State folded(const Source &source, Int at, Line line) {
    State total = source.get_any(at);
    Words tap{};
    for (Int left = line.taps; --left;)
        total = joined<Source::IN_ORDER>(
            total, shifted(source.get_any(at += line.pitch), tap += Word(line.weight)));
    return total;
}

// Four lines that start `apart`. A core works on them at once, where one would keep it waiting.
struct Four {
    State a, b, c, d;
};

template <class Source>
INLINE Four folded_four(const Source &source, Int at, Int apart, Line line) {
    Four four = {source.get(at), source.get(at + apart), source.get(at + 2 * apart),
                 source.get(at + 3 * apart)};
    Words tap{};
    for (Int left = line.taps; --left;) {
        at += line.pitch, tap += Word(line.weight);
        auto add = [&](State &total, Int from) INLINED {
            total = joined<Source::IN_ORDER>(total, shifted(source.get(from), tap));
        };
        add(four.a, at), add(four.b, at + apart), add(four.c, at + 2 * apart),
            add(four.d, at + 3 * apart);
    }
    return four;
}

// Gives `each` the folds of `count` lines that start `apart`, in turn.
template <class Source, class Each>
INLINE void for_folds(const Source &source, Int at, Int count, Int apart, Line line, Each each) {
    const Int reach = 3 * apart + (line.taps - 1) * line.pitch;
    for (; count >= 4 && source.holds(at + reach); count -= 4, at += 4 * apart) {
        const Four four = folded_four(source, at, apart, line);
        each(four.a), each(four.b), each(four.c), each(four.d);
    }
    for (; count > 0; count--, at += apart) each(folded(source, at, line));
}

constexpr Int BLOCK = 32;  // So many terms are added in sequence, and longer sums by halves.

// `folded_four` for lines of any length.
template <class Source> Four folded_by_halves(const Source &source, Int at, Int apart, Line line) {
    if (line.taps <= BLOCK) return folded_four(Source(source), at, apart, line);
    const auto [taps, pitch, weight] = line;
    const Int half = taps / 2;
    const Four early = folded_by_halves(source, at, apart, {half, pitch, weight});
    const Four late =
        folded_by_halves(source, at + half * pitch, apart, {taps - half, pitch, weight});
    auto both = [offset = half * weight](State a, State b)
                    INLINED { return joined<Source::IN_ORDER>(a, shifted(b, offset)); };
    return {both(early.a, late.a), both(early.b, late.b), both(early.c, late.c),
            both(early.d, late.d)};
}

// One line of many taps, as four quarters and a rest. Memory serves four streams quicker than one.
template <class Source> NOINLINE State folded_long(const Source &given, Int at, Line line) {
    constexpr bool in_order = Source::IN_ORDER;
    const Source source = given;
    const auto [taps, pitch, weight] = line;
    // Only the last vector may reach past the source, since each is over half full.
    const Int quarter = (taps - 1) / 4, rest = taps - 4 * quarter;
    const Four four = folded_by_halves(given, at, quarter * pitch, {quarter, pitch, weight});
    State total = joined<in_order>(four.a, shifted(four.b, quarter * weight));
    total =
        joined<in_order>(total, shifted(joined<in_order>(four.c, shifted(four.d, quarter * weight)),
                                        2 * quarter * weight));
    return joined<in_order>(total,
                            shifted(folded(source, at + 4 * quarter * pitch, {rest, pitch, weight}),
                                    4 * quarter * weight));
}
