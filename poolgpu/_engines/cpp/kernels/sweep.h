// Reduces box windows a tile at a time, and within a tile an axis at a time.
//
// The first axis goes first, since its rows are the longest, and is read from the tensor itself.
// Where passes lengthen their axes, as a gradient's do, the last may go first. The build defines:
//
// TRANSPOSED   Whether it goes from the windows to the cells.
// IS_DIRECT    Whether results take so little work that the last pass may write them itself.
// OVERLAPS     Whether any axis takes `overlaps.h`, which is slow to compile.
#pragma once
#include "overlaps.h"
#include "passes.h"

enum { SAMPLE, Z, Y, X, CHANNEL, DIMS };

// `sweeps.py` packs this.
struct Plan {
    Geometry geometry;
    Int first, tile[DIMS];  // Tiles cut the samples, the `first` axis, and the dimension after it.
    Int overlaps[3];        // Whether the windows of each axis share partial results.
    Int is_staged;          // Whether a tile is first loaded whole.
    Int is_reversed;        // Whether a staged tile takes its last axis first.
    Int winner_bytes;
    Int has_counts;  // Whether each window is divided by the count of its `counted` cells.
    Axis counted[3];
    double divisor;  // Of all windows.
    double p;        // Of a norm.
};

// A box within a dense tensor.
struct Box {
    Range ranges[DIMS];
    Int sizes[DIMS];

    Int length(int dim) const { return ranges[dim].stop - ranges[dim].start; }

    Int stride(int dim) const { return dim == CHANNEL ? 1 : sizes[dim + 1] * stride(dim + 1); }

    Int start() const {
        Int at = 0;
        for (int dim = 0; dim < DIMS; dim++) at = at * sizes[dim] + ranges[dim].start;
        return at;
    }

    // Calls `each(place in the tensor, length)` for the stretches of adjacent numbers in a tile.
    template <class Each> INLINE void for_runs(int first, Each each) const {
        Int samples = length(SAMPLE), rows = length(first),
            run = length(first + 1) * stride(first + 1);
        const Int row = stride(first), sample = stride(SAMPLE), at = start();
        if (run == row) run *= rows, rows = 1;
        if (run == sample) run *= samples, samples = 1;
        for (Int n = 0; n < samples; n++)
            for (Int i = 0; i < rows; i++) each(at + n * sample + i * row, run);
    }
};

// One thread's way through its tiles.
class Sweep {
    const Plan &plan;
    Axis axes[DIMS];
    Pass passes[DIMS];
    Memory<Real> divisors, outer_counts;
    Workspace space, run_space;
    Scratch held, spare;
    Box given, made;
    Int lengths[DIMS];  // Of what is `held`.
    Int counts[DIMS];   // Of the tiles.

    Int product(int start, int stop) const {
        Int count = 1;
        for (int dim = start; dim < stop; dim++) count *= lengths[dim];
        return count;
    }

    void swap() {
        Scratch before = held;
        held = spare, spare = before;
    }

    bool is_shared(int dim) const { return OVERLAPS && plan.overlaps[dim - Z]; }
    int dim_at(int turn) const { return plan.is_reversed ? X + plan.first - turn : turn; }

    // Neighbouring tasks follow each other along the first axis, and so share the rows they read.
    // Those of a lone axis share their windows instead, whose groups take time to plan.
    void enter(Int task) {
        const int first = plan.first;
        const int order[] = {first == X ? SAMPLE : first, first == X ? first : SAMPLE, first + 1};
        for (int dim : order) {
            const Int start = task % counts[dim] * plan.tile[dim];
            made.ranges[dim] = {start, min(start + plan.tile[dim], axes[dim].out)};
            given.ranges[dim] = axes[dim].under(made.ranges[dim]);
            task /= counts[dim];
        }
        hold(given);
    }

    void hold(const Box &box) {
        for (int dim = 0; dim < DIMS; dim++) lengths[dim] = box.length(dim);
    }

    Line line_of(int dim, Int pitch) const {
        Int weight = 1;
        for (int later = dim + 1; later <= X; later++) weight *= axes[later].kernel;
        return {axes[dim].kernel, pitch, weight};
    }

    // Plans the tile's passes, and finds the memory for them.
    bool prepare() {
        Int room = plan.is_staged * product(SAMPLE, DIMS);
        for (int turn = plan.first; turn <= X; turn++) {
            const int dim = dim_at(turn);
            const Int width = product(dim + 1, DIMS), origin = given.ranges[dim].start;
            const bool reads_tensor = dim == plan.first && !plan.is_staged;
            const Line line = line_of(dim, reads_tensor ? given.stride(dim) : width);
            Pass &pass = passes[dim];
            if (!is_shared(dim) &&
                !pass.plan(axes[dim], made.ranges[dim], origin, width, line.pitch, line.weight))
                return false;
            lengths[dim] = made.length(dim);
            room = max(room, product(SAMPLE, DIMS) + (is_shared(dim) ? 0 : pass.slack()));
        }
        hold(given);
        return space.split(room, held, spare);
    }

    // Divides what is held, the `box` of windows, by their counts.
    bool divide(const Box &box) {
        Int width = lengths[CHANNEL], row = lengths[X] * width, at = 0;
        if (!divisors.reserve(row + LANES)) return false;
        auto count = [&](int dim, Int i) {
            return plan.counted[dim - Z].span(box.ranges[dim].start + i).count;
        };
        for (Int x = 0; x < lengths[X]; x++) {
            Reals each = all(count(X, x));
            for (Int i = 0; i < width; i += LANES) store(&divisors[x * width + i], each);
        }
        const Int plane = lengths[Z] * lengths[Y];
        if (!outer_counts.reserve(plane)) return false;
        for (Int z = 0; z < lengths[Z]; z++)
            for (Int y = 0, of_z = count(Z, z); y < lengths[Y]; y++)
                outer_counts[z * lengths[Y] + y] = of_z * count(Y, y);
        const Real *from = held.values, *across = divisors.at;
        Real *to = spare.values;
        for (Int n = 0; n < lengths[SAMPLE]; n++)
            for (Int r = 0; r < plane; r++, at += row) {
                Reals outer = all(outer_counts[r]);
                for (Int i = 0; i < row; i += LANES)
                    store(to + at + i, load(from + at + i) / (load(across + i) * outer));
            }
        swap();
        return true;
    }

    // The source's rows start `apart`, and its cells are `pitch` apart.
    template <class Source>
    bool reduce(int dim, const Source &source, Int from, Int apart, Int pitch) {
        const Int rows = product(SAMPLE, dim), width = product(dim + 1, DIMS);
        const Overlaps overlaps = {
            axes[dim], made.ranges[dim],          given.ranges[dim].start, width,
            pitch,     line_of(dim, pitch).weight};
        if (!is_shared(dim)) {
            passes[dim].run(source, from, rows, apart, spare);
        } else if (width >= LANES) {
            overlaps.by_scans(source, from, rows, apart, spare);
        } else if (!overlaps.by_runs(source, from, rows, apart, spare, run_space)) {
            return false;
        }
        lengths[dim] = made.length(dim);
        swap();
        return true;
    }

    // Tries the last pass straight into the tensor. If any lane is doubtful, it must run again.
    template <class Source, class Sink>
    bool finishes(int dim, const Source &source, Int from, Int apart, const Sink &sink) {
        if constexpr (IS_DIRECT) {
            Int runs = 0, length = 0;
            made.for_runs(plan.first, [&](Int, Int run) INLINED { runs++, length = run; });
            // Narrow results fill only a part of each vector, unless they outnumber their cells.
            const bool is_worth =
                TRANSPOSED || (product(dim + 1, DIMS) >= LANES && !plan.has_counts);
            if (runs > 1 || is_shared(dim) || !passes[dim].is_short || !is_worth) return false;
            Words doubts{};
            passes[dim].run(source, from, product(SAMPLE, dim), apart,
                            Output<Sink>{sink, made.start(), length, doubts});
            return !any(doubts);
        }
        return false;
    }

    template <class Source> void stage(const Source source) {
        const Scratch out = held;
        Int to = 0;
        given.for_runs(plan.first, [&](Int from, Int run) INLINED {
            for (Int i = 0; i < run; i += LANES) out.put(to + i, source.get_any(from + i));
            to += run;
        });
    }

    template <class Sink> NOINLINE bool finish(const Sink sink) {
        const Scratch results = held;
        Words doubts{};
        Int from = 0;
        made.for_runs(plan.first, [&](Int to, Int run) INLINED {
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
        for (int dim = 0; dim < DIMS; dim++) {
            given.ranges[dim] = {0, given.sizes[dim] = axes[dim].size};
            made.ranges[dim] = {0, made.sizes[dim] = axes[dim].out};
            counts[dim] = ceil_div(axes[dim].out, plan.tile[dim]);
        }
    }

    Int tasks() const { return counts[SAMPLE] * counts[plan.first] * counts[plan.first + 1]; }

    template <class Source, class Sink> int run(Int task, const Source &source, const Sink &sink) {
        enter(task);
        if (!product(SAMPLE, DIMS)) {  // No window holds these cells.
            hold(made);
            if (!space.split(product(SAMPLE, DIMS), held, spare)) return DECLINED;
            memset(held.values, 0, product(SAMPLE, DIMS) * sizeof(Real));
            return finish(sink) ? DOUBTFUL : DONE;
        }
        if (!prepare()) return DECLINED;
        const bool is_staged = !IS_MAX && plan.is_staged;
        if (is_staged) stage(source);
        if (TRANSPOSED && plan.has_counts && !divide(given)) return DECLINED;
        for (int turn = plan.first; turn <= X; turn++) {
            const int dim = dim_at(turn);
            if (turn == plan.first && !is_staged) {
                const Int from = given.start(), apart = given.stride(SAMPLE);
                if (turn == X && finishes(dim, source, from, apart, sink)) return DONE;
                if (!reduce(dim, source, from, apart, given.stride(dim))) return DECLINED;
            } else {
                const Scratch own = held;
                const Int apart = product(dim, DIMS);
                if (turn == X && finishes(dim, own, 0, apart, sink)) return DONE;
                if (!reduce(dim, own, 0, apart, product(dim + 1, DIMS))) return DECLINED;
            }
        }
        if (!IS_MAX && !TRANSPOSED && plan.has_counts && !divide(made)) return DECLINED;
        return finish(sink) ? DOUBTFUL : DONE;
    }
};

// `read(place, count)` gives a vector of terms. `sink(place, state, count)` writes results, and
// gives a mask of those that it doubts. Neither may touch more than `count` numbers.
template <class Read, class Sink> int sweep(const Plan &plan, int threads, Read read, Sink sink) {
    const Geometry &geometry = plan.geometry;
    const Input<Read> source{read, geometry.samples *
                                       (TRANSPOSED ? geometry.windows() : geometry.cells())};
    return share(threads, Sweep(plan).tasks(), [&](Int first, Int stop) {
        Sweep own(plan);
        int status = DONE;
        for (Int task = first; task < stop && status < DECLINED; task++)
            status |= own.run(task, source, sink);
        return status;
    });
}
