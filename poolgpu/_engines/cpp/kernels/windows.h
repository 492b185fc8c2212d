// Where windows lie, as `_ops/geometry/window.py` has it.
#pragma once
#include "vectors.h"

// SPREAD is the transpose of SLIDING: its `size` counts the windows, and its `out` the cells.
enum Placement : Int { SLIDING, ADAPTIVE, LISTED, SPREAD };

// The cells of one window, and the taps before them that fall in the padding.
struct Span { Int first, count, skipped; };
struct Range { Int start, stop; };

struct Axis {
    Placement placement;
    Int size, out, kernel, stride, dilation, begin;

    Int reach() const { return (kernel - 1) * dilation + 1; }

    Span span(Int o) const {
        if (placement == SLIDING) {
            Int start = o * stride - begin, skipped = start < 0 ? ceil_div(-start, dilation) : 0;
            Int stop = min(kernel, ceil_div(size - start, dilation));
            return {start + skipped * dilation, stop - skipped, skipped};
        }
        Range cells = under({o, o + 1});
        return {cells.start, cells.stop - cells.start, 0};
    }

    // The cells from the first of these windows to the end of the last.
    Range under(Range some) const {
        if (placement == ADAPTIVE) return {some.start * size / out, ceil_div(some.stop * size, out)};
        Int start = some.start * stride - begin, stop = (some.stop - 1) * stride - begin + reach();
        if (placement == SPREAD) {
            start = ceil_div(max(some.start + begin - reach() + 1, 0), stride);
            stop = (some.stop - 1 + begin) / stride + 1;
        }
        start = min(max(start, 0), size);
        return {start, max(start, min(stop, size))};
    }

    Axis transposed() const {
        if (placement == SLIDING && stride == 1)
            return {SLIDING, out, size, kernel, 1, dilation, reach() - 1 - begin};
        return {placement == SLIDING ? SPREAD : placement, out, size, kernel, stride, dilation, begin};
    }
};

// A dense tensor of the shape (samples, *axes, channels). Unused leading axes have one cell.
struct Geometry {
    Int samples, channels;
    Axis axes[3];

    Int cells() const { return axes[0].size * axes[1].size * axes[2].size * channels; }
    Int windows() const { return axes[0].out * axes[1].out * axes[2].out * channels; }
    Int taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
};

// Winners are as narrow as their window allows, as `_ops/order.py` has it.
struct Winners {
    void *at;
    Int bytes;

    INLINE Int operator[](Int i) const {
        if (bytes == 1) return ((uint8_t *)at)[i];
        return bytes == 2 ? ((uint16_t *)at)[i] : ((uint32_t *)at)[i];
    }

    INLINE void store(Int i, Words tap, Int count) const {
        if (bytes == 1) write_bytes((uint8_t *)at + i, converted<uint8_t>(tap), count);
        else if (bytes == 2) write_bytes((uint16_t *)at + i, converted<uint16_t>(tap), count);
        else write_bytes((uint32_t *)at + i, converted<uint32_t>(tap), count);
    }
};
