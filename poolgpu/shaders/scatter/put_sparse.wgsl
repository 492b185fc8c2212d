// put-sparse: a thread finds the cell that one window chose. The first of the windows that chose that
// cell stores the sum of them all. It assumes that no axis is dilated. The target starts cleared.
{% include "parts/reducer.wgsl" %}
{% include "parts/odometer.wgsl" %}
{% set is_across = rank > general_rank %}

var<private> outer: i32;
var<private> channel: i32;

// The row and the column of `places`, in an array whose axes have these `lengths`.
fn position(places: Digits, lengths: Digits) -> vec2<i32> {
    var row = outer;
    @unroll for (var a = 0; a < RANK - 1; a++) {
        row = row * lengths[a] + places[a];
    }
    return vec2(row, {{ "channel" if is_across else "places[LAST]" }});
}

fn window_state(window: Digits, outs: Digits) -> State {
    let at = position(window, outs);
    return load(load_cell(at.x, at.y), unchecked(at.x), unchecked(at.y), 1.0);
}

fn starts_of(window: Digits) -> Digits {
    var starts: Digits;
    @unroll for (var a = 0; a < AXES; a++) {
        starts[a] = unclipped_window(u.axes[a], window[a]).first;
    }
    return starts;
}

fn run_thread() {
{% if is_across %}
    channel = next_coord(u.width);
{% endif %}
    var own: Digits;
    var outs: Digits;
    var sizes: Digits;
    var kernels: Digits;
    var index_strides: Digits;
    @unroll for (var a = LAST; a >= 0; a--) {
        own[a] = next_coord(u.axes[a].out);
        outs[a] = u.axes[a].out;
        sizes[a] = u.axes[a].size;
        kernels[a] = u.axes[a].kernel;
        index_strides[a] = u.axes[a].index_stride;
    }
    outer = i32(thread_number);
    var sum = window_state(own, outs);
    let cell = starts_of(own) + digits_of(i32(sum.winner), kernels);
    var stores = u32((sum.winner != NO_WINNER) & all(cell >= Digits()) & all(cell < sizes));

    var first: Digits;
    var counts: Digits;
    @unroll for (var a = 0; a < AXES; a++) {
        let run = general_cover(u.axes[a], clamp(cell[a], 0, sizes[a] - 1), 0);
        first[a] = run.first;
        counts[a] = run.count;
    }
    if (stores == 1u) & (product(counts) > 1) {
        var is_before = 1u;
        sum = identity();
        for (var at = Digits(); at[0] < counts[0]; at = advanced(at, 1, counts)) {
            let state = window_state(first + at, outs);
            let tap = dot(cell - starts_of(first + at), index_strides);
            // Direct3D's FXC gets this wrong as an `&=` with the comparison.
            is_before = select(is_before, 0u, all(first + at == own));
            stores &= ~(is_before & u32(state.winner == u32(tap)));
            sum = combine(sum, at_tap(state, tap));
        }
    }
    if stores == 1u {
        let at = position(cell, sizes);
        store_result(finalize(sum, SideInputs(), at.x, at.y, 1.0), at.x, at.y);
    }
}
