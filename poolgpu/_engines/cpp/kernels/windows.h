// Where windows lie, as `_ops/geometry/window.py` has it.
#pragma once
#include "vectors.h"

// SPREAD is the transpose of SLIDING: its `size` counts the windows, and its `out` the cells.
enum Placement : Int { SLIDING, ADAPTIVE, LISTED, SPREAD };

// The cells of one window, and the taps before them that fall in the padding.
struct Span {
    Int first, count, skipped;
};
struct Range {
    Int start, stop;
};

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
        if (placement == ADAPTIVE)
            return {some.start * size / out, ceil_div(some.stop * size, out)};
        Int start = some.start * stride - begin, stop = (some.stop - 1) * stride - begin + reach();
        if (placement == SPREAD) {
            start = ceil_div(max(some.start + begin - reach() + 1, 0), stride);
            stop = (some.stop - 1 + begin) / stride + 1;
        }
        start = min(max(start, 0), size);
        return {start, max(start, min(stop, size))};
    }

    // How often `some` windows can move on by `shift` windows and lie just as before, with their
    // cells moved by `step`.
    Int moves(Range some, Int shift, Int &step) const {
        if (placement == SLIDING) {
            const Int inner =
                (size + begin - reach() + stride) / stride;  // They end in no padding.
            step = shift * stride;
            return some.start * stride >= begin && inner > some.stop ? (inner - some.stop) / shift
                                                                     : 0;
        }
        if (placement == SPREAD) {
            const Int inner = size * stride - begin;
            step = shift / stride;
            if (some.start + begin + stride < reach() || some.stop > inner) return 0;
            if (step * stride == shift) return (inner - some.stop) / shift;
            // Cells that only one window holds.
            const Int last = ((some.start + begin) / stride + 1) * stride - begin;
            return step = 0, kernel == stride && last > some.stop ? (last - some.stop) / shift : 0;
        }
        // An edge lies at `o * size / out`. Its remainder drifts, and must not reach 0 or `out`.
        step = (2 * shift * size + out) / (2 * out);
        const Int drift = shift * size - step * out, growth = size % out;
        if (!drift) return out;
        if (4 * max(drift, -drift) > min(size, out)) return 0;  // It would hardly last.
        Int least = out, most = 0;
        for (Int o = some.start, rest = o * size % out; o <= some.stop; o++) {
            least = min(least, rest), most = max(most, rest);
            rest += rest + growth < out ? growth : growth - out;
        }
        return !least ? 0 : drift > 0 ? (out - 1 - most) / drift : (least - 1) / -drift;
    }

    // The results after which a lengthened axis reads its next cell.
    Int period() const {
        return placement == SPREAD ? stride : placement == ADAPTIVE ? max(out / size, 1) : 1;
    }

    Axis transposed() const {
        if (placement == SLIDING && stride == 1)
            return {SLIDING, out, size, kernel, 1, dilation, reach() - 1 - begin};
        return {
            placement == SLIDING ? SPREAD : placement, out, size, kernel, stride, dilation, begin};
    }
};

// Gives the spans of an axis in turn. Adaptive ones then need no division.
class Spans {
    Axis axis;
    Int o, edge = 0, rest = 0, whole = 0, growth = 0;  // `o * size == edge * out + rest`

  public:
    Span span;

    Spans(const Axis &axis, Int first) : axis(axis), o(first) {
        if (axis.placement == ADAPTIVE) {
            edge = o * axis.size / axis.out, rest = o * axis.size % axis.out;
            whole = axis.size / axis.out, growth = axis.size % axis.out;
        }
        advance();
    }

    INLINE void advance() {
        if (axis.placement != ADAPTIVE) return void(span = axis.span(o++));
        const Int first = edge, carry = rest + growth >= axis.out;
        edge += whole + carry, rest += growth - carry * axis.out;
        span = {first, edge + (rest > 0) - first, 0};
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
