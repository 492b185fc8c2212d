// The variance or the standard deviation of windows that slide along one axis, in float64.
//
// Windows that all hold one cell, their *anchor*, get sums of deviations from it by a scan each
// way. So nothing is subtracted but the mean, and a constant window gives exactly 0.
#include "windows.h"

// `statistics.py` packs this.
struct Plan {
    Int samples, channels;
    Axis axis;
    Int is_root;
    double correction;
};

constexpr double LEAST_SQUARE = 0x1p-1000, LEAST_TOTAL = 0x1p-900, MOST_CANCELLED = 16;
constexpr Int STRETCH = 1 << 12;  // A task has at least so many windows.

struct Sums {
    double plain = 0, squares = 0;

    INLINE void add(double deviation) {
        const double square = deviation * deviation;
        // A square that underflows stays above 0, so that a total of 0 can be trusted.
        plain += deviation, squares += sizeof(Cell) == 8 && square < LEAST_SQUARE && deviation != 0
                                           ? LEAST_SQUARE
                                           : square;
    }
};

// A result that may have left float64's range on the way is made NaN, and is doubtful.
EXPORT int run(const Plan &plan, int threads, const Cell *x, Cell *y, void *) {
    const Axis axis = plan.axis;
    const Int channels = plan.channels, stretch = max(STRETCH, 4 * axis.kernel / axis.stride),
              parts = ceil_div(axis.out, stretch);
    return share(threads, plan.samples * parts * channels, [=](Int task, Int last) {
        auto first = [=](Int o) INLINED { return max(o * axis.stride - axis.begin, 0); };
        auto stop = [=](Int o) INLINED {
            return min(o * axis.stride - axis.begin + axis.kernel, axis.size);
        };
        Memory<Sums> before;
        if (!before.reserve(axis.kernel)) return DECLINED;
        Status status = DONE;
        for (; task < last; task++) {
            const Int channel = task % channels, part = task / channels % parts,
                      sample = task / channels / parts;
            const Cell *cells = x + sample * axis.size * channels + channel;
            Cell *results = y + sample * axis.out * channels + channel;
            auto at = [=](Int cell) INLINED { return double(value_of(cells[cell * channels])); };
            for (Int low = part * stretch, end = min(low + stretch, axis.out), high; low < end;
                 low = high) {
                const Int middle = stop(low) - 1;
                const double anchor = at(middle);
                high = min((middle + axis.begin) / axis.stride + 1, min(end, low + axis.kernel));
                Sums back, onward;
                for (Int o = high - 1, cell = middle; o >= low; before[o-- - low] = back)
                    while (cell >= first(o)) back.add(at(cell--) - anchor);
                for (Int o = low, cell = middle + 1; o < high; o++) {
                    while (cell < stop(o)) onward.add(at(cell++) - anchor);
                    const double count = stop(o) - first(o), freedom = count - plan.correction;
                    const double plain = before[o - low].plain + onward.plain,
                                 squares = before[o - low].squares + onward.squares;
                    const double mean = plain / count;
                    double total = squares - plain * mean;
                    // Behind an anchor that is far out, the window is added up again from its mean.
                    if (squares > (sizeof(Cell) == 8 ? MOST_CANCELLED : 0x1p20) * total &&
                        squares >= LEAST_TOTAL) {
                        Sums again;
                        for (Int cell = first(o); cell < stop(o); cell++)
                            again.add(at(cell) - anchor - mean);
                        total = again.squares - again.plain * again.plain / count;
                    }
                    if (squares > 1 / LEAST_TOTAL || (squares > 0 && squares < LEAST_TOTAL))
                        total = __builtin_nan(""), status = DOUBTFUL;
                    total = freedom > 0 ? total / freedom : __builtin_nan("");
                    results[o * channels] =
                        cell_of<Cell>(plan.is_root ? __builtin_sqrt(total) : total);
                }
            }
        }
        return status;
    });
}
