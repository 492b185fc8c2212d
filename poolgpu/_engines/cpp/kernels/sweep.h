// Reduces box windows a tile at a time, and within a tile an axis at a time.
//
// The last axis goes first, so that among equal cells the first in row-major order wins.
#pragma once
#include "passes.h"

enum { SAMPLE, Z, Y, X, CHANNEL, DIMS };

// `sweeps.py` packs this.
struct Plan {
    Geometry geometry;
    Int tile[DIMS];
    Int winner_bytes;
    Int is_staged;      // Whether a tile is first loaded whole, as loading takes arithmetic.
    Int has_counts;     // Whether each window is divided by the count of its `counted` cells.
    Axis counted[3];
    double divisor;     // Of all windows.
    double p, negative; // For a norm: the power, and that power of -1.
};

// A box within a dense tensor.
struct Box {
    Range ranges[DIMS];
    Int sizes[DIMS];

    Int length(int dim) const { return ranges[dim].stop - ranges[dim].start; }

    // Calls `each(place in the tensor, length)` for the box's stretches of adjacent numbers. No
    // stretch covers several entries of a dimension before `outermost`.
    template <class Each> INLINE void for_runs(int outermost, Each each) const {
        Int strides[DIMS], counts[DIMS], at = 0, run = 1;
        bool is_adjacent = true;
        for (Int dim = CHANNEL, stride = 1; dim >= 0; stride *= sizes[dim--]) {
            bool is_joined = is_adjacent && dim >= outermost;
            strides[dim] = stride, at += ranges[dim].start * stride;
            counts[dim] = is_joined ? 1 : length(dim), run *= is_joined ? length(dim) : 1;
            is_adjacent = is_joined && length(dim) == sizes[dim];
        }
        for (Int n = 0; n < counts[SAMPLE]; n++)
            for (Int z = 0; z < counts[Z]; z++)
                for (Int y = 0; y < counts[Y]; y++)
                    for (Int x = 0; x < counts[X]; x++)
                        each(at + n * strides[SAMPLE] + z * strides[Z] + y * strides[Y] + x * strides[X], run);
    }
};

// One thread's way through its tiles.
class Sweep {
    const Plan &plan;
    Axis axes[DIMS];
    Pass passes[DIMS];
    Memory<Real> values, divisors, outer_counts;
    Memory<Word> taps;
    Scratch held, spare;
    Box given, made;
    Int lengths[DIMS];  // Of what is `held`.

    Int product(int start, int stop) const {
        Int count = 1;
        for (int dim = start; dim < stop; dim++) count *= lengths[dim];
        return count;
    }

    void swap() {
        Scratch before = held;
        held = spare, spare = before;
    }

    bool is_pooled(int dim) const {
        const Axis &axis = axes[dim];
        return axis.placement != SLIDING || axis.kernel > 1 || axis.stride > 1;
    }

    // Neighbouring tasks have the same windows along X, whose groups are the most work to plan.
    bool enter(Int task) {
        const int order[] = {CHANNEL, Y, Z, SAMPLE, X};
        for (int dim : order) {
            Int count = ceil_div(axes[dim].out, plan.tile[dim]), start = task % count * plan.tile[dim];
            made.ranges[dim] = {start, min(start + plan.tile[dim], axes[dim].out)};
            given.ranges[dim] = axes[dim].under(made.ranges[dim]);
            lengths[dim] = given.length(dim), task /= count;
        }
        Int room = plan.is_staged * product(SAMPLE, DIMS) + LANES, width = lengths[CHANNEL], weight = 1;
        for (int dim = X; dim >= Z; weight *= axes[dim--].kernel) {
            Int apart = dim == X && !plan.is_staged ? given.sizes[CHANNEL] : width;
            if (!passes[dim].plan(axes[dim], made.ranges[dim], width, apart, weight)) return false;
            width *= made.length(dim);
            room = max(room, product(SAMPLE, dim) * width + passes[dim].slack());
        }
        room = ceil_div(room, LANES) * LANES + 3 * LANES;  // A pass reads past its last cell too.
        if (!values.reserve(2 * room) || !taps.reserve(KEEPS_WINNERS * 2 * room)) return false;
        held = {values.at, taps.at}, spare = {values.at + room, taps.at + KEEPS_WINNERS * room};
        return true;
    }

    // Divides what is held, the `box` of windows, by their counts.
    bool divide(const Box &box) {
        Int width = lengths[CHANNEL], row = lengths[X] * width, at = 0;
        if (!divisors.reserve(row + LANES)) return false;
        auto count = [&](int dim, Int i) { return plan.counted[dim - Z].span(box.ranges[dim].start + i).count; };
        for (Int x = 0; x < lengths[X]; x++) {
            Reals each = all(count(X, x));
            for (Int i = 0; i < width; i += LANES) store(&divisors[x * width + i], each);
        }
        const Int plane = lengths[Z] * lengths[Y];
        if (!outer_counts.reserve(plane)) return false;
        for (Int z = 0; z < lengths[Z]; z++)
            for (Int y = 0, of_z = count(Z, z); y < lengths[Y]; y++) outer_counts[z * lengths[Y] + y] = of_z * count(Y, y);
        const Real *from = held.values, *across = divisors.at;
        Real *to = spare.values;
        for (Int n = 0; n < lengths[SAMPLE]; n++)
            for (Int r = 0; r < plane; r++, at += row) {
                Reals outer = all(outer_counts[r]);
                for (Int i = 0; i < row; i += LANES) store(to + at + i, load(from + at + i) / (load(across + i) * outer));
            }
        swap();
        return true;
    }

    __attribute__((noinline)) void reduce(int dim) {
        const Pass &pass = passes[dim];
        Int rows = product(SAMPLE, dim), from = lengths[dim] * pass.width, to = made.length(dim) * pass.width;
        const Scratch source = held, out = spare;
        for (Int row = 0; row < rows; row++) pass.run(source, row * from, out, row * to);
        lengths[dim] = made.length(dim);
        swap();
    }

    // The first pass, which reads the tensor itself.
    template <class Source> __attribute__((noinline)) void reduce_rows(const Source source) {
        Box starts = given;
        starts.ranges[X].stop = starts.ranges[X].start + 1;
        const Scratch out = held;
        Int to = 0, row = made.length(X) * lengths[CHANNEL];
        starts.for_runs(CHANNEL, [&](Int from, Int) INLINED { passes[X].run(source, from, out, to), to += row; });
        lengths[X] = made.length(X);
    }

    template <class Source> void stage(const Source source) {
        const Scratch out = held;
        Int to = 0;
        given.for_runs(SAMPLE, [&](Int from, Int run) INLINED {
            for (Int i = 0; i < run; i += LANES) out.put(to + i, source.get(from + i));
            to += run;
        });
    }

    template <class Sink> __attribute__((noinline)) bool finish(const Sink sink) {
        const Scratch results = held;
        Words doubts{};
        Int from = 0;
        made.for_runs(SAMPLE, [&](Int to, Int run) INLINED {
            for_vectors(run, [&](Int i, Int count) INLINED {
                Words found = sink(to + i, results.get(from + i), count);
                doubts |= count < LANES ? found & (lane_numbers() < Word(count)) : found;
            });
            from += run;
        });
        return any(doubts);
    }

  public:
    Sweep(const Plan &plan) : plan(plan) {
        const Geometry &geometry = plan.geometry;
        axes[SAMPLE] = {SLIDING, geometry.samples, geometry.samples, 1, 1, 1, 0};
        axes[CHANNEL] = {SLIDING, geometry.channels, geometry.channels, 1, 1, 1, 0};
        for (int dim = Z; dim <= X; dim++)
            axes[dim] = TRANSPOSED ? geometry.axes[dim - Z].transposed() : geometry.axes[dim - Z];
        for (int dim = 0; dim < DIMS; dim++) given.sizes[dim] = axes[dim].size, made.sizes[dim] = axes[dim].out;
    }

    Int tasks() const {
        Int count = 1;
        for (int dim = 0; dim < DIMS; dim++) count *= ceil_div(axes[dim].out, plan.tile[dim]);
        return count;
    }

    template <class Source, class Sink> int run(Int task, const Source &source, const Sink &sink) {
        if (!enter(task)) return DECLINED;
        if (!IS_MAX && plan.is_staged) {
            stage(source);
            if (TRANSPOSED && plan.has_counts && !divide(given)) return DECLINED;
            reduce(X);
        } else {
            reduce_rows(source);
        }
        for (int dim = Y; dim >= Z; dim--)
            if (is_pooled(dim)) reduce(dim);
        if (!IS_MAX && !TRANSPOSED && plan.has_counts && !divide(made)) return DECLINED;
        return finish(sink) ? DOUBTFUL : DONE;
    }
};

// `read(place, count)` gives a vector of terms. `sink(place, state, count)` writes results, and
// gives a mask of those that it doubts. Neither may touch more than `count` numbers.
template <class Read, class Sink> int sweep(const Plan &plan, int threads, Read read, Sink sink) {
    struct Source {
        Read read;
        Int length;
        INLINE State get(Int at) const { return {read(at, length - at)}; }
    } source{read, plan.geometry.samples * (TRANSPOSED ? plan.geometry.windows() : plan.geometry.cells())};
    return share(threads, Sweep(plan).tasks(), [&](Int first, Int stop) {
        Sweep own(plan);
        int status = DONE;
        for (Int task = first; task < stop && status < DECLINED; task++) status |= own.run(task, source, sink);
        return status;
    });
}

INLINE Words is_not_finite(Reals v) { return v - v != 0; }
