// doubling: a workgroup loads a *span* of neighbouring cells into its memory, and makes from them runs
// of 2, 4, 8 and more cells. A window is one run for each set bit of its length. The rows lie end to
// end, each with room for its padding, so that short ones fill a span too.
// For a window longer than half a span, the span is a head and a tail as in `scan.wgsl`. The core, which
// an earlier pass made, joins the head's last cell, since that is in every window.
// It assumes one axis, with a stride and a dilation of 1.
{% include "parts/reducer.wgsl" %}

// The cells of the span that one thread holds, WORKGROUP apart.
const CELLS = {{ span_cells }};
const SPAN = CELLS * WORKGROUP;

var<workgroup> span: array<Carry, SPAN>;

{{ cells.loader("load_one", range(1), 1, checked=true) }}
// The state at `place` in the span that starts at position `first`. Taps count from there.
fn span_cell(first: i32, place: i32) -> State {
    let index_stride = u.axes[0].index_stride;
{% if "core" in formats.extras %}
    let offset = place + select(0, u.axes[0].kernel - SPAN / 2, place >= SPAN / 2);
    let at = divide(first, u.extent) + vec2(0, offset);
{% else %}
    let offset = place;
    let at = divide(first + place, u.extent);
{% endif %}
    var state = at_tap(load_one(unchecked(at.x), at.y - u.begin, 1.0)[0], offset * index_stride);
{% if "core" in formats.extras %}
    if place == SPAN / 2 - 1 {
        let core = from_carry(core_at(at.x, at.y / (SPAN / 2)));
        state = combine(state, at_tap(core, SPAN / 2 * index_stride));
    }
{% endif %}
    return state;
}

// No stored result depends on a run that passes the span's end.
fn run_at(place: i32) -> State {
    return from_carry(span[min(place, SPAN - 1)]);
}

fn run_thread(has_work: bool, local: u32) {
    let own = i32(local);
    let first = i32(thread_number / WORKGROUP) * u.starts;
    var runs: array<State, CELLS>;
    var windows: array<State, CELLS>;
    @unroll for (var c = 0; c < CELLS; c++) {
        runs[c] = span_cell(first, own + c * WORKGROUP);
        windows[c] = identity();
    }
    for (var length = 1; length <= u.taps; length *= 2) {
        @unroll for (var c = 0; c < CELLS; c++) {
            span[own + c * WORKGROUP] = to_carry(runs[c]);
        }
        workgroupBarrier();
        if (u.taps & length) != 0 {
            @unroll for (var c = 0; c < CELLS; c++) {
                windows[c] = combine(windows[c], run_at(own + c * WORKGROUP + (u.taps & (length - 1))));
            }
        }
        @unroll for (var c = 0; c < CELLS; c++) {
            runs[c] = combine(runs[c], run_at(own + c * WORKGROUP + length));
        }
        workgroupBarrier();
    }

    // A thread stores whole words, and so neighbouring results.
    @unroll for (var c = 0; c < CELLS; c++) {
        span[own + c * WORKGROUP] = to_carry(windows[c]);
    }
    workgroupBarrier();
    for (var place = own * GROUP; place < u.starts; place += WORKGROUP * GROUP) {
        let at = divide(first + place, u.extent);
        var states: array<State, GROUP>;
        @unroll for (var c = 0; c < GROUP; c++) {
            states[c] = at_tap(run_at(place + c), -(place + c) * u.axes[0].index_stride);
        }
        if has_work & (at.x < u.rows) & (at.y < u.width) {
            store_group(states, at.x, at.y, 1.0);
        }
    }
}
