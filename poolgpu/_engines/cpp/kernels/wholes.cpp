// The variance, the deviation or the logsumexp of whole planes, in float32's arithmetic, and with
// TRANSPOSED as 1 their gradient. A result that may have left float32's range is NaN, and doubtful.
#include "powers.h"

enum Statistic { VAR, STD, LOGSUMEXP };

// `statistics.py` packs this.
struct Plan {
    Int samples, cells, channels;
    double correction;
};

// The windows that one vector of results stands for: a lone plane, or some channels of a sample.
struct Planes {
    const Cell *x;
    Int left;          // The numbers from `x` to the tensor's end.
    Int steps, pitch;  // Of the vectors.
    Words is_last;     // Which lanes of the last vector count.
    bool is_lone;

    INLINE Reals at(Int step) const { return load(x + step * pitch, left - step * pitch); }

    // Joins the `term` of each cell. Every lane of a lone plane gets its result.
    template <class Term, class Join>
    INLINE Reals joined(Real identity, Term term, Join join) const {
        Reals total = is_last ? term(at(steps - 1)) : all(identity);
        if (steps > 1) total = join(by_halves(0, steps - 1, term, join), total);
#pragma GCC unroll 4
        for (Word half = LANES / 2; half; half /= 2)
            if (is_lone) total = join(total, shuffled(total, lane_numbers() ^ half));
        return total;
    }

    template <class Term, class Join>
    Reals by_halves(Int first, Int count, Term term, Join join) const {
        if (count > 32)
            return join(by_halves(first, count / 2, term, join),
                        by_halves(first + count / 2, count - count / 2, term, join));
        Reals total = term(at(first));
        for (Int step = first + 1; step < first + count; step++)
            total = join(total, term(at(step)));
        return total;
    }
};

// A cell's slope is `term(cell) * factor`.
struct Found {
    Reals value, factor, center, shift;

    INLINE Reals term(Reals cell) const {
        return STATISTIC == LOGSUMEXP ? exponential(cell - center) : cell - center - shift;
    }
};

INLINE Found find(const Plan &plan, const Planes &planes) {
    auto add = [](Reals a, Reals b) INLINED { return a + b; };
    Found found;
    if (STATISTIC == LOGSUMEXP) {
        found.center = planes.joined(
            -__builtin_inff(), [](Reals u) INLINED { return u; },
            [](Reals a, Reals b) INLINED { return extreme(a, b); });
        const Reals total = planes.joined(0, [=](Reals u) INLINED { return found.term(u); }, add);
        found.value = found.center, found.factor = 1 / total;
        for (int i = 0; !TRANSPOSED && i < (planes.is_lone ? 1 : LANES); i++)
            found.value[i] += __builtin_logf(total[i]);
        return found;
    }
    // Deviations are measured from a cell, so that those of a constant window are exactly 0.
    found.center = planes.is_lone ? all(value_of(*planes.x)) : planes.at(0);
    found.shift =
        planes.joined(0, [=](Reals u) INLINED { return u - found.center; }, add) / Real(plan.cells);
    auto square = [=](Reals u) INLINED {
        const Reals deviation = found.term(u);  // One that underflows stays above 0.
        return extreme(deviation != 0 ? all(LEAST_NORMAL) : Reals{}, deviation * deviation);
    };
    const Reals total = planes.joined(0, square, add);
    const Real freedom = plan.cells - plan.correction;
    found.value = (total == 0) | ((total > 0x1p-70f) & (total < 0x1p100f)) ? total / freedom
                                                                           : all(NOT_A_NUMBER);
    if (STATISTIC == STD) found.value = root(found.value);
    found.factor = STATISTIC == VAR   ? 2 / freedom + 0 * found.value
                   : found.value == 0 ? Reals{}
                                      : 1 / (found.value * freedom);
    return found;
}

// `y` has the results, or under TRANSPOSED their gradient.
EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y, Cell *out) {
    const Int cells = plan.cells, channels = plan.channels, blocks = ceil_div(channels, LANES);
    const bool is_lone = channels == 1;
    const Int steps = is_lone ? ceil_div(cells, LANES) : cells, pitch = is_lone ? LANES : channels;
    const Int last = is_lone ? cells - (steps - 1) * LANES : LANES,
              length = plan.samples * cells * channels;
    return share(threads, plan.samples * blocks, [=, &plan](Int first, Int stop) {
        Words doubts{};
        for (Int task = first, sample = first / blocks, channel = first % blocks * LANES;
             task < stop; task++) {
            const Int at = sample * cells * channels + channel, own = sample * channels + channel,
                      count = min(channels - channel, LANES);
            const Planes planes = {x + at, length - at, steps, pitch, lane_numbers() < Word(last),
                                   is_lone};
            const Found found = find(plan, planes);
            Reals checked = found.value;
            if (TRANSPOSED) {
                const Reals grad = is_lone ? all(value_of(y[own])) : load(y + own, count),
                            factor = grad * found.factor;
                checked = (magnitude(factor) >= LEAST_NORMAL) | (grad == 0) | (found.factor == 0)
                              ? factor
                              : all(NOT_A_NUMBER);
                for (Int step = 0; step < steps; step++) {
                    // A lone plane may spoil those that this thread has yet to write.
                    const Int place = at + step * pitch;
                    store(out + place, found.term(planes.at(step)) * factor,
                          is_lone ? stop * cells - place : count);
                }
            } else if (is_lone) {
                y[own] = cell_of<Cell>(found.value[0]);
            } else {
                store(y + own, found.value, count);
            }
            doubts |= is_not_finite(checked) & (lane_numbers() < Word(count));
            if ((channel += LANES) >= channels) channel = 0, sample++;
        }
        return any(doubts) ? DOUBTFUL : DONE;
    });
}
