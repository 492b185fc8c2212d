// Visits windows one by one, in the order of their results in memory.
#pragma once
#include "windows.h"

// `walks.py` packs this. A task has some samples, and a band of the first axis in use.
struct Plan {
    Geometry geometry;
    Int banded, samples, band;
    Int winner_bytes;
};

struct Task {
    Range samples, band;
};

// The tasks of bands along an axis of `length` entries.
struct Tasks {
    const Plan &plan;
    Int length;

    Int bands() const { return ceil_div(length, plan.band); }
    Int count() const { return ceil_div(plan.geometry.samples, plan.samples) * bands(); }
    Task operator[](Int task) const {
        Int sample = task / bands() * plan.samples, start = task % bands() * plan.band;
        return {{sample, min(sample + plan.samples, plan.geometry.samples)},
                {start, min(start + plan.band, length)}};
    }
};

// A window's *origin* is the place of its tap 0 in the tensor, though that may be padding.
class Walk {
    const Geometry geometry;
    const int32_t *starts;  // Of listed windows: for each plane, the axes one after another.
    Int banded, listed = 0, before[3];
    Range ranges[3] = {};
    Memory<Int> origins[3], of_row;

  public:
    Int pitches[3];

    // With `channels`, places count a cell's channels. Without, they count the cells of a plane.
    Walk(const Plan &plan, const int32_t *starts, bool has_channels = true)
        : geometry(plan.geometry), starts(starts), banded(plan.banded) {
        for (Int at = 2, pitch = has_channels ? geometry.channels : 1; at >= 0;
             pitch *= geometry.axes[at--].size)
            pitches[at] = pitch;
        for (Int at = banded; at < 3; listed += geometry.axes[at++].out) before[at] = listed;
    }

    // The way from a window's origin to one of its taps.
    Int offset(uint32_t tap) const {
        Int found = 0;
        for (Int at = 2; at > banded; tap /= uint32_t(geometry.axes[at--].kernel))
            found +=
                tap % uint32_t(geometry.axes[at].kernel) * geometry.axes[at].dilation * pitches[at];
        return found + tap * geometry.axes[banded].dilation * pitches[banded];
    }

    // Has `run` visit these windows of the banded axis.
    bool limit(Range band) {
        for (Int at = 0; at < 3; at++) {
            const Axis &axis = geometry.axes[at];
            Range some = at == banded ? band : Range{0, axis.out};
            if (some.start == ranges[at].start && some.stop == ranges[at].stop) continue;
            if (!origins[at].reserve(some.stop - some.start)) return false;
            ranges[at] = some;
            for (Int o = some.start; o < some.stop; o++) {
                Int first = axis.placement == ADAPTIVE ? o * axis.size / axis.out
                                                       : o * axis.stride - axis.begin;
                origins[at][o - some.start] = axis.placement == LISTED ? 0 : first * pitches[at];
            }
        }
        return of_row.reserve(geometry.channels);
    }

    // The windows of the banded axis that may hold one of its `cells`, in any of these samples.
    Range over(Range cells, Range samples) const {
        const Axis &axis = geometry.axes[banded];
        if (cells.stop - cells.start == axis.size) return {0, axis.out};
        if (axis.placement != LISTED) return axis.transposed().under(cells);
        Range found = {axis.out, 0};
        for (Int plane = samples.start * geometry.channels;
             plane < samples.stop * geometry.channels; plane++) {
            const int32_t *own = starts + plane * listed;
            while (found.start > 0 && own[found.start - 1] + axis.kernel > cells.start)
                found.start--;
            while (found.stop < axis.out && own[found.stop] < cells.stop) found.stop++;
        }
        return found;
    }

    // Calls `visit(the result's place, the origin within its sample, the channel)`.
    template <class Visit> INLINE void run(Int sample, Visit visit) {
        const Int channels = geometry.channels, count = ranges[2].stop - ranges[2].start;
        const Int *across = origins[2].at, pitch = pitches[2], listed = this->listed;
        for (Int z = ranges[0].start; z < ranges[0].stop; z++)
            for (Int y = ranges[1].start; y < ranges[1].stop; y++) {
                Int row = (sample * geometry.axes[0].out + z) * geometry.axes[1].out + y;
                Int at = (row * geometry.axes[2].out + ranges[2].start) * channels;
                const Int origin =
                    origins[0][z - ranges[0].start] + origins[1][y - ranges[1].start];
                if (!starts && channels == 1) {
                    for (Int x = 0; x < count; x++) visit(at++, origin + across[x], 0);
                } else if (!starts) {
                    for (Int x = 0; x < count; x++)
                        for (Int c = 0, own = origin + across[x]; c < channels; c++)
                            visit(at++, own, c);
                } else {
                    const int32_t *first = starts + sample * channels * listed;
                    Int *rows = of_row.at;
                    for (Int c = 0; c < channels; c++) {
                        const int32_t *own = first + c * listed;
                        rows[c] =
                            (banded ? 0 : own[z] * pitches[0]) + own[before[1] + y] * pitches[1];
                    }
                    first += before[2];
                    if (channels == 1)
                        for (Int x = 0, own = rows[0]; x < count; x++)
                            visit(at++, own + first[x], 0);
                    else
                        for (Int x = 0; x < count; x++)
                            for (Int c = 0; c < channels; c++)
                                visit(at++, rows[c] + first[c * listed + x] * pitch, c);
                }
            }
    }
};
