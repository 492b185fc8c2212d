// broadcast: a thread fills GROUP neighbouring cells of a row from the few windows that cover them.
// It assumes the transpose of a linear reducer, along one axis without dilation.
{% include "parts/reduction.wgsl" %}

fn window_value(row: i32, window: i32) -> State {
    return load(load_cell(row, window), unchecked(row), unchecked(window), source_divisor0(window));
}

// The cells of a window. Those beyond the row do no harm, since they are not stored.
fn cells_of(axis: Axis, window: i32) -> Run {
{% if kinds[0] == "adaptive" %}
    return adaptive_window(axis, window, 0);
{% else %}
    return Run(window * axis.stride - axis.begin, axis.kernel, 0);
{% endif %}
}

fn run_thread() {
    let column = next_columns();
    let row = i32(thread_number);
    var states: array<State, GROUP>;
{% if is_whole %}
    // One window covers the whole row.
    let value = window_value(row, 0);
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = value;
    }
{% else %}
    @unroll for (var c = 0; c < GROUP; c++) {
        states[c] = identity();
    }
    let axis = u.axes[0];
    let last = cover0(min(column + GROUP, axis.size) - 1, 0);
    let end = min(last.first + last.count, axis.out);
    for (var window = cover0(column, 0).first; window < end; window++) {
        let value = window_value(row, window);
        let run = cells_of(axis, window);
        let tap = column - run.first;
        @unroll for (var c = 0; c < GROUP; c++) {
            states[c] = combine(states[c], masked(value, u32(tap + c) < u32(run.count)));
        }
    }
{% endif %}
    store_group(states, row, column, 1.0);
}
