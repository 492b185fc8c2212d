// A pass for sliding windows that overlap much. They share partial results, so that a window's cost
// hardly grows with its length. Nothing is ever subtracted, so no cell reaches another's window.
#pragma once
#include "states.h"
#include "windows.h"

// Rows are as a `Pass` has them. The axis has no dilation.
struct Overlaps {
    const Axis axis;
    const Range windows;
    const Int origin, width, pitch, weight;

    Int start(Int o) const { return o * axis.stride - axis.begin; }
    Int first(Int o) const { return max(start(o), 0); }
    Int stop(Int o) const { return min(start(o) + axis.kernel, axis.size); }

    // For cells of at least a vector. Windows that all hold the cell `middle` are each a scan back
    // from there, joined to a scan onward.
    template <class Source>
    NOINLINE void by_scans(const Source &given, Int from, Int rows, Int apart,
                           const Scratch out) const {
        const Source source = given;
        for (Int row = 0, to = 0; row < rows; row++, from += apart)
            for (Range some = {windows.start, 0}; some.start < windows.stop;
                 some.start = some.stop) {
                const Int middle = stop(some.start) - 1, at = from + (middle - origin) * pitch;
                some.stop = min((middle + axis.begin) / axis.stride + 1, windows.stop);
                const Int reach = at + (stop(some.stop - 1) - 1 - middle) * pitch;
                // The last vector spoils the first of the next result, so it goes before that.
                for (Int left = ceil_div(width, LANES) * LANES; left;) {
                    const bool has_four =
                        min(left, width) >= 4 * LANES && source.holds(reach + left - LANES);
                    left -= has_four ? 4 * LANES : LANES;
                    if (has_four) scan<4>(source, at + left, middle, some, out, to + left);
                    else scan<1>(source, at + left, middle, some, out, to + left);
                }
                to += (some.stop - some.start) * width;
            }
    }

    // For narrower cells. Padded rows are made into runs of 4 cells, those into runs of 16, and so
    // on. A window takes up to three runs of each length.
    template <class Source>
    NOINLINE bool by_runs(const Source &given, Int from, Int rows, Int apart, const Scratch out,
                          Workspace &space) const {
        const Source source = given;
        const Int count = windows.stop - windows.start, low = start(windows.start),
                  width = this->width;
        const Int row = ((count - 1) * axis.stride + axis.kernel) * width,
                  batch = min(max(4096 / row, 1), rows);
        const Int before = (first(windows.start) - low) * width,
                  real = (stop(windows.stop - 1) - first(windows.start)) * width;
        Scratch runs, totals;
        if (!space.split(batch * row, runs, totals)) return false;
        for (Int done = 0, to = 0; done < rows; done += batch) {
            const Int some = min(batch, rows - done);
            for (Int at = 0; at < some * row; at += row, from += apart) {
                for (Int i = 0; i < before; i += LANES) runs.put(at + i, nothing());
                const Int step = pitch == width ? LANES : width,
                          next = pitch == width ? LANES : pitch;
                for (Int i = 0, cell = from; i < real; i += step, cell += next)
                    runs.put(at + before + i, source.get_any(cell));
                for (Int i = before + real; i < row; i += LANES) runs.put(at + i, nothing());
            }
            Int length = 1, taken = 0;  // The cells of a run, and those that `totals` have.
            // Gives `put` each window's total with `taps` more runs, from `at` on.
            auto add = [&](Int at, Int numbers, Int taps, auto put) INLINED {
                for_folds(runs, at + taken * width, ceil_div(numbers, LANES), LANES,
                          {taps, length * width, length * weight}, [&](State s) INLINED {
                              if (taken)
                                  s = joined<false>(totals.get(at), shifted(s, taken * weight));
                              put(at, s);
                              at += LANES;
                          });
            };
            auto keep = [&](Int at, State s) INLINED { totals.put(at, s); };
            for (; axis.kernel / length >= 8; length *= 4) {
                const Int taps = axis.kernel / length % 4;
                if (taps) add(0, some * row - (axis.kernel - 1) * width, taps, keep);
                taken += taps * length;
                Int at = 0;
                for_folds(runs, 0, ceil_div(some * row - (4 * length - 1) * width, LANES), LANES,
                          {4, length * width, length * weight},
                          [&](State s) INLINED { runs.put(at, s), at += LANES; });
            }
            for (Int at = 0; at < some * row; at += row, to += count * width) {
                // Under a stride, a kernel is longer than a vector, so no row spoils the next.
                const Scratch target = axis.stride == 1 ? out : totals;
                const Int shift = axis.stride == 1 ? to - at : 0;
                add(at, row - (axis.kernel - 1) * width, axis.kernel / length,
                    [=](Int place, State s) INLINED { target.put(place + shift, s); });
                for (Int o = 0; axis.stride > 1 && o < count; o++)
                    out.put(to + o * width, totals.get(at + o * axis.stride * width));
            }
        }
        return true;
    }

  private:
    template <int count, class Source>
    INLINE void scan(const Source &source, Int at, Int middle, Range some, const Scratch out,
                     Int to) const {
        const Int pitch = this->pitch, weight = this->weight, width = this->width;
        State near[count], far[count];  // A sum starts anew after each BLOCK, to keep its digits.
        auto each = [](auto step) INLINED {
#pragma GCC unroll 4
            for (int i = 0; i < count; i++) step(i);
        };
        auto total = [&](int i)
                         INLINED { return IS_MAX ? near[i] : joined<false>(far[i], near[i]); };
        auto take = [&](Int offset, bool is_back) INLINED {
            if (!IS_MAX && offset % BLOCK == 0)
                each([&](int i) INLINED { far[i] = total(i), near[i] = nothing(); });
            each([&](int i) INLINED {
                const Int place = at + offset * pitch + i * LANES;
                const State next =
                    shifted(count > 1 ? source.get(place) : source.get_any(place), offset * weight);
                near[i] = is_back ? joined<Source::IN_ORDER>(next, near[i])
                                  : joined<Source::IN_ORDER>(near[i], next);
            });
        };
        each([&](int i) INLINED { near[i] = far[i] = nothing(); });
        for (Int o = some.stop - 1, cell = middle; o >= some.start; o--) {
            for (; cell >= first(o); cell--) take(cell - middle, true);
            each([&](int i) INLINED {
                out.put(to + (o - some.start) * width + i * LANES,
                        shifted(total(i), (middle - start(o)) * weight));
            });
        }
        // A max starts again from `middle`, since `nothing` in the lead would win a tie.
        each([&](int i) INLINED { near[i] = far[i] = nothing(); });
        if (IS_MAX) take(0, true);
        for (Int o = some.start + 1, cell = middle + 1; o < some.stop; o++) {
            for (; cell < stop(o); cell++) take(cell - middle, false);
            each([&](int i) INLINED {
                const Int place = to + (o - some.start) * width + i * LANES;
                out.put(place,
                        joined<Source::IN_ORDER>(out.get(place),
                                                 shifted(total(i), (middle - start(o)) * weight)));
            });
        }
    }
};
